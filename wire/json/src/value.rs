//! AMQP values as JSON. What JSON has no word for is written `{"$TYPE": VALUE}`.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use uuid::Uuid;
use waypost_wire::{Descriptor, Value};

use crate::InvalidMessage;

type Result<T> = std::result::Result<T, InvalidMessage>;

pub(crate) fn encode_bytes(bytes: &[u8]) -> Json {
    BASE64_STANDARD.encode(bytes).into()
}

pub(crate) fn decode_bytes(json: Json) -> Result<Bytes> {
    let bytes = BASE64_STANDARD.decode(read::<String>(json)?);
    Ok(bytes
        .map_err(|error| InvalidMessage(format!("bytes are written in base64: {error}")))?
        .into())
}

pub(crate) fn read<T: DeserializeOwned>(json: Json) -> Result<T> {
    Ok(serde_json::from_value(json)?)
}

pub(crate) fn to_json(value: &Value) -> Json {
    match split(value) {
        (None, json) => json,
        (Some(name), json) => json!({ format!("${name}"): json }),
    }
}

/// The type's name, unless plain JSON reads back as that type, and the value.
pub(crate) fn split(value: &Value) -> (Option<&'static str>, Json) {
    let all = |values: &[Value]| values.iter().map(to_json).collect();
    let (name, json) = match value {
        Value::Null => return (None, Json::Null),
        Value::Bool(truth) => return (None, json!(truth)),
        Value::Int(number) => return (None, json!(number)),
        Value::Long(number) if i32::try_from(*number).is_err() => return (None, json!(number)),
        Value::String(text) => return (None, json!(text)),
        Value::List(values) => return (None, all(values)),
        Value::Map(pairs) => {
            let entry = |(key, value): &(Value, Value)| match key {
                Value::String(key) if !key.starts_with('$') => Some((key.clone(), to_json(value))),
                _ => None,
            };
            if let Some(object) = pairs.iter().map(entry).collect() {
                return (None, Json::Object(object));
            }
            (
                "map",
                pairs
                    .iter()
                    .map(|(key, value)| json!([to_json(key), to_json(value)]))
                    .collect(),
            )
        }
        Value::Ubyte(number) => ("ubyte", json!(number)),
        Value::Ushort(number) => ("ushort", json!(number)),
        Value::Uint(number) => ("uint", json!(number)),
        Value::Ulong(number) => ("ulong", json!(number)),
        Value::Byte(number) => ("byte", json!(number)),
        Value::Short(number) => ("short", json!(number)),
        Value::Long(number) => ("long", json!(number)),
        Value::Timestamp(millis) => ("timestamp", json!(millis)),
        Value::Float(number) => ("float", json!(number.to_string())),
        Value::Double(number) if survives_as_number(*number) => return (None, json!(number)),
        Value::Double(number) => ("double", json!(format!("{number:?}"))),
        Value::Decimal32(bytes) => ("decimal32", json!(bytes)),
        Value::Decimal64(bytes) => ("decimal64", json!(bytes)),
        Value::Decimal128(bytes) => ("decimal128", json!(bytes)),
        Value::Char(character) => ("char", json!(character)),
        Value::Uuid(bytes) => ("uuid", json!(Uuid::from_bytes(*bytes))),
        Value::Binary(bytes) => ("binary", encode_bytes(bytes)),
        Value::Symbol(text) => ("symbol", json!(text)),
        Value::Array(values) => ("array", all(values)),
        Value::Described(parts) => match &parts.0 {
            Descriptor::Code(code) => ("described", json!([code, to_json(&parts.1)])),
            Descriptor::Symbol(symbol) => ("described", json!([symbol, to_json(&parts.1)])),
        },
    };
    (Some(name), json)
}

/// JSON has no NaN or infinity, and serde_json may read a long fraction one bit off.
fn survives_as_number(number: f64) -> bool {
    serde_json::from_str(&json!(number).to_string()).is_ok_and(|back: f64| back == number)
}

pub(crate) fn from_json(json: Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(truth),
        Json::String(text) => Value::String(text),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => i32::try_from(whole).map_or(Value::Long(whole), Value::Int),
            (None, Some(whole)) => Value::Ulong(whole),
            (None, None) => Value::Double(read(number.into())?),
        },
        Json::Array(_) => Value::List(list(json)?),
        Json::Object(mut object) => {
            let tag = object
                .keys()
                .find(|key| object.len() == 1 && key.starts_with('$'))
                .cloned();
            if let Some((tag, json)) = tag.and_then(|tag| object.remove_entry(&tag)) {
                return typed(&tag[1..], json);
            }
            let pairs = object
                .into_iter()
                .map(|(key, value)| Ok((key.into(), from_json(value)?)));
            Value::Map(pairs.collect::<Result<_>>()?)
        }
    })
}

pub(crate) fn list(json: Json) -> Result<Vec<Value>> {
    read::<Vec<Json>>(json)?
        .into_iter()
        .map(from_json)
        .collect()
}

/// A value of the named type.
pub(crate) fn typed(name: &str, json: Json) -> Result<Value> {
    Ok(match name {
        "boolean" => Value::Bool(read(json)?),
        "string" => Value::String(read(json)?),
        "ubyte" => Value::Ubyte(read(json)?),
        "ushort" => Value::Ushort(read(json)?),
        "uint" => Value::Uint(read(json)?),
        "ulong" => Value::Ulong(read(json)?),
        "byte" => Value::Byte(read(json)?),
        "short" => Value::Short(read(json)?),
        "int" => Value::Int(read(json)?),
        "long" => Value::Long(read(json)?),
        "timestamp" => Value::Timestamp(read(json)?),
        "float" => Value::Float(fraction(json)?),
        "double" => Value::Double(fraction(json)?),
        "decimal32" => Value::Decimal32(read(json)?),
        "decimal64" => Value::Decimal64(read(json)?),
        "decimal128" => Value::Decimal128(read(json)?),
        "char" => Value::Char(read(json)?),
        "uuid" => Value::Uuid(read::<Uuid>(json)?.into_bytes()),
        "binary" => Value::Binary(decode_bytes(json)?),
        "symbol" => Value::Symbol(read(json)?),
        "array" => Value::Array(list(json)?),
        "map" => {
            let pair = |(key, value)| Ok((from_json(key)?, from_json(value)?));
            Value::Map(
                read::<Vec<(Json, Json)>>(json)?
                    .into_iter()
                    .map(pair)
                    .collect::<Result<_>>()?,
            )
        }
        "described" => match read(json)? {
            (Json::String(symbol), value) => {
                Value::described(Descriptor::Symbol(symbol), from_json(value)?)
            }
            (code, value) => Value::described(read::<u64>(code)?, from_json(value)?),
        },
        _ => {
            return Err(InvalidMessage(format!(
                "`{name}` is not an AMQP type, such as `long` or `binary`"
            )));
        }
    })
}

fn fraction<T: std::str::FromStr + DeserializeOwned>(json: Json) -> Result<T> {
    match json.as_str().and_then(|text| text.parse().ok()) {
        Some(number) => Ok(number),
        None => read(json),
    }
}

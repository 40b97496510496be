//! Messages as JSON, for `jmadmin` and the HTTP API. Any message can be written and read back.

mod property;
mod value;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use waypost_wire::{Body, Fields, Header, Message, Properties, Value};

pub use crate::property::parse_property;

const JMS_TYPE: &str = "x-opt-jms-msg-type";
const SERIALIZED_OBJECT: &str = "application/x-java-serialized-object";

/// JSON that does not describe a message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMessage(String);

impl From<serde_json::Error> for InvalidMessage {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum BodyType {
    None,
    Text,
    /// In base64.
    Bytes,
    /// A serialized Java object, in base64.
    Object,
    Map,
    Stream,
    /// Any other AMQP value.
    Value,
}

/// Absent fields are left out, and `{"body": "hello"}` is a whole message.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Written {
    id: Json,
    correlation_id: Json,
    #[serde(rename = "type")]
    subject: Option<String>,
    reply_to: Option<String>,
    persistent: Option<bool>,
    priority: Option<u8>,
    timestamp: Option<i64>,
    expiration: Option<i64>,
    time_to_live: Option<u32>,
    group_id: Option<String>,
    group_sequence: Option<u32>,
    reply_to_group_id: Option<String>,
    content_type: Option<String>,
    content_encoding: Option<String>,
    properties: BTreeMap<String, Json>,
    /// Apart from the values, so that a script finds those plain.
    property_types: BTreeMap<String, String>,
    annotations: BTreeMap<String, Json>,
    footer: BTreeMap<String, Json>,
    body_type: Option<BodyType>,
    body: Json,
    // These tell of one delivery, and are ignored when read.
    destination: Option<String>,
    user_id: Option<String>,
    delivery_count: Option<u64>,
}

/// The body of a text message: a string, or bytes that are declared to be text and are UTF-8.
pub fn text_of(message: &Message) -> Option<&str> {
    let content_type = message
        .properties
        .content_type
        .as_deref()
        .unwrap_or_default();
    let is_text = content_type.starts_with("text/") || content_type.starts_with("application/json");
    match &message.body {
        Body::Value(Value::String(text)) => Some(text),
        Body::Data(sections) if is_text && sections.len() == 1 => str::from_utf8(&sections[0]).ok(),
        _ => None,
    }
}

/// A JSON object. Several body sections are joined into one.
pub fn to_json(message: &Message) -> Json {
    let Message {
        header, properties, ..
    } = message;
    let (body_type, body) = body_to_json(message);
    let all = |fields: &Fields| {
        // A sender's numbering would make a copy look like a duplicate.
        let kept = fields
            .iter()
            .filter(|(key, _)| !key.starts_with("x-opt-waypost-"));
        kept.map(|(key, value)| (key.to_owned(), value::to_json(value)))
            .collect()
    };
    let mut written = Written {
        id: properties
            .message_id
            .as_ref()
            .map_or(Json::Null, value::to_json),
        correlation_id: properties
            .correlation_id
            .as_ref()
            .map_or(Json::Null, value::to_json),
        subject: properties.subject.clone(),
        reply_to: properties.reply_to.clone(),
        persistent: Some(header.durable),
        priority: Some(header.priority),
        timestamp: properties.creation_time,
        expiration: properties.absolute_expiry_time,
        time_to_live: header.ttl,
        group_id: properties.group_id.clone(),
        group_sequence: properties.group_sequence,
        reply_to_group_id: properties.reply_to_group_id.clone(),
        content_type: properties.content_type.clone(),
        content_encoding: properties.content_encoding.clone(),
        annotations: all(&message.message_annotations),
        footer: all(&message.footer),
        body_type: Some(body_type),
        body,
        destination: properties.to.clone(),
        user_id: properties
            .user_id
            .as_ref()
            .map(|user| String::from_utf8_lossy(user).into()),
        delivery_count: Some(u64::from(header.delivery_count) + 1),
        ..Written::default()
    };
    for (name, value) in message.application_properties.iter() {
        let (kind, json) = value::split(value);
        written.properties.insert(name.to_owned(), json);
        written
            .property_types
            .extend(kind.map(|kind| (name.to_owned(), kind.to_owned())));
    }
    let mut json = serde_json::to_value(written).unwrap_or_default();
    if let Some(object) = json.as_object_mut() {
        let is_absent =
            |value: &Json| value.is_null() || value.as_object().is_some_and(|map| map.is_empty());
        object.retain(|key, value| key == "body" || key == "properties" || !is_absent(value));
    }
    json
}

fn body_to_json(message: &Message) -> (BodyType, Json) {
    let is_object = message.properties.content_type.as_deref() == Some(SERIALIZED_OBJECT);
    match &message.body {
        Body::Empty => (BodyType::None, Json::Null),
        Body::Data(sections) if is_object => {
            (BodyType::Object, value::encode_bytes(&sections.concat()))
        }
        Body::Data(sections) => (BodyType::Bytes, value::encode_bytes(&sections.concat())),
        Body::Sequence(sections) => (
            BodyType::Stream,
            sections.iter().flatten().map(value::to_json).collect(),
        ),
        Body::Value(text @ Value::String(_)) => (BodyType::Text, value::to_json(text)),
        Body::Value(map @ Value::Map(_)) => (BodyType::Map, value::to_json(map)),
        Body::Value(other) => (BodyType::Value, value::to_json(other)),
    }
}

/// Reads what [`to_json`] writes. A message is persistent unless it says otherwise.
pub fn from_json(json: &[u8]) -> Result<Message, InvalidMessage> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(InvalidMessage(
            r#"a message is an object such as {"body": "hello"}"#.into(),
        ));
    }
    let written: Written = serde_json::from_slice(json)?;
    let id = |json: Json| {
        (!json.is_null())
            .then(|| value::from_json(json))
            .transpose()
    };
    let all = |entries: BTreeMap<String, Json>, types: &BTreeMap<String, String>| {
        let entries = entries
            .into_iter()
            .map(|(name, json)| match types.get(&name) {
                Some(kind) => Ok((name, value::typed(kind, json)?)),
                None => Ok((name, value::from_json(json)?)),
            });
        entries.collect::<Result<Fields, InvalidMessage>>()
    };
    let mut message = Message {
        header: Header {
            durable: written.persistent.unwrap_or(true),
            priority: written.priority.unwrap_or(4),
            ttl: written.time_to_live,
            ..Header::default()
        },
        properties: Properties {
            message_id: id(written.id)?,
            correlation_id: id(written.correlation_id)?,
            subject: written.subject,
            reply_to: written.reply_to,
            content_type: written.content_type,
            content_encoding: written.content_encoding,
            absolute_expiry_time: written.expiration,
            creation_time: written.timestamp,
            group_id: written.group_id,
            group_sequence: written.group_sequence,
            reply_to_group_id: written.reply_to_group_id,
            ..Properties::default()
        },
        application_properties: all(written.properties, &written.property_types)?,
        message_annotations: all(written.annotations, &BTreeMap::new())?,
        footer: all(written.footer, &BTreeMap::new())?,
        ..Message::default()
    };
    message.body = match (written.body_type, written.body) {
        (None | Some(BodyType::None), Json::Null) => Body::Empty,
        (Some(BodyType::Bytes | BodyType::Object), json) => {
            Body::Data(vec![value::decode_bytes(json)?])
        }
        (Some(BodyType::Stream), json) => Body::Sequence(vec![value::list(json)?]),
        (_, json) => Body::Value(value::from_json(json)?),
    };
    if written.body_type == Some(BodyType::Object) {
        message.properties.content_type = Some(SERIALIZED_OBJECT.into());
    }
    // Without this, Qpid JMS presents a map as an ObjectMessage.
    if matches!(message.body, Body::Value(Value::Map(_)))
        && message.message_annotations.get(JMS_TYPE).is_none()
    {
        message.message_annotations.insert(JMS_TYPE, 2_i8);
    }
    let is_compound = |(_, value): &(&str, &Value)| value.as_scalar().is_none();
    if let Some((name, _)) = message.application_properties.iter().find(is_compound) {
        return Err(InvalidMessage(format!(
            "the property `{name}` must be a string, a number or a boolean"
        )));
    }
    Ok(message)
}

#[cfg(test)]
mod tests;

//! Appends encoded values to a buffer.

use super::{Descriptor, Value};

pub(crate) const NULL: u8 = 0x40;
pub(crate) const LIST: u8 = 0xd0;
pub(crate) const MAP: u8 = 0xd1;
const ARRAY: u8 = 0xf0;
/// The format code, size and count of a wide compound value.
const WIDE_PREFIX_BYTES: usize = 9;

#[inline]
pub(crate) fn boolean(out: &mut Vec<u8>, value: bool) {
    out.push(if value { 0x41 } else { 0x42 });
}

#[inline]
pub(crate) fn uint(out: &mut Vec<u8>, value: u32) {
    match value.to_be_bytes() {
        [0, 0, 0, 0] => out.push(0x43),
        [0, 0, 0, small] => out.extend_from_slice(&[0x52, small]),
        [a, b, c, d] => out.extend_from_slice(&[0x70, a, b, c, d]),
    }
}

#[inline]
pub(crate) fn ulong(out: &mut Vec<u8>, value: u64) {
    match u8::try_from(value) {
        Ok(0) => out.push(0x44),
        Ok(small) => out.extend_from_slice(&[0x53, small]),
        Err(_) => {
            out.push(0x80);
            out.extend_from_slice(&value.to_be_bytes());
        }
    }
}

#[inline]
fn variable(out: &mut Vec<u8>, narrow_code: u8, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(length) => out.extend_from_slice(&[narrow_code, length]),
        Err(_) => {
            out.push(narrow_code | 0x10);
            out.extend_from_slice(&wide_length(bytes.len()));
        }
    }
    out.extend_from_slice(bytes);
}

fn wide_length(length: usize) -> [u8; 4] {
    (length as u32).to_be_bytes()
}

#[inline]
pub(crate) fn binary(out: &mut Vec<u8>, bytes: &[u8]) {
    variable(out, 0xa0, bytes);
}

pub(crate) fn string(out: &mut Vec<u8>, text: &str) {
    variable(out, 0xa1, text.as_bytes());
}

pub(crate) fn symbol(out: &mut Vec<u8>, text: &str) {
    variable(out, 0xa3, text.as_bytes());
}

#[inline]
pub(crate) fn descriptor(out: &mut Vec<u8>, code: u64) {
    out.push(0x00);
    ulong(out, code);
}

fn any_descriptor(out: &mut Vec<u8>, which: &Descriptor) {
    match which {
        Descriptor::Code(code) => descriptor(out, *code),
        Descriptor::Symbol(text) => {
            out.push(0x00);
            symbol(out, text);
        }
    }
}

/// Starts a list or map in its narrow form, which most turn out to fit. Returns its position.
#[inline]
pub(crate) fn begin_compound(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; 3]);
    out.len() - 3
}

#[inline]
pub(crate) fn end_compound(out: &mut Vec<u8>, start: usize, wide_code: u8, count: usize) {
    let data_bytes = out.len() - start - 3;
    if count == 0 && wide_code == LIST {
        out.truncate(start);
        out.push(0x45);
    } else if let (Ok(size), Ok(count)) = (u8::try_from(data_bytes + 1), u8::try_from(count)) {
        out[start..start + 3].copy_from_slice(&[wide_code & !0x10, size, count]);
    } else {
        let mut prefix = [wide_code; WIDE_PREFIX_BYTES];
        prefix[1..5].copy_from_slice(&wide_length(data_bytes + 4));
        prefix[5..].copy_from_slice(&wide_length(count));
        out.splice(start..start + 3, prefix);
    }
}

pub(crate) fn list(out: &mut Vec<u8>, items: &[Value]) {
    let start = begin_compound(out);
    items.iter().for_each(|item| value(out, item));
    end_compound(out, start, LIST, items.len());
}

pub(crate) fn value(out: &mut Vec<u8>, item: &Value) {
    match item {
        Value::Bool(flag) => boolean(out, *flag),
        Value::Uint(number) => uint(out, *number),
        Value::Ulong(number) => ulong(out, *number),
        Value::Int(small @ -128..=127) => out.extend_from_slice(&[0x54, *small as u8]),
        Value::Long(small @ -128..=127) => out.extend_from_slice(&[0x55, *small as u8]),
        Value::Binary(bytes) => binary(out, bytes),
        Value::String(text) => string(out, text),
        Value::Symbol(text) => symbol(out, text),
        Value::List(items) => list(out, items),
        Value::Map(entries) => {
            let start = begin_compound(out);
            map_entries(out, entries);
            end_compound(out, start, MAP, entries.len() * 2);
        }
        Value::Described(parts) => {
            any_descriptor(out, &parts.0);
            value(out, &parts.1);
        }
        _ => {
            wide_constructor(out, item);
            wide_data(out, item);
        }
    }
}

fn map_entries(out: &mut Vec<u8>, entries: &[(Value, Value)]) {
    for (key, item) in entries {
        value(out, key);
        value(out, item);
    }
}

/// The constructor that fits every value of this one's type, as an array needs.
fn wide_constructor(out: &mut Vec<u8>, item: &Value) {
    let code = match item {
        Value::Null => NULL,
        Value::Bool(_) => 0x56,
        Value::Ubyte(_) => 0x50,
        Value::Ushort(_) => 0x60,
        Value::Uint(_) => 0x70,
        Value::Ulong(_) => 0x80,
        Value::Byte(_) => 0x51,
        Value::Short(_) => 0x61,
        Value::Int(_) => 0x71,
        Value::Long(_) => 0x81,
        Value::Float(_) => 0x72,
        Value::Double(_) => 0x82,
        Value::Decimal32(_) => 0x74,
        Value::Decimal64(_) => 0x84,
        Value::Decimal128(_) => 0x94,
        Value::Char(_) => 0x73,
        Value::Timestamp(_) => 0x83,
        Value::Uuid(_) => 0x98,
        Value::Binary(_) => 0xb0,
        Value::String(_) => 0xb1,
        Value::Symbol(_) => 0xb3,
        Value::Map(_) => MAP,
        Value::Array(items) if shared_constructor(items).is_some() => ARRAY,
        Value::List(_) | Value::Array(_) => LIST,
        Value::Described(parts) => {
            any_descriptor(out, &parts.0);
            return wide_constructor(out, &parts.1);
        }
    };
    out.push(code);
}

fn shared_constructor(items: &[Value]) -> Option<Vec<u8>> {
    let Some((first, others)) = items.split_first() else {
        return Some(vec![NULL]);
    };
    let (mut shared, mut other) = (Vec::new(), Vec::new());
    wide_constructor(&mut shared, first);
    let same = others.iter().all(|item| {
        other.clear();
        wide_constructor(&mut other, item);
        other == shared
    });
    same.then_some(shared)
}

fn wide_data(out: &mut Vec<u8>, item: &Value) {
    match item {
        Value::Null => {}
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::Ubyte(number) => out.push(*number),
        Value::Ushort(number) => out.extend(number.to_be_bytes()),
        Value::Uint(number) => out.extend(number.to_be_bytes()),
        Value::Ulong(number) => out.extend(number.to_be_bytes()),
        Value::Byte(number) => out.extend(number.to_be_bytes()),
        Value::Short(number) => out.extend(number.to_be_bytes()),
        Value::Int(number) => out.extend(number.to_be_bytes()),
        Value::Long(number) | Value::Timestamp(number) => out.extend(number.to_be_bytes()),
        Value::Float(number) => out.extend(number.to_be_bytes()),
        Value::Double(number) => out.extend(number.to_be_bytes()),
        Value::Decimal32(bytes) => out.extend(bytes),
        Value::Decimal64(bytes) => out.extend(bytes),
        Value::Decimal128(bytes) | Value::Uuid(bytes) => out.extend(bytes),
        Value::Char(character) => out.extend(u32::from(*character).to_be_bytes()),
        Value::Binary(bytes) => sized(out, |out| out.extend_from_slice(bytes)),
        Value::String(text) | Value::Symbol(text) => sized(out, |out| out.extend(text.as_bytes())),
        Value::Map(entries) => sized(out, |out| {
            out.extend(wide_length(entries.len() * 2));
            map_entries(out, entries);
        }),
        Value::List(items) | Value::Array(items) => sized(out, |out| {
            out.extend(wide_length(items.len()));
            if let Value::Array(_) = item
                && let Some(constructor) = shared_constructor(items)
            {
                out.extend(constructor);
                items.iter().for_each(|item| wide_data(out, item));
            } else {
                items.iter().for_each(|item| value(out, item));
            }
        }),
        Value::Described(parts) => wide_data(out, &parts.1),
    }
}

/// Writes a four-byte size and then whatever `content` appends.
fn sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    content(out);
    let length = wide_length(out.len() - start - 4);
    out[start..start + 4].copy_from_slice(&length);
}

pub(crate) fn symbols(out: &mut Vec<u8>, symbols: &[String]) {
    let start = begin_compound(out);
    if symbols.iter().all(|text| text.len() <= 255) {
        out.push(0xa3);
        for text in symbols {
            out.push(text.len() as u8);
            out.extend(text.as_bytes());
        }
    } else {
        out.push(0xb3);
        for text in symbols {
            sized(out, |out| out.extend(text.as_bytes()));
        }
    }
    end_compound(out, start, ARRAY, symbols.len());
}

//! A message's content.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_wire::{self as wire, Reader, Value, ValueRef, descriptor};

use super::Message;
use crate::{Error, ErrorKind, Result};

const BODY_TYPE: &str = "x-opt-jms-msg-type";
const SERIALIZED_OBJECT: &str = "application/x-java-serialized-object";

/// A message's content: JMS's five types, none, or any other AMQP value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Body {
    /// No content.
    Empty,
    /// A `TextMessage`.
    Text(String),
    /// A `BytesMessage`.
    Bytes(Bytes),
    /// A `MapMessage`.
    Map(BTreeMap<String, Value>),
    /// A `StreamMessage`.
    Stream(Vec<Value>),
    /// An `ObjectMessage`: a serialized Java object, which this crate never interprets.
    Object(Bytes),
    /// An AMQP value that is none of those.
    Value(Value),
}

impl Message {
    /// A message with this content.
    pub fn new(body: Body) -> Self {
        let (code, content_type, body) = match body {
            Body::Empty => (Some(0), None, wire::Body::Value(Value::Null)),
            Body::Object(bytes) => (
                Some(1),
                Some(SERIALIZED_OBJECT),
                wire::Body::Data(vec![bytes]),
            ),
            Body::Map(map) => {
                let entries = map.into_iter().map(|(key, value)| (key.into(), value));
                (
                    Some(2),
                    None,
                    wire::Body::Value(Value::Map(entries.collect())),
                )
            }
            Body::Bytes(bytes) => (
                Some(3),
                Some("application/octet-stream"),
                wire::Body::Data(vec![bytes]),
            ),
            Body::Stream(items) => (Some(4), None, wire::Body::Sequence(vec![items])),
            Body::Text(text) => (Some(5), None, wire::Body::Value(text.into())),
            Body::Value(value) => (None, None, wire::Body::Value(value)),
        };
        let mut sections = wire::Message {
            body,
            ..wire::Message::default()
        };
        sections.header.durable = true;
        sections.properties.content_type = content_type.map(String::from);
        if let Some(code) = code {
            sections
                .message_annotations
                .insert(BODY_TYPE, Value::Byte(code));
        }
        sections.into()
    }

    /// The content, whatever its type.
    pub fn body(&self) -> Result<Body> {
        let code = self
            .head
            .message_annotations
            .get(BODY_TYPE)
            .and_then(Value::as_u64);
        Ok(match self.decode_body()?.body {
            wire::Body::Empty | wire::Body::Value(Value::Null) => match code {
                Some(2) => Body::Map(BTreeMap::new()),
                Some(3) => Body::Bytes(Bytes::new()),
                Some(4) => Body::Stream(Vec::new()),
                _ => Body::Empty,
            },
            wire::Body::Data(mut sections) => {
                let bytes = match sections.len() {
                    1 => sections.remove(0),
                    _ => sections.concat().into(),
                };
                let content_type = self.content_type().unwrap_or_default();
                if content_type == SERIALIZED_OBJECT {
                    Body::Object(bytes)
                } else if (code == Some(5) || code.is_none() && content_type.starts_with("text/"))
                    && let Ok(text) = str::from_utf8(&bytes)
                {
                    Body::Text(text.into())
                } else {
                    Body::Bytes(bytes)
                }
            }
            wire::Body::Sequence(sections) => Body::Stream(sections.concat()),
            wire::Body::Value(Value::String(text)) => Body::Text(text),
            wire::Body::Value(Value::Binary(bytes)) => Body::Bytes(bytes),
            wire::Body::Value(Value::List(items)) => Body::Stream(items),
            wire::Body::Value(Value::Map(entries))
                if entries.iter().all(|(key, _)| key.as_str().is_some()) =>
            {
                let named = |(key, value): (Value, Value)| Some((key.as_str()?.into(), value));
                Body::Map(entries.into_iter().filter_map(named).collect())
            }
            wire::Body::Value(value) => Body::Value(value),
        })
    }

    /// The text of a text message, or the bytes of a bytes message if they are UTF-8.
    pub fn text(&self) -> Result<&str> {
        let mut reader = Reader::new(&self.body);
        let section = reader
            .descriptor()
            .ok()
            .and_then(|descriptor| descriptor.code());
        let value = reader.read();
        let is_only_section = reader.rest().is_empty()
            || reader
                .descriptor()
                .is_ok_and(|next| next.code() == Some(descriptor::FOOTER));
        let text = match (section, value) {
            (Some(descriptor::AMQP_VALUE), Ok(ValueRef::String(text))) => Some(text),
            (_, Ok(ValueRef::Binary(bytes))) if is_only_section => str::from_utf8(bytes).ok(),
            _ => None,
        };
        text.ok_or_else(|| self.wrong_body("text"))
    }

    /// The bytes of a bytes or object message, or the UTF-8 of a text message.
    pub fn bytes(&self) -> Result<Bytes> {
        match self.body()? {
            Body::Bytes(bytes) | Body::Object(bytes) => Ok(bytes),
            Body::Text(text) => Ok(text.into()),
            _ => Err(self.wrong_body("bytes")),
        }
    }

    fn wrong_body(&self, wanted: &str) -> Error {
        let actual = match self.body() {
            Ok(Body::Empty) => "nothing",
            Ok(Body::Text(_)) => "text in several sections",
            Ok(Body::Bytes(_)) => "bytes",
            Ok(Body::Map(_)) => "a map",
            Ok(Body::Stream(_)) => "a stream",
            Ok(Body::Object(_)) => "a Java object",
            Ok(Body::Value(_)) => "an AMQP value",
            Err(error) => return error,
        };
        let sentence = format!("the message holds {actual}, not {wanted}; read it with `body()`");
        Error::new(ErrorKind::WrongBody, sentence)
    }
}

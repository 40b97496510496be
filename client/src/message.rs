//! Messages, as the JMS mapping of AMQP has them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use waypost_program::text::hex;
use waypost_wire::{self as wire, DecodeError, MessageView, Reader, Value, ValueRef, descriptor};

use crate::{Destination, DestinationKind, Error, ErrorKind, Result};

const BODY_TYPE: &str = "x-opt-jms-msg-type";
const DESTINATION_KIND: &str = "x-opt-jms-dest";
const REPLY_TO_KIND: &str = "x-opt-jms-reply-to";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const NUMBER: &str = "x-opt-waypost-number";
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

/// A message. A string converts into a text message and a vector of bytes into a bytes message.
/// New messages are persistent, have priority 4 and never expire.
///
/// ```
/// # use std::time::Duration;
/// let quote = waypost_client::Message::from("lemons 1.20")
///     .with_property("region", "eu")
///     .with_time_to_live(Duration::from_secs(30));
/// assert_eq!(quote.text().unwrap(), "lemons 1.20");
/// ```
#[derive(Clone, Debug)]
pub struct Message {
    /// The sections before the body.
    head: wire::Message,
    /// The body and the footer, encoded.
    body: Bytes,
    /// Everything from the properties on as it was received, until one of them is changed.
    bare: Option<Bytes>,
    /// If so, `body` is the whole message.
    malformed: Option<DecodeError>,
    delay: Option<Duration>,
}

pub(crate) fn epoch_milliseconds() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, milliseconds)
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn time_at(milliseconds: i64) -> Option<SystemTime> {
    let since_epoch = u64::try_from(milliseconds)
        .ok()
        .filter(|since| *since > 0)?;
    UNIX_EPOCH.checked_add(Duration::from_millis(since_epoch))
}

fn malformed(error: DecodeError) -> Error {
    Error::new(
        ErrorKind::WrongBody,
        format!("the message is not valid AMQP: {error}"),
    )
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

    /// Reads an encoded AMQP message. The body is checked only when it is asked for.
    pub fn decode(encoded: Bytes) -> Result<Self> {
        let message = Self::received(encoded);
        message
            .malformed
            .map_or(Ok(message), |error| Err(malformed(error)))
    }

    /// A malformed message is still handed over, so that it can be rejected or passed on.
    pub(crate) fn received(encoded: Bytes) -> Self {
        let offsets = MessageView::parse(&encoded).map(|view| view.bare_offset());
        match offsets.and_then(|bare| Ok((bare, wire::Message::decode_head(&encoded)?))) {
            Ok((bare, (head, body))) => {
                let (body, bare) = (encoded.slice(body..), Some(encoded.slice(bare..)));
                Self {
                    head,
                    body,
                    bare,
                    malformed: None,
                    delay: None,
                }
            }
            Err(error) => {
                let head = wire::Message::default();
                Self {
                    head,
                    body: encoded,
                    bare: None,
                    malformed: Some(error),
                    delay: None,
                }
            }
        }
    }

    /// The whole message as AMQP.
    pub fn encode(&self) -> Bytes {
        let (mut head, rest) = self.clone().into_encoded();
        head.extend_from_slice(&rest);
        head.into()
    }

    fn into_encoded(mut self) -> (Vec<u8>, Bytes) {
        if self.malformed.is_some() {
            return (Vec::new(), self.body);
        }
        if self.bare.is_some() {
            self.head.properties = wire::Properties::default();
            self.head.application_properties = wire::Fields::new();
        }
        let mut head = Vec::with_capacity(256);
        self.head.encode_head(&mut head);
        (head, self.bare.unwrap_or(self.body))
    }

    /// The size of the encoded body.
    pub fn body_bytes(&self) -> usize {
        self.body.len()
    }

    /// Sets what JMS sets at a send.
    pub(crate) fn stamp(&mut self, destination: &Destination, id: impl FnOnce() -> String) {
        let now = epoch_milliseconds();
        let delay = self.delay.take();
        let head = self.sections_mut();
        head.properties.to = Some(destination.address().into());
        head.properties
            .message_id
            .get_or_insert_with(|| id().into());
        head.properties.creation_time.get_or_insert(now);
        if let Some(ttl) = head.header.ttl {
            head.properties
                .absolute_expiry_time
                .get_or_insert(now + i64::from(ttl));
        }
        if let Some(delay) = delay {
            head.message_annotations
                .insert(DELIVERY_TIME, now.saturating_add(milliseconds(delay)));
        }
        self.annotate_kind(DESTINATION_KIND, destination);
    }

    /// The encoding in two parts, for one more hop.
    pub(crate) fn into_numbered(mut self, number: u64) -> (Vec<u8>, Bytes) {
        self.head.header.delivery_count = 0;
        self.head.message_annotations.insert(NUMBER, number);
        self.into_encoded()
    }

    pub(crate) fn arrived(&mut self, replays: u32) {
        let count = &mut self.head.header.delivery_count;
        *count = count.saturating_add(replays);
        // They were meant for this hop alone.
        self.head.delivery_annotations = wire::Fields::new();
    }

    fn annotate_kind(&mut self, key: &str, destination: &Destination) {
        match destination.kind() {
            Some(kind) => self.head.message_annotations.insert(key, kind.code()),
            None => drop(self.head.message_annotations.remove(key)),
        }
    }

    fn annotated_destination(&self, key: &str, address: Option<&String>) -> Option<Destination> {
        let code = self
            .head
            .message_annotations
            .get(key)
            .and_then(Value::as_u64);
        Some(Destination::new(
            address?,
            code.and_then(DestinationKind::from_code),
        ))
    }

    /// The AMQP sections before the body; their `body` is always empty.
    pub fn sections(&self) -> &wire::Message {
        &self.head
    }

    /// The AMQP sections before the body, to change. Leave their `body` and `footer` alone.
    pub fn sections_mut(&mut self) -> &mut wire::Message {
        self.bare = None;
        &mut self.head
    }

    /// The message annotations, which can change while the rest stays byte for byte.
    pub fn annotations_mut(&mut self) -> &mut wire::Fields {
        &mut self.head.message_annotations
    }

    /// Every AMQP section, decoded.
    pub fn to_sections(&self) -> Result<wire::Message> {
        let wire::Message { body, footer, .. } = self.decode_body()?;
        Ok(wire::Message {
            body,
            footer,
            ..self.head.clone()
        })
    }

    fn decode_body(&self) -> Result<wire::Message> {
        self.malformed
            .map_or_else(|| wire::Message::decode(&self.body), Err)
            .map_err(malformed)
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

    /// The message's id, which a send sets unless it has one.
    pub fn id(&self) -> Option<Cow<'_, str>> {
        id_text(self.head.properties.message_id.as_ref()?)
    }

    /// The id of the message that this one answers.
    pub fn correlation_id(&self) -> Option<Cow<'_, str>> {
        id_text(self.head.properties.correlation_id.as_ref()?)
    }

    /// Where it was sent.
    pub fn destination(&self) -> Option<Destination> {
        self.annotated_destination(DESTINATION_KIND, self.head.properties.to.as_ref())
    }

    /// Where answers go.
    pub fn reply_to(&self) -> Option<Destination> {
        self.annotated_destination(REPLY_TO_KIND, self.head.properties.reply_to.as_ref())
    }

    /// Whether it survives a broker's restart.
    pub fn is_persistent(&self) -> bool {
        self.head.header.durable
    }

    /// From 0 to 9; higher goes first.
    pub fn priority(&self) -> u8 {
        self.head.header.priority.min(9)
    }

    /// When it was sent.
    pub fn timestamp(&self) -> Option<SystemTime> {
        time_at(self.head.properties.creation_time?)
    }

    /// When it expires.
    pub fn expiration(&self) -> Option<SystemTime> {
        time_at(self.head.properties.absolute_expiry_time?)
    }

    /// When its delivery delay ended.
    pub fn delivery_time(&self) -> Option<SystemTime> {
        time_at(self.head.message_annotations.get(DELIVERY_TIME)?.as_i64()?)
    }

    /// `JMSXDeliveryCount`: 1 the first time.
    pub fn delivery_count(&self) -> u32 {
        self.head.header.delivery_count.saturating_add(1)
    }

    /// Whether a consumer may have seen it before.
    pub fn is_redelivered(&self) -> bool {
        self.head.header.delivery_count > 0
    }

    /// `JMSXGroupID`.
    pub fn group(&self) -> Option<&str> {
        self.head.properties.group_id.as_deref()
    }

    /// `JMSType`.
    pub fn message_type(&self) -> Option<&str> {
        self.head.properties.subject.as_deref()
    }

    /// The MIME type of a bytes body.
    pub fn content_type(&self) -> Option<&str> {
        self.head.properties.content_type.as_deref()
    }

    /// One of the application's properties.
    pub fn property(&self, name: &str) -> Option<&Value> {
        self.head.application_properties.get(name)
    }

    /// All of the application's properties.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.head.application_properties.iter()
    }

    /// Sets a property, which selectors can test.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.sections_mut()
            .application_properties
            .insert(name, value);
        self
    }

    /// Sets `duplicateKey`: of the messages with one key that reach a destination within its
    /// `duplicateWindow`, Waypost keeps the first.
    #[must_use]
    pub fn with_duplicate_key(self, key: impl Into<String>) -> Self {
        self.with_property("duplicateKey", key.into())
    }

    /// Sets whether it survives a broker's restart.
    #[must_use]
    pub fn with_persistence(mut self, persistent: bool) -> Self {
        self.head.header.durable = persistent;
        self
    }

    /// Sets the priority; more than 9 counts as 9.
    #[must_use]
    pub fn with_priority(mut self, priority: u8) -> Self {
        self.head.header.priority = priority.min(9);
        self
    }

    /// Makes it expire this long after it is sent; zero is never.
    #[must_use]
    pub fn with_time_to_live(mut self, lifetime: Duration) -> Self {
        let lifetime = (!lifetime.is_zero()).then(|| milliseconds(lifetime).max(1));
        let head = self.sections_mut();
        head.header.ttl = lifetime.and_then(|lifetime| lifetime.try_into().ok());
        // The header holds 49 days at most.
        let too_long = lifetime.filter(|_| head.header.ttl.is_none());
        head.properties.absolute_expiry_time =
            too_long.map(|lifetime| epoch_milliseconds().saturating_add(lifetime));
        self
    }

    /// Makes the broker hold it back for this long after it is sent.
    #[must_use]
    pub fn with_delay(mut self, delay: Duration) -> Self {
        self.delay = Some(delay).filter(|delay| !delay.is_zero());
        self
    }

    /// Sets the id.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.sections_mut().properties.message_id = Some(Value::String(id.into()));
        self
    }

    /// Sets the id of the message that this one answers.
    #[must_use]
    pub fn with_correlation_id(mut self, id: impl Into<String>) -> Self {
        self.sections_mut().properties.correlation_id = Some(Value::String(id.into()));
        self
    }

    /// Makes this the answer to `request`, by its correlation id if it has one, else by its id.
    #[must_use]
    pub fn in_reply_to(mut self, request: &Message) -> Self {
        let request = &request.head.properties;
        let id = request
            .correlation_id
            .as_ref()
            .or(request.message_id.as_ref());
        self.sections_mut().properties.correlation_id = id.cloned();
        self
    }

    /// Sets where answers go.
    #[must_use]
    pub fn with_reply_to(mut self, destination: impl Into<Destination>) -> Self {
        let destination = destination.into();
        self.sections_mut().properties.reply_to = Some(destination.address().into());
        self.annotate_kind(REPLY_TO_KIND, &destination);
        self
    }

    /// Sets `JMSXGroupID`: a group's messages go to one consumer, in order.
    #[must_use]
    pub fn with_group(mut self, group: impl Into<String>) -> Self {
        self.sections_mut().properties.group_id = Some(group.into());
        self
    }

    /// Sets `JMSType`.
    #[must_use]
    pub fn with_message_type(mut self, message_type: impl Into<String>) -> Self {
        self.sections_mut().properties.subject = Some(message_type.into());
        self
    }

    /// Sets the MIME type of a bytes body.
    #[must_use]
    pub fn with_content_type(mut self, content_type: impl Into<String>) -> Self {
        self.sections_mut().properties.content_type = Some(content_type.into());
        self
    }
}

/// Ids that are not strings are written as Qpid JMS writes them.
fn id_text(id: &Value) -> Option<Cow<'_, str>> {
    Some(match id {
        Value::Uuid(bytes) => format!("ID:AMQP_UUID:{}", uuid::Uuid::from_bytes(*bytes)).into(),
        Value::Ulong(number) => format!("ID:AMQP_ULONG:{number}").into(),
        Value::Binary(bytes) => format!("ID:AMQP_BINARY:{}", hex(bytes).to_uppercase()).into(),
        other => other.as_str()?.into(),
    })
}

impl From<wire::Message> for Message {
    fn from(mut head: wire::Message) -> Self {
        let (body, footer) = (
            std::mem::take(&mut head.body),
            std::mem::take(&mut head.footer),
        );
        let body = wire::Message {
            body,
            footer,
            ..wire::Message::default()
        }
        .to_bytes();
        Self {
            head,
            body,
            bare: None,
            malformed: None,
            delay: None,
        }
    }
}

impl From<Body> for Message {
    fn from(body: Body) -> Self {
        Self::new(body)
    }
}

impl From<&Message> for Message {
    fn from(message: &Message) -> Self {
        message.clone()
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(Body::Text(text.into()))
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(Body::Text(text))
    }
}

impl From<Bytes> for Message {
    fn from(bytes: Bytes) -> Self {
        Self::new(Body::Bytes(bytes))
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(Body::Bytes(bytes.into()))
    }
}

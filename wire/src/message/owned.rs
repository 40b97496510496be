//! A message with every section decoded.

use bytes::Bytes;

use super::{Header, MessageView, Properties};
use crate::codec::{Budget, FieldReader, Result, write};
use crate::{DecodeError, Fields, Reader, Value, ValueRef, descriptor};

/// A whole message. Sections that are empty or all defaults are left out of its encoding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// Durability, priority, lifetime and delivery count.
    pub header: Header,
    /// For the next hop only.
    pub delivery_annotations: Fields,
    /// For every broker on the way, and the receiver.
    pub message_annotations: Fields,
    /// The standard properties.
    pub properties: Properties,
    /// The application's properties, which selectors read.
    pub application_properties: Fields,
    /// The content.
    pub body: Body,
    /// What could be known only after the body, such as a signature.
    pub footer: Fields,
}

/// The body sections of a message.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Body {
    /// No section.
    #[default]
    Empty,
    /// Sections of bytes; usually one.
    Data(Vec<Bytes>),
    /// Sections of values; usually one.
    Sequence(Vec<Vec<Value>>),
    /// One value.
    Value(Value),
}

impl Message {
    /// Decodes a whole message. Data sections are slices of `bytes`.
    pub fn decode(bytes: &Bytes) -> Result<Self> {
        let (mut message, body_offset) = Self::decode_head(bytes)?;
        let mut reader = Reader::new(&bytes[body_offset..]);
        let budget = &mut Budget::proportional();
        while !reader.rest().is_empty() {
            match (
                reader.descriptor()?.code(),
                reader.read()?,
                &mut message.body,
            ) {
                (Some(descriptor::DATA), ValueRef::Binary(data), Body::Data(sections)) => {
                    sections.push(bytes.slice_ref(data));
                }
                (Some(descriptor::DATA), ValueRef::Binary(data), body @ Body::Empty) => {
                    *body = Body::Data(vec![bytes.slice_ref(data)]);
                }
                (Some(descriptor::DATA), ValueRef::Null, body @ Body::Empty) => {
                    *body = Body::Data(vec![Bytes::new()]);
                }
                (Some(descriptor::AMQP_SEQUENCE), list, body) => {
                    let Value::List(items) = list.to_value_within(budget)? else {
                        return Err(DecodeError::Expected("a list in a sequence section"));
                    };
                    match body {
                        Body::Empty => *body = Body::Sequence(vec![items]),
                        Body::Sequence(sections) => sections.push(items),
                        _ => return Err(DecodeError::Expected("body sections of one kind")),
                    }
                }
                (Some(descriptor::AMQP_VALUE), value, body @ Body::Empty) => {
                    *body = Body::Value(value.to_value_within(budget)?);
                }
                (Some(descriptor::FOOTER), map, _) if reader.rest().is_empty() => {
                    message.footer = Fields::decode_within(map, budget)?;
                }
                _ => return Err(DecodeError::Expected("body sections of one kind")),
            }
        }
        Ok(message)
    }

    /// Decodes only the sections before the body, for which the start of a large message is
    /// enough. Also returns where the body starts. To edit a message, change the result, encode
    /// it, and follow that with the original bytes from that offset on.
    pub fn decode_head(bytes: &[u8]) -> Result<(Self, usize)> {
        let view = MessageView::parse(bytes)?;
        let mut message = Self {
            header: view.header(),
            ..Self::default()
        };
        let mut reader = Reader::new(&bytes[view.header_range().end..view.body_offset()]);
        let budget = &mut Budget::proportional();
        while !reader.rest().is_empty() {
            let (code, value) = (reader.descriptor()?.code(), reader.read()?);
            let map = match code {
                Some(descriptor::DELIVERY_ANNOTATIONS) => &mut message.delivery_annotations,
                Some(descriptor::MESSAGE_ANNOTATIONS) => &mut message.message_annotations,
                Some(descriptor::APPLICATION_PROPERTIES) => &mut message.application_properties,
                _ if value.is_null() => continue,
                _ => {
                    message.properties = Properties::from_fields(FieldReader::new(value)?)?;
                    continue;
                }
            };
            *map = Fields::decode_within(value, budget)?;
        }
        Ok((message, view.body_offset()))
    }

    /// Appends the sections before the body.
    pub fn encode_head(&self, out: &mut Vec<u8>) {
        if self.header != Header::default() {
            self.header.encode(out);
        }
        annotations(
            out,
            descriptor::DELIVERY_ANNOTATIONS,
            &self.delivery_annotations,
        );
        annotations(
            out,
            descriptor::MESSAGE_ANNOTATIONS,
            &self.message_annotations,
        );
        if self.properties != Properties::default() {
            self.properties.encode(out);
        }
        if !self.application_properties.is_empty() {
            write::descriptor(out, descriptor::APPLICATION_PROPERTIES);
            self.application_properties.encode_with(out, write::string);
        }
    }

    /// Appends the whole message.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_head(out);
        self.body.encode(out);
        annotations(out, descriptor::FOOTER, &self.footer);
    }

    /// The whole message, encoded.
    pub fn to_bytes(&self) -> Bytes {
        let mut out = Vec::new();
        self.encode(&mut out);
        out.into()
    }
}

impl Body {
    /// Appends the body sections.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => {}
            Self::Data(sections) => {
                for data in sections {
                    write::descriptor(out, descriptor::DATA);
                    write::binary(out, data);
                }
            }
            Self::Sequence(sections) => {
                for items in sections {
                    write::descriptor(out, descriptor::AMQP_SEQUENCE);
                    write::list(out, items);
                }
            }
            Self::Value(value) => {
                write::descriptor(out, descriptor::AMQP_VALUE);
                value.encode(out);
            }
        }
    }
}

fn annotations(out: &mut Vec<u8>, code: u64, map: &Fields) {
    if !map.is_empty() {
        write::descriptor(out, code);
        map.encode_with(out, write::symbol);
    }
}

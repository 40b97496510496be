//! A message's bytes, viewed in place, decoded, and written as JSON; or JSON, read as a message.

use bytes::Bytes;
use waypost_message_json::{from_json, to_json};
use waypost_wire::{Body, Fields, Message, MessageView, TransactionRequest, Value};

pub fn run(input: &[u8]) {
    let _ = TransactionRequest::decode(input);
    let _ = Message::decode_head(input);
    if let Ok(view) = MessageView::parse(input) {
        let _ = (view.validate(), view.message_id(), view.group_id());
        let _ = (view.annotation("x"), view.application_property("size"));
        assert!(view.annotations_offset() <= view.body_offset());
        assert!(view.body_offset() <= input.len());
    }
    if let Ok(message) = Message::decode(&Bytes::copy_from_slice(input)) {
        let view = MessageView::parse(input).expect("what decodes can be viewed");
        assert_eq!(view.to(), message.properties.to.as_deref());
        assert_stable(&message);
        let _ = from_json(to_json(&message).to_string().as_bytes());
    }
    if let Ok(message) = from_json(input) {
        // It may be nested too deeply for a broker, which then refuses it.
        let _ = Message::decode(&message.to_bytes());
    }
}

fn assert_stable(message: &Message) {
    let encoded = message.to_bytes();
    let again = Message::decode(&encoded).expect("what we encode decodes");
    assert_eq!(again.to_bytes(), encoded);
}

/// A persistent message with every section.
pub fn sample() -> Message {
    let mut message = Message {
        application_properties: Fields::new()
            .with("size", 5)
            .with("weight", 1.5)
            .with("colour", "yellow")
            .with("ripe", true),
        message_annotations: Fields::new().with("x-opt-jms-msg-type", Value::Byte(5)),
        footer: Fields::new().with("x-sum", Value::Ulong(7)),
        body: Body::Value("two crates of lemons".into()),
        ..Message::default()
    };
    message.header.durable = true;
    message.properties.to = Some("orders".into());
    message.properties.correlation_id = Some(Value::Ulong(7));
    message.properties.creation_time = Some(1_700_000_000_000);
    message
}

pub fn seeds() -> Vec<Vec<u8>> {
    let list = vec![Value::Null, Value::described(7u64, "x"), Value::Long(-1)];
    let bodies = [
        Body::Empty,
        Body::Data(vec![Bytes::from_static(b"one"), Bytes::from_static(b"two")]),
        Body::Sequence(vec![list.clone()]),
        Body::Value(Value::Map(vec![("key".into(), Value::List(list))])),
    ];
    let forms = |body| {
        let message = Message { body, ..sample() };
        [
            message.to_bytes().into(),
            to_json(&message).to_string().into(),
        ]
    };
    bodies.into_iter().flat_map(forms).collect()
}

use bytes::Bytes;
use waypost_wire::{
    Body, DecodeError, Fields, Header, Message, MessageView, Properties, Value, ValueRef,
};

pub fn full_message() -> Message {
    Message {
        header: Header {
            durable: true,
            priority: 7,
            ttl: Some(500),
            first_acquirer: false,
            delivery_count: 2,
        },
        delivery_annotations: Fields::new().with("x-opt-hop", 1u32),
        message_annotations: Fields::new()
            .with("x-opt-jms-dest", 0i8)
            .with("x-opt-delivery-time", 99i64),
        properties: Properties {
            message_id: Some("ID:1".into()),
            user_id: Some(Bytes::from("ann")),
            to: Some("orders".into()),
            subject: Some("order".into()),
            reply_to: Some("replies".into()),
            correlation_id: Some(5u64.into()),
            content_type: Some("text/plain".into()),
            content_encoding: Some("gzip".into()),
            absolute_expiry_time: Some(2000),
            creation_time: Some(1500),
            group_id: Some("north".into()),
            group_sequence: Some(3),
            reply_to_group_id: Some("south".into()),
        },
        application_properties: Fields::new().with("kind", "video").with("size", 12),
        body: Body::Data(vec![Bytes::from(vec![1; 1000])]),
        footer: Fields::new().with("x-opt-sum", 4u32),
    }
}

#[test]
fn every_kind_of_body_comes_back() {
    let bodies = [
        Body::Empty,
        Body::Data(vec!["a".into(), "b".into()]),
        Body::Sequence(vec![vec![1.into()], vec![]]),
        Body::Value(Value::Null),
    ];
    for body in bodies {
        let message = Message {
            body,
            ..full_message()
        };
        assert_eq!(Message::decode(&message.to_bytes()), Ok(message));
    }
}

#[test]
fn a_view_reads_every_field_from_the_start_of_a_message() {
    let bytes = full_message().to_bytes();
    let view = MessageView::parse(&bytes[..bytes.len() - 900]).unwrap();

    assert_eq!(view.header(), full_message().header);
    assert_eq!(
        view.annotation("x-opt-delivery-time"),
        Some(ValueRef::Long(99))
    );
    assert_eq!(view.annotation("x-opt-hop"), None);
    assert_eq!(
        (view.message_id(), view.correlation_id()),
        (Some(ValueRef::String("ID:1")), Some(ValueRef::Ulong(5)))
    );
    assert_eq!(view.user_id(), Some(&b"ann"[..]));
    assert_eq!(
        [
            view.to(),
            view.subject(),
            view.reply_to(),
            view.content_type(),
            view.content_encoding(),
            view.group_id(),
            view.reply_to_group_id()
        ],
        [
            "orders",
            "order",
            "replies",
            "text/plain",
            "gzip",
            "north",
            "south"
        ]
        .map(Some)
    );
    assert_eq!(
        (
            view.absolute_expiry_time(),
            view.creation_time(),
            view.group_sequence()
        ),
        (Some(2000), Some(1500), Some(3))
    );
    assert_eq!(view.application_property("size"), Some(ValueRef::Int(12)));
    assert_eq!(
        view.application_properties()
            .named()
            .map(|(name, _)| name)
            .collect::<Vec<_>>(),
        ["kind", "size"]
    );
    assert_eq!(view.validate(), Ok(()));
}

#[test]
fn a_broker_can_replace_the_header_and_drop_delivery_annotations() {
    let bytes = full_message().to_bytes();
    let header = Header {
        delivery_count: 3,
        ..Header::default()
    };
    let mut passed_on = Vec::new();
    header.encode(&mut passed_on);
    passed_on.extend(&bytes[MessageView::parse(&bytes).unwrap().annotations_offset()..]);

    let expected = Message {
        header,
        delivery_annotations: Fields::new(),
        ..full_message()
    };
    assert_eq!(Message::decode(&passed_on.into()), Ok(expected));
}

#[test]
fn the_head_can_be_edited_without_the_body() {
    let bytes = full_message().to_bytes();
    let (mut head, body_offset) = Message::decode_head(&bytes[..bytes.len() - 900]).unwrap();
    let mut expected = full_message();
    for message in [&mut head, &mut expected] {
        message.properties.absolute_expiry_time = None;
        message
            .application_properties
            .insert("DeadReason", "expired");
    }
    let mut edited = Vec::new();
    head.encode_head(&mut edited);
    edited.extend(&bytes[body_offset..]);

    assert_eq!(Message::decode(&edited.into()), Ok(expected));
}

#[test]
fn sections_out_of_order_or_repeated_are_refused() {
    let (mut header, mut properties) = (Vec::new(), Vec::new());
    full_message().header.encode(&mut header);
    full_message().properties.encode(&mut properties);
    for bytes in [
        [&properties[..], &header].concat(),
        [&header[..], &header].concat(),
    ] {
        assert!(matches!(
            MessageView::parse(&bytes),
            Err(DecodeError::Expected(_))
        ));
    }
}

#[test]
fn a_message_cut_short_is_refused_except_between_sections() {
    let bytes = full_message().to_bytes();
    let accepted =
        (0..bytes.len()).filter(|length| Message::decode(&bytes.slice(..*length)).is_ok());
    assert_eq!(accepted.count(), 7);
}

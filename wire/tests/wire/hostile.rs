//! Input made to exhaust the stack or the memory, or to find a panic.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use waypost_wire::*;

use crate::messages::full_message;
use crate::peer::{frame, output};
use crate::strategies::seeded;

fn wide(code: u8, count: u32, data: &[u8]) -> Vec<u8> {
    [
        &[code][..],
        &(data.len() as u32 + 4).to_be_bytes(),
        &count.to_be_bytes(),
        data,
    ]
    .concat()
}

fn nested_lists(depth: u32) -> Vec<u8> {
    let prefix = |inner: u32| [&[0xd0][..], &(inner * 9 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat();
    (0..depth).rev().flat_map(prefix).chain([0x45]).collect()
}

fn bombs() -> Vec<(Vec<u8>, DecodeError)> {
    let long_descriptor = [&[0x00, 0xa3, 255][..], &[b'x'; 255], &[0x50], &[0; 1000]].concat();
    let many_nulls = wide(0xf0, 60_000, &[0x40]);
    vec![
        (nested_lists(100_000), DecodeError::TooDeep),
        (
            [[0x00, 0x44].repeat(100_000), vec![0x40]].concat(),
            DecodeError::TooDeep,
        ),
        (wide(0xd0, u32::MAX, &[0x40]), DecodeError::TooMany),
        (
            wide(0xd1, u32::MAX - 1, &[0x40, 0x40]),
            DecodeError::TooMany,
        ),
        (wide(0xf0, u32::MAX, &[0x40]), DecodeError::TooMany),
        (
            wide(0xf0, u32::MAX, &[0x70, 0, 0, 0, 0]),
            DecodeError::TooMany,
        ),
        (
            wide(0xd0, 1000, &many_nulls.repeat(1000)),
            DecodeError::TooMany,
        ),
        (wide(0xf0, 1000, &long_descriptor), DecodeError::TooMany),
        (
            vec![0xb1, 0xff, 0xff, 0xff, 0xff, b'x'],
            DecodeError::Truncated,
        ),
        (
            vec![0xb0, 0xff, 0xff, 0xff, 0xff, b'x'],
            DecodeError::Truncated,
        ),
    ]
}

#[test]
fn bombs_are_refused_alone_and_inside_an_open() {
    for (bomb, error) in bombs() {
        assert_eq!(Value::decode(&bomb).map(drop), Err(error));

        let properties = wide(0xd1, 2, &[&[0xa3, 1, b'k'][..], &bomb].concat());
        let fields = [&[0xa1, 0][..], &[0x40; 8], &properties].concat();
        let open = [&[0x00, 0x53, 0x10][..], &wide(0xd0, 10, &fields)].concat();
        assert_eq!(Performative::decode(&open).map(drop), Err(error));
    }
}

#[test]
fn nesting_up_to_the_limit_is_allowed() {
    assert!(Value::decode(&nested_lists(MAX_DEPTH as u32)).is_ok());
}

fn conversation() -> Vec<u8> {
    let mut source = Source::at("orders");
    source.set_selector("a = 1");
    let flow = Flow {
        incoming_window: 2,
        handle: Some(1),
        link_credit: Some(5),
        echo: true,
        ..Flow::default()
    };
    let transfer = Transfer {
        delivery_id: Some(0),
        more: true,
        ..Transfer::default()
    };
    let frames = [
        Performative::Open(
            Open {
                idle_time_out: Some(1),
                max_frame_size: 512,
                ..Open::default()
            }
            .into(),
        ),
        Performative::Begin(Begin::default()),
        Performative::Attach(Attach::sender("a", Target::at("orders")).into()),
        Performative::Attach(
            Attach {
                handle: 1,
                ..Attach::receiver("b", source)
            }
            .into(),
        ),
        Performative::Flow(flow),
        Performative::Transfer(transfer),
        Performative::Transfer(Transfer::default()),
        Performative::Disposition(Disposition {
            last: Some(u32::MAX),
            state: Some(DeliveryState::ACCEPTED),
            ..Default::default()
        }),
        Performative::Detach(Detach {
            handle: 1,
            ..Detach::default()
        }),
        Performative::End(End::default()),
        Performative::Close(Close::default()),
    ];
    AMQP_HEADER
        .into_iter()
        .chain(
            frames
                .into_iter()
                .flat_map(|performative| frame(0, performative, &[])),
        )
        .collect()
}

/// Serves like a broker, and gives the last event.
fn serve(input: Vec<u8>) -> (Connection, Option<Event>) {
    let mut connection = Connection::new(Config::default(), 0);
    connection.feed(input.into(), 0);
    let mut last = None;
    while let Some(event) = connection.next_event() {
        match &event {
            Event::Open(_) => connection.open(Open::default()),
            Event::Attach { link, attach, .. } => {
                connection.accept(*link, attach.answer());
                connection.set_credit(*link, 10);
            }
            Event::Flow { link, .. } => {
                connection.send(*link, &SendOptions::default(), &[0; 2000], &Bytes::new());
                connection.drained(*link);
            }
            Event::Transfer(frame) => {
                connection.settle(frame.session, frame.delivery_id, &DeliveryState::ACCEPTED)
            }
            Event::Detach { link, .. } => connection.detach(*link, true, None),
            Event::End { session, .. } => drop(connection.end(*session, None)),
            Event::Close { .. } => drop(connection.close(None)),
            _ => {}
        }
        last = Some(event);
    }
    (connection, last)
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    for (position, byte) in damage {
        let position = position.index(bytes.len());
        bytes[position] = *byte;
    }
    bytes
}

#[test]
fn the_undamaged_conversation_runs_to_its_close() {
    assert!(matches!(serve(conversation()).1, Some(Event::Close { .. })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: seeded().cases * 10, ..seeded() })]

    #[test]
    fn a_damaged_conversation_ends_in_order_or_awaits_more(damage in vec(any::<(Index, u8)>(), 1..4)) {
        let (mut connection, last) = serve(damaged(conversation(), &damage));
        prop_assert_eq!(connection.is_finished(), matches!(last, Some(Event::Close { .. } | Event::Failed { .. })));
        prop_assert!(output(&mut connection).starts_with(&AMQP_HEADER));
    }

    #[test]
    fn a_damaged_message_that_decodes_can_be_viewed_and_encoded(damage in vec(any::<(Index, u8)>(), 1..4)) {
        let message = Message { body: Body::Value(1.into()), ..full_message() };
        let bytes = Bytes::from(damaged(message.to_bytes().into(), &damage));
        if let Ok(message) = Message::decode(&bytes) {
            prop_assert_eq!(MessageView::parse(&bytes).unwrap().to(), message.properties.to.as_deref());
            prop_assert_eq!(Message::decode(&message.to_bytes()).unwrap().to_bytes(), message.to_bytes());
        }
    }
}

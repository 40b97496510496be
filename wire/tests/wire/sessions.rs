//! Sessions and the connection itself.

use bytes::Bytes;
use waypost_wire::*;

use crate::peer::{Peer, frame, frames_in, must_match, opened, output};

fn window(next_incoming_id: u32, incoming_window: u32) -> Flow {
    Flow {
        next_incoming_id: Some(next_incoming_id),
        incoming_window,
        ..Flow::default()
    }
}

#[test]
fn nothing_of_a_link_overtakes_its_transfers_while_the_window_is_closed() {
    let mut peer = Peer::new(Config::default(), Open::default(), 1);
    let (link, other) = (peer.attach(0, Role::Receiver), peer.attach(1, Role::Sender));
    peer.send(Performative::Flow(Flow {
        handle: Some(0),
        link_credit: Some(5),
        drain: true,
        ..window(0, 1)
    }));
    peer.send_ours(link, "one");
    peer.send_ours(link, "two");
    peer.ours.drained(link);
    peer.ours.detach(link, true, None);
    peer.ours.set_credit(other, 9);

    must_match!(peer.next_with_payload(), Some((_, payload)) if payload == b"one");
    must_match!(
        peer.next(),
        Some(Performative::Flow(Flow {
            link_credit: Some(9),
            ..
        }))
    );
    assert_eq!(peer.next(), None);
    assert!(peer.ours.is_blocked(link) && peer.ours.waiting_bytes() > 0);

    assert_eq!(
        peer.send(Performative::Flow(window(1, 1))),
        Some(Event::Unblocked(peer.session))
    );
    must_match!(peer.next_with_payload(), Some((_, payload)) if payload == b"two");
    must_match!(
        peer.next(),
        Some(Performative::Flow(Flow {
            drain: true,
            next_outgoing_id: 2,
            ..
        }))
    );
    must_match!(peer.next(), Some(Performative::Detach(_)));
    assert_eq!(peer.ours.waiting_bytes(), 0);
}

#[test]
fn an_end_names_its_links_and_frames_that_cross_ours_are_ignored() {
    let mut peer = Peer::with_open_session();
    let links = vec![peer.attach(0, Role::Sender), peer.attach(1, Role::Receiver)];
    assert_eq!(
        peer.send(Performative::End(End::default())),
        Some(Event::End {
            session: peer.session,
            links,
            error: None
        })
    );

    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Receiver);
    assert_eq!(peer.ours.end(peer.session, None), [link]);
    assert_eq!(peer.grant(0, 1, false), None);
    assert_eq!(
        peer.send(Performative::End(End::default())),
        Some(Event::Ended(peer.session))
    );
}

#[test]
fn a_close_names_the_links_and_can_be_answered_later() {
    let mut peer = Peer::with_open_session();
    let links = vec![peer.attach(0, Role::Sender)];
    assert_eq!(
        peer.send(Performative::Close(Close::default())),
        Some(Event::Close { links, error: None })
    );
    assert!(peer.next().is_none() && !peer.ours.is_finished());

    peer.ours.close(None);

    must_match!(peer.next(), Some(Performative::Close(_)));
    assert!(peer.ours.is_finished());
}

#[test]
fn frames_pipelined_behind_an_open_wait_for_ours() {
    let mut client = Connection::new(Config::default(), 0);
    client.open(Open::default());
    let session = client.begin().unwrap();
    client
        .attach(session, Attach::sender("link", Target::at("orders")))
        .unwrap();
    let mut server = Connection::new(Config::default(), 0);
    server.feed(output(&mut client).into(), 0);

    must_match!(server.next_event(), Some(Event::Open(_)));
    assert_eq!(server.next_event(), None);
    server.open(Open::default());
    must_match!(server.next_event(), Some(Event::Begun(_)));
    must_match!(server.next_event(), Some(Event::Attach { .. }));
}

#[test]
fn a_close_without_an_open_is_preceded_by_one() {
    let mut connection = Connection::new(Config::default(), 0);
    connection.close(None);
    must_match!(
        &frames_in(&output(&mut connection))[..],
        [(Performative::Open(_), _), (Performative::Close(_), _)]
    );
}

#[test]
fn another_protocol_is_answered_with_our_header_alone() {
    let mut connection = Connection::new(Config::default(), 0);
    connection.feed(Bytes::from("GET / HTTP/1.1\r\n"), 0);
    must_match!(connection.next_event(), Some(Event::Failed { .. }));
    assert_eq!(output(&mut connection), AMQP_HEADER);
    assert!(connection.is_finished());
}

#[test]
fn heartbeats_go_at_half_the_peers_timeout() {
    let mut connection = opened(
        Config::default(),
        Open {
            idle_time_out: Some(1000),
            ..Open::default()
        },
    );
    assert_eq!(connection.deadline(), Some(500));
    connection.tick(499);
    assert_eq!(output(&mut connection), []);
    connection.tick(500);
    assert_eq!(output(&mut connection), [0, 0, 0, 8, 2, 0, 0, 0]);
    assert_eq!(connection.deadline(), Some(1000));
}

#[test]
fn silence_ends_the_connection_but_not_while_reading_is_paused() {
    let mut peer = Peer::with_open_session();
    peer.ours.set_reading_paused(true, 0);
    peer.ours.tick(100_000);
    peer.ours.set_reading_paused(false, 100_000);
    peer.ours.tick(159_999);
    assert_eq!(
        (peer.ours.next_event(), peer.ours.deadline()),
        (None, Some(160_000))
    );

    peer.ours.tick(160_000);

    let event = peer.ours.next_event();
    peer.expect_failure(event, condition::RESOURCE_LIMIT_EXCEEDED);
    assert_eq!(peer.ours.deadline(), None);
}

#[test]
fn the_idle_timeout_does_not_hurry_a_late_open() {
    let mut connection = Connection::new(Config::default(), 0);
    connection.feed(Bytes::from_static(&AMQP_HEADER), 0);
    assert_eq!(connection.next_event(), None);
    connection.tick(600_000);
    connection.feed(frame(0, Performative::Open(Box::default()), &[]), 600_000);
    must_match!(connection.next_event(), Some(Event::Open(_)));
}

#[test]
fn each_violation_is_told_to_the_peer() {
    let begin = |remote_channel| {
        Performative::Begin(Begin {
            remote_channel,
            ..Begin::default()
        })
    };
    let transfer = |handle| {
        Performative::Transfer(Transfer {
            handle,
            ..Transfer::default()
        })
    };
    let cases = [
        (
            frame(0, Performative::Open(Box::default()), &[]),
            condition::ILLEGAL_STATE,
        ),
        (frame(0, begin(None), &[]), condition::ILLEGAL_STATE),
        (frame(1, begin(Some(5)), &[]), condition::ILLEGAL_STATE),
        (
            frame(1, begin(None), &[]),
            condition::RESOURCE_LIMIT_EXCEEDED,
        ),
        (
            frame(9, Performative::End(End::default()), &[]),
            condition::ILLEGAL_STATE,
        ),
        (
            frame(0, Performative::Attach(Box::default()), &[]),
            condition::HANDLE_IN_USE,
        ),
        (frame(0, transfer(0), &[]), condition::NOT_ALLOWED),
        (frame(0, transfer(4), &[]), condition::UNATTACHED_HANDLE),
        (
            Bytes::from_static(&[0xff, 0, 0, 0, 2, 0, 0, 0]),
            condition::FRAMING_ERROR,
        ),
        (
            Bytes::from_static(&[0, 0, 0, 7, 2, 0, 0, 0]),
            condition::FRAMING_ERROR,
        ),
        (
            Bytes::from_static(&[0, 0, 0, 8, 1, 0, 0, 0]),
            condition::FRAMING_ERROR,
        ),
        (
            Bytes::from_static(&[0, 0, 0, 8, 2, 1, 0, 0]),
            condition::FRAMING_ERROR,
        ),
        (
            Bytes::from_static(&[0, 0, 0, 9, 2, 0, 0, 0, 0x40]),
            condition::DECODE_ERROR,
        ),
    ];
    for (bytes, condition) in cases {
        let mut peer = Peer::new(
            Config {
                max_sessions: 1,
                ..Config::default()
            },
            Open::default(),
            10,
        );
        let link = peer.attach(0, Role::Receiver);
        peer.ours.feed(bytes, 0);
        let event = peer.ours.next_event();
        must_match!(&event, Some(Event::Failed { links, .. }) if links == &[link]);
        peer.expect_failure(event, condition);
    }
}

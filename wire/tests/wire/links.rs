use bytes::Bytes;
use waypost_wire::*;

use crate::peer::{Peer, frame, must_match};

fn delivery(id: u32) -> Transfer {
    Transfer {
        delivery_id: Some(id),
        ..Transfer::default()
    }
}

fn detach(handle: u32) -> Performative {
    Performative::Detach(Detach {
        handle,
        closed: true,
        error: None,
    })
}

#[test]
fn a_refusal_is_a_null_terminus_and_a_detach() {
    let mut peer = Peer::with_open_session();
    let (link, _) = peer.ask(0, Role::Receiver);
    peer.ours
        .refuse(link, AmqpError::new(condition::NOT_FOUND, "no such queue"));

    must_match!(peer.next(), Some(Performative::Attach(attach)) if attach.is_refusal() && attach.name == "link");
    must_match!(peer.next(), Some(Performative::Detach(Detach { error: Some(error), .. })) if error.condition == condition::NOT_FOUND);
    assert_eq!(peer.grant(0, 5, false), None);
    assert_eq!(
        peer.send(detach(0)),
        Some(Event::Detached { link, error: None })
    );
}

#[test]
fn credit_that_comes_before_our_answer_is_kept() {
    let mut peer = Peer::with_open_session();
    let (link, attach) = peer.ask(0, Role::Receiver);
    peer.grant(0, 2, false);
    assert_eq!(peer.send_ours(link, "early"), None);

    peer.ours.accept(link, attach.answer());

    assert_eq!(
        [(); 3].map(|()| peer.send_ours(link, "m")),
        [Some(0), Some(1), None]
    );
}

#[test]
fn credit_allows_for_deliveries_that_the_receiver_has_not_seen() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Receiver);
    peer.grant(0, 3, false);
    assert_eq!(
        [(); 3].map(|()| peer.send_ours(link, "m")),
        [Some(0), Some(1), Some(2)]
    );

    assert_eq!(
        peer.grant(1, 5, false),
        Some(Event::Flow {
            link,
            credit: 3,
            drain: false
        })
    );
    assert_eq!(
        peer.grant(1, 1, false),
        Some(Event::Flow {
            link,
            credit: 0,
            drain: false
        })
    );
}

#[test]
fn a_drain_takes_what_there_is_and_then_the_rest_of_the_credit() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Receiver);
    assert_eq!(
        peer.grant(0, 10, true),
        Some(Event::Flow {
            link,
            credit: 10,
            drain: true
        })
    );
    peer.send_ours(link, "only");
    peer.ours.drained(link);
    peer.ours.drained(link);

    must_match!(peer.next(), Some(Performative::Transfer(_)));
    must_match!(
        peer.next(),
        Some(Performative::Flow(Flow {
            delivery_count: Some(10),
            link_credit: Some(0),
            drain: true,
            ..
        }))
    );
    assert_eq!(peer.next(), None);
}

#[test]
fn our_drain_ends_with_the_senders_flow() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Sender);
    peer.ours.drain(link, 10);
    peer.transfer(delivery(0), b"m");
    assert!(peer.ours.is_draining(link));

    assert_eq!(
        peer.grant(10, 0, true),
        Some(Event::Flow {
            link,
            credit: 0,
            drain: true
        })
    );
    assert!(!peer.ours.is_draining(link));
}

#[test]
fn lowered_credit_tolerates_what_was_on_its_way_and_no_more() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Sender);
    peer.ours.set_credit(link, 2);
    peer.ours.set_credit(link, 0);
    must_match!(peer.transfer(delivery(0), b"m"), Some(Event::Transfer(_)));
    must_match!(peer.transfer(delivery(1), b"m"), Some(Event::Transfer(_)));

    let event = peer.transfer(delivery(2), b"m");
    peer.expect_failure(event, condition::TRANSFER_LIMIT_EXCEEDED);
}

#[test]
fn later_frames_of_a_delivery_carry_its_id_state_and_settlement() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Sender);
    peer.ours.set_credit(link, 2);
    let state = Some(DeliveryState::Transactional {
        txn_id: TxnId::from([1]),
        outcome: None,
    });
    peer.transfer(
        Transfer {
            more: true,
            settled: Some(true),
            state: state.clone(),
            ..delivery(7)
        },
        b"one",
    );

    let last = must_match!(peer.transfer(Transfer::default(), b"two"), Some(Event::Transfer(last)) => last);
    assert_eq!(
        (
            last.delivery_id,
            last.first,
            last.more,
            last.settled,
            last.state
        ),
        (7, false, false, true, state)
    );
    assert_eq!(peer.ours.credit(link), 1);

    peer.transfer(
        Transfer {
            more: true,
            ..delivery(8)
        },
        b"half",
    );
    let aborted = peer.transfer(
        Transfer {
            more: true,
            aborted: true,
            ..Transfer::default()
        },
        b"ignored",
    );
    must_match!(aborted, Some(Event::Transfer(TransferFrame { aborted: true, more: false, payload, .. })) if payload.is_empty());
}

#[test]
fn a_payload_is_a_slice_of_what_was_fed() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Sender);
    peer.ours.set_credit(link, 1);
    let fed = frame(0, Performative::Transfer(delivery(0)), b"lemons");
    peer.ours.feed(fed.clone(), 0);

    let payload =
        must_match!(peer.ours.next_event(), Some(Event::Transfer(frame)) => frame.payload);
    assert_eq!(payload.as_ptr_range(), fed[fed.len() - 6..].as_ptr_range());
}

#[test]
fn a_large_body_is_written_without_being_copied() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Receiver);
    peer.grant(0, 1, false);
    let body = Bytes::from(vec![1; 65_536]);
    peer.ours
        .send(link, &SendOptions::default(), b"head", &body);
    let pending = peer.ours.pending_bytes();

    let mut pieces = Vec::new();
    peer.ours.take_output(&mut pieces);
    assert_eq!(pieces[1].as_ptr_range(), body.as_ptr_range());
    assert_eq!(
        (pieces.concat().len(), peer.ours.pending_bytes()),
        (pending, 0)
    );
}

#[test]
fn a_delivery_sent_in_parts_can_be_aborted() {
    let mut peer = Peer::with_open_session();
    let link = peer.attach(0, Role::Receiver);
    peer.grant(0, 2, false);
    peer.ours
        .send_part(link, &SendOptions::default(), b"half", &Bytes::new(), true);
    assert_eq!(peer.send_ours(link, "another"), None);
    peer.ours.abort(link);

    must_match!(
        peer.next(),
        Some(Performative::Transfer(Transfer { more: true, .. }))
    );
    must_match!(
        peer.next(),
        Some(Performative::Transfer(Transfer {
            aborted: true,
            delivery_id: Some(0),
            ..
        }))
    );
    assert_eq!(peer.send_ours(link, "another"), Some(1));
}

#[test]
fn adjacent_equal_dispositions_share_a_frame() {
    let mut peer = Peer::with_open_session();
    let (accepted, released) = (DeliveryState::ACCEPTED, DeliveryState::RELEASED);
    for (id, state) in [
        (1, &accepted),
        (2, &accepted),
        (3, &accepted),
        (4, &released),
        (u32::MAX, &released),
        (0, &released),
    ] {
        peer.ours.settle(peer.session, id, state);
    }

    let ranges = std::iter::from_fn(|| peer.next()).map(
        |frame| must_match!(frame, Performative::Disposition(told) => (told.first, told.last)),
    );
    assert_eq!(
        ranges.collect::<Vec<_>>(),
        [(1, Some(3)), (4, None), (u32::MAX, None), (0, None)]
    );
}

#[test]
fn a_transactional_acceptance_is_never_overtaken_by_the_discharge() {
    let mut peer = Peer::with_open_session();
    let coordinator = peer.attach(0, Role::Receiver);
    peer.grant(0, 1, false);
    let state = DeliveryState::Transactional {
        txn_id: TxnId::from([1]),
        outcome: Some(Outcome::Accepted),
    };
    peer.ours.settle(peer.session, 0, &state);
    peer.send_ours(coordinator, "discharge");

    must_match!(peer.next(), Some(Performative::Disposition(_)));
}

#[test]
fn frames_that_cross_our_detach_are_ignored_and_its_id_stays_dead() {
    let mut peer = Peer::with_open_session();
    let old = peer.attach(0, Role::Sender);
    peer.ours.set_credit(old, 1);
    peer.ours.detach(old, true, None);
    assert_eq!(peer.transfer(delivery(0), b"m"), None);
    peer.send(detach(0));
    while peer.next().is_some() {}

    let new = peer.attach(0, Role::Sender);
    peer.ours.detach(old, true, None);

    assert_eq!((new.index(), peer.next()), (old.index(), None));
    assert_eq!(peer.ours.links().collect::<Vec<_>>(), [new]);
}

#[test]
fn a_link_beyond_the_limit_is_refused_and_the_others_go_on() {
    let mut peer = Peer::new(
        Config {
            max_links: 2,
            ..Config::default()
        },
        Open::default(),
        10,
    );
    let links = [peer.attach(0, Role::Sender), peer.attach(1, Role::Sender)];

    assert_eq!(
        peer.send(Performative::Attach(
            Attach {
                handle: 2,
                ..Attach::default()
            }
            .into()
        )),
        None
    );

    must_match!(peer.next(), Some(Performative::Attach(attach)) if attach.is_refusal());
    must_match!(peer.next(), Some(Performative::Detach(Detach { error: Some(error), .. })) if error.condition == condition::RESOURCE_LIMIT_EXCEEDED);
    assert_eq!(peer.send(detach(2)), None);
    assert_eq!(peer.ours.links().collect::<Vec<_>>(), links);
}

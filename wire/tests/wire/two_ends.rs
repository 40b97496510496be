//! Deliveries of any size, through any window, in reads of any length.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use waypost_wire::*;

use crate::peer::{Peer, frame};
use crate::strategies::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn deliveries_arrive_whole_and_in_order(
        sizes in vec((0..700usize, 0..9000usize), 1..6),
        max_frame_size in 512..6000u32,
        window in 1..4u32,
        read_bytes in 1..2000usize,
    ) {
        let mut sending = Peer::new(Config::default(), Open { max_frame_size, ..Open::default() }, window);
        let link = sending.attach(0, Role::Receiver);
        let flow = Flow { incoming_window: window, handle: Some(0), link_credit: Some(9), ..Flow::default() };
        sending.send(Performative::Flow(flow));
        let mut sent = Vec::new();
        for (head, body) in sizes {
            let message: Bytes = (0..head + body).map(|position| (position % 251) as u8).collect();
            sending.ours.send(link, &SendOptions::default(), &message[..head], &message.slice(head..)).unwrap();
            sent.push(message.to_vec());
        }

        let (mut stream, mut frames) = (Vec::new(), 0);
        loop {
            let before = frames;
            while let Some((transfer, payload)) = sending.next_with_payload() {
                stream.extend(frame(0, transfer, &payload));
                frames += 1;
            }
            prop_assert!(frames - before <= window);
            if !sending.ours.is_blocked(link) {
                break;
            }
            sending.send(Performative::Flow(Flow { next_incoming_id: Some(frames), incoming_window: window, ..Flow::default() }));
        }

        let mut receiving = Peer::new(Config { max_frame_size, ..Config::default() }, Open::default(), 1);
        let link = receiving.attach(0, Role::Sender);
        receiving.ours.set_credit(link, 9);
        let (mut received, mut partial) = (Vec::new(), Vec::new());
        for (reads, piece) in stream.chunks(read_bytes).enumerate() {
            receiving.ours.feed(Bytes::copy_from_slice(piece), 0);
            // Sometimes several reads pile up before events are asked for.
            if reads % 3 == 0 && (reads + 1) * read_bytes < stream.len() {
                continue;
            }
            while let Some(event) = receiving.ours.next_event() {
                let Event::Transfer(frame) = event else { panic!("{event:?}") };
                partial.extend(frame.payload);
                if !frame.more {
                    received.push(std::mem::take(&mut partial));
                }
            }
        }
        prop_assert_eq!(received, sent);
        prop_assert_eq!(receiving.ours.unread_bytes(), 0);
    }
}

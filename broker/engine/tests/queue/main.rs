//! What a queue asks of its store, which no client can see.

mod bench;

use std::time::Duration;

use bench::{Bench, queue};
use waypost_engine::Command;

const BACKLOG: u32 = 20_000;
const SEGMENT_BYTES: usize = 256 << 10;

fn kinds(bench: &Bench) -> Vec<&str> {
    bench
        .received
        .iter()
        .map(|(_, kind)| kind.as_str())
        .collect()
}

#[test]
fn a_selector_scans_a_backlog_once_even_for_a_new_consumer() {
    let mut bench = Bench::new();
    bench.send(BACKLOG, "video", 4);
    bench.send(1, "image", 4);
    let mut bench = bench.restart();

    let first = bench.consumer("kind = 'image'", 1);
    assert_eq!(kinds(&bench), ["image"]);
    assert!(bench.read_bytes > 200 * BACKLOG as usize);
    bench.accept([0]);
    bench.close(first);

    bench.read_bytes = 0;
    bench.send(1, "image", 4);
    bench.consumer("kind = 'image'", 1);
    assert_eq!(kinds(&bench), ["image", "image"]);
    assert!(
        bench.read_bytes < 1000,
        "{} bytes were read again",
        bench.read_bytes
    );
}

#[test]
fn an_urgent_message_at_the_tail_comes_first_without_a_scan() {
    let mut bench = Bench::new();
    bench.send(BACKLOG, "ordinary", 4);
    bench.send(1, "urgent", 9);
    let mut bench = bench.restart();

    bench.consumer("", 1);
    assert_eq!(kinds(&bench), ["urgent"]);
    assert!(
        bench.read_bytes < 1000,
        "{} bytes were read",
        bench.read_bytes
    );
}

#[test]
fn one_held_message_pins_nothing_else() {
    let mut bench = Bench::new();
    bench.send(3000, "any", 4);
    bench.consumer("", 3000);
    assert!(bench.segments().iter().sum::<usize>() > 2 * SEGMENT_BYTES);

    bench.accept((0..3000).filter(|id| *id != 1500));
    (0..5).for_each(|_| bench.pass(1000));
    assert!(
        matches!(bench.segments()[..], [..300]),
        "{:?}",
        bench.segments()
    );
}

#[test]
fn messages_that_came_one_at_a_time_are_stored_together() {
    let mut bench = Bench::new();
    (0..200).for_each(|_| bench.send(1, "any", 4));
    assert_eq!(bench.segments().len(), 200);

    (0..5).for_each(|_| bench.pass(1000));
    assert_eq!(bench.segments().len(), 1);
    let mut bench = bench.restart();
    bench.consumer("", 500);
    assert_eq!(bench.received.len(), 200);
}

#[test]
fn nothing_is_accepted_while_sends_are_held_for_a_deletion() {
    let mut bench = Bench::new();
    bench.command(Command::HoldSends(queue(), Duration::from_secs(10)));
    bench.send(3, "any", 4);
    bench.pass(5000);
    assert_eq!(bench.accepted, 0);

    bench.command(Command::HoldSends(queue(), Duration::ZERO));
    assert_eq!(bench.accepted, 3);
}

//! Rewriting segments: a sparse one, so that one held message pins nothing else, and a run of small
//! ones, so that a backlog that came one message at a time costs no more memory than any other.

use bytes::Bytes;

use super::Destination;
use super::segment::{Entry, SEGMENT_BYTES, Segment, join};
use crate::context::Context;
use crate::place::Sequence;
use crate::protocol::Tail;
use crate::{Effect, Millis, Token};

pub(super) const INTERVAL_MILLIS: Millis = 1000;

/// A younger segment will probably be consumed before rewriting it pays.
const SETTLED_MILLIS: Millis = 2000;
const SMALL_BYTES: u64 = SEGMENT_BYTES as u64 / 8;
const SHORTEST_RUN: usize = 16;
const LONGEST_RUN: usize = 256;
/// A run must be in memory all at once, however little the cache may hold.
const RUN_READ_BYTES: u64 = 1 << 20;
const SEGMENTS_PER_PASS: usize = 4096;

#[derive(Default)]
pub(super) struct Tidy {
    wanted: bool,
    /// Where the walk that is under way goes on.
    cursor: Option<Sequence>,
    /// Commands that asked for every consumed message to go, and how many segments went so far.
    thorough_for: Vec<Token>,
    rewritten: u64,
    pub is_reading: bool,
}

impl Tidy {
    pub fn want(&mut self) {
        self.wanted = true;
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted || self.cursor.is_some()
    }

    pub fn start(&mut self) {
        if self.cursor.is_none() {
            (self.cursor, self.wanted) = (Some(0), false);
        }
    }

    pub fn abandon(&mut self) -> Vec<Token> {
        std::mem::take(&mut self.thorough_for)
    }
}

fn live_bytes(segment: &Segment) -> u64 {
    u64::from(segment.bytes) * segment.references.min(segment.count.into())
        / u64::from(segment.count)
}

impl Destination {
    pub fn compact(&mut self, token: Token) {
        self.tidy.thorough_for.push(token);
        (self.tidy.cursor, self.tidy.rewritten) = (Some(0), 0);
    }

    /// Does at most one rewrite; the commit or read that it starts brings the next.
    pub(super) fn tidy(&mut self, cx: &mut Context) {
        self.tidy.is_reading = false;
        while let Some(cursor) = self.tidy.cursor {
            let (run, next) = self.next_run(cursor, cx);
            if let Some(absent) = run
                .iter()
                .find(|first| self.log.segments[*first].content.is_none())
            {
                (self.tidy.cursor, self.tidy.is_reading) = (Some(run[0]), true);
                return self.log.load_from(*absent, cx);
            }
            self.tidy.cursor = next;
            if !run.is_empty() {
                return self.rewrite(&run, cx);
            }
            if next.is_some() && self.tidy.thorough_for.is_empty() {
                return;
            }
        }
        for token in self.tidy.abandon() {
            self.effect_when_synced(
                Effect::Answer {
                    token,
                    result: Ok(self.tidy.rewritten),
                },
                cx,
            );
        }
    }

    /// The next neighbours that are worth rewriting as one, and where to look after them.
    fn next_run(&mut self, cursor: Sequence, cx: &Context) -> (Vec<Sequence>, Option<Sequence>) {
        let thorough = !self.tidy.thorough_for.is_empty();
        let (mut run, mut bytes, mut read_bytes, mut has_sparse) = (Vec::new(), 0, 0, false);
        let mut segments = self.log.segments.range(cursor..);
        for (&first, segment) in segments.by_ref().take(SEGMENTS_PER_PASS) {
            let is_young = !thorough && segment.arrival.abs_diff(cx.now.wall) < SETTLED_MILLIS;
            self.tidy.wanted |= is_young;
            let is_at_rest = !is_young
                && segment
                    .stored
                    .is_none_or(|commit| cx.writer.has_finished(commit));
            let (live, count) = (live_bytes(segment), u64::from(segment.count));
            let is_sparse = if thorough {
                segment.references < count
            } else {
                segment.references * 4 <= count && segment.bytes > 4096
            };
            let may_join = is_at_rest
                && !segment.damaged
                && segment.tail.chunks == 0
                && (is_sparse || live < SMALL_BYTES);
            if !may_join
                || bytes + live > SEGMENT_BYTES as u64
                || read_bytes >= RUN_READ_BYTES
                || run.len() == LONGEST_RUN
            {
                if has_sparse || run.len() >= SHORTEST_RUN {
                    return (run, Some(first));
                }
                (run, bytes, read_bytes) = (Vec::new(), 0, 0);
            }
            if may_join {
                run.push(first);
                bytes += live;
                read_bytes += u64::from(segment.bytes);
                has_sparse |= is_sparse;
            }
        }
        let next = segments.next().map(|(first, _)| *first);
        (
            if has_sparse || run.len() >= SHORTEST_RUN {
                run
            } else {
                Vec::new()
            },
            next,
        )
    }

    fn rewrite(&mut self, run: &[Sequence], cx: &mut Context) {
        let (mut entries, mut messages): (Vec<Entry>, Vec<Bytes>) = Default::default();
        let (mut offset, mut references, mut arrival, mut was_stored) = (0, 0, Millis::MAX, false);
        for first in run {
            let segment = &self.log.segments[first];
            let Some(content) = &segment.content else {
                return;
            };
            for entry in &content.entries {
                if self
                    .subscriptions
                    .values()
                    .any(|subscription| subscription.pending.contains(entry.place()))
                {
                    entries.push(Entry { offset, ..*entry });
                    messages.push(content.message(entry));
                    offset += entry.size;
                }
            }
            references += segment.references;
            arrival = arrival.min(segment.arrival);
            was_stored |= segment.stored.is_some();
        }
        let Some(first) = entries.first().map(|entry| entry.sequence) else {
            return;
        };
        run.iter().for_each(|first| self.log.delete(*first, cx));
        let segment = Segment::new(
            self.log.take_id(),
            arrival,
            Tail::default(),
            &entries,
            references,
        );
        self.log.insert(first, segment);
        self.log.cache(first, entries, join(messages.iter()), cx);
        if was_stored {
            self.log.store(first, cx);
        }
        self.log.dirty = true;
        cx.writer.hurry();
        self.tidy.rewritten += run.len() as u64;
    }
}

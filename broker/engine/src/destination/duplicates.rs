//! What a destination remembers so that it stores nothing twice.
//!
//! A number counts as a duplicate only if exactly that number was accepted. A highest number alone
//! would take the resend of a refused message for a duplicate once a later one had been accepted.
//! Forgetting can therefore double a message, but never lose one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waypost_rows::{Kind, Row};

use super::log::Log;
use crate::collections::Map;
use crate::context::Context;
use crate::protocol::{Numbering, Series, TransactionId};
use crate::writer::decode;
use crate::{Millis, millis};

/// Records of both kinds that one destination may hold within its window.
pub(super) const MAX_RECORDS: usize = 2_000_000;

const COMMITS_KEPT_MILLIS: Millis = 600_000;

/// Each gap is a refused send; beyond this many the oldest run is forgotten.
const MAX_RUNS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Numbers {
    /// Inclusive, ascending and apart.
    runs: Vec<(u64, u64)>,
    #[serde(deserialize_with = "crate::bounded::growing")]
    last_used: Millis,
    /// It counts a session's commits, which a client may ask about however short the window is.
    is_session: bool,
    #[serde(skip)]
    stored: bool,
    /// The first number whose first attempt came in this activation. No later one came in an earlier.
    #[serde(skip)]
    pub fresh_from: Option<u64>,
}

impl Numbers {
    fn insert(&mut self, mut first: u64, mut last: u64) {
        let start = self
            .runs
            .partition_point(|run| run.1.saturating_add(1) < first);
        let end = self
            .runs
            .partition_point(|run| run.0 <= last.saturating_add(1))
            .max(start);
        if start < end {
            (first, last) = (
                first.min(self.runs[start].0),
                last.max(self.runs[end - 1].1),
            );
            self.runs[start] = (first, last);
            self.runs.drain(start + 1..end);
        } else {
            self.runs.insert(start, (first, last));
        }
        if self.runs.len() > MAX_RUNS {
            self.runs.remove(0);
        }
    }
}

/// Sessions are numbered from 1 upwards, so the complement of one names no other.
fn denials_of(transaction: TransactionId) -> Series {
    Series(transaction.session.0, !transaction.session.1)
}

#[derive(Default)]
pub(super) struct Duplicates {
    numbers: Map<Series, Numbers>,
    /// When each `duplicateKey` was first seen.
    keys: Map<Series, Millis>,
    changed_numbers: BTreeSet<Series>,
    changed_keys: Vec<Series>,
}

impl Duplicates {
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.keys.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.numbers.len() + self.keys.len() >= MAX_RECORDS
    }

    pub fn has_changes(&self) -> bool {
        !self.changed_numbers.is_empty() || !self.changed_keys.is_empty()
    }

    pub fn knows(&self, series: Series) -> bool {
        self.numbers.contains_key(&series)
    }

    /// Whether no earlier activation can have had this send.
    pub fn is_fresh(&self, numbering: Numbering) -> bool {
        let first = self
            .numbers
            .get(&numbering.series)
            .and_then(|numbers| numbers.fresh_from);
        first.is_some_and(|first| first <= numbering.number)
    }

    pub fn has_number(&self, series: Series, number: u64) -> bool {
        let runs = self
            .numbers
            .get(&series)
            .map_or(&[][..], |numbers| &numbers.runs);
        runs.iter()
            .rev()
            .take_while(|run| run.1 >= number)
            .any(|run| run.0 <= number)
    }

    /// With `lasting`, the record commits with the message.
    pub fn add_number(
        &mut self,
        numbering: Numbering,
        lasting: bool,
        wall: Millis,
    ) -> &mut Numbers {
        let numbers = self.numbers.entry(numbering.series).or_default();
        numbers.insert(numbering.from.min(numbering.number), numbering.number);
        numbers.last_used = wall;
        if lasting {
            self.changed_numbers.insert(numbering.series);
        }
        numbers
    }

    pub fn add_commit(&mut self, transaction: TransactionId, wall: Millis) {
        let TransactionId {
            session: series,
            number,
        } = transaction;
        self.add_number(
            Numbering {
                series,
                from: number,
                number,
            },
            true,
            wall,
        )
        .is_session = true;
    }

    /// Records that a client has been told that this did not commit, which must stay true after a restart.
    pub fn deny(&mut self, transaction: TransactionId, wall: Millis) {
        self.add_commit(
            TransactionId {
                session: denials_of(transaction),
                ..transaction
            },
            wall,
        );
    }

    pub fn is_denied(&self, transaction: TransactionId) -> bool {
        self.has_number(denials_of(transaction), transaction.number)
    }

    pub fn forget(&mut self, series: Series) {
        match self.numbers.remove(&series) {
            Some(numbers) if numbers.stored => _ = self.changed_numbers.insert(series),
            Some(_) | None => {}
        }
    }

    pub fn has_key(&self, key: Series, window: Duration, wall: Millis) -> bool {
        self.keys
            .get(&key)
            .is_some_and(|seen| seen.saturating_add(millis(window)) > wall)
    }

    pub fn add_key(&mut self, key: Series, wall: Millis) {
        self.keys.insert(key, wall);
        self.changed_keys.push(key);
    }

    pub fn sweep_interval(window: Duration) -> Millis {
        (millis(window) / 10).clamp(100, 60_000)
    }

    pub fn forget_older_than(&mut self, window: Duration, wall: Millis) {
        let horizon = wall.saturating_sub(millis(window));
        let old = self.numbers.extract_if(|_, numbers| {
            numbers.last_used <= horizon
                && (!numbers.is_session || numbers.last_used + COMMITS_KEPT_MILLIS <= wall)
        });
        self.changed_numbers.extend(
            old.filter(|(_, numbers)| numbers.stored)
                .map(|(series, _)| series),
        );
        self.changed_keys.extend(
            self.keys
                .extract_if(|_, seen| *seen <= horizon)
                .map(|(key, _)| key),
        );
    }

    /// For a hand-over, which keeps non-persistent messages and so must keep their numbers.
    pub fn change_all(&mut self) {
        self.changed_numbers.extend(self.numbers.keys());
    }

    pub fn write_changes(&mut self, log: &Log, cx: &mut Context) {
        for series in std::mem::take(&mut self.changed_numbers) {
            let key = log.key(Kind::NUMBERS, series.0, series.1);
            match self.numbers.get_mut(&series) {
                Some(numbers) => {
                    numbers.stored = true;
                    cx.writer.put_encoded(key, numbers);
                }
                None => cx.writer.delete(key),
            }
        }
        for series in std::mem::take(&mut self.changed_keys) {
            let key = log.key(Kind::DUPLICATE_KEY, series.0, series.1);
            match self.keys.get(&series) {
                Some(seen) => cx.writer.put_encoded(key, seen),
                None => cx.writer.delete(key),
            }
        }
    }

    pub fn recover(&mut self, row: &Row) -> Option<()> {
        let series = Series(row.key.major, row.key.minor);
        if row.key.kind == Kind::NUMBERS {
            self.numbers.insert(
                series,
                Numbers {
                    stored: true,
                    ..decode(&row.value)?
                },
            );
        } else {
            self.keys.insert(series, decode(&row.value)?);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_accepted_numbers_are_duplicates() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut duplicates, mut accepted) = (Duplicates::default(), BTreeSet::new());
            let series = Series(1, 1);
            for _ in 0..40 {
                let from = random.u64(..150);
                let number = from + random.u64(..3);
                duplicates.add_number(
                    Numbering {
                        series,
                        from,
                        number,
                    },
                    true,
                    0,
                );
                accepted.extend(from..=number);
            }
            for number in 0..160 {
                assert_eq!(
                    duplicates.has_number(series, number),
                    accepted.contains(&number),
                    "seed {seed}"
                );
            }
        }
    }
}

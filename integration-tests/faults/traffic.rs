//! What the Rust clients have seen, and what they have in flight at each server now.

use std::fmt::{Display, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

use tokio::sync::Notify;
use waypost_history::Record;

use crate::domain::{SERVERS, lock};

#[derive(Default)]
pub struct Traffic {
    pub servers: [Load; SERVERS.len()],
    pub is_ending: AtomicBool,
    history: Mutex<Vec<Record>>,
    complaints: Mutex<Vec<String>>,
    log: Mutex<String>,
}

#[derive(Default)]
pub struct Load {
    pub sends: Gauge,
    pub transactions: Gauge,
    pub commits: Gauge,
    /// Ends the pause of the server's producers, because a fault is waiting for them.
    pub hurry: Notify,
}

#[derive(Default)]
pub struct Gauge {
    in_flight: AtomicU64,
    successes: AtomicU64,
}

pub struct Flight<'a>(&'a Gauge);

impl Gauge {
    pub fn begin(&self) -> Flight<'_> {
        self.in_flight.fetch_add(1, SeqCst);
        Flight(self)
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.load(SeqCst) > 0
    }

    pub fn successes(&self) -> u64 {
        self.successes.load(SeqCst)
    }
}

impl Flight<'_> {
    pub fn succeed(self) {
        self.0.successes.fetch_add(1, SeqCst);
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}

impl Traffic {
    pub fn record(&self, record: Record) {
        self.note(format_args!("{record:?}"));
        lock(&self.history).push(record);
    }

    /// Something that is wrong although it is no matter for the history's checker.
    pub fn complain(&self, what: String) {
        self.note(&what);
        lock(&self.complaints).push(what);
    }

    /// A line for the log, with a time that can be found in the brokers' logs.
    pub fn note(&self, what: impl Display) {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let _ = writeln!(lock(&self.log), "{time} {what}");
    }

    pub fn history(&self) -> Vec<Record> {
        lock(&self.history).clone()
    }

    pub fn complaints(&self) -> Vec<String> {
        lock(&self.complaints).clone()
    }

    pub fn log(&self) -> String {
        lock(&self.log).clone()
    }
}

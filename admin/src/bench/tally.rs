//! Counts and latencies, and the report made of them.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde_json::{Value, json};

const LONGEST_MICROSECONDS: u64 = 3_600_000_000;
const PERCENTILES: [(&str, f64); 5] = [
    ("p50", 0.5),
    ("p90", 0.9),
    ("p99", 0.99),
    ("p99.9", 0.999),
    ("max", 1.0),
];

/// Times are nanoseconds since `started`.
pub struct Tally {
    pub started: Instant,
    pub accepted: u64,
    pub received: u64,
    /// Messages that an earlier run left.
    pub stale: u64,
    last_moved: u64,
    to_accept: Histogram<u64>,
    to_receive: Histogram<u64>,
}

/// What a run measured.
pub struct Report {
    pub json: Value,
    pub lines: Vec<String>,
}

impl Tally {
    pub fn new() -> Result<Self> {
        let to_accept = Histogram::new_with_max(LONGEST_MICROSECONDS, 3)?;
        let to_receive = to_accept.clone();
        Ok(Self {
            started: Instant::now(),
            accepted: 0,
            received: 0,
            stale: 0,
            last_moved: 0,
            to_accept,
            to_receive,
        })
    }

    pub fn start(&mut self) {
        self.started = Instant::now();
    }

    pub fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    pub fn accept(&mut self, sent_at: u64, now: u64) {
        self.accepted += 1;
        self.last_moved = now;
        self.to_accept
            .saturating_record(now.saturating_sub(sent_at) / 1000);
    }

    pub fn receive(&mut self, sent_at: Option<u64>, now: u64) {
        self.received += 1;
        self.last_moved = now;
        if let Some(sent_at) = sent_at {
            self.to_receive
                .saturating_record(now.saturating_sub(sent_at) / 1000);
        }
    }

    /// The rate counts a message once, and runs until the last receiver has the last one.
    pub fn report(&self, receivers: u32, senders: u32, connecting: Duration) -> Report {
        let messages = self
            .accepted
            .max(self.received / u64::from(receivers.max(1)));
        let seconds = self.last_moved as f64 / 1e9;
        let rate = if messages > 0 {
            (messages as f64 / seconds).round() as u64
        } else {
            0
        };
        let connections = receivers + senders;
        let mut json = json!({
            "messages": messages,
            "accepted": self.accepted,
            "received": self.received,
            "stale": self.stale,
            "seconds": seconds,
            "rate": rate,
            "connections": connections,
            "connectSeconds": connecting.as_secs_f64(),
        });
        let mut lines = vec![match messages {
            0 => format!(
                "{} connections, opened in {connecting:.2?}",
                HumanCount(connections.into())
            ),
            _ => format!(
                "{} messages in {seconds:.2} s: {} a second",
                HumanCount(messages),
                HumanCount(rate)
            ),
        }];
        if self.received > 0 {
            lines.push(format!(
                "{} received, each once and in order",
                HumanCount(self.received)
            ));
        }
        if self.stale > 0 {
            lines.push(format!(
                "{} more were left from an earlier run, and slowed this one",
                HumanCount(self.stale)
            ));
        }
        for (key, title, latencies) in [
            ("acceptMs", "send to accept ", &self.to_accept),
            ("receiveMs", "send to receive", &self.to_receive),
        ] {
            if !latencies.is_empty() {
                let percentiles = PERCENTILES.map(|(name, quantile)| {
                    (name, latencies.value_at_quantile(quantile) as f64 / 1000.0)
                });
                json[key] = percentiles.into_iter().collect();
                lines.push(format!(
                    "{title}, ms:  {}",
                    percentiles
                        .map(|(name, value)| format!("{name} {value:.2}"))
                        .join("  ")
                ));
            }
        }
        Report { json, lines }
    }
}

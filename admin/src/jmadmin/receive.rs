//! `jmadmin receive`, the loader: a message is acknowledged only once it is safely out.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep, sleep_until};
use waypost_client::{Consumer, Delivery, Destination};
use waypost_program::lifecycle::stop_signal;
use waypost_program::text::escape;
use waypost_program::units::parse_duration;

use super::domain::Domain;
use super::output::{inert_json, progress};
use super::sink::Sink;

/// One write and one sync carry up to this much.
const BATCH_BYTES: usize = 1 << 20;
const PIPE_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// At the end, how long a pipe's reader may take to show that it reads. Some only start then.
const PIPE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Receive {
    name: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Stop when no message has come for this long, such as 5 or 200ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle_limit: Option<Duration>,
    /// Only messages that this JMS selector matches
    #[arg(long)]
    selector: Option<String>,
    /// Append to this file or named pipe instead of writing to standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For a topic: use this durable subscription, which is made on first use
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// Connect with this client id, which then owns the subscription alone
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

impl Receive {
    pub async fn run(self, domain: &Domain) -> Result<()> {
        let sink = Sink::open(self.output.as_deref()).await?;
        let (connection, address) = domain.connect(&self.name, self.client_id.clone()).await?;
        let consumer = match (&self.subscription, &self.client_id) {
            (Some(name), Some(_)) => connection
                .consumer(Destination::topic(address))
                .durable(name),
            (Some(name), None) => connection
                .consumer(Destination::topic(address))
                .shared_durable(name),
            (None, _) => connection.consumer(address),
        };
        let consumer = consumer.selector(self.selector.clone().unwrap_or_default());
        let consumer = self
            .max_messages
            .into_iter()
            .fold(consumer, |consumer, most| consumer.limit(most))
            .await?;
        let mut loader = Loader {
            consumer,
            sink,
            is_json: domain.output.json,
            held: VecDeque::new(),
        };
        let outcome = stop_signal()?
            .run_until_cancelled(loader.load(&self))
            .await
            .unwrap_or(Ok(()));
        let finished = loader.finish().await;
        let closed = connection
            .close()
            .await
            .context("the last messages written may come again");
        outcome.and(finished).and(closed)
    }
}

struct Loader {
    consumer: Consumer,
    sink: Sink,
    is_json: bool,
    /// Received and not settled, each with where in the output its line ends.
    held: VecDeque<(u64, Delivery)>,
}

impl Loader {
    async fn load(&mut self, limits: &Receive) -> Result<()> {
        let counter = (!self.sink.is_terminal()).then(|| progress("received"));
        let mut left = limits.max_messages.unwrap_or(u64::MAX);
        while left > 0
            && let Some(first) = self.next(limits.idle_limit).await?
        {
            let (mut lines, mut next, mut unfit) = (Vec::new(), Some(first), Ok(()));
            while let Some(delivery) = next.take() {
                unfit = self.write_line(&delivery, &mut lines);
                let end = if unfit.is_ok() {
                    self.sink.written() + lines.len() as u64
                } else {
                    u64::MAX
                };
                self.held.push_back((end, delivery));
                left -= 1;
                counter.iter().for_each(|counter| counter.inc(1));
                if unfit.is_ok() && left > 0 && lines.len() < BATCH_BYTES {
                    next = self.consumer.receive_prefetched()?;
                }
            }
            self.sink.write(&lines).await?;
            self.acknowledge_safe();
            unfit?;
        }
        Ok(())
    }

    /// `None` at the idle limit.
    async fn next(&mut self, idle_limit: Option<Duration>) -> Result<Option<Delivery>> {
        let deadline = idle_limit.map(|limit| Instant::now() + limit);
        loop {
            tokio::select! {
                biased;
                error = self.sink.closed() => return Err(error),
                delivery = self.consumer.receive() => return Ok(Some(delivery?)),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    // A slow broker is not an empty queue, so ask it.
                    return Ok(self.consumer.receive_no_wait().await?);
                }
                () = sleep(PIPE_CHECK_INTERVAL), if !self.held.is_empty() => self.acknowledge_safe(),
            }
        }
    }

    fn write_line(&self, delivery: &Delivery, lines: &mut Vec<u8>) -> Result<()> {
        let message = delivery
            .to_sections()
            .context("a message cannot be decoded, and stays in the queue")?;
        if self.is_json {
            lines.extend(inert_json(&waypost_message_json::to_json(&message).to_string()).bytes());
        } else {
            let Some(text) =
                waypost_message_json::text_of(&message).filter(|text| !text.contains(['\n', '\r']))
            else {
                let id = delivery
                    .id()
                    .map_or("the next message".into(), |id| format!("the message {id}"));
                bail!(
                    "{id} is not one line of text, and stays unacknowledged; use --json, which carries any message"
                );
            };
            lines.extend(
                if self.sink.is_terminal() {
                    escape(text)
                } else {
                    text.into()
                }
                .bytes(),
            );
        }
        lines.push(b'\n');
        Ok(())
    }

    fn acknowledge_safe(&mut self) {
        self.acknowledge_up_to(self.sink.taken());
    }

    fn acknowledge_up_to(&mut self, offset: u64) {
        while let Some((_, delivery)) = self.held.pop_front_if(|(end, _)| *end <= offset) {
            drop(delivery.acknowledge());
        }
    }

    /// Acknowledges what is out, and gives the rest back without a strike.
    async fn finish(mut self) -> Result<()> {
        let deadline = Instant::now() + PIPE_PATIENCE;
        let mut outcome = Ok(());
        while self.sink.taken() < self.sink.written() {
            tokio::select! {
                biased;
                error = self.sink.closed() => {
                    outcome = if self.sink.taken() < self.sink.written() { Err(error) } else { Ok(()) };
                    break;
                }
                () = sleep_until(deadline) => {
                    self.acknowledge_up_to(self.sink.written());
                    break;
                }
                () = sleep(PIPE_CHECK_INTERVAL) => {}
            }
        }
        self.acknowledge_safe();
        // Dropped first, so that what is released is not fetched again.
        drop(self.consumer);
        self.held
            .into_iter()
            .for_each(|(_, delivery)| drop(delivery.release()));
        outcome
    }
}

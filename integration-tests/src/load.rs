//! A sender and a receiver that work on a queue while a test disturbs it, and check every message.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use waypost_client::{Connection, Consumer, Destination, Producer};

use crate::{in_time, wait_until};

/// Leaves the processor to the programs under test.
const SEND_INTERVAL: Duration = Duration::from_millis(5);
const LAST: &str = "last";

/// When a load's messages are received.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receiving {
    /// As they come. One may come again only if it is marked as redelivered.
    AtOnce,
    /// At the end, when any repeat must be a send that was stored twice.
    AtTheEnd,
}

#[derive(Default)]
struct Progress {
    accepted: u64,
    received: u64,
    longest_send: Duration,
    highest_delivery_count: u32,
    is_ending: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Progress>>);

impl Shared {
    fn get(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().expect("a load that has not failed")
    }
}

/// Sends the numbers from 0 up, waiting for each. A send that fails, or a number that is lost or
/// out of order, fails the test.
pub struct Load {
    connection: Connection,
    queue: Destination,
    progress: Shared,
    sender: JoinHandle<()>,
    receiver: Option<JoinHandle<()>>,
}

impl Load {
    /// `backlog` messages are in the queue before anything is received.
    pub async fn start(urls: &str, queue: &str, receiving: Receiving, backlog: u64) -> Self {
        let connection = Connection::open(urls).await.expect("a connection");
        let queue = Destination::queue(queue);
        let producer = connection.producer(&queue).await.expect("a producer");
        let mut receipts = Vec::new();
        for number in 0..backlog {
            receipts.push(producer.send_pipelined(body(number)).await.expect("credit"));
        }
        for receipt in receipts {
            receipt.await.expect("an accepted message");
        }
        let progress = Shared::default();
        progress.get().accepted = backlog;
        let mut load = Self {
            sender: tokio::spawn(send(producer, progress.clone())),
            receiver: None,
            connection,
            queue,
            progress,
        };
        if receiving == Receiving::AtOnce {
            load.begin_receiving(receiving).await;
        }
        load
    }

    async fn begin_receiving(&mut self, receiving: Receiving) {
        let consumer = self
            .connection
            .consumer(&self.queue)
            .await
            .expect("a consumer");
        self.receiver = Some(tokio::spawn(receive(
            consumer,
            receiving,
            self.progress.clone(),
        )));
    }

    /// Returns once further messages have been accepted and, if anyone receives, received.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let goal = self.progress.get().accepted + 10;
        wait_until(&format!("messages to pass through {}", self.queue), || {
            let mut tasks = self.receiver.iter().chain([&self.sender]);
            assert!(
                !tasks.any(JoinHandle::is_finished),
                "the load on {} failed",
                self.queue
            );
            let progress = self.progress.get();
            progress.accepted >= goal && (self.receiver.is_none() || progress.received >= goal)
        });
    }

    /// How long the slowest send took since this was last asked.
    pub fn take_longest_send(&self) -> Duration {
        std::mem::take(&mut self.progress.get().longest_send)
    }

    /// Receives all that was sent, and answers with the highest delivery count among it.
    pub async fn finish(mut self) -> u32 {
        self.progress.get().is_ending = true;
        in_time("the last send", &mut self.sender)
            .await
            .expect("no send failed");
        if self.receiver.is_none() {
            self.begin_receiving(Receiving::AtTheEnd).await;
        }
        let receiver = self.receiver.expect("a receiver");
        in_time("the last message", receiver)
            .await
            .expect("every message came in order");
        self.connection.close().await.expect("an orderly close");
        let progress = self.progress.get();
        assert_eq!(progress.received, progress.accepted);
        progress.highest_delivery_count
    }
}

fn body(number: u64) -> String {
    format!("{number:512}")
}

async fn send(producer: Producer, progress: Shared) {
    while !progress.get().is_ending {
        let (number, started) = (progress.get().accepted, Instant::now());
        producer
            .send(body(number))
            .await
            .expect("an accepted message");
        {
            let mut progress = progress.get();
            progress.accepted += 1;
            progress.longest_send = progress.longest_send.max(started.elapsed());
        }
        tokio::time::sleep(SEND_INTERVAL).await;
    }
    producer.send(LAST).await.expect("an accepted message");
}

async fn receive(mut consumer: Consumer, receiving: Receiving, progress: Shared) {
    loop {
        let delivery = consumer.receive().await.expect("a delivery");
        let text = delivery.text().expect("text");
        if text == LAST {
            drop(delivery.acknowledge());
            return consumer.close().await.expect("an orderly close");
        }
        let (number, due) = (
            text.trim().parse::<u64>().expect("a number"),
            progress.get().received,
        );
        assert!(number <= due, "{number} came when {due} was due");
        if number < due {
            assert!(receiving == Receiving::AtOnce, "{number} was stored twice");
            assert!(delivery.is_redelivered(), "{number} came again unmarked");
        }
        {
            let mut progress = progress.get();
            progress.received = due.max(number + 1);
            let count = delivery.delivery_count();
            progress.highest_delivery_count = progress.highest_delivery_count.max(count);
        }
        drop(delivery.acknowledge());
    }
}

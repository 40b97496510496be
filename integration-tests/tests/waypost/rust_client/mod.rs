//! The Rust client against real brokers.

mod backlogs;
mod bench;
mod consuming;
mod examples;
mod failures;
mod messages;
mod subscriptions;
mod transactions;

use waypost_client::{
    Connection, ConnectionFactory, Consumer, Delivery, Error, ErrorKind, Message,
};
use waypost_integration_tests::{Server, Site, in_time};

/// A site with one broker, and a connection to it. The fields drop in this order.
struct Stage {
    connection: Connection,
    broker: Server,
    site: Site,
}

impl Stage {
    async fn with(settings: &[&str]) -> Self {
        let site = Site::start();
        let broker = site.broker_with("A", settings);
        Self {
            connection: connect(&broker).await,
            broker,
            site,
        }
    }

    async fn new() -> Self {
        Self::with(&[]).await
    }

    /// One field of `jmadmin list`.
    fn figure(&self, destination: &str, field: &str) -> u64 {
        let listed = self.site.jmadmin(&["--json", "list", destination]).json();
        listed[0][field]
            .as_u64()
            .unwrap_or_else(|| panic!("no {field} in {listed}"))
    }
}

fn factory(broker: &Server) -> ConnectionFactory {
    ConnectionFactory::new(broker.amqp())
}

async fn connect(broker: &Server) -> Connection {
    done(factory(broker).connect()).await
}

/// Awaits work that must succeed.
#[track_caller]
fn done<T>(work: impl IntoFuture<Output = Result<T, Error>>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller().to_string();
    async move {
        in_time(&place, work)
            .await
            .unwrap_or_else(|error| panic!("{place}: {error:?}"))
    }
}

/// Awaits work that must fail so, and gives the sentence.
#[track_caller]
fn fails<T>(
    kind: ErrorKind,
    work: impl IntoFuture<Output = Result<T, Error>>,
) -> impl Future<Output = String> {
    let place = std::panic::Location::caller().to_string();
    async move {
        let error = in_time(&place, work)
            .await
            .err()
            .unwrap_or_else(|| panic!("{place}: it succeeded"));
        assert_eq!(error.kind(), kind, "{place}: {error}");
        error.to_string()
    }
}

async fn fill(
    connection: &Connection,
    address: &str,
    messages: impl IntoIterator<Item = impl Into<Message>>,
) {
    let producer = done(connection.producer(address)).await;
    for message in messages {
        done(producer.send_pipelined(message)).await;
    }
    done(producer.close()).await;
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn text(delivery: &Delivery) -> String {
    delivery.text().expect("a text message").into()
}

/// Receives and acknowledges so many messages.
async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    for _ in 0..count {
        let delivery = done(consumer.receive()).await;
        texts.push(text(&delivery));
        delivery.acknowledge();
    }
    texts
}

/// Takes all that a queue has now, each with its delivery count.
async fn counted(connection: &Connection, address: &str) -> Vec<(String, u32)> {
    let mut consumer = done(connection.consumer(address)).await;
    let mut all = Vec::new();
    while let Some(delivery) = done(consumer.receive_no_wait()).await {
        all.push((text(&delivery), delivery.delivery_count()));
        delivery.acknowledge();
    }
    done(consumer.close()).await;
    all
}

async fn empty_out(connection: &Connection, address: &str) -> Vec<String> {
    counted(connection, address)
        .await
        .into_iter()
        .map(|(text, _)| text)
        .collect()
}

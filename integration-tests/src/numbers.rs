//! Messages that are their own numbers, so that loss, doubling and disorder all show.

use std::ops::Range;

use waypost_client::{Connection, Consumer, Destination, Message};

use crate::{Server, in_time};

impl Server {
    /// A Rust client's connection to this broker alone.
    pub async fn connect(&self) -> Connection {
        in_time("a connection", Connection::open(&self.amqp()))
            .await
            .expect("a connection")
    }
}

/// Sends each number as text, pipelined, and returns once all are accepted.
pub async fn send_numbers(
    connection: &Connection,
    to: impl Into<Destination>,
    numbers: Range<u64>,
) {
    let sending = async {
        let producer = connection.producer(to).await?;
        for number in numbers {
            producer.send_pipelined(number.to_string()).await?;
        }
        producer.close().await
    };
    in_time("the sends", sending).await.expect("accepted sends");
}

/// Receives and acknowledges exactly these numbers, in order.
pub async fn expect_numbers(consumer: &mut Consumer, numbers: Range<u64>) {
    for number in numbers {
        let delivery = in_time(&format!("message {number}"), consumer.receive()).await;
        let delivery = delivery.expect("a working consumer");
        assert_eq!(number_of(&delivery), number);
        delivery.acknowledge();
    }
}

/// Takes these numbers from a queue, and checks that it holds nothing else.
pub async fn drain_numbers(connection: &Connection, queue: &str, numbers: Range<u64>) {
    let consumer = in_time("a consumer", connection.consumer(queue)).await;
    let mut consumer = consumer.expect("a consumer");
    expect_numbers(&mut consumer, numbers).await;
    let surplus = consumer
        .receive_no_wait()
        .await
        .expect("a working consumer");
    assert!(surplus.is_none(), "`{queue}` also holds {surplus:?}");
    in_time("a close", consumer.close())
        .await
        .expect("stored acknowledgements");
}

/// The numbers that wait in a queue.
pub async fn browse_numbers(connection: &Connection, queue: &str) -> Vec<u64> {
    let browsing = async {
        let (mut browser, mut numbers) = (connection.browser(queue).await?, Vec::new());
        while let Some(message) = browser.next_message().await? {
            numbers.push(number_of(&message));
        }
        Ok::<_, waypost_client::Error>(numbers)
    };
    in_time("the browser's end", browsing)
        .await
        .expect("a working browser")
}

#[track_caller]
pub fn number_of(message: &Message) -> u64 {
    let number = message
        .text()
        .ok()
        .and_then(|text| text.trim().parse().ok());
    number.unwrap_or_else(|| panic!("no number in {message:?}"))
}

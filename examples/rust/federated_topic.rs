//! A publisher at server A reaches subscribers at A and at B.

use waypost_client::{Acknowledge, Error, NamingContext};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let naming = NamingContext::discover().await?;
    let prices = naming.topic("sales/MQueues/prices").await?;
    // A server's name is a factory for its brokers alone; sales/MQueueFactory would pick any.
    let a = naming.factory("sales/Servers/A").await?.connect().await?;
    let b = naming.factory("sales/Servers/B").await?.connect().await?;
    let mut at_a = a.consumer(&prices).acknowledge(Acknowledge::Auto).await?;
    let mut at_b = b.consumer(&prices).acknowledge(Acknowledge::Auto).await?;

    a.send(&prices, "lemons 1.20").await?;

    println!("at A: {}", at_a.receive().await?.text()?);
    println!("at B: {}", at_b.receive().await?.text()?);
    a.close().await?;
    b.close().await
}

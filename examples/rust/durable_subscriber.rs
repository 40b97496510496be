//! A durable subscription keeps what is published while its subscriber is away.

use waypost_client::{Error, NamingContext};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let naming = NamingContext::discover().await?;
    let prices = naming.topic("sales/MQueues/prices").await?;
    let factory = naming
        .factory("sales/MQueueFactory")
        .await?
        .client_id("accounts");

    let connection = factory.connect().await?;
    connection.consumer(&prices).durable("audit").await?;
    connection.close().await?;

    prices.send("limes 0.80").await?;

    let connection = factory.connect().await?;
    let mut audit = connection.consumer(&prices).durable("audit").await?;
    let delivery = audit.receive().await?;
    println!("missed: {}", delivery.text()?);
    delivery.acknowledge();
    audit.close().await?;
    connection.unsubscribe("audit").await?;
    connection.close().await
}

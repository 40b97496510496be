//! Sends one message to a queue and receives it, knowing only the queue's name.

#[tokio::main]
async fn main() -> Result<(), waypost_client::Error> {
    let naming = waypost_client::NamingContext::discover().await?;
    let orders = naming.queue("sales/MQueues/orders").await?;
    orders.send("two crates of lemons").await?;
    let mut consumer = orders.consumer().await?;
    let delivery = consumer.receive().await?;
    println!("{}", delivery.text()?);
    delivery.acknowledge().await
}

//! Takes an order and sends its invoice as one step, wherever the two queues live.

use waypost_client::{Error, NamingContext};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let naming = NamingContext::discover().await?;
    let orders = naming.queue("sales/MQueues/orders").await?;
    orders.send("order 7").await?;

    let connection = naming
        .factory("sales/MQueueFactory")
        .await?
        .connect()
        .await?;
    let session = connection.transacted_session().await?;
    let mut clerk = session.consumer(&orders).await?;
    let invoices = session.producer("invoices").await?;

    let order = clerk.receive().await?;
    invoices
        .send(format!("wrong invoice for {}", order.text()?))
        .await?;
    // The invoice is never seen, and the order comes back.
    session.rollback().await?;

    let order = clerk.receive().await?;
    invoices
        .send(format!("invoice for {}", order.text()?))
        .await?;
    session.commit().await?;

    let invoice = connection.consumer("invoices").await?.receive().await?;
    println!("{}", invoice.text()?);
    invoice.acknowledge();
    connection.close().await
}

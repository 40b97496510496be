//! A listener answers requests, each through its sender's temporary queue.

use std::time::Duration;

use waypost_client::{Error, Message, NamingContext};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let naming = NamingContext::discover().await?;
    let factory = naming.factory("sales/MQueueFactory").await?;

    let service = factory.connect().await?;
    let mut pool = service.listener_pool();
    pool.listen(
        service.consumer("quotes").await?,
        move |request: Message| {
            let service = service.clone();
            async move {
                service
                    .reply(&request, format!("{} cost 1.20", request.text()?))
                    .await
            }
        },
    )?;

    let customer = factory.connect().await?;
    let mut quotes = customer.requestor("quotes").await?;
    let reply = quotes.request("lemons", Duration::from_secs(60)).await?;
    println!("{}", reply.text()?);
    pool.close().await?;
    customer.close().await
}

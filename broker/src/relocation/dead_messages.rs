//! A dead queue belongs to its server and cannot move, so a drain carries its messages over.

use waypost_client::{Acknowledge, Connection, Message};
use waypost_engine::{Address, Config, DEAD_QUEUE};

use crate::batch::{self, Batch};
use crate::{Broker, Error};

pub(crate) async fn carry_dead_messages(
    broker: &Broker,
    from: &str,
    to: &str,
) -> Result<(), Error> {
    let [source, target] = [from, to].map(|server| {
        let config = Config {
            server: server.into(),
            ..broker.config().clone()
        };
        Address::system(DEAD_QUEUE, &config).to_string()
    });
    let carried = async {
        let connection = broker.connect("drain", None).await?;
        let carried = carry(&connection, &source, &target).await;
        carried.and(connection.close().await)
    };
    carried.await.map_err(|error| {
        Error::Unavailable(format!(
            "the destinations have moved, but not all dead messages ({error}); drain again"
        ))
    })
}

async fn carry(connection: &Connection, source: &str, target: &str) -> waypost_client::Result<()> {
    let session = connection.transacted_session().await?;
    let producer = session.producer(target).await?;
    let consumer = session.consumer(source).acknowledge(Acknowledge::Client);
    let mut consumer = consumer.prefetch(batch::prefetch()).await?;
    while let Some(first) = consumer.receive_no_wait().await? {
        let mut batch = Batch::gather(first, &mut consumer, batch::MAX_MESSAGES);
        batch
            .commit(&session, &producer, |delivery| Message::from(delivery))
            .await?;
    }
    Ok(())
}

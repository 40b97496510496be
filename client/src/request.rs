//! Temporary destinations, and requests that are answered through one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use waypost_wire::{Attach, ExpiryPolicy, Fields, Target, Value, descriptor};

use crate::handle::{ConnectionHandle, LinkHandle};
use crate::state::{Link, PLAIN_SESSION, Purpose};
use crate::{
    Acknowledge, Connection, Consumer, Destination, DestinationKind, Error, ErrorKind, Message,
    Producer, Result,
};

/// A queue or topic that lasts until this is dropped or the connection ends.
///
/// After a reconnection it is made anew, empty and with another address. The connection's own
/// producers and consumers follow it.
pub struct TemporaryDestination {
    link: Arc<LinkHandle>,
    kind: DestinationKind,
}

impl TemporaryDestination {
    pub(crate) async fn open(
        connection: &Arc<ConnectionHandle>,
        kind: DestinationKind,
    ) -> Result<Self> {
        let lifetime = Value::described(descriptor::DELETE_ON_CLOSE, Value::List(Vec::new()));
        let target = Target {
            dynamic: true,
            expiry_policy: ExpiryPolicy::LinkDetach,
            dynamic_node_properties: Fields::new().with("lifetime-policy", lifetime),
            capabilities: vec![kind.capability().into()],
            ..Target::default()
        };
        let attach = Attach::sender(
            format!("temporary-{}", uuid::Uuid::new_v4().simple()),
            target,
        );
        let link = Link::new(PLAIN_SESSION, attach, Purpose::Temporary(String::new()));
        Ok(Self {
            link: LinkHandle::open(connection, link).await?,
            kind,
        })
    }

    /// Its present address.
    pub fn destination(&self) -> Destination {
        let state = self.link.connection.lock();
        let (address, _) = state.temporary_address(self.link.key).unwrap_or_default();
        Destination::new(address, Some(self.kind))
    }

    /// Deletes it, waiting for the broker's answer.
    pub async fn delete(self) -> Result<()> {
        self.link.close().await
    }

    async fn wait_until_it_exists(&self) {
        let exists = |(_, exists): (&str, bool)| exists.then_some(());
        self.link
            .connection
            .wait(|state| state.temporary_address(self.link.key).and_then(exists))
            .await;
    }
}

impl From<&TemporaryDestination> for Destination {
    fn from(temporary: &TemporaryDestination) -> Self {
        temporary.destination()
    }
}

impl fmt::Debug for TemporaryDestination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.destination().fmt(formatter)
    }
}

/// Sends one request at a time and waits for its reply, which [`Connection::reply`] can send.
#[derive(Debug)]
pub struct Requestor {
    producer: Producer,
    consumer: Consumer,
    replies: TemporaryDestination,
}

impl Requestor {
    pub(crate) async fn open(connection: &Connection, destination: Destination) -> Result<Self> {
        let producer = connection.producer(destination).await?;
        let replies = connection.temporary_queue().await?;
        let consumer = connection
            .consumer(&replies)
            .acknowledge(Acknowledge::Auto)
            .await?;
        Ok(Self {
            producer,
            consumer,
            replies,
        })
    }

    /// Sends `request` and returns the reply whose correlation id is the request's id or
    /// correlation id, or is missing. Late replies to earlier requests are dropped. A reconnection
    /// loses the reply, and the request then times out.
    pub async fn request(
        &mut self,
        request: impl Into<Message>,
        timeout: Duration,
    ) -> Result<Message> {
        let request = request
            .into()
            .with_id(format!("ID:{}", uuid::Uuid::new_v4()));
        let ids = [request.id(), request.correlation_id()].map(|id| id.map(String::from));
        let exchange = async {
            self.replies.wait_until_it_exists().await;
            self.producer
                .send(request.with_reply_to(&self.replies))
                .await?;
            loop {
                let reply = self.consumer.receive().await?.into_message();
                let answers = reply.correlation_id().map(String::from);
                if answers.is_none() || ids.contains(&answers) {
                    return Ok(reply);
                }
            }
        };
        tokio::time::timeout(timeout, exchange)
            .await
            .unwrap_or_else(|_| {
                let sentence =
                    format!("no reply came within {timeout:?}; check that a responder is running");
                Err(Error::new(ErrorKind::TimedOut, sentence))
            })
    }
}

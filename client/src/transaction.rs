//! Sends and receives that take effect together.

use std::fmt;
use std::sync::Arc;

use crate::handle::ConnectionHandle;
use crate::state::Key;
use crate::{ConsumerBuilder, Destination, Error, Producer, Result};

/// A session that is always in a transaction: what its producers send and its consumers receive
/// takes effect at [`commit`](Self::commit), on however many brokers, or not at all.
///
/// A refused send or a lost connection dooms the transaction: further sends fail, and so does the
/// commit. Dropping the session rolls back, and closes its producers and consumers.
pub struct TransactedSession {
    connection: Arc<ConnectionHandle>,
    key: Key,
    coordinator: Key,
}

impl TransactedSession {
    pub(crate) async fn open(connection: &Arc<ConnectionHandle>) -> Result<Self> {
        let (key, coordinator) = connection.lock().add_transacted_session()?;
        let session = Self {
            connection: connection.clone(),
            key,
            coordinator,
        };
        connection
            .request("beginning a transaction", |state| {
                state.declare_outcome(key, coordinator)
            })
            .await?;
        Ok(session)
    }

    /// A producer for one destination.
    pub async fn producer(&self, destination: impl Into<Destination>) -> Result<Producer> {
        Producer::open(&self.connection, self.key, Some(destination.into())).await
    }

    /// A producer that is told the destination with each message.
    pub async fn anonymous_producer(&self) -> Result<Producer> {
        Producer::open(&self.connection, self.key, None).await
    }

    /// A consumer: set any options on the result, then await it. Each message joins the
    /// transaction when it is received, or with [`crate::Acknowledge::Client`] when it is acknowledged.
    pub fn consumer(&self, destination: impl Into<Destination>) -> ConsumerBuilder {
        ConsumerBuilder::on(&self.connection, self.key, destination.into())
    }

    /// Commits, and begins the next transaction. If the connection breaks meanwhile, this
    /// reconnects and asks what happened.
    ///
    /// The error is [`RolledBack`](crate::ErrorKind::RolledBack), or
    /// [`InDoubt`](crate::ErrorKind::InDoubt) if no broker could tell within the send timeout.
    /// Cancelling this does not stop a commit that has begun.
    pub async fn commit(&self) -> Result<()> {
        self.end(true).await
    }

    /// Discards what was sent, has what was received delivered again in its order, and begins the
    /// next transaction. That counts against the messages' redelivery limit.
    pub async fn rollback(&self) -> Result<()> {
        self.end(false).await
    }

    async fn end(&self, commit: bool) -> Result<()> {
        let started = self
            .connection
            .wait(|state| state.end_transaction(self.key, self.coordinator, commit));
        started
            .await?
            .await
            .unwrap_or_else(|_| Err(Error::closed("session")))
    }

    /// Rolls back and closes, waiting for the broker's answer.
    pub async fn close(self) -> Result<()> {
        let Some(id) = self
            .connection
            .lock()
            .end_session(self.key, &Error::closed("session"))
        else {
            return Ok(());
        };
        self.connection
            .request("closing a session", |state| {
                state.has_ended(id, self.key).then_some(Ok(()))
            })
            .await
    }
}

impl Drop for TransactedSession {
    fn drop(&mut self) {
        let mut state = self.connection.lock();
        state.end_session(self.key, &Error::closed("session"));
        state.abandon_link(self.coordinator);
    }
}

impl fmt::Debug for TransactedSession {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TransactedSession")
            .finish_non_exhaustive()
    }
}

//! Receiving messages.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;

use crate::handle::LinkHandle;
use crate::state::Patience;
use crate::{Delivery, Error, ErrorKind, Message, Result, Written};

/// Receives messages, and is a [`Stream`] of them that ends at its limit or after one error.
///
/// Dropping it closes it, once its deliveries are gone too. Messages that were received and not
/// acknowledged then come again, and that counts against their redelivery limit; those that were
/// only prefetched go back unmarked.
pub struct Consumer {
    pub(crate) link: Arc<LinkHandle>,
    failed: bool,
}

impl Consumer {
    pub(crate) fn new(link: Arc<LinkHandle>) -> Self {
        Self {
            link,
            failed: false,
        }
    }

    fn poll(
        &self,
        patience: &mut Patience,
        context: &Context<'_>,
    ) -> Poll<Result<Option<Delivery>>> {
        let handed =
            self.link
                .connection
                .lock()
                .poll_receive(self.link.key, patience, context.waker());
        handed.map_ok(|handed| handed.map(|handed| Delivery::new(&self.link, handed)))
    }

    async fn next(&self, mut patience: Patience) -> Result<Option<Delivery>> {
        poll_fn(|context| self.poll(&mut patience, context)).await
    }

    /// Waits for the next message, through reconnections. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Delivery> {
        self.next(Patience::Wait).await?.ok_or_else(|| {
            Error::new(
                ErrorKind::LimitExceeded,
                "the consumer has reached its limit; call `raise_limit`",
            )
        })
    }

    /// Waits this long for a message, then does as [`Self::receive_no_wait`]. Safe to cancel.
    pub async fn receive_timeout(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        match tokio::time::timeout(timeout, self.next(Patience::Wait)).await {
            Ok(received) => received,
            Err(_) => self.receive_no_wait().await,
        }
    }

    /// The next message if the broker has one now, which may take a round trip to find out. `None`
    /// also at the limit, and while the connection is interrupted. Safe to cancel.
    pub async fn receive_no_wait(&mut self) -> Result<Option<Delivery>> {
        let connection = &self.link.connection;
        let answer =
            tokio::time::timeout(connection.options.request_timeout, self.next(Patience::Ask));
        answer
            .await
            .unwrap_or_else(|_| Err(connection.timed_out("asking for messages")))
    }

    /// The next message if one has been prefetched, without asking the broker.
    pub fn receive_prefetched(&mut self) -> Result<Option<Delivery>> {
        let context = Context::from_waker(std::task::Waker::noop());
        match self.poll(&mut Patience::Prefetched, &context) {
            Poll::Ready(received) => received,
            Poll::Pending => Ok(None),
        }
    }

    /// Acknowledges every message received and not yet settled. If some were received before a
    /// reconnection, those come again, and the result says so.
    pub fn acknowledge_all(&self) -> Written {
        Written::new(
            &self.link,
            self.link.connection.lock().accept_held(self.link.key),
        )
    }

    /// Makes the messages received and not yet settled come again, in order, marked as redelivered.
    pub fn recover(&mut self) {
        self.link.connection.lock().recover(self.link.key);
    }

    /// Allows this many more messages than its [limit](crate::ConsumerBuilder::limit).
    pub fn raise_limit(&mut self, messages: u64) {
        self.link.connection.lock().allow(self.link.key, messages);
    }

    /// Closes the consumer. Once this returns `Ok`, Waypost has stored its acknowledgements since
    /// the last reconnection. If it has received in an open transaction, it goes when that ends.
    pub async fn close(self) -> Result<()> {
        self.link.close().await
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.failed {
            return Poll::Ready(None);
        }
        let received = ready!(self.poll(&mut Patience::Wait, context));
        self.failed = received.is_err();
        Poll::Ready(match received {
            Err(error) if error.kind() == ErrorKind::Closed => None,
            received => received.transpose(),
        })
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.link.connection.lock().stop_receiving(self.link.key);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Consumer").finish_non_exhaustive()
    }
}

/// Shows a queue's messages without taking them, and is a [`Stream`] of them that ends with the
/// queue. It fails if the connection is lost, because it would have to start again.
#[derive(Debug)]
pub struct Browser {
    /// `None` after the end.
    consumer: Option<Consumer>,
    patience: Patience,
}

impl Browser {
    pub(crate) fn new(consumer: Consumer) -> Self {
        Self {
            consumer: Some(consumer),
            patience: Patience::Ask,
        }
    }

    /// The next message; `None` at the end of the queue. Safe to cancel.
    pub async fn next_message(&mut self) -> Result<Option<Message>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context))
            .await
            .transpose()
    }
}

impl Stream for Browser {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self {
            consumer: slot,
            patience,
        } = self.get_mut();
        let Some(consumer) = slot else {
            return Poll::Ready(None);
        };
        let received = ready!(consumer.poll(patience, context)).transpose();
        *patience = Patience::Ask;
        if !matches!(received, Some(Ok(_))) {
            *slot = None;
        }
        Poll::Ready(received.map(|received| received.map(Delivery::into_message)))
    }
}

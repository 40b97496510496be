//! Running a function for each message, on a pool of a given size.

use std::collections::HashMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Consumer, Delivery, Message, Result};

/// Runs listeners over any number of consumers, at most `size` calls at once.
///
/// A call that returns `Ok` acknowledges its message. One that returns an error or panics
/// [fails](Delivery::fail) it. A pool of one keeps each consumer's order; a larger one keeps the
/// order within each [group](Message::group). Dropping the pool stops it as [`Self::close`] does,
/// without waiting.
pub struct ListenerPool {
    permits: Arc<Semaphore>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
    dispatchers: JoinSet<Result<()>>,
}

impl ListenerPool {
    /// A pool that runs this many calls at once, or one if `size` is zero.
    pub fn new(size: usize) -> Self {
        let stop = CancellationToken::new();
        Self {
            permits: Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS))),
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
            dispatchers: JoinSet::new(),
        }
    }

    /// Calls `listener` for each message of `consumer`, which must not be transacted.
    pub fn listen<Listener, Call, Failure>(
        &mut self,
        consumer: Consumer,
        listener: Listener,
    ) -> Result<()>
    where
        Listener: Fn(Message) -> Call + Send + Sync + 'static,
        Call: Future<Output = Result<(), Failure>> + Send + 'static,
        Failure: fmt::Display + 'static,
    {
        consumer
            .link
            .connection
            .lock()
            .acknowledge_by_listener(consumer.link.key)?;
        let listener = Arc::new(listener);
        let handle = move |delivery| call(listener.clone(), delivery);
        self.dispatchers.spawn(dispatch(
            consumer,
            self.permits.clone(),
            self.stop.clone(),
            handle,
        ));
        Ok(())
    }

    /// Waits until every consumer has ended, or one has failed. Safe to cancel.
    pub async fn join(&mut self) -> Result<()> {
        while let Some(ended) = self.dispatchers.join_next().await {
            ended.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    /// Starts no more calls, waits for those that are running, and closes the consumers.
    pub async fn close(mut self) -> Result<()> {
        self.stop.cancel();
        let mut outcome = Ok(());
        while !self.dispatchers.is_empty() {
            outcome = outcome.and(self.join().await);
        }
        outcome
    }
}

impl Drop for ListenerPool {
    fn drop(&mut self) {
        // Running calls are left to finish.
        self.dispatchers.detach_all();
    }
}

impl fmt::Debug for ListenerPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ListenerPool")
            .field("consumers", &self.dispatchers.len())
            .finish_non_exhaustive()
    }
}

async fn call<Call: Future<Output = Result<(), impl fmt::Display>>>(
    listener: Arc<impl Fn(Message) -> Call>,
    delivery: Delivery,
) {
    let message = delivery.message().clone();
    let call = async {
        listener(message)
            .await
            .map_err(|failure| failure.to_string())
    };
    match AssertUnwindSafe(call)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err("it panicked".into()))
    {
        Ok(()) => delivery.acknowledge(),
        Err(failure) => {
            tracing::warn!(
                "a listener failed: {}",
                waypost_program::text::escape(&failure)
            );
            delivery.fail()
        }
    };
}

async fn dispatch<Handling: Future<Output = ()> + Send + 'static>(
    mut consumer: Consumer,
    permits: Arc<Semaphore>,
    stop: CancellationToken,
    handle: impl Fn(Delivery) -> Handling,
) -> Result<()> {
    let mut calls = JoinSet::new();
    // The group of each running call that has one.
    let mut groups = HashMap::new();
    let mut outcome = Ok(());
    while let Some(Some(received)) = stop.run_until_cancelled(consumer.next()).await {
        let delivery = match received {
            Ok(delivery) => delivery,
            Err(error) => {
                outcome = Err(error);
                break;
            }
        };
        let group = delivery.group().map(String::from);
        loop {
            let ended = match groups
                .values()
                .any(|running| Some(running) == group.as_ref())
            {
                true => calls.join_next_with_id().await,
                false => calls.try_join_next_with_id(),
            };
            let Some(ended) = ended else { break };
            groups.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let Some(Ok(permit)) = stop
            .run_until_cancelled(permits.clone().acquire_owned())
            .await
        else {
            consumer
                .link
                .connection
                .lock()
                .stop_receiving(consumer.link.key);
            delivery.release();
            break;
        };
        let handling = handle(delivery);
        let call = calls.spawn(handling.map(|()| drop(permit)));
        groups.extend(group.map(|group| (call.id(), group)));
    }
    calls.join_all().await;
    outcome.and(consumer.close().await)
}

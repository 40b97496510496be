//! What the public types hold of a connection, and what dropping them sets off.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::state::{Key, Link, State};
use crate::{Error, ErrorKind, Options, Result};

/// Callers change the state and wake the driver, which alone touches the transport. So whatever
/// they did since it last ran leaves in one write.
pub(crate) struct Shared {
    state: Mutex<State>,
    /// Signalled each time the driver has run.
    pub changed: Notify,
    pub options: Arc<Options>,
}

impl Shared {
    pub fn new(options: Options) -> Self {
        let options = Arc::new(options);
        Self {
            state: Mutex::new(State::new(options.clone())),
            changed: Notify::new(),
            options,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `probe` gives something.
    pub async fn wait<T>(&self, mut probe: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = probe(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Like [`Self::wait`], for no longer than the request timeout.
    pub async fn request<T>(
        &self,
        what: &str,
        probe: impl FnMut(&mut State) -> Option<Result<T>>,
    ) -> Result<T> {
        let outcome = tokio::time::timeout(self.options.request_timeout, self.wait(probe)).await;
        outcome.unwrap_or_else(|_| Err(self.timed_out(what)))
    }

    pub fn timed_out(&self, what: &str) -> Error {
        let limit = self.options.request_timeout;
        let cause = match self.lock().interruption() {
            Some(cause) => cause.to_string(),
            None => "the broker does not answer".into(),
        };
        Error::new(
            ErrorKind::TimedOut,
            format!("{what} took more than {limit:?}: {cause}"),
        )
    }
}

/// Keeps a connection open. When the last one goes, the connection flushes and closes.
pub(crate) struct ConnectionHandle(pub Arc<Shared>);

impl std::ops::Deref for ConnectionHandle {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        self.lock().close();
    }
}

/// Keeps a link attached, and its connection open.
pub(crate) struct LinkHandle {
    pub connection: Arc<ConnectionHandle>,
    pub key: Key,
}

impl LinkHandle {
    /// Attaches the link, and waits for the broker's answer.
    pub async fn open(connection: &Arc<ConnectionHandle>, link: Link) -> Result<Arc<Self>> {
        let key = connection.lock().add_link(link)?;
        let handle = Self {
            connection: connection.clone(),
            key,
        };
        connection
            .request("opening a link", |state| state.attach_outcome(key))
            .await?;
        Ok(Arc::new(handle))
    }

    pub async fn close(&self) -> Result<()> {
        self.connection.lock().close_link(self.key);
        self.connection
            .request("closing a link", |state| state.detach_outcome(self.key))
            .await
    }
}

impl Drop for LinkHandle {
    fn drop(&mut self) {
        self.connection.lock().abandon_link(self.key);
    }
}

//! A few connections that are made when needed and replaced when they fail.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::{Address, Error};

/// A statement's parameter with its type, which saves a round trip and a prepared statement.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// One connection. Dropping it closes its socket, whatever it was doing.
pub struct Connection {
    pub client: Client,
    driver: AbortHandle,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Self, Error> {
        let connecting = address.config.connect(address.tls.clone());
        let (client, driver) = connecting.await.map_err(|error| address.explain(&error))?;
        let driver = tokio::spawn(driver).abort_handle();
        Ok(Self { client, driver })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub struct Pool {
    address: Address,
    patience: Duration,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    /// Connects to nothing yet. A request that takes longer than `patience` fails and costs its
    /// connection, because a cut network looks the same as a slow answer.
    pub fn new(address: Address, size: usize, patience: Duration) -> Self {
        Self {
            address,
            patience,
            permits: Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS)),
            idle: Mutex::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Runs one statement as a transaction of its own, in one round trip.
    pub async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        self.with_connection(|connection| async move {
            let rows = connection.client.query_typed(sql, parameters).await?;
            Ok((connection, rows))
        })
        .await
    }

    /// Runs statements without parameters as one transaction.
    pub async fn execute(&self, sql: &str) -> Result<(), Error> {
        self.with_connection(|connection| async move {
            connection.client.batch_execute(sql).await?;
            Ok((connection, ()))
        })
        .await
    }

    /// Lends a connection to `work`, which gives it back, outside any transaction, on success.
    pub async fn with_connection<T, F>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<(Connection, T), tokio_postgres::Error>>,
    {
        let attempt = async {
            let _permit = self.permits.acquire().await;
            let connection = match self.take_idle() {
                Some(connection) => connection,
                None => Connection::open(&self.address).await?,
            };
            let (connection, answer) = work(connection)
                .await
                .map_err(|error| self.address.explain(&error))?;
            self.idle().push(connection);
            Ok(answer)
        };
        let result = timeout(self.patience, attempt).await.unwrap_or_else(|_| {
            let cause = format!("no answer within {:?}", self.patience);
            Err(self.address.unavailable(&cause))
        });
        if result.is_err() {
            self.disconnect();
        }
        result
    }

    /// Closes the idle connections. What broke one has most likely broken the others.
    pub fn disconnect(&self) {
        self.idle().clear();
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain(|connection| !connection.client.is_closed());
        idle.pop()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

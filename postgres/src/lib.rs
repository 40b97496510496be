//! Connections to PostgreSQL, for brokers and naming services: URLs, TLS and a pool.

mod address;
mod pool;
mod tls;

pub use address::{Address, Credentials, is_postgres_url};
pub use pool::{Connection, Parameter, Pool};
pub use tokio_postgres;

/// Why the database could not be used. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Trying again will not help. The sentence holds the remedy.
    #[error("{0}")]
    Refused(String),

    /// May pass by itself. Whether a change was committed is unknown.
    #[error("the database {database} is unavailable ({cause}); {}", Self::REMEDY)]
    Unavailable { database: String, cause: String },
}

impl Error {
    pub const REMEDY: &str = "check that PostgreSQL runs there and can be reached";
}

//! The naming service: which server is a destination's home, and which brokers are alive.
//!
//! [`NamingClient`] looks names up, changes and watches them. A broker joins its domain with
//! [`NamingClient::join`]. The feature `server` adds the service itself.

mod client;
mod entry;
mod error;
mod name;
mod protocol;
#[cfg(feature = "server")]
mod server;

pub use client::{Membership, NamingClient, NamingOptions, Standing, Watch};
pub use entry::{Broker, Entry, Kind};
pub use error::{ErrorKind, NamingError};
pub use name::Name;
pub use protocol::{Binding, Change, Changes, Condition, Member, Operation, ServerClaim};
#[cfg(feature = "server")]
pub use server::{NamingService, ServiceOptions};

/// The name under which a naming service registers with the locator unless given another.
pub const DEFAULT_NAME: &str = "NameService";
/// The port of a naming service unless it is given another.
pub const DEFAULT_PORT: u16 = 14080;

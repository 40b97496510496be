//! The locator: how naming services and brokers are found on a network.
//!
//! [`Locator`] asks agents and registers with them. The feature `server` adds the agent itself.

mod client;
mod datagram;
mod registration;
mod search_path;

#[cfg(feature = "server")]
mod agent;
#[cfg(feature = "server")]
mod registry;

#[cfg(feature = "server")]
pub use agent::{Agent, AgentOptions};
pub use client::{Locator, LocatorError};
pub use datagram::{Service, ServiceKind};
pub use registration::Registration;
pub use search_path::{DEFAULT_PORT, port_from_env};

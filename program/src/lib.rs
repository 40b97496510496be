//! What Waypost's programs share.
//!
//! Without features this is what a client library needs: [`text`], [`units`], [`listen`] and
//! [`http_client`]. The feature `cli` adds flags, logs and the life of a process; `server` adds
//! serving HTTP.

pub mod http_client;
pub mod listen;
pub mod properties;
pub mod secret;
pub mod text;
pub mod tls;
pub mod units;

#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
pub mod lifecycle;
#[cfg(feature = "cli")]
pub mod logs;

#[cfg(feature = "server")]
pub mod http_server;
#[cfg(feature = "server")]
mod origin;

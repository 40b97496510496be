//! TLS from PEM files, which are read again when they change.

mod client;
mod pem;
mod reloading;
mod server;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;

pub(crate) use client::with_remedy;
pub use client::{ClientTls, is_loopback_host};
pub use server::{ServerTls, TlsFiles};

/// A certificate, key or authority file that cannot be used; the sentence names it and the fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// Named, because an application's other dependencies may have chosen another default.
#[allow(deprecated)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

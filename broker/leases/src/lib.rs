//! What a cluster member decides: how long it may act as an owner, and who should own what.
//!
//! Nothing here does I/O or reads a clock. The database has the last word on every change of owner,
//! so members whose views differ cost each other some work and never a message.

mod lease;
mod shares;

pub use lease::{Lease, Term};
pub use shares::{Reason, Shares, Transfer, Weight};

//! A broker's settings.

mod destination;

pub use destination::{DestinationKind, DestinationSettings, Overflow};

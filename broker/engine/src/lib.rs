//! A broker's decisions, without I/O.

mod address;
mod clock;
mod engine;
mod interface;
mod report;

pub use address::{Address, AddressError, DEAD_QUEUE, EVENTS_TOPIC, MAX_NAME_BYTES, SNOOPER_TOPIC};
pub use clock::{Millis, Now, millis};
pub use engine::Engine;
pub use interface::*;
pub use report::*;

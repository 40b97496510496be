//! The time, as the driver reads it.

use std::time::Duration;

/// Milliseconds on one of the two clocks of [`Now`].
pub type Millis = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since the Unix epoch. Expiry and delivery times are stated on this clock.
    pub wall: Millis,
    /// Since any fixed moment. Time-outs and the lease use it, because it never jumps.
    pub steady: Millis,
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(u128::from(u64::MAX / 4)) as Millis
}

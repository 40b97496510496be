//! Decoding numbers from the store or another broker, within what a broker can have written.
//!
//! A checksum proves only that a row is as it was written. These bounds keep a wrong one from
//! overflowing a sum or driving a loop, and make it count as damage.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Twice what the largest `maxMessageSize` needs, which leaves room for a dead letter's notes.
const MAX_MESSAGE_BYTES: u64 = 4 << 30;
pub(crate) const MAX_CHUNKS: u32 = (MAX_MESSAGE_BYTES / crate::protocol::CHUNK_BYTES as u64) as u32;

fn at_most<'de, T: Deserialize<'de> + PartialOrd, D: Deserializer<'de>>(
    limit: T,
    from: D,
) -> Result<T, D::Error> {
    let number = T::deserialize(from)?;
    (number <= limit)
        .then_some(number)
        .ok_or_else(|| D::Error::custom("a number is out of range"))
}

pub(crate) fn chunks<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    at_most(MAX_CHUNKS, from)
}

pub(crate) fn message_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    at_most(MAX_MESSAGE_BYTES, from)
}

/// A count or a time, to which more will be added.
pub(crate) fn growing<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    at_most(u64::MAX / 2, from)
}

#[cfg(test)]
mod tests {
    use crate::protocol::Tail;
    use crate::writer::{decode, encode};

    #[test]
    fn the_largest_message_decodes_and_an_impossible_one_does_not() {
        let read = |chunks: u32, bytes: u64| decode::<Tail>(&encode(&(chunks, bytes)));
        assert!(read(8192, 2 << 30).is_some());
        assert_eq!(read(u32::MAX, 1), None);
        assert_eq!(read(1, u64::MAX), None);
    }
}

//! How both stores write keys and checksums, and fill pages.

use bytes::{Buf, BufMut, Bytes};
use waypost_rows::{DestinationId, Key, Kind, Page, Row};

pub(crate) const KEY_BYTES: usize = 25;

/// Sorts as the key does.
pub(crate) fn encode_key(key: Key) -> [u8; KEY_BYTES] {
    let mut bytes = [0; KEY_BYTES];
    let mut rest = &mut bytes[..];
    rest.put_u64(key.destination.0);
    rest.put_u8(key.kind.0);
    rest.put_u64(key.major);
    rest.put_u64(key.minor);
    bytes
}

pub(crate) fn decode_key(mut bytes: &[u8]) -> Option<Key> {
    (bytes.len() == KEY_BYTES).then(|| Key {
        destination: DestinationId(bytes.get_u64()),
        kind: Kind(bytes.get_u8()),
        major: bytes.get_u64(),
        minor: bytes.get_u64(),
    })
}

/// Covers the key too, so that a sound value in the wrong place counts as damaged.
pub(crate) fn checksum(key: Key, value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&encode_key(key));
    hasher.update(value);
    hasher.finalize()
}

/// The first and last key that a destination can have.
pub(crate) fn all_keys(destination: DestinationId) -> (Key, Key) {
    (
        Key::first(destination, Kind(0)),
        Key::last(destination, Kind(u8::MAX)),
    )
}

/// Adds a row to a page, or with `None` reports it damaged. Answers with the room it takes.
pub(crate) fn add_to_page(page: &mut Page, key: Key, value: Option<Bytes>) -> usize {
    let room = Page::ROW_OVERHEAD_BYTES + value.as_ref().map_or(0, Bytes::len);
    match value {
        Some(value) => page.rows.push(Row { key, value }),
        None => page.damaged.push(key),
    }
    room
}

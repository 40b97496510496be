//! Cuts a stream of bytes into frames (2.3), and wraps bodies in them.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// What each end sends first, when no security layer is, or remains, to be negotiated.
pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
/// What each end sends first to negotiate SASL.
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";

pub(crate) const HEADER_BYTES: usize = 8;
pub(crate) const AMQP: u8 = 0;
pub(crate) const SASL: u8 = 1;
/// Of a frame that has not all arrived, at most this is reserved on its own word.
const RESERVE_BYTES: usize = 128 * 1024;

/// Appends a frame header whose size [`finish`] fills in. Returns its position.
#[inline]
pub(crate) fn begin(out: &mut Vec<u8>, kind: u8, channel: u16) -> usize {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    out.len() - HEADER_BYTES
}

/// Sets a frame's size: what is in `out`, and `more_bytes` that will follow.
#[inline]
pub(crate) fn finish(out: &mut [u8], start: usize, more_bytes: usize) {
    let size = (out.len() - start + more_bytes) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

pub(crate) fn write(out: &mut Vec<u8>, kind: u8, channel: u16, body: impl FnOnce(&mut Vec<u8>)) {
    let start = begin(out, kind, channel);
    body(out);
    finish(out, start, 0);
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FramingError {
    #[error("a frame of {size} bytes is larger than the limit of {limit}")]
    TooLarge { size: usize, limit: u32 },
    #[error("a frame's header is malformed")]
    Malformed,
    #[error("a frame of type {0} is not expected here")]
    WrongType(u8),
}

/// Bytes that have been read and not yet used.
#[derive(Debug, Default)]
pub(crate) struct Input {
    current: Bytes,
    later: VecDeque<Bytes>,
    /// The start of something that straddles reads.
    partial: Vec<u8>,
    length: usize,
}

impl Input {
    pub(crate) fn push(&mut self, bytes: Bytes) {
        self.length += bytes.len();
        if self.current.is_empty() && self.later.is_empty() {
            self.current = bytes;
        } else if !bytes.is_empty() {
            self.later.push_back(bytes);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Moves bytes into `partial` until it holds `length`. Says whether it does.
    fn gather(&mut self, length: usize) -> bool {
        self.partial
            .reserve(length.min(RESERVE_BYTES).saturating_sub(self.partial.len()));
        while self.partial.len() < length {
            if self.current.is_empty() {
                // Also lets go of the read buffer, which an empty slice would pin.
                self.current = self.later.pop_front().unwrap_or_default();
                if self.current.is_empty() {
                    return false;
                }
            }
            let count = self.current.len().min(length - self.partial.len());
            self.partial.extend_from_slice(&self.current[..count]);
            self.current.advance(count);
        }
        true
    }

    /// The next eight bytes: a protocol header or a frame header.
    #[inline]
    pub(crate) fn peek_header(&mut self) -> Option<[u8; HEADER_BYTES]> {
        if self.partial.is_empty() {
            if self.current.is_empty() {
                self.current = self.later.pop_front().unwrap_or_default();
            }
            match self.current.first_chunk() {
                Some(header) => return Some(*header),
                None if self.current.is_empty() => return None,
                None => {}
            }
        }
        self.gather(HEADER_BYTES);
        self.partial.first_chunk().copied()
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Option<Bytes> {
        let bytes = if self.partial.is_empty() && self.current.len() >= length {
            self.current.split_to(length)
        } else if self.gather(length) {
            std::mem::take(&mut self.partial).into()
        } else {
            return None;
        };
        self.length -= length;
        Some(bytes)
    }

    /// The channel and body of the next frame, once all of it is here.
    #[inline]
    pub(crate) fn frame(
        &mut self,
        kind: u8,
        limit: u32,
    ) -> Result<Option<(u16, Bytes)>, FramingError> {
        let Some([a, b, c, d, words, actual_kind, high, low]) = self.peek_header() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([a, b, c, d]) as usize;
        let body_offset = usize::from(words) * 4;
        if size > limit as usize {
            return Err(FramingError::TooLarge { size, limit });
        } else if body_offset < HEADER_BYTES || body_offset > size {
            return Err(FramingError::Malformed);
        } else if actual_kind != kind {
            return Err(FramingError::WrongType(actual_kind));
        }
        Ok(self.take(size).map(|mut body| {
            body.advance(body_offset);
            (u16::from_be_bytes([high, low]), body)
        }))
    }

    pub(crate) fn into_rest(mut self) -> Bytes {
        self.take(self.length).unwrap_or_default()
    }
}

//! Gathers frames for one vectored write.

use bytes::Bytes;

use crate::{DeliveryState, Disposition, Role, frame};

/// Below this, copying a payload is cheaper than two more entries in a vectored write.
const COPY_BELOW_BYTES: usize = 4096;
/// What a held disposition counts for until it is encoded.
const DISPOSITION_BYTES: usize = 32;
const MAX_RESERVE_BYTES: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(super) struct Output {
    buffer: Vec<u8>,
    /// Payloads that were not copied, each with its place in `buffer`.
    shared: Vec<(usize, Bytes)>,
    shared_bytes: usize,
    /// The latest disposition, while the next one might still extend it.
    held: Option<(u16, Disposition)>,
    /// The size of the last buffer. An idle connection holds none, and a busy one need not regrow it.
    usual_bytes: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.buffer.len() + self.shared_bytes + self.held.as_ref().map_or(0, |_| DISPOSITION_BYTES)
    }

    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.capacity() == 0 {
            self.buffer
                .reserve(self.usual_bytes.clamp(64, MAX_RESERVE_BYTES));
        }
        &mut self.buffer
    }

    pub fn frame(&mut self, channel: u16, body: impl FnOnce(&mut Vec<u8>)) {
        self.release_disposition();
        frame::write(self.buffer(), frame::AMQP, channel, body);
    }

    /// A plain acceptance may wait behind transfers, so that it can go on growing. Other states
    /// may not: a transactional one has to arrive before the discharge.
    #[inline]
    pub fn before_transfer(&mut self) {
        if let Some((_, held)) = &self.held
            && !matches!(
                held.state,
                Some(DeliveryState::Outcome(crate::Outcome::Accepted))
            )
        {
            self.release_disposition();
        }
    }

    #[inline]
    pub fn payload(&mut self, source: &Bytes, range: std::ops::Range<usize>) {
        if range.len() < COPY_BELOW_BYTES {
            self.buffer.extend_from_slice(&source[range]);
        } else {
            self.shared_bytes += range.len();
            self.shared.push((self.buffer.len(), source.slice(range)));
        }
    }

    #[inline]
    pub fn disposition(
        &mut self,
        channel: u16,
        role: Role,
        (first, last): (u32, u32),
        settled: bool,
        state: Option<&DeliveryState>,
    ) {
        if let Some((held_channel, held)) = &mut self.held
            // A range never spans the wrap, because some peers loop from first to last.
            && held.last.unwrap_or(held.first).checked_add(1) == Some(first)
            && (*held_channel, held.role, held.settled) == (channel, role, settled)
            && held.state.as_ref() == state
        {
            held.last = Some(last);
            return;
        }
        self.release_disposition();
        let (last, state) = ((last != first).then_some(last), state.cloned());
        self.held = Some((
            channel,
            Disposition {
                role,
                first,
                last,
                settled,
                state,
            },
        ));
    }

    fn release_disposition(&mut self) {
        if let Some((channel, held)) = self.held.take() {
            frame::write(self.buffer(), frame::AMQP, channel, |out| held.encode(out));
        }
    }

    pub fn take(&mut self, into: &mut impl Extend<Bytes>) {
        self.release_disposition();
        self.usual_bytes = self.buffer.len();
        let mut buffer = Bytes::from(std::mem::take(&mut self.buffer));
        let mut taken = 0;
        for (position, payload) in std::mem::take(&mut self.shared) {
            into.extend([buffer.split_to(position - taken), payload]);
            taken = position;
        }
        into.extend((!buffer.is_empty()).then_some(buffer));
        self.shared_bytes = 0;
    }
}

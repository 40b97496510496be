//! One AMQP connection's bytes and timers, for clients and other brokers alike.

use waypost_wire::Connection;

use crate::context::Context;
use crate::{ConnectionId, Effect, Millis};

pub(crate) struct Socket {
    pub id: ConnectionId,
    pub wire: Connection,
    /// Given to the driver and not yet written.
    unwritten_bytes: usize,
    timer: Option<Millis>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

impl Socket {
    pub fn new(id: ConnectionId, config: waypost_wire::Config, cx: &Context) -> Self {
        Self {
            id,
            wire: Connection::new(config, cx.now.steady),
            unwritten_bytes: 0,
            timer: None,
            sent_bytes: 0,
            received_bytes: 0,
        }
    }

    pub fn feed(&mut self, bytes: bytes::Bytes, cx: &Context) {
        self.received_bytes += bytes.len() as u64;
        self.wire.feed(bytes, cx.now.steady);
    }

    pub fn written(&mut self, bytes: usize) {
        self.unwritten_bytes = self.unwritten_bytes.saturating_sub(bytes);
    }

    pub fn backlog_bytes(&self) -> usize {
        self.unwritten_bytes + self.wire.pending_bytes()
    }

    pub fn tick(&mut self, cx: &Context) {
        self.timer = None;
        self.wire.tick(cx.now.steady);
    }

    /// Hands the driver what is to be written, and sets the timer.
    pub fn flush(&mut self, cx: &mut Context) {
        if self.wire.pending_bytes() > 0 {
            let mut buffers = Vec::new();
            self.wire.take_output(&mut buffers);
            let bytes = buffers.iter().map(bytes::Bytes::len).sum::<usize>();
            self.unwritten_bytes += bytes;
            self.sent_bytes += bytes as u64;
            cx.effects.push(Effect::Write {
                connection: self.id,
                buffers,
            });
        }
        if let Some(due) = self
            .wire
            .deadline()
            .filter(|due| self.timer.is_none_or(|set| *due < set))
        {
            self.timer
                .replace(due)
                .into_iter()
                .for_each(|later| _ = cx.socket_timers.remove(&(later, self.id)));
            cx.socket_timers.insert((due, self.id));
        }
    }

    pub fn close(mut self, cx: &mut Context) {
        self.flush(cx);
        self.timer
            .into_iter()
            .for_each(|due| _ = cx.socket_timers.remove(&(due, self.id)));
        cx.effects.push(Effect::Close(self.id));
    }
}

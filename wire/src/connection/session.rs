//! A session's windows (2.5.6), and the frames that wait for the peer's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;

use super::LinkId;
use super::output::Output;
use crate::{Begin, Flow, Performative, Transfer, frame};

/// Link credit is our only back-pressure, so our windows are as wide as peers can count.
const WINDOW: u32 = i32::MAX as u32;
/// What a waiting frame counts for, besides its payload.
const WAITING_OVERHEAD_BYTES: usize = size_of::<Waiting>();

#[derive(Debug)]
pub(super) enum Waiting {
    /// What is left of a transfer: the payload is the two parts together.
    Transfer(Transfer, Bytes, Bytes),
    /// Its session fields are filled in when it leaves.
    Flow(Flow),
    Other(Performative),
    /// The handle is free once the frames that name it have left.
    FreeHandle(u32),
}

impl Waiting {
    fn size(&self) -> usize {
        match self {
            Self::Transfer(_, head, body) => WAITING_OVERHEAD_BYTES + head.len() + body.len(),
            _ => WAITING_OVERHEAD_BYTES,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Session {
    pub channel: u16,
    pub peer_began: bool,
    pub end_sent: bool,
    pub end_received: bool,
    pub links: BTreeSet<LinkId>,
    pub by_peer_handle: BTreeMap<u32, LinkId>,
    /// Links that we attached and the peer has not yet answered, oldest first.
    pub unanswered: VecDeque<LinkId>,
    pub next_delivery_id: u32,
    peer_handle_max: u32,
    next_handle: u32,
    free_handles: Vec<u32>,
    next_incoming_id: u32,
    received_since_flow: u32,
    next_outgoing_id: u32,
    peer_window: u32,
    waiting: VecDeque<Waiting>,
    pub waiting_bytes: usize,
    /// How many frames have ever left `waiting`.
    released: u64,
}

impl Session {
    pub fn new(channel: u16) -> Self {
        Self {
            channel,
            peer_handle_max: u32::MAX,
            ..Self::default()
        }
    }

    pub fn send_begin(&self, remote_channel: Option<u16>, output: &mut Output) {
        let begin = Begin {
            remote_channel,
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: u32::MAX,
        };
        output.frame(self.channel, |out| begin.encode(out));
    }

    pub fn on_begin(&mut self, begin: &Begin) {
        self.peer_began = true;
        self.next_incoming_id = begin.next_outgoing_id;
        self.peer_window = begin.incoming_window;
        self.peer_handle_max = begin.handle_max;
    }

    pub fn on_flow(&mut self, flow: &Flow) {
        let in_flight = self
            .next_outgoing_id
            .wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        // A peer that expects more than we sent has miscounted; waiting would not cure that.
        let in_flight = in_flight.cast_signed().max(0).cast_unsigned();
        self.peer_window = flow.incoming_window.saturating_sub(in_flight);
    }

    #[inline]
    pub fn on_transfer(&mut self, output: &mut Output) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.received_since_flow += 1;
        if self.received_since_flow > WINDOW / 2 {
            self.send_flow(Flow::default(), output);
        }
    }

    pub fn take_handle(&mut self) -> Option<u32> {
        self.free_handles.pop().or_else(|| {
            let handle = Some(self.next_handle).filter(|next| *next <= self.peer_handle_max)?;
            self.next_handle += 1;
            Some(handle)
        })
    }

    pub fn send_flow(&mut self, mut flow: Flow, output: &mut Output) {
        flow.next_incoming_id = self.peer_began.then_some(self.next_incoming_id);
        flow.incoming_window = WINDOW;
        flow.next_outgoing_id = self.next_outgoing_id;
        flow.outgoing_window = WINDOW;
        self.received_since_flow = 0;
        output.frame(self.channel, |out| flow.encode(out));
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// A mark for the end of the waiting line as it is now.
    #[inline]
    pub fn line_end(&self) -> u64 {
        self.released + self.waiting.len() as u64
    }

    pub fn has_passed(&self, mark: u64) -> bool {
        self.released >= mark
    }

    /// Sends a frame now, unless something before `mark` still waits: then it joins the line,
    /// and the mark moves behind it.
    pub fn send_after(&mut self, mark: &mut u64, frame: Waiting, output: &mut Output) {
        if self.has_passed(*mark) {
            self.emit(frame, u32::MAX, output);
        } else {
            self.wait(frame);
            *mark = self.line_end();
        }
    }

    fn wait(&mut self, frame: Waiting) {
        self.waiting_bytes += frame.size();
        self.waiting.push_back(frame);
    }

    #[inline]
    pub fn send_transfer(
        &mut self,
        mut transfer: Transfer,
        (head, body): (&[u8], &Bytes),
        frame_limit: u32,
        output: &mut Output,
    ) {
        let sent = match self.is_blocked() {
            true => Some((0, 0)),
            false => self.write_transfer(&mut transfer, head, body, frame_limit, output),
        };
        if let Some((head_sent, body_sent)) = sent {
            let head = Bytes::copy_from_slice(&head[head_sent..]);
            self.wait(Waiting::Transfer(transfer, head, body.slice(body_sent..)));
        }
    }

    /// Writes as many frames as the window allows. If some remain, says how much of each part
    /// has gone, and leaves `transfer` fit to continue.
    #[inline]
    fn write_transfer(
        &mut self,
        transfer: &mut Transfer,
        head: &[u8],
        body: &Bytes,
        frame_limit: u32,
        output: &mut Output,
    ) -> Option<(usize, usize)> {
        let (mut head_sent, mut body_sent) = (0, 0);
        output.before_transfer();
        while self.peer_window > 0 {
            self.peer_window -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
            let out = output.buffer();
            let start = frame::begin(out, frame::AMQP, self.channel);
            transfer.encode(out);
            let room = |out: &[u8]| {
                (frame_limit as usize)
                    .saturating_sub(out.len() - start)
                    .max(1)
            };
            let last = head.len() - head_sent + body.len() - body_sent <= room(out);
            if !last && !transfer.more {
                out.truncate(start + frame::HEADER_BYTES);
                Transfer {
                    more: true,
                    ..transfer.clone()
                }
                .encode(out);
            }
            let room = room(out);
            let head_part = room.min(head.len() - head_sent);
            let body_part = (room - head_part).min(body.len() - body_sent);
            out.extend_from_slice(&head[head_sent..head_sent + head_part]);
            frame::finish(out, start, body_part);
            output.payload(body, body_sent..body_sent + body_part);
            if last {
                return None;
            }
            head_sent += head_part;
            body_sent += body_part;
        }
        Some((head_sent, body_sent))
    }

    /// Sends a frame, or returns what the window left of it.
    fn emit(&mut self, frame: Waiting, frame_limit: u32, output: &mut Output) -> Option<Waiting> {
        match frame {
            Waiting::Transfer(mut transfer, head, body) => {
                let (head_sent, body_sent) =
                    self.write_transfer(&mut transfer, &head, &body, frame_limit, output)?;
                let (head, body) = (head.slice(head_sent..), body.slice(body_sent..));
                return Some(Waiting::Transfer(transfer, head, body));
            }
            Waiting::Flow(flow) => self.send_flow(flow, output),
            Waiting::Other(other) => output.frame(self.channel, |out| other.encode(out)),
            Waiting::FreeHandle(handle) => self.free_handles.push(handle),
        }
        None
    }

    /// Sends what the window now allows. Says whether that emptied the line.
    pub fn release_waiting(&mut self, frame_limit: u32, output: &mut Output) -> bool {
        if !self.is_blocked() {
            return false;
        }
        while let Some(frame) = self.waiting.pop_front() {
            self.waiting_bytes -= frame.size();
            if let Some(rest) = self.emit(frame, frame_limit, output) {
                self.waiting_bytes += rest.size();
                self.waiting.push_front(rest);
                return false;
            }
            self.released += 1;
        }
        self.waiting = VecDeque::new();
        true
    }

    pub fn discard_waiting(&mut self) {
        self.released = self.line_end();
        self.waiting = VecDeque::new();
        self.waiting_bytes = 0;
    }
}

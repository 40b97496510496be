//! The nine kinds of frame body (2.7).

use crate::codec::{FieldReader, Result};
use crate::{
    AmqpError, DecodeError, DeliveryState, Fields, Reader, ShortBytes, Source, Target, TargetKind,
    Value, descriptor,
};

choice! {
    /// Which end of a link.
    pub enum Role: bool as bool {
        /// The end that sends messages.
        #[default]
        Sender = false,
        /// The end that grants credit.
        Receiver = true,
    }
}

impl Role {
    /// The other end.
    #[must_use]
    pub fn opposite(self) -> Self {
        match self {
            Self::Sender => Self::Receiver,
            Self::Receiver => Self::Sender,
        }
    }
}

choice! {
    /// Whether the sender settles deliveries as it sends them.
    pub enum SenderSettleMode: u8 as u8 {
        /// Never.
        Unsettled = 0,
        /// Always.
        Settled = 1,
        /// As it likes.
        #[default]
        Mixed = 2,
    }
}

choice! {
    /// Which end settles first.
    pub enum ReceiverSettleMode: u8 as u8 {
        /// The receiver.
        #[default]
        First = 0,
        /// The sender, once it has seen the receiver's outcome.
        Second = 1,
    }
}

composite! {
    /// Opens a connection.
    pub struct Open = descriptor::OPEN {
        /// Who is speaking; JMS's client id.
        container_id: String,
        /// The virtual host wanted.
        hostname: Option<String> = None,
        /// The largest frame that the speaker takes, in bytes.
        max_frame_size: u32 = u32::MAX,
        /// The highest channel that the speaker takes.
        channel_max: u16 = u16::MAX,
        /// The speaker wants a frame at least this often, in milliseconds.
        idle_time_out: Option<u32> = None,
        /// Languages that the speaker writes.
        outgoing_locales: Vec<String> = Vec::new(),
        /// Languages that the speaker reads.
        incoming_locales: Vec<String> = Vec::new(),
        /// Extensions that the speaker supports.
        offered_capabilities: Vec<String> = Vec::new(),
        /// Extensions that the speaker would use.
        desired_capabilities: Vec<String> = Vec::new(),
        /// Anything else.
        properties: Fields = Fields::new(),
    }
}

composite! {
    /// Begins a session.
    pub struct Begin = descriptor::BEGIN {
        /// In an answer, the channel of the begin that it answers.
        remote_channel: Option<u16> = None,
        /// The number of the speaker's first transfer frame.
        next_outgoing_id: u32,
        /// How many transfer frames the speaker takes.
        incoming_window: u32,
        /// How many transfer frames the speaker might send.
        outgoing_window: u32,
        /// The highest link handle that the speaker takes.
        handle_max: u32 = u32::MAX,
    }
}

composite! {
    /// Attaches a link.
    pub struct Attach = descriptor::ATTACH {
        /// The link's name.
        name: String,
        /// The speaker's number for the link.
        handle: u32,
        /// The speaker's role.
        role: Role,
        /// Whether deliveries are sent settled.
        snd_settle_mode: SenderSettleMode = SenderSettleMode::Mixed,
        /// Which end settles first.
        rcv_settle_mode: ReceiverSettleMode = ReceiverSettleMode::First,
        /// Where messages come from. A sender's answer without one is a refusal.
        source: Option<Source> = None,
        /// Where messages go. A receiver's answer without one is a refusal.
        target: Option<TargetKind> = None,
        /// Deliveries to resume, which [`crate::Connection`] never does.
        unsettled: Option<Value> = None,
        /// `unsettled` did not fit the frame.
        incomplete_unsettled: bool = false,
        /// Where a sender's delivery count starts.
        initial_delivery_count: Option<u32> = None,
        /// The largest message that the speaker takes, in bytes.
        max_message_size: Option<u64> = None,
        /// Extensions that the speaker supports.
        offered_capabilities: Vec<String> = Vec::new(),
        /// Extensions that the speaker would use.
        desired_capabilities: Vec<String> = Vec::new(),
        /// Anything else.
        properties: Fields = Fields::new(),
    }
}

impl Attach {
    /// The attach of a link that sends to `target`.
    pub fn sender(name: impl Into<String>, target: impl Into<TargetKind>) -> Self {
        Self {
            name: name.into(),
            role: Role::Sender,
            source: Some(Source::default()),
            target: Some(target.into()),
            ..Self::default()
        }
    }

    /// The attach of a link that receives from `source`.
    pub fn receiver(name: impl Into<String>, source: Source) -> Self {
        Self {
            name: name.into(),
            role: Role::Receiver,
            source: Some(source),
            target: Some(Target::default().into()),
            ..Self::default()
        }
    }

    /// The plain answer to this attach: the other role, with the same termini and settle modes.
    #[must_use]
    pub fn answer(&self) -> Self {
        Self {
            name: self.name.clone(),
            role: self.role.opposite(),
            snd_settle_mode: self.snd_settle_mode,
            rcv_settle_mode: self.rcv_settle_mode,
            source: self.source.clone(),
            target: self.target.clone(),
            ..Self::default()
        }
    }

    /// The target, unless it is absent or a coordinator.
    pub fn node_target(&self) -> Option<&Target> {
        match &self.target {
            Some(TargetKind::Node(target)) => Some(target),
            _ => None,
        }
    }

    /// Whether this answer lacks the speaker's own terminus, so that a detach will follow.
    pub fn is_refusal(&self) -> bool {
        match self.role {
            Role::Sender => self.source.is_none(),
            Role::Receiver => self.target.is_none(),
        }
    }
}

composite! {
    /// Updates a session's windows, and perhaps a link's credit.
    pub struct Flow = descriptor::FLOW {
        /// The transfer frame that the speaker expects next.
        next_incoming_id: Option<u32> = None,
        /// How many transfer frames from that one on the speaker takes.
        incoming_window: u32,
        /// The speaker's next transfer frame.
        next_outgoing_id: u32,
        /// How many transfer frames the speaker might send.
        outgoing_window: u32,
        /// The link, if this is about one.
        handle: Option<u32> = None,
        /// The link's delivery count as the speaker knows it.
        delivery_count: Option<u32> = None,
        /// How many deliveries beyond that count may be sent.
        link_credit: Option<u32> = None,
        /// How many messages the sender has waiting.
        available: Option<u32> = None,
        /// The sender is to use its credit up at once.
        drain: bool = false,
        /// The speaker wants a flow in return.
        echo: bool = false,
        /// Anything else.
        properties: Fields = Fields::new(),
    }
}

composite! {
    /// Carries a message, or a part of one.
    pub struct Transfer = descriptor::TRANSFER {
        /// The link.
        handle: u32,
        /// The delivery's number in its session; optional after its first frame.
        delivery_id: Option<u32> = None,
        /// The delivery's name on its link; optional after its first frame.
        delivery_tag: Option<ShortBytes> = None,
        /// Zero for an ordinary message.
        message_format: Option<u32> = None,
        /// The sender wants no answer.
        settled: Option<bool> = None,
        /// More frames of this delivery follow.
        more: bool = false,
        /// Overrides the link's mode for this delivery.
        rcv_settle_mode: Option<ReceiverSettleMode> = None,
        /// The sender's state, such as its transaction.
        state: Option<DeliveryState> = None,
        /// The delivery is resumed from an earlier link.
        resume: bool = false,
        /// The delivery is to be discarded.
        aborted: bool = false,
    }
}

composite! {
    /// Tells the state of a range of deliveries.
    pub struct Disposition = descriptor::DISPOSITION {
        /// The speaker's role in them.
        role: Role,
        /// The first delivery.
        first: u32,
        /// The last delivery, if not the first.
        last: Option<u32> = None,
        /// The speaker has forgotten them.
        settled: bool = false,
        /// Their state.
        state: Option<DeliveryState> = None,
    }
}

composite! {
    /// Detaches a link.
    pub struct Detach = descriptor::DETACH {
        /// The link.
        handle: u32,
        /// Its termini go too.
        closed: bool = false,
        /// Why.
        error: Option<AmqpError> = None,
    }
}

composite! {
    /// Ends a session.
    pub struct End = descriptor::END {
        /// Why.
        error: Option<AmqpError> = None,
    }
}

composite! {
    /// Closes a connection.
    pub struct Close = descriptor::CLOSE {
        /// Why.
        error: Option<AmqpError> = None,
    }
}

/// The body of an AMQP frame, apart from a transfer's payload.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Performative {
    Open(Box<Open>),
    Begin(Begin),
    Attach(Box<Attach>),
    Flow(Flow),
    Transfer(Transfer),
    Disposition(Disposition),
    Detach(Detach),
    End(End),
    Close(Close),
}

impl Performative {
    /// Decodes the start of a frame's body. Also returns the payload that follows.
    #[inline]
    pub fn decode(body: &[u8]) -> Result<(Self, &[u8])> {
        let mut reader = Reader::new(body);
        let code = reader.descriptor()?.code();
        let fields = FieldReader::new(reader.read()?)?;
        let performative = match code {
            Some(descriptor::TRANSFER) => Self::Transfer(Transfer::from_fields(fields)?),
            Some(descriptor::DISPOSITION) => Self::Disposition(Disposition::from_fields(fields)?),
            Some(descriptor::FLOW) => Self::Flow(Flow::from_fields(fields)?),
            _ => Self::decode_rarer(code, fields)?,
        };
        Ok((performative, reader.rest()))
    }

    #[inline(never)]
    fn decode_rarer(code: Option<u64>, fields: FieldReader<'_>) -> Result<Self> {
        Ok(match code {
            Some(descriptor::OPEN) => Self::Open(Box::new(Open::from_fields(fields)?)),
            Some(descriptor::BEGIN) => Self::Begin(Begin::from_fields(fields)?),
            Some(descriptor::ATTACH) => Self::Attach(Box::new(Attach::from_fields(fields)?)),
            Some(descriptor::DETACH) => Self::Detach(Detach::from_fields(fields)?),
            Some(descriptor::END) => Self::End(End::from_fields(fields)?),
            Some(descriptor::CLOSE) => Self::Close(Close::from_fields(fields)?),
            _ => return Err(DecodeError::Expected("a performative")),
        })
    }

    /// Appends the encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Open(open) => open.encode(out),
            Self::Begin(begin) => begin.encode(out),
            Self::Attach(attach) => attach.encode(out),
            Self::Flow(flow) => flow.encode(out),
            Self::Transfer(transfer) => transfer.encode(out),
            Self::Disposition(disposition) => disposition.encode(out),
            Self::Detach(detach) => detach.encode(out),
            Self::End(end) => end.encode(out),
            Self::Close(close) => close.encode(out),
        }
    }

    /// Appends a whole frame, for tools and tests that speak without a [`crate::Connection`].
    pub fn encode_frame(&self, channel: u16, payload: &[u8], out: &mut Vec<u8>) {
        crate::frame::write(out, crate::frame::AMQP, channel, |out| {
            self.encode(out);
            out.extend_from_slice(payload);
        });
    }
}

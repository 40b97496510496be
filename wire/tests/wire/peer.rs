//! A scripted peer, and the connection that it talks to.

use std::collections::VecDeque;

use bytes::Bytes;
use waypost_wire::*;

pub struct Peer {
    pub ours: Connection,
    pub session: SessionId,
    frames: VecDeque<(Performative, Vec<u8>)>,
}

/// The next frame or event, which must match the pattern.
macro_rules! must_match {
    ($value:expr, $pattern:pat $(if $guard:expr)? $(=> $result:expr)?) => {
        match $value {
            $pattern $(if $guard)? => { $($result)? }
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use must_match;

pub fn frame(channel: u16, performative: Performative, payload: &[u8]) -> Bytes {
    let mut bytes = Vec::new();
    performative.encode_frame(channel, payload, &mut bytes);
    bytes.into()
}

pub fn output(connection: &mut Connection) -> Vec<u8> {
    let mut pieces = Vec::new();
    connection.take_output(&mut pieces);
    assert!(pieces.iter().all(|piece| !piece.is_empty()));
    pieces.concat()
}

pub fn frames_in(mut bytes: &[u8]) -> Vec<(Performative, Vec<u8>)> {
    bytes = bytes.strip_prefix(&AMQP_HEADER).unwrap_or(bytes);
    let mut frames = Vec::new();
    while let Some(size) = bytes.first_chunk() {
        let (frame, rest) = bytes.split_at(u32::from_be_bytes(*size) as usize);
        let (performative, payload) = Performative::decode(&frame[8..]).unwrap();
        frames.push((performative, payload.to_vec()));
        bytes = rest;
    }
    frames
}

/// A connection that has had the peer's header and open, and has answered.
pub fn opened(config: Config, open: Open) -> Connection {
    let mut connection = Connection::new(config, 0);
    connection.feed(Bytes::from_static(&AMQP_HEADER), 0);
    connection.feed(frame(0, Performative::Open(open.into()), &[]), 0);
    must_match!(connection.next_event(), Some(Event::Open(_)));
    connection.open(Open::default());
    output(&mut connection);
    connection
}

impl Peer {
    pub fn with_open_session() -> Self {
        Self::new(Config::default(), Open::default(), u32::MAX)
    }

    pub fn new(config: Config, open: Open, incoming_window: u32) -> Self {
        let mut ours = opened(config, open);
        ours.feed(
            frame(
                0,
                Performative::Begin(Begin {
                    incoming_window,
                    ..Begin::default()
                }),
                &[],
            ),
            0,
        );
        let session = must_match!(ours.next_event(), Some(Event::Begun(session)) => session);
        output(&mut ours);
        Self {
            ours,
            session,
            frames: VecDeque::new(),
        }
    }

    pub fn send(&mut self, performative: Performative) -> Option<Event> {
        self.ours.feed(frame(0, performative, &[]), 0);
        self.ours.next_event()
    }

    pub fn transfer(&mut self, transfer: Transfer, payload: &[u8]) -> Option<Event> {
        self.ours
            .feed(frame(0, Performative::Transfer(transfer), payload), 0);
        self.ours.next_event()
    }

    /// Asks for a link in which the peer has `role`, without our answering.
    pub fn ask(&mut self, handle: u32, role: Role) -> (LinkId, Attach) {
        let attach = Attach {
            handle,
            role,
            ..Attach::receiver("link", Source::at("orders"))
        };
        must_match!(self.send(Performative::Attach(attach.into())), Some(Event::Attach { link, attach, .. }) => (link, *attach))
    }

    pub fn attach(&mut self, handle: u32, role: Role) -> LinkId {
        let (link, attach) = self.ask(handle, role);
        self.ours.accept(link, attach.answer());
        must_match!(self.next(), Some(Performative::Attach(_)));
        link
    }

    pub fn grant(&mut self, delivery_count: u32, credit: u32, drain: bool) -> Option<Event> {
        self.send(Performative::Flow(Flow {
            incoming_window: u32::MAX,
            handle: Some(0),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            drain,
            ..Flow::default()
        }))
    }

    pub fn next_with_payload(&mut self) -> Option<(Performative, Vec<u8>)> {
        self.frames.extend(frames_in(&output(&mut self.ours)));
        self.frames.pop_front()
    }

    pub fn next(&mut self) -> Option<Performative> {
        self.next_with_payload()
            .map(|(performative, _)| performative)
    }

    pub fn send_ours(&mut self, link: LinkId, body: &'static str) -> Option<u32> {
        self.ours
            .send(link, &SendOptions::default(), &[], &Bytes::from(body))
    }

    /// Checks that the event is a failure, and that the peer is told of it.
    #[track_caller]
    pub fn expect_failure(&mut self, event: Option<Event>, condition: &str) {
        let error = must_match!(event, Some(Event::Failed { error, .. }) => error);
        assert_eq!(error.condition, condition, "{error}");
        assert_eq!(
            std::iter::from_fn(|| self.next()).last(),
            Some(Performative::Close(Close { error: Some(error) }))
        );
        assert!(self.ours.is_finished());
    }
}

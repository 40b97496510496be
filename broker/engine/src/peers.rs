//! Links between brokers. A gateway dials an owner; one AMQP link then carries batches of its
//! requests, and another batches of the owner's events.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use waypost_wire::{
    AmqpError, Attach, Event as WireEvent, Fields, LinkId, Open, Role, SendOptions,
    SenderSettleMode, Source, Target, TransferFrame, Value, condition,
};

use crate::context::{Context, Via};
use crate::gateway::Gateway;
use crate::owner::Owner;
use crate::protocol::{Channel, LINK_VERSION};
use crate::socket::Socket;
use crate::{BrokerId, ConnectionId, LinkReport, millis};

pub(crate) const VERSION_PROPERTY: &str = "waypost:link-version";
const BROKER_PROPERTY: &str = "waypost:broker";
const SERVER_PROPERTY: &str = "waypost:server";
const REFUSAL_PROPERTY: &str = "amqp:connection-establishment-failed";

/// A silent broker is given up after this long, or sooner if `idleTimeout` is shorter.
const SILENCE_MILLIS: u64 = 10_000;
/// Credit only keeps AMQP content; producers' and consumers' own windows bound what is in flight.
const CREDIT: u32 = 1 << 20;
const BATCH_BYTES: usize = 128 << 10;
const MAX_BATCH_BYTES: usize = 256 << 20;
/// The start of a data section with a 32-bit length.
const DATA_SECTION: [u8; 4] = [0x00, 0x53, 0x75, 0xb0];

struct Peer {
    socket: Socket,
    /// Set if this broker dialed, and so is the gateway.
    endpoint: Option<String>,
    broker: BrokerId,
    server: Option<String>,
    sender: Option<LinkId>,
    is_up: bool,
    batch: Vec<u8>,
    partial: BytesMut,
}

#[derive(Default)]
pub(crate) struct Peers {
    peers: BTreeMap<ConnectionId, Peer>,
    /// The last complaint about each endpoint, so that a retry does not repeat it.
    complaints: BTreeMap<String, String>,
}

fn greeting(cx: &Context) -> Open {
    let properties = Fields::new()
        .with(VERSION_PROPERTY, Value::Uint(LINK_VERSION))
        .with(BROKER_PROPERTY, Value::Ulong(cx.config.broker.0))
        .with(SERVER_PROPERTY, &cx.config.server);
    Open {
        container_id: format!("waypost-{}", cx.config.broker),
        properties,
        ..Open::default()
    }
}

impl Peer {
    fn new(socket: Socket, endpoint: Option<String>) -> Self {
        Self {
            socket,
            endpoint,
            broker: BrokerId(0),
            server: None,
            sender: None,
            is_up: false,
            batch: Vec::new(),
            partial: BytesMut::new(),
        }
    }

    fn greeted(&mut self, open: &Open, cx: &Context) -> Result<(), AmqpError> {
        let version = open
            .properties
            .get(VERSION_PROPERTY)
            .and_then(Value::as_u64);
        if version != Some(LINK_VERSION.into()) {
            let theirs = version.map_or("none".into(), |version| version.to_string());
            let text = format!(
                "server {} speaks link version {LINK_VERSION} and the other broker {theirs}; run releases that share a version",
                cx.config.server
            );
            return Err(AmqpError::new(condition::NOT_IMPLEMENTED, text));
        }
        let broker = open
            .properties
            .get(BROKER_PROPERTY)
            .and_then(Value::as_u64)
            .map(BrokerId);
        self.broker = broker
            .filter(|broker| *broker != cx.config.broker)
            .ok_or_else(|| {
                AmqpError::new(
                    condition::INVALID_FIELD,
                    "the other broker is this one, or states no id; check the advertised addresses",
                )
            })?;
        self.server = open
            .properties
            .get(SERVER_PROPERTY)
            .and_then(Value::as_str)
            .map(String::from);
        Ok(())
    }

    fn push(&mut self, channel: Channel, item: &impl Serialize) {
        self.batch = postcard::to_extend(&(channel, item), std::mem::take(&mut self.batch))
            .expect("the engine's own types serialise into a vector");
        if self.batch.len() >= BATCH_BYTES {
            self.send_batch();
        }
    }

    /// Without credit the batch stays, and goes when credit comes.
    fn send_batch(&mut self) {
        let Some(sender) = self
            .sender
            .filter(|sender| !self.batch.is_empty() && self.socket.wire.credit(*sender) > 0)
        else {
            return;
        };
        let head = [DATA_SECTION, (self.batch.len() as u32).to_be_bytes()].concat();
        let options = SendOptions {
            settled: true,
            state: None,
        };
        self.socket.wire.send(
            sender,
            &options,
            &head,
            &Bytes::from(std::mem::take(&mut self.batch)),
        );
    }

    fn receive<T: DeserializeOwned>(
        &mut self,
        frame: TransferFrame,
        mut take: impl FnMut(Channel, T),
    ) -> Result<(), AmqpError> {
        let malformed = || {
            AmqpError::new(
                condition::DECODE_ERROR,
                "a batch between brokers is malformed or too large",
            )
        };
        if self.socket.wire.credit(frame.link) < CREDIT / 2 {
            self.socket.wire.set_credit(frame.link, CREDIT);
        }
        if frame.aborted || self.partial.len() > MAX_BATCH_BYTES {
            return Err(malformed());
        }
        let mut message = frame.payload;
        if frame.more || !self.partial.is_empty() {
            self.partial.extend_from_slice(&message);
            if frame.more {
                return Ok(());
            }
            message = std::mem::take(&mut self.partial).freeze();
        }
        let mut rest = message
            .strip_prefix(&DATA_SECTION)
            .and_then(|rest| rest.get(4..))
            .ok_or_else(malformed)?;
        while !rest.is_empty() {
            let ((channel, item), after) =
                postcard::take_from_bytes(rest).map_err(|_| malformed())?;
            take(channel, item);
            rest = after;
        }
        Ok(())
    }

    fn process(
        &mut self,
        gateway: &mut Gateway,
        owner: &mut Owner,
        cx: &mut Context,
    ) -> Result<(), AmqpError> {
        let via = Via::Link(self.socket.id);
        while let Some(event) = self.socket.wire.next_event() {
            match event {
                // A broker that refuses the link says why in the close that follows.
                WireEvent::Open(open) if open.properties.get(REFUSAL_PROPERTY).is_some() => {}
                WireEvent::Open(open) => self.greeted(&open, cx)?,
                WireEvent::Attach { link, attach, .. } => {
                    self.socket.wire.accept(link, attach.answer());
                    match attach.role {
                        Role::Sender => self.socket.wire.set_credit(link, CREDIT),
                        Role::Receiver => self.sender = Some(link),
                    }
                }
                WireEvent::Flow { link, credit, .. }
                    if self.sender == Some(link) && credit > 0 && !self.is_up =>
                {
                    self.is_up = true;
                    self.endpoint
                        .iter()
                        .for_each(|endpoint| gateway.link_up(endpoint, self.socket.id, cx));
                }
                WireEvent::Transfer(frame) if self.endpoint.is_some() => self
                    .receive(frame, |channel, event| {
                        gateway.handle(via, channel, event, cx)
                    })?,
                WireEvent::Transfer(frame) => {
                    let broker = self.broker;
                    self.receive(frame, |channel, request| {
                        owner.handle(via, broker, channel, request, cx)
                    })?;
                }
                WireEvent::Failed { error, .. } => return Err(error),
                WireEvent::Close { error, .. }
                | WireEvent::End { error, .. }
                | WireEvent::Detach { error, .. } => {
                    return Err(error.unwrap_or_else(|| {
                        AmqpError::new(condition::CONNECTION_FORCED, "it closed the link")
                    }));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Peers {
    pub fn contains(&self, id: ConnectionId) -> bool {
        self.peers.contains_key(&id)
    }

    pub fn socket(&mut self, id: ConnectionId) -> Option<&mut Socket> {
        self.peers.get_mut(&id).map(|peer| &mut peer.socket)
    }

    pub fn dialed(&mut self, id: ConnectionId, endpoint: String, cx: &mut Context) {
        let silence = Some(millis(cx.config.idle_timeout))
            .filter(|idle| *idle > 0)
            .map_or(SILENCE_MILLIS, |idle| idle.min(SILENCE_MILLIS));
        let config = waypost_wire::Config {
            idle_timeout_ms: silence,
            open_timeout_ms: silence,
            ..Default::default()
        };
        let mut peer = Peer::new(Socket::new(id, config, cx), Some(endpoint));
        let wire = &mut peer.socket.wire;
        wire.open(greeting(cx));
        if let Ok(session) = wire.begin() {
            let settled = |attach| Attach {
                snd_settle_mode: SenderSettleMode::Settled,
                ..attach
            };
            if let Ok(events) = wire.attach(
                session,
                settled(Attach::receiver("events", Source::at("events"))),
            ) {
                wire.set_credit(events, CREDIT);
            }
            peer.sender = wire
                .attach(
                    session,
                    settled(Attach::sender("requests", Target::at("requests"))),
                )
                .ok();
        }
        self.peers.insert(id, peer);
    }

    /// Takes over a connection whose `open` says that it is a broker's.
    pub fn adopt(
        &mut self,
        mut socket: Socket,
        open: &Open,
        gateway: &mut Gateway,
        owner: &mut Owner,
        cx: &mut Context,
    ) {
        let id = socket.id;
        socket.wire.shorten_idle_timeout(SILENCE_MILLIS);
        socket.wire.open(greeting(cx));
        let mut peer = Peer::new(socket, None);
        let greeted = peer.greeted(open, cx);
        self.peers.insert(id, peer);
        match greeted {
            Ok(()) => self.process(id, gateway, owner, cx),
            Err(error) => self.drop_peer(id, error, gateway, owner, cx),
        }
    }

    pub fn process(
        &mut self,
        id: ConnectionId,
        gateway: &mut Gateway,
        owner: &mut Owner,
        cx: &mut Context,
    ) {
        if let Some(Err(error)) = self
            .peers
            .get_mut(&id)
            .map(|peer| peer.process(gateway, owner, cx))
        {
            self.drop_peer(id, error, gateway, owner, cx);
        }
    }

    pub fn drop_peer(
        &mut self,
        id: ConnectionId,
        error: AmqpError,
        gateway: &mut Gateway,
        owner: &mut Owner,
        cx: &mut Context,
    ) {
        let Some(mut peer) = self.peers.remove(&id) else {
            return;
        };
        let reason = error
            .description
            .clone()
            .unwrap_or_else(|| error.condition.clone());
        peer.send_batch();
        peer.socket.wire.close(Some(error));
        peer.socket.close(cx);
        match peer.endpoint {
            Some(endpoint) => {
                if self.complaints.len() > 1000 {
                    self.complaints.clear();
                }
                if self
                    .complaints
                    .insert(endpoint.clone(), reason.clone())
                    .as_ref()
                    != Some(&reason)
                    || peer.is_up
                {
                    tracing::warn!("the link to the broker at {endpoint} has ended: {reason}");
                }
                gateway.link_down(&endpoint, &reason, cx);
            }
            None => owner.link_lost(Via::Link(id), cx),
        }
    }

    /// The links that go to this endpoint; or, given none, all.
    pub fn ids(&self, endpoint: Option<&str>) -> Vec<ConnectionId> {
        self.peers
            .iter()
            .filter(|(_, peer)| endpoint.is_none() || peer.endpoint.as_deref() == endpoint)
            .map(|(id, _)| *id)
            .collect()
    }

    pub fn send(&mut self, id: ConnectionId, channel: Channel, item: &impl Serialize) {
        if let Some(peer) = self.peers.get_mut(&id) {
            peer.push(channel, item);
        }
    }

    pub fn flush(&mut self, cx: &mut Context) {
        for peer in self.peers.values_mut() {
            peer.send_batch();
            peer.socket.flush(cx);
        }
    }

    pub fn reports(&self) -> Vec<LinkReport> {
        let report = |peer: &Peer| {
            let Socket {
                sent_bytes,
                received_bytes,
                ..
            } = peer.socket;
            Some(LinkReport {
                endpoint: peer.endpoint.clone()?,
                server: peer.server.clone(),
                sent_bytes,
                received_bytes,
            })
        };
        self.peers
            .values()
            .filter(|peer| peer.is_up)
            .filter_map(report)
            .collect()
    }
}

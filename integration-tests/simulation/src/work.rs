//! What clients do on a connection, and what they write down about it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use waypost_history::{Fate, MessageId, Record};
use waypost_wire::{
    Attach, Connection, Coordinator, DeliveryState, DispositionRange, Durability, Event, LinkId,
    Outcome, Role, SendOptions, SessionId, Source, Target, TargetKind, TransactionRequest,
    TransferFrame, TxnId, Value, condition,
};

use crate::payload;
use crate::scenario::{DEAD, SEND_TIMEOUT_MILLIS};

/// A commit that is answered sooner has been confirmed by every participant.
const CONFIRMED_WITHIN_MILLIS: u64 = 1900;
const MAX_UNANSWERED: usize = 12;

#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub address: String,
    pub subscription: String,
    pub is_durable: bool,
    pub selector: Option<String>,
}

pub(crate) enum Job {
    /// Sends to these in turn, and resends what was unanswered after a reconnect.
    Produce(Vec<&'static str>),
    Consume(Reading),
    /// For each message received, sends one to each of these in the same transaction.
    Move(Reading, Vec<&'static str>),
    CarryDeadLetters(Reading),
}

pub(crate) struct Surroundings<'a> {
    pub wire: &'a mut Connection,
    pub history: &'a mut Vec<Record>,
    pub random: &'a mut Rng,
    pub wall: u64,
    pub steady: u64,
    /// Faults are striking; before and after that, clients send nothing new and fail nothing.
    pub is_stormy: bool,
}

struct Unanswered {
    bytes: Bytes,
    delivery: Option<u32>,
    was_resent: bool,
    record: Record,
    sent_at: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    Declaring(u32),
    Open(TxnId),
    /// With whether a commit was asked for.
    Discharging(TxnId, u32, bool),
    /// The connection went before the answer to a commit.
    Unknown(TxnId),
}

#[derive(Default)]
struct Links {
    session: Option<SessionId>,
    sender: Option<LinkId>,
    receiver: Option<LinkId>,
    control: Option<LinkId>,
    inquiry: Option<LinkId>,
    partial: Vec<u8>,
    /// Received, and not yet dealt with.
    inbox: Vec<(u32, Bytes)>,
}

pub(crate) struct Work {
    pub name: String,
    pub job: Job,
    pub has_attached: bool,
    connections: u64,
    links: Links,
    last_number: u64,
    unanswered: BTreeMap<u64, Unanswered>,
    transaction: Transaction,
    transactions: u64,
    /// The open transaction's sends, and when it asked to commit.
    outputs: Vec<Record>,
    discharged_at: u64,
    dead_letters_seen: BTreeSet<(MessageId, String)>,
}

impl Work {
    pub fn new(name: &str, job: Job) -> Self {
        Self {
            name: name.into(),
            job,
            has_attached: false,
            connections: 0,
            links: Links::default(),
            last_number: 0,
            unanswered: BTreeMap::new(),
            transaction: Transaction::None,
            transactions: 0,
            outputs: Vec::new(),
            discharged_at: 0,
            dead_letters_seen: BTreeSet::new(),
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.unanswered.is_empty()
            && matches!(self.transaction, Transaction::None | Transaction::Open(_))
    }

    fn reading(&self) -> Option<&Reading> {
        match &self.job {
            Job::Produce(_) => None,
            Job::Consume(reading) | Job::Move(reading, _) | Job::CarryDeadLetters(reading) => {
                Some(reading)
            }
        }
    }

    fn transaction_name(&self) -> String {
        format!("{}/{}", self.name, self.transactions)
    }

    pub fn connected(&mut self, wire: &mut Connection) {
        self.connections += 1;
        let Ok(session) = wire.begin() else { return };
        self.links = Links {
            session: Some(session),
            ..Links::default()
        };
        if let (Transaction::Unknown(id), Some(reading)) = (self.transaction, self.reading()) {
            let mut attach = Attach::receiver(
                "inquiry",
                Source::at(if reading.is_durable {
                    "right"
                } else {
                    &reading.address
                }),
            );
            attach.properties.insert("waypost:outcome-of", id.to_vec());
            self.links.inquiry = wire.attach(session, attach).ok();
        }
        if let Some(reading) = self.reading() {
            let durable = if reading.is_durable {
                Durability::UnsettledState
            } else {
                Durability::None
            };
            let mut source = Source {
                durable,
                ..Source::at(&reading.address)
            };
            reading
                .selector
                .iter()
                .for_each(|selector| source.set_selector(selector));
            source.capabilities.extend(
                matches!(self.job, Job::CarryDeadLetters(_)).then(|| "waypost:dead-letters".into()),
            );
            self.links.receiver = wire
                .attach(
                    session,
                    Attach::receiver(reading.subscription.clone(), source),
                )
                .ok();
        }
        if !matches!(self.job, Job::Consume(_)) {
            let target = match &self.job {
                Job::Produce(targets) if targets.len() == 1 => Target::at(targets[0]),
                _ => Target::default(),
            };
            let mut attach = Attach::sender("sender", target);
            attach.properties.insert("waypost:producer", &self.name);
            self.links.sender = wire.attach(session, attach).ok();
        }
        if matches!(self.job, Job::Move(..) | Job::CarryDeadLetters(_)) {
            self.links.control = wire
                .attach(
                    session,
                    Attach::sender("control", TargetKind::Coordinator(Coordinator::default())),
                )
                .ok();
        }
    }

    pub fn disconnected(&mut self, history: &mut Vec<Record>) {
        for unanswered in self.unanswered.values_mut() {
            unanswered.was_resent |= unanswered.delivery.take().is_some();
        }
        match self.transaction {
            Transaction::Discharging(id, _, true) | Transaction::Unknown(id)
                if matches!(self.job, Job::Move(..)) =>
            {
                self.transaction = Transaction::Unknown(id)
            }
            _ => self.end_transaction(Fate::Refused, history),
        }
    }

    fn end_transaction(&mut self, fate: Fate, history: &mut Vec<Record>) {
        history.push(Record::TransactionEnded {
            transaction: self.transaction_name(),
            fate,
        });
        // A participant that has not heard the decision shows these messages later, after newer ones.
        for mut output in self.outputs.drain(..) {
            if let Record::Sent { lane, .. } = &mut output {
                *lane = None;
            }
            history.push(output);
        }
        self.transaction = Transaction::None;
        self.transactions += 1;
    }

    /// Returns whether the connection is still of use.
    pub fn act(&mut self, world: &mut Surroundings<'_>, is_tick: bool) -> bool {
        while let Some(event) = world.wire.next_event() {
            match event {
                Event::Attached { link, attach } if Some(link) == self.links.inquiry => {
                    let Some(committed) = attach
                        .properties
                        .get("waypost:committed")
                        .and_then(Value::as_bool)
                    else {
                        return false;
                    };
                    self.end_transaction(
                        if committed { Fate::Done } else { Fate::Refused },
                        world.history,
                    );
                }
                Event::Attached { attach, .. } => {
                    self.has_attached |= attach.role == Role::Sender && !attach.is_refusal()
                }
                Event::Transfer(frame) => self.receive(frame, world),
                Event::Disposition(range) => self.answered(&range, world),
                Event::Detach { .. }
                | Event::End { .. }
                | Event::Close { .. }
                | Event::Failed { .. } => return false,
                _ => {}
            }
        }
        if is_tick {
            match self.job {
                Job::Produce(_) => self.produce(world),
                Job::Consume(_) => self.consume(world),
                Job::Move(..) | Job::CarryDeadLetters(_) => self.transact(world),
            }
            if let Some(receiver) = self
                .links
                .receiver
                .filter(|link| self.links.inbox.len() < 4 && world.wire.credit(*link) == 0)
            {
                let credit = world.random.u32(1..10);
                if world.is_stormy && world.random.u8(..4) == 0 {
                    world.wire.drain(receiver, credit)
                } else {
                    world.wire.set_credit(receiver, credit)
                }
            }
        }
        true
    }

    fn compose(
        &mut self,
        to: &str,
        transaction: Option<&str>,
        world: &mut Surroundings<'_>,
    ) -> Bytes {
        self.last_number += 1;
        let id = MessageId {
            producer: self.name.clone(),
            number: self.last_number,
        };
        let (bytes, record) = payload::compose(&id, to, transaction, world.wall, world.random);
        self.outputs.extend(transaction.map(|_| record.clone()));
        world.history.push(record);
        bytes
    }

    fn produce(&mut self, world: &mut Surroundings<'_>) {
        let (Job::Produce(targets), Some(sender)) = (&self.job, self.links.sender) else {
            return;
        };
        let to = targets[world.random.usize(..targets.len())];
        if world.is_stormy && self.unanswered.len() < MAX_UNANSWERED && world.random.u8(..4) == 0 {
            let bytes = self.compose(to, None, world);
            self.unanswered.insert(
                self.last_number,
                Unanswered {
                    bytes,
                    delivery: None,
                    was_resent: false,
                    record: world.history[world.history.len() - 1].clone(),
                    sent_at: world.steady,
                },
            );
        }
        for unanswered in self
            .unanswered
            .values_mut()
            .filter(|unanswered| unanswered.delivery.is_none())
        {
            unanswered.delivery =
                world
                    .wire
                    .send(sender, &SendOptions::default(), &[], &unanswered.bytes);
        }
    }

    fn answered(&mut self, range: &DispositionRange, world: &mut Surroundings<'_>) {
        let outcome = range.state.as_ref().and_then(DeliveryState::outcome);
        let error = if let Some(Outcome::Rejected(error)) = outcome {
            error.as_deref()
        } else {
            None
        };
        for (number, mut send) in self.unanswered.extract_if(.., |_, send| {
            send.delivery.is_some_and(|id| range.contains(id))
        }) {
            let is_sure = !send.was_resent
                && error
                    .and_then(|error| error.description.as_ref())
                    .is_some_and(|text| text.contains("was not stored"));
            let fate = match error {
                None => Fate::Done,
                Some(_) if is_sure => Fate::Refused,
                Some(_) => Fate::Unknown,
            };
            // It may have been refused, and the refusal lost with the connection; then later ones came first.
            let may_have_been_refused = world.steady > send.sent_at + SEND_TIMEOUT_MILLIS * 9 / 10
                || send.bytes.len() > 250_000;
            if let (true, Record::Sent { lane, .. }) =
                (send.was_resent && may_have_been_refused, &mut send.record)
            {
                *lane = None;
                world.history.push(send.record);
            }
            world.history.push(Record::SendEnded {
                message: MessageId {
                    producer: self.name.clone(),
                    number,
                },
                fate,
            });
        }
        match (self.transaction, outcome) {
            (Transaction::Declaring(delivery), Some(Outcome::Declared(id)))
                if range.contains(delivery) =>
            {
                self.transaction = Transaction::Open(*id)
            }
            (Transaction::Discharging(_, delivery, commit), _) if range.contains(delivery) => {
                let fate = match error {
                    None if commit => Fate::Done,
                    Some(error) if error.condition == condition::TRANSACTION_ROLLBACK => {
                        Fate::Unknown
                    }
                    _ => Fate::Refused,
                };
                if world.steady < self.discharged_at + CONFIRMED_WITHIN_MILLIS {
                    self.outputs.clear();
                }
                self.end_transaction(fate, world.history);
            }
            _ => {}
        }
    }

    fn receive(&mut self, frame: TransferFrame, world: &mut Surroundings<'_>) {
        self.links.partial.extend_from_slice(&frame.payload);
        if frame.more {
            return;
        }
        let bytes = Bytes::from(std::mem::take(&mut self.links.partial));
        let Some(subscription) = self
            .reading()
            .filter(|_| !frame.aborted)
            .map(|reading| reading.subscription.clone())
        else {
            return;
        };
        match payload::open(&bytes) {
            None => world.history.push(Record::Leftover {
                what: format!("{} received a damaged message", self.name),
            }),
            Some(_) if matches!(self.job, Job::CarryDeadLetters(_)) => {}
            Some(opened) if subscription == DEAD => {
                // Non-durable subscriptions are unnamed and many, and non-persistent letters may repeat.
                let Some(subscription) = opened
                    .died_in
                    .filter(|name| !name.starts_with('#') && opened.is_persistent)
                else {
                    return self.links.inbox.push((frame.delivery_id, bytes));
                };
                if self
                    .dead_letters_seen
                    .insert((opened.id.clone(), subscription.clone()))
                    || !opened.is_redelivered
                {
                    world.history.push(Record::Dead {
                        message: opened.id,
                        subscription,
                    });
                }
            }
            Some(opened) => {
                // A resend after a crash can repeat a non-persistent message, and each link of the
                // ticker is a subscription of its own.
                let redelivered = opened.is_redelivered || !opened.is_persistent;
                if subscription == "ticker" {
                    world.history.push(Record::Released {
                        message: opened.id.clone(),
                        subscription: subscription.clone(),
                    });
                }
                world.history.push(Record::Received {
                    message: opened.id,
                    subscription,
                    link: format!("{}/{}", self.name, self.connections),
                    redelivered,
                });
            }
        }
        self.links.inbox.push((frame.delivery_id, bytes));
    }

    fn note_acknowledgement(
        &self,
        bytes: &Bytes,
        transaction: Option<String>,
        world: &mut Surroundings<'_>,
    ) {
        if let (Some(opened), Some(reading)) = (
            payload::open(bytes).filter(|opened| opened.is_persistent),
            self.reading()
                .filter(|reading| reading.subscription != DEAD),
        ) {
            world.history.push(Record::Acknowledged {
                message: opened.id,
                subscription: reading.subscription.clone(),
                transaction,
            });
        }
    }

    fn consume(&mut self, world: &mut Surroundings<'_>) {
        let Some(session) = self.links.session else {
            return;
        };
        let may_fail = world.is_stormy
            && self
                .reading()
                .is_some_and(|reading| reading.subscription != DEAD);
        while !self.links.inbox.is_empty() && world.random.u8(..4) > 0 {
            let (delivery, bytes) = self
                .links
                .inbox
                .remove(world.random.usize(..self.links.inbox.len()));
            let outcome = match world.random.u8(..20) {
                0 if may_fail => Outcome::Rejected(None),
                1..4 if may_fail => Outcome::Modified {
                    delivery_failed: true,
                    undeliverable_here: false,
                },
                _ => {
                    self.note_acknowledgement(&bytes, None, world);
                    Outcome::Accepted
                }
            };
            world.wire.settle(session, delivery, &outcome.into());
        }
    }

    fn transact(&mut self, world: &mut Surroundings<'_>) {
        let Links {
            session: Some(session),
            sender: Some(sender),
            control: Some(control),
            ..
        } = self.links
        else {
            return;
        };
        let ask = |request: TransactionRequest, wire: &mut Connection| {
            let mut bytes = Vec::new();
            request.encode(&mut bytes);
            wire.send(control, &SendOptions::default(), &bytes, &Bytes::new())
        };
        match self.transaction {
            Transaction::None => {
                self.transaction = ask(TransactionRequest::Declare, world.wire)
                    .map_or(Transaction::None, Transaction::Declaring)
            }
            Transaction::Open(txn_id)
                if !self.links.inbox.is_empty()
                    && world.wire.credit(sender) >= 4
                    && world.wire.credit(control) > 0 =>
            {
                let name = self.transaction_name();
                let options = SendOptions {
                    settled: false,
                    state: Some(DeliveryState::Transactional {
                        txn_id,
                        outcome: None,
                    }),
                };
                for (delivery, bytes) in self
                    .links
                    .inbox
                    .drain(..self.links.inbox.len().min(2))
                    .collect::<Vec<_>>()
                {
                    world.wire.settle(
                        session,
                        delivery,
                        &DeliveryState::Transactional {
                            txn_id,
                            outcome: Some(Outcome::Accepted),
                        },
                    );
                    let outputs = match &self.job {
                        Job::Move(_, targets) => {
                            self.note_acknowledgement(&bytes, Some(name.clone()), world);
                            targets
                                .clone()
                                .into_iter()
                                .map(|to| self.compose(to, Some(&name), world))
                                .collect()
                        }
                        _ => vec![bytes],
                    };
                    outputs
                        .iter()
                        .for_each(|output| _ = world.wire.send(sender, &options, &[], output));
                }
                let fail = world.is_stormy && world.random.u8(..10) == 0;
                if let Some(delivery) =
                    ask(TransactionRequest::Discharge { txn_id, fail }, world.wire)
                {
                    self.transaction = Transaction::Discharging(txn_id, delivery, !fail);
                    self.discharged_at = world.steady;
                }
            }
            _ => {}
        }
    }
}

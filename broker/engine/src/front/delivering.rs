//! Messages to a client, and what it says of them.

use std::collections::VecDeque;

use waypost_wire::{
    Attach, DeliveryState, DispositionRange, LinkId, Outcome, Role, SendOptions, SenderSettleMode,
};

use super::Scope;
use super::client::{Client, Kind, Link, Unsettled};
use crate::gateway::Next;
use crate::protocol::{ConsumerId, FaultKind, Settlement};
use crate::{Address, TransactionPolicy, envelope};

/// No more is taken for a connection while this much waits for its socket.
const BACKLOG_BYTES: usize = 512 << 10;

pub(super) struct Outgoing {
    pub consumer: ConsumerId,
    pub address: Address,
    pub is_durable: bool,
    sends_settled: bool,
    /// Each message is acknowledged as it is written.
    is_at_most_once: bool,
    /// For a delivery that is settled without an outcome.
    default_settlement: Settlement,
    next_order: u64,
    /// Deliveries before this were outstanding at a drain, so releasing them is no failure.
    drained_below: u64,
    /// The delivery of the large message in progress.
    streaming: u32,
    /// Deliveries that we settle once their outcome is synced: the serial, the id and the outcome.
    unconfirmed: VecDeque<(u64, u32, Outcome)>,
    is_backed_up: bool,
}

fn settlement_for(outcome: &Outcome) -> Settlement {
    match outcome {
        Outcome::Accepted => Settlement::Accept,
        Outcome::Rejected(_) => Settlement::Reject,
        Outcome::Modified {
            undeliverable_here: true,
            ..
        } => Settlement::FailHere,
        Outcome::Modified {
            delivery_failed: true,
            ..
        } => Settlement::Fail,
        Outcome::Released | Outcome::Modified { .. } | Outcome::Declared(_) => Settlement::Release,
    }
}

impl Outgoing {
    pub fn new(
        consumer: ConsumerId,
        address: Address,
        answer: &Attach,
        is_durable: bool,
        acknowledges: bool,
    ) -> Self {
        let default_outcome = answer
            .source
            .as_ref()
            .and_then(|source| source.default_outcome.as_ref());
        let sends_settled = answer.snd_settle_mode == SenderSettleMode::Settled;
        Self {
            consumer,
            address,
            is_durable,
            sends_settled,
            is_at_most_once: sends_settled || !acknowledges,
            default_settlement: default_outcome.map_or(Settlement::Fail, settlement_for),
            next_order: 0,
            drained_below: 0,
            streaming: 0,
            unconfirmed: VecDeque::new(),
            is_backed_up: false,
        }
    }
}

impl Client {
    pub(super) fn on_flow(&mut self, id: LinkId, scope: &mut Scope<'_>) {
        self.resume_if_described(id, scope);
        let Some(Link {
            kind: Kind::Outgoing(outgoing),
            answer: None,
            ..
        }) = self.links.get_mut(&id)
        else {
            return;
        };
        let wire = &self.socket.wire;
        if wire.is_draining(id) {
            outgoing.drained_below = outgoing.next_order;
        }
        scope.gateway.set_demand(
            outgoing.consumer,
            wire.credit(id).into(),
            wire.is_draining(id),
            scope.cx,
        );
        self.deliver(id, scope);
    }

    pub(super) fn resume_deliveries(&mut self, scope: &mut Scope<'_>) {
        for id in std::mem::take(&mut self.backed_up) {
            if let Some(Link {
                kind: Kind::Outgoing(outgoing),
                ..
            }) = self.links.get_mut(&id)
            {
                outgoing.is_backed_up = false;
            }
            self.deliver(id, scope);
        }
    }

    pub(super) fn deliver(&mut self, id: LinkId, scope: &mut Scope<'_>) {
        let Some(Link {
            kind: Kind::Outgoing(outgoing),
            answer: None,
            session,
            ..
        }) = self.links.get_mut(&id)
        else {
            return;
        };
        let (consumer, unsettled) = (
            outgoing.consumer,
            &mut self.sessions.entry(*session).or_default().unsettled,
        );
        let options = SendOptions {
            settled: outgoing.sends_settled,
            state: None,
        };
        let is_tracked = !outgoing.is_at_most_once && !scope.gateway.is_browser(consumer);
        loop {
            if self.socket.backlog_bytes() >= BACKLOG_BYTES || self.socket.wire.is_blocked(id) {
                if !std::mem::replace(&mut outgoing.is_backed_up, true) {
                    self.backed_up.push(id);
                }
                break;
            }
            let wire = &mut self.socket.wire;
            let finished = match scope
                .gateway
                .next_for(consumer, wire.credit(id) > 0, scope.cx)
            {
                Next::Message(delivery) => {
                    let (order, has_more) = (delivery.delivered.order, delivery.tail.chunks > 0);
                    let (header, rest) =
                        envelope::with_delivery_count(delivery.head, delivery.count);
                    let Some(delivery_id) = wire.send_part(id, &options, &header, &rest, has_more)
                    else {
                        break;
                    };
                    (outgoing.next_order, outgoing.streaming) = (order + 1, delivery_id);
                    if wire.is_draining(id) {
                        outgoing.drained_below = order + 1;
                    }
                    if is_tracked {
                        unsettled.insert(
                            delivery_id,
                            Unsettled {
                                link: id,
                                consumer,
                                order,
                            },
                        );
                    }
                    (!has_more).then_some(order)
                }
                Next::Chunk {
                    order,
                    bytes,
                    is_last,
                    ..
                } => {
                    wire.send_part(id, &options, &[], &bytes, !is_last);
                    is_last.then_some(order)
                }
                Next::Abort => {
                    wire.abort(id);
                    unsettled.remove(&outgoing.streaming);
                    None
                }
                Next::Drained => {
                    wire.drained(id);
                    break;
                }
                Next::Nothing => break,
            };
            if let Some(order) = finished.filter(|_| outgoing.is_at_most_once) {
                scope.gateway.settle(consumer, order, Settlement::Accept);
            }
        }
        scope.gateway.set_demand(
            consumer,
            self.socket.wire.credit(id).into(),
            self.socket.wire.is_draining(id),
            scope.cx,
        );
    }

    pub(super) fn on_disposition(&mut self, range: &DispositionRange, scope: &mut Scope<'_>) {
        let outcome = range.state.as_ref().and_then(DeliveryState::outcome);
        let Some(session) = self
            .sessions
            .get_mut(&range.session)
            .filter(|_| range.role == Role::Receiver && (range.settled || outcome.is_some()))
        else {
            return;
        };
        let spans = if range.first <= range.last {
            [Some(range.first..=range.last), None]
        } else {
            [Some(range.first..=u32::MAX), Some(0..=range.last)]
        };
        let mut deliveries = Vec::new();
        spans
            .into_iter()
            .flatten()
            .for_each(|span| deliveries.extend(session.unsettled.extract_if(span, |_, _| true)));
        let is_transacted = session.is_transacted;
        let transaction = self.transaction_of(range.state.as_ref());
        let may_be_a_throw =
            self.is_qpid_jms() && !is_transacted && outcome == Some(&Outcome::Released);
        for (
            delivery_id,
            Unsettled {
                link,
                consumer,
                order,
            },
        ) in deliveries
        {
            let Some(Link {
                kind: Kind::Outgoing(outgoing),
                ..
            }) = self.links.get_mut(&link)
            else {
                // The message is no longer this client's, so its outputs must not commit without it.
                if let (Ok(Some(transaction)), Some(Outcome::Accepted)) = (&transaction, outcome) {
                    let text = "a consumer of the transaction was detached";
                    let fault = FaultKind::RolledBack.because(text);
                    scope.gateway.doom(*transaction, &fault);
                }
                continue;
            };
            let mut settlement = outcome.map_or(outgoing.default_settlement, settlement_for);
            // Qpid JMS releases the message at which a listener threw. Prefetch comes back after a drain,
            // or from behind an older message that is still held.
            if may_be_a_throw
                && order >= outgoing.drained_below
                && scope.gateway.is_oldest_held(consumer, order)
            {
                settlement = Settlement::Fail;
            }
            match (&transaction, settlement) {
                (Ok(Some(transaction)), Settlement::Accept) => {
                    scope.gateway.consume(*transaction, consumer, order);
                    if let Some(declared) = self
                        .transactions
                        .get_mut(transaction)
                        .filter(|_| !range.settled)
                    {
                        declared.unsettled.push((range.session, delivery_id));
                    }
                    continue;
                }
                (Err(_), _) => settlement = Settlement::Interrupt,
                (Ok(None), Settlement::Accept)
                    if self.policy.transactions == TransactionPolicy::Required =>
                {
                    self.refuse(
                        link,
                        &FaultKind::NotAllowed.because(
                            "this factory requires transactions; use a transacted session",
                        ),
                        scope,
                    );
                    continue;
                }
                _ => {}
            }
            scope.gateway.settle(consumer, order, settlement);
            if let (false, Some(outcome)) = (range.settled, outcome) {
                outgoing.unconfirmed.extend(
                    scope
                        .gateway
                        .await_settlements(consumer)
                        .map(|serial| (serial, delivery_id, outcome.clone())),
                );
            }
        }
    }

    pub(super) fn on_settled(&mut self, id: LinkId, serial: u64) {
        let Some(Link {
            kind: Kind::Outgoing(outgoing),
            session,
            ..
        }) = self.links.get_mut(&id)
        else {
            return;
        };
        while let Some((_, delivery_id, outcome)) = outgoing
            .unconfirmed
            .pop_front_if(|(awaited, ..)| *awaited <= serial)
        {
            self.socket.wire.disposition(
                *session,
                Role::Sender,
                delivery_id,
                delivery_id,
                true,
                Some(&outcome.into()),
            );
        }
    }
}

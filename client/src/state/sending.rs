//! Messages from the send call to their outcome.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use waypost_wire::{DeliveryState, DispositionRange, Outcome, Role, SendOptions};

use super::links::Phase;
use super::{Key, Purpose, State, after, reason};
use crate::{Destination, Error, ErrorKind, Result};

const RESEND_REFUSED: &str =
    "the message may have arrived before the connection broke, and sending it again failed";

pub(crate) struct Outgoing {
    link: Key,
    head: Vec<u8>,
    body: Bytes,
    reply: oneshot::Sender<Result<()>>,
    _room: OwnedSemaphorePermit,
    /// Its place among all that the connection has sent.
    order: u64,
    deadline: u64,
    /// A broker may have it.
    attempted: bool,
    /// It went out on an earlier transport too, of whose fate the present broker knows nothing.
    is_resent: bool,
}

impl Outgoing {
    pub fn new(
        link: Key,
        (head, body): (Vec<u8>, Bytes),
        room: OwnedSemaphorePermit,
        reply: oneshot::Sender<Result<()>>,
    ) -> Self {
        Self {
            link,
            head,
            body,
            reply,
            _room: room,
            order: 0,
            deadline: 0,
            attempted: false,
            is_resent: false,
        }
    }
}

pub(crate) struct Sender {
    pub(super) destination: Option<Destination>,
    /// What waits for a transport, credit or a transaction id.
    queue: VecDeque<Outgoing>,
    /// That, and what awaits its outcome.
    pub(super) outstanding: usize,
    last_number: u64,
    /// The first failure whose receipt had been dropped.
    unreported: Option<Error>,
}

impl Sender {
    pub fn new(destination: Option<Destination>) -> Self {
        Self {
            destination,
            queue: VecDeque::new(),
            outstanding: 0,
            last_number: 0,
            unreported: None,
        }
    }

    /// How many of the messages that go out first a broker may have already.
    pub(super) fn resends(&self) -> u64 {
        let attempted = self.queue.iter().take_while(|outgoing| outgoing.attempted);
        attempted.count() as u64
    }
}

impl State {
    fn sender(&mut self, key: Key) -> Option<&mut Sender> {
        match &mut self.links.get_mut(&key)?.purpose {
            Purpose::Send(sender) => Some(sender),
            _ => None,
        }
    }

    /// Whether a producer may send; `None` while its session's last transaction is still ending.
    pub fn may_send(&self, key: Key) -> Option<Result<()>> {
        let link = self.links.get(&key)?;
        if let Err(error) = self
            .ensure_open()
            .and_then(|()| link.ensure_usable("producer"))
        {
            return Some(Err(error));
        }
        match &self.sessions.get(&link.session)?.transaction {
            Some(transaction) => transaction.takes_work(),
            None => Some(Ok(())),
        }
    }

    pub fn next_number(&mut self, key: Key) -> u64 {
        self.sender(key).map_or(0, |sender| {
            sender.last_number += 1;
            sender.last_number
        })
    }

    pub fn send(&mut self, mut outgoing: Outgoing, destination: Option<&Destination>) {
        let key = outgoing.link;
        outgoing.order = self.new_key();
        outgoing.deadline = after(self.options.send_timeout);
        let Some(session) = self
            .links
            .get(&key)
            .and_then(|link| self.sessions.get_mut(&link.session))
        else {
            return;
        };
        session.sends += 1;
        if let (Some(transaction), Some(destination)) = (&mut session.transaction, destination) {
            transaction.note_destination(destination);
        }
        if let Some(sender) = self.sender(key) {
            sender.outstanding += 1;
            sender.queue.push_back(outgoing);
        }
        self.send_queued(key);
        self.wake_driver();
    }

    pub(super) fn send_queued(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(&key) else {
            return;
        };
        let (Purpose::Send(sender), Some(session)) =
            (&mut link.purpose, self.sessions.get_mut(&link.session))
        else {
            return;
        };
        let txn_id = session
            .transaction
            .as_ref()
            .map(|transaction| transaction.id());
        if let (Phase::Attached(id), None | Some(Some(_))) = (&link.phase, txn_id) {
            let state = txn_id.flatten().map(|txn_id| DeliveryState::Transactional {
                txn_id,
                outcome: None,
            });
            let options = SendOptions {
                settled: false,
                state,
            };
            while let Some(next) = sender.queue.front()
                && let Some(delivery_id) = self.wire.send(*id, &options, &next.head, &next.body)
                && let Some(mut sent) = sender.queue.pop_front()
            {
                let bytes = sent.head.len() + sent.body.len();
                self.options.trace(format_args!(
                    "sending {bytes} bytes as delivery {delivery_id}"
                ));
                sent.is_resent = std::mem::replace(&mut sent.attempted, true);
                session.unsettled.insert(delivery_id, sent);
                if let Some(transaction) = &mut session.transaction {
                    transaction.touched = true;
                }
            }
        }
        if !sender.queue.is_empty() {
            self.check_soon();
        }
    }

    pub(super) fn on_disposition(&mut self, range: &DispositionRange) {
        let outcome = range.state.as_ref().and_then(DeliveryState::outcome);
        let Some(&key) = self.by_wire_session.get(&range.session) else {
            return;
        };
        if range.role != Role::Receiver || outcome.is_none() && !range.settled {
            return;
        }
        if !range.settled {
            self.wire.disposition(
                range.session,
                Role::Sender,
                range.first,
                range.last,
                true,
                None,
            );
        }
        let refused = |sentence| Error::new(ErrorKind::Refused, sentence);
        let result = match outcome {
            Some(Outcome::Accepted | Outcome::Declared(_)) => Ok(()),
            Some(Outcome::Rejected(error)) => Err(reason(error.as_deref(), || {
                refused("the broker rejected the message without a reason")
            })),
            Some(_) => Err(refused(
                "the broker gave the message back; it may have nowhere to go",
            )),
            None => Err(Error::new(
                ErrorKind::InDoubt,
                "the broker did not say whether it took the message",
            )),
        };
        let spans = match range.first <= range.last {
            true => [Some(range.first..=range.last), None],
            false => [Some(range.first..=u32::MAX), Some(0..=range.last)],
        };
        for span in spans.into_iter().flatten() {
            while let Some(session) = self.sessions.get_mut(&key)
                && let Some((&delivery_id, _)) = session.unsettled.range(span.clone()).next()
                && let Some(outgoing) = session.unsettled.remove(&delivery_id)
            {
                let result = result.clone().map_err(|error| match outgoing.is_resent {
                    true => error.leading_to(ErrorKind::InDoubt, RESEND_REFUSED),
                    false => error,
                });
                self.finish_send(outgoing, result);
            }
        }
        self.on_coordinator_answer(key, range, outcome, result);
    }

    fn finish_send(&mut self, outgoing: Outgoing, result: Result<()>) {
        let key = outgoing.link;
        let Some(link) = self.links.get_mut(&key) else {
            return;
        };
        let (Purpose::Send(sender), Some(session)) =
            (&mut link.purpose, self.sessions.get_mut(&link.session))
        else {
            return;
        };
        sender.outstanding -= 1;
        session.sends -= 1;
        if let (Some(transaction), Err(error)) = (&mut session.transaction, &result) {
            transaction.doom(error);
        }
        // In a transaction it is the commit that reports.
        if let (Err(Err(error)), None) = (outgoing.reply.send(result), &session.transaction) {
            self.unreported.get_or_insert(error.clone());
            sender.unreported.get_or_insert(error);
        }
        if link.closing {
            self.detach_if_done(key);
        }
    }

    /// Once nothing is outstanding: the first failure that no receipt has reported.
    pub fn flush_outcome(&mut self, key: Key) -> Option<Result<()>> {
        let sender = self.sender(key).filter(|sender| sender.outstanding == 0)?;
        let Some(error) = sender.unreported.take() else {
            return Some(Ok(()));
        };
        self.unreported
            .take_if(|first| first.to_string() == error.to_string());
        Some(Err(error))
    }

    fn give_up(&mut self, outgoing: Outgoing, cause: &Error) {
        // A broker that ends a link with a reason has refused what it had not answered.
        let refused = cause.condition().is_some() && cause.kind() != ErrorKind::ConnectionLost;
        let is_in_doubt = outgoing.is_resent || (outgoing.attempted && !refused);
        let error = match is_in_doubt && cause.kind() != ErrorKind::RolledBack {
            true => cause.leading_to(
                ErrorKind::InDoubt,
                "the message may or may not have arrived",
            ),
            false => cause.clone(),
        };
        self.finish_send(outgoing, Err(error));
    }

    /// Fails all that a producer has outstanding.
    pub(super) fn fail_sends(&mut self, key: Key, cause: &Error) {
        let Some(sender) = self.sender(key).filter(|sender| sender.outstanding > 0) else {
            return;
        };
        let queued = std::mem::take(&mut sender.queue);
        let session = self
            .links
            .get(&key)
            .and_then(|link| self.sessions.get_mut(&link.session));
        let unsettled = session.into_iter().flat_map(|session| {
            session
                .unsettled
                .extract_if(.., |_, outgoing| outgoing.link == key)
                .map(|(_, outgoing)| outgoing)
        });
        for outgoing in unsettled.chain(queued).collect::<Vec<_>>() {
            self.give_up(outgoing, cause);
        }
    }

    /// Puts what a lost transport left unanswered back at the front of its queue.
    pub(super) fn requeue_unsettled(&mut self) {
        let unsettled = self
            .sessions
            .values_mut()
            .flat_map(|session| std::mem::take(&mut session.unsettled));
        let mut unsettled: Vec<Outgoing> = unsettled.map(|(_, outgoing)| outgoing).collect();
        unsettled.sort_unstable_by_key(|outgoing| outgoing.order);
        for outgoing in unsettled.into_iter().rev() {
            if let Some(sender) = self.sender(outgoing.link) {
                sender.queue.push_front(outgoing);
            }
        }
    }

    /// Fails what has been queued too long. Says whether anything is still queued.
    pub(super) fn expire_sends(&mut self, now: u64) -> bool {
        let (mut expired, mut waiting) = (Vec::new(), false);
        for link in self.links.values_mut() {
            if let Purpose::Send(sender) = &mut link.purpose {
                while let Some(outgoing) = sender
                    .queue
                    .pop_front_if(|outgoing| outgoing.deadline <= now)
                {
                    expired.push(outgoing);
                }
                waiting |= !sender.queue.is_empty();
            }
        }
        if !expired.is_empty() {
            let cause = match &self.interruption {
                Some(cause) => cause.to_string(),
                None => "the broker is taking no messages; its destination may be full".into(),
            };
            let sentence = format!("a send waited for {:?}: {cause}", self.options.send_timeout);
            let error = Error::new(ErrorKind::TimedOut, sentence);
            expired
                .into_iter()
                .for_each(|outgoing| self.give_up(outgoing, &error));
        }
        waiting
    }
}

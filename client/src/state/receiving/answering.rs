//! Acknowledging messages, or giving them back.

use waypost_wire::{DeliveryState, Outcome};

use super::{Arrived, FAILED, Ticket, receiver_of, redelivery_ahead};
use crate::state::{Key, State};
use crate::{Acknowledge, Error, ErrorKind, Result};

impl State {
    /// Tells the broker the outcome, if it expects one. An acceptance joins the open transaction.
    pub(super) fn answer(&mut self, key: Key, arrived: &Arrived, outcome: Outcome) -> bool {
        let Some(link) = self.links.get_mut(&key) else {
            return false;
        };
        let Some(session) = self.sessions.get_mut(&link.session) else {
            return false;
        };
        let (Some(delivery_id), Some(session_id)) = (arrived.delivery_id, session.wire) else {
            return false;
        };
        let state = match (&mut session.transaction, receiver_of(Some(link))) {
            (Some(transaction), Some(receiver)) if outcome == Outcome::Accepted => {
                match transaction.enlist(&receiver.destination) {
                    Some(txn_id) => {
                        receiver.enlisted = true;
                        DeliveryState::Transactional {
                            txn_id,
                            outcome: Some(outcome),
                        }
                    }
                    None => DeliveryState::RELEASED,
                }
            }
            _ => outcome.into(),
        };
        self.wire.settle(session_id, delivery_id, &state);
        true
    }

    fn ticket(&mut self, answered: bool) -> Option<Ticket> {
        self.wake_driver();
        (answered && self.wire.pending_bytes() > 0).then_some(Ticket {
            epoch: self.epoch,
            batch: self.taken + 1,
        })
    }

    /// Settles one held message. There is a ticket if that needs a write.
    pub fn settle(
        &mut self,
        key: Key,
        (number, epoch): (u64, u64),
        outcome: Outcome,
    ) -> Result<Option<Ticket>> {
        if let Some(arrived) = self
            .receiver(key)
            .and_then(|receiver| receiver.held.remove(&number))
        {
            let answered = self.answer(key, &arrived, outcome);
            return Ok(self.ticket(answered));
        }
        let link = self
            .links
            .get(&key)
            .ok_or_else(|| Error::closed("consumer"))?;
        if epoch < self.epoch {
            let error = redelivery_ahead();
            self.doom_transaction(link.session, &error);
            return Err(error);
        }
        let (session, usable) = (link.session, link.ensure_usable("consumer"));
        if let (Err(error), Outcome::Accepted) = (&usable, outcome) {
            self.doom_transaction(session, error);
        }
        usable.map(|()| None)
    }

    /// Accepts every held message.
    pub fn accept_held(&mut self, key: Key) -> Result<Option<Ticket>> {
        self.links
            .get(&key)
            .map_or(Ok(()), |link| link.ensure_usable("consumer"))?;
        let answered = self.answer_held(key, &Outcome::Accepted);
        let ticket = self.ticket(answered);
        match self
            .receiver(key)
            .is_some_and(|receiver| std::mem::take(&mut receiver.lost_held))
        {
            true => Err(redelivery_ahead()),
            false => Ok(ticket),
        }
    }

    pub(super) fn answer_held(&mut self, key: Key, outcome: &Outcome) -> bool {
        let held = self
            .receiver(key)
            .map(|receiver| std::mem::take(&mut receiver.held));
        let mut answered = false;
        for arrived in held.unwrap_or_default().into_values() {
            answered |= self.answer(key, &arrived, outcome.clone());
        }
        answered
    }

    pub fn write_outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        match self.epoch - ticket.epoch {
            0 => (self.written >= ticket.batch).then_some(Ok(())),
            1 if self.written_before_loss >= ticket.batch => Some(Ok(())),
            _ => Some(Err(redelivery_ahead())),
        }
    }

    /// The application saw these and did not deal with them.
    pub(in crate::state) fn give_back_held(&mut self, key: Key) {
        self.answer_held(key, &FAILED);
    }

    pub(in crate::state) fn release_prefetched(&mut self, key: Key) {
        let Some(receiver) = self.receiver(key) else {
            return;
        };
        receiver.buffered_bytes = 0;
        for arrived in std::mem::take(&mut receiver.buffer) {
            self.answer(
                key,
                &arrived,
                if arrived.replays > 0 {
                    FAILED
                } else {
                    Outcome::Released
                },
            );
        }
    }

    pub fn recover(&mut self, key: Key) {
        let Some(receiver) = self.receiver(key) else {
            return;
        };
        for mut arrived in std::mem::take(&mut receiver.held).into_values().rev() {
            arrived.replays = arrived.replays.saturating_add(1);
            receiver.buffered_bytes += arrived.bytes.len();
            receiver.allowance = receiver
                .allowance
                .map(|allowance| allowance.saturating_add(1));
            receiver.buffer.push_front(arrived);
        }
    }

    /// Makes a consumer fit for a listener, whose success is what acknowledges.
    pub fn acknowledge_by_listener(&mut self, key: Key) -> Result<()> {
        let session = self
            .links
            .get(&key)
            .and_then(|link| self.sessions.get(&link.session));
        if session.is_some_and(|session| session.transaction.is_some()) {
            let sentence = "listeners cannot share a transaction; receive from the consumer in a task of your own";
            return Err(Error::new(ErrorKind::Invalid, sentence));
        }
        if let Some(receiver) = self.receiver(key) {
            receiver.mode = Acknowledge::Client;
        }
        Ok(())
    }
}

//! What becomes of a producer's sends: answered, held back, sent again or timed out.

use super::producer::{Producer, footprint};
use super::{Gateway, Holder, Member, Notice};
use crate::context::Context;
use crate::millis;
use crate::protocol::{Fault, FaultKind, Part, ProducerId, Traits};

impl Gateway {
    pub(super) fn why_waiting(&self, producer: &Producer) -> Fault {
        match (&producer.blocked, self.routes.get(&producer.route)) {
            (Some(reason), _) => FaultKind::Limit.because(reason),
            (None, route) => FaultKind::Unavailable.because(
                route
                    .map(|route| route.why_unanswered())
                    .unwrap_or_default(),
            ),
        }
    }

    /// Everything unanswered goes again on the next channel.
    pub(super) fn rewind(&mut self, id: ProducerId) {
        let Some(producer) = self.producers.get_mut(&id) else {
            return;
        };
        for outgoing in producer.queue.iter_mut().take(producer.sent) {
            outgoing.is_in_doubt = true;
            if let Part::Message(facts, _) = &mut outgoing.part {
                facts.traits.flags |= Traits::RESEND;
            }
        }
        (producer.sent, producer.blocked) = (0, None);
    }

    pub(super) fn block(&mut self, id: ProducerId, number: u64, reason: String) {
        let Some(producer) = self.producers.get_mut(&id) else {
            return;
        };
        producer.sent = producer
            .sent
            .min(number.saturating_sub(producer.first_number) as usize);
        // It starts again with one, so that a trickle of room does not cost a flood of resends.
        (producer.blocked, producer.window) = (Some(reason), producer.sent + 1);
        self.stir(Member::Producer(id));
    }

    pub(super) fn unblock(&mut self, id: ProducerId) {
        if let Some(producer) = self.producers.get_mut(&id) {
            (producer.blocked, producer.resumes) = (None, true);
            self.stir(Member::Producer(id));
        }
    }

    pub(super) fn answer_sends(
        &mut self,
        id: ProducerId,
        first: u64,
        last: u64,
        fault: Option<&Fault>,
        cx: &mut Context,
    ) {
        let Some(producer) = self.producers.get_mut(&id) else {
            return;
        };
        let start =
            (first.saturating_sub(producer.first_number) as usize).min(producer.queue.len());
        let end = (last.saturating_add(1).saturating_sub(producer.first_number) as usize)
            .clamp(start, producer.queue.len());
        let (holder, mut freed) = (producer.holder, 0);
        let (mut transacted, mut mirrored) = (Vec::new(), Vec::new());
        for outgoing in producer
            .queue
            .range_mut(start..end)
            .filter(|outgoing| !outgoing.is_answered)
        {
            outgoing.is_answered = true;
            freed += footprint(&std::mem::take(&mut outgoing.bytes));
            transacted.extend(outgoing.transaction());
            match holder {
                Holder::Client(link) => self.notices.push((
                    link,
                    Notice::Sent(
                        outgoing.ticket,
                        outgoing.transaction(),
                        fault.cloned().map(Box::new),
                    ),
                )),
                Holder::Mirror(_) => mirrored.push(outgoing.ticket),
                Holder::Nobody => {}
            }
        }
        producer.bytes -= freed;
        *(if producer.is_parked {
            &mut self.parked_bytes
        } else {
            &mut self.moving_bytes
        }) -= freed;
        if fault.is_none() {
            producer.progressed_at = cx.now.steady;
            producer.window = producer.window.saturating_add(end - start);
        }
        let mut may_have_left_chunks = false;
        while let Some(answered) = producer.queue.pop_front_if(|outgoing| outgoing.is_answered) {
            may_have_left_chunks = match answered.part {
                Part::Chunk { .. } => false,
                Part::Message(facts, _) => may_have_left_chunks || facts.tail.chunks > 0,
            };
            producer.first_number += 1;
            producer.sent = producer.sent.saturating_sub(1);
        }
        if producer.queue.is_empty() {
            producer.queue.shrink_to(64);
            if producer.blocked.is_some() || may_have_left_chunks {
                self.withdraw(id);
            }
        }
        self.stir(Member::Producer(id));
        transacted
            .into_iter()
            .for_each(|transaction| self.send_answered(transaction, fault));
        if let Holder::Mirror(topic) = holder {
            self.mirrored(topic, &mirrored);
        }
    }

    /// Returns whether it has more that can time out.
    pub(super) fn time_out_sends(&mut self, id: ProducerId, cx: &mut Context) -> bool {
        let timeout = millis(cx.config.send_timeout);
        while let Some(producer) = self
            .producers
            .get(&id)
            .filter(|producer| !matches!(producer.holder, Holder::Mirror(_)))
            && let Some(oldest) = producer.queue.front()
        {
            if cx.now.steady < oldest.since.max(producer.progressed_at) + timeout {
                return true;
            }
            let mut fault = self.why_waiting(producer);
            fault.may_be_stored = oldest.is_in_doubt || producer.sent > 0;
            let fate = if fault.may_be_stored {
                "may or may not have been stored"
            } else {
                "was not stored"
            };
            fault.text = format!(
                "{}; the message waited {} ms (`sendTimeout`) and {fate}",
                fault.text, timeout
            );
            let number = producer.first_number;
            self.answer_sends(id, number, number, Some(&fault), cx);
        }
        false
    }
}

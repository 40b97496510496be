//! The end of a consumer: giving back what it holds, and telling its client once that is safe.

use super::consumer::{Closing, Ending, Hold};
use super::{Gateway, Holder, Member, Notice};
use crate::context::Context;
use crate::protocol::{Claim, ConsumerId, Fault, FaultKind, Request, Settlement};
use crate::{Millis, millis};

/// How long a closed consumer's acknowledgements wait for a home that is down.
const GHOST_MILLIS: Millis = 600_000;

impl Gateway {
    /// Gives back what its client held. Returns whether [`Notice::Closed`] will follow.
    pub fn close_consumer(&mut self, id: ConsumerId, ending: Ending, cx: &Context) -> bool {
        let Some(consumer) = self
            .consumers
            .get_mut(&id)
            .filter(|consumer| consumer.closing.is_none())
        else {
            return false;
        };
        let is_orderly = matches!(ending, Ending::Orderly | Ending::Unsubscribe);
        let goes_back =
            |hold: Hold| hold == Hold::Client || (hold == Hold::Consumed && !is_orderly);
        let returned: Vec<Claim> = consumer
            .held
            .extract_if(.., |_, (_, hold)| goes_back(*hold))
            .map(|(_, (claim, _))| claim)
            .collect();
        for (index, claim) in returned.into_iter().enumerate() {
            let settlement = match ending {
                Ending::Orderly | Ending::Unsubscribe => Settlement::Release,
                Ending::Lost if index == 0 => Settlement::Lose,
                Ending::Lost | Ending::Dismissed => Settlement::Interrupt,
            };
            consumer.push_settlement(claim, settlement);
        }
        for claim in consumer.outflow.stop() {
            consumer.push_settlement(claim, Settlement::Release);
        }
        let unsubscribe = ending == Ending::Unsubscribe;
        consumer.closing = Some(Closing {
            since: cx.now.steady,
            unsubscribe,
            is_reported: false,
            unanswered: 0,
            is_announced: false,
            is_last_sent: false,
        });
        self.watched.insert(Member::Consumer(id));
        self.stir(Member::Consumer(id));
        true
    }

    pub(super) fn detached(&mut self, id: ConsumerId, fault: Option<Box<Fault>>, cx: &mut Context) {
        if let Some(fault) = fault {
            return self.fail_consumer(id, &fault, cx);
        }
        let Some(closing) = self
            .consumers
            .get_mut(&id)
            .and_then(|consumer| consumer.closing.as_mut())
        else {
            return;
        };
        closing.unanswered = closing.unanswered.saturating_sub(1);
        if closing.is_last_sent && closing.unanswered == 0 {
            self.finish_consumer(id, None, cx);
        } else {
            self.report_closed(id, None);
        }
    }

    pub(super) fn report_closed(&mut self, id: ConsumerId, fault: Option<Fault>) {
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return;
        };
        if consumer
            .closing
            .as_mut()
            .is_some_and(|closing| !std::mem::replace(&mut closing.is_reported, true))
        {
            let holder = consumer.holder;
            self.notify(holder, Notice::Closed(fault.map(Box::new)));
        }
    }

    /// Returns whether it can still time out.
    pub(super) fn time_out_close(&mut self, id: ConsumerId, cx: &mut Context) -> bool {
        let Some(consumer) = self.consumers.get(&id) else {
            return false;
        };
        let (Some(closing), Some(route)) = (&consumer.closing, self.routes.get(&consumer.route))
        else {
            return false;
        };
        let waited = cx.now.steady - closing.since;
        if waited >= GHOST_MILLIS && route.is_stalled() {
            self.finish_consumer(id, None, cx);
            return false;
        }
        if !closing.is_reported && waited >= millis(cx.config.send_timeout) {
            let text = format!(
                "{}; the last acknowledgements are not confirmed, so their messages may come again",
                route.why_unanswered()
            );
            self.report_closed(id, Some(FaultKind::Unavailable.because(text)));
        }
        true
    }

    pub(super) fn fail_consumer(&mut self, id: ConsumerId, fault: &Fault, cx: &mut Context) {
        self.finish_consumer(id, Some(fault), cx);
    }

    pub(super) fn finish_consumer(
        &mut self,
        id: ConsumerId,
        fault: Option<&Fault>,
        cx: &mut Context,
    ) {
        self.report_closed(id, None);
        let Some(consumer) = self.consumers.remove(&id) else {
            return;
        };
        if fault.is_some() && consumer.role.is_some() {
            self.request(
                consumer.route,
                Request::Detach {
                    consumer: id,
                    last: true,
                    unsubscribe: false,
                },
            );
        }
        if let Some(topic) = consumer.mirror {
            self.leave_mirror(topic, id, cx);
        }
        match (
            consumer.holder,
            fault.filter(|_| consumer.closing.is_none()),
        ) {
            (Holder::Mirror(topic), Some(fault)) => self.fail_mirror(topic, fault, cx),
            (holder, Some(fault)) => {
                self.notify(holder, Notice::Failed(id, Box::new(fault.clone())))
            }
            (_, None) => {}
        }
        self.leave(consumer.route, Member::Consumer(id));
    }
}

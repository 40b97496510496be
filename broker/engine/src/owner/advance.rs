//! Giving destinations their turns, within the budgets for memory and for loading.

use super::Owner;
use super::slot::Stage;
use crate::context::Context;
use crate::protocol::{Closure, Traits};
use crate::{Address, EVENTS_TOPIC, Effect, Millis, Release, SNOOPER_TOPIC, millis};
use waypost_rows::DestinationId;

/// Beyond this many idle destinations, the longest idle leave memory before their `timeout`.
const MAX_IDLE: usize = 2048;

/// How many destinations are loaded at once without anybody waiting for them.
const BACKGROUND_LOADS: usize = 128;

/// A destination with an expiry or a delivery time this near stays in memory.
const IMMINENT_MILLIS: Millis = 2000;

impl Owner {
    /// Advances every destination that something has happened to.
    pub fn advance(&mut self, cx: &mut Context) {
        for address in std::mem::take(&mut cx.ended_temporaries) {
            if let Some(id) = self.by_address.get(&address).copied() {
                self.release(id, Release::Deleted, cx);
            }
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= cx.now.wall) {
            self.timers.pop_first();
            self.slots.entry(id).and_modify(|slot| slot.timer = None);
            self.stir(id);
        }
        while self.in_transit < BACKGROUND_LOADS
            && !self.lease_lapsed
            && !self.stopping
            && let Some(id) = self.unvisited.pop_front()
        {
            if self.slots.get(&id).is_some_and(|slot| {
                matches!(slot.stage, Stage::Inactive)
                    && slot.last_report.is_none()
                    && slot.leaving.is_none()
            }) {
                self.activate(id);
            }
        }
        while self.idle.len() > MAX_IDLE
            && let Some((_, id)) = self.idle.pop_first()
        {
            if self
                .running(id)
                .is_some_and(|destination| destination.idle_since().is_some())
            {
                self.close(id, true, cx);
            }
        }
        loop {
            self.publish_announcements(cx);
            if self.stirred.is_empty() {
                break;
            }
            for id in std::mem::take(&mut self.stirred) {
                self.advance_slot(id, cx);
            }
        }
        self.evict(cx);
        if !self.to_activate.is_empty() {
            cx.effects
                .push(Effect::Activate(std::mem::take(&mut self.to_activate)));
        }
        self.address_events(cx);
    }

    fn advance_slot(&mut self, id: DestinationId, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        slot.stirred = false;
        let is_ending = self.stopping || slot.leaving.is_some();
        match &mut slot.stage {
            Stage::Inactive => self.advance_inactive(id, cx),
            Stage::Activating => {}
            Stage::Loading(_) if is_ending => self.unload(id, &Closure::Reopen, cx),
            Stage::Loading(_) => {}
            Stage::Starting(destination) => {
                if destination.is_synced(cx) {
                    self.start_running(id, cx);
                }
            }
            Stage::Running(_) if is_ending => {
                let whole = slot.leaving == Some(Release::HandOver);
                self.close(id, whole, cx);
            }
            Stage::Running(_) => self.advance_running(id, cx),
            Stage::Closing(destination) => {
                destination.keep_promises(cx);
                if destination.is_synced(cx) {
                    let closure = if slot.leaving == Some(Release::Deleted) {
                        Closure::Deleted
                    } else {
                        Closure::Reopen
                    };
                    self.unload(id, &closure, cx);
                }
            }
        }
    }

    fn advance_inactive(&mut self, id: DestinationId, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        cx.effects
            .extend(slot.closers.drain(..).map(|token| Effect::Answer {
                token,
                result: Ok(1),
            }));
        if let Some(why) = slot.leaving {
            if !self.committing.contains(&id) && slot.stale_activations == 0 {
                self.forget(id, why, cx);
            }
            return;
        }
        let wake_at = if slot.seats.is_empty() && slot.commands.is_empty() {
            slot.wake_at
        } else {
            Some(0)
        };
        let Some(wake_at) = wake_at.filter(|_| !self.stopping && !self.lease_lapsed) else {
            return;
        };
        if wake_at <= cx.now.wall {
            slot.wake_at = None;
            self.activate(id);
        } else {
            self.set_timer(id, wake_at);
        }
    }

    fn advance_running(&mut self, id: DestinationId, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        let Stage::Running(destination) = &mut slot.stage else {
            return;
        };
        destination.advance(cx);
        if destination.is_dirty() {
            self.dirty.insert(id);
            cx.writer.eventually(cx.now.steady);
        }
        if let Address::System { name, .. } = &slot.hosted.address
            && let Some(topic) = [EVENTS_TOPIC, SNOOPER_TOPIC]
                .into_iter()
                .find(|topic| topic == name)
        {
            if destination.has_subscribers() {
                cx.announcements.entry(topic).or_default();
            } else {
                cx.announcements.remove(topic);
            }
        }
        let is_awaited = matches!(slot.hosted.address, Address::System { .. })
            && destination.has_subscribers()
            && slot.hosted.kind == waypost_settings::DestinationKind::Topic;
        let has_duty = destination
            .next_duty()
            .is_some_and(|at| at < cx.now.wall + IMMINENT_MILLIS);
        let idle_since = destination
            .idle_since()
            .filter(|_| !has_duty && !is_awaited && !slot.hosted.address.is_temporary());
        let timeout = millis(slot.hosted.settings.timeout);
        let leaves_at = idle_since
            .filter(|_| timeout > 0)
            .map(|since| since + timeout);
        if destination.is_exhausted() || leaves_at.is_some_and(|at| at <= cx.now.wall) {
            return self.close(id, true, cx);
        }
        let deadline = destination.deadline().into_iter().chain(leaves_at).min();
        if slot.idle_since != idle_since {
            slot.idle_since
                .into_iter()
                .for_each(|since| _ = self.idle.remove(&(since, id)));
            slot.idle_since = idle_since;
            self.idle.extend(idle_since.map(|since| (since, id)));
        }
        deadline.into_iter().for_each(|at| self.set_timer(id, at));
    }

    /// A timer that is earlier than needed does no harm, so it only ever moves forward by firing.
    fn set_timer(&mut self, id: DestinationId, at: Millis) {
        let Some(slot) = self
            .slots
            .get_mut(&id)
            .filter(|slot| slot.timer.is_none_or(|set| at < set))
        else {
            return;
        };
        slot.timer
            .replace(at)
            .into_iter()
            .for_each(|later| _ = self.timers.remove(&(later, id)));
        self.timers.insert((at, id));
    }

    /// On the wall clock.
    pub fn deadline(&self) -> Option<Millis> {
        let may_load = !self.unvisited.is_empty()
            && self.in_transit < BACKGROUND_LOADS
            && !self.lease_lapsed
            && !self.stopping;
        if may_load || !self.stirred.is_empty() {
            Some(0)
        } else {
            self.timers.first().map(|(at, _)| *at)
        }
    }

    fn publish_announcements(&mut self, cx: &mut Context) {
        for topic in [EVENTS_TOPIC, SNOOPER_TOPIC] {
            let Some(messages) = cx
                .announcements
                .get_mut(topic)
                .filter(|messages| !messages.is_empty())
                .map(std::mem::take)
            else {
                continue;
            };
            let id = self
                .by_address
                .get(&Address::system(topic, &cx.config))
                .copied();
            if let Some(destination) = id.and_then(|id| self.running(id)) {
                for message in messages {
                    destination.publish(
                        Traits {
                            priority: 4,
                            ..Traits::default()
                        },
                        message,
                        cx,
                    );
                }
            }
        }
    }

    /// Brings the cache back within its budget, oldest segments first.
    fn evict(&mut self, cx: &mut Context) {
        let Some(excess) = cx
            .cache
            .bytes()
            .checked_sub(cx.memory_share() * 4)
            .filter(|excess| *excess > 0)
        else {
            return;
        };
        for cached in cx.cache.oldest(excess + cx.memory_share() / 8) {
            if let Some(Stage::Running(destination)) = self
                .slots
                .get_mut(&cached.destination)
                .map(|slot| &mut slot.stage)
            {
                destination.evict(cached.first, cx);
                if destination.is_dirty() {
                    self.dirty.insert(cached.destination);
                }
            }
        }
    }
}

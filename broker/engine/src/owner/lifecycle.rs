//! A destination's way into memory and out of it.

use std::collections::BTreeSet;

use waypost_rows::{DestinationId, Epoch, Page};

use super::Owner;
use crate::context::{Context, Seat};
use crate::destination::{Destination, Reading, Recovery};
use crate::protocol::{Closure, Event, Traits};
use crate::{
    Address, Command, DestinationReport, EVENTS_TOPIC, Effect, Hosted, Millis, Release,
    SNOOPER_TOPIC, Token, millis,
};

/// Beyond this many idle destinations, the longest idle leave memory before their `timeout`.
const MAX_IDLE: usize = 2048;
/// How many destinations are loaded at once without anybody waiting for them.
const BACKGROUND_LOADS: usize = 128;
const RETRY_MILLIS: Millis = 500;
/// A destination with an expiry or a delivery time this near stays in memory.
const IMMINENT_MILLIS: Millis = 2000;

pub(super) enum Stage {
    Inactive,
    /// The store is raising its epoch.
    Activating,
    Loading(Box<Recovery>),
    /// Loaded, and waiting until what recovery changed is synced.
    Starting(Box<Destination>),
    Running(Box<Destination>),
    /// Waiting until its last changes are synced.
    Closing(Box<Destination>),
}

impl Stage {
    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Starting(destination)
            | Self::Running(destination)
            | Self::Closing(destination) => Some(destination),
            _ => None,
        }
    }

    pub fn destination_mut(&mut self) -> Option<&mut Destination> {
        match self {
            Self::Starting(destination)
            | Self::Running(destination)
            | Self::Closing(destination) => Some(destination),
            _ => None,
        }
    }

    fn is_in_transit(&self) -> bool {
        !matches!(self, Self::Inactive | Self::Running(_))
    }
}

pub(super) struct Slot {
    pub hosted: Hosted,
    pub stage: Stage,
    pub seats: BTreeSet<Seat>,
    /// Commands that wait until it runs, and answers that wait until it has closed.
    pub commands: Vec<(Token, Command)>,
    pub closers: Vec<Token>,
    pub leaving: Option<Release>,
    pub last_report: Option<Box<DestinationReport>>,
    /// Why it could not be loaded, and when that may be tried again.
    pub fault: Option<String>,
    retry_at: Millis,
    /// While inactive: when it must be loaded although nobody asks.
    pub wake_at: Option<Millis>,
    /// An activation that was asked for before a reset is still to be answered, and must be ignored.
    pub stale_activations: u32,
    pub stirred: bool,
    timer: Option<Millis>,
    idle_since: Option<Millis>,
}

impl Owner {
    pub fn host(&mut self, hosted: Hosted, cx: &mut Context) {
        let id = hosted.id;
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.stage
                .destination_mut()
                .into_iter()
                .for_each(|destination| destination.set_hosted(hosted.clone()));
            slot.hosted = hosted;
            return self.stir(id);
        }
        let leaving = cx.has_ended(&hosted.address).then_some(Release::Deleted);
        self.by_address.insert(hosted.address.clone(), id);
        let slot = Slot {
            hosted,
            stage: Stage::Inactive,
            seats: BTreeSet::new(),
            commands: Vec::new(),
            closers: Vec::new(),
            leaving,
            last_report: None,
            fault: None,
            retry_at: 0,
            wake_at: None,
            stale_activations: 0,
            stirred: false,
            timer: None,
            idle_since: None,
        };
        self.slots.insert(id, Box::new(slot));
        match leaving {
            Some(_) => self.stir(id),
            None => self.unvisited.push_back(id),
        }
    }

    pub fn release(&mut self, id: DestinationId, why: Release, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return cx.effects.push(Effect::Released(id));
        };
        slot.leaving = Some(why);
        if self.by_address.get(&slot.hosted.address) == Some(&id) {
            self.by_address.remove(&slot.hosted.address);
        }
        let is_dirty = slot
            .stage
            .destination_mut()
            .is_some_and(Destination::is_dirty)
            || self.dirty.contains(&id);
        match why {
            // Its changes may be half of a transaction, so they cannot be dropped alone.
            Release::Lost if is_dirty => {
                self.reset("this broker has lost a destination to another", cx)
            }
            Release::Lost => self.unload(id, &Closure::Reopen, cx),
            Release::HandOver | Release::Deleted => {}
        }
        self.stir(id);
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        self.stir_where(|slot| !matches!(slot.stage, Stage::Inactive));
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.active == 0 && self.in_transit == 0
    }

    pub(super) fn seat_at(&mut self, id: DestinationId, seat: Seat, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        let trouble = if self.stopping {
            Some(format!("server {} is stopping", cx.config.server))
        } else if self.lease_lapsed {
            Some(format!(
                "a broker of server {} cannot renew its lease in the database",
                cx.config.server
            ))
        } else {
            slot.fault.clone().filter(|_| cx.now.wall < slot.retry_at)
        };
        if let Some(trouble) = trouble {
            return self.close_seat(seat, Closure::Unavailable(trouble), cx);
        }
        slot.seats.insert(seat);
        if let Stage::Running(destination) = &slot.stage {
            cx.events.push((seat, Event::Opened(destination.opening())));
        }
        self.stir(id);
    }

    fn set_stage(&mut self, id: DestinationId, stage: Stage) -> Stage {
        let Some(slot) = self.slots.get_mut(&id) else {
            return stage;
        };
        let earlier = std::mem::replace(&mut slot.stage, stage);
        self.in_transit = self.in_transit + usize::from(slot.stage.is_in_transit())
            - usize::from(earlier.is_in_transit());
        let is_running = |stage: &Stage| usize::from(matches!(stage, Stage::Running(_)));
        self.active = self.active + is_running(&slot.stage) - is_running(&earlier);
        if let Some(since) = slot.idle_since.take() {
            self.idle.remove(&(since, id));
        }
        earlier
    }

    fn activate(&mut self, id: DestinationId) {
        self.set_stage(id, Stage::Activating);
        self.to_activate.push(id);
    }

    pub fn activated(
        &mut self,
        id: DestinationId,
        result: Result<Epoch, String>,
        cx: &mut Context,
    ) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        self.stirred.push(id);
        if slot.stale_activations > 0 {
            slot.stale_activations -= 1;
        } else if matches!(slot.stage, Stage::Activating) {
            match result.and_then(|epoch| Recovery::start(slot.hosted.clone(), epoch, cx)) {
                Ok(recovery) => _ = self.set_stage(id, Stage::Loading(Box::new(recovery))),
                Err(error) => {
                    self.set_stage(id, Stage::Inactive);
                    self.fail(id, &error, RETRY_MILLIS, cx);
                }
            }
        }
    }

    pub fn read(
        &mut self,
        id: DestinationId,
        reading: Reading,
        result: Result<Page, String>,
        cx: &mut Context,
    ) {
        self.stir(id);
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        match (&mut slot.stage, reading) {
            (Stage::Running(destination), reading) => destination.on_read(reading, result, cx),
            (Stage::Loading(recovery), Reading::Recovery) => {
                match result.map(|page| recovery.take_page(page, cx)) {
                    Ok(Ok(false)) => {}
                    Ok(Ok(true)) => {
                        let hosted = slot.hosted.clone();
                        if let Stage::Loading(recovery) = self.set_stage(id, Stage::Inactive) {
                            let mut destination = recovery.finish(cx);
                            destination.set_hosted(hosted);
                            self.set_stage(id, Stage::Starting(Box::new(destination)));
                            self.dirty.insert(id);
                        }
                    }
                    Ok(Err(damage)) => self.fail(id, &damage, 20 * RETRY_MILLIS, cx),
                    Err(error) => self.fail(id, &error, RETRY_MILLIS, cx),
                }
            }
            _ => {}
        }
    }

    fn fail(&mut self, id: DestinationId, error: &str, retry_after: Millis, cx: &mut Context) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        let fault = format!("`{}` cannot be loaded: {error}", slot.hosted.address);
        if slot.fault.as_ref() != Some(&fault) && slot.leaving.is_none() {
            tracing::error!("{fault}");
        }
        slot.retry_at = cx.now.wall + retry_after;
        (slot.fault, slot.wake_at) = (Some(fault.clone()), Some(slot.retry_at));
        for (token, _) in std::mem::take(&mut slot.commands) {
            cx.effects.push(Effect::Answer {
                token,
                result: Err(fault.clone()),
            });
        }
        self.unload(id, &Closure::Unavailable(fault), cx);
    }

    /// Drops a destination from memory as it is, and closes its channels.
    pub(super) fn unload(&mut self, id: DestinationId, closure: &Closure, cx: &mut Context) {
        let earlier = self.set_stage(id, Stage::Inactive);
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        match earlier {
            Stage::Activating if self.to_activate.contains(&id) => {
                self.to_activate.retain(|other| *other != id)
            }
            Stage::Activating => slot.stale_activations += 1,
            Stage::Starting(destination)
            | Stage::Running(destination)
            | Stage::Closing(destination) => destination.discard(cx),
            Stage::Inactive | Stage::Loading(_) => {}
        }
        if !cx.reads.is_empty() {
            cx.reads.retain(|_, (reader, _)| *reader != id);
        }
        self.dirty.remove(&id);
        for seat in std::mem::take(&mut slot.seats) {
            self.close_seat(seat, closure.clone(), cx);
        }
        self.stir(id);
    }

    /// Starts taking a running destination out of memory. Its channels stay until that is synced, so
    /// that every send it took is answered.
    pub(super) fn close(&mut self, id: DestinationId, whole: bool, cx: &mut Context) {
        if !self
            .slots
            .get(&id)
            .is_some_and(|slot| matches!(slot.stage, Stage::Running(_)))
        {
            return;
        }
        let Stage::Running(mut destination) = self.set_stage(id, Stage::Inactive) else {
            return;
        };
        destination.close(whole, cx);
        if let Some(slot) = self.slots.get_mut(&id) {
            let report = destination.report(cx);
            let is_busy = destination.idle_since().is_none();
            slot.wake_at = if is_busy && !slot.closers.is_empty() && report.consumers == 0 {
                Some(0)
            } else {
                destination.next_duty()
            };
            slot.last_report = Some(Box::new(report));
        }
        self.set_stage(id, Stage::Closing(destination));
        self.dirty.insert(id);
    }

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

    fn forget(&mut self, id: DestinationId, why: Release, cx: &mut Context) {
        let Some(slot) = self.slots.remove(&id) else {
            return;
        };
        if self.by_address.get(&slot.hosted.address) == Some(&id) {
            self.by_address.remove(&slot.hosted.address);
        }
        slot.timer
            .into_iter()
            .for_each(|at| _ = self.timers.remove(&(at, id)));
        for seat in slot.seats {
            self.close_seat(
                seat,
                if why == Release::Deleted {
                    Closure::Deleted
                } else {
                    Closure::Reopen
                },
                cx,
            );
        }
        for (token, _) in slot.commands {
            cx.effects.push(Effect::Answer {
                token,
                result: Err(format!(
                    "`{}` has left this broker; try again",
                    slot.hosted.address
                )),
            });
        }
        cx.effects.push(if cx.has_ended(&slot.hosted.address) {
            Effect::DeleteTemporary(id)
        } else {
            Effect::Released(id)
        });
    }

    fn start_running(&mut self, id: DestinationId, cx: &mut Context) {
        let Stage::Starting(destination) = self.set_stage(id, Stage::Inactive) else {
            return;
        };
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        (slot.fault, slot.last_report) = (None, None);
        cx.events.extend(
            slot.seats
                .iter()
                .map(|seat| (*seat, Event::Opened(destination.opening()))),
        );
        let commands = std::mem::take(&mut slot.commands);
        self.set_stage(id, Stage::Running(destination));
        self.stir(id);
        commands
            .into_iter()
            .for_each(|(token, command)| self.command(token, command, cx));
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

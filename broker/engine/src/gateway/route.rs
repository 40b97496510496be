//! Finding a destination's owner, and finding it again.

use std::collections::BTreeSet;

use waypost_settings::DestinationKind;

use super::{Gateway, Member};
use crate::context::{Context, Via};
use crate::protocol::{Channel, Closure, Fault, FaultKind, Opening, Request, RouteId};
use crate::{
    Address, ConnectionId, Creation, Effect, Millis, Resolution, Token, UnreachableReport, millis,
};

/// How many times in a row one broker may point to another before the gateway pauses.
const MAX_HOPS: u32 = 3;

/// What a newcomer expects of its destination.
#[derive(Clone, Debug, Default)]
pub(crate) struct Want {
    pub kind: Option<DestinationKind>,
    pub create: Option<Creation>,
}

pub(super) enum LinkState {
    Dialing(BTreeSet<RouteId>),
    Up(ConnectionId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    /// Closed, and needed by nobody just now.
    Dormant,
    Resolving {
        creating: bool,
    },
    Dialing,
    Opening(Via),
    Open(Via),
    Waiting(Millis),
}

pub(super) struct Route {
    pub address: Address,
    /// Its name at the broker that is being asked.
    name_there: Address,
    id: RouteId,
    attempt: u64,
    state: State,
    pub members: BTreeSet<Member>,
    /// Members that have not heard whether it exists, and until when they will wait.
    newcomers: Vec<(Member, Want, Millis)>,
    pub kind: Option<DestinationKind>,
    pub opening: Option<Opening>,
    /// Why it is not open, once an attempt has failed.
    trouble: Option<String>,
    failures: u32,
    hops: u32,
    /// An endpoint to try on every other attempt, whatever the naming service says.
    pub hint: Option<String>,
    /// Its owner has said so.
    pub is_deleted: bool,
}

impl Route {
    pub fn is_current(&self, via: Via, channel: Channel) -> bool {
        self.attempt == channel.attempt
            && (self.state == State::Open(via) || self.state == State::Opening(via))
    }

    pub fn open_channel(&self) -> Option<(Via, Channel)> {
        match self.state {
            State::Open(via) => Some((
                via,
                Channel {
                    route: self.id,
                    attempt: self.attempt,
                },
            )),
            _ => None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.state == State::Open(Via::Local)
    }

    pub fn is_stalled(&self) -> bool {
        self.trouble.is_some()
    }

    pub fn why_unanswered(&self) -> String {
        match &self.trouble {
            Some(trouble) => format!("`{}` is out of reach: {trouble}", self.address),
            None => format!("the home of `{}` has not answered", self.address),
        }
    }
}

impl Gateway {
    /// Adds a member to the route to `address`. [`Self::welcome`] must follow once the member exists.
    pub(super) fn join(
        &mut self,
        address: &Address,
        member: Member,
        want: Want,
        cx: &mut Context,
    ) -> RouteId {
        let id = self
            .by_address
            .get(address)
            .copied()
            .unwrap_or_else(|| cx.number());
        let route = self.routes.entry(id).or_insert_with(|| {
            self.by_address.insert(address.clone(), id);
            Box::new(Route {
                address: address.clone(),
                name_there: address.clone(),
                id,
                attempt: 0,
                state: State::Dormant,
                members: BTreeSet::new(),
                newcomers: Vec::new(),
                kind: None,
                opening: None,
                trouble: None,
                failures: 0,
                hops: 0,
                hint: None,
                is_deleted: false,
            })
        });
        route.members.insert(member);
        route
            .newcomers
            .push((member, want, cx.now.steady + millis(cx.config.send_timeout)));
        id
    }

    pub(super) fn welcome(&mut self, id: RouteId, cx: &mut Context) {
        self.unconfirmed.insert(id);
        self.rouse(id, cx);
        self.confirm(id, cx);
    }

    pub(super) fn leave(&mut self, id: RouteId, member: Member) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        route.members.remove(&member);
        route.newcomers.retain(|(newcomer, ..)| *newcomer != member);
        if route.members.is_empty() {
            if let State::Open(via) | State::Opening(via) = route.state {
                self.outbox.push((
                    via,
                    Channel {
                        route: id,
                        attempt: route.attempt,
                    },
                    Request::Close,
                ));
            }
            self.set_state(id, State::Dormant);
            self.unconfirmed.remove(&id);
            self.routes
                .remove(&id)
                .into_iter()
                .for_each(|route| _ = self.by_address.remove(&route.address));
        }
    }

    fn set_state(&mut self, id: RouteId, state: State) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        if let State::Waiting(until) = std::mem::replace(&mut route.state, state) {
            self.waiting.remove(&(until, id));
        }
        if let State::Waiting(until) = route.state {
            self.waiting.insert((until, id));
        }
    }

    /// Opens a dormant route.
    pub(super) fn rouse(&mut self, id: RouteId, cx: &mut Context) {
        if self
            .routes
            .get(&id)
            .is_some_and(|route| route.state == State::Dormant)
        {
            self.pursue(id, cx);
        }
    }

    /// Starts an attempt. This broker is asked first, so its own destinations never need naming.
    pub(super) fn pursue(&mut self, id: RouteId, cx: &mut Context) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        (route.hops, route.name_there) = (0, route.address.clone());
        match route.hint.clone().filter(|_| route.failures % 2 == 0) {
            Some(endpoint) => self.dial(id, endpoint, cx),
            None => self.open(id, Via::Local),
        }
    }

    fn open(&mut self, id: RouteId, via: Via) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        route.attempt += 1;
        self.outbox.push((
            via,
            Channel {
                route: id,
                attempt: route.attempt,
            },
            Request::Open(Box::new(route.name_there.clone())),
        ));
        self.set_state(id, State::Opening(via));
    }

    fn resolve(&mut self, id: RouteId, cx: &mut Context) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        // Members that knew the destination must learn that it is gone before another takes its name.
        let all_are_new = route.newcomers.len() == route.members.len();
        let create = route
            .newcomers
            .iter()
            .find_map(|(_, want, _)| want.create.clone())
            .filter(|_| all_are_new);
        let (token, creating) = (cx.token(), create.is_some());
        route.hops += 1;
        cx.effects.push(Effect::Resolve {
            token,
            address: route.address.clone(),
            create,
            stale: route.failures > 0 || route.opening.is_some(),
        });
        self.lookups.insert(token, id);
        self.set_state(id, State::Resolving { creating });
    }

    pub fn resolved(&mut self, token: Token, resolution: Resolution, cx: &mut Context) {
        let Some(id) = self.lookups.remove(&token) else {
            return;
        };
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        let State::Resolving { creating } = route.state else {
            return;
        };
        match resolution {
            Resolution::Here => self.open(id, Via::Local),
            Resolution::At {
                endpoint,
                address,
                kind,
            } => {
                (route.name_there, route.kind) = (address, kind.or(route.kind));
                self.dial(id, endpoint, cx);
            }
            Resolution::Down { kind, reason } => {
                route.kind = kind.or(route.kind);
                self.wait(id, reason, cx);
            }
            Resolution::Unknown(reason) => self.wait(id, reason, cx),
            Resolution::Missing(reason) => {
                self.vanish(id, &FaultKind::NotFound.because(reason), !creating, cx)
            }
            Resolution::Refused(reason) => {
                self.vanish(id, &FaultKind::Limit.because(reason), false, cx)
            }
        }
    }

    fn dial(&mut self, id: RouteId, endpoint: String, cx: &mut Context) {
        if endpoint == cx.config.endpoint {
            return self.open(id, Via::Local);
        }
        let link = self.links.entry(endpoint).or_insert_with_key(|endpoint| {
            cx.effects.push(Effect::Dial {
                endpoint: endpoint.clone(),
            });
            LinkState::Dialing(BTreeSet::new())
        });
        match link {
            LinkState::Up(connection) => {
                let via = Via::Link(*connection);
                self.open(id, via);
            }
            LinkState::Dialing(routes) => {
                routes.insert(id);
                self.set_state(id, State::Dialing);
            }
        }
    }

    fn routes_dialing(&self, link: Option<LinkState>) -> Vec<RouteId> {
        let Some(LinkState::Dialing(routes)) = link else {
            return Vec::new();
        };
        routes
            .into_iter()
            .filter(|id| {
                self.routes
                    .get(id)
                    .is_some_and(|route| route.state == State::Dialing)
            })
            .collect()
    }

    pub fn link_up(&mut self, endpoint: &str, connection: ConnectionId, cx: &mut Context) {
        let earlier = self
            .links
            .insert(endpoint.into(), LinkState::Up(connection));
        for id in self.routes_dialing(earlier) {
            self.open(id, Via::Link(connection));
        }
        self.retry_now(cx);
    }

    pub fn link_down(&mut self, endpoint: &str, reason: &str, cx: &mut Context) {
        let link = self.links.remove(endpoint);
        let mut affected = match link {
            Some(LinkState::Up(connection)) => {
                let uses_it = |route: &&Route| matches!(route.state, State::Open(via) | State::Opening(via) if via == Via::Link(connection));
                self.routes
                    .values()
                    .map(Box::as_ref)
                    .filter(uses_it)
                    .map(|route| route.id)
                    .collect()
            }
            dialing => self.routes_dialing(dialing),
        };
        affected.sort_unstable();
        for id in affected {
            self.wait(id, format!("its home at {endpoint} is down ({reason})"), cx);
        }
    }

    /// Something has changed, so whatever is waiting tries again soon.
    pub fn retry_now(&mut self, cx: &Context) {
        for (until, id) in self.waiting.clone() {
            self.set_state(id, State::Waiting(until.min(cx.now.steady + 5)));
        }
    }

    pub fn retry(&mut self, address: &Address, cx: &Context) {
        let route = self
            .by_address
            .get(address)
            .and_then(|id| self.routes.get(id));
        if let Some(id) = route
            .filter(|route| matches!(route.state, State::Waiting(_)))
            .map(|route| route.id)
        {
            self.set_state(id, State::Waiting(cx.now.steady));
        }
    }

    fn wait(&mut self, id: RouteId, trouble: String, cx: &mut Context) {
        self.interrupt(id, cx);
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        route.failures += 1;
        let pause = match route.failures {
            ..=5 => 5 << route.failures,
            6..=50 => 200,
            _ => 1000,
        };
        let was_stalled = route.trouble.replace(trouble).is_some();
        let members = route.members.clone();
        self.set_state(id, State::Waiting(cx.now.steady + pause));
        if !was_stalled {
            members.into_iter().for_each(|member| self.stir(member));
        }
        self.confirm(id, cx);
    }

    pub(super) fn stir(&mut self, member: Member) {
        let is_stirred = match member {
            Member::Producer(id) => self
                .producers
                .get_mut(&id)
                .map(|producer| &mut producer.stirred),
            Member::Consumer(id) => self
                .consumers
                .get_mut(&id)
                .map(|consumer| &mut consumer.stirred),
            Member::Errand(_) | Member::Transaction(_) => None,
        };
        if is_stirred.is_none_or(|flag| !std::mem::replace(flag, true)) {
            self.stirred.push(member);
        }
    }

    /// If the route was open, tells its members that what they said may not have been heard.
    fn interrupt(&mut self, id: RouteId, cx: &mut Context) {
        let Some(route) = self
            .routes
            .get(&id)
            .filter(|route| matches!(route.state, State::Open(_)))
        else {
            return;
        };
        let members = route.members.clone();
        self.set_state(id, State::Dialing);
        for member in members {
            match member {
                Member::Producer(producer) => self.rewind(producer),
                Member::Errand(token) => self.errand_interrupted(token, cx),
                Member::Consumer(_) | Member::Transaction(_) => {}
            }
        }
    }

    pub(super) fn closed(&mut self, id: RouteId, via: Via, closure: Closure, cx: &mut Context) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        match closure {
            Closure::Reopen => {
                self.interrupt(id, cx);
                self.set_state(id, State::Dormant);
                let is_idle = |member: &Member| matches!(member, Member::Producer(id) if self.producers.get(id).is_none_or(|producer| producer.is_idle()));
                if self.routes.get(&id).is_some_and(|route| {
                    !route.newcomers.is_empty() || !route.members.iter().all(is_idle)
                }) {
                    self.pursue(id, cx);
                }
            }
            Closure::NotHere(_) if via == Via::Local && route.hops == 0 => self.resolve(id, cx),
            Closure::Elsewhere { endpoint } if route.hops <= MAX_HOPS => {
                route.hops += 1;
                self.dial(id, endpoint, cx);
            }
            Closure::Elsewhere { .. } => self.wait(id, "it is changing owner".into(), cx),
            Closure::NotHere(reason) | Closure::Unavailable(reason) => self.wait(id, reason, cx),
            Closure::Deleted => {
                route.is_deleted = true;
                let fault =
                    FaultKind::NotFound.because(format!("`{}` has been deleted", route.address));
                self.interrupt(id, cx);
                self.vanish(id, &fault, true, cx);
            }
        }
    }

    /// The destination does not exist. With `may_create`, newcomers that would create it go on.
    fn vanish(&mut self, id: RouteId, fault: &Fault, may_create: bool, cx: &mut Context) {
        self.set_state(id, State::Dialing);
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        (route.kind, route.opening) = (None, None);
        let may_create = may_create && !cx.has_ended(&route.address);
        let creators: BTreeSet<Member> = route
            .newcomers
            .iter()
            .filter(|(_, want, _)| may_create && want.create.is_some())
            .map(|(member, ..)| *member)
            .collect();
        for member in &route.members - &creators {
            self.fail_member(member, fault, cx);
            self.leave(id, member);
        }
        self.resolve(id, cx);
    }

    pub(super) fn opened(&mut self, id: RouteId, opening: Opening, cx: &mut Context) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        let State::Opening(via) = route.state else {
            return;
        };
        let newcomers: BTreeSet<Member> =
            route.newcomers.iter().map(|(member, ..)| *member).collect();
        let old_hands = &route.members - &newcomers;
        let is_another = route
            .opening
            .is_some_and(|earlier| earlier.identity != opening.identity);
        let fault = FaultKind::NotFound.because(format!(
            "`{}` has been deleted, and made anew",
            route.address
        ));
        (route.kind, route.opening, route.trouble, route.failures) =
            (Some(opening.kind), Some(opening), None, 0);
        route.is_deleted = false;
        self.set_state(id, State::Open(via));
        for member in old_hands {
            match member {
                // Sequences start again in the new one, so old deliveries must not be settled there.
                Member::Consumer(_) | Member::Transaction(_) if is_another => {
                    self.fail_member(member, &fault, cx)
                }
                Member::Consumer(consumer) => self.attach(consumer),
                Member::Errand(token) => self.send_errand(token),
                Member::Producer(_) | Member::Transaction(_) => self.stir(member),
            }
        }
        self.confirm(id, cx);
    }

    /// Lets newcomers in once the destination is open, or known to exist although its home is down.
    fn confirm(&mut self, id: RouteId, cx: &mut Context) {
        let Some(route) = self.routes.get_mut(&id) else {
            return;
        };
        let Some(kind) = route
            .kind
            .filter(|_| route.open_channel().is_some() || route.is_stalled())
        else {
            return;
        };
        let name = route.address.bare();
        self.unconfirmed.remove(&id);
        let mut newcomers = std::mem::take(&mut route.newcomers);
        newcomers.sort_by_key(|(member, ..)| *member);
        for (member, want, _) in newcomers {
            if want.kind.is_some_and(|wanted| wanted != kind) {
                let (is, wanted) = if kind == DestinationKind::Queue {
                    ("queue", "topic")
                } else {
                    ("topic", "queue")
                };
                let fault = FaultKind::NotFound.because(format!(
                    "`{name}` is a {is}, not a {wanted}; use it as a {is}, or choose another name"
                ));
                self.fail_member(member, &fault, cx);
                continue;
            }
            match member {
                Member::Producer(producer) => self.confirm_producer(producer),
                Member::Consumer(consumer) => self.confirm_consumer(consumer, kind, cx),
                Member::Errand(token) => self.send_errand(token),
                Member::Transaction(_) => {}
            }
        }
    }

    pub(super) fn time_out_unconfirmed(&mut self, id: RouteId, cx: &mut Context) {
        let Some(route) = self
            .routes
            .get(&id)
            .filter(|route| !route.newcomers.is_empty())
        else {
            self.unconfirmed.remove(&id);
            return;
        };
        let overdue: Vec<Member> = route
            .newcomers
            .iter()
            .filter(|(.., until)| *until <= cx.now.steady)
            .map(|(member, ..)| *member)
            .collect();
        if !overdue.is_empty() {
            let fault = FaultKind::Unavailable.because(route.why_unanswered());
            overdue
                .into_iter()
                .for_each(|member| self.fail_member(member, &fault, cx));
        }
    }

    pub fn unreachable(&self) -> Vec<UnreachableReport> {
        let report = |route: &Route| {
            let waiting = |member: &Member| match member {
                Member::Producer(id) => self
                    .producers
                    .get(id)
                    .map_or(0, |producer| producer.outstanding()),
                _ => 0,
            };
            let waiting_sends = route.members.iter().map(waiting).sum();
            Some(UnreachableReport {
                destination: route.address.to_string(),
                reason: route.trouble.clone()?,
                waiting_sends,
            })
        };
        self.by_address
            .values()
            .filter_map(|id| report(self.routes.get(id)?))
            .take(1000)
            .collect()
    }
}

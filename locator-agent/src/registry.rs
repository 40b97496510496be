//! What an agent knows and answers. No I/O.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::{Duration, Instant};

use waypost_program::secret::DomainSecret;

use crate::Service;
use crate::datagram::{
    self, Datagram, Filter, MAX_DATAGRAM_BYTES, MAX_SERVICE_BYTES, Message, VERSION,
};

/// Three heartbeats may be lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// How far a signed registration's time may be from the agent's, which bounds replays.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);
const MAX_INSTANCES: usize = 20_000;
const MAX_INSTANCE_ID_BYTES: usize = 64;

struct Record {
    /// `None` once withdrawn; the record stays a while so that a late heartbeat is known as old.
    service: Option<Service>,
    time: u64,
    heard: Instant,
}

/// What to do about a datagram.
#[derive(Debug, Default)]
pub(crate) struct Reaction {
    /// Never larger than the datagram, whose source address may be forged.
    pub reply: Option<Vec<u8>>,
    /// Whether it was news, to pass on to peers. Only news travels, so a ring of agents falls quiet.
    pub relay: bool,
}

pub(crate) struct Registry {
    secret: Option<DomainSecret>,
    records: BTreeMap<String, Record>,
}

impl Registry {
    pub fn new(secret: Option<DomainSecret>) -> Self {
        Self {
            secret,
            records: BTreeMap::new(),
        }
    }

    pub fn handle(&mut self, bytes: &[u8], now: Instant, unix_millis: u64) -> Reaction {
        let refused = |reason: &str| Message::Refused {
            reason: reason.into(),
        };
        let room = bytes.len().min(MAX_DATAGRAM_BYTES);
        let mut relay = false;
        let (id, answer) = match Datagram::decode(bytes) {
            // Unanswered, because two services that answer each other's noise never stop.
            Err(_) => return Reaction::default(),
            Ok(Datagram {
                message: Message::Found { .. } | Message::Registered | Message::Refused { .. },
                ..
            }) => {
                return Reaction::default();
            }
            Ok(Datagram { waypost, id, .. }) if waypost != VERSION => (
                id,
                refused(&format!(
                    "this agent speaks version {VERSION}, not {waypost}"
                )),
            ),
            Ok(Datagram {
                id,
                message: Message::Find { filter, after },
                ..
            }) => {
                let page = self.page(id, &filter, after, room, now);
                (
                    id,
                    page.unwrap_or_else(|| refused("pad the request to 1400 bytes")),
                )
            }
            Ok(Datagram {
                id,
                message:
                    Message::Register {
                        instance,
                        time,
                        service,
                    },
                ..
            }) => {
                let record = Record {
                    service,
                    time,
                    heard: now,
                };
                let outcome = self
                    .authenticate(bytes, time, unix_millis)
                    .and_then(|()| self.register(instance, record));
                relay = outcome == Ok(true);
                (id, outcome.map_or_else(refused, |_| Message::Registered))
            }
        };
        let reply = Some(Datagram::new(id, answer).encode()).filter(|reply| reply.len() <= room);
        Reaction { reply, relay }
    }

    pub fn forget_silent(&mut self, now: Instant) {
        let memory = if self.secret.is_some() {
            CLOCK_TOLERANCE * 2
        } else {
            SILENCE_LIMIT * 2
        };
        self.records.retain(|_, record| {
            if now - record.heard > SILENCE_LIMIT
                && let Some(service) = record.service.take()
            {
                tracing::debug!("{} `{}` fell silent", service.kind, service.name);
            }
            now - record.heard <= memory
        });
    }

    fn authenticate(&self, bytes: &[u8], time: u64, unix_millis: u64) -> Result<(), &'static str> {
        match &self.secret {
            Some(secret) if !datagram::is_signed(bytes, secret) => {
                Err("the domain secret is missing or wrong; give every server the same secret file")
            }
            Some(_) if Duration::from_millis(time.abs_diff(unix_millis)) > CLOCK_TOLERANCE => {
                Err("the two machines' clocks are more than 5 minutes apart; set them")
            }
            _ => Ok(()),
        }
    }

    /// Says whether the record was news.
    fn register(&mut self, instance: String, record: Record) -> Result<bool, &'static str> {
        let too_large = record
            .service
            .as_ref()
            .is_some_and(|service| service.encoded_bytes() > MAX_SERVICE_BYTES);
        let plain_id = instance
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if too_large || !plain_id || instance.len() > MAX_INSTANCE_ID_BYTES {
            return Err(
                "a service takes at most 1100 bytes, and an instance 64 letters and digits",
            );
        }
        let known = match self.records.get(&instance) {
            Some(known) if known.time >= record.time => return Ok(false),
            None if self.records.len() >= MAX_INSTANCES => {
                return Err(
                    "this agent holds 20000 services, its limit; run another on a different port",
                );
            }
            known => known.and_then(|known| known.service.as_ref()),
        };
        match (known, &record.service) {
            (None, Some(new)) => tracing::debug!(
                "{} `{}` registered at {}",
                new.kind,
                new.name,
                new.addresses.join(" ")
            ),
            (Some(old), None) => tracing::debug!("{} `{}` withdrew", old.kind, old.name),
            _ => {}
        }
        self.records.insert(instance, record);
        Ok(true)
    }

    /// As many matches as fit `room`; `None` if not even the first does.
    fn page(
        &self,
        id: u64,
        filter: &Filter,
        after: Option<String>,
        room: usize,
        now: Instant,
    ) -> Option<Message> {
        let matches = (self.records.range((
            after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        )))
        .filter(|(_, record)| now - record.heard <= SILENCE_LIMIT)
        .filter_map(|(instance, record)| Some((instance, record.service.as_ref()?)))
        .filter(|(_, service)| filter.kind.is_none_or(|kind| kind == service.kind))
        .filter(|(_, service)| {
            filter
                .name
                .as_ref()
                .is_none_or(|name| *name == service.name)
        });
        let empty = Message::Found {
            services: Vec::new(),
            next: Some(String::new()),
        };
        let mut used = Datagram::new(id, empty).encode().len();
        let (mut services, mut last) = (Vec::new(), None);
        for (instance, service) in matches {
            used += service.encoded_bytes() + 1;
            if used + instance.len() > room {
                return Some(Message::Found {
                    services,
                    next: Some(last?),
                });
            }
            services.push(service.clone());
            last = Some(instance.clone());
        }
        Some(Message::Found {
            services,
            next: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(
        instance: &str,
        time: u64,
        name: Option<&str>,
        secret: Option<&DomainSecret>,
    ) -> Vec<u8> {
        let service = name.map(|name| Service::naming(name, "http://127.0.0.1:1"));
        Datagram::request(Message::Register {
            instance: instance.into(),
            time,
            service,
        })
        .encode_request(secret)
    }

    fn count(registry: &mut Registry, now: Instant) -> usize {
        let request = Datagram::request(Message::Find {
            filter: Filter::default(),
            after: None,
        });
        let reply = registry
            .handle(&request.encode_request(None), now, 0)
            .reply
            .unwrap();
        let Message::Found { services, .. } = Datagram::decode(&reply).unwrap().message else {
            panic!("refused")
        };
        services.len()
    }

    #[test]
    fn a_silent_service_goes_within_five_seconds() {
        let (mut registry, start) = (Registry::new(None), Instant::now());
        registry.handle(&beat("a", 1, Some("A"), None), start, 0);
        assert_eq!(count(&mut registry, start + Duration::from_secs(3)), 1);
        assert_eq!(count(&mut registry, start + Duration::from_millis(4500)), 0);
    }

    #[test]
    fn a_late_heartbeat_neither_undoes_a_withdrawal_nor_travels_on() {
        let (mut registry, now) = (Registry::new(None), Instant::now());
        assert!(
            registry
                .handle(&beat("a", 1, Some("A"), None), now, 0)
                .relay
        );
        assert!(registry.handle(&beat("a", 3, None, None), now, 0).relay);
        assert!(
            !registry
                .handle(&beat("a", 2, Some("A"), None), now, 0)
                .relay
        );
        assert_eq!(count(&mut registry, now), 0);
    }

    #[test]
    fn only_a_fresh_registration_signed_with_the_secret_counts() {
        let (secret, wrong) = (DomainSecret::new("right"), DomainSecret::new("wrong"));
        let (mut registry, now, clock) = (
            Registry::new(Some(secret.clone())),
            Instant::now(),
            1_000_000,
        );
        for (time, signer) in [(clock, None), (clock, Some(&wrong)), (1, Some(&secret))] {
            let reply = registry
                .handle(&beat("a", time, Some("A"), signer), now, clock)
                .reply
                .unwrap();
            assert!(matches!(
                Datagram::decode(&reply).unwrap().message,
                Message::Refused { .. }
            ));
        }
        assert_eq!(count(&mut registry, now), 0);
        registry.handle(&beat("a", clock, Some("A"), Some(&secret)), now, clock);
        registry.handle(&beat("a", clock + 1, None, None), now, clock);
        assert_eq!(count(&mut registry, now), 1);
    }

    #[test]
    fn no_reply_is_larger_than_its_request() {
        let (mut registry, now) = (Registry::new(None), Instant::now());
        for number in 0..50 {
            registry.handle(&beat(&format!("i{number}"), 1, Some("A"), None), now, 0);
        }
        let mut request = br#"{"waypost":1,"type":"find"}"#.to_vec();
        let mut largest = 0;
        while request.len() < 1500 {
            let reply = registry.handle(&request, now, 0).reply.unwrap_or_default();
            assert!(reply.len() <= request.len().min(MAX_DATAGRAM_BYTES));
            largest = largest.max(reply.len());
            request.push(b' ');
        }
        assert!(largest > 1200);
    }

    #[test]
    fn noise_and_replies_get_no_reply() {
        let mut registry = Registry::new(None);
        let reply = Datagram::new(1, Message::Registered).encode_request(None);
        for noise in [&b""[..], &[0; 1400], &[b'['; 1400], &[0xff; 9], &reply] {
            assert!(registry.handle(noise, Instant::now(), 0).reply.is_none());
        }
    }
}

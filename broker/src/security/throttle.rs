//! Slows guessing, and bounds what callers who have not logged in can hold.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::locked;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// An attempt whose turn is further off than this is refused unchecked.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);
const MAX_REMEMBERED: usize = 50_000;
const MAX_PENDING: usize = 4096;
const MAX_PENDING_PER_ADDRESS: usize = 1024;

struct Failures {
    count: u32,
    next_turn: Instant,
}

impl Failures {
    fn delay(&self) -> Duration {
        (FIRST_DELAY * (1 << self.count.saturating_sub(1).min(8))).min(LONGEST_DELAY)
    }
}

/// Failures are counted for a user at an address, so that a guesser locks nobody else out.
///
/// After one, attempts take turns *before* they are checked. Delaying only the refusal would not do:
/// a guesser would try many at once, and take silence for a no.
#[derive(Default)]
pub(super) struct Throttle {
    hasher: RandomState,
    failures: Mutex<HashMap<u64, Failures>>,
}

impl Throttle {
    /// How long this attempt must wait; `None` if too many are waiting.
    pub fn take_turn(&self, from: IpAddr, user: &str, now: Instant) -> Option<Duration> {
        let mut all = locked(&self.failures);
        let Some(failures) = all.get_mut(&self.key(from, user)) else {
            return Some(Duration::ZERO);
        };
        let wait = Some(failures.next_turn.saturating_duration_since(now))
            .filter(|wait| *wait <= LONGEST_WAIT)?;
        failures.next_turn = now + wait + failures.delay();
        Some(wait)
    }

    /// Gives how long to hold the refusal back.
    pub fn failed(&self, from: IpAddr, user: &str, now: Instant) -> Duration {
        let mut all = locked(&self.failures);
        if all.len() >= MAX_REMEMBERED {
            all.retain(|_, failures| {
                failures.count > 1 && now < failures.next_turn + FORGOTTEN_AFTER
            });
            if all.len() >= MAX_REMEMBERED / 2 {
                all.clear();
            }
        }
        let failures = all.entry(self.key(from, user)).or_insert(Failures {
            count: 0,
            next_turn: now,
        });
        failures.count = failures.count.saturating_add(1);
        failures.next_turn = failures.next_turn.max(now + failures.delay());
        failures.delay()
    }

    pub fn succeeded(&self, from: IpAddr, user: &str) {
        locked(&self.failures).remove(&self.key(from, user));
    }

    fn key(&self, from: IpAddr, user: &str) -> u64 {
        self.hasher.hash_one((network(from), user))
    }
}

/// One machine can have a whole IPv6 /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => IpAddr::V6((v6.to_bits() >> 64 << 64).into()),
        v4 => v4,
    }
}

/// Counts the connections that have not logged in yet.
#[derive(Clone, Default)]
pub(super) struct Lobby(Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>);

pub(super) struct Seat(Lobby, IpAddr);

impl Lobby {
    pub fn enter(&self, from: IpAddr) -> Option<Seat> {
        let (from, (total, by_address)) = (network(from), &mut *locked(&self.0));
        if *total >= MAX_PENDING || by_address.get(&from) >= Some(&MAX_PENDING_PER_ADDRESS) {
            return None;
        }
        *total += 1;
        *by_address.entry(from).or_default() += 1;
        Some(Seat(self.clone(), from))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (total, by_address) = &mut *locked(&self.0.0);
        *total -= 1;
        if let Some(count @ 2..) = by_address.remove(&self.1) {
            by_address.insert(self.1, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
    const THERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

    #[test]
    fn guesses_at_once_take_turns_and_hold_nobody_else_up() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let delays: Vec<_> = (0..7)
            .map(|_| throttle.failed(HERE, "ann", now).as_millis())
            .collect();
        assert_eq!(delays, [100, 200, 400, 800, 1600, 2000, 2000]);
        let turns: Vec<_> = (0..3)
            .map(|_| {
                throttle
                    .take_turn(HERE, "ann", now)
                    .map(|wait| wait.as_secs())
            })
            .collect();
        assert_eq!(turns, [Some(2), Some(4), None]);
        assert_eq!(throttle.take_turn(THERE, "ann", now), Some(Duration::ZERO));
        assert_eq!(throttle.take_turn(HERE, "bob", now), Some(Duration::ZERO));
        throttle.succeeded(HERE, "ann");
        assert_eq!(throttle.take_turn(HERE, "ann", now), Some(Duration::ZERO));
    }

    #[test]
    fn one_address_cannot_fill_the_lobby() {
        let lobby = Lobby::default();
        let mut seats: Vec<_> = (0..MAX_PENDING).filter_map(|_| lobby.enter(HERE)).collect();
        assert_eq!(seats.len(), MAX_PENDING_PER_ADDRESS);
        assert!(lobby.enter(THERE).is_some());
        seats.pop();
        assert!(lobby.enter(HERE).is_some());
    }
}

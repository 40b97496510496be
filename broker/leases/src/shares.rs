//! Who should own which destination.
//!
//! A change of owner rolls back the transactions that are open on a destination. So a new one goes
//! straight to the member with the fewest, and one that is running moves only when members change.

use std::collections::{BTreeMap, BTreeSet};

use waypost_rows::DestinationId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Part of a member's share.
    Counted,
    /// Needs an owner, and is never moved for the sake of balance.
    Uncounted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// No live member owns them.
    Orphaned,
    /// They are this member's: it must stop running them first.
    HandOver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer<Member> {
    pub reason: Reason,
    pub heir: Member,
    pub destinations: Vec<DestinationId>,
}

type Group<Member> = (Option<Member>, Weight);

/// One member's view of the cluster.
#[derive(Clone, Debug)]
pub struct Shares<Member> {
    me: Member,
    /// The live members, and whether each takes work.
    members: BTreeMap<Member, bool>,
    groups: BTreeMap<Group<Member>, BTreeSet<DestinationId>>,
    /// Destinations being created for each member, which the view does not show yet.
    promised: BTreeMap<Member, usize>,
    owes_newcomer: bool,
    is_leaving: bool,
}

impl<Member: Ord + Clone> Shares<Member> {
    pub fn new(me: Member) -> Self {
        Self {
            me,
            members: BTreeMap::new(),
            groups: BTreeMap::new(),
            promised: BTreeMap::new(),
            owes_newcomer: false,
            is_leaving: false,
        }
    }

    /// The live members, and whether each takes work: one that is starting or stopping does not.
    pub fn set_members(&mut self, members: BTreeMap<Member, bool>) {
        let is_new =
            |(member, works): (_, &bool)| *works && self.members.get(member) != Some(&true);
        self.owes_newcomer |= members.iter().any(is_new);
        self.members = members;
    }

    pub fn set_owner(&mut self, destination: DestinationId, owner: Option<Member>, weight: Weight) {
        self.remove(destination);
        if let Some(promised) = owner
            .as_ref()
            .and_then(|owner| self.promised.get_mut(owner))
        {
            *promised = promised.saturating_sub(1);
        }
        let group = self.groups.entry((owner, weight)).or_default();
        group.insert(destination);
    }

    pub fn remove(&mut self, destination: DestinationId) {
        self.groups.retain(|_, group| {
            group.remove(&destination);
            !group.is_empty()
        });
    }

    /// From now on the plan gives everything away, if anyone is left to take it.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// The owner for a destination that is about to be created.
    pub fn owner_for_new(&mut self) -> Member {
        let promised = |member| self.promised.get(member).copied().unwrap_or(0);
        let loads = self.loads();
        let fewest = loads
            .iter()
            .min_by_key(|(member, load)| (*load + promised(*member), **member != self.me));
        let owner = fewest.map_or(&self.me, |(member, _)| member).clone();
        *self.promised.entry(owner.clone()).or_default() += 1;
        owner
    }

    /// What this member should do now. Every member makes the same plan from the same view, and
    /// asks again until nothing is left.
    pub fn plan(&mut self, trusts_absences: bool) -> Vec<Transfer<Member>> {
        self.promised.clear();
        let mut loads = self.loads();
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for ((owner, weight), destinations) in &self.groups {
            let reason = match owner {
                Some(owner) if *owner == self.me && self.is_leaving => Reason::HandOver,
                Some(owner) if self.members.contains_key(owner) || !trusts_absences => continue,
                _ => Reason::Orphaned,
            };
            for &destination in destinations {
                let Some((heir, load)) = loads.iter_mut().min_by_key(|(_, load)| **load) else {
                    break;
                };
                *load += usize::from(*weight == Weight::Counted);
                moves
                    .entry((reason, heir.clone()))
                    .or_default()
                    .push(destination);
            }
        }
        if self.owes_newcomer && moves.is_empty() {
            let mine = self.groups.get(&(Some(self.me.clone()), Weight::Counted));
            let heirs = self.heirs_for_balance(loads);
            for (&destination, heir) in mine.into_iter().flatten().rev().zip(heirs) {
                moves
                    .entry((Reason::HandOver, heir))
                    .or_default()
                    .push(destination);
            }
            self.owes_newcomer = !moves.is_empty();
        }
        let transfer = |((reason, heir), destinations)| Transfer {
            reason,
            heir,
            destinations,
        };
        moves.into_iter().map(transfer).collect()
    }

    /// Levels all the loads, and answers with an heir for each destination that this member gives.
    fn heirs_for_balance(&self, loads: BTreeMap<Member, usize>) -> Vec<Member> {
        let mut loads: Vec<_> = loads
            .into_iter()
            .map(|(member, load)| (load, member))
            .collect();
        let mut heirs = Vec::new();
        loop {
            loads.sort();
            match &mut loads[..] {
                [(fewest, heir), .., (most, donor)] if *most > *fewest + 1 => {
                    (*fewest, *most) = (*fewest + 1, *most - 1);
                    heirs.extend((*donor == self.me).then(|| heir.clone()));
                }
                _ => return heirs,
            }
        }
    }

    /// The share of each member that takes work. A member that is starting alone counts as one.
    fn loads(&self) -> BTreeMap<Member, usize> {
        let load = |member: &Member| {
            let group = self.groups.get(&(Some(member.clone()), Weight::Counted));
            (member.clone(), group.map_or(0, BTreeSet::len))
        };
        let workers = self.members.iter().filter(|(_, works)| **works);
        let mut loads: BTreeMap<_, _> = workers.map(|(member, _)| load(member)).collect();
        if self.is_leaving {
            loads.remove(&self.me);
        } else if loads.is_empty() {
            loads.extend([load(&self.me)]);
        }
        loads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `owners` has a letter for each destination.
    fn view(me: char, members: &str, owners: &str) -> Shares<char> {
        let mut shares = Shares::new(me);
        shares.set_members(members.chars().map(|member| (member, true)).collect());
        for (id, owner) in (0..).zip(owners.chars()) {
            shares.set_owner(DestinationId(id), Some(owner), Weight::Counted);
        }
        shares
    }

    fn apply(plan: Vec<Transfer<char>>, owners: &str) -> String {
        let mut owners: Vec<_> = owners.chars().collect();
        for transfer in plan {
            for id in transfer.destinations {
                owners[id.0 as usize] = transfer.heir;
            }
        }
        owners.into_iter().collect()
    }

    #[test]
    fn survivors_share_out_only_what_the_dead_member_had() {
        let mut shares = view('a', "ab", "aabxxx");
        assert_eq!(shares.plan(false), []);
        assert_eq!(apply(shares.plan(true), "aabxxx"), "aabbab");
    }

    #[test]
    fn members_that_act_at_once_give_a_newcomer_its_share_and_no_more() {
        let before = "aaaaaabbbbbb";
        let plans = ['a', 'b', 'c'].map(|me| view(me, "abc", before).plan(true));
        assert_eq!(apply(plans.concat(), before), "aaaaccbbbbcc");
    }

    #[test]
    fn deletions_move_nothing_and_new_destinations_fill_the_gap() {
        let mut shares = view('a', "ab", "aaabbb");
        assert_eq!(shares.plan(true), []);
        (3..6).for_each(|id| shares.remove(DestinationId(id)));
        assert_eq!(shares.plan(true), []);
        let owners: String = (0..5).map(|_| shares.owner_for_new()).collect();
        assert_eq!(owners, "bbbab");
    }

    #[test]
    fn leaver_gives_everything_to_members_that_take_work_or_else_keeps_it() {
        let mut shares = view('a', "abc", "aabc");
        shares.leave();
        shares.set_members([('a', true), ('b', false), ('c', true)].into());
        assert_eq!(apply(shares.plan(true), "aabc"), "ccbc");
        shares.set_members([('a', true), ('b', false)].into());
        assert_eq!(shares.plan(true), []);
    }
}

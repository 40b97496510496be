//! A member's lease, as its own steady clock sees it. Times are in milliseconds.

/// One unbroken stretch of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(u64);

#[derive(Clone, Debug)]
pub struct Lease {
    timeout: u64,
    term: Term,
    began: u64,
    until: u64,
    is_verified: bool,
}

impl Lease {
    pub fn new(timeout_millis: u64) -> Self {
        Self {
            timeout: timeout_millis,
            term: Term(0),
            began: 0,
            until: 0,
            is_verified: false,
        }
    }

    /// How often to renew. It is also how late a member may notice that another has died.
    pub fn renewal_interval(&self) -> u64 {
        (self.timeout / 6).clamp(10, 500)
    }

    /// The database began the lease some time after `asked`, so it ends here first, even if this
    /// clock runs a twentieth slow.
    pub fn renewed(&mut self, asked: u64, answered: u64) {
        if answered >= self.until {
            self.term.0 += 1;
            self.began = answered;
            self.is_verified = false;
        }
        self.until = asked + self.timeout - self.timeout / 20;
    }

    pub fn holds(&self, now: u64) -> bool {
        now < self.until
    }

    /// After a gap, others may have taken this member's destinations. It must wait out the changes
    /// of owner that are under way, let go of what it has lost, and then call [`Self::verified`].
    pub fn unverified_term(&self) -> Option<Term> {
        (!self.is_verified).then_some(self.term)
    }

    pub fn verified(&mut self, term: Term) {
        self.is_verified |= term == self.term;
    }

    /// Until when the member may accept and deliver.
    pub fn usable_until(&self) -> Option<u64> {
        self.is_verified.then_some(self.until)
    }

    /// Whether a member without a lease can be taken for dead. What broke this member's lease, such
    /// as a restart of the database, may have broken theirs, so they get time to come back.
    pub fn trusts_absences(&self, now: u64) -> bool {
        self.holds(now) && (self.term == Term(1) || now >= self.began + self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running() -> Lease {
        let mut lease = Lease::new(3000);
        lease.renewed(0, 10);
        lease.verified(lease.unverified_term().unwrap());
        lease
    }

    #[test]
    fn lease_counts_from_the_request_however_slow_the_answer() {
        let mut lease = running();
        lease.renewed(500, 2800);
        assert_eq!(lease.usable_until(), Some(3350));
        assert!(lease.trusts_absences(3349) && !lease.trusts_absences(3350));
    }

    #[test]
    fn after_a_gap_nothing_is_usable_until_that_very_term_is_verified() {
        let mut lease = running();
        lease.renewed(2000, 2850);
        let second = lease.unverified_term().unwrap();
        lease.renewed(9000, 9010);
        lease.verified(second);
        assert_eq!(lease.usable_until(), None);
        lease.verified(lease.unverified_term().unwrap());
        assert_eq!(lease.usable_until(), Some(11_850));
    }

    #[test]
    fn after_a_gap_the_others_get_a_whole_lease_to_come_back() {
        let mut lease = running();
        lease.renewed(9000, 9000);
        lease.renewed(11_000, 11_000);
        assert!(!lease.trusts_absences(11_999) && lease.trusts_absences(12_000));
    }
}

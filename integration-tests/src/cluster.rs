//! Brokers that share a name and a PostgreSQL database.

use serde_json::Value;

use crate::{Server, Site, eventually, wait_until};

pub struct Cluster {
    pub members: Vec<Server>,
}

impl Cluster {
    pub const NAME: &str = "C";

    /// Starts a member for each URL, all at once.
    pub fn start(site: &Site, urls: &[String], settings: &[&str]) -> Self {
        let unstarted = |url| {
            let url = format!("-Durl={url}");
            site.unstarted_broker(Self::NAME, &[&[url.as_str()], settings].concat())
        };
        let mut members: Vec<_> = urls.iter().map(unstarted).collect();
        members.iter_mut().for_each(Server::spawn);
        members.iter_mut().for_each(Server::wait_until_ready);
        Self { members }
    }

    /// Every member's AMQP URL, for a client to fail over between.
    pub fn urls(&self) -> String {
        let urls: Vec<_> = self.members.iter().map(Server::amqp).collect();
        urls.join(",")
    }

    /// Creates the first queues, and waits until each has its owner.
    pub fn create_queues(&self, site: &Site, names: &[&str], settings: &[&str]) {
        for name in names {
            let create = ["create", "queue", name, "--server", Self::NAME];
            site.jmadmin(&[&create, settings].concat()).succeeds();
        }
        self.wait_for_owners(site, names.len());
    }

    pub fn wait_for_owners(&self, site: &Site, destinations: usize) {
        wait_until("every destination to have an owner", || {
            self.shares(site).concat().len() == destinations
        });
    }

    /// The names of the destinations that each member runs, as `jmadmin status` shows them.
    pub fn shares(&self, site: &Site) -> Vec<Vec<String>> {
        let status = site.jmadmin(&["--json", "status"]).json();
        let brokers = status["brokers"].as_array().expect("a list of brokers");
        let share = |member: &Server| {
            let ours = brokers
                .iter()
                .filter(|broker| broker["amqp"] == member.amqp());
            let names = ours
                .filter_map(|broker| broker["runs"].as_array())
                .flatten();
            names.filter_map(Value::as_str).map(str::to_owned).collect()
        };
        self.members.iter().map(share).collect()
    }

    /// The index of the member that runs a destination.
    pub fn owner_of(&self, site: &Site, name: &str) -> usize {
        eventually(&format!("{name} to have an owner"), || {
            let shares = self.shares(site);
            shares
                .iter()
                .position(|share| share.iter().any(|it| it == name))
        })
    }
}

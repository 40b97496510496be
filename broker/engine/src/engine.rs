//! The engine as the driver sees it.

use std::time::Duration;

use crate::{
    Address, ClientReport, Config, DestinationReport, Effect, Input, Now, StatusReport,
    TransactionReport,
};

pub struct Engine {
    config: Config,
}

impl Engine {
    pub fn new(config: Config, _now: Now) -> Self {
        Self { config }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn handle(&mut self, _input: Input, _now: Now) {}

    /// Does what the inputs and the time call for. Returns how long until it must be called again.
    pub fn flush(&mut self, _now: Now, _effects: &mut Vec<Effect>) -> Duration {
        Duration::from_secs(1)
    }

    /// Up to `limit` of the destinations that this broker owns, in order of address.
    pub fn destinations(&self, _after: Option<&Address>, _limit: usize) -> Vec<DestinationReport> {
        Vec::new()
    }

    pub fn destination(&self, _address: &Address) -> Option<DestinationReport> {
        None
    }

    pub fn clients(&self) -> Vec<ClientReport> {
        Vec::new()
    }

    pub fn transactions(&self) -> Vec<TransactionReport> {
        Vec::new()
    }

    pub fn status(&self) -> StatusReport {
        StatusReport::default()
    }
}

//! What an owner keeps of each destination, whether or not it is in memory.

use crate::context::Seat;
use crate::destination::{Destination, Recovery};
use crate::{Command, Hosted, Millis, Release, Token};
use std::collections::BTreeSet;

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

    pub(super) fn is_in_transit(&self) -> bool {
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
    /// Encoded, because there may be a million, and so each takes a tenth of the memory.
    pub last_report: Option<Box<[u8]>>,
    /// Why it could not be loaded, and when that may be tried again.
    pub fault: Option<String>,
    pub retry_at: Millis,
    /// While inactive: when it must be loaded although nobody asks.
    pub wake_at: Option<Millis>,
    /// An activation that was asked for before a reset is still to be answered, and must be ignored.
    pub stale_activations: u32,
    pub stirred: bool,
    pub timer: Option<Millis>,
    pub idle_since: Option<Millis>,
}

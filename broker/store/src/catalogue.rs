//! What a store records besides rows: its destinations, and the server's documents.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use waypost_rows::{DestinationId, Epoch};
pub use waypost_settings::DestinationKind;

use crate::MemberId;

/// How far a destination is in its life. The store records it and draws no conclusions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryState {
    /// Created here, and not yet bound in the naming service.
    Pending,
    /// This server is its home.
    Bound,
    /// Lives as long as one connection, and is never bound.
    Temporary,
    /// Being copied here from its home. Must not be run or bound.
    Arriving,
    /// Stopped here for the last step of a move. Must not be run or bound.
    Leaving,
    /// Being deleted: its name may still be bound.
    Deleting,
}

/// A destination in the catalogue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    pub id: DestinationId,
    /// Unique in the store.
    pub name: String,
    pub kind: DestinationKind,
    pub state: EntryState,
    /// Settings changed while running. The store does not look inside.
    pub settings: Value,
    /// That of the latest activation.
    pub epoch: Epoch,
    /// The cluster member that runs it, or last did. Always `None` on SQLite.
    pub owner: Option<MemberId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewEntry {
    pub name: String,
    pub kind: DestinationKind,
    pub state: EntryState,
    pub settings: Value,
    /// Every activation gets a higher epoch than this.
    pub epoch_floor: Epoch,
    /// The cluster member that will run it.
    pub owner: Option<MemberId>,
}

impl NewEntry {
    pub fn new(name: &str, kind: DestinationKind, state: EntryState) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            state,
            settings: Value::Null,
            epoch_floor: Epoch(0),
            owner: None,
        }
    }

    pub fn with_settings(self, settings: Value) -> Self {
        Self { settings, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Created {
    New(Entry),
    /// The name was taken, by this entry.
    Existing(Entry),
}

impl Created {
    pub fn into_entry(self) -> Entry {
        match self {
            Self::New(entry) | Self::Existing(entry) => entry,
        }
    }
}

/// The parts of an entry to change; `None` leaves a part as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryChange {
    pub state: Option<EntryState>,
    pub settings: Option<Value>,
    /// Raises the epoch to at least this.
    pub epoch_floor: Option<Epoch>,
    /// Changes nothing unless the entry is at this epoch.
    pub only_at: Option<Epoch>,
}

impl EntryChange {
    pub fn state(state: EntryState) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }

    pub fn settings(settings: Value) -> Self {
        Self {
            settings: Some(settings),
            ..Self::default()
        }
    }
}

/// The answer to activating one destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activation {
    Active(Epoch),
    /// Another live member of the cluster runs it.
    OwnedBy(MemberId),
    /// It is not in the catalogue.
    Missing,
}

/// A named JSON value of the server as a whole, such as a forward or a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    pub name: String,
    /// Differs after every write, also when the document was removed in between.
    pub version: u64,
    pub value: Value,
}

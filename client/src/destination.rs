//! Where messages go.

use std::fmt;

use waypost_wire::{Source, Target};

/// What a [`Destination`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DestinationKind {
    /// Each message goes to one consumer.
    Queue,
    /// Each message goes to every subscription.
    Topic,
    /// A queue that lives as long as the connection that made it.
    TemporaryQueue,
    /// A topic that lives as long as the connection that made it.
    TemporaryTopic,
}

impl DestinationKind {
    /// In the order of their codes in the JMS mapping's annotations.
    const ALL: [Self; 4] = [
        Self::Queue,
        Self::Topic,
        Self::TemporaryQueue,
        Self::TemporaryTopic,
    ];

    pub(crate) fn code(self) -> i8 {
        self as i8
    }

    pub(crate) fn from_code(code: u64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }

    pub(crate) fn capability(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
            Self::TemporaryQueue => "temporary-queue",
            Self::TemporaryTopic => "temporary-topic",
        }
    }
}

/// An AMQP address, and perhaps what it is. A string converts into one that leaves that to the
/// broker: Waypost takes a bare name, a full `D/MQueues/NAME`, `queue://NAME` or `topic://NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    address: String,
    kind: Option<DestinationKind>,
}

impl Destination {
    pub(crate) fn new(address: impl Into<String>, kind: Option<DestinationKind>) -> Self {
        Self {
            address: address.into(),
            kind,
        }
    }

    /// A queue.
    pub fn queue(address: impl Into<String>) -> Self {
        Self::new(address, Some(DestinationKind::Queue))
    }

    /// A topic.
    pub fn topic(address: impl Into<String>) -> Self {
        Self::new(address, Some(DestinationKind::Topic))
    }

    /// The address.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What it is, if that is known.
    pub fn kind(&self) -> Option<DestinationKind> {
        self.kind
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(
            self.kind,
            Some(DestinationKind::Topic | DestinationKind::TemporaryTopic)
        ) || self.address.starts_with("topic://")
    }

    pub(crate) fn is_temporary(&self) -> bool {
        matches!(
            self.kind,
            Some(DestinationKind::TemporaryQueue | DestinationKind::TemporaryTopic)
        )
    }

    fn capabilities(&self) -> Vec<String> {
        self.kind
            .iter()
            .map(|kind| kind.capability().into())
            .collect()
    }

    pub(crate) fn source(&self) -> Source {
        Source {
            capabilities: self.capabilities(),
            ..Source::at(&self.address)
        }
    }

    pub(crate) fn target(&self) -> Target {
        Target {
            capabilities: self.capabilities(),
            ..Target::at(&self.address)
        }
    }
}

impl From<&str> for Destination {
    fn from(address: &str) -> Self {
        Self::new(address, None)
    }
}

impl From<String> for Destination {
    fn from(address: String) -> Self {
        Self::new(address, None)
    }
}

impl From<&String> for Destination {
    fn from(address: &String) -> Self {
        Self::new(address, None)
    }
}

impl From<&Destination> for Destination {
    fn from(destination: &Destination) -> Self {
        destination.clone()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.address)
    }
}

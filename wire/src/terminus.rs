//! The two ends of a link (3.5 and 4.5.1).

use crate::codec::{Field, Result, Symbol, fields_of};
use crate::{DecodeError, Fields, Outcome, Value, ValueRef, descriptor};

choice! {
    /// What a terminus keeps durably.
    pub enum Durability: u32 as u32 {
        /// Nothing.
        #[default]
        None = 0,
        /// Its existence and configuration.
        Configuration = 1,
        /// Its unsettled deliveries too.
        UnsettledState = 2,
    }
}

choice! {
    /// When a terminus starts to expire.
    pub enum ExpiryPolicy: Symbol as String {
        /// When its link detaches.
        LinkDetach = "link-detach",
        /// When its session ends.
        #[default]
        SessionEnd = "session-end",
        /// When its connection closes.
        ConnectionClose = "connection-close",
        /// Never.
        Never = "never",
    }
}

composite! {
    /// Where a link's messages come from.
    pub struct Source = descriptor::SOURCE {
        /// The node.
        address: Option<String> = None,
        /// What is kept durably.
        durable: Durability = Durability::None,
        /// When `timeout` starts.
        expiry_policy: ExpiryPolicy = ExpiryPolicy::SessionEnd,
        /// Seconds until expiry.
        timeout: u32 = 0,
        /// The peer is asked to create the node, or has done so.
        dynamic: bool = false,
        /// What such a node is to be like.
        dynamic_node_properties: Fields = Fields::new(),
        /// `move` or `copy`.
        [Option<Symbol>] distribution_mode: Option<String> = None,
        /// Described values, under keys that the receiver chose.
        filter: Fields = Fields::new(),
        /// The outcome of deliveries settled without one.
        default_outcome: Option<Outcome> = None,
        /// The outcomes that may be used.
        outcomes: Vec<String> = Vec::new(),
        /// Such as `queue`, `topic` or `shared`.
        capabilities: Vec<String> = Vec::new(),
    }
}

composite! {
    /// Where a link's messages go.
    pub struct Target = descriptor::TARGET {
        /// The node; none for an anonymous producer.
        address: Option<String> = None,
        /// What is kept durably.
        durable: Durability = Durability::None,
        /// When `timeout` starts.
        expiry_policy: ExpiryPolicy = ExpiryPolicy::SessionEnd,
        /// Seconds until expiry.
        timeout: u32 = 0,
        /// The peer is asked to create the node, or has done so.
        dynamic: bool = false,
        /// What such a node is to be like.
        dynamic_node_properties: Fields = Fields::new(),
        /// Such as `queue` or `topic`.
        capabilities: Vec<String> = Vec::new(),
    }
}

composite! {
    /// The target that declares and discharges transactions.
    pub struct Coordinator = descriptor::COORDINATOR {
        /// Such as `amqp:local-transactions`.
        capabilities: Vec<String> = Vec::new(),
    }
}

/// What stands in the target field of an attach.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetKind {
    /// An ordinary target.
    Node(Target),
    /// A transaction coordinator.
    Coordinator(Coordinator),
}

impl Source {
    /// A source with this address and otherwise the defaults.
    pub fn at(address: impl Into<String>) -> Self {
        Self {
            address: Some(address.into()),
            ..Self::default()
        }
    }

    /// Whether `capability` is listed.
    pub fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|listed| listed == capability)
    }

    /// The key and content of the filter with this descriptor. Clients disagree on keys.
    pub fn filter_described_as(&self, code: u64) -> Option<(&str, &Value)> {
        self.filter
            .iter()
            .find_map(|(key, value)| Some((key, value.described_as(code)?)))
    }

    /// The JMS selector.
    pub fn selector(&self) -> Option<&str> {
        self.filter_described_as(descriptor::SELECTOR_FILTER)?
            .1
            .as_str()
    }

    /// Sets the JMS selector, as Qpid JMS does.
    pub fn set_selector(&mut self, selector: &str) {
        let filter = Value::described(descriptor::SELECTOR_FILTER, selector);
        self.filter.insert("jms-selector", filter);
    }

    /// Whether the no-local filter is present.
    pub fn no_local(&self) -> bool {
        self.filter_described_as(descriptor::NO_LOCAL_FILTER)
            .is_some()
    }

    /// Adds the no-local filter, as Qpid JMS does.
    pub fn set_no_local(&mut self) {
        let filter = Value::described(descriptor::NO_LOCAL_FILTER, "NoLocalFilter{}");
        self.filter.insert("no-local", filter);
    }
}

impl Target {
    /// A target with this address and otherwise the defaults.
    pub fn at(address: impl Into<String>) -> Self {
        Self {
            address: Some(address.into()),
            ..Self::default()
        }
    }

    /// Whether `capability` is listed.
    pub fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|listed| listed == capability)
    }
}

impl From<Target> for TargetKind {
    fn from(target: Target) -> Self {
        Self::Node(target)
    }
}

impl Field for TargetKind {
    fn decode(value: ValueRef<'_>) -> Result<Self> {
        match fields_of(value)? {
            (descriptor::TARGET, fields) => Target::from_fields(fields).map(Self::Node),
            (descriptor::COORDINATOR, fields) => {
                Coordinator::from_fields(fields).map(Self::Coordinator)
            }
            _ => Err(DecodeError::WRONG_TYPE),
        }
    }

    fn encode(field: &Self, out: &mut Vec<u8>) {
        match field {
            Self::Node(target) => target.encode(out),
            Self::Coordinator(coordinator) => coordinator.encode(out),
        }
    }
}

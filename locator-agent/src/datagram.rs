//! What agents and their clients say to each other; `docs/locator.md` describes it.

use serde::{Deserialize, Serialize};
use waypost_program::secret::DomainSecret;

/// Crosses an ordinary network without fragmenting.
pub(crate) const MAX_DATAGRAM_BYTES: usize = 1400;
/// Leaves room in a datagram for what goes round one service.
pub(crate) const MAX_SERVICE_BYTES: usize = 1100;
pub(crate) const VERSION: u32 = 1;
const SIGNING_PURPOSE: &str = "locator";

/// What a registered process is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ServiceKind {
    Agent,
    Naming,
    Broker,
    /// A kind that a later release added.
    #[serde(other)]
    Other,
}

impl std::fmt::Display for ServiceKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Agent => "agent",
            Self::Naming => "naming",
            Self::Broker => "broker",
            Self::Other => "other",
        })
    }
}

/// A running agent, naming service or broker.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Service {
    pub kind: ServiceKind,
    /// Only brokers have one.
    pub domain: Option<String>,
    pub name: String,
    /// URLs, or an agent's `HOST:PORT`.
    pub addresses: Vec<String>,
}

impl Service {
    pub fn naming(name: &str, url: &str) -> Self {
        Self {
            kind: ServiceKind::Naming,
            domain: None,
            name: name.into(),
            addresses: vec![url.into()],
        }
    }

    pub fn broker(domain: &str, name: &str, addresses: Vec<String>) -> Self {
        Self {
            kind: ServiceKind::Broker,
            domain: Some(domain.into()),
            name: name.into(),
            addresses,
        }
    }

    pub(crate) fn encoded_bytes(&self) -> usize {
        serde_json::json!(self).to_string().len()
    }
}

/// Narrows a search; what is left out matches anything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ServiceKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum Message {
    Find {
        #[serde(flatten)]
        filter: Filter,
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<String>,
    },
    Found {
        services: Vec<Service>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next: Option<String>,
    },
    /// A heartbeat, or without a service a withdrawal. `time` only rises for one instance.
    Register {
        instance: String,
        time: u64,
        service: Option<Service>,
    },
    Registered,
    Refused {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Datagram {
    pub waypost: u32,
    /// Chosen by the asker and repeated in the reply.
    #[serde(default)]
    pub id: u64,
    #[serde(flatten)]
    pub message: Message,
}

impl Datagram {
    pub fn new(id: u64, message: Message) -> Self {
        Self {
            waypost: VERSION,
            id,
            message,
        }
    }

    /// A request, with an id that nobody off the path can guess.
    pub fn request(message: Message) -> Self {
        // 53 bits, which every JSON library keeps exactly.
        Self::new(
            u64::from_le_bytes(waypost_program::secret::random_bytes()) >> 11,
            message,
        )
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into_bytes()
    }

    /// Encodes a request, padded so that the agent may answer in full.
    pub fn encode_request(&self, secret: Option<&DomainSecret>) -> Vec<u8> {
        let mut bytes = self.encode();
        let room = match self.message {
            Message::Find { .. } => MAX_DATAGRAM_BYTES,
            _ => 256,
        };
        bytes.resize(bytes.len().max(room), b' ');
        if let Some(secret) = secret {
            let signature = secret.sign(SIGNING_PURPOSE, &bytes);
            bytes.push(0);
            bytes.extend(signature.bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(split_signature(bytes).0)
    }
}

#[cfg(feature = "server")]
pub(crate) fn is_signed(bytes: &[u8], secret: &DomainSecret) -> bool {
    let (signed, signature) = split_signature(bytes);
    secret.verify(SIGNING_PURPOSE, signed, signature)
}

fn split_signature(bytes: &[u8]) -> (&[u8], &[u8]) {
    match bytes.iter().position(|byte| *byte == 0) {
        Some(at) => (&bytes[..at], &bytes[at + 1..]),
        None => (bytes, &[]),
    }
}

pub(crate) fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

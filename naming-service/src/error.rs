//! CosNaming's errors, and a few of the network's.

use serde::{Deserialize, Serialize};

use crate::{Entry, Name};

/// What kind of failure a [`NamingError`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// See [`NamingError::rest`].
    NotFound,
    /// See [`NamingError::holder`].
    AlreadyBound,
    NotEmpty,
    InvalidName,
    /// A link could not be followed, or is part of a loop. See [`NamingError::rest`].
    CannotProceed,
    /// The entry is not what the operation's condition asks. See [`NamingError::holder`].
    Mismatch,
    /// The server still has live brokers.
    InUse,
    /// The lease has ended.
    NoLease,
    /// The request, or a setting of the client, makes no sense.
    Invalid,
    /// The domain secret is missing or wrong.
    Denied,
    /// A stated limit is reached.
    Full,
    /// No naming service answered. A change may or may not have been made.
    Unavailable,
    #[serde(other)]
    Other,
}

/// A naming operation that failed. It displays as one sentence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct NamingError {
    #[serde(rename = "error")]
    pub kind: ErrorKind,
    pub message: String,
    /// The part of the name that was not resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest: Option<Name>,
    /// What the name is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Box<Entry>>,
    /// Whether the lookup could not proceed because links form a loop.
    #[serde(rename = "loop", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_loop: bool,
}

impl NamingError {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            rest: None,
            holder: None,
            is_loop: false,
        }
    }
}

#[cfg(feature = "server")]
impl NamingError {
    pub(crate) fn with_rest(self, rest: Name) -> Self {
        Self {
            rest: Some(rest),
            ..self
        }
    }

    pub(crate) fn with_holder(self, holder: &Entry) -> Self {
        Self {
            holder: Some(Box::new(holder.clone())),
            ..self
        }
    }
}

//! Changes made to one destination while it runs.

use waypost_program::text::escape;

use crate::{DestinationSettings, keys};

/// A checked `key=value` from `jmadmin set` or `jmadmin create --set`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveChange {
    /// In its documented spelling.
    pub key: &'static str,
    /// `None`, written `key=` or `key=default`, returns to the broker's own settings.
    pub value: Option<String>,
}

/// Why a live change is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", escape(.0))]
pub struct InvalidChange(String);

impl LiveChange {
    pub fn new(key: &str, value: &str) -> Result<Self, InvalidChange> {
        let (name, value) = (key.trim(), value.trim());
        let key = keys::find(keys::DESTINATION, name).ok_or_else(|| unknown(name))?;
        let refuse = |problem: &str| InvalidChange(format!("{}: {problem}", key.name));
        match key.name {
            "kind" => return Err(refuse("it is fixed at creation; use `jmadmin create`")),
            "home" => return Err(refuse("use `jmadmin create --server`, or `jmadmin move`")),
            _ if value.len() > 1024 => return Err(refuse("give at most 1024 bytes")),
            _ => {}
        }
        let is_reset = value.is_empty() || value.eq_ignore_ascii_case("default");
        if !is_reset {
            (key.apply)(&mut DestinationSettings::default(), value)
                .map_err(|problem| refuse(&problem))?;
        }
        Ok(Self {
            key: key.name,
            value: (!is_reset).then(|| value.to_owned()),
        })
    }
}

impl std::str::FromStr for LiveChange {
    type Err = InvalidChange;

    fn from_str(text: &str) -> Result<Self, InvalidChange> {
        let (key, value) = text.split_once('=').ok_or_else(|| {
            InvalidChange(format!(
                "`{text}` has no value; write one as in `maxMessages=1000`"
            ))
        })?;
        Self::new(key, value)
    }
}

fn unknown(name: &str) -> InvalidChange {
    let advice = match keys::nearest(keys::DESTINATION, name) {
        Some(key) => format!("did you mean `{}`?", key.name),
        None => {
            let names: Vec<_> = keys::DESTINATION.iter().map(|key| key.name).collect();
            format!("they are {}", names.join(", "))
        }
    };
    InvalidChange(format!("`{name}` is not a destination setting; {advice}"))
}

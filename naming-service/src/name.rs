//! Compound names such as `sales/MQueues/orders`.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{ErrorKind, NamingError};

const MAX_NAME_BYTES: usize = 2048;
const MAX_COMPONENTS: usize = 32;
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'/');

/// A valid name: components of UTF-8 without control characters. With none it is the root context.
///
/// In text, `/` separates components, `\/` is a slash and `\\` a backslash.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(Vec<String>);

impl Name {
    pub fn root() -> Self {
        Self::default()
    }

    /// A name of these components, taken literally.
    pub fn new(
        components: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, NamingError> {
        let name = Self(components.into_iter().map(Into::into).collect());
        let text = name.to_string();
        let fault = if text.len() > MAX_NAME_BYTES || name.0.len() > MAX_COMPONENTS {
            format!("is longer than {MAX_NAME_BYTES} bytes or {MAX_COMPONENTS} parts; shorten it")
        } else if name.0.iter().any(String::is_empty) {
            "has an empty part; remove the extra slash, or write a literal one as \\/".into()
        } else if text.contains(char::is_control) {
            "holds a control character; remove it".into()
        } else {
            return Ok(name);
        };
        let shown: String = text.chars().take(100).collect();
        let shown = waypost_program::text::escape(&shown);
        Err(NamingError::new(
            ErrorKind::InvalidName,
            format!("the name `{shown}` {fault}"),
        ))
    }

    /// `DOMAIN/Servers/SERVER`.
    pub fn server(domain: &str, server: &str) -> Result<Self, NamingError> {
        Self::new([domain, "Servers", server])
    }

    /// `DOMAIN/Subscriptions/CLIENT:NAME`; distinct subscriptions get distinct names.
    pub fn subscription(
        domain: &str,
        client_id: Option<&str>,
        name: &str,
    ) -> Result<Self, NamingError> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b':');
        let name = utf8_percent_encode(name, ESCAPED);
        let component = match client_id {
            Some(client_id) => format!("{}:{name}", utf8_percent_encode(client_id, ESCAPED)),
            None => name.to_string(),
        };
        Self::new([domain, "Subscriptions", &component])
    }

    pub fn components(&self) -> &[String] {
        &self.0
    }

    /// The first component.
    pub fn domain(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    /// The last component.
    pub fn leaf(&self) -> Option<&str> {
        self.0.last().map(String::as_str)
    }

    /// This name and one more literal component.
    pub fn child(&self, component: &str) -> Result<Self, NamingError> {
        Self::new(self.0.iter().map(String::as_str).chain([component]))
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    pub(crate) fn in_url(&self) -> String {
        url_encoded(&self.to_string())
    }
}

#[cfg(feature = "server")]
impl Name {
    pub(crate) fn prefix(&self, length: usize) -> Self {
        Self(self.0[..length].to_vec())
    }

    pub(crate) fn rest(&self, skipped: usize) -> Self {
        Self(self.0[skipped..].to_vec())
    }

    /// A bound for ranges, which need not be a valid name.
    pub(crate) fn range_start(&self, after: &str) -> Self {
        Self([&self.0[..], &[after.to_owned()]].concat())
    }

    pub(crate) fn is_child_of(&self, context: &Self) -> bool {
        self.0.len() == context.0.len() + 1 && self.starts_with(context)
    }
}

pub(crate) fn url_encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_URLS).to_string()
}

/// Shorter names first, which puts the bindings of one context side by side.
impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0
            .len()
            .cmp(&other.0.len())
            .then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Name {
    type Err = NamingError;

    fn from_str(text: &str) -> Result<Self, NamingError> {
        if text.is_empty() {
            return Ok(Self::root());
        }
        let (mut components, mut current) = (Vec::new(), String::new());
        let mut characters = text.chars().take(MAX_NAME_BYTES + 2).peekable();
        while let Some(character) = characters.next() {
            match character {
                '/' => components.push(std::mem::take(&mut current)),
                '\\' => current.push(
                    characters
                        .next_if(|next| matches!(next, '/' | '\\'))
                        .unwrap_or('\\'),
                ),
                _ => current.push(character),
            }
        }
        components.push(current);
        Self::new(components)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, component) in self.0.iter().enumerate() {
            if index > 0 {
                formatter.write_char('/')?;
            }
            if component.contains(['/', '\\']) {
                formatter.write_str(&component.replace('\\', "\\\\").replace('/', "\\/"))?;
            } else {
                formatter.write_str(component)?;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Name {
    type Error = NamingError;

    fn try_from(text: String) -> Result<Self, NamingError> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn dots_spaces_and_escaped_slashes_are_ordinary() {
        let name: Name = r"sales/orders.eu new\/x\y".parse().unwrap();
        assert_eq!(name.components(), ["sales", r"orders.eu new/x\y"]);
    }

    #[test]
    fn bad_names_are_refused() {
        for text in [
            "/",
            "a//b",
            "a/",
            "a\nb",
            &"x".repeat(2049),
            &"\\/".repeat(1025),
            &["a"; 33].join("/"),
        ] {
            assert_eq!(
                text.parse::<Name>().unwrap_err().kind,
                ErrorKind::InvalidName,
                "{text}"
            );
        }
    }

    #[test]
    fn subscriptions_never_share_a_name() {
        let name = |client_id, name| Name::subscription("d", client_id, name).unwrap();
        assert_ne!(name(Some("a"), "b"), name(None, "a:b"));
        assert_ne!(name(Some("a:b"), "c"), name(Some("a"), "b:c"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn text_gives_the_name_back(components in prop::collection::vec(r"[a/\\ .é%]{1,6}", 0..4)) {
            let name = Name::new(components).unwrap();
            prop_assert_eq!(name.to_string().parse::<Name>().unwrap(), name);
        }
    }
}

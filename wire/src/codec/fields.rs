//! Small containers that performatives and messages share.

use super::{Budget, DecodeError, Result, Value, ValueRef, write};

/// A map keyed by name, in order of insertion: properties, annotations and filters.
///
/// The names are symbols on the wire, except in a message's application properties.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    named: Vec<(String, Value)>,
    /// Annotations may have numeric keys (3.2.10), which are carried along unread.
    numbered: Vec<(u64, Value)>,
}

impl Fields {
    /// An empty map.
    pub const fn new() -> Self {
        Self {
            named: Vec::new(),
            numbered: Vec::new(),
        }
    }

    /// The value under `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }

    /// Sets the value under `name`, replacing any other.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        match self.named.iter_mut().find(|(key, _)| *key == name) {
            Some(entry) => entry.1 = value,
            None => self.named.push((name, value)),
        }
    }

    /// [`Self::insert`], for chaining.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.insert(name, value);
        self
    }

    /// Removes and returns the value under `name`.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let index = self.named.iter().position(|(key, _)| key == name)?;
        let (_, value) = self.named.remove(index);
        // A peer may have sent the name twice.
        self.named.retain(|(key, _)| key != name);
        Some(value)
    }

    /// Keeps the named entries for which `keep` holds.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &Value) -> bool) {
        self.named.retain(|(key, value)| keep(key, value));
    }

    /// The named entries, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.named.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.named.len() + self.numbered.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn decode_within(map: ValueRef<'_>, budget: &mut Budget) -> Result<Self> {
        let mut fields = Self::new();
        let entries = match map {
            ValueRef::Null => return Ok(fields),
            ValueRef::Map(map) => map.iter(),
            _ => return Err(DecodeError::Expected("a map")),
        };
        for entry in entries {
            let (key, value) = entry?;
            let value = value.to_value_within(budget)?;
            match key {
                ValueRef::Symbol(name) | ValueRef::String(name) => {
                    fields.named.push((name.into(), value));
                }
                ValueRef::Ulong(number) => fields.numbered.push((number, value)),
                _ => return Err(DecodeError::Expected("a name as key")),
            }
        }
        Ok(fields)
    }

    pub(crate) fn encode_with(&self, out: &mut Vec<u8>, write_name: fn(&mut Vec<u8>, &str)) {
        let start = write::begin_compound(out);
        for (name, value) in &self.named {
            write_name(out, name);
            value.encode(out);
        }
        for (number, value) in &self.numbered {
            write::ulong(out, *number);
            value.encode(out);
        }
        write::end_compound(out, start, write::MAP, self.len() * 2);
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        entries
            .into_iter()
            .fold(Self::new(), |fields, (name, value)| {
                fields.with(name, value)
            })
    }
}

/// A delivery tag or transaction id, held without allocating.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShortBytes {
    bytes: [u8; Self::CAPACITY],
    length: u8,
}

impl ShortBytes {
    /// The specification allows 32 bytes, but Artemis's transaction ids have 36.
    pub const CAPACITY: usize = 39;

    /// A copy of `source`, unless it is longer than [`Self::CAPACITY`].
    #[inline]
    pub fn new(source: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::CAPACITY];
        bytes.get_mut(..source.len())?.copy_from_slice(source);
        Some(Self {
            bytes,
            length: source.len() as u8,
        })
    }
}

impl<const N: usize> From<[u8; N]> for ShortBytes {
    #[inline]
    fn from(source: [u8; N]) -> Self {
        const { assert!(N <= Self::CAPACITY) };
        let mut bytes = [0; Self::CAPACITY];
        bytes[..N].copy_from_slice(&source);
        Self {
            bytes,
            length: N as u8,
        }
    }
}

impl Default for ShortBytes {
    fn default() -> Self {
        Self::from([])
    }
}

impl std::ops::Deref for ShortBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl std::fmt::Debug for ShortBytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.iter()
            .try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}

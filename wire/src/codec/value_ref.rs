//! Values that borrow from their encoding.

use bytes::Bytes;

use super::read::MAX_EMPTY_ELEMENTS;
use super::{ArrayRef, DecodeError, DescribedRef, Descriptor, ListRef, MapRef, Result, Value};

/// How deeply lists, maps, arrays and descriptors may nest in a decoded [`Value`].
pub const MAX_DEPTH: usize = 64;

/// A value that borrows from its encoding. Each variant is the AMQP type of that name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal32([u8; 4]),
    Decimal64([u8; 8]),
    Decimal128([u8; 16]),
    Char(char),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    List(ListRef<'a>),
    Map(MapRef<'a>),
    Array(ArrayRef<'a>),
    Described(DescribedRef<'a>),
}

/// A borrowed descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorRef<'a> {
    /// The numeric form.
    Code(u64),
    /// The symbolic form.
    Symbol(&'a str),
}

impl DescriptorRef<'_> {
    /// The numeric form, also of the symbols that [`crate::descriptor`] knows.
    #[inline]
    pub fn code(&self) -> Option<u64> {
        match *self {
            Self::Code(code) => Some(code),
            Self::Symbol(symbol) => crate::descriptor::code_of(symbol),
        }
    }
}

impl<'a> ValueRef<'a> {
    /// Whether this is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// A string or a symbol.
    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::String(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// A binary.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// A boolean.
    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// Any integer or timestamp that fits.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Ubyte(value) => Some(value.into()),
            Self::Ushort(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            Self::Ulong(value) => value.try_into().ok(),
            Self::Byte(value) => Some(value.into()),
            Self::Short(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::Long(value) | Self::Timestamp(value) => Some(value),
            _ => None,
        }
    }

    /// Any integer or timestamp that is not negative.
    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Uint(value) => Some(value.into()),
            Self::Ulong(value) => Some(value),
            _ => self.as_i64()?.try_into().ok(),
        }
    }

    /// Decodes the whole value, in memory proportional to its encoding.
    pub fn to_value(&self) -> Result<Value> {
        self.to_value_within(&mut Budget::proportional())
    }

    pub(crate) fn to_value_within(self, budget: &mut Budget) -> Result<Value> {
        self.to_value_at(0, budget)
    }

    fn to_value_at(self, depth: usize, budget: &mut Budget) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        budget.values = budget.values.checked_sub(1).ok_or(DecodeError::TooMany)?;
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Ubyte(value) => Value::Ubyte(value),
            Self::Ushort(value) => Value::Ushort(value),
            Self::Uint(value) => Value::Uint(value),
            Self::Ulong(value) => Value::Ulong(value),
            Self::Byte(value) => Value::Byte(value),
            Self::Short(value) => Value::Short(value),
            Self::Int(value) => Value::Int(value),
            Self::Long(value) => Value::Long(value),
            Self::Float(value) => Value::Float(value),
            Self::Double(value) => Value::Double(value),
            Self::Decimal32(value) => Value::Decimal32(value),
            Self::Decimal64(value) => Value::Decimal64(value),
            Self::Decimal128(value) => Value::Decimal128(value),
            Self::Char(value) => Value::Char(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::Uuid(value) => Value::Uuid(value),
            Self::Binary(value) => Value::Binary(Bytes::copy_from_slice(value)),
            Self::String(value) => Value::String(value.into()),
            Self::Symbol(value) => Value::Symbol(value.into()),
            Self::List(list) => {
                let items = list.iter().map(|item| item?.to_value_at(depth + 1, budget));
                Value::List(items.collect::<Result<_>>()?)
            }
            Self::Map(map) => {
                let entries = map.iter().map(|entry| {
                    let (key, value) = entry?;
                    let key = key.to_value_at(depth + 1, budget)?;
                    Ok((key, value.to_value_at(depth + 1, budget)?))
                });
                Value::Map(entries.collect::<Result<_>>()?)
            }
            Self::Array(array) => {
                budget.spend_shared(array.shared_bytes())?;
                let items = array
                    .iter()
                    .map(|item| item?.to_value_at(depth + 1, budget));
                Value::Array(items.collect::<Result<_>>()?)
            }
            Self::Described(described) => {
                let (descriptor, value) = described.parts()?;
                let descriptor = match descriptor {
                    DescriptorRef::Code(code) => Descriptor::Code(code),
                    DescriptorRef::Symbol(symbol) => Descriptor::Symbol(symbol.into()),
                };
                Value::described(descriptor, value.to_value_at(depth + 1, budget)?)
            }
        })
    }
}

/// What one decoding may still make.
pub(crate) struct Budget {
    values: usize,
    /// Arrays can make output for which the input paid nothing: see [`ArrayRef::shared_bytes`].
    shared_bytes: usize,
}

impl Budget {
    /// For message content, which is as large as its sender likes.
    pub(crate) fn proportional() -> Self {
        Self {
            values: usize::MAX,
            shared_bytes: MAX_EMPTY_ELEMENTS,
        }
    }

    /// For a field of a performative, which a server may keep for as long as a link lives.
    pub(crate) fn small() -> Self {
        Self {
            values: 4096,
            shared_bytes: MAX_EMPTY_ELEMENTS,
        }
    }

    fn spend_shared(&mut self, bytes: usize) -> Result<()> {
        self.shared_bytes = self
            .shared_bytes
            .checked_sub(bytes)
            .ok_or(DecodeError::TooMany)?;
        Ok(())
    }
}

//! Owned values.

use bytes::Bytes;

use super::{Reader, Result, ValueRef, write};

/// An owned value. Each variant is the AMQP type of that name.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    #[default]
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
    Binary(Bytes),
    String(String),
    Symbol(String),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// Elements of one type. If their types differ, they are encoded as a list.
    Array(Vec<Value>),
    Described(Box<(Descriptor, Value)>),
}

/// What a described value means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Descriptor {
    /// The numeric form.
    Code(u64),
    /// The symbolic form.
    Symbol(String),
}

impl Descriptor {
    /// The numeric form, also of the symbols that [`crate::descriptor`] knows.
    pub fn code(&self) -> Option<u64> {
        match self {
            Self::Code(code) => Some(*code),
            Self::Symbol(symbol) => crate::descriptor::code_of(symbol),
        }
    }
}

impl From<u64> for Descriptor {
    fn from(code: u64) -> Self {
        Self::Code(code)
    }
}

impl Value {
    /// A symbol.
    pub fn symbol(text: impl Into<String>) -> Self {
        Self::Symbol(text.into())
    }

    /// A described value.
    pub fn described(descriptor: impl Into<Descriptor>, value: impl Into<Value>) -> Self {
        Self::Described(Box::new((descriptor.into(), value.into())))
    }

    /// Decodes the value that `bytes` starts with.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Reader::new(bytes).read()?.to_value()
    }

    /// Appends the shortest encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        write::value(out, self);
    }

    /// The borrowed form of anything but a list, map, array or described value.
    pub fn as_scalar(&self) -> Option<ValueRef<'_>> {
        Some(match *self {
            Self::Null => ValueRef::Null,
            Self::Bool(value) => ValueRef::Bool(value),
            Self::Ubyte(value) => ValueRef::Ubyte(value),
            Self::Ushort(value) => ValueRef::Ushort(value),
            Self::Uint(value) => ValueRef::Uint(value),
            Self::Ulong(value) => ValueRef::Ulong(value),
            Self::Byte(value) => ValueRef::Byte(value),
            Self::Short(value) => ValueRef::Short(value),
            Self::Int(value) => ValueRef::Int(value),
            Self::Long(value) => ValueRef::Long(value),
            Self::Float(value) => ValueRef::Float(value),
            Self::Double(value) => ValueRef::Double(value),
            Self::Decimal32(value) => ValueRef::Decimal32(value),
            Self::Decimal64(value) => ValueRef::Decimal64(value),
            Self::Decimal128(value) => ValueRef::Decimal128(value),
            Self::Char(value) => ValueRef::Char(value),
            Self::Timestamp(value) => ValueRef::Timestamp(value),
            Self::Uuid(value) => ValueRef::Uuid(value),
            Self::Binary(ref value) => ValueRef::Binary(value),
            Self::String(ref value) => ValueRef::String(value),
            Self::Symbol(ref value) => ValueRef::Symbol(value),
            Self::List(_) | Self::Map(_) | Self::Array(_) | Self::Described(_) => return None,
        })
    }

    /// A string or a symbol.
    pub fn as_str(&self) -> Option<&str> {
        self.as_scalar()?.as_str()
    }

    /// A binary.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.as_scalar()?.as_bytes()
    }

    /// A boolean.
    pub fn as_bool(&self) -> Option<bool> {
        self.as_scalar()?.as_bool()
    }

    /// Any integer or timestamp that fits.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_scalar()?.as_i64()
    }

    /// Any integer or timestamp that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_scalar()?.as_u64()
    }

    /// The inner value, if this one has the descriptor `code` in either form.
    pub fn described_as(&self, code: u64) -> Option<&Value> {
        match self {
            Self::Described(parts) if parts.0.code() == Some(code) => Some(&parts.1),
            _ => None,
        }
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(
    bool => Bool, u8 => Ubyte, u16 => Ushort, u32 => Uint, u64 => Ulong, i8 => Byte, i16 => Short,
    i32 => Int, i64 => Long, f32 => Float, f64 => Double, char => Char, &str => String,
    String => String, &String => String, Bytes => Binary, Vec<u8> => Binary, Vec<Value> => List
);

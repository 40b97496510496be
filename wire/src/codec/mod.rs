//! The type system (part 1 of the specification).

#[macro_use]
mod composite;
mod fields;
mod read;
mod value;
mod value_ref;
pub(crate) mod write;

pub(crate) use composite::{Field, FieldReader, FieldWriter, Symbol, fields_of, read_field};
pub use fields::{Fields, ShortBytes};
pub use read::{ArrayRef, DescribedRef, ListRef, MapRef, Reader};
pub use value::{Descriptor, Value};
pub(crate) use value_ref::Budget;
pub use value_ref::{DescriptorRef, MAX_DEPTH, ValueRef};

/// Why some bytes are not the AMQP that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes end in the middle of a value.
    #[error("the data ends in the middle of a value")]
    Truncated,
    /// A format code that AMQP does not define.
    #[error("0x{0:02x} is not an AMQP type code")]
    UnknownType(u8),
    /// Nested deeper than [`MAX_DEPTH`].
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// More elements than the bytes hold, or than are allowed there.
    #[error("a list, map or array has too many elements")]
    TooMany,
    /// A value of another type than the one named.
    #[error("expected {0}")]
    Expected(&'static str),
    /// A mandatory field is null.
    #[error("the mandatory field `{0}` is missing")]
    Missing(&'static str),
    /// The named field has the wrong type or an undefined value.
    #[error("the field `{0}` has the wrong type or value")]
    InvalidField(&'static str),
}

pub(crate) type Result<T> = std::result::Result<T, DecodeError>;

//! Composite types (1.4): described lists whose elements are named fields.

use bytes::Bytes;

use super::{Budget, DecodeError, Fields, Reader, Result, ShortBytes, Value, ValueRef, write};

/// How a Rust type `T` is a field. Most types speak for themselves; [`Symbol`] speaks for
/// `String`, which has two encodings.
pub(crate) trait Field<T = Self> {
    fn decode(value: ValueRef<'_>) -> Result<T>;
    fn encode(field: &T, out: &mut Vec<u8>);
}

pub(crate) struct Symbol;

const WRONG_TYPE: DecodeError = DecodeError::Expected("another type");

macro_rules! fields {
    ($($codec:ty as $kind:ty: |$value:ident| $decode:expr, |$field:ident, $out:ident| $encode:expr;)*) => {$(
        impl Field<$kind> for $codec {
            #[inline]
            fn decode($value: ValueRef<'_>) -> Result<$kind> {
                $decode.ok_or(WRONG_TYPE)
            }

            #[inline]
            fn encode($field: &$kind, $out: &mut Vec<u8>) {
                $encode
            }
        }
    )*};
}

#[inline]
fn unsigned<T: TryFrom<u64>>(value: ValueRef<'_>) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

fields! {
    bool as bool: |value| value.as_bool(), |field, out| write::boolean(out, *field);
    u8 as u8: |value| unsigned(value), |field, out| out.extend([0x50, *field]);
    u16 as u16: |value| unsigned(value), |field, out| Value::Ushort(*field).encode(out);
    u32 as u32: |value| unsigned(value), |field, out| write::uint(out, *field);
    u64 as u64: |value| value.as_u64(), |field, out| write::ulong(out, *field);
    // The only signed fields are timestamps.
    i64 as i64: |value| value.as_i64(), |field, out| Value::Timestamp(*field).encode(out);
    String as String: |value| value.as_str().map(String::from), |field, out| write::string(out, field);
    Symbol as String: |value| value.as_str().map(String::from), |field, out| write::symbol(out, field);
    Bytes as Bytes: |value| value.as_bytes().map(Bytes::copy_from_slice), |field, out| write::binary(out, field);
    ShortBytes as ShortBytes: |value| value.as_bytes().and_then(ShortBytes::new), |field, out| write::binary(out, field);
}

impl<T, Codec: Field<T>> Field<Option<T>> for Option<Codec> {
    #[inline]
    fn decode(value: ValueRef<'_>) -> Result<Option<T>> {
        Codec::decode(value).map(Some)
    }

    #[inline]
    fn encode(field: &Option<T>, out: &mut Vec<u8>) {
        match field {
            Some(field) => Codec::encode(field, out),
            None => out.push(write::NULL),
        }
    }
}

impl<T: Field> Field for Box<T> {
    fn decode(value: ValueRef<'_>) -> Result<Self> {
        T::decode(value).map(Box::new)
    }

    fn encode(field: &Self, out: &mut Vec<u8>) {
        T::encode(field, out);
    }
}

impl Field for Value {
    fn decode(value: ValueRef<'_>) -> Result<Self> {
        value.to_value_within(&mut Budget::small())
    }

    fn encode(field: &Self, out: &mut Vec<u8>) {
        write::value(out, field);
    }
}

impl Field for Fields {
    fn decode(value: ValueRef<'_>) -> Result<Self> {
        Self::decode_within(value, &mut Budget::small())
    }

    fn encode(field: &Self, out: &mut Vec<u8>) {
        field.encode_with(out, write::symbol);
    }
}

/// Capabilities and the like: an array of symbols, or a lone one.
impl Field for Vec<String> {
    fn decode(value: ValueRef<'_>) -> Result<Self> {
        let symbol = |item: Result<ValueRef<'_>>| Symbol::decode(item?);
        const MOST: usize = 256;
        match value {
            ValueRef::Array(array) if array.len() <= MOST => array.iter().map(symbol).collect(),
            // Clients in languages without typed arrays send a list.
            ValueRef::List(list) if list.len() <= MOST => list.iter().map(symbol).collect(),
            ValueRef::Array(_) | ValueRef::List(_) => Err(DecodeError::TooMany),
            lone => Ok(vec![Symbol::decode(lone)?]),
        }
    }

    fn encode(field: &Self, out: &mut Vec<u8>) {
        write::symbols(out, field);
    }
}

/// Reads the fields of a composite value in order. Those left off the end are null.
pub(crate) struct FieldReader<'a> {
    reader: Reader<'a>,
    left: usize,
}

impl<'a> FieldReader<'a> {
    #[inline]
    pub(crate) fn new(value: ValueRef<'a>) -> Result<Self> {
        match value {
            ValueRef::List(list) => Ok(Self {
                reader: Reader::new(list.data),
                left: list.count,
            }),
            _ => Err(DecodeError::Expected("a list of fields")),
        }
    }
}

/// The descriptor's code and the fields of a composite value.
#[inline]
pub(crate) fn fields_of(value: ValueRef<'_>) -> Result<(u64, FieldReader<'_>)> {
    let ValueRef::Described(described) = value else {
        return Err(WRONG_TYPE);
    };
    let (descriptor, list) = described.parts()?;
    Ok((
        descriptor.code().ok_or(WRONG_TYPE)?,
        FieldReader::new(list)?,
    ))
}

#[inline(always)]
pub(crate) fn read_field<T, Codec: Field<T>>(
    fields: &mut FieldReader<'_>,
    name: &'static str,
) -> Result<Option<T>> {
    if fields.left == 0 {
        return Ok(None);
    }
    fields.left -= 1;
    match fields.reader.read()? {
        ValueRef::Null => Ok(None),
        value => match Codec::decode(value) {
            Ok(field) => Ok(Some(field)),
            Err(WRONG_TYPE) => Err(DecodeError::InvalidField(name)),
            Err(error) => Err(error),
        },
    }
}

impl DecodeError {
    /// What [`Field::decode`] answers to a value it cannot take; the field's name is added later.
    pub(crate) const WRONG_TYPE: Self = WRONG_TYPE;
}

/// Writes the fields of a composite value in order, leaving off trailing nulls.
pub(crate) struct FieldWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    count: usize,
    held_nulls: usize,
}

impl<'a> FieldWriter<'a> {
    #[inline]
    pub(crate) fn new(out: &'a mut Vec<u8>, code: u64) -> Self {
        write::descriptor(out, code);
        let start = write::begin_compound(out);
        Self {
            out,
            start,
            count: 0,
            held_nulls: 0,
        }
    }

    #[inline]
    pub(crate) fn null(&mut self) {
        self.held_nulls += 1;
    }

    /// The buffer, for the caller to append exactly one value.
    #[inline]
    pub(crate) fn next(&mut self) -> &mut Vec<u8> {
        self.count += self.held_nulls + 1;
        for _ in 0..std::mem::take(&mut self.held_nulls) {
            self.out.push(write::NULL);
        }
        self.out
    }

    #[inline]
    pub(crate) fn finish(self) {
        write::end_compound(self.out, self.start, write::LIST, self.count);
    }
}

/// Defines a composite type. A field with `= default` may be null; one without is mandatory.
/// `[Codec]` names the [`Field`] implementation where it is not the type's own.
macro_rules! composite {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident = $code:path {
            $($(#[$field_meta:meta])* $([$codec:ty])? $field:ident: $kind:ty $(= $default:expr)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {
            $($(#[$field_meta])* pub $field: $kind,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: composite!(@default $($default)?),)* }
            }
        }

        impl $name {
            #[inline]
            pub(crate) fn from_fields(
                mut fields: $crate::codec::FieldReader<'_>,
            ) -> $crate::codec::Result<Self> {
                Ok(Self {$(
                    $field: match $crate::codec::read_field::<$kind, composite!(@codec $($codec,)? $kind)>(
                        &mut fields,
                        stringify!($field),
                    )? {
                        Some(value) => value,
                        None => composite!(@absent $field $($default)?),
                    },
                )*})
            }

            /// Appends the encoding, descriptor included.
            #[inline]
            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut fields = $crate::codec::FieldWriter::new(out, $code);
                $(
                    if composite!(@is_default self.$field, $kind $(, $default)?) {
                        fields.null();
                    } else {
                        <composite!(@codec $($codec,)? $kind) as $crate::codec::Field<$kind>>::encode(
                            &self.$field,
                            fields.next(),
                        );
                    }
                )*
                fields.finish();
            }
        }

        impl $crate::codec::Field for $name {
            fn decode(value: $crate::ValueRef<'_>) -> $crate::codec::Result<Self> {
                match $crate::codec::fields_of(value)? {
                    ($code, fields) => Self::from_fields(fields),
                    _ => Err($crate::DecodeError::WRONG_TYPE),
                }
            }

            fn encode(field: &Self, out: &mut Vec<u8>) {
                field.encode(out);
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@codec $codec:ty $(, $kind:ty)?) => { $codec };
    (@absent $field:ident) => { return Err($crate::DecodeError::Missing(stringify!($field))) };
    (@absent $field:ident $default:expr) => { $default };
    (@is_default $value:expr, $kind:ty) => { false };
    (@is_default $value:expr, $kind:ty, $default:expr) => {{
        let default: $kind = $default;
        $value == default
    }};
}

/// Defines an enumeration that is one of a few constant values on the wire.
macro_rules! choice {
    (
        $(#[$meta:meta])*
        pub enum $name:ident: $codec:ty as $kind:ty {
            $($(#[$variant_meta:meta])* $variant:ident = $value:literal,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $crate::codec::Field for $name {
            #[inline]
            fn decode(value: $crate::ValueRef<'_>) -> $crate::codec::Result<Self> {
                let value = <$codec as $crate::codec::Field<$kind>>::decode(value)?;
                $(if PartialEq::eq(&value, &$value) {
                    return Ok(Self::$variant);
                })*
                Err($crate::DecodeError::WRONG_TYPE)
            }

            #[inline]
            fn encode(field: &Self, out: &mut Vec<u8>) {
                let value: $kind = match field {
                    $(Self::$variant => $value.to_owned(),)*
                };
                <$codec as $crate::codec::Field<$kind>>::encode(&value, out);
            }
        }
    };
}

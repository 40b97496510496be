//! Random values, from a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use waypost_wire::{Descriptor, Value};

/// `PROPTEST_CASES` asks for more.
pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn text() -> impl Strategy<Value = String> {
    // Both sides of the 255 bytes at which the encoding changes.
    prop_oneof![4 => "\\PC{0,12}", 1 => "[a-z]{250,260}"]
}

pub fn scalar() -> BoxedStrategy<Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<u8>().prop_map(Value::Ubyte),
        any::<u16>().prop_map(Value::Ushort),
        prop_oneof![0..300u32, any::<u32>()].prop_map(Value::Uint),
        prop_oneof![0..300u64, any::<u64>()].prop_map(Value::Ulong),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Short),
        prop_oneof![-200..200, any::<i32>()].prop_map(Value::Int),
        prop_oneof![-200..200i64, any::<i64>()].prop_map(Value::Long),
        (-1e30..1e30f32).prop_map(Value::Float),
        (-1e300..1e300).prop_map(Value::Double),
        any::<[u8; 4]>().prop_map(Value::Decimal32),
        any::<[u8; 8]>().prop_map(Value::Decimal64),
        any::<[u8; 16]>().prop_map(Value::Decimal128),
        any::<char>().prop_map(Value::Char),
        any::<i64>().prop_map(Value::Timestamp),
        any::<[u8; 16]>().prop_map(Value::Uuid),
        vec(any::<u8>(), 0..300).prop_map(Value::from),
        text().prop_map(Value::String),
        "[a-z:-]{0,12}".prop_map(Value::Symbol),
    ]
    .boxed()
}

fn map(values: BoxedStrategy<Value>) -> impl Strategy<Value = Value> {
    proptest::collection::btree_map("[a-z]{1,6}", values, 0..5).prop_map(|map| {
        Value::Map(
            map.into_iter()
                .map(|(key, value)| (key.into(), value))
                .collect(),
        )
    })
}

/// Without arrays and described values, of which other codecs know only some.
pub fn plain_value() -> BoxedStrategy<Value> {
    scalar()
        .prop_recursive(3, 30, 5, |inner| {
            prop_oneof![vec(inner.clone(), 0..5).prop_map(Value::List), map(inner)]
        })
        .boxed()
}

pub fn value() -> BoxedStrategy<Value> {
    let descriptor = prop_oneof![
        any::<u64>().prop_map(Descriptor::Code),
        "[a-z:]{1,9}".prop_map(Descriptor::Symbol)
    ]
    .boxed();
    let compound = move |inner: BoxedStrategy<Value>| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::List),
            map(inner.clone()),
            (inner.clone(), 0..4usize).prop_map(|(item, count)| Value::Array(vec![item; count])),
            (descriptor.clone(), inner)
                .prop_map(|(descriptor, value)| Value::described(descriptor, value)),
        ]
    };
    scalar().prop_recursive(4, 40, 5, compound).boxed()
}

pub fn encoded(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&mut out);
    out
}

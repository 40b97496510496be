//! Hash tables with a fixed seed, so that a simulated run repeats exactly.
//!
//! Their keys are numbers that a broker chose, or digests. Users' text goes in `BTreeMap`s.

use std::collections::HashMap;

use foldhash::fast::FixedState;

pub(crate) type Map<K, V> = HashMap<K, V, FixedState>;

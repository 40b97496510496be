//! Short ways to say what tests say often.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use waypost_rows::{Batch, DestinationId, Epoch, Key, Kind, Page, Read, Row};
use waypost_store::{Activation, DestinationKind, EntryState, NewEntry, Store};

pub fn queue_named(name: &str) -> NewEntry {
    NewEntry::new(name, DestinationKind::Queue, EntryState::Bound)
}

pub fn noise(seed: u64, bytes: usize) -> Bytes {
    let mut block = vec![0; bytes.min(8191)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut value = block.repeat(bytes.div_ceil(8191));
    value.truncate(bytes);
    value.into()
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// One activation of a destination.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub id: DestinationId,
    pub epoch: Epoch,
}

impl Queue {
    /// Creates it unless it exists, and activates it.
    pub async fn open(store: &dyn Store, name: &str) -> Self {
        let created = store.create(queue_named(name)).await.unwrap();
        let id = created.into_entry().id;
        match store.activate(&[id]).await.unwrap()[..] {
            [Activation::Active(epoch)] => Self { id, epoch },
            ref other => panic!("{name} was not activated: {other:?}"),
        }
    }

    pub fn key(self, number: u64) -> Key {
        Key::new(self.id, Kind::BODY, number, 0)
    }

    pub fn batch(self) -> Batch {
        Batch {
            fences: vec![(self.id, self.epoch)],
            ..Batch::default()
        }
    }

    pub fn put(self, number: u64, value: impl Into<Bytes>) -> Batch {
        let (key, value) = (self.key(number), value.into());
        Batch {
            puts: vec![Row { key, value }],
            ..self.batch()
        }
    }

    pub fn remove(self, numbers: impl IntoIterator<Item = u64>) -> Batch {
        Batch {
            deletes: numbers.into_iter().map(|n| self.key(n)).collect(),
            ..self.batch()
        }
    }

    pub fn scan(self, from: Key, max_bytes: usize) -> Read {
        Read::Scan {
            from,
            to: Key::last(self.id, Kind(u8::MAX)),
            max_bytes,
        }
    }

    /// Every row and every damaged key, read a page at a time.
    pub async fn try_read(self, store: &dyn Store) -> waypost_store::Result<Page> {
        let mut all = Page::default();
        let mut next = Some(Key::first(self.id, Kind(0)));
        while let Some(from) = next {
            let page = store.read(self.scan(from, 1 << 20)).await?;
            all.rows.extend(page.rows);
            all.damaged.extend(page.damaged);
            next = page.next;
        }
        Ok(all)
    }

    pub async fn rows(self, store: &dyn Store) -> BTreeMap<Key, Bytes> {
        let all = self.try_read(store).await.unwrap();
        assert_eq!(all.damaged, []);
        assert!(all.rows.is_sorted_by(|a, b| a.key < b.key));
        all.rows.into_iter().map(|r| (r.key, r.value)).collect()
    }

    pub async fn numbers(self, store: &dyn Store) -> Vec<u64> {
        let rows = self.rows(store).await;
        rows.keys().map(|key| key.major).collect()
    }
}

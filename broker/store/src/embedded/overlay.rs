//! The rows that are in the journal and not yet in SQLite, and reads that see both.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use waypost_rows::{Key, Page};

use super::lock;
use super::tables::Tables;
use crate::Result;
use crate::encoding::add_to_page;

/// New values by key; `None` is a deletion.
pub(super) type Changes = BTreeMap<Key, Option<Bytes>>;

#[derive(Default)]
pub(super) struct Overlay(Mutex<Layers>);

/// Both hold only what has been synced. The newer shadows the older, which shadows SQLite.
#[derive(Default)]
pub(super) struct Layers {
    /// The generation being written.
    pub newer: Changes,
    /// The generation being checkpointed.
    pub older: Arc<Changes>,
}

impl Overlay {
    pub fn layers(&self) -> MutexGuard<'_, Layers> {
        lock(&self.0)
    }

    pub fn fetch(&self, tables: &Tables, keys: &[Key]) -> Result<Page> {
        let mut page = Page::default();
        for &key in keys {
            let recent = {
                let layers = self.layers();
                let found = layers.newer.get(&key).or_else(|| layers.older.get(&key));
                found.cloned()
            };
            let found = match recent {
                Some(value) => value.map(Some),
                None => tables.get(key)?,
            };
            if let Some(stored) = found {
                add_to_page(&mut page, key, stored);
            }
        }
        Ok(page)
    }

    pub fn scan(&self, tables: &Tables, from: Key, to: Key, max_bytes: usize) -> Result<Page> {
        let mut filling = Filling {
            page: Page::default(),
            room: max_bytes,
            to,
        };
        if from > to {
            return Ok(filling.page);
        }
        // Memory first: a row may move from there to SQLite meanwhile, but never back.
        let mut recent = self.enough_for_page(from, to, max_bytes);
        let mut has_room = true;
        tables.scan(from, to, |key, load| {
            let mut shadowed = false;
            while has_room && let Some(first) = recent.first_entry().filter(|e| *e.key() <= key) {
                let (recent_key, value) = first.remove_entry();
                shadowed = recent_key == key;
                has_room = value.is_none() || filling.add(recent_key, value);
            }
            if has_room && !shadowed {
                has_room = filling.add(key, load()?);
            }
            Ok(has_room)
        })?;
        while has_room && let Some((key, value)) = recent.pop_first() {
            has_room = value.is_none() || filling.add(key, value);
        }
        Ok(filling.page)
    }

    /// Copies each layer's part of a range, as far as its own live rows would fill the page.
    fn enough_for_page(&self, from: Key, to: Key, max_bytes: usize) -> Changes {
        let layers = self.layers();
        let mut copied = Changes::new();
        let mut copy = |rows: &mut dyn Iterator<Item = (&Key, &Option<Bytes>)>| {
            let mut bytes = 0;
            for (key, value) in rows {
                copied.insert(*key, value.clone());
                if let Some(value) = value {
                    bytes += value.len() + Page::ROW_OVERHEAD_BYTES;
                    if bytes >= max_bytes {
                        break;
                    }
                }
            }
        };
        let older = layers.older.range(from..=to);
        copy(&mut older.filter(|(key, _)| !layers.newer.contains_key(key)));
        copy(&mut layers.newer.range(from..=to));
        copied
    }
}

struct Filling {
    page: Page,
    room: usize,
    to: Key,
}

impl Filling {
    /// Answers whether there is room for more.
    fn add(&mut self, key: Key, value: Option<Bytes>) -> bool {
        let taken = add_to_page(&mut self.page, key, value);
        self.room = self.room.saturating_sub(taken);
        if self.room == 0 {
            self.page.next = key.successor().filter(|next| *next <= self.to);
        }
        self.room > 0
    }
}

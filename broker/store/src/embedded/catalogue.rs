//! The catalogue and documents, kept as rows so that they share the journal and its checksums.

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use waypost_rows::{DestinationId, Key, Kind};

use super::View;
use super::files::Files;
use super::tables::Tables;
use super::writer::Draft;
use crate::{Activation, Created, Document, Entry, EntryChange, NewEntry, Result};

/// Real destinations stay below 2^63.
pub(super) const CATALOGUE: DestinationId = DestinationId(1 << 63);

pub(super) const IDENTITY: Key = Key {
    destination: CATALOGUE,
    kind: Kind(1),
    major: 0,
    minor: 0,
};
pub(super) const COUNTERS: Key = Key {
    kind: Kind(2),
    ..IDENTITY
};
/// An [`Entry`], by id.
pub(super) const ENTRY: Kind = Kind(3);
/// An id, by the hash of its name.
const NAME: Kind = Kind(4);
/// A [`Document`], by the hash of its name.
const DOCUMENT: Kind = Kind(5);
/// Marks a deleted destination that may still have rows, by id.
pub(super) const DELETED: Kind = Kind(6);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Counters {
    pub last_destination: u64,
    pub last_document_version: u64,
}

pub(super) fn by_id(kind: Kind, id: DestinationId) -> Key {
    Key::new(CATALOGUE, kind, id.0, 0)
}

fn by_name(kind: Kind, name: &str) -> Key {
    let hash = digest(&SHA256, name.as_bytes());
    let (words, _) = hash.as_ref().as_chunks();
    let [major, minor] = [words[0], words[1]].map(u64::from_be_bytes);
    Key::new(CATALOGUE, kind, major, minor)
}

pub(super) fn name_key(name: &str) -> Key {
    by_name(NAME, name)
}

pub(super) fn to_json(value: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(value).expect("our records have only strings for keys");
    json.into_boxed_slice().into()
}

/// Something that rows can be read from, and so the catalogue.
pub(super) trait Source {
    /// Fails for a damaged row.
    fn get(&self, key: Key) -> Result<Option<Bytes>>;

    fn files(&self) -> &Files;

    fn parse<T: DeserializeOwned>(&self, key: Key, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|_| self.files().damaged_row(key))
    }

    fn parsed<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>> {
        let json = self.get(key)?;
        json.map(|json| self.parse(key, &json)).transpose()
    }

    fn entry(&self, id: DestinationId) -> Result<Option<Entry>> {
        self.parsed(by_id(ENTRY, id))
    }

    fn find(&self, name: &str) -> Result<Option<Entry>> {
        let id = self.parsed(name_key(name))?;
        id.map_or(Ok(None), |id| self.entry(id))
    }

    fn document(&self, name: &str) -> Result<Option<Document>> {
        self.parsed(by_name(DOCUMENT, name))
    }

    fn counters(&self) -> Result<Counters> {
        Ok(self.parsed(COUNTERS)?.unwrap_or_default())
    }
}

impl Source for Tables {
    fn get(&self, key: Key) -> Result<Option<Bytes>> {
        let intact = |stored: Option<_>| stored.ok_or_else(|| self.files().damaged_row(key));
        Tables::get(self, key)?.map(intact).transpose()
    }

    fn files(&self) -> &Files {
        Tables::files(self)
    }
}

impl View<'_> {
    pub fn entries(&self, after: DestinationId, limit: usize) -> Result<Vec<Entry>> {
        let from = Key::new(CATALOGUE, ENTRY, after.0, 1);
        let entries: Vec<Entry> = self.list(from, limit, |_| true)?;
        let names = &self.overlay.names;
        for entry in &entries {
            names.add(name_key(&entry.name));
        }
        let last = entries.last().map_or(after, |entry| entry.id);
        names.note_listed(after, (entries.len() == limit).then_some(last));
        Ok(entries)
    }

    pub fn documents(&self, prefix: &str) -> Result<Vec<Document>> {
        let wanted = |document: &Document| document.name.starts_with(prefix);
        let mut found = self.list(Key::first(CATALOGUE, DOCUMENT), usize::MAX, wanted)?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    fn list<T: DeserializeOwned>(
        &self,
        from: Key,
        limit: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let to = Key::last(CATALOGUE, from.kind);
        let (mut found, mut next) = (Vec::new(), Some(from));
        while let Some(from) = next.filter(|_| found.len() < limit) {
            let page = self.overlay.scan(self.tables, from, to, 64 << 10)?;
            if let Some(key) = page.damaged.first() {
                return Err(self.files().damaged_row(*key));
            }
            for row in page.rows {
                found.extend(Some(self.parse(row.key, &row.value)?).filter(&wanted));
            }
            next = page.next;
        }
        found.truncate(limit);
        Ok(found)
    }
}

/// Each of these reads all it needs before it changes anything, so a failure leaves no trace.
impl Draft<'_> {
    pub fn activate(&mut self, ids: &[DestinationId]) -> Result<Vec<Activation>> {
        let entries = ids.iter().map(|id| self.entry(*id));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let activations = entries.into_iter().map(|entry| match entry {
            None => Activation::Missing,
            Some(mut entry) => {
                entry.epoch.0 += 1;
                self.save(&entry);
                Activation::Active(entry.epoch)
            }
        });
        Ok(activations.collect())
    }

    pub fn create(&mut self, new: NewEntry) -> Result<Created> {
        let key = name_key(&new.name);
        if !self.view.overlay.names.rules_out(key)
            && let Some(existing) = self.find(&new.name)?
        {
            return Ok(Created::Existing(existing));
        }
        let mut counters = self.counters()?;
        counters.last_destination += 1;
        let entry = Entry {
            id: DestinationId(counters.last_destination),
            name: new.name,
            kind: new.kind,
            state: new.state,
            settings: new.settings,
            epoch: new.epoch_floor,
            owner: None,
        };
        self.set(COUNTERS, Some(to_json(&counters)));
        self.view.overlay.names.add(key);
        self.set(key, Some(to_json(&entry.id)));
        self.save(&entry);
        Ok(Created::New(entry))
    }

    pub fn update(&mut self, id: DestinationId, change: EntryChange) -> Result<Option<Entry>> {
        let Some(mut entry) = self.entry(id)? else {
            return Ok(None);
        };
        if change.only_at.is_some_and(|epoch| epoch != entry.epoch) {
            return Ok(Some(entry));
        }
        entry.state = change.state.unwrap_or(entry.state);
        entry.settings = change.settings.unwrap_or(entry.settings);
        entry.epoch = entry.epoch.max(change.epoch_floor.unwrap_or(entry.epoch));
        self.save(&entry);
        Ok(Some(entry))
    }

    pub fn delete(&mut self, id: DestinationId) -> Result<bool> {
        let Some(entry) = self.entry(id)? else {
            return Ok(false);
        };
        self.epochs.remove(&id);
        self.set(by_id(ENTRY, id), None);
        self.set(name_key(&entry.name), None);
        self.set(by_id(DELETED, id), Some(Bytes::new()));
        Ok(true)
    }

    pub fn swap_document(
        &mut self,
        name: String,
        expected: Option<u64>,
        value: Option<Value>,
    ) -> Result<bool> {
        if self.document(&name)?.map(|document| document.version) != expected {
            return Ok(false);
        }
        let mut counters = self.counters()?;
        counters.last_document_version += 1;
        let key = by_name(DOCUMENT, &name);
        let document = value.map(|value| Document {
            name,
            version: counters.last_document_version,
            value,
        });
        self.set(COUNTERS, Some(to_json(&counters)));
        self.set(key, document.as_ref().map(to_json));
        Ok(true)
    }

    fn save(&mut self, entry: &Entry) {
        self.epochs.insert(entry.id, entry.epoch);
        self.set(by_id(ENTRY, entry.id), Some(to_json(entry)));
    }
}

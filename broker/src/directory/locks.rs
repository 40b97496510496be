//! One lock per destination name, kept only while it is held or awaited.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use super::locked;

#[derive(Default)]
pub(super) struct NameLocks(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

pub struct NameGuard<'a> {
    locks: &'a NameLocks,
    name: String,
    held: Option<OwnedMutexGuard<()>>,
}

impl NameLocks {
    pub async fn lock(&self, name: &str) -> NameGuard<'_> {
        // Made first, so that a wait that is cancelled also clears up.
        let mut guard = NameGuard {
            locks: self,
            name: name.into(),
            held: None,
        };
        let lock = locked(&self.0).entry(name.into()).or_default().clone();
        guard.held = Some(lock.lock_owned().await);
        guard
    }
}

impl Drop for NameGuard<'_> {
    fn drop(&mut self) {
        self.held = None;
        let mut locks = locked(&self.locks.0);
        if locks
            .get(&self.name)
            .is_some_and(|lock| Arc::strong_count(lock) == 1)
        {
            locks.remove(&self.name);
        }
    }
}

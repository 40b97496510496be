//! A value made from files, and made again when one of them has changed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use super::TlsError;

type Stamps = Vec<Option<(SystemTime, u64)>>;
type Load<T> = Box<dyn Fn() -> Result<T, TlsError> + Send + Sync>;

pub(super) struct Reloading<T> {
    files: Vec<PathBuf>,
    load: Load<T>,
    loaded: Mutex<(Stamps, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        load: impl Fn() -> Result<T, TlsError> + Send + Sync + 'static,
    ) -> Result<Self, TlsError> {
        let loaded = Mutex::new((stamps(&files), Arc::new(load()?)));
        Ok(Self {
            files,
            load: Box::new(load),
            loaded,
        })
    }

    /// Files that cannot be used, as midway through a renewal, leave the last good value in force.
    pub fn current(&self) -> Arc<T> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let now = stamps(&self.files);
        if now != loaded.0 {
            loaded.0 = now;
            match (self.load)() {
                Ok(value) => {
                    tracing::info!("read the changed TLS files");
                    loaded.1 = Arc::new(value);
                }
                Err(error) => tracing::error!("keeping the previous TLS files, because {error}"),
            }
        }
        loaded.1.clone()
    }
}

fn stamps(files: &[PathBuf]) -> Stamps {
    let stamp = |path: &PathBuf| {
        let found = path.metadata().ok()?;
        Some((found.modified().ok()?, found.len()))
    };
    files.iter().map(stamp).collect()
}

//! Where the loader writes, and how much of that can no longer be lost.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::task::spawn_blocking;

pub struct Sink {
    name: String,
    file: Arc<File>,
    is_regular: bool,
    /// Set for a pipe, to hear of its reader's end. It is never written, as the pipe stays blocking.
    pipe: Option<pipe::Sender>,
    /// The bytes of the writes that succeeded.
    written: u64,
}

impl Sink {
    /// Standard output without a path.
    pub async fn open(path: Option<&Path>) -> Result<Self> {
        let (name, file) = match path
            .filter(|path| *path != Path::new("-"))
            .map(Path::to_owned)
        {
            None => (
                "standard output".to_owned(),
                io::stdout().as_fd().try_clone_to_owned().map(File::from),
            ),
            // Opening a named pipe waits for its reader.
            Some(path) => (
                format!("`{}`", path.display()),
                spawn_blocking(move || append_to(&path)).await?,
            ),
        };
        let file =
            Arc::new(file.with_context(|| format!("cannot open {name}, so nothing was received"))?);
        let kind = file.metadata()?.file_type();
        let pipe = kind
            .is_fifo()
            .then(|| pipe::Sender::from_file_unchecked(file.try_clone().ok()?).ok())
            .flatten();
        Ok(Self {
            name,
            file,
            is_regular: kind.is_file(),
            pipe,
            written: 0,
        })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// What is synced to a file, or read from a pipe: its buffer is lost when its reader ends.
    pub fn taken(&self) -> u64 {
        let unread = self
            .pipe
            .as_ref()
            .and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok())
            .unwrap_or(0);
        // How much of a write that failed is among the unread is not known, so none is assumed.
        self.written.saturating_sub(unread)
    }

    /// Ends when a pipe has no reader any more.
    pub async fn closed(&self) -> Error {
        match &self.pipe {
            Some(pipe) => drop(pipe.ready(Interest::ERROR).await),
            None => std::future::pending().await,
        }
        self.failure("its reader has closed the pipe")
    }

    /// A file gets all of the lines or none.
    pub async fn write(&mut self, lines: &[u8]) -> Result<()> {
        let (file, is_regular, bytes) = (self.file.clone(), self.is_regular, lines.to_vec());
        let writing = spawn_blocking(move || {
            if !is_regular {
                return (&*file).write_all(&bytes);
            }
            let length = file.metadata()?.len();
            let outcome = (&*file).write_all(&bytes).and_then(|()| file.sync_data());
            outcome.inspect_err(|_| drop(file.set_len(length)))
        });
        writing.await?.map_err(|error| self.failure(error))?;
        self.written += lines.len() as u64;
        Ok(())
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        anyhow!(
            "cannot write to {}: {cause}; the messages that were not written stay in the queue",
            self.name
        )
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    let mut file = File::options().create(true).append(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(file);
    }
    // A loader that was killed may have left half a line, which must not spoil the next.
    let mut last = [b'\n'];
    if let (Some(offset), Ok(reader)) = (metadata.len().checked_sub(1), File::open(path)) {
        reader.read_exact_at(&mut last, offset)?;
    }
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    // A new file's name must survive a power cut too.
    if let Some(Ok(folder)) = path.canonicalize()?.parent().map(File::open) {
        let _not_every_system_can = folder.sync_all();
    }
    Ok(file)
}

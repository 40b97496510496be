//! A disk whose syncs a test can hold back or fail, and whose power it can cut.
//!
//! It works on an unchanged program, through a library preloaded into it (`shim.c`), which notes
//! what each write replaces until the file is synced. Creating, renaming and removing files count
//! as durable at once. Linux only; every method panics when it fails.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const SECTOR_BYTES: u64 = 512;

pub struct Disk {
    folder: PathBuf,
    control: TempDir,
}

impl Disk {
    /// Covers the files in and below `folder`, which it creates.
    pub fn under(folder: &Path) -> Self {
        fs::create_dir_all(folder).expect("a writable place");
        let control = TempDir::with_prefix("waypost-disk-").expect("a temporary directory");
        fs::write(control.path().join("shim.c"), include_str!("shim.c")).expect("a writable place");
        let compiled = Command::new("cc")
            .args([
                "-shared", "-fPIC", "-Wall", "-Wextra", "-o", "shim.so", "shim.c",
            ])
            .current_dir(control.path())
            .status();
        assert!(compiled.expect("a C compiler named `cc`").success());
        Self {
            folder: folder.canonicalize().expect("the folder exists"),
            control,
        }
    }

    /// The variables that put a program on this disk.
    pub fn environment(&self) -> [(&'static str, String); 3] {
        let control = self.control.path().display();
        [
            ("LD_PRELOAD", format!("{control}/shim.so")),
            ("TEST_DISK_CONTROL", control.to_string()),
            ("TEST_DISK_FOLDER", format!("{}/", self.folder.display())),
        ]
    }

    /// Syncs wait, until [`Self::mend`].
    pub fn hold_syncs(&self) {
        let _ = fs::remove_file(self.control.path().join("waiting"));
        self.set("hold");
    }

    /// Whether a sync has had to wait since [`Self::hold_syncs`].
    pub fn has_held_a_sync(&self) -> bool {
        self.control.path().join("waiting").exists()
    }

    /// Syncs fail with an I/O error, until [`Self::mend`].
    pub fn fail_syncs(&self) {
        self.set("fail");
    }

    /// No file can grow, until [`Self::mend`]. The reported free space stays as it is.
    pub fn fill(&self) {
        self.set("full");
    }

    /// Like [`Self::fill`], but on a copy-on-write file system, where overwriting needs room too.
    pub fn fill_copy_on_write(&self) {
        self.set("spent");
    }

    pub fn mend(&self) {
        for fault in ["fail", "full", "spent", "hold"] {
            let _ = fs::remove_file(self.control.path().join(fault));
        }
    }

    /// Discards every write that was not synced, and answers how many. Kill the program first.
    pub fn lose_power(&self) -> usize {
        self.revert(&self.folder, &|_| true)
    }

    /// Like [`Self::lose_power`], but the seed picks some sectors that reached the disk anyway.
    pub fn lose_power_partly(&self, seed: u64) -> usize {
        let is_lost = |sector: u64| fastrand::Rng::with_seed(seed ^ (sector << 20)).u8(..4) == 0;
        self.revert(&self.folder, &is_lost)
    }

    fn set(&self, fault: &str) {
        fs::write(self.control.path().join(fault), "").expect("a writable place");
    }

    fn revert(&self, path: &Path, is_lost: &dyn Fn(u64) -> bool) -> usize {
        if let Ok(entries) = fs::read_dir(path) {
            let paths = entries.flatten().map(|entry| entry.path());
            return paths.map(|path| self.revert(&path, is_lost)).sum();
        }
        let inode = fs::metadata(path).expect("a listed file").ino();
        let undo = self.control.path().join(format!("undo-{inode}"));
        let Ok(log) = fs::read(&undo) else { return 0 };
        let file = File::options().write(true).open(path).expect("our file");
        let writes = parse(&log);
        for write in writes.iter().rev() {
            let (mut offset, mut rest) = (write.offset, write.replaced);
            while !rest.is_empty() {
                let in_sector = rest
                    .len()
                    .min((SECTOR_BYTES - offset % SECTOR_BYTES) as usize);
                if is_lost(offset / SECTOR_BYTES) {
                    let restored = file.write_all_at(&rest[..in_sector], offset);
                    restored.expect("our file");
                }
                (offset, rest) = (offset + in_sector as u64, &rest[in_sector..]);
            }
        }
        if let Some(first) = writes.first().filter(|_| is_lost(u64::MAX)) {
            file.set_len(first.size_before).expect("our file");
        }
        fs::remove_file(undo).expect("our file");
        writes.len()
    }
}

struct Write<'a> {
    size_before: u64,
    offset: u64,
    replaced: &'a [u8],
}

/// A note that the kill cut short is of a write that never began.
fn parse(mut log: &[u8]) -> Vec<Write<'_>> {
    let number = |log: &mut &[u8]| Some(u64::from_ne_bytes(*log.split_off(..8)?.first_chunk()?));
    let writes = std::iter::from_fn(|| {
        let (size_before, offset) = (number(&mut log)?, number(&mut log)?);
        let length = number(&mut log)? as usize;
        Some(Write {
            size_before,
            offset,
            replaced: log.split_off(..length)?,
        })
    });
    writes.collect()
}

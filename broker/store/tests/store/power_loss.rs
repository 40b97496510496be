//! The embedded store on a disk that stalls, fails, fills and loses power.
//!
//! The test runs a copy of itself on that disk, which commits without end and reports each answer.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use waypost_store::{Location, Options};
use waypost_test_disk::Disk;

use crate::contract::open;
use crate::embedded::Folder;
use crate::support::{Queue, eventually, noise};

const TEST: &str = "power_loss::every_answered_commit_survives_and_no_commit_is_half_applied";
const STORE_VARIABLE: &str = "POWER_LOSS_STORE";
/// Each commit adds a row and removes the one this far back.
const WINDOW: u64 = 40;

fn value(number: u64) -> Bytes {
    noise(number, [10, 5000, 900_000][number as usize % 3])
}

async fn commit_without_end(path: &Path) {
    let store = open(&Options::new(Location::Sqlite(path.into()), "sales", "A")).await;
    let mut queue = Queue::open(&*store, "orders").await;
    let mut number = queue.numbers(&*store).await.last().map_or(0, |n| n + 1);
    for _ in 0..10_000 {
        let mut batch = queue.put(number, value(number));
        let oldest = number.checked_sub(WINDOW);
        batch.deletes.extend(oldest.map(|oldest| queue.key(oldest)));
        if store.commit(batch).await.is_ok() {
            println!("\nstored {number}");
            number += 1;
            if number.is_multiple_of(53) {
                let _ = store.compact().await;
            }
            continue;
        }
        println!("\nfailed");
        let is_active = async || store.activate(&[queue.id]).await.is_ok();
        eventually("the store recovered", is_active).await;
        queue.epoch = store.entry(queue.id).await.unwrap().unwrap().epoch;
        let last = queue.numbers(&*store).await.last().copied();
        assert_eq!(last, number.checked_sub(1), "a failed commit shows");
    }
}

struct Committer {
    process: Child,
    reports: Lines<BufReader<ChildStdout>>,
    last_stored: u64,
}

impl Committer {
    fn start(disk: &Disk, folder: &Folder) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", TEST, "--nocapture"])
            .envs(disk.environment())
            .env(STORE_VARIABLE, folder.file(""))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            reports: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
            last_stored: 0,
        }
    }

    /// Answers false if the process ended first.
    fn hear(&mut self, word: &str) -> bool {
        for line in self.reports.by_ref().map_while(Result::ok) {
            if let Some(number) = line.strip_prefix("stored ") {
                self.last_stored = number.parse().unwrap();
            }
            if line.starts_with(word) {
                return true;
            }
        }
        false
    }

    fn kill(mut self) -> u64 {
        self.process.kill().unwrap();
        while self.hear("stored") {}
        self.last_stored
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn every_answered_commit_survives_and_no_commit_is_half_applied() {
    if let Some(path) = std::env::var_os(STORE_VARIABLE) {
        return commit_without_end(Path::new(&path)).await;
    }
    let folder = Folder::new();
    let disk = Disk::under(folder.file("").parent().unwrap());
    let is_full_size = std::env::var_os("WAYPOST_FULL_SIZE").is_some();
    let mut discarded = 0;
    for seed in 0..if is_full_size { 200 } else { 10 } {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut committer = Committer::start(&disk, &folder);
        for _ in 0..random.u8(1..110) {
            assert!(committer.hear("stored"), "seed {seed}");
        }
        match seed % 5 {
            0 => tokio::time::sleep(Duration::from_micros(random.u64(..20_000))).await,
            1 => {
                disk.hold_syncs();
                eventually("a sync was held", async || disk.has_held_a_sync()).await;
            }
            fault => {
                if fault == 2 {
                    disk.fill()
                } else {
                    disk.fail_syncs()
                }
                assert!(committer.hear("failed"), "seed {seed}");
                if fault != 4 {
                    disk.mend();
                    assert!(committer.hear("stored"), "seed {seed}");
                }
            }
        }
        let answered = committer.kill();
        disk.mend();
        discarded += match seed % 2 {
            0 => disk.lose_power(),
            _ => disk.lose_power_partly(seed),
        };

        let store = folder.open().await;
        let rows = Queue::open(&*store, "orders").await.rows(&*store).await;
        let last = rows.keys().last().unwrap().major;
        assert!((answered..=answered + 1).contains(&last), "seed {seed}");
        let window = (last + 1).saturating_sub(WINDOW)..=last;
        let found = rows.into_iter().map(|(key, value)| (key.major, value));
        assert!(found.eq(window.map(|n| (n, value(n)))), "seed {seed}");
    }
    assert!(discarded > 0, "the disk saw none of the store's writes");
}

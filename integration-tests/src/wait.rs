//! Waiting on conditions, with a deadline that only a fault can miss.

use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks again and again until `probe` has an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "waited {PATIENCE:?} in vain for {what}");
        std::thread::sleep(
            (waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Awaits `work`, and fails the test instead of hanging.
pub async fn in_time<T>(what: &str, work: impl IntoFuture<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what}"))
}

/// The size of a big case: `full` when `WAYPOST_FULL_SIZE=1`.
pub fn sized<T>(reduced: T, full: T) -> T {
    match std::env::var_os("WAYPOST_FULL_SIZE") {
        Some(value) if value == "1" => full,
        _ => reduced,
    }
}

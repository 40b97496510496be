//! The task that owns the engine. It waits for requests, the store's commit and the clock, and
//! hands everything else that takes time to other tasks.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use waypost_engine::{ConnectionId, Effect, Engine, Input, Now, Token};
use waypost_rows::{Batch, DestinationId};

use super::outlet::{Outlet, Reading};
use super::{Inbox, MAX_WAITING_REQUESTS, Request};
use crate::Broker;

type Commit = Pin<Box<dyn Future<Output = Input> + Send>>;

struct Driver {
    broker: Broker,
    engine: Engine,
    pool: Handle,
    outlets: foldhash::HashMap<ConnectionId, Arc<Outlet>>,
    commit: Option<Commit>,
    commands: HashMap<Token, oneshot::Sender<Result<u64, String>>>,
    next_token: u64,
    releases: HashMap<DestinationId, Vec<oneshot::Sender<()>>>,
    /// Carrying out an effect has told the engine something since its last flush.
    owes_flush: bool,
    has_stopped: bool,
}

/// Runs until the engine says that it has stopped. Its errands run on `pool`.
pub(crate) async fn run(broker: Broker, Inbox(mut inbox): Inbox, pool: Handle) {
    let _guard = ExitOnPanic;
    let mut driver = Driver {
        engine: Engine::new(broker.config().clone(), broker.engine().now()),
        broker,
        pool,
        outlets: Default::default(),
        commit: None,
        commands: HashMap::new(),
        next_token: 0,
        releases: HashMap::new(),
        owes_flush: false,
        has_stopped: false,
    };
    let (mut requests, mut effects) = (Vec::new(), Vec::new());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    while !driver.has_stopped {
        let mut committed = None;
        tokio::select! {
            biased;
            answer = answer_to(&mut driver.commit) => committed = Some(answer),
            _ = inbox.recv_many(&mut requests, MAX_WAITING_REQUESTS) => {}
            () = &mut timer => {}
            () = tokio::task::consume_budget(), if driver.owes_flush => {}
        }
        let now = driver.broker.engine().now();
        if let Some(answer) = committed {
            // What came during the sync belongs in the commit that this flush begins.
            requests
                .extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(MAX_WAITING_REQUESTS));
            driver.engine.handle(answer, now);
        }
        for request in requests.drain(..) {
            driver.take(request, now);
        }
        let pause = driver.engine.flush(now, &mut effects);
        driver.owes_flush = pause.is_zero();
        for effect in effects.drain(..) {
            driver.carry_out(effect, now);
        }
        // An early wake-up costs one idle flush, which is less than moving the timer for every batch.
        let deadline = Instant::now() + pause.min(Duration::from_secs(3600));
        if timer.is_elapsed() || deadline + Duration::from_millis(1) < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        if !inbox.is_empty() || pause.is_zero() {
            // Tasks that this one woke wait on its thread until it lets go.
            tokio::task::yield_now().await;
        }
    }
    driver.outlets.values().for_each(|outlet| outlet.close());
}

async fn answer_to(commit: &mut Option<Commit>) -> Input {
    let Some(in_flight) = commit else {
        return std::future::pending().await;
    };
    let answer = in_flight.await;
    *commit = None;
    answer
}

impl Driver {
    fn take(&mut self, request: Request, now: Now) {
        let input = match request {
            Request::Input(input) => *input,
            Request::Inputs(inputs) => {
                for input in inputs {
                    self.engine.handle(input, now);
                }
                return;
            }
            Request::Opened(connection, outlet, input) => {
                self.outlets.insert(connection, outlet);
                *input
            }
            Request::Received(connection, ..) | Request::Written(connection, _)
                if !self.outlets.contains_key(&connection) =>
            {
                return;
            }
            Request::Received(connection, bytes, _share) => Input::Received { connection, bytes },
            Request::Written(connection, bytes) => Input::Written { connection, bytes },
            Request::Ended(connection) => {
                if let Some(outlet) = self.outlets.remove(&connection) {
                    outlet.close();
                }
                Input::Disconnected(connection)
            }
            Request::Call(report) => return report(&self.engine),
            Request::Command(command, answer) => {
                self.next_token += 1;
                let (token, command) = (Token(self.next_token), *command);
                self.commands.insert(token, answer);
                Input::Command { token, command }
            }
            Request::Release(destination, why, answer) => {
                self.releases.entry(destination).or_default().push(answer);
                Input::Release { destination, why }
            }
        };
        self.engine.handle(input, now);
    }

    fn carry_out(&mut self, effect: Effect, now: Now) {
        match effect {
            Effect::Write {
                connection,
                buffers,
            } => {
                let outlet = self.outlets.get(&connection);
                if let Some(bytes @ 1..) = outlet.map(|outlet| outlet.write(buffers)) {
                    self.feed_back(Input::Written { connection, bytes }, now);
                }
            }
            Effect::Close(connection) => {
                if let Some(outlet) = self.outlets.remove(&connection) {
                    outlet.close();
                }
            }
            Effect::PauseReading { connection, paused } => {
                if let Some(outlet) = self.outlets.get(&connection) {
                    let reading = if paused { Reading::Paused } else { Reading::On };
                    outlet.reading.send_replace(reading);
                }
            }
            Effect::Commit(batch) => self.begin_commit(batch, now),
            Effect::Released(destination) => {
                for answer in self.releases.remove(&destination).unwrap_or_default() {
                    let _ = answer.send(());
                }
            }
            Effect::Answer { token, result } => {
                if let Some(answer) = self.commands.remove(&token) {
                    let _ = answer.send(result);
                }
            }
            Effect::Stopped => self.has_stopped = true,
            errand => {
                let _on_the_pool = self.pool.enter();
                crate::errands::begin(&self.broker, errand);
            }
        }
    }

    fn feed_back(&mut self, input: Input, now: Now) {
        self.engine.handle(input, now);
        self.owes_flush = true;
    }

    /// The commit is polled by this task, so that the store's answer wakes it with no task between.
    fn begin_commit(&mut self, batch: Batch, now: Now) {
        assert!(self.commit.is_none(), "at most one commit is in flight");
        let store = self.broker.store().clone();
        let mut commit: Commit = Box::pin(async move {
            let result = store.commit(batch).await.map_err(|error| error.to_string());
            if let Err(error) = &result {
                tracing::warn!("a commit failed: {error}");
            }
            Input::Committed(result)
        });
        // The sync starts now, and runs while the other effects are carried out.
        match commit
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            std::task::Poll::Ready(answer) => self.feed_back(answer, now),
            std::task::Poll::Pending => self.commit = Some(commit),
        }
    }
}

/// An engine that has panicked cannot be trusted; a restart recovers from the store.
struct ExitOnPanic;

impl Drop for ExitOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            tracing::error!("the engine failed; start the broker again, and report this log");
            std::process::exit(1);
        }
    }
}

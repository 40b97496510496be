//! Runs the engine: one task owns it, feeds it in batches and carries out its effects.

mod connection;
mod outlet;
mod task;
mod thread;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use waypost_engine::{Command, ConnectionId, Engine, Input, Now, millis};
use waypost_rows::DestinationId;

pub(crate) use connection::Transport;
use outlet::Outlet;
pub(crate) use task::run;
pub(crate) use thread::EngineThread;

use crate::Error;

const MAX_WAITING_REQUESTS: usize = 1024;
/// What all connections together may have read that the engine has not seen yet.
const READ_BUDGET_BYTES: usize = 2 << 20;

/// The way to the engine's task. Clones are cheap. Once the engine has stopped, inputs are dropped.
#[derive(Clone)]
pub struct EngineHandle {
    requests: mpsc::Sender<Request>,
    shared: Arc<Shared>,
}

struct Shared {
    thread: Handle,
    started: Instant,
    connections: AtomicU64,
    read_budget: Arc<Semaphore>,
}

/// The engine's end of its handles.
pub(crate) struct Inbox(mpsc::Receiver<Request>);

enum Request {
    Input(Box<Input>),
    Inputs(Vec<Input>),
    Opened(ConnectionId, Arc<Outlet>, Box<Input>),
    Received(ConnectionId, Bytes, OwnedSemaphorePermit),
    Written(ConnectionId, usize),
    Ended(ConnectionId),
    Call(Box<dyn FnOnce(&Engine) + Send>),
    Command(Box<Command>, oneshot::Sender<Result<u64, String>>),
    Release(DestinationId, waypost_engine::Release, oneshot::Sender<()>),
}

impl EngineHandle {
    pub(crate) fn new(thread: &EngineThread) -> (Self, Inbox) {
        let (requests, inbox) = mpsc::channel(MAX_WAITING_REQUESTS);
        let shared = Arc::new(Shared {
            thread: thread.handle().clone(),
            started: Instant::now(),
            connections: AtomicU64::new(1),
            read_budget: Arc::new(Semaphore::new(READ_BUDGET_BYTES)),
        });
        (Self { requests, shared }, Inbox(inbox))
    }

    /// The time as the engine is told it.
    pub fn now(&self) -> Now {
        Now {
            wall: SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis),
            steady: millis(self.shared.started.elapsed()),
        }
    }

    /// The engine sees inputs in the order in which these calls return.
    pub async fn send(&self, input: Input) {
        self.request(Request::Input(Box::new(input))).await;
    }

    pub async fn send_all(&self, inputs: Vec<Input>) {
        self.request(Request::Inputs(inputs)).await;
    }

    /// Reads from the engine, which does nothing else meanwhile: keep `report` short.
    pub async fn call<T: Send + 'static>(
        &self,
        report: impl FnOnce(&Engine) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        let call = Box::new(move |engine: &Engine| drop(answer.send(report(engine))));
        self.request(Request::Call(call)).await;
        answered.await.map_err(|_| Error::Stopping)
    }

    /// Answers, once the change is synced, with how many things it touched.
    pub async fn command(&self, command: Command) -> Result<u64, Error> {
        let (answer, answered) = oneshot::channel();
        self.request(Request::Command(Box::new(command), answer))
            .await;
        let result = answered.await.map_err(|_| Error::Stopping)?;
        result.map_err(Error::Refused)
    }

    /// Returns once the engine holds nothing of the destination and will write no more to it.
    pub async fn release(
        &self,
        destination: DestinationId,
        why: waypost_engine::Release,
    ) -> Result<(), Error> {
        let (answer, answered) = oneshot::channel();
        self.request(Request::Release(destination, why, answer))
            .await;
        answered.await.map_err(|_| Error::Stopping)
    }

    async fn request(&self, request: Request) {
        let _unless_stopped = self.requests.send(request).await;
    }

    fn next_connection(&self) -> ConnectionId {
        ConnectionId(self.shared.connections.fetch_add(1, Ordering::Relaxed))
    }
}

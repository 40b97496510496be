//! Sends changes to the naming service in order, as many to a request as have gathered.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use waypost_naming_service::{NamingClient, NamingError, Operation, Standing};

use crate::Error;

const MAX_BATCH_CHANGES: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Its queue is bounded by the destinations, subscriptions and connections that a broker may have.
pub(super) struct Binder(mpsc::UnboundedSender<Request>);

enum Request {
    Change(Box<Change>),
    Finish(oneshot::Sender<()>),
}

struct Change {
    operation: Operation,
    /// Whether to try again until the service has heard it, or a later change to the name comes.
    insist: bool,
    answer: Option<oneshot::Sender<Outcome>>,
}

/// The outer error says that the service gave no answer, and the inner one that it refused.
pub(super) type Outcome = Result<Result<(), NamingError>, Error>;

impl Binder {
    pub fn start(naming: NamingClient, standing: watch::Receiver<Standing>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        tokio::spawn(run(naming, standing, inbox));
        Self(requests)
    }

    /// Tries a change once. It is queued by the call, awaited or not.
    pub fn attempt(&self, operation: Operation) -> impl Future<Output = Outcome> + use<> {
        self.queue(operation, false)
    }

    /// As [`Self::attempt`], but an unanswered change is tried again in the background.
    pub fn insist(&self, operation: Operation) -> impl Future<Output = Outcome> + use<> {
        self.queue(operation, true)
    }

    fn queue(&self, operation: Operation, insist: bool) -> impl Future<Output = Outcome> + use<> {
        let (answer, answered) = oneshot::channel();
        let change = Change {
            operation,
            insist,
            answer: Some(answer),
        };
        let _ = self.0.send(Request::Change(Box::new(change)));
        async { answered.await.unwrap_or(Err(Error::Stopping)) }
    }

    pub async fn finish(&self) {
        let (done, is_done) = oneshot::channel();
        let _ = self.0.send(Request::Finish(done));
        let _ = is_done.await;
    }
}

async fn run(
    naming: NamingClient,
    standing: watch::Receiver<Standing>,
    mut inbox: mpsc::UnboundedReceiver<Request>,
) {
    let mut unheard: Vec<Change> = Vec::new();
    loop {
        let mut requests = Vec::new();
        tokio::select! {
            count = inbox.recv_many(&mut requests, MAX_BATCH_CHANGES) => if count == 0 { return },
            () = tokio::time::sleep(RETRY_INTERVAL), if !unheard.is_empty() => {}
        }
        if requests.is_empty() && !matches!(*standing.borrow(), Standing::Joined { .. }) {
            continue;
        }
        let (mut changes, mut finishers) = (std::mem::take(&mut unheard), Vec::new());
        for request in requests {
            match request {
                Request::Change(change) => changes.push(*change),
                Request::Finish(done) => finishers.push(done),
            }
        }
        unheard = send(&naming, changes).await;
        drop(finishers);
    }
}

/// Returns what must be tried again: for each name, the last change that insists.
async fn send(naming: &NamingClient, changes: Vec<Change>) -> Vec<Change> {
    let operations = changes.iter().map(|change| change.operation.clone());
    let error = match naming.apply(operations.collect()).await {
        Ok(results) => {
            for (change, result) in changes.into_iter().zip(results) {
                change
                    .answer
                    .map(|answer| answer.send(Ok(result.map(drop))));
            }
            return Vec::new();
        }
        Err(error) => Error::from(error),
    };
    let mut unheard = HashMap::new();
    for mut change in changes {
        change
            .answer
            .take()
            .map(|answer| answer.send(Err(error.clone())));
        if let Operation::Bind { name, .. }
        | Operation::Rebind { name, .. }
        | Operation::Unbind { name, .. } = &change.operation
            && change.insist
        {
            unheard.insert(name.clone(), change);
        }
    }
    unheard.into_values().collect()
}

//! Staying registered by heartbeat.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::client::ask;
use crate::datagram::{Datagram, Message, unix_millis};
use crate::{Locator, Service};

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Debug, Clone, PartialEq)]
enum Standing {
    Unknown,
    Registered,
    /// Why not, as a sentence.
    Unregistered(String),
}

/// A service's place at the locator. Dropping it withdraws the service in the background.
pub struct Registration {
    standing: watch::Receiver<Standing>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Registration {
    pub(crate) fn start(locator: Locator, service: Service) -> Self {
        let (report, standing) = watch::channel(Standing::Unknown);
        let stop = CancellationToken::new();
        let heart = Heart {
            locator,
            instance: waypost_program::secret::random_id(),
            time: 0,
            answering: 0,
            furthest: 0,
        };
        let task = tokio::spawn(heart.run(service, report, stop.clone()));
        Self {
            standing,
            stop: stop.drop_guard(),
            task,
        }
    }

    /// Waits until an agent has the service, logging what it waits for.
    pub async fn registered(&self) {
        let mut standing = self.standing.clone();
        loop {
            match &*standing.borrow_and_update() {
                Standing::Registered => return,
                Standing::Unregistered(why) => tracing::warn!("waiting for the locator: {why}"),
                Standing::Unknown => {}
            }
            if standing.changed().await.is_err() {
                return;
            }
        }
    }

    /// Waits for the outcome of the first heartbeat, and says why if no agent took it.
    pub async fn first_attempt(&self) -> Result<(), String> {
        let mut standing = self.standing.clone();
        match standing
            .wait_for(|standing| *standing != Standing::Unknown)
            .await
            .as_deref()
        {
            Ok(Standing::Unregistered(why)) => Err(why.clone()),
            _ => Ok(()),
        }
    }

    /// Withdraws the service, waiting a moment for the agents to confirm.
    pub async fn withdraw(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

struct Heart {
    locator: Locator,
    instance: String,
    time: u64,
    /// The index of the place that answered last.
    answering: usize,
    /// The index of the last place that ever answered.
    furthest: usize,
}

impl Heart {
    async fn run(
        mut self,
        service: Service,
        report: watch::Sender<Standing>,
        stop: CancellationToken,
    ) {
        let beating = async {
            loop {
                let next = sleep(HEARTBEAT_INTERVAL);
                let standing = self.beat(&service).await;
                if *report.borrow() != standing {
                    if let (Standing::Registered, Standing::Unregistered(why)) =
                        (&*report.borrow(), &standing)
                    {
                        tracing::warn!("{why}");
                    }
                    report.send_replace(standing);
                }
                next.await;
            }
        };
        stop.run_until_cancelled(beating).await;
        let withdrawal = self.datagram(None);
        let told = self.locator.places.iter().take(self.furthest + 1);
        let asked = told.map(|place| ask(place, &withdrawal, self.locator.secret.as_ref()));
        let _ = timeout(WITHDRAWAL_TIMEOUT, join_all(asked)).await;
    }

    /// Places before the one that answers hear every beat too, so a preferred agent that restarts
    /// is filled at once. Later places hear it only while nobody answers.
    async fn beat(&mut self, service: &Service) -> Standing {
        let request = &self.datagram(Some(service.clone()));
        let (locator, answering) = (&self.locator, self.answering);
        let mut replies: FuturesUnordered<_> = (locator.places.iter().enumerate())
            .map(|(index, place)| async move {
                if index > answering {
                    sleep(locator.head_start() * (index - answering) as u32).await;
                }
                (index, ask(place, request, locator.secret.as_ref()).await)
            })
            .collect();
        let mut why = locator.no_agent().to_string();
        while let Some((index, reply)) = replies.next().await {
            match reply {
                Some((_, Message::Registered)) => {
                    self.answering = index;
                    self.furthest = self.furthest.max(index);
                    return Standing::Registered;
                }
                Some((agent, Message::Refused { reason })) => {
                    why = format!("the locator at {agent} refused: {reason}")
                }
                _ => {}
            }
        }
        Standing::Unregistered(why)
    }

    fn datagram(&mut self, service: Option<Service>) -> Datagram {
        self.time = unix_millis().max(self.time + 1);
        Datagram::request(Message::Register {
            instance: self.instance.clone(),
            time: self.time,
            service,
        })
    }
}

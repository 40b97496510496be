//! A broker's place in its domain: its server's name and its own lease.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Broker, ErrorKind, Member, NamingClient, NamingError, ServerClaim};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// How a broker stands with the naming service.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Standing {
    /// No attempt has ended yet.
    Joining,
    /// The lease is held. `term` counts from 1 and rises whenever the service may have lost the
    /// broker's names, because the lease lapsed or the service came back empty: bind them again.
    Joined { term: u64 },
    /// No service answers, or the broker being replaced still holds its lease.
    Waiting(NamingError),
    /// The name belongs to another store, or the domain secret is wrong.
    Refused(NamingError),
}

/// Keeps a broker registered, trying again whatever happens. Dropping it leaves in the background.
pub struct Membership {
    standing: watch::Receiver<Standing>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl NamingClient {
    /// Claims the server's name and keeps the broker's lease, whose id is `broker.id`. It returns
    /// at once; see [`Membership::joined`].
    pub fn join(
        &self,
        domain: &str,
        server: &str,
        claim: ServerClaim,
        broker: Broker,
        time_to_live: Duration,
    ) -> Membership {
        let member = Member {
            domain: domain.into(),
            server: server.into(),
            store: claim.store.clone(),
            broker,
        };
        let (report, standing) = watch::channel(Standing::Joining);
        let stop = CancellationToken::new();
        let keeper = Keeper {
            client: self.clone(),
            member,
            claim,
            time_to_live,
            claimed: false,
            unsure: true,
            term: 0,
        };
        Membership {
            standing,
            task: tokio::spawn(keeper.run(report, stop.clone())),
            stop: stop.drop_guard(),
        }
    }
}

impl Membership {
    /// The standing now, and its changes.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Waits until the broker has joined or is refused. What it waits for is logged.
    pub async fn joined(&self) -> Result<(), NamingError> {
        let settled = |standing: &Standing| {
            matches!(standing, Standing::Joined { .. } | Standing::Refused(_))
        };
        match self.standing().wait_for(settled).await.as_deref() {
            Ok(Standing::Refused(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Ends the lease at once, if a service answers within two seconds.
    pub async fn leave(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

struct Keeper {
    client: NamingClient,
    member: Member,
    claim: ServerClaim,
    time_to_live: Duration,
    claimed: bool,
    /// A renewal that went unanswered may have started the lease anew without our hearing of it.
    unsure: bool,
    term: u64,
}

impl Keeper {
    async fn run(mut self, report: watch::Sender<Standing>, stop: CancellationToken) {
        while let Some(outcome) = stop.run_until_cancelled(self.renew()).await {
            let pause = if outcome.is_ok() {
                self.time_to_live / 4
            } else {
                RETRY_INTERVAL
            };
            let standing = match outcome {
                Ok(()) => Standing::Joined { term: self.term },
                Err(error)
                    if matches!(
                        error.kind,
                        ErrorKind::Unavailable | ErrorKind::InUse | ErrorKind::NotFound
                    ) =>
                {
                    Standing::Waiting(error)
                }
                Err(error) => Standing::Refused(error),
            };
            if *report.borrow() != standing {
                match (&standing, &*report.borrow()) {
                    (Standing::Waiting(error), _) => {
                        tracing::warn!("waiting for the naming service: {error}")
                    }
                    (Standing::Joined { .. }, Standing::Waiting(_)) => {
                        tracing::info!("the naming service answers")
                    }
                    _ => {}
                }
                report.send_replace(standing);
            }
            stop.run_until_cancelled(tokio::time::sleep(pause.min(Duration::from_secs(5))))
                .await;
        }
        if self.claimed {
            let _ = tokio::time::timeout(
                Duration::from_secs(2),
                self.client.end_lease(&self.member.broker.id),
            )
            .await;
        }
    }

    async fn renew(&mut self) -> Result<(), NamingError> {
        let unsure = std::mem::replace(&mut self.unsure, true);
        let mut renewed = self.claim_and_renew().await;
        if renewed
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::NotFound)
        {
            self.claimed = false;
            renewed = self.claim_and_renew().await;
        }
        if renewed? || unsure {
            self.term += 1;
        }
        self.unsure = false;
        Ok(())
    }

    async fn claim_and_renew(&mut self) -> Result<bool, NamingError> {
        let Member {
            domain,
            server,
            broker,
            ..
        } = &self.member;
        if !self.claimed {
            self.client
                .claim_server(domain, server, &self.claim)
                .await?;
            self.claimed = true;
            // Only once: a broker that is replaced in its turn must not take the name back.
            self.claim.replace = false;
        }
        self.client
            .put_lease(&broker.id, self.time_to_live, Some(self.member.clone()))
            .await
    }
}

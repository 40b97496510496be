//! The agent's sockets and timers.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use waypost_program::listen::{self, Listen};
use waypost_program::secret::{DomainSecret, random_id};

use crate::datagram::{Datagram, Message, unix_millis};
use crate::registration::HEARTBEAT_INTERVAL;
use crate::registry::Registry;
use crate::search_path::{self, DEFAULT_PORT, Place};
use crate::{Locator, Service, ServiceKind};

/// How to run an agent.
#[derive(Debug, Clone, Default)]
pub struct AgentOptions {
    /// The address to bind; loopback if `None`.
    pub address: Option<String>,
    /// `None` is `OSAGENT_PORT`, or else 14000; 0 is any free port.
    pub port: Option<u16>,
    /// The address to give out, if not the one bound.
    pub advertise: Option<String>,
    /// Whether a free port will do when none was asked for and 14000 is taken.
    pub fall_back: bool,
    /// Whether to share with the agents in `OSAGENT_ADDR_FILE`.
    pub share: bool,
    pub secret: Option<DomainSecret>,
    /// Allows an address beyond loopback without a secret.
    pub insecure: bool,
}

/// A running agent. Dropping it stops it.
pub struct Agent {
    address: String,
    locator: Locator,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Agent {
    /// Binds and starts serving.
    pub async fn start(options: AgentOptions) -> anyhow::Result<Self> {
        let socket = bind(&options).await?;
        let bound = socket.local_addr()?;
        let address = listen::advertised(bound, options.advertise.as_deref())?;
        let peers = match options.share {
            true => search_path::listed(&search_path::environment, bound.port())?,
            false => Vec::new(),
        };
        let own_host = match bound {
            SocketAddr::V4(any) if any.ip().is_unspecified() => {
                format!("127.0.0.1:{}", bound.port())
            }
            SocketAddr::V6(any) if any.ip().is_unspecified() => format!("[::1]:{}", bound.port()),
            _ => bound.to_string(),
        };
        let locator = Locator::at([own_host])?.with_secret(options.secret.clone());
        let name = listen::host_name().unwrap_or_else(|| "osagent".into());
        let (found_peers, peer_addresses) = watch::channel(Vec::new());
        let serving = Serving {
            broadcasts: bind_broadcast(bound).await,
            socket,
            registry: Registry::new(options.secret.clone()),
            peers: peer_addresses,
            secret: options.secret,
            own: Service {
                kind: ServiceKind::Agent,
                domain: None,
                name,
                addresses: vec![address.clone()],
            },
            instance: random_id(),
            time: 0,
        };
        let stop = CancellationToken::new();
        tokio::spawn(
            stop.clone()
                .run_until_cancelled_owned(look_up_peers(peers, found_peers)),
        );
        let task = tokio::spawn(serving.run(stop.clone()));
        Ok(Self {
            address,
            locator,
            stop: stop.drop_guard(),
            task,
        })
    }

    /// The `HOST:PORT` to give out.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A client of this agent alone, with its secret.
    pub fn locator(&self) -> Locator {
        self.locator.clone()
    }

    /// Tells the peers and stops.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn bind(options: &AgentOptions) -> anyhow::Result<UdpSocket> {
    let port = match options.port {
        None => crate::port_from_env()?,
        asked => asked,
    };
    let listen = Listen {
        address: options.address.as_deref(),
        flag: "-p or OSAGENT_PORT",
        default_port: port.unwrap_or(DEFAULT_PORT),
        fall_back: options.fall_back,
        beyond_loopback: options.insecure || options.secret.is_some(),
    };
    let (address, port_in_address) = listen.resolve().await?;
    let may_move = options.fall_back && port.is_none() && !port_in_address;
    match UdpSocket::bind(address).await {
        Err(error) if may_move && error.kind() == std::io::ErrorKind::AddrInUse => {
            let socket = UdpSocket::bind((address.ip(), 0)).await?;
            let port = socket.local_addr()?.port();
            tracing::warn!(
                "{address} is taken, so port {port} is used; only programs with OSAGENT_PORT={port} find this agent"
            );
            Ok(socket)
        }
        bound => Ok(bound.map_err(|cause| listen.refusal(address, cause))?),
    }
}

/// A socket bound to one address does not hear broadcasts on that address's network.
async fn bind_broadcast(bound: SocketAddr) -> Option<UdpSocket> {
    let (_, broadcast) = listen::networks()
        .into_iter()
        .find(|(own, _)| bound.ip() == *own)?;
    let socket = UdpSocket::bind((broadcast, bound.port())).await;
    socket
        .inspect_err(|error| tracing::warn!("cannot hear broadcasts to {broadcast}: {error}"))
        .ok()
}

/// Apart from serving, so that a slow name server holds up no answer.
async fn look_up_peers(peers: Vec<Place>, found: watch::Sender<Vec<SocketAddr>>) {
    let keep_fresh =
        async |index: usize, peer: &Place, all: &std::sync::Mutex<Vec<Vec<SocketAddr>>>| loop {
            let addresses = peer.addresses().await;
            if let Ok(mut all) = all.lock() {
                all[index] = addresses;
                found.send_replace(all.concat());
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
    let all = std::sync::Mutex::new(vec![Vec::new(); peers.len()]);
    let lookups: Vec<_> = peers
        .iter()
        .enumerate()
        .map(|(index, peer)| keep_fresh(index, peer, &all))
        .collect();
    join_all(lookups).await;
}

struct Serving {
    socket: UdpSocket,
    broadcasts: Option<UdpSocket>,
    registry: Registry,
    peers: watch::Receiver<Vec<SocketAddr>>,
    secret: Option<DomainSecret>,
    own: Service,
    instance: String,
    time: u64,
}

impl Serving {
    async fn run(mut self, stop: CancellationToken) {
        let (mut direct, mut broadcast) = ([0; 2048], [0; 2048]);
        let mut ticks = tokio::time::interval(HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        self.announce(Some(self.own.clone())).await;
        loop {
            let hear_broadcast = async {
                self.broadcasts
                    .as_ref()?
                    .recv_from(&mut broadcast)
                    .await
                    .ok()
            };
            tokio::select! {
                () = stop.cancelled() => return self.announce(None).await,
                _ = ticks.tick() => {
                    self.registry.forget_silent(Instant::now());
                    self.announce(Some(self.own.clone())).await;
                }
                received = self.socket.recv_from(&mut direct) => if let Ok((length, sender)) = received {
                    self.receive(&direct[..length], Some(sender)).await;
                },
                Some((length, sender)) = hear_broadcast => self.receive(&broadcast[..length], Some(sender)).await,
            }
        }
    }

    async fn announce(&mut self, service: Option<Service>) {
        self.time = unix_millis().max(self.time + 1);
        let message = Message::Register {
            instance: self.instance.clone(),
            time: self.time,
            service,
        };
        self.receive(
            &Datagram::request(message).encode_request(self.secret.as_ref()),
            None,
        )
        .await;
    }

    async fn receive(&mut self, bytes: &[u8], sender: Option<SocketAddr>) {
        let reaction = self.registry.handle(bytes, Instant::now(), unix_millis());
        if reaction.relay {
            let peers = self.peers.borrow().clone();
            for peer in peers.into_iter().filter(|peer| Some(*peer) != sender) {
                let _ = self.socket.send_to(bytes, peer).await;
            }
        }
        if let (Some(reply), Some(sender)) = (reaction.reply, sender) {
            let _ = self.socket.send_to(&reply, sender).await;
        }
    }
}

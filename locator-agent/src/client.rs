//! Asking agents.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::UdpSocket;
use tokio::time::{sleep, timeout};
use waypost_program::secret::DomainSecret;

use crate::datagram::{Datagram, Filter, MAX_DATAGRAM_BYTES, MAX_SERVICE_BYTES, Message};
use crate::search_path::{self, DEFAULT_PORT, Place};
use crate::{Registration, Service, ServiceKind};

const RESEND_INTERVAL: Duration = Duration::from_millis(250);
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// Bounds a search of an agent that never stops paging.
const MAX_PAGES: usize = 20_000;

/// Why the locator could not be used.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum LocatorError {
    #[error("{0}")]
    Setting(String),
    #[error(
        "no locator answered at {tried}; start `osagent`, or set OSAGENT_ADDR and OSAGENT_PORT to where one runs"
    )]
    NoAgent { tried: String },
    #[error("the locator at {agent} knows no naming service `{name}`; start `nameserv {name}`")]
    NoNamingService { agent: String, name: String },
    #[error(
        "the name and addresses of `{0}` take more than {MAX_SERVICE_BYTES} bytes; shorten them"
    )]
    TooLarge(String),
}

/// A way to the agents. It holds no socket, and clones are cheap.
#[derive(Debug, Clone)]
pub struct Locator {
    pub(crate) places: Arc<[Place]>,
    pub(crate) secret: Option<DomainSecret>,
}

impl Locator {
    /// Looks where `OSAGENT_ADDR`, `OSAGENT_PORT`, `OSAGENT_ADDR_FILE` and `OSAGENT_BROADCAST` say.
    pub fn from_env() -> Result<Self, LocatorError> {
        Ok(Self {
            places: search_path::places(&search_path::environment)?.into(),
            secret: None,
        })
    }

    /// Looks only at these `HOST` or `HOST:PORT`s, in order.
    pub fn at(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, LocatorError> {
        let places = addresses
            .into_iter()
            .map(|address| search_path::place(address.as_ref(), DEFAULT_PORT, "locator address"))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            places,
            secret: None,
        })
    }

    /// Signs registrations, as agents that hold a domain secret require. Searching needs none.
    pub fn with_secret(mut self, secret: Option<DomainSecret>) -> Self {
        self.secret = secret;
        self
    }

    /// Everything that the first agent to answer knows, sorted.
    pub async fn list(&self) -> Result<Vec<Service>, LocatorError> {
        let (_, mut services) = self.search(Filter::default()).await?;
        services.sort();
        Ok(services)
    }

    /// The URLs of the naming services called `name`, from the first agent that knows any.
    pub async fn naming_urls(&self, name: &str) -> Result<Vec<String>, LocatorError> {
        if name.len() > MAX_SERVICE_BYTES {
            return Err(LocatorError::TooLarge(name.into()));
        }
        let filter = Filter {
            kind: Some(ServiceKind::Naming),
            name: Some(name.into()),
        };
        let (agent, services) = self.search(filter).await?;
        if services.is_empty() {
            return Err(LocatorError::NoNamingService {
                agent: agent.to_string(),
                name: name.into(),
            });
        }
        Ok(services
            .into_iter()
            .flat_map(|service| service.addresses)
            .collect())
    }

    /// Keeps `service` registered, with whichever agent answers, until it is withdrawn or dropped.
    ///
    /// It returns at once; [`Registration::registered`] waits for an agent.
    pub fn register(&self, service: Service) -> Result<Registration, LocatorError> {
        if service.encoded_bytes() > MAX_SERVICE_BYTES {
            return Err(LocatorError::TooLarge(service.name));
        }
        Ok(Registration::start(self.clone(), service))
    }

    pub(crate) fn no_agent(&self) -> LocatorError {
        let tried: Vec<_> = self.places.iter().map(Place::to_string).collect();
        LocatorError::NoAgent {
            tried: tried.join(", "),
        }
    }

    /// How long each place has to itself before the next is tried as well.
    pub(crate) fn head_start(&self) -> Duration {
        Duration::from_millis(200).min(Duration::from_secs(1) / self.places.len().max(1) as u32)
    }

    async fn search(&self, filter: Filter) -> Result<(SocketAddr, Vec<Service>), LocatorError> {
        let filter = &filter;
        let mut searches: FuturesUnordered<_> = (0..)
            .zip(self.places.iter())
            .map(|(turn, place)| async move {
                if turn > 0 {
                    sleep(self.head_start() * turn).await;
                }
                read_pages(place, filter).await
            })
            .collect();
        let mut empty = None;
        while let Some(answer) = searches.next().await {
            match answer {
                Some(found) if !found.1.is_empty() => return Ok(found),
                answer => empty = empty.or(answer),
            }
        }
        empty.ok_or_else(|| self.no_agent())
    }
}

async fn read_pages(place: &Place, filter: &Filter) -> Option<(SocketAddr, Vec<Service>)> {
    let (mut place, mut after, mut all) = (place.clone(), None, Vec::new());
    for _ in 0..MAX_PAGES {
        let request = Datagram::request(Message::Find {
            filter: filter.clone(),
            after,
        });
        let (agent, Message::Found { services, next }) = ask(&place, &request, None).await? else {
            return None;
        };
        all.extend(services);
        if next.is_none() {
            return Some((agent, all));
        }
        after = next;
        // Several agents may hear a broadcast; the pages must all be one's.
        if matches!(place, Place::Broadcast(_)) {
            place = Place::Host(agent.to_string());
        }
    }
    None
}

/// Repeats a request until some address of the place replies, or time runs out.
pub(crate) async fn ask(
    place: &Place,
    request: &Datagram,
    secret: Option<&DomainSecret>,
) -> Option<(SocketAddr, Message)> {
    let bytes = request.encode_request(secret);
    let broadcast = matches!(place, Place::Broadcast(_));
    let first_reply = async {
        let addresses = place.addresses().await;
        let mut exchanges: FuturesUnordered<_> = addresses
            .into_iter()
            .map(|address| exchange(address, broadcast, &bytes, request.id))
            .collect();
        while let Some(outcome) = exchanges.next().await {
            if let Ok(reply) = outcome {
                return Some(reply);
            }
        }
        None
    };
    timeout(ANSWER_TIMEOUT, first_reply).await.ok().flatten()
}

async fn exchange(
    address: SocketAddr,
    broadcast: bool,
    request: &[u8],
    id: u64,
) -> std::io::Result<(SocketAddr, Message)> {
    let local: IpAddr = match (address.is_ipv4(), address.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    // Not connected: an agent with several addresses may reply from another one.
    let socket = UdpSocket::bind((local, 0)).await?;
    socket.set_broadcast(broadcast)?;
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    let mut resend = tokio::time::interval(RESEND_INTERVAL);
    loop {
        tokio::select! {
            _ = resend.tick() => {
                socket.send_to(request, address).await?;
            }
            received = socket.recv_from(&mut buffer) => {
                let (length, agent) = received?;
                if let Ok(reply) = Datagram::decode(&buffer[..length]) && reply.id == id {
                    return Ok((agent, reply.message));
                }
            }
        }
    }
}

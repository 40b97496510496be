//! Where brokers are, and how to open a connection to one.

use std::fmt;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use waypost_naming_service::{Name, NamingClient};
use waypost_wire::{self as wire, Event, Fields, Open};

use crate::driver::{self, Opened};
use crate::state::now;
use crate::transport::{self, Endpoint, Transport, unreachable};
use crate::{Connection, Credentials, Error, ErrorKind, Options, Result};

pub(crate) const DEFAULT_CLIENT_ID: &str = "default_user";

#[derive(Clone)]
pub(crate) enum Route {
    Urls(String),
    /// The endpoints of these names, in this order, as they are at each attempt.
    Names(NamingClient, Vec<Name>),
}

/// Makes [`Connection`]s. Get one from [`crate::NamingContext::factory`], or give it URLs.
#[derive(Clone)]
pub struct ConnectionFactory {
    pub(crate) route: Route,
    pub(crate) options: Options,
}

impl ConnectionFactory {
    /// A factory for the brokers at `amqp://[USER:PASSWORD@]HOST[:PORT]`; several URLs, separated
    /// by commas, are tried in turn. Any AMQP 1.0 broker will do.
    pub fn new(urls: impl Into<String>) -> Self {
        Self {
            route: Route::Urls(urls.into()),
            options: Options::default(),
        }
    }

    /// Replaces all settings.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Changes some settings.
    #[must_use]
    pub fn configure(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Sets [`Options::client_id`].
    #[must_use]
    pub fn client_id(self, client_id: impl Into<String>) -> Self {
        self.configure(|options| options.client_id = Some(client_id.into()))
    }

    /// Sets [`Options::credentials`].
    #[must_use]
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.configure(|options| options.credentials = Some(Credentials::new(user, password)))
    }

    /// The settings.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Connects to the first broker that answers, trying each once. From then on the connection
    /// restores itself for as long as it takes, unless [`Options::failover`] is off.
    pub async fn connect(&self) -> Result<Connection> {
        let mut dialer = Dialer::new(self.clone());
        let opened = dialer.dial().await?;
        Ok(driver::start(
            opened,
            self.options.clone(),
            self.options.failover.then_some(dialer),
        ))
    }

    /// Connects over a stream that the caller has opened, with a SASL login only if there are
    /// credentials. Such a connection ends when the stream does.
    pub async fn connect_over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        options: Options,
    ) -> Result<Connection> {
        let mut stream: Box<dyn Transport> = Box::new(stream);
        let handshake = async {
            let leftover = match &options.credentials {
                Some(credentials) => transport::log_in(&mut stream, Some(credentials)).await?,
                None => Bytes::new(),
            };
            let open = our_open(&options, &unique_container_id(), None);
            exchange_opens(stream, leftover, open, &options, "the given stream".into()).await
        };
        let opened = in_time(&options, handshake).await?;
        Ok(driver::start(opened, options, None))
    }

    /// A logged-in stream and what was read beyond the login, for tools that speak AMQP themselves.
    #[doc(hidden)]
    pub async fn open_transport(&self) -> Result<(Box<dyn Transport>, Bytes)> {
        let endpoints = self.route.endpoints().await?;
        first_to_answer(endpoints, &self.options, |endpoint| async move {
            endpoint.open(&self.options).await
        })
        .await
    }
}

impl fmt::Debug for ConnectionFactory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // URLs may hold passwords.
        formatter
            .debug_struct("ConnectionFactory")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Route {
    async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let (naming, names) = match self {
            Self::Urls(urls) => return urls.split(',').map(Endpoint::parse).collect(),
            Self::Names(naming, names) => (naming, names),
        };
        let (mut endpoints, mut failure) = (Vec::new(), None);
        for name in names {
            match naming.resolve(name).await {
                Ok(entry) => add_new(
                    &mut endpoints,
                    entry.endpoints.iter().flat_map(|url| Endpoint::parse(url)),
                ),
                Err(error) => drop(failure.get_or_insert(Error::from(error))),
            }
        }
        match names.first() {
            Some(name) if endpoints.is_empty() => Err(failure.unwrap_or_else(|| {
                unreachable(format!(
                    "no broker that serves `{name}` is running; start one with `jmserv`"
                ))
            })),
            _ => Ok(endpoints),
        }
    }
}

fn add_new(endpoints: &mut Vec<Endpoint>, more: impl IntoIterator<Item = Endpoint>) {
    for endpoint in more {
        if !endpoints.contains(&endpoint) {
            endpoints.push(endpoint);
        }
    }
}

/// Opens one connection, as often as it is lost.
pub(crate) struct Dialer {
    factory: ConnectionFactory,
    container_id: String,
    /// Tried after the current ones, because the naming service may be down or have forgotten them.
    known: Vec<Endpoint>,
}

impl Dialer {
    const MAX_KNOWN: usize = 32;

    fn new(factory: ConnectionFactory) -> Self {
        Self {
            factory,
            container_id: unique_container_id(),
            known: Vec::new(),
        }
    }

    pub async fn dial(&mut self) -> Result<Opened> {
        let mut endpoints = match self.factory.route.endpoints().await {
            Err(_) if !self.known.is_empty() => Vec::new(),
            found => found?,
        };
        add_new(&mut endpoints, self.known.drain(..).take(Self::MAX_KNOWN));
        self.known.clone_from(&endpoints);
        let (options, container_id) = (&self.factory.options, &self.container_id);
        first_to_answer(endpoints, options, |endpoint| async move {
            let (stream, leftover) = endpoint.open(options).await?;
            let open = our_open(options, container_id, Some(&endpoint.host));
            exchange_opens(stream, leftover, open, options, endpoint.to_string()).await
        })
        .await
    }
}

async fn first_to_answer<T, Attempt: Future<Output = Result<T>>>(
    endpoints: Vec<Endpoint>,
    options: &Options,
    attempt: impl Fn(Endpoint) -> Attempt,
) -> Result<T> {
    let mut failures = Vec::new();
    for endpoint in endpoints {
        let url = endpoint.to_string();
        options.trace(format_args!("connecting to {url}"));
        match in_time(options, attempt(endpoint)).await {
            Ok(answer) => return Ok(answer),
            // The other brokers of the domain would say the same.
            Err(error) if matches!(error.kind(), ErrorKind::Unauthorized | ErrorKind::InUse) => {
                return Err(error);
            }
            Err(error) => failures.push(format!("{url}: {error}")),
        }
    }
    let failures = failures.join("; ");
    Err(unreachable(format!(
        "cannot connect to a broker ({failures}); check that one is running there"
    )))
}

async fn in_time<T>(options: &Options, attempt: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = options.connect_timeout;
    let outcome = tokio::time::timeout(limit, attempt).await;
    outcome.unwrap_or_else(|_| Err(unreachable(format!("no answer within {limit:?}"))))
}

/// Brokers tell connections apart by container id, for no-local among other things.
fn unique_container_id() -> String {
    format!("{DEFAULT_CLIENT_ID}:{}", uuid::Uuid::new_v4().simple())
}

fn our_open(options: &Options, container_id: &str, host: Option<&str>) -> Open {
    let sole_use = options
        .client_id
        .as_ref()
        .map(|_| "sole-connection-for-container");
    let capabilities = ["ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"]
        .into_iter()
        .chain(sole_use);
    Open {
        container_id: options.client_id.as_deref().unwrap_or(container_id).into(),
        hostname: options.virtual_host.as_deref().or(host).map(String::from),
        desired_capabilities: capabilities.map(String::from).collect(),
        properties: Fields::new()
            .with("product", "waypost-client")
            .with("version", env!("CARGO_PKG_VERSION")),
        ..Open::default()
    }
}

async fn exchange_opens(
    mut stream: Box<dyn Transport>,
    leftover: Bytes,
    open: Open,
    options: &Options,
    url: String,
) -> Result<Opened> {
    let idle_timeout_ms = options
        .idle_timeout
        .as_millis()
        .try_into()
        .unwrap_or(u64::MAX);
    let mut wire = wire::Connection::new(
        wire::Config {
            idle_timeout_ms,
            ..Default::default()
        },
        now(),
    );
    wire.open(open);
    wire.feed(leftover, now());
    loop {
        match wire.next_event() {
            None => {
                let mut output = Vec::new();
                wire.take_output(&mut output);
                wire.feed(
                    transport::exchange(&mut stream, &output.concat()).await?,
                    now(),
                );
            }
            // Such an open is followed by a close that gives the reason.
            Some(Event::Open(open))
                if open
                    .properties
                    .get("amqp:connection-establishment-failed")
                    .is_some() => {}
            Some(Event::Open(_)) => return Ok(Opened { stream, wire, url }),
            Some(Event::Close {
                error: Some(error), ..
            }) => return Err(Error::from_broker(&error)),
            Some(Event::Failed { error, .. }) => return Err(unreachable(error)),
            Some(_) => return Err(unreachable("it refused the connection without a reason")),
        }
    }
}

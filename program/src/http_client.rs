//! A small HTTP client with pooled connections, bounded in time and in the size of an answer.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
pub use hyper::{HeaderMap, Method, StatusCode, header};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tls::{ClientTls, with_remedy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Shorter than our servers keep an idle connection, so that a request never meets a closing one.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A request that got no whole answer. An answer with a failing status is not an error.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum HttpError {
    #[error("cannot make a request to `{url}`: {cause}; write the URL as http://HOST:PORT")]
    Malformed { url: String, cause: String },
    /// The request was certainly not received.
    #[error("cannot connect to {url}: {cause}")]
    Connect { url: String, cause: String },
    /// The request may have been carried out.
    #[error("no whole answer from {url}: {cause}")]
    Interrupted { url: String, cause: String },
    #[error(
        "the answer from {url} is not what was expected: {cause}; check that the address is the right service's"
    )]
    Unexpected { url: String, cause: String },
}

type Pool<Connector> = Client<Connector, Full<Bytes>>;
/// Made at first use, and again when the TLS files change.
type TlsPool = Option<(Arc<ClientConfig>, Pool<HttpsConnector<HttpConnector>>)>;

/// Clones share their connections.
#[derive(Clone)]
pub struct HttpClient {
    plain: Pool<HttpConnector>,
    secure: Arc<Mutex<TlsPool>>,
    tls: ClientTls,
}

impl Default for HttpClient {
    fn default() -> Self {
        Self::new()
    }
}

fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector
}

fn pool<Connector: Connect + Clone>(connector: Connector) -> Pool<Connector> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .build(connector)
}

impl HttpClient {
    /// A client that trusts the system's certificate authorities.
    pub fn new() -> Self {
        Self::with_tls(ClientTls::default())
    }

    pub fn with_tls(tls: ClientTls) -> Self {
        Self {
            plain: pool(tcp_connector()),
            secure: Arc::default(),
            tls,
        }
    }

    fn start(&self, request: hyper::Request<Full<Bytes>>) -> std::io::Result<ResponseFuture> {
        if request.uri().scheme_str() == Some("http") {
            self.tls
                .check_plain(request.uri().host().unwrap_or_default())?;
            return Ok(self.plain.request(request));
        }
        let config = self.tls.config().map_err(std::io::Error::other)?;
        let mut secure = self.secure.lock().unwrap_or_else(PoisonError::into_inner);
        secure.take_if(|(used, _)| !Arc::ptr_eq(used, &config));
        let (_, pool) =
            secure.get_or_insert_with(|| (config.clone(), pool((tcp_connector(), config).into())));
        Ok(pool.request(request))
    }

    /// Begins a request, which by default may take 30 s and bring back 256 MiB.
    pub fn request(&self, method: Method, url: &str) -> Request {
        Request {
            client: self.clone(),
            url: origin_of(url),
            head: hyper::Request::builder().method(method).uri(url),
            body: Ok(Bytes::new()),
            timeout: Duration::from_secs(30),
            max_answer_bytes: 256 << 20,
        }
    }

    pub fn get(&self, url: &str) -> Request {
        self.request(Method::GET, url)
    }
}

/// A request being built.
#[must_use]
pub struct Request {
    client: HttpClient,
    url: String,
    head: hyper::http::request::Builder,
    body: Result<Bytes, serde_json::Error>,
    timeout: Duration,
    max_answer_bytes: usize,
}

impl Request {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = Ok(body.into());
        self
    }

    pub fn json(mut self, body: &impl Serialize) -> Self {
        self.body = serde_json::to_vec(body).map(Bytes::from);
        self.header("content-type", "application/json")
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn max_answer_bytes(mut self, limit: usize) -> Self {
        self.max_answer_bytes = limit;
        self
    }

    /// Sends the request and reads the whole answer.
    pub async fn send(self) -> Result<Response, HttpError> {
        let (url, timeout, limit) = (self.url.clone(), self.timeout, self.max_answer_bytes);
        let exchange = async {
            let (head, body) = self.stream().await?.into_parts();
            let body = Limited::new(body, limit).collect().await.map_err(|error| {
                HttpError::Interrupted {
                    url: url.clone(),
                    cause: root_cause(&*error),
                }
            })?;
            Ok(Response {
                status: head.status,
                headers: head.headers,
                body: body.to_bytes(),
                url: url.clone(),
            })
        };
        within(timeout, &url, exchange).await
    }

    /// Sends the request and returns when the answer's head has come; its body is unbounded.
    pub async fn stream(self) -> Result<hyper::Response<Incoming>, HttpError> {
        let url = self.url;
        let malformed = |cause: String| HttpError::Malformed {
            url: url.clone(),
            cause,
        };
        let body = self.body.map_err(|error| malformed(error.to_string()))?;
        let request = self
            .head
            .body(Full::new(body))
            .map_err(|error| malformed(error.to_string()))?;
        if !matches!(request.uri().scheme_str(), Some("http" | "https")) {
            return Err(malformed(
                "it does not start with http:// or https://".into(),
            ));
        }
        let started = self
            .client
            .start(request)
            .map_err(|error| HttpError::Connect {
                url: url.clone(),
                cause: error.to_string(),
            })?;
        let exchange = async {
            started.await.map_err(|error| {
                let (url, cause) = (url.clone(), root_cause(&error));
                if error.is_connect() {
                    HttpError::Connect { url, cause }
                } else {
                    HttpError::Interrupted { url, cause }
                }
            })
        };
        within(self.timeout, &url, exchange).await
    }
}

/// A whole answer.
#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    url: String,
}

impl Response {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, HttpError> {
        serde_json::from_slice(&self.body).map_err(|error| HttpError::Unexpected {
            url: self.url.clone(),
            cause: format!("status {}, {error}", self.status),
        })
    }

    /// The sentence in a refusal from one of our servers, or else the status.
    pub fn message(&self) -> String {
        let refusal = self.json::<serde_json::Value>().unwrap_or_default();
        match refusal["message"].as_str() {
            Some(message) => message.to_owned(),
            None => format!("{} answered {}", self.url, self.status),
        }
    }
}

async fn within<T>(
    timeout: Duration,
    url: &str,
    exchange: impl Future<Output = Result<T, HttpError>>,
) -> Result<T, HttpError> {
    tokio::time::timeout(timeout, exchange)
        .await
        .unwrap_or_else(|_| {
            Err(HttpError::Interrupted {
                url: url.to_owned(),
                cause: format!("nothing came within {timeout:?}"),
            })
        })
}

/// Scheme, host and port, for errors: the rest of a URL may hold a password or a token.
fn origin_of(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!(
        "{scheme}{}",
        authority.rsplit('@').next().unwrap_or_default()
    )
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    with_remedy(&error.to_string())
}

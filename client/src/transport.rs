//! The one place that opens a byte stream to a broker and logs in.

use std::fmt;

use bytes::{Bytes, BytesMut};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use waypost_program::listen::{join_address, split_address};
use waypost_wire::sasl::{self, ClientEvent, Code};

use crate::{Credentials, Error, ErrorKind, Options, Result};

const DEFAULT_PORT: u16 = 5672;
const DEFAULT_TLS_PORT: u16 = 5671;

/// A byte stream to a broker.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Transport for T {}

/// `amqp[s]://[USER:PASSWORD@]HOST[:PORT]`. It displays without the credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub host: String,
    port: u16,
    is_secure: bool,
    credentials: Option<Credentials>,
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("amqp", url.trim()));
        let (user_info, address) = match rest.rsplit_once('@') {
            Some((user_info, address)) => (Some(user_info), address),
            None => (None, rest),
        };
        let is_secure = scheme.eq_ignore_ascii_case("amqps");
        let (true, Ok((Some(host), port))) = (
            is_secure || scheme.eq_ignore_ascii_case("amqp"),
            split_address(address.trim_end_matches('/')),
        ) else {
            let sentence = format!(
                "`{scheme}://{address}` is not a broker's URL; write amqp://HOST:PORT or amqps://HOST:PORT"
            );
            return Err(Error::new(ErrorKind::Invalid, sentence));
        };
        let credentials = user_info.map(|user_info| {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
            Credentials::new(decoded(user), decoded(password))
        });
        Ok(Self {
            host: host.into(),
            port: port.unwrap_or(if is_secure {
                DEFAULT_TLS_PORT
            } else {
                DEFAULT_PORT
            }),
            is_secure,
            credentials,
        })
    }

    /// Connects and logs in. Also returns what was read beyond the login.
    pub async fn open(&self, options: &Options) -> Result<(Box<dyn Transport>, Bytes)> {
        let tls = options.tls()?;
        if !self.is_secure {
            tls.check_plain(&self.host).map_err(unreachable)?;
        }
        let stream = TcpStream::connect((self.host.as_str(), self.port))
            .await
            .map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let mut stream: Box<dyn Transport> = match self.is_secure {
            true => Box::new(tls.connect(&self.host, stream).await.map_err(unreachable)?),
            false => Box::new(stream),
        };
        let credentials = self.credentials.as_ref().or(options.credentials.as_ref());
        let leftover = log_in(&mut stream, credentials).await?;
        Ok((stream, leftover))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "amqps" } else { "amqp" };
        write!(
            formatter,
            "{scheme}://{}",
            join_address(&self.host, self.port)
        )
    }
}

pub(crate) fn unreachable(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

/// One step of a handshake: writes, then reads whatever comes.
pub(crate) async fn exchange(stream: &mut Box<dyn Transport>, output: &[u8]) -> Result<Bytes> {
    stream.write_all(output).await.map_err(unreachable)?;
    stream.flush().await.map_err(unreachable)?;
    let mut input = BytesMut::with_capacity(1024);
    match stream.read_buf(&mut input).await.map_err(unreachable)? {
        0 => Err(unreachable("it hung up during the handshake")),
        _ => Ok(input.freeze()),
    }
}

/// Runs SASL, and returns what was read beyond it.
pub(crate) async fn log_in(
    stream: &mut Box<dyn Transport>,
    credentials: Option<&Credentials>,
) -> Result<Bytes> {
    let refused = |sentence: String| Err(Error::new(ErrorKind::Unauthorized, sentence));
    let mut client = sasl::Client::new();
    loop {
        match client.next_event().map_err(unreachable)? {
            None => {
                let input = exchange(stream, &client.take_output()).await?;
                client.feed(input);
            }
            Some(ClientEvent::Mechanisms(offered)) => {
                let offers = |mechanism: &str| offered.iter().any(|name| name == mechanism);
                match credentials {
                    Some(Credentials { user, password }) if offers("PLAIN") => {
                        client.init("PLAIN", Some(&sasl::plain_response(user, password)), None);
                    }
                    // Offered only to a client that has shown a certificate.
                    None if offers("EXTERNAL") => client.init("EXTERNAL", Some(b""), None),
                    None if offers("ANONYMOUS") => client.init("ANONYMOUS", Some(b""), None),
                    None => {
                        return refused(
                            "the broker needs a login; give a user and password".into(),
                        );
                    }
                    Some(_) => {
                        let offered = offered.join(", ");
                        return refused(format!("the broker takes no password, only {offered}"));
                    }
                }
            }
            Some(ClientEvent::Challenge(_)) => {
                return Err(unreachable("it sent a stray challenge"));
            }
            Some(ClientEvent::Outcome { code, .. }) => {
                return match (code, credentials) {
                    (Code::Ok, _) => Ok(client.into_leftover()),
                    (Code::Sys | Code::SysTemporary, _) => {
                        Err(unreachable("it cannot check logins now"))
                    }
                    (_, None) => {
                        refused("the broker needs a login; give a user and password".into())
                    }
                    (_, Some(Credentials { user, .. })) => refused(format!(
                        "the broker refused the login of `{user}`; check the name and password"
                    )),
                };
            }
        }
    }
}

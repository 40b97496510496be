//! What comes before AMQP proper, for connections in and out: TLS, then SASL.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use waypost_engine::{Caller, Trust};
use waypost_program::listen::split_address;
use waypost_program::tls::ServerTls;

use super::sasl::{self, Stream};
use super::{Identity, Security};
use crate::driver::Transport;

pub(crate) const DEFAULT_AMQP_PORT: u16 = 5672;
/// The protocol header that says TLS is needed (AMQP 1.0, 5.2).
const TLS_HEADER: &[u8] = b"AMQP\x02\x01\x00\x00";

impl Security {
    /// Learns who is calling. The caller of this sets the deadline.
    pub(crate) async fn accept(
        &self,
        mut socket: TcpStream,
        origin: SocketAddr,
    ) -> anyhow::Result<(Transport, Caller)> {
        socket.set_nodelay(true)?;
        let _seat = match self.policy().login_required {
            true => Some(
                self.lobby
                    .enter(origin.ip())
                    .context("too many connections have yet to log in")?,
            ),
            false => None,
        };
        let Some(tls) = &self.server_tls else {
            let (caller, early) = self.interview(&mut socket, origin, None).await?;
            return Ok((Transport::tcp(socket, early), caller));
        };
        if !ServerTls::is_spoken_on(&socket).await {
            socket.write_all(TLS_HEADER).await?;
            hang_up(&mut socket).await;
            bail!("it did not begin with TLS");
        }
        let (mut stream, certified) = tls.accept(socket).await?;
        let (caller, early) = self.interview(&mut stream, origin, certified).await?;
        Ok((Transport::stream(stream, early), caller))
    }

    async fn interview(
        &self,
        stream: &mut impl Stream,
        origin: SocketAddr,
        certified: Option<String>,
    ) -> anyhow::Result<(Caller, Bytes)> {
        let outcome = sasl::accept(self, stream, origin.ip(), certified).await;
        if outcome.is_err() {
            hang_up(stream).await;
        }
        let (identity, early) = outcome?;
        let (user, trust) = match identity {
            Identity::User(user) => (Some(user), Trust::Client),
            Identity::Anonymous if self.secret.is_some() => (None, Trust::Client),
            Identity::Anonymous | Identity::Server(_) => (None, Trust::ClientOrBroker),
        };
        Ok((
            Caller {
                user,
                trust,
                origin: origin.to_string(),
            },
            early,
        ))
    }

    /// Connects to the broker at `amqp://HOST:PORT` or `amqps://HOST:PORT`.
    pub(crate) async fn dial(&self, endpoint: &str) -> anyhow::Result<Transport> {
        let Some((scheme @ ("amqp" | "amqps"), address)) = endpoint.split_once("://") else {
            bail!("it is no amqp:// or amqps:// URL");
        };
        let (Some(host), port) = split_address(address)? else {
            bail!("it names no host")
        };
        if scheme == "amqp" {
            self.client_tls.check_plain(host)?;
        }
        let mut socket = TcpStream::connect((host, port.unwrap_or(DEFAULT_AMQP_PORT))).await?;
        socket.set_nodelay(true)?;
        if scheme == "amqp" {
            let early = sasl::introduce(self, &mut socket).await?;
            return Ok(Transport::tcp(socket, early));
        }
        let mut stream = self.client_tls.connect(host, socket).await?;
        let early = sasl::introduce(self, &mut stream).await?;
        Ok(Transport::stream(stream, early))
    }
}

/// Closing a socket with unread bytes resets it, and the peer would not learn why it was refused.
async fn hang_up(stream: &mut impl Stream) {
    let draining = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(Duration::from_secs(2), draining).await;
}

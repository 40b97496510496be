//! What comes before AMQP proper, for connections in and out: the protocol header and SASL.

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use waypost_engine::{Caller, Trust};
use waypost_program::listen::split_address;
use waypost_wire::sasl::{self, ClientEvent, Code, ServerEvent};

use crate::driver::Transport;

pub(crate) const DEFAULT_AMQP_PORT: u16 = 5672;
const READ_BYTES: usize = 1024;

/// Learns who is calling. The caller of this sets the deadline; `sasl` bounds the size.
pub(crate) async fn accept(
    mut socket: TcpStream,
    origin: String,
) -> anyhow::Result<(Transport, Caller)> {
    socket.set_nodelay(true)?;
    let mut server = sasl::Server::new(["ANONYMOUS", "PLAIN"]);
    let login = log_in(&mut socket, &mut server).await;
    socket.write_all(&server.take_output()).await?;
    if let Err(error) = login {
        hang_up(socket).await;
        return Err(error);
    }
    // Nobody's password was checked, so nobody's name is believed.
    let caller = Caller {
        user: None,
        trust: Trust::ClientOrBroker,
        origin,
    };
    Ok((Transport::tcp(socket, server.into_leftover()), caller))
}

async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    server: &mut sasl::Server,
) -> anyhow::Result<()> {
    let verdict = loop {
        match server.next_event()? {
            None => {
                stream.write_all(&server.take_output()).await?;
                server.feed(read(stream).await?);
            }
            Some(ServerEvent::NoSasl) => return Ok(()),
            Some(ServerEvent::Init {
                mechanism,
                response,
                ..
            }) => match (mechanism.as_str(), response) {
                ("ANONYMOUS", _) => break Ok(()),
                ("PLAIN", None) => server.challenge(&[]),
                ("PLAIN", Some(response)) => break check_plain(&response),
                _ => {
                    break Err(anyhow::anyhow!(
                        "it chose a SASL mechanism that was not offered"
                    ));
                }
            },
            Some(ServerEvent::Response(response)) => break check_plain(&response),
        }
    };
    server.outcome(
        if verdict.is_ok() {
            Code::Ok
        } else {
            Code::Auth
        },
        None,
    );
    verdict
}

fn check_plain(response: &[u8]) -> anyhow::Result<()> {
    sasl::parse_plain(response)
        .map(drop)
        .context("its SASL PLAIN response is malformed")
}

/// Connects to the broker at `amqp://HOST:PORT`.
pub(crate) async fn dial(endpoint: &str) -> anyhow::Result<Transport> {
    let address = endpoint
        .strip_prefix("amqp://")
        .context("it is no amqp:// URL")?;
    let (Some(host), port) = split_address(address)? else {
        bail!("it names no host");
    };
    let mut socket = TcpStream::connect((host, port.unwrap_or(DEFAULT_AMQP_PORT))).await?;
    socket.set_nodelay(true)?;
    let mut client = sasl::Client::new();
    client.init("ANONYMOUS", None, None);
    socket.write_all(&client.take_output()).await?;
    loop {
        match client.next_event()? {
            None => client.feed(read(&mut socket).await?),
            Some(ClientEvent::Mechanisms(_)) => {}
            Some(ClientEvent::Outcome { code: Code::Ok, .. }) => {
                return Ok(Transport::tcp(socket, client.into_leftover()));
            }
            Some(_) => bail!("it refused this broker's login"),
        }
    }
}

async fn read(stream: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Bytes> {
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    ensure!(
        stream.read_buf(&mut buffer).await? > 0,
        "the peer closed the connection"
    );
    Ok(buffer.freeze())
}

/// Closing a socket with unread bytes resets it, and the peer would not learn why it was refused.
async fn hang_up(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = stream.shutdown().await;
    let (mut rest, mut nowhere) = (stream.take(1 << 20), tokio::io::sink());
    let draining = tokio::io::copy(&mut rest, &mut nowhere);
    let _ = tokio::time::timeout(std::time::Duration::from_secs(2), draining).await;
}

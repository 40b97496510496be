//! A connection's task: it moves bytes, and understands none of them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use waypost_engine::{ConnectionId, Input};

use super::outlet::{Outlet, Reading, Work, Writer, poll_write};
use super::{EngineHandle, Request};

const MAX_READ_BYTES: usize = 256 << 10;
/// What a connection still reads at a time while the engine is behind, and so holds while it waits.
const MIN_READ_BYTES: usize = 4 << 10;
/// How long a connection that is over may take to deliver its last bytes.
const LINGER: Duration = Duration::from_secs(3);

type Reader = Pin<Box<dyn AsyncRead + Send>>;

thread_local! {
    /// Reads are copied out of this, so an idle connection holds no buffer and a small read pins none.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ_BYTES]);
}

/// A byte stream that is past TLS and SASL.
pub(crate) struct Transport {
    reader: Reader,
    writer: Writer,
    /// What the handshake read beyond its own end.
    early: Bytes,
}

impl Transport {
    pub fn tcp(socket: TcpStream, early: Bytes) -> Self {
        let (reader, writer) = socket.into_split();
        Self {
            reader: Box::pin(reader),
            writer: Box::pin(writer),
            early,
        }
    }

    pub fn stream(stream: impl AsyncRead + AsyncWrite + Send + 'static, early: Bytes) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader: Box::pin(reader),
            writer: Box::pin(writer),
            early,
        }
    }

    /// Writes these bytes and closes, without troubling the engine.
    pub async fn say_last(mut self, buffers: Vec<Bytes>) {
        let writing = async {
            self.writer.write_all(&buffers.concat()).await?;
            self.writer.shutdown().await
        };
        linger(writing, &mut self.reader).await;
    }
}

/// Closing a socket with unread bytes resets it, and the peer would lose our last words.
async fn linger(writing: impl Future, reader: &mut Reader) {
    let draining = async { while read(reader, || MAX_READ_BYTES).await.is_some() {} };
    let _ = tokio::time::timeout(LINGER, async { tokio::join!(writing, draining) }).await;
}

impl EngineHandle {
    /// Hands a connection to the engine with the input that `opened` makes, and serves it to its end.
    pub(crate) async fn serve(
        &self,
        transport: Transport,
        opened: impl FnOnce(ConnectionId) -> Input,
    ) {
        let (connection, outlet) = (self.next_connection(), Arc::new(Outlet::new()));
        let opening = Box::new(opened(connection));
        self.request(Request::Opened(connection, outlet.clone(), opening))
            .await;

        let mut reader = transport.reader;
        let mut writing = pin!(self.write(connection, transport.writer, &outlet));
        let reading = self.read(connection, &mut reader, transport.early, &outlet);
        let is_written = tokio::select! {
            _ = reading => false,
            _ = &mut writing => true,
        };
        self.request(Request::Ended(connection)).await;
        let written = async {
            if !is_written {
                let _ = writing.await;
            }
        };
        linger(written, &mut reader).await;
    }

    async fn read(
        &self,
        connection: ConnectionId,
        reader: &mut Reader,
        early: Bytes,
        outlet: &Outlet,
    ) {
        let mut state = outlet.reading.subscribe();
        let budget = &self.shared.read_budget;
        let limit = || {
            budget
                .available_permits()
                .clamp(MIN_READ_BYTES, MAX_READ_BYTES)
        };
        let mut bytes = early;
        loop {
            if !bytes.is_empty() {
                let share = bytes.len().min(MAX_READ_BYTES) as u32;
                let Ok(share) = budget.clone().acquire_many_owned(share).await else {
                    return;
                };
                let received = std::mem::take(&mut bytes);
                self.request(Request::Received(connection, received, share))
                    .await;
            }
            let reading = *state.borrow_and_update();
            if reading == Reading::Over {
                return;
            }
            tokio::select! {
                biased;
                next = read(reader, limit), if reading == Reading::On => match next {
                    Some(next) => bytes = next,
                    None => return,
                },
                _ = state.changed() => {}
            }
        }
    }

    async fn write(
        &self,
        connection: ConnectionId,
        mut writer: Writer,
        outlet: &Outlet,
    ) -> io::Result<()> {
        loop {
            let work;
            (writer, work) = outlet.next_work(writer).await;
            let Work::Write(mut buffers) = work else {
                return writer.shutdown().await;
            };
            buffers.retain(|buffer| !buffer.is_empty());
            while !buffers.is_empty() {
                let bytes =
                    poll_fn(|context| poll_write(&mut writer, &mut buffers, context)).await?;
                self.request(Request::Written(connection, bytes)).await;
            }
            writer.flush().await?;
        }
    }
}

/// The next bytes, or `None` at the end of the stream, however it came.
async fn read(reader: &mut Reader, limit_bytes: impl Fn() -> usize) -> Option<Bytes> {
    poll_fn(|context| {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(&mut scratch[..limit_bytes()]);
            let outcome = ready!(reader.as_mut().poll_read(context, &mut buffer));
            let has_bytes = outcome.is_ok() && !buffer.filled().is_empty();
            Poll::Ready(has_bytes.then(|| Bytes::copy_from_slice(buffer.filled())))
        })
    })
    .await
}

//! The writing half of a connection, shared by the engine's task and the connection's own.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tokio::sync::watch;

/// The engine's task writes up to this much itself, which saves a waiting client a wake-up.
/// More is left to the connection's task, so that copying it runs beside the engine.
const MAX_DIRECT_BYTES: usize = 32 << 10;
/// The most that one `writev` takes on Linux.
const MAX_SLICES: usize = 1024;

pub(super) type Writer = Pin<Box<dyn AsyncWrite + Send>>;

/// Its queue is bounded by the engine, which is told what has left it.
pub(super) struct Outlet {
    queue: Mutex<Queue>,
    pub reading: watch::Sender<Reading>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    On,
    Paused,
    /// The engine has closed the connection.
    Over,
}

struct Queue {
    /// `None` while the connection's task has it, or something is waiting to be written.
    idle_writer: Option<Writer>,
    buffers: VecDeque<Bytes>,
    task: Option<Waker>,
    is_closed: bool,
}

/// What the connection's task is to do next.
pub(super) enum Work {
    Write(VecDeque<Bytes>),
    Close,
}

impl Outlet {
    pub fn new() -> Self {
        Self {
            queue: Mutex::new(Queue {
                idle_writer: None,
                buffers: VecDeque::new(),
                task: None,
                is_closed: false,
            }),
            reading: watch::Sender::new(Reading::On),
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes what goes at once and queues the rest. Returns how many bytes went.
    pub fn write(&self, buffers: Vec<Bytes>) -> usize {
        let mut buffers = VecDeque::from(buffers);
        buffers.retain(|buffer| !buffer.is_empty());
        let length: usize = buffers.iter().map(Bytes::len).sum();
        let queue = &mut *self.queue();
        let mut written = 0;
        if let Some(writer) = &mut queue.idle_writer
            && queue.buffers.is_empty()
            && (1..=MAX_DIRECT_BYTES).contains(&length)
        {
            // Whatever does not succeed here, the connection's task tries again.
            let context = &mut Context::from_waker(Waker::noop());
            if let Poll::Ready(Ok(count)) = poll_write(writer, &mut buffers, context) {
                written = count;
                let flushed = writer.as_mut().poll_flush(context);
                if written == length && matches!(flushed, Poll::Ready(Ok(()))) {
                    return written;
                }
            }
            // Stands for the flush that TLS may still need.
            buffers.push_back(Bytes::new());
        }
        queue.buffers.append(&mut buffers);
        queue.wake();
        written
    }

    pub fn close(&self) {
        self.reading.send_replace(Reading::Over);
        let mut queue = self.queue();
        queue.is_closed = true;
        queue.wake();
    }

    /// Lends the writer to the engine's task until there is work that it did not do.
    pub async fn next_work(&self, writer: Writer) -> (Writer, Work) {
        self.queue().idle_writer = Some(writer);
        std::future::poll_fn(|context| {
            let mut queue = self.queue();
            let work = match std::mem::take(&mut queue.buffers) {
                buffers if !buffers.is_empty() => Work::Write(buffers),
                _ if queue.is_closed => Work::Close,
                _ => {
                    queue.task = Some(context.waker().clone());
                    return Poll::Pending;
                }
            };
            let writer = queue
                .idle_writer
                .take()
                .expect("only this takes the writer");
            Poll::Ready((writer, work))
        })
        .await
    }
}

impl Queue {
    fn wake(&mut self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}

/// One vectored write; what went is removed from `buffers`.
pub(super) fn poll_write(
    writer: &mut Writer,
    buffers: &mut VecDeque<Bytes>,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let slices = buffers.iter().take(MAX_SLICES);
    let slices: Vec<_> = slices.map(|buffer| IoSlice::new(buffer)).collect();
    let written = std::task::ready!(writer.as_mut().poll_write_vectored(context, &slices))?;
    if written == 0 {
        return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
    }
    let mut left = written;
    while let Some(first) = buffers.pop_front_if(|first| first.len() <= left) {
        left -= first.len();
    }
    if let Some(first) = buffers.front_mut() {
        first.advance(left);
    }
    Poll::Ready(Ok(written))
}

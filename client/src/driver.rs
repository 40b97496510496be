//! The task that moves a connection's bytes, and makes it again when it is lost.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::time::Sleep;
use waypost_wire as wire;

use crate::factory::Dialer;
use crate::handle::Shared;
use crate::state::{instant_at, now};
use crate::{Connection, Error, ErrorKind, Options, Result, Transport};

const MIN_READ_BYTES: usize = 8 * 1024;
const MAX_READ_BYTES: usize = 256 * 1024;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// A connection on which both ends have sent their open.
pub(crate) struct Opened {
    pub stream: Box<dyn Transport>,
    pub wire: wire::Connection,
    pub url: String,
}

pub(crate) fn start(opened: Opened, options: Options, dialer: Option<Dialer>) -> Connection {
    let shared = Arc::new(Shared::new(options));
    let pump = Pump::new(&shared, opened);
    tokio::spawn(run(Finisher(shared.clone()), pump, dialer));
    Connection::new(shared)
}

/// Fails whoever still waits if the runtime drops the task.
struct Finisher(Arc<Shared>);

impl Drop for Finisher {
    fn drop(&mut self) {
        self.0
            .lock()
            .finish(Some(Error::lost("its runtime has shut down")));
        self.0.changed.notify_waiters();
    }
}

async fn run(finisher: Finisher, mut pump: Pump, mut dialer: Option<Dialer>) {
    let shared = &finisher.0;
    let mut pause = Duration::ZERO;
    let failure = loop {
        let connected_at = now();
        let outcome = poll_fn(|context| pump.poll(context)).await;
        drop(pump);
        let Err(cause) = outcome else {
            break None;
        };
        let worth_retrying = shared.lock().lose(&cause) && cause.kind() != ErrorKind::Unauthorized;
        shared.changed.notify_waiters();
        let Some(dialer) = dialer.as_mut().filter(|_| worth_retrying) else {
            break Some(cause);
        };
        // A broker that drops each connection at once must not be hammered.
        if Duration::from_millis(now() - connected_at) > LONGEST_RETRY {
            pause = Duration::ZERO;
        }
        let redialled = tokio::select! {
            opened = redial(shared, dialer, &mut pause) => opened,
            () = wait_offline(shared) => Err(cause),
        };
        match redialled {
            Ok(opened) => pump = Pump::new(shared, opened),
            Err(error) => break Some(error),
        }
    };
    shared.lock().finish(failure);
}

async fn redial(shared: &Shared, dialer: &mut Dialer, pause: &mut Duration) -> Result<Opened> {
    loop {
        // Spread out, so that a restarted broker's clients do not all come at once.
        tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        *pause = (*pause * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
        match dialer.dial().await {
            Err(error) if error.kind() != ErrorKind::Unauthorized => {
                shared.lock().note_failed_attempt(&error);
            }
            outcome => return outcome,
        }
    }
}

/// Keeps timeouts running without a transport. Returns when a close has nothing left to wait for.
async fn wait_offline(shared: &Shared) {
    let mut timer = Box::pin(tokio::time::sleep(Duration::ZERO));
    poll_fn(|context| {
        loop {
            let (done, deadline) = {
                let mut state = shared.lock();
                (state.step_offline(context.waker()), state.deadline())
            };
            shared.changed.notify_waiters();
            if done {
                return Poll::Ready(());
            }
            ready!(poll_deadline(&mut timer, deadline, context));
        }
    })
    .await;
}

fn poll_deadline(
    timer: &mut Pin<Box<Sleep>>,
    deadline: Option<u64>,
    context: &mut Context<'_>,
) -> Poll<()> {
    let Some(deadline) = deadline.map(instant_at) else {
        return Poll::Pending;
    };
    // Traffic moves the deadline later all the time; waking early once is cheaper than following it.
    if deadline < timer.deadline() || timer.is_elapsed() {
        timer.as_mut().reset(deadline);
    }
    timer.as_mut().poll(context)
}

/// Moves bytes between one transport and the state.
struct Pump {
    shared: Arc<Shared>,
    stream: Box<dyn Transport>,
    input: BytesMut,
    read_bytes: usize,
    output: VecDeque<Bytes>,
    /// Output has been taken and not yet flushed.
    writing: bool,
    timer: Pin<Box<Sleep>>,
}

impl Pump {
    fn new(shared: &Arc<Shared>, Opened { stream, wire, url }: Opened) -> Self {
        shared.lock().connect(wire, url);
        Self {
            shared: shared.clone(),
            stream,
            input: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            output: VecDeque::new(),
            writing: false,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
        }
    }

    /// Ready with `Ok` after an orderly close.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let outcome = self.poll_steps(context);
        self.shared.changed.notify_waiters();
        outcome
    }

    fn poll_steps(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            let input = match self.poll_read(context) {
                Poll::Ready(input) => Some(input.map_err(Error::lost)?),
                Poll::Pending => None,
            };
            let mut busy = input.is_some();
            let deadline = {
                let mut state = self.shared.lock();
                if state.step(input, context.waker())? {
                    return Poll::Ready(Ok(()));
                }
                if !self.writing {
                    state.take_output(&mut self.output);
                    self.writing = !self.output.is_empty();
                }
                state.deadline()
            };
            if self.writing && self.poll_write(context).map_err(Error::lost)?.is_ready() {
                self.writing = false;
                busy |= self.shared.lock().note_written();
            }
            if !busy {
                ready!(poll_deadline(&mut self.timer, deadline, context));
            }
        }
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        if self.input.capacity() < self.read_bytes / 4 {
            self.input = BytesMut::with_capacity(self.read_bytes);
        }
        let room = self.input.capacity();
        let count = ready!(tokio_util::io::poll_read_buf(
            pin!(&mut self.stream),
            context,
            &mut self.input
        ))?;
        if count == 0 {
            return Poll::Ready(Err(io::Error::other("the broker hung up")));
        }
        if count == room {
            self.read_bytes = (self.read_bytes * 2).min(MAX_READ_BYTES);
        }
        Poll::Ready(Ok(self.input.split().freeze()))
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = self.output.len().min(slices.len());
            for (slice, bytes) in slices.iter_mut().zip(&self.output) {
                *slice = IoSlice::new(bytes);
            }
            let stream = Pin::new(&mut *self.stream);
            let mut written = ready!(stream.poll_write_vectored(context, &slices[..count]))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some(first) = self.output.front_mut() {
                if written < first.len() {
                    first.advance(written);
                    break;
                }
                written -= first.len();
                self.output.pop_front();
            }
        }
        Pin::new(&mut *self.stream).poll_flush(context)
    }
}

/// When `main` returns, the runtime drops this task right after the connection's close was queued.
/// Writing it spares the prefetched messages a count for a lost connection.
impl Drop for Pump {
    fn drop(&mut self) {
        self.shared.lock().take_output(&mut self.output);
        let _ = self.poll_write(&mut Context::from_waker(Waker::noop()));
    }
}

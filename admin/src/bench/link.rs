//! One connection with one link.

use std::io::IoSlice;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use waypost_client::{ConnectionFactory, Transport};
use waypost_wire::{AmqpError, Attach, Config, Connection, Event, LinkId, Open};

const MAX_READ_BYTES: usize = 512 * 1024;

pub struct Link {
    pub wire: Connection,
    pub id: LinkId,
    stream: Box<dyn Transport>,
    input: BytesMut,
    /// Grows with use, so that ten thousand idle links stay small.
    read_bytes: usize,
    output: Vec<Bytes>,
    born: Instant,
}

pub fn refusal(what: &str, error: Option<&AmqpError>) -> anyhow::Error {
    match error {
        Some(error) => anyhow!("the broker {what}: {error}"),
        None => anyhow!("the broker {what} without a reason"),
    }
}

impl Link {
    pub async fn open(
        factory: &ConnectionFactory,
        container_id: String,
        attach: Attach,
    ) -> Result<Self> {
        let (stream, leftover) = factory.open_transport().await?;
        // The run has its own patience with a silent broker.
        let mut wire = Connection::new(
            Config {
                idle_timeout_ms: 0,
                ..Config::default()
            },
            0,
        );
        wire.open(Open {
            container_id,
            ..Open::default()
        });
        wire.feed(leftover, 0);
        let session = wire.begin()?;
        let id = wire.attach(session, attach)?;
        let (input, output) = (BytesMut::new(), Vec::new());
        let mut link = Self {
            wire,
            id,
            stream,
            input,
            read_bytes: 2048,
            output,
            born: Instant::now(),
        };
        link.until(|event| matches!(event, Event::Attached { attach, .. } if !attach.is_refusal()))
            .await?;
        Ok(link)
    }

    /// The next event, or the error if it ends the link.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        match self.wire.next_event() {
            Some(Event::Detach { error, .. }) => Err(refusal("closed the link", error.as_ref())),
            Some(Event::End { error, .. }) => Err(refusal("ended the session", error.as_ref())),
            Some(Event::Close { error, .. }) => {
                Err(refusal("closed the connection", error.as_ref()))
            }
            Some(Event::Failed { error, .. }) => bail!("the broker broke the protocol: {error}"),
            event => Ok(event),
        }
    }

    async fn until(&mut self, awaited: impl Fn(&Event) -> bool) -> Result<()> {
        loop {
            while let Some(event) = self.next_event()? {
                if awaited(&event) {
                    return Ok(());
                }
            }
            self.write().await?;
            self.read(None).await?;
        }
    }

    pub async fn write(&mut self) -> Result<()> {
        self.wire.take_output(&mut self.output);
        let mut slices: Vec<_> = self
            .output
            .iter()
            .map(|bytes| IoSlice::new(bytes))
            .collect();
        let mut slices = &mut slices[..];
        while !slices.is_empty() {
            let written = self.stream.write_vectored(slices).await?;
            ensure!(written > 0, "the broker hung up");
            IoSlice::advance_slices(&mut slices, written);
        }
        self.output.clear();
        Ok(self.stream.flush().await?)
    }

    /// Waits for input, or until `wake_at` or the next heartbeat. Safe to cancel.
    pub async fn read(&mut self, wake_at: Option<Instant>) -> Result<()> {
        let heartbeat = self
            .wire
            .deadline()
            .map(|due| self.born + Duration::from_millis(due));
        if self.input.capacity() < self.read_bytes / 2 {
            self.input.reserve(self.read_bytes);
        }
        let room = self.input.capacity();
        let reading = self.stream.read_buf(&mut self.input);
        let count = match heartbeat.into_iter().chain(wake_at).min() {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), reading)
                .await
                .ok()
                .transpose()?,
            None => Some(reading.await?),
        };
        ensure!(count != Some(0), "the broker hung up");
        if count == Some(room) {
            self.read_bytes = (self.read_bytes * 4).min(MAX_READ_BYTES);
        }
        let now = self.born.elapsed().as_millis() as u64;
        self.wire.feed(self.input.split().freeze(), now);
        self.wire.tick(now);
        Ok(())
    }

    /// Closes the link, which removes a subscription, and then the connection.
    pub async fn close(mut self) -> Result<()> {
        self.wire.detach(self.id, true, None);
        self.until(|event| matches!(event, Event::Detached { .. }))
            .await?;
        self.wire.close(None);
        self.until(|event| matches!(event, Event::Closed { .. }))
            .await
    }
}

//! An AMQP peer that says exactly what a test tells it to, sense or not.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use waypost_wire::{AmqpError, Config, Connection, Event, Open};

use crate::PATIENCE;

pub struct RawPeer {
    pub connection: Connection,
    socket: TcpStream,
}

impl RawPeer {
    /// Connects without SASL, and sends `open`.
    pub fn open(address: SocketAddr, open: Open) -> Self {
        let socket = TcpStream::connect(address).expect("a listening broker");
        socket.set_read_timeout(Some(PATIENCE)).expect("a socket");
        let mut connection = Connection::new(Config::default(), 0);
        connection.open(open);
        let mut peer = Self { connection, socket };
        peer.flush();
        peer
    }

    /// As an ordinary client, once the broker has answered.
    #[track_caller]
    pub fn client(address: SocketAddr) -> Self {
        let container_id = format!("raw-{}", fastrand::u64(..));
        let mut peer = Self::open(
            address,
            Open {
                container_id,
                ..Open::default()
            },
        );
        peer.wait_for(|event| matches!(event, Event::Open(_)).then_some(()));
        peer
    }

    /// Writes what the connection has to say.
    pub fn flush(&mut self) {
        let mut output = Vec::new();
        self.connection.take_output(&mut output);
        self.socket
            .write_all(&output.concat())
            .expect("an open socket");
    }

    /// Writes bytes behind the connection's back. Answers whether the socket took them.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        self.socket.write_all(bytes).is_ok()
    }

    /// Skips events until `wanted` takes one.
    #[track_caller]
    pub fn wait_for<T>(&mut self, mut wanted: impl FnMut(Event) -> Option<T>) -> T {
        let mut buffer = vec![0; 64 << 10];
        loop {
            while let Some(event) = self.connection.next_event() {
                if let Some(found) = wanted(event) {
                    return found;
                }
            }
            self.flush();
            let length = self.socket.read(&mut buffer).expect("more from the broker");
            assert!(length > 0, "the broker hung up without the awaited frame");
            self.connection
                .feed(Bytes::copy_from_slice(&buffer[..length]), 0);
        }
    }

    /// The error with which the broker closes the connection.
    #[track_caller]
    pub fn closing_error(&mut self) -> AmqpError {
        self.wait_for(|event| match event {
            Event::Close { error, .. } => Some(error.expect("a reason for closing")),
            _ => None,
        })
    }
}

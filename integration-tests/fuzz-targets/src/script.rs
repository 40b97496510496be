//! An input as a script for a whole engine: frames on two connections, time, crashes.

use std::collections::BTreeMap;

use waypost_engine::{ConnectionId, Input};
use waypost_wire::AMQP_HEADER;

use crate::pieces;
use crate::rig::Rig;

/// The piece is a frame's body, on the current connection.
pub const FRAME: u8 = 0;
pub const OTHER_CONNECTION: u8 = 1;
pub const DISCONNECT: u8 = 2;
/// For the square of the piece's first byte, in milliseconds.
pub const WAIT: u8 = 3;
pub const TOGGLE_SLOW_STORE: u8 = 4;
pub const CRASH: u8 = 5;
/// The piece is a batch from another broker, to be sent in a transfer on the current connection.
pub const BATCH: u8 = 6;
const STEPS: u8 = 7;

pub struct Player {
    pub rig: Rig,
    /// The current connection is first. Each is made when it first has something to say.
    connections: [Option<ConnectionId>; 2],
    made: u64,
}

pub fn run(input: &[u8]) {
    let mut player = Player::new(Rig::owner(BTreeMap::new(), 0));
    player.play(input);
    player.finish();
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    let size = (body.len() as u32 + 8).to_be_bytes();
    [&size, &[2, 0, 0, 0], body].concat()
}

impl Player {
    pub fn new(rig: Rig) -> Self {
        Self {
            rig,
            connections: [None; 2],
            made: 0,
        }
    }

    pub fn play(&mut self, script: &[u8]) {
        for (step, piece) in pieces(script) {
            match step % STEPS {
                FRAME => self.send(piece),
                OTHER_CONNECTION => self.connections.reverse(),
                DISCONNECT => {
                    if let Some(connection) = self.connections[0].take() {
                        self.rig.handle(Input::Disconnected(connection));
                    }
                }
                WAIT => (self.rig).pass(u64::from(*piece.first().unwrap_or(&4)).pow(2)),
                TOGGLE_SLOW_STORE => self.rig.is_store_slow ^= true,
                CRASH => {
                    self.connections = [None; 2];
                    self.rig.restart();
                }
                _ => self.send(&crate::conversations::batch_transfer(piece)),
            }
        }
    }

    fn send(&mut self, body: &[u8]) {
        let connection = *self.connections[0].get_or_insert_with(|| {
            self.made += 1;
            let connection = ConnectionId(self.made);
            self.rig.accept(connection);
            self.rig.feed(connection, AMQP_HEADER.into());
            connection
        });
        self.rig.feed(connection, framed(body));
    }

    /// What the engine has written to the current connection.
    pub fn output(&self) -> &[u8] {
        let written = self.connections[0].and_then(|id| self.rig.output.get(&id));
        written.map_or(&[], Vec::as_slice)
    }

    /// Lets every time-out pass, and stops the engine.
    pub fn finish(mut self) {
        self.rig.report();
        self.rig.is_store_slow = false;
        self.rig.pass(20);
        self.rig.pass(100_000);
        self.rig.handle(Input::Stop);
        self.rig.pass(6000);
    }
}

//! A TCP port forwarder that counts bytes and fails on request.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

/// Passes connections on to a target. "Replies" are the bytes that come from the target.
pub struct Forwarder {
    address: SocketAddr,
    shared: Shared,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    is_cut: bool,
    is_dropped: bool,
    requests: Direction,
    replies: Direction,
}

#[derive(Default)]
struct Direction {
    passed_bytes: u64,
    swallowed_bytes: u64,
    swallows: bool,
    swallows_from: Option<Vec<u8>>,
}

type Side = fn(&mut State) -> &mut Direction;

impl Forwarder {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound port");
        let shared = Shared::default();
        let acceptor = shared.clone();
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                if acceptor.state().is_dropped {
                    return;
                }
                // The caller sees a target that is down as a connection that closes at once.
                let _ = acceptor.connect(caller, target);
            }
        });
        Self { address, shared }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The bytes passed on so far, in both directions.
    pub fn bytes(&self) -> u64 {
        let state = self.shared.state();
        state.requests.passed_bytes + state.replies.passed_bytes
    }

    pub fn swallowed_bytes(&self) -> u64 {
        let state = self.shared.state();
        state.requests.swallowed_bytes + state.replies.swallowed_bytes
    }

    /// Throws replies away from now on, until [`Self::cut`].
    pub fn swallow_replies(&self) {
        self.shared.state().replies.swallows = true;
    }

    /// Throws requests away from now on, until [`Self::cut`].
    pub fn swallow_requests(&self) {
        self.shared.state().requests.swallows = true;
    }

    /// Throws replies away from the first read that holds `marker`, until [`Self::cut`].
    pub fn swallow_replies_from(&self, marker: &[u8]) {
        self.shared.state().replies.swallows_from = Some(marker.into());
    }

    /// Throws requests away from the first read that holds `marker`, until [`Self::cut`].
    pub fn swallow_requests_from(&self, marker: &[u8]) {
        self.shared.state().requests.swallows_from = Some(marker.into());
    }

    /// Breaks every connection, and lets no new one through until [`Self::restore`].
    pub fn cut(&self) {
        let state = &mut *self.shared.state();
        state.is_cut = true;
        for socket in state.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        for direction in [&mut state.requests, &mut state.replies] {
            (direction.swallows, direction.swallows_from) = (false, None);
        }
    }

    pub fn restore(&self) {
        self.shared.state().is_cut = false;
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.cut();
        self.shared.state().is_dropped = true;
        let _wakes_the_acceptor = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a forwarder that has not panicked")
    }

    fn connect(&self, caller: TcpStream, target: SocketAddr) -> std::io::Result<()> {
        let mut state = self.state();
        if state.is_cut {
            return Ok(());
        }
        let target = TcpStream::connect(target)?;
        let pumps: [(_, _, Side); 2] = [
            (&caller, &target, |state| &mut state.requests),
            (&target, &caller, |state| &mut state.replies),
        ];
        for (from, to, side) in pumps {
            to.set_nodelay(true)?;
            let (shared, from, to) = (self.clone(), from.try_clone()?, to.try_clone()?);
            std::thread::spawn(move || shared.pump(from, to, side));
        }
        state.sockets.extend([caller, target]);
        Ok(())
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, side: Side) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let passes = side(&mut self.state()).passes(&buffer[..length]);
            if passes && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Direction {
    fn passes(&mut self, bytes: &[u8]) -> bool {
        if let Some(marker) = &self.swallows_from {
            self.swallows |= bytes.windows(marker.len()).any(|window| window == marker);
        }
        if self.swallows {
            self.swallowed_bytes += bytes.len() as u64;
        } else {
            self.passed_bytes += bytes.len() as u64;
        }
        !self.swallows
    }
}

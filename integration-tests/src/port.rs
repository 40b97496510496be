//! Ports that stay a test's own while its server is down.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the range from which systems serve port 0 and outgoing connections.
const NUMBERS: Range<u16> = 17_000..32_000;

/// A free loopback port. Other tests keep off it, because this one holds the same number in the
/// other protocol.
pub struct Port {
    number: u16,
    _claim: (Option<TcpListener>, Option<UdpSocket>),
}

impl Port {
    pub fn tcp() -> Self {
        let (number, _, udp) = free_in_both_protocols();
        let _claim = (None, Some(udp));
        Self { number, _claim }
    }

    pub fn udp() -> Self {
        let (number, tcp, _) = free_in_both_protocols();
        let _claim = (Some(tcp), None);
        Self { number, _claim }
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

/// As `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(formatter)
    }
}

fn free_in_both_protocols() -> (u16, TcpListener, UdpSocket) {
    let attempt = |_| {
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(NUMBERS));
        let udp = UdpSocket::bind(address).ok()?;
        Some((address.1, TcpListener::bind(address).ok()?, udp))
    };
    (0..1000).find_map(attempt).expect("a free port")
}

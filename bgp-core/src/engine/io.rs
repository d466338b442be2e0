//! What the engine and its driver say to each other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use crate::bfd::BfdConfig;
use crate::{Password, PeerId};

/// Names one TCP connection. No name is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(super) u64);

/// Something for the driver to do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Connect, then call `handle_connected` or `handle_closed`.
    Dial(ConnectionId, Transport),
    /// Call `poll_transmit` whenever the socket has room, until it returns `false`.
    Transmit(ConnectionId),
    /// Finish writing what `poll_transmit` gave, write these last bytes, and close.
    Close(ConnectionId, Vec<u8>),
    /// Run a [`crate::bfd::Session`] on this path, or change the timers of the one that runs, and
    /// report its changes to `handle_bfd`.
    StartBfd(PeerId, BfdPath, BfdConfig),
    /// As `StartBfd`, and [resume](crate::bfd::Session::resume) the session before it sends.
    ResumeBfd(PeerId, BfdPath, BfdConfig),
    /// [Pause](crate::bfd::Session::pause) the peer's BFD session for this long.
    PauseBfd(PeerId, Duration),
    /// Shut the peer's BFD session down.
    StopBfd(PeerId),
}

/// How a connection's socket must be set up.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transport {
    /// The other end.
    pub remote: SocketAddr,
    /// The address to bind. Without one, the driver picks one that is not shared.
    pub source: Option<IpAddr>,
    /// The interface to bind.
    pub interface: Option<String>,
    /// The TCP-MD5 key. A driver that cannot set it must fail the connection.
    pub password: Option<Password>,
    /// The TTL to send.
    pub ttl: u8,
    /// The least TTL to accept (RFC 5082).
    pub min_ttl: Option<u8>,
}

/// The ends of a connection, and the interface that it uses.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Link {
    pub(super) local: IpAddr,
    pub(super) remote: SocketAddr,
    pub(super) interface: Option<String>,
    pub(super) addresses: Vec<IpNet>,
}

impl Link {
    /// A connection between these addresses.
    pub fn new(local: IpAddr, remote: SocketAddr) -> Self {
        Self {
            local: local.to_canonical(),
            remote: SocketAddr::new(remote.ip().to_canonical(), remote.port()),
            interface: None,
            addresses: Vec::new(),
        }
    }

    /// The interface that has the local address. A link-local connection needs it.
    pub fn interface(mut self, name: impl Into<String>) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// That interface's addresses, with their prefix lengths. Next hops of the other family than
    /// the connection's are taken from them.
    pub fn addresses(mut self, addresses: impl IntoIterator<Item = IpNet>) -> Self {
        self.addresses = addresses.into_iter().collect();
        self
    }
}

/// The path that a BFD session watches.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BfdPath {
    /// Our end.
    pub local: IpAddr,
    /// The peer's end.
    pub remote: IpAddr,
    /// The interface to bind.
    pub interface: Option<String>,
    /// Whether it is multihop (RFC 5883) rather than single hop (RFC 5881).
    pub multihop: bool,
    /// The least TTL to accept.
    pub min_ttl: u8,
}

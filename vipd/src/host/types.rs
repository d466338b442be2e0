//! What the daemon asks of the host, and what it hears back.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;

use crate::name::{Interface, Name};

/// What the node should have for one VIP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostVip {
    /// Comes back in [`Report::Applied`].
    pub revision: u64,
    pub addresses: Arc<[IpNet]>,
    pub interface: Interface,
    pub presence: Presence,
    /// If it is served all the same, then only as a last resort.
    pub is_down: bool,
    pub ports: Vec<BalancedPort>,
}

impl HostVip {
    /// If not, hand-off first offers them to the other members.
    pub(super) fn wants_new_connections(&self) -> bool {
        self.presence == Presence::Serve && !self.is_down
    }
}

/// Ordered by the strength of the claim on an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    /// No verdict yet: keep whatever is there, add nothing, and leave its rules as they are.
    Adopt,
    /// Keep the address, if it is there, for open connections. New ones go elsewhere.
    Linger,
    Serve,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BalancedPort {
    pub protocol: Protocol,
    pub port: u16,
    /// By default local first, which is round robin where no backend is on the node.
    pub method: Option<Method>,
    pub backends: Vec<Backend>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    RoundRobin,
    Source,
    LocalFirst,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backend {
    pub address: SocketAddr,
    pub weight: u16,
    /// Used only while no other backend is up.
    pub backup: bool,
    pub state: BackendState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendState {
    Up,
    /// Gets no new flows, and keeps all that it has.
    Drained,
    /// Gets no new flows, and loses its UDP flows.
    Down,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Report {
    /// Follows each wish, and each later change of its result.
    Applied {
        vip: Name,
        revision: u64,
        result: Result<(), String>,
    },
    /// Comes when a VIP starts to linger, and then every second.
    Connections { vip: Name, open: u64 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackendCounters {
    pub vip: Name,
    pub protocol: Protocol,
    pub port: u16,
    pub backend: SocketAddr,
    /// All that this node has sent there.
    pub connections: u64,
    pub open: u64,
}

/// A node that takes part in hand-off. This node is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub address: IpAddr,
    /// Its kernel answers through the tunnel.
    pub alive: bool,
    /// It takes new connections for at least one VIP.
    pub serving: bool,
}

/// Packets since the rules were first written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HandoffCounters {
    /// Arrived here and were offered to the other members.
    pub passed: u64,
    /// Came from another member and belonged here.
    pub taken: u64,
    /// Came back from every member.
    pub unowned: u64,
    /// Tunnel packets from hosts that are not members.
    pub refused: u64,
}

/// How full the kernel's connection tracking table is. A full one drops new connections.
#[derive(Debug, Clone, Copy)]
pub struct Conntrack {
    pub entries: u32,
    pub limit: u32,
}

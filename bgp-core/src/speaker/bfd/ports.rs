//! The UDP sockets of BFD (RFC 5881 §4, RFC 5883 §5).
//!
//! Each session receives on a socket that is connected to its peer, which the kernel prefers to any
//! other on the port. So nobody else's packets can crowd out the peer's, and the port can be shared
//! with another daemon. What is for no such socket goes to a listener, unless that daemon has one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use sha1_smol::Sha1;
use socket2::{Domain, Socket, Type};

use super::filter::{Addressees, Filter};
use crate::config::is_link_local;
use crate::engine::BfdPath;
use crate::speaker::datagram::{self, Envelope};
use crate::speaker::host::{interface_index, scoped};
use crate::speaker::{failed_to, tcp};
use crate::{Error, PeerConfig};

const SINGLE_HOP_PORT: u16 = 3784;
const MULTIHOP_PORT: u16 = 4784;
const FIRST_SOURCE_PORT: u16 = 49152;

/// The most that is read from one socket in a [`PERIOD`]. That bounds what a flood costs a thread
/// which goes before all others.
const PACKETS_PER_PERIOD: u32 = 32;
const PERIOD: Duration = Duration::from_millis(10);

/// The least time between two looks for another daemon.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Ports {
    /// The addresses that peers need, each with its listener unless another daemon has one.
    listeners: BTreeMap<SocketAddr, Option<Receiver>>,
    /// Those whose listener gave way to a daemon that came later.
    ceded: BTreeSet<SocketAddr>,
    next_review: Option<Instant>,
}

impl Ports {
    /// The address that the peer's packets come to, if it has BFD.
    pub(super) fn needed_by(peer: &PeerConfig) -> Option<SocketAddr> {
        let source = peer.source.filter(|&source| !is_link_local(source));
        let address = source.unwrap_or(any(peer.is_ipv4()));
        peer.bfd
            .map(|_| SocketAddr::new(address, port(peer.is_multihop())))
    }

    /// The sockets that serve all of these addresses.
    pub(super) fn without_clashes(all: &BTreeSet<SocketAddr>) -> BTreeSet<SocketAddr> {
        // A wildcard socket serves every address, and would clash with a socket for one.
        let widest = |&address: &SocketAddr| {
            let wildcard = SocketAddr::new(any(address.is_ipv4()), address.port());
            if all.contains(&wildcard) {
                wildcard
            } else {
                address
            }
        };
        all.iter().map(widest).collect()
    }

    /// `vacate` has to close the sessions' sockets on an address, lest they seem another daemon's.
    pub(super) fn bind(
        &mut self,
        wanted: &BTreeSet<SocketAddr>,
        epoll: &Epoll,
        mut vacate: impl FnMut(SocketAddr),
    ) -> Result<(), Error> {
        self.listeners.retain(|address, _| wanted.contains(address));
        self.ceded.retain(|address| wanted.contains(address));
        for &address in wanted {
            if self.listeners.contains_key(&address) {
                continue;
            }
            vacate(address);
            let listener = listen(address, epoll).map_err(|cause| {
                let hint = match cause.kind() {
                    ErrorKind::AddrInUse => ", which another BFD daemon seems to have to itself",
                    _ => "",
                };
                failed_to(format!("bind the BFD port {address}{hint}"))(cause)
            })?;
            self.listeners.insert(address, listener);
        }
        Ok(())
    }

    /// Gives way to a daemon that came later, for as long as it stays. Returns when to come back.
    ///
    /// The kernel prefers our listener to that daemon's if ours names an address, or if the other is
    /// FRR's for IPv6. Packets that are for none of our sessions are the sign of that.
    pub(super) fn review(
        &mut self,
        now: Instant,
        has_strays: bool,
        epoll: &Epoll,
    ) -> Option<Instant> {
        if (has_strays || !self.ceded.is_empty()) && self.next_review.is_none_or(|at| at <= now) {
            self.next_review = Some(now + REVIEW_INTERVAL);
            for (&address, listener) in &mut self.listeners {
                if listener.take().is_some() || self.ceded.remove(&address) {
                    *listener = listen_again(address, epoll).ok();
                    self.ceded.extend(listener.is_none().then_some(address));
                }
            }
        }
        self.next_review.filter(|_| !self.ceded.is_empty())
    }

    /// Each with whether it is on the multihop port.
    pub(super) fn listeners(&mut self) -> impl Iterator<Item = (bool, &mut Receiver)> {
        (self.listeners.iter_mut())
            .filter_map(|(address, it)| Some((address.port() == MULTIHOP_PORT, it.as_mut()?)))
    }
}

/// Gives none where another daemon shares the port, since a listener would take its packets.
fn listen(address: SocketAddr, epoll: &Epoll) -> io::Result<Option<Receiver>> {
    let socket = receiving_socket(address)?;
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            socket.set_reuse_address(true)?;
            return socket.bind(&address.into()).map(|()| None);
        }
        bound => bound?,
    }
    socket.set_reuse_address(true)?;
    into_listener(socket, address, epoll).map(Some)
}

/// Fails if another daemon listens on the port. The sessions' sockets may stay open meanwhile.
fn listen_again(address: SocketAddr, epoll: &Epoll) -> io::Result<Receiver> {
    // No host has these addresses (RFC 7600 §4.8, RFC 6666), so only a wildcard socket clashes.
    let unused: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::new(192, 0, 0, 8).into(),
        SocketAddr::V6(_) => Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1).into(),
    };
    let trial = receiving_socket(address)?;
    trial.bind(&SocketAddr::new(unused, address.port()).into())?;
    // Closing it would not do, since a child process that is being started may hold a copy.
    trial.set_reuse_address(true)?;
    let socket = receiving_socket(address)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    into_listener(socket, address, epoll)
}

fn into_listener(socket: Socket, address: SocketAddr, epoll: &Epoll) -> io::Result<Receiver> {
    let filter = Filter {
        is_ipv4: address.is_ipv4(),
        min_ttl: match address.port() {
            SINGLE_HOP_PORT => u8::MAX,
            _ => 1,
        },
        addressees: Addressees::Any,
    };
    Receiver::new(socket, filter, epoll)
}

fn receiving_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = udp_socket(address)?;
    // At boot the source address may not be there yet.
    if address.is_ipv4() {
        socket.set_freebind_v4(true)?;
    } else {
        socket.set_freebind_v6(true)?;
        socket.set_only_v6(true)?;
    }
    datagram::want_envelopes(&socket)?;
    Ok(socket)
}

/// A socket that packets arrive on.
pub(super) struct Receiver {
    socket: Socket,
    filter: Filter,
    period_ends: Instant,
    /// How many more packets may be read in this period.
    allowance: u32,
}

impl Receiver {
    /// Takes the packets of the path's peer, from whichever port.
    pub(super) fn open(path: &BfdPath, addressees: Addressees, epoll: &Epoll) -> io::Result<Self> {
        let interface = path.interface.as_deref();
        let local = scoped(local_address(path), interface)?;
        let socket = receiving_socket(local)?;
        socket.set_reuse_address(true)?;
        tcp::bind_interface(&socket, interface)?;
        socket.bind(&local.into())?;
        socket.connect(&scoped(SocketAddr::new(path.remote, 0), interface)?.into())?;
        let filter = Filter {
            is_ipv4: local.is_ipv4(),
            min_ttl: path.min_ttl,
            addressees,
        };
        Self::new(socket, filter, epoll)
    }

    fn new(socket: Socket, filter: Filter, epoll: &Epoll) -> io::Result<Self> {
        socket.attach_filter(&filter.program())?;
        epoll.add(&socket, event(&socket, EpollFlags::EPOLLIN))?;
        Ok(Self {
            socket,
            filter,
            period_ends: Instant::now(),
            allowance: PACKETS_PER_PERIOD,
        })
    }

    pub(super) fn admit(&mut self, addressees: Addressees) -> io::Result<()> {
        if std::mem::replace(&mut self.filter.addressees, addressees) == addressees {
            return Ok(());
        }
        self.socket.attach_filter(&self.filter.program())
    }

    /// When a socket that has used up its allowance is read again.
    pub(super) fn rests_until(&self) -> Option<Instant> {
        (self.allowance == 0).then_some(self.period_ends)
    }

    /// Hands over the packets that wait. `ready` has the sockets that epoll found readable.
    pub(super) fn receive(
        &mut self,
        now: Instant,
        ready: &BTreeSet<u64>,
        epoll: &Epoll,
        mut handle: impl FnMut(&Envelope, &[u8]),
    ) {
        // Changing the events of a socket that is registered cannot fail.
        let wake_on = |flags| epoll.modify(&self.socket, &mut event(&self.socket, flags));
        match self.rests_until() {
            Some(until) if until <= now => _ = wake_on(EpollFlags::EPOLLIN),
            None if ready.contains(&token(&self.socket)) => {}
            _ => return,
        }
        if self.period_ends <= now {
            (self.period_ends, self.allowance) = (now + PERIOD, PACKETS_PER_PERIOD);
        }
        let mut buffer = [0; 256];
        while self.allowance > 0 {
            let Ok(envelope) = datagram::receive(&self.socket, &mut buffer) else {
                return;
            };
            self.allowance -= 1;
            handle(&envelope, &buffer[..envelope.len.min(buffer.len())]);
        }
        let _ = wake_on(EpollFlags::empty());
    }
}

fn event(socket: &Socket, flags: EpollFlags) -> EpollEvent {
    EpollEvent::new(flags, token(socket))
}

fn token(socket: &Socket) -> u64 {
    socket.as_raw_fd().cast_unsigned().into()
}

/// One session's sending socket.
pub(super) struct Sender {
    socket: Socket,
    remote: SocketAddr,
    /// The index of the interface that it is bound to.
    pub(super) interface: Option<u32>,
}

impl Sender {
    /// RFC 5881 §4: a session keeps its source port. The port follows from the path, so that it also
    /// stays when another process resumes the session.
    pub(super) fn open(path: &BfdPath) -> io::Result<Self> {
        let interface = path.interface.as_deref();
        let remote = scoped(SocketAddr::new(path.remote, port(path.multihop)), interface)?;
        let socket = udp_socket(remote)?;
        // Two paths may come to the same port, and which gets it must not depend on their order.
        socket.set_reuse_address(true)?;
        tcp::bind_interface(&socket, interface)?;
        tcp::set_ttl_and_class(&socket, path.remote, u8::MAX)?;
        let mut local = scoped(SocketAddr::new(path.local, 0), interface)?;
        let name = format!("{} {} {}", path.local, path.remote, interface.unwrap_or(""));
        let [high, low, ..] = Sha1::from(name).digest().bytes();
        for attempt in 0..100 {
            local.set_port(
                FIRST_SOURCE_PORT | u16::from_be_bytes([high, low]).wrapping_add(attempt),
            );
            match socket.bind(&local.into()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
                bound => bound?,
            }
            return Ok(Self {
                socket,
                remote,
                interface: bound_interface(path),
            });
        }
        Err(ErrorKind::AddrInUse.into())
    }

    pub(super) fn send(&self, packet: &[u8]) -> io::Result<()> {
        self.socket.send_to(packet, &self.remote.into()).map(drop)
    }
}

/// The index that the path's interface has now.
pub(super) fn bound_interface(path: &BfdPath) -> Option<u32> {
    interface_index(path.interface.as_ref()?).ok()
}

/// Where the peer's packets come to.
pub(super) fn local_address(path: &BfdPath) -> SocketAddr {
    SocketAddr::new(path.local, port(path.multihop))
}

fn udp_socket(address: SocketAddr) -> io::Result<Socket> {
    Socket::new(
        Domain::for_address(address),
        Type::DGRAM.nonblocking(),
        None,
    )
}

fn port(multihop: bool) -> u16 {
    if multihop {
        MULTIHOP_PORT
    } else {
        SINGLE_HOP_PORT
    }
}

fn any(ipv4: bool) -> IpAddr {
    if ipv4 {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    }
}

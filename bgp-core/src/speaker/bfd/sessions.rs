//! The BFD sessions that run, and the matching of packets to them (RFC 5880 §6.3).

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use nix::sys::epoll::Epoll;

use super::filter::Addressees;
use super::ports::{Receiver, Sender, bound_interface, local_address};
use super::{News, Order};
use crate::PeerId;
use crate::bfd::{BfdState, BfdStatus, Packet, Session};
use crate::engine::{BfdPath, Link};
use crate::speaker::datagram::Envelope;
use crate::speaker::host::interface_name;
use crate::speaker::random_seed;

/// How often a session tries to open a socket that it lacks, and looks for a new interface.
const SOCKET_CHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Sessions(Vec<Running>);

struct Running {
    /// `None` once the session is stopping, and only tells its peer so.
    peer: Option<PeerId>,
    path: BfdPath,
    session: Session,
    has_key: bool,
    sender: Option<Sender>,
    receiver: Option<Receiver>,
    check_sockets_at: Instant,
    lacks_sockets: bool,
    reported: BfdStatus,
}

/// Someone who asks for a session that does not run.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::speaker) struct Caller {
    from: IpAddr,
    to: IpAddr,
    interface: u32,
    pub(in crate::speaker) is_multihop: bool,
}

impl Caller {
    /// A router that is down calls, even if it still names a session of an earlier process.
    pub(super) fn of(packet: &Packet, envelope: &Envelope, is_multihop: bool) -> Option<Self> {
        (packet.state == BfdState::Down).then_some(Self {
            from: envelope.from,
            to: envelope.to,
            interface: envelope.interface,
            is_multihop,
        })
    }

    pub(in crate::speaker) fn link(&self) -> Link {
        let link = Link::new(self.to, SocketAddr::new(self.from, 0));
        (interface_name(self.interface).into_iter()).fold(link, Link::interface)
    }
}

impl Sessions {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Starts and resumes in one step, so that a resumed session says nothing before it has listened.
    pub(super) fn start(
        &mut self,
        now: Instant,
        peer: PeerId,
        path: BfdPath,
        order: Order,
        is_leaving: impl Fn(&PeerId) -> bool,
    ) {
        if let Some(running) = self.of(&peer) {
            return running.obey(now, order);
        }
        // A path has one session. One on its way out goes now, or its AdminDown would end the new one.
        let gives_way = |old: &mut Running| {
            old.peer.as_ref().is_none_or(&is_leaving) && look_alike(&old.path, &path)
        };
        for mut old in self.0.extract_if(.., gives_way) {
            old.transmit(now);
        }
        let discriminator = loop {
            let random = NonZeroU32::new(random_seed() as u32);
            if let Some(unused) = random.filter(|id| self.named(id.get()).is_none()) {
                break unused;
            }
        };
        let mut running = Running {
            peer: Some(peer),
            path,
            session: Session::new(now, order.config, discriminator, random_seed()),
            has_key: false,
            sender: None,
            receiver: None,
            check_sockets_at: now,
            lacks_sockets: false,
            reported: BfdStatus::default(),
        };
        running.obey(now, order);
        self.0.push(running);
    }

    /// With `pause` the peer is asked to stay up for that long.
    pub(super) fn stop(&mut self, now: Instant, peer: &PeerId, pause: Option<Duration>) {
        if let Some(running) = self.of(peer) {
            (running.peer, running.receiver) = (None, None);
            match pause {
                Some(time) => running.session.pause(now, time),
                None => running.session.shut_down(now),
            }
            // At once, so that it is ahead of whatever the speaker does next.
            running.transmit(now);
        }
    }

    /// Closes the sockets that a listener on `address` would clash with, until the next `advance`.
    pub(super) fn vacate(&mut self, now: Instant, address: SocketAddr) {
        for running in &mut self.0 {
            let own = local_address(&running.path);
            if (own.is_ipv4(), own.port()) == (address.is_ipv4(), address.port())
                && (address.ip().is_unspecified() || address.ip() == own.ip())
            {
                (running.receiver, running.check_sockets_at) = (None, now);
            }
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.0.iter().any(|running| running.peer.is_none())
    }

    fn of(&mut self, peer: &PeerId) -> Option<&mut Running> {
        (self.0.iter_mut()).find(|running| running.peer.as_ref() == Some(peer))
    }

    fn named(&self, discriminator: u32) -> Option<usize> {
        (self.0.iter()).position(|running| running.session.discriminator().get() == discriminator)
    }

    /// Reads the sessions' own sockets.
    pub(super) fn receive(&mut self, now: Instant, ready: &BTreeSet<u64>, epoll: &Epoll) {
        for running in &mut self.0 {
            if let Some(mut receiver) = running.receiver.take() {
                receiver.receive(now, ready, epoll, |envelope, bytes| {
                    if let Ok(packet) = Packet::decode(bytes) {
                        running.handle_packet(envelope.ttl, &packet);
                    }
                });
                running.receiver = Some(receiver);
            }
        }
    }

    /// Takes a packet that came to a listener, and returns it if it is for no session.
    pub(super) fn handle_stray(
        &mut self,
        is_multihop: bool,
        envelope: &Envelope,
        bytes: &[u8],
    ) -> Option<Packet> {
        let packet = Packet::decode(bytes).ok()?;
        // RFC 5880 §6.3: once the peer knows our discriminator, that alone finds the session. Of
        // those found by their path, only one that is resuming or passive takes an unknown discriminator.
        let on_path = || (self.0.iter()).position(|it| it.expects(is_multihop, envelope));
        let Some(index) = self.named(packet.your_discriminator).or_else(on_path) else {
            return Some(packet);
        };
        if self.0[index].path.multihop == is_multihop {
            self.0[index].handle_packet(envelope.ttl, &packet);
        }
        None
    }

    /// Runs the timers, sends what is due, and returns when to come back.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        epoll: &Epoll,
        news: &mut News,
    ) -> Option<Instant> {
        self.0.retain_mut(|running| {
            running.session.handle_timeout(now);
            // The filter has to be ready for the answer before the question leaves.
            running.tend_sockets(now, epoll);
            running.transmit(now);
            let status = running.session.status();
            if let Some(peer) = running.peer.as_ref().filter(|_| status != running.reported) {
                running.reported = status;
                news.changes.insert(peer.clone(), status);
            }
            !running.session.is_finished()
        });
        self.0.iter().filter_map(Running::poll_timeout).min()
    }
}

impl Running {
    fn obey(&mut self, now: Instant, order: Order) {
        self.has_key = order.key.is_some();
        self.session.set_config(order.config);
        self.session.set_key(order.key);
        self.session.set_independent(order.independent);
        if order.resume {
            self.session.resume(now);
        }
    }

    fn handle_packet(&mut self, ttl: u8, packet: &Packet) {
        if ttl >= self.path.min_ttl {
            self.session.handle_packet(Instant::now(), packet);
        }
    }

    /// Whether a packet that names no session came over this one's path.
    fn expects(&self, multihop: bool, envelope: &Envelope) -> bool {
        let bound = self.sender.as_ref().and_then(|sender| sender.interface);
        (self.path.multihop, self.path.remote, self.path.local)
            == (multihop, envelope.from, envelope.to)
            && bound.is_none_or(|index| index == envelope.interface)
    }

    fn addressees(&self) -> Addressees {
        let ours = self.session.discriminator().get();
        if self.session.takes_any_discriminator() {
            Addressees::Any
        } else if self.has_key && self.session.status().state == BfdState::Up {
            // Whoever lacks the key must not be able to fill the queue.
            Addressees::Only(ours)
        } else {
            Addressees::ZeroOr(ours)
        }
    }

    fn tend_sockets(&mut self, now: Instant, epoll: &Epoll) {
        let addressees = self.addressees();
        (self.receiver).take_if(|receiver| receiver.admit(addressees).is_err());
        if now < self.check_sockets_at || self.peer.is_none() {
            return;
        }
        self.check_sockets_at = now + SOCKET_CHECK;
        let opened = self.open_sockets(epoll);
        if let (Err(error), Some(peer), false) = (&opened, &self.peer, self.lacks_sockets) {
            tracing::warn!(%peer, "cannot open BFD's sockets yet: {error}");
        }
        self.lacks_sockets = opened.is_err();
    }

    fn open_sockets(&mut self, epoll: &Epoll) -> io::Result<()> {
        // An interface that is made anew has another index.
        if let (Some(sender), Some(index)) = (&self.sender, bound_interface(&self.path))
            && sender.interface != Some(index)
        {
            (self.sender, self.receiver) = (None, None);
        }
        if self.sender.is_none() {
            self.sender = Some(Sender::open(&self.path)?);
        }
        if self.receiver.is_none() {
            self.receiver = Some(Receiver::open(&self.path, self.addressees(), epoll)?);
        }
        Ok(())
    }

    fn transmit(&mut self, now: Instant) {
        while let Some(packet) = self.session.poll_transmit(now) {
            let mut bytes = Vec::new();
            packet.encode(&mut bytes);
            // A lost packet is what BFD is there to notice.
            let _ = self.sender.as_ref().map(|sender| sender.send(&bytes));
        }
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let may_need_sockets = self.receiver.is_none() || self.path.interface.is_some();
        let check = (may_need_sockets && self.peer.is_some()).then_some(self.check_sockets_at);
        let rest = self.receiver.as_ref().and_then(Receiver::rests_until);
        [self.session.poll_timeout(), check, rest]
            .into_iter()
            .flatten()
            .min()
    }
}

/// Whether a router would take the packets on these two paths for those of one session.
fn look_alike(a: &BfdPath, b: &BfdPath) -> bool {
    let interfaces = a.interface.as_ref().zip(b.interface.as_ref());
    (a.local, a.remote, a.multihop) == (b.local, b.remote, b.multihop)
        && interfaces.is_none_or(|(a, b)| a == b)
}

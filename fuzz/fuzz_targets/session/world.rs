//! The speaker with its clock and connections, and what must always hold of it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bgp_core::engine::{Action, ConnectionId, Engine, Link};
use bgp_core::{
    Error, Event, Family, IpNet, PeerConfig, PeerId, Query, Route, SpeakerConfig, State,
};
use bgp_wire::{Codec, Message};

use crate::remote::Remote;

pub const LOCAL_ASN: u32 = 64512;
pub const PEER_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const MAX_PREFIXES: u32 = 8;
const LOCAL_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 11);

/// An engine that needs more turns than this, with no new input, is spinning.
const MAX_TURNS: usize = 10_000;

pub struct World {
    pub engine: Engine,
    pub now: Instant,
    pub peer: PeerId,
    pub peer_asn: u32,
    /// Whether the next event is for the oldest connection or the newest.
    pub use_oldest: bool,
    dialling: Vec<ConnectionId>,
    remotes: Vec<Remote>,
    vips: BTreeSet<IpNet>,
    restarting: bool,
    /// What the events last said of the session.
    is_up: bool,
}

impl World {
    pub fn new(peer: PeerConfig, peer_asn: u32, restarting: bool) -> Self {
        let config = SpeakerConfig::new(LOCAL_ASN)
            .router_id(LOCAL_ADDRESS)
            .restarting(restarting);
        let (mut engine, now) = (Engine::new(config, 0).unwrap(), Instant::now());
        let peer = engine.add_peer(now, peer).unwrap();
        let mut world = Self {
            engine,
            now,
            peer,
            peer_asn,
            use_oldest: false,
            dialling: Vec::new(),
            remotes: Vec::new(),
            vips: BTreeSet::new(),
            restarting,
            is_up: false,
        };
        world.settle();
        world
    }

    pub fn complete_dial(&mut self, succeeds: bool) {
        match self.dialling.pop() {
            Some(id) if succeeds => self.connect(id),
            Some(id) => self.engine.handle_closed(
                self.now,
                id,
                Some(&std::io::ErrorKind::ConnectionRefused.into()),
            ),
            None => {}
        }
    }

    pub fn dial_in(&mut self) {
        if let Ok((id, _)) = self.engine.handle_accept(self.now, &link()) {
            self.connect(id);
        }
    }

    pub fn hang_up(&mut self) {
        if let Some(index) = self.chosen() {
            self.engine
                .handle_closed(self.now, self.remotes.remove(index).id, None);
        }
    }

    pub fn set_reading(&mut self, reading: bool) {
        if let Some(index) = self.chosen() {
            self.remotes[index].reading = reading;
        }
    }

    pub fn say(&mut self, message: &Message<'_>) {
        self.say_with(|_, out| Codec::default().encode(message, out).unwrap());
    }

    pub fn say_with(&mut self, write: impl FnOnce(&Remote, &mut Vec<u8>)) {
        let Some(index) = self.chosen() else { return };
        let (remote, mut bytes) = (&mut self.remotes[index], Vec::new());
        write(remote, &mut bytes);
        remote.said.extend(&bytes);
        self.engine.handle_bytes(self.now, remote.id, &bytes);
    }

    pub fn announce(&mut self, vip: IpNet, route: &Route) {
        self.vips.insert(vip);
        self.engine.announce(self.now, &[vip], route).unwrap();
    }

    pub fn withdraw(&mut self, vip: IpNet) {
        self.vips.remove(&vip);
        self.engine.withdraw(self.now, &[vip]).unwrap();
    }

    pub fn end_restart(&mut self) -> Result<(), Error> {
        self.restarting = false;
        self.engine.finish_restart(self.now)
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..MAX_TURNS {
            let Some(deadline) = self
                .engine
                .poll_timeout()
                .filter(|deadline| *deadline <= end)
            else {
                self.now = end;
                return;
            };
            self.now = self.now.max(deadline);
            self.engine.handle_timeout(self.now);
            self.settle();
        }
        panic!("the timers never rest");
    }

    /// Does all that the engine asks for, then checks it.
    pub fn settle(&mut self) {
        assert!(
            (0..MAX_TURNS).any(|_| !self.take_turn()),
            "the engine never rests"
        );
        while let Some(event) = self.engine.poll_event() {
            if let Event::PeerUp { .. } | Event::PeerDown { .. } = event {
                self.is_up = !self.is_up;
                assert_eq!(
                    self.is_up,
                    matches!(event, Event::PeerUp { .. }),
                    "ups and downs alternate"
                );
            }
        }
        self.check();
    }

    /// After a shutdown nothing is left open, or learned.
    pub fn finish(mut self) {
        self.engine.shutdown(self.now, "done");
        while self.take_turn() {}
        assert!(self.remotes.is_empty() && self.dialling.is_empty());
        assert_eq!(self.engine.received(&Query::new()), []);
    }

    fn check(&self) {
        let status = &self.engine.peers(self.now)[0];
        assert_eq!(status.state == State::Established, self.is_up);
        assert_eq!(status.received, self.engine.received(&Query::new()).len());
        assert!(status.received <= MAX_PREFIXES as usize);
        assert!(
            self.remotes.len() + self.dialling.len() <= 3,
            "connections pile up"
        );

        // A peer that reads has the VIPs and nothing else, so no learned route is passed on.
        let sends_vips =
            self.is_up && !self.restarting && status.families.contains(&Family::IPV4_UNICAST);
        if sends_vips && self.remotes.iter().all(|remote| remote.reading) {
            assert!(self.remotes.iter().any(|remote| remote.table == self.vips));
        }
        assert!(self.is_up || self.remotes.iter().all(|remote| remote.table.is_empty()));
    }

    /// Returns whether there was anything to do.
    fn take_turn(&mut self) -> bool {
        let Some(action) = self.engine.poll_action() else {
            return self.transmit();
        };
        match action {
            Action::Dial { connection: id, .. } => self.dialling.push(id),
            Action::Close {
                connection: id,
                farewell,
                ..
            } => {
                self.dialling.retain(|dialling| *dialling != id);
                for mut remote in self.remotes.extract_if(.., |remote| remote.id == id) {
                    remote.hear(&farewell);
                }
            }
            _ => {}
        }
        true
    }

    fn transmit(&mut self) -> bool {
        self.remotes
            .iter_mut()
            .filter(|remote| remote.reading)
            .any(|remote| {
                let mut bytes = Vec::new();
                let sent = self.engine.poll_transmit(self.now, remote.id, &mut bytes);
                remote.hear(&bytes);
                sent
            })
    }

    fn connect(&mut self, id: ConnectionId) {
        self.remotes.push(Remote::new(id));
        self.engine.handle_connected(self.now, id, link());
    }

    fn chosen(&self) -> Option<usize> {
        let newest = self.remotes.len().checked_sub(1)?;
        Some(if self.use_oldest { 0 } else { newest })
    }
}

fn link() -> Link {
    Link::new(LOCAL_ADDRESS.into(), (PEER_ADDRESS, 179).into())
}

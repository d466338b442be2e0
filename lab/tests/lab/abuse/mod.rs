//! Peers that misbehave and machines that fail. Each test has a well-behaved router beside the
//! trouble, and asserts on what that router sees.

mod connections;
mod floods;
mod interruptions;
mod shortages;

use std::cell::Cell;

use lab::raw::{self, Open};
use lab::{Footprint, Host, Kind, Lab, Monitor, Peer, Router, Vipd, eventually, link};

use crate::rack::*;

const ROGUE_AS: u32 = 64999;
const ROGUE_V4: &str = "198.18.0.1";
/// The node, as the rogue reaches it.
const NODE_TO_ROGUE: &str = "198.18.0.11";
/// More addresses of the rogue. The node takes the first half of them for a subnet of peers.
const CROWD: &str = "198.19.0.0/16";
const MEMBERS: &str = "198.19.0.0/17";

/// In KiB. It is room for buffers and the allocator, and well under what any flood here sends.
const MOST_GROWTH: usize = 4096;
/// Twenty about each of two subjects, and the lines of the start and of the tests' own commands.
const MOST_LOG_LINES: usize = 100;

/// A node with BIRD and BFD on one link, and a rogue on another.
struct Siege {
    vipd: Vipd,
    router: Router,
    monitor: Monitor,
    rogue: Host,
    rack: Rack,
    at_rest: Footprint,
    markers: Cell<u8>,
}

impl Siege {
    fn new() -> Self {
        allow_many_connections();
        let lab = Lab::new();
        let (tor, rogue) = (lab.host("tor"), lab.host("rogue"));
        let rack = Rack {
            tor,
            node: lab.host("node"),
        };
        link(
            rack.tor.port("eth0", &["192.0.2.1/24"]),
            rack.node.port("eth0", &["192.0.2.11/24"]),
        );
        link(
            rogue.port("eth0", &["198.18.0.1/24"]),
            rack.node.port("eth1", &["198.18.0.11/24"]),
        );
        rogue.run(&format!("ip route add local {CROWD} dev lo"));
        // Routed, because all namespaces share one small table of neighbours.
        let through_rogue = format!("ip route add {CROWD} via {ROGUE_V4}");
        rack.node.run(&through_rogue);

        let router = rack.router(Kind::Bird, node(NODE_V4).bfd());
        let peers = format!(
            "{BFD}
             [[peer]]
             name = 'rogue'
             address = '{ROGUE_V4}'
             asn = {ROGUE_AS}
             passive = true
             accept = 'all'
             [[peer]]
             subnet = '{MEMBERS}'
             asn = {ROGUE_AS}"
        );
        let mut vipd = Vipd::start(&rack.node, &listening(&config(TOR_V4, &peers)));
        router.await_route(VIP_V4);
        vipd.await_peer("BFD is up", Peer::has_bfd_up);
        Self {
            at_rest: vipd.process().footprint(),
            monitor: rack.tor.monitor(),
            markers: Cell::new(0),
            vipd,
            router,
            rogue,
            rack,
        }
    }

    fn dial(&self, from: &str) -> raw::Peer {
        raw::Peer::dial(&self.rogue, from, NODE_TO_ROGUE)
    }

    /// A session of the peer called "rogue".
    fn establish(&self) -> raw::Peer {
        let mut peer = self.dial(ROGUE_V4);
        peer.establish(rogue_open());
        peer
    }

    fn await_rogue(&self, what: &str, accept: impl Fn(&Peer) -> bool) -> Peer {
        let is_rogue = |peer: &Peer| peer.name.as_deref() == Some("rogue");
        (self.vipd).await_peer(what, |peer| is_rogue(peer) && accept(peer))
    }

    /// Checks that a command still gets through to the router.
    #[track_caller]
    fn assert_serves(&self) {
        self.markers.set(self.markers.get() + 1);
        let marker = format!("203.0.113.{}/32", self.markers.get());
        (self.vipd).ctl(&format!("announce {marker} --replace --ttl 1h"));
        self.router.await_table(&[VIP_V4, &marker]);
    }

    #[track_caller]
    fn assert_memory_is_bounded(&mut self) {
        let (before, now) = (self.at_rest, self.vipd.process().footprint());
        assert!(now.heap < before.heap + MOST_GROWTH, "{before:?}, {now:?}");
    }

    /// Checks, once the rogue has left, that the router noticed nothing and that nothing is left.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        self.assert_serves();
        assert_undisturbed(&self.vipd);
        self.router.await_bfd(&[NODE_V4]);
        assert_eq!(self.monitor.deletions(&[VIP_V4]), [""; 0]);

        await_descriptors(&mut self.vipd, self.at_rest);
        let log = self.vipd.process().log();
        assert!(log.lines().count() < MOST_LOG_LINES, "{log}");
    }

    #[track_caller]
    fn assert_log_was_limited(&mut self) {
        self.vipd.process().await_log("too many messages about");
    }
}

fn rogue_open() -> Open {
    Open::new(ROGUE_AS, ROGUE_V4)
}

/// Checks that the router's first session is still up.
#[track_caller]
fn assert_undisturbed(vipd: &Vipd) {
    let mut peers = vipd.peers();
    peers.retain(|peer| peer.address.as_deref() == Some(TOR_V4));
    let is_first = |peer: &Peer| peer.is_established() && peer.times_established == 1;
    assert!(matches!(&peers[..], [tor] if is_first(tor)), "{peers:#?}");
}

#[track_caller]
fn await_descriptors(vipd: &mut Vipd, at_rest: Footprint) {
    eventually(
        &format!("vipd is back to {} descriptors", at_rest.descriptors),
        || vipd.process().footprint(),
        |now| now.descriptors <= at_rest.descriptors,
    );
}

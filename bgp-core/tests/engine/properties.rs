//! Random histories, checked against a plain model.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::time::Duration;

use bgp_core::engine::ConnectionId;
use bgp_core::*;
use bgp_wire::{Message, Packer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::sim::*;

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(179);
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const PEERS: [&str; 3] = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];

#[derive(Debug, Clone)]
enum Step {
    /// With this MED, to the peers whose bits are set.
    Announce(Vec<IpNet>, u32, u8),
    Withdraw(Vec<IpNet>),
    ReadOneBatch(usize),
    Reconnect(usize),
}

fn prefixes() -> impl Strategy<Value = Vec<IpNet>> {
    let prefix = |n: u32| match n % 2 {
        0 => hosts(n..n + 1)[0],
        _ => IpNet::new_assert(
            Ipv6Addr::new(0x2001, 0xdb8, n as u16, 0, 0, 0, 0, 0).into(),
            48,
        ),
    };
    vec((0..12u32).prop_map(prefix), 1..5)
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (prefixes(), 0..3u32, 0..8u8).prop_map(|(p, med, peers)| Step::Announce(p, med, peers)),
        3 => prefixes().prop_map(Step::Withdraw),
        4 => (0..PEERS.len()).prop_map(Step::ReadOneBatch),
        1 => (0..PEERS.len()).prop_map(Step::Reconnect),
    ]
}

/// A session whose router reads only when it is told to.
fn slow_session(sim: &mut Sim, peer: &str) -> ConnectionId {
    let id = sim.accept(ip(peer)).unwrap();
    sim.wire(id).stalled = true;
    sim.handshake(id, open());
    id
}

/// Everything that a router might validly say, one message after another.
fn conversation() -> Vec<u8> {
    let mut bytes = [encode(&Message::Open(open())), encode(&Message::Keepalive)].concat();
    let codec = bgp_wire::Codec::default().with_four_byte_as(true);
    for (prefix, next_hop) in [(net(VIP), ip("192.0.2.1")), (net(VIP6), ip("2001:db8::1"))] {
        let family = Family::of(&prefix);
        let announce = Packer::announce(codec, &path(&[ROUTER_AS, 1]), family, next_hop.into());
        announce.unwrap().pack_all([prefix], &mut bytes).unwrap();
        codec.encode_end_of_rib(family, &mut bytes);
    }
    bytes
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn each_router_ends_with_exactly_its_routes(steps in vec(step(), 0..60)) {
        let mut sim = Sim::new(node(), 1);
        let mut sessions = PEERS.map(|peer| {
            sim.add(PeerConfig::new(ip(peer), ROUTER_AS).passive(true));
            slow_session(&mut sim, peer)
        });
        let mut model = BTreeMap::new();
        for step in steps {
            match step {
                Step::Announce(prefixes, med, peers) => {
                    let names = (0..PEERS.len()).filter(|n| peers >> n & 1 == 1).map(|n| PEERS[n]);
                    let route = Route::new().med(med).peers(names);
                    sim.act(|engine, now| engine.announce(now, &prefixes, &route))?;
                    model.extend(prefixes.into_iter().map(|prefix| (prefix, (med, peers))));
                }
                Step::Withdraw(prefixes) => {
                    sim.act(|engine, now| engine.withdraw(now, &prefixes))?;
                    model.retain(|prefix, _| !prefixes.contains(prefix));
                }
                Step::ReadOneBatch(peer) => sim.poll(sessions[peer]),
                Step::Reconnect(peer) => {
                    sim.hang_up(sessions[peer]);
                    sessions[peer] = slow_session(&mut sim, PEERS[peer]);
                }
            }
            for (n, status) in sim.engine.peers(sim.now).iter().enumerate() {
                let withheld = model.values().filter(|(_, peers)| peers >> n & 1 == 0).count();
                prop_assert_eq!((status.announced, status.withheld), (sim.wires[&sessions[n]].table.len(), withheld));
            }
        }
        sim.wires.values_mut().for_each(|wire| wire.stalled = false);
        sim.act(|_, _| ());
        for (n, id) in sessions.iter().enumerate() {
            let wanted = model.iter().filter(|(_, (_, peers))| peers >> n & 1 == 1);
            let wanted: Vec<_> = wanted.map(|(prefix, (med, _))| (prefix, Some(*med))).collect();
            let got: Vec<_> = sim.wires[id].table.iter().map(|(prefix, (_, set))| (prefix, set.med)).collect();
            prop_assert_eq!(got, wanted);
        }
    }

    #[test]
    fn the_learned_table_is_what_the_router_last_said(
        changes in vec((prefixes(), proptest::option::of(0..3u32)), 0..40),
    ) {
        let (mut sim, id) = Sim::established(router().accept(Accept::All), open());
        let mut model = BTreeMap::new();
        for (mut prefixes, med) in changes {
            let family = Family::of(&prefixes[0]);
            prefixes.retain(|prefix| Family::of(prefix) == family);
            if med.is_some() {
                let mut set = path(&[ROUTER_AS]);
                set.med = med;
                sim.offer(id, &prefixes, &set);
                model.extend(prefixes.into_iter().map(|prefix| (prefix, med)));
            } else {
                let packer = Packer::withdraw(sim.wire(id).router_codec(), family)?;
                sim.send_packed(id, &packer, &prefixes);
                model.retain(|prefix, _| !prefixes.contains(prefix));
            }
        }
        let routes = sim.engine.received(&Query::new());
        let learned: Vec<_> = routes.iter().map(|route| (route.prefix, route.med)).collect();
        prop_assert_eq!(learned, Vec::from_iter(model));
    }

    #[test]
    fn a_damaged_stream_never_keeps_the_peer_from_recovering(
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        segment in 1..80usize,
    ) {
        let mut bytes = conversation();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let mut sim = Sim::with_peer(router().accept(Accept::All));
        let id = sim.latest();
        sim.connect(id);
        for chunk in bytes.chunks(segment) {
            sim.send_bytes(id, chunk);
            sim.advance(Duration::from_millis(1));
        }
        prop_assert_eq!(sim.learned().len(), sim.status().received);
        sim.hang_up(id);
        sim.await_dial();
        sim.answer(open());
        prop_assert_eq!((sim.status().state, sim.learned()), (State::Established, vec![]));
    }
}

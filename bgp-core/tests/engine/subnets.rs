//! Peers that are accepted from a subnet.

use std::net::Ipv4Addr;

use bgp_core::engine::{ConnectionId, Engine};
use bgp_core::*;

use crate::sim::*;

fn rack() -> PeerConfig {
    PeerConfig::subnet(net("192.0.0.0/16"), PeerAs::External).with_id("rack")
}

fn names(sim: &Sim) -> Vec<String> {
    sim.engine
        .peers(sim.now)
        .iter()
        .map(|peer| peer.id.to_string())
        .collect()
}

#[test]
fn a_member_lives_as_long_as_its_session() {
    let mut sim = Sim::with_peer(rack().accept(Accept::All));
    sim.announce(&[VIP], &Route::new().peers(["rack"]));
    assert_eq!(sim.accept(ip("198.18.0.1")), None);
    let id = sim.accept(ROUTER).unwrap();
    sim.handshake(id, open());
    sim.offer(id, &hosts(0..1), &path(&[ROUTER_AS]));
    assert_eq!(names(&sim), ["192.0.2.1", "rack"]);
    assert_eq!(
        (sim.status().member_of, sim.wire(id).table.len()),
        (Some("rack".into()), 1)
    );
    assert_eq!(sim.engine.received(&Query::new().peer("rack")).len(), 1);

    sim.events.clear();
    sim.hang_up(id);
    assert_eq!(names(&sim), ["rack"]);
    assert!(matches!(
        sim.events[..],
        [Event::PeerDown { .. }, Event::RoutesChanged { .. }]
    ));
}

#[test]
fn the_closest_match_takes_a_connection() {
    let mut sim = Sim::with_peer(rack());
    sim.add(PeerConfig::subnet(net("192.0.2.0/24"), ROUTER_AS).local_asn(2));
    sim.add(router().passive(true).local_asn(3));
    for (from, asn) in [("192.0.9.9", NODE_AS), ("192.0.2.9", 2), ("192.0.2.1", 3)] {
        let id = sim.accept(ip(from)).unwrap();
        assert_eq!(sim.wire(id).open.as_ref().unwrap().asn(), asn);
    }
}

#[test]
fn members_follow_their_subnet() {
    let mut sim = Sim::with_peer(rack());
    sim.announce(&[VIP], &Route::new());
    let id = sim.accept(ROUTER).unwrap();
    sim.handshake(id, open());
    sim.update(rack().next_hop(ip("192.0.2.77")));
    assert_eq!(sim.wire(id).route(VIP).0.address(), ip("192.0.2.77"));
    sim.act(|engine, now| engine.disable_peer(now, &"rack".into(), ""))
        .unwrap();
    assert_eq!(
        sim.wire(id).code(),
        Some(ErrorCode::ADMINISTRATIVE_SHUTDOWN)
    );
    assert_eq!(
        (sim.accept(ROUTER), names(&sim)),
        (None, vec!["rack".to_owned()])
    );
}

#[test]
fn a_member_that_overran_its_limit_cannot_come_straight_back() {
    let mut sim = Sim::with_peer(rack().accept(Accept::All).max_prefixes(1));
    let id = sim.accept(ROUTER).unwrap();
    sim.handshake(id, open());
    sim.offer(id, &hosts(0..2), &path(&[ROUTER_AS]));
    assert_eq!(sim.accept(ROUTER), None);
    sim.advance(secs(32));
    assert_eq!(names(&sim), ["rack"]);
}

#[test]
fn half_open_connections_cannot_lock_a_real_peer_out() {
    let mut sim = Sim::with_peer(rack());
    for n in 0..300 {
        sim.accept(Ipv4Addr::from_bits(0xc000_1000 + n)).unwrap();
    }
    assert_eq!(sim.wires.values().filter(|wire| !wire.closed).count(), 128);
    let id = sim.accept(ROUTER).unwrap();
    sim.handshake(id, open());
    assert_eq!(sim.told(), ["up 192.0.2.1"]);
}

#[test]
fn members_are_capped() {
    let mut sim = Sim::with_peer(rack());
    for n in 0..1024 {
        let id = sim.accept(Ipv4Addr::from_bits(0xc000_1000 + n)).unwrap();
        sim.handshake(id, open());
    }
    assert_eq!(sim.accept(ROUTER), None);
}

/// The restart and forwarding bits in the node's OPEN.
fn restart_bits(sim: &Sim, id: ConnectionId) -> (bool, bool) {
    let offer = sim.wires[&id].restart_offer();
    (offer.restarting, offer.families[0].1)
}

#[test]
fn a_member_that_dials_within_the_restart_time_is_told_of_the_restart() {
    let mut sim = Sim::new(node().restarting(true), 1);
    sim.add(rack().graceful_restart(secs(20)));
    sim.act(Engine::finish_restart).unwrap();
    sim.advance(secs(20));
    let in_time = sim.accept(ROUTER).unwrap();
    sim.advance(secs(1));
    let late = sim.accept(ip("192.0.2.2")).unwrap();
    assert_eq!(restart_bits(&sim, in_time), (true, true));
    assert_eq!(restart_bits(&sim, late), (false, false));
}

#[test]
fn a_member_that_keeps_our_routes_is_remembered_for_the_restart_time() {
    let mut sim = Sim::with_peer(rack().graceful_restart(secs(20)));
    for expected in [(false, false), (false, true)] {
        let id = sim.accept(ROUTER).unwrap();
        assert_eq!(restart_bits(&sim, id), expected);
        sim.handshake(id, graceful_open(false, false));
        sim.hang_up(id);
        sim.advance(secs(19));
    }
    assert!(sim.engine.peer(sim.now, &router_id()).is_some());
    sim.advance(secs(1));
    assert_eq!(sim.engine.peer(sim.now, &router_id()), None);
}

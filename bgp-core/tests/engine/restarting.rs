//! Graceful restart on both sides (RFC 4724), and BFD's part in a session (RFC 5882).

use std::time::Duration;

use bgp_core::engine::{Action, ConnectionId, Engine};
use bgp_core::*;
use bgp_wire::{Capability, Codec, GracefulRestart, Message, Open};

use crate::sim::*;

fn graceful_open(restarting: bool, forwarding: bool) -> Open {
    let families = vec![(Family::IPV4_UNICAST, forwarding)];
    let offer = GracefulRestart {
        restarting,
        restart_time: 30,
        families,
        notification: true,
    };
    open_with(|open| open.capabilities.push(Capability::GracefulRestart(offer)))
}

/// A node that has learned two IPv4 routes and an IPv6 one from a router that can restart.
fn helper(peer: PeerConfig) -> (Sim, ConnectionId) {
    let (mut sim, id) = Sim::established(peer.accept(Accept::All), graceful_open(false, false));
    sim.offer(id, &hosts(0..2), &path(&[ROUTER_AS]));
    sim.offer(id, &nets(&["::/0"]), &path(&[ROUTER_AS]));
    (sim, id)
}

fn staleness(sim: &Sim) -> Vec<bool> {
    sim.engine
        .received(&Query::new())
        .iter()
        .map(|route| route.stale)
        .collect()
}

fn our_offer(sim: &Sim, id: ConnectionId) -> GracefulRestart {
    sim.wires[&id]
        .open
        .as_ref()
        .unwrap()
        .graceful_restart()
        .unwrap()
        .clone()
}

fn report_bfd(sim: &mut Sim, state: BfdState, failures: u64, remote_independent: bool) {
    let mut status = BfdStatus::default();
    (status.state, status.failures, status.remote_independent) =
        (state, failures, remote_independent);
    sim.act(|engine, now| engine.handle_bfd(now, &router_id(), status));
}

#[test]
fn a_restarting_routers_routes_stay_until_its_end_of_rib() {
    let (mut sim, id) = helper(router());
    sim.hang_up(id);
    assert_eq!(
        staleness(&sim),
        [true, true],
        "IPv6 was not among its families"
    );
    sim.await_dial();
    let id = sim.answer(graceful_open(true, true));
    sim.offer(id, &hosts(1..3), &path(&[ROUTER_AS]));
    assert_eq!(staleness(&sim), [true, false, false]);

    let mut end_of_rib = Vec::new();
    Codec::default().encode_end_of_rib(Family::IPV4_UNICAST, &mut end_of_rib);
    sim.send_bytes(id, &end_of_rib);
    assert_eq!(sim.learned(), hosts(1..3));
}

#[test]
fn stale_routes_go_when_the_restart_time_is_up() {
    let (mut sim, id) = helper(router());
    sim.hang_up(id);
    sim.advance(secs(29));
    assert_eq!(sim.learned(), hosts(0..2));
    sim.events.clear();
    sim.advance(secs(1));
    assert_eq!(sim.learned(), []);
    assert_eq!(sim.events, [Event::RoutesChanged { peer: router_id() }]);
}

#[test]
fn stale_routes_go_if_the_router_did_not_keep_forwarding() {
    for open in [graceful_open(true, false), open()] {
        let (mut sim, id) = helper(router());
        sim.hang_up(id);
        sim.await_dial();
        sim.answer(open);
        assert_eq!(sim.learned(), []);
    }
}

#[test]
fn stale_routes_do_not_wait_for_ever_for_end_of_rib() {
    let (mut sim, id) = helper(router());
    sim.hang_up(id);
    sim.await_dial();
    let id = sim.answer(graceful_open(true, true));
    for _ in 0..72 {
        assert_eq!(sim.learned(), hosts(0..2));
        sim.send(id, &Message::Keepalive);
        sim.advance(secs(5));
    }
    assert_eq!(
        (sim.learned(), sim.status().state),
        (vec![], State::Established)
    );
}

#[test]
fn a_notification_or_silence_is_no_restart() {
    let (mut sim, id) = helper(router());
    sim.notify(id, ErrorCode::ADMINISTRATIVE_RESET);
    assert_eq!(sim.learned(), []);
    let (mut sim, _) = helper(router());
    sim.advance(secs(9));
    assert_eq!(sim.learned(), []);
}

#[test]
fn only_a_router_that_restarted_may_replace_its_session() {
    let (mut sim, old) = helper(router());
    sim.advance(secs(1));
    let duplicate = sim.accept(ROUTER).unwrap();
    sim.handshake(duplicate, graceful_open(false, true));
    assert!(sim.wire(duplicate).closed && !sim.wire(old).closed);

    let new = sim.accept(ROUTER).unwrap();
    sim.handshake(new, graceful_open(true, true));
    assert!(sim.wire(old).closed && sim.wire(old).notification.is_none());
    assert_eq!(
        (sim.status().state, staleness(&sim)),
        (State::Established, vec![true, true])
    );
}

#[test]
fn a_router_is_asked_to_keep_our_routes_only_if_that_is_configured() {
    let (sim, id) = Sim::established(router(), graceful_open(false, false));
    assert_eq!(our_offer(&sim, id), GracefulRestart::default());

    let (sim, id) = Sim::established(
        router().graceful_restart(secs(20)),
        graceful_open(false, false),
    );
    let families = vec![(Family::IPV4_UNICAST, false), (Family::IPV6_UNICAST, false)];
    let expected = GracefulRestart {
        restart_time: 20,
        families,
        ..GracefulRestart::default()
    };
    assert_eq!(our_offer(&sim, id), expected);
    assert!(sim.status().graceful_restart);
}

#[test]
fn after_a_restart_routes_and_end_of_rib_wait_for_the_word() {
    let mut sim = Sim::new(node().restarting(true), 1);
    sim.add(
        router()
            .graceful_restart(secs(20))
            .families([Family::IPV4_UNICAST]),
    );
    sim.refuse();
    sim.await_dial();
    let id = sim.answer(graceful_open(false, false));
    let offer = our_offer(&sim, id);
    assert_eq!(
        (offer.restarting, offer.families),
        (true, vec![(Family::IPV4_UNICAST, true)])
    );
    sim.announce(&[VIP], &Route::new());
    assert_eq!(sim.wire(id).take_log(), ["open", "keepalive"]);
    assert_eq!(sim.export(VIP), Export::Queued);

    sim.act(Engine::finish_restart).unwrap();
    assert_eq!(sim.wire(id).log, ["+1 -0", "end of ipv4-unicast"]);
    sim.hang_up(id);
    sim.await_dial();
    let id = sim.answer(graceful_open(false, false));
    assert!(!our_offer(&sim, id).restarting);
}

#[test]
fn suspending_stops_bfd_first_and_sends_no_notification() {
    let peer = router()
        .graceful_restart(secs(20))
        .bfd(BfdConfig::default());
    let (mut sim, helping) = Sim::established(peer, graceful_open(false, false));
    sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).graceful_restart(secs(20)));
    let plain = sim.answer(open());
    sim.announce(&[VIP], &Route::new());

    sim.act(Engine::begin_suspend);
    assert!(
        matches!(sim.bfd_actions.last(), Some(Action::PauseBfd(peer, _)) if *peer == router_id())
    );
    assert!(!sim.wire(helping).closed);
    sim.act(Engine::suspend);
    let wire = sim.wire(helping);
    assert_eq!(
        (wire.closed, wire.code(), wire.table.len()),
        (true, None, 1)
    );
    assert_eq!(
        (sim.wire(plain).closed, sim.wire(plain).code()),
        (true, None)
    );
}

#[test]
fn bfd_starts_on_the_sessions_addresses_and_follows_the_config() {
    for (peer, expected) in [
        (router(), (false, 255)),
        (router().multihop(3), (true, 1)),
        (router().multihop(3).ttl_security(true), (true, 253)),
    ] {
        let (mut sim, _) = Sim::established(peer.clone().bfd(BfdConfig::default()), open());
        let Some(Action::StartBfd(_, path, _)) = sim.bfd_actions.pop() else {
            panic!("no BFD")
        };
        assert_eq!((path.local, path.remote), (NODE.into(), ROUTER.into()));
        assert_eq!((path.multihop, path.min_ttl), expected);

        let faster = BfdConfig::new(Duration::from_millis(50), 3).unwrap();
        sim.update(peer.clone().bfd(faster));
        sim.update(peer);
        let changes = [
            Action::StartBfd(router_id(), path, faster),
            Action::StopBfd(router_id()),
        ];
        assert_eq!(
            (&sim.bfd_actions[..], sim.status().state),
            (&changes[..], State::Established)
        );
    }
}

#[test]
fn only_a_bfd_failure_ends_the_session_and_recovery_dials_at_once() {
    let (mut sim, id) = helper(router().bfd(BfdConfig::default()));
    report_bfd(&mut sim, BfdState::Up, 0, false);
    report_bfd(&mut sim, BfdState::Down, 0, false);
    assert!(!sim.wire(id).closed, "the peer only went AdminDown");
    report_bfd(&mut sim, BfdState::Down, 1, false);
    assert_eq!(
        (sim.wire(id).code(), sim.learned()),
        (Some(ErrorCode::BFD_DOWN), vec![])
    );
    report_bfd(&mut sim, BfdState::Up, 1, false);
    assert_eq!(sim.status().state, State::Connect);
}

#[test]
fn bfd_cuts_a_restart_short_only_if_it_is_independent_of_the_routers_control_plane() {
    for (independent, kept) in [(false, 2), (true, 0)] {
        let (mut sim, id) = helper(router().bfd(BfdConfig::default()));
        sim.hang_up(id);
        report_bfd(&mut sim, BfdState::Down, 1, independent);
        assert_eq!(sim.learned().len(), kept);
    }
}

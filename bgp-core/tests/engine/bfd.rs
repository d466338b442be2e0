//! BFD's part in a session (RFC 5882).

use std::time::Duration;

use bgp_core::engine::{Action, Engine, Link};
use bgp_core::*;

use crate::restarting::helper;
use crate::sim::*;

fn report_bfd(sim: &mut Sim, state: BfdState, failures: u64, remote_independent: bool) {
    let mut status = BfdStatus::default();
    (status.state, status.failures, status.remote_independent) =
        (state, failures, remote_independent);
    status.detection_time = Some(secs(3));
    sim.act(|engine, now| engine.handle_bfd(now, &router_id(), status));
}

#[test]
fn suspending_pauses_bfd_first_and_sends_no_notification() {
    let peer = router()
        .graceful_restart(secs(20))
        .bfd(BfdConfig::default());
    let (mut sim, helping) = Sim::established(peer, graceful_open(false, false));
    sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).graceful_restart(secs(20)));
    let plain = sim.answer(open());
    sim.announce(&[VIP], &Route::new());

    sim.act(Engine::begin_suspend);
    assert!(
        matches!(sim.bfd_actions.last(), Some(Action::PauseBfd { peer, .. }) if *peer == router_id())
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
        let Some(Action::StartBfd { path, .. }) = sim.bfd_actions.pop() else {
            panic!("no BFD")
        };
        assert_eq!((path.local, path.remote), (NODE.into(), ROUTER.into()));
        assert_eq!((path.multihop, path.min_ttl), expected);

        let faster = BfdConfig::new(Duration::from_millis(50), 3).unwrap();
        sim.update(peer.clone().bfd(faster));
        sim.update(peer);
        assert!(matches!(
            &sim.bfd_actions[..],
            [Action::StartBfd { path: same, config, .. }, Action::StopBfd { .. }]
                if *same == path && *config == faster
        ));
        assert_eq!(sim.status().state, State::Established);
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

#[test]
fn one_bfd_failure_just_after_the_routers_restart_is_excused() {
    for (restarted, independent, delay, survives) in [
        (true, false, 3, true),
        (true, false, 4, false),
        (true, true, 0, false),
        (false, false, 0, false),
    ] {
        let (mut sim, id) = helper(router().bfd(BfdConfig::default()));
        report_bfd(&mut sim, BfdState::Up, 0, independent);
        sim.hang_up(id);
        sim.await_dial();
        let id = sim.answer(graceful_open(restarted, true));
        sim.advance(secs(delay));
        report_bfd(&mut sim, BfdState::Down, 1, independent);
        assert_eq!(!sim.wire(id).closed, survives);

        report_bfd(&mut sim, BfdState::Down, 2, independent);
        assert_eq!(sim.wire(id).code(), Some(ErrorCode::BFD_DOWN));
    }
}

#[test]
fn a_bfd_session_left_over_from_the_last_bgp_session_does_not_end_the_next() {
    for (delay, survives) in [(0, true), (3, true), (4, false)] {
        let (mut sim, id) = Sim::established(router().bfd(BfdConfig::default()), open());
        report_bfd(&mut sim, BfdState::Up, 0, false);
        sim.notify(id, ErrorCode::ADMINISTRATIVE_RESET);
        sim.await_dial();
        let id = sim.answer(open());
        sim.advance(secs(delay));
        report_bfd(&mut sim, BfdState::Down, 1, false);
        assert_eq!(!sim.wire(id).closed, survives);

        report_bfd(&mut sim, BfdState::Up, 1, false);
        report_bfd(&mut sim, BfdState::Down, 2, false);
        assert_eq!(sim.wire(id).code(), Some(ErrorCode::BFD_DOWN));
    }
}

#[test]
fn bfd_starts_with_the_first_dial_and_has_the_c_bit_with_graceful_restart() {
    for (peer, c_bit) in [
        (router(), false),
        (router().graceful_restart(secs(30)), true),
    ] {
        let mut sim = Sim::with_peer(peer.bfd(BfdConfig::default()));
        let id = sim.latest();
        sim.act(|engine, now| engine.handle_source(now, id, NODE.into()));
        sim.refuse();
        sim.await_dial();
        sim.answer(open());
        assert!(matches!(
            &sim.bfd_actions[..],
            [Action::StartBfd { path, independent, .. }]
                if path.local == NODE && *independent == c_bit
        ));
    }
}

#[test]
fn a_passive_peers_bfd_moves_to_the_address_that_is_called_unless_it_works() {
    let mut sim = Sim::with_peer(router().passive(true).bfd(BfdConfig::default()));
    let call = |sim: &mut Sim, to| {
        let link = Link::new(ip(to), (ROUTER, 49152).into());
        sim.act(|engine, now| engine.handle_unsolicited_bfd(now, &link, false));
        match sim.bfd_actions.last() {
            Some(Action::StartBfd { path, .. }) => path.local,
            other => panic!("{other:?}"),
        }
    };
    for local in ["192.0.2.21", "192.0.2.22"] {
        assert_eq!(call(&mut sim, local), ip(local));
    }
    report_bfd(&mut sim, BfdState::Up, 0, false);
    assert_eq!(call(&mut sim, "192.0.2.23"), ip("192.0.2.22"));
}

#[test]
fn hosts_of_a_subnet_that_begin_with_bfd_are_answered_within_limits() {
    let subnet = PeerConfig::subnet(net("10.0.0.0/8"), ROUTER_AS);
    let mut sim = Sim::with_peer(subnet.bfd(BfdConfig::default()));
    let mut call = |from: IpNet, is_multihop| {
        let link = Link::new(NODE.into(), (from.addr(), 49152).into());
        sim.act(|engine, now| engine.handle_unsolicited_bfd(now, &link, is_multihop));
        sim.bfd_actions.len()
    };
    assert_eq!(call(net("192.0.2.9/32"), false), 0);
    assert_eq!(call(net("10.0.0.1/32"), true), 0);
    let started = Vec::from_iter(hosts(1..200).into_iter().map(|host| call(host, false)));
    assert_eq!(started.last(), Some(&128));

    let id = sim.accept(ip("10.9.9.9")).expect("a connection goes first");
    sim.handshake(id, open());
    sim.hang_up(id);
    sim.advance(secs(150));
    assert_eq!(sim.engine.peers(sim.now).len(), 1);
}

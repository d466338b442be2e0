//! BFD's part in a session (RFC 5882).

use std::time::Duration;

use bgp_core::engine::{Action, Engine};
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

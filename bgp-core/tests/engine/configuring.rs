//! Changing, resetting, disabling and removing peers, and shutting down.

use std::time::Duration;

use bgp_core::engine::Engine;
use bgp_core::*;
use bgp_wire::Capability;

use crate::sim::*;

fn only(range: &str) -> Accept {
    Accept::Prefixes(vec![range.parse().unwrap()])
}

#[test]
fn a_filter_changes_without_a_reset() {
    let (mut sim, id) = Sim::established(router().accept(only("10.0.0.0/30")), open());
    sim.offer(id, &hosts(0..8), &path(&[ROUTER_AS]));
    assert_eq!(sim.learned(), hosts(0..4));
    sim.wire(id).take_log();

    sim.update(router().accept(only("10.0.0.0/31")));
    assert_eq!(
        (sim.learned(), sim.wire(id).take_log()),
        (hosts(0..2), vec![])
    );
    sim.update(router().accept(Accept::All));
    assert_eq!(
        sim.wire(id).log,
        ["refresh ipv4-unicast", "refresh ipv6-unicast"]
    );
    sim.update(router());
    assert_eq!(
        (sim.learned(), sim.status().state),
        (vec![], State::Established)
    );
}

#[test]
fn a_narrower_filter_goes_through_a_large_table_in_turns() {
    let (mut sim, id) = Sim::established(router().accept(Accept::All), open());
    sim.offer(id, &hosts(0..20_000), &path(&[ROUTER_AS]));
    sim.offer(id, &nets(&["2001:db8:7::/48"]), &path(&[ROUTER_AS]));

    // What is yet to be filtered out does not count against the new limit.
    sim.update(router().accept(only("10.0.64.0/24")).max_prefixes(256));
    assert!(sim.status().received > 10_000);
    sim.offer(id, &hosts(16_384..16_385), &path(&[ROUTER_AS, 64999]));

    sim.advance(secs(1));
    assert_eq!(sim.learned(), hosts(16_384..16_640));
    assert_eq!(sim.status().state, State::Established);
}

#[test]
fn a_lower_limit_applies_once_the_table_is_filtered() {
    let (mut sim, id) = Sim::established(router().accept(Accept::All), open());
    sim.offer(id, &hosts(0..20_000), &path(&[ROUTER_AS]));

    sim.update(router().accept(only("10.0.64.0/24")).max_prefixes(255));
    sim.advance(secs(1));

    assert!(sim.why_down().contains("255"), "{}", sim.why_down());
}

#[test]
fn a_wider_filter_resets_a_peer_that_cannot_refresh() {
    let open = open_with(|open| open.capabilities.retain(|c| *c != Capability::RouteRefresh));
    let (mut sim, id) = Sim::established(router(), open);
    sim.update(router().accept(Accept::All));
    assert_eq!(
        sim.wire(id).code(),
        Some(ErrorCode::OTHER_CONFIGURATION_CHANGE)
    );
}

#[test]
fn a_new_next_hop_is_announced_on_the_same_session() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.announce(&[VIP, VIP6], &Route::new());
    sim.wire(id).take_log();
    sim.update(
        router()
            .next_hop(ip("192.0.2.77"))
            .max_prefixes(5)
            .bfd(BfdConfig::default()),
    );
    assert_eq!(sim.wire(id).log, ["+1 -0"]);
    assert_eq!(sim.wire(id).route(VIP).0.address(), ip("192.0.2.77"));
}

#[test]
fn what_the_open_or_the_socket_depends_on_needs_a_new_session() {
    for changed in [
        router().hold_time(HoldTime::from_secs(30).unwrap()),
        router().password(Password::new("key").unwrap()),
        router().families([Family::IPV4_UNICAST]),
        router().graceful_restart(secs(30)),
        router().local_asn(65000),
        router().port(1179),
        PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).with_id(router_id()),
    ] {
        let (mut sim, id) = Sim::established(router(), open());
        sim.update(changed);
        assert_eq!(
            sim.wire(id).code(),
            Some(ErrorCode::OTHER_CONFIGURATION_CHANGE)
        );
        assert!(is_about(sim.await_dial(), 1));
        let remote = sim.wires[&sim.latest()].transport.remote;
        assert_eq!(
            (Some(remote.ip()), remote.port()),
            (sim.status().address, sim.status().port)
        );
    }
}

#[test]
fn a_reset_carries_its_message_and_cuts_a_backoff_short() {
    let (mut sim, id) = Sim::established(router(), open());
    let reset = |sim: &mut Sim| sim.act(|engine, now| engine.reset_peer(now, &router_id(), "test"));
    reset(&mut sim).unwrap();
    let expected = Notification::with_text(ErrorCode::ADMINISTRATIVE_RESET, "test");
    assert_eq!(sim.wire(id).notification, Some(expected));
    sim.await_dial();
    sim.refuse();
    reset(&mut sim).unwrap();
    assert_eq!(sim.wires[&sim.latest()].began, sim.now);
    assert_eq!(sim.status().state, State::Connect);
}

#[test]
fn a_disabled_peer_stays_down_through_other_changes() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.act(|engine, now| engine.disable_peer(now, &router_id(), "rewiring"))
        .unwrap();
    assert_eq!(
        sim.wire(id).notification.as_ref().unwrap().text(),
        Some("rewiring")
    );
    sim.update(router().port(1179));
    sim.advance(secs(600));
    assert_eq!(
        (sim.wires.len(), sim.accept(ROUTER), sim.status().state),
        (1, None, State::Idle)
    );
    assert_eq!(sim.why_down(), r#"disabled: "rewiring""#);

    sim.act(|engine, now| engine.enable_peer(now, &router_id()))
        .unwrap();
    assert_eq!(sim.status().state, State::Connect);
}

#[test]
fn a_removed_peer_is_told_and_forgotten() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.act(|engine, now| engine.remove_peer(now, &router_id()))
        .unwrap();
    assert_eq!(sim.wire(id).code(), Some(ErrorCode::PEER_DECONFIGURED));
    let again = sim.act(|engine, now| engine.remove_peer(now, &router_id()));
    assert_eq!(again.unwrap_err().to_string(), "there is no peer 192.0.2.1");
}

#[test]
fn a_second_session_to_a_router_needs_a_name_and_another_source() {
    let mut sim = Sim::with_peer(router());
    for twin in [router().port(1179), router().with_id("again")] {
        let refusal = sim.act(|engine, now| engine.add_peer(now, twin));
        assert!(matches!(refusal, Err(Error::DuplicatePeer(_))));
    }
    sim.add(router().with_id("again").source(ip("192.0.2.12")));
    assert_eq!(
        sim.wires[&sim.latest()].transport.source,
        Some(ip("192.0.2.12"))
    );
}

#[test]
fn a_session_leaves_an_address_that_becomes_shared() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).source(ip("192.0.2.12")));
    let refusal = sim.act(|engine, now| engine.set_shared_addresses(now, [net("192.0.2.8/29")]));
    assert!(matches!(refusal, Err(Error::SharedSource(_))) && !sim.wire(id).closed);
    sim.act(|engine, now| engine.set_shared_addresses(now, [net("192.0.2.11/32")]))
        .unwrap();
    assert!(sim.wire(id).closed);
}

#[test]
fn shutdown_withdraws_and_then_ceases() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.announce(&[VIP, VIP6], &Route::new());
    sim.wire(id).take_log();
    sim.engine.begin_shutdown(sim.now);
    assert!(!sim.engine.is_flushed());
    sim.act(|_, _| ());
    assert!(sim.engine.is_flushed());
    sim.act(|engine, now| engine.shutdown(now, "bye"));
    sim.advance(secs(600));
    assert_eq!(sim.wire(id).log, ["+0 -1", "+0 -1", "notification"]);
    assert_eq!((sim.wires.len(), sim.accept(ROUTER)), (1, None));
    assert!(matches!(
        sim.engine.announce(sim.now, &[], &Route::new()),
        Err(Error::Stopped)
    ));
}

#[test]
fn contradictions_are_named() {
    let peer = |address| PeerConfig::new(ip(address), ROUTER_AS);
    for (result, complaint) in [
        (peer("fe80::1").validate(), "needs an interface"),
        (peer("224.0.0.5").validate(), "not a unicast address"),
        (router().source(ip("::1")).validate(), "address family"),
        (
            router().interface("eth0\n").validate(),
            "not an interface name",
        ),
        (
            router().with_id("a\x1b[2J").validate(),
            "control characters",
        ),
        (router().multihop(0).validate(), "1 to 255"),
        (router().families([]).validate(), "at least one family"),
        (router().local_asn(23456).validate(), "AS 23456"),
        (router().max_prefixes(0).validate(), "limit of 0"),
        (
            router().graceful_restart(secs(4096)).validate(),
            "1 to 4095",
        ),
        (
            PeerConfig::unnumbered("eth0", 1).multihop(2).validate(),
            "one hop away",
        ),
        (SpeakerConfig::new(0).validate(), "AS 0"),
        (
            node().shared_addresses([net("192.0.2.0/24")]).validate(),
            "cannot be the router ID",
        ),
        (
            Engine::new(SpeakerConfig::new(1), 0).map(drop),
            "needs a router ID",
        ),
        (HoldTime::from_secs(2).map(drop), "at least 3"),
        (Password::new([0; 81]).map(drop), "1 to 80"),
        (BfdConfig::new(Duration::ZERO, 3).map(drop), "1 ms to 60 s"),
    ] {
        let error = result.expect_err(complaint).to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn debug_output_hides_the_password() {
    let sim = Sim::with_peer(router().password(Password::new("hunter2").unwrap()));
    let shown = format!("{:?}", sim.engine);
    assert!(
        shown.contains("redacted") && !shown.contains("hunter2") && !shown.contains("104, 117")
    );
}

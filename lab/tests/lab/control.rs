//! What `vipctl` and signals do to the router's table.

use lab::raw::{Message, attribute};
use lab::{Kind, Signal, Vipd, eventually, eventually_eq, ip, net};

use crate::rack::*;

const EXTRA: [&str; 2] = ["203.0.113.0/28", "2001:db8:e::1/128"];

against!(every router:
    vipctl_announces_changes_and_withdraws,
    sigterm_empties_the_table,
    thousands_of_vips_fill_their_updates,
);

fn vipctl_announces_changes_and_withdraws(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack());
    let vipd = rack.vipd(TOR_V4, "");
    router.await_table(&VIPS);
    let connection = rack.node.connections(179);

    vipd.ctl(&format!(
        "announce {} --community 64512:7 --med 5",
        EXTRA.join(" ")
    ));
    for route in EXTRA.map(|prefix| router.await_route(prefix)) {
        assert_eq!(route.med, Some(5));
        assert_eq!(Vec::from_iter(route.communities), ["64512:7"]);
    }

    vipd.ctl(&format!("announce {} --next-hop 192.0.2.50", EXTRA[0]));
    let route = || router.await_route(EXTRA[0]);
    let moved = eventually("the route moves", route, |r| r.next_hop == ip("192.0.2.50"));
    assert!(
        moved.med.is_none() && moved.communities.is_empty(),
        "{moved:?}"
    );

    vipd.ctl(&format!("withdraw {}", EXTRA.join(" ")));
    router.await_table(&VIPS);
    assert_eq!(rack.node.connections(179), connection);
}

fn sigterm_empties_the_table(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack());
    let mut vipd = rack.vipd(TOR_V4, "");
    router.await_table(&VIPS);

    assert_eq!(vipd.terminate().code(), Some(0));

    router.await_table(&[]);
    router.await_sessions(&[]);
}

fn thousands_of_vips_fill_their_updates(kind: Kind) {
    let v4 = net("198.18.0.0/21").subnets(32).unwrap();
    let v6 = net("2001:db8:c::/119").subnets(128).unwrap();
    let prefixes = Vec::from_iter(v4.chain(v6).map(|prefix| prefix.to_string()));
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack());
    let _vipd = rack.vipd(
        TOR_V4,
        &format!("[[vip]]\nname = 'many'\naddresses = {prefixes:?}"),
    );

    let expected = prefixes.len() + VIPS.len();
    eventually_eq("the number of routes", || router.routes().len(), expected);
}

#[test]
fn sigterm_withdraws_before_it_sends_cease() {
    let rack = Rack::new();
    let (mut vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    peer.establish(tor_open());
    for _ in VIPS {
        peer.expect_routes();
    }

    vipd.process().signal(Signal::TERM);

    let withdrawals = VIPS.map(|_| peer.expect_routes());
    assert!(
        withdrawals.iter().any(|u| u.withdrawn == [net(VIP_V4)]),
        "{withdrawals:?}"
    );
    let mut unreachable = withdrawals
        .iter()
        .filter_map(|u| u.attribute(attribute::MP_UNREACH_NLRI));
    assert!(
        unreachable.any(|value| value.starts_with(&[0, 2, 1, 128])),
        "{withdrawals:?}"
    );
    peer.expect_closed_with(6, 2);
    drop(peer);
    assert_eq!(vipd.process().await_exit().code(), Some(0));
}

#[test]
fn sigterm_does_not_wait_for_a_router_that_is_gone() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let mut vipd = rack.vipd(TOR_V4, "");
    router.await_route(VIP_V4);

    rack.tor.drop_packets("");

    assert_eq!(vipd.terminate().code(), Some(0));
}

/// FRR helps with a graceful restart by default, so it would keep the routes if it were asked to.
#[test]
fn killed_daemon_takes_its_routes_along_and_its_successor_starts() {
    let rack = Rack::new();
    let router = rack.router(Kind::Frr, node(NODE_V4).dual_stack());
    let config = listening(&config(TOR_V4, "accept = 'all'"));
    let mut vipd = Vipd::start(&rack.node, &config);
    router.await_table(&VIPS);

    vipd.process().kill();
    router.await_table(&[]);

    let _vipd = Vipd::start(&rack.node, &config);
    router.await_table(&VIPS);
}

#[test]
fn disabled_peer_stays_down_until_it_is_enabled() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let vipd = Vipd::start(&rack.node, &listening(&config(TOR_V4, "")));
    router.await_route(VIP_V4);

    vipd.ctl(&format!("peer disable {TOR_V4}"));
    router.await_table(&[]);
    assert_no_session(&router, &vipd);

    vipd.ctl(&format!("peer enable {TOR_V4}"));
    router.await_route(VIP_V4);
}

#[test]
fn reset_peer_is_told_so_and_dialled_again() {
    let rack = Rack::new();
    let listener = rack.listener();
    let vipd = rack.vipd(TOR_V4, "");
    let mut peer = listener.accept();
    peer.establish(tor_open());
    vipd.await_established();

    vipd.ctl(&format!("peer reset {TOR_V4}"));

    peer.expect_closed_with(6, 4);
    assert!(matches!(
        listener.accept().receive(),
        Some(Message::Open(_))
    ));
}

//! The kinds of session, and how they come up and stay up.

use std::time::Duration;

use lab::{Kind, Neighbor, Origin, RouterConfig, Vipd, consistently, ip, net, raw};

use crate::rack::*;

against!(every router:
    ebgp_over_ipv4_carries_both_families,
    each_family_has_its_own_session,
    ibgp_routes_have_an_empty_path_and_a_local_preference,
    both_ends_have_four_byte_as_numbers,
    passive_node_is_dialled,
    routes_return_after_the_router_restarts,
);
against!([bird, openbgpd, exabgp]: two_byte_router_reads_the_path);

fn ebgp_over_ipv4_carries_both_families(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack());
    let vipd = rack.vipd(TOR_V4, "name = 'tor'");

    for (route, next_hop) in router.await_table(&VIPS).iter().zip([NODE_V4, NODE_V6]) {
        assert_eq!((route.peer, route.next_hop), (ip(NODE_V4), ip(next_hop)));
        assert_eq!(route.as_path, [NODE_AS]);
        assert_eq!((route.origin, route.med), (Origin::Igp, None));
        assert!(route.communities.is_empty(), "{route:?}");
    }
    let peer = vipd.await_peer("both VIPs are counted", |peer| peer.announced == 2);
    assert!(peer.is_established(), "{peer:?}");
    assert_eq!(
        (peer.name.as_deref(), peer.asn),
        (Some("tor"), Some(TOR_AS))
    );
}

/// Some routers refuse a session with two families.
/// <https://github.com/metallb/metallb/issues/2106>
fn each_family_has_its_own_session(kind: Kind) {
    let rack = Rack::new();
    let router = tor()
        .neighbor(node(NODE_V4).dual_stack())
        .neighbor(node(NODE_V6).dual_stack())
        .start(kind, &rack.tor);
    let _vipd = rack.vipd(
        TOR_V4,
        &format!(
            "families = ['ipv4']
             [[peer]]
             address = '{TOR_V6}'
             asn = {TOR_AS}
             families = ['ipv6']"
        ),
    );

    for (route, address) in router.await_table(&VIPS).iter().zip([NODE_V4, NODE_V6]) {
        assert_eq!((route.peer, route.next_hop), (ip(address), ip(address)));
    }
}

fn ibgp_routes_have_an_empty_path_and_a_local_preference(kind: Kind) {
    let rack = Rack::new();
    let router = RouterConfig::new(NODE_AS, TOR_V4)
        .neighbor(node(NODE_V4).dual_stack())
        .start(kind, &rack.tor);
    let config = config_for(&format!("address = '{TOR_V4}'\nasn = 'internal'"));
    let _vipd = Vipd::start(&rack.node, &(config + "local-pref = 250"));

    for route in router.await_table(&VIPS) {
        assert_eq!((route.as_path, route.local_pref), (vec![], Some(250)));
    }
}

fn both_ends_have_four_byte_as_numbers(kind: Kind) {
    let rack = Rack::new();
    let router = RouterConfig::new(LARGE_AS + 1, TOR_V4)
        .neighbor(Neighbor::new(NODE_V4, LARGE_AS))
        .start(kind, &rack.tor);
    let peer = format!("address = '{TOR_V4}'\nasn = {}", LARGE_AS + 1);
    let config = with_vips(&format!("asn = {LARGE_AS}\n[[peer]]\n{peer}"));
    let _vipd = Vipd::start(&rack.node, &config);

    assert_eq!(router.await_route(VIP_V4).as_path, [LARGE_AS]);
}

/// <https://github.com/metallb/metallb/pull/491>
fn two_byte_router_reads_the_path(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).two_byte_as());
    let _vipd = Vipd::start(&rack.node, &(config(TOR_V4, "") + "prepend = 1"));

    assert_eq!(router.await_route(VIP_V4).as_path, [NODE_AS, NODE_AS]);
}

/// Of the routers here, only ExaBGP can be told that its neighbour is AS 23456.
#[test]
fn two_byte_router_recovers_a_large_as_number() {
    let rack = Rack::new();
    let neighbor = Neighbor::new(NODE_V4, AS_TRANS.into()).two_byte_as();
    let router = rack.router(Kind::ExaBgp, neighbor);
    let config = config(TOR_V4, &format!("local-asn = {LARGE_AS}"));
    let _vipd = Vipd::start(&rack.node, &(config + "prepend = 1"));

    assert_eq!(router.await_route(VIP_V4).as_path, [LARGE_AS, LARGE_AS]);
}

fn passive_node_is_dialled(kind: Kind) {
    let rack = Rack::new();
    let _vipd = Vipd::start(&rack.node, &listening(&config(TOR_V4, "passive = true")));
    let router = rack.router(kind, node(NODE_V4).dual_stack());

    router.await_table(&VIPS);
    assert_eq!(rack.node.connections(179)[0].local.port(), 179);
}

fn routes_return_after_the_router_restarts(kind: Kind) {
    let rack = Rack::new();
    let mut router = rack.router(kind, node(NODE_V4).dual_stack());
    let vipd = rack.vipd(TOR_V4, "");
    router.await_table(&VIPS);

    router.kill();
    vipd.await_peer("the session is down", |peer| !peer.is_established());
    vipd.ctl("announce 203.0.113.1/32");
    router.start();

    router.await_table(&[VIP_V4, VIP_V6, "203.0.113.1/32"]);
}

#[test]
fn passive_node_never_dials() {
    let rack = Rack::new();
    let listener = rack.listener();
    let _vipd = Vipd::start(&rack.node, &listening(&config(TOR_V4, "passive = true")));

    consistently(
        "nobody dials",
        QUIET,
        || listener.try_accept(),
        Option::is_none,
    );
}

#[test]
fn node_listens_only_when_asked() {
    let rack = Rack::new();
    let (vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    peer.establish(tor_open());
    vipd.await_established();

    assert_eq!(rack.node.run("ss -Htln"), "");
}

#[test]
fn any_router_in_a_subnet_is_accepted_and_no_other() {
    let rack = Rack::with_addresses(
        &["192.0.2.1/24", "192.0.2.2/24", "192.0.2.200/24"],
        &["192.0.2.11/24"],
    );
    let config = config_for("subnet = '192.0.2.0/25'\nasn = 'external'");
    let vipd = Vipd::start(&rack.node, &listening(&config));

    let router = rack.router(Kind::Bird, node(NODE_V4));
    router.await_route(VIP_V4);

    let mut second = raw::Peer::dial(&rack.tor, "192.0.2.2", NODE_V4);
    second.establish(raw::Open::new(64501, "192.0.2.2"));
    assert_eq!(second.expect_routes().announced, [net(VIP_V4)]);
    vipd.await_peer("the second is listed", |peer| peer.asn == Some(64501));

    let mut stranger = raw::Peer::dial(&rack.tor, "192.0.2.200", NODE_V4);
    let answer = stranger.receive_until_closed();
    assert!(answer.iter().all(|m| m.error().is_some()), "{answer:?}");
    assert_eq!(router.established(), [ip(NODE_V4)]);
}

#[test]
fn peer_has_its_own_local_as_and_port() {
    let rack = Rack::new();
    let router = tor()
        .neighbor(node(NODE_V6))
        .neighbor(Neighbor::new(NODE_V4, 64999).verbatim("local port 1179"))
        .start(Kind::Bird, &rack.tor);
    let _vipd = rack.vipd(TOR_V4, "local-asn = 64999\nport = 1179");

    assert_eq!(router.await_route(VIP_V4).as_path, [64999]);
}

#[test]
fn keepalives_carry_a_session_past_its_hold_time() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).passive());
    let _vipd = rack.vipd(TOR_V4, "hold-time = '9s'");
    router.await_route(VIP_V4);
    let first = rack.node.connections(179);

    let report = router.ask("show protocols all peer0");
    let mut timers = report.lines().filter(|line| line.contains("Hold timer"));
    assert!(timers.any(|line| line.ends_with("/9")), "{report}");
    consistently(
        "the connection is the same",
        Duration::from_secs(11),
        || rack.node.connections(179),
        |now| *now == first,
    );
}

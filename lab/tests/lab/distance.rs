//! How far away a peer may be: multihop, and GTSM (RFC 5082).

use lab::{Kind, Vipd, ip};

use crate::rack::*;

against!(every router: multihop_crosses_a_router);
// ExaBGP 4.2 does not set the hop limit on the IPv6 connections that it accepts.
against!([bird, frr, gobgp, openbgpd]: gtsm_protects_both_families);

fn multihop_crosses_a_router(kind: Kind) {
    let (rack, _middle) = two_hops();
    let router = tor()
        .neighbor(node(NODE_V4).multihop(2))
        .neighbor(node(NODE_V6).multihop(2))
        .start(kind, &rack.tor);
    let _vipd = Vipd::start(&rack.node, &two_peers([FAR_V4, FAR_V6], "multihop = 2"));

    let next_hops = Vec::from_iter(router.await_table(&VIPS).iter().map(|r| r.next_hop));
    assert_eq!(next_hops, [ip(NODE_V4), ip(NODE_V6)]);
}

/// <https://github.com/cilium/cilium/issues/21753>
#[test]
fn peer_two_hops_away_needs_multihop() {
    let (rack, _middle) = two_hops();
    let router = tor()
        .neighbor(node(NODE_V4).multihop(2).passive())
        .neighbor(node(NODE_V6).multihop(2).passive())
        .start(Kind::Bird, &rack.tor);
    let mut vipd = Vipd::start(&rack.node, &two_peers([FAR_V4, FAR_V6], ""));
    assert_no_session(&router, &vipd);

    vipd.terminate();
    let _vipd = Vipd::start(&rack.node, &two_peers([FAR_V4, FAR_V6], "multihop = 2"));
    router.await_table(&VIPS);
}

fn gtsm_protects_both_families(kind: Kind) {
    let rack = Rack::new();
    let router = tor()
        .neighbor(node(NODE_V4).ttl_security())
        .neighbor(node(NODE_V6).ttl_security())
        .start(kind, &rack.tor);
    let _vipd = Vipd::start(
        &rack.node,
        &two_peers([TOR_V4, TOR_V6], "ttl-security = true"),
    );

    router.await_table(&VIPS);
}

#[test]
fn gtsm_holds_on_connections_that_the_router_opens() {
    let rack = Rack::new();
    let config = two_peers([TOR_V4, TOR_V6], "ttl-security = true\npassive = true");
    let _vipd = Vipd::start(&rack.node, &listening(&config));
    let router = tor()
        .neighbor(node(NODE_V4).ttl_security())
        .neighbor(node(NODE_V6).ttl_security())
        .start(Kind::Bird, &rack.tor);

    router.await_table(&VIPS);
}

#[test]
fn gtsm_refuses_a_peer_one_hop_too_far() {
    let (rack, _middle) = two_hops();
    let router = tor()
        .neighbor(node(NODE_V4).ttl_security().multihop(2))
        .neighbor(node(NODE_V6).ttl_security().multihop(2))
        .start(Kind::Bird, &rack.tor);
    let config = |settings| listening(&two_peers([FAR_V4, FAR_V6], settings));
    let mut vipd = Vipd::start(&rack.node, &config("ttl-security = true"));
    assert_no_session(&router, &vipd);

    vipd.terminate();
    let _vipd = Vipd::start(&rack.node, &config("ttl-security = true\nmultihop = 2"));
    router.await_table(&VIPS);
}

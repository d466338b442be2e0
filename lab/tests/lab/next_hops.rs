//! Which address the node speaks from, and which it tells the router to send traffic to.

use std::net::IpAddr;

use lab::{Kind, Neighbor, Route, RouterConfig, Vipd, eventually_eq, ip, link, net};

use crate::rack::*;

against!([bird, frr, openbgpd, exabgp]: ipv4_vip_on_an_ipv6_session_gets_an_ipv4_next_hop);
against!([bird, frr, gobgp]: ipv4_vip_gets_an_ipv6_next_hop_where_that_is_agreed);

/// <https://github.com/cilium/cilium/issues/29951>
fn ipv4_vip_on_an_ipv6_session_gets_an_ipv4_next_hop(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V6).dual_stack());
    let _vipd = rack.vipd(TOR_V6, "");

    assert_eq!(
        next_hops(&router.await_table(&VIPS)),
        [ip(NODE_V4), ip(NODE_V6)]
    );
}

fn ipv4_vip_gets_an_ipv6_next_hop_where_that_is_agreed(kind: Kind) {
    let rack = ipv6_only();
    let router = rack.router(kind, node(NODE_V6).dual_stack().extended_next_hop());
    let _vipd = rack.vipd(TOR_V6, "");

    assert_eq!(next_hops(&router.await_table(&VIPS)), [ip(NODE_V6); 2]);
}

/// <https://github.com/cilium/cilium/issues/29951>
#[test]
fn ipv4_vip_with_no_usable_next_hop_is_withheld() {
    let rack = ipv6_only();
    let mut router = rack.router(Kind::Bird, node(NODE_V6).dual_stack());
    let vipd = rack.vipd(TOR_V6, "");

    router.await_table(&[VIP_V6]);
    vipd.await_peer("one VIP is withheld", |peer| {
        (peer.announced, peer.withheld) == (1, 1)
    });
    // BIRD would drop a route with the wrong kind of next hop, and say so.
    let log = router.process().log();
    assert!(!log.contains("NEXT_HOP"), "{log}");
}

#[test]
fn next_hop_of_the_other_family_follows_a_renumbering() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).dual_stack());
    let _vipd = rack.vipd(TOR_V4, "");
    assert_eq!(router.await_route(VIP_V6).next_hop, ip(NODE_V6));

    rack.node
        .run("ip address add 2001:db8::12/64 dev eth0 nodad");
    rack.node
        .run(&format!("ip address del {NODE_V6}/64 dev eth0"));

    let next_hop = || router.await_route(VIP_V6).next_hop;
    eventually_eq("the next hop", next_hop, ip("2001:db8::12"));
}

#[test]
fn third_party_next_hop_of_a_vip_outranks_that_of_the_peer() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).dual_stack());
    let _vipd = rack.vipd(
        TOR_V4,
        "next-hop = ['192.0.2.50', '2001:db8::50']
         [[vip]]
         name = 'elsewhere'
         addresses = ['198.51.100.20']
         next-hop = ['192.0.2.60']",
    );

    let routes = router.await_table(&[VIP_V4, "198.51.100.20/32", VIP_V6]);
    assert_eq!(
        next_hops(&routes),
        ["192.0.2.50", "192.0.2.60", "2001:db8::50"].map(ip)
    );
}

/// <https://github.com/metallb/metallb/issues/182>
#[test]
fn each_session_has_the_next_hop_of_its_own_interface() {
    let rack = Rack::new();
    link(
        rack.tor
            .port("eth1", &["203.0.113.1/24", "2001:db8:1::1/64"]),
        rack.node
            .port("eth1", &["203.0.113.11/24", "2001:db8:1::11/64"]),
    );
    let router = tor()
        .neighbor(node(NODE_V4).dual_stack())
        .neighbor(node("203.0.113.11").dual_stack())
        .start(Kind::Bird, &rack.tor);
    let _vipd = rack.vipd(
        TOR_V4,
        &format!("[[peer]]\naddress = '203.0.113.1'\nasn = {TOR_AS}"),
    );

    let routes = router.await_table(&[VIP_V4, VIP_V4, VIP_V6, VIP_V6]);
    let expected = [NODE_V4, "203.0.113.11", NODE_V6, "2001:db8:1::11"];
    assert_eq!(next_hops(&routes), expected.map(ip));
}

/// A router allows one session for each pair of addresses, and the CNI's speaker has the node's.
/// <https://github.com/metallb/metallb/issues/114>, <https://github.com/metallb/metallb/issues/670>
#[test]
fn second_source_address_gives_a_session_beside_another_speaker() {
    const SECOND: &str = "192.0.2.12";
    let rack = Rack::with_addresses(&["192.0.2.1/24"], &["192.0.2.11/24", "192.0.2.12/24"]);
    let neighbors = tor().neighbor(node(NODE_V4)).neighbor(node(SECOND));
    let router = neighbors.start(Kind::Bird, &rack.tor);
    let _cni = RouterConfig::new(NODE_AS, NODE_V4)
        .neighbor(Neighbor::new(TOR_V4, TOR_AS).source(NODE_V4))
        .originate(&["10.244.0.0/24"])
        .start(Kind::Bird, &rack.node);
    let _vipd = rack.vipd(TOR_V4, &format!("source = '{SECOND}'"));

    let routes = router.await_table(&["10.244.0.0/24", VIP_V4]);
    assert_eq!(next_hops(&routes), [ip(NODE_V4), ip(SECOND)]);
}

/// Left to itself, the kernel would choose these VIPs: the first IPv4 address of the subnet, and
/// the newest IPv6 one.
/// <https://github.com/metallb/metallb/issues/182>
#[test]
fn vip_is_never_the_source_or_the_next_hop() {
    let vips = ["192.0.2.100/32", "2001:db8::100/128"];
    let rack = Rack::with_addresses(
        &["192.0.2.1/24", "2001:db8::1/64"],
        &[
            "192.0.2.100/24",
            "192.0.2.11/24",
            "2001:db8::11/64",
            "2001:db8::100/64",
        ],
    );
    for (peer, vip) in [TOR_V4, TOR_V6].iter().zip(vips) {
        let route = rack.node.run(&format!("ip route get {peer}"));
        assert!(
            route.contains(&format!("src {} ", net(vip).addr())),
            "{route}"
        );
    }
    let router = tor()
        .neighbor(node(NODE_V4).dual_stack())
        .neighbor(node(NODE_V6).dual_stack())
        .start(Kind::OpenBgpd, &rack.tor);
    let _vipd = Vipd::start(
        &rack.node,
        &format!(
            "asn = {NODE_AS}
             peer = [
                 {{ address = '{TOR_V4}', asn = {TOR_AS} }},
                 {{ address = '{TOR_V6}', asn = {TOR_AS} }},
             ]
             vip = [{{ name = 'api', addresses = {vips:?} }}]"
        ),
    );

    let routes = router.await_table(&[vips, vips].concat());
    assert_eq!(
        next_hops(&routes),
        [NODE_V4, NODE_V4, NODE_V6, NODE_V6].map(ip)
    );
}

fn ipv6_only() -> Rack {
    Rack::with_addresses(&["2001:db8::1/64"], &["2001:db8::11/64"])
}

fn next_hops(routes: &[Route]) -> Vec<IpAddr> {
    routes.iter().map(|route| route.next_hop).collect()
}

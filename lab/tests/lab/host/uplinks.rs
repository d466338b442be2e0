//! A node with two links.

use lab::raw::{Message, Update};
use lab::{Kind, Neighbor, Responder, RouterConfig, Transport, Vipd, eventually_eq, ip};

use super::{VIP, await_routed, await_warning};
use crate::rack::*;

const DEFAULT_ROUTE: &str = "0.0.0.0/0";

/// The hold time is longer than our patience, and there is no BFD.
#[test]
fn loss_of_carrier_ends_the_session_and_removes_its_next_hop() {
    let (rack, other) = second_uplink();
    let _routers = [
        (&rack.tor, TOR_V4, NODE_V4),
        (&other, "10.5.0.1", "10.5.0.2"),
    ]
    .map(|(host, own, of_node)| {
        let config = RouterConfig::new(TOR_AS, own).neighbor(Neighbor::new(of_node, NODE_AS));
        config
            .originate(&[DEFAULT_ROUTE])
            .graceful_restart(300)
            .start(Kind::Bird, host)
    });
    let peers = two_peers([TOR_V4, "10.5.0.1"], "accept = 'all'\nhold-time = '180s'");
    let vipd = Vipd::start(
        &rack.node,
        &managed(&format!("host.install-routes = true\n{peers}")),
    );
    let gateways = || rack.node.gateways(DEFAULT_ROUTE);
    let both = [ip("10.5.0.1"), ip(TOR_V4)];
    eventually_eq("the next hops", gateways, both);

    for _ in 0..2 {
        other.run("ip link set eth0 down");
        eventually_eq("the next hops", gateways, [ip(TOR_V4)]);
        other.run("ip link set eth0 up");
        eventually_eq("the next hops", gateways, both);
    }
    vipd.await_peer("the other was left alone", |peer| {
        peer.times_established == 1
    });
}

/// A route reflector or a route server names next hops other than its own.
#[test]
fn next_hop_goes_with_its_carrier_though_its_session_is_on_another_link() {
    let (rack, other) = second_uplink();
    let settings = config(TOR_V4, "accept = 'all'\nhold-time = '0s'");
    let (vipd, mut peer) =
        rack.scripted(&managed(&format!("host.install-routes = true\n{settings}")));
    peer.establish(tor_open());
    let routes = [("10.1.0.0/16", TOR_V4), ("10.2.0.0/16", "10.5.0.1")];
    for (prefix, hop) in routes {
        peer.send(Message::Update(Update::announce(prefix, &[TOR_AS], hop)));
    }
    let gateways = || routes.map(|(prefix, _)| rack.node.gateways(prefix));
    let both = routes.map(|(_, hop)| vec![ip(hop)]);
    eventually_eq("the next hops", gateways, both.clone());

    other.run("ip link set eth0 down");
    eventually_eq("the next hops", gateways, [vec![ip(TOR_V4)], vec![]]);
    other.run("ip link set eth0 up");
    eventually_eq("the next hops", gateways, both);
    assert_eq!(vipd.await_established().times_established, 1);
}

#[test]
fn reverse_path_warning_names_the_link_to_the_router_whatever_the_sessions_address() {
    let from_loopback = "source = '10.9.0.1'\nmultihop = 2";
    for (neighbor, peer, settings) in [
        (node("10.9.0.1").multihop(2), TOR_V4, from_loopback),
        (node(NODE_V6), TOR_V6, ""),
        (node("fe80::11%eth0"), "fe80::1%eth0", ""),
    ] {
        let (rack, _management) = second_uplink();
        for (host, n) in [(&rack.tor, 1), (&rack.node, 11)] {
            host.run(&format!("ip address add 2001:db8::{n}/64 dev eth0 nodad"));
            host.run(&format!("ip address add fe80::{n}/64 dev eth0 nodad"));
        }
        rack.node.run("ip address add 10.9.0.1/32 dev lo");
        (rack.tor).run(&format!("ip route add 10.9.0.1 via {NODE_V4}"));
        rack.node.run("ip route add default via 10.5.0.1");
        rack.node.sysctl("net/ipv4/conf/eth0/rp_filter", "1");
        let _router = rack.router(Kind::Bird, neighbor.dual_stack());
        let vipd = rack.vipd(peer, settings);

        await_warning(&vipd, "on eth0, because replies would leave by eth1", true);
    }
}

#[test]
fn strict_reverse_path_filtering_draws_a_warning_for_as_long_as_it_drops_clients() {
    let (rack, _management) = second_uplink();
    let _router = rack.router(Kind::Bird, node(NODE_V4));
    // The router's own connections come from this address, which only the default route leads to.
    rack.tor.run("ip address add 203.0.113.9/32 dev lo");
    rack.tor.run(&format!(
        "ip route add {} via {NODE_V4} src 203.0.113.9",
        VIP[0]
    ));
    rack.node.run("ip route add default via 10.5.0.1");
    rack.node.sysctl("net/ipv4/conf/all/rp_filter", "1");
    let _service = Responder::start(&rack.node, "node", &["0.0.0.0"], 80);
    let vipd = Vipd::start(&rack.node, &managed(&config(TOR_V4, "")));
    await_routed(&rack, &[VIP_V4], true);
    let is_served = || {
        rack.tor
            .ask(Transport::Tcp, (ip(VIP[0]), 80).into())
            .is_ok()
    };

    await_warning(&vipd, "on eth0, because replies would leave by eth1", true);
    assert!(!is_served());

    rack.node
        .run(&format!("ip route add default via {TOR_V4} table 100"));
    rack.node
        .run(&format!("ip rule add from {} lookup 100", VIP[0]));
    await_warning(&vipd, "reverse-path", false);
    eventually_eq("the client is served", is_served, true);
}

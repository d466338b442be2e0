//! Links that have only link-local addresses.

use std::net::{TcpListener, TcpStream};

use lab::{Kind, Neighbor, Router, Vipd, eventually_eq, eventually_ok, ip, net};

use crate::rack::*;

against!([bird, frr]: vips_are_reached_through_a_link_local_next_hop, replaced_router_is_found);

fn vips_are_reached_through_a_link_local_next_hop(kind: Kind) {
    let (rack, router, vipd) = unnumbered(kind);

    for route in router.await_table(&VIPS) {
        assert_eq!(route.next_hop, ip("fe80::11"));
    }
    eventually_eq(
        "what vipd learned",
        || vipd.received_prefixes(),
        ["10.1.0.0/16"],
    );
    assert_eq!(ip(&vipd.received()[0].next_hop), ip("fe80::1"));

    rack.tor.run("ip address add 10.1.0.1/32 dev lo");
    rack.node.run(&format!("ip address add {VIP_V4} dev lo"));
    rack.node
        .run("ip route add 10.1.0.0/16 via inet6 fe80::1 dev eth0");
    let service = (net(VIP_V4).addr(), 80);
    let _listener = rack.node.enter(|| TcpListener::bind(service)).unwrap();
    eventually_ok("the router reaches the IPv4 VIP", || {
        rack.tor.enter(|| TcpStream::connect(service))
    });
}

fn replaced_router_is_found(kind: Kind) {
    let (rack, mut router, vipd) = unnumbered(kind);
    router.await_table(&VIPS);

    router.kill();
    vipd.await_peer("the session is down", |peer| !peer.is_established());
    rack.tor.run("ip address add fe80::2/64 dev eth0");
    rack.tor.run("ip address delete fe80::1/64 dev eth0");
    router.start();

    router.await_table(&VIPS);
    assert_eq!(rack.node.connections(179)[0].remote.ip(), ip("fe80::2"));
}

fn unnumbered(kind: Kind) -> (Rack, Router, Vipd) {
    let rack = Rack::with_addresses(&["fe80::1/64"], &["fe80::11/64"]);
    rack.tor.forward();
    let router = tor()
        .neighbor(Neighbor::unnumbered("fe80::11%eth0", NODE_AS))
        .originate(&["10.1.0.0/16"])
        .start(kind, &rack.tor);
    let config = config_for("interface = 'eth0'\nasn = 'external'\naccept = ['10.0.0.0/8']");
    let vipd = Vipd::start(&rack.node, &config);
    (rack, router, vipd)
}

//! The harness itself, checked without vipd.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use lab::raw::{Message, Open, Peer, Update};
use lab::{Kind, Lab, Origin, RouterConfig, eventually_eq, eventually_ok, ip, net};

use crate::rack::*;

against!(every router: driver_reads_what_bird_announces);

fn driver_reads_what_bird_announces(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack().passive());
    let export = "{ import none; export filter {
        bgp_origin = ORIGIN_EGP;
        bgp_med = 7;
        bgp_path.prepend(64999);
        bgp_community.add((64512, 100));
        bgp_community.add((65535, 65281));
        bgp_large_community.add((1, 2, 3));
        bgp_ext_community.add((rt, 64512, 1));
        if source = RTS_STATIC then accept; else reject;
    }; }";
    let mut bird = RouterConfig::new(NODE_AS, NODE_V4)
        .originate(&VIPS)
        .verbatim(&format!(
            "protocol bgp {{ local as {NODE_AS}; neighbor {TOR_V4} as {TOR_AS};
             connect delay time 1; ipv4 {export}; ipv6 {export}; }}"
        ))
        .start(Kind::Bird, &rack.node);

    let routes = router.await_table(&VIPS);
    for (route, next_hop) in routes.iter().zip([NODE_V4, NODE_V6]) {
        assert_eq!((route.peer, route.next_hop), (ip(NODE_V4), ip(next_hop)));
        assert_eq!(route.as_path, [NODE_AS, 64999]);
        assert_eq!((route.origin, route.med), (Origin::Egp, Some(7)));
        let communities = Vec::from_iter(&route.communities);
        assert_eq!(
            communities,
            ["1:2:3", "64512:100", "65535:65281", "rt:64512:1"]
        );
    }
    assert_eq!(router.established(), [ip(NODE_V4)]);

    bird.kill();
    router.await_table(&[]);
    router.await_sessions(&[]);
}

#[test]
fn scripted_peer_exchanges_routes_with_bird() {
    let rack = Rack::new();
    let router = tor()
        .neighbor(node(NODE_V4).passive())
        .originate(&["10.1.0.0/16"])
        .start(Kind::Bird, &rack.tor);

    let mut peer = Peer::dial(&rack.node, NODE_V4, TOR_V4);
    let open = peer.establish(Open::new(NODE_AS, NODE_V4));
    peer.send(Message::Update(Update::announce(
        VIP_V4,
        &[NODE_AS],
        NODE_V4,
    )));

    assert_eq!(u32::from(open.asn), TOR_AS);
    assert_eq!(peer.expect_routes().announced, [net("10.1.0.0/16")]);
    assert_eq!(router.await_route(VIP_V4).as_path, [NODE_AS]);
    eventually_eq("the gateways", || rack.tor.gateways(VIP_V4), [ip(NODE_V4)]);
}

#[test]
fn switch_joins_hosts_until_one_drops_its_packets() {
    let lab = Lab::new();
    let (switch, server, client) = (lab.switch("lan"), lab.host("server"), lab.host("client"));
    switch.attach(server.port("eth0", &["192.0.2.1/24"]));
    switch.attach(client.port("eth0", &["192.0.2.2/24"]));
    let listener = server.enter(|| TcpListener::bind("192.0.2.1:80")).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = || client.enter(|| TcpStream::connect_timeout(&address, Duration::from_secs(1)));

    eventually_ok("the client connects", connect);
    server.drop_packets("");
    connect().unwrap_err();
    server.heal();
    eventually_ok("the client connects again", connect);
}

#[test]
fn lab_leaves_neither_files_nor_orphans() {
    let lab = Lab::new();
    let folder = lab.folder().to_owned();
    let host = lab.host("node");
    let orphan = "setsid sleep 600 & readlink /proc/self/ns/pid";
    let mut shell = host.spawn("sh", host.command("sh").args(["-c", orphan]));
    assert!(shell.await_exit().success());
    // Held open, so that no other test's namespace can take over its number.
    let _namespace = fs::File::open(first_process_in(shell.log().trim()).unwrap()).unwrap();
    let namespace = shell.log();

    drop((shell, host, lab));

    assert_eq!(folder.exists(), env::var_os("LAB_KEEP").is_some());
    assert_eq!(first_process_in(namespace.trim()), None);
}

/// The `ns/pid` link of some process in the PID namespace with that name.
fn first_process_in(namespace: &str) -> Option<PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut links = processes.map(|process| process.path().join("ns/pid"));
    links.find(|link| fs::read_link(link).is_ok_and(|target| target == Path::new(namespace)))
}

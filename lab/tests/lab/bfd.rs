//! BFD (RFC 5880 to 5883). The hold time is longer than our patience, so only BFD can notice.

use std::collections::BTreeSet;
use std::net::UdpSocket;

use lab::{
    Host, Kind, Lab, Neighbor, Peer, Router, RouterConfig, Signal, Vipd, eventually, eventually_eq,
};
use serde_json::Value;

use crate::rack::*;

against!([bird, frr]:
    silence_is_noticed_over_ipv4,
    silence_is_noticed_over_ipv6,
    silence_is_noticed_on_an_unnumbered_link,
    silence_is_noticed_two_hops_away_over_ipv4,
    silence_is_noticed_two_hops_away_over_ipv6,
    frozen_daemon_loses_its_routes,
    bfd_comes_up_while_bgp_is_held_back,
    source_port_stays_over_a_restart,
    port_is_shared_whichever_starts_first,
);

fn silence_is_noticed_over_ipv4(kind: Kind) {
    let peer = format!("address = '{TOR_V4}'");
    assert_silence_is_noticed(&Rack::new(), kind, node(NODE_V4), &peer, NODE_V4);
}

fn silence_is_noticed_over_ipv6(kind: Kind) {
    let peer = format!("address = '{TOR_V6}'");
    assert_silence_is_noticed(&Rack::new(), kind, node(NODE_V6), &peer, NODE_V6);
}

fn silence_is_noticed_on_an_unnumbered_link(kind: Kind) {
    let rack = Rack::with_addresses(&["fe80::1/64"], &["fe80::11/64"]);
    rack.tor.forward();
    let neighbor = Neighbor::unnumbered("fe80::11%eth0", NODE_AS);
    assert_silence_is_noticed(&rack, kind, neighbor, "interface = 'eth0'", "fe80::11");
}

fn silence_is_noticed_two_hops_away_over_ipv4(kind: Kind) {
    assert_silence_is_noticed_two_hops_away(kind, FAR_V4, NODE_V4);
}

fn silence_is_noticed_two_hops_away_over_ipv6(kind: Kind) {
    assert_silence_is_noticed_two_hops_away(kind, FAR_V6, NODE_V6);
}

fn assert_silence_is_noticed_two_hops_away(kind: Kind, of_tor: &str, of_node: &str) {
    let (rack, _middle) = two_hops();
    let neighbor = node(of_node).multihop(2).source(of_tor);
    let peer = format!("address = '{of_tor}'\nmultihop = 2");
    assert_silence_is_noticed(&rack, kind, neighbor, &peer, of_node);
}

fn assert_silence_is_noticed(
    rack: &Rack,
    kind: Kind,
    neighbor: Neighbor,
    peer: &str,
    of_node: &str,
) {
    let (router, vipd) = watched(rack, kind, neighbor, peer, of_node);

    rack.node.drop_packets("");
    router.await_table(&[]);
    let peer = vipd.await_peer("the session is down", |peer| !peer.is_established());
    assert!(mentions(&peer.last_notification_sent, "bfd"), "{peer:?}");

    rack.node.heal();
    await_watched(&router, &vipd, of_node);
}

fn frozen_daemon_loses_its_routes(kind: Kind) {
    let rack = Rack::new();
    let peer = format!("address = '{TOR_V4}'");
    let (router, mut vipd) = watched(&rack, kind, node(NODE_V4), &peer, NODE_V4);

    vipd.process().signal(Signal::STOP);
    router.await_table(&[]);

    vipd.process().signal(Signal::CONT);
    await_watched(&router, &vipd, NODE_V4);
}

/// RFC 5882 §4.1. Neither router has a strict mode, so a filter holds BGP back.
fn bfd_comes_up_while_bgp_is_held_back(kind: Kind) {
    let peers = [
        format!("address = '{TOR_V4}'"),
        format!("address = '{TOR_V4}'\npassive = true"),
        "subnet = '192.0.2.0/24'".to_owned(),
    ];
    for peer in peers {
        let rack = Rack::new();
        for host in [&rack.tor, &rack.node] {
            host.drop_packets("tcp dport 179");
        }
        let router = rack.router(kind, node(NODE_V4).bfd());
        let config = config_for(&format!("{peer}\nasn = {TOR_AS}\n{BFD}"));
        let vipd = Vipd::start(&rack.node, &listening(&config));
        router.await_bfd(&[NODE_V4]);
        assert!(
            !vipd
                .await_peer("BFD is up", Peer::has_bfd_up)
                .is_established()
        );

        rack.tor.heal();
        rack.node.heal();
        await_watched(&router, &vipd, NODE_V4);
    }
}

/// RFC 5881 §4.
fn source_port_stays_over_a_restart(kind: Kind) {
    let rack = Rack::new();
    let peer = format!("address = '{TOR_V4}'\ngraceful-restart = '300s'");
    let (router, vipd) = watched(&rack, kind, node(NODE_V4), &peer, NODE_V4);
    let before = udp_addresses(&rack.node);
    assert_eq!(before.len(), 3, "a listener, a receiver and a sender");

    vipd.ctl("--timeout 60s restart");
    await_watched(&router, &vipd, NODE_V4);
    assert_eq!(udp_addresses(&rack.node), before);
}

fn udp_addresses(host: &Host) -> BTreeSet<String> {
    let sockets = host.run("ss -Haun");
    let local = |line: &str| Some(line.split_whitespace().nth(3)?.to_owned());
    sockets.lines().filter_map(local).collect()
}

/// BIRD plays a router that deletes its BFD session without a word when BGP ends, and makes a new one
/// when BGP is back. Our old session would take longer than our patience to time out.
#[test]
fn session_that_the_router_deleted_does_not_end_the_next_bgp_session() {
    let rack = Rack::new();
    let router = tor().bfd_timers(1000, 100).neighbor(node(NODE_V4).bfd());
    let router = router.start(Kind::Bird, &rack.tor);
    let vipd = rack.vipd(TOR_V4, BFD);
    await_watched(&router, &vipd, NODE_V4);

    router.ask("disable bfd1");
    router.ask("restart peer0");
    vipd.await_peer("it is back", |peer| {
        peer.is_established() && peer.times_established > 1
    });
    router.ask("enable bfd1");
    await_watched(&router, &vipd, NODE_V4);
    assert_table_stays(&router, &[VIP_V4]);
    let peer = vipd.await_established();
    assert!(!mentions(&peer.last_notification_sent, "bfd"), "{peer:?}");
}

#[test]
fn keyed_sha1_needs_the_routers_password_and_survives_a_restart() {
    for (kind, options) in [("keyed", ""), ("meticulous keyed", ", meticulous = true")] {
        let rack = Rack::new();
        let authentication =
            format!("authentication {kind} sha1; password \"twenty bytes no more\" {{ id 7; }};");
        let router = bird_with_bfd(&rack, &authentication);
        let bfd = BFD.replace(
            " }",
            &format!(", password-file = 'key', key-id = 7{options} }}"),
        );
        rack.node.write("key", "another");
        let vipd = rack.vipd(TOR_V4, &format!("graceful-restart = '300s'\n{bfd}"));
        router.await_table(&[VIP_V4]);
        eventually(
            "BIRD objects",
            || bird_log(&rack),
            |log| log.contains("wrong authentication code"),
        );
        assert_silent_node(&vipd, 9.0, "BFD is not up with peer 192.0.2.1");

        rack.node.write("key", "twenty bytes no more\r\n");
        vipd.ctl("reload");
        await_watched(&router, &vipd, NODE_V4);
        let mut monitor = rack.tor.monitor();
        for _ in 0..2 {
            vipd.ctl("--timeout 60s restart");
            await_watched(&router, &vipd, NODE_V4);
        }
        assert_table_stays(&router, &[VIP_V4]);
        assert_eq!(monitor.deletions(&[VIP_V4]), [""; 0]);
        assert!(!bird_log(&rack).contains("wrong sequence number"));
    }
}

#[test]
fn passive_end_with_two_intervals_is_seen_so_by_the_router() {
    let rack = Rack::new();
    let router = bird_with_bfd(&rack, "");
    let intervals = "transmit-interval = '600ms', receive-interval = '700ms'";
    let bfd = format!("bfd = {{ {intervals}, multiplier = 10, passive = true }}");
    let vipd = rack.vipd(TOR_V4, &bfd);
    await_watched(&router, &vipd, NODE_V4);

    let sessions = || router.ask("show bfd sessions");
    eventually("BIRD's interval and timeout", sessions, |report| {
        report
            .split_whitespace()
            .rev()
            .take(2)
            .eq(["6.000", "0.700"])
    });
    assert_silent_node(&vipd, 6.0, "with BFD");
}

/// FRR goes on naming the session that it last heard.
#[test]
fn passive_end_comes_up_with_a_router_that_remembers_an_earlier_session() {
    let rack = Rack::new();
    let router = rack.router(Kind::Frr, node(NODE_V4).bfd());
    let passive = BFD.replace(" }", ", passive = true }");
    let vipd = rack.vipd(TOR_V4, &passive);
    await_watched(&router, &vipd, NODE_V4);

    vipd.rewrite_config(&config(TOR_V4, ""));
    vipd.ctl("reload");
    let sockets = || udp_addresses(&rack.node);
    eventually("the session has left", sockets, BTreeSet::is_empty);
    vipd.rewrite_config(&config(TOR_V4, &passive));
    vipd.ctl("reload");

    await_watched(&router, &vipd, NODE_V4);
}

/// BIRD, with these options for BFD on its interface.
fn bird_with_bfd(rack: &Rack, options: &str) -> Router {
    let timers = "interval 500 ms; multiplier 8;";
    let bfd = format!("protocol bfd {{ interface \"*\" {{ {timers} {options} }}; }}");
    let config = tor()
        .verbatim(&bfd)
        .neighbor(node(NODE_V4).verbatim("bfd on"));
    config.start(Kind::Bird, &rack.tor)
}

fn bird_log(rack: &Rack) -> String {
    rack.tor.run("cat bird.1.log")
}

#[track_caller]
fn assert_silent_node(vipd: &Vipd, seconds: f64, why: &str) {
    let status = || vipd.json::<Value>("status");
    eventually("the status tells the time", status, |status| {
        status["silent_node_time_seconds"] == seconds
            && status["silent_node"].to_string().contains(why)
    });
}

/// The other daemon on the node has a session of its own, with another router.
fn port_is_shared_whichever_starts_first(kind: Kind) {
    for other_is_first in [true, false] {
        let (rack, other) = second_uplink();
        let start = |kind, host: &Host, own: &str, peer: &str| {
            let neighbor = Neighbor::new(peer, TOR_AS).bfd();
            RouterConfig::new(TOR_AS, own)
                .neighbor(neighbor)
                .start(kind, host)
        };
        let others = start(Kind::Bird, &other, "10.5.0.1", "10.5.0.2");
        let start_beside = || start(kind, &rack.node, "10.5.0.2", "10.5.0.1");

        let beside = other_is_first.then(start_beside);
        let peer = format!("address = '{TOR_V4}'");
        let (router, vipd) = watched(&rack, Kind::Bird, node(NODE_V4), &peer, NODE_V4);
        let _beside = beside.unwrap_or_else(start_beside);

        let both =
            || [&router, &others].map(|router| router.ask("show bfd sessions").contains(" Up "));
        eventually("both sessions are up", both, |up| *up == [true; 2]);
        // This is longer than the detection time.
        lab::consistently("both stay up", 2 * QUIET, both, |up| *up == [true; 2]);
        assert_eq!(
            vipd.json::<Value>("status")["warnings"],
            serde_json::json!([])
        );
    }
}

/// In both cases the kernel would give vipd's listener the packets of the daemon that starts later.
#[test]
fn listener_gives_way_to_a_later_daemon_and_returns_when_that_has_gone() {
    let source = format!("source = '{NODE_V4}'");
    for (kind, [of_tor, of_other, of_node], settings) in [
        (Kind::Bird, [TOR_V4, "192.0.2.2", NODE_V4], &source[..]),
        (Kind::Frr, [TOR_V6, "2001:db8::2", NODE_V6], ""),
    ] {
        let lab = Lab::new();
        let switch = lab.switch("lan");
        let [tor, other, own] = [("tor", 1), ("other", 2), ("node", 11)].map(|(name, n)| {
            let host = lab.host(name);
            let addresses = [format!("192.0.2.{n}/24"), format!("2001:db8::{n}/64")];
            switch.attach(host.port("eth0", &[&addresses[0], &addresses[1]]));
            host
        });
        let rack = Rack { tor, node: own };
        let peer = format!("address = '{of_tor}'\n{settings}");
        let (router, vipd) = watched(&rack, Kind::Bird, node(of_node), &peer, of_node);

        let start = |kind, host, id, peer| {
            let config = RouterConfig::new(TOR_AS, id);
            (config.neighbor(Neighbor::new(peer, TOR_AS).bfd())).start(kind, host)
        };
        let others = start(Kind::Bird, &other, "192.0.2.2", of_node);
        let mut beside = start(kind, &rack.node, NODE_V4, of_other);
        others.await_bfd(&[of_node]);
        beside.await_bfd(&[of_other]);
        await_watched(&router, &vipd, of_node);

        beside.kill();
        let listeners = || rack.node.run("ss -Hlun sport = :3784").lines().count();
        eventually_eq("the number of listeners", listeners, 1);
        assert_eq!(vipd.await_established().times_established, 1);
    }
}

/// RFC 5882 §4.1.
#[test]
fn router_without_bfd_still_gets_its_routes() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let _vipd = rack.vipd(TOR_V4, "bfd = { interval = '100ms', multiplier = 3 }");

    router.await_table(&[VIP_V4]);
    assert_table_stays(&router, &[VIP_V4]);
}

#[test]
fn port_is_left_alone_unless_bfd_is_configured() {
    let rack = Rack::new();
    let (vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    peer.establish(tor_open());
    vipd.await_established();

    assert_eq!(rack.node.run("ss -Hlun"), "");
}

/// This socket does not allow another on its port.
#[test]
fn beside_another_bfd_daemon_the_session_runs_without_bfd_until_the_port_is_free() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).bfd().dual_stack());
    let other = rack.node.enter(|| UdpSocket::bind("0.0.0.0:3784")).unwrap();

    let vipd = Vipd::start(&rack.node, &config(TOR_V4, BFD));
    router.await_table(&VIPS);
    let status = vipd.ctl("status");
    assert!(
        status.contains("3784") && status.contains("BFD"),
        "{status}"
    );

    // A reload still changes such a peer, and adds one.
    let changed = config(TOR_V4, &format!("{BFD}\nfamilies = ['ipv4']"));
    vipd.rewrite_config(&format!(
        "{changed}[[peer]]\naddress = '192.0.2.9'\nasn = {TOR_AS}\n{BFD}"
    ));
    vipd.ctl("reload");
    router.await_table(&[VIP_V4]);
    assert_eq!(vipd.peers().len(), 2);
    vipd.rewrite_config(&changed);
    vipd.ctl("reload");

    drop(other);
    await_watched(&router, &vipd, NODE_V4);
}

fn watched(
    rack: &Rack,
    kind: Kind,
    neighbor: Neighbor,
    peer: &str,
    of_node: &str,
) -> (Router, Vipd) {
    let router = rack.router(kind, neighbor.bfd());
    let config = config_for(&format!(
        "{peer}\nasn = {TOR_AS}\nhold-time = '180s'\n{BFD}"
    ));
    let vipd = Vipd::start(&rack.node, &config);
    await_watched(&router, &vipd, of_node);
    (router, vipd)
}

fn await_watched(router: &Router, vipd: &Vipd, of_node: &str) {
    eventually(
        "the router has routes",
        || router.routes(),
        |routes| !routes.is_empty(),
    );
    router.await_bfd(&[of_node]);
    vipd.await_peer("BFD is up", Peer::has_bfd_up);
}

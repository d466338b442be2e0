use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use lab::{Signal, Vipd, eventually, eventually_eq, ip};
use serde_json::Value;

use super::{
    NODE, VIP, await_routed, await_warning, config, is_local, network_state, routed_rack, serve,
};
use crate::echo::{Client, PORT, Server, assert_all_work, open_many};
use crate::rack::VIPS;

const LOCAL: &str = "[[vip.balance]]\nport = 7000\n\
                     backends = ['192.0.2.11:7001', '[2001:db8::11]:7001']";
/// The router stands in for another node.
const REMOTE: &str = "[[vip.balance]]\nport = 7000\n\
                      backends = ['192.0.2.1:7001', '[2001:db8::1]:7001']";

fn connections(vipd: &Vipd) -> [Option<u64>; 2] {
    let backend = &vipd.json::<Value>("vips")[0]["balances"][0]["backends"][0];
    ["connections", "open_connections"].map(|key| backend[key].as_u64())
}

#[test]
fn traffic_and_counters_outlive_a_restart_and_the_table_outlives_meddling() {
    let (rack, _router) = routed_rack();
    let node = &rack.node;
    node.run("nft add table inet theirs");
    let _server = Server::bound(node, "::", 7001);
    let vipd = serve(&rack, &config("", LOCAL));
    let mut clients = open_many(&rack.tor, &VIP, 3);
    assert_eq!(connections(&vipd), [Some(3), Some(3)]);

    vipd.ctl("restart");
    await_routed(&rack, &VIPS, true);
    assert_all_work(&mut clients);
    assert_eq!(connections(&vipd), [Some(3), Some(3)]);

    let tables = node.run("nft list tables");
    assert_eq!(tables.lines().count(), 2, "{tables}");
    let table = tables.lines().last().unwrap().trim_start_matches("table ");
    let rules = || {
        let listing = node.try_run(&format!("nft --stateless list table {table}"));
        let mut lines = Vec::from_iter(listing.unwrap_or_default().lines().map(str::to_owned));
        lines.sort();
        lines
    };
    let before = rules();
    for command in [
        format!("nft flush table {table}"),
        format!("nft insert rule {table} prerouting drop"),
        format!("nft add chain {table} extra"),
        "nft flush ruleset".to_owned(),
    ] {
        node.run(&command);
        eventually_eq(
            &format!("the table after `{command}`"),
            rules,
            before.clone(),
        );
    }
    assert_all_work(&mut open_many(&rack.tor, &VIP, 1));
}

#[test]
fn a_stop_leaves_nothing_unless_connections_linger() {
    let (rack, _router) = routed_rack();
    let before = network_state(&rack.node);
    let _server = Server::bound(&rack.node, "::", 7001);
    let mut vipd = serve(&rack, &config("", LOCAL));
    assert!(vipd.terminate().success());
    assert_eq!(network_state(&rack.node), before);

    let mut vipd = Vipd::start(&rack.node, &config("linger = '1h'", LOCAL));
    super::await_vips_on(&rack.node, "lo", 2);
    await_routed(&rack, &VIPS, true);
    let mut clients = open_many(&rack.node, &VIP, 1);
    assert!(vipd.terminate().success());
    assert_all_work(&mut clients);
    for address in super::await_vips_on(&rack.node, "lo", 2) {
        assert!((3400..=3600).contains(&address["valid_life_time"].as_u64().unwrap()));
    }
}

#[test]
fn the_rules_of_a_killed_vipd_lose_their_force_with_its_addresses() {
    let (rack, _router) = routed_rack();
    let _servers = [
        Server::bound(&rack.node, "::", 7001),
        Server::start(&rack.tor),
    ];
    let mut vipd = serve(&rack, &config("", LOCAL));
    for vip in VIP {
        rack.tor.run(&format!("ip address add {vip} dev lo"));
    }
    let servers = || VIP.map(|vip| Client::open(&rack.node, vip).server);
    assert_eq!(servers(), ["node"; 2]);
    vipd.process().signal(Signal::KILL);
    eventually_eq(
        "locality",
        || VIP.map(|vip| is_local(&rack.node, vip)),
        [false; 2],
    );
    assert_eq!(servers(), ["tor"; 2]);
}

#[test]
fn forwarding_that_is_off_or_filtered_is_explained() {
    let (rack, _router) = routed_rack();
    let _server = Server::bound(&rack.tor, "::", 7001);
    let vipd = Vipd::start(&rack.node, &config("", REMOTE));
    await_warning(&vipd, "sysctl -w net.ipv4.ip_forward=1", true);
    await_routed(&rack, &VIPS, false);
    rack.node.forward();
    await_routed(&rack, &VIPS, true);
    let sources = VIP.map(|vip| Client::open(&rack.tor, vip).seen_as);
    assert_eq!(sources, NODE.map(ip));

    let filter = |body: &str| {
        let chain = format!("chain forward {{ type filter hook forward priority 0; {body}; }}");
        let table = "table inet wall\ndelete table inet wall\ntable inet wall";
        rack.node
            .write("wall.nft", &format!("{table} {{ {chain}\n}}"));
        rack.node.run("nft --file wall.nft");
    };
    filter("policy drop");
    await_warning(&vipd, "chain forward of table inet wall drops", true);
    filter("policy drop; ct status dnat accept");
    await_warning(&vipd, "table inet wall", false);

    // No reading of rules finds every such rule, but the counters do.
    filter("tcp dport 7001 drop");
    let vip = SocketAddr::new(ip(VIP[0]), PORT);
    let attempt = || {
        let connect = || TcpStream::connect_timeout(&vip, Duration::from_millis(200));
        assert!(rack.tor.enter(connect).is_err());
        vipd.ctl("status")
    };
    eventually("the chain is named", attempt, |text| {
        text.contains("table inet wall")
    });
}

#[test]
fn a_missing_nft_is_named_and_only_balancing_needs_it() {
    let (rack, _router) = routed_rack();
    let _server = Server::bound(&rack.node, "::", 7001);
    // The host has mounts of its own.
    rack.node.run("mount -t tmpfs tmpfs /usr/sbin");
    let vipd = serve(&rack, &config("", ""));
    assert!(!vipd.ctl("status").contains("nft"));

    vipd.rewrite_config(&config("", LOCAL));
    vipd.ctl("reload");
    await_warning(&vipd, "install the nftables package", true);
    await_routed(&rack, &VIPS, false);
    rack.node.run("umount /usr/sbin");
    await_routed(&rack, &VIPS, true);
    assert_all_work(&mut open_many(&rack.tor, &VIP, 1));
}

#[test]
fn an_nft_that_hangs_lets_no_address_expire() {
    let (rack, _router) = routed_rack();
    let node = &rack.node;
    let _server = Server::bound(node, "::", 7001);
    let vipd = serve(&rack, &config("", ""));
    let mut monitor = node.monitor();

    node.write("nft", "#!/bin/sh\nexec sleep 60\n");
    node.run("chmod +x nft");
    node.run("mount --bind nft /usr/sbin/nft");
    let balanced = "[[vip]]\nname = 'web'\naddresses = '198.51.100.20'\n\
                    balance = [{ port = 80, backends = '192.0.2.11:7001' }]";
    vipd.rewrite_config(&config("", balanced));
    vipd.ctl("reload");
    await_warning(&vipd, "cannot run nft: timed out", true);
    assert_eq!(monitor.deletions(&VIPS), [""; 0]);
    assert!(!is_local(node, "198.51.100.20"));
}

#[test]
fn a_restart_cannot_move_the_socket_by_which_rules_are_marked() {
    let (rack, _router) = routed_rack();
    let vipd = serve(&rack, &config("", ""));
    let path = rack.node.path("vipd.toml");
    let moved = std::fs::read_to_string(&path)
        .unwrap()
        .replace(".sock", ".moved");
    std::fs::write(path, moved).unwrap();
    let refusal = vipd.try_ctl("restart").into_result().unwrap_err();
    assert!(refusal.contains("api.socket has changed"), "{refusal}");
}

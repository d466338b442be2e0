//! The packets and connections that hand-off could easily get wrong.

use std::io::ErrorKind;
use std::net::UdpSocket;

use lab::{Host, Vipd, consistently, eventually, eventually_eq};
use serde_json::Value;

use super::site::{OVER_IPV4, OVER_IPV6, SHORT_GRACE, Site, VIP, addresses, await_alive};
use crate::echo::{Client, PORT, Server, assert_all_work, exchange, open_many};
use crate::rack::QUIET;

/// Such a connection's segments are too large for the tunnel, and have no tracking entry.
fn connections_older_than_the_rules_are_found(handoff: &str) {
    let site = Site::new();
    let _servers = site.servers();
    let vipds = [0, 1, 2].map(|node| site.vipd(node, ""));
    site.await_paths(&[0, 1, 2]);
    site.steer_to(0);
    let mut clients = open_many(&site.client, &VIP, 5);
    assert!(clients[0].segment_size() > 1440);
    clients.extend(open_many(&site.nodes[0], &VIP, 2));

    for (node, vipd) in vipds.iter().enumerate() {
        vipd.rewrite_config(&Site::config(node, handoff));
        vipd.ctl("reload");
    }
    vipds.iter().for_each(|vipd| await_alive(vipd, 3));
    site.steer_to(1);
    assert_all_work(&mut clients);
    site.steer_to(0);
    assert_all_work(&mut clients);
}

#[test]
fn connections_older_than_the_rules_are_found_over_ipv4() {
    connections_older_than_the_rules_are_found(OVER_IPV4);
}

#[test]
fn connections_older_than_the_rules_are_found_over_ipv6() {
    connections_older_than_the_rules_are_found(OVER_IPV6);
}

#[test]
fn a_listener_bound_to_the_vip_is_not_taken_for_the_owner_even_without_tracking_entries() {
    let site = Site::new();
    let bind = |node| VIP.map(|vip| Server::bound(node, vip, PORT));
    let _servers = site.nodes.each_ref().map(bind);
    let _vipds = site.cluster(OVER_IPV4);
    let mut clients = open_many(&site.client, &VIP, 20);
    clients.extend(open_many(&site.nodes[0], &VIP, 2));
    for node in 0..3 {
        site.nodes
            .iter()
            .for_each(|node| drop(node.run("conntrack --flush")));
        site.steer_to(node);
        assert_all_work(&mut clients);
    }
}

#[test]
fn a_connection_that_nobody_owns_is_reset_after_one_round() {
    let site = Site::new();
    let _servers = site.servers();
    let vipds = [0, 1].map(|node| site.vipd(node, &format!("{OVER_IPV4}\n{SHORT_GRACE}")));
    site.await_paths(&[0, 1]);
    await_alive(&vipds[0], 2);
    // The third is a member whose vipd has not started, so nobody asks it.
    for vip in VIP {
        site.nodes[2].run(&format!("ip address add {vip} dev lo"));
    }
    site.steer_to(2);
    let mut clients = open_many(&site.client, &VIP, 5);
    site.steer_to(0);
    exchange(&mut clients);
    assert!(
        clients
            .iter()
            .all(|c| c.failure == Some(ErrorKind::ConnectionReset))
    );
    assert!((10..=site.counter(0, "passed")).contains(&site.counter(0, "unowned")));
    assert_eq!(site.counter(1, "passed"), 0);
}

#[test]
fn packet_too_big_reaches_the_owner() {
    let site = Site::new();
    let _servers = site.servers();
    let _vipds = site.cluster(OVER_IPV4);
    site.steer_to(0);
    let mut clients = open_many(&site.client, &VIP, 1);
    site.steer_to(1);
    site.tor
        .run("ip route add 10.0.9.2 dev client mtu lock 1300");
    site.tor
        .run("ip route add 2001:db8:9::2 dev client mtu lock 1300");
    assert_all_work(&mut clients);
    for client in ["10.0.9.2", "2001:db8:9::2"] {
        let route = site.nodes[0].run(&format!("ip route get {client}"));
        assert!(route.contains("mtu 1300"), "{route}");
    }
}

#[test]
fn connections_that_another_table_forwards_are_handed_off() {
    let site = Site::new();
    let _backend = Server::start(&site.client);
    for node in &site.nodes {
        node.forward();
        node.write(
            "proxy.nft",
            "table ip proxy {
                chain in { type nat hook prerouting priority dstnat
                    ip daddr 198.51.100.10 tcp dport 7000 dnat to 10.0.9.2; }
                chain out { type nat hook postrouting priority srcnat; ct status dnat masquerade; }
            }",
        );
        node.run("nft --file proxy.nft");
    }
    let _vipds = site.cluster(OVER_IPV4);
    let mut clients = open_many(&site.client, &VIP[..1], 30);
    for node in 0..3 {
        site.steer_to(node);
        assert_all_work(&mut clients);
    }
}

#[test]
fn tunnel_packets_from_a_stranger_are_dropped() {
    let site = Site::new();
    let _vipds = site.cluster(OVER_IPV4);
    let stranger = site.client.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    // A VXLAN header with the tunnel's network ID, and an empty frame.
    let packet = [&[8, 0, 0, 0, 0, 0, 118, 0][..], &[0; 60]].concat();
    stranger.send_to(&packet, "10.0.0.2:4797").unwrap();
    eventually_eq("the count of refusals", || site.counter(0, "refused"), 1);
}

#[test]
fn the_tunnel_lets_nothing_reach_the_node_itself_with_or_without_its_rules() {
    let site = Site::new();
    let node = &site.nodes[0];
    let ipv4_only = Site::config(0, OVER_IPV4).replace(", \"2001:db8:f::10/128\"", "");
    assert!(!ipv4_only.contains(VIP[1]));
    let mut vipd = Vipd::start(node, &ipv4_only);
    await_alive(&vipd, 1);
    let service = node.enter(|| UdpSocket::bind("[::]:5555")).unwrap();
    service.set_nonblocking(true).unwrap();
    // The second node has no vipd, and uses a device of its own to send into the tunnel.
    let member = &site.nodes[1];
    member.run("ip link add inner type vxlan id 118 dstport 4797 remote 10.0.0.2");
    member.run("ip link set inner up");
    for address in ["10.0.0.2", "2001:db8:0::2"] {
        member.run(&format!(
            "ip neighbor add {address} lladdr 02:76:0a:00:00:02 dev inner"
        ));
    }
    member.run("ip route add 2001:db8:0::2 dev inner");
    member.run("ip route add 10.0.0.2 dev inner table 7");
    member.run("ip rule add ipproto udp dport 5555 table 7");
    let sender = member.enter(|| UdpSocket::bind("[::]:0")).unwrap();
    let gets_in = || {
        ["[::ffff:10.0.0.2]:5555", "[2001:db8:0::2]:5555"].map(|to| {
            sender.send_to(b"x", to).unwrap();
            service.recv(&mut [0; 8]).is_ok()
        })
    };
    consistently("nothing gets in", QUIET, gets_in, |it| *it == [false; 2]);
    crate::host::assert_can_be_loaded_again(node);

    vipd.process().kill();
    node.run("nft flush ruleset");
    consistently("nothing gets in", QUIET, gets_in, |it| *it == [false; 2]);
    // This shows that the packets would arrive.
    let device = node.run("ip -brief link show type vxlan");
    node.run(&format!(
        "tc qdisc delete dev {} ingress",
        device.split(' ').next().unwrap()
    ));
    eventually_eq("what gets in without the filter", gets_in, [true; 2]);
}

#[test]
fn rules_and_tunnel_come_back_and_leave_nothing_when_handoff_is_turned_off() {
    let site = Site::new();
    let _servers = site.servers();
    let vipds = site.cluster(OVER_IPV4);
    let node = &site.nodes[0];
    site.steer_to(1);
    let mut clients = open_many(&site.client, &VIP, 3);

    let tunnel = || node.run("ip -brief link show type vxlan");
    let rules = || node.run("nft --stateless list ruleset");
    let device = tunnel().split(' ').next().unwrap().to_owned();
    node.run(&format!("ip link delete {device}"));
    eventually("the tunnel is back", tunnel, |link| link.contains(",UP"));
    node.run("nft flush ruleset");
    eventually("the rules are back", rules, |all| all.contains(&device));
    await_alive(&vipds[0], 3);
    site.steer_to(0);
    assert_all_work(&mut clients);

    vipds[0].rewrite_config(&Site::config(0, ""));
    vipds[0].ctl("reload");
    eventually_eq("what is left", || rules() + &tunnel(), "");
    await_alive(&vipds[1], 2);
    assert_eq!(Client::open(&site.client, VIP[0]).server, "node0");
}

#[test]
fn members_hear_of_a_verdict_that_changes_no_chain() {
    let site = Site::new();
    let vipds = ready_cluster(&site, "");
    let rules = || {
        let all = site.nodes[0].run("nft --handle list ruleset");
        let answering = all.lines().filter(|line| line.contains("udp sport set"));
        Vec::from_iter(answering.map(str::to_owned))
    };
    let is_serving = || vipds[1].json::<Value>("status")["handoff_members"][0]["serving"].as_bool();
    eventually_eq("the first node serving", is_serving, Some(true));
    let before = rules();
    assert_eq!(before.len(), 2, "{before:?}");

    set_ready(&vipds[0], "down");
    eventually_eq("the first node serving", is_serving, Some(false));
    assert_eq!(rules(), before);
}

#[test]
fn a_port_that_is_taken_is_named_and_the_vip_is_still_served() {
    let site = Site::new();
    let squatter = site.nodes[0].enter(|| UdpSocket::bind("0.0.0.0:4797"));
    let mut vipd = site.vipd(0, OVER_IPV4);
    vipd.process().await_log("UDP port 4797 is taken");
    site.await_paths(&[0]);
    drop(squatter);
    await_alive(&vipd, 1);
}

const READY: &str = "[[vip.probe]]\npush = 'ready'\ntimeout = '10m'";

/// Starts all three with a probe that passes until [`set_ready`] says otherwise.
fn ready_cluster(site: &Site, vip_keys: &str) -> [Vipd; 3] {
    let rest = format!("{vip_keys}\n{READY}\n{OVER_IPV4}");
    let vipds = [0, 1, 2].map(|node| site.vipd(node, &rest));
    vipds.iter().for_each(|vipd| set_ready(vipd, "up"));
    site.await_paths(&[0, 1, 2]);
    vipds.iter().for_each(|vipd| await_alive(vipd, 3));
    vipds
}

fn set_ready(vipd: &Vipd, verdict: &str) {
    vipd.ctl(&format!("verdict ready {verdict} --ttl 1h"));
}

#[track_caller]
fn await_own_clients_leave(node: &Host) {
    let servers = || VIP.map(|vip| Client::open(node, vip).server);
    eventually("other members serve them", servers, |servers| {
        servers.iter().all(|server| server != node.name())
    });
}

#[test]
fn a_service_that_is_shutting_down_keeps_its_connections_and_gets_no_new_ones() {
    let site = Site::new();
    let _servers = site.servers();
    let vipds = ready_cluster(&site, "");
    let mut clients = open_many(&site.client, &VIP, 30);
    clients.extend(open_many(&site.nodes[0], &VIP, 2));

    set_ready(&vipds[0], "down");
    site.await_paths(&[1, 2]);
    await_own_clients_leave(&site.nodes[0]);
    assert_all_work(&mut clients);
}

#[test]
fn a_drained_nodes_new_connections_go_to_the_best_rank_for_their_vip() {
    let site = Site::new();
    let _servers = site.servers();
    let other = "[[vip]]\nname = 'other'\naddresses = '198.51.100.20'";
    let vipds = [(0, ""), (1, "standby = true"), (2, "")].map(|(node, keys)| {
        let rest = format!("{keys}\nwhen-down = 'last-resort'\n{READY}\n{other}\n{OVER_IPV4}");
        site.vipd(node, &rest)
    });
    vipds.iter().for_each(|vipd| set_ready(vipd, "up"));
    vipds.iter().for_each(|vipd| await_alive(vipd, 3));
    site.await_paths(&[0, 2]);
    let own = || VIP.map(|vip| Client::open(&site.nodes[0], vip));
    let _keeps_it_lingering = own();
    vipds[0].ctl("drain");

    let servers = || own().map(|client| client.server);
    eventually_eq("the primary serves", servers, ["node2"; 2]);
    set_ready(&vipds[2], "down");
    eventually_eq("the standby serves", servers, ["node1"; 2]);
    set_ready(&vipds[1], "down");
    eventually_eq("the better last resort serves", servers, ["node2"; 2]);
    vipds[1].ctl("drain");
    vipds[2].ctl("drain");
    eventually_eq("nobody else will", servers, ["node0"; 2]);
}

#[test]
fn a_member_that_cannot_serve_a_vip_takes_none_of_its_connections() {
    let site = Site::new();
    let _backend = Server::start(&site.client);
    site.nodes[0].forward();
    site.nodes[2].forward();
    let balance = "balance = [{ port = 7000, backends = ['10.0.9.2', '2001:db8:9::2'] }]";
    let vipds = [0, 1, 2].map(|node| site.vipd(node, &format!("{balance}\n{OVER_IPV4}")));
    vipds.iter().for_each(|vipd| await_alive(vipd, 3));
    site.await_paths(&[0, 2]);
    site.steer_to(0);
    let _keeps_it_lingering = open_many(&site.client, &VIP, 1);
    vipds[0].ctl("drain");

    let through_the_third = addresses(2, 2).map(|address| lab::ip(&address));
    for host in [&site.nodes[0], &site.client] {
        let sources = || VIP.map(|vip| Client::open(host, vip).seen_as);
        eventually_eq("the node that forwards", sources, through_the_third);
    }
}

#[test]
fn a_last_resort_serves_its_own_clients_only_when_no_member_is_healthy() {
    let site = Site::new();
    let _servers = site.servers();
    let vipds = ready_cluster(&site, "when-down = 'last-resort'");
    set_ready(&vipds[0], "down");
    await_own_clients_leave(&site.nodes[0]);

    vipds.iter().for_each(|vipd| set_ready(vipd, "down"));
    let servers = || VIP.map(|vip| Client::open(&site.nodes[0], vip).server);
    eventually_eq("who serves them", servers, ["node0"; 2]);
    assert_all_work(&mut open_many(&site.client, &VIP, 5));
}

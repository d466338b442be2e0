//! Peers and advertisements.

use lab::pools::Cluster;
use lab::{Kind, Neighbor, Router, RouterConfig, eventually_eq};
use serde_json::json;

use super::Pod::Ready;
use super::{A, ADDRESSES, B, NODE_AS, Rack, TOR, TOR_AS};

/// Each of its paths, as the prefix, the preference and the communities.
fn table(router: &Router) -> Vec<String> {
    let describe = |route: lab::Route| {
        let communities = Vec::from_iter(route.communities).join(" ");
        format!(
            "{} {} {communities}",
            route.prefix,
            route.local_pref.unwrap_or(0)
        )
    };
    router.routes().into_iter().map(describe).collect()
}

#[test]
fn each_peer_gets_what_the_advertisements_for_it_say() {
    let rack = Rack::new(Cluster::shared());
    let (cluster, host) = (&rack.cluster, rack.cluster.lab.host("reflector"));
    rack.switch.attach(host.port("eth0", &["192.0.2.2/24"]));
    let neighbor = Neighbor::new(ADDRESSES[A][0], NODE_AS)
        .passive()
        .password("sesame")
        .bfd();
    let reflector = RouterConfig::new(NODE_AS, "192.0.2.2")
        .neighbor(neighbor)
        .start(Kind::Bird, &host);
    rack.patch_node(A, json!({ "metadata": { "labels": { "edge": "yes" } } }));
    let edge = json!([{ "matchLabels": { "edge": "yes" } }]);
    cluster.add(
        "BFDProfile",
        "slow",
        json!({ "receiveInterval": 500, "transmitInterval": 600, "detectMultiplier": 20 }),
    );
    cluster.add(
        "BGPPeer",
        "reflector",
        json!({
            "myASN": NODE_AS, "peerASN": NODE_AS, "peerAddress": "192.0.2.2", "nodeSelectors": edge,
            "passwordSecret": { "name": "key" }, "bfdProfile": "slow",
        }),
    );
    cluster.patch(
        "BGPAdvertisement",
        "all",
        json!({ "spec": { "communities": ["1:1"], "nodeSelectors": edge } }),
    );
    cluster.add(
        "BGPAdvertisement",
        "gold",
        json!({
            "peers": ["reflector", "absent"], "localPref": 300, "communities": ["large:1:2:3"],
            "serviceSelectors": [{ "matchLabels": { "tier": "gold" } }],
        }),
    );
    rack.add_service("plain", &["NET4.1"], json!({}));
    rack.add_service(
        "gold",
        &["NET4.2"],
        json!({ "metadata": { "labels": { "tier": "gold" } } }),
    );
    for slice in ["plain-ipv4", "gold-ipv4"] {
        rack.set_pods(slice, &[(B, Ready)]);
    }
    let _agents = rack.agents("");
    let await_table = |router, lines: &[&str]| {
        let lines = Vec::from_iter(lines.iter().map(|it| cluster.expand(it)));
        eventually_eq("the table", || table(router), lines);
    };
    await_table(&rack.router, &["NET4.1/32 100 1:1", "NET4.2/32 100 1:1"]);
    rack.await_explanation(B, "plain", "no BGPAdvertisement");
    rack.await_explanation(B, "gold", "peers that this node does not have");
    rack.await_report(A, &["there is no Secret key"]);

    let secret =
        json!({ "type": "kubernetes.io/basic-auth", "stringData": { "password": "sesame\n" } });
    cluster.create("Secret", "key", secret);
    await_table(
        &reflector,
        &["NET4.1/32 100 1:1", "NET4.2/32 300 1:1 1:2:3"],
    );
    reflector.await_bfd(&[ADDRESSES[A][0]]);
    assert_eq!(
        rack.await_report(A, &["2/2", r#""bfd":"up""#])["problems"],
        json!([])
    );
    let columns = cluster.kubectl(&format!("get bgpnodes {}", rack.nodes[A].name));
    assert!(
        columns.contains("SESSIONS") && columns.contains(" 2/2 "),
        "{columns}"
    );

    cluster.patch(
        "BGPAdvertisement",
        "all",
        json!({ "spec": { "aggregationLength": 28 } }),
    );
    await_table(&rack.router, &["NET4.0/28 100 1:1"]);
    await_table(&reflector, &["NET4.0/28 100 1:1", "NET4.2/32 300 1:2:3"]);
    rack.await_explanation(A, "plain", "no route of its own");
    cluster.delete("Service", "gold");
    await_table(&reflector, &["NET4.0/28 100 1:1"]);
    rack.set_pods("plain-ipv4", &[]);
    await_table(&rack.router, &[]);

    cluster.delete("BGPPeer", "reflector");
    reflector.await_sessions(&[]);
    rack.assert_no_session_was_reset();
}

#[test]
fn a_peer_of_vipds_file_is_used_and_what_vipd_refuses_costs_nothing_else() {
    let cluster = Cluster::shared();
    let file = cluster.expand(&format!(
        "peer = [{{ name = 'uplink', address = 'default-gateway', asn = {TOR_AS}, local-asn = {NODE_AS} }}]
         vip = [{{ name = 'api', addresses = ['NET4.3'] }}]"
    ));
    let rack = Rack::bare(cluster, &file);
    let cluster = &rack.cluster;
    cluster.add(
        "BGPPeer",
        "tor",
        json!({ "myASN": NODE_AS, "peerASN": TOR_AS, "peerAddress": TOR }),
    );
    // vipd takes no peer at the address of a VIP.
    cluster.add(
        "BGPPeer",
        "odd",
        json!({ "myASN": NODE_AS, "peerASN": TOR_AS, "peerAddress": "NET4.3" }),
    );
    cluster.add(
        "BGPAdvertisement",
        "all",
        json!({ "peers": ["tor", "odd"] }),
    );
    let add = |name: &str, address| {
        rack.add_service(name, &[address], json!({}));
        rack.set_pods(&format!("{name}-ipv4"), &[(A, Ready)]);
    };
    for (name, address) in [
        ("one", "NET4.1"),
        ("two", "NET4.2"),
        ("clash", "NET4.3"),
        ("foreign", "203.0.113.9"),
    ] {
        add(name, address);
    }
    let _agent = rack.agent(A, "");
    for address in ["NET4.1", "NET4.2"] {
        rack.await_paths(address, &[A]);
    }
    rack.await_explanation(A, "clash", "which vipd refuses");
    rack.await_explanation(A, "foreign", "which is in no pool");
    rack.await_paths("203.0.113.9", &[]);
    rack.await_report(
        A,
        &[
            "BGPPeer odd has no session",
            "vipd refuses",
            "uplink",
            "1/1",
        ],
    );

    cluster.set_addresses("clash", &["NET4.4"]);
    cluster.set_addresses("two", &["NET4.3"]);
    rack.await_paths("NET4.4", &[A]);
    rack.await_paths("NET4.2", &[]);
    rack.await_explanation(A, "two", "which vipd refuses");
    rack.assert_no_session_was_reset();
}

#[test]
fn a_mistake_in_a_pool_or_a_bfd_profile_withdraws_nothing() {
    let rack = Rack::new(Cluster::shared());
    let cluster = &rack.cluster;
    let edit = |kind, name, spec| cluster.patch(kind, name, json!({ "spec": spec }));
    edit(
        "BGPAdvertisement",
        "all",
        json!({ "ipAddressPools": ["pool"] }),
    );
    cluster.add("BFDProfile", "wrong", json!({ "detectMultiplier": 1 }));
    let peer = json!({ "myASN": NODE_AS, "peerASN": TOR_AS, "peerAddress": "192.0.2.2", "bfdProfile": "wrong" });
    cluster.add("BGPPeer", "absent", peer);
    rack.add_service("web", &[], json!({}));
    rack.set_pods("web-ipv4", &[(A, Ready)]);
    let (controller, _agent) = (cluster.run("controller", ""), rack.agent(A, ""));
    rack.await_paths("NET4.0", &[A]);
    rack.await_report(A, &["1/2", r#""bfd":"#]);

    edit(
        "IPAddressPool",
        "pool",
        json!({ "addresses": ["NET4.O/24"] }),
    );
    controller.await_log("although no pool has that address");
    // Only a route that is announced after the mistake can have this community.
    edit("BGPAdvertisement", "all", json!({ "communities": ["1:1"] }));
    let lines = [cluster.expand("NET4.0/32 100 1:1")];
    eventually_eq("the table", || table(&rack.router), lines);
}

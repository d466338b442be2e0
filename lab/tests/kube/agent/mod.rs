//! `vipd-kube agent` with real vipds, as BIRD sees it.
//!
//! No kubelet runs here, so the tests write the EndpointSlices, and the addresses too unless they
//! start the controller.

mod advertising;
mod endpoints;
mod kube_proxy;
mod mistakes;
mod outages;
mod traffic;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use lab::pools::Cluster;
use lab::{Host, Kind, Neighbor, Process, Route, Router, RouterConfig, Vipd, eventually, ip};
use serde_json::{Value, json};

const TOR: &str = "192.0.2.1";
const TOR_AS: u32 = 64500;
const NODE_AS: u32 = 64512;
/// Each node's IPv4 and IPv6 address.
const ADDRESSES: [[&str; 2]; 2] = [
    ["192.0.2.11", "2001:db8::11"],
    ["192.0.2.12", "2001:db8::12"],
];
const A: usize = 0;
const B: usize = 1;
/// The file's AS differs from the peers' `myASN`, as in the shipped manifests.
const VIPD_CONFIG: &str = "asn = 65534
    api = { allow-vips = true, allow-peers = true }
    host = { manage = true }\n";

/// Two nodes on a router's subnet, and a client behind the router.
struct Rack {
    nodes: [Node; 2],
    router: Router,
    client: Host,
    switch: lab::Switch,
    cluster: Cluster,
}

struct Node {
    name: String,
    host: Host,
    vipd: Vipd,
}

#[derive(Clone, Copy)]
enum Pod {
    Ready,
    Unready,
    /// It still serves.
    Terminating,
}

impl Rack {
    /// With a pool, a peer and an advertisement for everything, and no agent yet.
    fn new(cluster: Cluster) -> Self {
        let rack = Self::bare(cluster, "");
        let peer = json!({ "myASN": NODE_AS, "peerASN": TOR_AS, "peerAddress": TOR, "dualStackAddressFamily": true });
        rack.cluster.add("BGPPeer", "tor", peer);
        rack.cluster.add("BGPAdvertisement", "all", json!({}));
        rack
    }

    /// With only a pool, and with `more` in each vipd's file.
    fn bare(cluster: Cluster, more: &str) -> Self {
        let lab = &cluster.lab;
        let (switch, tor, client) = (lab.switch("switch"), lab.host("tor"), lab.host("client"));
        switch.attach(tor.port("eth0", &["192.0.2.1/24", "2001:db8::1/64"]));
        lab::link(
            tor.port("eth1", &["203.0.113.1/24"]),
            client.port("eth0", &["203.0.113.2/24"]),
        );
        client.run("ip route add default via 203.0.113.1");
        tor.forward();
        let neighbors =
            ADDRESSES.map(|[ipv4, _]| Neighbor::new(ipv4, NODE_AS).dual_stack().passive());
        let router = neighbors
            .into_iter()
            .fold(RouterConfig::new(TOR_AS, TOR), RouterConfig::neighbor);
        let router = router.start(Kind::Bird, &tor);
        let nodes = [(A, "a"), (B, "b")].map(|(index, name)| {
            let (host, [ipv4, ipv6]) = (lab.host(name), ADDRESSES[index]);
            switch.attach(host.port("eth0", &[&format!("{ipv4}/24"), &format!("{ipv6}/64")]));
            host.run(&format!("ip route add default via {TOR}"));
            host.forward();
            Node {
                name: cluster.add_node(name, &ADDRESSES[index]),
                vipd: Vipd::start(&host, &format!("{VIPD_CONFIG}{more}")),
                host,
            }
        });
        cluster.add(
            "IPAddressPool",
            "pool",
            json!({ "addresses": ["NET4.0/24", "NET6::/64"] }),
        );
        Self {
            nodes,
            router,
            client,
            switch,
            cluster,
        }
    }

    fn agent(&self, node: usize, flags: &str) -> Process {
        let Node { name, vipd, .. } = &self.nodes[node];
        let socket = vipd.socket();
        let flags = format!(
            "--node {name} --vipd-socket {} --kube-proxy off {flags}",
            socket.display()
        );
        self.cluster.run("agent", &flags)
    }

    fn agents(&self, flags: &str) -> [Process; 2] {
        [A, B].map(|node| self.agent(node, flags))
    }

    /// Adds a Service that has these addresses, and an empty slice for each family.
    fn add_service(&self, name: &str, addresses: &[&str], object: Value) {
        self.cluster.add_service(name, object);
        self.cluster.set_addresses(name, addresses);
        for family in ["IPv4", "IPv6"] {
            let labels = json!({ "kubernetes.io/service-name": name });
            let slice = json!({ "metadata": { "labels": labels }, "addressType": family, "ports": [{ "port": 80 }] });
            (self.cluster).create(
                "EndpointSlice",
                &format!("{name}-{}", family.to_lowercase()),
                slice,
            );
        }
    }

    /// Replaces the endpoints of a slice such as `web-ipv4`.
    fn set_pods(&self, slice: &str, pods: &[(usize, Pod)]) {
        let endpoint = |(number, &(node, pod)): (u8, &(usize, Pod))| {
            let start = if slice.ends_with("ipv6") {
                "fd00:244::"
            } else {
                "10.244.0."
            };
            let conditions = match pod {
                Pod::Ready => json!({ "ready": true }),
                Pod::Unready => json!({ "ready": false, "serving": false }),
                Pod::Terminating => json!({ "ready": false, "serving": true, "terminating": true }),
            };
            json!({ "addresses": [format!("{start}{number}")], "nodeName": self.nodes[node].name, "conditions": conditions })
        };
        let endpoints = Vec::from_iter((1..).zip(pods).map(endpoint));
        self.cluster
            .patch("EndpointSlice", slice, json!({ "endpoints": endpoints }));
    }

    /// Takes a merge patch of the Node, or of its status.
    fn patch_node(&self, node: usize, patch: Value) {
        let part = if patch["status"].is_null() {
            ""
        } else {
            "/status"
        };
        (self.cluster).call(
            &format!("PATCH api/v1/nodes/{}{part}", self.nodes[node].name),
            patch,
        );
    }

    /// `text` is a prefix, or an address for its host route.
    fn prefix(&self, text: &str) -> String {
        match self.cluster.expand(text) {
            prefix if prefix.contains('/') => prefix,
            address if address.contains(':') => address + "/128",
            address => address + "/32",
        }
    }

    fn socket_address(&self, address: &str, port: u16) -> SocketAddr {
        SocketAddr::new(ip(&self.cluster.expand(address)), port)
    }

    /// Waits until the router has a path to `prefix` from these nodes and no others.
    #[track_caller]
    fn await_paths(&self, prefix: &str, nodes: &[usize]) -> Vec<Route> {
        let (prefix, peers) = (
            self.prefix(prefix),
            nodes.iter().map(|&node| ip(ADDRESSES[node][0])),
        );
        let peers = BTreeSet::from_iter(peers);
        let are_theirs =
            |paths: &Vec<Route>| BTreeSet::from_iter(paths.iter().map(|it| it.peer)) == peers;
        eventually(
            &format!("{peers:?} announce {prefix}"),
            || self.router.paths(&prefix),
            are_theirs,
        )
    }

    /// Waits until `vipctl explain` has these words for a Service, or for an address.
    #[track_caller]
    fn await_explanation(&self, node: usize, subject: &str, words: &str) {
        let subject = match subject.starts_with("NET") {
            true => self.cluster.expand(subject),
            false => format!("{}/{subject}", self.cluster.name),
        };
        let explain = || {
            self.nodes[node]
                .vipd
                .try_ctl(&format!("explain {subject}"))
                .stdout
        };
        eventually(&format!("the explanation says {words:?}"), explain, |it| {
            it.contains(words)
        });
    }

    /// Waits until the status of a node's BGPNode has these words, and returns it.
    #[track_caller]
    fn await_report(&self, node: usize, words: &[&str]) -> Value {
        let path = format!(
            "GET apis/vipd.io/v1beta1/bgpnodes/{}",
            self.nodes[node].name
        );
        let status = || {
            self.cluster
                .try_call(&path, Value::Null)
                .unwrap_or_default()["status"]
                .take()
        };
        let has_words = |status: &Value| words.iter().all(|it| status.to_string().contains(it));
        eventually(&format!("the BGPNode says {words:?}"), status, has_words)
    }

    #[track_caller]
    fn assert_no_session_was_reset(&self) {
        for node in &self.nodes {
            let counts = Vec::from_iter(node.vipd.peers().iter().map(|it| it.times_established));
            assert_eq!(counts, [1], "the sessions of {}", node.name);
        }
    }
}

fn local() -> Value {
    json!({ "spec": { "externalTrafficPolicy": "Local" } })
}

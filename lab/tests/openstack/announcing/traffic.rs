//! Real packets, from a client to a Service's node ports.
//!
//! ```text
//! client -- BIRD -- vipd's gateway -- the cloud's gateway -- OVN -- servers a and b
//! ```

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use lab::cloud::{Api, Cloud, Cluster, Gateway, Server};
use lab::{
    Flow, Host, PATIENCE, Responder, Transport, eventually_eq, eventually_ok, eventually_within,
    ip, link,
};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use super::await_routes;

const CLIENT: &str = "198.19.1.2";
/// The client's other address, which is outside the source ranges.
const OUTSIDER: &str = "198.19.1.200";
const WEB_PORT: u16 = 80;
/// Kubernetes gives out node ports this low only when asked.
const WEB_NODE_PORT: u16 = 30071;
/// Also the node port: Open vSwitch's userspace datapath does not translate SCTP's ports.
const SCTP_PORT: u16 = 30074;
const CONFIG: &str = "lb-provider = ovn\nmanage-security-groups = true\n\
                      monitor-delay = 3s\nmonitor-timeout = 2s\nmonitor-max-retries-down = 2";

#[test]
fn a_client_reaches_the_node_ports_by_the_announced_route_while_a_member_lives() {
    let cluster = Cluster::new(Cloud::shared());
    let mut gateway = Gateway::start(&cluster.lab, "");
    let client = connect_client(&cluster, &mut gateway);
    let servers = ["a", "b"].map(|name| cluster.plug(name));
    for server in &servers {
        cluster.add_node(server.host.name(), &server.id, &[&server.address]);
    }
    let responders = servers.each_ref().map(serve);
    let tor = gateway.router.host();
    assert!(tor.try_run("ip route get 203.0.113.9").is_err());

    add_services(&cluster);
    let flags = "--poll-interval 5s --withdrawal-delay 2s";
    let _program = cluster.run(&cluster.config(CONFIG), Some(&gateway), flags);
    let is_served = |name| cluster.service(name)["status"]["loadBalancer"]["ingress"].is_array();
    eventually_within(
        5 * PATIENCE,
        "both are served",
        || ["web", "signal"].map(is_served),
        |it| *it == [true; 2],
    );
    let [web, signal] = &["web", "signal"].map(|name| cluster.await_address(name));
    await_routes(&gateway, &[web, signal]);
    await_answers(&client, web, &["a", "b"]);
    let ask = || client.ask(Transport::Sctp, SocketAddr::new(ip(signal), SCTP_PORT));
    assert_eq!(eventually_ok("SCTP is answered", ask).client, ip(CLIENT));
    assert!(connects(&client, CLIENT, web, PATIENCE));
    assert!(!connects(&client, OUTSIDER, web, Duration::from_secs(2)));

    // Nothing monitors the SCTP Service, so its route stays.
    drop(responders);
    await_routes(&gateway, &[signal]);
    let _responders = serve(&servers[1]);
    await_routes(&gateway, &[web, signal]);
    await_answers(&client, web, &["b"]);

    for name in ["web", "signal"] {
        cluster.delete_service(name);
    }
    await_routes(&gateway, &[]);
    for name in ["web", "signal"] {
        eventually_within(
            5 * PATIENCE,
            "the Service is gone",
            || cluster.service(name),
            Value::is_null,
        );
    }
    let port = cluster.get(Api::Neutron, &format!("ports/{}", servers[0].port_id));
    assert_eq!(port["port"]["security_groups"].as_array().unwrap().len(), 1);
}

/// Every hop has a route to the floating IPs and back, except the router, which has to learn it.
fn connect_client(cluster: &Cluster, gateway: &mut Gateway) -> Host {
    let (client, cloud) = (cluster.lab.host("client"), &cluster.host);
    let (tor, node) = (gateway.router.host(), gateway.vipd.process().host());
    let addresses = [CLIENT, OUTSIDER].map(|address| format!("{address}/24"));
    link(
        client.port("eth0", &[&addresses[0], &addresses[1]]),
        tor.port("eth1", &["198.19.1.1/24"]),
    );
    link(
        node.port("eth1", &["198.19.2.1/30"]),
        cloud.port(&cluster.name, &["198.19.2.2/30"]),
    );
    tor.forward();
    node.forward();
    client.run("ip route add default via 198.19.1.1");
    node.run("ip route add 198.19.1.0/24 via 198.18.0.1");
    node.run("ip route add 203.0.113.0/24 via 198.19.2.2");
    cloud.run("ip route replace 198.19.1.0/24 via 198.19.2.1");
    client
}

fn serve(server: &Server<'_>) -> Vec<Responder> {
    let start = |port| Responder::start(&server.host, server.host.name(), &[&server.address], port);
    [WEB_NODE_PORT, SCTP_PORT].map(start).into()
}

fn add_services(cluster: &Cluster) {
    let ports = ["TCP", "UDP"].map(|protocol| {
        let name = protocol.to_lowercase();
        json!({ "name": name, "protocol": protocol, "port": WEB_PORT, "nodePort": WEB_NODE_PORT })
    });
    let monitored = json!({ "loadbalancer.openstack.org/enable-health-monitor": "true" });
    let spec = json!({ "ports": ports, "loadBalancerSourceRanges": ["198.19.1.0/25"] });
    cluster.add_service("web", monitored, spec);
    let port = json!({ "protocol": "SCTP", "port": SCTP_PORT, "nodePort": SCTP_PORT });
    cluster.add_service("signal", json!({}), json!({ "ports": [port] }));
}

/// Waits until, over each transport, a round of new flows is all answered, and by exactly `names`.
fn await_answers(client: &Host, address: &str, names: &[&str]) {
    let target = SocketAddr::new(ip(address), WEB_PORT);
    for transport in [Transport::Tcp, Transport::Udp, Transport::Http] {
        let round = || {
            let answers = (0..12).map(|_| Flow::connect(client, transport, target)?.ask());
            let servers = answers.map(|answer| answer.map(|answer| answer.server));
            servers
                .collect::<Result<BTreeSet<_>, _>>()
                .map_err(|error| error.kind())
        };
        let expected = names.iter().map(|&name| name.to_owned()).collect();
        eventually_eq(&format!("who answers {transport:?}"), round, Ok(expected));
    }
}

fn connects(client: &Host, source: &str, address: &str, patience: Duration) -> bool {
    let socket = client
        .enter(|| Socket::new(Domain::IPV4, Type::STREAM, None))
        .unwrap();
    socket.bind(&SocketAddr::new(ip(source), 0).into()).unwrap();
    let target = SocketAddr::new(ip(address), WEB_PORT);
    socket.connect_timeout(&target.into(), patience).is_ok()
}

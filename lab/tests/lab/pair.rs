//! Two nodes that serve the VIPs, each on its own link to a router that spreads a client over them.

use std::io;

use lab::{Client, Host, Kind, Lab, Mood, Router, Service, Vipd, eventually_eq, ip, link, net};

use crate::rack::*;

const ADDRESSES: [&str; 2] = ["10.0.1.2", "10.0.2.2"];

pub(crate) struct Pair {
    pub(crate) client: Host,
    pub(crate) nodes: [Node; 2],
    tor: Host,
    _router: Router,
}

pub(crate) struct Node {
    pub(crate) host: Host,
    pub(crate) vipd: Vipd,
    pub(crate) service: Option<Service>,
}

impl Pair {
    /// Returns when the router uses both nodes. `settings` continue their `[[peer]]`.
    pub(crate) fn start(kind: Kind, settings: &str) -> Self {
        let lab = Lab::new();
        let leaf = lab.host("tor");
        leaf.forward();
        let attach = |name: &str, subnet: u8| {
            let host = lab.host(name);
            link(
                leaf.port(name, &[&format!("10.0.{subnet}.1/24")]),
                host.port("eth0", &[&format!("10.0.{subnet}.2/24")]),
            );
            host.run(&format!("ip route add default via 10.0.{subnet}.1"));
            host
        };
        let client = attach("client", 0);
        let hosts = [
            (attach("one", 1), "10.0.1.1"),
            (attach("two", 2), "10.0.2.1"),
        ];
        let neighbors = tor()
            .neighbor(node(ADDRESSES[0]))
            .neighbor(node(ADDRESSES[1]));
        let router = neighbors.start(kind, &leaf);
        let nodes = hosts.map(|(host, gateway)| {
            let service = Some(Service::start(&host, Mood::Well));
            // Long enough for a router on a loaded machine to act on a withdrawal.
            let config = format!("host.release-delay = '5s'\n{}", config(gateway, settings));
            let vipd = Vipd::start(&host, &managed(&(config + &probe("30s"))));
            Node {
                host,
                vipd,
                service,
            }
        });
        let pair = Self {
            client,
            nodes,
            tor: leaf,
            _router: router,
        };
        pair.await_paths(&[0, 1]);
        pair
    }

    /// Waits until the router forwards to the nodes with these indices.
    #[track_caller]
    pub(crate) fn await_paths(&self, nodes: &[usize]) {
        let expected = Vec::from_iter(nodes.iter().map(|&index| ip(ADDRESSES[index])));
        eventually_eq("the ECMP set", || self.tor.gateways(VIP_V4), expected);
    }
}

pub(crate) fn connect(from: &Host) -> io::Result<Client> {
    Client::connect(from, net(VIP_V4).addr())
}

/// The node that answers a request on a new connection.
pub(crate) fn request(from: &Host) -> Result<String, String> {
    let answer = connect(from).and_then(|mut client| client.get());
    answer.map_err(|error| error.to_string())
}

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use ipnet::IpNet;
use serde_json::Value;

use crate::host::search_path;
use crate::{Host, eventually, ip, net};

/// One end of a cable: an interface that is yet to be made, and its addresses.
pub struct Port {
    host: Host,
    name: String,
    addresses: Vec<IpNet>,
}

/// Joins two ports with a cable, and returns when both are up.
pub fn link(left: Port, right: Port) {
    // Not one of the host's own commands, since those cannot see the other host in /proc.
    let mut command = Command::new("ip");
    command
        .args(["link", "add", "name", &left.name, "type", "veth"])
        .args(["peer", "name", &right.name, "netns"])
        .arg(right.host.namespace("net"))
        .env("PATH", search_path());
    let output = left.host.enter(|| command.output()).expect("run ip");
    assert!(output.status.success(), "{command:?}: {output:?}");
    left.configure();
    right.configure();
    left.await_carrier();
    right.await_carrier();
}

impl Port {
    fn configure(&self) {
        let Self { host, name, .. } = self;
        let has_link_local = self.addresses.iter().any(|address| {
            matches!(address.addr(), IpAddr::V6(address) if address.is_unicast_link_local())
        });
        if has_link_local {
            host.sysctl(&format!("net/ipv6/conf/{name}/addr_gen_mode"), "1");
        }
        host.sysctl(&format!("net/ipv6/conf/{name}/accept_dad"), "0");
        let mut script = format!("link set dev {name} up\n");
        for address in &self.addresses {
            script += &format!("address add {address} dev {name}\n");
        }
        host.write("ip.batch", &script);
        host.run("ip -batch ip.batch");
    }

    fn await_carrier(&self) {
        let show = || self.host.run(&format!("ip address show dev {}", self.name));
        eventually("the link is up", show, |link| {
            link.contains("state UP") && !link.contains("tentative")
        });
    }
}

/// An Ethernet switch: a bridge in a namespace of its own.
pub struct Switch {
    host: Host,
    ports: AtomicU32,
}

impl Switch {
    pub(crate) fn new(host: Host) -> Self {
        host.sysctl("net/ipv6/conf/default/disable_ipv6", "1");
        host.run("ip link add name switch up type bridge mcast_snooping 0");
        let ports = AtomicU32::new(0);
        Self { host, ports }
    }

    /// Plugs a host in.
    pub fn attach(&self, port: Port) {
        let name = format!("port{}", self.ports.fetch_add(1, Ordering::Relaxed));
        link(port, self.host.port(&name, &[]));
        self.host.run(&format!("ip link set {name} master switch"));
    }
}

/// An established TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    /// The end on the host that was asked.
    pub local: SocketAddr,
    /// The other end.
    pub remote: SocketAddr,
}

impl Host {
    /// An interface for [`link`] or [`Switch::attach`] to make, with addresses such as
    /// `192.0.2.1/24`. A link-local address takes the place of the kernel's own.
    pub fn port(&self, name: &str, addresses: &[&str]) -> Port {
        Port {
            host: self.clone(),
            name: name.to_owned(),
            addresses: addresses.iter().copied().map(net).collect(),
        }
    }

    /// Makes the host forward packets, and spread flows over equal paths by port.
    pub fn forward(&self) {
        self.sysctl("net/ipv4/ip_forward", "1");
        self.sysctl("net/ipv6/conf/all/forwarding", "1");
        self.sysctl("net/ipv4/fib_multipath_hash_policy", "1");
        self.sysctl("net/ipv6/fib_multipath_hash_policy", "1");
    }

    /// Silently drops the packets, in and out, that match an nftables expression, until
    /// [`heal`](Self::heal). The empty expression matches all but loopback traffic.
    pub fn drop_packets(&self, matching: &str) {
        // On the wire's side of the stack a drop is silent: the output hook would tell the sender.
        let mut rules = String::from("table netdev lab {\n");
        for name in self.interfaces() {
            for hook in ["ingress", "egress"] {
                rules += &format!(
                    "chain {hook}_{name} {{ type filter hook {hook} device {name} priority 0; \
                     meta protocol {{ ip, ip6 }} {matching} drop; }}\n"
                );
            }
        }
        self.write("drop.nft", &(rules + "}\n"));
        self.run("nft --file drop.nft");
    }

    /// Undoes every [`drop_packets`](Self::drop_packets).
    pub fn heal(&self) {
        self.run("nft delete table netdev lab");
    }

    fn interfaces(&self) -> Vec<String> {
        let links = self.ip_json("link show type veth");
        let names = links.iter().filter_map(|link| link["ifname"].as_str());
        names.map(str::to_owned).collect()
    }

    /// Whether some interface has the address of `prefix`.
    pub fn has_address(&self, prefix: &str) -> bool {
        let address = net(prefix).addr();
        !self
            .run(&format!("ip -oneline address show to {address}"))
            .is_empty()
    }

    /// The gateways of the kernel's route for exactly `prefix`, sorted.
    pub fn gateways(&self, prefix: &str) -> Vec<IpAddr> {
        let family = if net(prefix).addr().is_ipv4() { 4 } else { 6 };
        let routes = self.ip_json(&format!("-{family} route show exact {prefix}"));
        let mut gateways: Vec<_> = routes
            .iter()
            .flat_map(|route| match route["nexthops"].as_array() {
                Some(hops) => hops.iter().collect(),
                None => vec![route],
            })
            .filter_map(|hop| hop["gateway"].as_str().or(hop["via"]["host"].as_str()))
            .map(ip)
            .collect();
        gateways.sort();
        gateways
    }

    fn ip_json(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&format!("ip -json {arguments}"))).expect("JSON from ip")
    }

    /// The established TCP connections to or from `port`, sorted.
    pub fn connections(&self, port: u16) -> Vec<Connection> {
        let table = self.run(&format!(
            "ss -Htn state established ( sport = :{port} or dport = :{port} )"
        ));
        let mut connections: Vec<_> = table
            .lines()
            .map(|line| {
                let mut ends = line.split_whitespace().skip(2).map(socket_address);
                let (local, remote) = ends.next().zip(ends.next()).expect("two addresses");
                Connection { local, remote }
            })
            .collect();
        connections.sort();
        connections
    }

    /// Whether something listens on a TCP port.
    pub fn listens_on(&self, port: u16) -> bool {
        !self.run(&format!("ss -Htln sport = :{port}")).is_empty()
    }
}

/// Parses `192.0.2.1:179` or `[fe80::1]%eth0:179`.
fn socket_address(text: &str) -> SocketAddr {
    let (address, port) = text.rsplit_once(':').expect("a port");
    let address = ip(&address.replace(['[', ']'], "")).to_canonical();
    SocketAddr::new(address, port.parse().expect("a port"))
}

//! Three failure domains that share no subnet.
//!
//! ```text
//!                client 10.0.0.2
//!                       |
//!                 spine, AS 64500
//!           /           |           \
//!   leaf1, AS 64501   leaf2       leaf3          10.N.0.1
//!         |             |           |
//!   node1, AS 64511   node2       node3          10.N.0.11
//! ```
//!
//! Every address `10.N.0.X` has the twin `fd00:N::X`.

use std::net::IpAddr;

use crate::{Host, Kind, Lab, Neighbor, Port, Router, RouterConfig, Switch, eventually_eq, link};

const SPINE_AS: u32 = 64500;
/// The last part of each address that a leaf takes a session from.
const NODE: u8 = 11;
const SPARE: u8 = 12;

/// A spine that does ECMP over three leaves, each with a node. The routers are BIRD.
pub struct Fabric {
    /// The three failure domains.
    pub domains: [Domain; 3],
    /// The router above the leaves.
    pub spine: Router,
    /// A host outside the domains, at [`Fabric::CLIENT`].
    pub client: Host,
}

/// A subnet with its router and its node.
pub struct Domain {
    /// 1, 2 or 3.
    pub number: u8,
    /// The node's default gateway and BGP peer.
    pub leaf: Router,
    /// The host for vipd. It runs nothing yet, and does not forward.
    pub node: Host,
    switch: Switch,
    lab: Lab,
}

impl Fabric {
    /// The client's IPv4 address.
    pub const CLIENT: &str = "10.0.0.2";

    /// Builds it, and waits until the client and every node can reach each other.
    #[expect(clippy::new_without_default, reason = "it starts processes")]
    pub fn new() -> Self {
        let lab = Lab::new();
        let (spine, client) = (lab.host("spine"), lab.host("client"));
        spine.forward();
        link(port(&spine, "eth0", 0, 1), port(&client, "eth0", 0, 2));
        use_gateway(&client, 0);
        let domains = [1, 2, 3].map(|number| Domain::new(&lab, &spine, number));
        let mut config = RouterConfig::new(SPINE_AS, "10.0.0.1").originate(&["0.0.0.0/0", "::/0"]);
        for domain in &domains {
            config = config.neighbor(neighbor(domain.uplink(), 2, domain.leaf_asn()));
        }
        let spine = config.start(Kind::Bird, &spine);
        let fabric = Self {
            domains,
            spine,
            client,
        };
        fabric.await_connected();
        fabric
    }

    /// Waits until the spine has a route to each domain, and each leaf one to the spine.
    #[track_caller]
    pub fn await_connected(&self) {
        for domain in &self.domains {
            for (prefix, default) in domain.aggregates().iter().zip(["0.0.0.0/0", "::/0"]) {
                let paths = || {
                    [(&self.spine, prefix.as_str()), (&domain.leaf, default)]
                        .map(|(router, prefix)| router.host().gateways(prefix).len())
                };
                eventually_eq("the number of paths down and up", paths, [1, 1]);
            }
        }
    }

    /// The `[[domain]]` tables with which every node finds its AS and its leaf. Each domain marks
    /// its routes with the community `64500:N`.
    pub fn domain_tables(&self) -> String {
        let table = |domain: &Domain| {
            let (number, asn, leaf_asn) = (domain.number, domain.node_asn(), domain.leaf_asn());
            format!(
                "[[domain]]\nname = 'zone-{number}'\nsubnets = ['10.{number}.0.0/24']\n\
                 asn = {asn}\ncommunities = ['{SPINE_AS}:{number}']\n\
                 [[domain.peer]]\naddress = 'default-gateway'\nasn = {leaf_asn}\n"
            )
        };
        self.domains.iter().map(table).collect()
    }

    /// Waits until the spine's kernel spreads `prefix` over exactly these domains, and each leaf
    /// keeps its traffic if it is among them, and sends it up if not.
    #[track_caller]
    pub fn await_served_by(&self, prefix: &str, numbers: &[u8]) {
        let subnets = |router: &Router| -> Vec<u8> {
            let gateways = router.host().gateways(prefix).into_iter();
            gateways.map(subnet_of).collect()
        };
        let serving = (self.domains.iter()).filter(|domain| numbers.contains(&domain.number));
        let uplinks: Vec<_> = serving.map(Domain::uplink).collect();
        let what = format!("the list of the spine's uplinks for {prefix}");
        eventually_eq(&what, || subnets(&self.spine), uplinks);
        for domain in &self.domains {
            let is_kept = || subnets(&domain.leaf).contains(&domain.number);
            let what = format!("whether leaf {} keeps {prefix}", domain.number);
            eventually_eq(&what, is_kept, numbers.contains(&domain.number));
        }
    }
}

impl Domain {
    fn new(lab: &Lab, spine: &Host, number: u8) -> Self {
        let (leaf, switch) = (format!("leaf{number}"), format!("switch{number}"));
        let (leaf, switch) = (lab.host(&leaf), lab.switch(&switch));
        let uplink = uplink(number);
        leaf.forward();
        link(
            port(spine, leaf.name(), uplink, 1),
            port(&leaf, "spine", uplink, 2),
        );
        switch.attach(port(&leaf, "eth0", number, 1));
        let config = RouterConfig::new(leaf_asn(number), &format!("10.{number}.0.1"))
            .originate(&aggregates(number).each_ref().map(String::as_str))
            .neighbor(neighbor(uplink, 1, SPINE_AS))
            .neighbor(neighbor(number, NODE, node_asn(number)).passive())
            .neighbor(neighbor(number, SPARE, node_asn(number)).passive());
        Self {
            number,
            leaf: config.start(Kind::Bird, &leaf),
            node: plug_in(lab.host(&format!("node{number}")), &switch, number, NODE),
            switch,
            lab: lab.clone(),
        }
    }

    /// Adds a second host, at `10.N.0.12`, which may also peer with the leaf.
    pub fn add_host(&self, name: &str) -> Host {
        plug_in(self.lab.host(name), &self.switch, self.number, SPARE)
    }

    /// The node's IPv4 address.
    pub fn node_address(&self) -> String {
        format!("10.{}.0.{NODE}", self.number)
    }

    /// The AS of the domain's nodes.
    pub fn node_asn(&self) -> u32 {
        node_asn(self.number)
    }

    /// The leaf's AS.
    pub fn leaf_asn(&self) -> u32 {
        leaf_asn(self.number)
    }

    fn uplink(&self) -> u8 {
        uplink(self.number)
    }

    fn aggregates(&self) -> [String; 2] {
        aggregates(self.number)
    }
}

fn leaf_asn(domain: u8) -> u32 {
    SPINE_AS + u32::from(domain)
}

fn node_asn(domain: u8) -> u32 {
    leaf_asn(domain) + 10
}

/// The subnet between a leaf and the spine.
fn uplink(domain: u8) -> u8 {
    100 + domain
}

/// Wider than the subnet, whose own route would hide them from BIRD's export.
fn aggregates(domain: u8) -> [String; 2] {
    [format!("10.{domain}.0.0/16"), format!("fd00:{domain}::/48")]
}

fn subnet_of(address: IpAddr) -> u8 {
    let text = address.to_string();
    let part = text.split(['.', ':']).nth(1).and_then(|n| n.parse().ok());
    part.unwrap_or_else(|| panic!("{address} is not of the fabric"))
}

fn port(host: &Host, name: &str, subnet: u8, last: u8) -> Port {
    let ipv4 = format!("10.{subnet}.0.{last}/24");
    host.port(name, &[&ipv4, &format!("fd00:{subnet}::{last}/64")])
}

fn neighbor(subnet: u8, last: u8, asn: u32) -> Neighbor {
    let neighbor = Neighbor::new(&format!("10.{subnet}.0.{last}"), asn);
    neighbor.dual_stack().verbatim("hold time 9")
}

fn plug_in(host: Host, switch: &Switch, subnet: u8, last: u8) -> Host {
    switch.attach(port(&host, "eth0", subnet, last));
    use_gateway(&host, subnet);
    // A leaf redirects a host to a node on its own subnet, and the host would then stay with that
    // node for minutes, whatever BGP says.
    for setting in ["ipv4/conf/all", "ipv4/conf/eth0", "ipv6/conf/eth0"] {
        host.sysctl(&format!("net/{setting}/accept_redirects"), "0");
    }
    host
}

fn use_gateway(host: &Host, subnet: u8) {
    for gateway in [format!("10.{subnet}.0.1"), format!("fd00:{subnet}::1")] {
        host.run(&format!("ip route add default via {gateway}"));
    }
}

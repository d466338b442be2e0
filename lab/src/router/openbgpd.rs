use std::net::IpAddr;

use serde_json::Value;

use super::{Driver, Family, Neighbor, RouterConfig, elements, json, lines, number, text};
use crate::route::numbers;
use crate::{Host, Origin, Process, Route, ip, net};

pub(super) struct OpenBgpd;

impl Driver for OpenBgpd {
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process> {
        config.assert_basic("OpenBGPD");
        host.run("mkdir -p /run/openbgpd");
        let path = host.write("openbgpd.conf", &render(config));
        let mut command = host.command("/usr/sbin/bgpd");
        let mut bgpd = host.spawn("openbgpd", command.args(["-d", "-v", "-f"]).arg(path));
        self.await_answer(&mut bgpd, "show summary");
        vec![bgpd]
    }

    fn routes(&self, host: &Host) -> Vec<Route> {
        elements(&json(&self.answer(host, "-j show rib detail"))["rib"])
            .filter(|path| path["valid"] == true && path["announced"] != true)
            .map(parse_path)
            .collect()
    }

    fn established(&self, host: &Host) -> Vec<IpAddr> {
        elements(&json(&self.answer(host, "-j show neighbor"))["neighbors"])
            .filter(|neighbor| neighbor["state"] == "Established")
            .map(|neighbor| ip(text(&neighbor["remote_addr"])))
            .collect()
    }

    fn ask(&self, host: &Host, command: &str) -> Result<String, String> {
        host.try_run(&format!("bgpctl {command}"))
    }
}

fn render(config: &RouterConfig) -> String {
    let RouterConfig { asn, id, .. } = config;
    let mut text = format!("AS {asn}\nrouter-id {id}\nfib-update no\nconnect-retry 2\n");
    text.extend(config.prefixes.iter().map(|p| format!("network {p}\n")));
    for neighbor in &config.neighbors {
        text += &format!("neighbor {} {{\n", neighbor.address);
        text.extend(session(neighbor).map(|line| format!("  {line}\n")));
        text += "}\n";
    }
    text + "allow from any\nallow to any\n" + &config.verbatim
}

fn session(n: &Neighbor) -> impl Iterator<Item = String> {
    assert!(!n.extended_next_hop, "OpenBGPD 7 has no extended next hops");
    let announce = |family, name| {
        let on = n.families.contains(&family);
        format!("announce {name} {}", if on { "unicast" } else { "none" })
    };
    lines([
        Some(format!("remote-as {}", n.asn)),
        Some(announce(Family::Ipv4, "IPv4")),
        Some(announce(Family::Ipv6, "IPv6")),
        n.multihop.map(|hops| format!("multihop {hops}")),
        n.password
            .as_ref()
            .map(|key| format!("tcp md5sig password \"{key}\"")),
        n.passive.then(|| "passive".into()),
        n.ttl_security.then(|| "ttl-security yes".into()),
        n.two_byte_as.then(|| "announce as-4byte no".into()),
    ])
    .chain(n.verbatim.iter().cloned())
}

fn parse_path(path: &Value) -> Route {
    let peer = ip(text(&path["neighbor"]["remote_addr"]));
    let next_hop = ip(text(&path["exit_nexthop"]));
    let mut route = Route::new(net(text(&path["prefix"])), peer, [next_hop]);
    route.origin = Origin::parse(text(&path["origin"]));
    route.as_path = numbers(text(&path["aspath"]));
    route.med = number(&path["metric"]).filter(|&med| med != 0);
    route.local_pref = number(&path["localpref"]);
    for kind in ["communities", "large_communities", "extended_communities"] {
        for community in elements(&path[kind]) {
            route.add_community(text(community));
        }
    }
    route
}

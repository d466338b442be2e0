use std::net::IpAddr;

use serde_json::Value;

use super::{Driver, Family, Neighbor, RouterConfig};
use super::{elements, json, lines, members, number, text};
use crate::{Host, Origin, Process, Route, eventually_eq, ip, net};

pub(super) struct GoBgp;

impl Driver for GoBgp {
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process> {
        config.assert_basic("GoBGP");
        host.write("gobgp.toml", &render(config));
        let mut command = host.command("gobgpd");
        command.args(["-f", "gobgp.toml", "--log-plain", "--pprof-disable"]);
        let mut gobgpd = host.spawn("gobgpd", command.arg("--api-hosts=127.0.0.1:50051"));
        // The API is up before the config is read.
        self.await_answer(&mut gobgpd, "neighbor");
        let neighbors = || elements(&json(&self.answer(host, "--json neighbor"))).count();
        eventually_eq("GoBGP's neighbours", neighbors, config.neighbors.len());
        for family in Family::BOTH {
            for prefix in config.prefixes_of(family) {
                let add = format!("global rib add -a {} {prefix} origin igp", family.name());
                self.answer(host, &add);
            }
        }
        vec![gobgpd]
    }

    fn routes(&self, host: &Host) -> Vec<Route> {
        let mut routes = Vec::new();
        for family in Family::BOTH.map(Family::name) {
            let table = json(&self.answer(host, &format!("--json global rib -a {family}")));
            for (prefix, paths) in members(&table) {
                routes.extend(elements(paths).filter_map(|path| parse_path(prefix, path)));
            }
        }
        routes
    }

    fn established(&self, host: &Host) -> Vec<IpAddr> {
        const ESTABLISHED: u32 = 6;
        elements(&json(&self.answer(host, "--json neighbor")))
            .filter(|neighbor| neighbor["state"]["session_state"] == ESTABLISHED)
            .map(|neighbor| ip(text(&neighbor["state"]["neighbor_address"])))
            .collect()
    }

    fn ask(&self, host: &Host, command: &str) -> Result<String, String> {
        host.try_run(&format!("gobgp {command}"))
    }
}

fn render(config: &RouterConfig) -> String {
    let RouterConfig { asn, id, .. } = config;
    let mut text = format!("[global.config]\nas = {asn}\nrouter-id = \"{id}\"\n");
    for neighbor in &config.neighbors {
        text += "[[neighbors]]\n";
        text.extend(session(neighbor).map(|line| line + "\n"));
    }
    text + &config.verbatim
}

fn session(n: &Neighbor) -> impl Iterator<Item = String> {
    assert!(!n.two_byte_as, "GoBGP always offers 4-byte AS numbers");
    let families = n.families.iter().map(|family| {
        let name = family.name();
        format!("[[neighbors.afi-safis]]\nconfig.afi-safi-name = \"{name}-unicast\"")
    });
    let least_ttl = 255 - (n.hops() - 1);
    lines([
        Some(format!("config.neighbor-address = \"{}\"", n.address)),
        Some(format!("config.peer-as = {}", n.asn)),
        Some("timers.config = { connect-retry = 1, idle-hold-time-after-reset = 1 }".into()),
        Some(format!("transport.config.passive-mode = {}", n.passive)),
        n.password
            .as_ref()
            .map(|key| format!("config.auth-password = \"{key}\"")),
        n.multihop.filter(|_| !n.ttl_security).map(|hops| {
            format!("ebgp-multihop.config = {{ enabled = true, multihop-ttl = {hops} }}")
        }),
        n.ttl_security
            .then(|| format!("ttl-security.config = {{ enabled = true, ttl-min = {least_ttl} }}")),
    ])
    .chain(n.verbatim.iter().cloned())
    .chain(families)
}

/// GoBGP's own routes have no neighbour, and give `None`.
fn parse_path(prefix: &str, path: &Value) -> Option<Route> {
    let peer = path["neighbor-ip"].as_str()?.parse().ok()?;
    let attribute = |code: u8| {
        let mut attributes = elements(&path["attrs"]);
        attributes
            .find(|a| a["type"] == code)
            .unwrap_or(&Value::Null)
    };
    let next_hop = elements(&path["attrs"]).find_map(|a| a["nexthop"].as_str());
    let mut route = Route::new(net(prefix), peer, next_hop.map(ip));
    route.origin = Origin::parse(&attribute(1)["value"].to_string());
    let asns = elements(&attribute(2)["as_paths"]).flat_map(|segment| elements(&segment["asns"]));
    route.as_path = asns.filter_map(number).collect();
    route.med = number(&attribute(4)["metric"]);
    route.local_pref = number(&attribute(5)["value"]);
    for community in elements(&attribute(8)["communities"]).filter_map(number) {
        route.add_community(&format!("{}:{}", community >> 16, community & 0xffff));
    }
    for extended in elements(&attribute(16)["value"]) {
        match number(&extended["subtype"]) {
            Some(2) => route.add_community(&format!("rt:{}", text(&extended["value"]))),
            Some(4) => {
                route.link_bandwidth = extended["bandwidth"].as_f64().map(|b| b as f32 as u64)
            }
            _ => route.add_community(&extended.to_string()),
        }
    }
    for large in elements(&attribute(32)["value"]) {
        let fields = ["ASN", "LocalData1", "LocalData2"].map(|field| large[field].to_string());
        route.add_community(&fields.join(":"));
    }
    Some(route)
}

//! ExaBGP keeps no table to ask for. It reports what it receives to a program, which here
//! writes a journal, and the table is that journal replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{Driver, Neighbor, RouterConfig, elements, json, lines, members, number, text};
use crate::route::numbers;
use crate::{Host, Origin, Process, Route, ip, net};

const JOURNAL: &str = "exabgp.json";

pub(super) struct ExaBgp;

impl Driver for ExaBgp {
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process> {
        config.assert_basic("ExaBGP");
        // The shell stays, because ExaBGP takes a closed standard output for a dead program.
        let journal = host.write(JOURNAL, "");
        host.write(
            "journal.sh",
            &format!("cat >>{}\nexit\n", journal.display()),
        );
        let path = host.write("exabgp.conf", &render(host, config));
        let mut command = host.command("/usr/bin/python3");
        command.arg("/usr/sbin/exabgp").arg(path).envs([
            ("exabgp_daemon_user", "root"),
            ("exabgp_daemon_drop", "false"),
            ("exabgp_api_cli", "false"),
            ("PYTHONUNBUFFERED", "1"),
        ]);
        vec![host.spawn("exabgp", &mut command)]
    }

    fn routes(&self, host: &Host) -> Vec<Route> {
        Replay::of(host).routes.into_values().collect()
    }

    fn established(&self, host: &Host) -> Vec<IpAddr> {
        Replay::of(host).established.into_iter().collect()
    }

    fn ask(&self, _: &Host, _: &str) -> Result<String, String> {
        Err("ExaBGP runs without its command line".into())
    }
}

fn render(host: &Host, config: &RouterConfig) -> String {
    let script = host.path("journal.sh");
    let mut text = format!(
        "process journal {{\n  run /bin/sh {};\n  encoder json;\n}}\n",
        script.display()
    );
    for neighbor in &config.neighbors {
        text += &format!("neighbor {} {{\n", neighbor.address);
        text.extend(session(host, config, neighbor).map(|line| format!("  {line}\n")));
        text += "}\n";
    }
    text + &config.verbatim
}

fn session(host: &Host, config: &RouterConfig, n: &Neighbor) -> impl Iterator<Item = String> {
    assert!(
        !n.extended_next_hop,
        "the ExaBGP driver has no extended next hops"
    );
    let families = n.families.iter();
    let routes = families
        .clone()
        .flat_map(|&family| config.prefixes_of(family));
    let routes: String = routes
        .map(|p| format!("route {p} next-hop self; "))
        .collect();
    let families: String = families
        .map(|f| format!("{} unicast; ", f.name()))
        .collect();
    let least_ttl = 255 - (n.hops() - 1);
    lines([
        Some(format!("router-id {};", config.id)),
        Some(format!("local-as {}; peer-as {};", config.asn, n.asn)),
        Some(format!(
            "local-address {};",
            source_towards(host, n.address)
        )),
        Some("listen 179;".into()),
        n.password
            .as_ref()
            .map(|key| format!("md5-password \"{key}\"; md5-base64 false;")),
        n.passive.then(|| "passive true;".into()),
        n.ttl_security
            .then(|| format!("outgoing-ttl 255; incoming-ttl {least_ttl};")),
        n.two_byte_as.then(|| "capability { asn4 disable; }".into()),
        Some(format!("family {{ {families}}}")),
        Some(format!("static {{ {routes}}}")),
        Some("api { processes [ journal ]; neighbor-changes; receive { parsed; update; } }".into()),
    ])
    .chain(n.verbatim.iter().cloned())
}

fn source_towards(host: &Host, neighbor: IpAddr) -> IpAddr {
    let routes = json(&host.run(&format!("ip -json route get {neighbor}")));
    ip(text(&routes[0]["prefsrc"]))
}

#[derive(Default)]
struct Replay {
    established: BTreeSet<IpAddr>,
    routes: BTreeMap<(IpAddr, IpNet), Route>,
}

impl Replay {
    fn of(host: &Host) -> Self {
        let journal = fs::read_to_string(host.path(JOURNAL)).expect("read ExaBGP's journal");
        let mut replay = Self::default();
        // The last line may be half written.
        let complete = journal
            .split_inclusive('\n')
            .filter(|line| line.ends_with("}\n"));
        for event in complete.map(json) {
            if let Some(peer) = event["neighbor"]["address"]["peer"].as_str() {
                replay.apply(ip(peer), &event["neighbor"]);
            }
        }
        replay
    }

    fn apply(&mut self, peer: IpAddr, event: &Value) {
        if event["state"] == "up" {
            self.established.insert(peer);
        } else if event["state"] == "down" {
            self.established.remove(&peer);
            self.routes.retain(|(from, _), _| *from != peer);
        }
        let update = &event["message"]["update"];
        for (_, withdrawn) in members(&update["withdraw"]) {
            for prefix in prefixes(withdrawn) {
                self.routes.remove(&(peer, prefix));
            }
        }
        // A route with two next hops is listed under each. The global one comes last, and stays.
        let mut groups = Vec::from_iter(members(&update["announce"]).flat_map(|(_, v)| members(v)));
        groups.sort_by_key(|(next_hop, _)| !next_hop.starts_with("fe80:"));
        for (next_hop, announced) in groups {
            for prefix in prefixes(announced) {
                let mut route = Route::new(prefix, peer, [ip(next_hop)]);
                read_attributes(&mut route, &update["attribute"]);
                self.routes.insert((peer, prefix), route);
            }
        }
    }
}

fn prefixes(list: &Value) -> impl Iterator<Item = IpNet> {
    elements(list).filter_map(|entry| entry["nlri"].as_str().map(net))
}

fn read_attributes(route: &mut Route, attributes: &Value) {
    route.origin = Origin::parse(text(&attributes["origin"]));
    route.as_path = numbers(&attributes["as-path"].to_string());
    route.med = number(&attributes["med"]);
    route.local_pref = number(&attributes["local-preference"]);
    for kind in ["community", "large-community"] {
        for community in elements(&attributes[kind]) {
            let fields: Vec<_> = elements(community).map(Value::to_string).collect();
            route.add_community(&fields.join(":"));
        }
    }
    for extended in elements(&attributes["extended-community"]) {
        match extended["value"].as_u64().expect("eight bytes") {
            bits if matches!(bits >> 48, 0x0004 | 0x4004) => {
                route.link_bandwidth = Some(f32::from_bits(bits as u32) as u64);
            }
            _ => route.add_community(text(&extended["string"])),
        }
    }
}

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::{Driver, Family, Neighbor, RouterConfig};
use super::{elements, json, lines, members, number, text};
use crate::route::numbers;
use crate::{Host, Origin, PATIENCE, Process, Route, eventually_ok, ip, net};

pub(super) struct Frr;

impl Driver for Frr {
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process> {
        host.run("rm -rf frr");
        host.run("mkdir frr");
        host.write("frr/zebra.conf", "");
        host.write("frr/bfdd.conf", &render_bfd(config));
        host.write("frr/bgpd.conf", &render(config));
        host.run("chown -R frr:frr frr");

        // If bgpd does not find zebra at once, it waits ten seconds before it looks again.
        let mut daemons = vec![spawn(host, "zebra")];
        let connect = || UnixStream::connect(host.path("frr/zserv"));
        eventually_ok("zebra listens", connect);
        if config.has_bfd() {
            daemons.push(spawn(host, "bfdd"));
            eventually_ok("bfdd answers", || converse(host, "bfdd", "show bfd peers"));
        }
        let mut bgpd = spawn(host, "bgpd");
        self.await_answer(&mut bgpd, "show bgp summary");
        daemons.push(bgpd);
        daemons
    }

    fn routes(&self, host: &Host) -> Vec<Route> {
        let mut routes = Vec::new();
        for family in Family::BOTH.map(Family::name) {
            let table = json(&self.answer(host, &format!("show bgp {family} unicast json")));
            for (prefix, _) in members(&table["routes"]) {
                let command = format!("show bgp {family} unicast {prefix} json");
                let entry = json(&self.answer(host, &command));
                let paths = elements(&entry["paths"]);
                let learned = paths.filter(|path| path["valid"] == true && path["sourced"] != true);
                routes.extend(learned.map(|path| parse_path(prefix, path)));
            }
        }
        routes
    }

    fn established(&self, host: &Host) -> Vec<IpAddr> {
        members(&json(&self.answer(host, "show bgp neighbors json")))
            .filter(|(_, neighbor)| neighbor["bgpState"] == "Established")
            .map(|(_, neighbor)| ip(text(&neighbor["hostForeign"])))
            .collect()
    }

    fn bfd_up(&self, host: &Host) -> Vec<IpAddr> {
        let report = converse(host, "bfdd", "show bfd peers json").expect("ask bfdd");
        elements(&json(&report))
            .filter(|session| session["status"] == "up")
            .map(|session| ip(text(&session["peer"])))
            .collect()
    }

    fn ask(&self, host: &Host, command: &str) -> Result<String, String> {
        converse(host, "bgpd", command).map_err(|error| error.to_string())
    }
}

/// Speaks to a daemon as vtysh does. Starting vtysh for each poll would take most of a core.
fn converse(host: &Host, daemon: &str, command: &str) -> io::Result<String> {
    let mut vty = UnixStream::connect(host.path(&format!("frr/{daemon}.vty")))?;
    vty.set_read_timeout(Some(PATIENCE))?;
    let commands = ["enable"].into_iter().chain(command.lines());
    commands.map(|line| exchange(&mut vty, line)).collect()
}

/// A command ends with a zero byte, and its answer with three and a status.
fn exchange(vty: &mut UnixStream, command: &str) -> io::Result<String> {
    vty.write_all(format!("{command}\0").as_bytes())?;
    let (mut answer, mut chunk) = (Vec::new(), [0; 16384]);
    loop {
        match vty.read(&mut chunk) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            // A read with a timeout is interrupted by the end of any test's child.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => answer.extend(&chunk[..length?]),
        }
        if let [body @ .., 0, 0, 0, status] = answer.as_slice() {
            let body = String::from_utf8_lossy(body).into_owned();
            return match status {
                0 => Ok(body),
                _ => Err(io::Error::other(body)),
            };
        }
    }
}

fn spawn(host: &Host, daemon: &str) -> Process {
    let folder = host.path("frr");
    let mut command = host.command(format!("/usr/lib/frr/{daemon}"));
    command
        .args(["--vty_port", "0", "--log", "stdout", "--log-level", "info"])
        .arg("--config_file")
        .arg(folder.join(format!("{daemon}.conf")))
        .arg("--pid_file")
        .arg(folder.join(format!("{daemon}.pid")))
        .arg("--socket")
        .arg(folder.join("zserv"))
        .arg("--vty_socket")
        .arg(&folder);
    if daemon == "bfdd" {
        command.arg("--bfdctl").arg(folder.join("bfdctl"));
    }
    host.spawn(daemon, &mut command)
}

fn render(config: &RouterConfig) -> String {
    if let Some(whole) = &config.whole {
        return whole.clone();
    }
    let mut text = format!(
        "router bgp {}\n bgp router-id {}\n bgp log-neighbor-changes\n\
         no bgp ebgp-requires-policy\n no bgp network import-check\n no bgp default ipv4-unicast\n",
        config.asn, config.id
    );
    if let Some(time) = config.graceful_restart {
        text += &format!(
            " bgp graceful-restart\n bgp graceful-restart preserve-fw-state\n\
             bgp graceful-restart restart-time {time}\n"
        );
    }
    for neighbor in &config.neighbors {
        let name = name(neighbor);
        text.extend(session(neighbor).map(|line| format!(" neighbor {name} {line}\n")));
    }
    for family in Family::BOTH {
        text += &format!(" address-family {} unicast\n", family.name());
        let prefixes = config.prefixes_of(family);
        text.extend(prefixes.map(|prefix| format!("  network {prefix}\n")));
        let active = config.neighbors.iter();
        let active = active.filter(|neighbor| neighbor.families.contains(&family));
        text.extend(active.map(|neighbor| format!("  neighbor {} activate\n", name(neighbor))));
        text += " exit-address-family\n";
    }
    text + &config.verbatim
}

fn render_bfd(config: &RouterConfig) -> String {
    let (interval, multiplier) = config.bfd_timers;
    format!(
        "bfd\n profile lab\n  receive-interval {interval}\n  transmit-interval {interval}\n\
         detect-multiplier {multiplier}\n"
    )
}

fn name(neighbor: &Neighbor) -> String {
    match &neighbor.interface {
        Some(interface) if neighbor.unnumbered => interface.clone(),
        _ => neighbor.address.to_string(),
    }
}

fn session(n: &Neighbor) -> impl Iterator<Item = String> {
    assert!(!n.two_byte_as, "FRR always offers 4-byte AS numbers");
    let kind = if n.unnumbered {
        "interface v6only "
    } else {
        ""
    };
    let interface = n.interface.as_ref().filter(|_| !n.unnumbered);
    let multihop = n.multihop.filter(|_| !n.ttl_security);
    lines([
        Some(format!("{kind}remote-as {}", n.asn)),
        Some("timers connect 1".into()),
        interface.map(|name| format!("interface {name}")),
        multihop.map(|hops| format!("ebgp-multihop {hops}")),
        n.password.as_ref().map(|key| format!("password {key}")),
        n.source.map(|address| format!("update-source {address}")),
        n.bfd.then(|| "bfd".into()),
        n.bfd.then(|| "bfd profile lab".into()),
        n.passive.then(|| "passive".into()),
        n.ttl_security
            .then(|| format!("ttl-security hops {}", n.hops())),
        n.extended_next_hop
            .then(|| "capability extended-nexthop".into()),
    ])
    .chain(n.verbatim.iter().cloned())
}

fn parse_path(prefix: &str, path: &Value) -> Route {
    let peer = ip(text(&path["peer"]["peerId"]));
    let next_hops = elements(&path["nexthops"]).map(|hop| ip(text(&hop["ip"])));
    let mut route = Route::new(net(prefix), peer, next_hops);
    route.origin = Origin::parse(text(&path["origin"]));
    route.as_path = numbers(text(&path["aspath"]["string"]));
    route.med = number(&path["metric"]);
    route.local_pref = number(&path["locPrf"]);
    for kind in ["community", "largeCommunity", "extendedCommunity"] {
        let list = path[kind]["string"].as_str().unwrap_or_default();
        // Link bandwidth reads `LB:64512:1250000000 (10.000 Gbps)`.
        for community in list.split(' ').filter(|word| !word.is_empty()) {
            if community.starts_with("LB:") {
                route.link_bandwidth = Some(numbers(community)[1].into());
            } else if !community.contains(['(', ')']) {
                route.add_community(community);
            }
        }
    }
    route
}

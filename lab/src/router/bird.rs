use std::net::IpAddr;

use ipnet::IpNet;

use super::{Driver, Family, Neighbor, RouterConfig, lines};
use crate::route::numbers;
use crate::{Host, Origin, Process, Route, ip, net};

pub(super) struct Bird;

impl Driver for Bird {
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process> {
        host.write("bird.conf", &render(config));
        let mut command = host.command("bird");
        command.args(["-f", "-c", "bird.conf", "-s", "bird.sock"]);
        // A second start is a restart, in which it tells neighbours that it kept forwarding.
        if config.graceful_restart.is_some() && host.path("bird.sock").exists() {
            command.arg("-R");
        }
        let mut bird = host.spawn("bird", &mut command);
        self.await_answer(&mut bird, "show status");
        vec![bird]
    }

    fn routes(&self, host: &Host) -> Vec<Route> {
        parse_table(&self.answer(host, "show route all where source = RTS_BGP"))
    }

    fn established(&self, host: &Host) -> Vec<IpAddr> {
        let report = self.answer(host, "show protocols all");
        let sessions = report.split("BGP state:").skip(1);
        sessions
            .filter(|session| session.trim_start().starts_with("Established"))
            .filter_map(|session| word_after(session, "Neighbor address:"))
            .map(ip)
            .collect()
    }

    fn bfd_up(&self, host: &Host) -> Vec<IpAddr> {
        let report = self.answer(host, "show bfd sessions");
        let up = report.lines().filter(|line| line.contains(" Up "));
        up.filter_map(|line| word_after(line, "")).map(ip).collect()
    }

    fn ask(&self, host: &Host, command: &str) -> Result<String, String> {
        host.try_run(&format!("birdc -s bird.sock {command}"))
    }
}

fn render(config: &RouterConfig) -> String {
    if let Some(whole) = &config.whole {
        return whole.clone();
    }
    let mut text = format!(
        "router id {};\nlog stderr all;\ndebug protocols {{ states, events }};\n\
         protocol device {{}}\nprotocol direct {{ ipv4; ipv6; }}\n",
        config.id
    );
    for family in Family::BOTH {
        let name = family.name();
        let routes = config.prefixes_of(family);
        let routes: String = routes.map(|p| format!("route {p} blackhole;\n")).collect();
        // `learn` lets the kernel's routes resolve the next hops of a multihop session.
        text += &format!(
            "protocol static static_{name} {{ {name};\n{routes}}}\n\
             protocol kernel {{ learn; merge paths on; \
             {name} {{ import all; export where source = RTS_BGP; }}; }}\n"
        );
    }
    if config.has_bfd() {
        let (interval, multiplier) = config.bfd_timers;
        let timers = format!("{{ interval {interval} ms; multiplier {multiplier}; }}");
        text += &format!("protocol bfd {{ interface \"*\" {timers}; multihop {timers}; }}\n");
    }
    for (index, neighbor) in config.neighbors.iter().enumerate() {
        text += &format!("protocol bgp peer{index} {{\n");
        text.extend(session(config, neighbor).map(|line| format!("  {line};\n")));
        text += "}\n";
        if let (true, Some(interface)) = (neighbor.unnumbered, &neighbor.interface) {
            text += &format!(
                "protocol radv {{ interface \"{interface}\" \
                 {{ max ra interval 4; default lifetime 0; }}; }}\n"
            );
        }
    }
    text + &config.verbatim
}

fn session(config: &RouterConfig, n: &Neighbor) -> impl Iterator<Item = String> {
    let channels = n.families.iter().map(|&family| {
        let extended = n.extended_next_hop && family == Family::Ipv4;
        format!(
            "{} {{ import all; export where source ~ [RTS_STATIC, RTS_BGP]; \
             extended next hop {}; }}",
            family.name(),
            if extended { "on" } else { "off" },
        )
    });
    let restart = config.graceful_restart;
    lines([
        Some(format!("local as {}", config.asn)),
        Some(format!("neighbor {} as {}", n.address, n.asn)),
        // By default BIRD refuses a neighbour for a minute after an error.
        Some("connect delay time 1; connect retry time 2; error wait time 1, 2".into()),
        Some(
            n.multihop
                .map_or("direct".into(), |hops| format!("multihop {hops}")),
        ),
        n.interface
            .as_ref()
            .map(|name| format!("interface \"{name}\"")),
        n.password.as_ref().map(|key| format!("password \"{key}\"")),
        n.source.map(|address| format!("source address {address}")),
        n.bfd.then(|| "bfd on".into()),
        n.passive.then(|| "passive on".into()),
        n.ttl_security.then(|| "ttl security on".into()),
        n.two_byte_as.then(|| "enable as4 off".into()),
        restart.map(|time| format!("graceful restart on; graceful restart time {time}")),
    ])
    .chain(channels)
    .chain(n.verbatim.iter().cloned())
}

/// Parses `show route all`. A path's first line names the prefix, unless it is that of the path
/// before; its other lines begin with a tab.
fn parse_table(table: &str) -> Vec<Route> {
    let mut paths: Vec<(IpNet, &str, Vec<&str>)> = Vec::new();
    for line in table.lines() {
        if let (Some(detail), Some(path)) = (line.strip_prefix('\t'), paths.last_mut()) {
            path.2.push(detail);
        } else if line.contains('[') {
            let prefix = match line.split_once(' ') {
                Some(("", _)) | None => paths.last().expect("a prefix").0,
                Some((prefix, _)) => net(prefix),
            };
            paths.push((prefix, line, Vec::new()));
        }
    }
    paths.retain(|(_, heading, _)| heading.contains("unicast"));
    let paths = paths.iter();
    paths
        .map(|path| parse_path(path.0, path.1, &path.2))
        .collect()
}

fn parse_path(prefix: IpNet, heading: &str, details: &[&str]) -> Route {
    let attribute = |name: &str| {
        let mut values = details.iter().filter_map(|line| line.strip_prefix(name));
        values.next().unwrap_or_default().trim()
    };
    let first_word = |name| ip(word_after(attribute(name), "").expect("an address"));
    // BIRD names the neighbour only where it differs from the gateway.
    let peer = word_after(heading, " from ").map(|peer| ip(peer.trim_end_matches(']')));
    let peer = peer.unwrap_or_else(|| first_word("via "));
    let next_hops = attribute("BGP.next_hop:").split(' ').map(ip);

    let mut route = Route::new(prefix, peer, next_hops);
    route.origin = Origin::parse(attribute("BGP.origin:"));
    route.as_path = numbers(attribute("BGP.as_path:"));
    route.med = attribute("BGP.med:").parse().ok();
    route.local_pref = attribute("BGP.local_pref:").parse().ok();
    for kind in ["community", "large_community", "ext_community"] {
        let list = attribute(&format!("BGP.{kind}:")).replace([' ', '('], "");
        for community in list.split_terminator(')') {
            add_community(&mut route, &community.replace(',', ":"));
        }
    }
    route
}

fn add_community(route: &mut Route, community: &str) {
    // BIRD 2 has no name for link bandwidth, and prints the bits of the float as an integer.
    let mut types = ["unknown0x4:", "unknown0x4004:"].into_iter();
    match types
        .find_map(|name| community.strip_prefix(name))
        .map(numbers)
    {
        Some(fields) => route.link_bandwidth = Some(f32::from_bits(fields[1]) as u64),
        None => route.add_community(community),
    }
}

fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.split_whitespace().next()
}

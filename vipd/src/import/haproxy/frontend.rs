//! Which frontends the kernel can stand in for, and where they listen.

use std::{collections::HashMap, net::IpAddr, rc::Rc};

use super::{Proxy, backend, host_and_port, is_foreign};
use crate::import::{
    Context,
    directive::Directive,
    model::{Listener, Pool, Scope, Service, Setup},
    source::Result,
};

/// As many as a VIP can balance.
const MAX_PORTS: usize = 256;

pub(super) fn read_all(
    proxies: &[Proxy<'_>],
    verifies: bool,
    setup: &mut Setup,
    context: &mut Context<'_>,
) -> Result<()> {
    let mut pools: HashMap<&str, Result<Rc<Pool>, String>> = HashMap::new();
    for frontend in proxies.iter().filter(|proxy| proxy.is_frontend()) {
        if frontend.is_disabled() {
            (context.notes).remark(frontend.take_whole(), "left out, since it is disabled");
            continue;
        }
        let listeners = listeners(frontend, context)?;
        (setup.haproxy_ports).extend(listeners.iter().map(|listener| listener.port));
        if is_about_haproxy(frontend) {
            let advice = "left out, since it only reports on HAProxy: point what reads it at \
                          vipd's [metrics]";
            context.notes.remark(frontend.take_whole(), advice);
            continue;
        }
        let pool = match obstacle(frontend).map_or_else(|| backend_of(frontend, proxies), Err) {
            Ok(backend) => match pools.get(backend.name()) {
                Some(pool) => pool.clone(),
                None => {
                    let pool = match obstacle(backend) {
                        Some(why) => Err(why),
                        None => backend::pool(backend, verifies, context)?.map(Rc::new),
                    };
                    pools.entry(backend.name()).or_insert(pool).clone()
                }
            },
            Err(why) => Err(why),
        };
        match pool {
            Ok(pool) => setup.services.push(Service {
                origin: frontend.section.into(),
                frontend: Some(frontend.name().to_owned()),
                listeners,
                pool,
            }),
            Err(why) => {
                let advice = format!(
                    "not carried over: {why}. Keep HAProxy for it, on every node that has the VIP"
                );
                context.notes.warn(frontend.take_whole(), advice);
                setup.left_to_haproxy.extend(listeners);
            }
        }
    }
    Ok(())
}

/// Whether it is a page of statistics or of HAProxy's own health.
fn is_about_haproxy(frontend: &Proxy<'_>) -> bool {
    let forwards = [
        "default_backend",
        "use_backend",
        "server",
        "server-template",
    ];
    let reports = |line: &Directive| {
        matches!(line.keyword.as_str(), "stats" | "monitor-uri") || line.has("prometheus-exporter")
    };
    frontend.section.find(&forwards).next().is_none() && frontend.lines().any(reports)
}

/// What the proxy does that takes more than forwarding packets.
fn obstacle(proxy: &Proxy<'_>) -> Option<String> {
    if !proxy.is_tcp() {
        return Some("it is not in mode tcp, and vipd does not read requests".to_owned());
    }
    proxy.lines().find_map(|line| {
        let has_condition = line.has("if") || line.has("unless");
        let is_harmless = line.has("accept") || line.has("inspect-delay");
        let deed = match line.keyword.as_str() {
            "bind" if line.has("ssl") => "ends TLS",
            "bind" if line.has("accept-proxy") => "expects the PROXY protocol",
            "use_backend" if has_condition => "chooses a backend by a rule",
            "use-server" => "chooses a server by a rule",
            // Balancing past an access rule would open the service to everyone.
            "tcp-request" | "tcp-response" if !is_harmless => "has a rule that vipd would bypass",
            _ => return None,
        };
        Some(format!("{} {deed}", line.place))
    })
}

fn backend_of<'a, 'b>(
    frontend: &'a Proxy<'b>,
    proxies: &'a [Proxy<'b>],
) -> Result<&'a Proxy<'b>, String> {
    let is_listen = frontend.section.keyword == "listen";
    let default = frontend.last("default_backend");
    let chosen = frontend.section.all(&["use_backend"]).first().copied();
    let Some(line) = chosen.or(default) else {
        return (is_listen.then_some(frontend)).ok_or_else(|| "it has no backend".to_owned());
    };
    let is_named = |proxy: &&Proxy<'_>| {
        proxy.section.keyword != "frontend" && proxy.name() == line.argument(0)
    };
    match proxies.iter().find(is_named) {
        Some(backend) if !backend.is_disabled() => Ok(backend),
        _ => Err(format!(
            "the backend that {} names is missing or disabled",
            line.place
        )),
    }
}

fn listeners(frontend: &Proxy<'_>, context: &mut Context<'_>) -> Result<Vec<Listener>> {
    let section = frontend.section;
    let binds = section.all(&["bind"]).into_iter();
    let mut sockets: Vec<_> = binds.map(|line| (line, line.argument(0))).collect();
    // Before HAProxy 1.6 the address could follow the section's name.
    sockets.extend(Some((section, section.argument(1))).filter(|(_, text)| text.contains(':')));
    let mut listeners = Vec::new();
    for (line, list) in sockets {
        let is_understood =
            |word: &String| matches!(word.as_str(), "v4v6" | "v6only" | "transparent");
        if line.keyword == "bind" && !line.arguments.iter().skip(1).all(is_understood) {
            let advice = "its options are left out: vipd serves the port on every interface";
            context.notes.warn(line, advice);
        }
        for socket in list.split(',') {
            let (host, ports) = host_and_port(socket);
            if is_foreign(host) {
                (context.notes).warn(line, "not carried over: it is not a TCP socket");
                continue;
            }
            let scope = scope(line, host, socket)?;
            let (low, high) = ports.split_once('-').unwrap_or((ports, ports));
            let ports = line.parse::<u16>(low, "a port")?..=line.parse(high, "a port")?;
            if listeners.len() + ports.len() > MAX_PORTS {
                let advice = format!("not carried over: a VIP balances up to {MAX_PORTS} ports");
                context.notes.warn(line, advice);
                continue;
            }
            listeners.extend(ports.map(|port| Listener { scope, port }));
        }
    }
    if listeners.is_empty() {
        context
            .notes
            .warn(section, "not carried over: it binds no TCP port");
    }
    Ok(listeners)
}

fn scope(line: &Directive, host: &str, socket: &str) -> Result<Scope> {
    let is_ipv6 = host == "::" || socket.starts_with("ipv6@") || socket.starts_with("tcp6@");
    Ok(match (host, host.parse::<IpAddr>()) {
        // On Linux a socket on :: takes IPv4 too.
        ("" | "*" | "0.0.0.0" | "::", _) => Scope::Every {
            ipv4: !is_ipv6 || !line.has("v6only"),
            ipv6: is_ipv6,
        },
        (_, Ok(address)) => Scope::Address(address.to_canonical()),
        _ if host.contains('$') => return Err(line.expected("an address", host)),
        _ => Scope::Named,
    })
}

//! A control plane in three failure domains, whose nodes all get the same config.

mod kubernetes;
mod ranks;
mod rollout;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use lab::{Fabric, Host, Responder, Transport, Vipd, eventually_eq, net};

const ALL: &[u8] = &[1, 2, 3];
const API: &str = "198.51.100.10/32";
const INGRESS: [&str; 2] = ["198.51.100.20/32", "2001:db8:f::20/128"];

/// The copies of its AS that a master adds, so that the bootstrap node can outrank it.
const MASTER: usize = 6;
/// What each state adds to that.
const STANDBY: usize = 6;
const DEGRADED: usize = 12;
const LAST_RESORT: usize = 24;

/// A service has to be silent for six seconds to fail, which load alone does not bring about.
const TIMING: &str = "interval = '500ms'\ntimeout = '2s'\nrise = 2\nfall = 3";

/// The whole file, given its `[[vip]]` tables.
fn config(fabric: &Fabric, vips: &str) -> String {
    format!("host.manage = true\n{}{vips}", fabric.domain_tables())
}

fn start_on_every_node(fabric: &Fabric, vips: &str) -> [Vipd; 3] {
    let (domains, config) = (fabric.domains.each_ref(), config(fabric, vips));
    domains.map(|domain| Vipd::start(&domain.node, &config))
}

/// A service on every address of `host`, named after it.
fn serve(host: &Host, port: u16) -> Responder {
    Responder::start(host, host.name(), &["::"], port)
}

fn at(prefix: &str, port: u16) -> SocketAddr {
    SocketAddr::new(net(prefix).addr(), port)
}

/// Waits until HTTP requests from `client` all succeed, and reach exactly `servers`.
#[track_caller]
fn await_answers(client: &Host, address: SocketAddr, servers: &[&str]) {
    let ask = |_| match client.ask(Transport::Http, address) {
        Ok(answer) => Ok(answer.server),
        Err(error) => Err(error.to_string()),
    };
    let expected: BTreeSet<_> = servers.iter().map(|&name| name.to_owned()).collect();
    let what = format!("who answers {} at {address}", client.name());
    let observe = || (0..30).map(ask).collect::<Result<BTreeSet<_>, _>>();
    eventually_eq(&what, observe, Ok(expected));
}

/// Waits until each leaf has a path from its node with so many extra copies of the node's AS.
#[track_caller]
fn await_prepends(fabric: &Fabric, prefix: &str, expected: [usize; 3]) {
    for (domain, prepends) in fabric.domains.iter().zip(expected) {
        let path = || {
            let mut paths = domain.leaf.paths(prefix).into_iter();
            let from_node = paths.find(|path| path.peer.to_string() == domain.node_address());
            from_node.map(|path| path.as_path)
        };
        let what = format!("the path to {prefix} at leaf {}", domain.number);
        eventually_eq(&what, path, Some(vec![domain.node_asn(); 1 + prepends]));
    }
}

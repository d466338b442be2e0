//! HTTP through a balancer. Client and backend are on either side of it, so that a direct
//! connection takes the same links, and is only routed.

use std::{any::Any, fmt, net::TcpStream, time::Duration};

use lab::{Host, Lab, Vipd, eventually_ok};

use crate::report::Report;
use crate::service::{self, BULK_BYTES, PORT};
use crate::{Result, usage};

const VIP: &str = "198.51.100.10";
const BACKEND: &str = "192.0.2.2";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Balancer {
    Direct,
    Vipd,
    HaProxy { splice: bool },
}

pub(crate) fn compare(report: &mut Report<'_>) {
    let balancers = [
        Balancer::Direct,
        Balancer::Vipd,
        Balancer::HaProxy { splice: false },
        Balancer::HaProxy { splice: true },
    ];
    let measures = [
        "requests a second",
        "machine CPU per request, µs",
        "throughput, Gbit/s",
    ];
    report.compare("Balancing", measures, &balancers, |balancer| {
        let lab = Lab::new();
        let [client, node, backend] = wire_up(&lab);
        let _service = service::start(&backend)?;
        let _balancer = balancer.start(&node);
        let address = if balancer == Balancer::Direct {
            BACKEND
        } else {
            VIP
        };
        let server = format!("{address}:{PORT}").parse()?;
        let connect = || TcpStream::connect_timeout(&server, Duration::from_secs(1));
        eventually_ok("the balancer takes connections", || client.enter(connect));

        let [rate, cost] = load(&client, 64, &format!("http://{server}/"))?;
        let [bulk_rate, _] = load(&client, 4, &format!("http://{server}/bulk"))?;
        Ok([rate, cost, bulk_rate * BULK_BYTES as f64 * 8e-9])
    });
}

/// Requests a second, and the microseconds that the whole machine is busy for each. The kernel's
/// share belongs to no process, so the client's and the backend's are in it too.
fn load(client: &Host, connections: u32, url: &str) -> Result<[f64; 2]> {
    let before = usage::machine_busy_time()?;
    let summary = client.try_run(&format!(
        "wrk --threads 1 --connections {connections} --duration 2s {url}"
    ))?;
    let busy = usage::machine_busy_time()? - before;
    let number = |line_with, column| {
        let line = summary.lines().find(|line| line.contains(line_with))?;
        line.split_whitespace()
            .nth(column)?
            .parse::<f64>()
            .ok()
            .filter(|number| *number > 0.0)
    };
    match number("requests in", 0).zip(number("Requests/sec:", 1)) {
        Some((requests, rate)) if !summary.contains("Socket errors") => {
            Ok([rate, busy.as_secs_f64() * 1e6 / requests])
        }
        _ => Err(format!("requests failed:\n{summary}").into()),
    }
}

fn wire_up(lab: &Lab) -> [Host; 3] {
    let hosts = ["client", "node", "backend"].map(|name| lab.host(name));
    let [client, node, backend] = &hosts;
    node.forward();
    for (host, subnet) in [(client, "203.0.113"), (backend, "192.0.2")] {
        lab::link(
            host.port("eth0", &[&format!("{subnet}.2/24")]),
            node.port(host.name(), &[&format!("{subnet}.1/24")]),
        );
        host.run(&format!("ip route add default via {subnet}.1"));
    }
    hosts
}

impl Balancer {
    /// It runs until the result is dropped.
    fn start(self, node: &Host) -> Box<dyn Any> {
        match self {
            Self::Direct => Box::new(()),
            Self::Vipd => Box::new(Vipd::start(
                node,
                &format!(
                    r#"
                asn = 64512
                host.manage = true
                [[vip]]
                name = "web"
                addresses = ["{VIP}"]
                balance = [{{ port = {PORT}, backends = ["{BACKEND}"] }}]
                "#
                ),
            )),
            Self::HaProxy { splice } => {
                let options = if splice {
                    "option splice-request\noption splice-response\n"
                } else {
                    ""
                };
                node.write("haproxy.cfg", &format!(
                    "global\nmaxconn 2000\nlisten web\nmode tcp\nbind {VIP}:{PORT}\n{options}timeout connect 5s\n\
                     timeout client 30s\ntimeout server 30s\nserver backend {BACKEND}:{PORT} check\n"
                ));
                node.run(&format!("ip address add {VIP}/32 dev lo"));
                Box::new(node.spawn(
                    "haproxy",
                    node.command("haproxy").args(["-db", "-f", "haproxy.cfg"]),
                ))
            }
        }
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::Vipd => "vipd",
            Self::HaProxy { splice: false } => "HAProxy",
            Self::HaProxy { splice: true } => "HAProxy, splice",
        })
    }
}

//! Real routers behind one interface. Each has a file that writes its config and reads its table.

mod bird;
mod config;
mod exabgp;
mod frr;
mod gobgp;
mod openbgpd;

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;

pub use config::{Family, Neighbor, RouterConfig};

use crate::{Host, Process, Route, eventually, eventually_eq, eventually_ok, ip, net};

/// A BGP implementation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// BIRD 2. It installs its routes in the kernel, with ECMP.
    Bird,
    /// FRR's bgpd and zebra. It installs its routes in the kernel, with ECMP.
    Frr,
    /// GoBGP.
    GoBgp,
    /// OpenBGPD.
    OpenBgpd,
    /// ExaBGP.
    ExaBgp,
}

impl Kind {
    fn driver(self) -> &'static dyn Driver {
        match self {
            Self::Bird => &bird::Bird,
            Self::Frr => &frr::Frr,
            Self::GoBgp => &gobgp::GoBgp,
            Self::OpenBgpd => &openbgpd::OpenBgpd,
            Self::ExaBgp => &exabgp::ExaBgp,
        }
    }
}

trait Driver {
    /// Starts the router's processes, the BGP speaker last, and waits until it takes questions.
    fn start(&self, host: &Host, config: &RouterConfig) -> Vec<Process>;
    /// The paths that it has learned and finds usable.
    fn routes(&self, host: &Host) -> Vec<Route>;
    /// The neighbours whose sessions are up.
    fn established(&self, host: &Host) -> Vec<IpAddr>;
    /// The neighbours whose BFD sessions are up.
    fn bfd_up(&self, _: &Host) -> Vec<IpAddr> {
        panic!("this router has no BFD");
    }
    /// The answer to a command in the router's own language.
    fn ask(&self, host: &Host, command: &str) -> Result<String, String>;

    fn answer(&self, host: &Host, command: &str) -> String {
        let answer = self.ask(host, command);
        answer.unwrap_or_else(|error| panic!("`{command}` on {}: {error}", host.name()))
    }

    fn await_answer(&self, process: &mut Process, command: &str) {
        let ask = || {
            process.assert_running();
            self.ask(process.host(), command)
        };
        eventually_ok("the router answers", ask);
    }
}

/// A router that runs on a host. A host has room for one.
pub struct Router {
    kind: Kind,
    host: Host,
    config: RouterConfig,
    processes: Vec<Process>,
}

impl RouterConfig {
    /// Starts a router with this config, and waits until it listens.
    pub fn start(self, kind: Kind, host: &Host) -> Router {
        let mut router = Router {
            kind,
            host: host.clone(),
            config: self,
            processes: Vec::new(),
        };
        router.start();
        router
    }
}

impl Router {
    /// Starts it again after [`kill`](Self::kill).
    pub fn start(&mut self) {
        assert!(self.processes.is_empty(), "the router is running");
        self.processes = self.kind.driver().start(&self.host, &self.config);
        eventually_eq("the router listening", || self.host.listens_on(179), true);
    }

    /// Kills it with no warning, so that it sends no NOTIFICATION.
    pub fn kill(&mut self) {
        while self.processes.pop().is_some() {}
        // OpenBGPD's children take a moment to notice.
        eventually_eq("the router listening", || self.host.listens_on(179), false);
    }

    /// The config that the next [`start`](Self::start) uses.
    pub fn config_mut(&mut self) -> &mut RouterConfig {
        &mut self.config
    }

    /// The host that it runs on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The process that speaks BGP.
    pub fn process(&mut self) -> &mut Process {
        self.processes.last_mut().expect("a running router")
    }

    /// Runs a command of `birdc`, `vtysh`, `gobgp` or `bgpctl`. Lines are separate commands.
    pub fn ask(&self, command: &str) -> String {
        self.kind.driver().answer(&self.host, command)
    }

    /// The neighbours whose sessions are up, sorted.
    pub fn established(&self) -> Vec<IpAddr> {
        let mut neighbors = self.kind.driver().established(&self.host);
        neighbors.sort();
        neighbors
    }

    /// Waits until its sessions with `neighbors`, and no others, are up.
    #[track_caller]
    pub fn await_sessions(&self, neighbors: &[&str]) {
        await_neighbors("the list of sessions", || self.established(), neighbors);
    }

    /// Waits until its BFD sessions with `neighbors`, and no others, are up.
    #[track_caller]
    pub fn await_bfd(&self, neighbors: &[&str]) {
        let up = || self.kind.driver().bfd_up(&self.host);
        await_neighbors("the list of BFD sessions", up, neighbors);
    }

    /// The paths that it has learned by BGP, sorted. One whose next hop it cannot reach is left out.
    pub fn routes(&self) -> Vec<Route> {
        let mut routes = self.kind.driver().routes(&self.host);
        routes.sort();
        routes
    }

    /// Its paths to `prefix`.
    pub fn paths(&self, prefix: &str) -> Vec<Route> {
        let (prefix, mut routes) = (net(prefix), self.routes());
        routes.retain(|route| route.prefix == prefix);
        routes
    }

    /// Waits until it has exactly one path to `prefix`, and returns that.
    #[track_caller]
    pub fn await_route(&self, prefix: &str) -> Route {
        let what = format!("{:?} has one path to {prefix}", self.kind);
        eventually(&what, || self.paths(prefix), |paths| paths.len() == 1).remove(0)
    }

    /// Waits until its table has one path to each of `prefixes` and nothing else, and returns it.
    #[track_caller]
    pub fn await_table(&self, prefixes: &[&str]) -> Vec<Route> {
        let mut expected: Vec<_> = prefixes.iter().copied().map(net).collect();
        expected.sort();
        let what = format!("the table of {:?} is {prefixes:?}", self.kind);
        let matches = |routes: &Vec<Route>| routes.iter().map(|route| &route.prefix).eq(&expected);
        eventually(&what, || self.routes(), matches)
    }
}

#[track_caller]
fn await_neighbors(what: &str, observe: impl Fn() -> Vec<IpAddr>, expected: &[&str]) {
    let expected = BTreeSet::from_iter(expected.iter().copied().map(ip));
    eventually_eq(what, || BTreeSet::from_iter(observe()), expected);
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// The elements of an array. Routers leave an empty one out.
fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The members of an object. Routers leave an empty one out.
fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("{value} is not a string"),
    }
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64().map(|n| n.try_into().expect("32 bits"))
}

/// The config lines that are present.
fn lines<const N: usize>(candidates: [Option<String>; N]) -> impl Iterator<Item = String> {
    candidates.into_iter().flatten()
}

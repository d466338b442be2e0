//! `vipd-openstack run`, seen through its metrics.

use std::net::SocketAddr;

use super::{Gateway, Project};
use crate::{Flow, Process, Transport, eventually, eventually_eq};

const METRICS: &str = "--metrics-listen 127.0.0.1:0";

/// The announcing half, alone.
pub struct Announcer {
    /// For its signals and log.
    pub process: Process,
    metrics: SocketAddr,
}

impl Project {
    /// Announces the load balancers that are tagged with the cluster's name. `flags` are split at
    /// spaces.
    pub fn announce_tag(&self, gateway: &Gateway, flags: &str) -> Announcer {
        let mut command = self.program();
        command.args(["run", "--announce-tag", &self.name]);
        command.arg("--cloud-config").arg(self.credentials());
        command.arg("--vipd-socket").arg(gateway.vipd.socket());
        command.args(format!("{METRICS} {flags}").split_whitespace());
        Announcer::of(self.host.spawn("vipd-openstack", &mut command))
    }

    /// Announces the load balancers that the cluster's Services name.
    pub fn announce_services(&self, gateway: &Gateway, flags: &str) -> Announcer {
        let flags = format!("--no-reconcile {METRICS} {flags}");
        Announcer::of(self.run(&self.credentials(), Some(gateway), &flags))
    }
}

impl Announcer {
    /// Waits until a process that was given `--metrics-listen` serves them.
    pub fn of(mut process: Process) -> Self {
        let address = || {
            process.assert_running();
            let log = process.log();
            let (_, rest) = log.split_once("metrics are at http://")?;
            rest.split_once('/')?.0.parse().ok()
        };
        let metrics = eventually("it serves metrics", address, Option::is_some).unwrap();
        Self { process, metrics }
    }

    /// A page such as `/healthz`, which has to be there.
    pub fn page(&self, path: &str) -> String {
        let flow = Flow::connect(self.process.host(), Transport::Http, self.metrics);
        flow.and_then(|mut flow| flow.get(path)).expect("a page")
    }

    /// A sample, by its name after `vipd_openstack_`, with its labels.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let (page, start) = (self.page("/metrics"), format!("vipd_openstack_{name} "));
        let mut lines = page.lines();
        lines.find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    /// Waits until its metrics say that an API answers, or that it does not.
    #[track_caller]
    pub fn await_api(&self, api: &str, is_up: bool) {
        let name = format!("api_up{{api={api:?}}}");
        eventually_eq(&name, || self.metric(&name), Some(f64::from(is_up)));
    }

    /// Waits until a pass over Octavia that began after this call has ended and taken effect.
    #[track_caller]
    pub fn await_pass(&self) {
        let polls = || self.metric("polls_total").expect("a count");
        // One may be under way, and the third gives the second's routes time to arrive.
        let enough = polls() + 3.0;
        eventually("it has looked again", polls, |&count| count >= enough);
    }
}

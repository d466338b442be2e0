//! `vipd-kube agent`: has one node's vipd announce the Services that the node can serve.
//!
//! ```text
//! apiserver ──> inputs ──┐                 ┌──> link ──> vipd
//!                        ├──> planner ─────┤
//! kube-proxy ──> polls ──┘                 └──> report ──> BGPNode, metrics
//! ```
//!
//! The loop that decides also renews the lease, so an agent that hangs loses its routes. One that
//! only lacks news goes on renewing, and one that ends leaves its set to the next.

mod facts;
mod inputs;
mod kube_proxy;
mod link;
mod plan;
mod report;

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::{self, BoxStream},
};
use prometheus_client::registry::Registry;
use tokio::{
    sync::watch,
    time::{self, Interval, MissedTickBehavior},
};
use tonic::Status;
use tracing::{info, warn};
use vipd_controller::{
    flags::{self, Expected},
    metrics::Server,
    shutdown,
    text::{printable, root_cause},
};

use self::{
    inputs::Input,
    kube_proxy::{Health, Progress},
    link::Link,
    plan::{HealthCheck, Planner},
    report::{Metrics, Report},
};
use crate::{
    command::{self, Failure, Shared},
    model::Family,
};

/// So many changes that arrive together cost one call to vipd.
const BATCH: usize = 512;
/// A renewal is also how a new vipd is noticed, whose host waits for the agent's addresses.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// How often what vipd has refused is offered again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How often kube-proxy is asked while a Service waits for it.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const CONCURRENT_HEALTH_CHECKS: usize = 16;
/// In an upgrade the old agent still runs for a moment, and has the metrics port.
const OVERLAP: Duration = Duration::from_secs(60);

// clap would take a doc comment for the description of the subcommand.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The name of this node's Node
    #[arg(long, value_name = "NAME", env = "VIPD_KUBE_NODE", value_parser = flags::object_name)]
    node: String,
    /// The socket of this node's vipd
    #[arg(long, value_name = "PATH", default_value = vipd_proto::DEFAULT_SOCKET)]
    vipd_socket: PathBuf,
    /// Where kube-proxy serves /healthz, or `off` if there is none to wait for
    #[arg(long, value_name = "ADDRESS:PORT", env = "VIPD_KUBE_KUBE_PROXY", default_value = "127.0.0.1:10256", value_parser = kube_proxy_flag)]
    kube_proxy: KubeProxy,
    /// How long the routes outlast the agent
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::period)]
    lease: Duration,
    /// Do not set up hand-off, so that open connections break when the routers move them
    #[arg(long, env = "VIPD_KUBE_NO_HANDOFF")]
    no_handoff: bool,
    /// Announce also from Nodes that are labelled as excluded from load balancers
    #[arg(long, env = "VIPD_KUBE_IGNORE_EXCLUDE_LB")]
    ignore_exclude_lb: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, Clone, Copy)]
struct KubeProxy(Option<SocketAddr>);

fn kube_proxy_flag(text: &str) -> Result<KubeProxy, Expected> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("off") => Ok(KubeProxy(None)),
        text => (text.parse().map(Some).map(KubeProxy))
            .map_err(|_| Expected::Form("an address and a port, or `off`")),
    }
}

pub(crate) async fn run(options: Options) -> Result<(), Failure> {
    options.shared.log.start();
    let stop = shutdown::signalled().map_err(Failure::other)?;
    let client = options.shared.client().await?;
    let mut registry = command::registry();
    let metrics = Metrics::register(&mut registry);
    let (reports, reported) = watch::channel(None);
    let agent = Agent {
        planner: Planner::new(
            &options.node,
            options.kube_proxy.0.is_some(),
            !options.no_handoff,
        ),
        link: Link::new(&options.vipd_socket, options.lease),
        unlisted_kinds: inputs::KINDS,
        progress: Default::default(),
        vipd_failure: None,
        kube_proxy_failure: None,
        problems: Vec::new(),
        metrics: &metrics,
        reports,
        options: &options,
    };
    let inputs = inputs::watch(&client, &options.shared, &options.node);
    tokio::select! {
        () = stop => Ok(()),
        failure = serve_metrics(options.shared.metrics_listen, &registry) => Err(failure),
        never = agent.run(inputs) => match never {},
        never = report::publish(client, &options.node, reported, &metrics) => match never {},
    }
}

async fn serve_metrics(address: Option<SocketAddr>, registry: &Registry) -> Failure {
    let (deadline, mut has_warned) = (Instant::now() + OVERLAP, false);
    loop {
        match Server::bind(address).await {
            Ok(server) => match server.serve(registry).await {},
            Err(error) if Instant::now() > deadline => return Failure::other(error),
            Err(error) if !has_warned => warn!("{error}; trying again for {OVERLAP:?}"),
            Err(_) => {}
        }
        has_warned = true;
        time::sleep(RENEWAL_INTERVAL).await;
    }
}

struct Agent<'a> {
    options: &'a Options,
    planner: Planner,
    link: Link,
    /// Nothing is sent until this is zero, because a set made from part of a list would withdraw routes.
    unlisted_kinds: usize,
    /// One for each family.
    progress: [Progress; 2],
    vipd_failure: Option<String>,
    kube_proxy_failure: Option<String>,
    /// Those that have been logged.
    problems: Vec<String>,
    metrics: &'a Metrics,
    reports: watch::Sender<Report>,
}

/// kube-proxy's health, when it gave that, and the health checks that passed.
type Poll = (std::io::Result<Health>, Instant, Vec<HealthCheck>);

impl Agent<'_> {
    async fn run(mut self, inputs: BoxStream<'static, Input>) -> Infallible {
        let mut inputs = inputs.ready_chunks(BATCH);
        let mut renewals = every(RENEWAL_INTERVAL.min(self.options.lease / 4));
        let [mut reports, mut retries, mut polls] =
            [REPORT_INTERVAL, RETRY_INTERVAL, POLL_INTERVAL].map(every);
        let mut poll = Fuse::<BoxFuture<'_, Poll>>::terminated();
        // The agent before this one may have sent its last change after this one's first.
        let pauses = stream::iter([OVERLAP / 12, OVERLAP / 4, OVERLAP]);
        let mut last_words = pauses.then(time::sleep).boxed().fuse();
        loop {
            let mut may_retry = false;
            tokio::select! {
                Some(batch) = inputs.next() => may_retry = self.take(batch),
                _ = renewals.tick() => {
                    let outcome = self.link.renew().await;
                    may_retry = outcome.is_ok();
                    if !may_retry || self.unlisted_kinds > 0 {
                        self.note_vipd(outcome);
                    }
                }
                _ = polls.tick(), if poll.is_terminated() && self.planner.is_unsettled() => {
                    self.planner.handle_timeout();
                    if let KubeProxy(Some(address)) = self.options.kube_proxy {
                        poll = ask_kube_proxy(address, self.planner.health_checks().collect()).boxed().fuse();
                    }
                }
                answers = &mut poll => self.take_poll(answers),
                _ = reports.tick(), if self.unlisted_kinds == 0 => self.report().await,
                _ = retries.tick() => self.planner.forget_refusals(),
                Some(()) = last_words.next() => self.link.distrust(),
            }
            // A vipd that is away is tried at the pace of renewals, not at that of the changes.
            if self.unlisted_kinds == 0 && (may_retry || self.link.is_in_step()) {
                let outcome = self.link.send(&mut self.planner).await;
                self.note_vipd(outcome);
            }
        }
    }

    /// Returns whether the batch has completed the first lists.
    fn take(&mut self, batch: Vec<Input>) -> bool {
        let (now, was_listing) = (Instant::now(), self.unlisted_kinds > 0);
        for input in batch {
            match input {
                Input::Config(config) => self.planner.set_config(config),
                Input::Service(key, service) => self.planner.set_service(now, key, service),
                Input::Slice(key, slice) => self.planner.set_slice(key, slice),
                Input::Node(name, mut node) => {
                    if let Some(node) = &mut node {
                        node.is_excluded &= !self.options.ignore_exclude_lb;
                    }
                    self.planner.set_node(name, node);
                }
                Input::Password(secret, password) => self.planner.set_password(secret, password),
                Input::Outage(time) => self.planner.allow_for_outage(now, time),
                Input::Listed => self.unlisted_kinds -= 1,
            }
        }
        if self.unlisted_kinds == 0 {
            self.planner.decide(now);
        }
        let has_listed = was_listing && self.unlisted_kinds == 0;
        if has_listed {
            info!(
                "has listed the cluster, and acts for the node {}",
                self.options.node
            );
        }
        has_listed
    }

    fn take_poll(&mut self, (health, at, passed): Poll) {
        for (family, progress) in Family::BOTH.into_iter().zip(&mut self.progress) {
            if let Some(until) = progress.observe(at, family, health.as_ref().ok()) {
                self.planner.set_rules_written(family, until);
            }
        }
        passed.iter().for_each(|check| self.planner.confirm(check));
        let failure = health.err().map(|error| {
            format!("Services wait for kube-proxy, whose /healthz fails: {error}; if there is none, give --kube-proxy off")
        });
        self.kube_proxy_failure = failure;
    }

    fn note_vipd(&mut self, outcome: Result<(), Status>) {
        self.metrics.set_api_up("vipd", outcome.is_ok());
        let failure = outcome.err().map(|status| {
            let cause = match std::error::Error::source(&status) {
                Some(source) => root_cause(source),
                None => status.message().to_owned(),
            };
            printable(&format!(
                "cannot use vipd at {}: {cause}",
                self.options.vipd_socket.display()
            ))
        });
        match &failure {
            _ if failure == self.vipd_failure => {}
            Some(failure) => warn!("{failure}"),
            None => info!("vipd answers again"),
        }
        self.vipd_failure = failure;
    }

    async fn report(&mut self) {
        let description = self.link.describe().await.ok();
        if let Some(description) = &description {
            self.planner.set_daemon(description.daemon());
            self.planner.decide(Instant::now());
            let mut problems = self.planner.problems();
            problems.extend(
                self.kube_proxy_failure
                    .clone()
                    .filter(|_| self.planner.is_unsettled()),
            );
            problems.sort();
            for problem in problems
                .iter()
                .filter(|it| self.problems.binary_search(it).is_err())
            {
                warn!("{}", printable(problem));
            }
            self.problems = problems;
        }
        let problems = self
            .vipd_failure
            .iter()
            .chain(&self.problems)
            .cloned()
            .collect();
        let status = self
            .metrics
            .summarize(&self.planner, description.as_ref(), problems);
        let report = self
            .planner
            .own_node()
            .map(|node| (status, node.uid.clone()));
        self.reports
            .send_if_modified(|last| std::mem::replace(last, report) != *last);
    }
}

async fn ask_kube_proxy(address: SocketAddr, checks: Vec<HealthCheck>) -> Poll {
    let (health, at) = (kube_proxy::health(address).await, Instant::now());
    let ask = |check: HealthCheck| async {
        kube_proxy::has_local_endpoint(check.target)
            .await
            .then_some(check)
    };
    let answers = stream::iter(checks)
        .map(ask)
        .buffer_unordered(CONCURRENT_HEALTH_CHECKS);
    (
        health,
        at,
        answers.filter_map(std::future::ready).collect().await,
    )
}

fn every(period: Duration) -> Interval {
    let mut interval = time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

//! All that vipd does to the kernel: addresses, routes, policy rules and nftables.
//!
//! The daemon says what each VIP should have, and three threads make it so and keep it so. None of
//! them ever waits for another, so rules or a dump that take long cannot delay a renewal.
//!
//! ```text
//! daemon <──> worker <──> dataplane ──> monitor ──> counters
//!               ^                          │
//!               └──── open connections ────┘
//! ```
//!
//! | Thread | Job |
//! |---|---|
//! | `worker` | Adds and renews `addresses`, keeps the source rule, and reports |
//! | `dataplane` | Writes the rules of balancing, hand-off and `ports` |
//! | `monitor` | Reads connection tracking and counters, and clears flows that are stuck |

mod addresses;
mod claims;
mod clean;
mod dataplane;
mod facts;
mod kernel;
mod mailbox;
mod mark;
mod monitor;
mod routes;
mod status;
mod worker;

use std::{
    fmt::Display,
    io,
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use bgp_core::Speaker;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::spawn_blocking,
    time::timeout,
};

pub(crate) use self::clean::clean;
pub(crate) use self::facts::{Facts, facts, has_vip_address};
pub(crate) use self::routes::reverse_path;
use self::{
    dataplane::Dataplane,
    kernel::{Kernel, link, nftables::Totals},
    mailbox::{Mailbox, lock},
    mark::Mark,
    monitor::Monitor,
    routes::learned::{self, Order},
    status::{Status, Topic},
    worker::Worker,
};
pub(crate) use crate::model::host::*;
use crate::model::name::Name;

const REPORTS_QUEUED: usize = 1024;
/// The longest that a caller waits for the first sample of the counters, or the first after a drain.
const SAMPLE_WAIT: Duration = Duration::from_secs(5);

/// The daemon's handle on the node. Dropping the last one leaves the kernel as it is.
#[derive(Clone)]
pub(crate) struct Host(Arc<Handle>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HostError {
    #[error(
        "vipd may not change this node's addresses: run it as root, grant it CAP_NET_ADMIN \
         (AmbientCapabilities= in a systemd unit, NET_ADMIN in a container), or set \
         manage = false in [host] to announce routes only"
    )]
    Unprivileged,
    #[error("cannot reach the kernel's network configuration: {0}")]
    Kernel(#[from] io::Error),
}

struct Handle(Arc<Shared>);

struct Shared {
    mark: Mark,
    worker: Mailbox<worker::Inbox>,
    dataplane: Mailbox<dataplane::Inbox>,
    monitor: Mailbox<monitor::Inbox>,
    /// For the task that installs learned routes, which is done when its receiver is gone.
    orders: watch::Sender<Order>,
    routes_disturbed: Notify,
    status: Mutex<Status>,
    /// The last that were read, with the worker's count of the node's changes before that.
    facts: Mutex<Option<(u64, Facts)>>,
    totals: Totals,
    sample: watch::Sender<monitor::Sample>,
}

impl Host {
    /// `instance` tells this daemon from others on the node, and must be the same after a restart.
    /// The reports end only if the worker has panicked.
    pub(crate) async fn start(
        config: &HostConfig,
        instance: &Path,
    ) -> Result<(Self, mpsc::Receiver<Report>), HostError> {
        let mark = Mark::of(instance);
        let opened = spawn_blocking(move || open(mark)).await;
        let kernel = opened.map_err(io::Error::from)??;
        let shared = Arc::new(Shared {
            mark,
            worker: Mailbox::new()?,
            dataplane: Mailbox::new()?,
            monitor: Mailbox::new()?,
            orders: watch::Sender::new(order(config)),
            routes_disturbed: Notify::new(),
            status: Mutex::default(),
            facts: Mutex::default(),
            totals: Totals::default(),
            sample: watch::Sender::default(),
        });
        let host = Self(Arc::new(Handle(Arc::clone(&shared))));
        let (sender, reports) = mpsc::channel(REPORTS_QUEUED);
        let worker = Worker::new(Arc::clone(&shared), kernel, config.clone(), sender);
        let dataplane = Dataplane::new(Arc::clone(&shared));
        let monitor = Monitor::new(shared);
        let thread = |name: &str| thread::Builder::new().name(name.to_owned());
        thread("host").spawn(|| worker.run())?;
        thread("dataplane").spawn(|| dataplane.run())?;
        thread("monitor").spawn(|| monitor.run())?;
        Ok((host, reports))
    }

    pub(crate) fn set_vip(&self, name: Name, vip: HostVip) {
        let mut backends = vip.ports.iter().flat_map(|port| &port.backends);
        if backends.any(|backend| backend.state == BackendState::Drained) {
            self.shared().outdate_sample();
        }
        self.post(|inbox| inbox.changes.set_vip(name, Some(Arc::new(vip))));
    }

    /// `port` and `backend` are indices into the VIP as it was last set.
    pub(crate) fn set_backend(&self, vip: &Name, port: usize, backend: usize, state: BackendState) {
        if state == BackendState::Drained {
            self.shared().outdate_sample();
        }
        self.post(|inbox| inbox.changes.set_backend(vip, (port, backend), state));
    }

    pub(crate) fn remove_vip(&self, name: &Name) {
        self.post(|inbox| inbox.changes.set_vip(name.clone(), None));
    }

    pub(crate) fn set_config(&self, config: &HostConfig) {
        self.post(|inbox| inbox.config = Some(config.clone()));
        self.shared().orders.send_if_modified(|old| {
            let is_running = !matches!(old, Order::Stop | Order::Freeze);
            is_running && std::mem::replace(old, order(config)) != *old
        });
    }

    /// Installs the speaker's learned routes whenever the config asks for it. Call it once.
    pub(crate) fn follow(&self, speaker: Speaker) {
        let orders = self.shared().orders.subscribe();
        tokio::spawn(learned::follow(speaker, Arc::clone(&self.0.0), orders));
    }

    /// Says that every VIP has been set, so what an earlier run left for others can go. No rule is
    /// written before it, and a VIP that needs rules is not reported.
    pub(crate) fn sweep(&self) {
        self.post(|inbox| inbox.sweep = true);
    }

    /// Waits until all changes so far have been applied, or have failed.
    pub(crate) async fn settle(&self) {
        let (waiter, done) = oneshot::channel();
        self.post(|inbox| inbox.waiters.push(waiter));
        let _ = done.await;
    }

    /// Before a restart: applies the changes so far, and keeps the learned routes when sessions close.
    pub(crate) async fn suspend(&self) {
        self.shared().orders.send_replace(Order::Freeze);
        self.settle().await;
    }

    /// Takes everything away but what lingering VIPs need, whose addresses expire after `linger`.
    /// Later changes are ignored.
    pub(crate) async fn stop(&self) {
        self.post(|inbox| inbox.stop = true);
        self.shared().orders.send_replace(Order::Stop);
        self.settle().await;
        self.shared().orders.closed().await;
    }

    /// The kernel walks every VIP to list the node's addresses and routes, so they are read only if
    /// the worker has seen them change.
    pub(crate) async fn facts(&self) -> io::Result<Facts> {
        let (asker, answer) = oneshot::channel();
        self.post(|inbox| inbox.askers.push(asker));
        let Ok(changes) = answer.await else {
            return facts().await;
        };
        let known = lock(&self.shared().facts).clone();
        if let Some((_, facts)) = known.filter(|&(as_of, _)| as_of == changes) {
            return Ok(facts);
        }
        let facts = facts().await?;
        *lock(&self.shared().facts) = Some((changes, facts.clone()));
        Ok(facts)
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        lock(&self.shared().status).warnings()
    }

    /// None on a kernel that tracks no connections.
    pub(crate) fn conntrack(&self) -> Option<Conntrack> {
        kernel::flows::usage()
    }

    /// Empty without hand-off.
    pub(crate) fn handoff_members(&self) -> Vec<Member> {
        lock(&self.shared().status).members.clone()
    }

    /// Zero where the kernel cannot tell.
    pub(crate) async fn handoff_counters(&self) -> HandoffCounters {
        let mark = self.shared().mark;
        let read = spawn_blocking(move || dataplane::handoff::counters(mark).ok());
        read.await.ok().flatten().unwrap_or_default()
    }

    /// The monitor's last sample, sorted by VIP. A backend that is missing has had no connections.
    pub(crate) async fn backend_counters(&self) -> Arc<[BackendCounters]> {
        let mut sample = self.shared().sample.subscribe();
        let _ = timeout(SAMPLE_WAIT, sample.wait_for(|sample| !sample.is_outdated)).await;
        Arc::clone(&sample.borrow().backends)
    }

    fn post(&self, change: impl FnOnce(&mut worker::Inbox)) {
        self.shared().worker.post(change);
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Shared {
    fn warn(&self, topic: Topic, warnings: impl IntoIterator<Item: Display>) {
        lock(&self.status).warn(topic, warnings);
    }

    /// Makes callers wait for the next sample. Whoever waits for a drain must not be shown a
    /// count from before it.
    fn outdate_sample(&self) {
        self.sample.send_modify(|sample| sample.is_outdated = true);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.worker.close();
        self.0.dataplane.close();
        self.0.monitor.close();
    }
}

fn order(config: &HostConfig) -> Order {
    config.install_routes.map_or(Order::Off, Order::Install)
}

fn open(mark: Mark) -> Result<Kernel, HostError> {
    let mut kernel = Kernel::open(mark)?;
    // The kernel checks the privilege for a change of nothing as for any other.
    match kernel.call(link::change(link::LOOPBACK, Vec::new())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(HostError::Unprivileged)
        }
        outcome => Ok(outcome.map(|()| kernel)?),
    }
}

//! The thread that brings the kernel to what the daemon wishes, and keeps it there.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

use super::{
    HostVip, Presence, Report, Shared, addresses::Addresses, arp, kernel::Kernel, mailbox::lock,
    reporter::Reporter, source_rule,
};
use crate::{config::host::HostConfig, name::Name};

/// After the kernel could not be read, or the daemon had no room for a report.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Wishes {
    pub vips: HashMap<Name, Option<HostVip>>,
    pub config: Option<HostConfig>,
    pub sweep: bool,
    pub stop: bool,
    /// Nobody is left to wish for anything: end, and change nothing.
    pub abandon: bool,
    /// Dropped once all of this is done.
    pub waiters: Vec<oneshot::Sender<()>>,
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    kernel: Kernel,
    config: HostConfig,
    vips: BTreeMap<Name, Arc<HostVip>>,
    addresses: Addresses,
    reporter: Reporter,
    waiters: Vec<oneshot::Sender<()>>,
    /// Whether `vips` is all of them.
    is_swept: bool,
    is_stopping: bool,
    /// The config or the set of VIP addresses has changed.
    is_reshaped: bool,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        kernel: Kernel,
        config: HostConfig,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        Self {
            shared,
            kernel,
            config,
            vips: BTreeMap::new(),
            addresses: Addresses::new(Instant::now()),
            reporter: Reporter::new(reports),
            waiters: Vec::new(),
            is_swept: false,
            is_stopping: false,
            is_reshaped: true,
        }
    }

    pub(super) fn run(mut self) {
        loop {
            let wishes = self.shared.wishes.take();
            if wishes.abandon {
                return;
            }
            self.accept(wishes);
            let outcome = self.step(Instant::now());
            let trouble = outcome.as_ref().err();
            let trouble = trouble.map(|error| format!("cannot follow the kernel: {error}"));
            lock(&self.shared.status).warn("kernel", trouble);
            match outcome {
                Ok(true) if self.is_stopping => return self.leave(),
                Ok(true) => self.report(),
                Ok(false) => {}
                Err(_) => std::thread::sleep(PAUSE),
            }
            self.reporter.flush();
            self.wait();
        }
    }

    fn accept(&mut self, mut wishes: Wishes) {
        for (name, vip) in wishes.vips {
            self.replace(name, vip);
        }
        if let Some(config) = wishes.config {
            self.config = config;
            self.is_reshaped = true;
        }
        if wishes.stop {
            self.is_stopping = true;
            let mut leaving = self.vips.clone();
            leaving.retain(|_, vip| vip.presence != Presence::Linger);
            for (name, vip) in leaving {
                let mut vip = HostVip::clone(&vip);
                vip.presence = Presence::Absent;
                self.replace(name, Some(vip));
            }
        }
        if wishes.sweep || wishes.stop {
            self.is_swept = true;
            self.is_reshaped = true;
            self.addresses.sweep(&self.kernel.view);
        }
        self.waiters.append(&mut wishes.waiters);
    }

    fn replace(&mut self, name: Name, vip: Option<HostVip>) {
        let new = vip.map(Arc::new);
        let old = self.vips.remove(&name);
        self.addresses.replace(old.as_ref(), new.as_ref());
        self.is_reshaped |=
            old.as_ref().map(|v| &v.addresses) != new.as_ref().map(|v| &v.addresses);
        self.reporter.forget(&name);
        self.vips.extend(new.map(|vip| (name, vip)));
    }

    /// True once the kernel is as wished, as far as it can be.
    fn step(&mut self, now: Instant) -> io::Result<bool> {
        let mut changes = self.kernel.take_changes()?;
        changes.node |= std::mem::take(&mut self.is_reshaped);
        self.addresses.notice(&changes, &self.kernel.view);
        if changes.node {
            self.shape_node();
        }
        self.addresses.work(&mut self.kernel, now)?;
        let warning = self.addresses.warning().cloned();
        lock(&self.shared.status).warn("addresses", warning);

        let changes = self.kernel.take_changes()?;
        self.addresses.notice(&changes, &self.kernel.view);
        self.is_reshaped |= changes.node;
        Ok(self.addresses.is_settled())
    }

    fn shape_node(&mut self) {
        if self.addresses.has_ipv4() {
            let outcome = arp::silence(&mut self.kernel);
            lock(&self.shared.status).warn("arp", outcome.err());
        }
        if self.is_swept {
            let needs_rule = |vip: &&Arc<HostVip>| {
                self.config.source_rule && !(self.is_stopping && vip.presence == Presence::Absent)
            };
            let vips = self.vips.values().filter(needs_rule);
            let vips = Vec::from_iter(vips.flat_map(|vip| vip.addresses.iter().copied()));
            let outcome = source_rule::apply(&mut self.kernel, &vips);
            lock(&self.shared.status).warn("source rule", outcome.err());
        }
    }

    fn report(&mut self) {
        for (name, vip) in &self.vips {
            let result = self.addresses.result(vip);
            self.reporter.applied(name, vip.revision, result);
        }
        self.reporter.flush();
        self.waiters.clear();
    }

    fn wait(&self) {
        let now = Instant::now();
        let mut timeout = self.addresses.wake_at(now).saturating_duration_since(now);
        if self.is_reshaped {
            timeout = Duration::ZERO;
        } else if self.reporter.is_behind() {
            timeout = timeout.min(PAUSE);
        }
        self.shared.wishes.wait([self.kernel.as_fd()], timeout);
    }

    fn leave(mut self) {
        if let Err(error) = self.addresses.leave(&mut self.kernel, self.config.linger) {
            tracing::warn!("cannot leave the addresses in order: {error}");
        }
        // The daemon takes the end of the reports for a crash of this thread.
        self.waiters.clear();
        while !self.shared.wishes.take().abandon {
            self.shared.wishes.wait([], Duration::MAX);
        }
    }
}

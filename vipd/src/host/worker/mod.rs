//! The thread that keeps the VIPs' addresses, passes on what needs rules, and reports the results.

mod changes;
mod pending;
mod reporter;

use std::{
    collections::{BTreeSet, HashMap},
    io, mem,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

pub(super) use self::changes::Changes;
use self::{pending::PendingRules, reporter::Reporter};
use super::{
    Shared,
    addresses::{Addresses, arp},
    claims::Claim,
    dataplane::{Progress, Settings},
    kernel::Kernel,
    monitor::{Census, Connections},
    routes::source_rule,
    status::Topic,
};
use crate::model::{
    host::{ApplyError, HostConfig, HostVip, Presence, Report},
    name::Name,
};

/// How long to wait after the kernel could not be read, or the daemon had no room for a report.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Inbox {
    pub changes: Changes,
    pub config: Option<HostConfig>,
    pub sweep: bool,
    pub stop: bool,
    /// They are dropped once all of this is done.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// Each is told how often the node itself has changed, up to the moment of asking.
    pub askers: Vec<oneshot::Sender<u64>>,
    pub progress: Option<Progress>,
    /// Each comes with the revision of the VIP for which it was taken.
    pub censuses: HashMap<Name, (u64, Census)>,
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    kernel: Kernel,
    config: HostConfig,
    addresses: Addresses,
    /// What the dataplane has been told, and what is still to be delivered to it.
    settings: Option<Settings>,
    outbox: Changes,
    rules: PendingRules,
    /// Whether the dataplane keeps ARP from telling of VIPs.
    is_arp_filtered: bool,
    reporter: Reporter,
    unreported: BTreeSet<Name>,
    waiters: Vec<oneshot::Sender<()>>,
    askers: Vec<oneshot::Sender<u64>>,
    /// How often links, the node's own addresses or its default routes have changed.
    node_changes: u64,
    /// Whether the daemon has named all its VIPs.
    is_swept: bool,
    is_stopping: bool,
    /// Something has changed that ARP or the source rule depends on.
    is_reshaped: bool,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        kernel: Kernel,
        config: HostConfig,
        reports: mpsc::Sender<Report>,
    ) -> Self {
        let now = Instant::now();
        Self {
            shared,
            kernel,
            config,
            addresses: Addresses::new(now),
            settings: None,
            outbox: Changes::default(),
            rules: PendingRules::new(now),
            is_arp_filtered: false,
            reporter: Reporter::new(reports),
            unreported: BTreeSet::new(),
            waiters: Vec::new(),
            askers: Vec::new(),
            node_changes: 0,
            is_swept: false,
            is_stopping: false,
            is_reshaped: true,
        }
    }

    pub(super) fn run(mut self) {
        while let Some(inbox) = self.shared.worker.take() {
            let now = Instant::now();
            self.accept(inbox, now);
            let trouble = self.step(now).err();
            let is_settled = self.addresses.is_settled() && self.rules.is_settled();
            if trouble.is_some() {
                std::thread::sleep(PAUSE);
            } else if is_settled && self.is_stopping {
                return self.leave();
            } else {
                self.report();
            }
            self.reporter.flush();
            if is_settled && trouble.is_none() {
                self.waiters.clear();
            }
            let trouble = trouble.map(|error| format!("cannot follow the kernel: {error}"));
            let stall = (self.rules.is_stalled()).then(|| ApplyError::RulesStalled.to_string());
            (self.shared).warn(Topic::Kernel, trouble.into_iter().chain(stall));
            self.wait();
        }
    }

    fn accept(&mut self, mut inbox: Inbox, now: Instant) {
        self.waiters.append(&mut inbox.waiters);
        self.askers.append(&mut inbox.askers);
        if let Some(progress) = inbox.progress {
            let is_filtered = progress.is_arp_filtered;
            self.is_reshaped |= mem::replace(&mut self.is_arp_filtered, is_filtered) != is_filtered;
            let answered = self.rules.handle_progress(now, progress);
            answered
                .into_iter()
                .for_each(|name| self.follow_rules(name));
        }
        let stalled = self.rules.handle_timeout(now);
        stalled.into_iter().for_each(|name| self.follow_rules(name));
        if self.is_stopping {
            return;
        }
        if let Some(config) = inbox.config {
            self.config = config;
            self.is_reshaped = true;
        }
        for (name, vip) in inbox.changes.vips {
            self.replace(name, vip);
        }
        for (name, states) in inbox.changes.backends {
            if (self.vip(&name)).is_some_and(|vip| !vip.ports.is_empty()) {
                self.rules.expect(&name);
                self.unreported
                    .extend(self.rules.is_stalled().then(|| name.clone()));
                self.outbox.backends.entry(name).or_default().extend(states);
            }
        }
        for (name, (revision, census)) in inbox.censuses {
            if self.vip(&name).is_some_and(|vip| vip.revision == revision) {
                self.reporter.connections(name, census);
            }
        }
        if inbox.stop {
            self.wind_down();
        }
        if inbox.sweep || inbox.stop {
            self.is_swept = true;
            self.is_reshaped = true;
            self.addresses.sweep(&self.kernel.view);
        }
    }

    /// Leaves the VIPs that linger for a connection, and the rules of those that still balance one.
    fn wind_down(&mut self) {
        self.is_stopping = true;
        let has_handoff = self.config.handoff.is_some();
        let vips = self.addresses.claims().all();
        let vips = Vec::from_iter(vips.map(|claim| (claim.name.clone(), Arc::clone(&claim.vip))));
        let has_rules = has_handoff || vips.iter().any(|(_, vip)| !vip.ports.is_empty());
        let connections = has_rules.then(Connections::read).and_then(Result::ok);
        let mut is_anything_left = false;
        for (name, vip) in vips {
            let connections = connections.as_ref();
            let stays = vip.presence == Presence::Linger
                && vip.addresses.iter().any(|&net| self.kernel.view.has(net))
                && connections.is_none_or(|all| all.census(&vip, has_handoff).open > 0);
            is_anything_left |= stays;
            if !stays {
                let absent = || HostVip {
                    presence: Presence::Absent,
                    ..HostVip::clone(&vip)
                };
                let is_in_use = connections.is_some_and(|all| all.are_balanced_by(&vip));
                self.replace(name, is_in_use.then(absent).map(Arc::new));
            }
        }
        if !is_anything_left {
            self.config.handoff = None;
            self.config.source_rule = false;
        }
    }

    fn replace(&mut self, name: Name, vip: Option<Arc<HostVip>>) {
        let had_ipv4 = self.addresses.claims().has_ipv4();
        let needs_rules = vip.as_ref().is_some_and(|vip| self.needs_rules(vip));
        if needs_rules {
            self.rules.expect(&name);
            self.outbox.set_vip(name.clone(), vip.clone());
        } else {
            self.rules.forget(&name);
            if self.vip(&name).is_some_and(|old| self.needs_rules(old)) {
                self.outbox.set_vip(name.clone(), None);
            }
        }
        self.reporter.forget(&name);
        self.claim(name, vip);
        self.is_reshaped |=
            self.config.source_rule || had_ipv4 != self.addresses.claims().has_ipv4();
    }

    fn follow_rules(&mut self, name: Name) {
        match self.vip(&name).cloned() {
            Some(vip) => self.claim(name, Some(vip)),
            None => self.rules.forget(&name),
        }
    }

    /// An address is added only after its rules, so that no client arrives ahead of them.
    fn claim(&mut self, name: Name, vip: Option<Arc<HostVip>>) {
        let claim = vip.map(|vip| {
            // Without forwarding the rules are there, and the node's own clients can use them.
            let has_rules = matches!(
                self.rules_result(&name, &vip),
                Some(Ok(()) | Err(ApplyError::ForwardingOff { .. }))
            );
            let presence = match vip.presence {
                Presence::Serve if !has_rules => Presence::Adopt,
                presence => presence,
            };
            let name = name.clone();
            Claim {
                name,
                vip,
                presence,
            }
        });
        self.addresses.replace(&name, claim, &self.kernel.view);
        self.unreported.insert(name);
    }

    /// A VIP is still worth announcing without hand-off, but not without its own rules.
    fn rules_result(&self, name: &Name, vip: &HostVip) -> Option<Result<(), ApplyError>> {
        let result = self.rules.result(name)?;
        Some(if vip.has_own_rules() { result } else { Ok(()) })
    }

    fn needs_rules(&self, vip: &HostVip) -> bool {
        vip.has_own_rules()
            || self.config.handoff.is_some()
            || self
                .settings
                .as_ref()
                .is_some_and(Settings::covers_all_vips)
    }

    fn vip(&self, name: &Name) -> Option<&Arc<HostVip>> {
        Some(&self.addresses.claims().of(name)?.vip)
    }

    /// Renewal goes on even while the kernel cannot be read.
    fn step(&mut self, now: Instant) -> io::Result<()> {
        let noticed = self.notice();
        self.deliver(now);
        if mem::take(&mut self.is_reshaped) {
            self.shape_node();
        }
        self.addresses.work(&mut self.kernel, now)?;
        (self.shared).warn(Topic::Addresses, self.addresses.warning());
        noticed.and_then(|()| self.notice())
    }

    fn notice(&mut self) -> io::Result<()> {
        let askers = mem::take(&mut self.askers);
        let changes = self.kernel.take_changes()?;
        self.node_changes += u64::from(changes.node);
        for asker in askers {
            let _ = asker.send(self.node_changes);
        }
        if changes.node || changes.routes {
            self.shared.routes_disturbed.notify_one();
        }
        self.is_reshaped |= changes.node;
        self.addresses.notice(&changes, &self.kernel.view);
        Ok(())
    }

    fn deliver(&mut self, now: Instant) {
        if !self.is_swept {
            return;
        }
        let settings = Settings {
            handoff: self.config.handoff.clone(),
            source_rule: self.config.source_rule,
            filters_arp: self.wants_arp_filter(),
        };
        let old = self.settings.replace(settings.clone());
        if old.as_ref() == Some(&settings) && self.outbox.is_empty() {
            return;
        }
        if old.is_some_and(|old| old.covers_all_vips()) != settings.covers_all_vips() {
            let plain = (self.addresses.claims().all()).filter(|c| !c.vip.has_own_rules());
            for Claim { name, vip, .. } in plain {
                let vip = settings.covers_all_vips().then(|| Arc::clone(vip));
                self.outbox.set_vip(name.clone(), vip);
            }
        }
        let (changes, ticket) = (mem::take(&mut self.outbox), self.rules.next_ticket(now));
        self.shared.dataplane.post(|inbox| {
            inbox.changes.append(changes);
            inbox.delivery = Some((ticket, settings));
        });
    }

    /// `arp_ignore` would silence the other programs' local routes along with the VIPs.
    fn wants_arp_filter(&self) -> bool {
        self.addresses.claims().has_ipv4() && !self.kernel.view.foreign_local_routes.is_empty()
    }

    fn shape_node(&mut self) {
        if self.addresses.claims().has_ipv4() {
            let is_filtered = self.is_arp_filtered && self.wants_arp_filter();
            let outcome = arp::configure(&mut self.kernel, is_filtered);
            self.shared.warn(Topic::Arp, outcome.err());
        }
        if self.is_swept {
            let mut vips = Vec::new();
            if self.config.source_rule {
                vips.extend(self.addresses.claims().all().map(|claim| &*claim.vip));
            }
            let outcome = source_rule::apply(&mut self.kernel, &vips);
            self.shared.warn(Topic::SourceRule, outcome.err());
        }
    }

    fn report(&mut self) {
        if let Some(until) = self.addresses.take_renewal() {
            self.reporter.renewed(until);
        }
        self.unreported.extend(self.addresses.take_changed_vips());
        for name in mem::take(&mut self.unreported) {
            let Some(vip) = self.vip(&name) else {
                continue;
            };
            // The dataplane's answer brings the VIP here again.
            let Some(rules) = self.rules_result(&name, vip) else {
                continue;
            };
            match self.addresses.result(vip) {
                Some(result) => (self.reporter).applied(name, vip.revision, result.and(rules)),
                None => drop(self.unreported.insert(name)),
            }
        }
    }

    fn wait(&self) {
        let now = Instant::now();
        let wake_at = self.rules.poll_timeout().into_iter();
        let wake_at = wake_at.fold(self.addresses.wake_at(now), Instant::min);
        let mut timeout = wake_at.saturating_duration_since(now);
        if self.is_reshaped {
            timeout = Duration::ZERO;
        } else if self.reporter.is_behind() {
            timeout = timeout.min(PAUSE);
        }
        self.shared.worker.wait([self.kernel.as_fd()], timeout);
    }

    fn leave(mut self) {
        self.shared.dataplane.close();
        if let Err(error) = self.addresses.leave(&mut self.kernel, self.config.linger) {
            tracing::warn!("cannot leave the addresses in order: {error}");
        }
        // The daemon takes the end of the reports for a crash of this thread.
        self.waiters.clear();
        while self.shared.worker.take().is_some() {
            self.shared.worker.wait([], Duration::MAX);
        }
    }
}

//! The thread that reads what is slow to read: connection tracking, counters and others' chains.
//!
//! Each job rests in proportion to how long it took, so a large table costs a bounded share of a
//! core, and no request of a client ever causes a dump.

mod counters;
mod firewall;
mod linger;
mod stuck;
mod wake;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io, mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use ipnet::IpNet;

pub(super) use self::{
    counters::Sample,
    linger::{Census, Connections},
    stuck::StuckFlows,
};
use self::{counters::Sampler, firewall::Firewall};
use super::{
    Shared,
    kernel::{flows, nftables::Query},
    status::Topic,
};
use crate::model::{
    host::{HostVip, Presence, Protocol},
    name::Name,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a VIP lingers before its connections are first counted. That walks the kernel's tables,
/// and many a VIP is back by then, as a new one is that only waited for its endpoints.
const FIRST_CENSUS: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Inbox {
    pub vips: HashMap<Name, Option<Watched>>,
    stuck: HashMap<(Name, Protocol, u16), StuckFlows>,
    /// All VIPs have been posted, and their rules are up to date.
    pub has_all_vips: bool,
    pub has_firewall_changed: bool,
}

/// A VIP that is balanced, or that lingers.
pub(super) struct Watched {
    pub vip: Arc<HostVip>,
    /// Whether the node's own clients go to other members.
    pub is_handed_off: bool,
    pub needs_forwarding: bool,
    /// For each port, the backends that are on this node.
    pub on_node: Vec<Vec<SocketAddr>>,
}

pub(super) struct Monitor {
    shared: Arc<Shared>,
    vips: BTreeMap<Name, Watched>,
    lingering: BTreeSet<Name>,
    forwarded: BTreeSet<Name>,
    stuck: HashMap<(Name, Protocol, u16), StuckFlows>,
    query: Option<Query>,
    sampler: Sampler,
    firewall: Firewall,
    has_all_vips: bool,
    clearing: Pace,
    census: Pace,
    sampling: Pace,
    checking: Pace,
}

/// A job's pace, the job, and whether there is anything for it to do.
type Job = (fn(&mut Monitor) -> &mut Pace, fn(&mut Monitor), bool);

/// When a job may run again.
struct Pace {
    /// This holds for a run that someone is waiting for.
    soonest: Instant,
    regular: Instant,
}

/// Finds the longest prefix that holds an address.
struct PrefixIndex<T> {
    prefixes: HashMap<IpNet, T>,
    lengths: BTreeSet<u8>,
}

impl Inbox {
    pub(super) fn add_stuck(&mut self, vip: &Name, ports: Vec<StuckFlows>) {
        let keyed = |port: StuckFlows| ((vip.clone(), port.protocol, port.port), port);
        self.stuck.extend(ports.into_iter().map(keyed));
    }
}

impl Monitor {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            vips: BTreeMap::new(),
            lingering: BTreeSet::new(),
            forwarded: BTreeSet::new(),
            stuck: HashMap::new(),
            query: None,
            sampler: Sampler::default(),
            firewall: Firewall::default(),
            has_all_vips: false,
            clearing: Pace::new(),
            census: Pace::new(),
            sampling: Pace::new(),
            checking: Pace::new(),
        }
    }

    pub(super) fn run(mut self) {
        while let Some(inbox) = self.shared.monitor.take() {
            self.accept(inbox);
            let wake_at = self.step();
            (self.shared.monitor).wait([], wake_at.saturating_duration_since(Instant::now()));
        }
    }

    fn accept(&mut self, inbox: Inbox) {
        for (name, watched) in inbox.vips {
            let was_counting = !self.lingering.is_empty();
            self.lingering.remove(&name);
            self.forwarded.remove(&name);
            self.sampler.handle_change();
            let Some(watched) = watched else {
                self.vips.remove(&name);
                continue;
            };
            if watched.vip.presence == Presence::Linger {
                self.census.expect_run(FIRST_CENSUS, was_counting);
                self.lingering.insert(name.clone());
            }
            self.forwarded
                .extend(watched.needs_forwarding.then(|| name.clone()));
            self.vips.insert(name, watched);
        }
        self.stuck.extend(inbox.stuck);
        self.firewall.has_changed |= inbox.has_firewall_changed;
        self.has_all_vips |= inbox.has_all_vips;
        if inbox.has_all_vips {
            self.sampling.hurry();
        }
    }

    /// Returns when the next job is due.
    fn step(&mut self) -> Instant {
        self.clearing.hurry();
        let jobs: [Job; 4] = [
            (
                |it| &mut it.clearing,
                Self::clear_flows,
                !self.stuck.is_empty(),
            ),
            (
                |it| &mut it.census,
                Self::count_connections,
                !self.lingering.is_empty(),
            ),
            (|it| &mut it.sampling, Self::sample, self.has_all_vips),
            (|it| &mut it.checking, Self::check, true),
        ];
        let mut wake_at = Instant::now() + LONGEST_REST;
        for (pace, job, _) in jobs.into_iter().filter(|&(.., is_wanted)| is_wanted) {
            let started = Instant::now();
            if started >= pace(self).regular {
                job(self);
                pace(self).rest(started);
            }
            wake_at = wake_at.min(pace(self).regular);
        }
        wake_at
    }

    fn clear_flows(&mut self) {
        if let Err(error) = stuck::clear(mem::take(&mut self.stuck).into_values().collect()) {
            tracing::warn!("cannot clear the flows of backends that are down: {error}");
        }
    }

    fn count_connections(&mut self) {
        let connections = Connections::read().inspect(|connections| {
            let census = |name: &Name| {
                let Watched {
                    vip, is_handed_off, ..
                } = self.vips.get(name)?;
                Some((
                    name.clone(),
                    (vip.revision, connections.census(vip, *is_handed_off)),
                ))
            };
            let censuses = Vec::from_iter(self.lingering.iter().filter_map(census));
            self.shared
                .worker
                .post(|inbox| inbox.censuses.extend(censuses));
        });
        let problem = connections
            .err()
            .map(|e| format!("cannot count open connections: {e}"));
        self.shared.warn(Topic::Connections, problem);
    }

    fn sample(&mut self) {
        let was_outdated = self.shared.sample.borrow().is_outdated;
        let sampled = match self.vips.is_empty() {
            true => Ok(Some(Arc::default())),
            false => open(&mut self.query, &self.shared)
                .and_then(|query| self.sampler.sample(query, &self.vips, &self.shared.totals)),
        };
        self.query
            .take_if(|_| sampled.is_err() || self.vips.is_empty());
        self.shared.sample.send_modify(|sample| {
            sample.is_outdated &= !was_outdated;
            if let Ok(Some(backends)) = sampled {
                sample.backends = backends;
            }
        });
    }

    fn check(&mut self) {
        let usage =
            flows::usage().filter(|it| u64::from(it.entries) * 5 >= u64::from(it.limit) * 4);
        let warning = usage.map(|usage| {
            format!(
                "the connection tracking table is over 80% full, and the kernel drops new \
                 connections at {} entries; raise net.netfilter.nf_conntrack_max",
                usage.limit
            )
        });
        self.shared.warn(Topic::Conntrack, warning);

        let mut warning = None;
        if self.forwarded.is_empty() {
            self.firewall.has_changed = true;
        } else if let Ok(query) = open(&mut self.query, &self.shared) {
            self.firewall.observe(query);
            warning = self.firewall.warning();
        }
        self.shared.warn(Topic::Firewall, warning);
    }
}

fn open<'a>(query: &'a mut Option<Query>, shared: &Shared) -> io::Result<&'a mut Query> {
    let opened = query
        .take()
        .map_or_else(|| Query::open(shared.mark.table()), Ok)?;
    Ok(query.insert(opened))
}

impl Pace {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            soonest: now,
            regular: now,
        }
    }

    fn hurry(&mut self) {
        self.regular = self.soonest;
    }

    /// Has the job run after `delay`, unless it is in use and due before that.
    fn expect_run(&mut self, delay: Duration, is_in_use: bool) {
        let at = self.soonest.max(Instant::now() + delay);
        self.regular = if is_in_use { at.min(self.regular) } else { at };
    }

    fn rest(&mut self, started: Instant) {
        let (took, now) = (started.elapsed(), Instant::now());
        self.soonest = now + took;
        self.regular = now + (took * 20).clamp(INTERVAL, LONGEST_REST);
    }
}

impl<T> PrefixIndex<T> {
    fn new(prefixes: HashMap<IpNet, T>) -> Self {
        let lengths = prefixes.keys().map(IpNet::prefix_len).collect();
        Self { prefixes, lengths }
    }

    fn get(&self, ip: IpAddr) -> Option<&T> {
        let mut lengths = self.lengths.iter().rev();
        lengths.find_map(|&length| self.prefixes.get(&IpNet::new(ip, length).ok()?.trunc()))
    }
}

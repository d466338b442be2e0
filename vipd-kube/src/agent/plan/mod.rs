//! From what the cluster has to what this node's vipd should have. It does no I/O and reads no clock.
//!
//! Each address is one VIP, named after it, whose health is the best verdict of the Services that
//! hold it. A Service that this node does not serve keeps its VIP, as down: the address then stays
//! for open connections, and `vipctl explain` has the reason.
//!
//! A change to a Service or a slice costs that Service. One to the configuration, to this Node or
//! to vipd's own peers costs a pass over all of them.

mod attributes;
mod peers;
mod specs;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use ipnet::IpNet;

use self::{
    attributes::Advertised,
    peers::{Sessions, Sources},
    verdict::{Bar, History, Rules, Situation, Verdict},
};
pub(super) use self::{peers::ForeignPeer, verdict::Standing};
use super::facts::{Endpoints, Key, Node, Service, Slice};
use crate::{
    api::Password,
    model::{Advertisement, Config, Family, Labels, MAX_HANDOFF_MEMBERS},
};

/// After an outage kube-proxy can pause for a minute before it watches, and another before it lists.
const LONGEST_PROXY_BACKOFF: Duration = Duration::from_secs(120);

pub(super) struct Planner {
    node: Key,
    uses_handoff: bool,
    /// Until then, all that arrives was there before the agent started.
    has_started: bool,
    /// Until then kube-proxy may not hear of a new Service, although it is healthy.
    proxy_backs_off_until: Option<Instant>,

    config: Config,
    daemon: Daemon,
    refused: Refusals,
    nodes: BTreeMap<Key, Node>,
    passwords: HashMap<Key, Password>,
    services: HashMap<Key, Box<Entry>>,
    slices: HashMap<Key, Slice>,
    /// Pairs of a Service and one of its slices.
    slices_of: BTreeSet<(Key, Key)>,
    rules: BTreeMap<Family, Rules>,

    setup: Setup,
    /// Pairs of an address and a Service that holds it.
    holders: BTreeSet<(IpAddr, Key)>,
    /// How many addresses of each standing each advertisement puts into an aggregate.
    aggregates: BTreeMap<IpNet, BTreeMap<(Standing, usize), usize>>,
    /// The Services whose verdict may change with no change to themselves or their slices.
    unsettled: BTreeSet<Key>,

    is_setup_stale: bool,
    stale_services: BTreeSet<Key>,
    /// What vipd has not been told yet.
    needs_whole: bool,
    changed_prefixes: BTreeSet<IpNet>,
    changed_notes: BTreeSet<Key>,
}

/// What the local vipd has of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Daemon {
    pub manages_host: bool,
    pub has_own_handoff: bool,
    pub peers: Vec<ForeignPeer>,
}

/// What vipd would not take, with its reasons. It is left out, so that it costs nothing else.
#[derive(Default, PartialEq)]
struct Refusals {
    vips: BTreeMap<String, String>,
    peers: BTreeMap<String, String>,
    handoff: Option<String>,
}

/// All that follows from the configuration and the Nodes, and is the same for every Service.
#[derive(Default, PartialEq)]
struct Setup {
    bar: Option<Bar>,
    sessions: Sessions,
    advertised: Vec<Advertised>,
    members: Vec<IpAddr>,
}

struct Entry {
    service: Service,
    /// One for each of its addresses.
    addresses: Box<[Address]>,
}

struct Address {
    ip: IpAddr,
    history: History,
    decision: Decision,
}

#[derive(Clone, PartialEq)]
struct Decision {
    verdict: Verdict,
    /// Places in [`Setup::advertised`]. There are none while the route is withdrawn.
    advertised: Box<[usize]>,
    /// A shorter aggregate would reach beyond the address's pool.
    shortest: u8,
    weight: Option<u32>,
}

/// A Local Service's address, and where kube-proxy says whether it has an endpoint for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct HealthCheck {
    service: Key,
    address: IpAddr,
    pub target: SocketAddr,
}

impl Planner {
    pub(super) fn new(node: &str, has_kube_proxy: bool, uses_handoff: bool) -> Self {
        let rules = if has_kube_proxy {
            Rules::Unknown
        } else {
            Rules::Unneeded
        };
        Self {
            node: node.into(),
            uses_handoff,
            has_started: false,
            proxy_backs_off_until: None,
            config: Config::default(),
            daemon: Daemon::default(),
            refused: Refusals::default(),
            nodes: BTreeMap::new(),
            passwords: HashMap::new(),
            services: HashMap::new(),
            slices: HashMap::new(),
            slices_of: BTreeSet::new(),
            rules: Family::BOTH.map(|family| (family, rules)).into(),
            setup: Setup::default(),
            holders: BTreeSet::new(),
            aggregates: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            is_setup_stale: true,
            stale_services: BTreeSet::new(),
            needs_whole: true,
            changed_prefixes: BTreeSet::new(),
            changed_notes: BTreeSet::new(),
        }
    }

    pub(super) fn set_config(&mut self, mut config: Config) {
        config.fall_back_on(&self.config);
        if self.config.pools != config.pools {
            self.stale_services.extend(self.services.keys().cloned());
        }
        if self.config != config {
            self.config = config;
            self.retry_setup();
        }
    }

    pub(super) fn set_daemon(&mut self, daemon: Daemon) {
        self.needs_whole |= self.daemon.manages_host != daemon.manages_host;
        self.is_setup_stale |= self.daemon != daemon;
        self.daemon = daemon;
    }

    pub(super) fn set_node(&mut self, name: Key, node: Option<Node>) {
        if self.nodes.get(&name) == node.as_ref() {
            return;
        }
        if name == self.node {
            self.retry_setup();
        }
        match node {
            Some(node) => self.nodes.insert(name, node),
            None => self.nodes.remove(&name),
        };
        self.is_setup_stale = true;
    }

    pub(super) fn set_password(&mut self, secret: Key, password: Option<Password>) {
        if self.passwords.get(&secret) == password.as_ref() {
            return;
        }
        match password {
            Some(password) => self.passwords.insert(secret, password),
            None => self.passwords.remove(&secret),
        };
        self.retry_setup();
    }

    pub(super) fn set_slice(&mut self, key: Key, slice: Option<Slice>) {
        if let Some(old) = self.slices.remove(&key) {
            self.slices_of.remove(&(old.service.clone(), key.clone()));
            self.touch(&old.service);
        }
        if let Some(slice) = slice {
            self.slices_of.insert((slice.service.clone(), key.clone()));
            self.touch(&slice.service);
            self.slices.insert(key, slice);
        }
    }

    pub(super) fn set_service(&mut self, now: Instant, key: Key, service: Option<Service>) {
        if self.services.get(&key).map(|entry| &entry.service) == service.as_ref() {
            return;
        }
        let old = self.services.remove(&key);
        for address in old.iter().flat_map(|entry| &entry.addresses) {
            self.holders.remove(&(address.ip, key.clone()));
            self.count(address.ip, &address.decision, usize::saturating_sub);
        }
        self.changed_notes.insert(key.clone());
        let Some(service) = service else {
            self.unsettled.remove(&key);
            return;
        };
        let old = old.filter(|old| old.service.is_local == service.is_local);
        let address = |&ip: &IpAddr| {
            let mut known = old.iter().flat_map(|entry| &entry.addresses);
            let fresh = History {
                changed_at: Some(now)
                    .max(self.proxy_backs_off_until)
                    .filter(|_| self.has_started),
                ..History::default()
            };
            Address {
                ip,
                history: known.find(|it| it.ip == ip).map_or(fresh, |it| it.history),
                decision: Decision::withdrawn(Verdict::Foreign),
            }
        };
        let addresses = Box::from_iter(service.addresses.iter().map(address));
        (self.holders).extend(service.addresses.iter().map(|&ip| (ip, key.clone())));
        self.stale_services.insert(key.clone());
        self.services
            .insert(key, Entry { service, addresses }.into());
    }

    /// kube-proxy has rules for what was there at the start, and for the changes up to `until`.
    pub(super) fn set_rules_written(&mut self, family: Family, until: Option<Instant>) {
        self.rules.entry(family).and_modify(|rules| match rules {
            Rules::Unneeded => {}
            Rules::Unknown => *rules = Rules::Written(until),
            Rules::Written(known) => *known = until.max(*known),
        });
        self.stale_services.extend(self.unsettled.iter().cloned());
    }

    /// kube-proxy has had the same outage, and its pauses grow with it. Only new addresses wait for
    /// that, since a Service whose pods come back would be down for longer.
    pub(super) fn allow_for_outage(&mut self, now: Instant, outage: Duration) {
        let until = now + LONGEST_PROXY_BACKOFF.min(outage * 4);
        self.proxy_backs_off_until = self.proxy_backs_off_until.max(Some(until));
    }

    /// Takes a health check that has passed.
    pub(super) fn confirm(&mut self, check: &HealthCheck) {
        let addresses = self.services.get_mut(&check.service).into_iter();
        for address in addresses.flat_map(|entry| &mut entry.addresses) {
            address.history.is_confirmed |= address.ip == check.address;
        }
        self.touch(&check.service);
    }

    pub(super) fn refuse_vip(&mut self, name: String, why: String) {
        if let Ok(address) = name.parse() {
            let holders = Vec::from_iter(self.holders_of(address).map(|(key, ..)| key.clone()));
            self.changed_notes.extend(holders);
        }
        self.refused.vips.insert(name, why);
    }

    pub(super) fn refuse_peer(&mut self, name: String, why: String) {
        self.refused.peers.insert(name, why);
        self.is_setup_stale = true;
    }

    pub(super) fn refuse_handoff(&mut self, why: String) {
        self.refused.handoff = Some(why);
        self.is_setup_stale = true;
    }

    /// Has all that was refused offered again.
    pub(super) fn forget_refusals(&mut self) {
        if mem::take(&mut self.refused) != Refusals::default() {
            (self.is_setup_stale, self.needs_whole) = (true, true);
        }
    }

    /// Call it once everything has been listed, and after any input, before asking what to send.
    pub(super) fn decide(&mut self, now: Instant) {
        self.has_started = true;
        if mem::take(&mut self.is_setup_stale) {
            self.follow_setup();
        }
        for key in mem::take(&mut self.stale_services) {
            self.decide_service(now, key);
        }
    }

    pub(super) fn handle_timeout(&mut self) {
        self.stale_services.extend(self.unsettled.iter().cloned());
    }

    /// Whether a verdict waits for kube-proxy or for time to pass.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub(super) fn health_checks(&self) -> impl Iterator<Item = HealthCheck> {
        let entries = self
            .unsettled
            .iter()
            .filter_map(|key| self.services.get_key_value(key));
        entries.flat_map(move |(key, entry)| {
            let waiting = entry.addresses.iter();
            let waiting = waiting.filter(|it| it.decision.verdict == Verdict::AwaitsHealthCheck);
            waiting.filter_map(move |address| {
                // In nftables mode kube-proxy listens on the Node's own addresses alone.
                let host = self.own_node()?.address(Family::of(address.ip));
                let loopback = match address.ip {
                    IpAddr::V4(_) => IpAddr::from(std::net::Ipv4Addr::LOCALHOST),
                    IpAddr::V6(_) => IpAddr::from(std::net::Ipv6Addr::LOCALHOST),
                };
                Some(HealthCheck {
                    service: key.clone(),
                    address: address.ip,
                    target: (host.unwrap_or(loopback), entry.service.health_check_port?).into(),
                })
            })
        })
    }

    pub(super) fn own_node(&self) -> Option<&Node> {
        self.nodes.get(&self.node)
    }

    fn touch(&mut self, service: &Key) {
        if self.services.contains_key(service) {
            self.stale_services.insert(service.clone());
        }
    }

    /// The edit may have mended a peer that vipd has refused, or removed the one that was in its way.
    fn retry_setup(&mut self) {
        self.refused.peers.clear();
        self.is_setup_stale = true;
    }

    fn follow_setup(&mut self) {
        let no_labels = Labels::new();
        let node_labels = self.own_node().map_or(&no_labels, |node| &node.labels);
        let sources = Sources {
            node_labels,
            foreign: &self.daemon.peers,
            passwords: &self.passwords,
            refused: &self.refused.peers,
            earlier: &self.setup.sessions.specs,
        };
        let sessions = Sessions::plan(&self.config.peers, &sources);
        let selecting =
            (self.config.advertisements.values()).filter(|it| it.nodes.selects(node_labels));
        let advertised = selecting.map(|advertisement| {
            let known = advertisement
                .peers
                .iter()
                .filter_map(|it| sessions.names.get(it));
            Advertised {
                peers: (!advertisement.peers.is_empty()).then(|| known.cloned().collect()),
                advertisement: advertisement.clone(),
            }
        });
        let setup = Setup {
            bar: Bar::of(self.own_node()),
            advertised: advertised.collect(),
            members: self.members(),
            sessions,
        };
        // Another Node may have become a successor, or ceased to be one.
        self.stale_services.extend(self.unsettled.iter().cloned());
        if self.setup == setup {
            return;
        }
        (self.setup, self.needs_whole) = (setup, true);
        self.aggregates.clear();
        for (key, entry) in &mut self.services {
            self.stale_services.insert(key.clone());
            for address in &mut entry.addresses {
                address.decision = Decision::withdrawn(Verdict::Foreign);
            }
        }
    }

    /// Every Node is a member, since one that has just ceased to announce still owns connections.
    fn members(&self) -> Vec<IpAddr> {
        let is_ours = self.uses_handoff && self.daemon.manages_host && !self.daemon.has_own_handoff;
        if !is_ours || self.refused.handoff.is_some() || self.nodes.len() > MAX_HANDOFF_MEMBERS {
            return Vec::new();
        }
        let of =
            |family| BTreeSet::from_iter(self.nodes.values().filter_map(|it| it.address(family)));
        let (ipv4, ipv6) = (of(Family::V4), of(Family::V6));
        let members = if ipv4.len() >= ipv6.len() { ipv4 } else { ipv6 };
        members.into_iter().collect()
    }

    fn decide_service(&mut self, now: Instant, key: Key) {
        let Some((key, mut entry)) = self.services.remove_entry(&key) else {
            return;
        };
        let labels = Labels::from_iter(entry.service.labels.iter().cloned());
        for address in &mut entry.addresses {
            let decision = self.decide_address(now, (&key, &entry.service, &labels), address);
            if decision == address.decision {
                continue;
            }
            if [&decision, &address.decision]
                .iter()
                .any(|it| it.verdict == Verdict::Foreign)
            {
                self.changed_notes.insert(key.clone());
            }
            self.count(address.ip, &address.decision, usize::saturating_sub);
            self.count(address.ip, &decision, usize::saturating_add);
            address.decision = decision;
        }
        let is_unsettled = |it: &Address| {
            it.decision.verdict.standing() == Standing::Waiting
                || matches!(
                    it.decision.verdict,
                    Verdict::Terminating | Verdict::Superseded
                )
        };
        match entry.addresses.iter().any(is_unsettled) {
            true => self.unsettled.insert(key.clone()),
            false => self.unsettled.remove(&key),
        };
        self.services.insert(key, entry);
    }

    fn decide_address(
        &self,
        now: Instant,
        (key, service, labels): (&Key, &Service, &Labels),
        address: &mut Address,
    ) -> Decision {
        let (family, pools) = (Family::of(address.ip), &self.config.pools);
        let pool = pools.name_for(address.ip, service.pool.as_deref());
        let is_for_it = |it: &Advertisement| it.covers(pool, pools) && it.services.selects(labels);
        let slices = || self.slices_of(key).filter(|slice| slice.family == family);
        let endpoints = slices()
            .map(|it| it.endpoints)
            .fold(Endpoints::default(), Endpoints::plus);
        let may_announce = |name: &str| {
            let node = self
                .nodes
                .get(name)
                .filter(|&it| Bar::of(Some(it)).is_none());
            let mut advertisements = self.config.advertisements.values();
            node.is_some_and(|node| {
                advertisements.any(|it| is_for_it(it) && self.announces_from(it, node))
            })
        };
        let mut ready_nodes = slices().flat_map(|slice| &slice.ready_nodes);
        let verdict = address.history.judge(&Situation {
            now,
            family,
            is_local: service.is_local,
            endpoints,
            has_successor: endpoints.terminating_here > 0 && ready_nodes.any(|it| may_announce(it)),
            rules: self.rules[&family],
        });

        let selecting = (0..).zip(&self.setup.advertised);
        let selecting = Vec::from_iter(selecting.filter(|(_, it)| is_for_it(&it.advertisement)));
        let has_peer = |it: &Advertised| it.peers.as_ref().is_none_or(|peers| !peers.is_empty());
        let advertised =
            Box::<[_]>::from_iter(selecting.iter().filter(|it| has_peer(it.1)).map(|it| it.0));
        let verdict = match self.setup.bar {
            _ if pool.is_none() && !service.is_from_pool => Verdict::Foreign,
            Some(bar) => Verdict::Barred(bar),
            None if selecting.is_empty() => Verdict::NotAdvertised,
            None if advertised.is_empty() => Verdict::NoPeer,
            None => verdict,
        };
        if verdict.standing() == Standing::Withdrawn {
            return Decision::withdrawn(verdict);
        }
        Decision {
            verdict,
            advertised,
            shortest: pools.widest_prefix(address.ip).prefix_len(),
            weight: (service.is_local && service.is_weighted)
                .then_some(endpoints.ready_here.max(1)),
        }
    }

    /// Whether an advertisement selects a Node that has one of its peers. Other nodes' files are
    /// taken to have peers if this node's has.
    fn announces_from(&self, advertisement: &Advertisement, node: &Node) -> bool {
        let is_named = |name| advertisement.peers.is_empty() || advertisement.peers.contains(name);
        let mut of_file = self.daemon.peers.iter();
        let mut of_cluster = self.config.peers.iter();
        advertisement.nodes.selects(&node.labels)
            && (of_file.any(|peer| is_named(&peer.name))
                || of_cluster
                    .any(|(name, peer)| is_named(name) && peer.nodes.selects(&node.labels)))
    }

    /// Adds a decision to the VIPs that it bears on, or takes it away.
    fn count(&mut self, address: IpAddr, decision: &Decision, by: fn(usize, usize) -> usize) {
        self.changed_prefixes.insert(address.into());
        for &index in &decision.advertised {
            let prefix = self.setup.prefix(index, address, decision);
            if prefix == address.into() {
                continue;
            }
            let (counts, key) = (
                self.aggregates.entry(prefix).or_default(),
                (decision.verdict.standing(), index),
            );
            let before = counts.remove(&key).unwrap_or(0);
            let after = by(before, 1);
            counts.extend((after > 0).then_some((key, after)));
            if counts.is_empty() {
                self.aggregates.remove(&prefix);
            }
            self.changed_prefixes
                .extend((before == 0 || after == 0).then_some(prefix));
        }
    }

    fn slices_of<'a>(&'a self, service: &'a Key) -> impl Iterator<Item = &'a Slice> {
        let pairs = self.slices_of.range((service.clone(), Key::default())..);
        let pairs = pairs.take_while(move |(other, _)| other == service);
        pairs.filter_map(|(_, slice)| self.slices.get(slice))
    }

    fn holders_of(&self, ip: IpAddr) -> impl Iterator<Item = (&Key, &Service, &Decision)> + Clone {
        let pairs = self.holders.range((ip, Key::default())..);
        pairs
            .take_while(move |pair| pair.0 == ip)
            .filter_map(move |(_, key)| {
                let entry = self.services.get(key)?;
                let decision = &entry.addresses.iter().find(|it| it.ip == ip)?.decision;
                (decision.verdict != Verdict::Foreign).then_some((key, &entry.service, decision))
            })
    }
}

impl Setup {
    /// What the advertisement in that place announces for an address.
    fn prefix(&self, index: usize, address: IpAddr, decision: &Decision) -> IpNet {
        (self.advertised[index].advertisement).prefix(address, decision.shortest)
    }
}

impl Decision {
    fn withdrawn(verdict: Verdict) -> Self {
        Self {
            verdict,
            advertised: Box::default(),
            shortest: 0,
            weight: None,
        }
    }
}

//! Gives Services addresses. It is told what the watches see, says what to write, and does no I/O.
//!
//! A Service's status is the only record, so a new allocator that is told the same knows as much.
//! Three rules keep an address from being given twice:
//!
//! - Nothing is decided while a list of the Services is incomplete.
//! - An address is claimed before it is written.
//! - A write names the version of the Service that it is for. The claim stands until another
//!   version is seen, because the write has then either landed or never will.

mod agenda;
mod choice;
mod demand;
mod holdings;
mod record;
mod sharers;
#[cfg(test)]
mod tests;
mod trouble;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    net::IpAddr,
};

use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::{ResourceExt, runtime::watcher::Event};

use self::{
    agenda::{Agenda, Awaited, Need, Turn},
    choice::Choice,
    demand::{Demand, Sharing},
    holdings::Holdings,
    trouble::Trouble,
};
pub(crate) use self::{
    holdings::Usage,
    record::{ALLOCATED, Condition, HANDOFF, POOL_ANNOTATION, Record},
};
use crate::model::{Family, Labels, MAX_HANDOFF_MEMBERS, Pools, service};

#[derive(Debug, Default)]
pub(crate) struct Allocator {
    class: Option<String>,
    pools: Pools,
    has_pools: bool,
    lacks_handoff: Option<bool>,
    node_addresses: BTreeSet<IpAddr>,
    namespaces: HashMap<String, Labels>,
    services: Services,
    /// While a list is arriving, the Services that it has yet to show.
    unlisted: Option<HashSet<Key>>,
    has_listed: bool,
    holdings: Holdings,
    agenda: Agenda,
    tally: Tally,
    #[cfg(test)]
    decisions: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// A change to a Service's status.
#[derive(Debug, Clone)]
pub(crate) struct Write {
    pub(crate) key: Key,
    /// The write has to fail unless the Service still has this `resourceVersion`.
    pub(crate) version: String,
    pub(crate) before: Record,
    pub(crate) after: Record,
}

/// How many of the Services that are served have what they ask for, and how many do not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) allocated: i64,
    pub(crate) waiting: i64,
}

type Services = BTreeMap<Key, Entry>;

/// One version of a Service.
#[derive(Debug)]
struct Entry {
    version: String,
    created: i64,
    /// `None` for a Service that is not ours to serve. Its addresses are taken all the same.
    demand: Option<Demand>,
    /// It is a LoadBalancer no more, but still has our conditions.
    is_retired: bool,
    record: Record,
    /// What has been written for this version, or may have been.
    claims: BTreeSet<IpAddr>,
    is_being_written: bool,
    failures: u32,
}

impl Allocator {
    /// It serves the Services of `class`, or those that have none.
    pub(crate) fn new(class: Option<String>) -> Self {
        Self {
            class,
            ..Self::default()
        }
    }

    pub(crate) fn set_pools(&mut self, pools: Pools) {
        self.has_pools = true;
        self.replace_pools(pools);
    }

    /// Takes the addresses of each Node. The agents make every Node a member of hand-off.
    pub(crate) fn set_nodes(&mut self, nodes: &[Vec<IpAddr>]) {
        self.node_addresses = nodes.iter().flatten().copied().collect();
        self.replace_pools(self.pools.clone());
        let lacks_handoff = nodes.len() > MAX_HANDOFF_MEMBERS;
        if self.lacks_handoff.replace(lacks_handoff) != Some(lacks_handoff) {
            self.reconsider_all();
        }
    }

    pub(crate) fn handle_namespace(&mut self, event: Event<Namespace>) {
        match event {
            Event::Apply(namespace) | Event::InitApply(namespace) => {
                let (name, labels) = (namespace.name_any(), namespace.labels());
                if self
                    .namespaces
                    .insert(name.clone(), labels.clone())
                    .as_ref()
                    != Some(labels)
                {
                    let first = Key {
                        namespace: name.clone(),
                        name: String::new(),
                    };
                    let within = self
                        .services
                        .range(first..)
                        .take_while(|(key, _)| key.namespace == name);
                    within.for_each(|(key, entry)| self.agenda.schedule(entry.turn(key)));
                }
            }
            Event::Delete(namespace) => drop(self.namespaces.remove(&namespace.name_any())),
            Event::Init => self.namespaces.clear(),
            Event::InitDone => {}
        }
    }

    pub(crate) fn handle_service(&mut self, event: Event<Service>) {
        match event {
            Event::Init => self.unlisted = Some(self.services.keys().cloned().collect()),
            Event::InitApply(service) | Event::Apply(service) => {
                let key = Key::of(&service);
                if let Some(unlisted) = &mut self.unlisted {
                    unlisted.remove(&key);
                }
                let known = self.services.get(&key).map(|entry| &entry.version);
                if known.is_none() || known != service.metadata.resource_version.as_ref() {
                    self.replace(key, Entry::read(&service, self.class.as_deref()));
                }
            }
            Event::Delete(service) => self.replace(Key::of(&service), None),
            Event::InitDone => {
                self.has_listed = true;
                for key in self.unlisted.take().into_iter().flatten() {
                    self.replace(key, None);
                }
            }
        }
    }

    /// Takes a write that failed for another cause than a newer version. It will be tried again.
    pub(crate) fn handle_failure(&mut self, write: &Write) {
        let entry = self.services.get_mut(&write.key);
        if let Some(entry) = entry.filter(|entry| entry.version == write.version) {
            entry.is_being_written = false;
            entry.failures = entry.failures.saturating_add(1);
            self.agenda.schedule(entry.turn(&write.key));
        }
    }

    /// Whether it knows the pools, the Nodes and every holder.
    pub(crate) fn is_ready(&self) -> bool {
        self.has_pools && self.lacks_handoff.is_some() && self.has_listed && self.unlisted.is_none()
    }

    /// The next write. Its success needs no report, since the watch will show it.
    pub(crate) fn poll_write(&mut self) -> Option<Write> {
        while self.is_ready() {
            let key = self.agenda.pop(|(name, family)| {
                let pool = self.pools.get(name);
                pool.is_some_and(|pool| self.holdings.lowest_free(pool, *family).is_some())
            })?;
            #[cfg(test)]
            {
                self.decisions += 1;
            }
            if let Some(after) = self.decide(&key)
                && let Some(write) = self.claim(key, after)
            {
                return Some(write);
            }
        }
        None
    }

    /// The use of each pool, for IPv4 and IPv6. Other controllers' Services count too.
    pub(crate) fn usage(&self) -> BTreeMap<String, [Usage; 2]> {
        let of = |pool| Family::BOTH.map(|family| self.holdings.usage(pool, family));
        self.pools
            .iter()
            .map(|pool| (pool.name.clone(), of(pool)))
            .collect()
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    fn replace_pools(&mut self, mut pools: Pools) {
        pools.withhold(&self.node_addresses);
        if pools != self.pools {
            self.pools = pools;
            self.holdings.recount(&self.pools);
            self.reconsider_all();
        }
    }

    fn reconsider_all(&mut self) {
        for (key, entry) in &self.services {
            self.agenda.schedule(entry.turn(key));
        }
    }

    fn replace(&mut self, key: Key, new: Option<Entry>) {
        self.agenda.forget(&key);
        let old = self.services.remove(&key);
        if let Some(old) = &old {
            old.count_in(&mut self.tally, -1);
            for address in old.held() {
                self.holdings.release(address, &key, old, &self.pools);
            }
        }
        if let Some(new) = &new {
            new.count_in(&mut self.tally, 1);
            self.agenda.schedule(new.turn(&key));
            for address in new.held() {
                self.holdings.hold(address, &key, new, &self.pools);
            }
        }
        if old.as_ref().map(Entry::tenancy) != new.as_ref().map(Entry::tenancy) {
            for entry in old.iter().chain(&new) {
                self.wake_others(&key, entry);
            }
        }
        self.services.extend(new.map(|new| (key, new)));
    }

    /// Wakes those whom a holder's coming or going may concern.
    fn wake_others(&mut self, key: &Key, entry: &Entry) {
        for address in entry.held() {
            self.agenda.announce(Awaited::Address(address));
            if let Some(pool) = self.pools.containing(address) {
                self.agenda
                    .announce(Awaited::Free((pool.name.clone(), Family::of(address))));
            }
            let mut sharing_keys = BTreeSet::from_iter(entry.sharing_key());
            let others = self.holdings.rivals(address, entry.sharing());
            for (other, theirs) in others.filter_map(|other| self.services.get_key_value(other)) {
                sharing_keys.extend(theirs.sharing_key());
                let demand = theirs.demand.as_ref();
                if demand.is_some_and(|it| it.clash(key, entry.demand.as_ref()).is_some()) {
                    self.agenda.schedule(theirs.turn(other));
                }
            }
            for sharing_key in sharing_keys {
                self.agenda
                    .announce(Awaited::Sharers(sharing_key.to_owned()));
            }
        }
    }

    /// What a Service should have on it, if that is for us to say now.
    fn decide(&mut self, key: &Key) -> Option<Record> {
        let entry = self.services.get(key).filter(|it| !it.is_being_written)?;
        if entry.is_retired {
            let addresses = entry.record.addresses.clone();
            return Some(Record {
                addresses,
                ..Record::default()
            });
        }
        let (demand, no_labels) = (entry.demand.as_ref()?, Labels::new());
        let mut reservations = self
            .pools
            .iter()
            .filter_map(|pool| pool.reservation.as_ref());
        let namespace_labels = match self.namespaces.get(&key.namespace) {
            Some(labels) => labels,
            // The two watches race, and the namespace's arrival will wake the Service.
            None if reservations.any(|it| it.selects_namespaces()) => return None,
            None => &no_labels,
        };
        let mut choice = Choice {
            key,
            entry,
            demand,
            namespace_labels,
            pools: &self.pools,
            services: &self.services,
            holdings: &mut self.holdings,
            awaited: Vec::new(),
        };
        let (addresses, trouble) = choice.decide();
        let is_deferred = choice.awaits_sharers(&addresses);
        self.agenda.wait(entry.turn(key), choice.awaited);
        if is_deferred {
            return None;
        }

        let last_pool = entry.record.pool.as_deref();
        let pool = (addresses.first()).and_then(|&first| self.pools.name_for(first, last_pool));
        let pool = pool.map(str::to_owned);
        let is_within = |name| {
            addresses
                .iter()
                .all(|&it| self.pools.containing(it).is_some_and(|it| it.name == name))
        };
        let granted_pool = demand.pool.as_deref().filter(|_| !addresses.is_empty());
        let granted_pool =
            granted_pool.filter(|&name| entry.record.grants_pool(name) || is_within(name));
        let lacks_handoff = self.lacks_handoff == Some(true) && !addresses.is_empty();
        Some(Record {
            allocated: Some(Condition::allocated(
                &addresses,
                demand,
                granted_pool,
                trouble.as_ref(),
            )),
            handoff: lacks_handoff.then(Condition::no_handoff),
            addresses,
            pool,
        })
    }

    /// Claims the new addresses of `after`, and returns the write unless there is no change.
    fn claim(&mut self, key: Key, after: Record) -> Option<Write> {
        let entry = self
            .services
            .get_mut(&key)
            .filter(|it| it.record != after)?;
        for &address in &after.addresses {
            if !entry.record.addresses.contains(&address) && entry.claims.insert(address) {
                self.holdings.hold(address, &key, entry, &self.pools);
            }
        }
        entry.is_being_written = true;
        Some(Write {
            version: entry.version.clone(),
            before: entry.record.clone(),
            key,
            after,
        })
    }
}

impl Entry {
    /// `None` for a Service that does not concern us, so that those cost no memory.
    fn read(service: &Service, class: Option<&str>) -> Option<Self> {
        let (spec, record) = (service.spec.as_ref()?, Record::read(service));
        let is_served =
            service::is_served(service, class) && service.metadata.deletion_timestamp.is_none();
        let is_retired =
            spec.type_.as_deref() != Some("LoadBalancer") && record.allocated.is_some();
        let created = service.metadata.creation_timestamp.as_ref();
        (is_served || is_retired || !record.addresses.is_empty()).then(|| Self {
            version: service.resource_version().unwrap_or_default(),
            created: created.map_or(0, |time| time.0.as_second()),
            demand: is_served.then(|| Demand::read(service, spec)),
            is_retired,
            record,
            claims: BTreeSet::new(),
            is_being_written: false,
            failures: 0,
        })
    }

    fn held(&self) -> BTreeSet<IpAddr> {
        self.record
            .addresses
            .iter()
            .chain(&self.claims)
            .copied()
            .collect()
    }

    /// Whether it was given an address that it holds on the terms that it has now.
    fn is_granted(&self, address: IpAddr) -> bool {
        self.claims.contains(&address)
            || self
                .demand
                .as_ref()
                .is_some_and(|it| self.record.grants_sharing(it))
    }

    fn sharing(&self) -> Option<&Sharing> {
        self.demand.as_ref()?.sharing.as_ref()
    }

    fn sharing_key(&self) -> Option<&str> {
        Some(&self.sharing()?.key)
    }

    /// All that other Services' decisions can depend on.
    fn tenancy(&self) -> impl PartialEq {
        let terms = self.demand.as_ref().map(|it| (&it.sharing, &it.addresses));
        (&self.record, &self.claims, terms)
    }

    fn turn(&self, key: &Key) -> Turn {
        let mut requested = self.demand.iter().flat_map(|it| &it.addresses).flatten();
        let need = match self.record.addresses.is_empty() {
            _ if requested.any(|it| !self.record.addresses.contains(it)) => Need::Particular,
            true => Need::Any,
            false => Need::None,
        };
        Turn {
            failures: self.failures,
            need,
            created: self.created,
            key: key.clone(),
        }
    }

    fn count_in(&self, tally: &mut Tally, step: i64) {
        match (&self.demand, &self.record.allocated) {
            (None, _) => {}
            (_, Some(condition)) if condition.is_true => tally.allocated += step,
            _ => tally.waiting += step,
        }
    }
}

impl Key {
    fn of(service: &Service) -> Self {
        Self {
            namespace: service.namespace().unwrap_or_default(),
            name: service.name_any(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

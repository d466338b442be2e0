//! Address pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use kube::ResourceExt;

use super::{Family, Labels, Problem, Problems, Range, Selectors, number, oldest_first};
use crate::api::{Object, PoolSpec, ServiceAllocation};

/// Pools that do not overlap.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pools {
    by_name: BTreeMap<String, Pool>,
    /// Each range and the name of its pool, by its last address.
    ranges: BTreeMap<IpAddr, (Range, String)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pool {
    pub name: String,
    pub labels: Labels,
    /// In ascending order, and with a gap between any two.
    pub ranges: Vec<Range>,
    /// An invalid pool gives out nothing. It keeps the ranges that can be read and are no other
    /// pool's, so that a bad edit does not withdraw the Services that live there.
    pub is_valid: bool,
    pub auto_assign: bool,
    pub avoids_buggy: bool,
    pub reservation: Option<Reservation>,
    /// Those of its addresses that Nodes have. Only the controller fills them in.
    pub node_addresses: BTreeSet<IpAddr>,
}

/// Which Services a pool is for.
#[derive(Debug, Clone, PartialEq)]
pub struct Reservation {
    /// Lower ones are tried first.
    pub priority: u64,
    namespaces: BTreeSet<String>,
    namespace_selectors: Selectors,
    service_selectors: Selectors,
}

impl Pools {
    pub(super) fn validate(
        objects: &BTreeMap<String, Object<PoolSpec>>,
        problems: &mut Problems,
    ) -> Self {
        let read = |(_, object)| (object, Pool::read(object));
        let mut all = Vec::from_iter(oldest_first(objects).into_iter().map(read));
        // A pool that is invalid by itself must not make a valid one so.
        all.sort_by_key(|(_, (_, problem))| problem.is_some());
        let mut pools = Self::default();
        for (object, (mut pool, mut problem)) in all {
            for range in std::mem::take(&mut pool.ranges) {
                let overlap = pools.claim(range, &pool.name);
                problem = problem.or(overlap);
            }
            pool.is_valid = problem.is_none();
            if let Some(problem) = problem.or_else(|| host_bits(object)) {
                problems.add(object, problem);
            }
            pools.by_name.insert(pool.name.clone(), pool);
        }
        pools.join_ranges();
        pools
    }

    /// Gives each pool the ranges that it has claimed, and makes one of those that touch.
    fn join_ranges(&mut self) {
        for (mut range, name) in std::mem::take(&mut self.ranges).into_values() {
            let Some(pool) = self.by_name.get_mut(&name) else {
                continue;
            };
            if let Some(&last) = pool.ranges.last()
                && let Some(joined) = last.join(range)
            {
                pool.ranges.pop();
                self.ranges.remove(&last.last());
                range = joined;
            }
            pool.ranges.push(range);
            self.ranges.insert(range.last(), (range, name));
        }
    }

    /// Gives `pool` the parts of `range` that are in no pool yet.
    fn claim(&mut self, range: Range, pool: &str) -> Option<Problem> {
        let (mut rest, mut parts, mut problem) = (Some(range), Vec::new(), None);
        for (taken, owner) in self.ranges.range(range.first()..).map(|(_, it)| it) {
            let Some(common) = range.intersection(*taken) else {
                break;
            };
            if owner != pool {
                problem.get_or_insert_with(|| Problem::Overlap {
                    range: common,
                    pool: owner.clone(),
                });
            }
            parts.extend(rest.and_then(|rest| rest.below(common.first())));
            rest = range.above(common.last());
        }
        for part in parts.into_iter().chain(rest) {
            self.ranges.insert(part.last(), (part, pool.to_owned()));
        }
        problem
    }

    pub fn get(&self, name: &str) -> Option<&Pool> {
        self.by_name.get(name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.by_name.values()
    }

    pub fn containing(&self, address: IpAddr) -> Option<&Pool> {
        self.get(&self.range_of(address)?.1)
    }

    /// The name of an address's pool. One that is in none still counts as of the pool that it was
    /// `last` in, so that a bad edit of that pool does not silence a living Service.
    pub fn name_for<'a>(&'a self, address: IpAddr, last: Option<&'a str>) -> Option<&'a str> {
        self.range_of(address).map(|(_, name)| &**name).or(last)
    }

    /// The widest aggregate of an address that reaches nowhere beyond its pool.
    pub fn widest_prefix(&self, address: IpAddr) -> IpNet {
        (self.range_of(address)).map_or(address.into(), |(range, _)| range.widest_prefix(address))
    }

    /// Takes the addresses of all the Nodes, which no Service may be given.
    pub fn withhold(&mut self, node_addresses: &BTreeSet<IpAddr>) {
        for pool in self.by_name.values_mut() {
            let within = |range: &Range| node_addresses.range(range.first()..=range.last());
            pool.node_addresses = pool.ranges.iter().flat_map(within).copied().collect();
        }
    }

    fn range_of(&self, address: IpAddr) -> Option<&(Range, String)> {
        let (_, found) = self.ranges.range(address..).next()?;
        found.0.contains(address).then_some(found)
    }
}

impl Pool {
    /// Reads as much as it can, and returns the first problem too.
    fn read(object: &Object<PoolSpec>) -> (Self, Option<Problem>) {
        let mut pool = Self {
            name: object.name_any(),
            labels: object.labels().clone(),
            ..Self::default()
        };
        let spec = match &object.spec {
            Ok(spec) => spec,
            Err(error) => return (pool, Some(error.clone().into())),
        };
        pool.auto_assign = spec.auto_assign;
        pool.avoids_buggy = spec.avoid_buggy_ips;
        let mut problems =
            Vec::from_iter(spec.addresses.is_empty().then_some(Problem::NoAddresses));
        for text in &spec.addresses {
            let malformed = |expected| Problem::malformed("an entry of addresses", text, expected);
            match Range::parse(text) {
                Some(range) if is_unicast(range) => pool.ranges.push(range),
                Some(_) => problems.push(malformed(
                    "free of unspecified, loopback, link-local and multicast addresses",
                )),
                None => problems.push(malformed(
                    "a prefix, or a lower and a higher address of one family with a dash between",
                )),
            }
        }
        match spec.service_allocation.as_ref().map(Reservation::validate) {
            Some(Err(problem)) => problems.push(problem),
            reservation => pool.reservation = reservation.and_then(Result::ok),
        }
        (pool, problems.into_iter().next())
    }

    /// Whether an address is barred, by `avoidBuggyIPs` or as that of a Node.
    pub fn avoids(&self, address: IpAddr) -> bool {
        self.is_buggy(address) || self.node_addresses.contains(&address)
    }

    fn is_buggy(&self, address: IpAddr) -> bool {
        self.avoids_buggy && matches!(address, IpAddr::V4(it) if matches!(it.octets()[3], 0 | 255))
    }

    pub fn ranges_of(&self, family: Family) -> impl Iterator<Item = Range> {
        (self.ranges.iter().copied()).filter(move |range| range.family() == family)
    }

    /// How many addresses of a family it has that are not barred.
    pub fn capacity(&self, family: Family) -> u128 {
        let usable = |range: Range| range.size() - range.buggy() * u128::from(self.avoids_buggy);
        let all = self.ranges_of(family).map(usable);
        let of_nodes = (self.node_addresses.iter())
            .filter(|&&it| Family::of(it) == family && !self.is_buggy(it));
        all.fold(0, u128::saturating_add) - of_nodes.count() as u128
    }
}

/// Whoever writes 192.0.2.240/24 seldom means to give away the router's address too.
fn host_bits(pool: &Object<PoolSpec>) -> Option<Problem> {
    let texts = pool.spec.as_ref().ok()?.addresses.iter();
    let mut prefixes = texts.filter_map(|text| text.trim().parse::<IpNet>().ok());
    prefixes.find(|it| *it != it.trunc()).map(Problem::HostBits)
}

/// Whether a client elsewhere could reach each address of the range.
fn is_unicast(range: Range) -> bool {
    let unroutable = ["0.0.0.0", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255"];
    let unroutable = unroutable
        .into_iter()
        .chain(["::/127", "fe80::/10", "ff00::/8"]);
    (unroutable.filter_map(Range::parse)).all(|other| range.intersection(other).is_none())
}

impl Reservation {
    fn validate(spec: &ServiceAllocation) -> Result<Self, Problem> {
        let priority = match spec.priority {
            None | Some(0) => u64::MAX,
            Some(priority) => number("priority", priority, 0..=i64::MAX)?,
        };
        Ok(Self {
            priority,
            namespaces: spec.namespaces.iter().flatten().cloned().collect(),
            namespace_selectors: Selectors::validate(&spec.namespace_selectors)?,
            service_selectors: Selectors::validate(&spec.service_selectors)?,
        })
    }

    /// Whether the labels of a Service's namespace play a part.
    pub fn selects_namespaces(&self) -> bool {
        !self.namespace_selectors.is_empty()
    }

    pub fn admits(&self, namespace: &str, namespace_labels: &Labels, labels: &Labels) -> bool {
        let is_for_any_namespace = self.namespaces.is_empty() && !self.selects_namespaces();
        let admits_namespace = is_for_any_namespace
            || self.namespaces.contains(namespace)
            || self.namespace_selectors.any_matches(namespace_labels);
        admits_namespace && self.service_selectors.selects(labels)
    }
}

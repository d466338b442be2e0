//! BGP advertisements.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{Community, Family, Pool, Pools, Problem, Range, Selectors, number};
use crate::api::AdvertisementSpec;

#[derive(Debug, Clone, PartialEq)]
pub struct Advertisement {
    pool_names: BTreeSet<String>,
    pool_selectors: Selectors,
    pub nodes: Selectors,
    pub services: Selectors,
    /// Names of peers, which may be of vipd's own file or of none. Empty means all.
    pub peers: BTreeSet<String>,
    length_v4: u8,
    length_v6: u8,
    pub local_pref: Option<u32>,
    pub communities: BTreeSet<Community>,
}

impl Advertisement {
    pub(super) fn validate(
        spec: &AdvertisementSpec,
        pools: &Pools,
        aliases: &BTreeMap<String, Community>,
        notes: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        let community = |text: &String| {
            let known = aliases
                .get(text.trim())
                .copied()
                .or_else(|| Community::parse(text));
            known.ok_or_else(|| Problem::UnknownCommunity(text.clone()))
        };
        // Go's clients write an unset preference as zero.
        let local_pref = spec.local_pref.filter(|&it| it != 0);
        let local_pref = local_pref.map(|it| number("localPref", it, 0..=u32::MAX.into()));
        let (v4, v6) = (spec.aggregation_length, spec.aggregation_length_v6);
        let advertisement = Self {
            pool_names: spec.ip_address_pools.iter().flatten().cloned().collect(),
            pool_selectors: Selectors::validate(&spec.ip_address_pool_selectors)?,
            nodes: Selectors::validate(&spec.node_selectors)?,
            services: Selectors::validate(&spec.service_selectors)?,
            peers: spec.peers.iter().flatten().cloned().collect(),
            length_v4: number("aggregationLength", v4.unwrap_or(32), 1..=32)?,
            length_v6: number("aggregationLengthV6", v6.unwrap_or(128), 1..=128)?,
            local_pref: local_pref.transpose()?,
            communities: (spec.communities.iter().flatten().map(community))
                .collect::<Result<_, _>>()?,
        };
        let aggregates = (advertisement.length_v4, advertisement.length_v6) != (32, 128);
        if aggregates && !advertisement.services.is_empty() {
            return Err(Problem::Both("serviceSelectors", "an aggregation length"));
        }
        for name in advertisement
            .pool_names
            .iter()
            .filter(|it| pools.get(it).is_none())
        {
            notes.push(Problem::Dangling {
                kind: "IPAddressPool",
                name: name.clone(),
            });
        }
        let is_covered = |pool: &&Pool| advertisement.covers(Some(&pool.name), pools);
        for pool in pools.iter().filter(is_covered) {
            notes.extend(advertisement.overreach(pool));
        }
        Ok(advertisement)
    }

    /// Whether it is for the addresses of the pool of that name, or for those of no pool.
    pub fn covers(&self, pool: Option<&str>, pools: &Pools) -> bool {
        let is_selected = |pool: &Pool| self.pool_selectors.any_matches(&pool.labels);
        let is_chosen =
            |name| self.pool_names.contains(name) || pools.get(name).is_some_and(is_selected);
        (self.pool_names.is_empty() && self.pool_selectors.is_empty())
            || pool.is_some_and(is_chosen)
    }

    /// The prefix that is announced for an address, which is no shorter than `shortest`.
    pub fn prefix(&self, address: IpAddr, shortest: u8) -> IpNet {
        let prefix = IpNet::new(address, self.length(Family::of(address)).max(shortest));
        prefix.map_or(address.into(), |prefix| prefix.trunc())
    }

    fn length(&self, family: Family) -> u8 {
        match family {
            Family::V4 => self.length_v4,
            Family::V6 => self.length_v6,
        }
    }

    /// An aggregate beyond the pool would draw the traffic of other hosts, so it is narrowed there.
    fn overreach(&self, pool: &Pool) -> Option<Problem> {
        let is_exceeded = |range: &Range| {
            !range.contains(self.prefix(range.first(), 0).network())
                || !range.contains(self.prefix(range.last(), 0).broadcast())
        };
        let range = pool.ranges.iter().copied().find(is_exceeded)?;
        Some(Problem::WideAggregate {
            length: self.length(range.family()),
            range,
            pool: pool.name.clone(),
        })
    }
}

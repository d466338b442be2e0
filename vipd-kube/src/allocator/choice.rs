//! The decision about one Service: which addresses it keeps, and which it is given.

use std::{cmp::Reverse, net::IpAddr};

use super::{
    Entry, Key, Services, Trouble,
    agenda::Awaited,
    demand::{Clash, Demand, abridged},
    holdings::Holdings,
};
use crate::model::{Family, Labels, Pool, Pools};

/// So many shared addresses are tried before a free one is taken. The rest are tried only when none
/// is free, because a chart can give one key and one port to thousands of Services.
const SHARED_TRIES: usize = 16;

pub(super) struct Choice<'a> {
    pub(super) key: &'a Key,
    pub(super) entry: &'a Entry,
    pub(super) demand: &'a Demand,
    pub(super) namespace_labels: &'a Labels,
    pub(super) pools: &'a Pools,
    pub(super) services: &'a Services,
    pub(super) holdings: &'a mut Holdings,
    pub(super) awaited: Vec<Awaited>,
}

impl<'a> Choice<'a> {
    /// A Service that cannot have what it asks for goes on with what it has.
    pub(super) fn decide(&mut self) -> (Vec<IpAddr>, Option<Trouble>) {
        let mut held = self.entry.record.addresses.clone();
        held.retain(|&it| self.demand.families.contains(&Family::of(it)) && !self.must_leave(it));
        let (mut addresses, trouble) = match self.satisfy(&held) {
            Ok(addresses) => {
                let remark = self.remark(&addresses);
                (addresses, remark)
            }
            Err(trouble) => {
                held.retain(|&address| !self.is_swapping(address, &trouble));
                (held, Some(trouble))
            }
        };
        // Kubernetes' clients take the first address for that of the primary family.
        if addresses != self.entry.record.addresses {
            addresses.sort_by_key(|&it| self.demand.families.first() != Some(&Family::of(it)));
        }
        (addresses, trouble)
    }

    /// Whether to hold back from an address until the new terms of its holders are on record. One
    /// that undid its edit before then would look as innocent as this Service.
    pub(super) fn awaits_sharers(&mut self, addresses: &[IpAddr]) -> bool {
        let held = &self.entry.record.addresses;
        // One whose own terms are not on record does not wait, or two could wait for each other.
        let can_wait = held.iter().all(|&it| self.entry.is_granted(it));
        let awaited = addresses
            .iter()
            .copied()
            .filter(|it| can_wait && !held.contains(it))
            .find(|&it| self.holdings.has_unrecorded_holder(it));
        self.awaited.extend(awaited.map(Awaited::Address));
        awaited.is_some()
    }

    fn satisfy(&mut self, held: &[IpAddr]) -> Result<Vec<IpAddr>, Trouble> {
        let (demand, pools) = (self.demand, self.pools);
        let requested = demand.addresses.as_ref().map_err(Clone::clone)?;
        let mut addresses =
            Vec::from_iter(held.iter().copied().filter(|&it| self.is_still_wanted(it)));
        let mut pool = demand.pool.as_deref();
        for &address in requested
            .iter()
            .filter(|it| !addresses.contains(it))
            .collect::<Vec<_>>()
        {
            pool = Some(&self.check_request(address, pool)?.name);
            addresses.push(address);
        }
        let lacks = |&family: &Family| addresses.iter().all(|&it| Family::of(it) != family);
        let lacking = Vec::from_iter(demand.families.iter().copied().filter(lacks));
        if lacking.is_empty() {
            return Ok(addresses);
        }
        // Both families come from one pool.
        let candidates = match (pool, addresses.first()) {
            (Some(name), _) => self.usable(name).map(|pool| vec![pool]),
            (None, Some(&first)) => match pools.containing(first) {
                Some(pool) => self.usable(&pool.name).map(|pool| vec![pool]),
                None => Err(Trouble::NoPool),
            },
            (None, None) => self.automatic_pools(),
        };
        let takes_fewer = !demand.requires_all_families;
        match candidates.and_then(|pools| self.find(&pools, &lacking, takes_fewer)) {
            Ok(found) => addresses.extend(found),
            Err(_) if takes_fewer && !addresses.is_empty() => {}
            Err(trouble) => return Err(trouble),
        }
        Ok(addresses)
    }

    /// Only the Service's own request tells against an address. No edit of a pool or a label does.
    fn is_still_wanted(&self, address: IpAddr) -> bool {
        let fits_pool = |name: &str| {
            self.entry.record.grants_pool(name)
                || self
                    .pools
                    .containing(address)
                    .is_some_and(|it| it.name == name)
        };
        match self.demand.requested(Family::of(address)) {
            Some(requested) => requested == address,
            None => self.demand.pool.as_deref().is_none_or(fits_pool),
        }
    }

    /// Of two holders that cannot share, the one that has changed its terms leaves. If neither
    /// has, it is the one that does not ask for the address, or else the younger one.
    fn must_leave(&self, address: IpAddr) -> bool {
        let right = |key: &'a Key, entry: &Entry| {
            let demand = entry.demand.as_ref()?;
            Some((
                entry.is_granted(address),
                demand.requests(address),
                Reverse((entry.created, key)),
            ))
        };
        self.clashes(address).any(|clash| {
            let rival = clash.rival().and_then(|it| self.services.get_key_value(it));
            rival.is_some_and(|(key, entry)| right(key, entry) > right(self.key, self.entry))
        })
    }

    /// Two Services that ask for each other's address would otherwise wait for ever.
    fn is_swapping(&self, address: IpAddr, trouble: &Trouble) -> bool {
        let Trouble::Taken(wanted, clash) = trouble else {
            return false;
        };
        let rival = clash
            .rival()
            .and_then(|it| self.services.get(it)?.demand.as_ref());
        Family::of(*wanted) == Family::of(address) && rival.is_some_and(|it| it.requests(address))
    }

    fn clashes(&self, address: IpAddr) -> impl Iterator<Item = Clash> {
        let others = self
            .holdings
            .rivals(address, self.demand.sharing.as_ref())
            .filter(|&other| other != self.key);
        others.filter_map(|other| {
            self.demand
                .clash(other, self.services.get(other)?.demand.as_ref())
        })
    }

    /// Returns the address's pool, which has to be `pool` if that is given.
    fn check_request(&mut self, address: IpAddr, pool: Option<&str>) -> Result<&'a Pool, Trouble> {
        let home = self
            .pools
            .containing(address)
            .ok_or(Trouble::NotInAnyPool(address))?;
        if let Some(name) = pool.filter(|&name| name != home.name) {
            return Err(Trouble::NotInPool(address, abridged(name)));
        }
        if self.usable(&home.name)?.node_addresses.contains(&address) {
            return Err(Trouble::OfNode(address));
        }
        if home.avoids(address) {
            return Err(Trouble::Barred(address));
        }
        let clash = self.clashes(address).next();
        self.awaited.push(Awaited::Address(address));
        clash.map_or(Ok(home), |clash| Err(Trouble::Taken(address, clash)))
    }

    fn usable(&self, name: &str) -> Result<&'a Pool, Trouble> {
        match self.pools.get(name) {
            None => Err(Trouble::NoSuchPool(abridged(name))),
            Some(pool) if !pool.is_valid => Err(Trouble::InvalidPool(name.to_owned())),
            Some(pool) if !self.is_admitted(pool) => Err(Trouble::Reserved(name.to_owned())),
            Some(pool) => Ok(pool),
        }
    }

    fn is_admitted(&self, pool: &Pool) -> bool {
        (pool.reservation.as_ref()).is_none_or(|it| {
            it.admits(
                &self.key.namespace,
                self.namespace_labels,
                &self.demand.labels,
            )
        })
    }

    /// The reserved ones by priority, and then the others. Ties go by name.
    fn automatic_pools(&self) -> Result<Vec<&'a Pool>, Trouble> {
        let is_open = |pool: &&Pool| pool.is_valid && pool.auto_assign && self.is_admitted(pool);
        let mut pools = Vec::from_iter(self.pools.iter().filter(is_open));
        pools.sort_by_key(|pool| {
            pool.reservation
                .as_ref()
                .map_or((true, 0), |it| (false, it.priority))
        });
        Some(pools)
            .filter(|it| !it.is_empty())
            .ok_or(Trouble::NoPool)
    }

    /// An address of each family from the first pool that has them all. If it `takes_fewer`, one of
    /// the earliest family will do.
    fn find(
        &mut self,
        pools: &[&Pool],
        families: &[Family],
        takes_fewer: bool,
    ) -> Result<Vec<IpAddr>, Trouble> {
        let (mut partial, mut awaited) = (Vec::new(), Vec::new());
        for pool in pools {
            let mut found = Vec::new();
            for &family in families {
                match self.find_in(pool, family) {
                    Some(address) => found.push(address),
                    None => awaited.push(Awaited::Free((pool.name.clone(), family))),
                }
            }
            if found.len() == families.len() {
                return Ok(found);
            }
            partial.extend(found);
        }
        self.awaited.extend(awaited);
        self.awaited.extend(
            self.demand
                .sharing
                .iter()
                .map(|it| Awaited::Sharers(it.key.clone())),
        );
        let mut preferred = families
            .iter()
            .filter_map(|&family| partial.iter().find(|&&it| Family::of(it) == family));
        match preferred.next().filter(|_| takes_fewer) {
            Some(&address) => Ok(vec![address]),
            None => Err(exhausted(pools, families)),
        }
    }

    fn find_in(&mut self, pool: &Pool, family: Family) -> Option<IpAddr> {
        let free = self.holdings.lowest_free(pool, family);
        let fits =
            |&address: &IpAddr| !pool.avoids(address) && self.clashes(address).next().is_none();
        // A write that failed may yet land, so the same address is tried again.
        let claims = self.entry.claims.iter().copied();
        let claims = claims.filter(|&it| pool.ranges_of(family).any(|range| range.contains(it)));
        let shared = self.demand.sharing.iter().flat_map(|sharing| {
            pool.ranges_of(family)
                .flat_map(|range| self.holdings.shared(sharing, range))
        });
        let tries = if free.is_some() {
            SHARED_TRIES
        } else {
            usize::MAX
        };
        claims.chain(shared.take(tries)).find(fits).or(free)
    }

    /// What is amiss with addresses that are as the Service asks.
    fn remark(&mut self, addresses: &[IpAddr]) -> Option<Trouble> {
        for &address in addresses {
            let clash = self.clashes(address).next();
            if let Some(clash) = clash {
                self.awaited.push(Awaited::Address(address));
                return Some(Trouble::Conflict(address, clash));
            }
        }
        let is_at_home = |&address: &IpAddr| {
            let pool = self.pools.containing(address);
            pool.is_some_and(|pool| self.is_admitted(pool) && !pool.avoids(address))
        };
        let stray = addresses.iter().copied().find(|it| !is_at_home(it));
        let mut families = self.demand.families.iter().copied();
        let lacking = families.find(|&family| addresses.iter().all(|&it| Family::of(it) != family));
        stray
            .map(Trouble::OutsidePools)
            .or(lacking.map(Trouble::SingleStack))
            .or_else(|| self.demand.ignored.clone().map(Trouble::Ignored))
    }
}

fn exhausted(pools: &[&Pool], families: &[Family]) -> Trouble {
    let lacking = match families {
        [family] => family.name().to_owned(),
        _ => "pair of an IPv4 and an IPv6".to_owned(),
    };
    let pools = match pools {
        [pool] => format!("the pool {}", pool.name),
        _ => "the pools that admit it".to_owned(),
    };
    Trouble::Exhausted { lacking, pools }
}

//! Who holds which address, indexed so that no question costs a walk over the Services.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use super::{Entry, Key, demand::Sharing, sharers::Sharers};
use crate::model::{Family, Pool, Pools, Range};

#[derive(Debug, Default)]
pub(super) struct Holdings {
    holders: HashMap<IpAddr, BTreeSet<Key>>,
    /// By sharing key.
    shared: HashMap<String, Sharers>,
    /// Each address with those of its holders whose present terms are not on record.
    unrecorded: BTreeSet<(IpAddr, Key)>,
    /// The held addresses, and the barred ones that a search has met.
    unavailable: Runs,
    /// By pool.
    counts: HashMap<String, [Count; 2]>,
}

/// How many addresses of one family are held in a pool.
#[derive(Debug, Clone, Copy, Default)]
struct Count {
    usable: u64,
    /// They were given out before they were barred.
    barred: u64,
}

/// The use of one family in one pool. The numbers stop at the largest that Kubernetes takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) assigned: i64,
    pub(crate) available: i64,
}

impl Holdings {
    pub(super) fn hold(&mut self, address: IpAddr, holder: &Key, entry: &Entry, pools: &Pools) {
        let holders = self.holders.entry(address).or_default();
        let is_first = holders.is_empty();
        holders.insert(holder.clone());
        if let Some(sharing) = entry.sharing() {
            let sharers = self.shared.entry(sharing.key.clone()).or_default();
            sharers.add(address, holder, sharing);
        }
        if !entry.is_granted(address) {
            self.unrecorded.insert((address, holder.clone()));
        }
        if is_first {
            self.mark_held(address, pools);
        }
    }

    /// Undoes one [`hold`](Self::hold).
    pub(super) fn release(&mut self, address: IpAddr, holder: &Key, entry: &Entry, pools: &Pools) {
        if let Some(sharing) = entry.sharing()
            && let Some(sharers) = self.shared.get_mut(&sharing.key)
        {
            sharers.remove(address, holder, sharing);
            if sharers.is_empty() {
                self.shared.remove(&sharing.key);
            }
        }
        self.unrecorded.remove(&(address, holder.clone()));
        if let Some(holders) = self.holders.get_mut(&address)
            && holders.remove(holder)
            && holders.is_empty()
        {
            self.holders.remove(&address);
            self.unavailable.remove(address);
            if let Some(count) = self.count(address, pools) {
                *count -= 1;
            }
        }
    }

    /// Starts afresh on all that depends on the pools.
    pub(super) fn recount(&mut self, pools: &Pools) {
        (self.unavailable, self.counts) = Default::default();
        for address in Vec::from_iter(self.holders.keys().copied()) {
            self.mark_held(address, pools);
        }
    }

    fn mark_held(&mut self, address: IpAddr, pools: &Pools) {
        self.unavailable.insert(address);
        if let Some(count) = self.count(address, pools) {
            *count += 1;
        }
    }

    fn count(&mut self, address: IpAddr, pools: &Pools) -> Option<&mut u64> {
        let pool = pools.containing(address)?;
        let count =
            &mut self.counts.entry(pool.name.clone()).or_default()[Family::of(address) as usize];
        Some(match pool.avoids(address) {
            true => &mut count.barred,
            false => &mut count.usable,
        })
    }

    /// The holders of an address that may clash with a Service that has these terms. While all have
    /// its key and its policy, only those with one of its ports can.
    pub(super) fn rivals(
        &self,
        address: IpAddr,
        sharing: Option<&Sharing>,
    ) -> impl Iterator<Item = &Key> {
        let all = self.holders.get(&address);
        let few = sharing.and_then(|sharing| {
            let sharers = self.shared.get(&sharing.key)?;
            (sharers.count_alike(address, sharing) == all?.len())
                .then(|| sharers.with_port_of(address, sharing))
        });
        let all = all.filter(|_| few.is_none()).into_iter().flatten();
        all.chain(few.into_iter().flatten())
    }

    pub(super) fn has_unrecorded_holder(&self, address: IpAddr) -> bool {
        let next = self.unrecorded.range((address, Key::default())..).next();
        next.is_some_and(|(found, _)| *found == address)
    }

    /// The addresses in a range that a Service with these terms may be able to share, lowest first.
    pub(super) fn shared(&self, sharing: &Sharing, range: Range) -> impl Iterator<Item = IpAddr> {
        let sharers = self.shared.get(&sharing.key).into_iter();
        sharers.flat_map(move |sharers| sharers.joinable(range, sharing))
    }

    pub(super) fn lowest_free(&mut self, pool: &Pool, family: Family) -> Option<IpAddr> {
        pool.ranges_of(family).find_map(|range| {
            loop {
                let address = self.unavailable.first_outside(range)?;
                if !pool.avoids(address) {
                    return Some(address);
                }
                self.unavailable.insert(address);
            }
        })
    }

    pub(super) fn usage(&self, pool: &Pool, family: Family) -> Usage {
        let count = self.counts.get(&pool.name).copied().unwrap_or_default()[family as usize];
        let available = pool.capacity(family).saturating_sub(count.usable.into());
        Usage {
            assigned: (count.usable + count.barred).try_into().unwrap_or(i64::MAX),
            available: available.try_into().unwrap_or(i64::MAX),
        }
    }
}

/// A set of addresses, as the first and the last of each run of consecutive ones.
#[derive(Debug, Default)]
struct Runs(BTreeMap<IpAddr, IpAddr>);

impl Runs {
    fn containing(&self, address: IpAddr) -> Option<Range> {
        let (&first, &last) = self.0.range(..=address).next_back()?;
        Range::new(first, last).filter(|run| run.contains(address))
    }

    fn insert(&mut self, address: IpAddr) {
        if self.containing(address).is_none() {
            let before = Range::step(address, -1).and_then(|it| self.containing(it));
            let last = Range::step(address, 1).and_then(|it| self.0.remove(&it));
            self.0.insert(
                before.map_or(address, Range::first),
                last.unwrap_or(address),
            );
        }
    }

    fn remove(&mut self, address: IpAddr) {
        if let Some(run) = self.containing(address) {
            self.0.remove(&run.first());
            let rest = [run.below(address), run.above(address)]
                .into_iter()
                .flatten();
            self.0.extend(rest.map(|it| (it.first(), it.last())));
        }
    }

    fn first_outside(&self, range: Range) -> Option<IpAddr> {
        match self.containing(range.first()) {
            Some(run) => range.above(run.last()).map(Range::first),
            None => Some(range.first()),
        }
    }
}

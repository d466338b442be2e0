//! The holders that have one sharing key. A chart can give one key to thousands of Services, so they
//! are indexed by what decides whether another can join them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use super::{Key, demand::Sharing};
use crate::model::{Labels, Range};

#[derive(Debug, Default)]
pub(super) struct Sharers {
    /// By address, how many of them have each value of [`Sharing::local_pods`].
    policies: BTreeMap<IpAddr, HashMap<Option<Labels>, usize>>,
    /// By port and address.
    ports: HashMap<String, HashMap<IpAddr, BTreeSet<Key>>>,
}

impl Sharers {
    pub(super) fn add(&mut self, address: IpAddr, holder: &Key, sharing: &Sharing) {
        let policies = self.policies.entry(address).or_default();
        *policies.entry(sharing.local_pods.clone()).or_default() += 1;
        for port in &sharing.ports {
            let addresses = self.ports.entry(port.clone()).or_default();
            addresses.entry(address).or_default().insert(holder.clone());
        }
    }

    /// Undoes one [`add`](Self::add).
    pub(super) fn remove(&mut self, address: IpAddr, holder: &Key, sharing: &Sharing) {
        if let Some(policies) = self.policies.get_mut(&address) {
            match policies.get_mut(&sharing.local_pods) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(policies.remove(&sharing.local_pods)),
            }
            if policies.is_empty() {
                self.policies.remove(&address);
            }
        }
        for port in &sharing.ports {
            let Some(addresses) = self.ports.get_mut(port) else {
                continue;
            };
            if (addresses.get_mut(&address)).is_some_and(|it| it.remove(holder) && it.is_empty()) {
                addresses.remove(&address);
            }
            if addresses.is_empty() {
                self.ports.remove(port);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.policies.is_empty()
    }

    /// How many of an address's holders have the policy of `sharing`.
    pub(super) fn count_alike(&self, address: IpAddr, sharing: &Sharing) -> usize {
        let policies = self.policies.get(&address);
        (policies.and_then(|it| it.get(&sharing.local_pods))).map_or(0, |&count| count)
    }

    /// Those of an address's holders that have a port of `sharing`.
    pub(super) fn with_port_of(&self, address: IpAddr, sharing: &Sharing) -> BTreeSet<&Key> {
        let holders = |port| self.ports.get(port)?.get(&address);
        sharing.ports.iter().filter_map(holders).flatten().collect()
    }

    /// Their addresses in a range, in ascending order. There are none if a port of `sharing` is
    /// taken on them all.
    pub(super) fn joinable(&self, range: Range, sharing: &Sharing) -> impl Iterator<Item = IpAddr> {
        let is_taken = |port| self.ports.get(port).map(HashMap::len) == Some(self.policies.len());
        let has_room = !sharing.ports.iter().any(is_taken);
        let addresses = has_room.then(|| self.policies.range(range.first()..=range.last()));
        addresses.into_iter().flatten().map(|(&address, _)| address)
    }
}

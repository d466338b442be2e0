//! The routes that this speaker announces.
//!
//! Each prefix has a numbered slot, so that what a peer has been sent or is owed is one bit.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use ipnet::IpNet;

use super::interner::{Hashed, Interner};
use super::prefix_map::PrefixMap;
use crate::Route;
use crate::family::Ip;

/// A prefix's number. It is reused once the prefix is withdrawn and every peer has been told.
pub(crate) type Slot = u32;

/// The number of an interned [`Route`].
type RouteId = u32;

/// Further prefixes that are withdrawn during a graceful restart go with End-of-RIB.
const MAX_STALE: usize = 1 << 20;

/// What a slot has is in three lists, so that a run of slots is compared and copied as a whole.
#[derive(Debug, Default)]
pub(crate) struct Originated {
    prefixes: Vec<IpNet>,
    groups: Vec<Group>,
    /// How many sessions have been sent the prefix and not its withdrawal.
    holders: Vec<u32>,
    slots: PrefixMap,
    free: Vec<Slot>,
    routes: Interner<Route>,
    announced: usize,
    /// What was withdrawn during a graceful restart. Each is held until that ends.
    stale: BTreeSet<Slot>,
}

/// A route and a family in one number. Prefixes that have the same can share an UPDATE.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group(u32);

impl Group {
    const WITHDRAWN: Self = Self(u32::MAX);

    fn new(route: RouteId, ip: Ip) -> Self {
        Self(route << 1 | ip as u32)
    }

    pub(super) fn route(self) -> Option<RouteId> {
        (self != Self::WITHDRAWN).then_some(self.0 >> 1)
    }

    pub(super) fn ip(self) -> Ip {
        Ip::BOTH[self.0 as usize & 1]
    }
}

impl Originated {
    /// How many prefixes are announced.
    pub(crate) fn len(&self) -> usize {
        self.announced
    }

    /// Gives `prefixes` this route, and returns the slots for which that is a change.
    pub(crate) fn announce(&mut self, prefixes: &[IpNet], route: &Route) -> Vec<(Slot, Ip)> {
        let id = self.routes.intern(Hashed::new(route), Route::clone);
        let mut changed = Vec::with_capacity(prefixes.len());
        for &prefix in prefixes {
            let slot = self.slot_for(prefix);
            let group = Group::new(id, Ip::of(prefix));
            let previous = mem::replace(&mut self.groups[slot as usize], group).route();
            if previous == Some(id) {
                continue;
            }
            self.routes.retain(id);
            match previous {
                Some(previous) => drop(self.routes.release(previous)),
                None => self.announced += 1,
            }
            changed.push((slot, Ip::of(prefix)));
        }
        self.routes.release(id);
        changed
    }

    /// Returns the prefix's slot, if it was announced.
    pub(crate) fn withdraw(&mut self, prefix: IpNet) -> Option<Slot> {
        let slot = self.slots.get(prefix)?;
        let route = mem::replace(&mut self.groups[slot as usize], Group::WITHDRAWN).route()?;
        self.routes.release(route);
        self.announced -= 1;
        self.free_if_unused(slot);
        Some(slot)
    }

    /// Notes that peers may hold `prefix` from an earlier process, and should not. Returns its
    /// slot, unless that was known already.
    pub(crate) fn mark_stale(&mut self, prefix: IpNet) -> Option<(Slot, Ip)> {
        if self.stale.len() >= MAX_STALE {
            return None;
        }
        let slot = self.slot_for(prefix);
        self.stale.insert(slot).then(|| {
            self.hold(slot);
            (slot, Ip::of(prefix))
        })
    }

    /// The slots that were withdrawn during a graceful restart, and not announced since.
    pub(crate) fn stale_slots(&self) -> Vec<(Slot, Ip)> {
        let is_withdrawn = |&&slot: &&Slot| self.groups[slot as usize] == Group::WITHDRAWN;
        let withdrawn = self.stale.iter().filter(is_withdrawn);
        withdrawn
            .map(|&slot| (slot, Ip::of(self.prefix(slot))))
            .collect()
    }

    pub(crate) fn forget_stale(&mut self) {
        for slot in mem::take(&mut self.stale) {
            self.release(slot);
        }
    }

    pub(crate) fn get(&self, prefix: IpNet) -> Option<(Slot, &Route)> {
        let slot = self.slots.get(prefix)?;
        Some((slot, self.route(self.groups[slot as usize])?))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, IpNet, &Route)> {
        let slots = (0..).zip(&self.prefixes).zip(&self.groups);
        slots.filter_map(|((slot, &prefix), &group)| Some((slot, prefix, self.route(group)?)))
    }

    /// The number after that of the last slot.
    pub(super) fn end(&self) -> usize {
        self.prefixes.len()
    }

    /// Cuts some slots into runs that each have one group.
    pub(super) fn runs(&self, slots: Range<usize>) -> impl Iterator<Item = (Range<usize>, Group)> {
        let (mut start, mut rest) = (slots.start, &self.groups[slots]);
        std::iter::from_fn(move || {
            let &group = rest.first()?;
            // A loop that cannot end early compares many at once, and nearly always they are alike.
            let is_one_run = rest.last() == Some(&group)
                && rest.iter().fold(true, |all, &other| all & (other == group));
            let len = match is_one_run {
                true => rest.len(),
                false => rest.iter().take_while(|&&other| other == group).count(),
            };
            (start, rest) = (start + len, &rest[len..]);
            Some((start - len..start, group))
        })
    }

    pub(super) fn prefix(&self, slot: Slot) -> IpNet {
        self.prefixes[slot as usize]
    }

    pub(super) fn prefixes(&self, slots: Range<usize>) -> &[IpNet] {
        &self.prefixes[slots]
    }

    pub(super) fn route(&self, group: Group) -> Option<&Route> {
        self.routes.get(group.route()?)
    }

    /// Keeps the slot until `release`, so that its withdrawal can still name the prefix.
    pub(super) fn hold(&mut self, slot: Slot) {
        self.holders[slot as usize] += 1;
    }

    pub(super) fn hold_all(&mut self, slots: Range<usize>) {
        self.holders[slots].iter_mut().for_each(|count| *count += 1);
    }

    pub(super) fn release(&mut self, slot: Slot) {
        self.holders[slot as usize] -= 1;
        self.free_if_unused(slot);
    }

    fn slot_for(&mut self, prefix: IpNet) -> Slot {
        *self.slots.get_or_insert_with(prefix, || {
            if let Some(slot) = self.free.pop() {
                self.prefixes[slot as usize] = prefix;
                return slot;
            }
            self.prefixes.push(prefix);
            self.groups.push(Group::WITHDRAWN);
            self.holders.push(0);
            self.prefixes.len() as Slot - 1
        })
    }

    fn free_if_unused(&mut self, slot: Slot) {
        if self.groups[slot as usize] == Group::WITHDRAWN && self.holders[slot as usize] == 0 {
            self.slots.remove(self.prefix(slot));
            self.free.push(slot);
        }
    }
}

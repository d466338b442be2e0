//! Owners' sets of VIPs and peers, and which parts of them are in force.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Action, Intent,
    addresses::AddressBook,
    leases::{Holding, Lease},
    table::Edits,
};
use crate::model::{
    event::{Event, OwnerChange},
    host::HandoffConfig,
    name::Name,
    owner::{Delta, Difference, Note, Scope, Set, SetChange},
    peer::Peer,
    refusal::{Holder, Refusal},
    vip::Vip,
};

const MAX_WARNINGS: usize = 10;

#[derive(Debug, Default)]
pub(super) struct Sets {
    by_owner: BTreeMap<Name, OwnedSet>,
    size: Size,
    /// By owner and name, the VIPs that the config file rules out, and why.
    held_vips: BTreeMap<(Name, Name), Refusal>,
    /// The same for peers and hand-off, in words.
    held_others: Vec<String>,
    /// The peers that are in force.
    peers: Vec<(Holder, Peer)>,
    has_graceful_peer: bool,
}

#[derive(Debug, Default)]
pub(super) struct OwnedSet {
    pub set: Set,
    pub lease: Option<u64>,
}

/// Totals over the VIPs of all owners.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    pub vips: usize,
    pub addresses: usize,
    pub backends: usize,
    pub probes: usize,
}

/// The outcome of a change to a set.
#[derive(Debug)]
pub(crate) struct Applied {
    pub lease: Option<u64>,
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    pub has_changed_peers: bool,
}

impl Intent {
    /// Makes a change that [`Intent::admit_set`] has returned.
    pub(crate) fn change_set(&mut self, now: Instant, change: &SetChange) -> Applied {
        let lease = self.lease_set(now, change);
        let delta = self.edit_set(now, change, lease);
        let owner = change.owner.clone();
        if self.stop_awaiting(&owner) || delta.count() > 0 {
            let change = OwnerChange::SetApplied(delta.count());
            self.tell(Event::Owner { owner, change });
        }
        Applied {
            lease,
            changes: delta.lines(&[]),
            warnings: self.caveats(&change.owner, &delta),
            has_changed_peers: !delta.peers.is_empty(),
        }
    }

    fn edit_set(&mut self, now: Instant, change: &SetChange, lease: Option<u64>) -> Delta {
        let owner = &change.owner;
        let owned = self.sets.by_owner.entry(owner.clone()).or_default();
        let delta = owned.set.delta(change);
        self.sets.size = self.sets.size.after(&owned.set, &change.given, &delta);
        owned.set.apply(change);
        owned.lease = lease;
        if lease.is_none() && owned.set.is_empty() {
            self.sets.by_owner.remove(owner);
        }

        let mut edits = Edits::new();
        for name in delta.vips.keys() {
            let was_held = self
                .sets
                .held_vips
                .remove(&(owner.clone(), name.clone()))
                .is_some();
            match change.given.vips.get(name) {
                Some(vip) => edits.insert(
                    name.clone(),
                    Some((vip.clone(), Holder::Owner(owner.clone()))),
                ),
                // The VIP of that name in the table is another's.
                None if was_held => continue,
                None => edits.insert(name.clone(), None),
            };
        }
        self.edit(now, edits);
        let may_make_room = delta.count() > 0 && self.sets.holds_any_back();
        if may_make_room {
            self.retry_held_vips(now);
        }
        if !delta.peers.is_empty() || delta.handoff || may_make_room {
            self.follow_sets(now);
        }
        self.work(now);
        delta
    }

    fn retry_held_vips(&mut self, now: Instant) {
        for (owner, name) in std::mem::take(&mut self.sets.held_vips).into_keys() {
            let Some(vip) = self
                .sets
                .get(&owner)
                .and_then(|owned| owned.set.vips.get(&name))
                .cloned()
            else {
                continue;
            };
            let holder = Holder::Owner(owner.clone());
            let namesake = self.live_vip(name.as_str()).map(|other| &other.holder);
            match self.check_return(&vip, &holder, namesake, &self.addresses) {
                Ok(()) => self.edit(now, Edits::from([(name, Some((vip, holder)))])),
                Err(why) => drop(self.sets.held_vips.insert((owner, name), why)),
            }
        }
    }

    /// What the owner should know of a change that was accepted.
    fn caveats(&self, owner: &Name, delta: &Delta) -> Vec<String> {
        let held = self.sets.held_vips.range((owner.clone(), Name::first())..);
        let held = held.take_while(|((other, _), _)| other == owner);
        let held = held.map(|((_, vip), why)| held_back(&format!("VIP {vip}"), owner, why));
        let added = delta
            .vips
            .iter()
            .filter(|&(_, &how)| how == Difference::Added);
        let drained = added.filter(|(name, _)| self.drains.vips.contains(*name));
        let drained = drained
            .map(|(name, _)| format!("VIP {name} is drained: `vipctl undrain {name}` ends that"));
        held.chain(drained).take(MAX_WARNINGS).collect()
    }

    /// Starts, renews or ends the set's lease, as the change asks.
    fn lease_set(&mut self, now: Instant, change: &SetChange) -> Option<u64> {
        let held = self.sets.get(&change.owner).and_then(|owned| owned.lease);
        match change.scope {
            Scope::Part { .. } => held.filter(|&id| self.leases.renew(now, id)),
            Scope::Whole { ttl: None } => {
                held.and_then(|id| self.leases.end(id));
                None
            }
            Scope::Whole { ttl: Some(ttl) } => {
                let id = held.unwrap_or_else(|| self.leases.new_id());
                let (owner, expires) = (change.owner.clone(), now + ttl);
                self.leases.grant(
                    id,
                    Lease {
                        owner,
                        ttl,
                        expires,
                        holds: Holding::Set,
                    },
                );
                Some(id)
            }
        }
    }

    /// Takes back a set from before a restart. It comes into force at the next [`Intent::reconfigure`].
    pub(crate) fn restore_set(
        &mut self,
        owner: Name,
        set: Set,
        lease: Option<(u64, Duration, Instant)>,
    ) {
        self.awaited_owners.remove(&owner);
        if let Some((id, ttl, expires)) = lease {
            let owner = owner.clone();
            self.leases.grant(
                id,
                Lease {
                    owner,
                    ttl,
                    expires,
                    holds: Holding::Set,
                },
            );
        }
        let lease = lease.map(|(id, ..)| id);
        self.sets.by_owner.insert(owner, OwnedSet { set, lease });
    }

    pub(super) fn expire_set(&mut self, now: Instant, owner: Name) {
        self.tell(Event::Owner {
            owner: owner.clone(),
            change: OwnerChange::SetExpired,
        });
        let (given, scope) = (Set::default(), Scope::Whole { ttl: None });
        self.edit_set(
            now,
            &SetChange {
                owner,
                given,
                scope,
            },
            None,
        );
    }

    /// Adds to `edits` each owner's VIP that fits beside those already there, and holds the others.
    pub(super) fn readmit_sets(&mut self, edits: &mut Edits) {
        let mut addresses = AddressBook::default();
        if self.sets.count() > 0 {
            (edits.values().flatten()).for_each(|(vip, holder)| addresses.add(vip, holder));
        }
        let sets = self.sets.by_owner.iter();
        let mut vips = Vec::from_iter(
            sets.flat_map(|(owner, owned)| owned.set.vips.values().map(move |vip| (owner, vip))),
        );
        // One that was held back must not push out one that is in force.
        let key = |owner: &Name, vip: &Vip| (owner.clone(), vip.name.clone());
        vips.sort_by_key(|(owner, vip)| self.sets.held_vips.contains_key(&key(owner, vip)));
        let (mut held, mut size) = (BTreeMap::new(), Size::default());
        for (owner, vip) in vips {
            size.count(vip, usize::saturating_add);
            let holder = Holder::Owner(owner.clone());
            let namesake = edits
                .get(&vip.name)
                .and_then(Option::as_ref)
                .map(|(_, other)| other);
            match self.check_return(vip, &holder, namesake, &addresses) {
                Ok(()) => {
                    addresses.add(vip, &holder);
                    edits.insert(vip.name.clone(), Some((vip.clone(), holder)));
                }
                Err(refusal) => drop(held.insert(key(owner, vip), refusal)),
            }
        }
        (self.sets.held_vips, self.sets.size) = (held, size);
    }

    /// Works out which peers and which hand-off are in force.
    pub(super) fn follow_sets(&mut self, now: Instant) {
        let of_file = self
            .settings
            .peers
            .iter()
            .map(|peer| (Holder::File, peer.clone()));
        let (mut peers, mut held) = (Vec::from_iter(of_file), Vec::new());
        for (owner, peer) in self.sets.peers() {
            match self.check_peer(peer, &self.addresses, |_, _| false) {
                Ok(()) => peers.push((Holder::Owner(owner.clone()), peer.clone())),
                Err(why) => held.push(held_back(&format!("peer {}", peer.id), owner, &why)),
            }
        }
        let mut host = self.settings.host.clone();
        if let Some((owner, handoff)) = self.sets.handoff() {
            match self.check_handoff(handoff, owner) {
                Ok(()) => host.handoff = Some(handoff.clone()),
                Err(why) => held.push(held_back("the hand-off", owner, &why)),
            }
        }
        self.sets.held_others = held;
        if peers != self.sets.peers {
            self.sets.has_graceful_peer = peers
                .iter()
                .any(|(_, peer)| peer.graceful_restart.is_some());
            self.sets.peers = peers;
            self.actions.extend([Action::UpdatePeers, Action::Save]);
        }
        if host != self.host {
            (self.actions).extend([Action::ConfigureHost(host.clone()), Action::Save]);
            self.host = host;
            self.reconcile_all(now);
        }
    }

    /// The file's peers and the owners'.
    pub(crate) fn peers(&self) -> &[(Holder, Peer)] {
        &self.sets.peers
    }

    pub(crate) fn restarts_gracefully(&self) -> bool {
        self.sets.has_graceful_peer
    }

    /// The sets that have a lease, with its number.
    pub(crate) fn leased_sets(&self) -> impl Iterator<Item = (u64, &Lease, &Set)> {
        self.sets.by_owner.values().filter_map(|owned| {
            let id = owned.lease?;
            Some((id, self.leases.get(id)?, &owned.set))
        })
    }

    /// What an owner has said of this subject, if any has.
    pub(crate) fn note(&self, subject: &str) -> Option<&Note> {
        let mut sets = self.sets.by_owner.values();
        sets.find_map(|owned| owned.set.notes.get(subject))
    }

    /// Why an owner's VIP of this name is not in force, if there is one.
    pub(crate) fn why_vip_is_held(&self, name: &str) -> Option<String> {
        let mut held = self.sets.held_vips.iter();
        let ((owner, _), why) = held.find(|((_, vip), _)| vip.as_str() == name)?;
        Some(held_back(&format!("VIP {name}"), owner, why))
    }

    /// What owners have that the config file rules out: the first few VIPs, and all else.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let vips = self.sets.held_vips.iter().take(MAX_WARNINGS);
        let vips = vips.map(|((owner, vip), why)| held_back(&format!("VIP {vip}"), owner, why));
        vips.chain(self.sets.held_others.iter().cloned()).collect()
    }
}

fn held_back(what: &str, owner: &Name, why: &Refusal) -> String {
    format!("{what} of owner {owner} is held back: {why}")
}

impl Sets {
    pub(super) fn get(&self, owner: &Name) -> Option<&OwnedSet> {
        self.by_owner.get(owner)
    }

    pub(super) fn holds_back(&self, owner: &Name, vip: &Name) -> bool {
        self.held_vips.contains_key(&(owner.clone(), vip.clone()))
    }

    fn holds_any_back(&self) -> bool {
        !self.held_vips.is_empty() || !self.held_others.is_empty()
    }

    pub(super) fn count(&self) -> usize {
        self.by_owner.len()
    }

    /// How many notes all owners have once `change` is made, if it removes none.
    pub(super) fn notes_after(&self, change: &SetChange) -> usize {
        let is_part = matches!(change.scope, Scope::Part { .. });
        let kept = (self.by_owner.iter()).filter(|(owner, _)| is_part || **owner != change.owner);
        let current = self.get(&change.owner).filter(|_| is_part);
        let added = change.given.notes.iter().filter(|(subject, note)| {
            !note.text.is_empty() && current.is_none_or(|it| !it.set.notes.contains_key(*subject))
        });
        kept.map(|(_, owned)| owned.set.notes.len()).sum::<usize>() + added.count()
    }

    pub(super) fn size(&self) -> Size {
        self.size
    }

    /// Every owner's peers, whether or not they are in force.
    pub(super) fn peers(&self) -> impl Iterator<Item = (&Name, &Peer)> {
        let sets = self.by_owner.iter();
        sets.flat_map(|(owner, owned)| owned.set.peers.values().map(move |peer| (owner, peer)))
    }

    pub(super) fn handoff(&self) -> Option<(&Name, &HandoffConfig)> {
        let mut sets = self.by_owner.iter();
        sets.find_map(|(owner, owned)| Some((owner, owned.set.handoff.as_ref()?)))
    }
}

impl Size {
    /// The totals once the VIPs that `delta` names are those of `given` instead of those of `current`.
    pub(super) fn after(mut self, current: &Set, given: &Set, delta: &Delta) -> Self {
        for name in delta.vips.keys() {
            if let Some(old) = current.vips.get(name) {
                self.count(old, usize::saturating_sub);
            }
            if let Some(new) = given.vips.get(name) {
                self.count(new, usize::saturating_add);
            }
        }
        self
    }

    fn count(&mut self, vip: &Vip, combine: fn(usize, usize) -> usize) {
        self.vips = combine(self.vips, 1);
        self.addresses = combine(self.addresses, vip.addresses.len());
        self.backends = combine(self.backends, vip.backend_count());
        self.probes = combine(self.probes, vip.probes.len());
    }
}

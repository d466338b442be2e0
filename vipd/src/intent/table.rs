//! The table of VIPs: upserts and removals, whoever asks for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{
    Action, Intent, VipState,
    pool::{Observed, Pool},
};
use crate::model::{
    balance::BackendHost, name::Name, probe::Urgency, refusal::Holder, settings::Settings, vip::Vip,
};

/// How many VIPs, backends and probes one slice of the backlog takes: about a millisecond's work.
const SLICE: usize = 256;

/// A VIP with no more backends than this may be one verdict away from its withdrawal.
const FEW_BACKENDS: usize = 8;

/// By name, each VIP to upsert, or `None` for one to remove.
pub(super) type Edits = BTreeMap<Name, Option<(Arc<Vip>, Holder)>>;

impl Intent {
    /// Takes the config file's settings and VIPs, and changes only what differs. What owners have is
    /// judged again, and is held back for as long as the file forbids it or takes its place.
    pub(crate) fn reconfigure(&mut self, now: Instant, settings: Arc<Settings>, vips: &[Arc<Vip>]) {
        let has_new_settings = self.settings != settings;
        self.settings = settings;
        let of_file = |vip: &Arc<Vip>| (vip.name.clone(), Some((vip.clone(), Holder::File)));
        let mut edits = Edits::from_iter(vips.iter().map(of_file));
        self.readmit_sets(&mut edits);
        for vip in self.vips() {
            edits.entry(vip.config.name.clone()).or_default();
        }
        edits.retain(|name, edit| {
            let running = self.live_vip(name.as_str());
            running.map(|vip| (&vip.config, &vip.holder))
                != edit.as_ref().map(|(vip, by)| (vip, by))
        });
        self.edit(now, edits);
        self.follow_sets(now);
        if has_new_settings {
            self.offer_all_api_routes();
            self.reconcile_all(now);
        }
        self.work(now);
    }

    /// Changes the definitions, and withdraws what they no longer have. The rest joins the backlog.
    pub(super) fn edit(&mut self, now: Instant, edits: Edits) {
        let mut moved = Vec::new();
        let mut firsts = Vec::new();
        for (name, edit) in &edits {
            let old = self.live_vip(name.as_str()).map(|vip| vip.config.clone());
            let new = edit.as_ref().map(|(vip, _)| vip);
            if old.as_ref().map(|vip| &vip.addresses) != new.map(|vip| &vip.addresses) {
                moved.extend(old.iter().chain(new).flat_map(|vip| vip.addresses.iter()));
            }
            if let Some(old) = old {
                self.addresses.remove(&old);
                firsts.extend(new.is_none().then(|| (name.clone(), old.addresses[0])));
            }
        }
        for (vip, holder) in edits.values().flatten() {
            self.addresses.add(vip, holder);
        }
        // A VIP that is gone lives on in a new one that has its first address.
        let heir = |(old, first)| {
            let new = &self.addresses.get(first)?.vip;
            self.live_vip(new.as_str())
                .is_none()
                .then(|| (old, new.clone()))
        };
        let heirs = Vec::from_iter(firsts.into_iter().filter_map(heir));
        let renamed = Vec::from_iter(heirs.into_iter().filter(|(old, new)| self.rename(old, new)));

        // A prefix may change hands, so all that lose one withdraw before any that gains one announces.
        for (name, edit) in edits {
            let leaves_at = now + self.host.release_delay;
            match (self.vips.get_mut(&name), edit) {
                (Some(vip), edit) => {
                    vip.redefine(edit, leaves_at, &self.addresses, &mut self.actions)
                }
                (None, Some((vip, holder))) => {
                    self.vips.insert(name.clone(), VipState::new(vip, holder));
                    self.undecided.insert(name.clone());
                }
                (None, None) => continue,
            }
            self.backlog.insert(name);
        }
        if !moved.is_empty() {
            self.offer_api_routes(moved);
            self.actions.push(Action::UpdateSharedAddresses);
        }
        // Verdicts and the host still know these by their old names, so they cannot wait.
        for (old, new) in renamed {
            self.set_up(now, &new);
            self.actions.push(Action::RemoveFromHost(old));
        }
    }

    /// Returns whether the VIP's state has moved to the new name too.
    fn rename(&mut self, old: &Name, new: &Name) -> bool {
        if self.drains.vips.remove(old) {
            self.drains.vips.insert(new.clone());
            self.actions.push(Action::Save);
        }
        // An earlier VIP of that name may still be on its way out.
        if self.vips.contains_key(new) {
            return false;
        }
        self.undecided.remove(old);
        self.backlog.remove(old);
        let state = self.vips.remove(old);
        self.vips.extend(state.map(|state| (new.clone(), state)));
        true
    }

    /// Whether the host and the probes have been told of every VIP.
    pub(crate) fn is_set_up(&self) -> bool {
        self.backlog.is_empty()
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.backlog.is_empty() || self.verdicts.has_unused()
    }

    /// Does a slice of the backlog.
    pub(crate) fn work(&mut self, now: Instant) {
        let mut done = 0;
        while done < SLICE
            && let Some(name) = self.backlog.pop_first()
        {
            done += 1 + self.set_up(now, &name);
        }
        // A probe that one VIP gave up may yet be taken by another, with its verdict.
        if self.backlog.is_empty() {
            let unused = self.verdicts.take_unused(SLICE);
            self.actions
                .extend(unused.into_iter().map(Action::StopProbe));
        }
    }

    /// Makes a VIP's backends and probes follow its definition. Returns how many it has and had.
    fn set_up(&mut self, now: Instant, name: &Name) -> usize {
        self.backlog.remove(name);
        let Some(vip) = self.vips.get_mut(name) else {
            return 0;
        };
        let mut size = vip.config.backend_count();
        for (probe, user) in vip.probe_uses() {
            self.verdicts.release(probe, &user);
            size += 1;
        }
        for entry in vip.backend_hosts() {
            self.backend_hosts.remove(&entry);
        }
        let observed = Observed {
            verdicts: &self.verdicts,
            lookups: &self.lookups,
            drained: &self.drains.backends,
        };
        let balances = vip.config.balances.iter();
        let pools = balances.map(|balance| Pool::new(&vip.config, balance, &observed, &vip.pools));
        vip.set_pools(pools.collect());

        let has_few_backends = vip.config.backend_count() <= FEW_BACKENDS;
        for (probe, user) in vip.probe_uses() {
            let urgency = match user.member {
                Some(_) if !has_few_backends => Urgency::Bulk,
                _ => Urgency::Urgent,
            };
            if self.verdicts.acquire(now, probe, user) {
                self.actions
                    .push(Action::StartProbe(probe.clone(), urgency));
            }
        }
        let hosts: BTreeSet<_> = vip.backend_hosts();
        let is_new = |host: &BackendHost| matches!(host, BackendHost::Name(name) if !self.lookups.contains_key(name));
        if hosts.iter().any(|(host, _)| is_new(host)) {
            self.actions.push(Action::LookUp);
        }
        self.backend_hosts.extend(hosts);
        self.reconcile(now, name);
        size
    }
}

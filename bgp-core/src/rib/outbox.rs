//! What one session has been sent, and what it is owed.
//!
//! Nothing is queued but a bit for each slot. A slow peer therefore costs no more memory than a
//! fast one, and is only ever sent a prefix's latest state.

use std::ops::Range;

use ipnet::IpNet;

use super::bitset::{BitSet, mask, ranges};
use super::originated::{Group, Originated, Slot};
use crate::Route;
use crate::family::{Families, Ip, PerFamily};

/// The most prefixes in a batch. A withdrawal waits behind no more than one batch.
const BATCH_PREFIXES: usize = 4096;
/// Roughly the most attribute bytes in a batch.
const BATCH_ATTRIBUTE_BYTES: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    sent: BitSet,
    /// A subset of `sent`.
    to_withdraw: BitSet,
    /// Announced slots only, and none that is in `to_withdraw`.
    to_announce: BitSet,
}

/// Neighbours in a batch that can share an UPDATE. Most batches are a single run.
struct Run {
    group: Group,
    places: Range<usize>,
}

impl Outbox {
    /// Notes that the slot's route changed, and whether the peer should have it now.
    #[inline]
    pub(crate) fn update(&mut self, slot: Slot, wanted: bool) {
        if wanted {
            self.to_withdraw.remove(slot);
            self.to_announce.insert(slot);
            return;
        }
        self.to_announce.remove(slot);
        if self.sent.contains(slot) {
            self.to_withdraw.insert(slot);
        }
    }

    /// Does [`update`](Self::update) for every announced slot of these families, 64 at a time.
    /// `is_wanted` is asked once for each run of slots that share a group.
    pub(crate) fn update_all(
        &mut self,
        table: &Originated,
        families: Families,
        is_wanted: impl Fn(&Route, Ip) -> bool,
    ) {
        let mut last = PerFamily::<Option<(Group, bool)>>::default();
        for (index, start) in (0..table.end()).step_by(64).enumerate() {
            let (mut wanted, mut unwanted) = (0, 0);
            for (slots, group) in table.runs(start..table.end().min(start + 64)) {
                let ip = group.ip();
                let Some(route) = table.route(group).filter(|_| families[ip]) else {
                    continue;
                };
                let known = last[ip].filter(|&(known, _)| known == group);
                last[ip] = known.or_else(|| Some((group, is_wanted(route, ip))));
                match last[ip] {
                    Some((_, true)) => wanted |= mask(slots),
                    _ => unwanted |= mask(slots),
                }
            }
            self.to_announce.change_word(index, unwanted, wanted);
            self.to_withdraw
                .change_word(index, wanted, unwanted & self.sent.word(index));
        }
    }

    /// Owes the slot's withdrawal even if this session was never sent it.
    pub(crate) fn withdraw_stale(&mut self, slot: Slot, table: &mut Originated) {
        if self.sent.insert(slot) {
            table.hold(slot);
        }
        self.update(slot, false);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.to_withdraw.is_empty() && self.to_announce.is_empty()
    }

    pub(crate) fn owes_withdrawals(&self) -> bool {
        !self.to_withdraw.is_empty()
    }

    pub(crate) fn is_queued(&self, slot: Slot) -> bool {
        self.to_announce.contains(slot)
    }

    /// How many prefixes the peer has.
    pub(crate) fn sent(&self) -> usize {
        self.sent.len()
    }

    /// How many it will have once nothing is owed.
    pub(crate) fn wanted(&self) -> usize {
        self.sent.len() - self.to_withdraw.len() + self.to_announce.count_not_in(&self.sent)
    }

    /// Takes a batch of withdrawals, which count as sent from now on.
    pub(crate) fn take_withdrawals(&mut self, table: &mut Originated) -> PerFamily<Vec<IpNet>> {
        let mut batch = PerFamily::<Vec<IpNet>>::default();
        for slot in std::iter::from_fn(|| self.to_withdraw.pop()).take(BATCH_PREFIXES) {
            let prefix = table.prefix(slot);
            batch[Ip::of(prefix)].push(prefix);
            self.sent.remove(slot);
            table.release(slot);
        }
        batch
    }

    /// Takes a batch of announcements, and hands `send` the prefixes that can share an UPDATE.
    /// `size` says how large an UPDATE a route can make for this peer.
    pub(crate) fn take_announcements(
        &mut self,
        table: &mut Originated,
        size: impl Fn(&Route) -> usize,
        mut send: impl FnMut(&Route, Ip, &[IpNet]),
    ) {
        let (prefixes, mut runs) = self.pop_announcements(table, size);
        runs.sort_by_key(|run| run.group);
        let mut joined = Vec::new();
        for group in runs.chunk_by(|a, b| a.group == b.group) {
            let of_group = match group {
                [only] => &prefixes[only.places.clone()],
                _ => {
                    joined.clear();
                    joined.extend(group.iter().flat_map(|run| &prefixes[run.places.clone()]));
                    &joined
                }
            };
            if let Some(route) = table.route(group[0].group) {
                send(route, group[0].group.ip(), of_group);
            }
        }
    }

    fn pop_announcements(
        &mut self,
        table: &mut Originated,
        size: impl Fn(&Route) -> usize,
    ) -> (Vec<IpNet>, Vec<Run>) {
        let mut prefixes = Vec::with_capacity(self.to_announce.len().min(BATCH_PREFIXES));
        let (mut runs, mut attribute_bytes) = (Vec::<Run>::new(), 0);
        // A slot leaves `to_announce` and joins `sent` together with the others of its word.
        while let Some((index, word)) = self.to_announce.next_word() {
            let mut taken = 0;
            for (slots, group) in ranges(index, word).flat_map(|slots| table.runs(slots)) {
                if prefixes.len() >= BATCH_PREFIXES || attribute_bytes >= BATCH_ATTRIBUTE_BYTES {
                    break;
                }
                let room = BATCH_PREFIXES - prefixes.len();
                let slots = slots.start..slots.end.min(slots.start + room);
                taken |= mask(slots.clone());
                let places = prefixes.len()..prefixes.len() + slots.len();
                prefixes.extend_from_slice(table.prefixes(slots));
                match runs.last_mut() {
                    Some(run) if run.group == group => run.places.end = places.end,
                    last => {
                        if last.is_none_or(|run| run.group.route() != group.route()) {
                            attribute_bytes += table.route(group).map_or(0, &size);
                        }
                        runs.push(Run { group, places });
                    }
                }
            }
            ranges(index, taken & !self.sent.word(index)).for_each(|slots| table.hold_all(slots));
            self.to_announce.change_word(index, taken, 0);
            self.sent.change_word(index, 0, taken);
            if taken != word {
                break;
            }
        }
        (prefixes, runs)
    }

    /// Gives the slots back, because the session has ended.
    pub(crate) fn close(mut self, table: &mut Originated) {
        while let Some(slot) = self.sent.pop() {
            table.release(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;

    #[test]
    fn a_batch_that_starts_within_a_word_keeps_to_its_limit() {
        let host = |number| IpNet::from(IpAddr::from(Ipv4Addr::from_bits(number)));
        let prefixes = Vec::from_iter((0..5000).map(host));
        let (mut table, mut outbox) = (Originated::default(), Outbox::default());
        for (slot, _) in table.announce(&prefixes, &Route::default()) {
            outbox.update(slot, slot >= 10);
        }
        let mut batches = Vec::new();
        while !outbox.is_empty() {
            outbox.take_announcements(&mut table, |_| 0, |_, _, all| batches.push(all.to_vec()));
        }
        assert_eq!(
            batches,
            Vec::from_iter(prefixes[10..].chunks(BATCH_PREFIXES))
        );
    }
}

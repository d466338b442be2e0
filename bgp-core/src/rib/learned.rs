//! The routes kept from one peer.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Bound;
use std::{fmt, mem};

use ipnet::IpNet;

use super::interner::{Hashed, Interner};
use super::journal::Journal;
use super::prefix_map::{PREFETCHED, PrefixMap};
use crate::config::Accept;
use crate::family::{Ip, PerFamily};

/// A peer's Adj-RIB-In.
#[derive(Debug, Default)]
pub(crate) struct Learned {
    fresh: PerFamily<Table>,
    /// What the peer had sent before it restarted (RFC 4724 §4.2). No prefix is in both.
    stale: PerFamily<Table>,
    /// The session that the routes came over.
    pub(crate) source: Option<Source>,
    pub(crate) journal: Journal,
}

/// What route selection and next hops need to know of a session, also after it has ended.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) external: bool,
    pub(crate) router_id: Ipv4Addr,
    pub(crate) address: IpAddr,
    pub(crate) interface: Option<String>,
}

impl Learned {
    pub(crate) fn len(&self) -> usize {
        self.tables().map(|table| table.routes.len()).sum()
    }

    pub(crate) fn attribute_bytes(&self) -> usize {
        Ip::BOTH
            .into_iter()
            .map(|ip| self.fresh[ip].path_bytes)
            .sum()
    }

    pub(crate) fn has_stale(&self) -> bool {
        Ip::BOTH
            .into_iter()
            .any(|ip| self.stale[ip].routes.len() > 0)
    }

    /// Gives `prefixes`, all of one family, the packed `path`. Returns whether anything changed.
    pub(crate) fn insert(&mut self, ip: Ip, path: &[u8], prefixes: &[IpNet]) -> bool {
        let (table, stale) = (&mut self.fresh[ip], &mut self.stale[ip]);
        // A large table is not in the cache. Its misses overlap with the hashing and the interning.
        let first = &prefixes[..prefixes.len().min(PREFETCHED)];
        table.routes.prefetch_index(first);
        let hashed = Hashed::new(path);
        table.routes.prefetch_leaves(first);
        let id = table.paths.intern(hashed, |path| {
            table.path_bytes += path.len();
            path.into()
        });
        let mut changed = false;
        for (number, group) in prefixes.chunks(PREFETCHED).enumerate() {
            if number > 0 {
                table.routes.prefetch_leaves(group);
            }
            for &prefix in group {
                stale.remove(prefix);
                table.paths.retain(id);
                let previous = table.routes.insert(prefix, id);
                if previous != Some(id) {
                    changed = true;
                    self.journal.record(prefix);
                }
                if let Some(previous) = previous {
                    table.release(previous);
                }
            }
        }
        table.release(id);
        changed
    }

    /// Removes the route to `prefix`, and returns whether there was one.
    pub(crate) fn remove(&mut self, prefix: IpNet) -> bool {
        let ip = Ip::of(prefix);
        let was_there = self.fresh[ip].remove(prefix) || self.stale[ip].remove(prefix);
        if was_there {
            self.journal.record(prefix);
        }
        was_there
    }

    /// Removes what `accept` does not admit of some prefixes from `start` on. Returns the last that
    /// it looked at, unless it came to the end.
    pub(crate) fn filter_some(&mut self, accept: &Accept, start: Bound<IpNet>) -> Option<IpNet> {
        const TURN: usize = 4096;
        let mut turn = Vec::from_iter(self.prefixes_from(start).flat_map(|run| run.take(TURN)));
        turn.sort();
        turn.truncate(TURN);
        for &prefix in turn.iter().filter(|&&prefix| !accept.admits(prefix)) {
            self.remove(prefix);
        }
        turn.get(TURN - 1).copied()
    }

    /// Keeps the family's routes as stale. Those that were stale already go (RFC 4724 §4.2).
    pub(crate) fn mark_stale(&mut self, ip: Ip, pending_removals: &mut PendingRemovals) {
        self.journal.record_all(&self.fresh[ip].routes);
        self.journal.record_all(&self.stale[ip].routes);
        pending_removals.push(mem::replace(
            &mut self.stale[ip],
            mem::take(&mut self.fresh[ip]),
        ));
    }

    /// Drops the family's stale routes, and returns whether there were any.
    pub(crate) fn drop_stale(&mut self, ip: Ip, pending_removals: &mut PendingRemovals) -> bool {
        self.journal.record_all(&self.stale[ip].routes);
        pending_removals.push(mem::take(&mut self.stale[ip]))
    }

    pub(crate) fn clear(&mut self, pending_removals: &mut PendingRemovals) {
        for ip in Ip::BOTH {
            self.mark_stale(ip, pending_removals);
            self.drop_stale(ip, pending_removals);
        }
    }

    /// The packed path to `prefix`, and whether it is stale.
    pub(super) fn get(&self, prefix: IpNet) -> Option<(&[u8], bool)> {
        let ip = Ip::of(prefix);
        let fresh = self.fresh[ip].get(prefix).map(|path| (path, false));
        fresh.or_else(|| Some((self.stale[ip].get(prefix)?, true)))
    }

    /// The packed path that the current session has brought for `prefix`.
    pub(crate) fn get_fresh(&self, prefix: IpNet) -> Option<&[u8]> {
        self.fresh[Ip::of(prefix)].get(prefix)
    }

    /// The prefixes that the current session has brought, in order from `start` on.
    pub(crate) fn fresh_prefixes_from(&self, start: Bound<IpNet>) -> impl Iterator<Item = IpNet> {
        (Ip::BOTH.into_iter()).flat_map(move |ip| self.fresh[ip].routes.prefixes_from(start))
    }

    /// The prefixes from `start` on, as several runs that are each in order.
    pub(super) fn prefixes_from(
        &self,
        start: Bound<IpNet>,
    ) -> impl Iterator<Item = impl Iterator<Item = IpNet>> {
        self.tables()
            .map(move |table| table.routes.prefixes_from(start))
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        Ip::BOTH
            .into_iter()
            .flat_map(|ip| [&self.fresh[ip], &self.stale[ip]])
    }
}

#[derive(Debug, Default)]
struct Table {
    routes: PrefixMap,
    paths: Interner<Box<[u8]>>,
    path_bytes: usize,
}

impl Table {
    fn get(&self, prefix: IpNet) -> Option<&[u8]> {
        Some(self.paths.get(self.routes.get(prefix)?)?)
    }

    fn remove(&mut self, prefix: IpNet) -> bool {
        self.routes
            .remove(prefix)
            .map(|id| self.release(id))
            .is_some()
    }

    fn release(&mut self, id: u32) {
        self.path_bytes -= self.paths.release(id).map_or(0, |path| path.len());
    }
}

/// Tables that are out of use. Freeing a million routes at once would hold up every session, so
/// it is done a little at a time.
#[derive(Default)]
pub(crate) struct PendingRemovals(VecDeque<Box<dyn Iterator<Item = ()> + Send + Sync>>);

impl PendingRemovals {
    const STEPS_PER_TURN: usize = 8192;

    /// Frees a small table at once and a large one later. Returns whether it held any route.
    fn push(&mut self, table: Table) -> bool {
        let routes = table.routes.len();
        if routes > Self::STEPS_PER_TURN {
            let steps = table
                .routes
                .free_in_steps()
                .chain(table.paths.free_in_steps());
            self.0.push_back(Box::new(steps));
        }
        routes > 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn free_some(&mut self) {
        self.0
            .retain_mut(|steps| steps.nth(Self::STEPS_PER_TURN).is_some());
    }
}

impl fmt::Debug for PendingRemovals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingRemovals")
            .field(&self.0.len())
            .finish()
    }
}

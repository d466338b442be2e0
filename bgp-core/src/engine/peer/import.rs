//! Learning a peer's routes, and keeping them while it restarts (RFC 4724 §4.2).

use std::net::IpAddr;
use std::ops::Bound;
use std::time::{Duration, Instant};

use bgp_wire::{Announcement, Attributes, Update};
use ipnet::IpNet;

use crate::engine::negotiate::Terms;
use crate::engine::{Common, Link};
use crate::family::{Families, Ip};
use crate::rib::{Learned, Source, pack_path};
use crate::{Accept, DownReason, PeerConfig};

/// The least time between two `RoutesChanged` events for a peer.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);

/// How long stale routes wait for the End-of-RIB of a peer that is back.
const STALE_TIME: Duration = Duration::from_secs(360);

#[derive(Debug, Default)]
pub(super) struct Importer {
    pub(super) routes: Learned,
    /// The families for which this session has brought End-of-RIB.
    pub(super) end_of_rib: Families,
    /// How many routes of this session were dropped for having our own AS in their path.
    pub(super) looped: u64,
    local: Option<IpAddr>,
    stale_until: Option<Instant>,
    changed: bool,
    quiet_until: Option<Instant>,
    filtering: Option<Filtering>,
}

/// A narrower filter on its way through the table. All at once would hold up every session.
#[derive(Debug)]
struct Filtering {
    start: Bound<IpNet>,
    due: Instant,
    /// The routes and attribute bytes at the start, which do not count for the limits until the end.
    exempt: (usize, usize),
}

impl Importer {
    pub(super) fn open(&mut self, common: &mut Common, now: Instant, terms: &Terms, link: &Link) {
        for ip in Ip::BOTH
            .into_iter()
            .filter(|&ip| !terms.peer_restart.forwarding[ip])
        {
            self.changed |= self.routes.drop_stale(ip, &mut common.pending_removals);
        }
        self.stale_until = self.routes.has_stale().then(|| now + STALE_TIME);
        self.local = Some(link.local);
        self.looped = 0;
        self.routes.source = Some(Source {
            external: terms.remote_asn != terms.local_asn,
            router_id: terms.remote_id,
            address: link.remote.ip(),
            // The local address may be on a loopback, where no link-local next hop is.
            interface: link.attached_to.clone().or_else(|| link.interface.clone()),
        });
    }

    pub(super) fn close(
        &mut self,
        common: &mut Common,
        now: Instant,
        terms: &Terms,
        reason: &DownReason,
    ) {
        self.changed |= self.routes.len() > 0;
        self.end_of_rib = Families::default();
        self.routes.journal.end_of_rib = Families::default();
        let restart = terms.peer_restart;
        for ip in Ip::BOTH {
            self.routes.mark_stale(ip, &mut common.pending_removals);
            if !(reason.is_silent_loss() && restart.families[ip]) {
                self.routes.drop_stale(ip, &mut common.pending_removals);
            }
        }
        self.stale_until = self.routes.has_stale().then(|| now + restart.time);
    }

    pub(super) fn handle_update(
        &mut self,
        common: &mut Common,
        update: &Update<'_>,
        config: &PeerConfig,
        terms: &Terms,
    ) -> Result<(), DownReason> {
        if let Some(ip) = update.end_of_rib().and_then(Ip::from_family) {
            self.changed |= self.routes.drop_stale(ip, &mut common.pending_removals);
            if terms.families[ip] && !self.end_of_rib[ip] {
                self.end_of_rib[ip] = true;
                self.routes.journal.end_of_rib[ip] = true;
            }
        }
        if config.accept == Accept::None {
            return Ok(());
        }
        for nlri in update.withdrawn() {
            self.changed |= self.routes.remove(nlri.prefix);
        }
        for group in update.announced() {
            if let Some(ip) = Ip::from_family(group.family).filter(|&ip| terms.families[ip]) {
                self.learn(common, ip, group, update.attributes(), config, terms);
                self.check_limits(ip, config)?;
            }
        }
        Ok(())
    }

    fn learn(
        &mut self,
        common: &mut Common,
        ip: Ip,
        group: Announcement<'_>,
        attributes: &Attributes<'_>,
        config: &PeerConfig,
        terms: &Terms,
    ) {
        // RFC 4271 §9.1.2 and §6.3, RFC 4456 §8: a route that leads back to us is not kept.
        let next_hop = group.next_hop.address().to_canonical();
        let is_own = |asn| asn == terms.local_asn || asn == common.asn;
        let has_own_as = !config.allow_own_as && attributes.as_path().asns().any(is_own);
        let loops = has_own_as
            || attributes.originator_id() == Some(common.router_id)
            || (Some(next_hop) == self.local && !next_hop.is_loopback());
        let prefixes = group.prefixes.map(|nlri| nlri.prefix);
        let is_admitted = |&prefix: &IpNet| config.accept.admits(prefix);
        if has_own_as {
            self.looped += prefixes.clone().filter(is_admitted).count() as u64;
        }
        if loops {
            // The looping route still replaces the peer's earlier one.
            return prefixes.for_each(|prefix| self.changed |= self.routes.remove(prefix));
        }
        common.admitted.clear();
        common.admitted.extend(prefixes.filter(is_admitted));
        if !common.admitted.is_empty() {
            pack_path(
                &mut common.scratch,
                terms.receiving,
                group.next_hop,
                attributes,
            );
            self.changed |= self.routes.insert(ip, &common.scratch, &common.admitted);
        }
    }

    pub(super) fn check_limits(&self, ip: Ip, config: &PeerConfig) -> Result<(), DownReason> {
        let limit = config.max_prefixes;
        let (routes, bytes) = self.filtering.as_ref().map_or((0, 0), |f| f.exempt);
        if self.routes.len().saturating_sub(routes) as u64 > limit.into() {
            return Err(DownReason::PrefixLimit {
                family: ip.family(),
                limit,
            });
        }
        let bytes = self.routes.attribute_bytes().saturating_sub(bytes);
        if bytes as u64 > (1 << 20) + 256 * u64::from(limit) {
            return Err(DownReason::AttributeLimit);
        }
        Ok(())
    }

    /// Begins to remove what `accept` does not admit.
    pub(super) fn filter(&mut self, common: &mut Common, now: Instant, accept: &Accept) {
        if *accept == Accept::None {
            self.changed |= self.routes.len() > 0;
            self.routes.clear(&mut common.pending_removals);
        }
        self.filtering = Some(Filtering {
            start: Bound::Unbounded,
            due: now,
            exempt: (self.routes.len(), self.routes.attribute_bytes()),
        });
        self.continue_filter(now, accept);
    }

    /// Takes the filter's next turn, if one is due. Returns whether that was its last.
    pub(super) fn continue_filter(&mut self, now: Instant, accept: &Accept) -> bool {
        let Some(filtering) = self.filtering.take_if(|filtering| filtering.due <= now) else {
            return false;
        };
        let before = self.routes.len();
        let last = self.routes.filter_some(accept, filtering.start);
        self.changed |= self.routes.len() < before;
        self.filtering = last.map(|last| Filtering {
            start: Bound::Excluded(last),
            due: now + Duration::from_millis(1),
            ..filtering
        });
        last.is_none()
    }

    pub(super) fn drop_stale(&mut self, common: &mut Common) {
        self.stale_until = None;
        for ip in Ip::BOTH {
            self.changed |= self.routes.drop_stale(ip, &mut common.pending_removals);
        }
    }

    pub(super) fn handle_timeout(&mut self, common: &mut Common, now: Instant) {
        if self.stale_until.is_some_and(|until| until <= now) {
            self.drop_stale(common);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.stale_until
            .into_iter()
            .chain(self.quiet_until.filter(|_| self.changed))
            .chain(self.filtering.as_ref().map(|filtering| filtering.due))
            .min()
    }

    /// Returns whether a `RoutesChanged` event is due. On the last call it does not wait its turn.
    pub(super) fn take_change_event(&mut self, now: Instant, is_last_call: bool) -> bool {
        let due =
            self.changed && (is_last_call || self.quiet_until.is_none_or(|until| until <= now));
        if due {
            self.changed = false;
            self.quiet_until = Some(now + EVENT_INTERVAL);
        }
        due
    }
}

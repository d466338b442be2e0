//! Announcing, withdrawing and listing routes.

use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;

use super::{ConnectionId, Engine};
use crate::config::SharedAddresses;
use crate::error::{Error, invalid};
use crate::family::Ip;
use crate::{Export, HoldReason, PeerId, Query, ReceivedRoute, Route};

impl Engine {
    /// Announces the prefixes with this route, replacing any that they had.
    pub fn announce(
        &mut self,
        now: Instant,
        prefixes: &[IpNet],
        route: &Route,
    ) -> Result<(), Error> {
        self.check_running()?;
        route.validate()?;
        check_prefixes(prefixes)?;
        let changed = self.common.originated.announce(prefixes, route);
        self.with_all(now, |peer, common| {
            let Some(exporter) = &mut peer.exporter else {
                return;
            };
            exporter.announce(&changed, route);
            let next_hops = exporter.next_hops();
            let mut in_use = Ip::BOTH.into_iter().filter_map(|ip| next_hops[ip]);
            if in_use.any(|next_hop| common.is_shared(next_hop.address())) {
                peer.choose_next_hops(common);
            }
        });
        Ok(())
    }

    /// Withdraws the prefixes. Those that are not announced are passed over.
    pub fn withdraw(&mut self, now: Instant, prefixes: &[IpNet]) -> Result<(), Error> {
        self.check_running()?;
        check_prefixes(prefixes)?;
        self.withdraw_unchecked(now, prefixes);
        Ok(())
    }

    pub(super) fn withdraw_unchecked(&mut self, now: Instant, prefixes: &[IpNet]) {
        let table = &mut self.common.originated;
        let slots: Vec<_> = prefixes
            .iter()
            .filter_map(|&prefix| table.withdraw(prefix))
            .collect();
        self.with_all(now, |peer, _| {
            peer.exporter.iter_mut().for_each(|to| to.withdraw(&slots))
        });
    }

    /// Ends the wait that [`crate::SpeakerConfig::restarting`] began.
    pub fn finish_restart(&mut self, now: Instant) -> Result<(), Error> {
        self.check_running()?;
        self.common.restarting = false;
        self.with_all(now, |_, _| ());
        Ok(())
    }

    /// Replaces the list given to [`crate::SpeakerConfig::shared_addresses`], and resets any session
    /// that runs from one of them.
    pub fn set_shared_addresses(
        &mut self,
        now: Instant,
        addresses: impl IntoIterator<Item = impl Into<IpNet>>,
    ) -> Result<(), Error> {
        self.check_running()?;
        let shared = SharedAddresses::new(addresses);
        let mut sources = self.peers.values().filter_map(|peer| peer.config.source);
        sources.try_for_each(|source| shared.refuse(source, "source"))?;
        self.common.shared = shared;
        self.with_all(now, |peer, common| peer.avoid_shared(common, now));
        Ok(())
    }

    /// Whether other nodes may hold `address` too, so that it must not be dialled from.
    pub fn is_shared(&self, address: IpAddr) -> bool {
        self.common.is_shared(address)
    }

    /// Whether the connection's session holds routes back that a new address on its interface
    /// could release. The driver may then look again, and call `handle_link`.
    pub fn lacks_next_hop(&self, id: ConnectionId) -> bool {
        let peer = self
            .common
            .owners
            .get(&id)
            .and_then(|owner| self.peers.get(owner));
        let exporter = peer.and_then(|peer| peer.exporter.as_ref());
        exporter.is_some_and(|exporter| exporter.lacks_next_hop(&self.common.originated))
    }

    /// What has become of `prefix` at each peer. Empty if it is not announced.
    ///
    /// A subnet peer is listed by its members, or by its own name while it has none.
    pub fn exports(&self, prefix: IpNet) -> Vec<(PeerId, Export)> {
        let Some((slot, route)) = self.common.originated.get(prefix) else {
            return Vec::new();
        };
        let subnets: Vec<_> = self
            .peers
            .values()
            .filter_map(|peer| peer.member_of.as_ref())
            .collect();
        let listed = self
            .peers
            .values()
            .filter(|peer| !subnets.contains(&&peer.id));
        let exports = listed.map(|peer| {
            let export = match &peer.exporter {
                Some(exporter) => exporter.export(slot, Ip::of(prefix), route),
                None if route.is_for(peer.names()) => Export::Held(HoldReason::SessionDown),
                None => Export::Held(HoldReason::NotSelected),
            };
            (peer.id.clone(), export)
        });
        exports.collect()
    }

    /// The learned routes that `query` asks for. The time that this takes grows with their number.
    pub fn received(&self, query: &Query) -> Vec<ReceivedRoute> {
        let tables = self.peers.values();
        query.run(tables.map(|peer| (&peer.id, peer.member_of.as_ref(), peer.learned())))
    }
}

pub(crate) fn check_prefixes(prefixes: &[IpNet]) -> Result<(), Error> {
    match prefixes
        .iter()
        .find(|prefix| prefix.addr() != prefix.network())
    {
        Some(prefix) => invalid(format!(
            "{prefix} has host bits set; did you mean {}?",
            prefix.trunc()
        )),
        None => Ok(()),
    }
}

//! What only the tokio driver asks of the engine.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{ConnectionId, Engine, Peer};
use crate::config::{SharedAddresses, Target};
use crate::{PeerConfig, PeerId};

impl Engine {
    pub(crate) fn connection_count(&self) -> usize {
        self.common.owners.len()
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.common.stopping
    }

    pub(crate) fn is_established(&self, peer: &PeerId) -> bool {
        self.peers.get(peer).is_some_and(Peer::is_established)
    }

    /// Whether the session withholds routes that a new address on its interface could release.
    pub(crate) fn lacks_next_hop(&self, id: ConnectionId) -> bool {
        let exporter = self.owner(id).and_then(|peer| peer.exporter.as_ref());
        exporter.is_some_and(|exporter| exporter.lacks_next_hop(&self.common.originated))
    }

    pub(crate) fn borrowed_next_hops(&self, id: ConnectionId) -> Vec<IpAddr> {
        self.owner(id)
            .map(Peer::borrowed_next_hops)
            .unwrap_or_default()
    }

    pub(crate) fn shared_addresses(&self) -> &SharedAddresses {
        &self.common.shared
    }

    /// The configured peers with `candidate` in place of its namesake, each with the addresses that
    /// it connects from, if they are known.
    pub(crate) fn configs_with<'a>(
        &'a self,
        candidate: Option<&'a PeerConfig>,
    ) -> Vec<(&'a PeerConfig, Option<IpNet>)> {
        let replaced = candidate.map(PeerConfig::id);
        let kept = self.peers.values().filter(|peer| peer.member_of.is_none());
        let kept = kept.filter(|peer| Some(&peer.id) != replaced.as_ref());
        let heard = replaced.as_ref().and_then(|id| self.peers.get(id)?.address);
        let all = kept
            .map(|peer| (&peer.config, peer.address))
            .chain(candidate.map(|c| (c, heard)));
        all.map(|(config, heard)| match config.target {
            Target::Address(address) => (config, Some(address.into())),
            Target::Subnet(subnet) => (config, Some(subnet)),
            Target::Unnumbered => (config, heard.map(Into::into)),
        })
        .collect()
    }
}

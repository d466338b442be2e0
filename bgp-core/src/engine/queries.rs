//! What only the tokio driver asks of the engine.

use ipnet::IpNet;

use super::{Engine, Peer};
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

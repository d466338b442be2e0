//! Keeps the speaker's peers in line with the intent's.

use std::{collections::BTreeMap, io};

use bgp_core::{Error, PeerConfig, PeerId, Speaker};

use super::Daemon;
use crate::{
    host::{self, Facts},
    model::{
        peer::{self, Gateway, Peer},
        refusal::Refusal,
    },
    state::Store,
};

pub(super) struct Peers {
    speaker: Speaker,
    /// It says which peers are disabled.
    store: Store,
    pub gateways: Vec<Gateway>,
    running: BTreeMap<PeerId, PeerConfig>,
    /// Those that the speaker refused at the last try.
    pub failed: BTreeMap<PeerId, Error>,
    /// Those that are "the default gateway" of a node that has had none.
    unresolved: Vec<PeerId>,
    follows_a_gateway: bool,
}

impl Peers {
    pub(super) fn new(speaker: Speaker, store: Store, gateways: Vec<Gateway>) -> Self {
        let (running, failed) = Default::default();
        Self {
            speaker,
            store,
            gateways,
            running,
            failed,
            unresolved: Vec::new(),
            follows_a_gateway: false,
        }
    }

    /// Makes the speaker's peers these, as far as it takes them. A gateway that has gone keeps its
    /// last address, since its session may be what brings the default route back.
    pub(super) async fn converge(&mut self, peers: &[Peer]) {
        let wanted = self.resolve(peers);
        self.set_all(&wanted).await;
        // What failed may take over the addresses of a peer that is to go or to change.
        let is_blocked = |id: &PeerId| matches!(self.failed.get(id), Some(Error::DuplicatePeer(_)));
        let must_go = |id: &PeerId, _: &mut PeerConfig| !wanted.contains_key(id) || is_blocked(id);
        for (id, _) in Vec::from_iter(self.running.extract_if(.., must_go)) {
            // It fails only once the speaker has stopped.
            let _ = self.speaker.remove_peer(&id).await;
        }
        if !self.failed.is_empty() {
            self.set_all(&wanted).await;
        }
        self.do_without_bfd(peers).await;
    }

    /// Where another daemon has the BFD port, a session without BFD is better than none. Returns the
    /// peers that run so.
    async fn do_without_bfd(&mut self, peers: &[Peer]) -> Vec<PeerId> {
        let mut running = Vec::new();
        for peer in peers.iter().filter(|peer| peer.bfd.is_some()) {
            if matches!(self.failed.get(&peer.id), Some(Error::Io { .. }))
                && let Some(plain) = (Peer {
                    bfd: None,
                    ..peer.clone()
                })
                .resolve(&self.gateways)
                // If this fails too, BFD was not the cause, and the first error stands.
                && self.set(&peer.id, &plain).await.is_ok()
            {
                running.push(peer.id.clone());
            }
        }
        running
    }

    /// Tries the new and the changed ones, and disturbs no other session. Returns the first that the
    /// speaker refuses for a reason of its own, unless it did so before.
    pub(super) async fn try_out(&mut self, peers: &[Peer]) -> Option<String> {
        let mut known = Vec::from_iter(self.failed.keys().cloned());
        let wanted = self.resolve(peers);
        self.set_all(&wanted).await;
        known.extend(self.do_without_bfd(peers).await);
        let is_news = |(id, error): &(&PeerId, &Error)| {
            !known.contains(id) && !matches!(error, Error::DuplicatePeer(_))
        };
        (self.failed.iter().find(is_news)).map(|(id, error)| format!("peer {id}: {error}"))
    }

    /// Whether there is a reason to look again without being told to.
    pub(super) fn needs_watching(&self) -> bool {
        self.follows_a_gateway || !self.failed.is_empty()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let unresolved = self.unresolved.iter();
        let unresolved =
            unresolved.map(|id| format!("peer {id} waits for this node to get a default route"));
        let failed = self.failed.iter();
        let failed = failed.map(|(id, error)| {
            let state = if self.running.contains_key(id) {
                "runs without some of its options"
            } else {
                "cannot be set up"
            };
            format!("peer {id} {state}, and is tried again: {error}")
        });
        unresolved.chain(failed).collect()
    }

    fn resolve(&mut self, peers: &[Peer]) -> BTreeMap<PeerId, PeerConfig> {
        self.follows_a_gateway = peers.iter().any(Peer::is_a_gateway);
        self.unresolved.clear();
        let mut wanted = BTreeMap::new();
        for peer in peers {
            match peer
                .resolve(&self.gateways)
                .or_else(|| self.running.get(&peer.id).cloned())
            {
                Some(config) => drop(wanted.insert(peer.id.clone(), config)),
                None => self.unresolved.push(peer.id.clone()),
            }
        }
        wanted
    }

    /// New ones come first, since their failure leaves every session as it was.
    async fn set_all(&mut self, wanted: &BTreeMap<PeerId, PeerConfig>) {
        self.failed.clear();
        let (kept, added): (Vec<_>, Vec<_>) = wanted
            .iter()
            .partition(|(id, _)| self.running.contains_key(id));
        for (id, config) in added.into_iter().chain(kept) {
            if let Err(error) = self.set(id, config).await {
                self.failed.insert(id.clone(), error);
            }
        }
    }

    async fn set(&mut self, id: &PeerId, config: &PeerConfig) -> Result<(), Error> {
        if self.running.get(id) == Some(config) {
            return Ok(());
        }
        let is_enabled = self
            .store
            .read(|state| !state.disabled_peers.contains(id.as_str()));
        let with_state = config.clone().enabled(is_enabled);
        match self.running.contains_key(id) {
            true => self.speaker.update_peer(with_state).await?,
            false => drop(self.speaker.add_peer(with_state).await?),
        }
        self.running.insert(id.clone(), config.clone());
        Ok(())
    }
}

impl Daemon {
    /// Gives the speaker the intent's peers, and returns warnings about those that it cannot have yet.
    pub(super) async fn update_peers(&self) -> Result<Vec<String>, Refusal> {
        let mut peers = self.peers.lock().await;
        let wanted = self.wanted_peers().await?;
        if wanted.iter().any(Peer::is_a_gateway)
            && let Ok(facts) = self.facts().await
        {
            peers.gateways = facts.gateways;
        }
        peers.converge(&wanted).await;
        self.set_warnings("peers", peers.warnings());
        Ok(peers.warnings())
    }

    pub(super) async fn wanted_peers(&self) -> Result<Vec<Peer>, Refusal> {
        self.call(|node, _| {
            Vec::from_iter(node.intent.peers().iter().map(|(_, peer)| peer.clone()))
        })
        .await
    }

    /// Tells the intent which addresses no client may take.
    pub(super) async fn read_own_addresses(&self) -> Result<(), Refusal> {
        let facts = self.facts().await;
        let facts = facts.map_err(|error| {
            Refusal::reported(format!("cannot read this node's addresses: {error}"))
        })?;
        let settings = self.shown.settings.borrow().clone();
        let mut own = peer::by_preference(
            facts.addresses.into_iter(),
            &settings.peers,
            &facts.gateways,
        );
        own.push(self.shown.speaker.router_id().into());
        self.call(|node, _| node.intent.set_own_addresses(own))
            .await
    }

    async fn facts(&self) -> io::Result<Facts> {
        match &self.shown.host {
            Some(host) => host.facts().await,
            None => host::facts().await,
        }
    }
}

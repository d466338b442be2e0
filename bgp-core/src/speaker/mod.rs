//! Drives the engine over real sockets, with tokio.
//!
//! The engine sits behind a mutex that is never held across an `await`. One task keeps its timers,
//! one serves each listener and one each connection; BFD has a thread of its own.

mod bfd;
mod connection;
mod datagram;
mod discovery;
mod events;
mod host;
mod listener;
mod md5;
mod route_lookup;
mod router_id;
mod shared;
mod source;
mod tcp;
mod ttl_filter;

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use ipnet::IpNet;
use tokio::task::yield_now;

pub use self::events::Events;
use self::host::Host;
use self::listener::Listeners;
use self::shared::Shared;
use crate::config::SharedAddresses;
use crate::engine::{Engine, check_prefixes};
use crate::{
    Error, Export, PeerConfig, PeerId, PeerStatus, Query, ReceivedRoute, Route, SpeakerConfig,
};

/// How many routes are handled before other tasks get a turn.
const BATCH: usize = 2048;

/// How long each step of stopping may wait for the peers.
const PATIENCE: Duration = Duration::from_secs(1);

/// A running BGP speaker.
///
/// Clones are handles to the same speaker. Dropping the last one ends the sessions, but only
/// [`shutdown`](Self::shutdown) waits until the peers have been told.
#[derive(Clone)]
pub struct Speaker(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    router_id: Ipv4Addr,
    listen_addresses: Vec<SocketAddr>,
}

impl Speaker {
    /// Starts a speaker with no peers and no routes on the current tokio runtime.
    pub async fn start(mut config: SpeakerConfig) -> Result<Self, Error> {
        config.validate()?;
        let router_id = match config.router_id {
            Some(router_id) => router_id,
            None => {
                let host = Host::read(config.shared.clone()).await;
                router_id::derive(&host.map_err(failed_to("list the host's addresses"))?)?
            }
        };
        config.router_id = Some(router_id);
        let listeners = Listeners::bind(&config.listen)?;
        let listen_addresses = listeners.addresses();
        let shared = Shared::start(Engine::new(config, random_seed())?, listeners);
        Ok(Self(Arc::new(Handle {
            shared,
            router_id,
            listen_addresses,
        })))
    }

    /// The BGP identifier, given or derived.
    pub fn router_id(&self) -> Ipv4Addr {
        self.0.router_id
    }

    /// Where it listens, with the ports that the kernel chose for any given as 0.
    pub fn listen_addresses(&self) -> &[SocketAddr] {
        &self.0.listen_addresses
    }

    /// Adds a peer, and dials it at once unless it is passive.
    pub async fn add_peer(&self, config: PeerConfig) -> Result<PeerId, Error> {
        self.0
            .shared
            .configure(config, Engine::check_new_peer, Engine::add_peer)
    }

    /// Changes the peer that has this config's [`id`](PeerConfig::id).
    ///
    /// The session stays up if only `accept`, `max_prefixes`, `next_hop`, `passive` or `bfd` differ.
    /// A peer that was disabled or enabled by a call stays so, unless `enabled` differs.
    pub async fn update_peer(&self, config: PeerConfig) -> Result<(), Error> {
        self.0
            .shared
            .configure(config, Engine::check_changed_peer, Engine::update_peer)
    }

    /// Ends the peer's session and forgets the peer.
    pub async fn remove_peer(&self, id: &PeerId) -> Result<(), Error> {
        self.0
            .shared
            .engine(|engine, now| engine.remove_peer(now, id))?;
        self.0.shared.refresh_resources();
        Ok(())
    }

    /// Ends the peer's session with a message for its operator (RFC 9003), and dials again.
    pub async fn reset_peer(&self, id: &PeerId, message: &str) -> Result<(), Error> {
        self.0
            .shared
            .engine(|engine, now| engine.reset_peer(now, id, message))
    }

    /// Ends the peer's session with a message for its operator, and allows no new one.
    pub async fn disable_peer(&self, id: &PeerId, message: &str) -> Result<(), Error> {
        self.0
            .shared
            .engine(|engine, now| engine.disable_peer(now, id, message))
    }

    /// Allows sessions with the peer again.
    pub async fn enable_peer(&self, id: &PeerId) -> Result<(), Error> {
        self.0
            .shared
            .engine(|engine, now| engine.enable_peer(now, id))
    }

    /// Announces the prefixes with this route, replacing any that they had.
    ///
    /// It returns once the change is queued for every peer. A refused call changes nothing. A large
    /// one is applied in batches, so cancelling it may leave a part announced.
    pub async fn announce(
        &self,
        prefixes: impl IntoIterator<Item = impl Into<IpNet>>,
        route: &Route,
    ) -> Result<(), Error> {
        route.validate()?;
        let prefixes = prefixes.into_iter().map(Into::into).collect();
        self.in_batches(prefixes, |engine, now, batch| {
            engine.announce(now, batch, route)
        })
        .await
    }

    /// Withdraws the prefixes, ahead of any announcement that is queued. Those that are not
    /// announced are passed over, except while [restarting](SpeakerConfig::restarting).
    pub async fn withdraw(
        &self,
        prefixes: impl IntoIterator<Item = impl Into<IpNet>>,
    ) -> Result<(), Error> {
        let prefixes = prefixes.into_iter().map(Into::into).collect();
        self.in_batches(prefixes, Engine::withdraw).await
    }

    async fn in_batches(
        &self,
        prefixes: Vec<IpNet>,
        apply: impl Fn(&mut Engine, Instant, &[IpNet]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        check_prefixes(&prefixes)?;
        for (index, batch) in prefixes.chunks(BATCH).enumerate() {
            if index > 0 {
                yield_now().await;
            }
            self.0
                .shared
                .engine(|engine, now| apply(engine, now, batch))?;
        }
        Ok(())
    }

    /// Replaces the list given to [`SpeakerConfig::shared_addresses`].
    pub async fn set_shared_addresses(
        &self,
        addresses: impl IntoIterator<Item = impl Into<IpNet>>,
    ) -> Result<(), Error> {
        let addresses = SharedAddresses::new(addresses);
        self.0
            .shared
            .engine(|engine, now| engine.replace_shared(now, addresses))
    }

    /// The peer with this ID, which may be a member of a subnet.
    pub async fn peer(&self, id: &PeerId) -> Option<PeerStatus> {
        self.0.shared.engine(|engine, now| engine.peer(now, id))
    }

    /// Every peer, in the order of their names.
    pub async fn peers(&self) -> Vec<PeerStatus> {
        self.0.shared.engine(|engine, now| engine.peers(now))
    }

    /// The learned routes that `query` asks for.
    pub async fn received(&self, query: &Query) -> Vec<ReceivedRoute> {
        let limit = query.limit.unwrap_or(usize::MAX);
        let mut next = query.clone();
        let mut routes = Vec::new();
        loop {
            let wanted = BATCH.min(limit - routes.len());
            next = next.limit(wanted);
            let page = self.0.shared.engine(|engine, _| engine.received(&next));
            let more = page
                .last()
                .filter(|_| page.len() >= wanted)
                .map(|last| last.prefix);
            routes.extend(page);
            match more {
                Some(last) if routes.len() < limit => next = next.after(last),
                _ => return routes,
            }
            yield_now().await;
        }
    }

    /// What has become of `prefix` at each peer. Empty if it is not announced.
    pub async fn exports(&self, prefix: IpNet) -> Vec<(PeerId, Export)> {
        self.0.shared.engine(|engine, _| engine.exports(prefix))
    }

    /// The events from now on.
    pub fn subscribe(&self) -> Events {
        self.0.shared.subscribe()
    }

    /// Ends the wait that [`SpeakerConfig::restarting`] began, with End-of-RIB. Peers then drop
    /// the old routes that were not announced again.
    pub async fn finish_restart(&self) -> Result<(), Error> {
        self.0.shared.engine(Engine::finish_restart)
    }

    /// Withdraws every route, sends Cease with this message, and stops.
    ///
    /// It waits until the peers have been told, or about two seconds for one that is stuck.
    pub async fn shutdown(&self, message: &str) {
        let shared = &self.0.shared;
        shared.engine(Engine::begin_shutdown);
        shared
            .wait_until(PATIENCE, |state| state.engine.is_flushed())
            .await;
        shared.engine(|engine, now| engine.shutdown(now, message));
        shared.stop(PATIENCE).await;
    }

    /// Stops for a restart, so that peers that agreed to graceful restart keep the routes.
    ///
    /// First their BFD sessions are [paused](crate::bfd::Session::pause). Then every connection
    /// closes without a NOTIFICATION, and the other peers' BFD sessions go AdminDown.
    pub async fn suspend(&self) {
        let shared = &self.0.shared;
        shared.engine(Engine::begin_suspend);
        shared
            .wait_until(PATIENCE, |state| {
                !state.bfd.is_taking_leave() && state.engine.is_flushed()
            })
            .await;
        shared.engine(Engine::suspend);
        shared.stop(PATIENCE).await;
    }
}

impl fmt::Debug for Speaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Speaker")
            .field("router_id", &self.0.router_id)
            .finish_non_exhaustive()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.abandon();
    }
}

fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// Says what was being tried when the system refused.
fn failed_to<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    |cause| Error::Io {
        action: action.into(),
        cause: cause.into(),
    }
}

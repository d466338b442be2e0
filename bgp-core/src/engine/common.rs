//! What all peers share, and where they leave their outputs.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use super::{Action, ConnectionId};
use crate::config::SharedAddresses;
use crate::jitter::Jitter;
use crate::log_limit::LogLimit;
use crate::rib::{Graveyard, Originated};
use crate::{Event, PeerId};

#[derive(Debug)]
pub(super) struct Common {
    pub(super) asn: u32,
    pub(super) router_id: Ipv4Addr,
    pub(super) shared: SharedAddresses,
    /// Peers may hold routes from before a graceful restart that are yet to be announced again.
    pub(super) restarting: bool,
    /// No new session and no new route is allowed.
    pub(super) stopping: bool,
    pub(super) originated: Originated,
    pub(super) graveyard: Graveyard,
    pub(super) jitter: Jitter,
    pub(super) owners: BTreeMap<ConnectionId, PeerId>,
    pub(super) connections_made: u64,
    pub(super) actions: VecDeque<Action>,
    pub(super) events: VecDeque<Event>,
    /// No timer expires before this. It is made exact each time that it passes.
    pub(super) deadline: Option<Instant>,
    /// For strangers and subnet members, of which there can be any number in turn.
    pub(super) guest_log: LogLimit,
    /// Room to pack a learned path in.
    pub(super) scratch: Vec<u8>,
}

impl Common {
    /// Whether other nodes may hold `address` too.
    ///
    /// Of the announced prefixes only host routes count: an aggregate often covers the node's own.
    pub(super) fn is_shared(&self, address: IpAddr) -> bool {
        self.shared.contains(address) || self.originated.get(address.into()).is_some()
    }

    pub(super) fn new_connection(&mut self, owner: &PeerId) -> ConnectionId {
        self.connections_made += 1;
        let id = ConnectionId(self.connections_made);
        self.owners.insert(id, owner.clone());
        id
    }

    pub(super) fn wake_for_graveyard(&mut self, now: Instant) {
        self.wake_by((!self.graveyard.is_empty()).then(|| now + Duration::from_millis(1)));
    }

    pub(super) fn wake_by(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }
}

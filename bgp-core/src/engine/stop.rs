//! Stopping, for good or for a graceful restart.
//!
//! Each way has two steps, between which the driver sends what is still owed.

use std::time::Instant;

use super::{Engine, Peer};
use crate::{DownReason, State};

impl Engine {
    /// Withdraws every route, and refuses new sessions and changes from now on.
    pub fn begin_shutdown(&mut self, now: Instant) {
        self.begin_stopping(now, &DownReason::Shutdown(String::new()));
        let prefixes: Vec<_> = self
            .common
            .originated
            .iter()
            .map(|(_, prefix, _)| prefix)
            .collect();
        self.withdraw_unchecked(now, &prefixes);
    }

    /// Pauses BFD with the peers that will keep our routes, and refuses new sessions and changes from now on.
    pub fn begin_suspend(&mut self, now: Instant) {
        self.begin_stopping(now, &DownReason::Suspended);
        self.with_all(now, |peer, common| peer.suspend_bfd(common));
    }

    fn begin_stopping(&mut self, now: Instant, reason: &DownReason) {
        self.common.stopping = true;
        self.with_all(now, |peer, common| {
            peer.close_where(common, now, reason, |s| s.state < State::Established);
        });
    }

    /// Whether `poll_transmit` has given out every UPDATE that is owed.
    pub fn is_flushed(&self) -> bool {
        !self.peers.values().any(Peer::has_routes_to_send)
    }

    /// Ends every session with a Cease that carries `message`. Peers drop our routes at once.
    pub fn shutdown(&mut self, now: Instant, message: &str) {
        self.common.stopping = true;
        let reason = DownReason::Shutdown(message.to_owned());
        self.with_all(now, |peer, common| peer.retire(common, now, &reason));
    }

    /// Closes every connection without a NOTIFICATION. Peers that agreed to graceful restart keep
    /// our routes.
    pub fn suspend(&mut self, now: Instant) {
        self.common.stopping = true;
        self.with_all(now, |peer, common| {
            peer.retire(common, now, &DownReason::Suspended)
        });
    }
}

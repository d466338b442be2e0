//! What BFD means for a peer (RFC 5882).

use std::mem;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Peer;
use crate::bfd::{BfdConfig, BfdKey, BfdState, BfdStatus};
use crate::engine::negotiate::Terms;
use crate::engine::{Action, BfdPath, Common};
use crate::{DownReason, Event};

/// How long a subnet's router that began with BFD is given to connect. RFC 4271 §10 suggests two
/// minutes between its attempts.
pub(super) const BFD_FIRST_TIME: Duration = Duration::from_secs(150);

/// How long after the start of a BGP session a router may still be replacing its BFD session.
const REPLACEMENT_TIME: Duration = Duration::from_millis(500);

/// The BFD session that the driver was asked to run.
#[derive(Debug)]
pub(super) struct BfdWatch {
    path: BfdPath,
    settings: (BfdConfig, Option<BfdKey>),
    pub(super) status: BfdStatus,
    /// Until when one failure is taken for the end of a session that the peer has replaced.
    failure_expected_until: Option<Instant>,
}

impl Peer {
    /// BFD starts as soon as both addresses are known, and runs on between sessions.
    pub(super) fn watch_with_bfd(&mut self, common: &mut Common) {
        let Some(config) = self.config.bfd else {
            return self.stop_bfd(common);
        };
        let Some(path) = self.bfd_path().filter(|_| self.enabled && !common.stopping) else {
            return;
        };
        let is_graceful = self.config.graceful_restart.is_some();
        // Only the first watch since a restart can find the last process's session.
        let resume = mem::take(&mut self.bfd_may_be_paused) && is_graceful;
        let settings = (config, self.config.bfd_key.clone());
        match &mut self.bfd {
            Some(watch) if watch.path == path && watch.settings == settings => return,
            Some(watch) if watch.path == path => watch.settings = settings,
            _ => {
                self.stop_bfd(common);
                self.bfd = Some(BfdWatch {
                    path: path.clone(),
                    settings,
                    status: BfdStatus::default(),
                    failure_expected_until: None,
                });
            }
        }
        common.actions.push_back(Action::StartBfd {
            peer: self.id.clone(),
            path,
            config,
            key: self.config.bfd_key.clone(),
            // A planned restart pauses BFD, so a failure means that this node is gone.
            independent: is_graceful,
            resume,
        });
    }

    pub(in crate::engine) fn handle_unsolicited_bfd(
        &mut self,
        common: &mut Common,
        now: Instant,
        local: IpAddr,
    ) {
        let is_shared = self.config.source.is_none() && common.shared.contains(local);
        // The node may have another address by now. If we dial, that finds it out.
        let is_idle =
            |watch: &BfdWatch| watch.status.state == BfdState::Down && !self.config.dials();
        if self.bfd.as_ref().is_none_or(is_idle) && !self.is_established() && !is_shared {
            self.bfd_first_at = self.member_of.is_some().then_some(now);
            self.expected_source = Some(local);
        }
    }

    /// Many routers delete their BFD session when BGP ends, or make it anew when BGP starts. Ours is
    /// then left over, and its failure says nothing about the new BGP session.
    pub(super) fn expect_bfd_failure(&mut self, now: Instant, terms: &Terms) {
        let Some(watch) = &mut self.bfd else { return };
        let status = watch.status;
        // RFC 5882 §4.3: a router whose routes we have kept has told us whether its BFD goes on.
        let goes_on = self.importer.routes.has_stale()
            && (!terms.peer_restart.restarted || status.remote_independent);
        let may_fail = status.state == BfdState::Up && !goes_on;
        let window = status.detection_time.filter(|_| may_fail);
        watch.failure_expected_until = window.map(|time| now + time + REPLACEMENT_TIME);
    }

    fn bfd_path(&self) -> Option<BfdPath> {
        let working = (self.bfd.as_ref()).filter(|watch| watch.status.state == BfdState::Up);
        let (local, remote) = match (self.established(), working) {
            (Some(session), _) => (session.link.as_ref()).map(|it| (it.local, it.remote.ip()))?,
            (None, Some(watch)) => return Some(watch.path.clone()),
            // Any number of a subnet's hosts may connect and get no further.
            _ if self.member_of.is_some() && self.bfd_first_at.is_none() && self.bfd.is_none() => {
                return None;
            }
            (None, None) => (self.expected_source?, self.address?),
        };
        let multihop = self.config.is_multihop();
        Some(BfdPath {
            local,
            remote,
            interface: self.config.interface.clone(),
            multihop,
            // RFC 5881 §5: on a single hop only TTL 255 will do.
            min_ttl: if multihop && !self.config.ttl_security {
                1
            } else {
                self.config.min_ttl()
            },
        })
    }

    /// A peer that will keep our routes through a restart must not see BFD go down meanwhile.
    pub(in crate::engine) fn suspend_bfd(&mut self, common: &mut Common) {
        let helps = match self.established().and_then(|session| session.terms) {
            Some(terms) => terms.peer_helps,
            // It may still be keeping them from the last restart or the last session.
            None if self.record.times_established == 0 => self.restarted,
            None => self.helping_until.is_some(),
        };
        if let Some(time) = self.config.graceful_restart.filter(|_| helps)
            && self.bfd.take().is_some()
        {
            let peer = self.id.clone();
            common.actions.push_back(Action::PauseBfd { peer, time });
        }
    }

    pub(in crate::engine) fn stop_bfd(&mut self, common: &mut Common) {
        if self.bfd.take().is_some() {
            common.actions.push_back(Action::StopBfd {
                peer: self.id.clone(),
            });
        }
    }

    pub(in crate::engine) fn handle_bfd(
        &mut self,
        common: &mut Common,
        now: Instant,
        status: BfdStatus,
    ) {
        let Some(watch) = &mut self.bfd else { return };
        let old = mem::replace(&mut watch.status, status);
        let failed = status.failures > old.failures;
        if status.state == old.state && !failed {
            return;
        }
        let window = watch.failure_expected_until.take_if(|_| failed);
        let was_expected = window.is_some_and(|until| now <= until);
        if self.may_log(common, now) {
            tracing::info!(peer = %self.id, "BFD is {} ({})", status.state, status.diagnostic);
        }
        common.events.push_back(Event::Bfd {
            peer: self.id.clone(),
            status,
        });
        if failed {
            // RFC 5882 §4.3: BFD that shares its fate with a restarting peer proves nothing.
            if status.remote_independent {
                self.importer.drop_stale(common);
            }
            if self.is_established() && !was_expected {
                self.close_where(common, now, &DownReason::BfdDown, |_| true);
            }
        } else if status.state == BfdState::Up {
            self.redial_now(now);
        }
    }
}

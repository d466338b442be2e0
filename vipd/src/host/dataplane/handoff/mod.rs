//! Passes a TCP segment that reached the wrong node to the one that owns its connection, and a new
//! connection that this node does not want to the member that the routers would choose.

mod answers;
mod liveness;
mod message;
mod rules;
pub(crate) mod tunnel;

use std::{
    collections::HashMap,
    io, mem,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use ipnet::IpNet;

use self::{
    answers::Answers,
    liveness::{Asker, Liveness, State},
    rules::Plan,
    tunnel::Tunnel,
};
use super::{Prefixes, remove_tables, write_tables};
use crate::{
    host::{
        kernel::{
            Kernel,
            nftables::{Change, Family, Query, Table, Tables, Value},
            sysctl,
        },
        mark::{Mark, stable_hash},
    },
    model::{
        host::{HandoffConfig, HandoffCounters, HostVip, KernelError, Member, Presence},
        name::Name,
    },
};

/// Each family has its own table, because an `inet` table cannot send a copy of a packet.
const TABLES: [Table; 2] = [Table::only(Family::Ip), Table::only(Family::Ip6)];

pub(super) struct Handoff {
    config: Option<HandoffConfig>,
    tunnel: Option<Tunnel>,
    asker: Option<Asker>,
    peers: HashMap<IpAddr, Liveness>,
    offers: HashMap<Name, Offer>,
    totals: Totals,
    /// What the chains were last made from. None if the tables must be written whole.
    written: Option<Plan>,
    /// Whether a member can take this node's own clients, as last told to the dataplane.
    alternatives: (bool, bool),
    needs_opening: bool,
    error: Option<HandoffError>,
    lacks_early_demux: bool,
    ask_at: Instant,
}

/// What this node offers the others for one VIP.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub can_serve: bool,
    presence: Presence,
    rank: u8,
    is_wanted: bool,
    /// The sum of its prefixes' hashes.
    digest: u64,
}

/// Sums over the offers.
#[derive(Default)]
struct Totals {
    digest: u64,
    served_digest: u64,
    serving: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HandoffError {
    #[error("hand-off is off: none of its members is an address of this node")]
    NotAMember,
    #[error("hand-off is off: cannot make a VXLAN device: {0}")]
    Create(io::Error),
    #[error("hand-off is off: cannot write its nftables rules: {0}")]
    Rules(KernelError),
    #[error(
        "hand-off is off: UDP port {0} is taken; set another `port` in [handoff], on every member"
    )]
    PortTaken(u16),
    #[error("hand-off is off: cannot set up {0}: {1}")]
    Open(String, io::Error),
    #[error("cannot remove the hand-off tunnel: {0}")]
    Remove(io::Error),
}

impl Offer {
    pub(super) fn new(vip: &HostVip, can_serve: bool) -> Self {
        let hash = |net: &IpNet| stable_hash(&[&Value::from(net.addr()).0, &[net.prefix_len()]]);
        Self {
            can_serve,
            presence: vip.presence,
            rank: vip.rank,
            is_wanted: can_serve && vip.wants_new_connections(),
            digest: vip.addresses.iter().map(hash).fold(0, u64::wrapping_add),
        }
    }
}

impl Handoff {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            config: None,
            tunnel: None,
            asker: None,
            peers: HashMap::new(),
            offers: HashMap::new(),
            totals: Totals::default(),
            written: None,
            alternatives: (false, false),
            needs_opening: false,
            error: None,
            lacks_early_demux: false,
            ask_at: now,
        }
    }

    /// Makes the device that the rules refer to, or removes it.
    pub(super) fn prepare(&mut self, kernel: &mut Kernel, config: Option<&HandoffConfig>) {
        self.config = config.cloned();
        let old_link = self.tunnel.take().map(|tunnel| tunnel.link);
        let created = config.map(|config| Tunnel::create(kernel, config));
        self.error = None;
        match created {
            Some(Ok(Some(tunnel))) => self.tunnel = Some(tunnel),
            Some(Ok(None)) => self.error = Some(HandoffError::NotAMember),
            // A device that works is not given up because the kernel could not be asked about it.
            Some(Err(error)) => return self.error = Some(HandoffError::Create(error)),
            None => {}
        }
        if self.tunnel.is_none()
            && let Err(error) = tunnel::remove(kernel)
        {
            self.error = Some(HandoffError::Remove(error));
        }
        if self.tunnel.as_ref().map(|tunnel| tunnel.link) != old_link {
            self.asker = None;
        }
        // A member that a reload adds may not be running yet, and would hold up every search.
        let unknown = if self.peers.is_empty() {
            Liveness::default()
        } else {
            Liveness::silent()
        };
        let peers = self.tunnel.iter().flat_map(|tunnel| &tunnel.peers);
        let known = |ip| (ip, self.peers.get(&ip).copied().unwrap_or(unknown));
        self.peers = peers.map(|peer| known(peer.address)).collect();
        self.needs_opening = true;
        self.lacks_early_demux = self.tunnel.is_some()
            && ["ip", "tcp"].map(|p| sysctl(&format!("ipv4/{p}_early_demux"))) != [1, 1];
    }

    pub(super) fn distrust(&mut self) {
        self.written = None;
    }

    pub(super) fn needs_retry(&self) -> bool {
        self.error.is_some() || self.lacks_early_demux
    }

    pub(super) fn offer_of(&self, name: &Name) -> Option<&Offer> {
        self.offers.get(name)
    }

    pub(super) fn set_offer(&mut self, name: &Name, offer: Option<Offer>) {
        if let Some(old) = self.offers.remove(name) {
            self.totals.change(&old, u64::wrapping_sub);
        }
        if let Some(offer) = offer {
            self.totals.change(&offer, u64::wrapping_add);
            self.offers.insert(name.clone(), offer);
        }
    }

    /// Brings the rules up to date, and then the device, which they guard.
    pub(super) fn write(&mut self, tables: &mut Tables, kernel: &mut Kernel, all: &Prefixes<'_>) {
        if matches!(
            self.error,
            Some(HandoffError::Rules(_) | HandoffError::Create(_))
        ) {
            return self.distrust();
        }
        let Some(tunnel) = &self.tunnel else {
            self.written = None;
            let failure = remove_tables(tables, &TABLES)
                .err()
                .map(HandoffError::Rules);
            return self.error = failure.or(self.error.take());
        };
        let plan = self.plan(tunnel, all);
        let answers = Answers {
            is_serving: self.totals.serving > 0,
            digest_port: liveness::digest_port(self.totals.served_digest),
        };
        let changes = || {
            let prefixes = all.to_write(self.written.is_none()).into_iter();
            let mut changes = Vec::from_iter(prefixes.map(|prefix| self.elements(prefix, all)));
            match self.written.as_ref() == Some(&plan) {
                true => changes.push(answers.update()),
                false => changes.extend(rules::tables(&plan, answers)),
            }
            changes
        };
        if let Err(error) = write_tables(tables, &TABLES, changes) {
            self.error = Some(HandoffError::Rules(error));
            return self.distrust();
        }
        self.written = Some(plan);
        if mem::take(&mut self.needs_opening) {
            let needs_ipv6 = all.claims.ipv6() > 0;
            let opened = tunnel.open(kernel, needs_ipv6).and_then(|()| {
                if self.asker.is_none() {
                    self.asker = Some(Asker::open(&tunnel.name)?);
                }
                Ok(())
            });
            self.error = opened.err().map(|error| match error.kind() {
                io::ErrorKind::AddrInUse => HandoffError::PortTaken(tunnel.port),
                _ => HandoffError::Open(tunnel.name.clone(), error),
            });
        }
    }

    /// Hears answers and asks again. True if [`Self::takes_own_clients`] may have changed.
    pub(super) fn watch(&mut self, now: Instant) -> bool {
        if let (Some(config), Some(tunnel)) = (&self.config, &self.tunnel) {
            let mut update = |member, change: &dyn Fn(&mut Liveness)| {
                if let Some(peer) = self.peers.get_mut(&member) {
                    let was = peer.state();
                    change(peer);
                    log_change(member, was, peer.state());
                }
            };
            for (member, answer) in self.asker.iter().flat_map(Asker::answers) {
                update(member, &|peer| peer.handle_answer(answer, config));
            }
            if now >= self.ask_at {
                self.ask_at = now + config.interval;
                for peer in &tunnel.peers {
                    update(peer.address, &|peer| peer.handle_question(config));
                    self.asker.iter().for_each(|asker| asker.ask(peer));
                }
            }
        }
        let digest = liveness::digest_port(self.totals.digest);
        let alternatives = (
            self.peers.values().any(|peer| peer.serves_exactly(digest)),
            self.peers.values().any(|peer| peer.is_serving()),
        );
        mem::replace(&mut self.alternatives, alternatives) != alternatives
    }

    /// Whether the node's own clients of a VIP are better off at another member. One that nobody
    /// takes cannot be balanced any more, so a VIP that still works here gives them up only to a
    /// member that serves all this node's VIPs.
    pub(super) fn takes_own_clients(&self, vip: &HostVip) -> bool {
        let (one_serves_all, one_serves_any) = self.alternatives;
        !vip.wants_new_connections() && (one_serves_all || (vip.is_down && one_serves_any))
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.tunnel.as_ref().map(|_| self.ask_at)
    }

    /// While all members are alive, their answers can wait for the next round of questions.
    pub(super) fn answers(&self) -> Option<BorrowedFd<'_>> {
        let is_awaited = self.tunnel.is_some() && !self.peers.values().all(|peer| peer.is_alive());
        self.asker.as_ref().filter(|_| is_awaited).map(Asker::as_fd)
    }

    pub(super) fn members(&self) -> Vec<Member> {
        let local = self.tunnel.as_ref().map(|tunnel| tunnel.local);
        let member = |&address| {
            let peer = self.peers.get(&address).copied().unwrap_or_default();
            let works = Some(address) == local && self.asker.is_some();
            Member {
                address,
                alive: works || peer.is_alive(),
                serving: (works && self.totals.serving > 0) || peer.is_serving(),
            }
        };
        let all = self.config.iter().flat_map(|config| &config.members);
        all.map(member).collect()
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let early_demux = self.lacks_early_demux.then_some(
            "hand-off cannot recognise connections that are older than its rules; set \
             net.ipv4.ip_early_demux and net.ipv4.tcp_early_demux to 1",
        );
        (self.error.iter().map(ToString::to_string)).chain(early_demux.map(str::to_owned))
    }

    fn plan(&self, tunnel: &Tunnel, prefixes: &Prefixes<'_>) -> Plan {
        let peers = || tunnel.peers.iter().map(|peer| self.peers[&peer.address]);
        Plan {
            tunnel: tunnel.clone(),
            states: peers().map(Liveness::state).collect(),
            classes: prefixes.classes.clone(),
            holds_resets: peers().any(Liveness::holds_resets),
        }
    }

    fn elements(&self, prefix: IpNet, all: &Prefixes<'_>) -> Change {
        let Some(claim) = all.claims.strongest(prefix) else {
            return rules::no_elements(prefix);
        };
        match self.offers.get(&claim.name) {
            Some(offer) if offer.presence != Presence::Adopt => {
                let is_offered = offer.can_serve && offer.presence == Presence::Serve;
                rules::elements(prefix, is_offered.then_some(offer.rank))
            }
            _ => rules::adopted_elements(prefix),
        }
    }
}

impl Totals {
    fn change(&mut self, offer: &Offer, by: fn(u64, u64) -> u64) {
        self.digest = by(self.digest, offer.digest);
        if offer.is_wanted {
            self.served_digest = by(self.served_digest, offer.digest);
            self.serving = by(self.serving, 1);
        }
    }
}

fn log_change(member: IpAddr, was: State, is: State) {
    match is {
        _ if is == was => {}
        State::Alive => tracing::info!("hand-off member {member} is alive"),
        State::Full => tracing::warn!("hand-off member {member} cannot track more connections"),
        State::Silent => tracing::warn!("hand-off member {member} does not answer"),
        State::Dead => tracing::warn!("hand-off member {member} is taken for dead"),
    }
}

pub(crate) fn counters(mark: Mark) -> io::Result<HandoffCounters> {
    let mut query = Query::open(mark.table())?;
    let mut total = |name| {
        TABLES
            .iter()
            .filter_map(|&table| query.counter(table, name))
            .sum()
    };
    Ok(HandoffCounters {
        passed: total(rules::PASSED),
        taken: total(rules::TAKEN),
        unowned: total(rules::UNOWNED),
        refused: total(rules::REFUSED),
    })
}

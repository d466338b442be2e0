//! Whether this node should draw the traffic of one address of one Service, and why.

use std::{
    fmt,
    time::{Duration, Instant},
};

use crate::{
    agent::facts::{EXCLUDE_LABEL, Endpoints, Node},
    model::Family,
};

/// How long a node whose last pod is terminating keeps its worse route once another node has a
/// ready pod. That node needs the time to announce its own.
pub(super) const OVERLAP: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Ready,
    Terminating,
    AwaitsRules,
    AwaitsHealthCheck,
    Superseded,
    NoLocalEndpoint(Family),
    NoEndpoint(Family),
    NoPeer,
    NotAdvertised,
    Barred(Bar),
    /// Another controller must have given the address, so vipd is not told of it at all.
    Foreign,
}

/// Why a node announces nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bar {
    NoNode,
    Excluded,
    NetworkUnavailable,
}

/// What a verdict means for the route, the best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::agent) enum Standing {
    Announced,
    LessPreferred,
    /// The route stays as vipd has it, so an agent that starts again withdraws nothing.
    Waiting,
    Withdrawn,
}

/// What the verdict on an address depends on, once an advertisement selects it.
pub(super) struct Situation {
    pub now: Instant,
    pub family: Family,
    pub is_local: bool,
    pub endpoints: Endpoints,
    /// Whether another node that may announce the address has a ready endpoint.
    pub has_successor: bool,
    pub rules: Rules,
}

/// How far kube-proxy's rules for one family are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    /// There is no kube-proxy to wait for.
    Unneeded,
    Unknown,
    /// They cover what was there when the agent started, and the changes up to this time.
    Written(Option<Instant>),
}

/// What is remembered of an address from one verdict to the next.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct History {
    /// When kube-proxy last had to make rules for it; `None` if that was before the agent started.
    pub changed_at: Option<Instant>,
    /// Whether kube-proxy has said that it has a ready endpoint here.
    pub is_confirmed: bool,
    pub had_no_endpoint: bool,
    /// When the route of a node that has a successor goes.
    pub leaves_at: Option<Instant>,
}

impl History {
    pub(super) fn judge(&mut self, situation: &Situation) -> Verdict {
        let Situation {
            now,
            endpoints,
            family,
            is_local,
            ..
        } = *situation;
        let had_no_endpoint = std::mem::replace(&mut self.had_no_endpoint, endpoints.anywhere == 0);
        if had_no_endpoint && !is_local {
            self.changed_at = self.changed_at.max(Some(now));
        }
        self.is_confirmed &= is_local && endpoints.ready_here > 0;
        let is_terminating =
            is_local && endpoints.ready_here == 0 && endpoints.terminating_here > 0;
        self.leaves_at = (is_terminating && situation.has_successor)
            .then(|| self.leaves_at.unwrap_or(now + OVERLAP));

        let has_rules = match situation.rules {
            Rules::Unneeded => true,
            Rules::Unknown => false,
            Rules::Written(until) => until >= self.changed_at,
        };
        match endpoints {
            Endpoints { anywhere: 0, .. } => Verdict::NoEndpoint(family),
            Endpoints {
                ready_here: 0,
                terminating_here: 0,
                ..
            } if is_local => Verdict::NoLocalEndpoint(family),
            _ if self.leaves_at.is_some_and(|at| at <= now) => Verdict::Superseded,
            _ if !has_rules => Verdict::AwaitsRules,
            _ if !is_local => Verdict::Ready,
            _ if is_terminating => Verdict::Terminating,
            _ if !self.is_confirmed && situation.rules != Rules::Unneeded => {
                Verdict::AwaitsHealthCheck
            }
            _ => Verdict::Ready,
        }
    }
}

impl Verdict {
    pub(super) fn standing(self) -> Standing {
        match self {
            Self::Ready => Standing::Announced,
            Self::Terminating => Standing::LessPreferred,
            Self::AwaitsRules | Self::AwaitsHealthCheck => Standing::Waiting,
            _ => Standing::Withdrawn,
        }
    }
}

impl Bar {
    pub(super) fn of(node: Option<&Node>) -> Option<Self> {
        match node {
            None => Some(Self::NoNode),
            Some(node) if node.is_excluded => Some(Self::Excluded),
            Some(node) => node
                .is_network_unavailable
                .then_some(Self::NetworkUnavailable),
        }
    }
}

/// It follows the Service's name.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "has an endpoint that this node can use",
            Self::Terminating => "has only terminating endpoints on this node",
            Self::AwaitsRules => "waits for kube-proxy to write its rules",
            Self::AwaitsHealthCheck => {
                "waits for kube-proxy's health check port to report a ready endpoint"
            }
            Self::Superseded => {
                "has only terminating endpoints on this node, and ready ones on another"
            }
            Self::NoLocalEndpoint(family) => {
                return write!(
                    f,
                    "has the policy Local, and no ready {} endpoint on this node",
                    family.name()
                );
            }
            Self::NoEndpoint(family) => {
                return write!(f, "has no ready {} endpoint", family.name());
            }
            Self::NoPeer => "is advertised only to peers that this node does not have",
            Self::NotAdvertised => {
                "has no BGPAdvertisement that selects its pool, its labels and this node"
            }
            Self::Barred(Bar::NoNode) => "is not announced, because this node has no Node object",
            Self::Barred(Bar::Excluded) => {
                return write!(
                    f,
                    "is not announced, because this node has the label {EXCLUDE_LABEL}"
                );
            }
            Self::Barred(Bar::NetworkUnavailable) => {
                "is not announced, because this node has the condition NetworkUnavailable"
            }
            Self::Foreign => "has an address that is in no pool",
        })
    }
}

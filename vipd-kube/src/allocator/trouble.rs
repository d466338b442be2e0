//! Why a Service does not have just what it asks for.

use std::net::IpAddr;

use super::{Key, demand::Clash};
use crate::model::Family;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Trouble {
    #[error("It has both spec.loadBalancerIP and the annotation loadBalancerIPs")]
    TwoRequests,
    #[error("It asks for {0:?}, which is not an IP address")]
    NoAddress(String),
    #[error("It asks for {0}, but has no cluster IP of that family")]
    OtherFamily(IpAddr),
    #[error("It asks for more than one {} address", .0.name())]
    TwoOfAFamily(Family),
    #[error("It asks for {0}, which is in no pool")]
    NotInAnyPool(IpAddr),
    #[error("It asks for {0}, which is not in the pool {1}")]
    NotInPool(IpAddr, String),
    #[error("It asks for {0}, which avoidBuggyIPs bars")]
    Barred(IpAddr),
    #[error("It asks for {0}, which is the address of a Node")]
    OfNode(IpAddr),
    #[error("It asks for {0}, which is held by {1}")]
    Taken(IpAddr, Clash),
    #[error("There is no pool {0:?}")]
    NoSuchPool(String),
    #[error("The pool {0} is invalid")]
    InvalidPool(String),
    #[error("The pool {0} is reserved for other Services")]
    Reserved(String),
    #[error("No valid pool with autoAssign admits it")]
    NoPool,
    #[error("There is no free {lacking} address in {pools}")]
    Exhausted { lacking: String, pools: String },
    #[error("It prefers to have an {} address too, but its pool has none for it", .0.name())]
    SingleStack(Family),
    #[error("It keeps {0}, although no pool has that address for it any more")]
    OutsidePools(IpAddr),
    #[error("Its annotation {0:?} has no effect, because that name or its value is not known")]
    Ignored(String),
    #[error("{0} is also held by {1}")]
    Conflict(IpAddr, Clash),
}

impl Trouble {
    /// The `reason` of the condition and the Event.
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::TwoRequests
            | Self::NoAddress(_)
            | Self::OtherFamily(_)
            | Self::TwoOfAFamily(_) => "InvalidRequest",
            Self::NotInAnyPool(_) | Self::NotInPool(..) | Self::Barred(_) | Self::OfNode(_) => {
                "AddressNotInPool"
            }
            Self::Taken(..) => "AddressTaken",
            Self::NoSuchPool(_) | Self::InvalidPool(_) | Self::Reserved(_) | Self::NoPool => {
                "NoPool"
            }
            Self::Exhausted { .. } => "PoolExhausted",
            Self::SingleStack(_) => "SingleStack",
            Self::OutsidePools(_) => "OutsidePools",
            Self::Ignored(_) => "IgnoredAnnotation",
            Self::Conflict(..) => "Conflict",
        }
    }

    /// Whether the Service has what it needs all the same.
    pub(super) fn is_tolerable(&self) -> bool {
        matches!(
            self,
            Self::SingleStack(_) | Self::OutsidePools(_) | Self::Ignored(_)
        )
    }
}

impl Clash {
    /// The other Service, if one of the two has to leave the address. Sharers change their policy
    /// one after the other, so a difference in that is only reported.
    pub(super) fn rival(&self) -> Option<&Key> {
        match self {
            Self::Key(other) | Self::Port(other, _) => Some(other),
            Self::Policy(_) | Self::Foreign(_) => None,
        }
    }
}

//! The ROUTE-REFRESH message (RFC 2918, RFC 7313).

use crate::{DecodeError, Family};

/// Asks for a family's routes again, or marks the start or end of the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RouteRefresh {
    /// The family whose routes are meant.
    pub family: Family,
    /// What is being said. An unknown kind is to be ignored (RFC 7313 §5).
    pub kind: RefreshKind,
}

/// The subtype of a ROUTE-REFRESH.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RefreshKind(pub u8);

impl RefreshKind {
    /// Send the routes again.
    pub const REQUEST: Self = Self(0);
    /// All routes follow (BoRR).
    pub const BEGIN: Self = Self(1);
    /// All routes have been sent (EoRR).
    pub const END: Self = Self(2);
}

impl RouteRefresh {
    /// A message of this kind about `family`.
    pub const fn new(family: Family, kind: RefreshKind) -> Self {
        Self { family, kind }
    }

    pub(crate) fn decode(body: &[u8], message: &[u8]) -> Result<Self, DecodeError> {
        let kind = body.get(2).copied().map(RefreshKind);
        if matches!(kind, Some(RefreshKind::BEGIN | RefreshKind::END)) && body.len() != 4 {
            return Err(DecodeError::MalformedRouteRefresh(message.to_vec()));
        }
        // What may follow is an outbound route filter (RFC 5291), which a peer may not rely on
        // unless it was offered.
        let [high, low, kind, safi, ..] = *body else {
            return Err(DecodeError::BadLength(message.len() as u16));
        };
        Ok(Self {
            family: Family::from_bytes([high, low, safi]),
            kind: RefreshKind(kind),
        })
    }

    pub(crate) fn encode(self) -> [u8; 4] {
        let [high, low, safi] = self.family.to_bytes();
        [high, low, self.kind.0, safi]
    }
}

//! Why a message could not be read or written.

use ipnet::IpNet;

use crate::{AttributeCode, AttributeError, ErrorCode, Family, NextHop, Notification};

/// A received message that ends the session.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The header does not start with sixteen 0xff bytes.
    #[error("the data does not start with the BGP marker")]
    BadMarker,
    /// The length is impossible for the message's type, or above the negotiated limit.
    #[error("a message of this type cannot have {0} bytes")]
    BadLength(u16),
    /// The message is of none of the five types.
    #[error("message type {0} is unknown")]
    UnknownType(u8),
    /// The OPEN is not for BGP-4.
    #[error("the OPEN is for BGP version {0}, not 4")]
    UnsupportedVersion(u8),
    /// The OPEN names AS 0.
    #[error("the OPEN names AS 0, which is reserved")]
    ZeroAsn,
    /// The OPEN's hold time is one or two seconds.
    #[error("the OPEN has a hold time of {0} s, but it must be 0 or at least 3 s")]
    UnacceptableHoldTime(u16),
    /// The OPEN's router ID is 0.0.0.0.
    #[error("the OPEN has the router ID 0.0.0.0")]
    ZeroRouterId,
    /// The OPEN has an optional parameter other than capabilities.
    #[error("the OPEN has optional parameter {0}, which is not supported")]
    UnsupportedParameter(u8),
    /// The lengths inside the OPEN do not add up.
    #[error("the lengths of the OPEN's parameters and capabilities do not add up")]
    MalformedOpen,
    /// A known capability does not have the layout that its code demands.
    #[error("capability {0} in the OPEN is malformed")]
    MalformedCapability(u8),
    /// The UPDATE's withdrawn routes or attributes run past its end.
    #[error("the UPDATE's withdrawn routes and attributes are longer than the message")]
    MalformedUpdate,
    /// A prefix outside the attributes is longer than 32 bits, or cut short.
    #[error("an IPv4 prefix in the UPDATE is too long or cut short")]
    MalformedPrefix,
    /// An attribute is wrong in a way that withdrawing the routes cannot contain.
    #[error("{error}")]
    #[non_exhaustive]
    Attribute {
        /// What is wrong.
        error: AttributeError,
        /// The attribute as received: flags, code, length and value.
        bytes: Vec<u8>,
    },
    /// The start or end of an enhanced route refresh has the wrong length. It holds the message.
    #[error("a ROUTE-REFRESH marker has {} bytes, not 23", .0.len())]
    MalformedRouteRefresh(Vec<u8>),
}

impl DecodeError {
    /// What to tell the peer before closing the connection (RFC 4271 §6).
    pub fn notification(&self) -> Notification {
        let (code, data): (_, &[u8]) = match self {
            Self::BadMarker => (ErrorCode::CONNECTION_NOT_SYNCHRONIZED, &[]),
            Self::BadLength(length) => (ErrorCode::BAD_MESSAGE_LENGTH, &length.to_be_bytes()),
            Self::UnknownType(kind) => (ErrorCode::BAD_MESSAGE_TYPE, &[*kind]),
            Self::UnsupportedVersion(_) => (ErrorCode::UNSUPPORTED_VERSION, &[0, 4]),
            Self::ZeroAsn => (ErrorCode::BAD_PEER_AS, &[]),
            Self::UnacceptableHoldTime(_) => (ErrorCode::UNACCEPTABLE_HOLD_TIME, &[]),
            Self::ZeroRouterId => (ErrorCode::BAD_BGP_IDENTIFIER, &[]),
            Self::UnsupportedParameter(_) => (ErrorCode::UNSUPPORTED_OPTIONAL_PARAMETER, &[]),
            Self::MalformedOpen | Self::MalformedCapability(_) => {
                (ErrorCode::OPEN_MESSAGE_ERROR, &[])
            }
            Self::MalformedUpdate => (ErrorCode::MALFORMED_ATTRIBUTE_LIST, &[]),
            Self::MalformedPrefix => (ErrorCode::INVALID_NETWORK_FIELD, &[]),
            Self::Attribute { error, bytes } => match error.error_code() {
                code @ (ErrorCode::MALFORMED_ATTRIBUTE_LIST | ErrorCode::MALFORMED_AS_PATH) => {
                    (code, &[])
                }
                code => (code, bytes),
            },
            Self::MalformedRouteRefresh(message) => {
                (ErrorCode::INVALID_ROUTE_REFRESH_LENGTH, message)
            }
        };
        Notification::with_data(code, data)
    }
}

/// Something that cannot be put on the wire.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The message, or an UPDATE's attributes with one prefix, exceeds the negotiated size.
    #[error("the message needs {length} bytes, but the peer takes at most {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The bytes needed.
        length: usize,
        /// The bytes allowed.
        limit: usize,
    },
    /// The capability with this code has a value of more than 255 bytes.
    #[error("capability {0} is longer than 255 bytes")]
    CapabilityTooLarge(u8),
    /// Only IPv4 and IPv6 unicast prefixes can be packed.
    #[error("prefixes of {0} are not supported")]
    UnsupportedFamily(Family),
    /// The next hop is of the other family, and RFC 8950 does not apply or was not agreed.
    #[error("the peer does not take next hop {next_hop} for {family}")]
    #[non_exhaustive]
    NextHopFamily {
        /// The family of the prefixes.
        family: Family,
        /// The next hop that was given.
        next_hop: NextHop,
    },
    /// The next hop is unspecified, multicast or broadcast.
    #[error("next hop {0} is not the address of a host")]
    InvalidNextHop(NextHop),
    /// The prefix is not of the packer's family.
    #[error("{0} is of another family than the UPDATE")]
    WrongFamily(IpNet),
    /// The peer would have to treat this attribute as malformed.
    #[error("{0} is repeated, or has flags or a value that it cannot have")]
    InvalidAttribute(AttributeCode),
}

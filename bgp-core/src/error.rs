//! What can go wrong in a call to this crate. Why a session ended is a [`crate::DownReason`].

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use crate::PeerId;

/// A call was refused, and changed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value is out of range, or contradicts another. The text says which and why.
    #[error("{0}")]
    Invalid(String),
    /// No peer has this name.
    #[error("there is no peer {0}")]
    UnknownPeer(PeerId),
    /// A peer with this name, or with the same addresses, exists.
    #[error("peer {0} is already configured")]
    DuplicatePeer(PeerId),
    /// The peer only accepts connections, and nothing listens for them.
    #[error("peer {0} waits to be dialled, but the speaker has no listen address")]
    NotListening(PeerId),
    /// The router ID is an address that other nodes share.
    #[error("{0} is shared with other nodes, so it cannot be the router ID")]
    SharedRouterId(Ipv4Addr),
    /// A peer's source is an address that other nodes share.
    #[error("{0} is shared with other nodes, so it cannot be the source")]
    SharedSource(IpAddr),
    /// A listener has one TCP-MD5 key for each remote address, and two peers need different ones.
    #[error(
        "peer {locked_out} could never connect: the listener demands the password of peer \
         {key_of} from its address; give both the same password, or listen addresses of their own"
    )]
    #[non_exhaustive]
    PasswordConflict {
        /// The peer that waits to be dialled in vain.
        locked_out: PeerId,
        /// The peer whose key the listener has.
        key_of: PeerId,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The refusal.
        cause: io::Error,
    },
    /// The speaker was shut down or suspended.
    #[error("the speaker has stopped")]
    Stopped,
}

/// Refuses a value, for `reason`.
pub(crate) fn invalid<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid(reason.into()))
}

//! What can go wrong in a call to this crate. Why a session ended is a [`crate::DownReason`].

use std::io;
use std::net::IpAddr;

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
    /// An address that all nodes share was given where this node's own is needed.
    #[error("{address} is shared with other nodes, so it cannot be the {role}")]
    SharedAddress {
        /// The shared address.
        address: IpAddr,
        /// What it was meant to be.
        role: &'static str,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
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

//! The gRPC API of vipd, generated from the `.proto` files in `vipd/v1`.
//!
//! ```no_run
//! use vipd_proto::v1::{AnnounceRequest, RouteGroup};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut vipd = vipd_proto::connect(vipd_proto::DEFAULT_SOCKET).await?;
//! vipd.announce(AnnounceRequest {
//!     owner: "dns".into(),
//!     routes: vec![RouteGroup {
//!         prefixes: vec!["198.51.100.53".into()],
//!         ..Default::default()
//!     }],
//!     ..Default::default()
//! })
//! .await?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`Connector`] adds deadlines, lazy connection and, with the feature `tls`, mutual TLS. A
//! [`Keeper`] keeps a lease alive.
//!
//! Later releases add fields and enum values. End each message with `..Default::default()` and
//! each `match` with a wildcard, and your code will go on compiling.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod connector;
mod keeper;

use std::{io, path::Path};

/// The version that the durations and timestamps in the messages come from.
pub use prost_types;
/// The version that the client, its errors and the server trait come from.
pub use tonic;
use tonic::{Code, Status, transport::Channel};

pub use self::{connector::Connector, keeper::Keeper};

/// The package `vipd.v1`.
#[allow(missing_docs, clippy::use_self, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("vipd.v1");

    /// The encoded descriptors of the package, for gRPC reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("vipd.v1");
}

/// A client of one daemon.
pub type Client = v1::vipd_client::VipdClient<Channel>;

/// Where the daemon listens unless its config says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/vipd/vipd.sock";

/// The most bytes in one request or response.
pub const MAX_MESSAGE_SIZE: usize = 16 << 20;

/// Connects to the daemon's Unix socket. If the daemon restarts, the client connects again.
///
/// # Errors
///
/// If nothing listens there, or this user may not use the socket.
pub async fn connect(socket: impl AsRef<Path>) -> io::Result<Client> {
    Connector::unix(socket).connect().await
}

/// Whether the daemon has turned a call down for what it asks, and so has changed nothing.
pub fn is_refusal(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::InvalidArgument
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::ResourceExhausted
            | Code::OutOfRange
    )
}

//! BGP messages to and from bytes.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod as_path;
mod community;
mod error_code;
mod extended_community;
mod family;
mod notification;
mod origin;
mod text;

pub use as_path::{AS_TRANS, AsPath, SegmentKind};
pub use community::{Community, LargeCommunity};
pub use error_code::ErrorCode;
pub use extended_community::ExtendedCommunity;
pub use family::{Afi, Family, Safi};
pub use notification::Notification;
pub use origin::Origin;
pub use text::ParseError;

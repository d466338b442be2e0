//! The insides of `vipd` and `vipctl`. This is not an API: any of it may change in any release.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod config;
pub mod ctl;
pub mod host;
pub mod name;
pub mod prefix;
pub mod probe;
pub mod text;
pub mod tls;

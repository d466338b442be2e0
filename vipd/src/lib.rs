//! The insides of `vipd` and `vipctl`. This is not an API: any of it may change in any release.
#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod api;
pub mod attributes;
pub mod cli;
pub mod config;
pub mod ctl;
pub mod daemon;
pub mod demo;
pub mod events;
pub mod host;
pub mod import;
pub mod intent;
pub mod logging;
pub mod name;
pub mod prefix;
pub mod probe;
pub mod refusal;
pub mod settings;
pub mod state;
pub mod text;
pub mod tls;

//! The insides of `vipd-openstack`. This is not an API: any of it may change in any release.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod announce;
mod cause;
mod check;
pub mod cli;
pub mod cloud;
pub mod config;
mod events;
mod leader;
mod migrate;
mod monitoring;
mod ports;
mod run;
pub mod services;

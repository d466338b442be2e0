//! Health probes.
//!
//! A [`Probe`] says what to check and how often. [`Probes`] runs each distinct one in a task of its
//! own (`runner`), and sends a [`Report`] when something changes. A `kind` does the I/O of one run;
//! `verdict` and `pacing` decide, with no socket and no clock, what it means and when to run next.

pub(crate) mod credentials;
mod failure;
mod hold;
pub(crate) mod kind;
mod offload;
mod pacing;
mod runner;
mod set;
pub(crate) mod spec;
pub(crate) mod target;
pub(crate) mod tls;
mod verdict;

pub use self::{
    set::{Counters, Probes, Report},
    spec::Probe,
    verdict::Verdict,
};

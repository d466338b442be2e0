//! What can be wrong with an object, and what that means for it.

use std::{collections::BTreeMap, ops::RangeInclusive};

use ipnet::IpNet;
use kube::{Resource, ResourceExt};

use super::Range;
use crate::api::{Object, Spec, Undecodable};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Undecodable(#[from] Undecodable),
    #[error("{field} is {value:?}, but must be {expected}")]
    Malformed {
        field: &'static str,
        value: String,
        expected: &'static str,
    },
    #[error("{field} is {value}, but must be from {} to {}", allowed.start(), allowed.end())]
    OutOfRange {
        field: &'static str,
        value: i64,
        allowed: RangeInclusive<i64>,
    },
    #[error("{0} and {1} cannot both be given")]
    Both(&'static str, &'static str),
    #[error("either {0} or {1} must be given")]
    Neither(&'static str, &'static str),
    #[error("addresses is empty")]
    NoAddresses,
    #[error("{range} is also in the pool {pool}")]
    Overlap { range: Range, pool: String },
    #[error("{0} has host bits, which are ignored, so the pool has all of {net}", net = .0.trunc())]
    HostBits(IpNet),
    #[error("the password is longer than the 80 bytes of TCP-MD5")]
    LongPassword,
    #[error("there is no valid BFDProfile {0:?}, so BFD has its default timers")]
    NoBfdProfile(String),
    #[error("{0:?} is not like 65000:1 or large:65000:1:2, and no valid Community has that name")]
    UnknownCommunity(String),
    #[error("the community name {0:?} already has another value")]
    AliasTaken(String),
    #[error(
        "an aggregate of length {length} would reach beyond {range} of the pool {pool}, so longer prefixes are announced there"
    )]
    WideAggregate {
        length: u8,
        range: Range,
        pool: String,
    },
    #[error(
        "vipd announces over BGP only and answers no ARP or NDP, so a BGPAdvertisement is needed"
    )]
    Layer2,
    #[error("vipd has no VRFs, so no session is opened")]
    Vrf,
    #[error("{field} has no effect: {instead}")]
    NoEffect {
        field: &'static str,
        instead: &'static str,
    },
    #[error("there is no {kind} {name:?}")]
    Dangling { kind: &'static str, name: String },
}

/// What becomes of an object. It is ordered so that `max` picks the harshest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Accepted,
    /// It is in use, but part of it has no effect.
    PartlyApplied,
    Unsupported,
    Invalid,
}

/// The problems of each object, by its kind and name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Problems(BTreeMap<(String, String), Vec<Problem>>);

impl Problem {
    pub(super) fn malformed(field: &'static str, value: &str, expected: &'static str) -> Self {
        Self::Malformed {
            field,
            value: value.chars().take(100).collect(),
            expected,
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::NoEffect { .. }
            | Self::Dangling { .. }
            | Self::HostBits(_)
            | Self::NoBfdProfile(_)
            | Self::WideAggregate { .. } => Verdict::PartlyApplied,
            Self::Layer2 | Self::Vrf => Verdict::Unsupported,
            _ => Verdict::Invalid,
        }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "Accepted",
            Self::PartlyApplied => "PartlyApplied",
            Self::Unsupported => "Unsupported",
            Self::Invalid => "Invalid",
        }
    }
}

impl Problems {
    pub fn of<S: Spec>(&self, object: &Object<S>) -> &[Problem] {
        self.0.get(&key(object)).map_or(&[], Vec::as_slice)
    }

    /// Each problem, after the kind and the name of its object.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &Problem)> {
        (self.0.iter()).flat_map(|((kind, name), all)| all.iter().map(|it| (&**kind, &**name, it)))
    }

    pub(super) fn add<S: Spec>(&mut self, object: &Object<S>, problem: Problem) {
        self.0.entry(key(object)).or_default().push(problem);
    }
}

fn key<S: Spec>(object: &Object<S>) -> (String, String) {
    (S::Kind::kind(&()).into_owned(), object.name_any())
}

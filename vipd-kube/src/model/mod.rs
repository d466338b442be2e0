//! The objects as validated values, and what is wrong with each. It does no I/O.
//!
//! The controller and the agents all run this on the same objects, so they agree without talking.

mod advertisement;
mod community;
pub mod node;
mod peer;
mod pool;
mod problem;
mod range;
mod selector;
pub mod service;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use kube::Resource;

pub use self::{
    advertisement::Advertisement,
    community::Community,
    peer::{Bfd, Neighbor, Peer, PeerPassword, RemoteAs},
    pool::{Pool, Pools, Reservation},
    problem::{Problem, Problems, Verdict},
    range::{Family, Range},
    selector::{Labels, Selectors},
};
use crate::api::{Object, Objects, Spec};

/// The most members that vipd's hand-off takes.
pub const MAX_HANDOFF_MEMBERS: usize = 100;

/// All that can be used of a namespace's objects.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub pools: Pools,
    /// By name.
    pub peers: BTreeMap<String, Peer>,
    /// By name.
    pub advertisements: BTreeMap<String, Advertisement>,
    pub invalid_peers: BTreeSet<String>,
    pub invalid_advertisements: BTreeSet<String>,
}

impl Config {
    /// An object that is wrong is left out, along with only what cannot work without it.
    pub fn validate(objects: &Objects) -> (Self, Problems) {
        let mut problems = Problems::default();
        let pools = Pools::validate(&objects.pools, &mut problems);
        let profiles = each(&objects.bfd_profiles, &mut problems, |_, spec, notes| {
            Bfd::validate(spec, notes)
        });
        let peers = each(&objects.peers, &mut problems, |object, spec, notes| {
            Peer::validate(object.meta(), spec, &profiles, notes)
        });
        let aliases = community::aliases(&objects.communities, &mut problems);
        let advertisements = each(&objects.advertisements, &mut problems, |_, spec, notes| {
            Advertisement::validate(spec, &pools, &aliases, notes)
        });
        for object in objects.l2_advertisements.values() {
            problems.add(object, Problem::Layer2);
        }
        let config = Self {
            pools,
            peers,
            advertisements,
            invalid_peers: invalid(&objects.peers, &problems),
            invalid_advertisements: invalid(&objects.advertisements, &problems),
        };
        (config, problems)
    }

    /// Takes the earlier version of each object that an edit has made invalid. All nodes read the
    /// same objects, so one typo would otherwise take every Service off the network.
    pub fn fall_back_on(&mut self, earlier: &Self) {
        restore(&mut self.peers, &self.invalid_peers, &earlier.peers);
        restore(
            &mut self.advertisements,
            &self.invalid_advertisements,
            &earlier.advertisements,
        );
    }
}

fn restore<T: Clone>(
    values: &mut BTreeMap<String, T>,
    names: &BTreeSet<String>,
    earlier: &BTreeMap<String, T>,
) {
    let known = |name: &String| Some((name.clone(), earlier.get(name)?.clone()));
    values.extend(names.iter().filter_map(known));
}

/// Validates each object of a kind. `validate` can note problems that leave the object in use.
fn each<S: Spec, T>(
    objects: &BTreeMap<String, Object<S>>,
    problems: &mut Problems,
    mut validate: impl FnMut(&Object<S>, &S, &mut Vec<Problem>) -> Result<T, Problem>,
) -> BTreeMap<String, T> {
    let mut values = BTreeMap::new();
    for (name, object) in oldest_first(objects) {
        let mut notes = Vec::new();
        let spec = object.spec.as_ref().map_err(|error| error.clone().into());
        match spec.and_then(|spec| validate(object, spec, &mut notes)) {
            Ok(value) => drop(values.insert(name.clone(), value)),
            Err(problem) => notes = vec![problem],
        }
        for problem in notes {
            problems.add(object, problem);
        }
    }
    values
}

fn invalid<S: Spec>(
    objects: &BTreeMap<String, Object<S>>,
    problems: &Problems,
) -> BTreeSet<String> {
    let is_invalid =
        |object| (problems.of(object).iter()).any(|it| it.verdict() == Verdict::Invalid);
    let invalid = objects.iter().filter(|(_, object)| is_invalid(object));
    invalid.map(|(name, _)| name.clone()).collect()
}

/// Of two objects that conflict the older one wins, so that a new mistake displaces nothing.
fn oldest_first<S>(objects: &BTreeMap<String, Object<S>>) -> Vec<(&String, &Object<S>)> {
    let mut sorted = Vec::from_iter(objects);
    sorted.sort_by_key(|(_, object)| object.metadata.creation_timestamp.as_ref().map(|it| it.0));
    sorted
}

/// Go's clients write an unset string as an empty one.
fn text(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

/// A number within `allowed`, as the type that holds it.
fn number<T: TryFrom<i64>>(
    field: &'static str,
    value: i64,
    allowed: std::ops::RangeInclusive<i64>,
) -> Result<T, Problem> {
    let fitting = T::try_from(value).ok().filter(|_| allowed.contains(&value));
    fitting.ok_or(Problem::OutOfRange {
        field,
        value,
        allowed,
    })
}

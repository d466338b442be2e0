//! What is kept between passes. Losing it costs calls and repeats Events, and nothing more.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;

use super::sweep::Settled;

/// By the Service's UID.
#[derive(Default)]
pub(super) struct Memories(Mutex<HashMap<String, Memory>>);

#[derive(Default)]
pub(super) struct Memory {
    pub(super) settled: Option<Arc<Settled>>,
    pub(super) failures: u32,
    pub(super) leaving_since: Option<Instant>,
    pub(super) busy_since: Option<Instant>,
    /// The Events that are not to be repeated yet.
    pub(super) said: BTreeMap<(&'static str, String), Instant>,
}

impl Memories {
    pub(super) fn with<T>(&self, service: &Service, change: impl FnOnce(&mut Memory) -> T) -> T {
        let uid = service.uid().unwrap_or_default();
        change(self.lock().entry(uid).or_default())
    }

    pub(super) fn retain(&self, uids: &HashSet<String>) {
        self.lock().retain(|uid, _| uids.contains(uid));
    }

    pub(super) fn settled(&self) -> HashMap<String, Arc<Settled>> {
        let settled =
            |(uid, memory): (&String, &Memory)| Some((uid.clone(), memory.settled.clone()?));
        self.lock().iter().filter_map(settled).collect()
    }

    pub(super) fn unsettle(&self, uid: &str) {
        if let Some(memory) = self.lock().get_mut(uid) {
            memory.settled = None;
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Memory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Equal attribute sets, stored once.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::prefix_map::grown_to;

/// The index is split so many ways, so that it never stalls for long to grow.
const SHARDS: usize = 64;

/// Reference-counted values with small numbers for names.
///
/// Two values with the same hash only cost their sharing, so a peer gains nothing by crafting them.
#[derive(Debug)]
pub(super) struct Interner<T> {
    entries: Vec<Option<Entry<T>>>,
    by_hash: Vec<HashMap<u32, u32>>,
    free: Vec<u32>,
}

#[derive(Debug)]
struct Entry<T> {
    value: T,
    hash: u64,
    references: u32,
}

/// A value to intern. Hashing it is a step of its own, which a caller can fit in while it waits.
pub(super) struct Hashed<'a, Q: ?Sized> {
    value: &'a Q,
    hash: u64,
}

impl<'a, Q: Hash + ?Sized> Hashed<'a, Q> {
    pub(super) fn new(value: &'a Q) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(value);
        Self { value, hash }
    }
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            by_hash: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl<T> Interner<T> {
    /// Takes one reference to `value`, and calls `own` if it is new.
    pub(super) fn intern<Q>(&mut self, value: Hashed<'_, Q>, own: impl FnOnce(&Q) -> T) -> u32
    where
        T: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let Hashed { value, hash } = value;
        if let Some(&id) = self.shard(hash).get(&(hash as u32))
            && self.get(id).is_some_and(|known| known.borrow() == value)
        {
            self.retain(id);
            return id;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        });
        self.entries[id as usize] = Some(Entry {
            value: own(value),
            hash,
            references: 1,
        });
        self.shard(hash).insert(hash as u32, id);
        id
    }

    pub(super) fn get(&self, id: u32) -> Option<&T> {
        Some(&self.entries.get(id as usize)?.as_ref()?.value)
    }

    pub(super) fn retain(&mut self, id: u32) {
        if let Some(Some(entry)) = self.entries.get_mut(id as usize) {
            entry.references += 1;
        }
    }

    /// Gives one reference back, and returns the value if that was the last.
    pub(super) fn release(&mut self, id: u32) -> Option<T> {
        let entry = self.entries.get_mut(id as usize)?.take_if(|entry| {
            entry.references -= 1;
            entry.references == 0
        })?;
        self.shard(entry.hash).remove(&(entry.hash as u32));
        self.free.push(id);
        Some(entry.value)
    }

    /// Frees a little memory at each step.
    pub(super) fn free_in_steps(self) -> impl Iterator<Item = ()> {
        let entries = self.entries.into_iter().map(drop);
        entries.chain(self.by_hash.into_iter().flatten().map(drop))
    }

    /// The upper half of a hash chooses the shard, in which the lower half is the key.
    fn shard(&mut self, hash: u64) -> &mut HashMap<u32, u32> {
        grown_to(&mut self.by_hash, (hash >> 32) as usize % SHARDS)
    }
}

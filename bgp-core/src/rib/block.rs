//! The IPv4 prefixes that begin in one /16.

use std::ops::Bound;

use prefetch_index::prefetch_index;

/// The last two octets of a prefix, and then its length.
pub(super) type Key = u32;

type Leaf = Vec<(Key, u32)>;

const ENTRIES_PER_CACHE_LINE: usize = 8;

/// The most entries that leaves hold on average. They then fill four cache lines.
const LEAF_LEN: usize = 32;

/// An ordered map, as sorted leaves that each cover an equal share of the /16.
///
/// A key's leaf is computed, so reaching it takes two loads, where a tree takes one for each level.
/// More entries make more leaves, and a /16 has only so many prefixes, so however they cluster no
/// leaf gets more than about 4,000.
#[derive(Debug, Default)]
pub(super) struct Block {
    /// None, or a power of two.
    leaves: Vec<Leaf>,
    len: usize,
}

impl Block {
    pub(super) fn get(&self, key: Key) -> Option<u32> {
        let leaf = self.leaves.get(self.leaf_of(key))?;
        Some(leaf[search(leaf, key).ok()?].1)
    }

    /// Returns the key's value, which `new` makes if there is none.
    pub(super) fn get_or_insert_with(&mut self, key: Key, new: impl FnOnce() -> u32) -> &mut u32 {
        if self.len >= self.leaves.len() * LEAF_LEN && self.get(key).is_none() {
            self.split();
        }
        let index = self.leaf_of(key);
        let leaf = &mut self.leaves[index];
        let place = search(leaf, key).unwrap_or_else(|place| {
            leaf.insert(place, (key, new()));
            self.len += 1;
            place
        });
        &mut leaf[place].1
    }

    /// Memory is given back as entries go, so that a peer that churns cannot pile it up.
    pub(super) fn remove(&mut self, key: Key) -> Option<u32> {
        let index = self.leaf_of(key);
        let leaf = self.leaves.get_mut(index)?;
        let (_, value) = leaf.remove(search(leaf, key).ok()?);
        if leaf.len() <= leaf.capacity() / 4 {
            leaf.shrink_to(leaf.len() * 2);
        }
        self.len -= 1;
        if self.len == 0 {
            self.leaves = Vec::new();
        } else if self.leaves.len() > 1 && self.len < self.leaves.len() * LEAF_LEN / 8 {
            self.leaves = self.leaves.chunks(2).map(|pair| pair.concat()).collect();
        }
        Some(value)
    }

    /// The keys from `start` on, in order.
    pub(super) fn keys_from(&self, start: Bound<Key>) -> impl Iterator<Item = Key> {
        let least = match start {
            Bound::Unbounded => 0,
            Bound::Included(key) => key,
            Bound::Excluded(key) => key + 1,
        };
        let leaves = self.leaves.iter().skip(self.leaf_of(least));
        let entries =
            leaves.flat_map(move |leaf| &leaf[leaf.partition_point(|entry| entry.0 < least)..]);
        entries.map(|&(key, _)| key)
    }

    #[inline]
    pub(super) fn prefetch_index(&self, key: Key) {
        prefetch_index(&self.leaves, self.leaf_of(key));
    }

    /// Covers a leaf of the usual length, and the place after its last entry.
    #[inline]
    pub(super) fn prefetch_leaf(&self, key: Key) {
        if let Some(leaf) = self.leaves.get(self.leaf_of(key)) {
            for line in 0..=LEAF_LEN / ENTRIES_PER_CACHE_LINE {
                prefetch_index(leaf, leaf.len().min(line * ENTRIES_PER_CACHE_LINE));
            }
        }
    }

    /// Takes a step for each entry, and frees each leaf after its last.
    pub(super) fn free_in_steps(self) -> impl Iterator<Item = ()> {
        self.leaves.into_iter().flatten().map(drop)
    }

    #[inline]
    fn leaf_of(&self, key: Key) -> usize {
        leaf_among(self.leaves.len(), key)
    }

    /// Doubles the number of leaves.
    fn split(&mut self) {
        let count = (self.leaves.len() * 2).max(1);
        let mut halves = Vec::with_capacity(count);
        for mut lower in self.leaves.drain(..) {
            let middle = lower.partition_point(|entry| leaf_among(count, entry.0) == halves.len());
            let mut upper = Leaf::with_capacity(LEAF_LEN);
            upper.extend(lower.drain(middle..));
            lower.shrink_to(lower.len().max(LEAF_LEN));
            halves.extend([lower, upper]);
        }
        halves.resize_with(count, Leaf::new);
        self.leaves = halves;
    }
}

#[inline]
fn leaf_among(count: usize, key: Key) -> usize {
    ((key as usize >> 8) * count) >> 16
}

#[inline]
fn search(leaf: &Leaf, key: Key) -> Result<usize, usize> {
    leaf.binary_search_by_key(&key, |entry| entry.0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_as_it_grows_and_shrinks() {
        // Scattered over the /16, packed at its start, and in falling order.
        for stride in [40_503, 1, 65_535] {
            let keys = Vec::from_iter((0..3000).map(|n: u32| (n * stride % 65_536) << 8 | 32));
            let (mut block, mut tree) = (Block::default(), BTreeMap::new());
            let compare = |block: &Block, tree: &BTreeMap<Key, u32>, key: Key| {
                assert_eq!(block.get(key), tree.get(&key).copied());
                for start in [Bound::Included(key), Bound::Excluded(key)] {
                    let expected = tree.range((start, Bound::Unbounded)).map(|(&key, _)| key);
                    assert!(block.keys_from(start).take(40).eq(expected.take(40)));
                }
            };
            for (value, &key) in (0..).zip(&keys) {
                block.get_or_insert_with(key, || value);
                tree.insert(key, value);
                compare(&block, &tree, key);
            }
            assert!(block.keys_from(Bound::Unbounded).eq(tree.keys().copied()));
            for &key in &keys {
                let room: usize = block.leaves.iter().map(|leaf| leaf.capacity() + 3).sum();
                assert!(room <= 16 * block.len + 64, "{room} for {}", block.len);
                assert_eq!(block.remove(key), tree.remove(&key));
                compare(&block, &tree, key);
            }
            assert_eq!(block.leaves.capacity(), 0);
        }
    }
}

//! A set of small numbers, one bit each.

use std::ops::Range;

use super::prefix_map::grown_to;

/// A set of slot numbers.
#[derive(Debug, Default)]
pub(super) struct BitSet {
    words: Vec<u64>,
    len: usize,
    /// The word at which `pop` goes on looking.
    cursor: usize,
}

impl BitSet {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn contains(&self, bit: u32) -> bool {
        let (index, mask) = locate(bit);
        self.words.get(index).is_some_and(|word| word & mask != 0)
    }

    /// Returns whether the bit is new.
    #[inline]
    pub(super) fn insert(&mut self, bit: u32) -> bool {
        let (index, mask) = locate(bit);
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let new = self.words[index] & mask == 0;
        self.words[index] |= mask;
        self.len += usize::from(new);
        new
    }

    #[inline]
    pub(super) fn remove(&mut self, bit: u32) {
        if self.contains(bit) {
            let (index, mask) = locate(bit);
            self.words[index] &= !mask;
            self.len -= 1;
        }
    }

    /// Takes a bit, going round the set so that low bits that keep returning starve no others.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<u32> {
        let (index, word) = self.next_word()?;
        self.words[index] &= word - 1;
        self.len -= 1;
        Some(index as u32 * 64 + word.trailing_zeros())
    }

    /// The index and the value of the word that `pop` takes from next.
    #[inline]
    pub(super) fn next_word(&mut self) -> Option<(usize, u64)> {
        if self.is_empty() {
            return None;
        }
        while self.words[self.cursor] == 0 {
            self.cursor = (self.cursor + 1) % self.words.len();
        }
        Some((self.cursor, self.words[self.cursor]))
    }

    /// The 64 bits from `index * 64` on.
    #[inline]
    pub(super) fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    /// Removes some bits of one word, and then inserts some.
    pub(super) fn change_word(&mut self, index: usize, remove: u64, insert: u64) {
        let old = self.word(index);
        let new = old & !remove | insert;
        if new != old {
            *grown_to(&mut self.words, index) = new;
            self.len = self.len + new.count_ones() as usize - old.count_ones() as usize;
        }
    }

    /// How many bits are here and not in `other`.
    pub(super) fn count_not_in(&self, other: &Self) -> usize {
        let others = other.words.iter().chain(std::iter::repeat(&0));
        let pairs = self.words.iter().zip(others);
        pairs
            .map(|(ours, theirs)| (ours & !theirs).count_ones() as usize)
            .sum()
    }
}

/// The bits of some numbers that lie in one word.
#[inline]
pub(super) fn mask(numbers: Range<usize>) -> u64 {
    !u64::MAX.unbounded_shl(numbers.len() as u32) << (numbers.start % 64)
}

/// The numbers in the word at `index`, as runs without a gap.
#[inline]
pub(super) fn ranges(index: usize, mut word: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let first = (word != 0).then(|| word.trailing_zeros())?;
        let start = index * 64 + first as usize;
        let numbers = start..start + (word >> first).trailing_ones() as usize;
        word &= !mask(numbers.clone());
        Some(numbers)
    })
}

fn locate(bit: u32) -> (usize, u64) {
    (bit as usize / 64, 1 << (bit % 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_cut_into_runs_and_put_together_again() {
        let runs = |word| Vec::from_iter(ranges(1, word).map(|run| (run.start, run.end)));
        assert_eq!(runs(0), []);
        assert_eq!(runs(u64::MAX), [(64, 128)]);
        assert_eq!(runs(1 << 63 | 0b1101), [(64, 65), (66, 68), (127, 128)]);
        for word in [0, u64::MAX, 1 << 63 | 0b1101, 0x5555_5555_5555_5555] {
            assert_eq!(ranges(3, word).map(mask).sum::<u64>(), word);
        }
    }
}

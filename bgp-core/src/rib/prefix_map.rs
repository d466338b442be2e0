//! An ordered map from prefixes to small numbers.

use std::collections::BTreeMap;
use std::mem;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Bound;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::block::{Block, Key};

/// About as many cache misses as a processor can wait for together.
pub(super) const PREFETCHED: usize = 16;

/// Keys are packed into integers, which sort as [`IpNet`] does and compare much faster.
#[derive(Debug, Default)]
pub(super) struct PrefixMap {
    /// By first octet, and then by second.
    v4: Vec<Vec<Block>>,
    v4_len: usize,
    v6: BTreeMap<V6Key, u32>,
}

/// The first two octets, which choose a block.
type BlockId = (usize, usize);
/// Not a `u128`, whose alignment would pad the key by a third.
type V6Key = (u64, u64, u8);

impl PrefixMap {
    pub(super) fn len(&self) -> usize {
        self.v4_len + self.v6.len()
    }

    pub(super) fn get(&self, prefix: IpNet) -> Option<u32> {
        match prefix {
            IpNet::V4(prefix) => {
                let ((a, b), key) = pack_v4(prefix);
                self.v4.get(a)?.get(b)?.get(key)
            }
            IpNet::V6(prefix) => self.v6.get(&pack_v6(prefix)).copied(),
        }
    }

    /// Has the processor fetch where the leaves of some prefixes are, and does not wait for that.
    #[inline]
    pub(super) fn prefetch_index(&self, prefixes: &[IpNet]) {
        (self.blocks(prefixes)).for_each(|(block, key)| block.prefetch_index(key));
    }

    /// Has it fetch the leaves themselves, so that their inserts do not each wait in turn.
    #[inline]
    pub(super) fn prefetch_leaves(&self, prefixes: &[IpNet]) {
        (self.blocks(prefixes)).for_each(|(block, key)| block.prefetch_leaf(key));
    }

    fn blocks(&self, prefixes: &[IpNet]) -> impl Iterator<Item = (&Block, Key)> {
        prefixes.iter().filter_map(|prefix| {
            let IpNet::V4(prefix) = prefix else {
                return None;
            };
            let ((a, b), key) = pack_v4(*prefix);
            Some((self.v4.get(a)?.get(b)?, key))
        })
    }

    pub(super) fn insert(&mut self, prefix: IpNet, value: u32) -> Option<u32> {
        let mut is_new = false;
        let place = self.get_or_insert_with(prefix, || {
            is_new = true;
            value
        });
        Some(mem::replace(place, value)).filter(|_| !is_new)
    }

    pub(super) fn get_or_insert_with(
        &mut self,
        prefix: IpNet,
        new: impl FnOnce() -> u32,
    ) -> &mut u32 {
        match prefix {
            IpNet::V4(prefix) => {
                let ((a, b), key) = pack_v4(prefix);
                grown_to(grown_to(&mut self.v4, a), b).get_or_insert_with(key, || {
                    self.v4_len += 1;
                    new()
                })
            }
            IpNet::V6(prefix) => self.v6.entry(pack_v6(prefix)).or_insert_with(new),
        }
    }

    pub(super) fn remove(&mut self, prefix: IpNet) -> Option<u32> {
        match prefix {
            IpNet::V4(prefix) => {
                let ((a, b), key) = pack_v4(prefix);
                let value = self.v4.get_mut(a)?.get_mut(b)?.remove(key)?;
                self.v4_len -= 1;
                Some(value)
            }
            IpNet::V6(prefix) => self.v6.remove(&pack_v6(prefix)),
        }
    }

    /// The prefixes from `start` on, in order.
    pub(super) fn prefixes_from(&self, start: Bound<IpNet>) -> impl Iterator<Item = IpNet> {
        let (first, v4, v6) = match start {
            Bound::Unbounded => ((0, 0), Bound::Unbounded, Bound::Unbounded),
            Bound::Included(prefix) | Bound::Excluded(prefix) => match prefix {
                IpNet::V4(prefix) => {
                    let (id, key) = pack_v4(prefix);
                    (id, start.map(|_| key), Bound::Unbounded)
                }
                IpNet::V6(prefix) => (
                    (self.v4.len(), 0),
                    Bound::Unbounded,
                    start.map(|_| pack_v6(prefix)),
                ),
            },
        };
        let rows = self.v4.iter().enumerate().skip(first.0);
        let blocks = rows.flat_map(move |(a, row)| {
            let skipped = if a == first.0 { first.1 } else { 0 };
            let blocks = row.iter().enumerate().skip(skipped);
            blocks.map(move |(b, block)| ((a, b), block))
        });
        let v4 = blocks.flat_map(move |(id, block)| {
            let keys = block.keys_from(if id == first { v4 } else { Bound::Unbounded });
            keys.map(move |key| unpack_v4(id, key))
        });
        let v6 = self.v6.range((v6, Bound::Unbounded));
        v4.chain(v6.map(|(&key, _)| unpack_v6(key)))
    }

    /// Frees a little memory at each step.
    pub(super) fn free_in_steps(self) -> impl Iterator<Item = ()> {
        let v4 = self.v4.into_iter().flatten().flat_map(Block::free_in_steps);
        v4.chain(self.v6.into_iter().map(drop))
    }
}

pub(super) fn grown_to<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if items.len() <= index {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

fn pack_v4(prefix: Ipv4Net) -> (BlockId, Key) {
    let [a, b, c, d] = prefix.addr().octets();
    (
        (a.into(), b.into()),
        Key::from_be_bytes([0, c, d, prefix.prefix_len()]),
    )
}

fn unpack_v4((a, b): BlockId, key: Key) -> IpNet {
    let [_, c, d, len] = key.to_be_bytes();
    Ipv4Net::new_assert(Ipv4Addr::new(a as u8, b as u8, c, d), len).into()
}

fn pack_v6(prefix: Ipv6Net) -> V6Key {
    let bits = prefix.addr().to_bits();
    ((bits >> 64) as u64, bits as u64, prefix.prefix_len())
}

fn unpack_v6((high, low, len): V6Key) -> IpNet {
    let bits = u128::from(high) << 64 | u128::from(low);
    Ipv6Net::new_assert(Ipv6Addr::from_bits(bits), len).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_gives_the_rest_in_order() {
        let texts =
            "0.0.0.0/0 10.0.0.0/8 10.0.0.0/24 10.255.0.0/16 11.0.0.0/8 255.255.255.255/32 ::/0";
        let all = Vec::from_iter(texts.split(' ').map(|text| text.parse::<IpNet>().unwrap()));
        let mut map = PrefixMap::default();
        for &prefix in all.iter().rev().chain(&all) {
            map.insert(prefix, 1);
        }
        assert_eq!(map.len(), all.len());
        for (index, &start) in all.iter().enumerate() {
            let from = |bound| Vec::from_iter(map.prefixes_from(bound));
            assert_eq!(from(Bound::Included(start)), all[index..]);
            assert_eq!(from(Bound::Excluded(start)), all[index + 1..]);
        }
        assert_eq!([(); 2].map(|()| map.remove(all[1])), [Some(1), None]);
        assert_eq!(map.len(), map.free_in_steps().count());
    }
}

//! An ordered map from prefixes to small numbers.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Bound;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// Keys are packed into integers, which sort as [`IpNet`] does and compare much faster.
#[derive(Debug, Default)]
pub(super) struct PrefixMap {
    v4: BTreeMap<V4Key, u32>,
    v6: BTreeMap<V6Key, u32>,
}

type V4Key = u64;
/// Not a `u128`, whose alignment would pad the key by a third.
type V6Key = (u64, u64, u8);

impl PrefixMap {
    pub(super) fn len(&self) -> usize {
        self.v4.len() + self.v6.len()
    }

    pub(super) fn get(&self, prefix: IpNet) -> Option<u32> {
        match prefix {
            IpNet::V4(prefix) => self.v4.get(&pack_v4(prefix)).copied(),
            IpNet::V6(prefix) => self.v6.get(&pack_v6(prefix)).copied(),
        }
    }

    pub(super) fn insert(&mut self, prefix: IpNet, value: u32) -> Option<u32> {
        match prefix {
            IpNet::V4(prefix) => self.v4.insert(pack_v4(prefix), value),
            IpNet::V6(prefix) => self.v6.insert(pack_v6(prefix), value),
        }
    }

    pub(super) fn get_or_insert_with(&mut self, prefix: IpNet, new: impl FnOnce() -> u32) -> u32 {
        match prefix {
            IpNet::V4(prefix) => *self.v4.entry(pack_v4(prefix)).or_insert_with(new),
            IpNet::V6(prefix) => *self.v6.entry(pack_v6(prefix)).or_insert_with(new),
        }
    }

    pub(super) fn remove(&mut self, prefix: IpNet) -> Option<u32> {
        match prefix {
            IpNet::V4(prefix) => self.v4.remove(&pack_v4(prefix)),
            IpNet::V6(prefix) => self.v6.remove(&pack_v6(prefix)),
        }
    }

    /// The prefixes from `start` on, in order.
    pub(super) fn prefixes_from(&self, start: Bound<IpNet>) -> impl Iterator<Item = IpNet> {
        let (v4, v6) = match start {
            Bound::Unbounded => (Bound::Unbounded, Bound::Unbounded),
            Bound::Included(prefix) | Bound::Excluded(prefix) => match prefix {
                IpNet::V4(prefix) => (start.map(|_| pack_v4(prefix)), Bound::Unbounded),
                IpNet::V6(prefix) => (Bound::Excluded(V4Key::MAX), start.map(|_| pack_v6(prefix))),
            },
        };
        let v4 = self
            .v4
            .range((v4, Bound::Unbounded))
            .map(|(&key, _)| unpack_v4(key));
        v4.chain(
            self.v6
                .range((v6, Bound::Unbounded))
                .map(|(&key, _)| unpack_v6(key)),
        )
    }

    /// Frees a little memory at each step.
    pub(super) fn dismantle(self) -> impl Iterator<Item = ()> {
        self.v4
            .into_iter()
            .map(drop)
            .chain(self.v6.into_iter().map(drop))
    }
}

fn pack_v4(prefix: Ipv4Net) -> V4Key {
    u64::from(prefix.addr().to_bits()) << 8 | u64::from(prefix.prefix_len())
}

fn unpack_v4(key: V4Key) -> IpNet {
    Ipv4Net::new_assert(Ipv4Addr::from_bits((key >> 8) as u32), key as u8).into()
}

fn pack_v6(prefix: Ipv6Net) -> V6Key {
    let bits = prefix.addr().to_bits();
    ((bits >> 64) as u64, bits as u64, prefix.prefix_len())
}

fn unpack_v6((high, low, len): V6Key) -> IpNet {
    let bits = u128::from(high) << 64 | u128::from(low);
    Ipv6Net::new_assert(Ipv6Addr::from_bits(bits), len).into()
}

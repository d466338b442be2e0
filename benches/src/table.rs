//! The routes that the speakers are given.

use std::net::Ipv4Addr;

use bgp_wire::{AsPath, AttributeSet, Community, Family, NextHop, Packer};
use ipnet::{IpNet, Ipv4Net};

use crate::{Result, peer};

/// About the size of the Internet's table.
pub(crate) const FULL: u32 = 1_000_000;
const PREFIXES_PER_SET: u32 = 10;

pub(crate) fn vip(index: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0a00_0001 + index)
}

/// UPDATEs for `count` /24s in scattered order, ten to each attribute set. A set has a path of four
/// ASes and two communities.
pub(crate) fn updates(count: u32) -> Result<Vec<u8>> {
    /// A prime, so each prefix comes up once.
    const STRIDE: u64 = 15_485_863;
    // From 16.0.0.0 there is room for seven million /24s before the loopback addresses.
    let length = if count <= 7_000_000 { 24 } else { 25 };
    let prefix = |index: u32| {
        let scattered = (u64::from(index) * STRIDE % u64::from(count)) as u32;
        IpNet::V4(Ipv4Net::new_assert(
            (0x1000_0000 + (scattered << (32 - length))).into(),
            length,
        ))
    };
    let sets = count.div_ceil(PREFIXES_PER_SET);
    // Sized ahead, so that no freed memory lies around for an embedded speaker to reuse unseen.
    let mut bytes = Vec::with_capacity(128 * sets as usize);
    let mut attributes = AttributeSet::default();
    for set in 0..sets {
        attributes.as_path =
            AsPath::sequence([peer::ASN, 1 + set % 1000, 2000 + set % 997, 200_000 + set]);
        attributes.communities = vec![Community::new(64500, 1), Community(0x1_0000 + set)];
        let indexes = set * PREFIXES_PER_SET..count.min((set + 1) * PREFIXES_PER_SET);
        Packer::announce(
            peer::codec(),
            &attributes,
            Family::IPV4_UNICAST,
            NextHop::V4(peer::address(0)),
        )?
        .pack_all(indexes.map(prefix), &mut bytes)?;
    }
    Ok(bytes)
}

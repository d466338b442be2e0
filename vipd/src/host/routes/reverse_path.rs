//! Finds the interfaces on which strict reverse-path filtering (RFC 3704) drops a VIP's clients.
//!
//! Such an interface takes a packet only if the reply could leave by it. That fails where BGP draws
//! traffic to one interface, and the default route points to another.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr},
};

use bgp_core::PeerStatus;
use netlink_sys::protocols::NETLINK_ROUTE;

use crate::host::kernel::{
    self,
    link::{LOOPBACK, Link},
    netlink::Netlink,
    route, sysctl,
};

const STRICT: u32 = 1;
/// Stands for any client that the default route leads to, since no network has it (RFC 7600 §4.8).
const DISTANT_CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

/// The kernel goes by the higher of the two settings.
pub(crate) fn is_strict(interface: &str) -> bool {
    let settings = ["all", interface].map(|name| sysctl(&format!("ipv4/conf/{name}/rp_filter")));
    settings.into_iter().max() == Some(STRICT)
}

/// A warning for each strict interface that leads to one of `peers`, and that the replies from some
/// VIP cannot leave by.
pub(crate) fn warnings(peers: &[PeerStatus], vips: &[Ipv4Addr]) -> io::Result<Vec<String>> {
    let mut netlink = Netlink::open(NETLINK_ROUTE)?;
    let links = kernel::links(&mut netlink)?;
    let mut uplinks = BTreeSet::new();
    for peer in peers {
        match peer.address {
            Some(IpAddr::V6(address)) if address.is_unicast_link_local() => {
                let is_its = |link: &&Link| peer.interface.as_ref() == Some(&link.name);
                uplinks.extend(links.values().find(is_its).map(|link| link.index));
            }
            // The session's own address may be on a loopback or a dummy, where no packet arrives.
            address => {
                let way =
                    address.and_then(|to| route::matching(&mut netlink, peer.local_address, to));
                uplinks.extend(way.iter().flat_map(|way| &way.hops).map(|hop| hop.link));
            }
        }
    }
    let mut way_back = |vip: Ipv4Addr| {
        // The kernel refuses a source that the node does not have, as with an address that is translated.
        let mut from = |source| route::matching(&mut netlink, source, DISTANT_CLIENT.into());
        from(Some(vip.into())).or_else(|| from(None))
    };
    let routes = Vec::from_iter(vips.iter().filter_map(|&vip| way_back(vip)));
    let uplinks = uplinks.iter().filter_map(|index| links.get(index));
    let watched = uplinks.filter(|link| link.index != LOOPBACK && is_strict(&link.name));
    let warning = |link: &Link| {
        let misses = |route: &&route::Route| route.hops.iter().all(|hop| hop.link != link.index);
        let other = links.get(&routes.iter().find(misses)?.hops.first()?.link)?;
        let (name, other) = (&link.name, &other.name);
        Some(format!(
            "strict reverse-path filtering drops the VIPs' distant clients on {name}, because replies \
             would leave by {other}; run `sysctl -w net/ipv4/conf/{name}/rp_filter=2`, or route \
             packets from the VIPs through {name}"
        ))
    };
    Ok(watched.filter_map(warning).collect())
}

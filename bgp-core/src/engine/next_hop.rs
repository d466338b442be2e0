//! Choosing the next hops that stand for this node on a session.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bgp_wire::NextHop;

use super::{Common, Link};
use crate::PeerConfig;
use crate::family::{Ip, PerFamily};

/// The next hop for each family's routes that name none.
pub(super) type OwnNextHops = PerFamily<Option<NextHop>>;

/// The configured next hop, else the session's address, else one of its interface.
///
/// `extended` says that the peer takes IPv6 next hops for IPv4 (RFC 8950).
pub(super) fn choose(
    common: &Common,
    config: &PeerConfig,
    link: &Link,
    extended: bool,
) -> OwnNextHops {
    let v6 = config
        .next_hops
        .v6
        .map(ipv6_next_hop)
        .or_else(|| own_ipv6(common, config, link));
    let v4 = match (config.next_hops.v4, link.local) {
        (Some(address), _) | (None, IpAddr::V4(address)) => Some(NextHop::V4(address)),
        (None, IpAddr::V6(_)) if extended => v6,
        (None, IpAddr::V6(_)) => on_interface(common, link, routable_ipv4).map(NextHop::V4),
    };
    PerFamily::from_fn(|ip| if ip == Ip::V4 { v4 } else { v6 })
}

/// Routers look for a link-local next hop in the second field, and some refuse `::` in the first.
pub(super) fn ipv6_next_hop(address: Ipv6Addr) -> NextHop {
    NextHop::V6 {
        global: address,
        link_local: link_local(address.into()),
    }
}

fn own_ipv6(common: &Common, config: &PeerConfig, link: &Link) -> Option<NextHop> {
    let global = global_ipv6(link.local).or_else(|| on_interface(common, link, global_ipv6));
    // RFC 2545 §3: the link-local address goes only to a peer on the same link.
    let on_link = !config.is_multihop()
        && link
            .addresses
            .iter()
            .any(|subnet| subnet.contains(&link.remote.ip()));
    let own_link_local = || on_interface(common, link, link_local).filter(|_| on_link);
    Some(NextHop::V6 {
        global: global.or(link_local(link.local))?,
        link_local: link_local(link.local).or_else(own_link_local),
    })
}

fn on_interface<T>(common: &Common, link: &Link, pick: fn(IpAddr) -> Option<T>) -> Option<T> {
    let usable = link.addresses.iter().filter(|own| {
        let address = own.addr();
        pick(address).is_some()
            && address.is_loopback() == link.local.is_loopback()
            && !common.is_shared(address)
    });
    // A host route may be a VIP that nobody has told us of.
    pick(
        usable
            .min_by_key(|own| own.prefix_len() == own.max_prefix_len())?
            .addr(),
    )
}

fn routable_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) if !address.is_unspecified() => Some(address),
        _ => None,
    }
}

fn global_ipv6(address: IpAddr) -> Option<Ipv6Addr> {
    match address {
        IpAddr::V6(address) if !address.is_unicast_link_local() => Some(address),
        _ => None,
    }
}

fn link_local(address: IpAddr) -> Option<Ipv6Addr> {
    match address {
        IpAddr::V6(address) if address.is_unicast_link_local() => Some(address),
        _ => None,
    }
}

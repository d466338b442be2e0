//! A router ID for a speaker that was given none.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::host::{Host, Interface};
use crate::config::is_link_local;
use crate::error::{Error, invalid};

/// Picks an ID that is the same after a restart and differs from other nodes'.
///
/// The first interface that is in use decides, since later ones, such as a container bridge, come
/// and go and often have the same address on every node.
pub(super) fn derive(host: &Host) -> Result<Ipv4Addr, Error> {
    let interfaces = || {
        host.interfaces
            .iter()
            .filter(|interface| !interface.loopback)
    };
    let from_address = interfaces().find_map(from_interface);
    let from_mac = || {
        interfaces()
            .find_map(|interface| interface.mac)
            .map(|mac| hashed(&mac))
    };
    let from_name = || Some(hashed(&std::fs::read("/proc/sys/kernel/hostname").ok()?));
    match from_address.or_else(from_mac).or_else(from_name) {
        Some(router_id) => Ok(router_id),
        None => invalid("this host has nothing to derive a router ID from; set one"),
    }
}

/// Its IPv4 subnet address, or else its MAC: a host route may be a VIP, and IPv6 addresses change.
fn from_interface(interface: &Interface) -> Option<Ipv4Addr> {
    if interface.addresses.is_empty() {
        return None;
    }
    let subnet_address = (interface.addresses.iter())
        .filter(|address| is_global(address.addr()) && !is_host_route(address))
        .map(IpNet::addr)
        .min_by_key(IpAddr::is_ipv6);
    match (subnet_address, interface.mac) {
        (Some(IpAddr::V4(address)), _) => Some(address),
        (_, Some(mac)) => Some(hashed(&mac)),
        (Some(IpAddr::V6(address)), None) => Some(hashed(&address.octets())),
        (None, None) => None,
    }
}

fn is_global(address: IpAddr) -> bool {
    let v4_link_local = matches!(address, IpAddr::V4(address) if address.is_link_local());
    !address.is_loopback() && !v4_link_local && !is_link_local(address)
}

fn is_host_route(address: &IpNet) -> bool {
    address.prefix_len() == address.max_prefix_len()
}

/// FNV-1a, made to look like a unicast address: some routers refuse any other ID.
fn hashed(bytes: &[u8]) -> Ipv4Addr {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let [first, b, c, d] = bytes.iter().fold(0x811c_9dc5, step).to_be_bytes();
    Ipv4Addr::new(1 + first % 126, b, c, d)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(interfaces: &[(u8, &[&str])]) -> Host {
        let interface = |&(mac, addresses): &(u8, &[&str])| Interface {
            loopback: mac == 0,
            mac: Some([2, 0, 0, 0, 0, mac]),
            addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(),
            ..Interface::default()
        };
        Host {
            interfaces: interfaces.iter().map(interface).collect(),
        }
    }

    #[test]
    fn the_first_interfaces_own_address_wins_over_vips_and_bridges() {
        let host = host(&[
            (0, &["127.0.0.1/8", "198.51.100.10/32"]),
            (
                1,
                &[
                    "198.51.100.11/32",
                    "2001:db8::b/64",
                    "192.0.2.11/24",
                    "192.0.2.5/24",
                ],
            ),
            (2, &["172.17.0.1/16"]),
        ]);
        assert_eq!(derive(&host).unwrap(), Ipv4Addr::new(192, 0, 2, 11));
    }

    #[test]
    fn ipv6_only_hosts_get_distinct_unicast_ids_despite_a_common_bridge() {
        let ids: std::collections::BTreeSet<_> = (1..=255)
            .map(|mac| {
                derive(&host(&[
                    (mac, &["2001:db8::b/64"]),
                    (9, &["172.17.0.1/16"]),
                ]))
            })
            .map(Result::unwrap)
            .collect();
        assert_eq!(ids.len(), 255);
        assert!(ids.iter().all(|id| (1..127).contains(&id.octets()[0])));
    }

    #[test]
    fn an_uplink_with_no_subnet_of_its_own_still_wins_over_a_common_bridge() {
        for uplink in ["fe80::b/64", "192.0.2.11/32", "169.254.0.2/30"] {
            let id = |mac| {
                derive(&host(&[
                    (7, &[]),
                    (mac, &[uplink]),
                    (9, &["172.17.0.1/16"]),
                ]))
            };
            assert_ne!(id(1).unwrap(), id(2).unwrap(), "{uplink}");
        }
    }

    #[test]
    fn a_new_temporary_address_leaves_the_id_alone() {
        let before = derive(&host(&[(1, &["2001:db8::b/64"])])).unwrap();
        let after = derive(&host(&[(1, &["2001:db8::1234/64", "2001:db8::b/64"])])).unwrap();
        assert_eq!(before, after);
    }
}

//! Next hops (RFC 4271 §5.1.3, RFC 2545 §3, RFC 8950 §3).

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Afi, Codec, Family};

/// Where to send the traffic for a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NextHop {
    /// An IPv4 address.
    V4(Ipv4Addr),
    /// One or two IPv6 addresses.
    V6 {
        /// The first address. On a link with no global one, peers put `::` or the link-local here.
        global: Ipv6Addr,
        /// The second address, for peers on the same link.
        link_local: Option<Ipv6Addr>,
    },
}

impl NextHop {
    /// The one address to show: the global one, unless that is `::`.
    pub fn address(self) -> IpAddr {
        match self {
            Self::V4(address) => address.into(),
            Self::V6 {
                global,
                link_local: Some(link_local),
            } if global.is_unspecified() => link_local.into(),
            Self::V6 { global, .. } => global.into(),
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        if let Ok(address) = <[u8; 4]>::try_from(bytes) {
            return Some(Self::V4(address.into()));
        }
        let (global, link_local) = match bytes.as_chunks::<16>() {
            (&[global], []) => (global, None),
            (&[global, link_local], []) => (global, Some(link_local.into())),
            _ => return None,
        };
        Some(Self::V6 {
            global: global.into(),
            link_local,
        })
    }

    /// Appends the length, then the addresses.
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::V4(address) => {
                out.push(4);
                out.extend(address.octets());
            }
            Self::V6 { global, link_local } => {
                out.push(if link_local.is_some() { 32 } else { 16 });
                out.extend(global.octets());
                out.extend(link_local.iter().flat_map(Ipv6Addr::octets));
            }
        }
    }

    /// Whether prefixes of `family` may have this kind of next hop.
    pub(super) fn suits(self, family: Family, codec: Codec) -> bool {
        match self {
            Self::V4(_) => family.afi == Afi::IPV4,
            Self::V6 { .. } => family.afi == Afi::IPV6 || codec.extended_next_hop(),
        }
    }

    /// RFC 4271 §6.3. Loopback addresses pass, because speakers on one host use them.
    pub(super) fn is_host(self) -> bool {
        let address = self.address();
        !(address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST)
    }
}

impl From<IpAddr> for NextHop {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::V4(address),
            IpAddr::V6(global) => Self::V6 {
                global,
                link_local: None,
            },
        }
    }
}

impl fmt::Display for NextHop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}

//! The two families that this speaker carries.

use std::ops::{Index, IndexMut};

use bgp_wire::Family;
use ipnet::IpNet;

/// IPv4 or IPv6 unicast. Unlike [`Family`], it is closed, so it can index a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ip {
    V4,
    V6,
}

impl Ip {
    pub(crate) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub(crate) fn of(prefix: IpNet) -> Self {
        match prefix {
            IpNet::V4(_) => Self::V4,
            IpNet::V6(_) => Self::V6,
        }
    }

    pub(crate) fn from_family(family: Family) -> Option<Self> {
        Self::BOTH.into_iter().find(|ip| ip.family() == family)
    }

    pub(crate) fn family(self) -> Family {
        match self {
            Self::V4 => Family::IPV4_UNICAST,
            Self::V6 => Family::IPV6_UNICAST,
        }
    }
}

/// One value for each family.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PerFamily<T>([T; 2]);

impl<T> PerFamily<T> {
    pub(crate) fn from_fn(value: impl FnMut(Ip) -> T) -> Self {
        Self(Ip::BOTH.map(value))
    }
}

/// A set of families.
pub(crate) type Families = PerFamily<bool>;

impl Families {
    pub(crate) fn iter(self) -> impl Iterator<Item = Ip> {
        Ip::BOTH.into_iter().filter(move |&ip| self[ip])
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl<T> Index<Ip> for PerFamily<T> {
    type Output = T;

    fn index(&self, ip: Ip) -> &T {
        &self.0[ip as usize]
    }
}

impl<T> IndexMut<Ip> for PerFamily<T> {
    fn index_mut(&mut self, ip: Ip) -> &mut T {
        &mut self.0[ip as usize]
    }
}

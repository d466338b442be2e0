//! Ranges of addresses.

use std::{
    fmt,
    iter::successors,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }

    /// As Kubernetes writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

/// Consecutive addresses of one family, both ends included. It is never empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    first: IpAddr,
    last: IpAddr,
}

impl Range {
    pub fn new(first: IpAddr, last: IpAddr) -> Option<Self> {
        (first <= last && Family::of(first) == Family::of(last)).then_some(Self { first, last })
    }

    /// Reads a prefix, whose host bits are ignored, or `first-last`, or one address.
    pub fn parse(text: &str) -> Option<Self> {
        let address = |text: &str| Some(text.trim().parse::<IpAddr>().ok()?.to_canonical());
        if let Ok(prefix) = text.trim().parse::<IpNet>() {
            return Self::new(
                prefix.network().to_canonical(),
                prefix.broadcast().to_canonical(),
            );
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Self::new(address(first)?, address(last)?)
    }

    pub fn first(self) -> IpAddr {
        self.first
    }

    pub fn last(self) -> IpAddr {
        self.last
    }

    pub fn family(self) -> Family {
        Family::of(self.first)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    /// How many addresses it has. All of IPv6 counts one short.
    pub fn size(self) -> u128 {
        (bits(self.last) - bits(self.first)).saturating_add(1)
    }

    /// How many of its addresses are IPv4 and end in .0 or .255.
    pub(super) fn buggy(self) -> u128 {
        let below = |end: u128| end.div_ceil(256) + end / 256;
        match self.family() {
            Family::V4 => below(bits(self.last) + 1) - below(bits(self.first)),
            Family::V6 => 0,
        }
    }

    /// The shortest prefix that has `address` and reaches nowhere beyond the range.
    pub(super) fn widest_prefix(self, address: IpAddr) -> IpNet {
        let fits = |it: &IpNet| self.contains(it.network()) && self.contains(it.broadcast());
        let prefixes = successors(Some(IpNet::from(address)), IpNet::supernet);
        prefixes.take_while(fits).last().unwrap_or(address.into())
    }

    /// Both as one, if `next` begins just where this one ends.
    pub(super) fn join(self, next: Self) -> Option<Self> {
        Self::new(self.first, next.last).filter(|_| Self::step(self.last, 1) == Some(next.first))
    }

    pub fn intersection(self, other: Self) -> Option<Self> {
        Self::new(self.first.max(other.first), self.last.min(other.last))
    }

    /// The part that is lower than `address`.
    pub fn below(self, address: IpAddr) -> Option<Self> {
        Self::new(self.first, self.last.min(Self::step(address, -1)?))
    }

    /// The part that is higher than `address`.
    pub fn above(self, address: IpAddr) -> Option<Self> {
        Self::new(self.first.max(Self::step(address, 1)?), self.last)
    }

    /// The address that is `by` further on, if its family has one.
    pub fn step(address: IpAddr, by: i32) -> Option<IpAddr> {
        let bits = bits(address).checked_add_signed(by.into())?;
        Some(match address {
            IpAddr::V4(_) => Ipv4Addr::from_bits(bits.try_into().ok()?).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
        })
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}", self.first),
            false => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

//! Standard (RFC 1997) and large (RFC 8092) communities.

use std::{fmt, str::FromStr};

use crate::ParseError;
use crate::text::{asn, decimal, fields};

/// A standard community, written `64512:100` or by its well-known name, such as `no-export`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Community(pub u32);

impl Community {
    /// The route is about to go: prefer any other (RFC 8326).
    pub const GRACEFUL_SHUTDOWN: Self = Self(0xffff_0000);
    /// Drop traffic to this prefix (RFC 7999).
    pub const BLACKHOLE: Self = Self(0xffff_029a);
    /// Keep the route inside the AS or confederation that receives it.
    pub const NO_EXPORT: Self = Self(0xffff_ff01);
    /// Pass the route to no one.
    pub const NO_ADVERTISE: Self = Self(0xffff_ff02);
    /// Keep the route inside the AS that receives it, even within a confederation.
    pub const NO_EXPORT_SUBCONFED: Self = Self(0xffff_ff03);
    /// Do not pass the route to bilateral peers (RFC 3765).
    pub const NO_PEER: Self = Self(0xffff_ff04);

    /// A community's first name is the one that is printed.
    const NAMES: [(Self, &str); 7] = [
        (Self::GRACEFUL_SHUTDOWN, "graceful-shutdown"),
        (Self::BLACKHOLE, "blackhole"),
        (Self::NO_EXPORT, "no-export"),
        (Self::NO_ADVERTISE, "no-advertise"),
        (Self::NO_EXPORT_SUBCONFED, "no-export-subconfed"),
        (Self::NO_EXPORT_SUBCONFED, "local-as"),
        (Self::NO_PEER, "no-peer"),
    ];

    /// The community `asn:value`.
    pub const fn new(asn: u16, value: u16) -> Self {
        Self((asn as u32) << 16 | value as u32)
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(known, _)| known == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "{}:{}", self.0 >> 16, self.0 & 0xffff),
        }
    }
}

impl FromStr for Community {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "a community: write two numbers up to 65535, like 64512:100, \
                                or a well-known name, like no-export";
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        if let Some((community, _)) = Self::NAMES.iter().find(|(_, known)| *known == name) {
            return Ok(*community);
        }
        fields(text)
            .and_then(|[asn, value]| Some(Self::new(decimal(asn)?, decimal(value)?)))
            .ok_or_else(|| ParseError::new(text, EXPECTED))
    }
}

/// A large community, written `4200000000:1:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LargeCommunity {
    /// The AS that defines what the other two fields mean.
    pub global: u32,
    /// Local Data Part 1.
    pub local1: u32,
    /// Local Data Part 2.
    pub local2: u32,
}

impl LargeCommunity {
    /// The community `global:local1:local2`.
    pub const fn new(global: u32, local1: u32, local2: u32) -> Self {
        Self {
            global,
            local1,
            local2,
        }
    }

    pub(crate) fn from_bytes(bytes: [u8; 12]) -> Self {
        let words = bytes.as_chunks().0;
        let [global, local1, local2] = [0, 1, 2].map(|index| u32::from_be_bytes(words[index]));
        Self::new(global, local1, local2)
    }
}

impl fmt::Display for LargeCommunity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.global, self.local1, self.local2)
    }
}

impl FromStr for LargeCommunity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str =
            "a large community: write three numbers up to 4294967295, like 64512:1:2";
        fields(text)
            .and_then(|[a, b, c]| Some(Self::new(asn(a)?, decimal(b)?, decimal(c)?)))
            .ok_or_else(|| ParseError::new(text, EXPECTED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communities_read_as_people_write_them() {
        assert_eq!(" 64512 : 100 ".parse(), Ok(Community(0xfc00_0064)));
        assert_eq!("NO_EXPORT".parse(), Ok(Community::NO_EXPORT));
        assert_eq!("local-AS".parse(), Ok(Community::NO_EXPORT_SUBCONFED));
        assert_eq!(Community::new(65535, 0).to_string(), "graceful-shutdown");
        for text in ["4200000000:0:7", "64086.59904:0:7"] {
            assert_eq!(text.parse(), Ok(LargeCommunity::new(4_200_000_000, 0, 7)));
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "1", "1:", "65536:1", "1:2:3", "+1:2", "noexport"] {
            assert!(text.parse::<Community>().is_err(), "{text}");
        }
        for text in ["1:2", "1:2:3:4", "1:2:4294967296", "1.65536:2:3", "1:2.3:4"] {
            assert!(text.parse::<LargeCommunity>().is_err(), "{text}");
        }
    }
}

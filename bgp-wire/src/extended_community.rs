//! Extended communities (RFC 4360, RFC 5668).

use std::{fmt, net::Ipv4Addr, str::FromStr};

use crate::ParseError;
use crate::as_path::two_byte_asn;
use crate::text::{asn, decimal, fields};

/// An extended community, as its eight bytes.
///
/// | Text | Meaning |
/// |---|---|
/// | `rt:64512:100`, `rt:192.0.2.1:100`, `rt:4200000000:100` | route target |
/// | `rt:64512L:100` | the 4-byte-AS form, for an AS that would fit in two |
/// | `soo:64512:100`, and the same forms | site of origin |
/// | `bandwidth:64512:125000` | link bandwidth in bytes per second |
/// | `bandwidth-non-transitive:64512:125000` | the same, kept within the AS that receives it |
/// | `0x4300000000000001` | any other |
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExtendedCommunity(pub [u8; 8]);

const TWO_BYTE_AS: u8 = 0x00;
const IPV4_ADDRESS: u8 = 0x01;
const FOUR_BYTE_AS: u8 = 0x02;
const NON_TRANSITIVE: u8 = 0x40;

const ROUTE_TARGET: u8 = 0x02;
const SITE_OF_ORIGIN: u8 = 0x03;
const LINK_BANDWIDTH: u8 = 0x04;

impl ExtendedCommunity {
    /// The transitive link bandwidth community, by which routers weigh equal-cost paths.
    ///
    /// It has room for two bytes of AS number, so a larger `asn` becomes [`AS_TRANS`](crate::AS_TRANS).
    pub fn link_bandwidth(asn: u32, bytes_per_second: f32) -> Self {
        let [a, b] = two_byte_asn(asn).to_be_bytes();
        let [c, d, e, f] = bytes_per_second.to_be_bytes();
        Self([TWO_BYTE_AS, LINK_BANDWIDTH, a, b, c, d, e, f])
    }

    /// The same community, marked not to be passed on to another AS.
    #[must_use]
    pub const fn non_transitive(mut self) -> Self {
        self.0[0] |= NON_TRANSITIVE;
        self
    }

    /// Bytes per second, if this is a link bandwidth, transitive or not, with a sane value.
    pub fn bandwidth(self) -> Option<f32> {
        let [
            TWO_BYTE_AS | NON_TRANSITIVE,
            LINK_BANDWIDTH,
            _,
            _,
            value @ ..,
        ] = self.0
        else {
            return None;
        };
        Some(f32::from_be_bytes(value))
            .filter(|value| value.is_finite() && value.is_sign_positive())
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(hex) = text.strip_prefix("0x") {
            let whole = hex.len() == 16 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
            let value = u64::from_str_radix(hex, 16).ok().filter(|_| whole)?;
            return Some(Self(value.to_be_bytes()));
        }
        let [name, global, local] = fields(text)?;
        let bandwidth = || {
            let community = Self::link_bandwidth(asn(global)?, local.parse().ok()?);
            community.bandwidth().map(|_| community)
        };
        match name {
            "rt" | "target" => Self::parse_administered(ROUTE_TARGET, global, local),
            "soo" | "ro" | "origin" => Self::parse_administered(SITE_OF_ORIGIN, global, local),
            "bandwidth" => bandwidth(),
            "bandwidth-non-transitive" => bandwidth().map(Self::non_transitive),
            _ => None,
        }
    }

    fn parse_administered(subtype: u8, global: &str, local: &str) -> Option<Self> {
        if let Some(asn) = decimal::<u16>(global) {
            let [a, b] = asn.to_be_bytes();
            let [c, d, e, f] = decimal::<u32>(local)?.to_be_bytes();
            return Some(Self([TWO_BYTE_AS, subtype, a, b, c, d, e, f]));
        }
        let (kind, [a, b, c, d]) = match global.parse::<Ipv4Addr>() {
            Ok(address) => (IPV4_ADDRESS, address.octets()),
            Err(_) => {
                let asn = asn(global.strip_suffix('l').unwrap_or(global))?;
                (FOUR_BYTE_AS, asn.to_be_bytes())
            }
        };
        let [e, f] = decimal::<u16>(local)?.to_be_bytes();
        Some(Self([kind, subtype, a, b, c, d, e, f]))
    }
}

impl fmt::Display for ExtendedCommunity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kind, subtype, a, b, c, d, e, f] = self.0;
        let short_asn = u16::from_be_bytes([a, b]);
        if let Some(bandwidth) = self.bandwidth() {
            let suffix = if kind == NON_TRANSITIVE {
                "-non-transitive"
            } else {
                ""
            };
            return write!(out, "bandwidth{suffix}:{short_asn}:{bandwidth}");
        }
        let name = match (kind, subtype) {
            (..=FOUR_BYTE_AS, ROUTE_TARGET) => "rt",
            (..=FOUR_BYTE_AS, SITE_OF_ORIGIN) => "soo",
            _ => return write!(out, "{:#018x}", u64::from_be_bytes(self.0)),
        };
        let global = u32::from_be_bytes([a, b, c, d]);
        let local = u16::from_be_bytes([e, f]);
        match kind {
            TWO_BYTE_AS => write!(
                out,
                "{name}:{short_asn}:{}",
                u32::from_be_bytes([c, d, e, f])
            ),
            IPV4_ADDRESS => write!(out, "{name}:{}:{local}", Ipv4Addr::from(global)),
            _ if short_asn == 0 => write!(out, "{name}:{global}L:{local}"),
            _ => write!(out, "{name}:{global}:{local}"),
        }
    }
}

impl FromStr for ExtendedCommunity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "an extended community: write rt:64512:100, soo:192.0.2.1:100 \
            (after an address or a 4-byte AS the last number goes up to 65535), \
            bandwidth:64512:125000, or 0x and 16 hex digits";
        Self::parse(&text.trim().to_ascii_lowercase())
            .ok_or_else(|| ParseError::new(text, EXPECTED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_bytes() {
        for (text, bytes) in [
            ("rt:64512:100000", 0x0002_fc00_0001_86a0_u64),
            ("rt:192.0.2.1:100", 0x0102_c000_0201_0064),
            ("soo:4200000000:100", 0x0203_fa56_ea00_0064),
            ("soo:64512L:100", 0x0203_0000_fc00_0064),
            ("bandwidth:65000:125000", 0x0004_fde8_47f4_2400),
            (
                "bandwidth-non-transitive:65000:125000",
                0x4004_fde8_47f4_2400,
            ),
            ("0x4300000000000001", 0x4300_0000_0000_0001),
        ] {
            let community = ExtendedCommunity(bytes.to_be_bytes());
            assert_eq!(community.to_string(), text);
            assert_eq!(text.to_uppercase().parse(), Ok(community));
        }
    }

    #[test]
    fn an_as_may_be_in_asdot() {
        for (dotted, plain) in [
            ("rt:1.10:100", "rt:65546:100"),
            ("bandwidth:0.10:8", "bandwidth:10:8"),
        ] {
            let expected: ExtendedCommunity = plain.parse().unwrap();
            assert_eq!(dotted.parse(), Ok(expected));
        }
    }

    #[test]
    fn values_that_do_not_fit_are_refused() {
        for text in [
            "rt:4200000000:65536",
            "rt:1",
            "xx:1:1",
            "0x1",
            "bandwidth:1:nan",
            "bandwidth:1:-1",
        ] {
            assert!(text.parse::<ExtendedCommunity>().is_err(), "{text}");
        }
    }

    #[test]
    fn link_bandwidth_of_a_large_as_names_as_trans() {
        let community = ExtendedCommunity::link_bandwidth(4_200_000_000, 1e6);
        assert_eq!(community.to_string(), "bandwidth:23456:1000000");
    }
}

//! The flags, code, length and value that every attribute has (RFC 4271 §4.3).

use std::fmt;

/// An attribute whose value is not interpreted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawAttribute<V = Vec<u8>> {
    /// Optional (0x80), Transitive (0x40) and Partial (0x20). Extended Length is left to the codec.
    pub flags: u8,
    /// Which attribute this is.
    pub code: AttributeCode,
    /// Its value.
    pub value: V,
}

pub(crate) const OPTIONAL: u8 = 0x80;
pub(super) const TRANSITIVE: u8 = 0x40;
const PARTIAL: u8 = 0x20;
pub(crate) const EXTENDED_LENGTH: u8 = 0x10;
pub(super) const MEANINGFUL_FLAGS: u8 = OPTIONAL | TRANSITIVE | PARTIAL;

impl<'a> RawAttribute<&'a [u8]> {
    /// Splits the first attribute off `bytes`, unless it is cut short.
    #[inline]
    pub(super) fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (flags, code, length, rest) = match *bytes {
            [flags, code, length, ref rest @ ..] if flags & EXTENDED_LENGTH == 0 => {
                (flags, code, length.into(), rest)
            }
            [flags, code, high, low, ref rest @ ..] => {
                (flags, code, u16::from_be_bytes([high, low]), rest)
            }
            _ => return None,
        };
        let (value, rest) = rest.split_at_checked(length.into())?;
        Some((
            Self {
                flags: flags & MEANINGFUL_FLAGS,
                code: AttributeCode(code),
                value,
            },
            rest,
        ))
    }
}

/// An attribute's type code. It prints as the RFCs name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttributeCode(pub u8);

impl AttributeCode {
    pub(super) fn carries_prefixes(self) -> bool {
        matches!(self, Self::MP_REACH_NLRI | Self::MP_UNREACH_NLRI)
    }
}

impl fmt::Display for AttributeCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "attribute {}", self.0),
        }
    }
}

macro_rules! attribute_codes {
    ($($name:ident = $code:literal, $flags:expr, $source:literal;)*) => {
        impl AttributeCode {
            $(
                #[doc = concat!("Attribute ", $code, " (", $source, ").")]
                pub const $name: Self = Self($code);
            )*

            /// The Optional and Transitive bits that the attribute must have, if it is known.
            #[inline]
            pub(super) fn required_flags(self) -> Option<u8> {
                match self {
                    $(Self::$name => Some($flags),)*
                    _ => None,
                }
            }

            fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

attribute_codes! {
    ORIGIN = 1, TRANSITIVE, "RFC 4271";
    AS_PATH = 2, TRANSITIVE, "RFC 4271";
    NEXT_HOP = 3, TRANSITIVE, "RFC 4271";
    MULTI_EXIT_DISC = 4, OPTIONAL, "RFC 4271";
    LOCAL_PREF = 5, TRANSITIVE, "RFC 4271";
    ATOMIC_AGGREGATE = 6, TRANSITIVE, "RFC 4271";
    AGGREGATOR = 7, OPTIONAL | TRANSITIVE, "RFC 4271";
    COMMUNITIES = 8, OPTIONAL | TRANSITIVE, "RFC 1997";
    ORIGINATOR_ID = 9, OPTIONAL, "RFC 4456";
    CLUSTER_LIST = 10, OPTIONAL, "RFC 4456";
    MP_REACH_NLRI = 14, OPTIONAL, "RFC 4760";
    MP_UNREACH_NLRI = 15, OPTIONAL, "RFC 4760";
    EXTENDED_COMMUNITIES = 16, OPTIONAL | TRANSITIVE, "RFC 4360";
    AS4_PATH = 17, OPTIONAL | TRANSITIVE, "RFC 6793";
    AS4_AGGREGATOR = 18, OPTIONAL | TRANSITIVE, "RFC 6793";
    IPV6_EXTENDED_COMMUNITIES = 25, OPTIONAL | TRANSITIVE, "RFC 5701";
    LARGE_COMMUNITIES = 32, OPTIONAL | TRANSITIVE, "RFC 8092";
}

/// A set of attribute codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CodeSet([u64; 4]);

impl CodeSet {
    /// Returns whether `code` is new.
    #[inline]
    pub(super) fn insert(&mut self, code: AttributeCode) -> bool {
        let (word, bit) = (&mut self.0[usize::from(code.0 / 64)], 1 << (code.0 % 64));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }
}

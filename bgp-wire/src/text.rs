//! What the `FromStr` implementations share.

use std::str::FromStr;

/// Text that does not spell the value that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        const MAX_QUOTED_CHARS: usize = 80;
        let text = text.chars().take(MAX_QUOTED_CHARS).collect();
        Self { text, expected }
    }
}

/// Splits `a:b:c` into exactly `N` trimmed fields.
pub(crate) fn fields<const N: usize>(text: &str) -> Option<[&str; N]> {
    let fields: Vec<_> = text.splitn(N + 1, ':').map(str::trim).collect();
    fields.try_into().ok()
}

/// Parses digits only, where `str::parse` would also take a sign.
pub(crate) fn decimal<T: FromStr>(text: &str) -> Option<T> {
    let digits_only = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| digits_only)
}

/// Parses an AS number in asplain or asdot (RFC 5396).
pub(crate) fn asn(text: &str) -> Option<u32> {
    let Some((high, low)) = text.split_once('.') else {
        return decimal(text);
    };
    let half = |text| decimal::<u16>(text).map(u32::from);
    Some(half(high)? << 16 | half(low)?)
}

#[cfg(feature = "serde")]
mod as_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use crate::{Community, ExtendedCommunity, Family, LargeCommunity, Origin};

    macro_rules! serde_as_text {
        ($($type:ty),+) => {$(
            impl Serialize for $type {
                fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    serializer.collect_str(self)
                }
            }

            impl<'de> Deserialize<'de> for $type {
                fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
                }
            }
        )+};
    }

    serde_as_text!(Community, ExtendedCommunity, Family, LargeCommunity, Origin);
}

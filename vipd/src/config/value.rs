//! The values that config keys take.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use bgp_core::{PrefixRange, SpeakerConfig};
use ipnet::IpNet;
use toml::de::DeValue;

use crate::{
    attributes::AnyCommunity,
    name::{Interface, Name},
    prefix,
    text::quoted,
};

/// A type that a key can hold. The error says what is wrong with the value.
pub trait FromValue: Sized {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String>;
}

/// A string without the spaces around it. `expected` describes the value for an error.
pub fn text<'a>(value: &'a DeValue<'_>, expected: &str) -> Result<&'a str, String> {
    let text = value.as_str().map(str::trim);
    text.ok_or_else(|| format!("expected {expected}, found {}", value.type_str()))
}

/// A string that `T` parses.
pub fn parsed<T: std::str::FromStr>(value: &DeValue<'_>, expected: &str) -> Result<T, String> {
    let text = text(value, expected)?;
    text.parse()
        .map_err(|_| format!("expected {expected}, found {}", quoted(text)))
}

/// One of a few words, in any letter case.
pub fn word<T: Copy>(value: &DeValue<'_>, words: &[(&str, T)]) -> Result<T, String> {
    let names: Vec<_> = words.iter().map(|(name, _)| quoted(name)).collect();
    let expected = format!("one of {}", names.join(", "));
    let text = text(value, &expected)?;
    let spelling = text.replace(['_', ' '], "-");
    let found = (words.iter()).find(|(name, _)| name.eq_ignore_ascii_case(&spelling));
    found
        .map(|&(_, meaning)| meaning)
        .ok_or_else(|| format!("expected {expected}, found {}", quoted(text)))
}

impl FromValue for String {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        text(value, "text in quotes").map(str::to_owned)
    }
}

/// Text whose spaces matter, such as a command's argument.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Verbatim(pub String);

impl FromValue for Verbatim {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        text(value, "text in quotes")?;
        Ok(Self(value.as_str().unwrap_or_default().to_owned()))
    }
}

impl FromValue for bool {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let flag = value.as_bool();
        flag.ok_or_else(|| format!("expected true or false, found {}", value.type_str()))
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl FromValue for $integer {
            fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
                let Some(number) = value.as_integer() else {
                    return Err(format!("expected a whole number without quotes, found {}", value.type_str()));
                };
                Self::from_str_radix(number.as_str(), number.radix())
                    .map_err(|_| format!("{number} is not between 0 and {}", Self::MAX))
            }
        }
    )*};
}
from_integer!(u8, u16, u32, u64, usize);

impl FromValue for Duration {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let expected = "a duration such as \"500ms\" or \"9s\"";
        let text = text(value, expected)?;
        // humantime reads "5M" as months, which nobody means here.
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(duration) if duration <= Self::from_secs(365 * 86_400) => Ok(duration),
            Ok(_) => Err(format!("{} is more than a year", quoted(text))),
            Err(_) => Err(format!("expected {expected}, found {}", quoted(text))),
        }
    }
}

impl FromValue for IpAddr {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        parsed(value, "an IP address").map(|address: Self| address.to_canonical())
    }
}

impl FromValue for Ipv4Addr {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        parsed(value, "an IPv4 address")
    }
}

impl FromValue for SocketAddr {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let expected = "an address and a port, such as \"192.0.2.1:179\" or \"[::]:179\"";
        parsed(value, expected)
    }
}

impl FromValue for IpNet {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        prefix::parse(text(value, "an address or a prefix")?)
    }
}

impl FromValue for Name {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        text(value, "a name")?.parse()
    }
}

impl FromValue for Interface {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        text(value, "an interface's name")?.parse()
    }
}

impl FromValue for AnyCommunity {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        text(value, "a community in quotes")?.parse()
    }
}

impl FromValue for PrefixRange {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let text = text(value, "a prefix")?;
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(IpNet::from(address).into()),
            Err(_) => text.parse().map_err(|error| format!("{error}")),
        }
    }
}

/// An AS number that may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Asn(pub u32);

impl FromValue for Asn {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let asn = u32::from_value(value)?;
        let checked = SpeakerConfig::new(asn).validate();
        checked.map(|()| Self(asn)).map_err(|e| e.to_string())
    }
}

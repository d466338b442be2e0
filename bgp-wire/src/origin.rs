//! The ORIGIN attribute (RFC 4271 §5.1.1).

use std::{fmt, str::FromStr};

use crate::ParseError;

/// Where a route came from. Ordered as route selection prefers it: the lowest wins.
///
/// Unlike other code points this set is closed: any other value is malformed (RFC 7606 §7.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// From inside the originating AS.
    #[default]
    Igp = 0,
    /// From the historic EGP protocol.
    Egp = 1,
    /// Learned some other way, such as by redistribution.
    Incomplete = 2,
}

impl Origin {
    const ALL: [Self; 3] = [Self::Igp, Self::Egp, Self::Incomplete];

    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        Self::ALL.get(usize::from(byte)).copied()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Igp => "igp",
            Self::Egp => "egp",
            Self::Incomplete => "incomplete",
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Origin {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::ALL
            .into_iter()
            .find(|origin| origin.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| ParseError::new(text, "an origin: write igp, egp or incomplete"))
    }
}

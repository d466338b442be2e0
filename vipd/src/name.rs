//! Names that were checked once, where they came in.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use crate::text::quoted;

/// What a VIP, a peer, a probe or an owner is called. It is safe in logs, labels and rules.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/@".contains(c);
        if !(1..=128).contains(&text.len()) || !text.chars().all(is_allowed) {
            let rule = "use 1 to 128 ASCII letters, digits and \"-_.:/@\"";
            return Err(format!("{} is not a name: {rule}", quoted(text)));
        }
        Ok(Self(text.into()))
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a network interface.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interface(String);

impl Interface {
    pub fn loopback() -> Self {
        Self("lo".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Interface {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The kernel's own rules (`dev_valid_name`), which also make it safe in a /proc path.
        let is_allowed = |c: char| c.is_ascii_graphic() && !"/:%".contains(c);
        let is_valid = (1..16).contains(&text.len())
            && text.chars().all(is_allowed)
            && !matches!(text, "." | "..");
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| format!("{} is not an interface's name", quoted(text)))
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

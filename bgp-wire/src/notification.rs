//! The NOTIFICATION message (RFC 4271 §4.5).

use std::fmt::{self, Write};

use crate::{ErrorCode, Family};

/// The last message on a connection, which says why it is closed.
///
/// It prints in an operator's words, and safely: control characters in a peer's text are escaped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notification {
    code: ErrorCode,
    data: Vec<u8>,
}

impl Notification {
    /// A notification with no data.
    pub const fn new(code: ErrorCode) -> Self {
        Self {
            code,
            data: Vec::new(),
        }
    }

    /// A notification whose data, such as the offending field, is laid out as `code` demands.
    pub fn with_data(code: ErrorCode, data: impl Into<Vec<u8>>) -> Self {
        Self {
            code,
            data: data.into(),
        }
    }

    /// An administrative shutdown or reset with words for the peer's operator (RFC 9003).
    ///
    /// The text is cut to 255 bytes. Other codes cannot carry any, and leave it out.
    pub fn with_text(code: ErrorCode, text: &str) -> Self {
        if text.is_empty() || !carries_text(code) {
            return Self::new(code);
        }
        let length = text.floor_char_boundary(u8::MAX.into());
        Self::with_data(code, [&[length as u8], &text.as_bytes()[..length]].concat())
    }

    /// The Cease for a peer that sent more than `limit` prefixes (RFC 4486 §4).
    pub fn maximum_prefixes(family: Family, limit: u32) -> Self {
        let data = [&family.to_bytes()[..], &limit.to_be_bytes()];
        Self::with_data(ErrorCode::MAXIMUM_PREFIXES, data.concat())
    }

    /// Wraps this in a Hard Reset, which tells a graceful-restart helper to drop the routes
    /// (RFC 8538 §3). One that is a Hard Reset already stays as it is.
    #[must_use]
    pub fn into_hard_reset(self) -> Self {
        if self.is_hard_reset() {
            return self;
        }
        let data = [&[self.code.code, self.code.subcode], self.data()].concat();
        Self::with_data(ErrorCode::HARD_RESET, data)
    }

    /// The error code and subcode, as on the wire.
    pub const fn code(&self) -> ErrorCode {
        self.code
    }

    /// The data field, as on the wire.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Whether this is a Hard Reset.
    pub fn is_hard_reset(&self) -> bool {
        self.code == ErrorCode::HARD_RESET
    }

    /// The code inside a Hard Reset, and otherwise the same as [`code`](Self::code).
    pub fn reason(&self) -> ErrorCode {
        self.unwrapped().0
    }

    /// The shutdown text, also from inside a Hard Reset. Control characters are not escaped here.
    pub fn text(&self) -> Option<&str> {
        let (code, data) = self.unwrapped();
        let (&length, text) = data.split_first().filter(|_| carries_text(code))?;
        // RFC 9003 §4: text that is not UTF-8 is not interpreted.
        let text = str::from_utf8(text.get(..length.into())?).ok()?;
        Some(text).filter(|text| !text.is_empty())
    }

    fn unwrapped(&self) -> (ErrorCode, &[u8]) {
        match (self.code, self.data()) {
            (ErrorCode::HARD_RESET, [code, subcode, data @ ..]) => {
                (ErrorCode::new(*code, *subcode), data)
            }
            plain => plain,
        }
    }
}

impl From<ErrorCode> for Notification {
    fn from(code: ErrorCode) -> Self {
        Self::new(code)
    }
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, data) = self.unwrapped();
        if code != self.code {
            f.write_str("hard reset: ")?;
        }
        write!(f, "{code}")?;
        match self.text() {
            Some(text) => write_quoted(f, text),
            None => write_data(f, code, data),
        }
    }
}

fn carries_text(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::ADMINISTRATIVE_SHUTDOWN | ErrorCode::ADMINISTRATIVE_RESET
    )
}

/// RFC 9003 §6: the text ends up in logs and terminals, and must not be able to forge either.
fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str(": \"")?;
    for character in text.chars() {
        match character {
            '\'' => f.write_char(character)?,
            _ => write!(f, "{}", character.escape_debug())?,
        }
    }
    f.write_char('"')
}

fn write_data(f: &mut fmt::Formatter<'_>, code: ErrorCode, data: &[u8]) -> fmt::Result {
    const MAX_SHOWN: usize = 32;
    match (code, data) {
        (_, []) => Ok(()),
        (_, [0]) if carries_text(code) => Ok(()),
        (ErrorCode::BAD_PEER_AS, &[a, b]) => write!(f, ": AS {}", u16::from_be_bytes([a, b])),
        (ErrorCode::BAD_PEER_AS, &[a, b, c, d]) => {
            write!(f, ": AS {}", u32::from_be_bytes([a, b, c, d]))
        }
        (ErrorCode::MAXIMUM_PREFIXES, &[afi_high, afi_low, safi, a, b, c, d]) => {
            let family = Family::from_bytes([afi_high, afi_low, safi]);
            write!(
                f,
                ": at most {} for {family}",
                u32::from_be_bytes([a, b, c, d])
            )
        }
        _ => {
            f.write_str(": data ")?;
            data.iter()
                .take(MAX_SHOWN)
                .try_for_each(|byte| write!(f, "{byte:02x}"))?;
            f.write_str(if data.len() > MAX_SHOWN { "..." } else { "" })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHUTDOWN: ErrorCode = ErrorCode::ADMINISTRATIVE_SHUTDOWN;

    #[test]
    fn a_peers_text_cannot_forge_a_log_line() {
        let notification = Notification::with_text(SHUTDOWN, "it's\n\x1b[2J\u{202e}\"café");
        let expected = r#"administrative shutdown (6/2): "it's\n\u{1b}[2J\u{202e}\"café""#;
        assert_eq!(notification.to_string(), expected);
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let notification = Notification::with_text(SHUTDOWN, &"é".repeat(200));
        assert_eq!(notification.text(), Some(&*"é".repeat(127)));
    }

    #[test]
    fn malformed_text_is_shown_as_hex() {
        for (data, hex) in [([2, 0xc3, 0x28], "02c328"), ([3, b'h', b'i'], "036869")] {
            let shown = Notification::with_data(SHUTDOWN, data).to_string();
            assert_eq!(shown, format!("administrative shutdown (6/2): data {hex}"));
        }
    }

    #[test]
    fn hard_reset_wraps_once_and_keeps_its_reason() {
        let hard = Notification::with_text(SHUTDOWN, "bye")
            .into_hard_reset()
            .into_hard_reset();
        assert_eq!(hard.data(), b"\x06\x02\x03bye");
        assert_eq!(hard.reason(), SHUTDOWN);
        assert_eq!(
            hard.to_string(),
            "hard reset: administrative shutdown (6/2): \"bye\""
        );
    }

    #[test]
    fn data_and_unknown_codes_are_put_in_words() {
        let limit = Notification::maximum_prefixes(Family::IPV6_UNICAST, 10);
        assert_eq!(
            limit.to_string(),
            "prefix limit reached (6/1): at most 10 for ipv6-unicast"
        );
        assert_eq!(ErrorCode::new(6, 99).to_string(), "session closed (6/99)");
        assert_eq!(ErrorCode::new(99, 1).to_string(), "unknown error (99/1)");
    }
}

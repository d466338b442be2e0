//! Text that came from users or peers, on its way to people.

use std::{borrow::Cow, error::Error, fmt::Write};

/// A file's text: UTF-8, or UTF-16 with a byte order mark. The mark is dropped.
pub fn decode(mut bytes: Vec<u8>) -> Result<String, String> {
    let from_utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| "it is not valid UTF-16 text".to_owned())
    };
    match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => return from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => return from_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
        _ => {}
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line} is not UTF-8 text: save the file as UTF-8")
    })
}

/// Escapes whatever a terminal or a log reader would obey instead of show.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The second group reorders or hides the text around it.
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// Quotes a value for an error message, cut to a length that can be read.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("\"{}...\"", printable(&text[..end])),
        None => format!("\"{}\"", printable(text)),
    }
}

/// The candidate that `word` was probably meant to be.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).collect();
    let word = word.trim().to_lowercase().replace(['_', ' '], "-");
    let likeness = |candidate: &str| {
        let is_part = word.len() > 2 && (candidate.contains(&word) || word.contains(candidate));
        let edits = strsim::normalized_damerau_levenshtein(&word, candidate);
        if is_part { 0.6 + 0.4 * edits } else { edits }
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// An error and its causes, on one line.
pub fn with_causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            let _ = write!(line, ": {cause}");
        }
    }
    line
}

/// "1 route", "2 routes".
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_become_text() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), r"a\u{1b}[2J\nb\u{202e}");
        assert_eq!(printable("größe"), "größe");
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        let keys = ["address", "asn", "hold-time", "local-asn", "password-file"];
        for (typed, meant) in [
            ("adress", Some("address")),
            ("Hold_Time", Some("hold-time")),
            ("holdtime", Some("hold-time")),
            ("password", Some("password-file")),
            ("as", Some("asn")),
            ("local-as", Some("local-asn")),
            ("colour", None),
        ] {
            assert_eq!(closest(typed, keys), meant, "{typed}");
        }
    }
}

//! Tells text that may hold a password from text that is safe to copy. In doubt it is not copied.

use std::net::{IpAddr, SocketAddr};

pub(super) const HTTP_ADVICE: &str = "became a TCP connect, since the request may hold a password \
     or a token; write an http probe by hand, with a token-file or headers";

const TELLING_WORDS: &[&str] = &[
    "auth", "bearer", "cookie", "cred", "key", "login", "pass", "pwd", "secret", "token",
];

/// Options that common clients take a password or a login with.
const TELLING_FLAGS: &[&str] = &["-a", "-A", "-p", "-P", "-u", "-U", "-w", "--user"];

pub(super) fn is_mentioned(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    TELLING_WORDS.iter().any(|word| text.contains(word))
}

pub(super) fn in_header(name: &str, value: &str) -> bool {
    let harmless = ["accept", "connection", "content-type", "host", "user-agent"];
    !harmless.contains(&name.to_ascii_lowercase().as_str()) || value.contains('@')
}

/// A path with its query.
pub(super) fn in_url_path(path: &str) -> bool {
    let (path, query) = path.split_once(['?', ';', '#']).unwrap_or((path, ""));
    let is_harmless = |pair: &str| match pair.split_once('=') {
        Some((key, value)) => {
            let is_switch = matches!(value, "" | "0" | "1" | "true" | "false");
            is_switch || (matches!(key, "exclude" | "format" | "service") && is_word(value))
        }
        None => is_word(pair),
    };
    path.contains('@') || path.split('/').any(is_like_token) || !query.split('&').all(is_harmless)
}

/// The arguments of a program that import does not know. One may be a line for a shell.
pub(super) fn in_arguments(arguments: &[String]) -> bool {
    let is_separator = |c: char| c.is_whitespace() || "|;<>()`'\"".contains(c);
    let words = arguments.iter().flat_map(|text| text.split(is_separator));
    let mut previous = "";
    words.filter(|word| !word.is_empty()).any(|word| {
        let before = std::mem::replace(&mut previous, word);
        let is_announced =
            TELLING_FLAGS.contains(&before) || (is_mentioned(before) && !before.starts_with('/'));
        let is_port = before == "-p" && word.parse::<u16>().is_ok();
        (is_announced && !is_port && !word.starts_with('/')) || !is_harmless(word)
    })
}

fn is_harmless(word: &str) -> bool {
    if let Some((_, rest)) = word.split_once("://") {
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        return !authority.contains('@') && !in_url_path(path);
    }
    if let Some((key, value)) = word.split_once('=') {
        let is_plain = !value.contains('=') && is_harmless(value);
        return is_word(key) && is_plain && (!is_mentioned(key) || value.starts_with('/'));
    }
    if let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.starts_with('-')) {
        let has_value = letters.len() > 1 && TELLING_FLAGS.iter().any(|f| word.starts_with(f));
        return !has_value && letters.len() <= 5;
    }
    let host = match word.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => word,
    };
    let is_dotted_name = host.contains('.') && is_word(&host.replace(char::is_numeric, ""));
    // A colon after a key's path starts its passphrase.
    (word.starts_with('/') && !word.contains(':') && !in_url_path(word))
        || word.parse::<IpAddr>().is_ok()
        || word.parse::<SocketAddr>().is_ok()
        || word.parse::<u16>().is_ok()
        || matches!(word, "&&" | "&1" | "&2" | "[" | "]" | "!" | "$" | "$?")
        || ((is_word(host) || is_dotted_name) && !is_like_token(host))
}

/// Lower-case letters, and what joins them.
fn is_word(text: &str) -> bool {
    (text.chars()).all(|c| c.is_ascii_lowercase() || "-_.".contains(c))
}

fn is_like_token(text: &str) -> bool {
    let is_random = |run: &str| run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit());
    let is_uuid = text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_uuid || text.split(['-', '_', '.']).any(is_random)
}

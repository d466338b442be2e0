//! A probe's table, as in `[[vip.probe]]`.

mod address;
mod web;

use std::{net::IpAddr, path::Path, time::Duration};

use toml::de::DeValue;

use self::address::{is_dns_name, target};
use super::{
    table::{ConfigError, Table},
    value::{self, FromValue, Verbatim},
};
use crate::{
    probe::{
        Probe,
        kind::{
            Check, Exchange,
            command::Command,
            dns::Dns,
            file::{File, Want},
            tcp::Tcp,
            udp::Udp,
        },
        spec::Timing,
    },
    text::quoted,
};

/// Every key of a probe's table.
#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "http", "tcp", "udp", "dns", "grpc", "command", "file", "link", "push",
    "interval", "timeout", "rise", "fall",
    "absent", "ca-file", "cert-file", "expect", "expect-hex", "expect-reply", "headers", "hold",
    "key-file", "method", "query", "send", "send-hex", "server-name", "service", "status", "tls",
    "token-file", "type", "verify",
];

const TIMING_KEYS: &[&str] = &["timeout", "rise", "fall"];
const EXCHANGE_KEYS: &[&str] = &["send", "send-hex", "expect", "expect-hex"];

/// The most bytes to send or to expect.
const MAX_PAYLOAD: usize = 16 * 1024;

struct Kind {
    key: &'static str,
    options: &'static [&'static [&'static str]],
    read: fn(&Table<'_>, Subject) -> Result<Check, ConfigError>,
}

#[rustfmt::skip]
const KINDS: &[Kind] = &[
    Kind { key: "http", read: web::http, options: &[&["interval", "hold", "method", "status", "expect"], web::KEYS, web::TLS_KEYS] },
    Kind { key: "tcp", read: tcp, options: &[&["interval", "hold"], EXCHANGE_KEYS] },
    Kind { key: "udp", read: udp, options: &[&["interval", "expect-reply"], EXCHANGE_KEYS] },
    Kind { key: "dns", read: dns, options: &[&["interval", "query", "type", "expect"]] },
    Kind { key: "grpc", read: web::grpc, options: &[&["interval", "hold", "service", "tls"], web::KEYS, web::TLS_KEYS] },
    Kind { key: "command", read: command, options: &[&["interval"]] },
    Kind { key: "file", read: file, options: &[&["interval", "absent", "expect"]] },
    Kind { key: "link", read: |table, _| table.required("link").map(Check::Link), options: &[&["interval"]] },
    Kind { key: "push", read: |table, _| table.required("push").map(Check::Push), options: &[] },
];

/// What a probe is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Vip,
    Backends,
}

/// Reads a VIP's probe. The caller refuses unknown keys, since it has keys of its own.
pub fn read(table: &Table<'_>) -> Result<Probe, ConfigError> {
    read_for(table, Subject::Vip)
}

/// Reads a probe for [`Probe::aimed_at`]. Its host may be `backend`, and it needs no port.
pub fn read_for_backends(table: &Table<'_>) -> Result<Probe, ConfigError> {
    read_for(table, Subject::Backends)
}

fn read_for(table: &Table<'_>, subject: Subject) -> Result<Probe, ConfigError> {
    let kind = kind(table)?;
    let is_own = |key: &&str| {
        let is_option = kind.options.iter().any(|options| options.contains(key));
        *key == kind.key || TIMING_KEYS.contains(key) || is_option
    };
    if let Some(key) = table.keys().find(|key| KEYS.contains(key) && !is_own(key)) {
        let problem = format!("a probe of the kind \"{}\" has no such option", kind.key);
        return Err(table.error(key, problem));
    }
    let check = (kind.read)(table, subject)?;
    let timing = timing(table, &check)?;
    Ok(Probe::new(check, timing))
}

fn kind(table: &Table<'_>) -> Result<&'static Kind, ConfigError> {
    let mut named = KINDS.iter().filter(|kind| table.has(kind.key));
    match (named.next(), named.next()) {
        (Some(kind), None) => Ok(kind),
        (Some(one), Some(other)) => {
            let problem = format!(
                "this probe has \"{}\" too; give each its own table",
                one.key
            );
            Err(table.error(other.key, problem))
        }
        (None, _) => {
            let keys: Vec<_> = KINDS.iter().map(|kind| kind.key).collect();
            Err(table.error("", format!("a probe needs one of {}", keys.join(", "))))
        }
    }
}

fn timing(table: &Table<'_>, check: &Check) -> Result<Timing, ConfigError> {
    let duration = |key| table.within(key, Duration::from_millis(10), Duration::from_secs(86_400));
    let defaults = match check {
        Check::Push(_) => Timing::pushed(),
        _ => duration("interval")?.map_or_else(Timing::default, Timing::every),
    };
    Ok(Timing {
        timeout: duration("timeout")?.unwrap_or(defaults.timeout),
        rise: table.within("rise", 1, 1000)?.unwrap_or(defaults.rise),
        fall: table.within("fall", 1, 1000)?.unwrap_or(defaults.fall),
        ..defaults
    })
}

fn tcp(table: &Table<'_>, subject: Subject) -> Result<Check, ConfigError> {
    Ok(Check::Tcp(Tcp {
        target: target(table, "tcp", 0, subject)?,
        exchange: exchange(table)?,
        hold: hold(table)?,
    }))
}

fn hold(table: &Table<'_>) -> Result<bool, ConfigError> {
    Ok(table.optional("hold")?.unwrap_or(true))
}

fn udp(table: &Table<'_>, subject: Subject) -> Result<Check, ConfigError> {
    let udp = Udp {
        target: target(table, "udp", 0, subject)?,
        exchange: exchange(table)?,
        expect_reply: table.optional("expect-reply")?.unwrap_or(true),
    };
    if !udp.expect_reply && !udp.exchange.expect.is_empty() {
        return Err(table.error("expect-reply", "\"expect\" needs a reply"));
    }
    Ok(Check::Udp(udp))
}

fn exchange(table: &Table<'_>) -> Result<Exchange, ConfigError> {
    Ok(Exchange {
        send: payload(table, "send")?,
        expect: payload(table, "expect")?,
    })
}

/// The bytes under `key`, or under its `-hex` twin. No error quotes them.
fn payload(table: &Table<'_>, key: &str) -> Result<Vec<u8>, ConfigError> {
    let hex_key = format!("{key}-hex");
    let (key, bytes) = match (table.optional(key)?, table.optional(&hex_key)?) {
        (None, None) => return Ok(Vec::new()),
        (Some(Verbatim(text)), None) => (key, text.into_bytes()),
        (None, Some(Hex(bytes))) => (hex_key.as_str(), bytes),
        _ => return Err(table.error(&hex_key, format!("\"{key}\" is set too; keep one"))),
    };
    if !(1..=MAX_PAYLOAD).contains(&bytes.len()) {
        return Err(table.error(key, "this must be from 1 byte to 16 KiB long"));
    }
    Ok(bytes)
}

struct Hex(Vec<u8>);

impl FromValue for Hex {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let expected = "pairs of hex digits, such as \"0a ff\"";
        let digits: Option<Vec<_>> = (value::text(value, expected)?.chars())
            .filter(|c| !c.is_whitespace())
            .map(|c| c.to_digit(16).map(|digit| digit as u8))
            .collect();
        match digits.as_deref().map(<[u8]>::as_chunks) {
            Some((pairs, [])) => Ok(Self(pairs.iter().map(|[a, b]| a << 4 | b).collect())),
            _ => Err(format!("expected {expected}")),
        }
    }
}

fn dns(table: &Table<'_>, subject: Subject) -> Result<Check, ConfigError> {
    let target = target(table, "dns", 53, subject)?;
    let query = table.required::<String>("query")?.to_ascii_lowercase();
    if query != "." && !is_dns_name(&query) {
        return Err(table.error("query", format!("{} is not a DNS name", quoted(&query))));
    }
    let expect: Option<IpAddr> = table.optional("expect")?;
    let implied = match expect {
        Some(IpAddr::V6(_)) => RecordType::AAAA,
        _ => RecordType::A,
    };
    let record_type = table.optional("type")?.unwrap_or(implied);
    if expect.is_some() && record_type != implied {
        return Err(table.error(
            "expect",
            "a record of this \"type\" cannot hold that address",
        ));
    }
    Ok(Check::Dns(Dns {
        target,
        query,
        record_type: record_type.0,
        expect,
    }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct RecordType(u16);

impl RecordType {
    const A: Self = Self(1);
    const AAAA: Self = Self(28);
}

impl FromValue for RecordType {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let types = [
            ("A", Self::A),
            ("AAAA", Self::AAAA),
            ("CNAME", Self(5)),
            ("MX", Self(15)),
            ("NS", Self(2)),
            ("PTR", Self(12)),
            ("SOA", Self(6)),
            ("SRV", Self(33)),
            ("TXT", Self(16)),
        ];
        value::word(value, &types)
    }
}

fn command(table: &Table<'_>, _: Subject) -> Result<Check, ConfigError> {
    let words = table.list::<Verbatim>("command")?;
    let mut words = words.into_iter().map(|Verbatim(word)| word);
    let program = words.next().unwrap_or_default();
    let arguments: Vec<_> = words.collect();
    // A whole command line in one string would fail at each run, and show its arguments in the log.
    let is_a_line = arguments.is_empty() && program.contains(char::is_whitespace);
    if program.is_empty() || (is_a_line && !Path::new(&program).is_file()) {
        let problem = "no shell reads this: write an array, such as [\"/bin/check\", \"--quick\"]";
        return Err(table.error("command", problem));
    }
    if program.contains('\0') || arguments.iter().any(|word| word.contains('\0')) {
        return Err(table.error("command", "a command cannot hold a NUL character"));
    }
    if program.contains('/') && !program.starts_with('/') {
        let problem = "the program needs an absolute path, or a bare name to look up in PATH";
        return Err(table.error("command", problem));
    }
    Ok(Check::Command(Command {
        program: program.into(),
        arguments,
        backend: None,
    }))
}

fn file(table: &Table<'_>, _: Subject) -> Result<Check, ConfigError> {
    let path = table.path("file")?.unwrap_or_default();
    let expect = payload(table, "expect")?;
    let want = match (table.optional("absent")?, expect.is_empty()) {
        (Some(true), false) => return Err(table.error("expect", "an absent file has no contents")),
        (Some(true), true) => Want::Absent,
        (_, true) => Want::Present,
        (_, false) => Want::Containing(expect),
    };
    Ok(Check::File(File { path, want }))
}

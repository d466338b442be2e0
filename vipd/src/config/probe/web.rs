//! The options of `http` and `grpc` probes.

use std::ops::RangeInclusive;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    Method,
    header::{AUTHORIZATION, HeaderName, HeaderValue},
};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use toml::de::DeValue;

use super::{
    Subject,
    address::{Url, target},
    hold, payload,
};
use crate::{
    config::{
        table::{ConfigError, Table},
        value::{self, FromValue},
    },
    probe::{
        credentials::{Credential, bearer},
        kind::{Check, endpoint::Endpoint, grpc::Grpc, http::Http},
        target::Target,
        tls::{Tls, Trust},
    },
    tls,
};

pub(super) const KEYS: &[&str] = &["headers", "token-file"];
pub(super) const TLS_KEYS: &[&str] = &["ca-file", "cert-file", "key-file", "server-name", "verify"];

/// Headers about the connection and the request's body, which are the probe's own business.
const RESERVED_HEADERS: &[&str] = &[
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
];
const MAX_HEADERS: usize = 64;

pub(super) fn http(table: &Table<'_>, subject: Subject) -> Result<Check, ConfigError> {
    let url = Url::parse(&table.required::<String>("http")?, subject)
        .map_err(|problem| table.error("http", problem))?;
    let tls = tls_if(url.is_https, table, "an https:// URL")?;
    let mut statuses: Vec<_> = (table.list("status")?.into_iter())
        .map(|Statuses(range)| range)
        .collect();
    if statuses.is_empty() {
        if table.has("status") {
            return Err(table.error("status", "with no status, the probe could never pass"));
        }
        statuses.push(200..=299);
    }
    let http = Http {
        endpoint: endpoint(table, url.target, tls, url.userinfo)?,
        method: table.optional("method")?.unwrap_or(Method::GET),
        path: url.path,
        statuses,
        expect: payload(table, "expect")?,
        hold: hold(table)?,
    };
    if http.method == Method::HEAD && !http.expect.is_empty() {
        return Err(table.error("expect", "the answer to HEAD has no body"));
    }
    Ok(Check::Http(http))
}

pub(super) fn grpc(table: &Table<'_>, subject: Subject) -> Result<Check, ConfigError> {
    let target = target(table, "grpc", 0, subject)?;
    let is_implied = TLS_KEYS.iter().any(|key| table.has(key));
    let has_tls = table.optional("tls")?.unwrap_or(is_implied);
    let service: String = table.optional("service")?.unwrap_or_default();
    if service.len() > 1024 {
        return Err(table.error("service", "this is longer than 1024 bytes"));
    }
    Ok(Check::Grpc(Grpc {
        endpoint: endpoint(table, target, tls_if(has_tls, table, "tls = true")?, None)?,
        service,
        hold: hold(table)?,
    }))
}

fn endpoint(
    table: &Table<'_>,
    target: Target,
    tls: Option<Tls>,
    userinfo: Option<String>,
) -> Result<Endpoint, ConfigError> {
    let mut headers = match table.table("headers")? {
        Some(headers) => read_headers(&headers)?,
        None => Vec::new(),
    };
    headers.extend((userinfo.as_deref().and_then(basic)).map(|value| (AUTHORIZATION, value)));
    let token = credential(table, "token-file", bearer)?;
    let logins = headers.iter().filter(|(name, _)| name == AUTHORIZATION);
    if logins.count() + usize::from(token.is_some()) > 1 {
        let problem = "keep one of token-file, an Authorization header and a user in the URL";
        return Err(table.error(
            if token.is_some() {
                "token-file"
            } else {
                "headers"
            },
            problem,
        ));
    }
    Ok(Endpoint {
        target,
        tls,
        headers,
        token,
    })
}

/// RFC 7617 §2.
fn basic(userinfo: &str) -> Option<HeaderValue> {
    let colon = if userinfo.contains(':') { "" } else { ":" };
    let login: Vec<_> = percent_decode_str(userinfo).chain(colon.bytes()).collect();
    (format!("Basic {}", BASE64_STANDARD.encode(login)).try_into()).ok()
}

fn read_headers(table: &Table<'_>) -> Result<Vec<(HeaderName, HeaderValue)>, ConfigError> {
    if table.keys().count() > MAX_HEADERS {
        return Err(table.error("", format!("there are more than {MAX_HEADERS} headers")));
    }
    let read = |key| {
        // A whole "Name: secret" line as the key must not be quoted.
        let name = HeaderName::try_from(key)
            .map_err(|_| table.error("", "a header's name has a character that HTTP forbids"))?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(table.error(key, "vipd sets this header itself"));
        }
        let value = HeaderValue::try_from(table.required::<String>(key)?)
            .map_err(|_| table.error(key, "a header cannot hold control characters"))?;
        Ok((name, value))
    };
    let mut headers = table.keys().map(read).collect::<Result<Vec<_>, _>>()?;
    headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    Ok(headers)
}

/// Reads the TLS options, or refuses them for want of `switch`.
fn tls_if(is_on: bool, table: &Table<'_>, switch: &str) -> Result<Option<Tls>, ConfigError> {
    if !is_on {
        let stray = TLS_KEYS.iter().find(|key| table.has(key));
        return stray.map_or(Ok(None), |key| {
            Err(table.error(key, format!("this needs {switch}")))
        });
    }
    let ca = credential(table, "ca-file", tls::roots)?;
    let trust = match (table.optional("verify")?.unwrap_or(true), ca) {
        (true, Some(ca)) => Trust::Ca(ca),
        (true, None) => Trust::System,
        (false, None) => Trust::Anyone,
        (false, Some(_)) => return Err(table.error("ca-file", "verify = false would ignore this")),
    };
    Ok(Some(Tls {
        trust,
        server_name: table.optional("server-name")?,
        identity: identity(table)?,
    }))
}

fn identity(table: &Table<'_>) -> Result<Option<[Credential; 2]>, ConfigError> {
    let Some(chain) = credential(table, "cert-file", tls::certificates)? else {
        if table.has("key-file") {
            return Err(table.error("key-file", "this needs a cert-file"));
        }
        return Ok(None);
    };
    // The kubelet, for one, keeps both in one file.
    let holder = if table.has("key-file") {
        "key-file"
    } else {
        "cert-file"
    };
    let key = credential(table, holder, |key| tls::identity(&chain.contents, key))?;
    Ok(key.map(|key| [chain, key]))
}

/// The file that `key` names, if `parse` can make sense of it.
fn credential<T, E: std::fmt::Display>(
    table: &Table<'_>,
    key: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<Credential>, ConfigError> {
    let Some((path, contents)) = table.path(key)?.zip(table.file(key)?) else {
        return Ok(None);
    };
    parse(&contents).map_err(|problem| table.error(key, problem))?;
    Ok(Some(Credential { path, contents }))
}

/// `200` or `"200-399"`.
struct Statuses(RangeInclusive<u16>);

impl FromValue for Statuses {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let bounds = match value.as_str() {
            Some(text) => {
                let (low, high) = text.split_once('-').unwrap_or((text, text));
                low.trim().parse().ok().zip(high.trim().parse().ok())
            }
            None => u16::from_value(value).ok().map(|status| (status, status)),
        };
        match bounds {
            Some((low @ 200.., high @ ..=599)) if low <= high => Ok(Self(low..=high)),
            _ => Err("expected a status from 200 to 599, or a range such as \"200-399\"".into()),
        }
    }
}

impl FromValue for Method {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let names = ["GET", "HEAD", "OPTIONS"].map(|name| (name, name));
        let name = value::word(value, &names)?;
        name.parse().map_err(|error| format!("{error}"))
    }
}

impl FromValue for ServerName<'static> {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let name = value::text(value, "a DNS name or an IP address")?;
        (name.to_ascii_lowercase().try_into())
            .map_err(|_| "expected a DNS name or an IP address, with no port".to_owned())
    }
}

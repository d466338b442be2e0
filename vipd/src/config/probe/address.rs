//! Hosts, ports and URLs. No error quotes a URL, which may hold a password.

use std::net::{IpAddr, Ipv6Addr};

use hyper::http::uri::PathAndQuery;

use super::Subject;
use crate::{
    config::table::{ConfigError, Table},
    probe::target::{Host, Target},
};

/// Reads `host:port`. A `default_port` of 0 means that the protocol has none.
pub(super) fn target(
    table: &Table<'_>,
    key: &str,
    default_port: u16,
    subject: Subject,
) -> Result<Target, ConfigError> {
    let text: String = table.required(key)?;
    parse_target(&text, default_port, subject).map_err(|problem| table.error(key, problem))
}

fn parse_target(text: &str, default_port: u16, subject: Subject) -> Result<Target, &'static str> {
    if text.contains('/') {
        return Err(
            "expected a host and a port, such as \"127.0.0.1:6443\", with no scheme or path",
        );
    }
    let is_bare_ipv6 = text.parse::<Ipv6Addr>().is_ok();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !is_bare_ipv6 && !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let host = parse_host(host, subject)?;
    let port = port.map(|port| port.parse().ok().filter(|&port| port != 0));
    let port = (port.map(|port| port.ok_or("the port is not from 1 to 65535"))).transpose()?;
    if port.is_none() && default_port == 0 && subject == Subject::Vip {
        return Err("the port is missing, as in \"127.0.0.1:6443\" or \"[::1]:6443\"");
    }
    Ok(Target {
        host,
        port,
        default_port,
        pinned: None,
    })
}

fn parse_host(text: &str, subject: Subject) -> Result<Host, &'static str> {
    let bracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    if let Ok(address) = bracketed.unwrap_or(text).parse::<IpAddr>() {
        return Ok(Host::Address(address.to_canonical()));
    }
    let name = text.to_ascii_lowercase();
    // "10.0.0.256" is a mistyped address, and libc would read "10.1" as one.
    let last_label = name.trim_end_matches('.').rsplit('.').next();
    let is_numeric = last_label.is_some_and(|label| label.bytes().all(|b| b.is_ascii_digit()));
    match name.as_str() {
        "backend" if subject == Subject::Backends => Ok(Host::Backend),
        "backend" => Err("the host \"backend\" has a meaning only in a balancer's probe"),
        _ if is_dns_name(&name) && !is_numeric => Ok(Host::Name(name)),
        _ => Err("the host is neither an IP address nor a DNS name"),
    }
}

/// RFC 1035 §2.3.4, with the underscores of service names.
pub(super) fn is_dns_name(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(is_allowed);
    name.len() <= 253 && name.split('.').all(is_label)
}

pub(super) struct Url {
    pub(super) is_https: bool,
    /// `user:password`, still percent-encoded.
    pub(super) userinfo: Option<String>,
    pub(super) target: Target,
    pub(super) path: PathAndQuery,
}

impl Url {
    pub(super) fn parse(text: &str, subject: Subject) -> Result<Self, &'static str> {
        let (is_https, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            _ => return Err("expected a URL that starts with http:// or https://"),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (userinfo, host) = match authority.rsplit_once('@') {
            Some((userinfo, host)) => (Some(userinfo.to_owned()), host),
            None => (None, authority),
        };
        if host.parse::<Ipv6Addr>().is_ok() {
            return Err("an IPv6 address in a URL needs brackets, as in \"http://[::1]:8080/\"");
        }
        let slash = if path.starts_with('/') { "" } else { "/" };
        Ok(Self {
            is_https,
            userinfo,
            target: parse_target(host, if is_https { 443 } else { 80 }, subject)?,
            path: (format!("{slash}{path}").parse())
                .map_err(|_| "the URL is too long, or has a character that needs %-encoding")?,
        })
    }
}

//! A curl command as an `http` probe.

use super::connect;
use crate::import::{
    Context,
    directive::Directive,
    model::{Check, HttpCheck, Subject, Timing, seconds},
    secrets,
};

/// Short options that take a value.
const WITH_VALUE: &str = "AHXmouw";

#[derive(Default)]
struct Curl {
    http: HttpCheck,
    url: Option<String>,
    fails_on_error: bool,
    follows_redirects: bool,
    has_login: bool,
    time_limit: Option<std::time::Duration>,
}

/// `None` if the command does something that a probe does not, and has to stay a command.
pub(super) fn check(
    arguments: &[String],
    mut timing: Timing,
    line: &Directive,
    context: &mut Context<'_>,
) -> Option<Check> {
    let mut curl = Curl::parse(arguments)?;
    let (host, port) = curl.split_url()?;
    timing.timeout = timing
        .timeout
        .min(curl.time_limit.unwrap_or(timing.timeout));
    if curl.has_login || curl.http.may_hold_secret() {
        context.notes.warn(line, secrets::HTTP_ADVICE);
        return connect(&host, &port.to_string(), timing);
    }
    curl.http.statuses = vec![200..=if curl.fails_on_error { 399 } else { 599 }];
    let probe = curl.http.probe(timing);
    if probe.refusal(false, context.files).is_some() {
        return None;
    }
    if !curl.fails_on_error {
        let advice = "curl without --fail passes on any answer, so the probe does too; narrow its \
                      status if an error should count";
        context.notes.warn(line, advice);
    }
    if curl.follows_redirects {
        let advice = "became an http probe, which passes on a redirect and does not follow it";
        context.notes.remark(line, advice);
    }
    let subject = Subject::Socket(host, port);
    Some(Check { probe, subject })
}

impl Curl {
    fn parse(arguments: &[String]) -> Option<Self> {
        let mut curl = Self::default();
        let mut words = arguments.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if word.starts_with("--") {
                curl.option(word, || words.next())?;
            } else if let Some(letters) = word.strip_prefix('-') {
                // In `-sfo/dev/null` the rest of the word is the value.
                let end = letters.find(|c| WITH_VALUE.contains(c));
                let (letters, attached) = letters.split_at(end.map_or(letters.len(), |at| at + 1));
                for letter in letters.chars() {
                    let value = || Some(attached).filter(|rest| !rest.is_empty());
                    curl.option(&format!("-{letter}"), || value().or_else(|| words.next()))?;
                }
            } else {
                curl.option("--url", || Some(word))?;
            }
        }
        Some(curl)
    }

    fn option<'a>(&mut self, name: &str, value: impl FnOnce() -> Option<&'a str>) -> Option<()> {
        let http = &mut self.http;
        match name {
            "-s" | "--silent" | "-S" | "--show-error" | "-g" | "--globoff" | "-q" | "-v" => {}
            "-o" | "--output" | "-w" | "--write-out" | "--noproxy" | "--connect-timeout" => {
                value()?;
            }
            "-f" | "--fail" | "--fail-with-body" => self.fails_on_error = true,
            "-L" | "--location" => self.follows_redirects = true,
            "-k" | "--insecure" => http.insecure = true,
            "-I" | "--head" => http.method = Some("HEAD".to_owned()),
            "-X" | "--request" => http.method = Some(value()?.to_owned()),
            "-m" | "--max-time" => {
                self.time_limit = Some(seconds(value()?)?).filter(|limit| !limit.is_zero())
            }
            "-u" | "--user" | "--oauth2-bearer" => self.has_login = value().is_some(),
            "-A" | "--user-agent" => http.headers.push(("User-Agent".into(), value()?.into())),
            "-H" | "--header" => {
                let (name, value) = value()?.split_once(':')?;
                http.headers.push((name.into(), value.trim().into()));
            }
            "--cacert" => http.tls.push(("ca-file", absolute(value()?)?)),
            "--cert" => http.tls.push(("cert-file", absolute(value()?)?)),
            "--key" => http.tls.push(("key-file", absolute(value()?)?)),
            "--url" if self.url.is_none() => self.url = Some(value()?.to_owned()),
            _ => return None,
        }
        Some(())
    }

    /// Fills in the request from the URL, and returns its host and port.
    fn split_url(&mut self) -> Option<(String, u16)> {
        let url = self.url.as_deref().filter(|url| !url.contains('$'))?;
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let default_port = match scheme.to_ascii_lowercase().as_str() {
            "http" => 80,
            "https" => 443,
            _ => return None,
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // A password with a slash in it would otherwise pass for a host and a path.
        if path.contains('@') {
            return None;
        }
        self.has_login |= authority.contains('@');
        let authority = authority.rsplit('@').next()?;
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok()?),
            _ => (authority, default_port),
        };
        self.http.is_https = default_port == 443;
        self.http.authority = authority.to_owned();
        self.http.path = path.to_owned();
        Some((host.replace(['[', ']'], ""), port))
    }
}

/// A colon would start a key's passphrase.
fn absolute(path: &str) -> Option<String> {
    (path.starts_with('/') && !path.contains(':')).then(|| path.to_owned())
}

//! A backend's health check: a TCP connect, `option httpchk`, `http-check` or `tcp-check` rules.

use std::ops::RangeInclusive;

use super::{Proxy, backend::CheckOptions, duration};
use crate::import::{
    Context,
    directive::Directive,
    model::{HttpCheck, Probe, Timing, each_backend, status_range},
    secrets,
    source::Result,
};

#[rustfmt::skip]
const STYLES: &[&str] = &[
    "httpchk", "tcp-check", "redis-check", "ssl-hello-chk", "mysql-check", "pgsql-check",
    "ldap-check", "smtpchk", "spop-check", "external-check",
];

const ANY_STATUS: RangeInclusive<u16> = 200..=599;
const BY_HAND: &str = "not carried over, so the probe asks for less; complete it by hand";

/// The probes for a backend, given its first server that has `check`.
pub(super) fn probes(
    proxy: &Proxy<'_>,
    checked: Option<(&Directive, &CheckOptions<'_>)>,
    context: &mut Context<'_>,
) -> Result<Vec<Probe>> {
    let style = proxy.last_where(|l| l.keyword == "option" && STYLES.contains(&l.argument(0)));
    let Some((server, options)) = checked else {
        let advice = "no server has `check`, so dead ones get traffic too; remove `probe = []` to \
                      have vipd check them";
        context.notes.warn(proxy.section, advice);
        return Ok(Vec::new());
    };
    let timeout = proxy.last_where(|line| line.keyword == "timeout" && line.argument(0) == "check");
    let timeout = timeout.map(|line| duration(line, line.argument(1)));
    let timing = Timing {
        interval: options.interval,
        timeout: timeout.transpose()?.unwrap_or(options.interval),
        rise: options.rise,
        fall: options.fall,
    };
    let mut reader = Reader {
        options,
        timing,
        context,
    };
    let connect = reader.connect(options.port);
    let mut probes = match style.map(|line| (line, line.argument(0))) {
        Some((line, "httpchk")) => reader.http(line, &rules(proxy, "http-check")),
        _ if options.uses_tls => {
            let advice = "its TLS check became a TCP connect; an http probe would ask for more";
            reader.context.notes.warn(style.unwrap_or(server), advice);
            Vec::new()
        }
        Some((_, "tcp-check")) => reader.tcp(&rules(proxy, "tcp-check")),
        Some((_, "redis-check")) => {
            let ping = connect.clone().with("send", Some("PING\r\n"));
            vec![ping.with("expect", Some("+PONG"))]
        }
        Some((line, _)) => {
            let advice = "became a TCP connect; a command probe can speak the protocol, and is \
                          given VIPD_BACKEND_ADDRESS";
            reader.context.notes.warn(line, advice);
            Vec::new()
        }
        None => Vec::new(),
    };
    if probes.is_empty() {
        probes.push(connect);
    }
    probes.dedup();
    Ok(probes)
}

/// A section's own rules replace those of its defaults.
fn rules<'a>(proxy: &Proxy<'a>, keyword: &str) -> Vec<&'a Directive> {
    let levels = proxy.levels.iter().map(|level| level.all(&[keyword]));
    let mut rules = levels.fold(
        Vec::new(),
        |far, near| if near.is_empty() { far } else { near },
    );
    rules.retain(|rule| rule.argument(0) != "comment");
    rules
}

struct Reader<'a, 'b> {
    options: &'a CheckOptions<'a>,
    timing: Timing,
    context: &'a mut Context<'b>,
}

impl Reader<'_, '_> {
    fn connect(&self, port: Option<u16>) -> Probe {
        Probe::new("tcp", &each_backend(port), self.timing)
    }

    /// The port of a `connect` rule.
    fn port(&mut self, connect: Option<&Directive>) -> Option<u16> {
        let Some(rule) = connect else {
            return self.options.port;
        };
        let port = rule
            .after("port")
            .map(|port| port.parse().ok().filter(|&port| port != 0));
        let lost = ["addr", "send-proxy", "via-socks4", "proto"];
        if port == Some(None) || lost.iter().any(|word| rule.has(word)) {
            let advice = "only a fixed port and ssl are carried over: see that the probe reaches \
                          the backend";
            self.context.notes.warn(rule, advice);
        }
        port.flatten().or(self.options.port)
    }

    /// One probe for each connection that the rules make.
    fn http(&mut self, option: &Directive, rules: &[&Directive]) -> Vec<Probe> {
        let mut connections: Vec<_> = rules.chunk_by(|_, b| b.argument(0) != "connect").collect();
        if connections.is_empty() {
            connections.push(&[]);
        }
        let probe = |rules: &[&Directive]| {
            let connect = rules
                .first()
                .copied()
                .filter(|r| r.argument(0) == "connect");
            let port = self.port(connect);
            let mut http = request(option);
            http.authority = each_backend(port);
            self.secure(&mut http, connect, option);
            for rule in rules.iter().skip(usize::from(connect.is_some())) {
                let is_carried = match rule.argument(0) {
                    "send" => send(&mut http, rule),
                    "expect" => expect(&mut http, rule).is_some(),
                    _ => false,
                };
                if !is_carried {
                    self.context.notes.warn(*rule, BY_HAND);
                }
            }
            if http.statuses.is_empty() {
                http.statuses.push(if http.expect.is_some() {
                    ANY_STATUS
                } else {
                    200..=399
                });
            }
            (http.for_backends(self.timing, self.context.files)).unwrap_or_else(|advice| {
                self.context.notes.warn(option, advice);
                self.connect(port)
            })
        };
        connections.into_iter().map(probe).collect()
    }

    fn secure(&mut self, http: &mut HttpCheck, connect: Option<&Directive>, option: &Directive) {
        let options = self.options;
        http.is_https = match connect {
            Some(rule) => rule.has("ssl") || (rule.has("default") && options.uses_tls),
            None => options.uses_tls,
        };
        let name = connect
            .and_then(|rule| rule.after("sni"))
            .or(options.server_name);
        http.tls
            .extend(name.map(|name| ("server-name", name.to_owned())));
        // Without a name HAProxy checks the issuer alone, but vipd would want the backend's address
        // in the certificate, and could take every backend for dead.
        let is_readable = |path: &&str| {
            path.starts_with('/') && self.context.files.read_named(path.as_ref()).is_ok()
        };
        let ca_file = options
            .ca_file
            .filter(|_| name.is_some())
            .filter(is_readable);
        http.tls
            .extend(ca_file.map(|path| ("ca-file", path.to_owned())));
        http.insecure = !options.verifies || ca_file.is_none();
        if http.is_https && http.insecure && options.verifies {
            let advice = "the probe does not verify certificates; to have it do so, replace its \
                          verify with a ca-file and a server-name";
            self.context.notes.warn(option, advice);
        }
    }

    /// One probe for each `send` with its `expect`, since a probe has one exchange.
    fn tcp(&mut self, rules: &[&Directive]) -> Vec<Probe> {
        let is_send = |rule: &Directive| rule.argument(0).starts_with("send");
        let is_opaque = |rule: &&&Directive| match rule.argument(0) {
            "connect" => rule.has("ssl"),
            "send" => secrets::is_mentioned(rule.argument(1)) || rule.argument(1).contains('$'),
            "expect" => rule.argument(1) != "string",
            _ => true,
        };
        let opaque = rules.iter().find(is_opaque);
        if let Some(rule) = opaque {
            let advice = "the check became a TCP connect, since this step is not plain text or \
                          may hold a password; write the probe by hand";
            self.context.notes.warn(*rule, advice);
        }
        let (mut probes, mut port) = (Vec::new(), self.options.port);
        for step in rules.chunk_by(|a, b| is_send(a) && b.argument(0) == "expect") {
            let text = |verb, index| {
                let rule = step.iter().find(|rule| rule.argument(0) == verb);
                rule.map(|rule| rule.argument(index))
            };
            if step[0].argument(0) == "connect" {
                port = self.port(Some(step[0]));
                probes.push(self.connect(port));
            } else if opaque.is_none() {
                let bare = self.connect(port);
                if probes.last().is_some_and(|last| *last != bare) {
                    let advice = "became a probe of its own, on a connection of its own";
                    self.context.notes.warn(step[0], advice);
                }
                probes.pop_if(|last| *last == bare);
                let probe = bare.clone().with("send", text("send", 1));
                let probe = probe.with("expect", text("expect", 2));
                let vetted = probe.vetted_for_backends(self.context.files);
                let vetted = vetted.map_err(|advice| self.context.notes.warn(step[0], advice));
                probes.push(vetted.unwrap_or(bare));
            }
        }
        probes
    }
}

/// `option httpchk [[method] uri [version [host]]]`. Old files hide headers in the version.
fn request(option: &Directive) -> HttpCheck {
    let (method, path) = match option.arguments.len() {
        0..=2 => ("OPTIONS", option.argument(1)),
        _ => (option.argument(1), option.argument(2)),
    };
    let tail = option.arguments.get(3..).unwrap_or_default().join(" ");
    let header = |line: &str| {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        (name.trim().to_owned(), value.trim().to_owned())
    };
    let lines = tail.lines().skip(1).filter(|line| !line.trim().is_empty());
    let mut headers: Vec<_> = lines.map(header).collect();
    if !tail.contains('\n') && !option.argument(4).is_empty() {
        headers.push(("Host".to_owned(), option.argument(4).to_owned()));
    }
    let mut http = HttpCheck {
        method: Some(method.to_owned()),
        headers,
        ..HttpCheck::default()
    };
    set_uri(&mut http, path);
    http
}

/// The URI may be absolute, though the request still goes to the server.
fn set_uri(http: &mut HttpCheck, uri: &str) {
    http.path = uri.to_owned();
    if let Some((_, rest)) = uri.split_once("://").filter(|_| !uri.starts_with('/')) {
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        http.path = path.to_owned();
        http.headers.push(("Host".to_owned(), host.to_owned()));
    }
}

/// Whether all of an `http-check send` could be carried over.
fn send(http: &mut HttpCheck, rule: &Directive) -> bool {
    let mut words = rule.arguments.iter().skip(1).cloned();
    let mut is_whole = true;
    while let Some((key, value)) = words.next().zip(words.next()) {
        match key.as_str() {
            "meth" => http.method = Some(value),
            "uri" => set_uri(http, &value),
            "hdr" => http.headers.push((value, words.next().unwrap_or_default())),
            "ver" | "comment" => {}
            _ => is_whole = false,
        }
    }
    is_whole
}

/// `None` if an `http-check expect` cannot be carried over.
fn expect(http: &mut HttpCheck, rule: &Directive) -> Option<()> {
    let [.., kind, pattern] = &rule.arguments[..] else {
        return None;
    };
    let is_negated = rule.has("!") || kind.starts_with('!');
    let ranges: Vec<_> = match kind.trim_start_matches('!') {
        "status" => pattern
            .split(',')
            .map(status_range)
            .collect::<Option<_>>()?,
        "rstatus" => status_classes(pattern)?,
        "string" if !is_negated && http.expect.is_none() => {
            http.expect = Some(pattern.clone());
            return Some(());
        }
        _ => return None,
    };
    let is_in = |ranges: &[RangeInclusive<u16>], status| ranges.iter().any(|r| r.contains(&status));
    let passing: Vec<u16> = ANY_STATUS
        .filter(|&status| is_in(&ranges, status) != is_negated)
        .filter(|&status| http.statuses.is_empty() || is_in(&http.statuses, status))
        .collect();
    passing.first()?;
    let runs = passing.chunk_by(|a, b| a + 1 == *b);
    http.statuses = runs.map(|run| run[0]..=run[run.len() - 1]).collect();
    Some(())
}

/// The patterns that only look at the first digit: `^2`, `^[23]..`, `(2|3)[0-9][0-9]`.
fn status_classes(pattern: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let plain = pattern.replace("[0-9]", ".");
    let first = (plain.trim_end_matches('$').strip_suffix(".."))
        .or_else(|| plain.strip_prefix('^'))?
        .trim_start_matches('^');
    let within = |open, close| first.strip_prefix(open)?.strip_suffix(close);
    let digits: Vec<&str> = match (within('[', ']'), within('(', ')')) {
        (Some(set), _) => set.split_inclusive(|_| true).collect(),
        (_, Some(choices)) => choices.split('|').collect(),
        _ => vec![first],
    };
    let class = |digit: &str| {
        let digit: u16 = digit.parse().ok().filter(|digit| (1..6).contains(digit))?;
        Some(digit * 100..=digit * 100 + 99)
    };
    digits.into_iter().map(class).collect()
}

//! haproxy.cfg, as HAProxy's configuration manual describes it.

mod backend;
mod check;
mod frontend;
mod syntax;

use std::{path::PathBuf, time::Duration};

use super::{
    Context,
    directive::Directive,
    model::Setup,
    notes::{
        Advice,
        Urgency::{Remark, ToDo},
    },
    source::Result,
};

#[rustfmt::skip]
const ADVICE: &[Advice] = &[
    (Remark, "log option/log option/tcplog option/httplog option/dontlog capture unique-id", "vipd does not log connections; it counts them for each backend"),
    (Remark, "stats monitor", "use `vipctl vips` and [metrics]"),
    (Remark, "timeout option/tcpka option/clitcpka option/srvtcpka clitcpka srvtcpka contimeout clitimeout srvtimeout option/splice option/tcp-smart option/abortonclose option/nolinger option/contstats", "not needed: no proxy is in the path, so connections are between client and backend"),
    (Remark, "retries retry-on option/redispatch redispatch", "vipd does not retry: until its probe notices, a dead backend's clients are refused"),
    (Remark, "maxconn maxqueue minconn fullconn backlog rate-limit", "vipd neither limits nor queues connections"),
    (Remark, "option/http option/forwardfor option/originalto http-re http-after errorfile compression cache cookie redirect", "applies only in mode http, which vipd does not replace"),
    (Remark, "fastinter downinter slowstart", "probes have one interval, and a backend that is up gets its full share"),
    (Remark, "on-marked-down on-marked-up", "a backend that fails gets no new connections, and keeps its open ones"),
    (Remark, "resolvers resolve- init-addr", "vipd resolves names with the node's resolver, and again as they change"),
    (Remark, "hash-type stick-table peers acl description id tcp-request", "not needed for balancing in the kernel"),
    (Remark, "userlist", "not copied: vipd authenticates no client"),
    (Remark, "backend balance mode default-server", "no frontend that was carried over uses it"),
    (Remark, "daemon chroot user group uid gid pidfile nbproc nbthread cpu-map tune. ssl- ca-base crt-base master-worker ulimit-n spread-checks hard-stop-after node quiet debug default-path zero-warning strict-limits", "not needed: it tunes the HAProxy process"),
    (ToDo, "mailers email-alert", "vipd sends no mail: alert on its [metrics]"),
    (ToDo, "source", "not carried over: backends on other nodes see this node's usual address"),
    (ToDo, "observe on-error error-limit agent-", "not carried over: only probes decide a backend's health"),
    (ToDo, "addr check-send-proxy check-proto check-alpn crt", "not carried over: see that the probe reaches the backend without it"),
];

pub(super) fn read(paths: &[PathBuf], setup: &mut Setup, context: &mut Context<'_>) -> Result<()> {
    let top = syntax::parse(paths, context)?;
    let proxies = proxies(&top)?;
    if !proxies.iter().any(Proxy::is_frontend) {
        let problem = "it has no frontend and no listen section: is it a haproxy.cfg?";
        return Err(top.place.error(problem));
    }
    let verify = top.all(&["global"]).into_iter();
    let verify = verify.filter_map(|global| global.last(&["ssl-server-verify"]));
    let verifies = verify.last().is_none_or(|line| line.argument(0) != "none");
    frontend::read_all(&proxies, verifies, setup, context)?;
    context.notes.sweep(&top, ADVICE);
    Ok(())
}

/// A frontend, backend or listen section, with the defaults that it starts from.
struct Proxy<'a> {
    section: &'a Directive,
    /// The farthest defaults first, and the section itself last.
    levels: Vec<&'a Directive>,
}

fn proxies(top: &Directive) -> Result<Vec<Proxy<'_>>> {
    let (mut defaults, mut proxies) = (Vec::<Proxy<'_>>::new(), Vec::new());
    for section in top.find(&["defaults", "frontend", "backend", "listen"]) {
        let is_defaults = section.keyword == "defaults";
        // §4: a defaults section starts afresh, unless it names another.
        let base = match section.after("from") {
            Some(name) => Some(
                (defaults.iter().rfind(|defaults| defaults.name() == name))
                    .ok_or_else(|| section.expected("the name of earlier defaults", name))?,
            ),
            None => defaults.last().filter(|_| !is_defaults),
        };
        let mut levels = base.map(|base| base.levels.clone()).unwrap_or_default();
        levels.push(section);
        if is_defaults {
            defaults.push(Proxy {
                section: section.take(),
                levels,
            });
        } else {
            proxies.push(Proxy { section, levels });
        }
    }
    Ok(proxies)
}

impl<'a> Proxy<'a> {
    fn name(&self) -> &'a str {
        self.section.argument(0)
    }

    fn is_frontend(&self) -> bool {
        self.section.keyword != "backend"
    }

    /// Its lines and those of its defaults, in order and untaken.
    fn lines(&self) -> impl Iterator<Item = &'a Directive> {
        self.levels.iter().flat_map(|level| &level.children)
    }

    /// Takes the lines that `is_wanted`, and returns the one that counts.
    fn last_where(&self, is_wanted: impl Fn(&Directive) -> bool) -> Option<&'a Directive> {
        let lines = self.lines().filter(|line| is_wanted(line));
        lines.fold(None, |_, line| Some(line.take()))
    }

    fn last(&self, keyword: &str) -> Option<&'a Directive> {
        self.last_where(|line| line.keyword == keyword)
    }

    fn is_tcp(&self) -> bool {
        let mode = self.last("mode");
        mode.is_none_or(|line| line.argument(0).eq_ignore_ascii_case("tcp"))
    }

    fn is_disabled(&self) -> bool {
        let switch = self.last_where(|line| matches!(&*line.keyword, "enabled" | "disabled"));
        switch.is_some_and(|line| line.keyword == "disabled")
    }

    /// Takes all of the section, for one note to stand for it.
    fn take_whole(&self) -> &'a Directive {
        self.section
            .children
            .iter()
            .for_each(|line| _ = line.take());
        self.section
    }
}

/// §2.5: milliseconds, unless a unit follows.
fn duration(line: &Directive, text: &str) -> Result<Duration> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = match unit {
        "us" => Some(Duration::from_micros(1)),
        "" | "ms" => Some(Duration::from_millis(1)),
        "s" => Some(Duration::from_secs(1)),
        "m" => Some(Duration::from_secs(60)),
        "h" => Some(Duration::from_secs(3600)),
        "d" => Some(Duration::from_secs(86_400)),
        _ => None,
    };
    (unit.zip(digits.parse::<u32>().ok()))
        .map(|(unit, count)| unit * count)
        .ok_or_else(|| line.expected("a time such as 2s or 500ms", text))
}

/// Splits `host:port`. As in HAProxy, the last colon of an IPv6 address starts the port.
fn host_and_port(text: &str) -> (&str, &str) {
    let text = (["ipv4@", "ipv6@", "tcp@", "tcp4@", "tcp6@"].iter())
        .find_map(|prefix| text.strip_prefix(prefix))
        .unwrap_or(text);
    let split = text.rsplit_once(':').filter(|_| !text.ends_with(']'));
    let (host, port) = split.unwrap_or((text, ""));
    (host.trim_matches(['[', ']']), port)
}

/// Whether an address is of a Unix socket, a descriptor or QUIC.
fn is_foreign(host: &str) -> bool {
    host.contains(['@', '/'])
}

//! From a check script's command line to a probe. Nothing is run.

mod curl;

use super::{
    Context,
    directive::Directive,
    keepalived::split_command,
    model::{Check, Probe, Subject, Timing, seconds},
    secrets,
};

/// Programs that take the name of a process or a service, and never a password.
const PROCESS_TOOLS: &[&str] = &["killall", "pgrep", "pidof", "pkill", "service", "systemctl"];
const PROCESS_VERBS: &[&str] = &["is-active", "status"];

/// Scripts that only ask HAProxy. The last two are OpenShift's.
const HAPROXY_SCRIPTS: &[&str] = &[
    "check_haproxy",
    "chk_haproxy",
    "haproxy_check",
    "haproxy_chk",
    "chk_ocp_script",
    "chk_ocp_script_both",
];

/// The probe for a `script` line, or `None` with a note.
pub(super) fn check(line: &Directive, timing: Timing, context: &mut Context<'_>) -> Option<Check> {
    let text = line.argument(0);
    let words = split_command(text).unwrap_or_default();
    let (words, timing) = without_timeout(&words, timing);
    if line.arguments.len() > 1 {
        let advice = "keepalived ignores what follows the first word or quotation, as does import";
        context.notes.warn(line, advice);
    }
    let result = match words {
        [shell, flag, inner] if is_shell(shell) && flag == "-c" => {
            let inner = split_command(inner).unwrap_or_default();
            let (inner, inner_timing) = without_timeout(&inner, timing);
            native(inner, inner_timing, line, context).map_or_else(|| command(words, timing), Ok)
        }
        _ => match native(words, timing, line, context) {
            Some(check) => Ok(check),
            None if needs_shell(words) => {
                let advice = "has a shell's syntax, so the probe runs it with /bin/sh; keepalived \
                              2 uses no shell, so see that this is what you mean";
                context.notes.warn(line, advice);
                command(&["/bin/sh", "-c", text].map(str::to_owned), timing)
            }
            None => command(words, timing),
        },
    };
    result.map_err(|why| context.notes.warn(line, why)).ok()
}

/// Takes `timeout 1.9` off the front, since probes have a timeout of their own.
fn without_timeout(words: &[String], timing: Timing) -> (&[String], Timing) {
    if let [program, limit, rest @ ..] = words
        && base_name(program) == "timeout"
        && let Some(limit) = seconds(limit.strip_suffix('s').unwrap_or(limit))
        && !limit.is_zero()
    {
        let timeout = limit.min(timing.timeout);
        return (rest, Timing { timeout, ..timing });
    }
    (words, timing)
}

/// The check for a command that import understands.
fn native(
    mut words: &[String],
    timing: Timing,
    line: &Directive,
    context: &mut Context<'_>,
) -> Option<Check> {
    let is_muffle =
        |word: &str| matches!(word, ">" | "2>" | "&>" | "2>&1") || word.ends_with(">/dev/null");
    while let [rest @ .., last] = words {
        let is_sink = last == "/dev/null" && rest.last().is_some_and(|word| is_muffle(word));
        if !is_sink && !is_muffle(last) {
            break;
        }
        words = rest;
    }
    if let Some((host, port)) = words
        .concat()
        .strip_prefix("</dev/tcp/")
        .and_then(|rest| rest.split_once('/'))
    {
        return connect(host, port, timing);
    }
    let (program, arguments) = words.split_first().filter(|_| !needs_shell(words))?;
    let (flags, operands): (Vec<&str>, Vec<&str>) =
        (arguments.iter().map(String::as_str)).partition(|word| word.starts_with('-'));
    let as_it_is = |subject| {
        let probe = Probe::command(words, timing);
        Some(Check { probe, subject })
    };
    match (base_name(program), &flags[..], &operands[..]) {
        ("curl", ..) => curl::check(arguments, timing, line, context),
        ("nc" | "ncat", ["-z" | "-zv" | "-vz"], [host, port]) => connect(host, port, timing),
        (tool, ..)
            if PROCESS_TOOLS.contains(&tool) && !words.concat().contains([' ', '=', '@']) =>
        {
            let mut names = operands.iter().filter(|word| !PROCESS_VERBS.contains(word));
            let is_haproxy = |name: &&str| stem(name) == "haproxy";
            let only_haproxy = names.next().is_some_and(is_haproxy) && names.all(is_haproxy);
            as_it_is(if only_haproxy {
                Subject::Haproxy
            } else {
                Subject::Other
            })
        }
        (name, [], []) if HAPROXY_SCRIPTS.contains(&stem(name).replace('-', "_").as_str()) => {
            as_it_is(Subject::Haproxy)
        }
        _ => None,
    }
}

fn connect(host: &str, port: &str, timing: Timing) -> Option<Check> {
    let port: u16 = port.parse().ok().filter(|_| !host.contains('@'))?;
    let target = if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    Some(Check {
        probe: Probe::new("tcp", &target, timing),
        subject: Subject::Socket(host.to_owned(), port),
    })
}

fn command(words: &[String], timing: Timing) -> Result<Check, String> {
    let (program, arguments) = words.split_at_checked(1).unwrap_or_default();
    // `PGPASSWORD=... psql`
    let sets_variable = program.iter().any(|word| word.contains(['=', ' ', '@']));
    if sets_variable || secrets::in_arguments(arguments) {
        return Err(
            "not carried over, since its arguments may hold a password: write a \
                    [[vip.probe]] with this command by hand"
                .to_owned(),
        );
    }
    Ok(Check {
        probe: Probe::command(words, timing),
        subject: Subject::Unknown,
    })
}

fn needs_shell(words: &[String]) -> bool {
    let is_syntax = |word: &String| {
        let is_operator = matches!(word.as_str(), "|" | "||" | "&&" | "2>&1");
        let starts = ["<", ">", "2>", "&>", "$(", "`"];
        is_operator || word.ends_with(';') || starts.iter().any(|start| word.starts_with(start))
    };
    let is_builtin = |word: &String| matches!(word.as_str(), "exit" | "if" | "!" | "[[");
    let is_for_shell = words.first().is_some_and(|program| is_shell(program)) && words.len() == 3;
    !is_for_shell && (words.first().is_some_and(is_builtin) || words.iter().any(is_syntax))
}

fn is_shell(program: &str) -> bool {
    matches!(base_name(program), "sh" | "bash" | "dash")
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn stem(path: &str) -> &str {
    let name = base_name(path);
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

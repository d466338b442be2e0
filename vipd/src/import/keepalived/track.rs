//! The scripts, processes, files and interfaces that an instance tracks.

use std::{collections::HashMap, rc::Rc, time::Duration};

use super::timer;
use crate::import::{
    Context,
    directive::Directive,
    model::{Check, Probe, Subject, Timing, Track, Vip},
    notes::Origin,
    script,
    source::Result,
};

/// For what keepalived is told of by the kernel, and vipd has to poll.
const PROMPT: Timing = Timing {
    interval: Duration::from_secs(1),
    timeout: Duration::from_secs(1),
    rise: 1,
    fall: 1,
};

/// Passes while the file `$0` is missing or holds 0.
const FILE_IS_ZERO: &str = "! grep -qs '[1-9]' \"$0\"";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Script,
    Process,
    File,
    Interface,
}

/// Each kind, with the keyword of its list in an instance and those that define one.
#[rustfmt::skip]
const KINDS: [(Kind, &str, &[&str]); 4] = [
    (Kind::Script, "track_script", &["vrrp_script"]),
    (Kind::Process, "track_process", &["vrrp_track_process", "track_process"]),
    (Kind::File, "track_file", &["vrrp_track_file", "track_file"]),
    (Kind::Interface, "track_interface", &[]),
];

#[derive(Clone, Copy, Default)]
struct Weight {
    amount: i32,
    reverse: bool,
}

#[derive(Clone)]
struct Definition {
    origin: Origin,
    /// `None` if a note says why it cannot be carried over.
    check: Option<Rc<Check>>,
    weight: Weight,
}

pub(super) struct Tracker<'a> {
    blocks: HashMap<(Kind, &'a str), &'a Directive>,
    definitions: HashMap<(Kind, &'a str), Definition>,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(top: &'a Directive) -> Self {
        let mut blocks = HashMap::new();
        for (kind, _, keywords) in KINDS {
            blocks.extend((top.find(keywords)).map(|block| ((kind, block.argument(0)), block)));
        }
        Self {
            blocks,
            definitions: HashMap::new(),
        }
    }

    /// Gives `vip` what an instance or a sync group tracks.
    pub(super) fn add_tracks(
        &mut self,
        owner: &'a Directive,
        vip: &mut Vip,
        context: &mut Context<'_>,
    ) -> Result<()> {
        for (kind, list, _) in KINDS {
            for entry in owner.entries(&[list]) {
                match self.definition(kind, entry, context)? {
                    Some(definition) => vip.tracks.extend(track(kind, entry, definition, context)?),
                    None => (context.notes).warn(entry, "is tracked, but defined nowhere"),
                }
            }
        }
        Ok(())
    }

    fn definition(
        &mut self,
        kind: Kind,
        entry: &'a Directive,
        context: &mut Context<'_>,
    ) -> Result<Option<&Definition>> {
        let key = (kind, entry.head.as_str());
        if !self.definitions.contains_key(&key) {
            let block = match self.blocks.get(&key) {
                Some(block) => block,
                None if kind == Kind::Interface => entry,
                None => return Ok(None),
            };
            self.definitions.insert(key, define(kind, block, context)?);
        }
        Ok(self.definitions.get(&key))
    }
}

fn define(kind: Kind, block: &Directive, context: &mut Context<'_>) -> Result<Definition> {
    let mut weight = Weight {
        amount: i32::from(matches!(kind, Kind::File | Kind::Process)),
        reverse: false,
    };
    if let Some(line) = block.last(&["weight"]) {
        weight.amount = line.parse(line.argument(0), "a weight")?;
        weight.reverse = line.has("reverse");
    }
    let other = |probe| Check {
        probe,
        subject: Subject::Other,
    };
    let subject = block.last(&["script", "process", "file"]);
    let check = match (kind, subject) {
        (Kind::Script, Some(line)) => script::check(line, script_timing(block)?, context),
        (Kind::Process, Some(line)) => Some(process(block, line, context)),
        (Kind::File, Some(line)) => {
            let words = ["/bin/sh", "-c", FILE_IS_ZERO, line.argument(0)];
            Some(other(Probe::command(&words, PROMPT)))
        }
        (Kind::Interface, _) => {
            let advice = "became a link probe; if the name differs per node, so does this file";
            context.notes.warn(block, advice);
            Some(other(Probe::new("link", &block.head, PROMPT)))
        }
        (_, None) => {
            let advice = "left out, since it names nothing to check on this node";
            context.notes.warn(block, advice);
            None
        }
    };
    let check = check.filter(|check| {
        let refusal = check.probe.refusal(false, context.files);
        let note = |why| format!("not carried over: vipd would refuse it ({why})");
        refusal
            .map(|why| context.notes.warn(block, note(why)))
            .is_none()
    });
    Ok(Definition {
        origin: block.into(),
        check: check.map(Rc::new),
        weight,
    })
}

fn script_timing(block: &Directive) -> Result<Timing> {
    let interval = timer(block, "interval")?.unwrap_or(PROMPT.interval);
    Ok(Timing {
        interval,
        timeout: timer(block, "timeout")?.unwrap_or(interval),
        rise: block.setting(&["rise"], "a count")?.unwrap_or(1),
        fall: block.setting(&["fall"], "a count")?.unwrap_or(1),
    })
}

fn process(block: &Directive, line: &Directive, context: &mut Context<'_>) -> Check {
    if line.arguments.len() > 1 {
        let advice = "the probe looks for the name alone, whatever the process's arguments";
        context.notes.warn(line, advice);
    }
    let name = line.argument(0).split(' ').next().unwrap_or_default();
    let name = name.rsplit('/').next().unwrap_or_default();
    // Either way pgrep is given the name, of which the kernel keeps 15 characters.
    block.all(&["full_command"]);
    let name: String = name.chars().take(15).collect();
    Check {
        probe: Probe::command(&["pgrep", "-x", "--", &name], PROMPT),
        subject: match name.as_str() {
            "haproxy" => Subject::Haproxy,
            _ => Subject::Other,
        },
    }
}

/// Without a weight a failure gives the VIP up. With one, of either sign, it only makes other
/// nodes preferred.
fn track(
    kind: Kind,
    entry: &Directive,
    definition: &Definition,
    context: &mut Context<'_>,
) -> Result<Option<Track>> {
    let mut weight = definition.weight;
    if let Some(amount) = entry.after("weight") {
        weight.amount = entry.parse(amount, "a weight")?;
    }
    let is_undone = entry.has("noreverse") || entry.has("no_reverse");
    weight.reverse = entry.has("reverse") || (weight.reverse && !is_undone);
    // A file's number is multiplied by the weight and added to the priority.
    let is_inverted = match kind {
        Kind::File if weight.amount != 0 => (weight.amount > 0) != weight.reverse,
        _ => weight.reverse,
    };
    if is_inverted {
        let advice = "not carried over, since it favours the node where a probe would fail: write \
                      a probe that passes on the node that should have the traffic";
        context.notes.warn(entry, advice);
        return Ok(None);
    }
    Ok(definition.check.clone().map(|check| Track {
        origin: definition.origin.clone(),
        name: entry.head.clone(),
        check,
        // A priority that falls by 254 is a fault.
        only_degrades: (1..254).contains(&weight.amount.unsigned_abs()),
    }))
}

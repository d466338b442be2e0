//! vipd's own nftables table: written atomically, and written again when someone else changes it.

pub(super) mod expr;
pub(super) mod program;
pub(super) mod query;
mod ruleset;

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use netlink_sys::protocols::NETLINK_NETFILTER;

pub(super) use self::ruleset::{Family, Hook, Key, Rule, Ruleset, plain, vip_id};
use super::kernel::netlink::Netlink;

const EVENT_GROUP: u32 = 7;
/// Ends the events of each transaction.
const NEW_GENERATION: u16 = query::SUBSYSTEM | 15;
/// After a longer first try, a second one could outlast the addresses.
const TIME_FOR_A_RETRY: Duration = Duration::from_secs(2);

pub(super) struct Table {
    name: String,
    /// None until it has been read, and after someone else has touched it.
    installed: Option<Ruleset>,
    /// Open only while there are rules to watch over.
    events: Option<Netlink>,
    /// The counters as last read, so that they outlive a flush.
    totals: BTreeMap<Key, u64>,
    /// Some other table has changed.
    pub others_changed: bool,
}

impl Table {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            installed: None,
            events: None,
            totals: BTreeMap::new(),
            others_changed: true,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(Netlink::as_fd)
    }

    /// Finds out whether someone else has changed the table.
    pub(super) fn watch(&mut self) {
        if self.transactions() != Some(0) {
            self.distrust();
        }
    }

    /// Makes the next write a whole one.
    pub(super) fn distrust(&mut self) {
        self.installed = None;
    }

    pub(super) fn read_counters(&mut self) -> &BTreeMap<Key, u64> {
        (self.totals).extend(query::counters(&self.name).unwrap_or_default());
        &self.totals
    }

    pub(super) fn write(&mut self, wanted: Ruleset) -> Result<(), String> {
        if wanted.chains.is_empty() {
            self.events = None;
        } else if self.events.is_none() {
            let events = Netlink::subscribe(NETLINK_NETFILTER, &[EVENT_GROUP]);
            self.events = Some(events.map_err(|error| format!("cannot use nftables: {error}"))?);
        }
        // If the kernel cannot tell, it has no nftables, or nft will say what is wrong.
        let old = (self.installed.take()).unwrap_or_else(|| read(&self.name).unwrap_or_default());
        let mut new = wanted.clone();
        new.inherit(&old);
        let commands = new.commands_from(&old, &self.name, &self.totals);
        if commands.is_empty() {
            self.installed = Some(new);
            return Ok(());
        }
        let started = Instant::now();
        if let Err(problem) = program::run(commands) {
            if started.elapsed() > TIME_FOR_A_RETRY {
                return Err(problem);
            }
            self.replace(&wanted)?;
            new = wanted;
        }
        self.totals.retain(|key, _| new.counters.contains(key));
        let is_intact = match self.transactions() {
            Some(count) => count <= 1,
            // Most likely our own events were too many.
            None => read(&self.name).is_ok_and(|now| now.chains.keys().eq(new.chains.keys())),
        };
        self.installed = is_intact.then_some(new);
        Ok(())
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.installed.is_some()
    }

    /// Clears whatever someone has put in the way, such as a map that refers to one of our chains.
    fn replace(&mut self, wanted: &Ruleset) -> Result<(), String> {
        self.read_counters();
        let delete = |family| ruleset::delete_table(family, &self.name);
        let mut commands = Vec::from_iter(Family::ALL.into_iter().flat_map(delete));
        commands.extend(wanted.commands_from(&Ruleset::default(), &self.name, &self.totals));
        program::run(commands).map(drop)
    }

    /// How many have changed our table since the last look. None if events were lost.
    fn transactions(&mut self) -> Option<usize> {
        let Some(events) = &mut self.events else {
            return Some(0);
        };
        let (mut count, mut is_ours) = (0, false);
        let is_complete = events.drain(|event| {
            if event.kind != NEW_GENERATION {
                is_ours |= query::table_of(event.payload).as_ref() == Some(&self.name);
            } else if std::mem::take(&mut is_ours) {
                count += 1;
            } else {
                self.others_changed = true;
            }
        });
        is_complete.then_some(count + usize::from(is_ours))
    }
}

/// The names of what is in the table.
fn read(table: &str) -> io::Result<Ruleset> {
    let mut found = Ruleset::default();
    for chain in query::chains()?.iter().filter(|chain| chain.table == table) {
        found.adopt(chain.family, &chain.name);
    }
    found.counters = query::counters(table)?.into_keys().collect();
    Ok(found)
}

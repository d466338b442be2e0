//! The decisions as a summary for people.

use std::collections::BTreeMap;

use super::{Planner, Standing, specs::name};
use crate::model::{Family, MAX_HANDOFF_MEMBERS};

impl Planner {
    /// How many addresses of each family have each standing. Those that vipd has refused are left out.
    pub(in crate::agent) fn standings(&self) -> BTreeMap<(Standing, Family), usize> {
        let mut counts = BTreeMap::new();
        for prefix in self
            .prefixes()
            .filter(|it| !self.aggregates.contains_key(it))
        {
            let holders = self.holders_of(prefix.addr());
            if let Some(best) = holders.map(|(.., it)| it.verdict.standing()).min()
                && (self.refused.vips.is_empty() || !self.refused.vips.contains_key(&name(prefix)))
            {
                *counts.entry((best, Family::of(prefix.addr()))).or_default() += 1;
            }
        }
        counts
    }

    /// What needs an operator.
    pub(in crate::agent) fn problems(&self) -> Vec<String> {
        let mut problems = self.setup.sessions.problems.clone();
        problems.extend(self.invalid_objects());
        problems.extend(self.silent_advertisements());
        if self.own_node().is_none() {
            problems.push(format!("there is no Node {}", self.node));
        }
        if !self.daemon.manages_host {
            problems.push(
                "vipd does not manage the host, so there is no hand-off and no port is closed"
                    .to_owned(),
            );
        }
        let handoff = self.refused.handoff.iter();
        problems.extend(handoff.map(|why| format!("vipd refuses the hand-off: {why}")));
        let vips = self.refused.vips.iter();
        problems.extend(vips.map(|(name, why)| format!("vipd refuses {name}: {why}")));
        problems
    }

    /// Whether there are too many Nodes for the hand-off that the agent would otherwise set up.
    pub(in crate::agent) fn exceeds_handoff(&self) -> bool {
        self.uses_handoff && !self.daemon.has_own_handoff && self.nodes.len() > MAX_HANDOFF_MEMBERS
    }

    fn invalid_objects(&self) -> impl Iterator<Item = String> {
        let config = &self.config;
        let peers = config.invalid_peers.iter();
        let peers = peers.map(|name| ("BGPPeer", name, config.peers.contains_key(name)));
        let advertisements = config.invalid_advertisements.iter().map(|name| {
            let is_kept = config.advertisements.contains_key(name);
            ("BGPAdvertisement", name, is_kept)
        });
        (peers.chain(advertisements)).map(|(kind, name, is_kept)| match is_kept {
            true => {
                format!("{kind} {name} is invalid, and stays as it was until the agent restarts")
            }
            false => format!("{kind} {name} is invalid, and is not used"),
        })
    }

    /// The controller cannot tell a misspelt peer from one that is in vipd's file.
    fn silent_advertisements(&self) -> Vec<String> {
        let all = &self.config.advertisements;
        if all.is_empty() && !self.holders.is_empty() {
            return vec!["there is no BGPAdvertisement, so no Service is announced".to_owned()];
        }
        let exists = |name: &String| {
            self.config.peers.contains_key(name)
                || self.daemon.peers.iter().any(|peer| peer.name == *name)
        };
        let of_node = (all.iter()).filter(|(_, it)| {
            self.own_node()
                .is_some_and(|node| it.nodes.selects(&node.labels))
        });
        let silent = of_node.filter(|(_, it)| !it.peers.is_empty() && !it.peers.iter().any(exists));
        let say =
            |name| format!("BGPAdvertisement {name} names no BGPPeer, and no peer of vipd's file");
        silent.map(|(name, _)| say(name)).collect()
    }
}

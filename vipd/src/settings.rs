//! The config as it applies to this node.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::{
    attributes::AnyCommunity,
    config::{Config, peer::Peer},
    name::Name,
    text::count,
};

/// A config, with the node's failure domain chosen.
#[derive(Debug)]
pub struct Settings {
    pub config: Config,
    pub domain: Option<Name>,
    pub asn: u32,
    /// Added to every route.
    pub communities: BTreeSet<AnyCommunity>,
    pub peers: Vec<Peer>,
    /// Those of other domains too, so that one client can send the same routes to every node.
    pub peer_names: BTreeSet<String>,
}

impl Settings {
    /// `addresses` are the node's own; they matter only if the config has domains.
    pub fn new(config: Config, addresses: &[IpNet]) -> Result<Self, String> {
        let domain = config.domain(addresses)?;
        let domain_peers = domain.into_iter().flat_map(|domain| &domain.peers);
        Ok(Self {
            domain: domain.map(|domain| domain.name.clone()),
            asn: config.asn(domain),
            communities: domain
                .map(|domain| domain.communities.clone())
                .unwrap_or_default(),
            peers: config.peers.iter().chain(domain_peers).cloned().collect(),
            peer_names: config.all_peers().map(|peer| peer.id.to_string()).collect(),
            config,
        })
    }

    pub fn restarts_gracefully(&self) -> bool {
        self.peers
            .iter()
            .any(|peer| peer.graceful_restart.is_some())
    }

    pub fn follows_a_gateway(&self) -> bool {
        self.peers.iter().any(Peer::is_a_gateway)
    }

    pub fn vip_addresses(&self) -> Vec<IpNet> {
        let addresses = self.config.addresses_from(crate::prefix::FIRST);
        addresses.map(|(address, _)| address).collect()
    }

    /// The first key that differs from `running` and that only a restart can change.
    pub fn needs_restart(&self, running: &Self) -> Option<&'static str> {
        let (new, old) = (&self.config, &running.config);
        let tcp_listen = |config: &Config| config.api.tcp.as_ref().map(|tcp| tcp.listen);
        let differences = [
            ("asn", self.asn != running.asn),
            ("router-id", new.router_id != old.router_id),
            ("state-dir", new.state_dir != old.state_dir),
            ("listen", new.listen != old.listen),
            ("api.socket", new.api.socket != old.api.socket),
            ("api.tcp.listen", tcp_listen(new) != tcp_listen(old)),
            ("metrics.listen", new.metrics != old.metrics),
            ("host.manage", new.host.manage != old.host.manage),
            ("log.format", new.log.format != old.log.format),
        ];
        differences
            .into_iter()
            .find(|(_, differs)| *differs)
            .map(|(key, _)| key)
    }

    /// What differs from `running`, a line each.
    pub fn changes(&self, running: &Self) -> Vec<String> {
        const MAX_LINES: usize = 100;
        let (new, old) = (&self.config, &running.config);
        let mut changes = compare("peer", &running.peers, &self.peers, |peer| peer.id.as_str());
        changes.extend(compare("VIP", &old.vips, &new.vips, |vip| {
            vip.name.as_str()
        }));
        let sections = [
            (
                "the domain",
                (&self.domain, &self.communities) != (&running.domain, &running.communities),
            ),
            ("[api]", new.api != old.api),
            ("[host] or [handoff]", new.host != old.host),
            ("[log]", new.log != old.log),
        ];
        changes.extend(
            sections
                .iter()
                .filter(|s| s.1)
                .map(|s| format!("changed {}", s.0)),
        );
        if changes.len() > MAX_LINES {
            let more = changes.split_off(MAX_LINES).len();
            changes.push(format!("and {}", count(more, "more change")));
        }
        changes
    }
}

fn compare<T: PartialEq>(noun: &str, old: &[T], new: &[T], name: fn(&T) -> &str) -> Vec<String> {
    let mut old: BTreeMap<_, _> = old.iter().map(|item| (name(item), item)).collect();
    let mut lines = Vec::new();
    for item in new {
        match old.remove(name(item)) {
            None => lines.push(format!("added {noun} {}", name(item))),
            Some(before) if before != item => lines.push(format!("changed {noun} {}", name(item))),
            Some(_) => {}
        }
    }
    lines.extend(old.keys().map(|name| format!("removed {noun} {name}")));
    lines
}

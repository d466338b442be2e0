//! The config as it applies to one node.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::IpNet;

use super::{Config, domain::DomainError};
use crate::model::{
    invalid::Problem,
    name::Name,
    owner::{Delta, differences},
    peer::{self, Gateway},
    settings::Settings,
};

#[derive(Debug)]
pub(crate) struct LocalConfig {
    /// Its VIPs' probes have the node's address in place of `{node}`.
    pub file: Config,
    pub settings: Arc<Settings>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error(transparent)]
    Domain(#[from] DomainError),
    #[error("VIP {0}: {1}")]
    Vip(Name, Problem),
}

impl LocalConfig {
    /// `addresses` and `gateways` are the node's. They matter only if [`Config::depends_on_node`].
    pub(crate) fn new(
        mut file: Config,
        addresses: &[IpNet],
        gateways: &[Gateway],
    ) -> Result<Self, Misfit> {
        let domain = file.domain(addresses)?;
        let (own_domain, other_domains): (Vec<_>, Vec<_>) = file
            .domains
            .iter()
            .partition(|&other| Some(other) == domain);
        let own_peers = own_domain.into_iter().flat_map(|domain| &domain.peers);
        let foreign_peers = other_domains.into_iter().flat_map(|domain| &domain.peers);
        let settings = Arc::new(Settings {
            asn: file.asn(domain),
            domain: domain.map(|domain| domain.name.clone()),
            communities: domain
                .map(|domain| domain.communities.clone())
                .unwrap_or_default(),
            rank_communities: file.rank_communities.clone(),
            peers: file.peers.iter().chain(own_peers).cloned().collect(),
            foreign_peers: foreign_peers.cloned().collect(),
            is_listening: !file.listen.is_empty(),
            host: file.host.clone(),
            policy: file.api.policy.clone(),
            tls: file.api.tcp.as_ref().map(|tcp| tcp.tls.clone()),
        });
        let own = addresses.iter().copied();
        let own = own.filter(|address| !file.is_vip(address.addr()));
        let own = peer::by_preference(own, &settings.peers, gateways);
        for vip in &mut file.vips {
            match vip.on_node(&own) {
                Ok(Some(aimed)) => *vip = aimed.into(),
                Ok(None) => {}
                Err(problem) => return Err(Misfit::Vip(vip.name.clone(), problem)),
            }
        }
        Ok(Self { file, settings })
    }

    /// The addresses that the speaker must not take for the node's own.
    pub(crate) fn shared_addresses(&self) -> Vec<IpNet> {
        let vips = self.file.vips.iter();
        vips.flat_map(|vip| vip.shared_addresses(self.file.host.manage))
            .collect()
    }

    /// The first key that differs from `running` and that only a restart can change.
    pub(crate) fn needs_restart(&self, running: &Self) -> Option<&'static str> {
        let (new, old) = (&self.file, &running.file);
        let tcp_listen = |config: &Config| config.api.tcp.as_ref().map(|tcp| tcp.listen);
        let differences = [
            ("asn", self.settings.asn != running.settings.asn),
            ("router-id", new.router_id != old.router_id),
            ("state-dir", new.state_dir != old.state_dir),
            ("listen", new.listen != old.listen),
            ("api.socket", new.api.socket != old.api.socket),
            ("api.tcp.listen", tcp_listen(new) != tcp_listen(old)),
            ("metrics.listen", new.metrics != old.metrics),
            ("host.manage", new.host.manage != old.host.manage),
            ("log.format", new.log.format != old.log.format),
        ];
        (differences.into_iter()).find_map(|(key, differs)| differs.then_some(key))
    }

    /// What differs from `running`, a line each.
    pub(crate) fn changes(&self, running: &Self) -> Vec<String> {
        let [old_vips, vips] = [running, self].map(|local| {
            BTreeMap::from_iter(local.file.vips.iter().map(|vip| (vip.name.clone(), vip)))
        });
        let [old_peers, peers] = [running, self].map(|local| {
            BTreeMap::from_iter(
                local
                    .settings
                    .peers
                    .iter()
                    .map(|peer| (peer.id.clone(), peer)),
            )
        });
        let [old_domain, domain] =
            [running, self].map(|local| (&local.settings.domain, &local.settings.communities));
        let (new, old) = (&self.file, &running.file);
        let sections = [
            (domain != old_domain).then_some("the domain"),
            (new.rank_communities != old.rank_communities).then_some("rank-communities"),
            (new.collectors != old.collectors).then_some("[bmp]"),
            (new.api != old.api).then_some("[api]"),
            (new.host != old.host).then_some("[host] or [handoff]"),
            (new.log != old.log).then_some("[log]"),
        ];
        let delta = Delta {
            vips: differences(&old_vips, &vips, None),
            peers: differences(&old_peers, &peers, None),
            handoff: false,
        };
        delta.lines(&Vec::from_iter(sections.into_iter().flatten()))
    }
}

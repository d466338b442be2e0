//! The config file.

pub mod api;
pub mod balance;
pub mod domain;
pub(crate) mod file;
pub mod host;
pub mod peer;
pub mod probe;
pub mod table;
#[cfg(test)]
mod tests;
pub mod value;
pub mod vip;
mod warnings;

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;

use self::{
    api::ApiConfig,
    domain::Domain,
    host::HostConfig,
    peer::Peer,
    table::{ConfigError, Source, Table},
    value::Asn,
    vip::Vip,
};
use crate::logging::LogConfig;

const KEYS: &[&str] = &[
    "asn",
    "router-id",
    "state-dir",
    "listen",
    "restart-wait",
    "log",
    "api",
    "metrics",
    "host",
    "handoff",
    "peer",
    "domain",
    "vip",
];

const BOM: &str = "\u{feff}";
const MAX_PEERS: usize = 1024;
const MAX_VIPS: usize = 100_000;

/// A config file that has been checked. It is the same on every node; [`Config::domain`] picks
/// out what is this node's.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// Absent only if every domain has its own.
    asn: Option<u32>,
    pub router_id: Option<Ipv4Addr>,
    pub state_dir: PathBuf,
    pub listen: Vec<SocketAddr>,
    /// How long End-of-RIB waits for verdicts and lease owners after a graceful restart.
    pub restart_wait: Duration,
    pub log: LogConfig,
    pub api: ApiConfig,
    pub metrics: Option<SocketAddr>,
    pub host: HostConfig,
    pub peers: Vec<Peer>,
    pub domains: Vec<Domain>,
    pub vips: Vec<Arc<Vip>>,
    /// Every VIP address in order, with the VIP's place in `vips`.
    addresses: Vec<(IpNet, u32)>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(Source {
            text: &file::read_config(path)?,
            path,
            read_file: &file::read_named,
        })
    }

    pub fn parse(source: Source<'_>) -> Result<Self, ConfigError> {
        let text = source.text.strip_prefix(BOM).unwrap_or(source.text);
        Source { text, ..source }.read(Self::read)
    }

    fn read(top: &Table<'_>) -> Result<Self, ConfigError> {
        top.allow(&[KEYS])?;
        let asn = top.optional("asn")?.map(|Asn(asn)| asn);
        let listen: Vec<SocketAddr> = top.list("listen")?;
        let peers = peer::read_all(top, &[], !listen.is_empty())?;
        let restart_wait = top.within("restart-wait", Duration::ZERO, Duration::from_secs(300))?;
        let mut config = Self {
            asn,
            router_id: top.optional("router-id")?,
            state_dir: top
                .path("state-dir")?
                .unwrap_or_else(|| "/var/lib/vipd".into()),
            restart_wait: restart_wait.unwrap_or(Duration::from_secs(10)),
            log: read_log(&top.table_or_empty("log")?)?,
            api: api::read(top)?,
            metrics: top
                .table("metrics")?
                .as_ref()
                .map(read_metrics)
                .transpose()?,
            host: host::read(top)?,
            domains: domain::read_all(top, asn, &peers, !listen.is_empty())?,
            listen,
            peers,
            vips: Vec::new(),
            addresses: Vec::new(),
        };
        if asn.is_none() && config.domains.is_empty() {
            return Err(top.error("asn", "this key is required, above the first [table]"));
        }
        config.read_vips(top)?;
        config
            .check_router_id()
            .map_err(|problem| top.error("router-id", problem))?;
        config
            .check_members()
            .map_err(|problem| top.error("handoff", problem))?;
        Ok(config)
    }

    fn read_vips(&mut self, top: &Table<'_>) -> Result<(), ConfigError> {
        let tables = top.tables_up_to("vip", MAX_VIPS)?;
        let peers: Vec<&Peer> = self.all_peers().collect();
        let mut names = BTreeSet::new();
        let mut vips = Vec::new();
        for table in &tables {
            let vip = vip::read(table, &peers, self.host.manage)?;
            if !names.insert(vip.name.clone()) {
                return Err(table.error("name", format!("two VIPs are called {}", vip.name)));
            }
            vips.push(Arc::new(vip));
        }
        self.vips = vips;
        for (index, vip) in (0..).zip(&self.vips) {
            self.addresses
                .extend(vip.addresses.iter().map(|&address| (address, index)));
        }
        self.addresses.sort_unstable();
        match self.addresses.array_windows().find(|[a, b]| a.0 == b.0) {
            Some(&[(address, first), (_, second)]) => {
                let problem = format!(
                    "{address} is already in VIP {}",
                    self.vips[first as usize].name
                );
                Err(tables[second as usize].error("addresses", problem))
            }
            None => Ok(()),
        }
    }

    fn check_members(&self) -> Result<(), String> {
        let mut members = self.host.handoff.iter().flat_map(|all| &all.members);
        match members.find(|&&member| self.vip_of(member.into()).is_some()) {
            Some(member) => Err(format!(
                "{member} is a VIP, which all nodes share, and a member is one node's own address"
            )),
            None => Ok(()),
        }
    }

    fn check_router_id(&self) -> Result<(), String> {
        match self.router_id {
            Some(Ipv4Addr::UNSPECIFIED) => Err("0.0.0.0 is no router ID (RFC 6286)".to_owned()),
            Some(id) if self.vip_of(IpNet::V4(id.into())).is_some() => Err(format!(
                "{id} is a VIP, which all nodes share, and each needs an ID of its own"
            )),
            _ => Ok(()),
        }
    }

    /// The domain of the node that has these addresses; `None` if the file has no domains.
    pub fn domain(&self, addresses: &[IpNet]) -> Result<Option<&Domain>, String> {
        if self.domains.is_empty() {
            return Ok(None);
        }
        // Another program, such as keepalived, may have put a VIP on this node.
        let is_own = |address: &IpNet| self.vip_of(address.addr().into()).is_none();
        let own: Vec<IpNet> = addresses.iter().copied().filter(is_own).collect();
        domain::choose(&self.domains, &own).map(Some)
    }

    /// The AS of a node in `domain`.
    pub fn asn(&self, domain: Option<&Domain>) -> u32 {
        domain
            .map(|domain| domain.asn)
            .or(self.asn)
            .unwrap_or_default()
    }

    /// The peers of every domain, and those that all share.
    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        (self.peers.iter()).chain(self.domains.iter().flat_map(|domain| &domain.peers))
    }

    /// The VIP that lists exactly this prefix.
    pub fn vip_of(&self, prefix: IpNet) -> Option<&Arc<Vip>> {
        let first = self.addresses_from(prefix).next();
        first
            .filter(|&(address, _)| address == prefix)
            .map(|(_, vip)| vip)
    }

    /// All VIP addresses from `start` on, in order.
    pub fn addresses_from(&self, start: IpNet) -> impl Iterator<Item = (IpNet, &Arc<Vip>)> {
        let start = self
            .addresses
            .partition_point(|&(address, _)| address < start);
        (self.addresses[start..].iter()).map(|&(address, vip)| (address, &self.vips[vip as usize]))
    }
}

fn read_log(table: &Table<'_>) -> Result<LogConfig, ConfigError> {
    table.allow(&[&["format", "level"]])?;
    Ok(LogConfig {
        format: table.optional("format")?.unwrap_or_default(),
        level: table.optional("level")?.unwrap_or_default(),
    })
}

fn read_metrics(table: &Table<'_>) -> Result<SocketAddr, ConfigError> {
    table.allow(&[&["listen"]])?;
    table.required("listen")
}

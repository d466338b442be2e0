//! The config file.

pub(crate) mod api;
mod balance;
mod domain;
pub(crate) mod file;
mod host;
pub(crate) mod local;
pub(crate) mod log;
mod peer;
pub(crate) mod probe;
pub(crate) mod set;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod value;
mod vip;
mod warnings;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;

use self::{
    api::ApiConfig,
    domain::{Domain, DomainError},
    log::LogConfig,
    table::{ConfigError, Source, Table},
    value::Asn,
};
use crate::model::{
    attributes::AnyCommunity,
    host::HostConfig,
    invalid::{Problem, ensure},
    peer::Peer,
    rank::MAX_RANK_COMMUNITIES,
    text::count,
    vip::{self as model, MAX_TOTAL_BACKENDS, MAX_VIPS, Surroundings, Vip},
};

const KEYS: &[&str] = &[
    "asn",
    "router-id",
    "state-dir",
    "listen",
    "restart-wait",
    "rank-communities",
    "log",
    "api",
    "metrics",
    "bmp",
    "host",
    "handoff",
    "peer",
    "domain",
    "vip",
];

const MAX_COLLECTORS: usize = 4;

/// A config file that has been checked. It is the same on every node, and its failure domains say
/// what is this node's.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// Absent only if every domain has its own.
    asn: Option<u32>,
    pub(crate) router_id: Option<Ipv4Addr>,
    pub(crate) state_dir: PathBuf,
    pub(crate) listen: Vec<SocketAddr>,
    /// How long End-of-RIB waits for verdicts and lease owners after a graceful restart.
    pub(crate) restart_wait: Duration,
    pub(crate) rank_communities: Vec<AnyCommunity>,
    pub(crate) log: LogConfig,
    pub(crate) api: ApiConfig,
    pub(crate) metrics: Option<SocketAddr>,
    /// Those of BMP.
    pub(crate) collectors: Vec<SocketAddr>,
    pub(crate) host: HostConfig,
    pub(crate) peers: Vec<Peer>,
    pub(crate) domains: Vec<Domain>,
    pub(crate) vips: Vec<Arc<Vip>>,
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
        source.read(Self::read)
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
            rank_communities: read_rank_communities(top)?,
            log: log::read(&top.table_or_empty("log")?)?,
            api: api::read(top)?,
            metrics: top
                .table("metrics")?
                .as_ref()
                .map(read_metrics)
                .transpose()?,
            collectors: read_collectors(&top.table_or_empty("bmp")?)?,
            host: host::read(top)?,
            domains: domain::read_all(top, asn, &peers, !listen.is_empty())?,
            listen,
            peers,
            vips: Vec::new(),
        };
        if asn.is_none() && config.domains.is_empty() {
            return Err(top.error("asn", "this key is required, above the first [table]"));
        }
        config.read_vips(top)?;
        config.check_not_shared(top)?;
        Ok(config)
    }

    fn read_vips(&mut self, top: &Table<'_>) -> Result<(), ConfigError> {
        let tables = top.tables_up_to("vip", MAX_VIPS)?;
        let peers: Vec<&Peer> = self.all_peers().collect();
        let around = Surroundings {
            peers: &peers,
            manages_host: self.host.manage,
        };
        let (mut names, mut vips, mut backends) = (BTreeSet::new(), Vec::new(), 0);
        for table in &tables {
            let vip = table.accept(vip::read(table)?.fitted(&around))?;
            if !names.insert(vip.name.clone()) {
                return Err(table.error("name", Problem::VipNameTaken(vip.name)));
            }
            backends += vip.backend_count();
            let too_many = Problem::TooMany(MAX_TOTAL_BACKENDS, "backends of all VIPs together");
            ensure(backends <= MAX_TOTAL_BACKENDS, too_many)
                .map_err(|problem| table.error("balance", problem))?;
            vips.push(Arc::new(vip));
        }
        self.vips = vips;
        let mut addresses = Vec::new();
        for (index, vip) in (0u32..).zip(&self.vips) {
            addresses.extend(vip.addresses.iter().map(|&address| (address, index)));
        }
        addresses.sort_unstable();
        match addresses.array_windows().find(|[a, b]| a.0 == b.0) {
            Some(&[(address, first), (_, second)]) => {
                let problem =
                    Problem::AddressTaken(address, self.vips[first as usize].name.clone());
                Err(tables[second as usize].error("addresses", problem))
            }
            None => Ok(()),
        }
    }

    /// Refuses a VIP's address where each node needs one of its own.
    fn check_not_shared(&self, top: &Table<'_>) -> Result<(), ConfigError> {
        let is_shared = |address: IpAddr| {
            let mut all = self.vips.iter().flat_map(|vip| vip.addresses.iter());
            all.any(|&vip| vip.contains(&address) && model::is_shared(vip, self.host.manage))
        };
        if let Some(id) = self.router_id {
            if id.is_unspecified() {
                return Err(top.error("router-id", "0.0.0.0 is no router ID (RFC 6286)"));
            }
            if is_shared(id.into()) {
                let problem = format!(
                    "{id} is a VIP, which all nodes share, and each needs an ID of its own"
                );
                return Err(top.error("router-id", problem));
            }
        }
        let mut members = self.host.handoff.iter().flat_map(|all| &all.members);
        match members.find(|&&member| self.is_vip(member)) {
            Some(&member) => Err(top.error("handoff", Problem::MemberIsVip(member))),
            None => Ok(()),
        }
    }

    /// Such as "1 peer, 2 VIPs".
    pub fn summary(&self) -> String {
        let peers = count(self.all_peers().count(), "peer");
        format!("{peers}, {}", count(self.vips.len(), "VIP"))
    }

    /// Whether the file means different things on different nodes.
    pub(crate) fn depends_on_node(&self) -> bool {
        !self.domains.is_empty()
            || self.peers.iter().any(Peer::is_a_gateway)
            || self.vips.iter().any(|vip| vip.probes_node())
    }

    /// The domain of the node that has these addresses; `None` if the file has no domains.
    pub(crate) fn domain(&self, addresses: &[IpNet]) -> Result<Option<&Domain>, DomainError> {
        if self.domains.is_empty() {
            return Ok(None);
        }
        // Another program, such as keepalived, may have put a VIP on this node.
        let is_own = |address: &IpNet| !self.is_vip(address.addr());
        let own: Vec<IpNet> = addresses.iter().copied().filter(is_own).collect();
        domain::choose(&self.domains, &own).map(Some)
    }

    /// The AS of a node in `domain`.
    pub(crate) fn asn(&self, domain: Option<&Domain>) -> u32 {
        domain
            .map(|domain| domain.asn)
            .or(self.asn)
            .unwrap_or_default()
    }

    /// The peers of every domain, and those that all share.
    pub(crate) fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        (self.peers.iter()).chain(self.domains.iter().flat_map(|domain| &domain.peers))
    }

    /// Whether a VIP lists exactly this address.
    pub(crate) fn is_vip(&self, address: IpAddr) -> bool {
        let lists = |vip: &Arc<Vip>| vip.addresses.binary_search(&address.into()).is_ok();
        self.vips.iter().any(lists)
    }
}

fn read_metrics(table: &Table<'_>) -> Result<SocketAddr, ConfigError> {
    table.allow(&[&["listen"]])?;
    table.required("listen")
}

fn read_rank_communities(top: &Table<'_>) -> Result<Vec<AnyCommunity>, ConfigError> {
    const KEY: &str = "rank-communities";
    let communities = top.list(KEY)?;
    if communities.len() == 1 || communities.len() > MAX_RANK_COMMUNITIES {
        let problem = format!("list 2 to {MAX_RANK_COMMUNITIES} communities, the best rank first");
        return Err(top.error(KEY, problem));
    }
    Ok(communities)
}

fn read_collectors(bmp: &Table<'_>) -> Result<Vec<SocketAddr>, ConfigError> {
    const KEY: &str = "collectors";
    bmp.allow(&[&[KEY]])?;
    let collectors: Vec<SocketAddr> = bmp.list(KEY)?;
    if collectors.len() > MAX_COLLECTORS {
        return Err(bmp.error(KEY, Problem::TooMany(MAX_COLLECTORS, "collectors")));
    }
    for (index, address) in collectors.iter().enumerate() {
        let ip = address.ip();
        if address.port() == 0 || ip.is_unspecified() || ip.is_multicast() {
            return Err(bmp.item_error(KEY, index, format!("{address} cannot be dialled")));
        }
        if collectors[..index].contains(address) {
            return Err(bmp.item_error(KEY, index, Problem::ListedTwice(address.to_string())));
        }
    }
    Ok(collectors)
}

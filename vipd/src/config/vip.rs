//! `[[vip]]`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bgp_core::Origin;
use ipnet::IpNet;
use toml::de::DeValue;

use super::{
    balance::{self, Balance},
    peer::{Peer, Target},
    probe,
    table::{ConfigError, Table},
    value::{self, FromValue},
};
use crate::{
    attributes::{Attributes, parse_bandwidth},
    name::{Interface, Name},
    prefix,
    probe::Probe,
    text::quoted,
};

const KEYS: &[&str] = &[
    "name",
    "addresses",
    "interface",
    "communities",
    "next-hop",
    "med",
    "local-pref",
    "prepend",
    "origin",
    "link-bandwidth",
    "peers",
    "when-down",
    "standby",
    "damping",
    "probe",
    "balance",
];

pub const MAX_PROBES: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Vip {
    pub name: Name,
    /// Sorted.
    pub addresses: Arc<[IpNet]>,
    pub interface: Option<Interface>,
    pub attributes: Attributes,
    pub when_down: WhenDown,
    pub standby: bool,
    pub damping: Option<Damping>,
    pub probes: Vec<VipProbe>,
    pub balances: Vec<Balance>,
}

impl Vip {
    /// For each family among the addresses, whether it is IPv4.
    pub fn families(&self) -> impl Iterator<Item = bool> + use<> {
        let has_ipv4 = self
            .addresses
            .first()
            .is_some_and(|first| first.addr().is_ipv4());
        let has_ipv6 = self
            .addresses
            .last()
            .is_some_and(|last| last.addr().is_ipv6());
        has_ipv4
            .then_some(true)
            .into_iter()
            .chain(has_ipv6.then_some(false))
    }

    /// What is left of a VIP that a reload removed.
    pub fn emptied(&self) -> Self {
        Self {
            addresses: Arc::default(),
            probes: Vec::new(),
            balances: Vec::new(),
            ..self.clone()
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenDown {
    Withdraw,
    LastResort,
}

/// A VIP that goes down `flaps` times within `window` is degraded for `hold`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Damping {
    pub flaps: usize,
    pub window: Duration,
    pub hold: Duration,
}

/// A probe, and what its failure means for one VIP.
#[derive(Debug, Clone, PartialEq)]
pub struct VipProbe {
    pub name: String,
    pub probe: Probe,
    pub only_degrades: bool,
}

/// Reads one `[[vip]]`. With `on_host` its addresses will become the host's own.
pub fn read(table: &Table<'_>, peers: &[&Peer], on_host: bool) -> Result<Vip, ConfigError> {
    table.allow(&[KEYS])?;
    let name = table.required("name")?;
    let attributes = read_attributes(table, peers)?;
    let mut addresses: Vec<IpNet> = table.list("addresses")?;
    if addresses.is_empty() {
        return Err(table.error("addresses", "a VIP needs at least one address"));
    }
    for (index, &address) in addresses.iter().enumerate() {
        prefix::check_routable(address)
            .and_then(|()| attributes.check_reaches(address))
            .and_then(|()| check_not_in_use(address, peers, on_host))
            .map_err(|problem| table.item_error("addresses", index, problem))?;
    }
    addresses.sort_unstable();
    Ok(Vip {
        name,
        interface: table.optional("interface")?,
        attributes,
        when_down: table.optional("when-down")?.unwrap_or(WhenDown::Withdraw),
        standby: table.optional("standby")?.unwrap_or(false),
        damping: read_damping(table)?,
        probes: read_probes(table)?,
        balances: balance::read_all(table, &addresses, on_host)?,
        addresses: addresses.into(),
    })
}

fn check_not_in_use(address: IpNet, peers: &[&Peer], on_host: bool) -> Result<(), String> {
    if on_host && prefix::is_like_default(address) {
        return Err(format!(
            "this host would take all of {address} for its own; \
             set manage = false under [host] to only announce it"
        ));
    }
    if !on_host && !prefix::is_host(address) {
        return Ok(());
    }
    for peer in peers {
        if peer.source.is_some_and(|source| address.contains(&source)) {
            return Err(format!(
                "{address} holds the source address of peer {}, but a VIP is shared by all nodes",
                peer.id
            ));
        }
        if matches!(peer.target, Target::Address(peer) if address.contains(&peer)) {
            return Err(format!("{address} holds the address of peer {}", peer.id));
        }
    }
    Ok(())
}

fn read_attributes(table: &Table<'_>, peers: &[&Peer]) -> Result<Attributes, ConfigError> {
    let attributes = Attributes {
        next_hops: table.list("next-hop")?,
        communities: table.list("communities")?.into_iter().collect(),
        med: table.optional("med")?,
        local_pref: table.optional("local-pref")?,
        prepend: table.optional("prepend")?.unwrap_or(0),
        origin: table.optional("origin")?.unwrap_or_default(),
        link_bandwidth: table
            .optional("link-bandwidth")?
            .map(|Bandwidth(bits)| bits),
        peers: read_peer_names(table, peers)?,
    };
    (attributes.check()).map_err(|(key, problem)| table.error(key, problem))?;
    Ok(attributes)
}

fn read_peer_names(table: &Table<'_>, peers: &[&Peer]) -> Result<BTreeSet<String>, ConfigError> {
    let mut names = BTreeSet::new();
    for (index, text) in table.nonempty_list::<String>("peers")?.iter().enumerate() {
        let mut matching = peers.iter().filter(|peer| peer.answers_to(text)).peekable();
        if matching.peek().is_none() {
            let problem = format!("no peer has the name or the address {}", quoted(text));
            return Err(table.item_error("peers", index, problem));
        }
        names.extend(matching.map(|peer| peer.id.to_string()));
    }
    Ok(names)
}

fn read_probes(vip: &Table<'_>) -> Result<Vec<VipProbe>, ConfigError> {
    let mut probes: Vec<VipProbe> = Vec::new();
    for table in vip.tables_up_to("probe", MAX_PROBES)? {
        table.allow(&[probe::KEYS, &["name", "on-failure"]])?;
        let probe = probe::read(&table)?;
        let is_taken = |name: &str| probes.iter().any(|earlier| earlier.name == name);
        let name = match table.optional::<Name>("name")? {
            Some(name) if is_taken(name.as_str()) => {
                return Err(table.error("name", format!("this VIP has two probes called {name}")));
            }
            Some(name) => name.to_string(),
            None if is_taken(&probe.to_string()) => format!("{probe} #{}", probes.len() + 1),
            None => probe.to_string(),
        };
        let only_degrades = table.optional("on-failure")? == Some(OnFailure::Degrade);
        probes.push(VipProbe {
            name,
            probe,
            only_degrades,
        });
    }
    Ok(probes)
}

fn read_damping(vip: &Table<'_>) -> Result<Option<Damping>, ConfigError> {
    let default = Damping {
        flaps: 3,
        window: Duration::from_secs(60),
        hold: Duration::from_secs(300),
    };
    if let Ok(on) = vip.optional::<bool>("damping") {
        return Ok(on.unwrap_or(false).then_some(default));
    }
    let table = vip.table_or_empty("damping")?;
    table.allow(&[&["flaps", "window", "hold"]])?;
    let (shortest, longest) = (Duration::from_secs(1), Duration::from_secs(86_400));
    Ok(Some(Damping {
        flaps: table.within("flaps", 1, 100)?.unwrap_or(default.flaps),
        window: table
            .within("window", shortest, longest)?
            .unwrap_or(default.window),
        hold: table
            .within("hold", shortest, longest)?
            .unwrap_or(default.hold),
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Down,
    Degrade,
}

impl FromValue for OnFailure {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::word(value, &[("down", Self::Down), ("degrade", Self::Degrade)])
    }
}

impl FromValue for WhenDown {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::word(
            value,
            &[
                ("withdraw", Self::Withdraw),
                ("last-resort", Self::LastResort),
            ],
        )
    }
}

impl FromValue for Origin {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::parsed(value, "\"igp\", \"egp\" or \"incomplete\"")
    }
}

struct Bandwidth(u64);

impl FromValue for Bandwidth {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        parse_bandwidth(value::text(value, "a bandwidth such as \"10Gbps\"")?).map(Self)
    }
}

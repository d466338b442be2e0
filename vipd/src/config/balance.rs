//! `[[vip.balance]]`.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;
use toml::de::DeValue;

use super::{
    probe,
    table::{ConfigError, Table},
    value::{self, FromValue},
    vip::MAX_PROBES,
};
use crate::{
    host::{Method, Protocol},
    probe::Probe,
    text::quoted,
};

const MAX_PORTS: usize = 256;
pub const MAX_BACKENDS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Balance {
    pub protocol: Protocol,
    pub port: u16,
    pub method: Option<Method>,
    pub backends: Vec<Backend>,
    /// `None` stands for a TCP connect to each backend.
    pub probes: Option<Vec<Probe>>,
}

impl Balance {
    /// Whether some backend is of this family, or may resolve to it.
    pub fn may_serve(&self, ipv4: bool) -> bool {
        self.backends.iter().any(|backend| match backend.host {
            BackendHost::Address(address) => address.is_ipv4() == ipv4,
            BackendHost::Name(_) => true,
        })
    }

    /// The probes that the backend at `address` must pass.
    pub fn probes_for(&self, address: SocketAddr) -> Vec<Probe> {
        match &self.probes {
            Some(probes) => probes.iter().map(|probe| probe.aimed_at(address)).collect(),
            None => vec![Probe::tcp_connect(address)],
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Backend {
    pub host: BackendHost,
    pub port: u16,
    pub weight: u16,
    pub backup: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackendHost {
    Address(IpAddr),
    /// In lower case.
    Name(String),
}

/// A host, with or without a port: `192.0.2.1:80`, `[2001:db8::1]:80`, `master-0`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: BackendHost,
    pub port: Option<u16>,
}

/// Reads the `[[vip.balance]]` tables of a VIP, whose `addresses` are sorted.
pub fn read_all(
    vip: &Table<'_>,
    addresses: &[IpNet],
    on_host: bool,
) -> Result<Vec<Balance>, ConfigError> {
    let mut balances: Vec<Balance> = Vec::new();
    for table in vip.tables_up_to("balance", MAX_PORTS)? {
        let balance = read(&table)?;
        if !on_host {
            return Err(table.error(
                "",
                "balancing needs rules on the host, but [host] has manage = false",
            ));
        }
        if (balances.iter())
            .any(|other| (other.protocol, other.port) == (balance.protocol, balance.port))
        {
            return Err(table.error("port", format!("port {} is balanced twice", balance.port)));
        }
        check_backends(&balance, addresses).map_err(|problem| table.error("backends", problem))?;
        balances.push(balance);
    }
    Ok(balances)
}

fn read(table: &Table<'_>) -> Result<Balance, ConfigError> {
    table.allow(&[&["port", "protocol", "method", "backends", "probe"]])?;
    table.required::<u16>("port")?;
    let port = table.within("port", 1, u16::MAX)?.unwrap_or_default();
    let plain = |endpoint: Endpoint| Backend {
        host: endpoint.host,
        port: endpoint.port.unwrap_or(port),
        weight: 1,
        backup: false,
    };
    let backends = table.short_or_long("backends", plain, |backend| {
        backend.allow(&[&["address", "weight", "backup"]])?;
        Ok(Backend {
            weight: backend.within("weight", 1, 256)?.unwrap_or(1),
            backup: backend.optional("backup")?.unwrap_or(false),
            ..plain(backend.required("address")?)
        })
    })?;
    let read_probe = |table: &Table<'_>| {
        table.allow(&[probe::KEYS])?;
        probe::read_for_backends(table)
    };
    let probes = table.tables_up_to("probe", MAX_PROBES)?;
    let probes = probes.iter().map(read_probe).collect::<Result<_, _>>()?;
    Ok(Balance {
        protocol: table.optional("protocol")?.unwrap_or(Protocol::Tcp),
        port,
        method: table.optional("method")?,
        backends,
        probes: table.has("probe").then_some(probes),
    })
}

fn check_backends(balance: &Balance, vip: &[IpNet]) -> Result<(), String> {
    let backends = &balance.backends;
    if !(1..=MAX_BACKENDS).contains(&backends.len()) {
        return Err(format!("give 1 to {MAX_BACKENDS} backends"));
    }
    let vip_has = |ipv4: bool| vip.iter().any(|prefix| prefix.addr().is_ipv4() == ipv4);
    for (index, backend) in backends.iter().enumerate() {
        let host = &backend.host;
        if (backends[..index].iter()).any(|other| (&other.host, other.port) == (host, backend.port))
        {
            return Err(format!("{host} is listed twice with port {}", backend.port));
        }
        let &BackendHost::Address(address) = host else {
            continue;
        };
        if vip.iter().any(|prefix| prefix.contains(&address)) {
            return Err(format!(
                "{address} is the VIP itself: name each node's own address"
            ));
        }
        if !can_forward_to(address) {
            return Err(format!(
                "traffic cannot be forwarded to {address}: name the node's own address"
            ));
        }
        if !vip_has(address.is_ipv4()) {
            return Err(format!("the VIP has no address of the family of {address}"));
        }
    }
    Ok(())
}

/// Whether the kernel will route a packet from another host to `address`.
pub fn can_forward_to(address: IpAddr) -> bool {
    crate::prefix::check_routable(address.into()).is_ok()
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            let forms = "\"192.0.2.11:6443\", \"[2001:db8::11]:6443\" or \"master-0:6443\"";
            format!("{} is not a backend such as {forms}", quoted(text))
        };
        let text = text.trim();
        let at = |address: IpAddr, port| Self {
            host: BackendHost::Address(address.to_canonical()),
            port,
        };
        let endpoint = if let Ok(address) = text.parse() {
            at(address, None)
        } else if let Ok(socket) = text.parse::<SocketAddr>() {
            at(socket.ip(), Some(socket.port()))
        } else {
            let (name, port) = match text.split_once(':') {
                Some((name, port)) => (name, Some(port.parse().map_err(|_| wrong())?)),
                None => (text, None),
            };
            let name = is_host_name(name)
                .then(|| name.to_ascii_lowercase())
                .ok_or_else(wrong)?;
            Self {
                host: BackendHost::Name(name),
                port,
            }
        };
        (endpoint.port != Some(0))
            .then_some(endpoint)
            .ok_or_else(wrong)
    }
}

/// A last label of digits is a mistyped address, not a name (RFC 1123 §2.1).
fn is_host_name(name: &str) -> bool {
    let mut labels = name.strip_suffix('.').unwrap_or(name).split('.');
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    name.len() < 255
        && labels.clone().all(is_label)
        && labels
            .next_back()
            .is_some_and(|last| !last.chars().all(|c| c.is_ascii_digit()))
}

impl fmt::Display for BackendHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.port) {
            (&BackendHost::Address(address), Some(port)) => SocketAddr::new(address, port).fmt(f),
            (host, Some(port)) => write!(f, "{host}:{port}"),
            (host, None) => host.fmt(f),
        }
    }
}

impl FromValue for Endpoint {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::text(value, "a backend such as \"192.0.2.11:6443\"")?.parse()
    }
}

impl FromValue for Protocol {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::word(
            value,
            &[("tcp", Self::Tcp), ("udp", Self::Udp), ("sctp", Self::Sctp)],
        )
    }
}

impl FromValue for Method {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let methods = [
            ("round-robin", Self::RoundRobin),
            ("source", Self::Source),
            ("local-first", Self::LocalFirst),
        ];
        value::word(value, &methods)
    }
}

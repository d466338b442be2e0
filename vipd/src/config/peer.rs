//! `[[peer]]` and `[[domain.peer]]`.

use std::{net::IpAddr, time::Duration};

use bgp_core::{
    Accept, BfdConfig, Family, HoldTime, Password, PeerAs, PeerConfig, PeerId, PrefixRange,
};
use ipnet::IpNet;
use toml::de::DeValue;

use super::{
    table::{ConfigError, Table},
    value::{self, Asn, FromValue},
};
use crate::{
    attributes::check_next_hops,
    host::Gateway,
    name::{Interface, Name},
    text::quoted,
};

const KEYS: &[&str] = &[
    "address",
    "subnet",
    "interface",
    "asn",
    "name",
    "local-asn",
    "port",
    "source",
    "hold-time",
    "password-file",
    "passive",
    "multihop",
    "ttl-security",
    "families",
    "accept",
    "max-prefixes",
    "next-hop",
    "bfd",
    "graceful-restart",
];

const DEFAULT_PORT: u16 = 179;

/// Short, because a node that has crashed keeps its traffic for this long.
const DEFAULT_RESTART_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq)]
pub struct Peer {
    pub id: PeerId,
    pub target: Target,
    pub source: Option<IpAddr>,
    pub graceful_restart: Option<Duration>,
    pub bfd: Option<BfdConfig>,
    pub hold_time: HoldTime,
    asn: PeerAs,
    interface: Option<Interface>,
    local_asn: Option<u32>,
    port: u16,
    password: Option<Password>,
    passive: bool,
    multihop: Option<u8>,
    ttl_security: bool,
    families: Vec<Family>,
    accept: Accept,
    max_prefixes: Option<u32>,
    next_hops: Vec<IpAddr>,
}

/// How a peer is found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Address(IpAddr),
    Subnet(IpNet),
    Unnumbered,
    DefaultGateway { ipv6: bool },
}

impl Peer {
    /// The speaker's options, or `None` for a default gateway that is not among `gateways`.
    pub fn resolve(&self, gateways: &[Gateway]) -> Option<PeerConfig> {
        let mut interface = self.interface.as_ref();
        let config = match self.target {
            Target::Address(address) => PeerConfig::new(address, self.asn),
            Target::Subnet(subnet) => PeerConfig::subnet(subnet, self.asn),
            Target::Unnumbered => PeerConfig::unnumbered(interface?.as_str(), self.asn),
            Target::DefaultGateway { ipv6 } => {
                let gateway = (gateways.iter())
                    .filter(|gateway| gateway.address.is_ipv6() == ipv6)
                    .filter(|gateway| interface.is_none_or(|name| *name == gateway.interface))
                    .min_by_key(|gateway| gateway.address)?;
                interface = Some(&gateway.interface);
                PeerConfig::new(gateway.address, self.asn)
            }
        };
        let config = interface
            .map(Interface::as_str)
            .into_iter()
            .fold(config, PeerConfig::interface);
        Some(self.with_options(config))
    }

    fn with_options(&self, config: PeerConfig) -> PeerConfig {
        let mut config = (config.with_id(self.id.clone()).port(self.port))
            .hold_time(self.hold_time)
            .passive(self.passive)
            .ttl_security(self.ttl_security)
            .accept(self.accept.clone());
        if !self.families.is_empty() {
            config = config.families(self.families.iter().copied());
        }
        config = self
            .local_asn
            .into_iter()
            .fold(config, PeerConfig::local_asn);
        config = self.source.into_iter().fold(config, PeerConfig::source);
        config = self
            .password
            .clone()
            .into_iter()
            .fold(config, PeerConfig::password);
        config = self.multihop.into_iter().fold(config, PeerConfig::multihop);
        config = self
            .max_prefixes
            .into_iter()
            .fold(config, PeerConfig::max_prefixes);
        config = self.bfd.into_iter().fold(config, PeerConfig::bfd);
        config = self
            .graceful_restart
            .into_iter()
            .fold(config, PeerConfig::graceful_restart);
        self.next_hops
            .iter()
            .copied()
            .fold(config, PeerConfig::next_hop)
    }

    /// Whether `text` is this peer's name or address.
    pub fn answers_to(&self, text: &str) -> bool {
        self.id.as_str() == text || text.parse().map(Target::Address) == Ok(self.target)
    }

    pub fn is_a_gateway(&self) -> bool {
        matches!(self.target, Target::DefaultGateway { .. })
    }

    fn waits_to_be_dialled(&self) -> bool {
        self.passive || matches!(self.target, Target::Subnet(_))
    }

    fn is_same_session_as(&self, other: &Self) -> bool {
        (self.target, self.source, &self.interface)
            == (other.target, other.source, &other.interface)
            && (self.port == other.port
                || self.waits_to_be_dialled()
                || other.waits_to_be_dialled())
    }
}

/// Reads the `[[peer]]` tables of `parent`. They will run beside those in `shared`.
pub fn read_all(
    parent: &Table<'_>,
    shared: &[Peer],
    listening: bool,
) -> Result<Vec<Peer>, ConfigError> {
    let mut peers: Vec<Peer> = Vec::new();
    for table in parent.tables_up_to("peer", super::MAX_PEERS)? {
        let mut peer = read(&table)?;
        let earlier = || shared.iter().chain(&peers);
        if earlier().any(|other| other.is_same_session_as(&peer)) {
            return Err(table.error("", format!("peer {} is listed twice", peer.id)));
        }
        let is_taken = |id: &PeerId| earlier().any(|other| other.id == *id);
        if let (Target::Address(address), false) = (peer.target, table.has("name"))
            && is_taken(&peer.id)
        {
            peer.id = std::net::SocketAddr::new(address, peer.port)
                .to_string()
                .into();
        }
        if is_taken(&peer.id) {
            let problem = format!(
                "another peer is called {}: give this one a name of its own",
                peer.id
            );
            return Err(table.error("name", problem));
        }
        if peer.waits_to_be_dialled() && !listening {
            let key = if peer.passive { "passive" } else { "subnet" };
            let problem =
                "this peer dials us, so add listen = [\"[::]:179\"] at the top of the file";
            return Err(table.error(key, problem));
        }
        peers.push(peer);
    }
    Ok(peers)
}

fn read(table: &Table<'_>) -> Result<Peer, ConfigError> {
    table.allow(&[KEYS])?;
    let (target, interface) = read_target(table)?;
    let name = table.optional::<Name>("name")?;
    let peer = Peer {
        id: name
            .map_or_else(
                || default_name(target, interface.as_ref()),
                |name| name.to_string(),
            )
            .into(),
        target,
        interface,
        asn: table.required("asn")?,
        local_asn: table.optional("local-asn")?.map(|Asn(asn)| asn),
        port: table.within("port", 1, u16::MAX)?.unwrap_or(DEFAULT_PORT),
        source: table.optional("source")?,
        hold_time: table.optional("hold-time")?.unwrap_or_default(),
        password: read_password(table)?,
        passive: table.optional("passive")?.unwrap_or(false),
        multihop: table.within("multihop", 1, u8::MAX)?,
        ttl_security: table.optional("ttl-security")?.unwrap_or(false),
        families: table.nonempty_list("families")?,
        accept: read_accept(table)?,
        max_prefixes: table.within("max-prefixes", 1, u32::MAX)?,
        next_hops: table.list("next-hop")?,
        bfd: read_bfd(table)?,
        graceful_restart: read_graceful_restart(table)?,
    };
    check_next_hops(&peer.next_hops).map_err(|problem| table.error("next-hop", problem))?;
    check_contradictions(&peer, table)?;
    Ok(peer)
}

fn check_contradictions(peer: &Peer, table: &Table<'_>) -> Result<(), ConfigError> {
    // The real gateway is only known on the node; any one shows whether the options agree.
    let stand_ins = [
        IpAddr::from([192, 0, 2, 1]),
        IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1]),
    ];
    let gateways = stand_ins.map(|address| Gateway {
        address,
        interface: peer.interface.clone().unwrap_or_else(Interface::loopback),
    });
    let Some(Err(error)) = peer.resolve(&gateways).map(|config| config.validate()) else {
        return Ok(());
    };
    let problem = error.to_string();
    let key = ["source", "multihop"]
        .into_iter()
        .find(|key| problem.contains(key));
    Err(table.error(key.unwrap_or("address"), problem))
}

fn read_target(table: &Table<'_>) -> Result<(Target, Option<Interface>), ConfigError> {
    let interface = table.optional::<Interface>("interface")?;
    match (table.optional("address")?, table.optional("subnet")?) {
        (Some(_), Some(_)) => Err(table.error("subnet", "give an address or a subnet, not both")),
        (Some(Address(_, Some(scope))), None)
            if interface.as_ref().is_some_and(|i| *i != scope) =>
        {
            Err(table.error("interface", format!("the address already names {scope}")))
        }
        (Some(Address(target, scope)), None) => Ok((target, scope.or(interface))),
        (None, Some(subnet)) => Ok((Target::Subnet(subnet), interface)),
        (None, None) if interface.is_some() => Ok((Target::Unnumbered, interface)),
        (None, None) => Err(table.error(
            "address",
            "a peer needs an address, a subnet or an interface",
        )),
    }
}

fn default_name(target: Target, interface: Option<&Interface>) -> String {
    match (target, interface) {
        (Target::Address(IpAddr::V6(address)), Some(interface))
            if address.is_unicast_link_local() =>
        {
            format!("{address}%{interface}")
        }
        (Target::Address(address), _) => address.to_string(),
        (Target::Subnet(subnet), _) => subnet.to_string(),
        (Target::Unnumbered, _) => interface.map(Interface::to_string).unwrap_or_default(),
        (Target::DefaultGateway { ipv6: false }, _) => "default-gateway".to_owned(),
        (Target::DefaultGateway { ipv6: true }, _) => "default-gateway-ipv6".to_owned(),
    }
}

fn read_password(table: &Table<'_>) -> Result<Option<Password>, ConfigError> {
    let Some(contents) = table.file("password-file")? else {
        return Ok(None);
    };
    let key = contents
        .strip_prefix(super::BOM.as_bytes())
        .unwrap_or(&contents);
    let key = key.trim_ascii();
    if key.contains(&b'\n') {
        return Err(table.error(
            "password-file",
            "the file must hold only the password, on one line",
        ));
    }
    let password = Password::new(key).map_err(|error| table.error("password-file", error))?;
    Ok(Some(password))
}

fn read_accept(table: &Table<'_>) -> Result<Accept, ConfigError> {
    match table.optional::<String>("accept") {
        Ok(None) => Ok(Accept::None),
        Ok(Some(word)) if word.eq_ignore_ascii_case("none") => Ok(Accept::None),
        Ok(Some(word)) if word.eq_ignore_ascii_case("all") => Ok(Accept::All),
        Ok(Some(word)) if !word.contains(['.', ':']) => {
            let problem = format!(
                "expected \"none\", \"all\" or a list of prefixes, found {}",
                quoted(&word)
            );
            Err(table.error("accept", problem))
        }
        _ => Ok(Accept::Prefixes(table.list::<PrefixRange>("accept")?)),
    }
}

fn read_bfd(peer: &Table<'_>) -> Result<Option<BfdConfig>, ConfigError> {
    let default = BfdConfig::default();
    if let Ok(on) = peer.optional::<bool>("bfd") {
        return Ok(on.unwrap_or(false).then_some(default));
    }
    let table = peer.table_or_empty("bfd")?;
    table.allow(&[&["interval", "multiplier"]])?;
    let interval = table.optional("interval")?.unwrap_or(default.interval());
    let multiplier = table
        .within("multiplier", 1, u8::MAX)?
        .unwrap_or(default.multiplier());
    let bfd =
        BfdConfig::new(interval, multiplier).map_err(|error| table.error("interval", error))?;
    Ok(Some(bfd))
}

fn read_graceful_restart(table: &Table<'_>) -> Result<Option<Duration>, ConfigError> {
    match table.optional::<bool>("graceful-restart") {
        Ok(on) => Ok(on.unwrap_or(false).then_some(DEFAULT_RESTART_TIME)),
        Err(_) => table.within(
            "graceful-restart",
            Duration::from_secs(1),
            Duration::from_secs(4095),
        ),
    }
}

/// The value of `address`, with the interface after its `%`.
struct Address(Target, Option<Interface>);

impl FromValue for Address {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let gateways = [("default-gateway", false), ("default-gateway-ipv6", true)];
        if let Ok(ipv6) = value::word(value, &gateways) {
            return Ok(Self(Target::DefaultGateway { ipv6 }, None));
        }
        let expected = "an IP address, \"default-gateway\" or \"default-gateway-ipv6\"";
        let text = value::text(value, expected)?;
        let (address, scope) = match text.split_once('%') {
            Some((address, scope)) => (address, Some(scope.parse()?)),
            None => (text, None),
        };
        match address.parse::<IpAddr>() {
            Ok(address) => Ok(Self(Target::Address(address.to_canonical()), scope)),
            Err(_) => Err(format!("expected {expected}, found {}", quoted(text))),
        }
    }
}

impl FromValue for PeerAs {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        if value.is_integer() {
            return Asn::from_value(value).map(|Asn(asn)| Self::Number(asn));
        }
        value::word(
            value,
            &[("external", Self::External), ("internal", Self::Internal)],
        )
        .map_err(|_| "expected a number without quotes, \"external\" or \"internal\"".to_owned())
    }
}

impl FromValue for HoldTime {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        let time = Duration::from_value(value)?;
        match u16::try_from(time.as_secs()) {
            Ok(secs) if time.subsec_nanos() == 0 => {
                Self::from_secs(secs).map_err(|e| e.to_string())
            }
            _ => Err(format!(
                "a hold time is whole seconds up to 65535, not {time:?}"
            )),
        }
    }
}

impl FromValue for Family {
    fn from_value(value: &DeValue<'_>) -> Result<Self, String> {
        value::word(
            value,
            &[("ipv4", Self::IPV4_UNICAST), ("ipv6", Self::IPV6_UNICAST)],
        )
    }
}

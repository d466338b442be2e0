use std::net::IpAddr;

use ipnet::IpNet;

use crate::{ip, net};

/// What a router is to do, whichever router it is.
#[derive(Clone, Debug)]
pub struct RouterConfig {
    pub(super) asn: u32,
    pub(super) id: IpAddr,
    pub(super) neighbors: Vec<Neighbor>,
    pub(super) prefixes: Vec<IpNet>,
    pub(super) graceful_restart: Option<u16>,
    pub(super) bfd_timers: (u32, u8),
    pub(super) verbatim: String,
    pub(super) whole: Option<String>,
}

impl RouterConfig {
    /// A router with no neighbours. It accepts every route, and retries sessions quickly.
    pub fn new(asn: u32, id: &str) -> Self {
        Self {
            asn,
            id: ip(id),
            neighbors: Vec::new(),
            prefixes: Vec::new(),
            graceful_restart: None,
            bfd_timers: (500, 8),
            verbatim: String::new(),
            whole: None,
        }
    }

    /// Adds a neighbour.
    pub fn neighbor(mut self, neighbor: Neighbor) -> Self {
        self.neighbors.push(neighbor);
        self
    }

    /// Sets the prefixes that it announces itself.
    pub fn originate(mut self, prefixes: &[&str]) -> Self {
        self.prefixes = prefixes.iter().copied().map(net).collect();
        self
    }

    /// Asks neighbours to keep its routes for so long when it restarts. For BIRD and FRR.
    pub fn graceful_restart(mut self, seconds: u16) -> Self {
        self.graceful_restart = Some(seconds);
        self
    }

    /// Sets BFD's interval and multiplier. The default, 500 ms and 8, does not trip under load.
    pub fn bfd_timers(mut self, milliseconds: u32, multiplier: u8) -> Self {
        self.bfd_timers = (milliseconds, multiplier);
        self
    }

    /// Adds a line, in the router's own language, to the end of its config.
    pub fn verbatim(mut self, line: &str) -> Self {
        self.verbatim += line;
        self.verbatim += "\n";
        self
    }

    /// Runs this config, in the router's own language, and ignores the other settings. For BIRD
    /// and FRR.
    pub fn whole(mut self, text: &str) -> Self {
        self.whole = Some(text.to_owned());
        self
    }

    pub(super) fn has_bfd(&self) -> bool {
        self.whole.is_some() || self.neighbors.iter().any(|neighbor| neighbor.bfd)
    }

    pub(super) fn prefixes_of(&self, family: Family) -> impl Iterator<Item = &IpNet> {
        let prefixes = self.prefixes.iter();
        prefixes.filter(move |prefix| Family::of(prefix.addr()) == family)
    }

    /// Fails, rather than let a test pass without a setting that the driver cannot express.
    pub(super) fn assert_basic(&self, router: &str) {
        let basic = |n: &Neighbor| n.interface.is_none() && n.source.is_none() && !n.bfd;
        assert!(
            self.graceful_restart.is_none() && self.neighbors.iter().all(basic),
            "the {router} driver has no interfaces, sources, BFD or graceful restart"
        );
    }
}

/// A router's session.
#[derive(Clone, Debug)]
pub struct Neighbor {
    pub(super) address: IpAddr,
    pub(super) interface: Option<String>,
    pub(super) unnumbered: bool,
    pub(super) asn: u32,
    pub(super) families: Vec<Family>,
    pub(super) passive: bool,
    pub(super) password: Option<String>,
    pub(super) multihop: Option<u8>,
    pub(super) ttl_security: bool,
    pub(super) two_byte_as: bool,
    pub(super) extended_next_hop: bool,
    pub(super) source: Option<IpAddr>,
    pub(super) bfd: bool,
    pub(super) verbatim: Vec<String>,
}

impl Neighbor {
    /// A neighbour at `192.0.2.11` or `fe80::11%eth0`, with the family of that address.
    pub fn new(address: &str, asn: u32) -> Self {
        Self {
            address: ip(address),
            interface: address.split_once('%').map(|(_, zone)| zone.to_owned()),
            unnumbered: false,
            asn,
            families: vec![Family::of(ip(address))],
            passive: false,
            password: None,
            multihop: None,
            ttl_security: false,
            two_byte_as: false,
            extended_next_hop: false,
            source: None,
            bfd: false,
            verbatim: Vec::new(),
        }
    }

    /// A neighbour at `fe80::11%eth0`, on a link where the router sends router advertisements and
    /// both families have IPv6 next hops. FRR is told only the interface; BIRD needs the address.
    pub fn unnumbered(address: &str, asn: u32) -> Self {
        Self {
            unnumbered: true,
            ..Self::new(address, asn).dual_stack().extended_next_hop()
        }
    }

    /// Carries both families on the one session.
    pub fn dual_stack(mut self) -> Self {
        self.families = Family::BOTH.into();
        self
    }

    /// Waits to be dialled.
    pub fn passive(mut self) -> Self {
        self.passive = true;
        self
    }

    /// Signs the session with TCP-MD5.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self
    }

    /// Allows the neighbour to be so many hops away.
    pub fn multihop(mut self, hops: u8) -> Self {
        self.multihop = Some(hops);
        self
    }

    /// Sends with a TTL of 255 and expects the same (RFC 5082).
    pub fn ttl_security(mut self) -> Self {
        self.ttl_security = true;
        self
    }

    /// Does not offer 4-byte AS numbers. For BIRD, OpenBGPD and ExaBGP.
    pub fn two_byte_as(mut self) -> Self {
        self.two_byte_as = true;
        self
    }

    /// Offers IPv6 next hops for IPv4 routes (RFC 8950). For BIRD and FRR; over IPv6, GoBGP always
    /// does.
    pub fn extended_next_hop(mut self) -> Self {
        self.extended_next_hop = true;
        self
    }

    /// Sets the router's own address, which multihop BFD needs. For BIRD and FRR.
    pub fn source(mut self, address: &str) -> Self {
        self.source = Some(ip(address));
        self
    }

    /// Watches the neighbour with BFD, at the timers of [`RouterConfig::bfd_timers`]. For BIRD and
    /// FRR.
    pub fn bfd(mut self) -> Self {
        self.bfd = true;
        self
    }

    /// Adds a setting in the router's own language.
    pub fn verbatim(mut self, setting: &str) -> Self {
        self.verbatim.push(setting.to_owned());
        self
    }

    pub(super) fn hops(&self) -> u8 {
        self.multihop.unwrap_or(1)
    }
}

/// A unicast address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
}

impl Family {
    pub(super) const BOTH: [Self; 2] = [Self::Ipv4, Self::Ipv6];

    fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(_) => Self::Ipv6,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ipv4 => "ipv4",
            Self::Ipv6 => "ipv6",
        }
    }
}

//! Each daemon's config for the same job, with its delays tuned away as its own users would.
//! None installs routes in the kernel, or passes a learned route on.

use std::{fmt, net::Ipv4Addr};

use lab::Host;

use crate::{peer, table};

pub(super) const ADDRESS: &str = "192.0.2.11";
const ASN: u32 = 64512;
const PEER_ASN: u32 = peer::ASN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Daemon {
    Vipd,
    Bird,
    Frr,
    GoBgp,
    ExaBgp,
    OpenBgpd,
}

pub(super) struct Setup {
    pub(super) vips: u32,
    pub(super) peers: u8,
    pub(super) learns: bool,
    /// More of vipd's config. Without any, it leaves the host alone, as the others do.
    pub(super) vipd_tables: String,
}

impl Setup {
    pub(super) fn new(vips: u32, peers: u8) -> Self {
        Self {
            vips,
            peers,
            learns: false,
            vipd_tables: String::new(),
        }
    }

    fn each_vip(&self, line: impl Fn(Ipv4Addr) -> String) -> String {
        (0..self.vips).map(table::vip).map(line).collect()
    }

    fn each_peer(&self, line: impl Fn(Ipv4Addr) -> String) -> String {
        (0..self.peers).map(peer::address).map(line).collect()
    }
}

impl Daemon {
    pub(super) const ALL: [Self; 6] = [
        Self::Vipd,
        Self::Bird,
        Self::Frr,
        Self::GoBgp,
        Self::ExaBgp,
        Self::OpenBgpd,
    ];

    pub(super) fn config(self, host: &Host, setup: &Setup) -> String {
        match self {
            Self::Vipd => vipd(host, setup),
            Self::Bird => bird(setup),
            Self::Frr => frr(setup),
            Self::GoBgp => gobgp(setup),
            Self::ExaBgp => exabgp(setup),
            Self::OpenBgpd => openbgpd(setup),
        }
    }
}

impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vipd => "vipd",
            Self::Bird => "BIRD",
            Self::Frr => "FRR",
            Self::GoBgp => "GoBGP",
            Self::ExaBgp => "ExaBGP",
            Self::OpenBgpd => "OpenBGPD",
        })
    }
}

fn vipd(host: &Host, setup: &Setup) -> String {
    const MOST_IN_ONE_VIP: u32 = 100_000;
    let [state, socket] = ["state", super::api::SOCKET].map(|name| host.path(name));
    let mut text = format!(
        "asn = {ASN}\nrouter-id = \"{ADDRESS}\"\nstate-dir = {state:?}\napi.socket = {socket:?}\n"
    );
    text += if setup.vipd_tables.is_empty() {
        "host.manage = false\n"
    } else {
        &setup.vipd_tables
    };
    let accept = if setup.learns {
        format!("accept = \"all\"\nmax-prefixes = {}\n", 10 * table::FULL)
    } else {
        String::new()
    };
    text += &setup
        .each_peer(|peer| format!("[[peer]]\naddress = \"{peer}\"\nasn = {PEER_ASN}\n{accept}"));
    for first in (0..setup.vips).step_by(MOST_IN_ONE_VIP as usize) {
        let indexes = first..setup.vips.min(first + MOST_IN_ONE_VIP);
        let addresses: String = indexes
            .map(|index| format!("\"{}\",", table::vip(index)))
            .collect();
        text += &format!("[[vip]]\nname = \"from{first}\"\naddresses = [{addresses}]\n");
    }
    text
}

fn bird(setup: &Setup) -> String {
    let routes = setup.each_vip(|vip| format!("route {vip}/32 blackhole;\n"));
    let import = if setup.learns { "all" } else { "none" };
    let sessions = setup.each_peer(|peer| {
        format!(
            "protocol bgp {{ local as {ASN}; neighbor {peer} as {PEER_ASN}; connect delay time 0; \
             ipv4 {{ import {import}; export where source = RTS_STATIC; }}; }}\n"
        )
    });
    format!(
        "router id {ADDRESS};\nprotocol device {{}}\nprotocol static {{ ipv4;\n{routes}}}\n{sessions}"
    )
}

fn frr(setup: &Setup) -> String {
    // By default it waits over a second for more peers that could share the same UPDATEs.
    let coalesce = if setup.peers > 1 { 10 } else { 0 };
    let sessions = setup.each_peer(|peer| {
        format!(" neighbor {peer} remote-as {PEER_ASN}\n neighbor {peer} timers connect 1\n")
    });
    let routes = setup.each_vip(|vip| format!("  network {vip}/32\n"));
    let filters = setup.each_peer(|peer| {
        if setup.learns {
            format!("  neighbor {peer} prefix-list none out\n")
        } else {
            String::new()
        }
    });
    format!(
        "ip prefix-list none deny any\nrouter bgp {ASN}\n bgp router-id {ADDRESS}\n no bgp ebgp-requires-policy\n \
         no bgp network import-check\n coalesce-time {coalesce}\n{sessions} \
         address-family ipv4 unicast\n{routes}{filters} exit-address-family\n"
    )
}

/// Its routes come through its API. It sends no route to a peer whose AS is in the path.
fn gobgp(setup: &Setup) -> String {
    let sessions = setup.each_peer(|peer| {
        format!(
            "[[neighbors]]\nconfig = {{ neighbor-address = \"{peer}\", peer-as = {PEER_ASN} }}\n\
             timers.config.connect-retry = 1\n"
        )
    });
    format!("[global.config]\nas = {ASN}\nrouter-id = \"{ADDRESS}\"\n{sessions}")
}

fn exabgp(setup: &Setup) -> String {
    let routes = setup.each_vip(|vip| format!("route {vip}/32 next-hop {ADDRESS};\n"));
    let sessions = setup.each_peer(|peer| format!("neighbor {peer} {{\ninherit all;\n}}\n"));
    format!(
        "template {{\nneighbor all {{\nrouter-id {ADDRESS};\nlocal-address {ADDRESS};\nlocal-as {ASN};\n\
         peer-as {PEER_ASN};\ngroup-updates true;\nfamily {{\nipv4 unicast;\n}}\nstatic {{\n{routes}}}\n}}\n}}\n{sessions}"
    )
}

fn openbgpd(setup: &Setup) -> String {
    let routes = setup.each_vip(|vip| format!("network {vip}/32\n"));
    let sessions =
        setup.each_peer(|peer| format!("neighbor {peer} {{\nremote-as {PEER_ASN}\n}}\n"));
    let direction = if setup.learns { "from" } else { "to" };
    format!(
        "AS {ASN}\nrouter-id {ADDRESS}\nfib-update no\n{routes}{sessions}allow {direction} any\n"
    )
}

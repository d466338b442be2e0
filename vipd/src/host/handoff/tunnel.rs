//! The VXLAN device through which members reach each other.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::{
    AddressFamily,
    link::{InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo},
    neighbour::{
        NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
    },
};
use rustix::net::sockopt;

use crate::host::{
    kernel::{
        Kernel, View, address, family,
        link::{self, Link, Setting},
        netlink::Request,
        route::{Hop, MAIN_TABLE, Route},
    },
    mark::stable_hash,
    nft::expr::Version,
};

/// The device's own address, from which members are asked whether they are alive.
pub(super) const ASKER: Ipv4Addr = Ipv4Addr::new(169, 254, 118, 253);
/// Where the answers seem to come from.
pub(super) const ANSWERER: Ipv4Addr = Ipv4Addr::new(169, 254, 118, 254);
pub(super) const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 118, 0), 24);
const STAND_INS_V6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 64);

const NETWORK_ID: u32 = 118;
const NEW_NEIGHBOUR: u16 = 28;
/// The largest that leaves room for the tunnel's headers.
const FRAGMENTING_MTU: u32 = 65_000;
const IPV6_MINIMUM_MTU: u32 = 1280;
const LOOSE: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Tunnel {
    pub name: String,
    pub local: IpAddr,
    pub port: u16,
    /// The other members.
    pub peers: Vec<IpAddr>,
    /// Of the narrowest path to one of them.
    pub path_mtu: u32,
}

/// The next hop that leads to the peer with this index. It means nothing outside this node.
pub(super) fn stand_in(version: Version, index: usize) -> IpAddr {
    let host = index as u8 + 1;
    let v4 = Ipv4Addr::from_bits(STAND_INS.addr().to_bits() | u32::from(host));
    let v6 = Ipv6Addr::from_bits(STAND_INS_V6.addr().to_bits() | u128::from(host));
    version.pick(v4.into(), v6.into())
}

/// Every member can work out every other's, and tell from it who sent a frame.
pub(super) fn mac(member: IpAddr) -> [u8; 6] {
    let [a, b, c, d, e, ..] = match member {
        IpAddr::V4(ip) => (118 << 56 | u64::from(ip.to_bits()) << 24).to_be_bytes(),
        IpAddr::V6(ip) => stable_hash(&ip.octets()).to_be_bytes(),
    };
    [2, a, b, c, d, e]
}

pub(super) fn path_mtu(local: IpAddr, peers: &[IpAddr], port: u16) -> u32 {
    let towards = |&peer: &IpAddr| {
        let socket = UdpSocket::bind((local, 0)).ok()?;
        socket.connect((peer, port)).ok()?;
        match peer {
            IpAddr::V4(_) => sockopt::ip_mtu(socket).ok(),
            IpAddr::V6(_) => sockopt::ipv6_mtu(socket).ok(),
        }
    };
    peers.iter().filter_map(towards).min().unwrap_or(1500)
}

impl Tunnel {
    /// The largest packet that fits without fragments.
    pub(super) fn room(&self) -> u32 {
        let overhead = Version::of(self.local).pick(50, 70);
        (self.path_mtu.saturating_sub(overhead)).clamp(IPV6_MINIMUM_MTU, FRAGMENTING_MTU)
    }

    /// Over IPv4 a larger packet travels in fragments. Over IPv6 the kernel makes none for a
    /// tunnel, and tells the client that the packet is too big.
    fn mtu(&self) -> u32 {
        Version::of(self.local).pick(FRAGMENTING_MTU, self.room())
    }

    /// Makes the device, down, unless the right one is there.
    pub(super) fn create(&self, kernel: &mut Kernel) -> io::Result<u32> {
        let is_right = |link: &Link| link.vxlan == Some((self.local, self.port));
        if !kernel.view.link_named(&self.name).is_some_and(is_right) {
            remove(kernel)?;
            let settings = vec![
                InfoVxlan::Id(NETWORK_ID),
                InfoVxlan::Port(self.port),
                InfoVxlan::Learning(false),
                match self.local {
                    IpAddr::V4(ip) => InfoVxlan::Local(ip),
                    IpAddr::V6(ip) => InfoVxlan::Local6(ip),
                },
            ];
            let data = LinkInfo::Data(InfoData::Vxlan(settings));
            let attributes = vec![
                LinkAttribute::Address(mac(self.local).into()),
                LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Vxlan), data]),
            ];
            kernel.call(link::create_with(&self.name, attributes))?;
        }
        let link = kernel.view.link_named(&self.name);
        Ok(link.ok_or(io::ErrorKind::NotFound)?.index)
    }

    /// Brings the device up. Every step can be repeated without harm.
    pub(super) fn open(&self, kernel: &mut Kernel, link: u32, ipv6: bool) -> io::Result<()> {
        let mtu = self.mtu();
        let is_ready = |l: &Link| l.flags.contains(LinkFlags::Up) && l.mtu == mtu;
        if !kernel.view.links.get(&link).is_some_and(is_ready) {
            kernel.call(link::bring_up(link, mtu))?;
        }
        // Clients' packets come out of it, and those of the node's own clients come back.
        kernel.set(link, Setting::ReversePathFilter, LOOSE)?;
        kernel.set(link, Setting::AcceptLocal, 1)?;
        let mut requests = vec![address::link_local(ASKER.into(), link)];
        let metric = kernel.view.mark.address_metric();
        let stand_ins = [IpNet::V4(STAND_INS), IpNet::V6(STAND_INS_V6)];
        for &prefix in &stand_ins[..1 + usize::from(ipv6)] {
            let gateway = None;
            let route = Route::unicast(prefix, MAIN_TABLE, metric, vec![Hop { gateway, link }]);
            // Or VXLAN would lower it to the path's, and refuse what it could send in fragments.
            requests.push(route.replace_with_locked_mtu(mtu));
            for (index, &peer) in self.peers.iter().enumerate() {
                let stand_in = stand_in(Version::of(prefix.addr()), index);
                requests.push(neighbour(family(stand_in), link, stand_in, peer));
            }
        }
        let forwarding_entry = |&peer| neighbour(AddressFamily::Bridge, link, peer, peer);
        requests.extend(self.peers.iter().map(forwarding_entry));
        let outcomes = kernel.netlink.call_all(&requests).into_iter();
        Ok(outcomes.collect::<Result<(), _>>()?)
    }
}

pub(super) fn remove(kernel: &mut Kernel) -> io::Result<()> {
    find(&kernel.view).map_or(Ok(()), |link| kernel.call(link::delete(link)))
}

fn find(view: &View) -> Option<u32> {
    Some(view.link_named(&view.mark.tunnel_device())?.index)
}

fn neighbour(family: AddressFamily, link: u32, address: IpAddr, member: IpAddr) -> Request {
    let mut message = NeighbourMessage::default();
    message.header.family = family;
    message.header.ifindex = link;
    message.header.state = NeighbourState::Permanent;
    if family == AddressFamily::Bridge {
        message.header.flags = NeighbourFlags::Own;
    }
    message.attributes = vec![
        NeighbourAttribute::LinkLayerAddress(mac(member).into()),
        NeighbourAttribute::Destination(match address {
            IpAddr::V4(ip) => NeighbourAddress::Inet(ip),
            IpAddr::V6(ip) => NeighbourAddress::Inet6(ip),
        }),
    ];
    Request::new(NEW_NEIGHBOUR, NLM_F_CREATE | NLM_F_REPLACE, &message)
}

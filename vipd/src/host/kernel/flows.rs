//! The connections that the kernel knows: its own TCP sockets, and the flows that it tracks.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use netlink_packet_core::{DefaultNla, NLA_F_NESTED};
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_SOCK_DIAG};

use super::netlink::{Netlink, Request, attribute, emitted, ip, nested};
use crate::host::Protocol;

const CT_GET: u16 = 1 << 8 | 1;
const CT_DELETE: u16 = 1 << 8 | 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_TCP_STATE: [u16; 3] = [4, 1, 1];
const CTA_SCTP_STATE: [u16; 3] = [4, 3, 1];
const CTA_ZONE: u16 = 18;
const CTA_STATUS_MASK: u16 = 26;
const IPS_DST_NAT: u32 = 1 << 5;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::host) struct Flow {
    pub protocol: Protocol,
    pub client: IpAddr,
    /// As the client sees it.
    pub destination: SocketAddr,
    /// Where it really goes.
    pub backend: SocketAddr,
    pub phase: Phase,
    /// What the kernel finds it by.
    pub identity: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::host) enum Phase {
    Opening,
    Open,
    Closed,
}

impl Flow {
    pub(in crate::host) fn is_translated(&self) -> bool {
        self.backend != self.destination
    }

    fn parse(payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(4)?;
        let original = attribute(attributes, CTA_TUPLE_ORIG)?;
        let (number, client, destination) = tuple(original)?;
        let (_, backend, _) = tuple(attribute(attributes, CTA_TUPLE_REPLY)?)?;
        let state = |path: &[u16]| nested(attributes, path)?.first().copied();
        // `enum tcp_conntrack` and `enum sctp_conntrack`
        let (protocol, phase) = match (number, state(&CTA_TCP_STATE), state(&CTA_SCTP_STATE)) {
            (6, Some(1), _) => (Protocol::Tcp, Phase::Opening),
            (6, Some(2..=5), _) => (Protocol::Tcp, Phase::Open),
            (6, ..) => (Protocol::Tcp, Phase::Closed),
            (17, ..) => (Protocol::Udp, Phase::Open),
            (132, _, Some(3..=6)) => (Protocol::Sctp, Phase::Open),
            (132, ..) => (Protocol::Sctp, Phase::Closed),
            _ => return None,
        };
        let mut identity = header.to_vec();
        identity.extend(encoded(CTA_TUPLE_ORIG | NLA_F_NESTED, original));
        if let Some(zone) = attribute(attributes, CTA_ZONE) {
            identity.extend(encoded(CTA_ZONE, zone));
        }
        Some(Self {
            protocol,
            client: client.ip(),
            destination,
            backend,
            phase,
            identity,
        })
    }
}

/// The flows whose destination was changed, by anyone, that `keep` accepts.
pub(in crate::host) fn translated(keep: impl Fn(&Flow) -> bool) -> io::Result<Vec<Flow>> {
    // Kernels before 5.15 ignore the filter.
    let filter =
        [CTA_STATUS, CTA_STATUS_MASK].map(|kind| encoded(kind, &IPS_DST_NAT.to_be_bytes()));
    tracked(&filter.concat(), |flow| flow.is_translated() && keep(flow))
}

/// The next packet of each of these flows will be taken for the first.
pub(in crate::host) fn forget(is_stale: impl Fn(&Flow) -> bool) -> io::Result<()> {
    let delete = |flow: Flow| Request {
        kind: CT_DELETE,
        flags: 0,
        payload: flow.identity,
    };
    let requests = Vec::from_iter(tracked(&[], is_stale)?.into_iter().map(delete));
    // Some will have ended by themselves.
    Netlink::open(NETLINK_NETFILTER)?.call_all(&requests);
    Ok(())
}

fn tracked(filter: &[u8], keep: impl Fn(&Flow) -> bool) -> io::Result<Vec<Flow>> {
    let request = Request {
        kind: CT_GET,
        flags: 0,
        payload: [&[0; 4], filter].concat(),
    };
    Netlink::open(NETLINK_NETFILTER)?.dump(&request, |payload| Flow::parse(payload).filter(&keep))
}

fn tuple(tuple: &[u8]) -> Option<(u8, SocketAddr, SocketAddr)> {
    let (addresses, ports) = (attribute(tuple, 1)?, attribute(tuple, 2)?);
    let end = |v4, v6, port| {
        let address = ip(attribute(addresses, v4).or_else(|| attribute(addresses, v6))?)?;
        let port = u16::from_be_bytes(attribute(ports, port)?.try_into().ok()?);
        Some(SocketAddr::new(address, port))
    };
    Some((*attribute(ports, 1)?.first()?, end(1, 3, 2)?, end(2, 4, 3)?))
}

fn encoded(kind: u16, value: &[u8]) -> Vec<u8> {
    emitted(&DefaultNla::new(kind, value.to_vec()))
}

/// The local address of each TCP connection that may still carry data.
pub(in crate::host) fn sockets() -> io::Result<Vec<IpAddr>> {
    const FIN_WAIT2: u8 = 5;
    // ESTABLISHED, SYN_RECV, FIN_WAIT1, FIN_WAIT2, CLOSE_WAIT, LAST_ACK and CLOSING
    let states: u32 = [1, 3, 4, FIN_WAIT2, 8, 9, 11].iter().map(|s| 1 << s).sum();
    let mut netlink = Netlink::open(NETLINK_SOCK_DIAG)?;
    let mut addresses = Vec::new();
    for (family, length) in [(AF_INET, 4), (AF_INET6, 16)] {
        // `struct inet_diag_req_v2`, answered by `struct inet_diag_msg`
        let request = Request {
            kind: SOCK_DIAG_BY_FAMILY,
            flags: 0,
            payload: [&[family, 6, 0, 0][..], &states.to_ne_bytes(), &[0; 48]].concat(),
        };
        addresses.extend(netlink.dump(&request, |socket| {
            let is_over = *socket.get(1)? == FIN_WAIT2 && socket.get(68..72)? == [0; 4];
            let address = ip(socket.get(8..8 + length)?)?.to_canonical();
            (!is_over).then_some(address)
        })?);
    }
    Ok(addresses)
}

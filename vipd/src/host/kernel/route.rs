//! Routes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::ControlFlow,
    time::Duration,
};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, Parseable};
use netlink_packet_route::{
    AddressFamily,
    route::{
        RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
        RouteNextHop, RouteScope, RouteType, RouteVia,
    },
};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::{
    family,
    netlink::{Netlink, Request},
    seconds,
};
use crate::host::mark::PROTOCOL;

pub(crate) const NEW: u16 = 24;
pub(crate) const DELETE: u16 = 25;
const GET: u16 = 26;
const RTAX_MTU: u32 = 2;

pub(crate) const MAIN_TABLE: u32 = 254;
pub(crate) const LOCAL_TABLE: u32 = 255;
pub(crate) const KERNEL: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Route {
    pub prefix: IpNet,
    pub table: u32,
    pub kind: RouteType,
    pub protocol: u8,
    pub metric: u32,
    /// The address that the node's own clients use on it.
    pub source: Option<IpAddr>,
    pub hops: Vec<Hop>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Hop {
    pub gateway: Option<IpAddr>,
    /// Zero leaves the choice to the kernel.
    pub link: u32,
}

impl Route {
    /// One of vipd's own.
    pub(crate) fn unicast(prefix: IpNet, table: u32, metric: u32, hops: Vec<Hop>) -> Self {
        Self {
            prefix,
            table,
            kind: RouteType::Unicast,
            protocol: PROTOCOL,
            metric,
            source: None,
            hops,
        }
    }

    /// Makes the whole prefix this node's.
    pub(crate) fn local(prefix: IpNet, metric: u32, link: u32) -> Self {
        let gateway = None;
        Self {
            kind: RouteType::Local,
            ..Self::unicast(prefix, LOCAL_TABLE, metric, vec![Hop { gateway, link }])
        }
    }

    /// None also for a route that has expired, which the kernel lists until it collects garbage.
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let message = RouteMessage::parse(payload).ok()?;
        let header = message.header;
        let mut destination: IpAddr = match header.address_family {
            AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let (mut table, mut metric, mut source) = (header.table.into(), 0, None);
        let mut hops = vec![Hop::parse(0, &message.attributes)];
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip(address)?,
                RouteAttribute::PrefSource(address) => source = ip(address),
                RouteAttribute::Table(value) => table = *value,
                RouteAttribute::Priority(value) => metric = *value,
                RouteAttribute::CacheInfo(info) if (info.expires as i32) < 0 => return None,
                RouteAttribute::MultiPath(paths) => {
                    let hop = |p: &RouteNextHop| Hop::parse(p.interface_index, &p.attributes);
                    hops = paths.iter().map(hop).collect();
                }
                _ => {}
            }
        }
        Some(Self {
            prefix: IpNet::new(destination, header.destination_prefix_length).ok()?,
            table,
            kind: header.kind,
            protocol: header.protocol.into(),
            metric,
            source,
            hops,
        })
    }

    pub(crate) fn replace(&self) -> Request {
        Request::new(NEW, NLM_F_CREATE | NLM_F_REPLACE, &self.message())
    }

    pub(crate) fn replace_with_locked_mtu(&self, mtu: u32) -> Request {
        let mut message = self.message();
        let metrics = vec![RouteMetric::Lock(1 << RTAX_MTU), RouteMetric::Mtu(mtu)];
        message.attributes.push(RouteAttribute::Metrics(metrics));
        Request::new(NEW, NLM_F_CREATE | NLM_F_REPLACE, &message)
    }

    /// Fails if anyone has a route with this prefix and metric.
    pub(crate) fn create(&self) -> Request {
        Request::new(NEW, NLM_F_CREATE | NLM_F_EXCL, &self.message())
    }

    /// Puts an IPv4 route before the others of its prefix and metric.
    pub(crate) fn prepend(&self) -> Request {
        Request::new(NEW, NLM_F_CREATE, &self.message())
    }

    /// Only IPv6 routes can expire.
    pub(crate) fn replace_for(&self, lifetime: Duration) -> Request {
        self.expiring(NLM_F_REPLACE, lifetime)
    }

    /// The kernel answers `EEXIST`, but takes the new lifetime, and wakes nobody who follows routes.
    pub(crate) fn renew(&self, lifetime: Duration) -> Request {
        self.expiring(0, lifetime)
    }

    /// Whatever its next hops are, if `hops` is empty.
    pub(crate) fn delete(&self) -> Request {
        let mut message = self.message();
        message.header.scope = RouteScope::NoWhere;
        Request::new(DELETE, 0, &message)
    }

    fn expiring(&self, flags: u16, lifetime: Duration) -> Request {
        let mut message = self.message();
        message
            .attributes
            .push(RouteAttribute::Expires(seconds(lifetime)));
        Request::new(NEW, NLM_F_CREATE | flags, &message)
    }

    fn message(&self) -> RouteMessage {
        let destination = self.prefix.addr();
        let mut message = RouteMessage::default();
        message.header.address_family = family(destination);
        message.header.destination_prefix_length = self.prefix.prefix_len();
        message.header.protocol = self.protocol.into();
        message.header.kind = self.kind;
        message.header.scope = match self.hops[..] {
            _ if self.kind == RouteType::Local => RouteScope::Host,
            [Hop { gateway: None, .. }] => RouteScope::Link,
            _ => RouteScope::Universe,
        };
        let attributes = &mut message.attributes;
        attributes.extend([
            RouteAttribute::Destination(destination.into()),
            RouteAttribute::Table(self.table),
            RouteAttribute::Priority(self.metric),
        ]);
        attributes.extend(self.source.map(|ip| RouteAttribute::PrefSource(ip.into())));
        match &self.hops[..] {
            [] => {}
            [hop] => {
                attributes.extend(hop.via(destination));
                attributes.push(RouteAttribute::Oif(hop.link));
            }
            hops => {
                let paths = hops.iter().map(|hop| hop.path(destination));
                attributes.push(RouteAttribute::MultiPath(paths.collect()));
            }
        }
        message
    }
}

impl Hop {
    fn parse(link: u32, attributes: &[RouteAttribute]) -> Self {
        let gateway = None;
        let mut hop = Self { gateway, link };
        for attribute in attributes {
            match attribute {
                RouteAttribute::Gateway(address) => hop.gateway = ip(address),
                RouteAttribute::Via(RouteVia::Inet6(ip)) => hop.gateway = Some((*ip).into()),
                RouteAttribute::Oif(link) => hop.link = *link,
                _ => {}
            }
        }
        hop
    }

    fn via(self, destination: IpAddr) -> Option<RouteAttribute> {
        Some(match (destination, self.gateway?) {
            // RFC 8950
            (IpAddr::V4(_), IpAddr::V6(gateway)) => RouteAttribute::Via(RouteVia::Inet6(gateway)),
            (_, gateway) => RouteAttribute::Gateway(gateway.into()),
        })
    }

    fn path(self, destination: IpAddr) -> RouteNextHop {
        let mut path = RouteNextHop::default();
        path.interface_index = self.link;
        path.attributes.extend(self.via(destination));
        path
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

/// Enough to pass over most of a full table without parsing it.
pub(crate) fn header(payload: &[u8]) -> RouteHeader {
    RouteHeader::parse(payload).unwrap_or_default()
}

/// The routes of one table, or those of one protocol in every table.
pub(crate) fn list(
    netlink: &mut Netlink,
    table: Option<u32>,
    protocol: Option<u8>,
) -> io::Result<Vec<Route>> {
    let mut routes = Vec::new();
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        let is_wanted = |route: &Route| {
            table.is_none_or(|table| table == route.table)
                && protocol.is_none_or(|protocol| protocol == route.protocol)
        };
        let request = dump_request(family, table, protocol);
        match netlink.dump(&request, |payload| Route::parse(payload).filter(is_wanted)) {
            // The table has never had a route.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            // Without IPv6 the kernel answers that question with IPv4's routes.
            found => routes.extend(
                (found?.into_iter()).filter(|route| super::family(route.prefix.addr()) == family),
            ),
        }
    }
    Ok(routes)
}

/// The main table's best default routes, other than those that vipd has learned.
pub(crate) fn defaults() -> io::Result<Vec<Route>> {
    let mut best = Vec::new();
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        let request = dump_request(family, Some(MAIN_TABLE), None);
        let found = Netlink::open(NETLINK_ROUTE)?.dump_while(&request, |message| {
            let route = Route::parse(message.payload).filter(|route| route.table == MAIN_TABLE);
            match route {
                // IPv4 routes come in order, and a full table may follow.
                Some(Route {
                    prefix: IpNet::V4(prefix),
                    ..
                }) if !prefix.addr().is_unspecified() => ControlFlow::Break(()),
                route => ControlFlow::Continue(route.filter(|route| {
                    route.prefix.prefix_len() == 0
                        && route.kind == RouteType::Unicast
                        && route.protocol != PROTOCOL
                        && super::family(route.prefix.addr()) == family
                })),
            }
        });
        let mut routes = match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            found => found?,
        };
        let lowest = routes.iter().map(|route| route.metric).min();
        routes.retain(|route| Some(route.metric) == lowest);
        best.append(&mut routes);
    }
    Ok(best)
}

/// The route that the policy rules and tables choose for such a packet, with all its next hops.
pub(crate) fn matching(netlink: &mut Netlink, from: Option<IpAddr>, to: IpAddr) -> Option<Route> {
    let length = |address| IpNet::from(address).prefix_len();
    let mut message = RouteMessage::default();
    message.header.address_family = family(to);
    message.header.source_prefix_length = from.map_or(0, length);
    message.header.destination_prefix_length = length(to);
    message.header.flags = RouteFlags::FibMatch;
    message.attributes = vec![RouteAttribute::Destination(to.into())];
    (message.attributes).extend(from.map(|from| RouteAttribute::Source(from.into())));
    netlink
        .get(&Request::new(GET, 0, &message), Route::parse)
        .ok()?
}

fn dump_request(family: AddressFamily, table: Option<u32>, protocol: Option<u8>) -> Request {
    let mut message = RouteMessage::default();
    message.header.address_family = family;
    message.header.protocol = protocol.unwrap_or(0).into();
    message.attributes.extend(table.map(RouteAttribute::Table));
    Request::new(GET, 0, &message)
}

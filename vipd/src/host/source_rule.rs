//! Sends replies from a VIP to the node's own subnet through the gateway.
//!
//! A client there reaches the VIP through the router, and a stateful router drops a connection
//! whose replies it never sees. The rule's table has routes for those subnets alone, so all other
//! replies, those to the node's own pods too, fall through to the main table.

use std::{collections::BTreeSet, io};

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, Parseable};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};

use super::{
    kernel::{
        Kernel, View, family,
        netlink::Request,
        route::{self, Route},
    },
    mark::PROTOCOL,
};

const NEW: u16 = 32;
const DELETE: u16 = 33;
const GET: u16 = 34;
const PRIORITY: u32 = 118;
/// The kernel tries the rules one by one, for every packet.
const MAX_RULES: usize = 256;

/// With no VIPs, it takes rules and routes away.
pub(super) fn apply(kernel: &mut Kernel, vips: &[IpNet]) -> Result<(), String> {
    let mut sources = BTreeSet::from_iter(IpNet::aggregate(&vips.to_vec()));
    let needed = sources.len();
    if needed > MAX_RULES {
        sources.clear();
    }
    let mut routes = routes(&kernel.view);
    routes.retain(|route| {
        (sources.iter()).any(|vip| family(vip.addr()) == family(route.prefix.addr()))
    });
    write(kernel, &sources, &routes)
        .map_err(|error| format!("cannot write the source rule: {error}"))?;
    if needed > MAX_RULES {
        Err(format!(
            "source-rule is off: these VIPs need {needed} rules, and the limit is {MAX_RULES}"
        ))
    } else if needed > 0 && routes.is_empty() {
        Err("source-rule has no effect: the node has no default gateway".to_owned())
    } else {
        Ok(())
    }
}

/// For each subnet on a link with a default gateway, a route through that gateway.
fn routes(view: &View) -> Vec<Route> {
    let mut subnets = Vec::from_iter(view.node_addresses().map(|a| (a.net.trunc(), a.link)));
    subnets.sort();
    subnets.dedup_by_key(|(subnet, _)| *subnet);
    let route = |(subnet, link): (IpNet, u32)| {
        let defaults = view.defaults.iter();
        let hops = defaults.filter(|route| family(route.prefix.addr()) == family(subnet.addr()));
        let mut hops = hops.flat_map(|route| route.hops.iter().copied());
        let hop = hops.find(|hop| hop.link == link && hop.gateway.is_some())?;
        let (table, metric) = (view.mark.route_metric(), view.mark.address_metric());
        Some(Route::unicast(subnet, table, metric, vec![hop]))
    };
    subnets.into_iter().filter_map(route).collect()
}

fn write(kernel: &mut Kernel, sources: &BTreeSet<IpNet>, routes: &[Route]) -> io::Result<()> {
    let table = kernel.view.mark.route_metric();
    let netlink = &mut kernel.netlink;
    let old_routes = route::list(netlink, Some(table), None)?;
    let list = Request::new(GET, 0, &RuleMessage::default());
    let old_sources = BTreeSet::from_iter(netlink.dump(&list, |rule| source_of(rule, table))?);

    let stale =
        (old_routes.iter()).filter(|old| !routes.iter().any(|new| new.prefix == old.prefix));
    let fresh = routes.iter().filter(|new| !old_routes.contains(new));
    let mut requests = Vec::from_iter(stale.map(Route::delete).chain(fresh.map(Route::replace)));
    let added = sources.difference(&old_sources);
    requests.extend(added.map(|&vip| Request::new(NEW, NLM_F_CREATE, &rule(vip, table))));
    let removed = old_sources.difference(sources);
    requests.extend(removed.map(|&vip| Request::new(DELETE, 0, &rule(vip, table))));
    let outcomes = netlink.call_all(&requests).into_iter();
    Ok(outcomes.collect::<Result<(), _>>()?)
}

fn rule(source: IpNet, table: u32) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.family = family(source.addr());
    message.header.src_len = source.prefix_len();
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![
        RuleAttribute::Source(source.addr()),
        RuleAttribute::Table(table),
        RuleAttribute::Priority(PRIORITY),
        RuleAttribute::Protocol(PROTOCOL.into()),
    ];
    message
}

fn source_of(payload: &[u8], table: u32) -> Option<IpNet> {
    let message = RuleMessage::parse(payload).ok()?;
    if !message.attributes.contains(&RuleAttribute::Table(table)) {
        return None;
    }
    message
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            RuleAttribute::Source(address) => IpNet::new(*address, message.header.src_len).ok(),
            _ => None,
        })
}

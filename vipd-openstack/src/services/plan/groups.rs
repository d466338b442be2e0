//! The security group that opens a Service's node ports.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::json;

use super::Planner;
use crate::{
    cloud::neutron::{Port, Rule, SecurityGroup},
    services::{
        Refusal,
        desired::Desired,
        placement,
        world::{Kind, Write},
    },
};

/// A protocol, a port, and who may reach it.
type Opening = (String, u16, IpNet);

pub(super) fn converge(
    planner: Planner<'_>,
    desired: &Desired,
    subnet: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Write>, Refusal> {
    let mut missing = openings(planner, desired, subnet)?;
    let wanted_ports = guarded_ports(planner, desired, subnet, warnings)?;
    let groups = own_groups(planner);
    let Some((group, twins)) = groups.split_first() else {
        let identity = planner.identity;
        let fields = json!({ "name": identity.group_name, "description": identity.description });
        return Ok(vec![Kind::Group.create(fields)]);
    };
    // Among these are the rules that a new group comes with, which would let everything out.
    let rules = group.security_group_rules.iter();
    let unwanted = rules.filter(|rule| !opening(rule).is_some_and(|it| missing.remove(&it)));
    let deletions: Vec<_> = unwanted.map(|rule| Kind::Rule.delete(&rule.id)).collect();
    let additions = missing.into_iter().map(|(protocol, port, from)| {
        Kind::Rule.create(json!({
            "security_group_id": group.id,
            "direction": "ingress",
            "ethertype": if desired.ipv6 { "IPv6" } else { "IPv4" },
            "protocol": protocol,
            "port_range_min": port,
            "port_range_max": port,
            "remote_ip_prefix": from,
        }))
    });
    let mut writes: Vec<_> = additions.chain(deletions).collect();
    for port in &planner.world.ports {
        let wanted = wanted_ports.contains(&*port.id).then_some(*group);
        writes.extend(set_group(port, &groups, wanted));
    }
    writes.extend(twins.iter().map(|twin| Kind::Group.delete(&twin.id)));
    Ok(writes)
}

pub(super) fn remove(planner: Planner<'_>) -> Vec<Write> {
    let groups = own_groups(planner);
    let ports = planner.world.ports.iter();
    let releases = ports.filter_map(|port| set_group(port, &groups, None));
    releases
        .chain(groups.iter().map(|group| Kind::Group.delete(&group.id)))
        .collect()
}

fn own_groups(planner: Planner<'_>) -> Vec<&SecurityGroup> {
    let identity = planner.identity;
    let mut groups = Vec::from_iter(&planner.world.groups);
    groups.retain(|it| it.name == identity.group_name && it.project_id == identity.project_id);
    groups.sort_by_key(|group| &group.id);
    groups
}

fn openings(
    planner: Planner<'_>,
    desired: &Desired,
    subnet: Option<&str>,
) -> Result<BTreeSet<Opening>, Refusal> {
    // OVN keeps the client's address, where a proxy connects from its own.
    let sources = match subnet.and_then(|id| planner.world.subnet(id)) {
        _ if desired.is_ovn() => desired.clients(),
        Some(subnet) => [subnet.cidr].into(),
        None => refuse!(
            "the members' subnet {:?} cannot be seen",
            subnet.unwrap_or_default()
        ),
    };
    let ports = desired.ports.iter();
    let ports = ports.flat_map(|it| [(it.transport(), it.node_port), ("TCP", it.monitor_port)]);
    let mut openings = BTreeSet::new();
    for (protocol, number) in ports {
        let open = |&from| Some((protocol.to_ascii_lowercase(), number?, from));
        openings.extend(sources.iter().filter_map(open));
    }
    Ok(openings)
}

fn guarded_ports<'a>(
    planner: Planner<'a>,
    desired: &Desired,
    subnet: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<&'a str>, Refusal> {
    let enforces_ranges = desired.is_ovn() && !desired.source_ranges.is_empty();
    let mut ids = BTreeSet::new();
    for node in &desired.backends {
        let name = &node.name;
        match placement::node_port(node, subnet, planner.world) {
            Some((port, _)) if port.port_security_enabled != Some(false) => {
                ids.insert(port.id.as_str());
            }
            _ if enforces_ranges => refuse!(
                "the source ranges cannot be enforced: the Node {name} has no port with port security"
            ),
            Some(_) => {}
            None => warnings.push(format!(
                "the Node {name} has no port to put a security group on"
            )),
        }
    }
    Ok(ids)
}

fn opening(rule: &Rule) -> Option<Opening> {
    let port = rule
        .port_range_min
        .filter(|_| rule.port_range_min == rule.port_range_max)?;
    let from = rule
        .remote_ip_prefix
        .filter(|_| rule.direction == "ingress")?;
    Some((rule.protocol.as_ref()?.to_ascii_lowercase(), port, from))
}

/// Leaves `port` with only `wanted` out of the `own` groups.
fn set_group(port: &Port, own: &[&SecurityGroup], wanted: Option<&SecurityGroup>) -> Option<Write> {
    let actual = BTreeSet::from_iter(&port.security_groups);
    let mut ids = actual.clone();
    ids.retain(|id| own.iter().all(|group| group.id != **id));
    ids.extend(wanted.map(|group| &group.id));
    let kind = Kind::Port {
        revision: port.revision_number,
    };
    (ids != actual).then(|| kind.update(&port.id, json!({ "security_groups": ids })))
}

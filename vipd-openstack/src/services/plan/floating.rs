//! The floating IP.

use serde_json::{Value, json};

use super::{Claim, Planner, without_nulls};
use crate::{
    cloud::neutron::FloatingIp,
    services::{
        Refusal,
        desired::Desired,
        identity::{FLOATING_PREFIX, Identity},
        placement,
        world::{Kind, Verb, Write},
    },
};

pub(super) fn converge(
    planner: Planner<'_>,
    desired: &Desired,
    claim: &Claim<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Write>, Refusal> {
    let attached = planner.world.floating_ip_of(claim.balancer);
    let is_wanted = |ip: &FloatingIp| {
        !desired.internal
            && desired
                .address
                .is_none_or(|it| ip.floating_ip_address == Some(it))
    };
    if desired.ipv6 || attached.is_some_and(is_wanted) {
        return Ok(Vec::new());
    }
    if !claim.is_owner() {
        let lack = "the load balancer lacks the floating IP that is asked for";
        warnings.push(format!("{lack}, and only its owner can attach one"));
        return Ok(Vec::new());
    }
    let detach = |ip: &FloatingIp| Kind::FloatingIp.update(&ip.id, json!({ "port_id": null }));
    if desired.internal {
        let mut writes = remove_detached(planner);
        writes
            .extend(attached.map(|ip| delete(planner.identity, ip).unwrap_or_else(|| detach(ip))));
        return Ok(writes);
    }
    let Some(port) = &claim.balancer.vip_port_id else {
        refuse!("the load balancer {} has no port", claim.balancer.id);
    };
    let existing = match desired.address {
        Some(_) => planner.world.floating_ips.iter().find(|ip| is_wanted(ip)),
        None => detached(planner).next(),
    };
    let attach = json!({ "port_id": port });
    Ok(match (existing, attached) {
        (Some(ip), _) if ip.port_id.is_some() || ip.project_id != planner.identity.project_id => {
            refuse!(
                "loadBalancerIP is the floating IP {}, which is in use",
                ip.id
            )
        }
        (Some(ip), old) => {
            let old = old.map(|old| delete(planner.identity, old).unwrap_or_else(|| detach(old)));
            old.into_iter()
                .chain([Kind::FloatingIp.update(&ip.id, attach)])
                .collect()
        }
        // Tenants are seldom allowed to choose an address, so the old one stays until the new exists.
        (None, Some(_)) => Vec::from_iter(create(planner, desired, Value::Null, warnings)?),
        (None, None) => Vec::from_iter(create(planner, desired, json!(port), warnings)?),
    })
}

/// `None` for one that was not made for a Service, or is to be kept.
pub(super) fn delete(identity: &Identity, ip: &FloatingIp) -> Option<Write> {
    (ip.description.starts_with(FLOATING_PREFIX) && !identity.keeps_floating_ip)
        .then(|| Kind::FloatingIp.delete(&ip.id))
}

pub(super) fn remove_detached(planner: Planner<'_>) -> Vec<Write> {
    detached(planner)
        .filter_map(|ip| delete(planner.identity, ip))
        .collect()
}

fn detached(planner: Planner<'_>) -> impl Iterator<Item = &FloatingIp> {
    planner.world.floating_ips.iter().filter(move |ip| {
        ip.port_id.is_none()
            && ip.project_id == planner.identity.project_id
            && ip.description == planner.identity.floating_description
    })
}

fn create(
    planner: Planner<'_>,
    desired: &Desired,
    port: Value,
    warnings: &mut Vec<String>,
) -> Result<Option<Write>, Refusal> {
    let Some(network) = placement::floating_network(&desired.placement, planner.world) else {
        warnings.push("there is no external network, so the load balancer is internal".to_owned());
        return Ok(None);
    };
    let fields = |subnet: Option<&str>| {
        without_nulls(json!({
            "description": planner.identity.floating_description,
            "floating_network_id": network,
            "floating_ip_address": desired.address,
            "subnet_id": subnet,
            "port_id": port,
        }))
    };
    let subnets = match desired.address {
        Some(_) => Vec::new(),
        None => placement::floating_subnets(&desired.placement, network, planner.world)?,
    };
    Ok(Some(Kind::FloatingIp.write(match subnets[..] {
        [] => Verb::Create(fields(None)),
        _ => Verb::CreateAny(subnets.into_iter().map(Some).map(fields).collect()),
    })))
}

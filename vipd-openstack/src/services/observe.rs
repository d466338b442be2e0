//! Reads OpenStack. A call that fails ends the observation, so nothing reads as absent by mistake.

use super::{
    desired::Desired,
    identity::Identity,
    nodes::Backend,
    plan::ownership,
    site::Site,
    world::{World, is_busy},
};
use crate::cloud::{
    Cloud, Error, Resource,
    octavia::{LoadBalancer, Provisioning},
};

/// Keeps a URL well under the 8 KiB that servers accept.
const FILTERS_IN_A_CALL: usize = 50;

/// The load balancers that may be the Service's, with their parts and floating IPs.
pub(super) async fn balancers(cloud: &Cloud, identity: &Identity) -> Result<World, Error> {
    let project = ("project_id", identity.project_id.as_str());
    let mut found: Vec<LoadBalancer> = list(cloud, &[project, ("tags", &identity.name)]).await?;
    if let Some(id) = &identity.annotated_id
        && found.iter().all(|it| it.id != *id)
    {
        found.extend(list(cloud, &[("id", id)]).await?);
    }
    let is_annotated = |it: &LoadBalancer| identity.annotated_id.as_ref() == Some(&it.id);
    let is_marked =
        |it: &LoadBalancer| it.name == identity.name && it.tags.contains(&identity.cluster_tag);
    if !found.iter().any(|it| is_annotated(it) || is_marked(it)) {
        for name in [&identity.name, &identity.legacy_name] {
            let named = list(cloud, &[project, ("name", name)]).await?;
            merge(&mut found, named, |it| &it.id);
        }
    }
    found.retain(|it| it.provisioning_status != Provisioning::Deleted);
    let mut world = World::default();
    for balancer in &found {
        if !is_busy(balancer) {
            parts(cloud, balancer, &mut world).await?;
        }
        if let Some(port) = &balancer.vip_port_id {
            world
                .floating_ips
                .extend(list(cloud, &[("port_id", port)]).await?);
        }
    }
    world.balancers = found;
    Ok(world)
}

/// What else it takes to bring about `desired`. Networks that `world` has already are not read again.
pub(super) async fn surroundings(
    cloud: &Cloud,
    site: &Site,
    identity: &Identity,
    desired: &Desired,
    world: &mut World,
) -> Result<(), Error> {
    let existing = ownership::find(identity, world).ok().flatten();
    let is_new = existing.is_none();
    let is_placed =
        existing.is_some_and(|it| desired.internal || world.floating_ip_of(it.balancer).is_some());
    let manages_groups = site.config.manage_security_groups;
    if !is_placed || desired.internal {
        described_floating_ips(cloud, identity, world).await?;
    }
    if let Some(address) = desired.address.filter(|_| !desired.internal) {
        let address = address.to_string();
        let found = list(cloud, &[("floating_ip_address", &address)]).await?;
        merge(&mut world.floating_ips, found, |ip| &ip.id);
    }
    if world.subnets.is_empty() && (!is_placed || manages_groups || desired.address.is_some()) {
        networks(cloud, world).await?;
    }
    let wanted = &desired.placement;
    if manages_groups || (is_new && wanted.subnet_id.is_none() && wanted.network_id.is_none()) {
        node_ports(cloud, &desired.backends, world).await?;
    }
    if manages_groups {
        groups(cloud, identity, world).await?;
    }
    Ok(())
}

/// What may outlast a Service's load balancer.
pub(super) async fn remains(
    cloud: &Cloud,
    identity: &Identity,
    world: &mut World,
) -> Result<(), Error> {
    described_floating_ips(cloud, identity, world).await?;
    groups(cloud, identity, world).await
}

/// Everything in the project but members, which can only be listed pool by pool.
pub(super) async fn project(cloud: &Cloud, site: &Site) -> Result<World, Error> {
    let project = [("project_id", site.project_id.as_str())];
    let mut world = World {
        balancers: list(cloud, &project).await?,
        listeners: list(cloud, &project).await?,
        pools: list(cloud, &project).await?,
        monitors: list(cloud, &project).await?,
        floating_ips: list(cloud, &project).await?,
        ..World::default()
    };
    networks(cloud, &mut world).await?;
    if site.config.manage_security_groups {
        world.groups = list(cloud, &project).await?;
        world.ports = list(cloud, &project).await?;
    }
    Ok(world)
}

pub(super) async fn networks(cloud: &Cloud, world: &mut World) -> Result<(), Error> {
    world.subnets = list(cloud, &[]).await?;
    world.external_networks = list(cloud, &[("router:external", "true")]).await?;
    Ok(())
}

pub(super) async fn node_ports(
    cloud: &Cloud,
    nodes: &[Backend],
    world: &mut World,
) -> Result<(), Error> {
    let (mut by_server, mut by_address) = (Vec::new(), Vec::new());
    for node in nodes {
        match &node.server_id {
            Some(id) => by_server.push(id.clone()),
            None => by_address.push(format!("ip_address={}", node.address)),
        }
    }
    for (key, values) in [("device_id", by_server), ("fixed_ips", by_address)] {
        for values in values.chunks(FILTERS_IN_A_CALL) {
            let filters: Vec<_> = values.iter().map(|value| (key, value.as_str())).collect();
            merge(&mut world.ports, list(cloud, &filters).await?, |it| &it.id);
        }
    }
    Ok(())
}

async fn parts(cloud: &Cloud, balancer: &LoadBalancer, world: &mut World) -> Result<(), Error> {
    let of_balancer = [("loadbalancer_id", balancer.id.as_str())];
    if !balancer.listeners.is_empty() {
        world.listeners.extend(list(cloud, &of_balancer).await?);
    }
    let known = world.pools.len();
    if !balancer.pools.is_empty() {
        world.pools.extend(list(cloud, &of_balancer).await?);
    }
    for pool in world.pools.iter().skip(known) {
        if !pool.members.is_empty() {
            let members = cloud.under(&pool.id).list(&[]).await?;
            world.members.insert(pool.id.clone(), members);
        }
        if let Some(id) = &pool.healthmonitor_id {
            world.monitors.extend(cloud.all().get(id).await?);
        }
    }
    Ok(())
}

async fn described_floating_ips(
    cloud: &Cloud,
    identity: &Identity,
    world: &mut World,
) -> Result<(), Error> {
    let found = list(cloud, &[("description", &identity.floating_description)]).await?;
    merge(&mut world.floating_ips, found, |ip| &ip.id);
    Ok(())
}

async fn groups(cloud: &Cloud, identity: &Identity, world: &mut World) -> Result<(), Error> {
    world.groups = list(cloud, &[("name", &identity.group_name)]).await?;
    for id in Vec::from_iter(world.groups.iter().map(|group| group.id.clone())) {
        let ports = list(cloud, &[("security_groups", &id)]).await?;
        merge(&mut world.ports, ports, |port| &port.id);
    }
    Ok(())
}

/// What two lists both hold must not look like twins.
fn merge<R>(known: &mut Vec<R>, found: Vec<R>, id: fn(&R) -> &String) {
    known.retain(|old| found.iter().all(|new| id(new) != id(old)));
    known.extend(found);
}

async fn list<R: Resource>(cloud: &Cloud, filters: &[(&str, &str)]) -> Result<Vec<R>, Error> {
    cloud.all().list(filters).await
}

//! Reads OpenStack. A call that fails ends the observation, so nothing reads as absent by mistake.

use super::{
    desired::Desired,
    identity::Identity,
    nodes::Backend,
    site::Site,
    world::{World, is_busy},
};
use crate::cloud::{
    Cloud, Error, Resource,
    neutron::Port,
    octavia::{LoadBalancer, Provisioning},
};

/// Keeps a URL well under the 8 KiB that servers accept.
const FILTERS_IN_A_CALL: usize = 50;

/// The load balancers that may be the Service's, with their parts and floating IPs.
pub(super) async fn balancers(cloud: &Cloud, identity: &Identity) -> Result<World, Error> {
    let project = ("project_id", identity.project_id.as_str());
    let mut found: Vec<LoadBalancer> = list(cloud, &[project, ("tags", &identity.name)]).await?;
    let mut lacks_annotated = true;
    if let Some(id) = &identity.annotated_id {
        if found.iter().all(|it| it.id != *id) {
            found.extend(list(cloud, &[("id", id)]).await?);
        }
        lacks_annotated = found.iter().all(|it| it.id != *id);
    }
    for name in [&identity.name, &identity.legacy_name] {
        if lacks_annotated && found.iter().all(|it| it.name != identity.name) {
            found.extend(list(cloud, &[project, ("name", name)]).await?);
        }
    }
    found.retain(|it| it.provisioning_status != Provisioning::Deleted);
    let mut world = World::default();
    for balancer in found.iter().filter(|it| !is_busy(it)) {
        parts(cloud, balancer, &mut world).await?;
    }
    world.balancers = found;
    Ok(world)
}

/// What else it takes to bring about `desired`.
pub(super) async fn surroundings(
    cloud: &Cloud,
    site: &Site,
    identity: &Identity,
    desired: &Desired,
    world: &mut World,
) -> Result<(), Error> {
    let is_placed = |it| desired.internal || world.floating_ip_of(it).is_some();
    let is_placed = matches!(&world.balancers[..], [only] if is_placed(only));
    let manages_groups = site.config.manage_security_groups;
    if !is_placed || desired.internal {
        described_floating_ips(cloud, identity, world).await?;
    }
    if let Some(address) = desired.address.filter(|_| !desired.internal) {
        let address = address.to_string();
        let found = list(cloud, &[("floating_ip_address", &address)]).await?;
        world.floating_ips.extend(found);
    }
    if !is_placed || manages_groups || desired.address.is_some() {
        networks(cloud, world).await?;
    }
    let wanted = &desired.placement;
    if manages_groups || (!is_placed && wanted.subnet_id.is_none() && wanted.network_id.is_none()) {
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
            add_ports(world, list(cloud, &filters).await?);
        }
    }
    Ok(())
}

async fn parts(cloud: &Cloud, balancer: &LoadBalancer, world: &mut World) -> Result<(), Error> {
    let of_balancer = [("loadbalancer_id", balancer.id.as_str())];
    world.listeners.extend(list(cloud, &of_balancer).await?);
    let known = world.pools.len();
    world.pools.extend(list(cloud, &of_balancer).await?);
    for pool in world.pools.iter().skip(known) {
        if !pool.members.is_empty() {
            let members = cloud.under(&pool.id).list(&[]).await?;
            world.members.insert(pool.id.clone(), members);
        }
        if let Some(id) = &pool.healthmonitor_id {
            world.monitors.extend(cloud.all().get(id).await?);
        }
    }
    if let Some(port) = &balancer.vip_port_id {
        world
            .floating_ips
            .extend(list(cloud, &[("port_id", port)]).await?);
    }
    Ok(())
}

async fn described_floating_ips(
    cloud: &Cloud,
    identity: &Identity,
    world: &mut World,
) -> Result<(), Error> {
    let found = list(cloud, &[("description", &identity.floating_description)]).await?;
    world.floating_ips.extend(found);
    Ok(())
}

async fn groups(cloud: &Cloud, identity: &Identity, world: &mut World) -> Result<(), Error> {
    world.groups = list(cloud, &[("name", &identity.group_name)]).await?;
    for id in Vec::from_iter(world.groups.iter().map(|group| group.id.clone())) {
        add_ports(world, list(cloud, &[("security_groups", &id)]).await?);
    }
    Ok(())
}

fn add_ports(world: &mut World, ports: Vec<Port>) {
    world
        .ports
        .retain(|old| ports.iter().all(|new| new.id != old.id));
    world.ports.extend(ports);
}

async fn list<R: Resource>(cloud: &Cloud, filters: &[(&str, &str)]) -> Result<Vec<R>, Error> {
    cloud.all().list(filters).await
}

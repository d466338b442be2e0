//! Octavia and Neutron in memory. It refuses what they refuse.

mod passes;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub(super) use self::passes::Calls;
use crate::{
    cloud::{
        Ref,
        neutron::{FloatingIp, Port, SecurityGroup},
        octavia::{Listener, LoadBalancer, Member, Monitor, Pool, Provisioning},
    },
    services::{
        desired::transport,
        world::{Kind, Verb, World, Write, is_busy},
    },
};

/// Why a call was refused.
pub(super) type Outcome = Result<(), &'static str>;

#[derive(Debug, Clone)]
pub(super) struct Model {
    pub(super) world: World,
    /// What becomes of the next load balancers that are built.
    pub(super) builds_fail: bool,
    last_id: u32,
}

impl Model {
    /// It has a subnet, an external network, and ports for the Nodes 1 to 3.
    pub(super) fn new() -> Self {
        let port = |number| {
            made(
                &format!("port-{number}"),
                &json!({
                    "device_id": format!("server-{number}"),
                    "fixed_ips": [{ "subnet_id": "nodes", "ip_address": format!("192.0.2.{number}") }],
                    "security_groups": ["default"],
                }),
            )
        };
        let world = World {
            subnets: vec![made("nodes", &json!({ "cidr": "192.0.2.0/24" }))],
            external_networks: vec![made("public", &json!({ "subnets": ["hidden"] }))],
            ports: (1..=3).map(port).collect(),
            ..World::default()
        };
        Self {
            world,
            builds_fail: false,
            last_id: 0,
        }
    }

    /// Lets Octavia finish what is PENDING.
    pub(super) fn settle(&mut self) {
        for balancer in self.world.balancers.iter_mut().filter(|it| is_busy(it)) {
            balancer.provisioning_status = match balancer.provisioning_status {
                Provisioning::PendingCreate if self.builds_fail => Provisioning::Error,
                _ => Provisioning::Active,
            };
        }
    }

    fn apply(&mut self, write: &Write) -> Outcome {
        if let Some(id) = &write.balancer {
            let balancer = find(&mut self.world.balancers, id)?;
            let is_scrapped =
                write.kind == Kind::Balancer && matches!(write.verb, Verb::DeleteWithParts(_));
            match balancer.provisioning_status {
                Provisioning::Active => {}
                Provisioning::Error if is_scrapped => {}
                _ => return Err("the load balancer is immutable"),
            }
            balancer.provisioning_status = Provisioning::PendingUpdate;
        }
        match &write.verb {
            Verb::Create(fields) => self.create(&write.kind, fields),
            Verb::CreateAny(choices) => self.create(&write.kind, &choices[0]),
            Verb::Update(id, fields) => self.update(&write.kind, id, fields),
            Verb::ReplaceAll(all) => {
                let Kind::Member { pool } = &write.kind else {
                    return Err("only members are replaced");
                };
                self.world.members.remove(pool);
                all.iter().try_for_each(|it| self.create(&write.kind, it))
            }
            Verb::Delete(id) => self.delete(&write.kind, id),
            Verb::DeleteWithParts(id) => self.delete_with_parts(id),
        }
    }

    pub(super) fn create(&mut self, kind: &Kind, fields: &Value) -> Outcome {
        self.last_id += 1;
        // IDs come in no useful order.
        let id = format!("{:08x}", self.last_id.wrapping_mul(0x9e37_79b9));
        let [.., high, low] = self.last_id.to_be_bytes();
        let parent = |key: &str| fields[key].as_str().ok_or("it has no parent");
        let refer = |id: &str| vec![Ref { id: id.to_owned() }];
        let world = &mut self.world;
        match kind {
            Kind::Balancer => world.balancers.push(LoadBalancer {
                provisioning_status: Provisioning::PendingCreate,
                vip_address: Some([10, 0, high, low].into()),
                vip_port_id: Some(format!("vip-{id}")),
                ..made(&id, fields)
            }),
            Kind::Listener => {
                let loadbalancers = refer(parent("loadbalancer_id")?);
                let new = Listener {
                    loadbalancers,
                    ..made(&id, fields)
                };
                let place = |it: &Listener| {
                    (
                        it.loadbalancers.clone(),
                        it.protocol_port,
                        transport(&it.protocol),
                    )
                };
                refuse_if(
                    world.listeners.iter().any(|it| place(it) == place(&new)),
                    "the port is taken",
                )?;
                world.listeners.push(new);
            }
            Kind::Pool => {
                let listener = find(&mut world.listeners, parent("listener_id")?)?;
                refuse_if(listener.default_pool_id.is_some(), "it has a pool")?;
                listener.default_pool_id = Some(id.clone());
                let (loadbalancers, listeners) =
                    (listener.loadbalancers.clone(), refer(&listener.id));
                world.pools.push(Pool {
                    loadbalancers,
                    listeners,
                    ..made(&id, fields)
                });
            }
            Kind::Member { pool } => {
                find(&mut world.pools, pool)?;
                let (new, all): (Member, _) = (
                    made(&id, fields),
                    world.members.entry(pool.clone()).or_default(),
                );
                let place = |it: &Member| (it.address, it.protocol_port);
                refuse_if(new.protocol_port == 0, "port 0")?;
                refuse_if(
                    all.iter().any(|it| place(it) == place(&new)),
                    "it is a member already",
                )?;
                all.push(new);
            }
            Kind::Monitor => {
                let pool = find(&mut world.pools, parent("pool_id")?)?;
                refuse_if(pool.healthmonitor_id.is_some(), "it has a monitor")?;
                pool.healthmonitor_id = Some(id.clone());
                world.monitors.push(Monitor {
                    pools: refer(&pool.id),
                    ..made(&id, fields)
                });
            }
            Kind::FloatingIp => {
                check_port_is_free(world, fields)?;
                let floating_ip_address = Some([198, 18, high, low].into());
                world.floating_ips.push(FloatingIp {
                    floating_ip_address,
                    ..made(&id, fields)
                });
            }
            Kind::Group => {
                let egress = json!([{ "id": format!("egress-{id}"), "direction": "egress" }]);
                world.groups.push(patched(
                    &made(&id, fields),
                    &json!({ "security_group_rules": egress }),
                ));
            }
            Kind::Rule => {
                let group = find(&mut world.groups, parent("security_group_id")?)?;
                group.security_group_rules.push(made(&id, fields));
            }
            Kind::Port { .. } => return Err("ports are not made"),
        }
        Ok(())
    }

    pub(super) fn update(&mut self, kind: &Kind, id: &str, fields: &Value) -> Outcome {
        let fixed = ["protocol", "protocol_port", "type", "provider"];
        refuse_if(
            fixed.iter().any(|key| fields.get(key).is_some()),
            "that field is fixed",
        )?;
        let world = &mut self.world;
        match kind {
            Kind::Balancer => patch(&mut world.balancers, id, fields),
            Kind::Listener => patch(&mut world.listeners, id, fields),
            Kind::Pool => patch(&mut world.pools, id, fields),
            Kind::Monitor => patch(&mut world.monitors, id, fields),
            Kind::Member { pool } => {
                patch(world.members.entry(pool.clone()).or_default(), id, fields)
            }
            Kind::FloatingIp => {
                check_port_is_free(world, fields)?;
                patch(&mut world.floating_ips, id, fields)
            }
            Kind::Port { revision } => {
                let port = find(&mut world.ports, id)?;
                refuse_if(port.revision_number != *revision, "the port has changed")?;
                port.revision_number += 1;
                patch(&mut world.ports, id, fields)
            }
            Kind::Group | Kind::Rule => Err("groups and rules are not updated"),
        }
    }

    pub(super) fn delete(&mut self, kind: &Kind, id: &str) -> Outcome {
        let world = &mut self.world;
        let forget = |reference: &mut Option<String>| drop(reference.take_if(|it| it == id));
        match kind {
            Kind::Balancer => {
                let balancer = find(&mut world.balancers, id)?.clone();
                let parts = world.listeners_of(&balancer).len() + world.pools_of(&balancer).len();
                refuse_if(parts > 0, "it has parts")?;
                world.balancers.retain(|it| it.id != id);
                for ip in &mut world.floating_ips {
                    ip.port_id
                        .take_if(|port| balancer.vip_port_id.as_ref() == Some(port));
                }
            }
            Kind::Listener => {
                world.listeners.retain(|it| it.id != id);
                world
                    .pools
                    .iter_mut()
                    .for_each(|pool| pool.listeners.retain(|it| it.id != id));
            }
            Kind::Pool => {
                world.pools.retain(|it| it.id != id);
                world.members.remove(id);
                world.monitors.retain(|it| it.pools[0].id != id);
                world
                    .listeners
                    .iter_mut()
                    .for_each(|it| forget(&mut it.default_pool_id));
            }
            Kind::Member { pool } => world
                .members
                .entry(pool.clone())
                .or_default()
                .retain(|it| it.id != id),
            Kind::Monitor => {
                world.monitors.retain(|it| it.id != id);
                world
                    .pools
                    .iter_mut()
                    .for_each(|it| forget(&mut it.healthmonitor_id));
            }
            Kind::FloatingIp => world.floating_ips.retain(|it| it.id != id),
            Kind::Group => {
                let mut used = world.ports.iter().flat_map(|port| &port.security_groups);
                refuse_if(used.any(|it| it == id), "the group is in use")?;
                world.groups.retain(|it| it.id != id);
            }
            Kind::Rule => world
                .groups
                .iter_mut()
                .for_each(|it| it.security_group_rules.retain(|it| it.id != id)),
            Kind::Port { .. } => return Err("ports are not deleted"),
        }
        Ok(())
    }

    pub(super) fn delete_with_parts(&mut self, id: &str) -> Outcome {
        let balancer = find(&mut self.world.balancers, id)?.clone();
        let before = self.world.clone();
        for pool in before.pools_of(&balancer) {
            self.delete(&Kind::Pool, &pool.id)?;
        }
        for listener in before.listeners_of(&balancer) {
            self.delete(&Kind::Listener, &listener.id)?;
        }
        self.delete(&Kind::Balancer, id)
    }
}

trait Stored: Default + Serialize + DeserializeOwned {
    fn id(&self) -> &str;
}

macro_rules! stored {
    ($($kind:ty),*) => {$(
        impl Stored for $kind {
            fn id(&self) -> &str {
                &self.id
            }
        }
    )*};
}
stored!(
    LoadBalancer,
    Listener,
    Pool,
    Member,
    Monitor,
    FloatingIp,
    SecurityGroup,
    Port
);

fn made<T: Default + Serialize + DeserializeOwned>(id: &str, fields: &Value) -> T {
    let usual = json!({ "id": id, "project_id": "p", "provisioning_status": "ACTIVE", "admin_state_up": true });
    patched(&patched(&T::default(), &usual), fields)
}

fn patched<T: Serialize + DeserializeOwned>(item: &T, fields: &Value) -> T {
    let mut all = json!(item);
    all.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    serde_json::from_value(all).unwrap()
}

fn patch<T: Stored>(all: &mut [T], id: &str, fields: &Value) -> Outcome {
    find(all, id).map(|item| *item = patched(item, fields))
}

fn find<'a, T: Stored>(all: &'a mut [T], id: &str) -> Result<&'a mut T, &'static str> {
    all.iter_mut().find(|it| it.id() == id).ok_or("not found")
}

fn check_port_is_free(world: &World, fields: &Value) -> Outcome {
    let port = fields["port_id"].as_str();
    let mut taken = world.floating_ips.iter().map(|ip| ip.port_id.as_deref());
    refuse_if(
        port.is_some() && taken.any(|it| it == port),
        "the port has a floating IP",
    )
}

fn refuse_if(is_wrong: bool, why: &'static str) -> Outcome {
    if is_wrong { Err(why) } else { Ok(()) }
}

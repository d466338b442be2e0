//! What has been seen of OpenStack, and the calls that change it.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::cloud::{
    Ref,
    neutron::{FloatingIp, Network, Port, SecurityGroup, Subnet},
    octavia::{Listener, LoadBalancer, Member, Monitor, Pool, Provisioning},
};

/// At least what concerns one Service. The planner picks that out, so there may be more.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct World {
    pub(super) balancers: Vec<LoadBalancer>,
    pub(super) listeners: Vec<Listener>,
    pub(super) pools: Vec<Pool>,
    /// By their pool's ID.
    pub(super) members: BTreeMap<String, Vec<Member>>,
    pub(super) monitors: Vec<Monitor>,
    pub(super) floating_ips: Vec<FloatingIp>,
    pub(super) groups: Vec<SecurityGroup>,
    pub(super) ports: Vec<Port>,
    pub(super) subnets: Vec<Subnet>,
    pub(super) external_networks: Vec<Network>,
}

/// One call that changes something.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Write {
    pub(super) kind: Kind,
    pub(super) verb: Verb,
    /// The load balancer that is busy for a while afterwards.
    pub(super) balancer: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Kind {
    Balancer,
    Listener,
    Pool,
    Member { pool: String },
    Monitor,
    FloatingIp,
    Group,
    Rule,
    Port { revision: u64 },
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Verb {
    Create(Value),
    /// The first of these that there is room for.
    CreateAny(Vec<Value>),
    Update(String, Value),
    ReplaceAll(Vec<Value>),
    Delete(String),
    DeleteWithParts(String),
}

impl World {
    pub(super) fn listeners_of(&self, balancer: &LoadBalancer) -> Vec<&Listener> {
        let all = self.listeners.iter();
        all.filter(|it| refers_to(&it.loadbalancers, &balancer.id))
            .collect()
    }

    pub(super) fn pools_of(&self, balancer: &LoadBalancer) -> Vec<&Pool> {
        let all = self.pools.iter();
        all.filter(|it| refers_to(&it.loadbalancers, &balancer.id))
            .collect()
    }

    pub(super) fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        let id = listener.default_pool_id.as_ref()?;
        self.pools.iter().find(|pool| pool.id == *id)
    }

    pub(super) fn monitor_of(&self, pool: &Pool) -> Option<&Monitor> {
        self.monitors
            .iter()
            .find(|it| refers_to(&it.pools, &pool.id))
    }

    pub(super) fn floating_ip_of(&self, balancer: &LoadBalancer) -> Option<&FloatingIp> {
        let port = balancer.vip_port_id.as_ref()?;
        self.floating_ips
            .iter()
            .find(|ip| ip.port_id.as_ref() == Some(port))
    }

    pub(super) fn subnet(&self, id: &str) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.id == id)
    }
}

fn refers_to(references: &[Ref], id: &str) -> bool {
    references.iter().any(|reference| reference.id == id)
}

/// Octavia refuses every change to such a load balancer, and to its parts.
pub(super) fn is_busy(balancer: &LoadBalancer) -> bool {
    use Provisioning::{Active, Deleted, Error};
    !matches!(balancer.provisioning_status, Active | Error | Deleted)
}

impl Kind {
    pub(super) fn create(self, fields: Value) -> Write {
        self.write(Verb::Create(fields))
    }

    pub(super) fn update(self, id: &str, fields: Value) -> Write {
        self.write(Verb::Update(id.to_owned(), fields))
    }

    pub(super) fn delete(self, id: &str) -> Write {
        self.write(Verb::Delete(id.to_owned()))
    }

    pub(super) fn write(self, verb: Verb) -> Write {
        Write {
            kind: self,
            verb,
            balancer: None,
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match &self.kind {
            Kind::Balancer => "load balancer",
            Kind::Listener => "listener",
            Kind::Pool => "pool",
            Kind::Member { pool } => &format!("pool {pool}'s member"),
            Kind::Monitor => "monitor",
            Kind::FloatingIp => "floating IP",
            Kind::Group => "security group",
            Kind::Rule => "security group rule",
            Kind::Port { .. } => "port",
        };
        match &self.verb {
            Verb::Create(fields) => write!(f, "create {kind} {fields}"),
            Verb::CreateAny(all) => write!(f, "create {kind}, one of {}", Value::from(&all[..])),
            Verb::Update(id, fields) => write!(f, "update {kind} {id} {fields}"),
            Verb::ReplaceAll(all) => write!(f, "replace {kind}s {}", Value::from(&all[..])),
            Verb::Delete(id) => write!(f, "delete {kind} {id}"),
            Verb::DeleteWithParts(id) => write!(f, "delete {kind} {id} with all its parts"),
        }
    }
}

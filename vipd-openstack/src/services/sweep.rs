//! Finds drift with a few list calls, however many Services there are.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    desired::Desired,
    identity::Identity,
    nodes::{self, Node},
    plan::{Plan, Planner, Ready},
    world::World,
};
use crate::{cloud::octavia::Member, config::LoadBalancerConfig};

/// What a pass knew when it found nothing to do.
pub(super) struct Settled {
    /// The Service's.
    version: String,
    identity: Identity,
    desired: Desired,
    ready: Ready,
    /// They hold for as long as the stamp does.
    members: BTreeMap<String, Vec<Member>>,
    stamp: Option<Stamp>,
}

/// When the load balancer last changed, which a change to a member counts as, and its members' IDs.
type Stamp = (Option<String>, BTreeSet<String>);

impl Settled {
    pub(super) fn new(
        version: String,
        identity: Identity,
        desired: Desired,
        ready: Ready,
        world: World,
    ) -> Self {
        Self {
            stamp: stamp(&ready.id, &world),
            version,
            identity,
            desired,
            ready,
            members: world.members,
        }
    }

    /// Whether Kubernetes still asks for the same. Most changes to Nodes change no member.
    pub(super) fn is_current(&self, version: &str, nodes: &[Node]) -> bool {
        let desired = &self.desired;
        self.version == version
            && desired.backends
                == nodes::backends(nodes, desired.node_selector.as_deref(), desired.ipv6)
    }

    /// `project` has no members, and is lent this Service's.
    pub(super) fn has_drifted(&self, config: &LoadBalancerConfig, project: &mut World) -> bool {
        project.members.clone_from(&self.members);
        let planner = Planner {
            identity: &self.identity,
            config,
            world: project,
        };
        stamp(&self.ready.id, project) != self.stamp
            || !matches!(planner.ensure(&self.desired), Ok(Plan::Ready(ready)) if ready == self.ready)
    }
}

fn stamp(id: &str, world: &World) -> Option<Stamp> {
    let balancer = world.balancers.iter().find(|balancer| balancer.id == id)?;
    let members = world
        .pools_of(balancer)
        .into_iter()
        .flat_map(|pool| &pool.members);
    Some((
        balancer.updated_at.clone(),
        members.map(|it| it.id.clone()).collect(),
    ))
}

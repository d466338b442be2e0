//! Finds drift with a few list calls, however many Services there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    desired::Desired,
    identity::Identity,
    nodes::Node,
    plan::{Plan, Planner, Ready},
    world::World,
};
use crate::{cloud::octavia::Member, config::LoadBalancerConfig};

/// What a pass knew when it found nothing to do.
pub(super) struct Settled {
    pub(super) occasion: Occasion,
    identity: Identity,
    desired: Desired,
    ready: Ready,
    /// They hold for as long as the stamp does.
    members: BTreeMap<String, Vec<Member>>,
    stamp: Option<Stamp>,
}

/// The state of Kubernetes that a pass began with.
#[derive(PartialEq, Eq)]
pub(super) struct Occasion {
    /// The Service's.
    pub(super) version: String,
    pub(super) nodes: Option<Arc<[Node]>>,
}

/// When the load balancer last changed, which a change to a member counts as, and its members' IDs.
type Stamp = (Option<String>, BTreeSet<String>);

impl Settled {
    pub(super) fn new(
        occasion: Occasion,
        mut identity: Identity,
        desired: Desired,
        ready: Ready,
        world: World,
    ) -> Self {
        (identity.annotated_id, identity.was_served) = (Some(ready.id.clone()), true);
        Self {
            stamp: stamp(&ready.id, &world),
            occasion,
            identity,
            desired,
            ready,
            members: world.members,
        }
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

//! The kind in which each agent reports on its node. It is in `vipd.io` whichever group is read.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A node's BGP sessions, as its agent last saw them. Only the agent writes it.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "vipd.io",
    version = "v1beta1",
    kind = "BGPNode",
    status = "NodeStatus"
)]
#[kube(doc = "A node's BGP sessions, as its agent last saw them")]
pub struct NodeSpec {}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    /// How many of the sessions are established, such as 1/2.
    pub established: String,
    pub sessions: Vec<Session>,
    /// How many addresses of Services the node announces, in the families that its sessions carry.
    pub announced: i64,
    /// How many of hand-off's members are alive, or why there are none.
    pub handoff: String,
    /// The first ten things that need an operator.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    pub peer: String,
    pub address: String,
    /// Either established or down.
    pub state: String,
    /// The state of its BFD session, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bfd: Option<String>,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

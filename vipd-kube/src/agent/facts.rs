//! The little that the agent keeps of each Service, EndpointSlice, Node and Secret.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::api::{core::v1 as core, discovery::v1 as discovery};
use kube::ResourceExt;

use crate::{
    allocator::ALLOCATED,
    api::Password,
    model::{Family, Labels, node, service},
};

pub(super) const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const POOL_ANNOTATION: &str = "/ip-allocated-from-pool";

/// `NAMESPACE/NAME`, or the name alone of a Node or a Secret.
pub(super) type Key = Arc<str>;

/// A Service of type LoadBalancer, and of the agent's class.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Service {
    /// A map would take half a kilobyte for its first label.
    pub labels: Box<[(String, String)]>,
    pub addresses: Box<[IpAddr]>,
    /// Whether a controller has recorded that its addresses came from a pool.
    pub is_from_pool: bool,
    /// The pool that the controller last saw them in.
    pub pool: Option<Box<str>>,
    /// Such as `tcp/80`.
    pub ports: Box<[String]>,
    /// Whether `externalTrafficPolicy` is Local.
    pub is_local: bool,
    pub health_check_port: Option<u16>,
    pub is_weighted: bool,
}

/// An EndpointSlice, as one node sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Slice {
    pub service: Key,
    pub family: Family,
    pub endpoints: Endpoints,
    /// The other nodes that have a ready endpoint.
    pub ready_nodes: Box<[Box<str>]>,
}

/// The endpoints that kube-proxy can use: ready ones, and terminating ones that still serve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Endpoints {
    pub anywhere: u32,
    pub ready_here: u32,
    pub terminating_here: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Node {
    pub uid: String,
    pub labels: Labels,
    /// Those of type InternalIP.
    pub addresses: Vec<IpAddr>,
    pub is_excluded: bool,
    pub is_network_unavailable: bool,
}

impl Service {
    pub(super) fn read(service: &core::Service, class: Option<&str>) -> Option<Self> {
        let spec = (service.spec.as_ref()).filter(|_| service::is_served(service, class))?;
        let ports = spec.ports.iter().flatten().map(|port| {
            let protocol = port.protocol.as_deref().unwrap_or("TCP");
            format!("{}/{}", protocol.to_ascii_lowercase(), port.port)
        });
        let weights = service.annotations().get(service::WEIGHTS_ANNOTATION);
        let mut annotations = service.annotations().iter();
        let pool = annotations.find(|(key, _)| key.ends_with(POOL_ANNOTATION));
        Some(Self {
            labels: service.labels().clone().into_iter().collect(),
            addresses: BTreeSet::from_iter(service::addresses(service))
                .into_iter()
                .collect(),
            is_from_pool: pool.is_some() || has_our_condition(service),
            pool: pool.map(|(_, name)| name.as_str().into()),
            ports: ports.collect(),
            is_local: spec.external_traffic_policy.as_deref() == Some("Local"),
            health_check_port: (spec.health_check_node_port).and_then(|it| it.try_into().ok()),
            is_weighted: weights.is_some_and(|it| it.trim().eq_ignore_ascii_case("true")),
        })
    }
}

fn has_our_condition(service: &core::Service) -> bool {
    let mut conditions = service
        .status
        .iter()
        .flat_map(|it| &it.conditions)
        .flatten();
    conditions.any(|it| it.type_ == ALLOCATED)
}

impl Slice {
    pub(super) fn read(slice: &discovery::EndpointSlice, node: &str) -> Option<Self> {
        let is_its_family = |family: &Family| family.name() == slice.address_type;
        let family = Family::BOTH.into_iter().find(is_its_family)?;
        let service = slice.labels().get(SERVICE_LABEL)?;
        let (mut endpoints, mut ready_nodes) = (Endpoints::default(), BTreeSet::new());
        for endpoint in &slice.endpoints {
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            let is_ready = conditions.ready != Some(false);
            if !is_ready
                && (conditions.serving == Some(false) || conditions.terminating != Some(true))
            {
                continue;
            }
            endpoints.anywhere += 1;
            match endpoint.node_name.as_deref() {
                Some(name) if name == node && is_ready => endpoints.ready_here += 1,
                Some(name) if name == node => endpoints.terminating_here += 1,
                Some(name) if is_ready => drop(ready_nodes.insert(name)),
                _ => {}
            }
        }
        Some(Self {
            service: format!("{}/{service}", slice.namespace()?).into(),
            family,
            endpoints,
            ready_nodes: ready_nodes.into_iter().map(Box::from).collect(),
        })
    }
}

impl Endpoints {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            anywhere: self.anywhere + other.anywhere,
            ready_here: self.ready_here + other.ready_here,
            terminating_here: self.terminating_here + other.terminating_here,
        }
    }
}

impl Node {
    /// Cordon and NotReady are left out: such a node's pods may well serve, and their endpoints tell.
    pub(super) fn read(node: &core::Node) -> Self {
        let mut conditions = node.status.iter().flat_map(|it| &it.conditions).flatten();
        Self {
            uid: node.uid().unwrap_or_default(),
            labels: node.labels().clone(),
            addresses: node::addresses(node),
            is_excluded: node.labels().contains_key(EXCLUDE_LABEL),
            is_network_unavailable: conditions
                .any(|it| it.type_ == "NetworkUnavailable" && it.status == "True"),
        }
    }

    pub(super) fn address(&self, family: Family) -> Option<IpAddr> {
        (self.addresses.iter().copied()).find(|&address| Family::of(address) == family)
    }
}

/// Spaces around it are dropped, because a Secret made from a file ends with a line break.
pub(super) fn password(secret: &core::Secret) -> Option<Password> {
    let bytes = &secret.data.as_ref()?.get("password")?.0;
    let text = str::from_utf8(bytes).ok()?.trim();
    (!text.is_empty()).then(|| Password(text.to_owned()))
}

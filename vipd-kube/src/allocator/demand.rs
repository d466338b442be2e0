//! What a Service asks for.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;

use super::{Key, Trouble};
use crate::model::{Family, Labels, service::WEIGHTS_ANNOTATION};

/// MetalLB's prefixes for annotations. The first beats the older one.
const PREFIXES: [&str; 2] = ["metallb.io", "metallb.universe.tf"];
const ADDRESSES: &str = "loadBalancerIPs";
const POOL: &str = "address-pool";
const SHARING_KEY: &str = "allow-shared-ip";
/// The names that mean something after those prefixes.
const NAMES: [&str; 4] = [ADDRESSES, POOL, SHARING_KEY, "ip-allocated-from-pool"];
/// How kube-vip, Cilium and Calico are asked for an address.
const FOREIGN_REQUESTS: [&str; 3] = [
    "kube-vip.io/loadbalancerIPs",
    "lbipam.cilium.io/ips",
    "projectcalico.org/loadBalancerIPs",
];

#[cfg(test)]
thread_local!(pub(super) static COMPARISONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Demand {
    pub(super) labels: Labels,
    /// The primary one first.
    pub(super) families: Vec<Family>,
    pub(super) requires_all_families: bool,
    /// At most one of each family.
    pub(super) addresses: Result<Vec<IpAddr>, Trouble>,
    pub(super) pool: Option<String>,
    pub(super) sharing: Option<Sharing>,
    /// An annotation that is meant for a load balancer, but means nothing to this one.
    pub(super) ignored: Option<String>,
}

/// The terms on which a Service shares its addresses.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Sharing {
    pub(super) key: String,
    /// Each is like `TCP/80`.
    pub(super) ports: BTreeSet<String>,
    /// Its selector, under `externalTrafficPolicy: Local`.
    pub(super) local_pods: Option<Labels>,
}

/// Why two Services cannot have one address.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Clash {
    #[error("{0}, and the two have no sharing key in common")]
    Key(Key),
    #[error("{0}, which also has the port {1}")]
    Port(Key, String),
    #[error("{0}, and sharing needs the policy Cluster on both, or Local with equal selectors")]
    Policy(Key),
    #[error("{0}, which belongs to another controller or is being deleted")]
    Foreign(Key),
}

impl Demand {
    pub(super) fn read(service: &Service, spec: &ServiceSpec) -> Self {
        let families = families(spec);
        let list = annotation(service, ADDRESSES);
        let sharing = annotation(service, SHARING_KEY).map(|key| Sharing::read(key, spec));
        Self {
            labels: service.labels().clone(),
            requires_all_families: spec.ip_family_policy.as_deref() != Some("PreferDualStack"),
            addresses: requested(list, spec, &families),
            pool: annotation(service, POOL).map(str::to_owned),
            ignored: (service.annotations().iter())
                .find(|(key, value)| is_ignored(key, value.trim()))
                .map(|(key, _)| abridged(key)),
            sharing,
            families,
        }
    }

    pub(super) fn requested(&self, family: Family) -> Option<IpAddr> {
        (self.addresses.iter().flatten().copied()).find(|&it| Family::of(it) == family)
    }

    pub(super) fn requests(&self, address: IpAddr) -> bool {
        self.requested(Family::of(address)) == Some(address)
    }

    /// What keeps it from sharing an address with `other`, whose demand is `theirs` if we serve it.
    pub(super) fn clash(&self, other: &Key, theirs: Option<&Self>) -> Option<Clash> {
        #[cfg(test)]
        COMPARISONS.set(COMPARISONS.get() + 1);
        let Some(theirs) = theirs else {
            return Some(Clash::Foreign(other.clone()));
        };
        let both = self.sharing.as_ref().zip(theirs.sharing.as_ref());
        let Some((ours, theirs)) = both.filter(|(ours, theirs)| ours.key == theirs.key) else {
            return Some(Clash::Key(other.clone()));
        };
        match ours.ports.intersection(&theirs.ports).next() {
            Some(port) => Some(Clash::Port(other.clone(), port.clone())),
            None => (ours.local_pods != theirs.local_pods).then(|| Clash::Policy(other.clone())),
        }
    }
}

impl Sharing {
    fn read(key: &str, spec: &ServiceSpec) -> Self {
        let ports = spec.ports.iter().flatten();
        let ports =
            ports.map(|it| format!("{}/{}", it.protocol.as_deref().unwrap_or("TCP"), it.port));
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        Self {
            key: key.to_owned(),
            ports: ports.collect(),
            local_pods: is_local.then(|| spec.selector.clone().unwrap_or_default()),
        }
    }
}

/// Charts often leave an annotation in place with an empty value.
fn annotation<'a>(service: &'a Service, name: &str) -> Option<&'a str> {
    PREFIXES.iter().find_map(|prefix| {
        let value = service.annotations().get(&format!("{prefix}/{name}"))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    })
}

/// A name in the wrong letter case is not obeyed, because that would renumber a Service for which
/// MetalLB had passed over it.
fn is_ignored(key: &str, value: &str) -> bool {
    let is_among = |text: &str, all: &[&str]| all.iter().any(|it| it.eq_ignore_ascii_case(text));
    match key.split_once('/').unwrap_or_default() {
        _ if value.is_empty() => false,
        (prefix, name) if PREFIXES.contains(&prefix) => !NAMES.contains(&name),
        _ if key == WEIGHTS_ANNOTATION => !is_among(value, &["true", "false"]),
        (prefix, _) if is_among(prefix, &PREFIXES) || is_among(prefix, &["vipd.io"]) => true,
        _ => is_among(key, &FOREIGN_REQUESTS),
    }
}

/// The policy says only what is wished for. The cluster IPs say what the cluster has.
fn families(spec: &ServiceSpec) -> Vec<Family> {
    let addresses = spec.cluster_ips.iter().flatten();
    addresses
        .filter_map(|it| it.parse().ok().map(Family::of))
        .collect()
}

fn requested(
    list: Option<&str>,
    spec: &ServiceSpec,
    families: &[Family],
) -> Result<Vec<IpAddr>, Trouble> {
    let field = spec
        .load_balancer_ip
        .as_deref()
        .filter(|it| !it.trim().is_empty());
    if list.is_some() && field.is_some() {
        return Err(Trouble::TwoRequests);
    }
    let entries = list.or(field).unwrap_or_default().split(',').map(str::trim);
    let mut addresses = Vec::<IpAddr>::new();
    for text in entries.filter(|text| !text.is_empty()) {
        let address = text.parse::<IpAddr>();
        let address = address
            .map_err(|_| Trouble::NoAddress(abridged(text)))?
            .to_canonical();
        let family = Family::of(address);
        if !families.contains(&family) {
            return Err(Trouble::OtherFamily(address));
        }
        if addresses.iter().any(|&other| Family::of(other) == family) {
            return Err(Trouble::TwoOfAFamily(family));
        }
        addresses.push(address);
    }
    Ok(addresses)
}

/// An annotation can be longer than a condition's message may be. Any object's name fits.
pub(super) fn abridged(text: &str) -> String {
    text.chars().take(253).collect()
}

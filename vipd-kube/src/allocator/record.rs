//! What is written on a Service, which is all that a later leader will know.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    Trouble,
    demand::{Demand, abridged},
};
use crate::model::{MAX_HANDOFF_MEMBERS, service};

/// The condition that says whether a Service has what it asks for.
pub(crate) const ALLOCATED: &str = "vipd.io/Allocated";
/// The condition that is present, and false, while the Nodes are too many for hand-off.
pub(crate) const HANDOFF: &str = "vipd.io/HandOff";
/// MetalLB's own. The agents go by it for an address that is in no pool any more.
pub(crate) const POOL_ANNOTATION: &str = "metallb.io/ip-allocated-from-pool";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Record {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) pool: Option<String>,
    pub(crate) allocated: Option<Condition>,
    pub(crate) handoff: Option<Condition>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Condition {
    pub(crate) is_true: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Record {
    pub(super) fn read(service: &Service) -> Self {
        let condition = |kind| {
            let mut all = service
                .status
                .iter()
                .flat_map(|it| &it.conditions)
                .flatten();
            all.find(|it| it.type_ == kind).map(|it| Condition {
                is_true: it.status == "True",
                reason: it.reason.clone(),
                message: it.message.clone(),
            })
        };
        Self {
            addresses: service::addresses(service).collect(),
            pool: service.annotations().get(POOL_ANNOTATION).cloned(),
            allocated: condition(ALLOCATED),
            handoff: condition(HANDOFF),
        }
    }

    /// Whether the Service still shares on the terms on which it was given these addresses.
    ///
    /// A Service has no generation. The condition repeats what was granted, so that even a leader
    /// that did not see an edit can tell which of two Services has asked for something new.
    pub(super) fn grants_sharing(&self, demand: &Demand) -> bool {
        self.says(&sharing_sentence(&self.addresses, demand))
    }

    /// Whether the Service was served from the pool that it names, whatever became of that since.
    pub(super) fn grants_pool(&self, pool: &str) -> bool {
        self.says(&pool_sentence(pool))
    }

    fn says(&self, sentence: &str) -> bool {
        (self.allocated.as_ref()).is_some_and(|it| it.message.contains(sentence))
    }
}

impl Condition {
    pub(super) fn allocated(
        addresses: &[IpAddr],
        demand: &Demand,
        granted_pool: Option<&str>,
        trouble: Option<&Trouble>,
    ) -> Self {
        let sentences = [
            Some(sharing_sentence(addresses, demand)),
            granted_pool.map(pool_sentence),
            trouble.map(|trouble| format!("{trouble}.")),
        ];
        Self {
            is_true: trouble.is_none_or(Trouble::is_tolerable),
            reason: trouble.map_or(Self::ASSIGNED, Trouble::reason).to_owned(),
            message: Vec::from_iter(sentences.into_iter().flatten()).join(" "),
        }
    }

    /// It gives no count, or each new Node would cost a write to every Service.
    pub(super) fn no_handoff() -> Self {
        Self {
            is_true: false,
            reason: "TooManyNodes".to_owned(),
            message: format!(
                "Hand-off takes at most {MAX_HANDOFF_MEMBERS} nodes, so the Service is announced without \
                 it. Connections can break when a node starts or stops announcing."
            ),
        }
    }

    /// The reason when there is nothing to remark on.
    pub(crate) const ASSIGNED: &str = "Assigned";
}

fn sharing_sentence(addresses: &[IpAddr], demand: &Demand) -> String {
    let list = Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(" and ");
    match &demand.sharing {
        _ if addresses.is_empty() => "The Service has no address.".to_owned(),
        None => format!("The Service has {list}, unshared."),
        Some(sharing) => {
            let ports = Vec::from_iter(sharing.ports.iter().take(1000).map(String::as_str));
            let (key, ports) = (abridged(&sharing.key), ports.join(", "));
            format!("The Service has {list} for {ports}, under the sharing key {key:?}.")
        }
    }
}

fn pool_sentence(pool: &str) -> String {
    format!("It asked for the pool {pool} and was served from it.")
}

//! What CAPO's and ORC's objects say about who decides on each port.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Error,
    plan::{Owner, Spec},
};
use crate::{
    cloud::neutron::AddressPair,
    migrate::{GUARD_PREFIX, PORTS_HELD, items, text},
};

const SERVERS: (&str, &str) = ("infrastructure.cluster.x-k8s.io", "OpenStackServer");
const PORTS: (&str, &str) = ("openstack.k-orc.cloud", "Port");
/// For each call, so that a management cluster that hangs does not stop the repairs.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The cluster that has those objects.
pub(super) struct Management {
    pub(super) client: Client,
    pub(super) namespace: Option<String>,
}

/// By port ID.
#[derive(Default)]
pub(super) struct Owners {
    being_adopted: HashSet<String>,
    managed: HashMap<String, Vec<ManagedPort>>,
}

pub(super) struct ManagedPort {
    object: DynamicObject,
    spec: Spec,
}

impl Management {
    pub(super) async fn owners(&self) -> Result<Owners, Error> {
        // Servers first: if a hold has just ended, the Port that it was for is then listed.
        let servers = self.list(SERVERS).await?;
        Ok(Owners::new(&servers, self.list(PORTS).await?))
    }

    /// Fails if the Port has changed since it was read.
    pub(super) async fn set_pairs(
        &self,
        port: &ManagedPort,
        pairs: &[AddressPair],
    ) -> Result<(), Error> {
        // ORC's schema refuses even an empty list once port security is turned off.
        let pairs = (!pairs.is_empty()).then(|| pairs_as_json(pairs, ["ip", "mac"]));
        let metadata = &port.object.metadata;
        let patch = Patch::Merge(json!({
            "metadata": { "uid": metadata.uid, "resourceVersion": metadata.resource_version },
            "spec": { "resource": { "allowedAddressPairs": pairs } },
        }));
        let api = self.api(metadata.namespace.as_deref(), PORTS);
        in_time(api.patch(&port.object.name_any(), &PatchParams::default(), &patch)).await??;
        Ok(())
    }

    /// A kind that is not installed has no objects.
    async fn list(&self, kind: (&str, &str)) -> Result<Vec<DynamicObject>, Error> {
        let api = self.api(self.namespace.as_deref(), kind);
        match in_time(api.list(&ListParams::default())).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => Ok(listed?.items),
        }
    }

    fn api(&self, namespace: Option<&str>, (group, kind): (&str, &str)) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1alpha1", kind));
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }
}

impl Owners {
    fn new(servers: &[DynamicObject], ports: Vec<DynamicObject>) -> Self {
        let mut owners = Self::default();
        for server in (servers.iter()).filter(|it| it.annotations().contains_key(PORTS_HELD)) {
            let ports = items(&server.data["status"]["resources"]["ports"]).iter();
            (owners.being_adopted).extend(ports.map(|port| text(&port["id"]).to_owned()));
        }
        for object in ports {
            // ORC updates nothing for an object that is being deleted.
            if object.data["spec"]["managementPolicy"] != "unmanaged"
                && object.metadata.deletion_timestamp.is_none()
            {
                let id = text(&object.data["status"]["id"]).to_owned();
                let spec = read_spec(&object);
                (owners.managed.entry(id).or_default()).push(ManagedPort { object, spec });
            }
        }
        owners
    }

    pub(super) fn of(&self, port_id: &str) -> Owner<'_> {
        match self.managing(port_id) {
            _ if self.being_adopted.contains(port_id) => Owner::Unsettled,
            [] => Owner::Anyone,
            [only] => Owner::Orc(&only.spec),
            _ => Owner::Unsettled,
        }
    }

    /// Nothing in ORC keeps two objects from managing one port.
    pub(super) fn managing(&self, port_id: &str) -> &[ManagedPort] {
        self.managed.get(port_id).map_or(&[], Vec::as_slice)
    }
}

impl ManagedPort {
    pub(super) fn label(&self) -> String {
        let namespace = self.object.namespace().unwrap_or_default();
        format!("the ORC Port {namespace}/{}", self.object.name_any())
    }
}

async fn in_time<T>(call: impl Future<Output = T>) -> Result<T, Error> {
    (timeout(TIME_LIMIT, call).await).map_err(|_| Error::Kubernetes {
        status: None,
        message: "the management cluster does not answer".to_owned(),
    })
}

/// Both APIs take the port's own MAC address for one that is left out, and refuse a null.
pub(super) fn pairs_as_json(pairs: &[AddressPair], [ip, mac]: [&str; 2]) -> Value {
    let reshape = |pair: &AddressPair| match &pair.mac_address {
        Some(address) => json!({ ip: pair.ip_address, mac: address }),
        None => json!({ ip: pair.ip_address }),
    };
    pairs.iter().map(reshape).collect()
}

fn read_spec(object: &DynamicObject) -> Spec {
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    let pairs = items(&spec["resource"]["allowedAddressPairs"]).iter();
    let pairs = pairs.map(|pair| AddressPair {
        ip_address: text(&pair["ip"]).to_owned(),
        mac_address: pair["mac"].as_str().map(Into::into),
    });
    let is_done = items(&status["conditions"]).iter().any(|condition| {
        (condition["type"] == "Progressing" && condition["status"] == "False")
            && condition["observedGeneration"].as_i64() == object.metadata.generation
    });
    // A migration that has halted may leave an object that ORC can never act on.
    let is_inert = text(&spec["cloudCredentialsRef"]["secretName"]).starts_with(GUARD_PREFIX);
    Spec {
        pairs: pairs.collect(),
        disables_port_security: spec["resource"]["portSecurity"] == "Disabled",
        is_due: !is_done && !is_inert,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner_after(changes: &[&[(&str, Value)]]) -> &'static str {
        let port = |changes: &&[(&str, Value)]| {
            let done = json!({ "type": "Progressing", "status": "False", "observedGeneration": 2 });
            let mut port = json!({
                "metadata": { "generation": 2, "deletionTimestamp": null },
                "spec": { "managementPolicy": "managed", "cloudCredentialsRef": { "secretName": "a" } },
                "status": { "id": "p", "conditions": [done] },
            });
            for (path, value) in *changes {
                *port.pointer_mut(path).unwrap() = value.clone();
            }
            serde_json::from_value(port).unwrap()
        };
        match Owners::new(&[], changes.iter().map(port).collect()).of("p") {
            Owner::Unsettled => "unsettled",
            Owner::Anyone => "anyone",
            Owner::Orc(spec) if spec.is_due => "due",
            Owner::Orc(_) => "done",
        }
    }

    #[test]
    fn orc_is_waited_for_only_if_it_is_going_to_act() {
        let edited = ("/metadata/generation", json!(3));
        let inert = (
            "/spec/cloudCredentialsRef/secretName",
            json!("vipd-guard-1"),
        );
        let deleted = ("/metadata/deletionTimestamp", json!("2026-01-01T00:00:00Z"));
        let mirror = ("/spec/managementPolicy", json!("unmanaged"));
        assert_eq!(owner_after(&[&[]]), "done");
        assert_eq!(owner_after(&[&[edited.clone(), inert]]), "done");
        assert_eq!(owner_after(&[&[edited]]), "due");
        assert_eq!(owner_after(&[&[deleted]]), "anyone");
        assert_eq!(owner_after(&[&[], &[mirror]]), "done");
        assert_eq!(owner_after(&[&[], &[]]), "unsettled");
    }
}

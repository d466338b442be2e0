//! What the two controllers work with: one namespace, Neutron, Nova and Cinder.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::{Compute, Versions, capo};
use crate::cloud::{Api, Cloud, Cluster};

/// A call's status and text.
pub(super) type Failure = (u16, String);

pub(super) struct Site {
    pub(super) cloud: Cloud,
    pub(super) namespace: String,
    pub(super) versions: Versions,
    pub(super) compute: Arc<Compute>,
    /// Each Machine's `OpenStackServer`, by name.
    pub(super) machines: Mutex<BTreeMap<String, Value>>,
    pub(super) effects: Mutex<Vec<String>>,
    /// The paths of what the controllers made in Neutron.
    pub(super) made: Mutex<Vec<String>>,
    wrote: AtomicBool,
    turn: Mutex<()>,
}

impl Site {
    pub(super) fn new(cluster: &Cluster, versions: Versions, compute: Arc<Compute>) -> Self {
        Self {
            cloud: cluster.share(),
            namespace: cluster.name.clone(),
            versions,
            compute,
            machines: Mutex::default(),
            effects: Mutex::default(),
            made: Mutex::default(),
            wrote: AtomicBool::default(),
            turn: Mutex::default(),
        }
    }

    pub(super) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs one pass of a controller, and returns whether it had anything to write.
    pub(super) fn pass(&self, controller: fn(&Self) -> Result<(), Failure>) -> bool {
        let _turn = self.take_turn();
        self.wrote.store(false, Ordering::Relaxed);
        match controller(self) {
            Ok(()) => self.wrote.load(Ordering::Relaxed),
            // Someone else was quicker, and the next pass sees what they did.
            Err((404 | 409, _)) => true,
            Err((status, text)) => panic!("a stand-in's call failed: {status} {text}"),
        }
    }

    pub(super) fn record(&self, effect: String) {
        self.wrote.store(true, Ordering::Relaxed);
        self.effects.lock().unwrap().push(effect);
    }

    pub(super) fn kube(
        &self,
        method: &str,
        kind: &str,
        name: &str,
        body: Value,
    ) -> Result<Value, Failure> {
        self.wrote.fetch_or(method != "GET", Ordering::Relaxed);
        let root = if kind == "Secret" { "api" } else { "apis" };
        let (version, namespace, plural) = (api_version(kind), &self.namespace, plural(kind));
        let line = format!("{method} {root}/{version}/namespaces/{namespace}/{plural}/{name}");
        let line = line.trim_end_matches('/');
        self.cloud.try_call(Api::Kubernetes, line, body)
    }

    /// Null if there is none.
    pub(super) fn object(&self, kind: &str, name: &str) -> Result<Value, Failure> {
        or_null(self.kube("GET", kind, name, Value::Null))
    }

    pub(super) fn objects(&self, kind: &str) -> Result<Vec<Value>, Failure> {
        Ok(items(&self.object(kind, "")?["items"]).to_vec())
    }

    /// Adds or removes a finalizer, and brings `object` up to date.
    pub(super) fn set_finalizer(
        &self,
        object: &mut Value,
        finalizer: &str,
        wanted: bool,
    ) -> Result<(), Failure> {
        let mut finalizers = items(&object["metadata"]["finalizers"]).to_vec();
        if finalizers.contains(&finalizer.into()) == wanted {
            return Ok(());
        }
        finalizers.retain(|other| other != finalizer);
        finalizers.extend(wanted.then(|| finalizer.into()));
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "finalizers": finalizers, "resourceVersion": version } });
        *object = self.kube("PATCH", text(&object["kind"]), name(object), patch)?;
        Ok(())
    }

    pub(super) fn set_status(&self, object: &mut Value, status: Value) -> Result<(), Failure> {
        if object["status"] != status {
            object["status"] = status;
            let path = format!("{}/status", name(object));
            *object = self.kube("PUT", text(&object["kind"]), &path, object.clone())?;
        }
        Ok(())
    }

    /// One of Neutron's resources, such as a `port`, or null if there is none.
    pub(super) fn get(&self, noun: &str, id: &str) -> Result<Value, Failure> {
        let answer = self.neutron("GET", &format!("{}/{id}", collection(noun)), Value::Null);
        Ok(or_null(answer)?[noun].take())
    }

    /// Those that equal `filter` in each field that is not null.
    pub(super) fn find(&self, noun: &str, filter: Value) -> Vec<Value> {
        let encode = |byte: u8| format!("%{byte:02X}");
        let mut query = Vec::new();
        for (key, value) in without_nulls(filter).as_object().expect("a filter") {
            let value: String = text(value).bytes().map(encode).collect();
            query.push(format!("{key}={value}"));
        }
        let path = format!("{}?{}", collection(noun), query.join("&"));
        self.cloud.list(Api::Neutron, &path)
    }

    pub(super) fn make(&self, who: &str, noun: &str, fields: Value) -> Result<Value, Failure> {
        let body = json!({ noun: without_nulls(fields) });
        let made = self.neutron("POST", &collection(noun), body)?[noun].take();
        self.record(format!("{who}: create {noun} {}", text(&made["name"])));
        self.made.lock().unwrap().push(path_of(noun, &made));
        Ok(made)
    }

    pub(super) fn set_tags(
        &self,
        who: &str,
        noun: &str,
        live: &Value,
        tags: &Value,
    ) -> Result<(), Failure> {
        if sorted(&live["tags"]) != sorted(tags) {
            let path = format!("{}/tags", path_of(noun, live));
            self.neutron("PUT", &path, json!({ "tags": sorted(tags) }))?;
            self.record(format!("{who}: replace tags {}", text(&live["id"])));
        }
        Ok(())
    }

    pub(super) fn remove(&self, who: &str, noun: &str, id: &str) -> Result<(), Failure> {
        match self.neutron("DELETE", &format!("{}/{id}", collection(noun)), Value::Null) {
            Ok(_) => self.record(format!("{who}: delete {noun} {id}")),
            Err((404, _)) => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub(super) fn neutron(&self, method: &str, path: &str, body: Value) -> Result<Value, Failure> {
        let line = format!("{method} {path}");
        self.cloud.try_call(Api::Neutron, &line, body)
    }

    /// Nova's part in attaching a port.
    pub(super) fn attach_port(&self, server: &str, port: &str) -> Result<(), Failure> {
        let fields = json!({ "port": { "device_id": server, "device_owner": "compute:nova" } });
        let port = self.neutron("PUT", &format!("ports/{port}"), fields)?;
        self.compute.attach_interface(server, &port["port"]);
        Ok(())
    }

    pub(super) fn detach_port(&self, server: &str, port: &str) -> Result<(), Failure> {
        let fields = json!({ "port": { "device_id": "", "device_owner": "" } });
        or_null(self.neutron("PUT", &format!("ports/{port}"), fields))?;
        self.compute.detach_interface(server, port);
        Ok(())
    }

    /// Nova keeps the ports that it did not make.
    pub(super) fn delete_server(&self, id: &str) -> Result<(), Failure> {
        for interface in self.compute.interfaces(id) {
            self.detach_port(id, text(&interface["port_id"]))?;
        }
        self.compute.remove_server(id);
        Ok(())
    }
}

pub(super) fn api_version(kind: &str) -> &'static str {
    match kind {
        "Secret" => "v1",
        capo::KIND => "infrastructure.cluster.x-k8s.io/v1alpha1",
        _ => "openstack.k-orc.cloud/v1alpha1",
    }
}

pub(super) fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn collection(noun: &str) -> String {
    format!("{}s", noun.replace('_', "-"))
}

pub(super) fn path_of(noun: &str, live: &Value) -> String {
    format!("{}/{}", collection(noun), text(&live["id"]))
}

fn or_null(answer: Result<Value, Failure>) -> Result<Value, Failure> {
    match answer {
        Err((404, _)) => Ok(Value::Null),
        answer => answer,
    }
}

pub(super) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A list's items, each in another shape.
pub(super) fn each(list: &Value, reshape: impl Fn(&Value) -> Value) -> Value {
    items(list).iter().map(reshape).collect()
}

pub(super) fn or(value: &Value, default: impl Into<Value>) -> Value {
    match value {
        Value::Null => default.into(),
        value => value.clone(),
    }
}

/// A list as a set.
pub(super) fn sorted(list: &Value) -> Value {
    let mut list = items(list).to_vec();
    list.sort_by_key(Value::to_string);
    list.dedup();
    list.into()
}

pub(super) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(list) => list.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.into_iter())
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        value => value,
    }
}

/// `[{key, value}]` as Nova's metadata.
pub(super) fn metadata(list: &Value) -> Value {
    let entry = |entry: &Value| (text(&entry["key"]).to_owned(), entry["value"].clone());
    items(list).iter().map(entry).collect()
}

//! The allocator against a model of the apiserver, whose watch lags and whose writes can be lost.

mod properties;
mod stories;

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::*;
use crate::{api::Objects, model::Config};

#[derive(Default)]
struct Cluster {
    allocator: Allocator,
    pools: Pools,
    services: BTreeMap<String, Service>,
    version: i64,
    /// What the watch has yet to show.
    events: VecDeque<Event<Service>>,
}

impl Cluster {
    fn new(pools: &[(&str, &str)]) -> Self {
        let mut cluster = Self::default();
        cluster.set_pools(pools);
        cluster.restart();
        cluster
    }

    /// Takes each pool's name, and the fields of its `spec` in YAML.
    fn set_pools(&mut self, pools: &[(&str, &str)]) {
        let entry = |(name, spec): &(_, _)| {
            format!("{{ kind: IPAddressPool, name: {name}, spec: {{ {spec} }} }}")
        };
        let yaml = format!("[{}]", Vec::from_iter(pools.iter().map(entry)).join(","));
        self.pools = Config::validate(&Objects::from_yaml(&yaml)).0.pools;
        self.allocator.set_pools(self.pools.clone());
    }

    fn restart(&mut self) {
        self.allocator = Allocator::new(None);
        self.allocator.set_pools(self.pools.clone());
        self.allocator.set_nodes(&[]);
        self.relist();
    }

    fn relist(&mut self) {
        let list = self.services.values().cloned().map(Event::InitApply);
        self.events = [Event::Init]
            .into_iter()
            .chain(list)
            .chain([Event::InitDone])
            .collect();
    }

    /// Creates or edits a Service. `words` are like `ips=10.0.0.1 pool=a key=k port=81 local prefer`.
    fn apply(&mut self, name: &str, words: &str) {
        let mut metadata = json!({ "name": name, "namespace": "default" });
        let mut spec = json!({ "type": "LoadBalancer", "clusterIPs": ["10.96.0.1"], "ports": [{ "port": 80 }] });
        for word in words.split_whitespace() {
            let annotations = &mut metadata["annotations"];
            match word.split_once('=').unwrap_or((word, "")) {
                ("ips", list) => annotations["metallb.io/loadBalancerIPs"] = list.into(),
                ("pool", pool) => annotations["metallb.io/address-pool"] = pool.into(),
                ("key", key) => annotations["metallb.io/allow-shared-ip"] = key.into(),
                (key, value) if key.contains('/') => annotations[key] = value.into(),
                ("single", _) => spec["clusterIPs"] = json!(["10.96.0.1"]),
                ("label", value) => metadata["labels"]["tier"] = value.into(),
                ("port", port) => spec["ports"][0]["port"] = port.parse::<u16>().unwrap().into(),
                ("field", address) => spec["loadBalancerIP"] = address.into(),
                ("class", class) => spec["loadBalancerClass"] = class.into(),
                ("local", _) => spec["externalTrafficPolicy"] = "Local".into(),
                (policy @ ("prefer" | "require"), _) => {
                    spec["clusterIPs"] = json!(["10.96.0.1", "fd00::1"]);
                    let is_preferred = policy == "prefer";
                    spec["ipFamilyPolicy"] = json!(is_preferred.then_some("PreferDualStack"));
                }
                _ => panic!("{word} means nothing"),
            }
        }
        let mut service: Service =
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        let now = k8s_openapi::jiff::Timestamp::from_second(self.version).unwrap();
        service.metadata.creation_timestamp = Some(now.into());
        if let Some(old) = self.services.remove(name) {
            service.metadata.creation_timestamp = old.metadata.creation_timestamp;
            service.status = old.status;
        }
        self.store(service);
    }

    fn store(&mut self, mut service: Service) {
        self.version += 1;
        service.metadata.resource_version = Some(self.version.to_string());
        self.events.push_back(Event::Apply(service.clone()));
        self.services.insert(service.name_any(), service);
    }

    fn delete(&mut self, name: &str) {
        self.events
            .extend(self.services.remove(name).map(Event::Delete));
    }

    fn set_record(&mut self, name: &str, record: &Record) {
        let mut service = self.services[name].clone();
        let ingress = Value::from_iter(record.addresses.iter().map(|ip| json!({ "ip": ip })));
        let conditions = Value::from_iter(record.allocated.iter().map(|it| {
            json!({
                "type": ALLOCATED, "status": if it.is_true { "True" } else { "False" },
                "reason": it.reason, "message": it.message, "lastTransitionTime": "2000-01-01T00:00:00Z",
            })
        }));
        let status = json!({ "loadBalancer": { "ingress": ingress }, "conditions": conditions });
        service.status = serde_json::from_value(status).unwrap();
        service.annotations_mut().remove(POOL_ANNOTATION);
        service.annotations_mut().extend(
            record
                .pool
                .clone()
                .map(|it| (POOL_ANNOTATION.to_owned(), it)),
        );
        self.store(service);
    }

    /// Gives a Service an address as another controller would.
    fn inherit(&mut self, name: &str, words: &str, address: &str) {
        self.apply(name, words);
        let addresses = vec![address.parse().unwrap()];
        self.set_record(
            name,
            &Record {
                addresses,
                ..Record::default()
            },
        );
    }

    /// Returns whether the write was for the Service as it is.
    fn land(&mut self, write: &Write) -> bool {
        let version = self
            .services
            .get(&write.key.name)
            .and_then(Service::resource_version);
        let is_current = version.as_ref() == Some(&write.version);
        if is_current {
            self.set_record(&write.key.name, &write.after);
        }
        is_current
    }

    fn deliver_all(&mut self) {
        self.events
            .drain(..)
            .for_each(|event| self.allocator.handle_service(event));
    }

    fn settle(&mut self) {
        self.deliver_all();
        while let Some(write) = self.allocator.poll_write() {
            self.land(&write);
            self.deliver_all();
        }
    }

    fn record(&self, name: &str) -> Record {
        Record::read(&self.services[name])
    }

    /// Settles, and gives a Service's addresses and then any unusual reason.
    fn outcome(&mut self, name: &str) -> String {
        self.settle();
        let record = self.record(name);
        let reason = record
            .allocated
            .map(|it| it.reason)
            .filter(|it| it != Condition::ASSIGNED);
        Vec::from_iter(record.addresses.iter().map(IpAddr::to_string).chain(reason)).join(" ")
    }

    fn try_out(&mut self, name: &str, words: &str) -> String {
        self.apply(name, words);
        self.outcome(name)
    }
}

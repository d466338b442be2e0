//! `vipd-kube controller`, with only the rights that its manifests grant.

mod allocation;
mod leading;
mod metallb;
mod reports;

use lab::pools::Cluster;
use lab::{Flow, Process, Transport, eventually, eventually_eq, eventually_ok};
use serde_json::{Value, json};

const ALLOCATED: &str = "vipd.io/Allocated";

/// What these tests ask of a cluster.
trait Allocating {
    fn controller(&self) -> Process;
    fn add_pool(&self, name: &str, addresses: &[&str]);
    /// Adds a Service with annotations under `metallb.io/`, and further fields in its `spec`.
    fn add_asking(&self, name: &str, annotations: &[(&str, &str)], spec: Value);
    /// A Service's addresses, and then the reason of its condition.
    fn outcome(&self, name: &str) -> String;
    fn await_outcome(&self, name: &str, expected: &str);
    /// Waits for a warning about an object, and returns its text.
    fn await_event(&self, kind: &str, name: &str, reason: &str) -> String;
}

impl Allocating for Cluster {
    fn controller(&self) -> Process {
        self.run("controller", "--metrics-listen 127.0.0.1:0")
    }

    fn add_pool(&self, name: &str, addresses: &[&str]) {
        self.add("IPAddressPool", name, json!({ "addresses": addresses }));
    }

    fn add_asking(&self, name: &str, annotations: &[(&str, &str)], spec: Value) {
        let annotations = annotations
            .iter()
            .map(|&(key, value)| (format!("metallb.io/{key}"), value));
        let metadata = json!({ "annotations": Value::from_iter(annotations) });
        self.add_service(name, json!({ "metadata": metadata, "spec": spec }));
    }

    fn outcome(&self, name: &str) -> String {
        let service = self.get("Service", name);
        let ingress = service["status"]["loadBalancer"]["ingress"].as_array();
        let words = ingress.into_iter().flatten().map(|it| &it["ip"]);
        let words = words.chain([&condition(&service, ALLOCATED)["reason"]]);
        Vec::from_iter(words.filter_map(Value::as_str)).join(" ")
    }

    #[track_caller]
    fn await_outcome(&self, name: &str, expected: &str) {
        eventually_eq(name, || self.outcome(name), self.expand(expected));
    }

    #[track_caller]
    fn await_event(&self, kind: &str, name: &str, reason: &str) -> String {
        let level = if reason == "Assigned" {
            "Normal"
        } else {
            "Warning"
        };
        let fields = format!(
            "involvedObject.kind={kind},involvedObject.name={name},reason={reason},type={level}"
        );
        let events = || self.list(&format!("{}?fieldSelector={fields}", self.path("Event")));
        let events = eventually(&format!("an Event has {fields}"), events, |it| {
            !it.is_empty()
        });
        events[0]["message"].as_str().unwrap().to_owned()
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut all = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    all.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

fn metrics(controller: &Process) -> String {
    controller.await_log("/metrics");
    let log = controller.log();
    let (_, rest) = log.split_once("metrics are at http://").unwrap();
    let address = rest.split('/').next().unwrap().parse().unwrap();
    eventually_ok("metrics are served", || {
        Flow::connect(controller.host(), Transport::Http, address)?.get("/metrics")
    })
}

//! What the servers say there is.

use lab::cloud::Api;
use serde_json::Value;

use super::{Site, text};

impl Site<'_> {
    pub(super) fn balancer(&self, id: &str) -> Value {
        self.get(Api::Octavia, &format!("loadbalancers/{id}"))["loadbalancer"].take()
    }

    /// Those that bear the Service's name.
    pub(super) fn balancers(&self, service: &str) -> Vec<Value> {
        let name = self.balancer_name(service);
        self.list(Api::Octavia, &format!("loadbalancers?name={name}"))
    }

    /// Its `listeners` or its `pools`.
    pub(super) fn parts(&self, balancer: &Value, kind: &str) -> Vec<Value> {
        let id = text(&balancer["id"]);
        self.list(Api::Octavia, &format!("{kind}?loadbalancer_id={id}"))
    }

    pub(super) fn members(&self, pool: &Value) -> Vec<Value> {
        self.list(
            Api::Octavia,
            &format!("pools/{}/members", text(&pool["id"])),
        )
    }

    /// Null if it has none.
    pub(super) fn monitor(&self, pool: &Value) -> Value {
        let get =
            |id| self.get(Api::Octavia, &format!("healthmonitors/{id}"))["healthmonitor"].take();
        pool["healthmonitor_id"]
            .as_str()
            .map(get)
            .unwrap_or_default()
    }

    /// A line for each listener, such as `TCP 80 to a b, TCP monitor`, from Octavia's tree of statuses.
    pub(super) fn outline(&self, balancer: &Value) -> Vec<String> {
        let path = format!("loadbalancers/{}/status", text(&balancer["id"]));
        let tree = &self.get(Api::Octavia, &path)["statuses"]["loadbalancer"];
        let listeners = self.parts(balancer, "listeners");
        let line = |listener: &Value| {
            let branch = items(&tree["listeners"]).find(|it| it["id"] == listener["id"]);
            let pool = branch.map_or(&Value::Null, |branch| &branch["pools"][0]);
            let node = |it: &Value| text(&it["name"]).replace(&format!("{}-", self.name), " ");
            let nodes = sorted(items(&pool["members"]).map(node)).concat();
            let monitor = pool["health_monitor"]["type"].as_str().unwrap_or("no");
            let (protocol, port) = (text(&listener["protocol"]), &listener["protocol_port"]);
            format!("{protocol} {port} to{nodes}, {monitor} monitor")
        };
        sorted(listeners.iter().map(line))
    }

    /// Those made for the Service.
    pub(super) fn floating_ips(&self, service: &str) -> Vec<Value> {
        let description = self.floating_description(service).replace(' ', "+");
        self.list(
            Api::Neutron,
            &format!("floatingips?description={description}"),
        )
    }

    pub(super) fn floating_description(&self, service: &str) -> String {
        format!(
            "Floating IP for Kubernetes external service {0}/{service} from cluster {0}",
            self.name
        )
    }

    /// `service` is the whole object, since the name has its UID.
    pub(super) fn groups(&self, service: &Value) -> Vec<Value> {
        let [uid, name] = ["uid", "name"].map(|key| text(&service["metadata"][key]));
        self.list(
            Api::Neutron,
            &format!("security-groups?name=lb-sg-{uid}-{}-{name}", self.name),
        )
    }

    /// The rules of the Service's one group, such as `ingress tcp 30080 0.0.0.0/0`.
    pub(super) fn rules(&self, service: &Value) -> Vec<String> {
        let [group] = &self.groups(service)[..] else {
            panic!("not exactly one group")
        };
        let fields = [
            "direction",
            "protocol",
            "port_range_min",
            "remote_ip_prefix",
        ];
        let line = |rule: &Value| {
            fields
                .map(|key| rule[key].to_string().replace('"', ""))
                .join(" ")
        };
        sorted(items(&group["security_group_rules"]).map(line))
    }

    /// How many security groups a Node's port has. It starts with one.
    pub(super) fn group_count(&self, node: &str) -> usize {
        let ports = self.list(
            Api::Neutron,
            &format!("ports?device_id={}-{node}", self.name),
        );
        items(&ports[0]["security_groups"]).count()
    }

    /// Each as `Reason: note`.
    pub(super) fn events(&self, service: &str) -> Vec<String> {
        let selector = format!("fieldSelector=involvedObject.name%3D{service}");
        let list = self.get(
            Api::Kubernetes,
            &format!("api/v1/namespaces/{}/events?{selector}", self.name),
        );
        let line = |it: &Value| format!("{}: {}", text(&it["reason"]), text(&it["message"]));
        items(&list["items"]).map(line).collect()
    }

    pub(super) fn ingress(&self, service: &str) -> Value {
        self.service(service)["status"]["loadBalancer"]["ingress"][0].clone()
    }

    #[track_caller]
    pub(super) fn assert_nothing_is_left_of(&self, service: &Value) {
        let name = text(&service["metadata"]["name"]);
        let left = [
            self.balancers(name),
            self.floating_ips(name),
            self.groups(service),
        ];
        assert_eq!(left.concat(), [Value::Null; 0]);
    }
}

pub(super) fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

/// Asserts that `actual` has these `fields`, among others.
#[track_caller]
pub(super) fn assert_has(actual: &Value, fields: Value) {
    let keys = fields.as_object().unwrap().keys();
    let picked: Value = keys.map(|key| (key.clone(), actual[key].clone())).collect();
    assert_eq!(picked, fields);
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

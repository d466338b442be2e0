//! One test's share of the cloud and of Kubernetes, and the programs that run on it.

use std::fs;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use serde_json::{Value, json};

use super::{Api, Cloud, Proxy, SCRIPTS};
use crate::{Kind, Lab, Neighbor, Process, Router, RouterConfig, Vipd, binary, eventually, link};

/// A cluster as `vipd-openstack` sees it. Dropping it deletes its Nodes and Services, and the load
/// balancers and floating IPs that bear its name.
pub struct Cluster {
    /// Unique. It is the cluster's name, its namespace, and the value of its Nodes' label `lab`.
    pub name: String,
    /// The `loadBalancerClass` of its Services.
    pub class: String,
    /// What its configs lead to.
    pub proxy: Proxy,
    cloud: Cloud,
}

impl Cluster {
    /// Makes its namespace.
    pub fn new(cloud: Cloud) -> Self {
        let folder = cloud.lab.folder().to_string_lossy().to_lowercase();
        let name = format!("c{}", folder.rsplit('-').next().unwrap());
        let namespace = json!({ "metadata": { "name": name } });
        let create =
            || cloud.try_call(Api::Kubernetes, "POST api/v1/namespaces", namespace.clone());
        crate::eventually_ok("the namespace is made", create);
        Self {
            class: format!("lab.example/{name}"),
            proxy: Proxy::start(&cloud.host),
            name,
            cloud,
        }
    }

    /// Writes a cloud.conf that signs in as `lab` through the proxy, selects this cluster's Nodes,
    /// and goes on with `lines` in `[LoadBalancer]`.
    pub fn config(&self, lines: &str) -> PathBuf {
        let text = format!(
            "[Global]\nauth-url = {}\nusername = lab\npassword = {}\ntenant-name = lab\n\
             [LoadBalancer]\nnode-selector = lab={}\n{lines}\n",
            self.proxy.auth_url(),
            self.fact("PASSWORD"),
            self.name,
        );
        self.host.write("cloud.conf", &text)
    }

    /// `vipd-openstack` with no arguments, for `host.output` or `host.spawn`.
    pub fn program(&self) -> Command {
        let mut command = self.host.command(binary("vipd-openstack"));
        command.env("NO_PROXY", "*");
        command
    }

    /// Starts `vipd-openstack run` for this cluster with further `flags`, split at spaces. It
    /// announces only if there is a gateway, and has only the rights of [`service_account`].
    ///
    /// [`service_account`]: Self::service_account
    pub fn run(&self, config: &Path, gateway: Option<&Gateway>, flags: &str) -> Process {
        let mut command = self.program();
        command.args(["run", "--cluster-name", &self.name]);
        command.arg("--kubeconfig").arg(self.service_account());
        command.arg("--cloud-config").arg(config);
        match gateway {
            Some(gateway) => command.arg("--vipd-socket").arg(gateway.vipd.socket()),
            None => command.arg("--no-announce"),
        };
        for default in [
            &format!("--load-balancer-class {}", self.class),
            "--class-only",
            "--lease-namespace vipd-openstack",
            "--withdrawal-delay 0s",
        ] {
            let words: Vec<_> = default.split(' ').collect();
            if !flags.contains(words[0]) {
                command.args(words);
            }
        }
        self.host
            .spawn("vipd-openstack", command.args(flags.split_whitespace()))
    }

    /// A kubeconfig with the rights that `deploy/vipd-openstack` grants, and no more.
    pub fn service_account(&self) -> PathBuf {
        static APPLIED: Once = Once::new();
        APPLIED.call_once_force(|_| {
            let mut apply = self.command("kube", "kubectl apply --filename");
            apply.arg(format!("{SCRIPTS}/../deploy/vipd-openstack"));
            let output = self.host.output(&mut apply);
            output.into_result().expect("apply the manifests");
        });
        // The file ends with its one user.
        let admin = fs::read_to_string(self.kubeconfig()).expect("read the kubeconfig");
        let path = self.host.path("kubeconfig");
        if !path.exists() {
            let account = "system:serviceaccount:vipd-openstack:vipd-openstack";
            self.host
                .write("kubeconfig", &format!("{admin}    as: {account}\n"));
        }
        path
    }

    /// Adds a Node called `CLUSTER-name`, with internal `addresses`, and returns that name.
    /// `server` is the `device_id` of its Neutron port.
    pub fn add_node(&self, name: &str, server: &str, addresses: &[&str]) -> String {
        let name = format!("{}-{name}", self.name);
        let internal = |address| json!({ "type": "InternalIP", "address": address });
        let node = json!({
            "metadata": { "name": name, "labels": { "lab": self.name } },
            "spec": { "providerID": format!("openstack:///{server}") },
            "status": { "addresses": addresses.iter().map(internal).collect::<Vec<_>>() },
        });
        self.call(Api::Kubernetes, "POST api/v1/nodes", node);
        name
    }

    /// Creates a Service, and returns it. Unless `spec` says otherwise it is a LoadBalancer of
    /// this cluster's class.
    pub fn add_service(&self, name: &str, annotations: Value, mut spec: Value) -> Value {
        let fields = spec.as_object_mut().expect("a spec");
        fields.entry("type").or_insert("LoadBalancer".into());
        fields
            .entry("loadBalancerClass")
            .or_insert(self.class.as_str().into());
        let service =
            json!({ "metadata": { "name": name, "annotations": annotations }, "spec": spec });
        let line = format!("POST api/v1/namespaces/{}/services", self.name);
        self.call(Api::Kubernetes, &line, service)
    }

    /// A Service, or null if there is none.
    pub fn service(&self, name: &str) -> Value {
        match self.try_call(Api::Kubernetes, &self.on_service("GET", name), Value::Null) {
            Err((404, _)) => Value::Null,
            answer => answer.expect("get a Service"),
        }
    }

    /// Applies a merge patch to a Service, or to `NAME/status`.
    pub fn patch_service(&self, name: &str, patch: Value) {
        self.call(Api::Kubernetes, &self.on_service("PATCH", name), patch);
    }

    /// Asks for a Service's deletion, and does not wait.
    pub fn delete_service(&self, name: &str) {
        self.call(
            Api::Kubernetes,
            &self.on_service("DELETE", name),
            Value::Null,
        );
    }

    /// Waits until a Service's status has an IP address, and returns it.
    #[track_caller]
    pub fn await_address(&self, name: &str) -> String {
        let address = || self.service(name)["status"]["loadBalancer"]["ingress"][0]["ip"].clone();
        let address = eventually("the Service has an address", address, Value::is_string);
        address.as_str().unwrap().to_owned()
    }

    /// The name of a Service's load balancer.
    pub fn balancer_name(&self, service: &str) -> String {
        format!("kube_service_{0}_{0}_{service}", self.name)
    }

    fn on_service(&self, method: &str, name: &str) -> String {
        format!("{method} api/v1/namespaces/{}/services/{name}", self.name)
    }

    fn clean_up(&self) {
        let attempt = |api, line: String, body| drop(self.try_call(api, &line, body));
        let services = format!("api/v1/namespaces/{}/services", self.name);
        for service in self.get(Api::Kubernetes, &services)["items"]
            .as_array()
            .unwrap()
        {
            let name = service["metadata"]["name"].as_str().unwrap();
            let patch = json!({ "metadata": { "finalizers": null } });
            attempt(Api::Kubernetes, self.on_service("PATCH", name), patch);
            attempt(
                Api::Kubernetes,
                self.on_service("DELETE", name),
                Value::Null,
            );
        }
        let nodes = format!("DELETE api/v1/nodes?labelSelector=lab%3D{}", self.name);
        attempt(Api::Kubernetes, nodes, Value::Null);
        for (api, kind, key, options) in [
            (Api::Neutron, "floatingips", "description", ""),
            (Api::Octavia, "loadbalancers", "name", "?cascade=true"),
        ] {
            for item in self.list(api, kind) {
                if item[key]
                    .as_str()
                    .is_some_and(|text| text.contains(&self.name))
                {
                    let id = item["id"].as_str().unwrap();
                    attempt(api, format!("DELETE {kind}/{id}{options}"), Value::Null);
                }
            }
        }
    }
}

impl Deref for Cluster {
    type Target = Cloud;

    fn deref(&self) -> &Cloud {
        &self.cloud
    }
}

impl Drop for Cluster {
    /// What is left would lengthen every other test's lists.
    fn drop(&mut self) {
        let _ = panic::catch_unwind(AssertUnwindSafe(|| self.clean_up()));
    }
}

/// vipd at 198.18.0.2, and its router at 198.18.0.1, with a session for each family.
pub struct Gateway {
    /// BIRD.
    pub router: Router,
    /// The daemon.
    pub vipd: Vipd,
}

impl Gateway {
    /// Starts both, on hosts of their own. `config` goes at the end of vipd's.
    pub fn start(lab: &Lab, config: &str) -> Self {
        let (tor, node) = (lab.host("tor"), lab.host("gateway"));
        link(
            tor.port("eth0", &["198.18.0.1/24", "2001:db8:f::1/64"]),
            node.port("eth0", &["198.18.0.2/24", "2001:db8:f::2/64"]),
        );
        let router = RouterConfig::new(64500, "198.18.0.1")
            .neighbor(Neighbor::new("198.18.0.2", 64512))
            .neighbor(Neighbor::new("2001:db8:f::2", 64512))
            .start(Kind::Bird, &tor);
        let peers = r#"[{ address = "198.18.0.1", asn = 64500 }, { address = "2001:db8:f::1", asn = 64500 }]"#;
        let vipd = Vipd::start(&node, &format!("asn = 64512\npeer = {peers}\n{config}"));
        Self { router, vipd }
    }
}

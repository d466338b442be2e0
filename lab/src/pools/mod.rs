//! Clusters for `vipd-kube`, on one real kube-apiserver that all the tests of a program share.
//!
//! The first test starts it and applies `deploy/vipd-kube`, whose pods never run. Each test then
//! has a namespace, a `loadBalancerClass` and a block of addresses of its own.

mod server;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};

use self::server::Server;
use crate::cloud::Relay;
use crate::{Host, Lab, Process, binary, shared_data};

/// The namespace of the shipped manifests.
const SHIPPED: &str = "vipd-system";

static USE: RwLock<()> = RwLock::new(());

/// One test's share of Kubernetes. Dropping it deletes its Services and Nodes.
pub struct Cluster {
    /// Unique. It is the namespace of its Services, pools and peers, and its Nodes' label `lab`.
    pub name: String,
    /// The `loadBalancerClass` of its Services.
    pub class: String,
    /// `vipd.io`, or `metallb.io` after [`with_metallb`](Self::with_metallb).
    pub group: &'static str,
    /// For the test's further hosts.
    pub lab: Lab,
    /// In the network of the apiserver. Other tests have the same network, but the folder is this
    /// test's. An agent that runs here can use the socket of a vipd on any host.
    pub host: Host,
    number: u8,
    server: &'static Server,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _exclusive: Option<RwLockWriteGuard<'static, ()>>,
}

impl Cluster {
    /// For a test that minds its own objects. It sees other tests' Nodes too.
    pub fn shared() -> Self {
        Self::new(
            Some(USE.read().unwrap_or_else(PoisonError::into_inner)),
            None,
        )
    }

    /// For a test that counts on all the Nodes, or on Services with no class. No other runs meanwhile.
    pub fn exclusive() -> Self {
        Self::new(
            None,
            Some(USE.write().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    fn new(
        shared: Option<RwLockReadGuard<'static, ()>>,
        exclusive: Option<RwLockWriteGuard<'static, ()>>,
    ) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let (server, lab) = (Server::running(), Lab::new());
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("c{number}");
        let cluster = Self {
            class: format!("lab.example/{name}"),
            group: "vipd.io",
            host: server.host.share(lab.clone()),
            name,
            lab,
            number,
            server,
            _shared: shared,
            _exclusive: exclusive,
        };
        cluster.call(
            "POST api/v1/namespaces",
            json!({ "metadata": { "name": cluster.name } }),
        );
        cluster.copy_rights();
        cluster
    }

    /// Makes its objects and programs use MetalLB's own definitions. Without them a test is skipped.
    pub fn with_metallb(mut self) -> Option<Self> {
        static INSTALLED: Once = Once::new();
        let definitions = shared_data("crds/metallb")?;
        INSTALLED.call_once_force(|_| self.server.install(&definitions, "metallb.io"));
        self.group = "metallb.io";
        Some(self)
    }

    /// Grants in this namespace what the manifests grant in theirs.
    fn copy_rights(&self) {
        let path = |namespace, kind| {
            format!("apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/{kind}")
        };
        for kind in ["roles", "rolebindings"] {
            for mut object in self.list(&path(SHIPPED, kind)) {
                object["metadata"] = json!({ "name": object["metadata"]["name"] });
                self.call(&format!("POST {}", path(&self.name, kind)), object);
            }
        }
    }

    /// Replaces `NET4` and `NET6` with the start of this cluster's /24 and /64, so that `NET4.1` and
    /// `NET6::1` are addresses that no other test's Service holds.
    pub fn expand(&self, text: &str) -> String {
        let text = text.replace("NET4", &format!("198.19.{}", self.number));
        text.replace("NET6", &format!("2001:db8:19:{}", self.number))
    }

    /// Makes a call such as `GET api/v1/nodes` as the administrator, after [`expand`](Self::expand)
    /// on its body. A null body is none, and a PATCH is a merge patch.
    pub fn try_call(&self, line: &str, body: Value) -> Result<Value, (u16, String)> {
        let body = serde_json::from_str(&self.expand(&body.to_string())).expect("JSON");
        self.server.call(line, &body)
    }

    /// Like [`try_call`](Self::try_call), for a call that has to succeed.
    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        match self.try_call(line, body) {
            Ok(answer) => answer,
            Err((status, text)) => panic!("{line}: {status} {text}"),
        }
    }

    /// The items of the list at a path.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let list = self.call(&format!("GET {path}"), Value::Null);
        list["items"].as_array().expect("a list").clone()
    }

    /// The path of a kind such as `Service`, `EndpointSlice` or `BGPPeer` in this namespace.
    pub fn path(&self, kind: &str) -> String {
        let version = self.api_version(kind);
        let root = if version == "v1" { "api" } else { "apis" };
        let plural = format!(
            "{}s",
            kind.to_lowercase().replace("community", "communitie")
        );
        format!("{root}/{version}/namespaces/{}/{plural}", self.name)
    }

    fn api_version(&self, kind: &str) -> String {
        match kind {
            "Service" | "Secret" | "Event" => "v1".to_owned(),
            "EndpointSlice" => "discovery.k8s.io/v1".to_owned(),
            "Lease" => "coordination.k8s.io/v1".to_owned(),
            "BGPPeer" => format!("{}/v1beta2", self.group),
            _ => format!("{}/v1beta1", self.group),
        }
    }

    /// Creates an object in this namespace from its other fields, and returns it.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, mut object: Value) -> Value {
        object["apiVersion"] = self.api_version(kind).into();
        object["kind"] = kind.into();
        object["metadata"]["name"] = name.into();
        self.call(&format!("POST {}", self.path(kind)), object)
    }

    /// Creates an object that has only a `spec`.
    #[track_caller]
    pub fn add(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.create(kind, name, json!({ "spec": spec }))
    }

    /// An object that has to exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.call(&format!("GET {}/{name}", self.path(kind)), Value::Null)
    }

    /// Applies a merge patch to an object, or to `NAME/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.call(&format!("PATCH {}/{name}", self.path(kind)), patch)
    }

    /// Deletes an object.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.call(&format!("DELETE {}/{name}", self.path(kind)), Value::Null);
    }

    /// Creates a LoadBalancer of this cluster's class for TCP port 80, unless `object` says otherwise.
    #[track_caller]
    pub fn add_service(&self, name: &str, mut object: Value) -> Value {
        for (field, default) in [
            ("type", json!("LoadBalancer")),
            ("loadBalancerClass", json!(self.class)),
            ("allocateLoadBalancerNodePorts", json!(false)),
            ("ports", json!([{ "port": 80 }])),
        ] {
            if object["spec"].get(field).is_none() {
                object["spec"][field] = default;
            }
        }
        self.create("Service", name, object)
    }

    /// Writes a Service's addresses, as a controller would.
    #[track_caller]
    pub fn set_addresses(&self, name: &str, addresses: &[&str]) {
        let ingress = Vec::from_iter(addresses.iter().map(|ip| json!({ "ip": ip })));
        let patch = json!({ "status": { "loadBalancer": { "ingress": ingress } } });
        self.patch("Service", &format!("{name}/status"), patch);
    }

    /// Adds a Node called `CLUSTER-name`, with internal `addresses`, and returns that name.
    #[track_caller]
    pub fn add_node(&self, name: &str, addresses: &[&str]) -> String {
        let name = format!("{}-{name}", self.name);
        let addresses = addresses
            .iter()
            .map(|it| json!({ "type": "InternalIP", "address": it }));
        let mut node = json!({ "metadata": { "name": name, "labels": { "lab": self.name } } });
        node["status"]["addresses"] = addresses.collect();
        self.call("POST api/v1/nodes", node);
        name
    }

    /// Runs the administrator's `kubectl` in this namespace, with `line` split at spaces.
    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        let line = format!("--namespace {} {line}", self.name);
        self.server.kube.kubectl(&self.host, &line)
    }

    /// A kubeconfig with the rights of a ServiceAccount of the manifests, and no more. It is the
    /// same file each time.
    pub fn kubeconfig(&self, account: &str) -> PathBuf {
        let name = format!("{account}.kubeconfig");
        if !self.host.path(&name).exists() {
            // The file ends with its one user.
            let admin = fs::read_to_string(self.admin_kubeconfig()).expect("read the kubeconfig");
            let text = format!("{admin}    as: system:serviceaccount:{SHIPPED}:{account}\n");
            self.host.write(&name, &text);
        }
        self.host.path(&name)
    }

    /// The administrator's kubeconfig.
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.server.kube.kubeconfig()
    }

    /// Leads the programs that start as `account` from now on through a relay, which can be cut.
    pub fn relay(&self, account: &str) -> Relay {
        Relay::start(&self.host, &self.kubeconfig(account))
    }

    /// Kills the apiserver, and starts another after `meanwhile`. That one cannot resume a watch that
    /// has missed a change. Only for an [`exclusive`](Self::exclusive) test.
    pub fn restart_apiserver(&self, meanwhile: impl FnOnce()) {
        let Server { host, kube, .. } = self.server;
        let apiserver = &mut self.server.control_plane.lock().unwrap().apiserver;
        apiserver.kill();
        meanwhile();
        *apiserver = kube.spawn_apiserver(host, &[]);
        kube.await_ready(apiserver);
        for group in ["vipd.io", "metallb.io"] {
            self.server.await_kinds(group);
        }
    }

    /// A subcommand of `vipd-kube` for this cluster's namespace, group and class.
    pub fn command(&self, subcommand: &str, kubeconfig: &Path) -> Command {
        let mut command = self.host.command(binary("vipd-kube"));
        command
            .env("NO_PROXY", "*")
            .arg(subcommand)
            .arg("--kubeconfig")
            .arg(kubeconfig);
        command.args(["--namespace", &self.name, "--api-group", self.group]);
        if !self.class.is_empty() {
            command.args(["--load-balancer-class", &self.class]);
        }
        command
    }

    /// Starts `controller` or `agent` as the ServiceAccount of that name, with further `flags`.
    pub fn run(&self, subcommand: &str, flags: &str) -> Process {
        let mut command = self.command(subcommand, &self.kubeconfig(subcommand));
        self.host
            .spawn(subcommand, command.args(flags.split_whitespace()))
    }
}

impl Drop for Cluster {
    /// What is left would lengthen every other test's lists.
    fn drop(&mut self) {
        let nodes = format!("api/v1/nodes?labelSelector=lab%3D{}", self.name);
        for path in [self.path("Service"), self.path("EndpointSlice"), nodes] {
            let delete = || self.try_call(&format!("DELETE {path}"), Value::Null);
            let _ = panic::catch_unwind(AssertUnwindSafe(delete));
        }
    }
}

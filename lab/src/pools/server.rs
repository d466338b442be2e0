//! The one control plane of a test program, and calls to it.

use std::panic;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use serde_json::Value;

use crate::cloud::http::Message;
use crate::{ControlPlane, Host, Kube, Lab, Process, binary, eventually_eq, eventually_ok};

/// Where `kubectl proxy` takes plain HTTP, which is much quicker than a kubectl for each call.
const PROXY_PORT: u16 = 8001;
const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/vipd-kube");

pub(super) struct Server {
    pub(super) host: Host,
    pub(super) kube: Kube,
    pub(super) control_plane: Mutex<ControlPlane>,
    _proxy: Process,
}

impl Server {
    /// The first call starts it. It ends with the program.
    pub(super) fn running() -> &'static Self {
        static STARTED: OnceLock<Option<Server>> = OnceLock::new();
        // A start that failed is not tried again for each test.
        let started = STARTED.get_or_init(|| panic::catch_unwind(Self::start).ok());
        started.as_ref().expect("the control plane did not start")
    }

    fn start() -> Self {
        let host = Lab::new().host("control");
        let kube = ControlPlane::start(&host, "127.0.0.1");
        let mut proxy = kube.kubectl_command(&host);
        let proxy = host.spawn(
            "proxy",
            proxy.args(["proxy", "--port", &PROXY_PORT.to_string()]),
        );
        eventually_eq("the proxy listening", || host.listens_on(PROXY_PORT), true);
        let server = Self {
            host,
            kube: Kube::clone(&kube),
            control_plane: kube.into(),
            _proxy: proxy,
        };
        let crds = server
            .host
            .output(server.host.command(binary("vipd-kube")).arg("crds"));
        server
            .host
            .write("crds.yaml", &crds.into_result().expect("print the CRDs"));
        server.install(Path::new(MANIFESTS), "");
        server.install(&server.host.path("crds.yaml"), "vipd.io");
        server
    }

    /// Applies manifests, and waits until the definitions of `group` are served.
    pub(super) fn install(&self, path: &Path, group: &str) {
        let mut apply = self.kube.kubectl_command(&self.host);
        apply.args(["apply", "--server-side", "--force-conflicts", "--filename"]);
        let output = self.host.output(apply.arg(path));
        output.into_result().expect("apply the manifests");
        self.await_kinds(group);
    }

    /// Waits until the definitions that `group` has, if any, are served.
    pub(super) fn await_kinds(&self, group: &str) {
        let all = "GET apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let all = self.call(all, &Value::Null).expect("list the definitions");
        let specs = all["items"]
            .as_array()
            .expect("items")
            .iter()
            .map(|it| &it["spec"]);
        for spec in specs.filter(|spec| spec["group"] == group) {
            let mut versions = spec["versions"].as_array().expect("versions").iter();
            let stored = versions
                .find(|it| it["storage"] == true)
                .expect("a stored version");
            let [version, plural] =
                [&stored["name"], &spec["names"]["plural"]].map(|it| it.as_str().unwrap());
            let list = format!("GET apis/{group}/{version}/{plural}?limit=1");
            eventually_ok("the kind is served", || {
                self.call(&list, &Value::Null).map(drop)
            });
        }
    }

    pub(super) fn call(&self, line: &str, body: &Value) -> Result<Value, (u16, String)> {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut request = Message::new(format!("{method} /{path} HTTP/1.0"), body);
        if method == "PATCH" {
            request.headers[0].1 = "application/merge-patch+json".to_owned();
        }
        let answer = self.host.enter(|| request.exchange(PROXY_PORT));
        let answer = answer.map_err(|error| (0, error.to_string()))?;
        match answer.words().1.parse().expect("a status") {
            200..300 => Ok(serde_json::from_str(&answer.body).unwrap_or_default()),
            status => Err((status, answer.body)),
        }
    }
}

//! A real Kubernetes control plane, run through the `kube-lab` script.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::wait::eventually_within;
use crate::{Host, Process, eventually_eq, eventually_ok};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kube-lab");
/// A first start takes seconds of processor time, which a loaded machine stretches past a minute.
const STARTUP: Duration = Duration::from_secs(240);

/// A cluster's credentials and addresses. Its servers can be started on any host.
///
/// There is no kubelet, scheduler or controller manager: tests write Node status and
/// EndpointSlices themselves, and nothing is garbage-collected.
#[derive(Clone)]
pub struct Kube {
    folder: PathBuf,
    api_address: String,
    etcd_address: String,
}

impl Kube {
    /// Makes credentials, in the folder of `host`, for clients that dial port 6443 of
    /// `api_address`. The serving certificate is also good for 127.0.0.1. Addresses are IPv4.
    pub fn new(host: &Host, api_address: &str, etcd_address: &str) -> Self {
        let kube = Self {
            folder: host.path("kube"),
            api_address: api_address.to_owned(),
            etcd_address: etcd_address.to_owned(),
        };
        let init = host.output(&mut kube.script(host, "init"));
        init.into_result().unwrap_or_else(|error| panic!("{error}"));
        kube
    }

    /// The administrator's kubeconfig, which needs no other file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// The certificate of the cluster's authority.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("pki/ca.crt")
    }

    /// Starts etcd on the host that has its address, and waits until it listens. Its data
    /// outlasts it.
    pub fn start_etcd(&self, host: &Host) -> Process {
        let etcd = host.spawn("etcd", &mut self.script(host, "etcd"));
        eventually_eq("etcd listening", || host.listens_on(2379), true);
        etcd
    }

    /// Starts an apiserver on every address of `host`, with further `flags`, and does not wait.
    pub fn spawn_apiserver(&self, host: &Host, flags: &[&str]) -> Process {
        host.spawn("apiserver", self.script(host, "apiserver").args(flags))
    }

    /// Waits until an apiserver passes `/readyz`.
    #[track_caller]
    pub fn await_ready(&self, apiserver: &mut Process) {
        let ask = "--server https://127.0.0.1:6443 --request-timeout 5s get --raw /readyz";
        let observe = || {
            // `kubectl` is dear, and takes the processor from the server.
            sleep(Duration::from_millis(500));
            apiserver.assert_running();
            self.try_kubectl(apiserver.host(), ask)
        };
        let _ = eventually_within(STARTUP, "the apiserver is ready", observe, Result::is_ok);
    }

    /// `kubectl` as the administrator, for [`Host::output`] or [`Host::spawn`].
    pub fn kubectl_command(&self, host: &Host) -> Command {
        self.script(host, "kubectl")
    }

    /// Runs `kubectl` on `host` with `arguments`, split at spaces.
    pub fn try_kubectl(&self, host: &Host, arguments: &str) -> Result<String, String> {
        let mut command = self.kubectl_command(host);
        let output = host.output(command.args(arguments.split_whitespace()));
        output.into_result()
    }

    /// Like [`try_kubectl`](Self::try_kubectl), for a command that has to succeed.
    #[track_caller]
    pub fn kubectl(&self, host: &Host, arguments: &str) -> String {
        match self.try_kubectl(host, arguments) {
            Ok(stdout) => stdout,
            Err(error) => panic!("kubectl {arguments} on {}: {error}", host.name()),
        }
    }

    fn script(&self, host: &Host, verb: &str) -> Command {
        let mut command = host.command(SCRIPT);
        command
            .arg(verb)
            .arg(&self.folder)
            .env("KUBE_LAB_ADDR", &self.api_address)
            .env("KUBE_LAB_BIND", "0.0.0.0")
            .env("KUBE_LAB_ETCD_ADDR", &self.etcd_address)
            // The lab's addresses mean nothing to the machine's proxy.
            .env("NO_PROXY", "*");
        command
    }
}

/// etcd and one apiserver on one host. Dropping it kills both.
pub struct ControlPlane {
    kube: Kube,
    /// The apiserver, for its signals and log.
    pub apiserver: Process,
    _etcd: Process,
}

impl ControlPlane {
    /// Starts both and waits until the API is ready. Clients dial `address`, which is one of the
    /// host's own: 127.0.0.1 will do if they run there too.
    #[track_caller]
    pub fn start(host: &Host, address: &str) -> Self {
        let kube = Kube::new(host, address, "127.0.0.1");
        let etcd = kube.start_etcd(host);
        let mut apiserver = kube.spawn_apiserver(host, &[]);
        kube.await_ready(&mut apiserver);
        eventually_ok("the default namespace exists", || {
            kube.try_kubectl(host, "get namespace default")
        });
        Self {
            kube,
            apiserver,
            _etcd: etcd,
        }
    }
}

impl Deref for ControlPlane {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.kube
    }
}

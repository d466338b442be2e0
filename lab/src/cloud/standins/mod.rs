//! Stand-ins for what no package provides: the controllers of CAPO and ORC, Nova and Cinder.
//!
//! The CRDs are the projects' own, and ports and trunks are in the real Neutron. The controllers
//! follow a reading of the projects' source, with what is dangerous in it. They work in one
//! test's namespace, and only when the test runs them.

mod capo;
mod compute;
mod crds;
mod orc;
mod site;

use std::fs::File;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

pub use self::compute::Compute;
pub use self::crds::{Capo, Orc, Versions};
use self::site::{Site, api_version, text};
use super::{Api, Cluster};
use crate::eventually;

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_millis(300);

/// A [`Cluster`] whose namespace CAPO and ORC look after. Dropping it deletes their objects, and
/// the ports and trunks that they made.
pub struct StandIns {
    /// Nova and Cinder.
    pub compute: Arc<Compute>,
    site: Arc<Site>,
    cluster: Cluster,
    _crds: File,
}

impl StandIns {
    /// Installs the CRDs, once the tests that use other versions have ended. It makes the Secret
    /// `cloud`, whose cloud is `openstack`. `None` means that the CRDs' files are absent, and the
    /// test is to be skipped.
    pub fn new(cluster: Cluster, versions: Versions) -> Option<Self> {
        let crds = crds::install(&cluster, versions)?;
        let compute = Arc::new(Compute::default());
        cluster.proxy.add_compute(compute.clone());
        let this = Self {
            site: Arc::new(Site::new(&cluster, versions, compute.clone())),
            compute,
            cluster,
            _crds: crds,
        };
        let auth = json!({
            "auth_url": this.proxy.auth_url(),
            "username": "lab",
            "password": this.fact("PASSWORD"),
            "project_name": "lab",
            "user_domain_name": "Default",
            "project_domain_name": "Default",
        });
        let clouds = json!({ "clouds": { "openstack": { "auth": auth } } });
        this.create(json!({
            "kind": "Secret",
            "metadata": { "name": "cloud" },
            "stringData": { "clouds.yaml": clouds.to_string() },
        }));
        Some(this)
    }

    /// A name that no other test has. Both controllers find OpenStack's resources by name.
    pub fn unique(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// An `OpenStackServer`, a `Secret` or an object of ORC, or null if there is none.
    #[track_caller]
    pub fn object(&self, kind: &str, name: &str) -> Value {
        self.site.object(kind, name).expect("get an object")
    }

    /// All the objects of a kind.
    #[track_caller]
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        self.site.objects(kind).expect("list objects")
    }

    /// Creates an object, which needs no `apiVersion`, and returns it.
    #[track_caller]
    pub fn create(&self, mut object: Value) -> Value {
        let kind = text(&object["kind"]).to_owned();
        object["apiVersion"] = api_version(&kind).into();
        let created = self.site.kube("POST", &kind, "", object);
        created.expect("create an object")
    }

    /// Applies a merge patch to an object, or to `NAME/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        let patched = self.site.kube("PATCH", kind, name, patch);
        patched.expect("patch an object");
    }

    /// Asks for an object's deletion, and does not wait.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        let deleted = self.site.kube("DELETE", kind, name, Value::Null);
        deleted.expect("delete an object");
    }

    /// Creates an object of ORC, with the Secret `cloud` unless `spec` names another.
    #[track_caller]
    pub fn add_orc(&self, kind: &str, name: &str, mut spec: Value) -> Value {
        if spec["cloudCredentialsRef"].is_null() {
            spec["cloudCredentialsRef"] =
                json!({ "secretName": "cloud", "cloudName": "openstack" });
        }
        self.create(json!({ "kind": kind, "metadata": { "name": name }, "spec": spec }))
    }

    /// Adds a Machine, which keeps an `OpenStackServer` with this name and spec in being. What the
    /// schema requires has defaults, and a port with no network is on `NETWORK_ID`.
    #[track_caller]
    pub fn add_machine(&self, name: &str, spec: Value) {
        capo::add_machine(&self.site, name, spec).expect("create an OpenStackServer");
    }

    /// Deletes a Machine, which asks for its `OpenStackServer`'s deletion. It does not wait.
    #[track_caller]
    pub fn delete_machine(&self, name: &str) {
        let _turn = self.site.take_turn();
        self.site.machines.lock().unwrap().remove(name);
        self.delete(capo::KIND, name);
    }

    /// Makes a port on `NETWORK_ID`, unknown to both controllers, and returns its ID. With a
    /// server it is attached to that.
    #[track_caller]
    pub fn add_port(&self, name: &str, server: Option<&str>) -> String {
        let fields = json!({ "name": self.unique(name), "network_id": self.fact("NETWORK_ID") });
        let port = self.site.make("test", "port", fields).expect("make a port");
        let id = text(&port["id"]);
        if let Some(server) = server {
            self.site.attach_port(server, id).expect("attach a port");
        }
        id.to_owned()
    }

    /// Deletes a server in Nova, unknown to both controllers.
    #[track_caller]
    pub fn delete_server(&self, id: &str) {
        self.site.delete_server(id).expect("delete a server");
    }

    /// Does what the template controller of CAPO 0.15 does: it replaces all of a port's pairs,
    /// with no revision check, whether or not the server is paused.
    #[track_caller]
    pub fn overwrite_pairs(&self, port: &str, addresses: &[&str]) {
        let pairs = addresses.iter().map(|ip| json!({ "ip_address": ip }));
        let body = json!({ "port": { "allowed_address_pairs": Value::from_iter(pairs) } });
        self.call(Api::Neutron, &format!("PUT ports/{port}"), body);
        self.site.record(format!("capo: overwrite pairs {port}"));
    }

    /// Lets CAPO reconcile each server once. Returns whether it had anything to write.
    pub fn capo_pass(&self) -> bool {
        self.site.pass(capo::pass)
    }

    /// Lets ORC reconcile the objects that are new, changed or progressing. Returns whether it had
    /// anything to write.
    pub fn orc_pass(&self) -> bool {
        self.site.pass(orc::pass)
    }

    /// Lets ORC reconcile every object, as it does when a resync is due.
    pub fn orc_resync(&self) -> bool {
        self.site.pass(orc::resync)
    }

    /// Runs both controllers until neither has anything to write.
    #[track_caller]
    pub fn settle(&self) {
        let pass = || self.capo_pass() | self.orc_pass();
        eventually("the controllers are quiet", pass, |wrote| !wrote);
    }

    /// Runs both controllers in the background.
    pub fn run_controllers(&self) -> Controllers {
        let (stop, stopped) = mpsc::channel();
        let site = self.site.clone();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE_BETWEEN_PASSES) == Err(RecvTimeoutError::Timeout) {
                site.pass(capo::pass);
                site.pass(orc::pass);
            }
        });
        Controllers(Some((stop, thread)))
    }

    /// What the controllers have changed in OpenStack, such as `orc: detach volume ID`.
    pub fn effects(&self) -> Vec<String> {
        self.site.effects.lock().unwrap().clone()
    }

    /// Forgets the effects so far.
    pub fn clear_effects(&self) {
        self.site.effects.lock().unwrap().clear();
    }

    fn clean_up(&self) {
        for kind in orc::KINDS.into_iter().chain([capo::KIND]) {
            for object in self.site.objects(kind).unwrap_or_default() {
                let name = text(&object["metadata"]["name"]);
                let patch = json!({ "metadata": { "finalizers": null } });
                let _ = self.site.kube("PATCH", kind, name, patch);
                let _ = self.site.kube("DELETE", kind, name, Value::Null);
            }
        }
        // Last made, first deleted: a trunk holds on to its port.
        for path in self.site.made.lock().unwrap().iter().rev() {
            let _ = self.try_call(Api::Neutron, &format!("DELETE {path}"), Value::Null);
        }
    }
}

impl Deref for StandIns {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        let _ = panic::catch_unwind(AssertUnwindSafe(|| self.clean_up()));
    }
}

/// Both controllers, running until this is dropped.
#[must_use]
pub struct Controllers(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Controllers {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let survived = thread.join().is_ok();
            assert!(survived || thread::panicking(), "a controller failed");
        }
    }
}

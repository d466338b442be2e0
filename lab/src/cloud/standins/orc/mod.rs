//! ORC's generic reconciler. It manages servers, ports, trunks and volumes, and imports the rest.

mod lookup;
mod managed;

use serde_json::{Value, json};

use super::Orc;
use super::site::{Failure, Site, items, name, or, text, without_nulls};

/// Each comes after those that it refers to.
pub(super) const KINDS: [&str; 13] = [
    "Network",
    "Subnet",
    "SecurityGroup",
    "Flavor",
    "Image",
    "KeyPair",
    "ServerGroup",
    "VolumeType",
    "Volume",
    "Port",
    "Trunk",
    "Server",
    "FloatingIP",
];

/// Why a reconcile did not reach its end.
enum Stop {
    /// It is tried again.
    Waiting(String),
    /// It is not tried again until the spec changes.
    Terminal(String),
}

impl From<Failure> for Stop {
    fn from((status, text): Failure) -> Self {
        Self::Waiting(format!("{status} {text}"))
    }
}

/// One object's reconcile.
struct Reconcile<'a> {
    site: &'a Site,
    kind: &'a str,
    object: Value,
}

pub(super) fn pass(site: &Site) -> Result<(), Failure> {
    reconcile_all(site, |object| {
        let progressing = condition(object, "Progressing");
        progressing["status"] != "False"
            || progressing["observedGeneration"] != object["metadata"]["generation"]
    })
}

pub(super) fn resync(site: &Site) -> Result<(), Failure> {
    reconcile_all(site, |_| true)
}

fn reconcile_all(site: &Site, is_due: fn(&Value) -> bool) -> Result<(), Failure> {
    let mut all = Vec::new();
    for kind in KINDS.iter().filter(|kind| site.versions.orc.has(kind)) {
        all.extend(site.objects(kind)?);
    }
    for object in &all {
        let mut reconcile = Reconcile {
            site,
            kind: text(&object["kind"]),
            object: object.clone(),
        };
        if object["metadata"]["deletionTimestamp"].is_string() {
            // ORC guards a dependency with a finalizer of its own, to the same effect.
            if !all.iter().any(|other| refers_to(&other["spec"], object)) {
                reconcile.finalize()?;
            }
        } else if is_due(object) {
            reconcile.run()?;
        }
    }
    Ok(())
}

impl Reconcile<'_> {
    fn run(&mut self) -> Result<(), Failure> {
        let finalizer = self.finalizer();
        (self.site).set_finalizer(&mut self.object, &finalizer, true)?;
        let mut status = or(&self.object["status"], json!({}));
        let (progressing, reason, message) = match self.sync(&mut status) {
            Ok(()) => (false, "Success", "up to date".to_owned()),
            Err(Stop::Waiting(why)) => (true, "Progressing", why),
            Err(Stop::Terminal(why)) => (false, "UnrecoverableError", why),
        };
        let available = status["resource"].is_object()
            && (self.kind != "Server" || status["resource"]["status"] == "ACTIVE");
        let condition = |kind, holds| {
            json!({
                "type": kind,
                "status": if holds { "True" } else { "False" },
                "reason": reason,
                "message": message,
                "observedGeneration": self.object["metadata"]["generation"],
                "lastTransitionTime": self.object["metadata"]["creationTimestamp"],
            })
        };
        status["conditions"] = json!([
            condition("Available", available),
            condition("Progressing", progressing),
        ]);
        (self.site).set_status(&mut self.object, without_nulls(status))
    }

    fn sync(&self, status: &mut Value) -> Result<(), Stop> {
        self.check_credentials()?;
        let mut live = self.locate(status)?;
        status["id"] = live["id"].clone();
        let mut outcome = Ok(());
        if self.is_managed() {
            outcome = self.update(&live);
            live = self.fetch(text(&live["id"]))?;
        }
        status["resource"] = self.describe(&live);
        outcome
    }

    /// By the status's ID, an import, adoption or, failing all these, creation.
    fn locate(&self, status: &mut Value) -> Result<Value, Stop> {
        let import = &self.object["spec"]["import"];
        if let Some(id) = status["id"].as_str().or(import["id"].as_str()) {
            let live = self.fetch(id)?;
            if live.is_object() {
                return Ok(live);
            }
            *status = json!({ "id": status["id"] });
            if !self.is_managed() || self.site.versions.orc < Orc::Main {
                return Err(Stop::Terminal("the resource does not exist".to_owned()));
            }
            *status = json!({});
        }
        if self.is_managed() {
            return only(self.adoptable()?)?.map_or_else(|| self.create(), Ok);
        }
        only(self.called(text(&import["filter"]["name"])))?
            .ok_or_else(|| Stop::Waiting("nothing matches the filter".to_owned()))
    }

    fn finalize(&mut self) -> Result<(), Failure> {
        let finalizer = self.finalizer();
        if items(&self.object["metadata"]["finalizers"]) != [finalizer.as_str()] {
            return Ok(());
        }
        let detach = self.object["spec"]["managedOptions"]["onDelete"] == "detach";
        if self.is_managed() && !detach && self.destroy().is_err() {
            return Ok(());
        }
        (self.site).set_finalizer(&mut self.object, &finalizer, false)
    }

    /// An object that has no ID takes with it whatever it would have adopted.
    fn destroy(&self) -> Result<(), Stop> {
        self.check_credentials()?;
        let live = match self.object["status"]["id"].as_str() {
            Some(id) => self.fetch(id)?,
            None => only(self.adoptable()?)?.unwrap_or_default(),
        };
        live["id"].as_str().map_or(Ok(()), |_| self.delete(&live))
    }

    fn check_credentials(&self) -> Result<(), Stop> {
        let secret = text(&self.object["spec"]["cloudCredentialsRef"]["secretName"]);
        match self.site.object("Secret", secret)? {
            Value::Null => Err(Stop::Waiting(format!("waiting for Secret/{secret}"))),
            _ => Ok(()),
        }
    }

    /// The ID behind a reference, once that object is available. A null reference has a null ID.
    fn dependency(&self, kind: &str, reference: &Value) -> Result<Value, Stop> {
        let Some(name) = reference.as_str() else {
            return Ok(Value::Null);
        };
        let object = self.site.object(kind, name)?;
        if condition(&object, "Available")["status"] != "True" {
            return Err(Stop::Waiting(format!("waiting for {kind}/{name}")));
        }
        Ok(object["status"]["id"].clone())
    }

    fn is_managed(&self) -> bool {
        self.object["spec"]["managementPolicy"] == "managed"
    }

    fn wanted(&self) -> &Value {
        &self.object["spec"]["resource"]
    }

    /// The name in OpenStack.
    fn wanted_name(&self) -> &str {
        self.wanted()["name"].as_str().unwrap_or(name(&self.object))
    }

    fn finalizer(&self) -> String {
        format!("openstack.k-orc.cloud/{}", self.kind.to_lowercase())
    }
}

fn only(mut matches: Vec<Value>) -> Result<Option<Value>, Stop> {
    match matches.len() {
        0 | 1 => Ok(matches.pop()),
        _ => Err(Stop::Terminal("more than one resource matches".to_owned())),
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    let found = conditions.find(|condition| condition["type"] == kind);
    found.unwrap_or(&Value::Null)
}

/// Whether `spec` names `target`, at any depth, under a key such as `portRef`.
fn refers_to(spec: &Value, target: &Value) -> bool {
    let Value::Object(fields) = spec else {
        return items(spec).iter().any(|item| refers_to(item, target));
    };
    let reference = format!("{}Ref", text(&target["kind"]));
    let name = &target["metadata"]["name"];
    fields.iter().any(|(key, value)| {
        if key.trim_end_matches('s').eq_ignore_ascii_case(&reference) {
            value == name || items(value).contains(name)
        } else {
            refers_to(value, target)
        }
    })
}

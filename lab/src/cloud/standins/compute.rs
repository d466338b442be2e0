//! Nova and Cinder, in memory. Over HTTP they can only be read.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard};

use regex::bytes::RegexBuilder;
use serde_json::{Value, json};

use super::site::{each, items, text, without_nulls};

const ATTACHED: &str = "os-extended-volumes:volumes_attached";
pub(super) const ROOT_DEVICE: &str = "/dev/vda";

/// One test's servers and volumes, in the shapes that the APIs give them.
#[derive(Default)]
pub struct Compute(Mutex<State>);

#[derive(Default)]
struct State {
    servers: BTreeMap<String, Value>,
    volumes: BTreeMap<String, Value>,
    /// By server.
    interfaces: BTreeMap<String, Vec<Value>>,
    /// Flavors, images and the like, each with ORC's name for its kind.
    shared: Vec<(String, Value)>,
}

impl Compute {
    /// A server, or null if there is none.
    pub fn server(&self, id: &str) -> Value {
        self.state().servers.get(id).cloned().unwrap_or_default()
    }

    /// A volume, or null if there is none.
    pub fn volume(&self, id: &str) -> Value {
        self.state().volumes.get(id).cloned().unwrap_or_default()
    }

    /// All servers.
    pub fn servers(&self) -> Vec<Value> {
        self.state().servers.values().cloned().collect()
    }

    /// All volumes.
    pub fn volumes(&self) -> Vec<Value> {
        self.state().volumes.values().cloned().collect()
    }

    /// A server's ports, as `os-interface` lists them.
    pub fn interfaces(&self, server: &str) -> Vec<Value> {
        let state = self.state();
        state.interfaces.get(server).cloned().unwrap_or_default()
    }

    /// Gives a server a status such as `SHUTOFF`.
    pub fn set_status(&self, server: &str, status: &str) {
        self.update(server, "status", status.into());
    }

    /// Sets one field of a server or a volume.
    pub fn update(&self, id: &str, key: &str, value: Value) {
        let state = &mut *self.state();
        let found = state.servers.get_mut(id).or(state.volumes.get_mut(id));
        found.expect("a server or a volume")[key] = value;
    }

    /// Makes a server with no port, and returns its ID.
    pub fn create_server(&self, fields: Value) -> String {
        let defaults = json!({
            "status": "ACTIVE",
            "tags": [],
            "metadata": {},
            "image": "",
            "config_drive": "",
            "server_groups": [],
            "OS-EXT-AZ:availability_zone": "nova",
            ATTACHED: [],
        });
        insert(&mut self.state().servers, defaults, fields)
    }

    /// Makes a volume, and returns its ID.
    pub fn create_volume(&self, fields: Value) -> String {
        let defaults = json!({
            "status": "available",
            "description": "",
            "metadata": {},
            "availability_zone": "nova",
            "volume_type": "__DEFAULT__",
            "bootable": "false",
            "attachments": [],
        });
        insert(&mut self.state().volumes, defaults, fields)
    }

    /// Attaches a volume, as Cinder's CSI driver does for a persistent one.
    pub fn attach_volume(&self, server: &str, volume: &str, delete_on_termination: bool) {
        let state = &mut *self.state();
        let found = state.servers.get_mut(server).expect("a server");
        let first = if found["image"] == "" { 'a' } else { 'b' };
        let attached = found[ATTACHED].as_array_mut().expect("a list");
        let letter = (first..='z').nth(attached.len()).expect("a free device");
        attached.push(json!({ "id": volume, "delete_on_termination": delete_on_termination }));
        let found = state.volumes.get_mut(volume).expect("a volume");
        found["status"] = "in-use".into();
        found["attachments"] = json!([{
            "attachment_id": new_id(),
            "server_id": server,
            "volume_id": volume,
            "device": format!("/dev/vd{letter}"),
        }]);
    }

    /// Detaches a volume.
    pub fn detach_volume(&self, server: &str, volume: &str) {
        let state = &mut *self.state();
        let attached = &mut state.servers.get_mut(server).expect("a server")[ATTACHED];
        let attached = attached.as_array_mut().expect("a list");
        attached.retain(|other| other["id"] != volume);
        if let Some(found) = state.volumes.get_mut(volume) {
            found["status"] = "available".into();
            found["attachments"] = json!([]);
        }
    }

    pub(super) fn attached_volumes(&self, server: &str) -> Vec<Value> {
        items(&self.server(server)[ATTACHED]).to_vec()
    }

    pub(super) fn attach_interface(&self, server: &str, port: &Value) {
        let mut state = self.state();
        let interfaces = state.interfaces.entry(server.to_owned()).or_default();
        interfaces.push(json!({
            "port_id": port["id"],
            "net_id": port["network_id"],
            "mac_addr": port["mac_address"],
            "fixed_ips": port["fixed_ips"],
            "port_state": "ACTIVE",
        }));
    }

    pub(super) fn detach_interface(&self, server: &str, port: &str) {
        if let Some(interfaces) = self.state().interfaces.get_mut(server) {
            interfaces.retain(|interface| interface["port_id"] != port);
        }
    }

    pub(super) fn remove_server(&self, id: &str) {
        for attached in self.attached_volumes(id) {
            self.detach_volume(id, text(&attached["id"]));
            if attached["delete_on_termination"] == true {
                self.remove_volume(text(&attached["id"]));
            }
        }
        self.state().servers.remove(id);
    }

    pub(super) fn remove_volume(&self, id: &str) {
        self.state().volumes.remove(id);
    }

    /// Both controllers search with an anchored name that they do not escape.
    pub(super) fn servers_called(&self, name: &str) -> Vec<Value> {
        self.servers_matching(&format!("^{name}$"))
    }

    pub(super) fn volumes_called(&self, name: &str) -> Vec<Value> {
        let volumes = self.volumes().into_iter();
        volumes.filter(|volume| volume["name"] == name).collect()
    }

    /// The flavors, images, key pairs, server groups or volume types.
    pub(super) fn shared(&self, kind: &str) -> Vec<Value> {
        let state = self.state();
        let of_kind = state.shared.iter().filter(|(other, _)| other == kind);
        of_kind.map(|(_, found)| found.clone()).collect()
    }

    /// The shared thing with this ID or name. Whatever CAPO asks for exists from then on.
    pub(super) fn provide(&self, kind: &str, id: &Value, name: &Value) -> Value {
        let is_it = |found: &Value| found["id"] == *id || found["name"] == *name;
        self.shared(kind)
            .into_iter()
            .find(is_it)
            .unwrap_or_else(|| {
                let id = id.as_str().map_or_else(new_id, str::to_owned);
                let name = name.as_str().map_or(format!("name-of-{id}"), str::to_owned);
                let made = json!({ "id": id, "name": name });
                self.state().shared.push((kind.to_owned(), made.clone()));
                made
            })
    }

    /// The status and the body for a request.
    pub(in crate::cloud) fn answer(&self, method: &str, target: &str) -> (u16, Value) {
        if method != "GET" {
            return (405, json!({ "error": { "message": "this is read-only" } }));
        }
        match self.read(target) {
            Some(body) => (200, body),
            None => (404, json!({ "itemNotFound": { "message": "not found" } })),
        }
    }

    fn read(&self, target: &str) -> Option<Value> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let name = query.split('&').find_map(|pair| pair.strip_prefix("name="));
        let name = name.map(decode);
        let server = |id: &str| self.state().servers.get(id).cloned();
        let segments: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        Some(match segments[..] {
            ["v2.1", "servers"] | ["v2.1", "servers", "detail"] => {
                json!({ "servers": self.servers_matching(&name.unwrap_or_default()) })
            }
            ["v2.1", "servers", id] => json!({ "server": server(id)? }),
            ["v2.1", "servers", id, "os-interface"] => {
                server(id)?;
                json!({ "interfaceAttachments": self.interfaces(id) })
            }
            ["v2.1", "servers", id, "os-volume_attachments"] => {
                let attachments = each(&server(id)?[ATTACHED], |attached| {
                    json!({
                        "serverId": id,
                        "volumeId": attached["id"],
                        "device": self.volume(text(&attached["id"]))["attachments"][0]["device"],
                        "delete_on_termination": attached["delete_on_termination"],
                    })
                });
                json!({ "volumeAttachments": attachments })
            }
            ["v2.1", "flavors", id] => {
                let mut flavors = self.shared("Flavor").into_iter();
                json!({ "flavor": flavors.find(|flavor| flavor["id"] == id)? })
            }
            ["v3", "volumes", "detail"] => match name {
                Some(name) => json!({ "volumes": self.volumes_called(&name) }),
                None => json!({ "volumes": self.volumes() }),
            },
            ["v3", "volumes", id] => json!({ "volume": self.state().volumes.get(id)? }),
            _ => return None,
        })
    }

    fn servers_matching(&self, pattern: &str) -> Vec<Value> {
        let Ok(pattern) = RegexBuilder::new(pattern).unicode(false).build() else {
            return Vec::new();
        };
        let matches = |server: &Value| pattern.is_match(text(&server["name"]).as_bytes());
        self.servers().into_iter().filter(matches).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

fn insert(all: &mut BTreeMap<String, Value>, mut made: Value, fields: Value) -> String {
    for (key, value) in without_nulls(fields).as_object().expect("fields") {
        made[key] = value.clone();
    }
    let id = new_id();
    made["id"] = id.as_str().into();
    all.insert(id.clone(), made);
    id
}

fn new_id() -> String {
    let random = RandomState::new().hash_one(());
    format!("{:08x}-0000-4000-8000-{:012x}", random >> 32, random >> 16)
}

/// Undoes a query's percent-encoding, for ASCII.
fn decode(encoded: &str) -> String {
    let encoded = encoded.replace('+', " ");
    let mut parts = encoded.split('%');
    let mut decoded = parts.next().unwrap_or_default().to_owned();
    for (code, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
        decoded.extend(u8::from_str_radix(code, 16).map(char::from));
        decoded += rest;
    }
    decoded
}

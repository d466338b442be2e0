//! Hosts on OVN's data plane.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};

use serde_json::json;

use super::{Api, Cloud};
use crate::Host;

/// A host with a bound Neutron port on the network `nodes`, as a server of Nova's has. Dropping it
/// deletes the port.
pub struct Server<'a> {
    /// Its `eth0` is the port.
    pub host: Host,
    /// The port's name and `device_id`.
    pub id: String,
    /// Its IPv4 address.
    pub address: String,
    /// The port's ID.
    pub port_id: String,
    cloud: &'a Cloud,
}

impl Cloud {
    /// Adds a server in the default security group, and waits until its port is ACTIVE.
    pub fn plug(&self, name: &str) -> Server<'_> {
        let id = format!(
            "{}-{name}",
            self.lab.folder().file_name().unwrap().display()
        );
        // Neutron chooses the address, since other tests take theirs from the same subnet.
        let port = json!({ "port": {
            "name": id,
            "network_id": self.fact("NETWORK_ID"),
            "fixed_ips": [{ "subnet_id": self.fact("SUBNET_ID") }],
        } });
        let port = &self.call(Api::Neutron, "POST ports", port)["port"];
        let server = Server {
            host: self.lab.host(name),
            id,
            address: port["fixed_ips"][0]["ip_address"].as_str().unwrap().into(),
            port_id: port["id"].as_str().unwrap().into(),
            cloud: self,
        };
        server.name_namespace();
        self.script(&format!("plug {} {}", server.id, server.address));
        server
    }
}

impl Server<'_> {
    /// The script knows namespaces by name. It cannot see the host's processes, so the namespace
    /// gets there as an open file.
    fn name_namespace(&self) {
        let script = r#"touch "$1" && mount --no-canonicalize --bind /proc/self/fd/0 "$1""#;
        let mut command = self.cloud.host.command("sh");
        command
            .args(["-c", script, "sh", &format!("/run/netns/{}", self.id)])
            .stdin(File::open(self.host.namespace("net")).expect("open a namespace"));
        let output = self.cloud.host.output(&mut command);
        output.into_result().expect("name a namespace");
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let Self { cloud, id, .. } = self;
        let unplug = || cloud.script(&format!("unplug {id}"));
        let _ = panic::catch_unwind(AssertUnwindSafe(unplug));
        let _ = cloud.host.try_run(&format!("ip netns delete {id}"));
    }
}

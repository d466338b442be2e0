//! How ORC finds each kind of resource, and what it says of it in the status.

use serde_json::{Value, json};

use super::{Orc, Reconcile, Stop};
use crate::cloud::standins::site::{each, items, text};

impl Reconcile<'_> {
    /// Null if there is none.
    pub(super) fn fetch(&self, id: &str) -> Result<Value, Stop> {
        if let Some(noun) = self.neutron_noun() {
            return Ok(self.site.get(noun, id)?);
        }
        let found = self.in_compute().into_iter().find(|live| live["id"] == id);
        Ok(found.unwrap_or_default())
    }

    pub(super) fn called(&self, name: &str) -> Vec<Value> {
        if let Some(noun) = self.neutron_noun() {
            return self.site.find(noun, json!({ "name": name }));
        }
        if self.kind == "Server" {
            return self.site.compute.servers_called(name);
        }
        let all = self.in_compute().into_iter();
        all.filter(|live| live["name"] == name).collect()
    }

    /// What a managed object would take for its own.
    pub(super) fn adoptable(&self) -> Result<Vec<Value>, Stop> {
        let wanted = self.wanted();
        let filter = match self.kind {
            "Port" if self.site.versions.orc >= Orc::V2_6 => json!({
                "network_id": self.dependency("Network", &wanted["networkRef"])?,
                "mac_address": wanted["macAddress"],
            }),
            "Trunk" => json!({
                "port_id": self.dependency("Port", &wanted["portRef"])?,
                "description": wanted["description"],
            }),
            "Volume" => json!({
                "size": wanted["size"],
                "description": wanted["description"],
                "availability_zone": wanted["availabilityZone"],
            }),
            _ => json!({}),
        };
        let mut found = self.called(self.wanted_name());
        for (key, value) in filter.as_object().expect("a filter") {
            found.retain(|live| value.is_null() || live[key] == *value);
        }
        if self.kind == "Server" {
            for tag in items(&wanted["tags"]) {
                found.retain(|live| items(&live["tags"]).contains(tag));
            }
        }
        Ok(found)
    }

    pub(super) fn describe(&self, live: &Value) -> Value {
        match self.kind {
            "Port" => describe_port(live),
            "Trunk" => json!({
                "name": live["name"],
                "description": live["description"],
                "portID": live["port_id"],
                "adminStateUp": live["admin_state_up"],
                "tags": live["tags"],
                "subports": each(&live["sub_ports"], |subport| json!({
                    "portID": subport["port_id"],
                    "segmentationID": subport["segmentation_id"],
                    "segmentationType": subport["segmentation_type"],
                })),
            }),
            "Volume" => json!({
                "name": live["name"],
                "description": live["description"],
                "size": live["size"],
                "status": live["status"],
                "volumeType": live["volume_type"],
                "attachments": each(&live["attachments"], |attachment| json!({
                    "attachmentID": attachment["attachment_id"],
                    "serverID": attachment["server_id"],
                    "device": attachment["device"],
                })),
            }),
            "Server" => self.describe_server(live),
            "FloatingIP" => json!({ "floatingIP": live["floating_ip_address"] }),
            _ => json!({ "name": live["name"] }),
        }
    }

    fn describe_server(&self, live: &Value) -> Value {
        let (compute, id) = (&self.site.compute, text(&live["id"]));
        json!({
            "name": live["name"],
            "status": live["status"],
            "tags": live["tags"],
            "imageID": live["image"]["id"],
            "serverGroups": live["server_groups"],
            "availabilityZone": live["OS-EXT-AZ:availability_zone"],
            "volumes": each(&compute.attached_volumes(id).into(), |volume| {
                json!({ "id": volume["id"] })
            }),
            "interfaces": each(&compute.interfaces(id).into(), |interface| json!({
                "portID": interface["port_id"],
                "netID": interface["net_id"],
                "macAddr": interface["mac_addr"],
            })),
        })
    }

    fn neutron_noun(&self) -> Option<&'static str> {
        match self.kind {
            "Network" => Some("network"),
            "Subnet" => Some("subnet"),
            "SecurityGroup" => Some("security_group"),
            "Port" => Some("port"),
            "Trunk" => Some("trunk"),
            "FloatingIP" => Some("floatingip"),
            _ => None,
        }
    }

    fn in_compute(&self) -> Vec<Value> {
        match self.kind {
            "Server" => self.site.compute.servers(),
            "Volume" => self.site.compute.volumes(),
            kind => self.site.compute.shared(kind),
        }
    }
}

fn describe_port(live: &Value) -> Value {
    json!({
        "name": live["name"],
        "description": live["description"],
        "networkID": live["network_id"],
        "deviceID": live["device_id"],
        "macAddress": live["mac_address"],
        "adminStateUp": live["admin_state_up"],
        "portSecurityEnabled": live["port_security_enabled"],
        "securityGroups": live["security_groups"],
        "vnicType": live["binding:vnic_type"],
        "revisionNumber": live["revision_number"],
        "status": live["status"],
        "tags": live["tags"],
        "fixedIPs": each(&live["fixed_ips"], |fixed| {
            json!({ "ip": fixed["ip_address"], "subnetID": fixed["subnet_id"] })
        }),
        "allowedAddressPairs": each(&live["allowed_address_pairs"], |pair| {
            json!({ "ip": pair["ip_address"], "mac": pair["mac_address"] })
        }),
    })
}

//! What ORC does to a managed resource. Whatever the spec leaves out is taken away.

use serde_json::{Map, Value, json};

use super::{Orc, Reconcile, Stop};
use crate::cloud::standins::compute::ROOT_DEVICE;
use crate::cloud::standins::site::{each, items, metadata, or, path_of, sorted, text};

impl Reconcile<'_> {
    /// Only creation resolves the references to subnets, flavors, images and volume types.
    pub(super) fn create(&self) -> Result<Value, Stop> {
        let (wanted, name) = (self.wanted(), self.wanted_name());
        let id = match self.kind {
            "Port" => return self.create_port(),
            "Trunk" => {
                let port = self.dependency("Port", &wanted["portRef"])?;
                let fields = json!({ "name": name, "port_id": port });
                return Ok(self.site.make("orc", "trunk", fields)?);
            }
            "Volume" => {
                self.dependency("VolumeType", &wanted["volumeTypeRef"])?;
                self.dependency("Image", &wanted["imageRef"])?;
                let fields = json!({ "name": name, "size": wanted["size"] });
                self.site.compute.create_volume(fields)
            }
            "Server" => self.create_server()?,
            kind => return Err(Stop::Terminal(format!("the stand-in makes no {kind}"))),
        };
        self.record("create", name);
        self.fetch(&id)
    }

    fn create_port(&self) -> Result<Value, Stop> {
        let wanted = self.wanted();
        let mut addresses = Vec::new();
        for address in items(&wanted["addresses"]) {
            let subnet = self.dependency("Subnet", &address["subnetRef"])?;
            addresses.push(json!({ "subnet_id": subnet, "ip_address": address["ip"] }));
        }
        let fields = json!({
            "name": self.wanted_name(),
            "network_id": self.dependency("Network", &wanted["networkRef"])?,
            "mac_address": wanted["macAddress"],
            "security_groups": self.dependencies("SecurityGroup", &wanted["securityGroupRefs"])?,
            "fixed_ips": addresses,
        });
        Ok(self.site.make("orc", "port", fields)?)
    }

    fn create_server(&self) -> Result<String, Stop> {
        let wanted = self.wanted();
        self.dependency("Flavor", &wanted["flavorRef"])?;
        self.dependency("KeyPair", &wanted["keypairRef"])?;
        self.dependencies("Port", &column(&wanted["ports"], "portRef"))?;
        let image = self.dependency("Image", &wanted["imageRef"])?;
        let root = self.dependency("Volume", &wanted["bootVolume"]["volumeRef"])?;
        let id = self.site.compute.create_server(json!({
            "name": self.wanted_name(),
            "image": image.as_str().map(|id| json!({ "id": id })),
        }));
        if let Some(root) = root.as_str() {
            self.site.compute.attach_volume(&id, root, false);
        }
        Ok(id)
    }

    pub(super) fn update(&self, live: &Value) -> Result<(), Stop> {
        let (wanted, name) = (self.wanted(), self.wanted_name());
        let description = or(&wanted["description"], "");
        let mut fields = json!({ "name": name, "description": description });
        match self.kind {
            "Port" => self.update_port(live, fields),
            "Trunk" => {
                fields["admin_state_up"] = or(&wanted["adminStateUp"], true);
                self.update_in_neutron("trunk", live, fields)?;
                self.update_subports(live)
            }
            "Volume" => {
                self.update_in_compute(live, fields);
                Ok(())
            }
            "Server" => {
                let mut fields = json!({ "name": name, "tags": or(&wanted["tags"], json!([])) });
                if self.site.versions.orc >= Orc::V2_6 {
                    fields["metadata"] = metadata(&wanted["metadata"]);
                }
                self.update_in_compute(live, fields);
                // Neither step waits for the other.
                let id = text(&live["id"]);
                self.update_interfaces(id).and(self.update_volumes(id))
            }
            kind => Err(Stop::Terminal(format!("the stand-in manages no {kind}"))),
        }
    }

    fn update_port(&self, live: &Value, mut fields: Value) -> Result<(), Stop> {
        let wanted = self.wanted();
        fields["security_groups"] =
            (self.dependencies("SecurityGroup", &wanted["securityGroupRefs"])?).into();
        fields["allowed_address_pairs"] = each(&wanted["allowedAddressPairs"], |pair| {
            let mac = or(&pair["mac"], live["mac_address"].clone());
            json!({ "ip_address": pair["ip"], "mac_address": mac })
        });
        // Null, and so left alone, in a schema that lacks the field.
        fields["admin_state_up"] = wanted["adminStateUp"].clone();
        fields["binding:vnic_type"] = wanted["vnicType"].clone();
        if wanted["portSecurity"] != "Inherit" {
            fields["port_security_enabled"] = (wanted["portSecurity"] == "Enabled").into();
        }
        self.update_in_neutron("port", live, fields)
    }

    fn update_in_neutron(&self, noun: &str, live: &Value, fields: Value) -> Result<(), Stop> {
        (self.site).set_tags("orc", noun, live, &self.wanted()["tags"])?;
        let changes = self.changes(live, fields);
        if !changes.is_empty() {
            (self.site).neutron("PUT", &path_of(noun, live), json!({ noun: changes }))?;
        }
        Ok(())
    }

    fn update_in_compute(&self, live: &Value, fields: Value) {
        for (key, value) in self.changes(live, fields) {
            self.site.compute.update(text(&live["id"]), &key, value);
        }
    }

    /// Those of `fields` that differ, each of which it records.
    fn changes(&self, live: &Value, fields: Value) -> Map<String, Value> {
        let mut changes = fields.as_object().cloned().unwrap_or_default();
        changes.retain(|key, value| match value {
            Value::Null => false,
            Value::Array(_) => sorted(value) != sorted(&live[key]),
            _ => *value != live[key],
        });
        for key in changes.keys() {
            self.record(&format!("set {key} of"), text(&live["id"]));
        }
        changes
    }

    fn update_subports(&self, live: &Value) -> Result<(), Stop> {
        let mut wanted = Vec::new();
        for subport in items(&self.wanted()["subports"]) {
            wanted.push(json!({
                "port_id": self.dependency("Port", &subport["portRef"])?,
                "segmentation_id": subport["segmentationID"],
                "segmentation_type": subport["segmentationType"],
            }));
        }
        let present = items(&live["sub_ports"]);
        for (verb, subports) in [
            ("remove", missing(present, &wanted)),
            ("add", missing(&wanted, present)),
        ] {
            for subport in subports {
                let path = format!("{}/{verb}_subports", path_of("trunk", live));
                (self.site).neutron("PUT", &path, json!({ "sub_ports": [subport] }))?;
                let port = text(&subport["port_id"]);
                self.site.record(format!("orc: {verb} subport {port}"));
            }
        }
        Ok(())
    }

    fn update_interfaces(&self, server: &str) -> Result<(), Stop> {
        let wanted = self.dependencies("Port", &column(&self.wanted()["ports"], "portRef"))?;
        let present = column(&self.site.compute.interfaces(server).into(), "port_id");
        for port in missing(&wanted, items(&present)).into_iter().map(text) {
            self.site.attach_port(server, port)?;
            self.site.record(format!("orc: attach port {port}"));
        }
        for port in missing(items(&present), &wanted).into_iter().map(text) {
            self.site.detach_port(server, port)?;
            self.site.record(format!("orc: detach port {port}"));
        }
        Ok(())
    }

    /// Nothing exempts a persistent volume, nor the boot volume, which only Nova's refusal saves.
    fn update_volumes(&self, server: &str) -> Result<(), Stop> {
        let compute = &self.site.compute;
        let references = column(&self.wanted()["volumes"], "volumeRef");
        let wanted = self.dependencies("Volume", &references)?;
        let present = column(&compute.attached_volumes(server).into(), "id");
        for volume in missing(&wanted, items(&present)).into_iter().map(text) {
            compute.attach_volume(server, volume, false);
            self.site.record(format!("orc: attach volume {volume}"));
        }
        let mut outcome = Ok(());
        for volume in missing(items(&present), &wanted).into_iter().map(text) {
            if compute.volume(volume)["attachments"][0]["device"] == ROOT_DEVICE {
                outcome = Err(Stop::Waiting("400 cannot detach a root volume".to_owned()));
                continue;
            }
            compute.detach_volume(server, volume);
            self.site.record(format!("orc: detach volume {volume}"));
        }
        outcome
    }

    pub(super) fn delete(&self, live: &Value) -> Result<(), Stop> {
        let id = text(&live["id"]);
        match self.kind {
            "Port" => return Ok(self.site.remove("orc", "port", id)?),
            "Trunk" => return Ok(self.site.remove("orc", "trunk", id)?),
            "Server" => self.site.delete_server(id)?,
            "Volume" if live["status"] == "available" => self.site.compute.remove_volume(id),
            kind => return Err(Stop::Waiting(format!("this {kind} cannot be deleted"))),
        }
        self.record("delete", id);
        Ok(())
    }

    fn dependencies(&self, kind: &str, references: &Value) -> Result<Vec<Value>, Stop> {
        let references = items(references).iter();
        references.map(|name| self.dependency(kind, name)).collect()
    }

    fn record(&self, action: &str, what: &str) {
        let kind = self.kind.to_lowercase();
        self.site.record(format!("orc: {action} {kind} {what}"));
    }
}

fn column(list: &Value, key: &str) -> Value {
    each(list, |item| item[key].clone())
}

fn missing<'a>(these: &'a [Value], from: &[Value]) -> Vec<&'a Value> {
    these.iter().filter(|item| !from.contains(item)).collect()
}

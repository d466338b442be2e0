//! CAPO's controllers for `OpenStackServer` and for its owner, the Machine.
//!
//! A port's host, profile, uplink status and value specs reach the status but not Neutron, where
//! they need an administrator or an extension. Local disks and floating IP pools are ignored.

use serde_json::{Value, json};

use super::site::{
    Failure, Site, api_version, each, items, metadata, name, or, text, without_nulls,
};

pub(super) const KIND: &str = "OpenStackServer";
const FINALIZER: &str = "openstackserver.infrastructure.cluster.x-k8s.io";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const PAUSED: &str = "cluster.x-k8s.io/paused";

pub(super) fn add_machine(site: &Site, name: &str, mut spec: Value) -> Result<(), Failure> {
    let identity = json!({ "name": "cloud", "cloudName": "openstack" });
    spec["identityRef"] = or(&spec["identityRef"], identity);
    spec["image"] = or(&spec["image"], json!({ "filter": { "name": "debian" } }));
    spec["sshKeyName"] = or(&spec["sshKeyName"], "");
    spec["ports"] = or(&spec["ports"], json!([{}]));
    if spec["flavorID"].is_null() {
        spec["flavor"] = or(&spec["flavor"], "m1.small");
    }
    let server = json!({
        "apiVersion": api_version(KIND),
        "kind": KIND,
        "metadata": { "name": name, "labels": { CLUSTER_LABEL: site.namespace } },
        "spec": without_nulls(spec),
    });
    let _turn = site.take_turn();
    site.kube("POST", KIND, "", server.clone())?;
    let mut machines = site.machines.lock().unwrap();
    machines.insert(name.to_owned(), server);
    Ok(())
}

pub(super) fn pass(site: &Site) -> Result<(), Failure> {
    let servers = site.objects(KIND)?;
    let machines = site.machines.lock().unwrap().clone();
    for (machine, server) in machines {
        if !servers.iter().any(|server| name(server) == machine) {
            site.kube("POST", KIND, "", server)?;
        }
    }
    (servers.into_iter()).try_for_each(|server| reconcile(site, server))
}

fn reconcile(site: &Site, mut server: Value) -> Result<(), Failure> {
    // The pause counts only with the label, and then it holds up a deletion too.
    let metadata = &server["metadata"];
    if metadata["labels"][CLUSTER_LABEL].is_string() && metadata["annotations"][PAUSED].is_string()
    {
        return Ok(());
    }
    if metadata["deletionTimestamp"].is_null() {
        site.set_finalizer(&mut server, FINALIZER, true)?;
        return build(site, &mut server);
    }
    if !items(&metadata["finalizers"]).contains(&FINALIZER.into()) {
        return Ok(());
    }
    if server["status"]["resources"].is_null() {
        build(site, &mut server)?;
    }
    demolish(site, &server)?;
    site.set_finalizer(&mut server, FINALIZER, false)
}

fn build(site: &Site, server: &mut Value) -> Result<(), Failure> {
    let mut status = or(&server["status"], json!({}));
    if status["resolved"].is_null() {
        status["resolved"] = resolve(site, server);
    }
    let mut ports = Vec::new();
    for (index, wanted) in items(&status["resolved"]["ports"]).iter().enumerate() {
        let known = &status["resources"]["ports"][index]["id"];
        ports.push(ensure_port(site, wanted, known)?);
    }
    let ports = Value::from(ports);
    status["resources"] = json!({ "ports": each(&ports, |port| json!({ "id": port["id"] })) });
    if status["instanceID"].is_null() {
        status["instanceID"] = match site.compute.servers_called(name(server)).first() {
            Some(found) => found["id"].clone(),
            None => boot(site, server, &status)?.into(),
        };
    }
    let instance = site.compute.server(text(&status["instanceID"]));
    status["instanceState"] = or(&instance["status"], "DELETED");
    status["ready"] = (instance["status"] == "ACTIVE").into();
    let addresses = items(&ports).iter().flat_map(|p| items(&p["fixed_ips"]));
    status["addresses"] = addresses
        .map(|fixed| json!({ "type": "InternalIP", "address": fixed["ip_address"] }))
        .collect();
    site.set_status(server, status)
}

fn resolve(site: &Site, server: &Value) -> Value {
    let spec = &server["spec"];
    let shared = |kind, param: &Value| {
        let provide = || (site.compute).provide(kind, &param["id"], &param["filter"]["name"]);
        param.is_object().then(|| provide()["id"].take())
    };
    let ports = items(&spec["ports"]).iter().enumerate();
    without_nulls(json!({
        "flavorID": site.compute.provide("Flavor", &spec["flavorID"], &spec["flavor"])["id"],
        "imageID": shared("Image", &spec["image"]),
        "serverGroupID": shared("ServerGroup", &spec["serverGroup"]),
        "ports": Value::from_iter(ports.map(|(index, _)| resolve_port(site, server, index))),
    }))
}

fn resolve_port(site: &Site, server: &Value, index: usize) -> Value {
    let id_of = |noun, param: &Value| match &param["filter"] {
        Value::Null => param["id"].clone(),
        filter => site.find(noun, json!({ "name": filter["name"] }))[0]["id"].take(),
    };
    let spec = &server["spec"];
    let asked = &spec["ports"][index];
    let mut port = asked.clone();
    let suffix = or(&port["nameSuffix"].take(), index.to_string());
    port["name"] = format!("{}-{}", name(server), text(&suffix)).into();
    let network = id_of("network", &port["network"].take());
    port["networkID"] = or(&network, site.cloud.fact("NETWORK_ID"));
    let cluster = &site.namespace;
    let description = format!("Created by cluster-api-provider-openstack cluster {cluster}");
    port["description"] = or(&asked["description"], description);
    port["trunk"] = or(&asked["trunk"], spec["trunk"].clone());
    port["tags"] = [items(&spec["tags"]), items(&asked["tags"])]
        .concat()
        .into();
    port["fixedIPs"] = each(
        &asked["fixedIPs"],
        |fixed| json!({ "subnet": id_of("subnet", &fixed["subnet"]), "ipAddress": fixed["ipAddress"] }),
    );
    if port_security(asked) != Some(false) {
        let groups = or(&asked["securityGroups"], spec["securityGroups"].clone());
        port["securityGroups"] = each(&groups, |group| id_of("security_group", group));
    }
    port
}

/// CAPO 0.15 turned the field around.
fn port_security(port: &Value) -> Option<bool> {
    let disabled = port["disablePortSecurity"].as_bool();
    (port["enablePortSecurity"].as_bool()).or(disabled.map(|disabled| !disabled))
}

/// Of a port that exists, only the tags and the trunk are put right.
fn ensure_port(site: &Site, wanted: &Value, known: &Value) -> Result<Value, Failure> {
    let mut port = match known.as_str() {
        Some(id) => site.get("port", id)?,
        None => Value::Null,
    };
    if port.is_null() {
        let filter = json!({ "name": wanted["name"], "network_id": wanted["networkID"] });
        port = match site.find("port", filter).pop() {
            Some(found) => found,
            None => site.make("capo", "port", port_fields(wanted))?,
        };
    }
    let tag = |noun, live: &Value| match items(&wanted["tags"]) {
        [] => Ok(()),
        _ => site.set_tags("capo", noun, live, &wanted["tags"]),
    };
    tag("port", &port)?;
    if wanted["trunk"] == true {
        let mut fields = json!({ "name": port["name"], "port_id": port["id"] });
        let found = site.find("trunk", fields.clone()).pop();
        fields["description"] = port["description"].clone();
        let trunk = found.map_or_else(|| site.make("capo", "trunk", fields), Ok)?;
        tag("trunk", &trunk)?;
    }
    Ok(port)
}

fn port_fields(wanted: &Value) -> Value {
    let unless_empty = |list: Value| (!items(&list).is_empty()).then_some(list);
    json!({
        "name": wanted["name"],
        "network_id": wanted["networkID"],
        "description": wanted["description"],
        "admin_state_up": wanted["adminStateUp"],
        "mac_address": wanted["macAddress"],
        "binding:vnic_type": wanted["vnicType"],
        "port_security_enabled": port_security(wanted),
        "security_groups": unless_empty(wanted["securityGroups"].clone()),
        "fixed_ips": unless_empty(each(&wanted["fixedIPs"], |fixed| {
            json!({ "subnet_id": fixed["subnet"], "ip_address": fixed["ipAddress"] })
        })),
        "allowed_address_pairs": unless_empty(each(&wanted["allowedAddressPairs"], |pair| {
            json!({ "ip_address": pair["ipAddress"], "mac_address": pair["macAddress"] })
        })),
    })
}

fn boot(site: &Site, server: &Value, status: &Value) -> Result<String, Failure> {
    let (spec, resolved) = (&server["spec"], &status["resolved"]);
    let flavor = (site.compute).provide("Flavor", &resolved["flavorID"], &Value::Null);
    let key = (spec["sshKeyName"] != "").then_some(&spec["sshKeyName"]);
    if let Some(key) = key {
        site.compute.provide("KeyPair", key, key);
    }
    let id = site.compute.create_server(json!({
        "name": name(server),
        "flavor": { "original_name": flavor["name"] },
        "image": spec["rootVolume"].is_null().then(|| json!({ "id": resolved["imageID"] })),
        "key_name": key,
        "tenant_id": site.cloud.fact("PROJECT_ID"),
        "tags": spec["tags"],
        "metadata": metadata(&spec["serverMetadata"]),
        "config_drive": (spec["configDrive"] == true).then_some("True"),
        "server_groups": resolved["serverGroupID"].as_str().map(|group| [group]),
        "OS-EXT-AZ:availability_zone": spec["availabilityZone"],
    }));
    site.record(format!("capo: create server {}", name(server)));
    for volume in volumes(server, &resolved["imageID"]) {
        if volume["volume_type"].is_string() {
            (site.compute).provide("VolumeType", &Value::Null, &volume["volume_type"]);
        }
        site.record(format!("capo: create volume {}", text(&volume["name"])));
        let volume = site.compute.create_volume(volume);
        site.compute.attach_volume(&id, &volume, true);
    }
    for port in items(&status["resources"]["ports"]) {
        site.attach_port(&id, text(&port["id"]))?;
    }
    Ok(id)
}

/// The fields of the server's volumes, the root volume first.
fn volumes(server: &Value, image: &Value) -> Vec<Value> {
    let spec = &server["spec"];
    let volume = |suffix: &str, size: &Value, options: &Value| {
        let zone = &options["availabilityZone"];
        let zone = match text(&zone["from"]) {
            "Machine" => &spec["availabilityZone"],
            _ => &zone["name"],
        };
        json!({
            "name": format!("{}-{suffix}", name(server)),
            "description": format!("Volume for {}", name(server)),
            "size": size,
            "volume_type": options["type"],
            "availability_zone": zone,
        })
    };
    let mut volumes = Vec::new();
    if let Some(root) = spec.get("rootVolume") {
        let mut root = volume("root", &root["sizeGiB"], root);
        root["bootable"] = "true".into();
        root["volume_image_metadata"] = json!({ "image_id": image });
        volumes.push(root);
    }
    for device in items(&spec["additionalBlockDevices"]) {
        if device["storage"]["type"] == "Volume" {
            let options = &device["storage"]["volume"];
            volumes.push(volume(text(&device["name"]), &device["sizeGiB"], options));
        }
    }
    volumes
}

fn demolish(site: &Site, server: &Value) -> Result<(), Failure> {
    let status = &server["status"];
    let instance = match status["instanceID"].as_str() {
        Some(id) => site.compute.server(id),
        None => (site.compute.servers_called(name(server)).pop()).unwrap_or_default(),
    };
    if let Some(id) = instance["id"].as_str() {
        site.delete_server(id)?;
        site.record(format!("capo: delete server {id}"));
    } else {
        for wanted in volumes(server, &Value::Null) {
            for volume in site.compute.volumes_called(text(&wanted["name"])) {
                site.compute.remove_volume(text(&volume["id"]));
                site.record(format!("capo: delete volume {}", text(&volume["id"])));
            }
        }
    }
    for port in items(&status["resources"]["ports"]) {
        for trunk in site.find("trunk", json!({ "port_id": port["id"] })) {
            site.remove("capo", "trunk", text(&trunk["id"]))?;
            for subport in items(&trunk["sub_ports"]) {
                site.remove("capo", "port", text(&subport["port_id"]))?;
            }
        }
        site.remove("capo", "port", text(&port["id"]))?;
    }
    Ok(())
}

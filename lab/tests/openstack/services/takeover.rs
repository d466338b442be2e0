//! In the place of cloud-provider-openstack. No other test has Services with no class.

use std::process::Command;

use lab::cloud::Api;
use serde_json::{Value, json};

use super::*;

const ITS_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[test]
fn the_other_controllers_load_balancers_are_taken_over_as_they_are() {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let current = serve_as_it_does(&site, "current", "amphora");
    let legacy = serve_as_it_does(&site, "legacy", "ovn");
    let elsewhere = json!({ "loadBalancerClass": "lab.example/another" });
    let elsewhere = site.add_service("elsewhere", json!({}), with(ports(&["TCP 80"]), elsewhere));
    let services = || ["current", "legacy", "elsewhere"].map(|name| site.service(name));
    let before = services();

    let mut disabled = site
        .host
        .spawn("disabled", &mut command(&site, "enabled = false"));
    disabled.await_log("Services are left alone");
    stop(&mut disabled);
    assert_eq!(site.proxy.calls(), []);

    let dry_run = |flags: &[&str]| {
        let output = site
            .host
            .output(command(&site, "").arg("--dry-run").args(flags));
        output.into_result().unwrap()
    };
    assert_eq!(dry_run(&["--class-only"]), "");
    let printed = dry_run(&[]);
    let lines = Vec::from_iter(printed.lines().filter(|it| it.starts_with(&site.name)));
    let marking = format!(
        "{}/current: would update load balancer {} {{\"tags\":",
        site.name,
        text(&current["id"])
    );
    assert!(lines[0].starts_with(&marking), "{printed}");
    assert!(
        lines[1..]
            .iter()
            .all(|line| line.contains("/legacy: would update ")),
        "{printed}"
    );
    assert_eq!(site.proxy.writes(), []);
    assert_eq!(services(), before);

    let program = site.host.spawn("vipd-openstack", &mut command(&site, ""));
    for (old, service) in [current, legacy].iter().zip(&before) {
        let name = text(&service["metadata"]["name"]);
        let now = site.await_settled(&program, name);
        for key in ["id", "provider", "vip_address", "listeners", "pools"] {
            assert_eq!(now[key], old[key], "{key}");
        }
        assert_eq!(now["name"], site.balancer_name(name));
        assert_eq!(site.service(name)["status"], service["status"]);
    }
    let writes = site.proxy.writes();
    assert!(
        writes
            .iter()
            .all(|it| it.method == "PUT" && !it.path.contains("members")),
        "{writes:?}"
    );
    for service in &before[..2] {
        site.remove(text(&service["metadata"]["name"]));
        site.assert_nothing_is_left_of(service);
    }
    assert_eq!(site.service("elsewhere"), elsewhere);
}

/// Unlike `Cluster::run`, it handles Services with no class.
fn command(site: &Site<'_>, config: &str) -> Command {
    let mut command = site.program();
    let flags = format!(
        "run --no-announce --cluster-name {} --load-balancer-class {} \
         --lease-namespace vipd-openstack --withdrawal-delay 0s {VERBOSE}",
        site.name, site.class
    );
    command.args(flags.split(' '));
    command.arg("--kubeconfig").arg(site.service_account());
    command.arg("--cloud-config").arg(site.config(config));
    command
}

/// Makes a Service and its load balancer. `legacy` is from before that controller had readable
/// names, tags or the annotation.
fn serve_as_it_does(site: &Site<'_>, service: &str, provider: &str) -> Value {
    let spec = with(ports(&["TCP 80"]), json!({ "loadBalancerClass": null }));
    let made = site.add_service(service, json!({}), spec);
    let is_legacy = service == "legacy";
    let name = match is_legacy {
        true => format!("a{:.31}", text(&made["metadata"]["uid"]).replace('-', "")),
        false => site.balancer_name(service),
    };
    let tags = Vec::from_iter((!is_legacy).then_some(&name));
    let node = site.get(Api::Kubernetes, &format!("api/v1/nodes/{}-a", site.name));
    let mut addresses = node["status"]["addresses"].as_array().unwrap().iter();
    let balancer = site.add_balancer(json!({
        "name": name, "tags": tags, "provider": provider,
        "description": format!("Kubernetes external service {0}/{service} from cluster {0}", site.name),
    }));
    let (method, limits) = match provider {
        "ovn" => ("SOURCE_IP_PORT", json!({})),
        _ => ("ROUND_ROBIN", json!({ "allowed_cidrs": ["0.0.0.0/0"] })),
    };
    let listener = json!({
        "name": format!("listener_0_{name}"), "tags": tags, "loadbalancer_id": balancer["id"],
        "protocol": "TCP", "protocol_port": 80,
    });
    let listener = site.add("listeners", with(listener, limits));
    let pool = json!({
        "name": format!("pool_0_{name}"), "listener_id": listener["id"],
        "protocol": "TCP", "lb_algorithm": method,
    });
    let pool = site.add("pools", pool);
    let member = json!({
        "name": node["metadata"]["name"],
        "address": addresses.find(|it| text(&it["address"]).contains('.')).unwrap()["address"],
        "protocol_port": made["spec"]["ports"][0]["nodePort"],
        "subnet_id": site.fact("SUBNET_ID"),
    });
    site.add(&format!("pools/{}/members", text(&pool["id"])), member);
    let floating = site.add_floating_ip(
        &balancer["vip_port_id"],
        &site.floating_description(service),
    );
    let address = &floating["floating_ip_address"];
    if !is_legacy {
        site.annotate(
            service,
            json!({ "load-balancer-id": balancer["id"], "load-balancer-address": address }),
        );
    }
    site.patch_service(
        service,
        json!({ "metadata": { "finalizers": [ITS_FINALIZER] } }),
    );
    let status = json!({ "loadBalancer": { "ingress": [{ "ip": address, "ipMode": "VIP" }] } });
    site.patch_service(&format!("{service}/status"), json!({ "status": status }));
    site.balancer(text(&balancer["id"]))
}

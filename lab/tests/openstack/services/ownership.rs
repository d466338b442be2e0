//! Load balancers that are shared, or are somebody else's.

use lab::cloud::{Api, Cloud, Project};
use serde_json::{Value, json};

use super::*;

#[test]
fn services_share_a_load_balancer_until_the_last_one_leaves() {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let program = site.start(OVN, VERBOSE);
    let owner = site.add_service("owner", json!({}), ports(&["TCP 80"]));
    let shared = site.await_settled(&program, "owner");
    let joining = annotations(json!({ "load-balancer-id": shared["id"] }));

    site.add_service("guest", joining.clone(), ports(&["TCP 80"]));
    site.await_event("guest", FAILED, "TCP port 80 of the load balancer");
    site.patch_service("guest", json!({ "spec": ports(&["UDP 80"]) }));
    site.await_settled(&program, "guest");
    assert_eq!(site.ingress("guest"), site.ingress("owner"));
    assert_eq!(
        site.outline(&shared),
        ["TCP 80 to a, no monitor", "UDP 80 to a, no monitor"]
    );
    site.add_service("third", joining, ports(&["TCP 81"]));
    site.await_event("third", FAILED, "is full: max-shared-lb is 2");
    site.remove("third");

    site.remove("owner");
    assert_eq!(site.outline(&shared), ["UDP 80 to a, no monitor"]);
    assert_eq!(
        site.floating_ips("owner")[0]["port_id"],
        shared["vip_port_id"]
    );

    // The guest moves to a person's load balancer, and from there to one of its own.
    let persons =
        site.add_balancer(json!({ "name": site.name, "provider": "ovn", "tags": ["mine"] }));
    let listener =
        json!({ "loadbalancer_id": persons["id"], "protocol": "TCP", "protocol_port": 22 });
    site.add("listeners", listener);
    site.annotate("guest", json!({ "load-balancer-id": persons["id"] }));
    site.await_settled(&program, "guest");
    site.assert_nothing_is_left_of(&owner);
    assert_eq!(
        site.outline(&persons),
        ["TCP 22 to, no monitor", "UDP 80 to a, no monitor"]
    );
    site.annotate("guest", json!({ "load-balancer-id": null }));
    assert_eq!(
        site.await_settled(&program, "guest")["name"],
        site.balancer_name("guest")
    );
    assert_eq!(site.outline(&persons), ["TCP 22 to, no monitor"]);
    assert_eq!(site.balancer(text(&persons["id"]))["tags"], json!(["mine"]));
}

/// #1371: two clusters of one name, with credentials that saw both, drove one load balancer.
#[test]
fn namesakes_in_other_clusters_and_projects_are_left_alone_even_by_an_admin() {
    let project = Project::new(Cloud::shared());
    project.grant("admin");
    let site = Site::new(&project);
    let name = site.balancer_name("web");
    let next_door = site.add_balancer(json!({ "name": name, "provider": "ovn", "tags": [name] }));
    let spare = site.add_floating_ip(&Value::Null, &site.floating_description("web"));
    let rival = project.add_balancer(
        1,
        json!({ "name": name, "tags": [name, "vipd_cluster_another"] }),
    );
    project.add_floating_ip(&rival);
    let foreign = [text(&next_door["id"]), &rival.id];

    // All but the Nodes is left to discovery.
    let config = std::fs::read_to_string(project.credentials()).unwrap();
    let config = format!(
        "{config}[LoadBalancer]\n{OVN}\nnode-selector = lab={}\n",
        site.name
    );
    let program = site.run(&site.host.write("admin.conf", &config), None, VERBOSE);
    site.add_service("web", json!({}), ports(&["TCP 443"]));
    site.await_event("web", "EnsuredLoadBalancer", "");
    assert_ne!(site.ingress("web")["ip"], spare["floating_ip_address"]);
    for id in foreign {
        site.annotate("web", json!({ "load-balancer-id": id }));
        site.await_event(
            "web",
            FAILED,
            &format!("{id}\" belongs to another cluster or project"),
        );
    }
    site.remove("web");
    drop(program);

    let left = project.admin(
        Api::Octavia,
        &format!("GET loadbalancers?project_id={}", project.id),
        Value::Null,
    );
    assert_eq!(left["loadbalancers"].as_array().unwrap().len(), 1);
    let writes = format!("{:?}", site.proxy.writes());
    for id in [
        foreign[0],
        foreign[1],
        &rival.pools[0].id,
        &rival.pools[0].listener_id,
        text(&spare["id"]),
    ] {
        assert!(!writes.contains(id), "{id} is in {writes}");
    }
}

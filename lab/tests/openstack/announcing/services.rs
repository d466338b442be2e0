//! Announcing the load balancers that Services name.

use lab::cloud::{Action, Cloud};
use lab::eventually_eq;
use serde_json::json;

use super::{QUICKLY, add_served_service, add_service_of, await_routes, project_and_gateway};

#[test]
fn a_service_gets_only_the_communities_that_the_operator_has_listed() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = add_served_service(&project, "web");
    let flags = "--community 64512:1 --allowed-community 64512:2,no-export";
    let announcer = project.announce_services(&gateway, flags);
    let ask_for = |name, list: &str| {
        let patch = json!({ "metadata": { "annotations": { "vipd.io/communities": list } } });
        project.patch_service(name, patch);
    };
    let communities = || {
        let route = await_routes(&gateway, &[&balancer.vip]).remove(0);
        Vec::from_iter(route.communities)
    };
    eventually_eq("the communities", communities, ["64512:1"]);

    ask_for("web", " 64512:2,blackhole\r\nNO-EXPORT, nonsense");
    eventually_eq(
        "the communities",
        communities,
        ["64512:1", "64512:2", "65535:65281"],
    );
    announcer
        .process
        .await_log(r#"web does not get ["blackhole", "nonsense"]"#);

    // Naming the ID gives a stranger neither a say in the route nor a hold on it.
    add_service_of(&project, "stranger", &balancer);
    ask_for("stranger", "no-export");
    ask_for("web", "64512:2");
    eventually_eq("the communities", communities, ["64512:1", "64512:2"]);
    project.delete_service("web");
    await_routes(&gateway, &[]);
    assert_eq!(project.proxy.writes(), []);
}

#[test]
fn the_route_leaves_with_the_service_even_while_openstack_is_away() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let [deleted, retyped] = ["deleted", "retyped"].map(|name| add_served_service(&project, name));
    let announcer = project.announce_services(&gateway, QUICKLY);
    await_routes(&gateway, &[&deleted.vip, &retyped.vip]);
    project.proxy.intercept(|_| Action::Fail(503));
    announcer.await_api("octavia", false);

    let finalizer = json!({ "metadata": { "finalizers": ["lab.example/hold"] } });
    project.patch_service("deleted", finalizer);
    project.delete_service("deleted");
    await_routes(&gateway, &[&retyped.vip]);
    assert!(project.service("deleted").is_object());

    project.patch_service("retyped", json!({ "spec": { "type": "ClusterIP" } }));
    await_routes(&gateway, &[]);
}

//! Announcing by tag, with no Kubernetes.

use lab::cloud::{Action, Api, Cloud, Gateway, Project};
use lab::ip;
use serde_json::{Value, json};

use super::{QUICKLY, Steady, await_routes, project_and_gateway};

#[test]
fn the_route_follows_the_tag_and_the_floating_ip() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = project.add_balancer(1, json!({}));
    let path = format!("loadbalancers/{}", balancer.id);
    let set_tags = |tags| {
        let body = json!({ "loadbalancer": { "tags": tags } });
        project.admin(Api::Octavia, &format!("PUT {path}"), body);
        project.await_active(&balancer.id);
    };
    let announcer = project.announce_tag(&gateway, QUICKLY);
    await_routes(&gateway, &[&balancer.vip]);
    let floating_ip = project.add_floating_ip(&balancer);
    await_routes(&gateway, &[&floating_ip]);
    assert_eq!(announcer.metric(r#"routes{state="accepted"}"#), Some(1.0));
    assert_eq!(announcer.page("/healthz"), "ok\n");

    set_tags(json!(["another"]));
    await_routes(&gateway, &[]);
    set_tags(json!(["another", project.name]));
    await_routes(&gateway, &[&floating_ip]);
    project.admin(
        Api::Octavia,
        &format!("DELETE {path}?cascade=true"),
        Value::Null,
    );
    await_routes(&gateway, &[]);
    assert_eq!(project.proxy.writes(), []);
}

/// Octavia's links to further pages drop the filters, and an admin sees every project.
#[test]
fn every_page_counts_and_no_other_project_does_even_for_an_admin() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    project.grant("admin");
    let ours = [(); 3].map(|()| project.add_balancer(1, json!({})).vip);
    let ours = ours.each_ref().map(String::as_str);
    // The name has the cluster delete it.
    let foreign = json!({ "project_id": project.fact("PROJECT_ID"), "name": project.name });
    project.add_balancer(1, foreign);

    let announcer = project.announce_tag(&gateway, QUICKLY);
    await_routes(&gateway, &ours);

    // A list that breaks off is not a short list.
    let mut steady = Steady::start(&gateway, ours[2]);
    project
        .proxy
        .intercept(|call| match call.path.contains("marker=") {
            true => Action::Fail(500),
            false => Action::Pass,
        });
    announcer.await_api("octavia", false);
    announcer.await_pass();
    project.proxy.heal();
    announcer.await_api("octavia", true);
    steady.check();
    await_routes(&gateway, &ours);
}

#[test]
fn the_operator_limits_the_addresses_and_sets_next_hops_and_communities() {
    let project = Project::new(Cloud::shared());
    let ipv4 = project.add_balancer(1, json!({})).vip;
    let subnet = project.fact("SUBNET6_ID");
    let ipv6 = project
        .add_balancer(1, json!({ "vip_subnet_id": subnet }))
        .vip;
    let gateway = Gateway::start(&project.lab, "");

    let flags = "--next-hop 198.18.0.77,2001:db8:f::77 --community 64512:1,4200000000:1:2";
    let announcer = project.announce_tag(&gateway, flags);
    let routes = await_routes(&gateway, &[&ipv4, &ipv6]);
    for (route, next_hop) in routes.iter().zip(["198.18.0.77", "2001:db8:f::77"]) {
        assert_eq!(route.next_hop, ip(next_hop));
        assert_eq!(
            Vec::from_iter(&route.communities),
            ["4200000000:1:2", "64512:1"]
        );
    }
    drop(announcer);

    let announcer = project.announce_tag(&gateway, "--allowed-range 2001:db8::/32,203.0.113.0/24");
    await_routes(&gateway, &[&ipv6]);
    announcer.process.await_log("it is not in --allowed-range");
}

#[test]
fn a_vip_of_vipd_itself_is_refused_and_costs_no_other_route() {
    let project = Project::new(Cloud::shared());
    let [taken, free] = [(); 2].map(|()| project.add_balancer(1, json!({})).vip);
    // Nothing listens there, so the VIP is down, and a route to it could only be the announcer's.
    let config = format!(
        r#"vip = [{{ name = "api", addresses = ["{taken}"], probe = [{{ tcp = "127.0.0.1:6443" }}] }}]"#
    );
    let gateway = Gateway::start(&project.lab, &config);
    let announcer = project.announce_tag(&gateway, QUICKLY);
    announcer
        .process
        .await_log(&format!("vipd refuses {taken}"));
    await_routes(&gateway, &[&free]);
    assert_eq!(announcer.metric(r#"routes{state="refused"}"#), Some(1.0));
}

#[test]
fn an_additional_vip_is_announced_too() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let additional = json!([{ "subnet_id": project.fact("SUBNET6_ID") }]);
    let fields = json!({ "provider": "amphora", "additional_vips": additional });
    let balancer = project.add_balancer(1, fields);
    project.script(&format!("heartbeat {}", balancer.id));
    let line = format!("GET loadbalancers/{}", balancer.id);
    let seen = &project.admin(Api::Octavia, &line, Value::Null)["loadbalancer"];
    let ipv6 = seen["additional_vips"][0]["ip_address"].as_str().unwrap();
    let _announcer = project.announce_tag(&gateway, "");
    await_routes(&gateway, &[&balancer.vip, ipv6]);
}

//! A Service's whole life, with its route in BIRD's table.

use lab::cloud::{Action, Api, Gateway};
use serde_json::{Value, json};

use super::seen::{assert_has, sorted};
use super::*;

#[test]
fn amphora() {
    live("amphora", "");
}

#[test]
fn ovn() {
    live("ovn", OVN);
}

fn live(provider: &str, config: &str) {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let gateway = Gateway::start(&site.lab, "");
    let config = site.config(&format!(
        "{config}\nmanage-security-groups = true\ncreate-monitor = true"
    ));
    let flags = format!("{RESYNC} --poll-interval 5s --withdrawal-delay 2s");
    let start = || site.run(&config, Some(&gateway), &flags);
    site.proxy.ask_for_whole_lists();
    let program = start();

    let service = site.add_service("web", json!({}), ports(&["TCP 53"]));
    let balancer = site.await_settled(&program, "web");
    assert_has(
        &balancer,
        json!({ "name": site.balancer_name("web"), "provider": provider, "vip_subnet_id": site.fact("SUBNET_ID") }),
    );
    let outline = |nodes| [format!("TCP 53 to {nodes}, TCP monitor")];
    assert_eq!(site.outline(&balancer), outline("a"));
    assert_node_ports_are_open(&site, &balancer, "a");
    let [floating] = &site.floating_ips("web")[..] else {
        panic!("not exactly one floating IP")
    };
    assert_eq!(floating["port_id"], balancer["vip_port_id"]);
    let ingress = json!({ "ip": floating["floating_ip_address"], "ipMode": "VIP" });
    assert_eq!(site.ingress("web"), ingress);
    site.await_event("web", "EnsuredLoadBalancer", text(&ingress["ip"]));

    let await_route = || {
        // No amphora boots, so its part is played here.
        if provider == "amphora" {
            site.script(&format!("heartbeat {}", text(&balancer["id"])));
        }
        gateway
            .router
            .await_table(&[&format!("{}/32", text(&ingress["ip"]))]);
    };
    await_route();

    // #2039: creating and comparing disagreed, so monitors were made anew without end.
    let program = site.assert_second_pass_is_idle(program, start, "web");

    // #2962 and #2370: members and a monitor that went missing were not put back.
    let pool = &site.parts(&balancer, "pools")[0];
    let member = &site.members(pool)[0];
    site.change(
        &format!(
            "DELETE pools/{}/members/{}",
            text(&pool["id"]),
            text(&member["id"])
        ),
        Value::Null,
    );
    site.change(
        &format!("DELETE healthmonitors/{}", text(&pool["healthmonitor_id"])),
        Value::Null,
    );
    let has_made = |kind| site.proxy.writes().iter().any(|it| it.path.ends_with(kind));
    await_eq(
        "what is made anew",
        || ["/members", "/healthmonitors"].map(has_made),
        [true; 2],
    );
    await_eq("the outline", || site.outline(&balancer), outline("a"));

    site.add_server("b");
    await_eq("the outline", || site.outline(&balancer), outline("a b"));
    await_eq("b's groups", || site.group_count("b"), 2);
    site.call(
        Api::Kubernetes,
        &format!("DELETE api/v1/nodes/{}-a", site.name),
        Value::Null,
    );
    await_eq("the outline", || site.outline(&balancer), outline("b"));
    await_eq("a's groups", || site.group_count("a"), 1);

    site.patch_service("web", json!({ "spec": ports(&["UDP 53", "SCTP 53"]) }));
    site.await_settled(&program, "web");
    let sctp = if provider == "ovn" { "no" } else { "SCTP" };
    assert_eq!(
        site.outline(&balancer),
        [
            &format!("SCTP 53 to b, {sctp} monitor"),
            "UDP 53 to b, UDP-CONNECT monitor"
        ]
    );
    assert_node_ports_are_open(&site, &balancer, "b");
    assert_eq!(site.ingress("web"), ingress);
    await_route();

    // The route leaves before anything is deleted.
    site.proxy.intercept(|call| match call.is_write() {
        true => Action::Stall,
        false => Action::Pass,
    });
    site.delete_service("web");
    gateway.router.await_table(&[]);
    assert_eq!(site.floating_ips("web").len(), 1);
    site.proxy.heal();
    await_eq("the Service", || site.service("web"), Value::Null);
    site.assert_nothing_is_left_of(&service);
    assert_eq!(site.group_count("b"), 1);
}

/// The members have the node ports, and the security group opens those and no others.
#[track_caller]
fn assert_node_ports_are_open(site: &Site<'_>, balancer: &Value, node: &str) {
    let (service, pools) = (site.service("web"), site.parts(balancer, "pools"));
    let from = if balancer["provider"] == "ovn" {
        "0.0.0.0/0"
    } else {
        "192.0.2.0/24"
    };
    let rules = service["spec"]["ports"]
        .as_array()
        .unwrap()
        .iter()
        .map(|port| {
            let pool = pools.iter().find(|it| it["protocol"] == port["protocol"]);
            assert_eq!(
                site.members(pool.unwrap())[0]["protocol_port"],
                port["nodePort"]
            );
            format!(
                "ingress {} {} {from}",
                text(&port["protocol"]).to_lowercase(),
                port["nodePort"]
            )
        });
    assert_eq!(site.rules(&service), sorted(rules));
    assert_eq!(site.group_count(node), 2);
}

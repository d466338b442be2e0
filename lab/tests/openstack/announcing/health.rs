//! Which statuses keep a route, and which end it.

use lab::cloud::{Api, Cloud};
use lab::{eventually_eq, ip};
use serde_json::{Value, json};

use super::{QUICKLY, Steady, await_routes, project_and_gateway};

#[test]
fn an_amphora_is_announced_while_one_of_its_pools_has_a_member_that_is_up() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = project.add_balancer(2, json!({ "provider": "amphora" }));
    let (id, address) = (&balancer.id, &project.add_floating_ip(&balancer));
    let [first, second] = [0, 1].map(|index| &balancer.pools[index].member_address);
    let announcer = project.announce_tag(&gateway, QUICKLY);
    announcer.process.await_log("not announced: it is OFFLINE");
    assert_eq!(gateway.router.routes(), []);

    project.script(&format!("heartbeat {id}"));
    let routes = await_routes(&gateway, &[address]);
    assert_eq!(routes[0].next_hop, ip("198.18.0.2"));

    // One dead pool gives its status to the whole load balancer.
    let mut steady = Steady::start(&gateway, address);
    project.script(&format!("heartbeat {id} {first}"));
    let status = || project.await_active(id)["operating_status"].take();
    eventually_eq("its status", status, "ERROR");
    for status in ["PENDING_UPDATE", "ERROR", "ACTIVE"] {
        project.script(&format!(
            "set-status loadbalancers {id} provisioning_status={status}"
        ));
        announcer.await_pass();
        steady.check();
    }

    project.script(&format!("heartbeat {id} {first} {second}"));
    await_routes(&gateway, &[]);
    project.script(&format!("heartbeat {id} {second}"));
    await_routes(&gateway, &[address]);
    project.script(&format!(
        "set-status loadbalancers {id} operating_status=OFFLINE"
    ));
    await_routes(&gateway, &[]);
}

#[test]
fn an_ovn_load_balancer_is_announced_while_a_listener_leads_to_a_member() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = project.add_balancer(1, json!({}));
    let pool = &balancer.pools[0];
    let change = |line: &str, body| {
        project.admin(Api::Octavia, line, body);
        project.await_active(&balancer.id)
    };
    let _announcer = project.announce_tag(&gateway, QUICKLY);
    await_routes(&gateway, &[&balancer.vip]);

    project.set_health(pool, "ERROR");
    await_routes(&gateway, &[]);
    project.set_health(pool, "ONLINE");
    await_routes(&gateway, &[&balancer.vip]);

    let listener = &format!("PUT listeners/{}", pool.listener_id);
    change(listener, json!({ "listener": { "admin_state_up": false } }));
    await_routes(&gateway, &[]);
    change(listener, json!({ "listener": { "admin_state_up": true } }));
    await_routes(&gateway, &[&balancer.vip]);

    let member = format!("DELETE pools/{}/members/{}", pool.id, pool.member_id);
    let emptied = change(&member, Value::Null);
    assert_eq!(emptied["operating_status"], "ONLINE");
    await_routes(&gateway, &[]);
}

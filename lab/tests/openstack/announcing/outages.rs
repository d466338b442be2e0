//! An API's outage is not the load balancers'.

use std::time::Duration;

use lab::cloud::{Action, Api, Call, Cloud, Project};
use lab::{eventually_eq, eventually_within};
use serde_json::json;

use super::{QUICKLY, Steady, add_served_service, await_routes, project_and_gateway};

/// The life of the lab's tokens.
const TOKEN_LIFE: Duration = Duration::from_secs(180);

#[test]
fn routes_stay_while_each_api_is_out_of_reach_even_across_a_restart() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let kubernetes = project.relay_kubernetes();
    let [stable, changing] = ["stable", "changing"].map(|name| add_served_service(&project, name));
    let both = [stable.vip.as_str(), &changing.vip];
    let announcer = project.announce_services(&gateway, QUICKLY);
    await_routes(&gateway, &both);
    let mut steady = Steady::start(&gateway, &stable.vip);

    kubernetes.cut();
    announcer.await_api("kubernetes", false);
    fail(&project, &[Api::Neutron], Action::Fail(503));
    announcer.await_api("neutron", false);
    // Health still counts without those two.
    project.set_health(&changing.pools[0], "ERROR");
    await_routes(&gateway, &[&stable.vip]);
    fail(&project, &[Api::Neutron, Api::Octavia], Action::LoseAnswer);
    announcer.await_api("octavia", false);
    announcer.await_pass();
    steady.check();

    // With no list of Services, OpenStack's answers are not enough to replace the set.
    drop(announcer);
    project.proxy.heal();
    let announcer = project.announce_services(&gateway, QUICKLY);
    project.set_health(&changing.pools[0], "ONLINE");
    for api in ["octavia", "neutron", "vipd"] {
        announcer.await_api(api, true);
    }
    announcer.await_pass();
    await_routes(&gateway, &[&stable.vip]);
    kubernetes.heal();
    announcer.await_api("kubernetes", true);
    await_routes(&gateway, &both);
    steady.check();
}

#[test]
fn a_token_serves_while_keystone_hangs_and_routes_outlast_its_expiry() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = project.add_balancer(1, json!({}));
    let announcer = project.announce_tag(&gateway, "");
    await_routes(&gateway, &[&balancer.vip]);
    announcer.await_api("keystone", true);
    let mut steady = Steady::start(&gateway, &balancer.vip);

    fail(&project, &[Api::Keystone], Action::Stall);
    let is_up = |api: &str| announcer.metric(&format!("api_up{{api={api:?}}}")) == Some(1.0);
    let states = || [is_up("keystone"), is_up("octavia")];
    let seen = eventually_within(TOKEN_LIFE, "a renewal fails", states, |&[is_up, _]| !is_up);
    assert_eq!(seen, [false, true], "the old token should still do");

    fail(&project, &[Api::Keystone], Action::Fail(503));
    eventually_within(TOKEN_LIFE, "Octavia rejects it", states, |&[_, is_up]| {
        !is_up
    });
    announcer.process.await_log("cannot sign in");
    project.proxy.heal();
    eventually_eq("the APIs' states", states, [true, true]);
    steady.check();
    project.set_health(&balancer.pools[0], "ERROR");
    await_routes(&gateway, &[]);
}

#[test]
fn wrong_answers_change_no_route_and_a_neutron_that_hangs_delays_no_withdrawal() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let balancer = project.add_balancer(1, json!({}));
    let address = project.add_floating_ip(&balancer);
    let announcer = project.announce_tag(&gateway, QUICKLY);
    await_routes(&gateway, &[&address]);
    let mut steady = Steady::start(&gateway, &address);

    for (path, api, action) in [
        ("/loadbalancers", "octavia", Action::Answer("{}")),
        ("/listeners", "octavia", Action::Fail(404)),
        ("/pools?", "octavia", Action::LoseAnswer),
        ("/floatingips", "neutron", Action::Answer("<html>Back soon")),
    ] {
        project
            .proxy
            .intercept(move |call| match call.path.contains(path) {
                true => action,
                false => Action::Pass,
            });
        announcer.await_api(api, false);
        project.proxy.heal();
        announcer.await_api(api, true);
        steady.check();
    }

    fail(&project, &[Api::Neutron], Action::Stall);
    project.proxy.clear();
    let is_asked = || {
        project
            .proxy
            .calls()
            .iter()
            .any(|call| call.api == Api::Neutron)
    };
    eventually_eq("Neutron being asked", is_asked, true);
    project.set_health(&balancer.pools[0], "ERROR");
    await_routes(&gateway, &[]);
    let neutron = announcer.metric(r#"api_up{api="neutron"}"#);
    assert_eq!(neutron, Some(1.0), "the call should not have timed out yet");
}

fn fail(project: &Project, apis: &'static [Api], action: Action) {
    let rule = move |call: &Call| match apis.contains(&call.api) {
        true => action,
        false => Action::Pass,
    };
    project.proxy.intercept(rule);
}

//! What becomes of the routes when the announcer or vipd ends.

use std::time::Duration;

use lab::cloud::{Action, Api, Cloud};
use lab::{Signal, Vipd, consistently};
use serde_json::{Value, json};

use super::{QUICKLY, Steady, await_routes, project_and_gateway};

/// Long enough for a restart on a loaded machine.
const LEASE: Duration = Duration::from_secs(10);

#[test]
fn a_restart_within_the_lease_changes_nothing_and_death_ends_the_routes() {
    let (project, gateway) = project_and_gateway(Cloud::shared());
    let address = project.add_balancer(1, json!({})).vip;
    let flags = format!("{QUICKLY} --route-lease {LEASE:?}");
    let mut first = project.announce_tag(&gateway, &flags);
    await_routes(&gateway, &[&address]);
    let mut steady = Steady::start(&gateway, &address);
    first.process.signal(Signal::TERM);
    assert!(first.process.await_exit().success());

    // The second has no complete list for longer than the first's lease.
    project.proxy.intercept(|call| match call.api {
        Api::Neutron => Action::Fail(503),
        _ => Action::Pass,
    });
    let mut second = project.announce_tag(&gateway, &flags);
    second.await_api("octavia", true);
    let routes = || gateway.router.routes();
    consistently("the route stays", LEASE + LEASE / 5, routes, |all| {
        all.len() == 1
    });
    project.proxy.heal();
    second.process.await_log(&format!("announced {address}"));
    steady.check();

    second.process.kill();
    await_routes(&gateway, &[]);
}

#[test]
fn a_vipd_that_has_lost_the_routes_gets_them_again() {
    let (project, mut gateway) = project_and_gateway(Cloud::shared());
    let address = project.add_balancer(1, json!({})).vip;
    let announcer = project.announce_tag(&gateway, "");
    await_routes(&gateway, &[&address]);
    let routes: Value = gateway.vipd.json("routes");
    assert_eq!(
        routes[0]["owner"],
        format!("vipd-openstack/tag/{}", project.name)
    );

    gateway.vipd.terminate();
    announcer.await_api("vipd", false);
    await_routes(&gateway, &[]);
    let host = gateway.vipd.process().host().clone();
    let config = std::fs::read_to_string(host.path("vipd.toml")).unwrap();
    gateway.vipd = Vipd::start(&host, &config);
    await_routes(&gateway, &[&address]);
    announcer.await_api("vipd", true);
}

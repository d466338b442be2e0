//! Whoever vouches for a route takes it along when they fail.

use lab::{Kind, Mood, Service, Signal, Vipd, binary, consistently, eventually_eq};

use crate::pair::{Pair, request};
use crate::rack::*;

/// <https://github.com/kube-vip/kube-vip/issues/1145>,
/// <https://github.com/Exa-Networks/exabgp/issues/1383>
#[test]
fn service_that_errs_hangs_or_dies_leaves_the_routers_table() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).dual_stack());
    let service = Service::start(&rack.node, Mood::Well);
    let _vipd = Vipd::start(&rack.node, &(config(TOR_V4, "") + &probe("1s")));
    router.await_table(&VIPS);
    let session = rack.node.connections(179);

    for mood in [Mood::Sick, Mood::Stuck] {
        service.set(mood);
        router.await_table(&[]);
        service.set(Mood::Well);
        router.await_table(&VIPS);
    }
    drop(service);
    router.await_table(&[]);
    assert_eq!(rack.node.connections(179), session);
}

/// <https://github.com/kube-vip/kube-vip/issues/1145>,
/// <https://github.com/kubernetes-retired/cluster-api-provider-packet/issues/423>
#[test]
fn new_node_has_neither_route_nor_address_until_its_first_pass() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).dual_stack());
    let service = Service::start(&rack.node, Mood::Stuck);
    let _vipd = Vipd::start(&rack.node, &managed(&(config(TOR_V4, "") + &probe("300s"))));
    router.await_sessions(&[NODE_V4]);
    let traces = || (router.routes(), VIPS.map(|vip| rack.node.has_address(vip)));

    // First with no verdict, and then with a bad one.
    for mood in [Mood::Stuck, Mood::Sick] {
        service.set(mood);
        consistently("the VIP is nowhere", QUIET, traces, |now| {
            *now == (vec![], [false; 2])
        });
    }

    service.set(Mood::Well);
    router.await_table(&VIPS);
    assert_eq!(traces().1, [true; 2]);
}

/// <https://github.com/kube-vip/kube-vip/issues/799>
#[test]
fn cold_start_needs_only_the_file_and_any_order_will_do() {
    let rack = Rack::new();
    let _vipd = Vipd::start(&rack.node, &managed(&(config(TOR_V4, "") + &probe("30s"))));
    let router = rack.router(Kind::Bird, node(NODE_V4).dual_stack());
    router.await_sessions(&[NODE_V4]);

    let _service = Service::start(&rack.node, Mood::Well);

    router.await_table(&VIPS);
}

/// <https://github.com/katl-dev/katl/pull/142>
#[test]
fn client_on_a_failed_node_reaches_a_healthy_one() {
    let mut pair = Pair::start(Kind::Bird, "");
    let failing = pair.nodes[0].host.clone();
    assert_eq!(request(&failing).unwrap(), "one");

    pair.nodes[0].service = None;

    eventually_eq("the answer", || request(&failing), Ok("two".into()));
}

/// <https://github.com/runityru/anycastd/issues/128>
#[test]
fn command_that_fails_or_hangs_withdraws_the_route() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let script = rack.node.write("check", "exit 0");
    let probe =
        format!("[[vip.probe]]\ncommand = ['sh', {script:?}]\ninterval = '200ms'\ntimeout = '1s'");
    let _vipd = Vipd::start(&rack.node, &(config(TOR_V4, "") + &probe));

    for failure in ["exit 1", "sleep 600"] {
        rack.node.write("check", "exit 0");
        router.await_table(&[VIP_V4]);
        rack.node.write("check", failure);
        router.await_table(&[]);
    }
}

/// <https://github.com/Exa-Networks/exabgp/issues/304>
#[test]
fn routes_of_a_killed_or_frozen_client_expire_and_others_stay() {
    const RENEW: &str = r#"while "$@"; do sleep 0.5; done"#;
    let prefixes = ["203.0.113.1/32", "203.0.113.2/32", "203.0.113.3/32"];
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let vipd = rack.vipd(TOR_V4, "");
    let [mut killed, mut frozen, _alive] = [0, 1, 2].map(|index| {
        let mut client = rack.node.command("sh");
        client.args(["-c", RENEW, "sh"]).arg(binary("vipctl"));
        client.args([
            "announce",
            prefixes[index],
            "--ttl=6s",
            &format!("--owner=client{index}"),
        ]);
        rack.node
            .spawn("client", client.env("VIPD_SOCKET", vipd.socket()))
    });
    router.await_table(&[&[VIP_V4], &prefixes[..]].concat());

    killed.kill();
    frozen.signal(Signal::STOP);

    router.await_table(&[VIP_V4, prefixes[2]]);
    assert_table_stays(&router, &[VIP_V4, prefixes[2]]);
}

//! The agent, the apiserver and vipd come and go.

use std::time::Duration;

use lab::pools::Cluster;
use lab::{Signal, Vipd, consistently};
use serde_json::json;

use super::Pod::Ready;
use super::{A, B, Rack, VIPD_CONFIG, local};

/// No other timer withdraws a route.
const LEASE: &str = "--lease 8s";
const LONGER_THAN_THE_LEASE: Duration = Duration::from_secs(10);

#[test]
fn only_an_agent_that_is_gone_for_good_loses_its_routes() {
    let rack = Rack::new(Cluster::shared());
    let relay = rack.cluster.relay("agent");
    for (name, address) in [("web", "NET4.1"), ("old", "NET4.2")] {
        rack.add_service(name, &[address], json!({}));
        rack.set_pods(&format!("{name}-ipv4"), &[(A, Ready)]);
    }
    let [mut of_a, mut of_b] = rack.agents(LEASE);
    rack.await_paths("NET4.1", &[A, B]);
    rack.await_paths("NET4.2", &[A, B]);
    let prefix = rack.prefix("NET4.1");
    lab::eventually_eq(
        "the next hops",
        || rack.router.host().gateways(&prefix).len(),
        2,
    );
    let mut monitor = rack.router.host().monitor();

    of_a.signal(Signal::TERM);
    assert!(of_a.await_exit().success());
    of_a = rack.agent(A, LEASE);
    of_a.await_log("has listed the cluster");

    // One agent lives through the outage, and the other starts during it.
    relay.cut();
    rack.cluster.delete("Service", "old");
    of_a.kill();
    of_a = rack.agent(A, LEASE);
    consistently(
        "all routes stay",
        LONGER_THAN_THE_LEASE,
        || rack.router.routes(),
        |it| it.len() == 4,
    );
    relay.heal();
    rack.await_paths("NET4.2", &[]);
    assert_eq!(monitor.changes(&[&prefix]), [""; 0]);
    rack.assert_no_session_was_reset();

    of_a.kill();
    of_b.signal(Signal::STOP);
    rack.await_paths("NET4.1", &[]);
    of_b.signal(Signal::CONT);
    rack.await_paths("NET4.1", &[B]);
}

/// After a long outage no watch can resume, and the controller has lost its Lease.
#[test]
fn new_lists_bring_what_was_missed_and_disturb_nothing_else() {
    let rack = Rack::new(Cluster::exclusive());
    let cluster = &rack.cluster;
    let relays = ["agent", "controller"].map(|account| cluster.relay(account));
    for (name, address) in [("web", "NET4.9"), ("old", "NET4.0"), ("idle", "NET4.8")] {
        rack.add_service(name, &[address], local());
        rack.set_pods(&format!("{name}-ipv4"), &[(A, Ready)]);
    }
    let controller = cluster.run("controller", "--lease-duration 5s");
    let agent = rack.agent(A, "");
    let await_table = |addresses: &[&str]| {
        let prefixes = Vec::from_iter(addresses.iter().map(|it| rack.prefix(it)));
        (rack.router).await_table(&Vec::from_iter(prefixes.iter().map(String::as_str)));
    };
    await_table(&["NET4.0", "NET4.8", "NET4.9"]);
    let prefix = rack.prefix("NET4.9");
    lab::eventually_eq(
        "the next hops",
        || rack.router.host().gateways(&prefix).len(),
        1,
    );
    controller.await_log("has 198.19.");
    let mut monitor = rack.router.host().monitor();

    relays.iter().for_each(|relay| relay.cut());
    cluster.delete("Service", "old");
    cluster.delete("EndpointSlice", "idle-ipv4");
    // One slice replaces the other, which only the end of a list shows to be gone.
    let mut slice = cluster.get("EndpointSlice", "web-ipv4");
    slice["metadata"] = json!({ "labels": slice["metadata"]["labels"] });
    cluster.create("EndpointSlice", "z-web", slice);
    cluster.delete("EndpointSlice", "web-ipv4");
    let pool = json!({ "spec": { "addresses": ["NET4.1-NET4.9"] } });
    cluster.patch("IPAddressPool", "pool", pool);
    rack.add_service("new", &[], json!({}));
    rack.set_pods("new-ipv4", &[(B, Ready)]);
    cluster.restart_apiserver(|| {});
    controller.await_log("no longer leading");
    relays.iter().for_each(|relay| relay.heal());

    await_table(&["NET4.1", "NET4.9"]);
    agent.await_log("too old resource version");
    assert_eq!(monitor.changes(&[&prefix]), [""; 0]);
    assert_eq!(rack.nodes[A].vipd.peers()[0].times_established, 1);
}

#[test]
fn an_apiserver_that_falls_silent_is_given_up_for_another() {
    let rack = Rack::new(Cluster::shared());
    let relay = rack.cluster.relay("agent");
    rack.add_service("web", &["NET4.1"], local());
    rack.set_pods("web-ipv4", &[(A, Ready)]);
    let _agent = rack.agent(A, "");
    rack.await_paths("NET4.1", &[A]);
    relay.silence();
    rack.set_pods("web-ipv4", &[(B, Ready)]);
    rack.await_paths("NET4.1", &[]);
}

#[test]
fn a_vipd_that_has_crashed_gets_everything_again_without_the_apiserver() {
    let mut rack = Rack::new(Cluster::shared());
    let relay = rack.cluster.relay("agent");
    rack.add_service("web", &["NET4.1"], json!({}));
    rack.set_pods("web-ipv4", &[(A, Ready)]);
    let agent = rack.agent(A, "--metrics-listen 127.0.0.1:0");
    rack.await_paths("NET4.1", &[A]);
    agent.await_log("/metrics");
    let log = agent.log();
    let address = log
        .split("http://")
        .nth(1)
        .and_then(|it| it.split('/').next());
    let address = address.unwrap().parse().unwrap();
    let host = rack.cluster.host.clone();
    let scrape = || lab::Flow::connect(&host, lab::Transport::Tcp, address)?.get("/metrics");
    let await_metrics = |lines: &[&str]| {
        let has = |text: &str, line| text.contains(&format!("vipd_kube_agent_{line}\n"));
        lab::eventually(&format!("the metrics have {lines:?}"), scrape, |it| {
            it.as_ref()
                .is_ok_and(|text| lines.iter().all(|line| has(text, line)))
        })
        .unwrap();
    };
    await_metrics(&[
        r#"addresses{state="announced"} 1"#,
        r#"sessions{state="up"} 1"#,
        r#"api_up{api="kubernetes"} 1"#,
        "listed 1",
    ]);

    let rules = include_str!("../../../../deploy/prometheus/kube-agents.yaml");
    let served = scrape().unwrap();
    for name in rules
        .split([' ', '{'])
        .filter(|it| it.starts_with("vipd_kube_"))
    {
        assert!(
            served.contains(&format!("# TYPE {name} ")),
            "{name} in {served}"
        );
    }

    relay.cut();
    rack.nodes[A].vipd.process().kill();
    rack.await_paths("NET4.1", &[]);
    await_metrics(&[r#"api_up{api="vipd"} 0"#, r#"api_up{api="kubernetes"} 0"#]);
    rack.nodes[A].vipd = Vipd::start(&rack.nodes[A].host, VIPD_CONFIG);
    rack.await_paths("NET4.1", &[A]);
}

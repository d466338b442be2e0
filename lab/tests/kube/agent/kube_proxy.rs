//! Waiting for a real kube-proxy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lab::pools::Cluster;
use lab::{Host, Signal, binary, consistently, eventually};
use serde_json::json;

use super::Pod::Ready;
use super::{A, Rack, local};

/// Longer than the agent waits once kube-proxy has written its rules.
const QUIET: Duration = Duration::from_secs(3);

#[test]
fn no_route_comes_before_kube_proxys_rules_and_none_goes_with_kube_proxy() {
    let rack = Rack::new(Cluster::shared());
    let (cluster, node) = (&rack.cluster, &rack.nodes[A]);
    lab::link(
        node.host.port("api", &["100.64.0.2/30"]),
        cluster.host.port("kube-proxy", &["100.64.0.1/30"]),
    );
    let start_agent = || {
        let mut command = node.host.command(binary("vipd-kube"));
        command.args(["agent", "--node", &node.name, "--namespace", &cluster.name]);
        command
            .args(["--load-balancer-class", &cluster.class])
            .env("NO_PROXY", "*");
        command
            .arg("--kubeconfig")
            .arg(over_the_link(&node.host, &cluster.kubeconfig("agent")));
        node.host.spawn(
            "agent",
            command.arg("--vipd-socket").arg(node.vipd.socket()),
        )
    };
    let assert_waits = |service, address, words| {
        rack.await_explanation(A, service, words);
        let paths = || rack.router.paths(&rack.prefix(address));
        consistently("there is no route", QUIET, paths, Vec::is_empty);
    };
    let await_route = |address| {
        rack.await_paths(address, &[A]);
        let rules = node.host.run("nft list map ip kube-proxy service-ips");
        assert!(
            rules.contains(&cluster.expand(&format!("{address} . tcp . 80"))),
            "{rules}"
        );
    };
    rack.add_service("web", &["NET4.1"], json!({}));
    rack.set_pods("web-ipv4", &[(A, Ready)]);
    rack.add_service("near", &["NET4.3"], local());
    let mut agent = start_agent();
    assert_waits("web", "NET4.1", "waits for kube-proxy to write");
    agent.await_log("--kube-proxy off");

    let programs = node
        .host
        .run(concat!(env!("CARGO_MANIFEST_DIR"), "/kube-lab install"));
    let mut command = node
        .host
        .command(Path::new(programs.trim()).join("bin/kube-proxy"));
    command.args([
        "--proxy-mode",
        "nftables",
        "--hostname-override",
        &node.name,
    ]);
    // Otherwise it resizes the whole machine's connection tracking table.
    command
        .args(["--conntrack-max-per-core", "0", "--oom-score-adj", "0"])
        .env("NO_PROXY", "*");
    command
        .arg("--kubeconfig")
        .arg(over_the_link(&node.host, &cluster.admin_kubeconfig()));
    let mut proxy = node.host.spawn("kube-proxy", &mut command);
    await_route("NET4.1");

    proxy.signal(Signal::STOP);
    rack.add_service("new", &["NET4.2"], json!({}));
    rack.set_pods("new-ipv4", &[(A, Ready)]);
    rack.set_pods("near-ipv4", &[(A, Ready)]);
    assert_waits("new", "NET4.2", "waits for kube-proxy to write");
    assert_waits("near", "NET4.3", "health check port");
    proxy.signal(Signal::CONT);
    await_route("NET4.2");
    await_route("NET4.3");

    // Its rules outlast it, so a new agent leaves the routes as they are, but still withdraws.
    proxy.kill();
    agent.kill();
    let _agent = start_agent();
    rack.await_explanation(A, "web", "waits for kube-proxy");
    rack.set_pods("new-ipv4", &[]);
    rack.router
        .await_table(&[&rack.prefix("NET4.1"), &rack.prefix("NET4.3")]);
}

/// kube-proxy does not run here. The test makes the device that it has in IPVS mode.
#[test]
fn an_address_on_the_ipvs_device_is_a_services_and_not_the_nodes_own() {
    let rack = Rack::new(Cluster::shared());
    let host = &rack.nodes[A].host;
    for (name, device, address) in [("web", "kube-ipvs0", "NET4.1"), ("own", "other", "NET4.2")] {
        host.run(&format!("ip link add {device} type bridge"));
        host.run(&format!(
            "ip address add {} dev {device}",
            rack.prefix(address)
        ));
        rack.add_service(name, &[address], json!({}));
        rack.set_pods(&format!("{name}-ipv4"), &[(A, Ready)]);
    }
    let _agent = rack.agent(A, "--no-handoff");
    rack.await_paths("NET4.1", &[A]);
    rack.await_explanation(A, "own", "this node's own address");

    rack.cluster.delete("Service", "web");
    rack.await_paths("NET4.1", &[]);
    let devices = || {
        host.run(&format!(
            "ip -oneline address show to {}",
            rack.prefix("NET4.1")
        ))
    };
    let is_left_alone = |it: &String| it.lines().count() == 1 && it.contains("kube-ipvs0");
    eventually("only kube-proxy's copy is left", devices, is_left_alone);
}

/// A copy of a kubeconfig, for a host that is not the apiserver's.
fn over_the_link(host: &Host, kubeconfig: &Path) -> PathBuf {
    let server = "server: https://100.64.0.1:6443\n    tls-server-name: 127.0.0.1";
    let text = fs::read_to_string(kubeconfig).unwrap();
    let name = kubeconfig.file_name().unwrap().to_string_lossy();
    host.write(
        &name,
        &text.replace("server: https://127.0.0.1:6443", server),
    )
}

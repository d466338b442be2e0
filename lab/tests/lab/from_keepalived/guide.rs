//! The guide, step by step, with real keepalived and HAProxy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lab::{Host, Process, Signal, Vipd, eventually};

use super::{
    API_VIP, NODES, Site, answers, await_answers, import, serve, start_haproxy, start_vipd,
};
use crate::rack::TOR_V4;

const URL: &str = "http://192.0.2.5:8443/";

const HAPROXY: &str = "
global
    maxconn 200
    nbthread 1
defaults
    timeout connect 10s
    timeout client 1m
    timeout server 1m
    timeout check 20s
listen api
    bind *:8443
    option httpchk GET /readyz
    default-server check inter 1s fall 10
    server node0 192.0.2.11:6443
    server node1 192.0.2.12:6443
    server node2 192.0.2.13:6443
";

fn keepalived_conf(priority: usize) -> String {
    format!(
        "vrrp_script haproxy {{
            script \"/usr/bin/pidof haproxy\"
            weight 2
        }}
        vrrp_instance api {{
            interface eth0
            virtual_router_id 51
            priority {priority}
            virtual_ipaddress {{
                {API_VIP}/24
            }}
            track_script {{
                haproxy
            }}
        }}\n"
    )
}

/// keepalived and HAProxy on one node.
struct OldPair {
    keepalived: Process,
    haproxy: Process,
}

impl OldPair {
    fn start(node: &Host) -> Self {
        let haproxy = start_haproxy(node, "haproxy", &node.path("haproxy.cfg"), 8443);
        let mut command = node.command("keepalived");
        command.args([
            "--dont-fork",
            "--log-console",
            "--no-syslog",
            "--vrrp",
            "--use-file",
        ]);
        let keepalived = node.spawn("keepalived", command.arg(node.path("keepalived.conf")));
        keepalived.await_log("Entering BACKUP STATE");
        Self {
            keepalived,
            haproxy,
        }
    }

    fn stop(mut self) {
        self.keepalived.signal(Signal::TERM);
        self.keepalived.await_exit();
        self.haproxy.signal(Signal::USR1);
        self.haproxy.await_exit();
    }
}

#[test]
fn a_cluster_moves_to_vipd_and_back_while_its_clients_are_served() {
    let site = Site::new();
    let _servers = site.nodes.each_ref().map(|node| serve(node, 6443, ""));
    for (index, node) in site.nodes.iter().enumerate() {
        node.write("keepalived.conf", &keepalived_conf(150 - 10 * index));
        node.write("haproxy.cfg", HAPROXY);
    }
    let old = site.nodes.each_ref().map(OldPair::start);
    await_first_node_holds_vip(&site);
    await_answers(&site.client, URL, &["node0", "node1", "node2"]);

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let client = scope.spawn(|| keep_asking(&site.client, &is_done));
        let operator = scope.spawn(|| {
            let vipds = move_to_vipd(&site, old);
            move_back(&site, vipds)
        });
        let outcome = operator.join();
        is_done.store(true, Ordering::Relaxed);
        assert!(client.join().unwrap() > 0);
        outcome.unwrap();
    });
}

fn move_to_vipd(site: &Site, old: [OldPair; 3]) -> Vec<Vipd> {
    // Step 1: the config.
    let first = &site.nodes[0];
    let config = import(
        first,
        &first.path("keepalived.conf"),
        &first.path("haproxy.cfg"),
    );
    let config = config.replace(
        "# [handoff]\n# members = []",
        &format!("[handoff]\nmembers = {NODES:?}"),
    );

    // Step 2: the network.
    for interface in ["all", "eth0"] {
        (site.tor).sysctl(&format!("net/ipv4/conf/{interface}/send_redirects"), "0");
    }
    (site.neighbour).run(&format!("ip route add {API_VIP} via {TOR_V4}"));
    assert_served(site);

    // Step 3: vipd on each node, the VIP's holder first.
    let mut vipds = Vec::new();
    for (index, node) in site.nodes.iter().enumerate() {
        vipds.push(start_vipd(node, &config));
        site.await_paths(API_VIP, &NODES[..=index]);
        assert_served(site);
    }

    // Step 4: keepalived and HAProxy stop on each node, the holder last.
    for pair in old.into_iter().rev() {
        pair.stop();
        assert_served(site);
    }
    assert_eq!(holders(site), [false; 3]);
    site.await_paths(API_VIP, &NODES);
    vipds
}

fn move_back(site: &Site, mut vipds: Vec<Vipd>) -> [OldPair; 3] {
    let old = site.nodes.each_ref().map(|node| {
        let pair = OldPair::start(node);
        assert_served(site);
        pair
    });
    await_first_node_holds_vip(site);

    while let Some(mut vipd) = vipds.pop() {
        let node = &site.nodes[vipds.len()];
        vipd.ctl("drain --wait");
        site.await_paths(API_VIP, &NODES[..vipds.len()]);
        assert!(vipd.terminate().success());
        assert!(!node.run("ip link").contains("vipd"));
        let route = node.run(&format!("ip route get {API_VIP}"));
        assert_eq!(route.starts_with("local"), vipds.is_empty(), "{route}");
        assert_served(site);
    }
    (site.neighbour).run(&format!("ip route del {API_VIP}"));
    assert_served(site);
    old
}

/// Which nodes have keepalived's copy of the VIP.
fn holders(site: &Site) -> [bool; 3] {
    let has_vip = |node: &Host| {
        node.run("ip address show dev eth0")
            .contains("192.0.2.5/24")
    };
    site.nodes.each_ref().map(has_vip)
}

fn await_first_node_holds_vip(site: &Site) {
    eventually(
        "node0 alone is master",
        || holders(site),
        |&seen| seen == [true, false, false],
    );
}

/// Between steps no request may fail, whether from afar, from the LAN or from a node.
#[track_caller]
fn assert_served(site: &Site) {
    for host in [&site.client, &site.neighbour, &site.nodes[1]] {
        let served = answers(host, URL);
        assert!(served.is_ok(), "{}: {served:?}", host.name());
    }
}

/// Returns the number of requests. One that is in flight when its path changes may be reset, as
/// the guide says, but trying again has to work.
fn keep_asking(client: &Host, is_done: &AtomicBool) -> usize {
    let deadline = Instant::now() + Duration::from_secs(900);
    let mut requests = 0;
    while !is_done.load(Ordering::Relaxed) && Instant::now() < deadline {
        let ask = || client.try_run(&format!("curl -fsS --noproxy * -m 10 {URL}"));
        let answer = ask().or_else(|_| ask()).or_else(|_| ask());
        assert!(answer.is_ok(), "request {requests}: {answer:?}");
        requests += 1;
        thread::sleep(Duration::from_millis(50));
    }
    requests
}

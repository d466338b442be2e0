//! Three real kube-apiservers behind the API VIP, and a web server behind the Ingress VIP.

use std::time::Duration;

use lab::{Kube, Process, Repeat, Signal, consistently, eventually};

use super::*;
use crate::rack::QUIET;

/// On SIGTERM an apiserver fails `/readyz` at once, and serves for this long. OpenShift gives it 70 s.
const APISERVER_FLAGS: &[&str] = &["--shutdown-delay-duration=8s"];
/// The machine config server, which shares the API VIP and has no need of etcd.
const MACHINE_CONFIG_PORT: u16 = 22623;
const NODES: &[&str] = &["node1", "node2", "node3"];

/// One story, because the servers are slow to start.
#[test]
fn the_api_outlives_failures_and_a_rollout() {
    let mut cluster = Cluster::cold_start();
    let requests = cluster.kubectl_loop();
    for (name, chapter) in [
        ("kill", kill_an_apiserver as fn(&mut Cluster, &Repeat)),
        ("ingress", kill_an_ingress_router),
        ("freeze", freeze_an_apiserver),
        ("cut off", cut_off_a_domain),
        ("drain", drain_a_node),
        ("etcd", stop_etcd),
    ] {
        eprintln!("chapter: {name}");
        chapter(&mut cluster, &requests);
        cluster.await_whole();
        requests.assert_next_succeed(3);
    }
    drop(requests);
    rollout::restart_every_apiserver(&mut cluster);
}

fn kill_an_apiserver(cluster: &mut Cluster, requests: &Repeat) {
    cluster.apiservers[0].kill();
    cluster.assert_api_without(0, requests);
    cluster.await_ingress(ALL);
    cluster.start_apiserver(0);
}

fn kill_an_ingress_router(cluster: &mut Cluster, requests: &Repeat) {
    cluster.ingress_routers[1] = None;
    cluster.await_ingress(&[1, 3]);
    cluster.fabric.await_served_by(API, ALL);
    requests.assert_next_succeed(3);
    cluster.ingress_routers[1] = Some(serve(&cluster.fabric.domains[1].node, 80));
}

/// Its kernel still accepts connections, so only the probe's timeout can tell.
fn freeze_an_apiserver(cluster: &mut Cluster, requests: &Repeat) {
    cluster.apiservers[1].signal(Signal::STOP);
    cluster.assert_api_without(1, requests);
    cluster.await_ingress(ALL);
    cluster.apiservers[1].signal(Signal::CONT);
}

fn cut_off_a_domain(cluster: &mut Cluster, requests: &Repeat) {
    let leaf = cluster.fabric.domains[2].leaf.host();
    leaf.drop_packets("");
    cluster.fabric.await_served_by(API, &[1, 2]);
    requests.assert_next_succeed(10);
    cluster.await_ingress(&[1, 2]);
    leaf.heal();
    cluster.fabric.await_connected();
}

fn drain_a_node(cluster: &mut Cluster, requests: &Repeat) {
    cluster.vipds[0].ctl("drain --wait");
    cluster.assert_api_without(0, requests);
    cluster.await_ingress(&[2, 3]);
    let domain = &cluster.fabric.domains[0];
    assert!(
        domain
            .leaf
            .established()
            .contains(&lab::ip(&domain.node_address()))
    );
    cluster.vipds[0].ctl("undrain");
}

/// `/readyz` then fails everywhere at once.
fn stop_etcd(cluster: &mut Cluster, _: &Repeat) {
    let nodes = cluster.fabric.domains.each_ref().map(|domain| &domain.node);
    let _machine_config = nodes.map(|node| serve(node, MACHINE_CONFIG_PORT));
    cluster.reload(&probed_api(&cluster.kube, "last-resort"));
    cluster.etcd.kill();
    await_prepends(&cluster.fabric, API, [MASTER + LAST_RESORT; 3]);
    cluster.fabric.await_served_by(API, ALL);
    await_answers(&cluster.fabric.client, at(API, MACHINE_CONFIG_PORT), NODES);
    cluster
        .kube
        .kubectl(&cluster.fabric.client, "get --raw /version");

    cluster.reload(&probed_api(&cluster.kube, "withdraw"));
    cluster.fabric.await_served_by(API, &[]);
    cluster.await_ingress(ALL);
    cluster.etcd = cluster.kube.start_etcd(&cluster.fabric.client);
}

fn probed_api(kube: &Kube, when_down: &str) -> String {
    format!(
        "when-down = '{when_down}'\n\
         [[vip.probe]]\nhttp = 'https://127.0.0.1:6443/readyz'\nca-file = {:?}\n{TIMING}",
        kube.ca_file()
    )
}

/// Both VIPs. `api` continues the table of the API's.
fn vips(api: &str) -> String {
    format!(
        "[[vip]]\nname = 'ingress'\naddresses = {INGRESS:?}\n\
         [[vip.probe]]\nhttp = 'http://127.0.0.1/healthz'\n{TIMING}\n\
         [[vip]]\nname = 'api'\naddresses = ['{API}']\nprepend = {MASTER}\n{api}"
    )
}

pub(super) struct Cluster {
    pub(super) apiservers: [Process; 3],
    pub(super) vipds: [Vipd; 3],
    pub(super) kube: Kube,
    pub(super) fabric: Fabric,
    ingress_routers: [Option<Responder>; 3],
    /// On the client's host, where no domain's failure takes it along.
    etcd: Process,
}

impl Cluster {
    /// vipd runs before anything else does, and announces nothing that it cannot serve.
    fn cold_start() -> Self {
        let fabric = Fabric::new();
        let kube = Kube::new(&fabric.client, &net(API).addr().to_string(), Fabric::CLIENT);
        let vipds = start_on_every_node(&fabric, &vips(&probed_api(&kube, "withdraw")));
        for (vipd, domain) in vipds.iter().zip(&fabric.domains) {
            assert_eq!(vipd.await_established().asn, Some(domain.leaf_asn()));
        }
        let paths = || {
            [API, INGRESS[0]]
                .map(|vip| fabric.spine.paths(vip))
                .concat()
        };
        consistently("no VIP is announced", QUIET, paths, Vec::is_empty);

        let nodes = fabric.domains.each_ref().map(|domain| &domain.node);
        let mut cluster = Self {
            etcd: kube.start_etcd(&fabric.client),
            apiservers: nodes.map(|node| kube.spawn_apiserver(node, APISERVER_FLAGS)),
            ingress_routers: nodes.map(|node| Some(serve(node, 80))),
            vipds,
            kube,
            fabric,
        };
        for apiserver in &mut cluster.apiservers {
            cluster.kube.await_ready(apiserver);
        }
        cluster.await_whole();
        cluster
    }

    pub(super) fn start_apiserver(&mut self, index: usize) {
        let node = &self.fabric.domains[index].node;
        self.apiservers[index] = self.kube.spawn_apiserver(node, APISERVER_FLAGS);
        self.kube.await_ready(&mut self.apiservers[index]);
    }

    /// Gives every node the config in which `api` continues the API VIP's table.
    pub(super) fn reload(&self, api: &str) {
        for vipd in &self.vipds {
            vipd.rewrite_config(&config(&self.fabric, &vips(api)));
            vipd.ctl("reload");
        }
    }

    fn kubectl_loop(&self) -> Repeat {
        let (kube, client) = (self.kube.clone(), self.fabric.client.clone());
        let requests = Repeat::start(Duration::from_millis(150), move |_| {
            let list = "--request-timeout 10s get --raw /api/v1/namespaces";
            kube.try_kubectl(&client, list).map(drop)
        });
        requests.assert_next_succeed(10);
        requests
    }

    #[track_caller]
    pub(super) fn await_whole(&self) {
        await_prepends(&self.fabric, API, [MASTER; 3]);
        self.fabric.await_served_by(API, ALL);
        self.await_ingress(ALL);
    }

    #[track_caller]
    fn await_ingress(&self, numbers: &[u8]) {
        let servers = Vec::from_iter(numbers.iter().map(|&n| NODES[usize::from(n) - 1]));
        for vip in INGRESS {
            self.fabric.await_served_by(vip, numbers);
            await_answers(&self.fabric.client, at(vip, 80), &servers);
        }
    }

    /// Checks that the other nodes take over, also for the clients on this one.
    #[track_caller]
    fn assert_api_without(&self, index: usize, requests: &Repeat) {
        let mut others = ALL.to_vec();
        others.remove(index);
        self.fabric.await_served_by(API, &others);
        requests.assert_next_succeed(10);

        let node = &self.fabric.domains[index].node;
        let addresses = || node.run("ip -brief address");
        eventually("the VIP leaves the node", addresses, |all| {
            !all.contains(API)
        });
        self.kube.kubectl(node, "get --raw /api/v1/namespaces");
    }
}

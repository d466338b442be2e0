//! `vipd-kube` with many Services on two nodes, and a real apiserver.

use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, Client};
use lab::pools::Cluster;
use lab::{Process, Vipd};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::peer::{self, Peer};
use crate::report::{Report, grouped, milliseconds, quantile};
use crate::{Result, runtime, usage::Usage};

const MEASURES: [&str; 12] = [
    "the apiserver's write of an endpoint, ms",
    "from that write to the withdrawal, ms",
    "the withdrawal over the write",
    "the announcement over the write",
    "the withdrawal over the same with one Service",
    "the announcement over the same with one Service",
    "all announced over creating them",
    "CPU of the controller for each new Service, ms",
    "CPU of agent and vipd for each new Service, ms",
    "agent and vipd at rest, % of a core",
    "RSS of the controller, MiB",
    "RSS of agent and vipd, MiB",
];
const CHANGES: usize = 100;
/// The time between changes, so that none waits behind what the last has left to do.
const PAUSE: Duration = Duration::from_millis(50);
/// It spans three renewals of the addresses.
const REST: Duration = Duration::from_secs(12);

pub(crate) fn measure(report: &mut Report<'_>, count: u32) {
    let work = format!("{} Services on two nodes", grouped(count.max(2)));
    report.compare(&work, MEASURES, &["vipd-kube"], |_| run(count.max(2)));
}

fn run(count: u32) -> Result<[f64; 12]> {
    let cluster = Cluster::exclusive();
    cluster.add(
        "IPAddressPool",
        "pool",
        json!({ "addresses": ["198.18.0.0/16"] }),
    );
    cluster.add("BGPAdvertisement", "all", json!({}));
    let controller = cluster.run("controller", "");
    let switch = cluster.lab.switch("switch");
    let mut first = Node::start(&cluster, &switch, 1)?;
    let mut second = Node::start(&cluster, &switch, 2)?;
    cluster.host.enter(|| {
        let writer = Writer::connect(&cluster, &first.name)?;
        writer.create(0)?;
        first.peer.await_prefixes(1)?;
        second.peer.await_prefixes(1)?;
        let [_, withdrawal_alone, announcement_alone] =
            time_changes(&writer, [&mut first.peer, &mut second.peer])?;

        let usages = [Usage::of(&[&controller]), first.usage()];
        let spent = || -> Result<_> {
            let [controller, node] = usages.each_ref().map(Usage::processor_time);
            Ok((Instant::now(), [controller?, node?]))
        };
        let last_quarter = count - count.div_ceil(4)..count;
        let start = Instant::now();
        let (created, announced, before) = thread::scope(|scope| -> Result<_> {
            let readers = [&mut first.peer, &mut second.peer]
                .map(|peer| scope.spawn(move || peer.await_prefixes(count - 1)));
            (1..last_quarter.start).try_for_each(|number| writer.create(number))?;
            let before = spent()?;
            (last_quarter.clone()).try_for_each(|number| writer.create(number))?;
            let created = start.elapsed();
            let [first, second] = readers.map(|it| it.join().expect("read a session"));
            Ok((created, first?.max(second?) - start, before))
        })?;
        let after = spent()?;
        thread::sleep(REST);
        let rested = spent()?;
        // The apiserver slows down as Services pile up, so what mere time costs is taken off.
        let at_rest = |of: usize| (rested.1[of] - after.1[of]).div_duration_f64(rested.0 - after.0);
        let for_each = |of: usize| {
            let idle = milliseconds(after.0 - before.0) * at_rest(of);
            (milliseconds(after.1[of] - before.1[of]) - idle) / last_quarter.len() as f64
        };
        let [write, withdrawal, announcement] =
            time_changes(&writer, [&mut first.peer, &mut second.peer])?;
        Ok([
            write,
            withdrawal,
            withdrawal / write,
            announcement / write,
            withdrawal / withdrawal_alone,
            announcement / announcement_alone,
            announced.div_duration_f64(created),
            for_each(0),
            for_each(1),
            100.0 * at_rest(1),
            controller.footprint().resident as f64 / 1024.0,
            first.memory().max(second.memory()),
        ])
    })
}

/// The medians of the write, and of the times from its start to a withdrawal and to an announcement
/// at the first node's router.
fn time_changes(writer: &Writer, [first, second]: [&mut Peer; 2]) -> Result<[f64; 3]> {
    let (mut writes, mut delays) = (Vec::new(), [Vec::new(), Vec::new()]);
    for is_ready in [false, true].repeat(CHANGES) {
        let await_update = |peer: &mut Peer| match is_ready {
            true => peer.await_prefixes(1),
            false => peer.await_withdrawal(),
        };
        thread::scope(|scope| -> Result<()> {
            let reader = scope.spawn(|| await_update(first));
            thread::sleep(PAUSE);
            let start = Instant::now();
            writer.set_ready(is_ready)?;
            writes.push(milliseconds(start.elapsed()));
            let arrival = reader.join().expect("read a session")?;
            delays[usize::from(is_ready)].push(milliseconds(arrival - start));
            await_update(second).map(drop)
        })?;
    }
    Ok([&writes, &delays[0], &delays[1]].map(|times| quantile(times, 0.5)))
}

/// A node with its agent and its vipd, and its session at a router of its own.
struct Node {
    name: String,
    agent: Process,
    vipd: Vipd,
    peer: Peer,
    _router: lab::Host,
}

impl Node {
    fn start(cluster: &Cluster, switch: &lab::Switch, number: u8) -> Result<Self> {
        let [host, router] =
            ["node", "router"].map(|it| cluster.lab.host(&format!("{it}{number}")));
        let (address, gateway) = (format!("192.0.2.{number}"), peer::address(number));
        switch.attach(host.port("eth0", &[&format!("{address}/24")]));
        switch.attach(router.port("eth0", &[&format!("{gateway}/24")]));
        let listener = router.enter(|| TcpListener::bind((gateway, 179)))?;
        let name = cluster.add_node(&number.to_string(), &[&address]);
        let labels = json!({ "number": number.to_string() });
        cluster.call(
            &format!("PATCH api/v1/nodes/{name}"),
            json!({ "metadata": { "labels": labels } }),
        );
        let spec = json!({
            "myASN": 64512, "peerASN": peer::ASN, "peerAddress": gateway.to_string(),
            "nodeSelectors": [{ "matchLabels": labels }],
        });
        cluster.add("BGPPeer", &name, spec);
        let config = "asn = 64512\napi = { allow-vips = true, allow-peers = true }\nhost = { manage = true }";
        let vipd = Vipd::start(&host, config);
        let flags = format!(
            "--node {name} --kube-proxy off --vipd-socket {}",
            vipd.socket().display()
        );
        let agent = cluster.run("agent", &flags);
        let mut peer = Peer::accept(&listener)?;
        peer.open(0)?;
        peer.establish()?;
        Ok(Self {
            name,
            agent,
            vipd,
            peer,
            _router: router,
        })
    }

    fn usage(&mut self) -> Usage {
        Usage::of(&[&self.agent, self.vipd.process()])
    }

    fn memory(&mut self) -> f64 {
        (self.agent.footprint().resident + self.vipd.process().footprint().resident) as f64 / 1024.0
    }
}

/// Writes to the apiserver over one open connection, with no proxy between.
struct Writer {
    runtime: Runtime,
    services: Api<DynamicObject>,
    slices: Api<DynamicObject>,
    class: String,
    node: String,
}

impl Writer {
    fn connect(cluster: &Cluster, node: &str) -> Result<Self> {
        let runtime = runtime()?;
        let client: Client = runtime.block_on(vipd_controller::client::connect(Some(
            &cluster.admin_kubeconfig(),
        )))?;
        let api = |group, kind| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
            Api::namespaced_with(client.clone(), &cluster.name, &resource)
        };
        Ok(Self {
            services: api("", "Service"),
            slices: api("discovery.k8s.io", "EndpointSlice"),
            class: cluster.class.clone(),
            node: node.to_owned(),
            runtime,
        })
    }

    fn create(&self, number: u32) -> Result<()> {
        let name = format!("service-{number}");
        let service = json!({
            "metadata": { "name": name, "labels": { "app": name } },
            "spec": {
                "type": "LoadBalancer", "loadBalancerClass": self.class, "selector": { "app": name },
                "allocateLoadBalancerNodePorts": false, "ports": [{ "port": 80 }],
            },
        });
        let slice = json!({
            "metadata": { "name": name, "labels": { "kubernetes.io/service-name": name } },
            "addressType": "IPv4", "ports": [{ "port": 80 }], "endpoints": self.endpoints(true),
        });
        for (api, object) in [(&self.services, service), (&self.slices, slice)] {
            (self.runtime)
                .block_on(api.create(&Default::default(), &serde_json::from_value(object)?))?;
        }
        Ok(())
    }

    /// Changes the first Service's only endpoint.
    fn set_ready(&self, is_ready: bool) -> Result<()> {
        let patch = Patch::Merge(json!({ "endpoints": self.endpoints(is_ready) }));
        (self.runtime).block_on(self.slices.patch("service-0", &Default::default(), &patch))?;
        Ok(())
    }

    fn endpoints(&self, is_ready: bool) -> Value {
        let conditions = json!({ "ready": is_ready, "serving": is_ready });
        json!([{ "addresses": ["10.244.0.1"], "nodeName": self.node, "conditions": conditions }])
    }
}

//! With balancing and hand-off, neither clients nor routers notice a restart of every apiserver.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lab::{Kube, Process, Repeat, Signal, eventually};
use serde_json::Value;

use super::kubernetes::Cluster;
use super::*;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub(super) fn restart_every_apiserver(cluster: &mut Cluster) {
    switch_to_balancing(cluster);
    let fabric = &cluster.fabric;
    let leaves = fabric.domains.iter().map(|domain| &domain.leaf);
    let routers = leaves.chain([&fabric.spine]);
    let mut monitors = Vec::from_iter(routers.map(|router| router.host().monitor()));
    let watch = Watch::open(&cluster.kube, &fabric.client);
    let writes = write_from_everywhere(cluster);

    for index in 0..3 {
        writes.assert_next_succeed(4);
        cluster.apiservers[index].signal(Signal::TERM);
        assert!(cluster.apiservers[index].await_exit().success());
        writes.assert_next_succeed(8);
        cluster.start_apiserver(index);
        await_all_backends(cluster);
    }

    let written = writes.assert_none_failed();
    watch.assert_saw_each_once(written);
    for monitor in &mut monitors {
        assert_eq!(monitor.changes(&[API]), [""; 0]);
    }
    // The monitors would have seen a change.
    cluster.vipds[0].ctl("drain api");
    cluster.fabric.await_served_by(API, &[2, 3]);
    assert_ne!(monitors[3].changes(&[API]), [""; 0]);
}

fn switch_to_balancing(cluster: &Cluster) {
    let domains = &cluster.fabric.domains;
    domains.iter().for_each(|domain| domain.node.forward());
    let nodes = domains.each_ref().map(lab::Domain::node_address);
    cluster.reload(&format!(
        "when-down = 'last-resort'\n\
         [[vip.balance]]\nport = 6443\nbackends = {nodes:?}\n\
         [[vip.balance.probe]]\nhttp = 'https://backend/readyz'\n\
         ca-file = {:?}\nserver-name = 'localhost'\n{TIMING}\n\
         [handoff]\nmembers = {nodes:?}\nfall = 20",
        cluster.kube.ca_file()
    ));
    await_all_backends(cluster);
    for vipd in &cluster.vipds {
        let status = || vipd.json::<Value>("status");
        eventually(
            "all members serve, and nothing is amiss",
            status,
            |status| {
                count(&status["handoff_members"], "serving", true) == 3
                    && status["warnings"] == serde_json::json!([])
            },
        );
    }
    cluster.await_whole();
}

#[track_caller]
fn await_all_backends(cluster: &Cluster) {
    for vipd in &cluster.vipds {
        let backends = || vipd.json("backends");
        eventually("all backends pass", backends, |all| {
            count(all, "state", "passing") == 3
        });
    }
}

fn count<T>(list: &Value, key: &str, value: T) -> usize
where
    Value: PartialEq<T>,
{
    let items = list.as_array().expect("a list").iter();
    items.filter(|item| item[key] == value).count()
}

/// From outside and from each node in turn. `kubectl` would repeat a failed read, but not a write.
fn write_from_everywhere(cluster: &Cluster) -> Repeat {
    let nodes = cluster.fabric.domains.iter().map(|domain| &domain.node);
    let hosts = Vec::from_iter(nodes.chain([&cluster.fabric.client]).cloned());
    let kube = cluster.kube.clone();
    Repeat::start(Duration::from_millis(100), move |number| {
        let create = format!("--request-timeout 30s create configmap write-{number}");
        kube.try_kubectl(&hosts[number % hosts.len()], &create)
            .map(drop)
    })
}

/// Watches as a controller does: when a server that shuts down ends the watch in good order, it
/// goes on from the last version that it saw. Any other end is a failure.
struct Watch {
    state: Arc<Mutex<WatchState>>,
    follower: Repeat,
}

struct WatchState {
    kube: Kube,
    runs: Vec<Process>,
}

impl Watch {
    fn open(kube: &Kube, host: &Host) -> Self {
        let list = kube.kubectl(host, &format!("get --raw {CONFIG_MAPS}"));
        let mut state = WatchState {
            kube: kube.clone(),
            runs: Vec::new(),
        };
        state.watch_from(host, &serde_json::from_str(&list).unwrap());
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        let follow = move |_| shared.lock().unwrap().resume_if_ended();
        let follower = Repeat::start(Duration::from_millis(100), follow);
        Self { state, follower }
    }

    #[track_caller]
    fn assert_saw_each_once(self, written: usize) {
        let names = || {
            let objects = self.state.lock().unwrap().objects();
            Vec::from_iter(objects.iter().map(|o| o["metadata"]["name"].clone()))
        };
        let expected = Vec::from_iter((0..written).map(|number| format!("write-{number}")));
        eventually_eq("what the watch saw", names, expected);
        self.follower.assert_none_failed();
        let ends = self.state.lock().unwrap().runs.len() - 1;
        assert!(
            (1..=3).contains(&ends),
            "three restarts ended {ends} watches"
        );
    }
}

impl WatchState {
    fn watch_from(&mut self, host: &Host, object: &Value) {
        let version = object["metadata"]["resourceVersion"].as_str();
        let version = version.unwrap_or_else(|| panic!("{object} has no version"));
        let url = format!("{CONFIG_MAPS}?watch=true&resourceVersion={version}");
        let mut command = self.kube.kubectl_command(host);
        self.runs
            .push(host.spawn("watch", command.args(["get", "--raw", &url])));
    }

    fn resume_if_ended(&mut self) -> Result<(), String> {
        let run = self.runs.last_mut().unwrap();
        let Some(status) = run.exit_status() else {
            return Ok(());
        };
        let (host, log) = (run.host().clone(), run.log());
        self.watch_from(&host, self.objects().last().expect("an event"));
        let failure = || format!("the watch broke: {:?}", log.lines().last());
        status.success().then_some(()).ok_or_else(failure)
    }

    fn objects(&self) -> Vec<Value> {
        let logs = String::from_iter(self.runs.iter().map(Process::log));
        let events = logs.lines().filter_map(|line| line.parse::<Value>().ok());
        events.map(|event| event["object"].clone()).collect()
    }
}

//! Crashes, lost answers, failed lists, and load balancers that fail or hang.

use std::fs;

use lab::cloud::{Action, Api, Cloud, Cluster};
use serde_json::{Value, json};

use super::*;

#[test]
fn a_crash_after_every_write_leaves_no_duplicate_and_no_orphan() {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let config =
        format!("{GUARDED_OVN}\ncascade-delete = false\nprovider-requires-serial-api-calls = true");
    site.proxy.intercept(|call| match call.is_write() {
        true => Action::LoseAnswer,
        false => Action::Pass,
    });
    let crash_until = |is_done: &dyn Fn() -> bool| {
        for _ in 0..30 {
            let program = site.start(&config, "");
            let has_failed = || {
                program
                    .log()
                    .lines()
                    .any(|it| it.contains("WARN") && it.contains("service="))
            };
            await_eq(
                "whether it got anywhere",
                || has_failed() || is_done(),
                true,
            );
            drop(program);
            site.call(
                Api::Kubernetes,
                &format!("DELETE {}", site.lease()),
                Value::Null,
            );
            if is_done() {
                return;
            }
        }
        panic!("it does not converge");
    };
    let service = site.add_service(
        "web",
        annotations(json!({ "enable-health-monitor": "true" })),
        ports(&["TCP 80"]),
    );
    crash_until(&|| !site.ingress("web").is_null());
    let [balancer] = &site.balancers("web")[..] else {
        panic!("not exactly one load balancer")
    };
    assert_eq!(site.outline(balancer), ["TCP 80 to a, TCP monitor"]);
    let counts = [
        site.parts(balancer, "pools").len(),
        site.floating_ips("web").len(),
        site.rules(&service).len(),
    ];
    assert_eq!(counts, [1; 3]);

    site.delete_service("web");
    crash_until(&|| site.service("web").is_null());
    site.assert_nothing_is_left_of(&service);
    assert_eq!(site.group_count("a"), 1);
}

#[test]
fn a_failed_list_changes_nothing_and_a_call_that_lands_late_is_undone() {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let mut program = site.start(GUARDED_OVN, VERBOSE);
    let monitored = annotations(json!({ "enable-health-monitor": "true" }));
    let service = site.add_service("web", monitored, ports(&["TCP 80"]));
    let balancer = site.await_settled(&program, "web");
    let creation = site.proxy.writes().remove(0);
    let fail_reads_of = |kind: &'static str| {
        site.proxy.intercept(
            move |call| match call.method == "GET" && call.path.contains(kind) {
                true => Action::Fail(503),
                false => Action::Pass,
            },
        );
    };
    site.proxy.clear();
    let kinds = [
        "/loadbalancers",
        "/listeners",
        "/pools",
        "/members",
        "/healthmonitors",
        "/floatingips",
        "/subnets",
        "/ports",
        "/security-groups",
    ];
    for kind in kinds {
        fail_reads_of(kind);
        site.poke("web");
        site.await_event("web", FAILED, kind);
    }
    assert_eq!(site.proxy.writes(), []);
    stop(&mut program);

    // A call that had timed out takes effect after all.
    site.proxy.heal();
    let mut program = site.start(GUARDED_OVN, RESYNC);
    site.await_settled(&program, "web");
    site.change(
        "POST loadbalancers",
        serde_json::from_str(&creation.body).unwrap(),
    );
    let ids = || Vec::from_iter(site.balancers("web").iter().map(|it| it["id"].clone()));
    await_eq("the load balancers", ids, [balancer["id"].clone()]);

    // #2036: deletion waited for a load balancer in ERROR to become ACTIVE.
    site.script(&format!(
        "set-status loadbalancers {} provisioning_status=ERROR",
        text(&balancer["id"])
    ));
    site.await_event("web", FAILED, "is in ERROR");
    assert_eq!(ids(), [balancer["id"].clone()]);
    // The finalizer stays for as long as it is unknown what is left.
    site.proxy
        .intercept(|call| match call.path.contains("floatingips?description") {
            true => Action::Fail(500),
            false => Action::Pass,
        });
    site.delete_service("web");
    site.await_event("web", FAILED, "500 Internal");
    stop(&mut program);
    assert!(site.service("web").is_object());
    site.proxy.heal();
    let _program = site.start(GUARDED_OVN, "");
    await_eq("the Service", || site.service("web"), Value::Null);
    site.assert_nothing_is_left_of(&service);
}

#[test]
fn a_failed_build_is_made_anew_and_a_stuck_deletion_delays_no_other_service() {
    let cluster = Cluster::new(Cloud::exclusive());
    let site = Site::new(&cluster);
    let config = "internal-lb = true\ncascade-delete = false";
    let mut program = site.start(config, VERBOSE);

    // #2541: a load balancer that failed to build stayed in ERROR for ever.
    let sabotage = Sabotage::start(&site);
    let stuck = site.add_service("stuck", json!({}), ports(&["TCP 80"]));
    site.await_event("stuck", FAILED, "failed to build");
    drop(sabotage);
    let balancer = site.await_settled(&program, "stuck");
    assert_eq!(balancer["provisioning_status"], "ACTIVE");
    assert_eq!(site.balancers("stuck").len(), 1);
    stop(&mut program);

    // #821: a deletion that met a busy load balancer was left half done.
    site.stop("octavia-worker");
    let program = site.start(&format!("{config}\n{OVN}"), VERBOSE);
    site.delete_service("stuck");
    let status = || site.balancer(text(&balancer["id"]))["provisioning_status"].take();
    await_eq("its status", status, "PENDING_UPDATE");
    site.add_service("other", json!({}), ports(&["TCP 80"]));
    site.await_settled(&program, "other");
    assert_eq!(status(), "PENDING_UPDATE");
    Cloud::start(&site);
    await_eq("the Service", || site.service("stuck"), Value::Null);
    site.assert_nothing_is_left_of(&stuck);
}

/// New amphorae fail for as long as this lasts.
struct Sabotage(std::path::PathBuf);

impl Sabotage {
    fn start(cloud: &Cloud) -> Self {
        let path = cloud.path("fail-builds");
        fs::write(&path, "").unwrap();
        Self(path)
    }
}

impl Drop for Sabotage {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

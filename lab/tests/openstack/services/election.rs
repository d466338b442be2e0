//! Replicas.

use serde_json::json;

use super::*;

#[test]
fn only_the_leader_reconciles_and_it_stops_when_it_is_cut_off() {
    let cluster = shared_cluster();
    let site = Site::new(&cluster);
    let relay = site.relay_kubernetes();
    let first = site.start(OVN, "");
    first.await_log("leading as");
    // The second gets a kubeconfig that leads past the relay.
    std::fs::remove_file(site.service_account()).unwrap();
    let mut second = site.start(OVN, "");
    second.await_log("waiting to lead");
    // Refusals show who is at work, and cost OpenStack little.
    let is_handled_by = |service: &str, replica: &Process, other: &Process| {
        site.add_service(
            service,
            annotations(json!({ "class": "none" })),
            ports(&["TCP 80"]),
        );
        let mention = format!("service={}/{service}", site.name);
        replica.await_log(&mention);
        assert!(!other.log().contains(&mention));
    };
    is_handled_by("one", &first, &second);

    relay.cut();
    first.await_log("no longer leading");
    second.await_log("leading as");
    relay.heal();
    is_handled_by("two", &second, &first);

    // One that is stopped gives up the Lease.
    drop(first);
    assert!(site.get(Api::Kubernetes, &site.lease())["spec"]["holderIdentity"].is_string());
    stop(&mut second);
    assert!(site.get(Api::Kubernetes, &site.lease())["spec"]["holderIdentity"].is_null());
}

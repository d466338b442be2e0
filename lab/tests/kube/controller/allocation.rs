//! Who gets which address. A test that names a report holds the fault that is described there.

use super::*;

/// <https://github.com/metallb/metallb/issues/2443>
#[test]
fn at_a_start_no_waiting_service_takes_a_held_address() {
    let cluster = Cluster::shared();
    cluster.add_pool("a", &["NET4.1/32"]);
    cluster.add_service("a-waiting", json!({}));
    // The holder is on a later page of the list, which has 500 Services on each.
    for number in 0..500 {
        let spec = json!({ "type": "ExternalName", "externalName": "example.com" });
        cluster.add("Service", &format!("filler-{number}"), spec);
    }
    cluster.add_service("z-holding", json!({}));
    cluster.set_addresses("z-holding", &["NET4.1"]);
    let _controller = cluster.controller();
    cluster.await_outcome("a-waiting", "PoolExhausted");
    cluster.await_outcome("z-holding", "NET4.1 Assigned");
}

/// <https://github.com/cilium/cilium/issues/40358>
#[test]
fn no_edit_of_a_pool_renumbers_a_service() {
    let cluster = Cluster::shared();
    let _controller = cluster.controller();
    cluster.add_pool("a", &["NET4.8/32"]);
    cluster.add_asking("web", &[("address-pool", "a")], json!({}));
    cluster.await_outcome("web", "NET4.8 Assigned");
    cluster.add_service("next", json!({}));
    cluster.await_outcome("next", "PoolExhausted");

    let edit = |spec| cluster.patch("IPAddressPool", "a", json!({ "spec": spec }));
    edit(json!({ "addresses": ["NET4.0/24"] }));
    cluster.await_outcome("next", "NET4.0 Assigned");
    assert_eq!(cluster.outcome("web"), cluster.expand("NET4.8 Assigned"));
    edit(json!({ "addresses": ["NET4.128/25"] }));
    cluster.await_outcome("web", "NET4.8 OutsidePools");
    cluster.await_event("Service", "web", "OutsidePools");
    cluster.delete("IPAddressPool", "a");
    cluster.add_pool("renamed", &["NET4.0/24"]);
    cluster.await_outcome("web", "NET4.8 Assigned");

    let annotations = json!({ "metallb.universe.tf/loadBalancerIPs": "NET4.77", "metallb.io/address-pool": null });
    cluster.patch(
        "Service",
        "web",
        json!({ "metadata": { "annotations": annotations } }),
    );
    cluster.await_outcome("web", "NET4.77 Assigned");
    cluster.await_event("Service", "web", "AddressReleased");
}

/// <https://github.com/cilium/cilium/issues/35018> and <https://github.com/metallb/metallb/issues/1586>
#[test]
fn a_shared_address_is_freed_with_its_last_holder_and_given_on_at_once() {
    let cluster = Cluster::shared();
    let _controller = cluster.controller();
    cluster.add_pool("a", &["NET4.1/32"]);
    for (name, protocol) in [("tcp", "TCP"), ("udp", "UDP")] {
        let spec = json!({ "ports": [{ "port": 53, "protocol": protocol }] });
        cluster.add_asking(name, &[("allow-shared-ip", "dns")], spec);
        cluster.await_outcome(name, "NET4.1 Assigned");
    }
    cluster.delete("Service", "tcp");
    cluster.add_service("web", json!({}));
    cluster.await_outcome("web", "PoolExhausted");
    let note = cluster.await_event("Service", "web", "PoolExhausted");
    assert!(
        note.contains("no free IPv4 address in the pool a"),
        "{note}"
    );
    assert_eq!(
        condition(&cluster.get("Service", "web"), ALLOCATED)["status"],
        "False"
    );
    assert_eq!(cluster.outcome("udp"), cluster.expand("NET4.1 Assigned"));

    cluster.delete("Service", "udp");
    cluster.await_outcome("web", "NET4.1 Assigned");
    cluster.await_event("Service", "web", "Assigned");
}

/// <https://github.com/metallb/metallb/issues/2724>
#[test]
fn families_follow_the_cluster_ips() {
    let cluster = Cluster::shared();
    let _controller = cluster.controller();
    cluster.add_pool("a", &["NET4.1-NET4.9", "NET6::/64"]);
    cluster.add_service("four", json!({}));
    cluster.await_outcome("four", "NET4.1 Assigned");
    let spec = json!({ "ipFamilyPolicy": "PreferDualStack", "ipFamilies": ["IPv6", "IPv4"] });
    cluster.add_asking("both", &[("loadBalancerIPs", "NET4.5, NET6::5")], spec);
    cluster.await_outcome("both", "NET6::5 NET4.5 Assigned");
    cluster.patch(
        "Service",
        "both",
        json!({ "spec": { "ipFamilyPolicy": "SingleStack" }, "metadata": { "annotations": null } }),
    );
    cluster.await_outcome("both", "NET6::5 Assigned");
    cluster.patch(
        "Service",
        "four",
        json!({ "spec": { "ipFamilyPolicy": "RequireDualStack" } }),
    );
    cluster.await_outcome("four", "NET4.1 NET6:: Assigned");
}

/// <https://github.com/metallb/metallb/issues/2656>
#[test]
fn a_priority_alone_admits_all_and_a_selector_only_what_it_matches() {
    let cluster = Cluster::shared();
    let add = |name, addresses, allocation| {
        cluster.add(
            "IPAddressPool",
            name,
            json!({ "addresses": [addresses], "serviceAllocation": allocation }),
        )
    };
    add("plain", "NET4.1/32", Value::Null);
    add("preferred", "NET4.2/32", json!({ "priority": 5 }));
    let selectors = json!([{ "matchLabels": { "team": cluster.name } }]);
    add(
        "team",
        "NET4.3/32",
        json!({ "priority": 1, "namespaceSelectors": selectors }),
    );
    let _controller = cluster.controller();
    for (name, outcome) in [
        ("a", "NET4.2 Assigned"),
        ("b", "NET4.1 Assigned"),
        ("c", "PoolExhausted"),
    ] {
        cluster.add_service(name, json!({}));
        cluster.await_outcome(name, outcome);
    }
    let labels = json!({ "metadata": { "labels": { "team": cluster.name } } });
    cluster.call(&format!("PATCH api/v1/namespaces/{}", cluster.name), labels);
    cluster.await_outcome("c", "NET4.3 Assigned");
}

/// <https://github.com/kube-vip/kube-vip/issues/1700>
#[test]
fn a_service_that_becomes_a_cluster_ip_frees_its_address_and_keeps_nothing_of_ours() {
    let cluster = Cluster::shared();
    let _controller = cluster.controller();
    cluster.add_pool("a", &["NET4.1/32"]);
    cluster.add_service("old", json!({}));
    cluster.await_outcome("old", "NET4.1 Assigned");
    let theirs = json!([{ "type": "example.com/Other", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" }]);
    cluster.patch(
        "Service",
        "old/status",
        json!({ "status": { "conditions": theirs } }),
    );
    cluster.await_outcome("old", "NET4.1 Assigned");
    cluster.add_service("new", json!({}));
    cluster.await_outcome("new", "PoolExhausted");

    cluster.patch("Service", "old", json!({ "spec": { "type": "ClusterIP" } }));
    cluster.await_outcome("new", "NET4.1 Assigned");
    cluster.await_outcome("old", "");
    let old = cluster.get("Service", "old");
    assert_eq!(old["status"]["conditions"], theirs);
    assert_eq!(old["metadata"]["annotations"], Value::Null);
}

#[test]
fn no_service_is_given_the_address_of_a_node() {
    let cluster = Cluster::shared();
    let node = cluster.add_node("n", &["NET4.1"]);
    cluster.add_pool("a", &["NET4.1-NET4.2"]);
    cluster.add_asking("asking", &[("loadBalancerIPs", "NET4.1")], json!({}));
    cluster.add_service("any", json!({}));
    let _controller = cluster.controller();
    cluster.await_outcome("any", "NET4.2 Assigned");
    let note = cluster.await_event("Service", "asking", "AddressNotInPool");
    assert!(note.contains("the address of a Node"), "{note}");
    let available = || cluster.get("IPAddressPool", "a")["status"]["availableIPv4"].take();
    eventually_eq("the free addresses", available, 0);

    cluster.call(&format!("DELETE api/v1/nodes/{node}"), Value::Null);
    cluster.await_outcome("asking", "NET4.1 Assigned");
}

#[test]
fn the_manuals_example_is_accepted_and_serves_a_service() {
    let cluster = Cluster::shared();
    let (_, rest) = include_str!("../../../../docs/services.md")
        .split_once("```yaml\n")
        .unwrap();
    let (example, _) = rest.split_once("```").unwrap();
    let example = example
        .replace("vipd-system", &cluster.name)
        .replace("198.51.100", "NET4");
    cluster
        .host
        .write("example.yaml", &cluster.expand(&example));
    cluster.kubectl("apply --validate=strict --filename example.yaml");
    cluster.add_service("web", json!({}));
    let _controller = cluster.controller();
    cluster.await_outcome("web", "NET4.0 Assigned");
    let accepted = || cluster.kubectl("get vipd").matches("Accepted").count();
    eventually_eq("the accepted objects", accepted, 3);
}

#[test]
fn without_a_class_it_serves_only_services_that_have_none() {
    let mut cluster = Cluster::exclusive();
    cluster.add_pool("a", &["NET4.1-NET4.2"]);
    cluster.add_service("classed", json!({}));
    cluster.add_service("holding", json!({}));
    cluster.set_addresses("holding", &["NET4.1"]);
    cluster.add_service("plain", json!({ "spec": { "loadBalancerClass": null } }));
    cluster.class.clear();
    let _controller = cluster.controller();
    cluster.await_outcome("plain", "NET4.2 Assigned");
    assert_eq!(
        ["classed", "holding"].map(|it| cluster.outcome(it)),
        [String::new(), cluster.expand("NET4.1")]
    );
}

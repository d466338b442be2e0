//! What the controller says: on the objects, on Services, in `kubectl get` and in metrics.

use std::fs;

use super::*;

/// One object with each kind of problem, and what is said about it.
fn add_faulty(cluster: &Cluster) -> [(&'static str, &'static str, &'static str, &'static str); 7] {
    let peer = json!({ "myASN": 1, "peerASN": 2, "peerAddress": "192.0.2.1", "vrf": "red" });
    [
        (
            "IPAddressPool",
            "backwards",
            json!({ "addresses": ["NET4.99-NET4.90"] }),
            "Invalid",
            "a lower and a higher",
        ),
        (
            "IPAddressPool",
            "sloppy",
            json!({ "addresses": ["NET4.241/28"], "autoAssign": false }),
            "PartlyApplied",
            ".240/28",
        ),
        ("BGPPeer", "red", peer, "Unsupported", "VRF"),
        (
            "BGPAdvertisement",
            "tagged",
            json!({ "communities": ["far"] }),
            "Invalid",
            "\"far\"",
        ),
        (
            "BFDProfile",
            "echo",
            json!({ "echoMode": true }),
            "PartlyApplied",
            "echoMode",
        ),
        (
            "Community",
            "wide",
            json!({ "communities": [{ "name": "a", "value": "70000:1" }] }),
            "Invalid",
            "70000:1",
        ),
        (
            "L2Advertisement",
            "arp",
            json!({}),
            "Unsupported",
            "BGP only",
        ),
    ]
    .map(|(kind, name, spec, reason, text)| {
        cluster.add(kind, name, spec);
        (kind, name, reason, text)
    })
}

#[test]
fn each_problem_is_told_on_its_object_and_affects_no_other() {
    let cluster = Cluster::shared();
    let faulty = add_faulty(&cluster);
    cluster.add_pool("good", &["NET4.1-NET4.4", "NET6::/64"]);
    cluster.add_service("web", json!({}));
    let controller = cluster.controller();
    cluster.await_outcome("web", "NET4.1 Assigned");
    let verdict = |kind, name| condition(&cluster.get(kind, name), "Accepted").clone();
    for (kind, name, reason, text) in faulty {
        let verdict = eventually(name, || verdict(kind, name), |it| it["reason"] == reason);
        assert!(
            verdict["message"].as_str().unwrap().contains(text),
            "{verdict}"
        );
        assert_eq!(verdict["message"], cluster.await_event(kind, name, reason));
    }

    let row = || {
        let table = cluster.kubectl("get ipaddresspools.vipd.io good --no-headers");
        Vec::from_iter(table.split_whitespace().skip(2)).join(" ")
    };
    eventually_eq(
        "the pool's row",
        row,
        "true 1 3 0 9223372036854775807 Accepted",
    );
    let page = metrics(&controller);
    for sample in [
        r#"vipd_kube_pool_addresses{pool="good",family="ipv4",state="available"} 3"#,
        r#"vipd_kube_object_problems{kind="BGPPeer",name="red",reason="Unsupported"} 1"#,
    ] {
        assert!(page.contains(sample), "{page}");
    }
    let rules = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../deploy/prometheus/kube-controller.yaml"
    ))
    .unwrap();
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("vipd_kube_")) {
        assert!(
            page.contains(&format!("\n{name}")),
            "an alert names {name}, which is not in {page}"
        );
    }

    let alias = json!({ "communities": [{ "name": "far", "value": "large:1:2:3" }] });
    cluster.add("Community", "far", alias);
    eventually_eq(
        "the verdict",
        || verdict("BGPAdvertisement", "tagged")["reason"].clone(),
        "Accepted",
    );
}

#[test]
fn metallbs_objects_are_told_by_event_and_its_pools_have_their_counts() {
    let Some(cluster) = Cluster::shared().with_metallb() else {
        return;
    };
    let faulty = add_faulty(&cluster);
    cluster.add_pool("good", &["NET4.1-NET4.4"]);
    cluster.add_service("web", json!({}));
    let _controller = cluster.controller();
    for (kind, name, reason, text) in faulty {
        assert!(cluster.await_event(kind, name, reason).contains(text));
    }
    let counts =
        json!({ "assignedIPv4": 1, "availableIPv4": 3, "assignedIPv6": 0, "availableIPv6": 0 });
    eventually_eq(
        "the pool's status",
        || cluster.get("IPAddressPool", "good")["status"].clone(),
        counts,
    );
}

#[test]
fn services_say_when_the_nodes_are_too_many_for_handoff() {
    let cluster = Cluster::exclusive();
    (0..100).for_each(|number| drop(cluster.add_node(&format!("n{number}"), &[])));
    cluster.add_pool("a", &["NET4.1/32"]);
    cluster.add_service("web", json!({}));
    let _controller = cluster.controller();
    cluster.await_outcome("web", "NET4.1 Assigned");
    let reason = || condition(&cluster.get("Service", "web"), "vipd.io/HandOff")["reason"].clone();
    assert_eq!(reason(), Value::Null);
    let last = cluster.add_node("last", &[]);
    eventually_eq("the reason", reason, "TooManyNodes");
    cluster.call(&format!("DELETE api/v1/nodes/{last}"), Value::Null);
    eventually_eq("the reason", reason, Value::Null);
    assert_eq!(cluster.outcome("web"), cluster.expand("NET4.1 Assigned"));
}

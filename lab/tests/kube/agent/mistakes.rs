//! What a typo costs, and where it is told.

use serde_json::json;

use super::{Pod::*, *};

#[test]
fn an_edit_that_spoils_a_peer_or_an_advertisement_withdraws_nothing() {
    let rack = Rack::new(Cluster::shared());
    let cluster = &rack.cluster;
    rack.add_service("web", &["NET4.1"], json!({}));
    rack.set_pods("web-ipv4", &[(A, Ready)]);
    let _agents = rack.agents("");
    rack.await_paths("NET4.1", &[A, B]);

    let edit = |kind, name, spec: Value| cluster.patch(kind, name, json!({ "spec": spec }));
    edit("BGPPeer", "tor", json!({ "holdTime": "9" }));
    edit(
        "BGPAdvertisement",
        "all",
        json!({ "communities": ["glod"] }),
    );
    let kept =
        ["BGPPeer tor", "BGPAdvertisement all"].map(|it| format!("{it} is invalid, and stays"));
    rack.await_report(A, &[&kept[0], &kept[1]]);
    let secret = json!({ "holdTime": null, "passwordSecret": { "name": "kye" } });
    edit("BGPPeer", "tor", secret);
    let report = rack.await_report(A, &["stays as it was: there is no Secret kye"]);
    assert_eq!(report["announced"], 1);
    rack.await_paths("NET4.1", &[A, B]);
    rack.assert_no_session_was_reset();

    cluster.delete("BGPAdvertisement", "all");
    rack.await_paths("NET4.1", &[]);
}

#[test]
fn the_bgpnode_says_why_nothing_reaches_the_router() {
    let rack = Rack::bare(Cluster::shared(), "");
    let cluster = &rack.cluster;
    rack.add_service("web", &["NET4.1", "NET6::1"], json!({}));
    for slice in ["web-ipv4", "web-ipv6"] {
        rack.set_pods(slice, &[(A, Ready)]);
    }
    let _agent = rack.agent(A, "");
    let announced = |words: &[&str]| rack.await_report(A, words)["announced"].take();
    assert_eq!(announced(&["there is no BGPAdvertisement"]), 0);
    rack.await_explanation(A, "web", "this node has no peer");

    let peer = json!({ "myASN": NODE_AS, "peerASN": TOR_AS + 1, "peerAddress": TOR });
    cluster.add("BGPPeer", "tor", peer);
    cluster.add("BGPAdvertisement", "all", json!({ "peers": ["rot"] }));
    rack.await_report(
        A,
        &["BGPAdvertisement all names no BGPPeer", "peer tor is down"],
    );

    cluster.patch(
        "BGPAdvertisement",
        "all",
        json!({ "spec": { "peers": ["tor"] } }),
    );
    cluster.patch("BGPPeer", "tor", json!({ "spec": { "peerASN": TOR_AS } }));
    assert_eq!(announced(&["1/1", "no session carries IPv6"]), 1);
    rack.await_paths("NET4.1", &[A]);
}

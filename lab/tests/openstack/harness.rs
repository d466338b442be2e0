//! The harness itself.

use lab::cloud::{Api, Cloud, Cluster};
use serde_json::json;

#[test]
fn a_cluster_sees_all_pages_and_its_own_objects() {
    let cluster = Cluster::new(Cloud::shared());
    assert!(cluster.list(Api::Neutron, "ports").len() > 2);

    let node = cluster.add_node("a", "server", &["192.0.2.21"]);
    let node = cluster.get(Api::Kubernetes, &format!("api/v1/nodes/{node}"));
    assert_eq!(node["status"]["addresses"][0]["address"], "192.0.2.21");

    cluster.add_service("web", json!({}), json!({ "ports": [{ "port": 80 }] }));
    assert_eq!(
        cluster.service("web")["spec"]["loadBalancerClass"],
        cluster.class
    );
    cluster.delete_service("web");
    assert!(cluster.service("web").is_null());
}

//! What the controller and the agents both read from a Node.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;

/// Those of type InternalIP.
pub fn addresses(node: &Node) -> Vec<IpAddr> {
    let addresses = node.status.iter().flat_map(|it| &it.addresses).flatten();
    let internal = addresses.filter(|address| address.type_ == "InternalIP");
    internal.filter_map(|it| it.address.parse().ok()).collect()
}

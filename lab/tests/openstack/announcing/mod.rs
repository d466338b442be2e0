//! From Octavia's statuses to BIRD's table.

mod health;
mod lease;
mod outages;
mod services;
mod tags;
mod traffic;

use lab::cloud::{Balancer, Cloud, Gateway, Project};
use lab::{Monitor, Route, eventually_eq, ip};
use serde_json::json;

const QUICKLY: &str = "--poll-interval 1s";
const ID_ANNOTATION: &str = "loadbalancer.openstack.org/load-balancer-id";

fn project_and_gateway(cloud: Cloud) -> (Project, Gateway) {
    let project = Project::new(cloud);
    let gateway = Gateway::start(&project.lab, "");
    (project, gateway)
}

/// A Service with a load balancer, as a reconciler leaves them.
fn add_served_service(project: &Project, name: &str) -> Balancer {
    let balancer = project.add_balancer(1, json!({ "name": project.balancer_name(name) }));
    add_service_of(project, name, &balancer);
    balancer
}

fn add_service_of(project: &Project, name: &str, balancer: &Balancer) {
    let spec = json!({ "ports": [{ "port": 80 }] });
    project.add_service(name, json!({ ID_ANNOTATION: balancer.id }), spec);
    let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": balancer.vip }] } } });
    project.patch_service(&format!("{name}/status"), status);
}

/// Waits until the router has a route to each of `addresses`, and no other.
#[track_caller]
fn await_routes(gateway: &Gateway, addresses: &[&str]) -> Vec<Route> {
    let prefixes = Vec::from_iter(addresses.iter().copied().map(host_prefix));
    let prefixes = Vec::from_iter(prefixes.iter().map(String::as_str));
    gateway.router.await_table(&prefixes)
}

fn host_prefix(address: &str) -> String {
    ipnet::IpNet::from(ip(address)).to_string()
}

/// Proves that a route never leaves the router's kernel, however briefly.
struct Steady {
    monitor: Monitor,
    prefix: String,
}

impl Steady {
    fn start(gateway: &Gateway, address: &str) -> Self {
        let (host, prefix) = (gateway.router.host(), host_prefix(address));
        eventually_eq("the route's gateways", || host.gateways(&prefix).len(), 1);
        let monitor = host.monitor();
        Self { monitor, prefix }
    }

    #[track_caller]
    fn check(&mut self) {
        assert_eq!(self.monitor.deletions(&[&self.prefix]), [""; 0]);
    }
}

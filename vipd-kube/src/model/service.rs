//! What the controller and the agents both read from a Service.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;

/// With "true", a Service's route carries the number of the node's ready endpoints.
pub const WEIGHTS_ANNOTATION: &str = "vipd.io/weighted-ecmp";

/// Whether it is a LoadBalancer of `class`, where `None` stands for those that have no class.
pub fn is_served(service: &Service, class: Option<&str>) -> bool {
    service.spec.as_ref().is_some_and(|spec| {
        spec.type_.as_deref() == Some("LoadBalancer")
            && spec.load_balancer_class.as_deref() == class
    })
}

/// The addresses in its status, which is the only record of them.
pub fn addresses(service: &Service) -> impl Iterator<Item = IpAddr> {
    let balancer = service.status.iter().flat_map(|it| &it.load_balancer);
    let ingress = balancer.flat_map(|it| &it.ingress).flatten();
    ingress.filter_map(|it| it.ip.as_ref()?.parse().ok())
}

//! Asks Neutron for the floating IPs, in a loop of its own so that it holds up no withdrawal.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    net::IpAddr,
    time::Duration,
};

use tokio::time;

use super::{Input, Latest, metrics::Metrics, publish, survey::Balancer};
use crate::cloud::{Cloud, neutron::FloatingIp};

/// A load balancer's floating IPs, by VIP.
pub(super) type ByVip = BTreeMap<IpAddr, IpAddr>;
/// By ID, for each load balancer that was known when Neutron was last asked.
pub(super) type ByBalancer = HashMap<String, ByVip>;

pub(super) async fn follow(
    cloud: &Cloud,
    interval: Duration,
    metrics: &Metrics,
    mut balancers: Input<Vec<Balancer>>,
    latest: &Latest<ByBalancer>,
) -> Infallible {
    metrics.neutron.expect();
    loop {
        let _ = time::timeout(interval, balancers.changed()).await;
        let known = balancers.borrow_and_update().clone();
        match cloud.all::<FloatingIp>().list_own(&[]).await {
            Ok(floating_ips) => {
                metrics.neutron.answered();
                if let Some(known) = known {
                    publish(latest, by_balancer(known, &floating_ips));
                }
            }
            Err(error) => metrics.neutron.failed(&error),
        }
    }
}

fn by_balancer(balancers: Vec<Balancer>, floating_ips: &[FloatingIp]) -> ByBalancer {
    let mut by_port: HashMap<_, ByVip> = HashMap::new();
    for floating in floating_ips {
        let pair = floating.fixed_ip_address.zip(floating.floating_ip_address);
        by_port.entry(&floating.port_id).or_default().extend(pair);
    }
    let entry = |Balancer { resource, .. }| {
        let by_vip = by_port.get(&resource.vip_port_id).cloned();
        (resource.id, by_vip.unwrap_or_default())
    };
    balancers.into_iter().map(entry).collect()
}

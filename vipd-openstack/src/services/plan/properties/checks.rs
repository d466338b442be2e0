//! What has to hold in the end, worked out from the wishes and not by the planner.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::json;

use super::{Story, Wish};
use crate::services::{
    identity::Identity,
    plan::{Plan, Ready},
    site::OVN,
};

impl Story {
    pub(super) fn assert_services_have_what_they_ask_for(&self) {
        let world = &self.model.world;
        for (service, wish) in self.services.iter().flatten() {
            let Ok(Plan::Ready(ready)) = self.model.plan(service, &self.nodes, &self.site) else {
                panic!("{} is not ready", service.name_any());
            };
            let identity = Identity::of(service, &self.site);
            let is_used = |tags: &[String]| {
                tags.contains(&identity.name) && tags.contains(&identity.cluster_tag)
            };
            let used = Vec::from_iter(world.balancers.iter().filter(|it| is_used(&it.tags)));
            assert_eq!(Vec::from_iter(used.iter().map(|it| &it.id)), [&ready.id]);
            if used[0].name == identity.name {
                assert_eq!(world.floating_ip_of(used[0]).is_none(), wish.internal);
                assert_eq!(used[0].vip_address == Some(ready.address), wish.internal);
            }
            self.assert_parts(&identity, &ready, wish);
            self.assert_group(&identity, wish);
        }
        assert!(world.pools.iter().all(|pool| pool.listeners.len() == 1));
    }

    fn assert_parts(&self, identity: &Identity, ready: &Ready, wish: &Wish) {
        let (world, is_ovn) = (&self.model.world, self.site.provider == OVN);
        let mut listeners =
            world.listeners_of(world.balancers.iter().find(|it| it.id == ready.id).unwrap());
        listeners.retain(|it| it.tags.contains(&identity.name));
        assert_eq!(listeners.len(), wish.ports.len());
        for &(transport, port) in &wish.ports {
            let (protocol, pool_protocol) = match (transport, wish.proxying) {
                ("TCP", Some("x-forwarded-for")) => ("HTTP", "HTTP"),
                ("TCP", Some(_)) => ("TCP", "PROXY"),
                _ => (transport, transport),
            };
            let listener = listeners
                .iter()
                .find(|it| it.protocol == protocol && it.protocol_port == port)
                .unwrap();
            let is_restricted = listener.allowed_cidrs.iter().any(|it| it.prefix_len() == 8);
            assert_eq!(is_restricted, wish.restricted && !is_ovn);
            let pool = world.pool_of(listener).unwrap();
            assert_eq!(
                (&*pool.protocol, pool.session_persistence.is_some()),
                (pool_protocol, wish.sticky)
            );

            let health_port = (wish.local && !is_ovn).then_some(32000);
            let members = world.members.get(&pool.id).cloned().unwrap_or_default();
            let actual = members
                .iter()
                .map(|it| (it.address, it.protocol_port, it.monitor_port));
            let wanted = self.nodes.iter().map(|it| {
                (
                    Some(it.addresses[0]),
                    wish.node_port_base + port,
                    health_port,
                )
            });
            assert_eq!(BTreeSet::from_iter(actual), wanted.collect());
            let monitor = match transport {
                _ if health_port.is_some() => Some("HTTP"),
                _ if !wish.monitored && !wish.local => None,
                "SCTP" if is_ovn => None,
                "UDP" => Some("UDP-CONNECT"),
                _ => Some(transport),
            };
            assert_eq!(world.monitor_of(pool).map(|it| &*it.r#type), monitor);
            let all = json!([listener, pool, members, world.monitor_of(pool)]).to_string();
            assert!(!all.contains("ERROR") && !all.contains("false"), "{all}");
        }
    }

    fn assert_group(&self, identity: &Identity, wish: &Wish) {
        let (world, is_ovn) = (&self.model.world, self.site.provider == OVN);
        let groups = Vec::from_iter(
            world
                .groups
                .iter()
                .filter(|it| it.name == identity.group_name),
        );
        assert_eq!(groups.len(), 1);
        let from = match (is_ovn, wish.restricted) {
            (false, _) => "192.0.2.0/24",
            (true, true) => "10.0.0.0/8",
            (true, false) => "0.0.0.0/0",
        };
        let ports = wish
            .ports
            .iter()
            .map(|(protocol, port)| (protocol.to_lowercase(), wish.node_port_base + port));
        let ports = ports.chain((wish.local && !is_ovn).then(|| ("tcp".to_owned(), 32000)));
        let wanted = ports.map(|(protocol, port)| json!([protocol, port, from]).to_string());
        let rules = groups[0].security_group_rules.iter();
        let actual = rules
            .map(|it| json!([it.protocol, it.port_range_max, it.remote_ip_prefix]).to_string());
        assert_eq!(BTreeSet::from_iter(actual), wanted.collect());
        let guarded = world
            .ports
            .iter()
            .filter(|it| it.security_groups.contains(&groups[0].id));
        assert!(
            guarded
                .map(|it| &it.device_id)
                .eq(self.nodes.iter().flat_map(|it| &it.server_id))
        );
    }

    pub(super) fn assert_only_the_foreign_is_left(mut self) {
        for port in self
            .model
            .world
            .ports
            .iter_mut()
            .chain(&mut self.foreign.ports)
        {
            port.revision_number = 0;
            port.security_groups.sort();
        }
        assert_eq!(self.model.world, self.foreign);
    }
}

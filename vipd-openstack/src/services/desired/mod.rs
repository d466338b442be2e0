//! From a Service and the Nodes to the load balancer that it should have, or a refusal.

mod settings;
mod support;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service, ServicePort, ServiceSpec};
use kube::ResourceExt;

use super::{
    Refusal,
    annotations::Annotations,
    nodes::{self, Backend, Node},
    site::{self, OVN, Site},
};
use crate::{
    cloud::octavia::Version,
    config::{LoadBalancerConfig, Placement},
};

const HTTP_MONITORS_ON_UDP: Version = Version(16);

#[derive(Debug, Clone)]
pub(super) struct Desired {
    pub(super) provider: String,
    pub(super) ipv6: bool,
    pub(super) internal: bool,
    pub(super) address: Option<IpAddr>,
    pub(super) placement: Placement,
    pub(super) vip_port_id: Option<String>,
    pub(super) flavor_id: Option<String>,
    pub(super) availability_zone: Option<String>,
    pub(super) ports: Vec<Port>,
    pub(super) node_selector: Option<String>,
    pub(super) backends: Vec<Backend>,
    /// Empty if anyone may connect.
    pub(super) source_ranges: BTreeSet<IpNet>,
    /// Fields of every listener.
    pub(super) limits: Vec<(&'static str, i64)>,
    pub(super) method: String,
    pub(super) sticky: bool,
    pub(super) proxy_protocol: Option<&'static str>,
    pub(super) forwarded_for: bool,
    pub(super) tls_container: Option<String>,
    /// Fields of every monitor.
    pub(super) monitor_timing: [(&'static str, u64); 4],
    pub(super) hostname: Option<String>,
    pub(super) warnings: Vec<String>,
}

/// A listener with its pool and monitor.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Port {
    pub(super) index: usize,
    pub(super) number: u16,
    pub(super) protocol: &'static str,
    pub(super) pool_protocol: &'static str,
    pub(super) node_port: Option<u16>,
    pub(super) monitor: Option<&'static str>,
    pub(super) monitor_port: Option<u16>,
}

impl Desired {
    pub(super) fn read(
        service: &Service,
        nodes: &[Node],
        site: &Site,
        provider: &str,
    ) -> Result<Self, Refusal> {
        let (config, spec) = (&site.config, service.spec.clone().unwrap_or_default());
        let mut notes = Annotations::new(service.annotations());
        for of_identity in ["load-balancer-id", "load-balancer-address"] {
            notes.text(of_identity);
        }
        notes.parsed(
            "keep-floatingip",
            "true or false, so the address is kept",
            |text| text.parse::<bool>().ok(),
        );
        let families = spec.ip_families.as_deref().unwrap_or_default();
        if let [first, _] = families {
            notes.warn(format!("of spec.ipFamilies only {first} gets an address"));
        }
        let ipv6 = families.first().is_some_and(|family| family == "IPv6");
        let selector = (notes.text("node-selector")).or_else(|| config.node_selector.clone());
        let method = notes.text("lb-method").or_else(|| config.method.clone());
        let mut desired = Self {
            provider: provider.to_owned(),
            ipv6,
            internal: notes.internal().unwrap_or(false) || config.internal || ipv6,
            address: settings::requested_address(&spec, ipv6)?,
            placement: settings::placement(&mut notes, config)?,
            vip_port_id: notes.text("port-id"),
            flavor_id: notes.text("flavor-id").or_else(|| config.flavor_id.clone()),
            availability_zone: (notes.text("availability-zone"))
                .or_else(|| config.availability_zone.clone()),
            ports: Vec::new(),
            backends: nodes::backends(nodes, selector.as_deref(), ipv6),
            node_selector: selector,
            source_ranges: settings::source_ranges(service, &spec, ipv6)?,
            limits: settings::limits(&mut notes, provider),
            method: (method.as_deref().unwrap_or(site::default_method(provider))).to_uppercase(),
            sticky: spec.session_affinity.as_deref() == Some("ClientIP"),
            proxy_protocol: settings::proxy_protocol(&mut notes),
            forwarded_for: notes.flag("x-forwarded-for").unwrap_or(false),
            tls_container: (notes.text("default-tls-container-ref"))
                .or_else(|| config.default_tls_container_ref.clone()),
            monitor_timing: settings::monitor_timing(&mut notes, config),
            hostname: notes.text("hostname"),
            warnings: Vec::new(),
        };
        desired.add_ports(&spec, site, &mut notes)?;
        if desired.backends.is_empty() {
            notes.warn("no Node can be a member".to_owned());
        }
        desired.warnings = notes.into_warnings();
        desired.check_provider(config)?;
        desired.check_version(site.version)?;
        Ok(desired)
    }

    pub(super) fn is_ovn(&self) -> bool {
        self.provider == OVN
    }

    /// The source ranges, or else the one range that holds every address.
    pub(super) fn clients(&self) -> BTreeSet<IpNet> {
        match (self.source_ranges.is_empty(), self.ipv6) {
            (false, _) => self.source_ranges.clone(),
            (true, false) => [IpNet::V4(Default::default())].into(),
            (true, true) => [IpNet::V6(Default::default())].into(),
        }
    }

    pub(super) fn ingress(&self, ip: IpAddr, config: &LoadBalancerConfig) -> LoadBalancerIngress {
        // Told that the address is a VIP, kube-proxy would skip the load balancer, and its header.
        let is_proxy = self.proxy_protocol.is_some();
        let made_up = (is_proxy && config.enable_ingress_hostname).then(|| {
            let label = ip.to_string().replace(':', "-");
            format!("{label}.{}", config.ingress_hostname_suffix)
        });
        let hostname = self.hostname.clone().or(made_up);
        let mode = if is_proxy { "Proxy" } else { "VIP" };
        LoadBalancerIngress {
            ip: hostname.is_none().then(|| ip.to_string()),
            ip_mode: hostname.is_none().then(|| mode.to_owned()),
            hostname,
            ports: None,
        }
    }

    fn add_ports(
        &mut self,
        spec: &ServiceSpec,
        site: &Site,
        notes: &mut Annotations<'_>,
    ) -> Result<(), Refusal> {
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        let asked = notes.flag("enable-health-monitor");
        if is_local && asked == Some(false) {
            let why = "externalTrafficPolicy Local needs a monitor";
            notes.warn(format!(
                "the annotation enable-health-monitor has no effect: {why}"
            ));
        }
        let is_monitored = is_local || asked.unwrap_or(site.config.create_monitor);
        let health_port = port_number(spec.health_check_node_port).filter(|_| is_local);
        for (index, listed) in spec.ports.iter().flatten().enumerate() {
            let mut port = self.port(index, listed)?;
            let number = port.number;
            let can_ask_kube_proxy = !self.is_ovn()
                && (port.transport() == "TCP" || site.version >= HTTP_MONITORS_ON_UDP);
            port.monitor_port = health_port.filter(|_| can_ask_kube_proxy);
            port.monitor = match port.transport() {
                _ if !is_monitored => None,
                _ if port.monitor_port.is_some() => Some("HTTP"),
                "UDP" => Some("UDP-CONNECT"),
                "SCTP" if self.is_ovn() => {
                    let lack = format!("the ovn provider cannot monitor the SCTP port {number}");
                    if is_local {
                        refuse!("{lack}, as externalTrafficPolicy Local requires");
                    }
                    notes.warn(lack);
                    None
                }
                transport => Some(transport),
            };
            if port.node_port.is_none() {
                notes.warn(format!("port {number} has no nodePort, and so no members"));
            }
            self.ports.push(port);
        }
        Ok(())
    }

    fn port(&self, index: usize, listed: &ServicePort) -> Result<Port, Refusal> {
        let proxy = self.proxy_protocol;
        let (protocol, pool_protocol) = match listed.protocol.as_deref().unwrap_or("TCP") {
            "TCP" if self.tls_container.is_some() => ("TERMINATED_HTTPS", proxy.unwrap_or("HTTP")),
            "TCP" if self.forwarded_for => ("HTTP", "HTTP"),
            "TCP" => ("TCP", proxy.unwrap_or("TCP")),
            "UDP" => ("UDP", "UDP"),
            "SCTP" => ("SCTP", "SCTP"),
            other => refuse!("the protocol {other:?} is unknown"),
        };
        let Some(number) = port_number(Some(listed.port)) else {
            refuse!("{} is not a port", listed.port);
        };
        Ok(Port {
            index,
            number,
            protocol,
            pool_protocol,
            node_port: port_number(listed.node_port),
            monitor: None,
            monitor_port: None,
        })
    }
}

impl Port {
    pub(super) fn transport(&self) -> &'static str {
        transport(self.protocol)
    }
}

/// What a listener's protocol runs over. Two listeners can share a port only if this differs.
pub(super) fn transport(protocol: &str) -> &'static str {
    match protocol {
        "UDP" => "UDP",
        "SCTP" => "SCTP",
        _ => "TCP",
    }
}

fn port_number(number: Option<i32>) -> Option<u16> {
    u16::try_from(number?).ok().filter(|&number| number != 0)
}

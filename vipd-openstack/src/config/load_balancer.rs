//! `[LoadBalancer]` and `[LoadBalancerClass "name"]`, with cloud-provider-openstack's defaults.

use std::{collections::BTreeMap, time::Duration};

use super::{ConfigError, reader::Reader};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadBalancerConfig {
    pub enabled: bool,
    /// In lower case. `None` leaves the choice to discovery.
    pub provider: Option<String>,
    /// In upper case. `None` means one that the provider supports.
    pub method: Option<String>,
    pub create_monitor: bool,
    pub monitor_delay: Duration,
    pub monitor_timeout: Duration,
    pub monitor_max_retries: u32,
    pub monitor_max_retries_down: u32,
    pub manage_security_groups: bool,
    pub internal: bool,
    pub cascade_delete: bool,
    pub max_shared: u32,
    pub enable_ingress_hostname: bool,
    pub ingress_hostname_suffix: String,
    pub container_store: Option<String>,
    pub serial_api_calls: bool,
    pub node_selector: Option<String>,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
    pub default_tls_container_ref: Option<String>,
    pub placement: Placement,
    pub classes: BTreeMap<String, Placement>,
}

/// The networks that a load balancer, its members and its floating IP are on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placement {
    pub network_id: Option<String>,
    pub subnet_id: Option<String>,
    pub member_subnet_id: Option<String>,
    pub floating_network_id: Option<String>,
    pub floating_subnet_id: Option<String>,
    pub floating_subnet: Option<String>,
    pub floating_subnet_tags: Option<String>,
}

pub(super) fn read(reader: &mut Reader<'_>) -> Result<LoadBalancerConfig, ConfigError> {
    reader.enter("LoadBalancer", None);
    reader.ignore("lb-version", "Octavia is asked for its version");
    reader.ignore("use-octavia", "Octavia is always used");
    let mut config = LoadBalancerConfig {
        enabled: reader.flag("enabled", true)?,
        provider: reader
            .text("lb-provider")
            .map(|name| name.to_ascii_lowercase()),
        method: reader
            .text("lb-method")
            .map(|name| name.to_ascii_uppercase()),
        create_monitor: reader.flag("create-monitor", false)?,
        monitor_delay: reader.duration("monitor-delay", 5)?,
        monitor_timeout: reader.duration("monitor-timeout", 3)?,
        monitor_max_retries: reader.number("monitor-max-retries", 1)?,
        monitor_max_retries_down: reader.number("monitor-max-retries-down", 3)?,
        manage_security_groups: reader.flag("manage-security-groups", false)?,
        internal: reader.flag("internal-lb", false)?,
        cascade_delete: reader.flag("cascade-delete", true)?,
        max_shared: reader.number("max-shared-lb", 2)?,
        enable_ingress_hostname: reader.flag("enable-ingress-hostname", false)?,
        ingress_hostname_suffix: reader.text_or("ingress-hostname-suffix", "nip.io"),
        container_store: reader.text("container-store"),
        serial_api_calls: reader.flag("provider-requires-serial-api-calls", false)?,
        node_selector: reader.text("node-selector"),
        flavor_id: reader.text("flavor-id"),
        availability_zone: reader.text("availability-zone"),
        default_tls_container_ref: reader.text("default-tls-container-ref"),
        placement: read_placement(reader),
        classes: BTreeMap::new(),
    };
    for name in reader.subsections("LoadBalancerClass") {
        reader.enter("LoadBalancerClass", Some(name.clone()));
        config.classes.insert(name, read_placement(reader));
    }
    Ok(config)
}

fn read_placement(reader: &mut Reader<'_>) -> Placement {
    Placement {
        network_id: reader.text("network-id"),
        subnet_id: reader.text("subnet-id"),
        member_subnet_id: reader.text("member-subnet-id"),
        floating_network_id: reader.text("floating-network-id"),
        floating_subnet_id: reader.text("floating-subnet-id"),
        floating_subnet: reader.text("floating-subnet"),
        floating_subnet_tags: reader.text("floating-subnet-tags"),
    }
}

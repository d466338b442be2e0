//! Refuses what the provider, or Octavia's version, cannot do.

use super::Desired;
use crate::{
    cloud::octavia::Version,
    config::LoadBalancerConfig,
    services::{Refusal, site::OVN},
};

impl Desired {
    pub(super) fn check_provider(&self, config: &LoadBalancerConfig) -> Result<(), Refusal> {
        let (provider, method) = (self.provider.as_str(), self.method.as_str());
        if self.forwarded_for && self.proxy_protocol.is_some() {
            refuse!("x-forwarded-for and proxy-protocol cannot be used together");
        }
        let methods: &[&str] = match provider {
            OVN => &["SOURCE_IP_PORT", "SOURCE_IP"],
            "amphora" | "amphorav2" | "octavia" => {
                &["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP"]
            }
            _ => &[method],
        };
        if !methods.contains(&method) {
            let methods = methods.join(", ");
            refuse!("the {provider} provider has no lb-method {method:?}, only {methods}");
        }
        let beyond_ovn = [
            (self.forwarded_for, "x-forwarded-for"),
            (self.proxy_protocol.is_some(), "proxy-protocol"),
            (self.tls_container.is_some(), "default-tls-container-ref"),
            (self.flavor_id.is_some(), "flavor-id"),
            (self.availability_zone.is_some(), "availability-zone"),
            (
                !self.source_ranges.is_empty() && !config.manage_security_groups,
                "source ranges without manage-security-groups",
            ),
        ];
        match beyond_ovn
            .iter()
            .find(|(is_used, _)| *is_used && self.is_ovn())
        {
            Some((_, what)) => refuse!("the ovn provider does not support {what}"),
            None => Ok(()),
        }
    }

    pub(super) fn check_version(&self, version: Version) -> Result<(), Refusal> {
        let has_sctp = self.ports.iter().any(|port| port.protocol == "SCTP");
        let has_ranges = !self.source_ranges.is_empty() && !self.is_ovn();
        let needs = [
            (self.flavor_id.is_some(), 6, "flavor-id"),
            (has_ranges, 12, "source ranges"),
            (self.availability_zone.is_some(), 14, "availability-zone"),
            (
                self.proxy_protocol == Some("PROXYV2"),
                22,
                "proxy-protocol v2",
            ),
            (has_sctp, 23, "SCTP"),
        ];
        match needs
            .iter()
            .find(|(is_used, since, _)| *is_used && version.0 < *since)
        {
            Some((_, since, what)) => {
                refuse!("Octavia's API is {version}, and has {what} only from 2.{since}")
            }
            None => Ok(()),
        }
    }
}

//! Neutron's resources.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{or_default, resource};

resource!(
    Network,
    Neutron,
    ["v2.0", "networks"],
    ["network", "networks"]
);
resource!(Subnet, Neutron, ["v2.0", "subnets"], ["subnet", "subnets"]);
resource!(Port, Neutron, ["v2.0", "ports"], ["port", "ports"]);
resource!(
    FloatingIp,
    Neutron,
    ["v2.0", "floatingips"],
    ["floatingip", "floatingips"]
);
resource!(
    SecurityGroup,
    Neutron,
    ["v2.0", "security-groups"],
    ["security_group", "security_groups"]
);
resource!(
    Rule,
    Neutron,
    ["v2.0", "security-group-rules"],
    ["security_group_rule", "security_group_rules"]
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    #[serde(rename = "router:external")]
    pub external: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub subnets: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub network_id: String,
    pub cidr: IpNet,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub project_id: String,
    pub network_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub device_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub device_owner: String,
    #[serde(default, deserialize_with = "or_default")]
    pub mac_address: String,
    #[serde(default, deserialize_with = "or_default")]
    pub fixed_ips: Vec<FixedIp>,
    pub port_security_enabled: Option<bool>,
    #[serde(default, deserialize_with = "or_default")]
    pub security_groups: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub allowed_address_pairs: Vec<AddressPair>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub revision_number: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedIp {
    #[serde(default, deserialize_with = "or_default")]
    pub subnet_id: String,
    pub ip_address: Option<IpAddr>,
}

/// Its address may be a prefix, and is kept as Neutron spells it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressPair {
    pub ip_address: String,
    pub mac_address: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FloatingIp {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub project_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub floating_network_id: String,
    pub floating_ip_address: Option<IpAddr>,
    pub port_id: Option<String>,
    pub fixed_ip_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub project_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub security_group_rules: Vec<Rule>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

/// Of a security group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default, deserialize_with = "or_default")]
    pub security_group_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub direction: String,
    #[serde(default, deserialize_with = "or_default")]
    pub ethertype: String,
    pub protocol: Option<String>,
    pub port_range_min: Option<u16>,
    pub port_range_max: Option<u16>,
    pub remote_ip_prefix: Option<IpNet>,
    pub remote_group_id: Option<String>,
}

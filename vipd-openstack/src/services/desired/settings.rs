//! Settings that take more than a look-up to read.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;

use crate::{
    config::{LoadBalancerConfig, Placement},
    services::{
        Refusal,
        annotations::{Annotations, SOURCE_RANGES},
        site::OVN,
    },
};

/// Each one's annotation, its field in a listener, and its default.
const LIMITS: [(&str, &str, i64); 5] = [
    ("connection-limit", "connection_limit", -1),
    ("timeout-client-data", "timeout_client_data", 50_000),
    ("timeout-member-connect", "timeout_member_connect", 5_000),
    ("timeout-member-data", "timeout_member_data", 50_000),
    ("timeout-tcp-inspect", "timeout_tcp_inspect", 0),
];

pub(super) fn requested_address(spec: &ServiceSpec, ipv6: bool) -> Result<Option<IpAddr>, Refusal> {
    let text = spec.load_balancer_ip.as_deref().unwrap_or_default().trim();
    match text.parse::<IpAddr>() {
        _ if text.is_empty() => Ok(None),
        Ok(address) if address.is_ipv6() == ipv6 => Ok(Some(address)),
        _ => refuse!("loadBalancerIP {text:?} is not an address of the Service's IP family"),
    }
}

pub(super) fn source_ranges(
    service: &Service,
    spec: &ServiceSpec,
    ipv6: bool,
) -> Result<BTreeSet<IpNet>, Refusal> {
    let listed = spec.load_balancer_source_ranges.iter().flatten();
    let mut texts: Vec<_> = listed.map(|text| text.trim()).collect();
    if let Some(list) = service.annotations().get(SOURCE_RANGES)
        && texts.is_empty()
    {
        texts.extend(
            list.split(',')
                .map(str::trim)
                .filter(|text| !text.is_empty()),
        );
    }
    let mut ranges = BTreeSet::new();
    for text in &texts {
        let Ok(range) = text.parse::<IpNet>() else {
            refuse!("the source range {text:?} is not a prefix such as 192.0.2.0/24");
        };
        ranges.extend((range.addr().is_ipv6() == ipv6).then(|| range.trunc()));
    }
    if ranges.is_empty() && !texts.is_empty() {
        refuse!("none of the source ranges is of the Service's IP family");
    }
    if ranges.iter().any(|range| range.prefix_len() == 0) {
        ranges.clear();
    }
    Ok(ranges)
}

pub(super) fn placement(
    notes: &mut Annotations<'_>,
    config: &LoadBalancerConfig,
) -> Result<Placement, Refusal> {
    let class = match notes.text("class") {
        None => &Placement::default(),
        Some(name) => match config.classes.get(&name) {
            Some(class) => class,
            None => refuse!("cloud.conf has no [LoadBalancerClass {name:?}]"),
        },
    };
    let annotated = Placement {
        network_id: notes.text("network-id"),
        subnet_id: notes.text("subnet-id"),
        member_subnet_id: notes.text("member-subnet-id"),
        floating_network_id: notes.text("floating-network-id"),
        floating_subnet_id: notes.text("floating-subnet-id"),
        floating_subnet: notes.text("floating-subnet"),
        floating_subnet_tags: notes.text("floating-subnet-tags"),
    };
    // Keys that narrow each other come from one place: one place's subnet is not on another's network.
    let places = [class, &annotated, &config.placement];
    let first = |is_set: fn(&Placement) -> bool| {
        let place = places.into_iter().find(|place| is_set(place));
        place.cloned().unwrap_or_default()
    };
    let vip = first(|it| it.subnet_id.is_some() || it.network_id.is_some());
    let floating = first(|it| it.floating_network_id.is_some() || it.narrows_floating_subnet());
    let member = [&annotated, class, &config.placement];
    Ok(Placement {
        network_id: vip.network_id,
        subnet_id: vip.subnet_id,
        member_subnet_id: member.iter().find_map(|it| it.member_subnet_id.clone()),
        floating_network_id: places.iter().find_map(|it| it.floating_network_id.clone()),
        ..floating
    })
}

pub(super) fn limits(notes: &mut Annotations<'_>, provider: &str) -> Vec<(&'static str, i64)> {
    let mut limits = Vec::new();
    for (key, field, default) in LIMITS {
        match provider {
            OVN => notes.ignore(key, "the ovn provider is no proxy"),
            _ => limits.push((field, notes.number(key).unwrap_or(default))),
        }
    }
    limits
}

pub(super) fn proxy_protocol(notes: &mut Annotations<'_>) -> Option<&'static str> {
    notes.parsed(
        "proxy-protocol",
        "true, false, v1 or v2",
        |text| match text {
            "true" | "v1" => Some(Some("PROXY")),
            "v2" => Some(Some("PROXYV2")),
            "false" => Some(None),
            _ => None,
        },
    )?
}

pub(super) fn monitor_timing(
    notes: &mut Annotations<'_>,
    config: &LoadBalancerConfig,
) -> [(&'static str, u64); 4] {
    let seconds = |duration: Duration| duration.as_secs().max(1);
    let (up, down) = (config.monitor_max_retries, config.monitor_max_retries_down);
    [
        (
            "health-monitor-delay",
            "delay",
            seconds(config.monitor_delay),
        ),
        (
            "health-monitor-timeout",
            "timeout",
            seconds(config.monitor_timeout),
        ),
        ("health-monitor-max-retries", "max_retries", up.into()),
        (
            "health-monitor-max-retries-down",
            "max_retries_down",
            down.into(),
        ),
    ]
    .map(|(key, field, default)| (field, notes.number(key).unwrap_or(default)))
}

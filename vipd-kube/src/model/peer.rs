//! BGP peers and their BFD profiles.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use kube::core::ObjectMeta;
use vipd_controller::flags::object_name;

use super::{Problem, Selectors, number, text};
use crate::api::{BfdProfileSpec, Password, PeerSpec};

/// That of MetalLB's own speaker.
const DEFAULT_HOLD_TIME: Duration = Duration::from_secs(90);
const DEFAULT_BFD: Bfd = Bfd {
    transmit_interval: Duration::from_millis(300),
    receive_interval: Duration::from_millis(300),
    multiplier: 3,
    is_passive: false,
};
const MAX_PASSWORD_BYTES: usize = 80;

#[derive(Debug, Clone, PartialEq)]
pub struct Peer {
    pub neighbor: Neighbor,
    pub port: u16,
    /// The AS that the router sees: `localASN`, or else `myASN`.
    pub local_as: u32,
    pub remote_as: RemoteAs,
    pub source: Option<IpAddr>,
    /// Whole seconds: zero, or at least three.
    pub hold_time: Duration,
    pub nodes: Selectors,
    pub password: Option<PeerPassword>,
    pub bfd: Option<Bfd>,
    pub is_multihop: bool,
    pub graceful_restart: bool,
    /// Otherwise a numbered session carries only its own family.
    pub is_dual_stack: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Neighbor {
    Address(IpAddr),
    /// An unnumbered session.
    Interface(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemoteAs {
    Number(u32),
    Internal,
    External,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PeerPassword {
    Inline(Password),
    /// The name of a Secret in the peer's namespace, which has it under the key `password`.
    Secret(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bfd {
    pub transmit_interval: Duration,
    pub receive_interval: Duration,
    pub multiplier: u8,
    pub is_passive: bool,
}

impl Peer {
    pub(super) fn validate(
        metadata: &ObjectMeta,
        spec: &PeerSpec,
        profiles: &BTreeMap<String, Bfd>,
        notes: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        if text(&spec.vrf).is_some() {
            return Err(Problem::Vrf);
        }
        let my_as = as_number("myASN", spec.my_asn)?;
        let local_as = spec.local_asn.map(|it| as_number("localASN", it));
        let source = text(&spec.source_address).map(|it| address("sourceAddress", it));
        // A mistake in one profile must not end the sessions of every node.
        let profile = |name: &str| {
            profiles.get(name).copied().unwrap_or_else(|| {
                notes.push(Problem::NoBfdProfile(name.to_owned()));
                DEFAULT_BFD
            })
        };
        let peer = Self {
            neighbor: neighbor(spec)?,
            port: number(
                "peerPort",
                spec.peer_port.filter(|&it| it != 0).unwrap_or(179),
                1..=65_535,
            )?,
            local_as: local_as.unwrap_or(Ok(my_as))?,
            remote_as: remote_as(spec)?,
            source: source.transpose()?,
            hold_time: hold_time(spec)?,
            nodes: Selectors::validate(&spec.node_selectors)?,
            password: password(metadata, spec)?,
            bfd: text(&spec.bfd_profile).map(profile),
            is_multihop: spec.ebgp_multi_hop == Some(true),
            graceful_restart: spec.enable_graceful_restart == Some(true),
            is_dual_stack: spec.dual_stack_address_family == Some(true),
        };
        if let (Neighbor::Address(remote), Some(source)) = (&peer.neighbor, peer.source)
            && remote.is_ipv4() != source.is_ipv4()
        {
            let expected = "of the family of peerAddress";
            return Err(Problem::malformed(
                "sourceAddress",
                &source.to_string(),
                expected,
            ));
        }
        let keepalive = duration("keepaliveTime", &spec.keepalive_time)?.unwrap_or_default();
        let has_own_keepalive =
            !keepalive.is_zero() && keepalive.as_secs() != peer.hold_time.as_secs() / 3;
        notes.extend(without_effect([
            (
                has_own_keepalive,
                "keepaliveTime",
                "keepalives are sent at a third of the hold time",
            ),
            (
                text(&spec.connect_time).is_some(),
                "connectTime",
                "vipd has its own pauses between attempts",
            ),
            (
                text(&spec.router_id).is_some(),
                "routerID",
                "each node has the router ID of its vipd",
            ),
        ]));
        Ok(peer)
    }
}

impl Bfd {
    pub(super) fn validate(
        spec: &BfdProfileSpec,
        notes: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        let interval = |field, value: Option<i64>, default| {
            let read = |it| number(field, it, 10..=60_000).map(Duration::from_millis);
            value.map_or(Ok(default), read)
        };
        let receive = interval(
            "receiveInterval",
            spec.receive_interval,
            DEFAULT_BFD.receive_interval,
        )?;
        let transmit = interval(
            "transmitInterval",
            spec.transmit_interval,
            DEFAULT_BFD.transmit_interval,
        )?;
        notes.extend(without_effect([
            (
                spec.echo_mode == Some(true),
                "echoMode",
                "vipd sends no echo packets",
            ),
            (
                spec.minimum_ttl.is_some(),
                "minimumTtl",
                "vipd has no such limit for multihop sessions",
            ),
        ]));
        Ok(Self {
            transmit_interval: transmit,
            receive_interval: receive,
            is_passive: spec.passive_mode == Some(true),
            multiplier: number(
                "detectMultiplier",
                spec.detect_multiplier
                    .unwrap_or(DEFAULT_BFD.multiplier.into()),
                2..=255,
            )?,
        })
    }
}

/// Takes whether each field is set, its name, and what happens instead.
fn without_effect<const N: usize>(
    fields: [(bool, &'static str, &'static str); N],
) -> impl Iterator<Item = Problem> {
    let set = fields.into_iter().filter(|(is_set, ..)| *is_set);
    set.map(|(_, field, instead)| Problem::NoEffect { field, instead })
}

fn neighbor(spec: &PeerSpec) -> Result<Neighbor, Problem> {
    match (text(&spec.peer_address), text(&spec.interface)) {
        (Some(text), None) => address("peerAddress", text).map(Neighbor::Address),
        (None, Some(name)) if name.len() < 16 && !name.contains(['/', ' ']) => {
            Ok(Neighbor::Interface(name.to_owned()))
        }
        (None, Some(name)) => Err(Problem::malformed("interface", name, "an interface's name")),
        (Some(_), Some(_)) => Err(Problem::Both("peerAddress", "interface")),
        (None, None) => Err(Problem::Neither("peerAddress", "interface")),
    }
}

fn remote_as(spec: &PeerSpec) -> Result<RemoteAs, Problem> {
    match (spec.peer_asn.filter(|&it| it != 0), text(&spec.dynamic_asn)) {
        (Some(asn), None) => as_number("peerASN", asn).map(RemoteAs::Number),
        (None, Some("internal")) => Ok(RemoteAs::Internal),
        (None, Some("external")) => Ok(RemoteAs::External),
        (None, Some(other)) => Err(Problem::malformed(
            "dynamicASN",
            other,
            "internal or external",
        )),
        (Some(_), Some(_)) => Err(Problem::Both("peerASN", "dynamicASN")),
        (None, None) => Err(Problem::Neither("peerASN", "dynamicASN")),
    }
}

fn hold_time(spec: &PeerSpec) -> Result<Duration, Problem> {
    let time = duration("holdTime", &spec.hold_time)?.unwrap_or(DEFAULT_HOLD_TIME);
    // RFC 4271 §4.2: a hold time is zero or at least three seconds.
    if time.is_zero() || (3..=65_535).contains(&time.as_secs()) {
        return Ok(Duration::from_secs(time.as_secs()));
    }
    let given = text(&spec.hold_time).unwrap_or_default();
    Err(Problem::malformed(
        "holdTime",
        given,
        "0s, or from 3s to 65535s",
    ))
}

fn password(metadata: &ObjectMeta, spec: &PeerSpec) -> Result<Option<PeerPassword>, Problem> {
    let inline = spec.password.as_ref().filter(|it| !it.0.is_empty());
    let reference = spec.password_secret.as_ref();
    match (inline, reference.and_then(|it| text(&it.name))) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(Problem::Both("password", "passwordSecret")),
        (Some(password), None) if password.0.len() > MAX_PASSWORD_BYTES => {
            Err(Problem::LongPassword)
        }
        (Some(password), None) => Ok(Some(PeerPassword::Inline(password.clone()))),
        (None, Some(name)) => {
            if let Some(other) = reference.and_then(|it| text(&it.namespace))
                && Some(other) != metadata.namespace.as_deref()
            {
                return Err(Problem::malformed(
                    "passwordSecret.namespace",
                    other,
                    "the peer's own",
                ));
            }
            let malformed = |_| Problem::malformed("passwordSecret.name", name, "a Secret's name");
            Ok(Some(PeerPassword::Secret(
                object_name(name).map_err(malformed)?,
            )))
        }
    }
}

fn as_number(field: &'static str, value: i64) -> Result<u32, Problem> {
    number(field, value, 1..=u32::MAX.into())
}

fn address(field: &'static str, text: &str) -> Result<IpAddr, Problem> {
    let address = text.parse().ok().map(|it: IpAddr| it.to_canonical());
    let unicast = address.filter(|it| !it.is_unspecified() && !it.is_multicast());
    unicast.ok_or_else(|| Problem::malformed(field, text, "a unicast IP address"))
}

fn duration(field: &'static str, value: &Option<String>) -> Result<Option<Duration>, Problem> {
    let parse = |text| {
        let duration = humantime::parse_duration(text);
        duration.map_err(|_| Problem::malformed(field, text, "a duration such as 1m30s"))
    };
    text(value).map(parse).transpose()
}

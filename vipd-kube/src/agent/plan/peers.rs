//! The node's sessions: those that the agent asks vipd for, and those of vipd's own that it uses.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Duration,
};

use vipd_proto::v1;

use crate::{
    agent::facts::Key,
    api::Password,
    model::{Family, Labels, Neighbor, Peer, PeerPassword, RemoteAs},
};

/// It is short, because a node that has crashed keeps its traffic for this long.
const RESTART_TIME: Duration = Duration::from_secs(30);

/// A peer that vipd has from its file or from another client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::agent) struct ForeignPeer {
    pub name: String,
    /// Empty while it is not known. A link-local one may end with `%` and its interface.
    pub address: String,
    pub port: u32,
}

#[derive(Default, PartialEq)]
pub(super) struct Sessions {
    pub specs: Vec<v1::PeerSpec>,
    /// From each name that an advertisement may use to vipd's name for that peer.
    pub names: BTreeMap<String, String>,
    pub problems: Vec<String>,
}

pub(super) struct Sources<'a> {
    pub node_labels: &'a Labels,
    pub foreign: &'a [ForeignPeer],
    pub passwords: &'a HashMap<Key, Password>,
    /// By vipd's name for the peer.
    pub refused: &'a BTreeMap<String, String>,
    /// The sessions as they were last planned.
    pub earlier: &'a [v1::PeerSpec],
}

impl Sessions {
    pub(super) fn plan(peers: &BTreeMap<String, Peer>, sources: &Sources<'_>) -> Self {
        let mut sessions = Self::default();
        let own_name = |peer: &ForeignPeer| (peer.name.clone(), peer.name.clone());
        sessions.names.extend(sources.foreign.iter().map(own_name));
        for (name, peer) in peers {
            let is_name_taken = sessions.names.remove(name).is_some();
            if !peer.nodes.selects(sources.node_labels) {
                continue;
            }
            if let Some(twin) = sources.foreign.iter().find(|it| it.is(peer)) {
                sessions.names.insert(name.clone(), twin.name.clone());
                continue;
            }
            let id = match is_name_taken {
                true => format!("bgppeer/{name}"),
                false => name.clone(),
            };
            let password = match &peer.password {
                None => Ok(None),
                Some(PeerPassword::Inline(password)) => Ok(Some(password)),
                Some(PeerPassword::Secret(secret)) => (sources.passwords.get(&**secret).map(Some))
                    .ok_or_else(|| format!("there is no Secret {secret} with a password")),
            };
            let wanted = password.map(|password| spec(id.clone(), peer, password));
            let earlier = sources.earlier.iter().find(|it| it.name == id);
            let spec = match (sources.refused.get(&id).cloned(), wanted, earlier) {
                (None, Ok(spec), _) => spec,
                (None, Err(why), Some(earlier)) => {
                    (sessions.problems).push(format!("BGPPeer {name} stays as it was: {why}"));
                    earlier.clone()
                }
                (Some(why), ..) | (_, Err(why), _) => {
                    (sessions.problems).push(format!("BGPPeer {name} has no session: {why}"));
                    continue;
                }
            };
            sessions.specs.push(spec);
            sessions.names.insert(name.clone(), id);
        }
        sessions
    }
}

impl ForeignPeer {
    /// A router keeps one session with each node, so a second one would only fight the first.
    fn is(&self, peer: &Peer) -> bool {
        let (address, interface) = self
            .address
            .split_once('%')
            .unwrap_or((&self.address, &self.name));
        match &peer.neighbor {
            Neighbor::Address(wanted) => {
                address.parse::<IpAddr>() == Ok(*wanted) && self.port == u32::from(peer.port)
            }
            Neighbor::Interface(wanted) => interface == wanted,
        }
    }
}

fn spec(name: String, peer: &Peer, password: Option<&Password>) -> v1::PeerSpec {
    let time = |duration: Duration| duration.try_into().ok();
    let mut spec = v1::PeerSpec {
        name,
        asn: match peer.remote_as {
            RemoteAs::Number(asn) => asn.to_string(),
            RemoteAs::Internal => "internal".to_owned(),
            RemoteAs::External => "external".to_owned(),
        },
        local_asn: Some(peer.local_as),
        port: Some(peer.port.into()),
        source: peer.source.map(|it| it.to_string()).unwrap_or_default(),
        hold_time: time(peer.hold_time),
        password: password.map(|it| it.0.clone().into()).unwrap_or_default(),
        multihop: peer.is_multihop.then_some(u8::MAX.into()),
        bfd: peer.bfd.map(|bfd| v1::BfdSpec {
            transmit_interval: time(bfd.transmit_interval),
            receive_interval: time(bfd.receive_interval),
            passive: bfd.is_passive,
            multiplier: Some(bfd.multiplier.into()),
            ..Default::default()
        }),
        graceful_restart: time(RESTART_TIME).filter(|_| peer.graceful_restart),
        ..Default::default()
    };
    match &peer.neighbor {
        Neighbor::Interface(interface) => spec.interface.clone_from(interface),
        Neighbor::Address(address) => {
            spec.address = address.to_string();
            if !peer.is_dual_stack {
                spec.families = vec![Family::of(*address).name().to_ascii_lowercase()];
            }
        }
    }
    spec
}

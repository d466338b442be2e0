//! The decisions as vipd's messages.

use std::{collections::BTreeSet, mem};

use ipnet::IpNet;
use vipd_proto::v1;

use super::{Planner, Standing, Verdict, attributes};
use crate::agent::facts::Key;

/// vipd takes 1,024 bytes in a note, and 16 VIPs.
const MAX_NOTE_CHARACTERS: usize = 250;
const MAX_VIPS_OF_NOTE: usize = 16;

impl Planner {
    /// Whether the changes are of a kind that `Amend` cannot carry.
    pub(in crate::agent) fn needs_whole(&self) -> bool {
        self.needs_whole
    }

    /// All that vipd should have. The caller fills in the owner and the lease's time.
    pub(in crate::agent) fn take_whole(&mut self) -> v1::ApplyRequest {
        self.needs_whole = false;
        self.changed_prefixes.clear();
        self.changed_notes.clear();
        let members = &self.setup.members;
        v1::ApplyRequest {
            vips: self.prefixes().filter_map(|it| self.vip(it)).collect(),
            peers: self.setup.sessions.specs.clone(),
            handoff: (!members.is_empty()).then(|| v1::HandoffSpec {
                members: members.iter().map(ToString::to_string).collect(),
                ..Default::default()
            }),
            notes: self.services.keys().map(|key| self.note(key)).collect(),
            ..Default::default()
        }
    }

    /// What has changed since the last whole or part, if anything has.
    pub(in crate::agent) fn take_part(&mut self) -> Option<v1::AmendRequest> {
        let mut part = v1::AmendRequest::default();
        for prefix in mem::take(&mut self.changed_prefixes) {
            // What was refused may be in order now that it has changed.
            if self.refused.vips.remove(&name(prefix)).is_some() {
                let holders = self.holders_of(prefix.addr()).map(|(key, ..)| key.clone());
                self.changed_notes.extend(Vec::from_iter(holders));
            }
            match self.vip(prefix) {
                Some(vip) => part.vips.push(vip),
                None => part.remove_vips.push(name(prefix)),
            }
        }
        let subjects = mem::take(&mut self.changed_notes);
        part.notes.extend(subjects.iter().map(|key| self.note(key)));
        (part != v1::AmendRequest::default()).then_some(part)
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        let mut last = None;
        let addresses = self.holders.iter().map(|pair| pair.0);
        let addresses = addresses.filter(move |&it| last.replace(it) != Some(it));
        addresses
            .map(IpNet::from)
            .chain(self.aggregates.keys().copied())
    }

    fn vip(&self, prefix: IpNet) -> Option<v1::VipSpec> {
        let name = name(prefix);
        if self.refused.vips.contains_key(&name) {
            return None;
        }
        let (standing, reason, advertised, weight, ports);
        if let Some(counts) = self.aggregates.get(&prefix) {
            standing = counts.keys().next()?.0;
            reason = "it is the aggregate of Services' addresses".to_owned();
            advertised = BTreeSet::from_iter(counts.keys().map(|key| key.1));
            // Its addresses that Services hold have VIPs of their own, with their own ports.
            (weight, ports) = (None, BTreeSet::new());
        } else {
            let holders = self.holders_of(prefix.addr()).filter(|_| is_host(prefix));
            let (key, _, best) = holders
                .clone()
                .min_by_key(|(.., it)| it.verdict.standing())?;
            standing = best.verdict.standing();
            reason = format!("Service {key} {}", best.verdict);
            let own = holders.clone().flat_map(|(.., decision)| {
                let is_own =
                    move |&at: &usize| self.setup.prefix(at, prefix.addr(), decision) == prefix;
                decision.advertised.iter().copied().filter(is_own)
            });
            advertised = own.collect();
            weight = holders.clone().filter_map(|(.., it)| it.weight).max();
            ports = holders.flat_map(|(_, service, _)| &service.ports).collect();
        }
        let health = match standing {
            Standing::Announced => v1::Health::Up,
            Standing::LessPreferred => v1::Health::Degraded,
            Standing::Waiting => v1::Health::Pending,
            Standing::Withdrawn => v1::Health::Down,
        };
        let selecting = advertised.iter().map(|&at| &self.setup.advertised[at]);
        Some(v1::VipSpec {
            addresses: vec![name.clone()],
            name,
            attributes: Some(attributes::merge(selecting, weight)),
            ports: self.daemon.manages_host.then(|| v1::OpenPorts {
                ports: ports.into_iter().cloned().collect(),
            }),
            verdict: Some(v1::OwnerVerdict {
                health: health.into(),
                reason,
            }),
            unannounced: advertised.is_empty(),
            ..Default::default()
        })
    }

    /// That of a Service that is gone has no text, which removes it.
    fn note(&self, key: &Key) -> v1::Note {
        let mut note = v1::Note {
            subject: key.to_string(),
            ..Default::default()
        };
        let Some(entry) = self.services.get(key) else {
            return note;
        };
        let mut parts = Vec::new();
        for address in entry.addresses.iter().take(MAX_VIPS_OF_NOTE) {
            let name = address.ip.to_string();
            parts.push(
                match (address.decision.verdict, self.refused.vips.get(&name)) {
                    (Verdict::Foreign, _) => format!("{name}, which is in no pool"),
                    (_, Some(why)) => format!("{name}, which vipd refuses: {why}"),
                    _ => name.clone(),
                },
            );
            note.vips.push(name);
        }
        let text = match parts.is_empty() {
            true => "the Service has no address yet; `kubectl describe` says why".to_owned(),
            false => format!("the Service has the address {}", parts.join(" and ")),
        };
        note.text = text.chars().take(MAX_NOTE_CHARACTERS).collect();
        note
    }
}

fn is_host(prefix: IpNet) -> bool {
    prefix.prefix_len() == prefix.max_prefix_len()
}

pub(super) fn name(prefix: IpNet) -> String {
    match is_host(prefix) {
        true => prefix.addr().to_string(),
        false => prefix.to_string(),
    }
}

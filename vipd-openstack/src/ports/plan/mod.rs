//! Decides the one next write for a port, from what is there to see and what vipd has recorded.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{
    ledger::{Claim, Claims},
    options::{parse_prefix, spell},
};
use crate::cloud::neutron::{AddressPair, Port};

#[derive(Debug, Clone, Copy)]
pub(super) struct Situation<'a> {
    pub(super) wanted: &'a BTreeSet<IpNet>,
    pub(super) recorded: &'a Claims,
    /// Read after `owner`.
    pub(super) port: &'a Port,
    pub(super) owner: Owner<'a>,
}

/// Who decides on a port's pairs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Owner<'a> {
    /// Whoever writes to Neutron. So it is under CAPO, and with an unmanaged ORC Port.
    Anyone,
    /// A managed ORC Port, whose spec replaces them.
    Orc(&'a Spec),
    /// The port is being adopted, or its owner cannot be told.
    Unsettled,
}

/// Of a managed ORC Port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Spec {
    pub(super) pairs: Vec<AddressPair>,
    pub(super) disables_port_security: bool,
    /// Whether ORC has yet to bring Neutron in line with it.
    pub(super) is_due: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// What the record should say, as long as no write is made.
    pub(super) claims: Claims,
    pub(super) step: Step,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Rest(State),
    Write(Write),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// Port security is off: everything passes, and Neutron takes no pairs.
    Unfiltered,
    /// For ORC to apply its spec.
    Waiting,
    /// A change is put off until the owner is settled.
    Held,
}

/// It has to fail if its place has changed since it was read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Write {
    /// To be recorded first, so that a crash leaves no pair that vipd does not know for its own.
    pub(super) claims: Claims,
    pub(super) place: Place,
    /// The whole new list.
    pub(super) pairs: Vec<AddressPair>,
    pub(super) added: Vec<IpNet>,
    pub(super) removed: Vec<IpNet>,
    /// Others' pairs that only Neutron had, and that ORC would remove on seeing a new spec.
    pub(super) carried: Vec<AddressPair>,
    /// Whether the added VIPs were there before, and someone has removed them.
    pub(super) is_repair: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Neutron,
    Spec,
}

impl Situation<'_> {
    pub(super) fn plan(&self) -> Plan {
        let is_unfiltered = self.port.port_security_enabled == Some(false)
            || matches!(self.owner, Owner::Orc(spec) if spec.disables_port_security);
        let vips = self.wanted.iter().chain(self.recorded.keys());
        let claims: Claims = vips
            .filter_map(|&vip| Some((vip, self.claim(vip)?)))
            .filter(|&(vip, _)| !is_unfiltered || self.has_own(self.live(), vip))
            .collect();
        let step = match is_unfiltered {
            true => Step::Rest(State::Unfiltered),
            false => self.step(&claims),
        };
        Plan { claims, step }
    }

    fn claim(&self, vip: IpNet) -> Option<Claim> {
        let recorded = self.recorded.get(&vip).copied();
        let is_ours = recorded.is_some_and(Claim::is_ours);
        let is_live = self.has_own(self.live(), vip);
        let is_specified = self.has_own(self.specified(), vip);
        if !self.wanted.contains(&vip) {
            let may_come_back = match self.owner {
                Owner::Anyone => false,
                Owner::Orc(spec) => spec.is_due,
                Owner::Unsettled => true,
            };
            return recorded.filter(|_| is_ours && (is_live || is_specified || may_come_back));
        }
        match (is_ours, is_live) {
            (true, true) => Some(Claim::Added),
            (true, false) if is_specified => recorded,
            _ if self.admits(self.live(), vip) => Some(Claim::Found),
            _ => recorded,
        }
    }

    fn step(&self, claims: &Claims) -> Step {
        // Traffic is being lost, so this waits for nobody, and shares the fate of no other change.
        let mut lost = self.missing(self.live());
        lost.retain(|vip| claims.get(vip).is_some_and(|it| *it != Claim::Adding));
        if !lost.is_empty() {
            return Step::Write(Write {
                is_repair: true,
                ..self.write(claims, Place::Neutron, lost, Vec::new())
            });
        }
        let change = |place| {
            let pairs = self.pairs_in(place);
            let (added, removed) = (self.missing(pairs), self.surplus(claims, pairs));
            (!added.is_empty() || !removed.is_empty())
                .then(|| self.write(claims, place, added, removed))
        };
        if let Owner::Orc(spec) = self.owner
            && let Some(write) = change(Place::Spec)
        {
            return Step::Write(self.carrying_strays(spec, write));
        }
        match (change(Place::Neutron), self.owner) {
            (None, _) => Step::Rest(State::Ready),
            (Some(_), Owner::Unsettled) => Step::Rest(State::Held),
            (Some(_), Owner::Orc(spec)) if spec.is_due => Step::Rest(State::Waiting),
            (Some(write), _) => Step::Write(write),
        }
    }

    fn write(
        &self,
        claims: &Claims,
        place: Place,
        added: Vec<IpNet>,
        removed: Vec<IpNet>,
    ) -> Write {
        let mut claims = claims.clone();
        // A VIP that the other place has, or may have, stays whose it was.
        let is_new = |vip: &&IpNet| {
            !matches!(self.owner, Owner::Unsettled)
                && !self.admits(self.live(), **vip)
                && !self.admits(self.specified(), **vip)
        };
        for &vip in added.iter().filter(is_new) {
            let claim = claims.entry(vip).or_insert(Claim::Adding);
            if *claim == Claim::Found {
                *claim = Claim::Added;
            }
        }
        let mut pairs = self.pairs_in(place).to_vec();
        pairs.retain(|pair| !removed.iter().any(|&vip| self.is_own(pair, vip)));
        pairs.extend(added.iter().map(|&vip| AddressPair {
            ip_address: spell(vip),
            mac_address: None,
        }));
        Write {
            claims,
            place,
            pairs,
            added,
            removed,
            carried: Vec::new(),
            is_repair: false,
        }
    }

    fn carrying_strays(&self, spec: &Spec, mut write: Write) -> Write {
        // Then Neutron may still have what the spec's author has just removed.
        if spec.is_due {
            return write;
        }
        let surplus = self.surplus(&write.claims, self.live());
        let is_stray = |live: &&AddressPair| {
            !surplus.iter().any(|&vip| self.is_own(live, vip))
                && !write.pairs.iter().any(|pair| {
                    pair.ip_address == live.ip_address
                        && self.mac(pair).eq_ignore_ascii_case(self.mac(live))
                })
        };
        write.carried = self.live().iter().filter(is_stray).cloned().collect();
        write.pairs.extend_from_slice(&write.carried);
        write
    }

    fn missing(&self, pairs: &[AddressPair]) -> Vec<IpNet> {
        let wanted = self.wanted.iter().copied();
        wanted.filter(|&vip| !self.admits(pairs, vip)).collect()
    }

    /// Only vipd's own VIPs have a claim when they are not wanted.
    fn surplus(&self, claims: &Claims, pairs: &[AddressPair]) -> Vec<IpNet> {
        let unwanted = claims.keys().filter(|vip| !self.wanted.contains(vip));
        (unwanted.copied().filter(|&vip| self.has_own(pairs, vip))).collect()
    }

    /// Whether anyone's pair names this VIP, in any spelling, for the port's own MAC address.
    fn admits(&self, pairs: &[AddressPair], vip: IpNet) -> bool {
        let mut pairs = pairs.iter().filter(|pair| self.has_port_mac(pair));
        pairs.any(|pair| parse_prefix(&pair.ip_address) == Some(vip))
    }

    fn has_own(&self, pairs: &[AddressPair], vip: IpNet) -> bool {
        pairs.iter().any(|pair| self.is_own(pair, vip))
    }

    /// Whether it is the very pair that vipd writes. To Neutron another spelling is another pair.
    fn is_own(&self, pair: &AddressPair, vip: IpNet) -> bool {
        self.has_port_mac(pair) && pair.ip_address == spell(vip)
    }

    fn has_port_mac(&self, pair: &AddressPair) -> bool {
        self.mac(pair).eq_ignore_ascii_case(&self.port.mac_address)
    }

    fn mac<'a>(&'a self, pair: &'a AddressPair) -> &'a str {
        (pair.mac_address.as_deref()).unwrap_or(&self.port.mac_address)
    }

    fn pairs_in(&self, place: Place) -> &[AddressPair] {
        match place {
            Place::Neutron => self.live(),
            Place::Spec => self.specified(),
        }
    }

    fn live(&self) -> &[AddressPair] {
        &self.port.allowed_address_pairs
    }

    fn specified(&self) -> &[AddressPair] {
        match self.owner {
            Owner::Orc(spec) => &spec.pairs,
            Owner::Anyone | Owner::Unsettled => &[],
        }
    }
}

impl Write {
    /// Such as "add 192.0.2.1, remove 192.0.2.2".
    pub(super) fn summary(&self) -> String {
        let spelled = |vips: &[IpNet]| Vec::from_iter(vips.iter().copied().map(spell));
        let carried = self.carried.iter().map(|pair| pair.ip_address.clone());
        let verb = if self.is_repair { "restore" } else { "add" };
        let parts = [
            (verb, spelled(&self.added)),
            ("remove", spelled(&self.removed)),
            ("copy from Neutron", carried.collect()),
        ];
        let parts = parts.iter().filter(|(_, list)| !list.is_empty());
        Vec::from_iter(parts.map(|(verb, list)| format!("{verb} {}", list.join(" ")))).join(", ")
    }
}

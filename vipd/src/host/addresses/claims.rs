//! Which VIPs want which prefixes.

use std::{collections::HashMap, sync::Arc};

use ipnet::IpNet;

use crate::host::HostVip;

/// Two VIPs may claim a prefix while a reload moves it from one to the other.
#[derive(Default)]
pub(super) struct Claims {
    by_prefix: HashMap<IpNet, Vec<Arc<HostVip>>>,
    ipv4: usize,
}

impl Claims {
    pub(super) fn add(&mut self, vip: &Arc<HostVip>) {
        for &prefix in vip.addresses.iter() {
            let claims = self.by_prefix.entry(prefix).or_default();
            claims.reserve_exact(1);
            claims.push(Arc::clone(vip));
            self.ipv4 += usize::from(prefix.addr().is_ipv4());
        }
    }

    pub(super) fn remove(&mut self, vip: &Arc<HostVip>) {
        for prefix in vip.addresses.iter() {
            if let Some(claims) = self.by_prefix.get_mut(prefix) {
                claims.retain(|claim| !Arc::ptr_eq(claim, vip));
                if claims.is_empty() {
                    self.by_prefix.remove(prefix);
                }
            }
            self.ipv4 -= usize::from(prefix.addr().is_ipv4());
        }
    }

    pub(super) fn strongest(&self, prefix: IpNet) -> Option<&HostVip> {
        let claims = self.by_prefix.get(&prefix)?.iter();
        claims.map(Arc::as_ref).max_by_key(|vip| vip.presence)
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.by_prefix.keys().copied()
    }

    pub(super) fn balanced_prefixes(&self) -> impl Iterator<Item = IpNet> {
        let is_balanced = |vip: &Arc<HostVip>| !vip.ports.is_empty();
        (self.by_prefix.iter())
            .filter(move |(_, claims)| claims.iter().any(is_balanced))
            .map(|(&prefix, _)| prefix)
    }

    pub(super) fn has_ipv4(&self) -> bool {
        self.ipv4 > 0
    }

    pub(super) fn ipv6(&self) -> usize {
        self.by_prefix.len().saturating_sub(self.ipv4)
    }
}

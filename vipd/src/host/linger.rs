//! Counts the connections that a lingering VIP is waiting for.

use std::{io, net::IpAddr};

use super::{
    HostVip, Protocol, balance,
    kernel::{
        View,
        flows::{self, Flow, Phase},
    },
};

pub(super) struct Connections {
    sockets: Vec<IpAddr>,
    translated: Vec<Flow>,
}

impl Connections {
    pub(super) fn read() -> io::Result<Self> {
        let is_open = |flow: &Flow| flow.phase == Phase::Open && flow.protocol != Protocol::Udp;
        Ok(Self {
            sockets: flows::sockets()?,
            translated: flows::translated(is_open)?,
        })
    }

    /// Without hand-off the node's own clients go on being balanced. Those sent to other nodes are
    /// left out, since they would never be done, and they outlive the address anyway.
    pub(super) fn open(&self, vip: &HostVip, view: &View, has_handoff: bool) -> u64 {
        let is_vip = |ip: &IpAddr| vip.addresses.iter().any(|net| net.contains(ip));
        let is_local = |ip: IpAddr| !view.copies(ip).is_empty();
        let translated = self.translated.iter().filter(|flow| {
            let has_socket = is_vip(&flow.backend.ip());
            let is_independent = is_local(flow.client) && !is_local(flow.backend.ip());
            is_vip(&flow.destination.ip()) && !has_socket && (has_handoff || !is_independent)
        });
        (self.sockets.iter().filter(|ip| is_vip(ip)).count() + translated.count()) as u64
    }

    /// Whether taking the VIP's rules away would cut a connection.
    pub(super) fn are_balanced_by(&self, vip: &HostVip) -> bool {
        (self.translated.iter()).any(|flow| balance::port_of(flow, vip).is_some())
    }
}

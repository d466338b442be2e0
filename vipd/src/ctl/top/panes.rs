//! The tables of `top`, as lines of text.

use vipd_proto::v1::{self, BfdState, Health, PeerState, ProbeState, RouteState};

use super::feed::Model;
use crate::ctl::{backends, events, peers, table::Table, vips, words};

pub(super) struct Pane {
    pub title: &'static str,
    pub header: String,
    pub rows: Vec<(Tone, String)>,
}

/// Rows are sorted by this, so that trouble is in view however many there are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Bad,
    Doubtful,
    Plain,
}

pub(super) fn all(model: &Model) -> Vec<Pane> {
    let mut panes = vec![peer_pane(model), vip_pane(model), probe_pane(model)];
    // Most nodes balance nothing.
    panes.extend(Some(backend_pane(model)).filter(|pane| !pane.rows.is_empty()));
    for pane in &mut panes {
        pane.rows.sort_by_key(|(tone, _)| *tone);
    }
    panes.push(event_pane(model));
    panes
}

fn peer_pane(model: &Model) -> Pane {
    let rows = model.peers.iter().map(|peer| {
        let is_bfd_up = peer.bfd.is_none_or(|bfd| bfd.state() == BfdState::Up);
        let tone = match peer.state() {
            PeerState::Established if is_bfd_up && peer.withheld == 0 => Tone::Plain,
            PeerState::Established => Tone::Doubtful,
            _ if !peer.enabled => Tone::Doubtful,
            _ => Tone::Bad,
        };
        let [name, _address, asn, state, since, bfd, out, received] = peers::row(peer);
        let why = peers::trouble(peer).map(|(_, why)| why).unwrap_or_default();
        (tone, [name, asn, state, since, bfd, out, received, why])
    });
    let header = ["PEER", "AS", "STATE", "FOR", "BFD", "OUT", "IN", "WHY"];
    pane("Peers", header, rows)
}

fn vip_pane(model: &Model) -> Pane {
    let rows = model.vips.iter().map(|vip| {
        let tone = match (vip.health(), vip.route()) {
            (Health::Down, _) => Tone::Bad,
            (Health::Up, RouteState::Announced) => Tone::Plain,
            _ => Tone::Doubtful,
        };
        (tone, vips::row(vip))
    });
    pane("VIPs", vips::HEADER, rows)
}

fn probe_pane(model: &Model) -> Pane {
    let row = |vip: &v1::Vip, probe: &v1::Probe| {
        let tone = match probe.state() {
            ProbeState::Passing => Tone::Plain,
            ProbeState::Failing if !probe.only_degrades => Tone::Bad,
            _ => Tone::Doubtful,
        };
        let [name, state, since, _failure, error] = vips::probe_row(probe);
        (tone, [vip.name.clone(), name, state, since, error])
    };
    let rows = (model.vips.iter()).flat_map(|vip| vip.probes.iter().map(move |p| row(vip, p)));
    pane(
        "Probes",
        ["VIP", "PROBE", "STATE", "FOR", "LAST ERROR"],
        rows,
    )
}

fn backend_pane(model: &Model) -> Pane {
    let rows = backends::all(&model.vips).map(|placed @ (_, _, backend)| {
        let tone = match backend.state() {
            ProbeState::Failing => Tone::Bad,
            ProbeState::Passing if !backend.drained => Tone::Plain,
            _ => Tone::Doubtful,
        };
        (tone, backends::row(placed))
    });
    pane("Backends", backends::HEADER, rows)
}

fn event_pane(model: &Model) -> Pane {
    let rows = model.events.iter().map(|event| {
        let tone = match event.state.as_str() {
            "down" | "failing" | "expired" | "reload-failed" => Tone::Bad,
            _ => Tone::Plain,
        };
        let time = words::time(event.time).unwrap_or_default();
        let clock = time.split_once('T').map_or("", |(_, clock)| clock);
        (tone, [clock.to_owned(), events::describe(event)])
    });
    pane("Events", ["TIME", "EVENT"], rows)
}

fn pane<const COLUMNS: usize>(
    title: &'static str,
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = (Tone, [String; COLUMNS])>,
) -> Pane {
    let (tones, rows): (Vec<_>, Vec<_>) = rows.unzip();
    let mut lines = Table::new(header).with(rows).take_lines();
    Pane {
        title,
        header: lines.next().unwrap_or_default(),
        rows: tones.into_iter().zip(lines).collect(),
    }
}

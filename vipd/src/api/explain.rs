//! Why a VIP or a prefix is or is not announced to each peer.

use bgp_core::{Export, PeerStatus, State};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use vipd_proto::v1;

use super::{Daemon, View, pages::Filter, routes, views};
use crate::{
    model::{
        name::Name,
        owner::Note,
        prefix,
        refusal::{NotFound, Refusal},
        vip::Vip,
    },
    wire::{append_vips, text},
};

/// Of each family of a VIP.
const EXPLAINED_PREFIXES: usize = 8;

/// What an explanation is about.
enum Subject {
    Vip(Name),
    /// With the reasons for its state.
    Other(Vec<String>),
}

pub(super) async fn explain(
    daemon: &impl Daemon,
    name: String,
) -> Result<v1::ExplainResponse, Refusal> {
    let (subject, prefixes) = daemon.read(move |view| find(view, name.trim())).await??;
    let mut explanation = v1::ExplainResponse::default();
    match subject {
        Subject::Other(reasons) => explanation.reasons = reasons,
        Subject::Vip(name) => {
            let filter = Filter {
                vip: Some(name),
                backend: None,
            };
            let pages: Vec<_> = views::vips(daemon.clone(), filter, true)
                .await
                .try_collect()
                .await?;
            let mut found = Vec::new();
            pages
                .into_iter()
                .for_each(|page| append_vips(&mut found, page));
            explanation.vip = found.pop();
            explanation.reasons = (explanation.vip.iter())
                .flat_map(|vip| vip.reasons.clone())
                .collect();
        }
    }
    let speaker = &daemon.shown().speaker;
    let peers = speaker.peers().await;
    for prefix in prefixes {
        let exports = speaker.exports(prefix).await;
        for peer in &peers {
            let export = exports.iter().find(|(id, _)| *id == peer.id);
            explanation
                .exports
                .push(export_to(peer, prefix, export.map(|&(_, export)| export)));
        }
    }
    Ok(explanation)
}

/// Also returns the prefixes whose fate at each peer is to be told.
fn find(view: View<'_>, name: &str) -> Result<(Subject, Vec<IpNet>), Refusal> {
    if let Some(note) = view.intent.note(name)
        && view.intent.live_vip(name).is_none()
    {
        return Ok(of_note(view, note));
    }
    let prefix = match (view.intent.vip(name), prefix::parse(name)) {
        (Ok(vip), _) => {
            let prefixes = first_prefixes(&vip.config).collect();
            return Ok((Subject::Vip(vip.config.name.clone()), prefixes));
        }
        (Err(unknown), Err(_)) => {
            let why = view.intent.why_vip_is_held(name).ok_or(unknown)?;
            return Ok((Subject::Other(vec![why]), Vec::new()));
        }
        (Err(_), Ok(prefix)) => prefix,
    };
    if let Some(vip) = view.intent.vip_of(prefix) {
        return Ok((Subject::Vip(vip.config.name.clone()), vec![prefix]));
    }
    let reason = |route: v1::Route| match route.reason.as_str() {
        "" => format!("owner {} wants it", route.owner),
        reason => format!("owner {} wants it, but {reason}", route.owner),
    };
    let reasons = Vec::from_iter(routes::to_prefix(view, prefix).map(reason));
    if reasons.is_empty() {
        return Err(NotFound::Prefix(prefix).into());
    }
    Ok((Subject::Other(reasons), vec![prefix]))
}

fn of_note(view: View<'_>, note: &Note) -> (Subject, Vec<IpNet>) {
    let (mut reasons, mut prefixes) = (vec![note.text.clone()], Vec::new());
    for name in &note.vips {
        reasons.extend(view.intent.why_vip_is_held(name.as_str()));
        if let Some(vip) = view.intent.live_vip(name.as_str()) {
            let of_vip = vip.reasons(view.now).into_iter();
            reasons.extend(of_vip.map(|reason| format!("{name}: {reason}")));
            prefixes.extend(first_prefixes(&vip.config));
        }
    }
    if view.intent.peers().is_empty() {
        reasons.push("this node has no peer to announce it to".to_owned());
    }
    (Subject::Other(reasons), prefixes)
}

fn first_prefixes(vip: &Vip) -> impl Iterator<Item = IpNet> {
    let ipv4 = vip.addresses.partition_point(|a| a.addr().is_ipv4());
    let families = <[_; 2]>::from(vip.addresses.split_at(ipv4)).into_iter();
    families.flat_map(|family| family.iter().copied().take(EXPLAINED_PREFIXES))
}

fn export_to(peer: &PeerStatus, prefix: IpNet, export: Option<Export>) -> v1::Export {
    let (next_hop, reason) = match (export, &peer.down_reason) {
        (Some(Export::Announced { next_hop, .. }), _) => (Some(next_hop), String::new()),
        (None, _) => (None, "the route is withdrawn".to_owned()),
        (Some(unsent), Some(down)) if peer.state != State::Established => {
            (None, format!("{unsent}: {down}"))
        }
        (Some(unsent), _) => (None, unsent.to_string()),
    };
    v1::Export {
        peer: peer.id.to_string(),
        prefix: prefix.to_string(),
        announced: next_hop.is_some(),
        next_hop: text(next_hop),
        reason,
    }
}

//! Commands for the node as a whole: `status`, `drain`, `undrain`, `reload` and `restart`.

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use tonic::Code;
use vipd_proto::v1;

use super::{
    daemon::Daemon,
    failure::{Failure, Result},
    json::{self, Texts},
    output::Output,
    table::Table,
    words::span,
};
use crate::name::Name;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(super) async fn status(daemon: &Daemon, out: &mut Output) -> Result {
    let status = daemon.status().await?;
    if out.is_json() {
        return out.json(&json::status(&status));
    }
    let state = if status.drained { "drained" } else { "serving" };
    let peers = format!(
        "{} of {} established",
        status.peers_established, status.peers
    );
    let vips = format!("{} of {} announced", status.vips_announced, status.vips);
    let facts = [
        ("State", state.to_owned()),
        ("Peers", peers),
        ("VIPs", vips),
        ("API routes", status.api_routes.to_string()),
        ("Received routes", status.received_routes.to_string()),
        ("AS", status.asn.to_string()),
        ("Router ID", status.router_id),
        ("Domain", status.domain),
        ("Config", status.config_file),
        ("Version", status.version),
        ("Uptime", span(status.uptime)),
    ];
    let warnings = status.warnings.iter().flat_map(|warning| warning.lines());
    let rows = (facts.into_iter())
        .chain(warnings.map(|line| ("Warning", line.to_owned())))
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| [label.to_owned(), value]);
    out.lines(Table::headless().with(rows).take_lines())
}

pub(super) async fn drain(
    daemon: &Daemon,
    out: &mut Output,
    vip: Option<Name>,
    wait: bool,
) -> Result {
    let (name, subject) = drain_target(vip.as_ref());
    let request = v1::DrainRequest {
        vip: name,
        ..Default::default()
    };
    daemon.call(async |vipd| vipd.drain(request).await).await?;
    if !wait {
        return out.done(&format!("draining {subject}"), &json!({}));
    }
    while !is_withdrawn(daemon, vip.as_ref()).await? {
        sleep(POLL_INTERVAL).await;
    }
    out.done(&format!("drained {subject}"), &json!({}))
}

async fn is_withdrawn(daemon: &Daemon, name: Option<&Name>) -> Result<bool> {
    let mut vips = daemon.vips().await?;
    let (is_drained, sent_routes) = if let Some(name) = name {
        vips.retain(|vip| vip.name == name.as_str());
        (vips.iter().all(|vip| vip.drained), false)
    } else {
        // Routes from the API belong to no VIP, but the peers count them.
        let sent_routes = daemon.peers().await?.iter().any(|peer| peer.announced > 0);
        (daemon.status().await?.drained, sent_routes)
    };
    if !is_drained {
        let message = "someone ended the drain before the routes were withdrawn";
        return Err(Failure::Failed(message.to_owned()));
    }
    Ok(!sent_routes && (vips.iter()).all(|vip| vip.route() == v1::RouteState::Withdrawn))
}

pub(super) async fn undrain(daemon: &Daemon, out: &mut Output, vip: Option<Name>) -> Result {
    let (name, subject) = drain_target(vip.as_ref());
    let request = v1::UndrainRequest {
        vip: name,
        ..Default::default()
    };
    (daemon.call(async |vipd| vipd.undrain(request).await)).await?;

    // The node's drain and a VIP's are separate, which is easily forgotten.
    let warnings: Vec<_> = (daemon.vips().await?.into_iter())
        .filter(|other| other.drained)
        .filter_map(|v1::Vip { name, .. }| match &vip {
            None => Some(format!(
                "{name} is still drained: `vipctl undrain {name}` ends that"
            )),
            Some(vip) => (vip.as_str() == name)
                .then(|| "the node is still drained: `vipctl undrain` ends that".to_owned()),
        })
        .collect();
    out.warn(&warnings);
    let answer = json!({ "warnings": Texts(&warnings) });
    out.done(&format!("undrained {subject}"), &answer)
}

/// What the daemon calls it, and what people do.
fn drain_target(vip: Option<&Name>) -> (String, String) {
    match vip {
        Some(vip) => (vip.to_string(), format!("VIP {vip}")),
        None => (String::new(), "the node".to_owned()),
    }
}

pub(super) async fn reload(daemon: &Daemon, out: &mut Output) -> Result {
    let answer = daemon.try_call(async |vipd| vipd.reload(v1::ReloadRequest {}).await);
    let answer = answer.await?.map_err(|status| match status.code() {
        Code::FailedPrecondition => Failure::Usage(format!(
            "{}\nnot reloaded: the running config stays in force",
            status.message().trim_end()
        )),
        _ => daemon.refusal(&status),
    })?;
    out.warn(&answer.warnings);
    if out.is_json() {
        out.json(&json!({ "changes": Texts(&answer.changes), "warnings": Texts(&answer.warnings) }))
    } else if answer.changes.is_empty() {
        out.line("nothing changed")
    } else {
        out.lines(answer.changes)
    }
}

pub(super) async fn restart(daemon: &Daemon, out: &mut Output) -> Result {
    let old = daemon.call(async |vipd| vipd.restart(v1::RestartRequest {}).await);
    let old = old.await?;
    out.warn(&old.warnings);
    let successor = async {
        loop {
            match daemon.status().await {
                Ok(status) if status.instance != old.instance => return status,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    };
    let new = timeout(daemon.timeout(), successor).await.map_err(|_| {
        let limit = humantime::format_duration(daemon.timeout());
        Failure::Failed(format!(
            "vipd has not come back within {limit}: look at its log"
        ))
    })?;
    let answer = json!({
        "instance": new.instance,
        "version": crate::text::printable(&new.version),
        "warnings": Texts(&old.warnings),
    });
    out.done(
        &format!("restarted: vipd {} is running", new.version),
        &answer,
    )
}

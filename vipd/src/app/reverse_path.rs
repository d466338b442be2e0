//! Warns while reverse-path filtering drops the traffic that BGP draws to this node.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use bgp_core::{Event, Family};
use tokio::{task::spawn_blocking, time::timeout};

use super::Daemon;
use crate::{host::reverse_path, intent::Intent, model::refusal::Refusal};

/// After a session has come up, the time between looks doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The VIPs of one node are nearly always routed alike.
const SAMPLED_VIPS: usize = 64;

pub(super) async fn watch(daemon: Daemon) -> Result<(), Refusal> {
    let mut events = daemon.shown.speaker.subscribe();
    let mut pause = SHORTEST_PAUSE;
    loop {
        let session_came_up = async {
            while !matches!(events.next().await?, Event::PeerUp { .. }) {}
            Some(())
        };
        match timeout(pause, session_came_up).await {
            Ok(None) => return Ok(()),
            Ok(Some(())) => pause = SHORTEST_PAUSE,
            Err(_) => {
                daemon.set_warnings("reverse path", look(&daemon).await?);
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn look(daemon: &Daemon) -> Result<Vec<String>, Refusal> {
    let mut peers = daemon.shown.speaker.peers().await;
    peers.retain(|peer| peer.announced > 0 && peer.families.contains(&Family::IPV4_UNICAST));
    // Most nodes filter loosely or not at all, and are spared a thread and a list of their links.
    let interfaces = BTreeSet::from_iter(peers.iter().filter_map(|peer| peer.interface.as_deref()));
    let may_be_strict = |name: &str| name == "lo" || reverse_path::is_strict(name);
    if !interfaces.into_iter().any(may_be_strict) {
        return Ok(Vec::new());
    }
    let vips = daemon
        .node
        .reads
        .call(|node, _| sample(&node.intent))
        .await?;
    let found = spawn_blocking(move || reverse_path::warnings(&peers, &vips)).await;
    // A sandbox may forbid netlink, and then there is nothing to tell.
    Ok(found.ok().and_then(Result::ok).unwrap_or_default())
}

/// Some of the announced IPv4 addresses. The unspecified one stands for the routes of clients.
fn sample(intent: &Intent) -> Vec<Ipv4Addr> {
    let announced = intent.vips().filter(|vip| vip.offered().is_some());
    let prefixes = announced.flat_map(|vip| vip.config.addresses.iter());
    let addresses = prefixes.filter_map(|prefix| match prefix.addr() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    });
    let mut sample = Vec::from_iter(addresses.take(SAMPLED_VIPS));
    if sample.is_empty() && intent.route_count() > 0 {
        sample.push(Ipv4Addr::UNSPECIFIED);
    }
    sample
}

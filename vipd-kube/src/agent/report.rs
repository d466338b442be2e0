//! What the agent says of itself: its metrics, and its node's BGPNode.

use std::{convert::Infallible, future::pending, time::Duration};

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;
use vipd_controller::text::{printable, with_cause};
use vipd_proto::v1;

use super::{
    link::Description,
    plan::{Planner, Standing},
};
use crate::{
    api::{BGPNode, NodeStatus, Session},
    command::PROGRAM,
    model,
};

const MAX_PROBLEMS: usize = 10;
const WRITE_TIME_LIMIT: Duration = Duration::from_secs(10);
/// The least time between writes, since every node's add up at the apiserver.
const WRITE_PAUSE: Duration = Duration::from_secs(5);
/// How often the apiserver is asked for the BGPNode when nothing has changed.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;

#[derive(Clone, Default)]
pub(super) struct Metrics {
    api_up: Gauges,
    addresses: Gauges,
    sessions: Gauges,
    problems: Gauge,
    has_listed: Gauge,
}

/// A status, and the UID of the Node that it is about.
pub(super) type Report = Option<(NodeStatus, String)>;

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let (metrics, registry) = (Self::default(), registry.sub_registry_with_prefix("agent"));
        for (name, help, gauges) in [
            (
                "api_up",
                "Whether the last attempt to use an API succeeded",
                &metrics.api_up,
            ),
            (
                "addresses",
                "Services' addresses, by what this node does with them",
                &metrics.addresses,
            ),
            (
                "sessions",
                "The node's BGP sessions, by whether they are established",
                &metrics.sessions,
            ),
        ] {
            registry.register(name, help, gauges.clone());
        }
        registry.register(
            "problems",
            "Things that the node's BGPNode complains of",
            metrics.problems.clone(),
        );
        registry.register(
            "listed",
            "Whether every kind has been listed since the start",
            metrics.has_listed.clone(),
        );
        metrics
    }

    pub(super) fn set_api_up(&self, api: &'static str, is_up: bool) {
        self.api_up.get_or_create(&[("api", api)]).set(is_up.into());
    }

    /// Sets the gauges, and returns the same figures as a status.
    pub(super) fn summarize(
        &self,
        planner: &Planner,
        vipd: Option<&Description>,
        mut problems: Vec<String>,
    ) -> NodeStatus {
        let set = |gauges: &Gauges, state, count: usize| {
            gauges
                .get_or_create(&[("state", state)])
                .set(count.try_into().unwrap_or(i64::MAX))
        };
        let standings = planner.standings();
        let count = |standing, family| standings.get(&(standing, family)).copied().unwrap_or(0);
        for (state, standing) in [
            ("announced", Standing::Announced),
            ("less-preferred", Standing::LessPreferred),
            ("waiting", Standing::Waiting),
            ("withdrawn", Standing::Withdrawn),
        ] {
            let counts = model::Family::BOTH.map(|family| count(standing, family));
            set(&self.addresses, state, counts.iter().sum());
        }
        let peers = vipd.map_or(&[][..], |it| &it.peers);
        let is_up = |peer: &&v1::Peer| peer.state() == v1::PeerState::Established;
        let up = peers.iter().filter(is_up).count();
        set(&self.sessions, "up", up);
        set(&self.sessions, "down", peers.len() - up);

        let mut announced = 0;
        for family in model::Family::BOTH {
            let (offered, name) = (
                count(Standing::Announced, family) + count(Standing::LessPreferred, family),
                family.name(),
            );
            let mut carried = peers.iter().filter(is_up).flat_map(|peer| &peer.families);
            if carried.any(|it| it.eq_ignore_ascii_case(name)) {
                announced += offered;
            } else if offered > 0 && vipd.is_some() && up == peers.len() {
                problems.push(format!(
                    "no session carries {name}; that takes a BGPPeer of that family, or dualStackAddressFamily"
                ));
            }
        }
        problems.extend(vipd.iter().flat_map(|it| it.status.warnings.clone()));
        self.problems
            .set(problems.len().try_into().unwrap_or(i64::MAX));
        self.has_listed.set(1);
        // Sessions have a gauge of their own.
        let down = peers.iter().filter(|peer| !peer.down_reason.is_empty());
        problems.extend(down.map(|it| format!("peer {} is down: {}", it.name, it.down_reason)));
        problems.truncate(MAX_PROBLEMS);
        let members = vipd.map_or(&[][..], |it| &it.status.handoff_members);
        NodeStatus {
            established: format!("{up}/{}", peers.len()),
            sessions: peers.iter().map(session).collect(),
            announced: announced.try_into().unwrap_or(i64::MAX),
            handoff: match members.len() {
                0 if planner.exceeds_handoff() => "too many nodes".to_owned(),
                0 => "off".to_owned(),
                all => format!("{}/{all}", members.iter().filter(|it| it.alive).count()),
            },
            problems,
        }
    }
}

fn session(peer: &v1::Peer) -> Session {
    let word = |name: &str, prefix: &str| {
        name.trim_start_matches(prefix)
            .to_lowercase()
            .replace('_', "-")
    };
    Session {
        peer: peer.name.clone(),
        address: peer.address.clone(),
        state: match peer.state() {
            v1::PeerState::Established => "established".to_owned(),
            // The other states follow each other for as long as it is down, and each would be a write.
            _ => "down".to_owned(),
        },
        bfd: peer
            .bfd
            .map(|bfd| word(bfd.state().as_str_name(), "BFD_STATE_")),
        reason: Some(peer.down_reason.clone()).filter(|it| !it.is_empty()),
    }
}

/// Keeps the node's BGPNode up to date. That also shows whether the apiserver answers, which a
/// silent watch does not.
pub(super) async fn publish(
    client: Client,
    node: &str,
    mut reports: watch::Receiver<Report>,
    metrics: &Metrics,
) -> Infallible {
    let (api, parameters) = (
        Api::<BGPNode>::all(client),
        PatchParams::apply(PROGRAM).force(),
    );
    let (mut written, mut last_failure) = (None, None);
    loop {
        let report = reports.borrow_and_update().clone();
        let call = async {
            let exists = api.get_metadata_opt(node).await?.is_some();
            if let Some((status, uid)) = report.as_ref().filter(|_| !exists || report != written) {
                let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": node, "uid": uid });
                let object = json!({
                    "apiVersion": "vipd.io/v1beta1",
                    "kind": "BGPNode",
                    "metadata": { "name": node, "ownerReferences": [owner] },
                    "spec": {},
                    "status": status,
                });
                api.patch(node, &parameters, &Patch::Apply(object)).await?;
            }
            Ok(())
        };
        let outcome: Result<Result<(), kube::Error>, _> = timeout(WRITE_TIME_LIMIT, call).await;
        // A refusal is an answer too, as where only MetalLB's kinds are defined.
        let has_answered = match &outcome {
            Ok(Err(kube::Error::Api(status))) => status.code < 500,
            outcome => matches!(outcome, Ok(Ok(()))),
        };
        metrics.set_api_up("kubernetes", has_answered);
        let failure = match outcome {
            Ok(outcome) => outcome.err().map(|error| printable(&with_cause(&error))),
            Err(_) => Some("the apiserver does not answer".to_owned()),
        };
        match &failure {
            None => written = report,
            Some(why) if failure != last_failure => warn!("cannot write the BGPNode {node}: {why}"),
            Some(_) => {}
        }
        last_failure = failure;
        if written.is_some() || last_failure.is_some() {
            sleep(WRITE_PAUSE).await;
        }
        if let Ok(Err(_)) = timeout(CHECK_INTERVAL, reports.changed()).await {
            return pending().await;
        }
    }
}

//! Octavia to BGP: keeps one leased set of routes in the local vipd.
//!
//! Four loops pass on their latest result. One that fails passes on nothing, so what it last knew
//! stays in force, and the lease is renewed whatever the others wait for.

mod claims;
mod decide;
mod lease;
mod metrics;
mod options;
mod survey;

use std::convert::Infallible;

use prometheus_client::registry::Registry;
use tokio::sync::watch;

pub(crate) use self::options::Options;
use self::{
    claims::Claim,
    decide::{Decision, Limits, Routes, Selection},
    lease::Lease,
    metrics::Metrics,
    survey::{Balancer, Surveyor},
};
use crate::cloud::Cloud;

/// Whose load balancers are announced.
pub(crate) enum Source {
    Services {
        client: kube::Client,
        cluster: String,
    },
    Tag(String),
}

/// Registers its metrics at once. The future never ends, and dropping it leaves the routes to
/// their lease.
pub(crate) fn run(
    options: Options,
    cloud: Cloud,
    source: Source,
    registry: &mut Registry,
) -> impl Future<Output = Infallible> + use<> {
    let metrics = Metrics::register(registry);
    async move {
        let (balancers, claims, routes) = (latest(), latest(), latest());
        let surveyor = Surveyor::new(&cloud, &source, &metrics);
        let lease = Lease::new(&options, &source, &metrics);
        let inputs = (balancers.subscribe(), claims.subscribe());
        let wanted = routes.subscribe();
        tokio::select! {
            never = surveyor.run(options.poll_interval, &balancers) => never,
            never = claims::follow(&source, &metrics, &claims) => never,
            never = keep_deciding(&source, options.limits(), inputs, &routes) => never,
            never = lease.keep(wanted) => never,
        }
    }
}

/// Holds `None` until there is a first complete result.
type Latest<T> = watch::Sender<Option<T>>;
type Input<T> = watch::Receiver<Option<Vec<T>>>;

fn latest<T>() -> Latest<T> {
    watch::Sender::new(None)
}

fn publish<T: PartialEq>(latest: &Latest<T>, value: T) {
    latest.send_if_modified(|old| {
        let is_new = old.as_ref() != Some(&value);
        *old = Some(value);
        is_new
    });
}

async fn keep_deciding(
    source: &Source,
    limits: Limits,
    (mut balancers, mut claims): (Input<Balancer>, Input<Claim>),
    routes: &Latest<Routes>,
) -> Infallible {
    let mut previous = Decision::default();
    loop {
        tokio::select! {
            _ = balancers.changed() => {}
            _ = claims.changed() => {}
        }
        let (balancers, claims) = (balancers.borrow_and_update(), claims.borrow_and_update());
        let Some(balancers) = &*balancers else {
            continue;
        };
        let selection = match (source, &*claims) {
            (Source::Tag(tag), _) => Selection::Tag(tag),
            (Source::Services { cluster, .. }, Some(claims)) => {
                Selection::Services { cluster, claims }
            }
            (Source::Services { .. }, None) => continue,
        };
        let decision = decide::decide(balancers, selection, &limits);
        for warning in decision.warnings.difference(&previous.warnings) {
            tracing::warn!("{warning}");
        }
        publish(routes, decision.routes.clone());
        previous = decision;
    }
}

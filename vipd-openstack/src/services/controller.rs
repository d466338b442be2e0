//! Decides when a Service gets a pass: when it changes, when the Nodes do, and when it has drifted.

use std::{
    collections::HashSet,
    convert::Infallible,
    pin::pin,
    sync::{Arc, PoisonError},
};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use tokio::sync::watch;
use tracing::{debug, warn};

use super::{nodes, observe, reconcile::Reconciler};

pub(super) async fn run(reconciler: Arc<Reconciler>, client: Client) {
    tokio::select! {
        () = follow_nodes(&reconciler, client.clone()) => {}
        () = follow_services(reconciler.clone(), client) => {}
    }
}

async fn follow_nodes(reconciler: &Reconciler, client: Client) {
    let (store, writer) = reflector::store::<Node>();
    let events = watcher(Api::all(client), watcher::Config::default()).default_backoff();
    let events = events.modify(|node: &mut Node| {
        node.managed_fields_mut().clear();
        node.status
            .iter_mut()
            .for_each(|status| status.images = None);
    });
    let mut events = pin!(events.reflect(writer));
    while let Some(event) = events.next().await {
        match event {
            Err(error) => warn!("cannot watch the Nodes: {error}"),
            // Part of a list is not the list.
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
            Ok(_) => {
                let now = Some(nodes::eligible(store.state().iter().map(Arc::as_ref)).into());
                reconciler
                    .nodes
                    .send_if_modified(|known| std::mem::replace(known, now) != *known);
            }
        }
    }
}

async fn follow_services(reconciler: Arc<Reconciler>, client: Client) {
    let mut nodes = reconciler.nodes.subscribe();
    let _ = nodes.wait_for(Option::is_some).await;
    let node_changes = stream::unfold(nodes, async |mut nodes: watch::Receiver<_>| {
        nodes.changed().await.ok().map(|()| ((), nodes))
    });
    let controller = Controller::new(Api::<Service>::all(client), watcher::Config::default());
    let drifts = stream::unfold((reconciler.clone(), controller.store()), |state| async {
        tokio::time::sleep(state.0.options.resync_interval).await;
        Some((stream::iter(drifted(&state.0, &state.1).await), state))
    });
    let passes = controller
        .reconcile_all_on(node_changes)
        .reconcile_on(drifts.flatten())
        .run(
            |service, reconciler: Arc<Reconciler>| async move {
                Ok::<_, Infallible>(reconciler.reconcile(&service).await)
            },
            |_, _, _| Action::await_change(),
            reconciler,
        );
    let mut passes = pin!(passes);
    while let Some(pass) = passes.next().await {
        if let Err(controller::Error::QueueError(error)) = pass {
            warn!("cannot watch the Services: {error}");
        }
    }
}

async fn drifted(reconciler: &Reconciler, services: &Store<Service>) -> Vec<ObjectRef<Service>> {
    let existing: HashSet<_> = services.state().iter().filter_map(|it| it.uid()).collect();
    let mut settled: Vec<_> = {
        let mut memory = reconciler
            .memory
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        memory.retain(|uid, _| existing.contains(uid));
        memory
            .values()
            .filter_map(|it| it.settled.clone())
            .collect()
    };
    if settled.is_empty() {
        return Vec::new();
    }
    let mut project = match observe::project(&reconciler.cloud, &reconciler.site).await {
        Ok(project) => project,
        Err(error) => {
            warn!("cannot look for drift: {error}");
            return Vec::new();
        }
    };
    let checked = settled.len();
    settled.retain(|(_, it)| it.has_drifted(&reconciler.site.config, &mut project));
    debug!(checked, drifted = settled.len(), "looked for drift");
    settled.into_iter().map(|(service, _)| service).collect()
}

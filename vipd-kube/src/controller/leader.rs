//! One term of a leader: it feeds the watches to an allocator, and carries out its writes.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use kube::{Api, Client, runtime::watcher};
use tokio::{sync::Notify, time};
use vipd_controller::nodes;

use super::{metrics::Metrics, publish, reports::Reporter};
use crate::{
    allocator::{Allocator, Write},
    api::Objects,
    command::Shared,
    model::{Config, Problems, node},
    watch,
};

const MAX_WRITES: usize = 16;
/// A write that failed keeps its place among those for this long, which bounds the rate of retries.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// A burst of Services costs each pool one write in this time.
const REPORT_PAUSE: Duration = Duration::from_millis(500);
/// With no change at all the reports are gone over this often, to renew Events.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Leader<'a> {
    pub(super) client: Client,
    pub(super) shared: &'a Shared,
    pub(super) metrics: &'a Metrics,
    pub(super) is_writing: Cell<bool>,
}

/// What the loops of a term share. A new term starts with none of it.
struct Term {
    allocator: RefCell<Allocator>,
    objects: RefCell<(Objects, Problems)>,
    nodes_changed: Notify,
    changed: Notify,
}

impl Leader<'_> {
    /// It never ends.
    pub(super) async fn work(&self) {
        let term = Term {
            allocator: Allocator::new(self.shared.load_balancer_class.clone()).into(),
            objects: RefCell::default(),
            nodes_changed: Notify::new(),
            changed: Notify::new(),
        };
        let addresses = |it: &_| Some(node::addresses(it));
        let follow_nodes = nodes::follow(self.client.clone(), "", addresses, |nodes| {
            term.allocator.borrow_mut().set_nodes(&nodes);
            term.nodes_changed.notify_one();
        });
        tokio::join!(self.allocate(&term), self.report(&term), follow_nodes);
    }

    async fn allocate(&self, term: &Term) {
        let (client, allocator) = (&self.client, &term.allocator);
        let all = watcher::Config::default;
        let mut services = pin!(watch::events(Api::all(client.clone()), all()));
        let mut namespaces = pin!(watch::events(Api::all(client.clone()), all()));
        let mut objects = watch::objects(client, self.shared.api_group, &self.shared.namespace);
        let mut writes = FuturesUnordered::new();
        loop {
            while writes.len() < MAX_WRITES
                && let Some(write) = allocator.borrow_mut().poll_write()
            {
                writes.push(self.write(write));
            }
            self.is_writing.set(!writes.is_empty());
            term.changed.notify_one();
            tokio::select! {
                Some(event) = services.next() => allocator.borrow_mut().handle_service(event),
                Some(event) = namespaces.next() => allocator.borrow_mut().handle_namespace(event),
                Some(objects) = objects.next() => {
                    let (config, problems) = Config::validate(&objects);
                    allocator.borrow_mut().set_pools(config.pools);
                    term.objects.replace((objects, problems));
                }
                Some(failed) = writes.next() => if let Some(write) = failed {
                    allocator.borrow_mut().handle_failure(&write);
                },
                () = term.nodes_changed.notified() => {}
            }
        }
    }

    /// Gives back a write that has to be tried again.
    async fn write(&self, write: Write) -> Option<Write> {
        let outcome = publish::service(&self.client, &write).await;
        self.metrics.writes.record(outcome.is_ok());
        if let Err(error) = outcome {
            tracing::warn!("cannot write the status of {}: {error}", write.key);
            time::sleep(RETRY_PAUSE).await;
            return Some(write);
        }
        None
    }

    async fn report(&self, term: &Term) {
        let mut reporter = Reporter::new(self.client.clone(), self.shared.api_group);
        loop {
            let _ = time::timeout(REPORT_INTERVAL, term.changed.notified()).await;
            if !term.allocator.borrow().is_ready() {
                continue;
            }
            let reports = {
                let (allocator, known) = (term.allocator.borrow(), term.objects.borrow());
                let ((objects, problems), usage) = (&*known, allocator.usage());
                self.metrics.lead(allocator.tally(), &usage, problems);
                reporter.plan(objects, problems, &usage)
            };
            for report in reports {
                let has_succeeded = reporter.send(report).await;
                self.metrics.writes.record(has_succeeded);
                if !has_succeeded {
                    time::sleep(RETRY_PAUSE).await;
                    term.changed.notify_one();
                }
            }
            time::sleep(REPORT_PAUSE).await;
        }
    }
}

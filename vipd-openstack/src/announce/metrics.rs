//! What the announcing half says about itself.

use std::{cell::RefCell, fmt::Display, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;

pub(super) struct Metrics {
    pub(super) keystone: Dependency,
    pub(super) octavia: Dependency,
    pub(super) neutron: Dependency,
    pub(super) kubernetes: Dependency,
    pub(super) vipd: Dependency,
    pub(super) polls: Counter,
    pub(super) poll_seconds: Gauge<f64, AtomicU64>,
    routes: Gauges,
}

/// Whether an API answers, for the metrics and the log. An outage is logged once for each cause.
pub(super) struct Dependency {
    name: &'static str,
    up: Gauges,
    failure: RefCell<Option<String>>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let up = Gauges::default();
        let dependency = |name| Dependency {
            name,
            up: up.clone(),
            failure: RefCell::default(),
        };
        let metrics = Self {
            keystone: dependency("keystone"),
            octavia: dependency("octavia"),
            neutron: dependency("neutron"),
            kubernetes: dependency("kubernetes"),
            vipd: dependency("vipd"),
            polls: Counter::default(),
            poll_seconds: Gauge::default(),
            routes: Gauges::default(),
        };
        metrics.count_routes(0, 0);
        registry.register(
            "api_up",
            "Whether the last attempt to use an API succeeded",
            up,
        );
        registry.register(
            "routes",
            "Routes that vipd has accepted or refused",
            metrics.routes.clone(),
        );
        registry.register(
            "polls",
            "Passes over Octavia, failed ones included",
            metrics.polls.clone(),
        );
        registry.register(
            "last_poll_duration_seconds",
            "How long the last pass took",
            metrics.poll_seconds.clone(),
        );
        metrics
    }

    pub(super) fn count_routes(&self, accepted: usize, refused: usize) {
        for (state, count) in [("accepted", accepted), ("refused", refused)] {
            let count = count.try_into().unwrap_or(i64::MAX);
            self.routes.get_or_create(&[("state", state)]).set(count);
        }
    }
}

impl Dependency {
    /// Makes it appear, as down until it has answered.
    pub(super) fn expect(&self) {
        self.set(0);
    }

    pub(super) fn answered(&self) {
        self.set(1);
        if self.failure.take().is_some() {
            tracing::info!("{} answers again", self.name);
        }
    }

    pub(super) fn failed(&self, error: &dyn Display) {
        self.set(0);
        let error = error.to_string();
        if self.failure.replace(Some(error.clone())).as_ref() != Some(&error) {
            tracing::warn!(
                "cannot use {}, so what is known stays in force: {error}",
                self.name
            );
        }
    }

    fn set(&self, value: i64) {
        self.up.get_or_create(&[("api", self.name)]).set(value);
    }
}

//! `vipd-openstack run`: starts the two halves, and ends on a signal.

use std::{future::pending, io, net::SocketAddr};

use clap::builder::NonEmptyStringValueParser;
use prometheus_client::registry::Registry;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    announce::{self, Source},
    cli::{Failure, Files},
    monitoring, services,
};

#[derive(Debug, clap::Args)]
#[group(id = "running")]
pub(crate) struct Options {
    #[command(flatten)]
    files: Files,
    /// Part of the name of each load balancer. Clusters that share a project need different ones
    #[arg(long, value_name = "NAME", default_value = "kubernetes", value_parser = NonEmptyStringValueParser::new())]
    cluster_name: String,
    /// Only reconcile Services, with no vipd
    #[arg(long, conflicts_with_all = ["no_reconcile", "announce_tag"])]
    no_announce: bool,
    /// Only announce, and change nothing in OpenStack or Kubernetes
    #[arg(long, conflicts_with = "dry_run")]
    no_reconcile: bool,
    /// Only announce the load balancers that have this tag, with no Kubernetes
    #[arg(long, value_name = "TAG", conflicts_with_all = ["kubeconfig", "dry_run"], value_parser = tag)]
    announce_tag: Option<String>,
    /// Serve /metrics and /healthz there, such as 127.0.0.1:9180
    #[arg(long, value_name = "ADDRESS:PORT")]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    services: services::Options,
    #[command(flatten)]
    announcing: announce::Options,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Log {
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How each line of the log is written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(crate) async fn run(options: Options) -> Result<(), Failure> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::other)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::other)?;
    options.announcing.check().map_err(Failure::Config)?;
    let (config, cloud) = options.files.openstack()?;
    let source = match options.announce_tag {
        Some(tag) => Source::Tag(tag),
        None => Source::Services {
            client: options.files.kubernetes().await?,
            cluster: options.cluster_name,
        },
    };
    options.log.start();
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }

    let stopped = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    };
    let announces = !options.no_announce && !options.services.dry_run;
    let reconciling = match &source {
        Source::Services { client, cluster } if !options.no_reconcile => Some(services::Setup {
            options: options.services,
            cluster_name: cluster.clone(),
            config: config.load_balancer,
            cloud: cloud.clone(),
            client: client.clone(),
        }),
        _ => None,
    };
    let until_stopped = async {
        match reconciling {
            Some(setup) => setup.run(stopped).await.map_err(Failure::other)?,
            None => stopped.await,
        }
        Ok(())
    };

    let mut registry = Registry::with_prefix("vipd_openstack");
    let announcing =
        announces.then(|| announce::run(options.announcing, cloud, source, &mut registry));
    let listener = listen(options.metrics_listen).await?;
    let monitoring = listener.map(|listener| monitoring::serve(listener, &registry));
    tracing::info!("vipd-openstack {} has started", env!("CARGO_PKG_VERSION"));
    tokio::select! {
        never = if_any(announcing) => match never {},
        () = if_any(monitoring) => Ok(()),
        outcome = until_stopped => outcome,
    }
}

pub(crate) async fn if_any<F: Future>(work: Option<F>) -> F::Output {
    match work {
        Some(work) => work.await,
        None => pending().await,
    }
}

pub(crate) async fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>, Failure> {
    let Some(address) = address else {
        return Ok(None);
    };
    let fail = |error| Failure::Other(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(fail)?;
    tracing::info!(
        "metrics are at http://{}/metrics",
        listener.local_addr().map_err(fail)?
    );
    Ok(Some(listener))
}

impl Log {
    /// The libraries' own lines are left out: they repeat ours, and may quote requests.
    pub(crate) fn start(&self) {
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log_level);
        tracing_subscriber::registry().with(lines).with(ours).init();
    }
}

/// In Octavia's filters a comma separates tags.
fn tag(text: &str) -> Result<String, &'static str> {
    let fits = (1..=255).contains(&text.chars().count()) && !text.contains(',');
    fits.then(|| text.to_owned())
        .ok_or("expected 1 to 255 characters, and no comma")
}

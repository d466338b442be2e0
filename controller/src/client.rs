//! Sets up the Kubernetes client.

use std::{
    env, io,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use rustls::crypto::CryptoProvider;
use tower::{BoxError, ServiceBuilder};

use crate::text::with_cause;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// A connection ends when the apiserver's machine has acknowledged nothing for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

/// Why there is no client.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kubeconfig cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// The parser's own message is left out, because it may quote the file and so its keys.
    #[error("{} is not a kubeconfig", .0.display())]
    Malformed(PathBuf),
    /// The kubeconfig lacks a context, a cluster or a file that it names.
    #[error("{}: {}", .0.display(), with_cause(.1))]
    Unusable(PathBuf, Box<KubeconfigError>),
    /// No file was named, and the usual places have none.
    #[error("found no usable kubeconfig and no service account: give --kubeconfig")]
    NotFound,
    /// The certificates or the proxy cannot be used.
    #[error("cannot set up the Kubernetes client: {}", with_cause(.0))]
    Setup(Box<kube::Error>),
}

/// Makes a client, and no call. Without a file it looks where kubectl does, and then for the pod's
/// service account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    install_crypto();
    let mut config = match kubeconfig {
        Some(path) => read(path).await?,
        None => Config::infer().await.map_err(|_| Error::NotFound)?,
    };
    if is_exempt_from_proxy(&config) {
        config.proxy_url = None;
    }
    let client = match config.proxy_url {
        Some(_) => Client::try_from(config),
        None => with_keepalives(config),
    };
    client.map_err(|error| Error::Setup(error.into()))
}

/// kube's own client sends no keepalives. When the apiserver's machine dies, its watches would stay
/// silent for five minutes and a list for ever, although other apiservers answer.
fn with_keepalives(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(SILENCE_LIMIT));
    tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_tcp_user_timeout(Some(SILENCE_LIMIT));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Makes ring the TLS provider of the whole process, and returns it.
pub fn install_crypto() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no cmake"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    provider.into()
}

async fn read(path: &Path) -> Result<Config, Error> {
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => Error::Unreadable(path.into(), cause),
        _ => Error::Malformed(path.into()),
    })?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    config.map_err(|error| Error::Unusable(path.into(), error.into()))
}

/// As in client-go, `HTTPS_PROXY` does not apply to loopback, while a kubeconfig's `proxy-url` does.
fn is_exempt_from_proxy(config: &Config) -> bool {
    let host = config.cluster_url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_loopback = host == "localhost" || address.is_ok_and(|it| it.is_loopback());
    let is_in_use = |name| env::var(name).is_ok_and(|url| url.parse().ok() == config.proxy_url);
    is_loopback && ["HTTPS_PROXY", "https_proxy"].into_iter().any(is_in_use)
}

//! What the daemon serves: gRPC on a Unix socket and over mutual TLS, and metrics over HTTP.

mod http;
mod metrics;
mod requests;
mod routes;
mod service;
mod socket;
mod tls;
mod views;

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener},
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use vipd_proto::v1::{self, vipd_server};

pub use self::tls::MutualTls;
use self::{
    service::{Access, Service},
    socket::SocketClaim,
};
use crate::{config::Config, daemon::Daemon};

/// For each listener. Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 128;
const MAX_CALLS_PER_CONNECTION: u32 = 64;
const HANDSHAKE_TIME_LIMIT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const TCP_PING_INTERVAL: Duration = Duration::from_secs(60);

/// Bound before anything else starts, so that a second daemon disturbs nothing.
pub struct Listeners {
    unix: (UnixListener, SocketClaim),
    tcp: Option<TcpListener>,
    metrics: Option<TcpListener>,
}

pub struct Serving {
    /// Each connection holds a receiver, and closes gracefully when told.
    closing: watch::Sender<()>,
    _socket: SocketClaim,
}

impl Listeners {
    pub async fn bind(config: &Config) -> Result<Self, String> {
        Ok(Self {
            unix: socket::bind(&config.api.socket)?,
            tcp: bind_tcp(config.api.tcp.as_ref().map(|tcp| tcp.listen), "the API").await?,
            metrics: bind_tcp(config.metrics, "metrics").await?,
        })
    }

    pub fn serve(self, daemon: &Daemon) -> Serving {
        let closing = watch::Sender::new(());
        let server = Server {
            daemon: daemon.clone(),
            closing: closing.clone(),
        };
        let (unix, socket) = self.unix;
        let local = server.clone();
        tokio::spawn(accept_all(unix, move |stream| {
            local.clone().serve_grpc(stream, Access::Writer, None)
        }));
        if let Some(listener) = self.tcp {
            tokio::spawn(accept_all(listener, move |stream| {
                server.clone().serve_tls(stream)
            }));
        }
        if let Some(listener) = self.metrics {
            let daemon = daemon.clone();
            tokio::spawn(accept_all(listener, move |stream| {
                http::serve(daemon.clone(), stream)
            }));
        }
        Serving {
            closing,
            _socket: socket,
        }
    }
}

impl Serving {
    /// Lets the calls that are under way finish.
    pub async fn finish(self) {
        self.closing.send_replace(());
        self.closing.closed().await;
    }
}

#[derive(Clone)]
struct Server {
    daemon: Daemon,
    closing: watch::Sender<()>,
}

impl Server {
    async fn serve_tls(self, stream: TcpStream) {
        let mut reloads = self.daemon.reloads();
        let tls_of = |settings: &crate::settings::Settings| {
            settings.config.api.tcp.as_ref().map(|tcp| tcp.tls.clone())
        };
        let Some(tls) = tls_of(&reloads.borrow()) else {
            return;
        };
        let _ = stream.set_nodelay(true);
        match timeout(HANDSHAKE_TIME_LIMIT, tls.accept(stream)).await {
            // A client whose rights a reload may have changed has to connect again.
            Ok(Ok((stream, access))) => tokio::select! {
                () = self.serve_grpc(stream, access, Some(TCP_PING_INTERVAL)) => {}
                () = async {
                    drop(reloads.wait_for(|settings| tls_of(settings).as_ref() != Some(&tls)).await);
                    sleep(ACCEPT_RETRY).await;
                } => {}
            },
            Ok(Err(error)) => tracing::debug!("a TLS client was refused: {error}"),
            Err(_) => tracing::debug!("a TLS client was too slow"),
        }
    }

    async fn serve_grpc<S>(self, stream: S, access: Access, ping: Option<Duration>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut closing = self.closing.subscribe();
        let service = TowerToHyperService::new(self.routes(access).await);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .timer(TokioTimer::new())
            .keep_alive_interval(ping);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = closing.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn routes(&self, access: Access) -> Routes {
        let vipd = vipd_server::VipdServer::new(Service {
            daemon: self.daemon.clone(),
            access,
        })
        .max_decoding_message_size(vipd_proto::MAX_MESSAGE_SIZE);
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_service_status(vipd_server::SERVICE_NAME, ServingStatus::Serving)
            .await;
        reflection().clone().add_service(vipd).add_service(health)
    }
}

/// Built at the first use, which keeps it off the way to the first UPDATE.
fn reflection() -> &'static Routes {
    static ROUTES: std::sync::LazyLock<Routes> = std::sync::LazyLock::new(|| {
        let builder = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        match (builder().build_v1(), builder().build_v1alpha()) {
            (Ok(current), Ok(alpha)) => Routes::new(current).add_service(alpha),
            _ => Routes::default(),
        }
    });
    &ROUTES
}

async fn bind_tcp(
    address: Option<SocketAddr>,
    purpose: &str,
) -> Result<Option<TcpListener>, String> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address).await;
    listener
        .map(Some)
        .map_err(|error| format!("cannot listen on {address} for {purpose}: {error}"))
}

trait Listener: Send + Sync + 'static {
    type Stream: Send;

    fn next(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for UnixListener {
    type Stream = tokio::net::UnixStream;

    async fn next(&self) -> io::Result<Self::Stream> {
        Ok(self.accept().await?.0)
    }
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn next(&self) -> io::Result<Self::Stream> {
        Ok(self.accept().await?.0)
    }
}

async fn accept_all<L: Listener, F>(listener: L, serve: impl Fn(L::Stream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok(stream) = listener.next().await else {
            // Out of descriptors, most likely. The client waits in the kernel's queue meanwhile.
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let connection = serve(stream);
        tokio::spawn(async move {
            connection.await;
            drop(place);
        });
    }
}

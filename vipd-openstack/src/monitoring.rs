//! `/metrics` and `/healthz`.

use std::{convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream};
use hyper::{
    Method, Request, Response, StatusCode, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    net::{TcpListener, TcpStream},
    time,
};

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For a whole connection, which carries one request.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: TcpListener, registry: &Registry) {
    let clients = stream::repeat(()).then(|()| listener.accept());
    let serve = async |client| match client {
        Ok((stream, _)) => converse(stream, registry).await,
        // Out of descriptors, most likely.
        Err(_) => time::sleep(TIME_LIMIT).await,
    };
    clients.for_each_concurrent(MAX_CONNECTIONS, serve).await;
}

async fn converse(stream: TcpStream, registry: &Registry) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, registry))));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let _ = time::timeout(
        TIME_LIMIT,
        builder.serve_connection(TokioIo::new(stream), service),
    )
    .await;
}

/// `/healthz` ignores the APIs, since a restart cures no outage of theirs.
fn answer<B>(request: &Request<B>, registry: &Registry) -> Response<String> {
    let mut response = Response::new(String::new());
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            // Writing to a String does not fail.
            let _ = encode(response.body_mut(), registry);
            let content_type = header::HeaderValue::from_static(OPEN_METRICS);
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, content_type);
            return response;
        }
        (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, "ok\n"),
        (&Method::GET | &Method::HEAD, _) => (StatusCode::NOT_FOUND, "try /metrics or /healthz\n"),
        _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n"),
    };
    *response.status_mut() = status;
    response.map(|_| text.to_owned())
}

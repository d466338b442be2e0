//! Takes connections from a listener, a bounded number at a time.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::Semaphore,
    task::{JoinHandle, yield_now},
    time::sleep,
};

pub(super) const MAX_CONNECTIONS: usize = 128;
const RETRY: Duration = Duration::from_millis(100);

/// For clients that the socket's permissions vouch for. Further ones wait in the kernel's queue.
pub(super) async fn in_turn<F>(listener: UnixListener, serve: impl Fn(UnixStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Some(stream) = stream_or_pause(listener.accept().await).await else {
            continue;
        };
        let connection = serve(stream);
        tokio::spawn(async move {
            connection.await;
            drop(place);
        });
    }
}

/// For clients that could be anyone. The oldest gives way, so that idle ones lock nobody out.
pub(super) async fn strangers<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut tasks = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Some(stream) = stream_or_pause(listener.accept().await).await else {
            continue;
        };
        tasks.retain(|task| !task.is_finished());
        if tasks.len() == MAX_CONNECTIONS
            && let Some(oldest) = tasks.pop_front()
        {
            oldest.abort();
        }
        tasks.push_back(tokio::spawn(serve(stream)));
        // A burst must not push out a client that has had no turn yet.
        yield_now().await;
    }
}

async fn stream_or_pause<S, A>(accepted: io::Result<(S, A)>) -> Option<S> {
    if accepted.is_err() {
        // Out of descriptors, most likely. The client waits in the kernel's queue meanwhile.
        sleep(RETRY).await;
    }
    Some(accepted.ok()?.0)
}

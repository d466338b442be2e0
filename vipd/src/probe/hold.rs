//! The connection that a probe keeps open, so that the kernel tells it when the service dies.
//!
//! A server that takes one connection at a time would serve nobody else meanwhile. So until a
//! server has shown that it takes several, the held connection is replaced at short intervals,
//! which lets in whoever was waiting behind it.

use std::{future::pending, io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

/// The most that is read and dropped on one connection.
const MAX_CHATTER: usize = 64 * 1024;

/// How long a connection is held before the server is tested, and how long the test takes.
const TURN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Hold {
    held: Option<Connection>,
    /// The server has dealt with another connection while one was held.
    is_concurrent: bool,
}

impl Hold {
    pub(super) fn keep(&mut self, connection: Connection) {
        self.held = Some(connection);
    }

    /// Gives up the connection, and returns it if the server has said nothing on it.
    pub(super) fn release(&mut self) -> Option<Connection> {
        let held = self.held.take();
        // With no connection to vouch for it, the next server may be another program.
        self.is_concurrent &= held.is_some();
        held.filter(|held| held.chatter == 0)
    }

    /// Returns when the connection has ended, and never if there is none. Cancel safe.
    pub(super) async fn ended(&mut self) {
        let Some(held) = &mut self.held else {
            return pending().await;
        };
        // An error is news of the same kind: the run that follows finds out what it means.
        if self.is_concurrent || matches!(Box::pin(held.take_turns()).await, Ok(true)) {
            self.is_concurrent = true;
            held.closed().await;
        }
        self.held = None;
    }
}

/// Bytes both ways, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(super) struct Connection {
    pub(super) stream: Box<dyn Stream>,
    pub(super) server: SocketAddr,
    /// HTTP requests that it has carried. TLS begins with the first.
    pub(super) requests: u32,
    /// Bytes that the server has sent unasked.
    chatter: usize,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, server: SocketAddr) -> Self {
        Self {
            stream: Box::new(stream),
            server,
            requests: 0,
            chatter: 0,
        }
    }

    async fn closed(&mut self) {
        let mut dropped = [0; 256];
        while self.chatter < MAX_CHATTER {
            match self.stream.read(&mut dropped).await {
                Ok(0) | Err(_) => break,
                Ok(length) => self.chatter += length,
            }
        }
    }

    /// Renews the connection until the server proves concurrent (true) or ends it (false).
    async fn take_turns(&mut self) -> io::Result<bool> {
        let server = self.server;
        loop {
            // A server closes a connection that ends before it has begun, as soon as it gets to it.
            let test = async {
                sleep(TURN).await;
                let mut empty = Self::new(TcpStream::connect(server).await?, server);
                empty.stream.shutdown().await?;
                let is_served = timeout(TURN, empty.closed()).await.is_ok();
                io::Result::Ok((!is_served).then_some(empty))
            };
            let waiting = tokio::select! {
                biased;
                () = self.closed() => return Ok(false),
                waiting = test => waiting?,
            };
            let Some(mut waiting) = waiting else {
                return Ok(true);
            };
            *self = Self::new(TcpStream::connect(server).await?, server);
            // A server that is busy with a client must not have its backlog filled by us.
            tokio::select! {
                () = self.closed() => return Ok(false),
                () = waiting.closed() => {}
            }
        }
    }
}

//! The connection that a probe keeps open, so that the kernel tells it when the service dies.

use std::future::pending;

use tokio::{io::AsyncReadExt, net::TcpStream};

/// The most that is read and dropped on one held connection.
const MAX_CHATTER: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Hold {
    stream: Option<TcpStream>,
    chatter: usize,
}

impl Hold {
    pub(super) fn keep(&mut self, stream: TcpStream) {
        self.stream = Some(stream);
        self.chatter = 0;
    }

    /// Gives up the connection, and returns it if the server has said nothing on it.
    pub(super) fn release(&mut self) -> Option<TcpStream> {
        self.stream.take().filter(|_| self.chatter == 0)
    }

    /// Returns when the connection has ended, and never if there is none. Cancel safe.
    pub(super) async fn ended(&mut self) {
        let Some(stream) = &mut self.stream else {
            return pending().await;
        };
        let mut dropped = [0; 256];
        while self.chatter < MAX_CHATTER {
            match stream.read(&mut dropped).await {
                Ok(0) | Err(_) => break,
                Ok(length) => self.chatter += length,
            }
        }
        self.stream = None;
    }
}

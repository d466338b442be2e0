//! Servers that say who they are, and clients that ask them.

mod flow;
mod repeat;
mod responder;
mod sctp;

use std::fmt;
use std::io;
use std::net::IpAddr;

pub use flow::{Flow, Transport};
pub use repeat::Repeat;
pub use responder::{Mood, Responder};

/// What a [`Responder`] says to every request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The service's name.
    pub server: String,
    /// Where the request seemed to come from.
    pub client: IpAddr,
}

impl Answer {
    fn parse(bytes: &[u8]) -> io::Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let answer = text
            .trim_end()
            .split_once(' ')
            .and_then(|(server, client)| {
                Some(Self {
                    server: server.to_owned(),
                    client: client.parse().ok()?,
                })
            });
        answer.ok_or_else(|| io::Error::other(format!("{text:?} is no answer")))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", self.server, self.client)
    }
}

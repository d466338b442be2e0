//! The kinds of probe. Each file has a kind's settings and the [`Checker`] that runs them.

pub(crate) mod command;
pub(crate) mod dns;
pub(crate) mod endpoint;
pub(crate) mod file;
pub(crate) mod grpc;
pub(crate) mod http;
pub(super) mod link;
pub(super) mod push;
pub(crate) mod tcp;
pub(crate) mod udp;

use std::{fmt, net::SocketAddr};

use super::{failure::Outcome, pacing::Occasion, target::Target};
use crate::{
    name::{Interface, Name},
    text::printable,
};

/// The I/O of one kind of probe. Both methods may be cancelled at any point.
pub(super) trait Checker: Send + 'static {
    /// Checks once. The caller applies the timeout.
    fn run(&mut self, occasion: Occasion) -> impl Future<Output = Outcome> + Send;

    /// Returns when the connection that the last run left open has ended.
    fn connection_ended(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// What a probe checks. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Check {
    Http(http::Http),
    Tcp(tcp::Tcp),
    Udp(udp::Udp),
    Dns(dns::Dns),
    Grpc(grpc::Grpc),
    Command(command::Command),
    File(file::File),
    Link(Interface),
    Push(Name),
}

impl Check {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Http(_) => "http",
            Self::Tcp(_) => "tcp",
            Self::Udp(_) => "udp",
            Self::Dns(_) => "dns",
            Self::Grpc(_) => "grpc",
            Self::Command(_) => "command",
            Self::File(_) => "file",
            Self::Link(_) => "link",
            Self::Push(_) => "push",
        }
    }

    pub(super) fn target(&self) -> Option<&Target> {
        match self {
            Self::Http(http) => Some(&http.endpoint.target),
            Self::Tcp(tcp) => Some(&tcp.target),
            Self::Udp(udp) => Some(&udp.target),
            Self::Dns(dns) => Some(&dns.target),
            Self::Grpc(grpc) => Some(&grpc.endpoint.target),
            Self::Command(_) | Self::File(_) | Self::Link(_) | Self::Push(_) => None,
        }
    }

    pub(super) fn aim_at(&mut self, backend: SocketAddr) {
        match self {
            Self::Http(http) => http.endpoint.target.aim_at(backend),
            Self::Tcp(tcp) => tcp.target.aim_at(backend),
            Self::Udp(udp) => udp.target.aim_at(backend),
            Self::Dns(dns) => dns.target.aim_at(backend),
            Self::Grpc(grpc) => grpc.endpoint.target.aim_at(backend),
            Self::Command(command) => command.backend = Some(backend),
            Self::File(_) | Self::Link(_) | Self::Push(_) => {}
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self {
            Self::Http(http) => return f.write_str(&printable(&http.to_string())),
            Self::Tcp(tcp) => tcp.target.to_string(),
            Self::Udp(udp) => udp.target.to_string(),
            Self::Dns(dns) => format!("{} {}", dns.target, dns.query),
            Self::Grpc(grpc) => format!("{} {}", grpc.endpoint.target, grpc.service),
            Self::Command(command) => command.to_string(),
            Self::File(file) => file.path.display().to_string(),
            Self::Link(interface) => interface.to_string(),
            Self::Push(name) => name.to_string(),
        };
        write!(f, "{} {}", self.kind(), printable(subject.trim_end()))
    }
}

/// What a TCP or UDP probe says, and what it wants to hear. Either may be empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Exchange {
    pub(crate) send: Vec<u8>,
    pub(crate) expect: Vec<u8>,
}

fn contains(reply: &[u8], expected: &[u8]) -> bool {
    memchr::memmem::find(reply, expected).is_some()
}

/// Looks for some bytes in a reply that comes in pieces, without keeping the reply.
struct Search<'a> {
    expected: &'a [u8],
    tail: Vec<u8>,
    is_found: bool,
}

impl<'a> Search<'a> {
    fn new(expected: &'a [u8]) -> Self {
        Self {
            expected,
            tail: Vec::new(),
            is_found: expected.is_empty(),
        }
    }

    fn feed(&mut self, piece: &[u8]) {
        if !self.is_found {
            self.tail.extend_from_slice(piece);
            self.is_found = contains(&self.tail, self.expected);
            let spent = self.tail.len().saturating_sub(self.expected.len());
            self.tail.drain(..spent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_however_the_reply_is_cut() {
        for size in 1..12 {
            for (reply, is_there) in [("not rea ready yet", true), ("not rea dy yet", false)] {
                let mut search = Search::new(b"ready");
                (reply.as_bytes().chunks(size)).for_each(|piece| search.feed(piece));
                assert_eq!(search.is_found, is_there, "{reply} in pieces of {size}");
            }
        }
    }
}

//! A [`Responder`] and a [`Flow`] with nothing to choose, for tests that need just one service.

use std::io;
use std::net::IpAddr;

use crate::{Flow, Host, Mood, Responder, Transport};

const PORT: u16 = 8080;

/// A server on port 8080 of all of a host's addresses, which answers with the host's name.
///
/// Dropping it closes the port and every connection, as the death of a process would.
pub struct Service(Responder);

impl Service {
    /// What a probe on the same host asks for.
    pub const URL: &str = "http://127.0.0.1:8080/readyz";

    /// Starts one.
    pub fn start(host: &Host, mood: Mood) -> Self {
        Self(Responder::start_in(mood, host, host.name(), &["::"], PORT))
    }

    /// Changes how it answers the probe.
    pub fn set(&self, mood: Mood) {
        self.0.set(mood);
    }
}

/// One connection to a [`Service`].
#[derive(Debug)]
pub struct Client(Flow);

impl Client {
    /// Connects from `host`.
    pub fn connect(host: &Host, to: IpAddr) -> io::Result<Self> {
        Flow::connect(host, Transport::Tcp, (to, PORT).into()).map(Self)
    }

    /// Makes a request, and returns the name of the host that answered it.
    pub fn get(&mut self) -> io::Result<String> {
        Ok(self.0.ask()?.server)
    }
}

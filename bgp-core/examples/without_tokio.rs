//! Drives the engine with one blocking socket: no tokio, no threads.
//!
//! ```text
//! cargo run --no-default-features --example without_tokio -- 192.0.2.1:179 192.0.2.11 198.51.100.10/32
//! ```
//!
//! The arguments are the router, which expects AS 64512, our router ID and the prefix to announce.
//! Blocking is good enough for one peer. With more, or with a password or TTL security, a driver
//! needs an event loop and has to set its sockets up as each `Transport` says.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bgp_core::engine::{Action, ConnectionId, Engine, Link};
use bgp_core::{PeerAs, PeerConfig, Route, SpeakerConfig};

const IO_TIMEOUT: Duration = Duration::from_secs(3);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [router, router_id, prefix] = &arguments[..] else {
        return Err("usage: without_tokio ROUTER:PORT ROUTER-ID PREFIX".into());
    };
    let router: SocketAddr = router.parse()?;
    let config = SpeakerConfig::new(64512).router_id(router_id.parse()?);
    let mut engine = Engine::new(config, std::process::id().into())?;
    let peer = PeerConfig::new(router.ip(), PeerAs::External).port(router.port());
    engine.add_peer(Instant::now(), peer)?;
    engine.announce(Instant::now(), &[prefix.parse()?], &Route::new())?;

    let mut driver = Driver {
        engine,
        connection: None,
    };
    loop {
        while let Some(action) = driver.engine.poll_action() {
            driver.perform(action);
        }
        while let Some(event) = driver.engine.poll_event() {
            println!("{event:?}");
        }
        driver.wait();
        driver.engine.handle_timeout(Instant::now());
    }
}

struct Driver {
    engine: Engine,
    connection: Option<(ConnectionId, TcpStream)>,
}

impl Driver {
    fn perform(&mut self, action: Action) {
        let (id, result) = match action {
            Action::Dial {
                connection: id,
                transport,
                ..
            } => (id, self.dial(id, transport.remote)),
            Action::Transmit { connection: id, .. } => (id, self.transmit(id)),
            Action::Close {
                connection: id,
                farewell,
                ..
            } => match self.connection.take() {
                Some((_, mut stream)) => (id, stream.write_all(&farewell)),
                None => return,
            },
            _ => return,
        };
        if let Err(error) = result {
            eprintln!("{error}");
            self.engine.handle_closed(Instant::now(), id, Some(&error));
        }
    }

    fn dial(&mut self, id: ConnectionId, remote: SocketAddr) -> io::Result<()> {
        let stream = TcpStream::connect_timeout(&remote, IO_TIMEOUT)?;
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        let link = Link::new(stream.local_addr()?.ip(), remote);
        self.connection = Some((id, stream));
        self.engine.handle_connected(Instant::now(), id, link);
        Ok(())
    }

    fn transmit(&mut self, id: ConnectionId) -> io::Result<()> {
        let mut batch = Vec::new();
        while let Some((_, stream)) = &mut self.connection
            && self.engine.poll_transmit(Instant::now(), id, &mut batch)
        {
            stream.write_all(&batch)?;
            batch.clear();
        }
        Ok(())
    }

    /// Until bytes arrive or the engine's next timer is due.
    fn wait(&mut self) {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        let timeout = self.engine.poll_timeout().map_or(Duration::MAX, left);
        let Some((id, stream)) = self.connection.as_mut().filter(|_| !timeout.is_zero()) else {
            return std::thread::sleep(timeout);
        };
        let mut buffer = [0; 4096];
        match stream
            .set_read_timeout(Some(timeout))
            .and_then(|()| stream.read(&mut buffer))
        {
            Ok(0) => self.engine.handle_closed(Instant::now(), *id, None),
            Ok(len) => self
                .engine
                .handle_bytes(Instant::now(), *id, &buffer[..len]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => self.engine.handle_closed(Instant::now(), *id, Some(&error)),
        }
    }
}

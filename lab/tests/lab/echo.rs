//! Long-lived TCP connections, and what becomes of them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lab::{Host, PATIENCE, ip};
use socket2::{Domain, SockRef, Socket, Type};

use crate::rack::allow_many_connections;

pub(crate) const PORT: u16 = 7000;
/// Three full-size segments and a bit.
const MESSAGE: [u8; 4500] = [7; 4500];

/// Tells each client its host's name and the client's address, and then echoes.
pub(crate) struct Server(TcpListener);

impl Server {
    /// On every address of both families.
    pub(crate) fn start(host: &Host) -> Self {
        Self::bound(host, "::", PORT)
    }

    /// The host need not have the address yet.
    pub(crate) fn bound(host: &Host, address: &str, port: u16) -> Self {
        allow_many_connections();
        let address = SocketAddr::new(ip(address), port);
        let socket = host.enter(|| Socket::new(Domain::for_address(address), Type::STREAM, None));
        let socket = socket.unwrap();
        socket.set_freebind_v4(true).unwrap();
        socket.bind(&address.into()).unwrap();
        socket.listen(1024).unwrap();
        let listener = TcpListener::from(socket);
        let (accepting, name) = (listener.try_clone().unwrap(), host.name().to_owned());
        thread::spawn(move || {
            while let Ok((stream, client)) = accepting.accept() {
                let greeting = format!("{:64}", format!("{name} {}", client.ip().to_canonical()));
                let thread = thread::Builder::new().stack_size(64 << 10);
                thread.spawn(move || serve(stream, &greeting)).unwrap();
            }
        });
        Self(listener)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.0).shutdown(std::net::Shutdown::Both);
    }
}

fn serve(mut stream: TcpStream, greeting: &str) -> io::Result<u64> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE * 5))?;
    stream.write_all(greeting.as_bytes())?;
    io::copy(&mut &stream, &mut &stream)
}

#[derive(Debug)]
pub(crate) struct Client {
    stream: TcpStream,
    /// The host that answered.
    pub(crate) server: String,
    /// The client's address as the server saw it.
    pub(crate) seen_as: IpAddr,
    pub(crate) failure: Option<ErrorKind>,
}

impl Client {
    pub(crate) fn try_open(host: &Host, address: &str, port: u16) -> io::Result<Self> {
        let address = SocketAddr::new(ip(address), port);
        let mut stream = host.enter(|| TcpStream::connect_timeout(&address, PATIENCE))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut greeting = [0; 64];
        stream.read_exact(&mut greeting)?;
        let greeting = String::from_utf8_lossy(&greeting);
        let (server, seen_as) = greeting.trim().split_once(' ').unwrap();
        Ok(Self {
            stream,
            server: server.to_owned(),
            seen_as: ip(seen_as),
            failure: None,
        })
    }

    #[track_caller]
    pub(crate) fn open(host: &Host, address: &str) -> Self {
        Self::try_open(host, address, PORT).unwrap()
    }

    pub(crate) fn segment_size(&self) -> u32 {
        SockRef::from(&self.stream).tcp_mss().unwrap()
    }
}

/// So many connections to each of the addresses.
pub(crate) fn open_many(host: &Host, addresses: &[&str], each: usize) -> Vec<Client> {
    let addresses = addresses.iter().cycle().take(addresses.len() * each);
    addresses.map(|to| Client::open(host, to)).collect()
}

/// Sends a message on every connection that still works, and reads it back. One that hangs fails
/// the test.
pub(crate) fn exchange(clients: &mut [Client]) {
    for batch in clients.chunks_mut(20) {
        for client in batch.iter_mut().filter(|client| client.failure.is_none()) {
            client.failure = client.stream.write_all(&MESSAGE).err().map(|e| e.kind());
        }
        for client in batch.iter_mut().filter(|client| client.failure.is_none()) {
            let mut echo = [0; MESSAGE.len()];
            client.failure = client.stream.read_exact(&mut echo).err().map(|e| e.kind());
            assert_ne!(
                client.failure,
                Some(ErrorKind::WouldBlock),
                "{client:?} hangs"
            );
            assert!(client.failure.is_some() || echo == MESSAGE);
        }
    }
}

/// Keeps the connections busy during `event`, and uses each once more after it.
pub(crate) fn busy_during<T>(clients: &mut [Client], event: impl FnOnce() -> T) -> T {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                exchange(clients);
                // Other tests need the processor too.
                thread::sleep(std::time::Duration::from_millis(100));
            }
            exchange(clients);
        });
        let _also_on_a_panic = Finish(&is_over);
        event()
    })
}

/// How many are broken, by server.
pub(crate) fn broken(clients: &[Client]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for client in clients.iter().filter(|client| client.failure.is_some()) {
        *counts.entry(client.server.as_str()).or_default() += 1;
    }
    counts
}

#[track_caller]
pub(crate) fn assert_all_work(clients: &mut [Client]) {
    exchange(clients);
    let failed = (clients.iter().enumerate()).filter(|(_, client)| client.failure.is_some());
    let failed = Vec::from_iter(failed);
    assert!(failed.is_empty(), "of {}: {failed:?}", clients.len());
}

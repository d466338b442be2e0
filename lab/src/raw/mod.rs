//! A BGP peer that does only what a test tells it to, for the cases that no real router produces.
//!
//! It shares no code with `bgp-wire`, so a mistake there cannot cancel itself out.

mod message;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use socket2::{Domain, SockRef, Socket, Type};

pub use message::{Capability, Message, Open, Update, attribute};

use crate::{Host, PATIENCE, eventually, ip};

const PORT: u16 = 179;
const MARKER: [u8; 16] = [0xff; 16];
const HEADER_LENGTH: usize = 19;

/// A socket on the BGP port.
pub struct Listener(TcpListener);

impl Listener {
    /// Listens on one of the host's addresses.
    pub fn bind(host: &Host, address: &str) -> Self {
        let listener = host.enter(|| TcpListener::bind((ip(address), PORT)));
        let listener = listener.expect("listen on the BGP port");
        listener.set_nonblocking(true).expect("set a socket option");
        Self(listener)
    }

    /// Waits for a connection.
    #[track_caller]
    pub fn accept(&self) -> Peer {
        let accepted = eventually("someone dials", || self.try_accept(), Option::is_some);
        accepted.unwrap()
    }

    /// Takes a connection if one is waiting.
    pub fn try_accept(&self) -> Option<Peer> {
        match self.0.accept() {
            Ok((stream, _)) => Some(Peer::new(stream)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => panic!("accept: {error}"),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Closing may not free the port: another test's child has a copy of it until its exec.
        let _ = SockRef::from(&self.0).shutdown(Shutdown::Both);
    }
}

/// Our end of one connection.
#[derive(Debug)]
pub struct Peer(TcpStream);

impl Peer {
    /// Dials the BGP port of `to` from the host's address `from`.
    pub fn dial(host: &Host, from: &str, to: &str) -> Self {
        let (from, to) = (SocketAddr::new(ip(from), 0), SocketAddr::new(ip(to), PORT));
        let stream = host.enter(|| {
            let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
            socket.bind(&from.into())?;
            socket
                .connect_timeout(&to.into(), PATIENCE)
                .map(|()| socket)
        });
        Self::new(stream.unwrap_or_else(|e| panic!("dial {to}: {e}")).into())
    }

    /// Takes over a connection.
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// The address that the other side uses.
    pub fn remote_address(&self) -> SocketAddr {
        self.0.peer_addr().expect("a connected socket")
    }

    /// Exchanges OPEN and KEEPALIVE, and returns the other side's OPEN.
    #[track_caller]
    pub fn establish(&mut self, open: Open) -> Open {
        self.send(Message::Open(open));
        let theirs = self.expect_open();
        self.send(Message::Keepalive);
        self.expect_keepalive();
        theirs
    }

    /// Sends a message.
    #[track_caller]
    pub fn send(&mut self, message: Message) {
        self.send_bytes(&message.into_bytes());
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.try_send_bytes(bytes).expect("send");
    }

    /// Like [`send_bytes`](Self::send_bytes), on a connection that the other side may have closed.
    pub fn try_send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    /// The next message, or `None` when the other side has closed the connection.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Message> {
        let mut header = [0; HEADER_LENGTH];
        match self.0.read_exact(&mut header).map_err(|e| e.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            result => result.expect("a message in time"),
        }
        let [marker @ .., high, low, kind] = header;
        assert_eq!(marker, MARKER);
        let mut body = vec![0; usize::from(u16::from_be_bytes([high, low])) - HEADER_LENGTH];
        self.0.read_exact(&mut body).expect("a whole message");
        Some(Message::decode(kind, &body))
    }

    /// The next message, which has to be an OPEN.
    #[track_caller]
    pub fn expect_open(&mut self) -> Open {
        match self.receive() {
            Some(Message::Open(open)) => open,
            other => panic!("expected an OPEN, got {other:?}"),
        }
    }

    /// Checks that the next message is a KEEPALIVE.
    #[track_caller]
    pub fn expect_keepalive(&mut self) {
        assert_eq!(self.receive(), Some(Message::Keepalive));
    }

    /// The next UPDATE, End-of-RIB included. Only KEEPALIVEs may come before it.
    #[track_caller]
    pub fn expect_update(&mut self) -> Update {
        let start = Instant::now();
        loop {
            match self.receive() {
                Some(Message::Update(update)) => return update,
                Some(Message::Keepalive) if start.elapsed() < PATIENCE => {}
                other => panic!("expected an UPDATE, got {other:?}"),
            }
        }
    }

    /// The next UPDATE that is not an End-of-RIB.
    #[track_caller]
    pub fn expect_routes(&mut self) -> Update {
        loop {
            let update = self.expect_update();
            if !update.is_end_of_rib() {
                return update;
            }
        }
    }

    /// Every message until the other side closes the connection.
    #[track_caller]
    pub fn receive_until_closed(&mut self) -> Vec<Message> {
        let (start, mut messages) = (Instant::now(), Vec::new());
        while let Some(message) = self.receive() {
            messages.push(message);
            assert!(start.elapsed() < PATIENCE, "still open after {messages:?}");
        }
        messages
    }

    /// Checks that the other side ends the connection with this NOTIFICATION.
    #[track_caller]
    pub fn expect_closed_with(&mut self, code: u8, subcode: u8) {
        let messages = self.receive_until_closed();
        let last = messages.last().and_then(Message::error);
        assert_eq!(last, Some((code, subcode)), "in {messages:?}");
    }
}

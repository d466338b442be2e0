use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread::{self, JoinHandle};

use socket2::{SockRef, Socket};

use super::Answer;
use super::sctp::{self, Packet};
use crate::{Host, ip};

/// How a [`Responder`] treats requests for `/readyz`. It serves all others regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mood {
    /// It answers 200.
    Well,
    /// It answers 500.
    Sick,
    /// It answers only when its mood has changed.
    Stuck,
}

/// A server that gives an [`Answer`] to each TCP line, HTTP request, UDP datagram and SCTP INIT,
/// all on one port. Dropping it closes its sockets, as the death of a process would.
pub struct Responder {
    shared: Arc<Shared>,
    sockets: Vec<Socket>,
    threads: Vec<JoinHandle<io::Result<()>>>,
}

struct Shared {
    name: String,
    port: u16,
    mood: Mutex<Mood>,
    mood_changed: Condvar,
    is_running: AtomicBool,
    connections: Mutex<Vec<Weak<TcpStream>>>,
}

impl Responder {
    /// Listens on `port` of each of `addresses`. `::` alone takes both families.
    pub fn start(host: &Host, name: &str, addresses: &[&str], port: u16) -> Self {
        Self::start_in(Mood::Well, host, name, addresses, port)
    }

    pub(crate) fn start_in(
        mood: Mood,
        host: &Host,
        name: &str,
        addresses: &[&str],
        port: u16,
    ) -> Self {
        let mut service = Self {
            shared: Arc::new(Shared {
                name: name.to_owned(),
                port,
                mood: mood.into(),
                mood_changed: Condvar::new(),
                is_running: true.into(),
                connections: Mutex::default(),
            }),
            sockets: Vec::new(),
            threads: Vec::new(),
        };
        for address in addresses {
            host.enter(|| service.listen(SocketAddr::new(ip(address), port)))
                .unwrap_or_else(|error| panic!("{name} cannot listen on {address}: {error}"));
        }
        service
    }

    /// Changes how it answers `/readyz`.
    pub fn set(&self, mood: Mood) {
        *self.shared.mood.lock().unwrap() = mood;
        self.shared.mood_changed.notify_all();
    }

    fn listen(&mut self, address: SocketAddr) -> io::Result<()> {
        self.serve(TcpListener::bind(address)?.into(), Shared::serve_tcp)?;
        self.serve(UdpSocket::bind(address)?.into(), Shared::serve_udp)?;
        self.serve(sctp::socket(address.ip())?.into(), Shared::serve_sctp)
    }

    fn serve<S: From<Socket> + 'static>(
        &mut self,
        socket: Socket,
        serve_one: fn(&Arc<Shared>, &S) -> io::Result<()>,
    ) -> io::Result<()> {
        self.sockets.push(socket.try_clone()?);
        let shared = Arc::clone(&self.shared);
        self.threads.push(thread::spawn(move || {
            let socket = S::from(socket);
            while shared.is_running.load(SeqCst) {
                serve_one(&shared, &socket)?;
            }
            Ok(())
        }));
        Ok(())
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.shared.is_running.store(false, SeqCst);
        // This wakes the threads, even where it reports that the socket is not connected.
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        let connections = self.shared.connections.lock().unwrap();
        for connection in connections.iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        // Frees the threads that are stuck.
        self.set(Mood::Sick);
    }
}

impl Shared {
    fn answer(&self, client: IpAddr) -> String {
        let (server, client) = (self.name.clone(), client.to_canonical());
        Answer { server, client }.to_string()
    }

    fn is_ready(&self) -> bool {
        let (mood, is_stuck) = (self.mood.lock().unwrap(), |mood: &mut Mood| {
            *mood == Mood::Stuck
        });
        *self.mood_changed.wait_while(mood, is_stuck).unwrap() == Mood::Well
    }

    fn serve_tcp(self: &Arc<Self>, listener: &TcpListener) -> io::Result<()> {
        let (stream, client) = listener.accept()?;
        let (shared, stream) = (Arc::clone(self), Arc::new(stream));
        let mut connections = self.connections.lock().unwrap();
        connections.push(Arc::downgrade(&stream));
        thread::spawn(move || shared.converse(&stream, client.ip()));
        Ok(())
    }

    fn converse(&self, mut stream: &TcpStream, client: IpAddr) -> io::Result<()> {
        let answer = self.answer(client);
        let mut lines = BufReader::new(stream).lines();
        while let Some(line) = lines.next().transpose()? {
            if !line.starts_with("GET ") {
                stream.write_all(answer.as_bytes())?;
                continue;
            }
            let mut is_last = line.ends_with("HTTP/1.0");
            while let Some(header) = lines.next().transpose()?.filter(|line| !line.is_empty()) {
                is_last |= header.to_lowercase().replace(' ', "") == "connection:close";
            }
            let is_failing = line.starts_with("GET /readyz ") && !self.is_ready();
            let status = if is_failing { "500 Sick" } else { "200 OK" };
            let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}", answer.len());
            stream.write_all(format!("{head}\r\n\r\n{answer}").as_bytes())?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn serve_udp(self: &Arc<Self>, socket: &UdpSocket) -> io::Result<()> {
        let client = next_sender(socket)?;
        socket.recv(&mut [0; 1500])?;
        socket.send_to(self.answer(client.ip()).as_bytes(), client)?;
        Ok(())
    }

    fn serve_sctp(self: &Arc<Self>, socket: &UdpSocket) -> io::Result<()> {
        let (client, mut buffer) = (next_sender(socket)?, [0; 1500]);
        let length = socket.recv(&mut buffer)?;
        let is_for_us = |init: &Packet| (init.kind, init.destination) == (sctp::INIT, self.port);
        if let Some(init) = Packet::decode(&buffer[..length], client.ip()).filter(is_for_us) {
            let reply = Packet {
                source: init.destination,
                destination: init.source,
                verification_tag: init.initiate_tag,
                kind: sctp::INIT_ACK,
                initiate_tag: 1,
                cookie: self.answer(client.ip()).into(),
            };
            socket.send_to(&reply.encode(), client)?;
        }
        Ok(())
    }
}

/// Waits for a packet. Unlike `recv_from`, it copes with being woken by a shutdown.
fn next_sender(socket: &UdpSocket) -> io::Result<SocketAddr> {
    let sender = SockRef::from(socket).peek_sender()?.as_socket();
    sender.ok_or(io::ErrorKind::NotConnected.into())
}

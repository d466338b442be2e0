use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use socket2::SockRef;

use crate::{Host, PATIENCE};

const PORT: u16 = 8080;

/// How a [`Service`] treats requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mood {
    /// It answers 200.
    Well,
    /// It answers 500.
    Sick,
    /// It answers only when its mood has changed.
    Stuck,
}

/// An HTTP server on port 8080 of all of a host's addresses, which answers with the host's name.
///
/// Dropping it closes the port and every connection, as the death of a process would.
pub struct Service {
    listener: Arc<TcpListener>,
    state: Arc<State>,
    acceptor: Option<JoinHandle<()>>,
}

struct State {
    name: String,
    mood: Mutex<Mood>,
    changed: Condvar,
}

impl Service {
    /// What a probe on the same host asks for.
    pub const URL: &str = "http://127.0.0.1:8080/readyz";

    /// Starts one.
    pub fn start(host: &Host, mood: Mood) -> Self {
        let listener = host.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)));
        let listener = Arc::new(listener.expect("listen"));
        let state = Arc::new(State {
            name: host.name().to_owned(),
            mood: Mutex::new(mood),
            changed: Condvar::new(),
        });
        let acceptor = thread::spawn({
            let (listener, state) = (listener.clone(), state.clone());
            move || state.accept(&listener)
        });
        Self {
            listener,
            state,
            acceptor: Some(acceptor),
        }
    }

    /// Changes how it answers.
    pub fn set(&self, mood: Mood) {
        *self.state.mood.lock().unwrap() = mood;
        self.state.changed.notify_all();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
        self.set(Mood::Sick);
    }
}

impl State {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        let mut connections = Vec::new();
        while let Ok((stream, _)) = listener.accept() {
            let (stream, state) = (Arc::new(stream), self.clone());
            connections.push(Arc::downgrade(&stream));
            thread::spawn(move || state.serve(&stream));
        }
        for stream in connections.iter().filter_map(|stream| stream.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut requests = BufReader::new(stream);
        loop {
            read_head(&mut requests)?;
            let mood = self.mood.lock().unwrap();
            let mood = *self
                .changed
                .wait_while(mood, |mood| *mood == Mood::Stuck)
                .unwrap();
            let status = if mood == Mood::Well {
                "200 OK"
            } else {
                "500 Sick"
            };
            let (name, length) = (&self.name, self.name.len());
            let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n{name}");
            stream.write_all(answer.as_bytes())?;
        }
    }
}

/// One connection to a [`Service`].
#[derive(Debug)]
pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Connects from `host`.
    pub fn connect(host: &Host, to: IpAddr) -> io::Result<Self> {
        let stream = host.enter(|| TcpStream::connect_timeout(&(to, PORT).into(), PATIENCE))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Makes a request, and returns the name of the host that answered it with 200.
    pub fn get(&mut self) -> io::Result<String> {
        self.0
            .get_mut()
            .write_all(b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n")?;
        let head = read_head(&mut self.0)?;
        let length = head
            .trim_end()
            .rsplit(' ')
            .next()
            .and_then(|n| n.parse().ok());
        let mut name = String::new();
        self.0
            .by_ref()
            .take(length.unwrap_or(0))
            .read_to_string(&mut name)?;
        if !head.starts_with("HTTP/1.1 200") {
            return Err(io::Error::other(format!("{name} answered {head:?}")));
        }
        Ok(name)
    }
}

fn read_head(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

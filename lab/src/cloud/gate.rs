//! Stands in front of kube-apiserver, to see one program's writes and to stop it after any of them.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use super::{Api, http::Message};
use crate::Host;

/// Passes plain HTTP on to the apiserver. Writes to Leases are neither counted nor stopped.
pub struct Gate {
    port: u16,
    host: Host,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    writes: Vec<String>,
    /// How many writes there may be in all.
    limit: Option<usize>,
}

impl Gate {
    /// Listens on loopback of a host in the cloud's network.
    pub fn start(host: &Host) -> Self {
        let listener = host.enter(|| TcpListener::bind("127.0.0.1:0"));
        let listener = listener.expect("listen");
        let port = listener.local_addr().expect("a port").port();
        let state = Arc::<Mutex<State>>::default();
        let ours = Arc::downgrade(&state);
        let accept = move || {
            let with_state = |client| Some((client, ours.upgrade()?));
            for (client, state) in listener.incoming().flatten().map_while(with_state) {
                thread::spawn(move || serve(&client, state));
            }
        };
        host.enter(|| thread::spawn(accept));
        let host = host.clone();
        Self { port, host, state }
    }

    /// Writes a kubeconfig that leads here, with the rights of a service account in the namespace
    /// `vipd-openstack`.
    pub fn kubeconfig(&self, account: &str) -> PathBuf {
        let server = format!("http://127.0.0.1:{}", self.port);
        let user = format!("system:serviceaccount:vipd-openstack:{account}");
        let config = json!({
            "current-context": "lab",
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
            "clusters": [{ "name": "lab", "cluster": { "server": server } }],
            "users": [{ "name": "lab", "user": { "as": user } }],
        });
        (self.host).write(&format!("kubeconfig-{account}"), &config.to_string())
    }

    /// The method and the path of each write that took effect.
    pub fn writes(&self) -> Vec<String> {
        self.state.lock().unwrap().writes.clone()
    }

    /// Lets one more write take effect. Its answer is lost, and later writes are dropped.
    pub fn allow_one_write(&self) {
        let mut state = self.state.lock().unwrap();
        state.limit = Some(state.writes.len() + 1);
    }

    /// Lets every write pass again.
    pub fn open(&self) {
        self.state.lock().unwrap().limit = None;
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // The thread ends when it wakes and finds its state gone.
        self.state = Arc::default();
        let _ = (self.host).enter(|| TcpStream::connect(("127.0.0.1", self.port)));
    }
}

impl State {
    fn is_shut(&self) -> bool {
        self.limit == Some(self.writes.len())
    }
}

fn serve(mut client: &TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut request = Message::read(client)?;
    let (method, target) = request.words();
    let line = format!("{method} {target}");
    let is_counted = method != "GET" && !target.contains("/leases");
    request.first_line = format!("{line} HTTP/1.0");
    if !is_counted {
        drop(state);
        // A watch's answer has no end.
        let mut answer = request.send(Api::Kubernetes.port())?;
        return io::copy(&mut answer, &mut client).map(drop);
    }
    let mut state = state.lock().unwrap();
    if state.is_shut() {
        return Ok(());
    }
    let answer = request.exchange(Api::Kubernetes.port())?;
    if answer.words().1.starts_with('2') {
        state.writes.push(line);
    }
    if state.is_shut() {
        return Ok(());
    }
    answer.write(client)
}

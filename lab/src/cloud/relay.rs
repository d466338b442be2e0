//! Stands in front of kube-apiserver, to take it away from one program and no other.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

use socket2::{SockFilter, SockRef};

use super::Cluster;
use crate::Host;

const APISERVER: &str = "127.0.0.1:6443";

/// Passes TCP on to the apiserver, unless it is cut.
pub struct Relay {
    port: u16,
    host: Host,
    /// Both ends of each connection, or `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Cluster {
    /// Leads the programs that [`run`](Self::run) starts from now on through a relay.
    pub fn relay_kubernetes(&self) -> Relay {
        Relay::start(&self.host, &self.service_account())
    }
}

impl Relay {
    /// Listens on the apiserver's host, and points the kubeconfig at `path` to itself.
    pub(crate) fn start(host: &Host, path: &Path) -> Self {
        let listener = host.enter(|| TcpListener::bind("127.0.0.1:0"));
        let listener = listener.expect("listen");
        let address = listener.local_addr().expect("an address");
        let kubeconfig = fs::read_to_string(path).expect("read the kubeconfig");
        fs::write(path, kubeconfig.replace(APISERVER, &address.to_string())).expect("write it");

        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let ours = Arc::downgrade(&open);
        let accept = move || {
            for client in listener.incoming().flatten() {
                let Some(open) = ours.upgrade() else { return };
                if let Some(open) = &mut *open.lock().unwrap() {
                    open.extend(join(client).into_iter().flatten());
                }
            }
        };
        host.enter(|| thread::spawn(accept));
        Self {
            port: address.port(),
            host: host.clone(),
            open,
        }
    }

    /// Ends every connection, and each new one, until [`heal`](Self::heal).
    pub fn cut(&self) {
        for stream in self.open.lock().unwrap().take().into_iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Drops every packet of the open connections, as when one of several apiservers loses power. New
    /// connections pass.
    pub fn silence(&self) {
        const RETURN: u16 = 0x06;
        for stream in self.open.lock().unwrap().iter().flatten() {
            let keep_no_byte = [SockFilter::new(RETURN, 0, 0, 0)];
            let outcome = SockRef::from(stream).attach_filter(&keep_no_byte);
            outcome.expect("attach a filter");
        }
    }

    /// Lets new connections pass again.
    pub fn heal(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        // The thread ends when it wakes and finds its state gone.
        self.open = Arc::default();
        let wake = || TcpStream::connect(("127.0.0.1", self.port));
        let _ = self.host.enter(wake);
    }
}

fn join(client: TcpStream) -> io::Result<[TcpStream; 2]> {
    let server = TcpStream::connect(APISERVER)?;
    for (from, to) in [(&client, &server), (&server, &client)] {
        let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Write)
        });
    }
    Ok([client, server])
}

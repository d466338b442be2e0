//! Listening sockets, and the TCP-MD5 keys and TTL checks on them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::iter::successors;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::shared::{Shared, Task};
use super::ttl_filter::TtlFilter;
use super::{connection, failed_to, md5, tcp};
use crate::log_limit::LogLimit;
use crate::{Error, Password, PeerConfig};

const BACKLOG: u16 = 1024;

/// Out of descriptors, `accept` fails at once for as long as a connection waits.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Listeners {
    listeners: Vec<Listener>,
    tasks: Vec<Task>,
}

struct Listener {
    socket: Arc<TcpListener>,
    address: SocketAddr,
    takes_ipv4: bool,
    keys: BTreeMap<IpNet, Password>,
    ttl_filter: TtlFilter,
}

type Accepted = (Socket, SocketAddr);

impl Listeners {
    pub(super) fn bind(addresses: &[SocketAddr]) -> Result<Self, Error> {
        let bind = |&address: &SocketAddr| {
            let same_port = |other: &SocketAddr| other.is_ipv4() && other.port() == address.port();
            let dual_stack = address.ip().is_unspecified() && !addresses.iter().any(same_port);
            Listener::bind(address, address.ip().to_canonical().is_ipv4() || dual_stack)
                .map_err(failed_to(format!("listen on {address}")))
        };
        let listeners = addresses.iter().map(bind).collect::<Result<_, _>>()?;
        Ok(Self {
            listeners,
            tasks: Vec::new(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.listeners.is_empty()
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.listeners
            .iter()
            .map(|listener| listener.address)
            .collect()
    }

    pub(super) fn serve(&mut self, shared: &Arc<Shared>) {
        let serve =
            |listener: &Listener| shared.spawn(serve(shared.clone(), listener.socket.clone()));
        self.tasks = self.listeners.iter().map(serve).collect();
    }

    /// Fails if a peer that never dials would find another key than its own on every listener.
    pub(super) fn check_keys(&self, peers: &[(&PeerConfig, Option<IpNet>)]) -> Result<(), Error> {
        let holders = |listener: &Listener| listener.key_holders(peers);
        let holders: Vec<_> = self.listeners.iter().map(holders).collect();
        for &(config, from) in peers {
            let Some(from) = from.filter(|_| !config.dials()) else {
                continue;
            };
            let listeners = self.listeners.iter().zip(&holders);
            let rivals: Option<Vec<_>> = listeners
                .filter(|(listener, _)| listener.serves(config))
                .map(|(_, holders)| {
                    // The kernel takes the key of the longest prefix that matches.
                    let holder =
                        successors(Some(from), IpNet::supernet).find_map(|net| holders.get(&net));
                    holder.filter(|holder| holder.password != config.password)
                })
                .collect();
            if let Some(rival) = rivals.unwrap_or_default().first() {
                return Err(Error::PasswordConflict {
                    locked_out: config.id(),
                    key_of: rival.id(),
                });
            }
        }
        Ok(())
    }

    /// Sets each listener up for these peers, each given with the addresses that it comes from.
    ///
    /// A connection that was waiting when its key was set is unsigned, so it is dropped. The others
    /// that were waiting are returned.
    pub(super) fn provide(
        &mut self,
        peers: &[(&PeerConfig, Option<IpNet>)],
    ) -> Result<Vec<Accepted>, Error> {
        let mut waiting = Vec::new();
        for listener in &mut self.listeners {
            listener
                .set_ttl_filter(peers)
                .map_err(failed_to("set TTL security on a listener"))?;
            let holders = listener.key_holders(peers).into_iter();
            let keys = holders.filter_map(|(from, config)| Some((from, config.password.clone()?)));
            let added = listener
                .set_keys(keys.collect())
                .map_err(failed_to(format!(
                    "set a TCP-MD5 key on the listener at {}",
                    listener.address
                )))?;
            if added.is_empty() {
                continue;
            }
            let backlog = std::iter::from_fn(|| listener.accept_now());
            waiting.extend(
                backlog
                    .take(usize::from(BACKLOG) + 1)
                    .filter(|(_, remote)| {
                        !added
                            .iter()
                            .any(|peers| peers.contains(&remote.ip().to_canonical()))
                    }),
            );
        }
        Ok(waiting)
    }
}

impl Listener {
    fn bind(address: SocketAddr, takes_ipv4: bool) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        // The handshake must pass a peer's TTL check. Its own TTL is set once it is accepted.
        tcp::set_ttl_and_class(&socket, address.ip(), u8::MAX)?;
        if address.is_ipv6() {
            socket.set_only_v6(!takes_ipv4)?;
            tcp::set_ttl_and_class(&socket, Ipv4Addr::UNSPECIFIED.into(), u8::MAX)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG.into())?;
        Ok(Self {
            address: socket.local_addr()?.as_socket().unwrap_or(address),
            socket: Arc::new(TcpListener::from_std(socket.into())?),
            takes_ipv4,
            keys: BTreeMap::new(),
            ttl_filter: TtlFilter::default(),
        })
    }

    /// Asks the kernel, which may know of connections that tokio does not yet.
    fn accept_now(&self) -> Option<Accepted> {
        let (socket, remote) = SockRef::from(&*self.socket).accept().ok()?;
        Some((socket, remote.as_socket()?))
    }

    fn serves(&self, peer: &PeerConfig) -> bool {
        let local = self.address.ip().to_canonical();
        let family_fits = if peer.is_ipv4() {
            self.takes_ipv4
        } else {
            local.is_ipv6()
        };
        family_fits && (local.is_unspecified() || peer.source.is_none_or(|source| source == local))
    }

    /// Whose key each remote prefix gets. A peer that can dial gives way to one that cannot.
    fn key_holders<'a>(
        &self,
        peers: &[(&'a PeerConfig, Option<IpNet>)],
    ) -> BTreeMap<IpNet, &'a PeerConfig> {
        let mut holders = BTreeMap::new();
        for &(config, from) in peers {
            if let Some(from) = from.filter(|_| config.password.is_some() && self.serves(config)) {
                let holder = holders.entry(from).or_insert(config);
                if holder.dials() && !config.dials() {
                    *holder = config;
                }
            }
        }
        holders
    }

    fn set_ttl_filter(&mut self, peers: &[(&PeerConfig, Option<IpNet>)]) -> io::Result<()> {
        let least_ttls = peers.iter().filter_map(|&(config, from)| {
            let ttl = if config.ttl_security {
                config.min_ttl()
            } else {
                0
            };
            Some((from.filter(|_| self.serves(config))?, ttl))
        });
        let filter = TtlFilter::new(&Vec::from_iter(least_ttls));
        if filter != self.ttl_filter {
            filter.attach(&SockRef::from(&*self.socket))?;
            self.ttl_filter = filter;
        }
        Ok(())
    }

    /// Returns the addresses whose key is new.
    fn set_keys(&mut self, wanted: BTreeMap<IpNet, Password>) -> io::Result<Vec<IpNet>> {
        let socket = &SockRef::from(&*self.socket);
        let unwanted = self
            .keys
            .extract_if(.., |peers, _| !wanted.contains_key(peers));
        for (peers, _) in unwanted {
            md5::set_key(socket, peers, None)?;
        }
        let mut added = Vec::new();
        for (peers, key) in wanted {
            if self.keys.get(&peers) != Some(&key) {
                md5::set_key(socket, peers, Some(&key))?;
                self.keys.insert(peers, key);
                added.push(peers);
            }
        }
        Ok(added)
    }
}

async fn serve(shared: Arc<Shared>, listener: Arc<TcpListener>) {
    let mut log = LogLimit::default();
    loop {
        // Accepting under the lock means that no key can be set between this and `admit`.
        let admit = |context: &mut Context<'_>| {
            shared.with(|state, now| {
                let (stream, remote) = ready!(listener.poll_accept(context))?;
                connection::admit(&shared, state, now, stream.into_std()?.into(), remote);
                Poll::Ready(io::Result::Ok(()))
            })
        };
        match poll_fn(admit).await {
            Ok(()) => yield_now().await,
            Err(error) => {
                if log.allows(Instant::now(), "the listener") {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

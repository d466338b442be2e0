//! Runs BFD sessions on a thread of their own, so that route work never delays a packet.
//!
//! The thread runs at real-time priority where it may. It waits for no lock but that of its state,
//! which others hold only to start or stop a session.

mod filter;
mod ports;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::Notify;

use self::ports::Ports;
use self::sessions::{Caller, Sessions};
use super::failed_to;
use crate::bfd::{BfdConfig, BfdKey, BfdStatus};
use crate::engine::BfdPath;
use crate::{Error, PeerConfig, PeerId};

/// The most callers that wait for the speaker. Each one calls again every second.
const MAX_CALLERS: usize = 16;
/// The least time between two reports of callers, each of which costs the speaker a look at all peers.
const CALLER_INTERVAL: Duration = Duration::from_millis(100);
/// How soon news is offered again if the speaker was just taking the last.
const RETRY: Duration = Duration::from_millis(1);

/// The speaker's end of the BFD thread, which starts when the first peer needs it.
pub(super) struct Bfd {
    worker: Option<Arc<Worker>>,
    /// The address that each peer with BFD needs a socket on, and the same the other way round.
    addresses: BTreeMap<PeerId, SocketAddr>,
    users: BTreeMap<SocketAddr, BTreeSet<PeerId>>,
    on_change: Arc<Notify>,
    on_idle: Arc<Notify>,
}

/// How a session is to run.
pub(super) struct Order {
    pub(super) config: BfdConfig,
    pub(super) key: Option<BfdKey>,
    pub(super) independent: bool,
    pub(super) resume: bool,
}

/// What the thread has to tell the speaker.
#[derive(Default)]
pub(super) struct News {
    /// The latest status of each session that has changed. It counts failures, so none is lost.
    pub(super) changes: BTreeMap<PeerId, BfdStatus>,
    pub(super) callers: BTreeSet<Caller>,
}

struct Worker {
    state: Mutex<State>,
    /// The speaker looks here often, and may lose the CPU meanwhile. So the thread never waits for it.
    outbox: Mutex<News>,
    epoll: Epoll,
    wake: EventFd,
}

#[derive(Default)]
struct State {
    ports: Ports,
    sessions: Sessions,
    news: News,
    next_callers_at: Option<Instant>,
    released: bool,
}

impl Bfd {
    pub(super) fn new(on_change: Arc<Notify>, on_idle: Arc<Notify>) -> Self {
        Self {
            worker: None,
            addresses: BTreeMap::new(),
            users: BTreeMap::new(),
            on_change,
            on_idle,
        }
    }

    /// Binds the port that the peer needs with `config`, and frees one that no peer needs any more.
    pub(super) fn provide(
        &mut self,
        peer: &PeerId,
        config: Option<&PeerConfig>,
    ) -> Result<(), Error> {
        let needed = config.and_then(Ports::needed_by);
        if self.addresses.get(peer) == needed.as_ref() {
            return Ok(());
        }
        if let Some(old) = self.addresses.remove(peer)
            && let Some(users) = self.users.get_mut(&old)
        {
            users.remove(peer);
            if users.is_empty() {
                self.users.remove(&old);
            }
        }
        if let Some(new) = needed {
            self.addresses.insert(peer.clone(), new);
            self.users.entry(new).or_default().insert(peer.clone());
        }
        let wanted = Ports::without_clashes(&self.users.keys().copied().collect());
        if self.worker.is_none() && !wanted.is_empty() {
            self.worker = Some(self.spawn().map_err(failed_to("start the BFD thread"))?);
        }
        let bound = self.worker.as_ref().map(|worker| {
            worker.change(|state| {
                let vacate = |address| state.sessions.vacate(Instant::now(), address);
                state.ports.bind(&wanted, &worker.epoll, vacate)
            })
        });
        bound.unwrap_or(Ok(()))
    }

    fn spawn(&self) -> io::Result<Arc<Worker>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        // Edge-triggered, so the counter need not be read.
        epoll.add(
            &wake,
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, u64::MAX),
        )?;
        let worker = Arc::new(Worker {
            state: Mutex::default(),
            outbox: Mutex::default(),
            epoll,
            wake,
        });
        let (own, on_change, on_idle) =
            (worker.clone(), self.on_change.clone(), self.on_idle.clone());
        thread::Builder::new().name("bfd".into()).spawn(move || {
            if let Err(error) = ask_for_real_time() {
                tracing::info!("BFD runs without real-time priority: {error}");
            }
            if catch_unwind(AssertUnwindSafe(|| own.run(&on_change, &on_idle))).is_err() {
                // The timer task then finds the lock poisoned, which stops the speaker.
                on_change.notify_one();
            }
        })?;
        Ok(worker)
    }

    /// `is_leaving` tells the peers whose sessions are about to be stopped.
    pub(super) fn start(
        &self,
        peer: PeerId,
        path: BfdPath,
        order: Order,
        is_leaving: impl Fn(&PeerId) -> bool,
    ) {
        self.change(|state| (state.sessions).start(Instant::now(), peer, path, order, is_leaving));
    }

    pub(super) fn stop(&self, peer: &PeerId, pause: Option<Duration>) {
        self.change(|state| {
            state.sessions.stop(Instant::now(), peer, pause);
            state.news.changes.remove(peer);
        });
        if let Some(worker) = &self.worker {
            worker.outbox().changes.remove(peer);
        }
    }

    /// Closes the ports, and lets the thread end once its sessions have told their peers.
    pub(super) fn release(&mut self) {
        self.change(|state| {
            state.ports = Ports::default();
            state.released = true;
        });
        self.worker = None;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.worker
            .as_ref()
            .is_none_or(|worker| worker.lock().sessions.len() == 0)
    }

    /// Whether a session that was stopped or paused is still telling its peer.
    pub(super) fn is_stopping(&self) -> bool {
        (self.worker.as_ref()).is_some_and(|worker| worker.lock().sessions.is_stopping())
    }

    pub(super) fn take_news(&self) -> News {
        let take = |worker: &Arc<Worker>| {
            assert!(!worker.state.is_poisoned(), "the BFD thread panicked");
            mem::take(&mut *worker.outbox())
        };
        self.worker.as_ref().map(take).unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        if let Some(worker) = &self.worker {
            worker.change(change);
        }
    }
}

impl Worker {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the BFD thread panicked")
    }

    fn outbox(&self) -> MutexGuard<'_, News> {
        self.outbox.lock().expect("the BFD thread panicked")
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        // It fails only if the counter is full, which 2^64 changes would take.
        let _ = self.wake.write(1);
        result
    }

    fn run(&self, on_change: &Notify, on_idle: &Notify) {
        let mut was_stopping = false;
        loop {
            let mut state = self.lock();
            // Packets are read after the clock, so that a stall of ours is not taken for silence.
            let now = Instant::now();
            was_stopping |= state.sessions.is_stopping();
            let deadline = state.step(now, &self.epoll);
            let has_posted = self.post(&mut state.news);
            let retry = (!state.news.is_empty()).then(|| now + RETRY);
            let has_stopped = !state.sessions.is_stopping() && mem::take(&mut was_stopping);
            let is_done = state.released && state.sessions.len() == 0;
            drop(state);
            if has_posted {
                on_change.notify_one();
            }
            if has_stopped {
                on_idle.notify_waiters();
            }
            if is_done {
                return;
            }
            self.sleep_until(deadline.into_iter().chain(retry).min());
        }
    }

    /// Returns whether there was news, and the outbox was free to take it.
    fn post(&self, news: &mut News) -> bool {
        let outbox = (!news.is_empty()).then(|| self.outbox.try_lock());
        let Some(Ok(mut outbox)) = outbox else {
            return false;
        };
        outbox.changes.append(&mut news.changes);
        if !news.callers.is_empty() {
            outbox.callers = mem::take(&mut news.callers);
        }
        true
    }

    fn sleep_until(&self, deadline: Option<Instant>) {
        let timeout = deadline.map_or(EpollTimeout::NONE, |deadline| {
            // epoll counts whole milliseconds, and waking early would spin.
            let left = deadline.saturating_duration_since(Instant::now());
            let rounded = left + Duration::from_nanos(999_999);
            rounded.try_into().unwrap_or(EpollTimeout::MAX)
        });
        // A signal only ends the wait early.
        let _ = self.epoll.wait(&mut [EpollEvent::empty()], timeout);
    }
}

impl State {
    /// Reads what has come and sends what is due. Returns when to come back.
    fn step(&mut self, now: Instant, epoll: &Epoll) -> Option<Instant> {
        let sockets = 1 + self.sessions.len() + self.ports.listeners().count();
        let mut events = vec![EpollEvent::empty(); sockets];
        let count = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        let ready = events[..count].iter().map(EpollEvent::data).collect();
        self.sessions.receive(now, &ready, epoll);

        let takes_callers = self.next_callers_at.is_none_or(|at| at <= now);
        let mut has_strays = false;
        for (is_multihop, listener) in self.ports.listeners() {
            listener.receive(now, &ready, epoll, |envelope, bytes| {
                let stray = self.sessions.handle_stray(is_multihop, envelope, bytes);
                has_strays |= stray.is_some();
                if let Some(caller) = stray.and_then(|it| Caller::of(&it, envelope, is_multihop))
                    && takes_callers
                    && self.news.callers.len() < MAX_CALLERS
                {
                    self.news.callers.insert(caller);
                    self.next_callers_at = Some(now + CALLER_INTERVAL);
                }
            });
        }
        let deadline = self.sessions.advance(now, epoll, &mut self.news);
        let review = self.ports.review(now, has_strays, epoll);
        let rests = self
            .ports
            .listeners()
            .filter_map(|(_, it)| it.rests_until());
        rests.chain(deadline).chain(review).min()
    }
}

impl News {
    fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.callers.is_empty()
    }
}

/// The lowest real-time priority is enough to go before every ordinary thread. It takes
/// `CAP_SYS_NICE`, or an `RLIMIT_RTPRIO` of 1.
fn ask_for_real_time() -> io::Result<()> {
    #[expect(unsafe_code, reason = "no dependency wraps pthread_setschedparam")]
    // SAFETY: `sched_param` holds only integers, and the call reads it for the calling thread.
    let code = unsafe {
        let mut parameters: libc::sched_param = mem::zeroed();
        parameters.sched_priority = 1;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters)
    };
    match code {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

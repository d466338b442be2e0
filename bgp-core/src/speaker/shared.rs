//! The state that a speaker's tasks share, and the carrying out of the engine's actions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem};

use tokio::runtime;
use tokio::sync::{Notify, broadcast};
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{sleep_until, timeout};

use super::bfd::Bfd;
use super::connection::{self, Control};
use super::discovery::Discoveries;
use super::host::{Host, HostReader};
use super::listener::Listeners;
use super::{Events, failed_to, md5};
use crate::config::Target;
use crate::engine::{Action, ConnectionId, Engine};
use crate::{Error, Event, PeerConfig, PeerId};

pub(super) struct Shared {
    state: Mutex<State>,
    runtime: runtime::Handle,
    host: HostReader,
    /// Wakes the timer task: the deadline moved forward, or BFD has news.
    timer: Arc<Notify>,
    /// Wakes those who wait for the speaker to stop.
    progress: Arc<Notify>,
}

pub(super) struct State {
    pub(super) engine: Engine,
    /// The connections that have a task, also those that the engine has closed.
    pub(super) connections: BTreeMap<ConnectionId, Control>,
    pub(super) listeners: Listeners,
    pub(super) bfd: Bfd,
    /// BFD sessions that stop once these connections have ended. BIRD takes an AdminDown that
    /// overtakes the close for an error, and then refuses the next session for a minute.
    bfd_to_stop: BTreeMap<PeerId, Vec<ConnectionId>>,
    discoveries: Discoveries,
    /// What the timer task sleeps until.
    alarm: Option<Instant>,
    timer_task: Option<Task>,
    events: Option<broadcast::Sender<Event>>,
}

/// A task that ends when this is dropped.
pub(super) struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Shared {
    pub(super) fn start(engine: Engine, listeners: Listeners) -> Arc<Self> {
        let (timer, progress) = (Arc::<Notify>::default(), Arc::<Notify>::default());
        let state = State {
            engine,
            connections: BTreeMap::new(),
            listeners,
            bfd: Bfd::new(timer.clone(), progress.clone()),
            bfd_to_stop: BTreeMap::new(),
            discoveries: Discoveries::default(),
            alarm: None,
            timer_task: None,
            events: Some(broadcast::Sender::new(Events::CAPACITY)),
        };
        let shared = Arc::new(Self {
            state: Mutex::new(state),
            runtime: runtime::Handle::current(),
            host: HostReader::default(),
            timer,
            progress,
        });
        shared.with(|state, _| {
            state.timer_task = Some(shared.spawn(shared.clone().keep_time()));
            state.listeners.serve(&shared);
        });
        shared
    }

    /// Runs `work`, then does what the engine asks for.
    pub(super) fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.lock();
        let result = work(&mut state, tokio::time::Instant::now().into_std());
        self.dispatch(&mut state);
        result
    }

    pub(super) fn engine<T>(self: &Arc<Self>, work: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        self.with(|state, now| work(&mut state.engine, now))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        // After a panic every task ends here. That closes the sessions, which is the safe outcome.
        self.state.lock().expect("the speaker panicked earlier")
    }

    fn dispatch(self: &Arc<Self>, state: &mut State) {
        let mut closing = Vec::new();
        while let Some(action) = state.engine.poll_action() {
            match action {
                Action::Dial {
                    connection,
                    transport,
                } => connection::start(self, state, connection, transport, None),
                Action::Transmit { connection } => connection::wake(state, connection, None),
                Action::Close {
                    connection,
                    farewell,
                } => {
                    connection::wake(state, connection, Some(farewell));
                    closing.push(connection);
                }
                Action::StartBfd {
                    peer,
                    path,
                    config,
                    resume,
                } => {
                    if state.bfd_to_stop.remove(&peer).is_some() {
                        state.bfd.stop(&peer, None);
                    }
                    state.bfd.start(peer, path, config, resume);
                }
                Action::PauseBfd { peer, time } => state.bfd.stop(&peer, Some(time)),
                Action::StopBfd { peer } => {
                    _ = state.bfd_to_stop.insert(peer, mem::take(&mut closing))
                }
            }
        }
        state.stop_bfd_where_closed();
        while let Some(event) = state.engine.poll_event() {
            // Having no subscriber is not an error.
            let _ = state.events.as_ref().map(|events| events.send(event));
        }
        if let Some(deadline) = state.engine.poll_timeout()
            && state.alarm.is_none_or(|alarm| deadline < alarm)
        {
            state.alarm = Some(deadline);
            self.timer.notify_one();
        }
        if state.engine.is_stopping() {
            self.progress.notify_waiters();
        }
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let (alarm, now) = self.with(|state, now| {
                for (peer, status) in state.bfd.take_changes() {
                    state.engine.handle_bfd(now, &peer, status);
                }
                state.engine.handle_timeout(now);
                state.alarm = state.engine.poll_timeout();
                (state.alarm, now)
            });
            match alarm {
                Some(alarm) if alarm <= now => yield_now().await,
                Some(alarm) => tokio::select! {
                    () = sleep_until(alarm.into()) => {}
                    () = self.timer.notified() => {}
                },
                None => self.timer.notified().await,
            }
        }
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(self.runtime.spawn(task).abort_handle())
    }

    pub(super) fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// The host's own addresses, as they are now.
    pub(super) async fn host(&self) -> io::Result<Arc<Host>> {
        let shared = self.lock().engine.shared_addresses().clone();
        self.host.read(shared).await
    }

    pub(super) fn subscribe(&self) -> Events {
        let receiver = self
            .lock()
            .events
            .as_ref()
            .map(broadcast::Sender::subscribe);
        Events(receiver.unwrap_or_else(|| broadcast::channel(1).1))
    }

    /// Adds or changes a peer, provided that the system grants all that it needs.
    pub(super) fn configure<T>(
        self: &Arc<Self>,
        config: PeerConfig,
        check: impl FnOnce(&Engine, &PeerConfig) -> Result<(), Error>,
        apply: impl FnOnce(&mut Engine, Instant, PeerConfig) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = self.with(|state, now| {
            check(&state.engine, &config)?;
            if !config.dials() && state.listeners.is_empty() {
                return Err(Error::NotListening(config.id()));
            }
            if let Some(password) = &config.password {
                md5::probe(password).map_err(failed_to("sign TCP segments with MD5"))?;
            }
            self.provide(state, now, Some(&config))?;
            apply(&mut state.engine, now, config)
        });
        if result.is_err() {
            self.refresh_resources();
        }
        result
    }

    pub(super) fn refresh_resources(self: &Arc<Self>) {
        if let Err(error) = self.with(|state, now| self.provide(state, now, None)) {
            tracing::error!("{error}");
        }
    }

    /// Makes the listeners' keys, the BFD ports and the discovery sockets what the peers need, with
    /// `candidate` in place of the peer of its name.
    pub(super) fn provide(
        self: &Arc<Self>,
        state: &mut State,
        now: Instant,
        candidate: Option<&PeerConfig>,
    ) -> Result<(), Error> {
        if state.engine.is_stopping() {
            return Ok(());
        }
        let _runtime = self.runtime.enter();
        let peers = state.engine.configs_with(candidate);
        let configs = || peers.iter().map(|&(config, _)| config);
        match state.listeners.check_keys(&peers) {
            // An unnumbered peer's address comes later, when there is no call left to refuse.
            Err(conflict) if candidate.is_none() => tracing::warn!("{conflict}"),
            Err(_) => {
                let mut fixed = peers.clone();
                fixed.retain(|(config, _)| config.target != Target::Unnumbered);
                state.listeners.check_keys(&fixed)?;
            }
            Ok(()) => {}
        }
        state.bfd.provide(configs())?;
        state.discoveries.provide(self, configs())?;
        for (socket, remote) in state.listeners.provide(&peers)? {
            connection::admit(self, state, now, socket, remote);
        }
        Ok(())
    }

    /// Waits for `done`, or until patience runs out. Only for use while stopping.
    pub(super) async fn wait_until(&self, patience: Duration, done: impl Fn(&State) -> bool) {
        let wait = async {
            loop {
                let progress = self.progress.notified();
                if done(&self.lock()) {
                    return;
                }
                progress.await;
            }
        };
        let _ = timeout(patience, wait).await;
    }

    /// Gives every resource back, once the engine has closed its connections.
    pub(super) async fn stop(self: &Arc<Self>, patience: Duration) {
        self.wait_until(patience, |state| {
            state.connections.is_empty() && state.bfd.is_idle()
        })
        .await;
        self.lock().release();
        // Lets the aborted tasks drop their sockets.
        yield_now().await;
    }

    /// Stops without waiting, because the last handle is gone.
    pub(super) fn abandon(self: &Arc<Self>) {
        if !self.state.is_poisoned() {
            self.engine(|engine, now| engine.shutdown(now, ""));
            self.lock().release();
        }
    }
}

impl State {
    fn stop_bfd_where_closed(&mut self) {
        self.bfd_to_stop.retain(|peer, closing| {
            closing.retain(|id| self.connections.contains_key(id));
            if closing.is_empty() {
                self.bfd.stop(peer, None);
            }
            !closing.is_empty()
        });
    }

    fn release(&mut self) {
        self.bfd_to_stop.values_mut().for_each(Vec::clear);
        self.stop_bfd_where_closed();
        self.listeners = Listeners::default();
        self.discoveries = Discoveries::default();
        self.bfd.release();
        self.timer_task = None;
        self.events = None;
    }
}

//! The state that a speaker's tasks share, and the carrying out of the engine's actions.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem};

use tokio::runtime;
use tokio::sync::{Notify, SetOnce, broadcast};
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{sleep_until, timeout};

use super::bfd::{Bfd, Order};
use super::connection::{self, Control};
use super::discovery::Discoveries;
use super::host::{Host, HostReader};
use super::listener::Listeners;
use super::route_changes::Readers;
use super::supervise::{RuntimeGuard, stop_on_panic};
use super::{Events, StopReason, carrier};
use crate::engine::{Action, CollectorId, ConnectionId, Engine};
use crate::{Event, PeerId};

pub(super) struct Shared {
    state: Mutex<State>,
    runtime: runtime::Handle,
    host: HostReader,
    /// Wakes the timer task, because the deadline moved forward or a BFD session changed.
    timer: Arc<Notify>,
    /// Wakes those who wait for a step of stopping to finish.
    progress: Arc<Notify>,
    /// Set as the speaker stops, to the first reason that it had.
    pub(super) stopped: SetOnce<StopReason>,
    /// What the engine had to say about the config, which each subscriber gets first.
    first_event: Option<Event>,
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
    pub(super) discoveries: Discoveries,
    pub(super) readers: Readers,
    /// Each wakes the task that reports to a BMP collector.
    pub(super) collectors: BTreeMap<CollectorId, Arc<Notify>>,
    /// What the timer task sleeps until.
    alarm: Option<Instant>,
    timer_task: Option<Task>,
    /// It starts with the first connection to a neighbour.
    carrier_task: Option<Task>,
    /// `None` once the speaker has stopped.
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
    pub(super) fn start(mut engine: Engine, listeners: Listeners) -> Arc<Self> {
        let (timer, progress) = (Arc::<Notify>::default(), Arc::<Notify>::default());
        let first_event = engine.poll_event();
        let state = State {
            engine,
            connections: BTreeMap::new(),
            listeners,
            bfd: Bfd::new(timer.clone(), progress.clone()),
            bfd_to_stop: BTreeMap::new(),
            discoveries: Discoveries::default(),
            readers: Readers::default(),
            collectors: BTreeMap::new(),
            alarm: None,
            timer_task: None,
            carrier_task: None,
            events: Some(broadcast::Sender::new(Events::CAPACITY)),
        };
        let shared = Arc::new(Self {
            state: Mutex::new(state),
            runtime: runtime::Handle::current(),
            host: HostReader::default(),
            timer,
            progress,
            stopped: SetOnce::new(),
            first_event,
        });
        // The guard takes the lock if the runtime refuses the task, so the lock is not held yet.
        let guard = RuntimeGuard(shared.clone());
        let timers = async move { stop_on_panic(guard.0.clone(), guard.0.run_timers()).await };
        let timer_task = Task(shared.runtime.spawn(timers).abort_handle());
        shared.with(|state, _| {
            state.timer_task = Some(timer_task);
            state.listeners.serve(&shared);
        });
        shared
    }

    /// Runs `work`, then does what the engine asks for.
    pub(super) fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut State, Instant) -> T) -> T {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut state = self.lock();
            let result = work(&mut state, now());
            self.dispatch(&mut state);
            result
        }));
        // A panic in a caller's task can leave the state half changed, so it ends the speaker too.
        outcome.unwrap_or_else(|payload| {
            self.stop_now(StopReason::from_panic(&*payload));
            resume_unwind(payload)
        })
    }

    pub(super) fn engine<T>(self: &Arc<Self>, work: impl FnOnce(&mut Engine, Instant) -> T) -> T {
        self.with(|state, now| work(&mut state.engine, now))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        // After a panic the speaker is stopped, and the state is only read to say so.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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
                Action::Report { collector } => {
                    if let Some(wake) = state.collectors.get(&collector) {
                        wake.notify_one();
                    }
                }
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
                    key,
                    independent,
                    resume,
                } => {
                    if state.bfd_to_stop.remove(&peer).is_some() {
                        state.bfd.stop(&peer, None);
                    }
                    let order = Order {
                        config,
                        key,
                        independent,
                        resume,
                    };
                    let is_leaving = |other: &PeerId| state.bfd_to_stop.contains_key(other);
                    state.bfd.start(peer, path, order, is_leaving);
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
        for journal in state.engine.take_journals() {
            state.readers.record(&journal);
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

    async fn run_timers(self: &Arc<Self>) {
        loop {
            let (alarm, now) = self.with(|state, now| {
                let news = state.bfd.take_news();
                for (peer, status) in news.changes {
                    state.engine.handle_bfd(now, &peer, status);
                }
                for caller in news.callers {
                    (state.engine).handle_unsolicited_bfd(now, &caller.link(), caller.is_multihop);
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

    pub(super) fn watch_carriers(self: &Arc<Self>) {
        self.with(|state, _| {
            if state.carrier_task.is_none() && state.is_running() {
                // A sandbox may forbid netlink, which leaves a dead link to the timers.
                state.carrier_task = carrier::watch(self)
                    .inspect_err(|error| tracing::debug!("cannot watch interfaces: {error}"))
                    .ok();
            }
        });
    }

    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(self.spawn_detached(task))
    }

    pub(super) fn spawn_detached(
        self: &Arc<Self>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        let task = stop_on_panic(self.clone(), task);
        self.runtime.spawn(task).abort_handle()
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
        let receiver = receiver.unwrap_or_else(|| broadcast::channel(1).1);
        Events::new(self.first_event.clone(), receiver)
    }

    /// Waits for `done`, or until the time limit has passed. Only for use while stopping.
    pub(super) async fn wait_until(&self, time_limit: Duration, done: impl Fn(&State) -> bool) {
        let wait = async {
            loop {
                let progress = self.progress.notified();
                if self.stopped.initialized() || done(&self.lock()) {
                    return;
                }
                progress.await;
            }
        };
        let _ = timeout(time_limit, wait).await;
    }

    /// Gives every resource back, once the engine has closed its connections.
    pub(super) async fn stop(self: &Arc<Self>, time_limit: Duration, reason: StopReason) {
        self.wait_until(time_limit, |state| {
            state.connections.is_empty() && state.bfd.is_idle()
        })
        .await;
        {
            let mut state = self.lock();
            let _ = self.stopped.set(reason);
            state.release();
        }
        // Lets the aborted tasks drop their sockets.
        yield_now().await;
    }

    /// Stops without waiting, unless it has stopped already. The connections' tasks go on to send
    /// their Cease, if they still run.
    pub(super) fn stop_now(self: &Arc<Self>, reason: StopReason) {
        // The timer task is dropped on every stop, and must not wait for the lock then.
        if self.stopped.initialized() {
            return;
        }
        let mut state = self.lock();
        if self.stopped.set(reason.clone()).is_err() {
            return;
        }
        let message = match reason {
            StopReason::Shutdown | StopReason::Suspended => "",
            StopReason::RuntimeShutDown | StopReason::Panicked(_) => "the speaker has failed",
        };
        // What panicked once may panic again, and the sockets have to close regardless.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            state.engine.shutdown(now(), message);
            self.dispatch(&mut state);
        }));
        state.connections.values_mut().for_each(Control::close);
        let _ = catch_unwind(AssertUnwindSafe(|| state.release()));
    }
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl State {
    pub(super) fn is_running(&self) -> bool {
        self.events.is_some()
    }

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
        self.listeners = Listeners::default();
        self.discoveries = Discoveries::default();
        self.timer_task = None;
        self.carrier_task = None;
        self.events = None;
        self.readers.wake_all();
        self.bfd_to_stop.values_mut().for_each(Vec::clear);
        self.stop_bfd_where_closed();
        self.bfd.release();
    }
}

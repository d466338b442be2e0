//! One BFD session in asynchronous mode, without echo (RFC 5880 §6.8).

use std::mem;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use super::authentication::Authenticator;
use super::{BfdConfig, BfdKey, BfdState as State, BfdStatus, Diagnostic, Packet};
use crate::jitter::Jitter;

/// RFC 5880 §6.8.3: the shortest interval of a session that is not up.
const SLOW: Duration = Duration::from_secs(1);

/// How long a resumed session listens for a peer that is still up, beyond its own interval.
const LISTEN: Duration = Duration::from_secs(5);

/// How often a pause is announced, in case a packet is lost.
const PAUSE_PACKETS: u8 = 3;

/// One end of a BFD session.
///
/// After any input, send what [`poll_transmit`](Self::poll_transmit) gives, look at
/// [`status`](Self::status), and wait for a packet or until [`poll_timeout`](Self::poll_timeout).
#[derive(Debug)]
pub struct Session {
    config: BfdConfig,
    discriminator: NonZeroU32,
    authenticator: Authenticator,
    /// The C bit of our packets.
    independent: bool,
    state: State,
    diagnostic: Diagnostic,
    failures: u64,
    /// What our packets say.
    advertised: Intervals,
    /// What our timers use. The two differ only during a poll sequence.
    in_force: Intervals,
    polling: bool,
    owes_final: bool,
    /// The state changed, which the peer should not have to wait for.
    owes_news: bool,
    remote: Remote,
    /// When the last packet left, and the share of the interval to wait after it, in thousandths.
    last_sent: (Instant, u32),
    /// When a session that was shut down stops saying so.
    leave_at: Option<Instant>,
    /// How many packets a paused session has yet to send.
    pause_packets: Option<u8>,
    /// Until when a resumed session is silent, unless it hears the peer first.
    listen_until: Option<Instant>,
    jitter: Jitter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Intervals {
    transmit: Duration,
    receive: Duration,
}

/// What the peer's last packet said.
#[derive(Debug, Default)]
struct Remote {
    heard_at: Option<Instant>,
    packet: Packet,
    /// The detection time that followed from it, which outlasts the rest.
    detection_time: Duration,
}

impl Session {
    /// A session that is down. No other session of this system may have its `discriminator`.
    pub fn new(now: Instant, config: BfdConfig, discriminator: NonZeroU32, seed: u64) -> Self {
        let intervals = Intervals::wanted(config, State::Down);
        let mut jitter = Jitter::new(seed);
        Self {
            config,
            discriminator,
            authenticator: Authenticator::new(jitter.next() as u32),
            independent: false,
            state: State::Down,
            diagnostic: Diagnostic::NONE,
            failures: 0,
            advertised: intervals,
            in_force: intervals,
            polling: false,
            owes_final: false,
            owes_news: true,
            remote: Remote::default(),
            last_sent: (now, 0),
            leave_at: None,
            pause_packets: None,
            listen_until: None,
            jitter,
        }
    }

    /// Carries on a session that an earlier process [paused](Self::pause), if the peer still has it.
    ///
    /// It is silent until it hears the peer. If the peer is up, so is this session, and it takes
    /// the discriminator that the peer knows. Otherwise it starts like any other.
    pub fn resume(&mut self, now: Instant) {
        self.listen_until = Some(now + self.config.receive_interval() + LISTEN);
    }

    /// Asks the peer to stay up through a silence of `time` (RFC 5880 §6.8.12), and ends. A session
    /// that is not up is shut down instead.
    ///
    /// This is for a graceful restart. RFC 5882 §4.3 has `AdminDown` for that, but BIRD 2.0 and
    /// FRR 8 take it for a failure, and drop the routes.
    ///
    /// With a key, the next process has to go on from our last sequence number. So the last packets
    /// give that as our discriminator (RFC 5880 §6.3), which the peer repeats in all that it sends.
    pub fn pause(&mut self, now: Instant, time: Duration) {
        if self.listen_until.is_some() {
            self.pause_packets = Some(0);
        } else if self.state == State::Up {
            let time = time.min(Duration::from_secs(4095));
            self.advertised.transmit = self.advertised.transmit.max(time / u8::MAX.into());
            let pace = self.advertised.transmit.max(self.transmit_interval());
            let multiplier = time
                .as_micros()
                .div_ceil(pace.as_micros())
                .try_into()
                .unwrap_or(u8::MAX);
            self.config.multiplier = self.config.multiplier.max(multiplier);
            self.polling = true;
            self.pause_packets = Some(PAUSE_PACKETS);
            if self.authenticator.key.is_some() {
                let next = (self.authenticator.next_sequence).wrapping_add(PAUSE_PACKETS.into());
                self.discriminator = NonZeroU32::new(next).unwrap_or(NonZeroU32::MIN);
            }
        } else {
            self.shut_down(now);
        }
    }

    /// What the peer's packets name this session by.
    pub fn discriminator(&self) -> NonZeroU32 {
        self.discriminator
    }

    /// Changes the timers without disturbing the session.
    pub fn set_config(&mut self, config: BfdConfig) {
        self.config = config;
        self.advertise();
    }

    /// Signs our packets with `key`, and takes only those that are signed with it.
    pub fn set_key(&mut self, key: Option<BfdKey>) {
        self.authenticator.key = key;
    }

    /// Sets the C bit. It tells the peer that a failure is never the result of a planned restart, and
    /// so should end a graceful restart too (RFC 5882 §4.3.1). That holds for one who
    /// [pauses](Self::pause).
    pub fn set_independent(&mut self, independent: bool) {
        self.independent = independent;
    }

    /// Whether it takes packets for a discriminator that is not its own.
    #[cfg(feature = "tokio")]
    pub(crate) fn takes_any_discriminator(&self) -> bool {
        self.listen_until.is_some() || self.waits_for_peer()
    }

    /// Goes `AdminDown` for good, which tells the peer that the path is not at fault.
    pub fn shut_down(&mut self, now: Instant) {
        self.listen_until = None;
        if self.state != State::AdminDown {
            // RFC 5880 §6.8.16: say so for a detection time, in case a packet is lost.
            self.leave_at = Some(now + self.transmit_interval() * self.config.multiplier().into());
            self.enter(State::AdminDown, Diagnostic::ADMINISTRATIVELY_DOWN);
        }
    }

    /// Whether the session was shut down or paused, and the peer knows or has had its chance to.
    pub fn is_finished(&self) -> bool {
        let peer_relies_on_us = matches!(self.remote.packet.state, State::Init | State::Up);
        let has_left = self.state == State::AdminDown
            && !self.owes_news
            && (self.leave_at.is_none() || !peer_relies_on_us);
        has_left || self.pause_packets == Some(0)
    }

    /// A packet came from the peer (RFC 5880 §6.8.6). The caller has checked its TTL.
    pub fn handle_packet(&mut self, now: Instant, packet: &Packet) {
        let for_us = match packet.your_discriminator {
            0 => matches!(packet.state, State::Down | State::AdminDown),
            yours if yours == self.discriminator.get() || self.listen_until.is_some() => true,
            // FRR goes on naming an earlier session of ours until it hears the next (RFC 5880 §6.8.1
            // has it forget), and a passive end never speaks first.
            _ => self.waits_for_peer() && packet.state == State::Down,
        };
        let valid = packet.detect_multiplier != 0 && packet.my_discriminator != 0;
        let memory = 2 * self.remote.detection_time;
        if !for_us
            || !valid
            || self.pause_packets.is_some()
            || !self.authenticator.admits(now, packet, memory)
        {
            return;
        }
        if self.listen_until.take().is_some()
            && let Some(known) = NonZeroU32::new(packet.your_discriminator)
        {
            self.discriminator = known;
            self.authenticator.next_sequence = known.get();
            if packet.state == State::Up {
                self.enter(State::Up, Diagnostic::NONE);
            }
        }
        self.remote.heard_at = Some(now);
        self.remote.packet = packet.clone();
        self.remote.detection_time = self.detection_time();
        if packet.final_ && mem::take(&mut self.polling) {
            self.in_force = self.advertised;
            self.advertise();
        }
        match (self.state, packet.state) {
            (State::AdminDown, _) => return,
            (State::Init | State::Up, State::AdminDown) => {
                self.enter(State::Down, Diagnostic::NEIGHBOR_SIGNALED_SESSION_DOWN);
            }
            (State::Up, State::Down) => self.fail(Diagnostic::NEIGHBOR_SIGNALED_SESSION_DOWN),
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down, State::Init) | (State::Init, State::Init | State::Up) => {
                self.enter(State::Up, Diagnostic::NONE);
            }
            _ => {}
        }
        self.owes_final |= packet.poll;
    }

    /// Time has passed. Calling this early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.leave_at.take_if(|at| *at <= now);
        self.listen_until.take_if(|until| *until <= now);
        if self
            .detection_deadline()
            .is_none_or(|deadline| now < deadline)
        {
            return;
        }
        // RFC 5880 §6.8.1: forget the peer, which may come back with another discriminator.
        let control_plane_independent = self.remote.packet.control_plane_independent;
        self.remote.heard_at = None;
        self.remote.packet = Packet {
            control_plane_independent,
            ..Packet::default()
        };
        if matches!(self.state, State::Init | State::Up) {
            self.fail(Diagnostic::CONTROL_DETECTION_TIME_EXPIRED);
        }
    }

    /// The next packet to send. Call it until it gives none.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Packet> {
        if self.listen_until.is_some() {
            return None;
        }
        if let Some(left) = &mut self.pause_packets {
            *left = left.checked_sub(1)?;
            (self.owes_news, self.owes_final) = (true, false);
        }
        if self.waits_for_peer() {
            self.owes_news = false;
            return None;
        }
        // RFC 5880 §6.8.7: the answer to a poll leaves at once, and is never itself a poll.
        let final_ = mem::take(&mut self.owes_final);
        if !final_ {
            if !mem::take(&mut self.owes_news) && self.next_periodic().is_none_or(|at| now < at) {
                return None;
            }
            // At most 90%, as a multiplier of 1 demands. It also leaves room for a late timer.
            self.last_sent = (now, self.jitter.permille(900));
        }
        Some(self.authenticator.sign(Packet {
            diagnostic: self.diagnostic,
            state: self.state,
            poll: self.polling && !final_,
            final_,
            control_plane_independent: self.independent,
            detect_multiplier: self.config.multiplier(),
            my_discriminator: self.discriminator.get(),
            your_discriminator: self.remote.packet.my_discriminator,
            desired_min_tx_us: self.advertised.transmit.as_micros() as u32,
            required_min_rx_us: self.advertised.receive.as_micros() as u32,
            ..Packet::default()
        }))
    }

    /// When `handle_timeout` and `poll_transmit` should next be called.
    pub fn poll_timeout(&self) -> Option<Instant> {
        [
            self.listen_until.or(self.next_periodic()),
            self.detection_deadline(),
            self.leave_at,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// A snapshot.
    pub fn status(&self) -> BfdStatus {
        BfdStatus {
            state: self.state,
            diagnostic: self.diagnostic,
            remote_state: self.remote.packet.state,
            remote_independent: self.remote.packet.control_plane_independent,
            transmit_interval: self.transmit_interval(),
            detection_time: self.remote.heard_at.map(|_| self.detection_time()),
            remote_detection_time: self.transmit_interval() * self.config.multiplier().into(),
            failures: self.failures,
        }
    }

    fn fail(&mut self, diagnostic: Diagnostic) {
        self.failures += u64::from(self.state == State::Up);
        self.enter(State::Down, diagnostic);
    }

    fn enter(&mut self, state: State, diagnostic: Diagnostic) {
        self.state = state;
        self.diagnostic = diagnostic;
        self.owes_news = true;
        self.polling = false;
        self.advertise();
    }

    /// RFC 5880 §6.8.3: while up, a change that could make either end time out waits for the end of
    /// a poll sequence, and a further change waits for a new one.
    fn advertise(&mut self) {
        let wanted = Intervals::wanted(self.config, self.state);
        match self.state {
            // The peer's detection time still counts on the old pace.
            State::AdminDown => self.advertised = wanted,
            State::Down | State::Init => (self.advertised, self.in_force) = (wanted, wanted),
            State::Up if self.polling || wanted == self.advertised => {}
            State::Up => {
                self.advertised = wanted;
                self.polling = true;
                self.in_force.transmit = self.in_force.transmit.min(wanted.transmit);
                self.in_force.receive = self.in_force.receive.max(wanted.receive);
            }
        }
    }

    fn transmit_interval(&self) -> Duration {
        self.in_force
            .transmit
            .max(micros(self.remote.packet.required_min_rx_us))
    }

    /// RFC 5880 §6.8.7: the passive end is silent while it does not know the peer.
    fn waits_for_peer(&self) -> bool {
        self.config.is_passive() && self.remote.heard_at.is_none()
    }

    /// RFC 5880 §6.8.7: the peer can ask for no packets, outright or through demand mode.
    fn next_periodic(&self) -> Option<Instant> {
        let Remote {
            heard_at, packet, ..
        } = &self.remote;
        let on_demand = packet.demand && (self.state, packet.state) == (State::Up, State::Up);
        let unwanted = heard_at.is_some() && packet.required_min_rx_us == 0;
        if unwanted || (on_demand && !self.polling) || self.waits_for_peer() || self.is_finished() {
            return None;
        }
        let (at, permille) = self.last_sent;
        Some(at + self.transmit_interval() * permille / 1000)
    }

    /// RFC 5880 §6.8.4.
    fn detection_time(&self) -> Duration {
        let packet = &self.remote.packet;
        self.in_force.receive.max(micros(packet.desired_min_tx_us))
            * packet.detect_multiplier.into()
    }

    fn detection_deadline(&self) -> Option<Instant> {
        Some(self.remote.heard_at? + self.detection_time())
    }
}

impl Intervals {
    fn wanted(config: BfdConfig, state: State) -> Self {
        let interval = config.interval();
        let transmit = if state == State::Up {
            interval
        } else {
            interval.max(SLOW)
        };
        Self {
            transmit,
            receive: config.receive_interval(),
        }
    }
}

fn micros(count: u32) -> Duration {
    Duration::from_micros(count.into())
}

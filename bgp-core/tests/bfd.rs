//! Two BFD sessions in simulated time.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use bgp_core::bfd::{BfdConfig, BfdKey, BfdState, Diagnostic, Packet, Session};

struct Pair {
    sides: [Session; 2],
    now: Instant,
    /// Whether each side's packets are lost.
    cut: [bool; 2],
    /// What the first side has sent.
    sent: Vec<(Instant, Packet)>,
}

impl Pair {
    fn new(left: BfdConfig, right: BfdConfig) -> Self {
        let now = Instant::now();
        let sides = [session(now, left, 1), session(now, right, 2)];
        Self {
            sides,
            now,
            cut: [false; 2],
            sent: Vec::new(),
        }
    }

    fn up(left: BfdConfig, right: BfdConfig) -> Self {
        let mut pair = Self::new(left, right);
        pair.advance(ms(5000));
        assert_eq!(pair.states(), [BfdState::Up; 2]);
        pair.sent.clear();
        pair
    }

    fn signing(keys: [Option<BfdKey>; 2]) -> Self {
        let mut pair = Self::new(every(50, 3), every(50, 3));
        for (side, key) in pair.sides.iter_mut().zip(keys) {
            side.set_key(key);
        }
        pair.advance(ms(5000));
        pair
    }

    fn advance(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            while self.transmit(0) | self.transmit(1) {}
            let deadline = self.sides.iter().filter_map(Session::poll_timeout).min();
            let Some(deadline) = deadline.filter(|&deadline| deadline <= end) else {
                break;
            };
            self.now = deadline;
            self.sides
                .iter_mut()
                .for_each(|side| side.handle_timeout(deadline));
        }
        self.now = end;
    }

    fn transmit(&mut self, from: usize) -> bool {
        let Some(packet) = self.sides[from].poll_transmit(self.now) else {
            return false;
        };
        assert!(!(packet.poll && packet.final_ || packet.control_plane_independent));
        if !self.cut[from] {
            let mut bytes = Vec::new();
            packet.encode(&mut bytes);
            self.sides[1 - from].handle_packet(self.now, &Packet::decode(&bytes).unwrap());
        }
        self.sent.extend((from == 0).then_some((self.now, packet)));
        true
    }

    fn states(&self) -> [BfdState; 2] {
        self.sides.each_ref().map(|side| side.status().state)
    }

    fn failures(&self) -> [u64; 2] {
        self.sides.each_ref().map(|side| side.status().failures)
    }

    fn gaps(&self) -> Vec<Duration> {
        self.sent
            .windows(2)
            .map(|two| two[1].0 - two[0].0)
            .collect()
    }

    /// A packet such as the second side sends while it is up.
    fn forge(&mut self, change: impl FnOnce(&mut Packet)) {
        let mut packet = Packet {
            state: BfdState::Up,
            detect_multiplier: 3,
            my_discriminator: 2,
            your_discriminator: 1,
            desired_min_tx_us: 10_000_000,
            required_min_rx_us: 50_000,
            ..Packet::default()
        };
        change(&mut packet);
        self.sides[0].handle_packet(self.now, &packet);
    }
}

fn session(now: Instant, config: BfdConfig, discriminator: u32) -> Session {
    Session::new(
        now,
        config,
        NonZeroU32::new(discriminator).unwrap(),
        discriminator.into(),
    )
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn every(interval: u64, multiplier: u8) -> BfdConfig {
    BfdConfig::new(ms(interval), multiplier).unwrap()
}

fn key(id: u8, password: &str, meticulous: bool) -> Option<BfdKey> {
    Some(
        BfdKey::new(id, password)
            .unwrap()
            .with_meticulous(meticulous),
    )
}

#[test]
fn the_handshake_waits_for_no_timer() {
    let mut pair = Pair::new(every(50, 3), every(50, 3));
    pair.advance(Duration::ZERO);
    assert_eq!(pair.states(), [BfdState::Up; 2]);
    assert_eq!(pair.sides[0].status().detection_time, Some(ms(150)));
}

#[test]
fn a_session_that_is_down_sends_slowly() {
    let mut pair = Pair::new(every(50, 3), every(50, 3));
    pair.cut = [true; 2];
    pair.advance(ms(10_000));
    assert!(pair.sent.len() > 10 && pair.gaps().iter().all(|&gap| gap >= ms(750)));
    assert!(
        pair.sent
            .iter()
            .all(|(_, packet)| packet.desired_min_tx_us == 1_000_000)
    );
    assert_eq!(pair.failures(), [0, 0]);
}

#[test]
fn the_slower_side_sets_the_pace_and_packets_are_jittered() {
    let mut pair = Pair::up(every(50, 1), every(200, 5));
    pair.advance(ms(20_000));
    let gaps = pair.gaps();
    assert!(
        gaps.iter().all(|gap| (ms(150)..=ms(180)).contains(gap)),
        "{gaps:?}"
    );
    assert!(gaps.iter().any(|&gap| gap != gaps[0]));
    let detection = pair
        .sides
        .each_ref()
        .map(|side| side.status().detection_time);
    assert_eq!(
        (detection, pair.failures()),
        ([Some(ms(1000)), Some(ms(200))], [0, 0])
    );
}

#[test]
fn each_direction_has_its_own_pace() {
    let left = every(20, 3).with_receive_interval(ms(500)).unwrap();
    let pair = Pair::up(left, every(10, 3));
    let [left, right] = pair.sides.each_ref().map(Session::status);
    assert_eq!(
        (left.transmit_interval, right.transmit_interval),
        (ms(20), ms(500))
    );
    assert_eq!(
        (left.detection_time, right.detection_time),
        (Some(ms(1500)), Some(ms(60)))
    );
}

#[test]
fn the_passive_end_speaks_only_while_it_hears_the_other() {
    let mut pair = Pair::new(every(50, 3).with_passive(true), every(50, 3));
    pair.cut[1] = true;
    pair.advance(ms(5000));
    assert!(pair.sent.is_empty());
    pair.cut[1] = false;
    pair.advance(ms(2000));
    assert_eq!(pair.states(), [BfdState::Up; 2]);

    pair.cut[1] = true;
    pair.advance(ms(150));
    pair.sent.clear();
    pair.advance(ms(5000));
    assert_eq!(pair.failures(), [1, 1]);
    pair.sides[0].shut_down(pair.now);
    pair.advance(Duration::ZERO);
    assert!(pair.sent.is_empty() && pair.sides[0].is_finished());
}

#[test]
fn the_passive_end_answers_a_peer_that_is_down_and_still_names_an_earlier_session() {
    let mut pair = Pair::new(every(50, 3).with_passive(true), every(50, 3));
    for (state, expected) in [
        (BfdState::Init, BfdState::Down),
        (BfdState::Down, BfdState::Init),
    ] {
        pair.forge(|packet| (packet.state, packet.your_discriminator) = (state, 9));
        assert_eq!(pair.states()[0], expected);
    }
}

#[test]
fn silence_is_a_failure_after_exactly_the_detection_time_and_both_ends_learn_of_it() {
    let mut pair = Pair::up(every(50, 3), every(50, 3));
    pair.advance(ms(50));
    pair.cut[0] = true;
    let last_heard = pair.sent.last().unwrap().0;
    pair.advance(last_heard + ms(149) - pair.now);
    assert_eq!(pair.states(), [BfdState::Up; 2]);
    pair.advance(ms(1));
    let diagnostics = pair.sides.each_ref().map(|side| side.status().diagnostic);
    let expected = [
        Diagnostic::NEIGHBOR_SIGNALED_SESSION_DOWN,
        Diagnostic::CONTROL_DETECTION_TIME_EXPIRED,
    ];
    assert_eq!((diagnostics, pair.failures()), (expected, [1, 1]));

    pair.cut[0] = false;
    pair.advance(ms(1000));
    assert_eq!(
        (pair.states(), pair.failures()),
        ([BfdState::Up; 2], [1, 1])
    );
}

#[test]
fn admin_down_is_no_failure_even_if_the_first_notice_is_lost() {
    let mut pair = Pair::up(every(50, 3), every(50, 3));
    pair.cut[0] = true;
    pair.sides[0].shut_down(pair.now);
    pair.advance(Duration::ZERO);
    assert!(!pair.sides[0].is_finished());
    pair.cut[0] = false;
    pair.advance(ms(50));
    assert!(pair.sides[0].is_finished());
    assert_eq!(pair.states(), [BfdState::AdminDown, BfdState::Down]);

    pair.advance(ms(10_000));
    pair.sides[0] = session(pair.now, every(50, 3), 3);
    pair.advance(ms(1));
    assert_eq!(
        (pair.states(), pair.failures()),
        ([BfdState::Up; 2], [0, 0])
    );
}

#[test]
fn a_session_that_is_shut_down_does_not_wait_for_ever_for_an_answer() {
    let mut pair = Pair::up(every(50, 3), every(50, 200));
    pair.cut = [true; 2];
    pair.sides[0].shut_down(pair.now);
    pair.advance(ms(150));
    assert!(pair.sides[0].is_finished());
}

#[test]
fn timers_change_without_a_flap() {
    let mut pair = Pair::up(every(50, 3), every(10, 3));
    for interval in [1000, 10, 300, 20] {
        pair.sides[0].set_config(every(7, 3));
        pair.sides[0].set_config(every(interval, 3));
        pair.advance(ms(5000));
        assert_eq!(
            pair.sides[1].status().detection_time,
            Some(ms(3 * interval))
        );
        assert!(!pair.sent.last().unwrap().1.poll);
    }
    assert_eq!(pair.failures(), [0, 0]);
}

#[test]
fn sending_slows_down_only_once_the_peer_has_agreed() {
    let mut pair = Pair::up(every(50, 3), every(50, 20));
    pair.cut[1] = true;
    pair.sides[0].set_config(every(500, 3));
    pair.advance(ms(400));
    assert!(pair.sent.len() >= 8 && pair.sent.iter().all(|(_, packet)| packet.poll));
}

#[test]
fn a_peer_that_wants_no_packets_gets_only_answers() {
    let changes: [fn(&mut Packet); 2] = [|p| p.required_min_rx_us = 0, |p| p.demand = true];
    for change in changes {
        let mut pair = Pair::up(every(50, 3), every(50, 3));
        pair.cut = [true; 2];
        pair.forge(|packet| {
            change(packet);
            packet.poll = true;
        });
        pair.advance(ms(5000));
        assert!(
            matches!(pair.sent[..], [(_, Packet { final_: true, .. })]),
            "{:?}",
            pair.sent
        );
    }
}

#[test]
fn packets_for_another_session_are_ignored() {
    let mut pair = Pair::up(every(50, 3), every(50, 3));
    pair.forge(|packet| (packet.state, packet.your_discriminator) = (BfdState::Down, 9));
    assert_eq!(pair.states(), [BfdState::Up; 2]);
    pair.forge(|packet| packet.state = BfdState::Down);
    assert_eq!(pair.failures(), [1, 0]);
}

#[test]
fn a_paused_session_is_resumed_by_the_next_process_and_the_peer_never_leaves_up() {
    let config = BfdConfig::new(ms(10), 3).unwrap();
    let mut pair = Pair::up(config, config);
    pair.sides[0].pause(pair.now, ms(30_000));
    pair.advance(ms(29_000));
    assert!(pair.sides[0].is_finished());

    pair.sides[0] = session(pair.now, config, 3);
    pair.sides[0].resume(pair.now);
    pair.advance(ms(5000));
    assert_eq!(
        (pair.states(), pair.failures()),
        ([BfdState::Up; 2], [0; 2])
    );

    pair.cut[0] = true;
    pair.advance(ms(31));
    assert_eq!(pair.failures()[1], 1, "detection is as quick as before");
}

#[test]
fn a_pause_that_is_never_resumed_is_a_failure() {
    let mut pair = Pair::up(BfdConfig::default(), BfdConfig::default());
    pair.sides[0].pause(pair.now, ms(30_000));
    pair.advance(ms(30_500));
    assert_eq!(pair.failures()[1], 1);
}

#[test]
fn resuming_with_nothing_to_resume_starts_afresh() {
    for peer_is_passive in [false, true] {
        let mut pair = Pair::new(BfdConfig::default(), BfdConfig::default());
        pair.sides[0].resume(pair.now);
        pair.cut[1] = peer_is_passive;
        pair.advance(ms(6000));
        assert!(!pair.sent.is_empty());
        pair.cut[1] = false;
        pair.advance(ms(3000));
        assert_eq!(pair.states(), [BfdState::Up; 2]);
    }
}

#[test]
fn only_the_same_key_on_both_ends_makes_a_session() {
    for (other, expected) in [
        (key(1, "sesame", false), BfdState::Up),
        (key(1, "sesamE", false), BfdState::Down),
        (key(2, "sesame", false), BfdState::Down),
        (key(1, "sesame", true), BfdState::Down),
        (None, BfdState::Down),
    ] {
        let pair = Pair::signing([key(1, "sesame", false), other]);
        assert_eq!(pair.states(), [expected; 2]);
    }
}

#[test]
fn an_old_or_altered_packet_is_ignored_and_the_last_one_too_if_meticulous() {
    for meticulous in [false, true] {
        let mut pair = Pair::signing([(); 2].map(|()| key(1, "sesame", meticulous)));
        let (down, last) = (pair.sent[0].1.clone(), pair.sent.pop().unwrap().1);
        let altered = Packet {
            state: BfdState::Down,
            ..last.clone()
        };
        for packet in [&down, &altered] {
            pair.sides[1].handle_packet(pair.now, packet);
        }
        assert_eq!(pair.states(), [BfdState::Up; 2]);

        pair.cut = [true; 2];
        for _ in 0..4 {
            pair.advance(ms(50));
            pair.sides[1].handle_packet(pair.now, &last);
        }
        assert_eq!(pair.failures()[1], meticulous.into());
    }
}

#[test]
fn a_signed_session_survives_a_pause_and_returns_after_a_crash() {
    let key = key(1, "sesame", true);
    let mut pair = Pair::signing([key.clone(), key.clone()]);
    for (discriminator, is_planned) in [(3, true), (4, true), (5, false)] {
        if is_planned {
            pair.sides[0].pause(pair.now, ms(30_000));
            pair.advance(ms(2000));
        }
        pair.sides[0] = session(pair.now, every(50, 3), discriminator);
        pair.sides[0].set_key(key.clone());
        pair.sides[0].resume(pair.now);
        pair.advance(ms(40_000));
        assert_eq!(pair.states(), [BfdState::Up; 2]);
        assert_eq!(pair.failures()[1], (!is_planned).into());
    }
}

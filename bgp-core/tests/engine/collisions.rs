//! Both sides dial at once (RFC 4271 §6.8).

use std::net::Ipv4Addr;
use std::time::Duration;

use bgp_core::engine::ConnectionId;
use bgp_core::*;
use bgp_wire::Message;
use proptest::prelude::*;

use crate::properties::seeded;
use crate::sim::*;

#[test]
fn the_connection_dialled_by_the_higher_id_survives() {
    let higher = Ipv4Addr::new(192, 0, 2, 200);
    // With equal IDs the higher AS wins, which is ours.
    for (router_id, ours_wins) in [(ROUTER, true), (higher, false), (NODE, true)] {
        for ours_first in [true, false] {
            let mut sim = Sim::with_peer(router());
            let dialled = sim.latest();
            sim.connect(dialled);
            let accepted = sim.accept(ROUTER).unwrap();
            assert!(
                !sim.wire(dialled).closed,
                "nothing is decided before an OPEN"
            );

            let open = Message::Open(open_with(|open| open.router_id = router_id));
            for id in if ours_first {
                [dialled, accepted]
            } else {
                [accepted, dialled]
            } {
                sim.send(id, &open);
            }
            let (winner, loser) = if ours_wins {
                (dialled, accepted)
            } else {
                (accepted, dialled)
            };
            assert_eq!(
                sim.wire(loser).code(),
                Some(ErrorCode::CONNECTION_COLLISION)
            );
            sim.send(winner, &Message::Keepalive);
            sim.advance(secs(5));
            assert_eq!(sim.told(), ["up 192.0.2.1"]);
            assert_eq!(sim.wires.len(), 2, "the loser is not dialled again");
        }
    }
}

#[test]
fn an_established_session_wins_whatever_the_ids() {
    let open = open_with(|open| open.router_id = Ipv4Addr::new(192, 0, 2, 200));
    let (mut sim, established) = Sim::established(router(), open.clone());
    let late = sim.accept(ROUTER).unwrap();
    sim.handshake(late, open);
    assert_eq!(sim.wire(late).code(), Some(ErrorCode::CONNECTION_COLLISION));
    assert!(!sim.wire(established).closed);
    assert_eq!(
        (sim.events.len(), sim.status().last_notification_sent),
        (1, None)
    );
}

#[test]
fn half_open_connections_from_a_peer_replace_each_other() {
    let (mut sim, established) = Sim::established(router(), open());
    for _ in 0..100 {
        sim.accept(ROUTER).unwrap();
    }
    assert_eq!(sim.wires.values().filter(|wire| !wire.closed).count(), 2);
    assert!(!sim.wire(established).closed);
}

/// Two engines, and each direction of each connection between them.
struct Pair {
    sides: [Sim; 2],
    flows: Vec<Flow>,
    connected: Vec<(usize, ConnectionId)>,
}

struct Flow {
    from: usize,
    sender: ConnectionId,
    receiver: ConnectionId,
    delivered: usize,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let (mut left, mut right) = (
            Sim::new(node(), seed),
            Sim::new(SpeakerConfig::new(ROUTER_AS).router_id(ROUTER), !seed),
        );
        right.addresses = nets(&["192.0.2.1/24"]);
        left.add(router());
        right.add(PeerConfig::new(NODE.into(), NODE_AS));
        Self {
            sides: [left, right],
            flows: Vec::new(),
            connected: Vec::new(),
        }
    }

    /// Completes one side's call, or delivers what waits in one direction of one connection.
    fn step(&mut self, choice: usize) {
        match choice % (2 + self.flows.len()) {
            side @ 0..2 => self.complete_call(side),
            flow => self.deliver(flow - 2),
        }
    }

    fn complete_call(&mut self, side: usize) {
        let calling = |(&id, wire): (&ConnectionId, &Wire)| {
            (!wire.closed && !self.connected.contains(&(side, id))).then_some(id)
        };
        let Some(dialled) = self.sides[side].wires.iter().find_map(calling) else {
            return;
        };
        self.sides[side].connect(dialled);
        let accepted = self.sides[1 - side].accept([NODE, ROUTER][side]).unwrap();
        for (from, sender, receiver) in [(side, dialled, accepted), (1 - side, accepted, dialled)] {
            self.connected.push((from, sender));
            self.flows.push(Flow {
                from,
                sender,
                receiver,
                delivered: 0,
            });
        }
    }

    fn deliver(&mut self, flow: usize) {
        let flow = &mut self.flows[flow];
        let wire = self.sides[flow.from].wire(flow.sender);
        let (bytes, closed) = (wire.bytes[flow.delivered..].to_vec(), wire.closed);
        flow.delivered += bytes.len();
        self.sides[1 - flow.from].send_bytes(flow.receiver, &bytes);
        if closed {
            self.sides[1 - flow.from].hang_up(flow.receiver);
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn two_engines_end_with_one_session_however_packets_interleave(
        seed: u64,
        choices in prop::collection::vec(0..60usize, 0..40),
    ) {
        let mut pair = Pair::new(seed);
        choices.into_iter().for_each(|choice| pair.step(choice));
        for _ in 0..40 {
            (0..2 + pair.flows.len()).for_each(|choice| pair.step(choice));
            pair.sides.iter_mut().for_each(|side| side.advance(Duration::from_millis(100)));
        }
        for side in &pair.sides {
            prop_assert_eq!(side.status().state, State::Established);
            prop_assert_eq!(side.wires.values().filter(|wire| !wire.closed).count(), 1);
            prop_assert!(side.wires.len() <= 4, "collisions should not repeat");
        }
    }
}

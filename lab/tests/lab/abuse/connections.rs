//! Connections that come too often, or say nothing.

use lab::raw::{self, Message, Update};
use lab::{Peer, Signal};

use super::*;

const CONNECTIONS: usize = 300;
/// Those that are yet to establish, those that are closing, and a few of vipd's own.
const MOST_EXTRA_DESCRIPTORS: usize = 128 + 128 + 16;

#[test]
fn peer_that_reconnects_in_a_loop_leaves_nothing_behind() {
    let mut siege = Siege::new();

    for round in 0..CONNECTIONS {
        let mut peer = siege.establish();
        let prefix = format!("10.{}.{}.0/24", round / 256, round % 256);
        let update = Update::announce(&prefix, &[ROGUE_AS], ROGUE_V4);
        peer.send(Message::Update(update));
        peer.send(Message::Notification(6, 4, Vec::new()));
        peer.receive_until_closed();
        if round % 100 == 50 {
            siege.assert_serves();
        }
    }

    let rogue = siege.await_rogue("it is gone", |rogue| !rogue.is_established());
    assert_eq!(rogue.times_established, CONNECTIONS as u64);
    assert_eq!(rogue.received, 0);
    siege.assert_log_was_limited();
    siege.assert_memory_is_bounded();
    siege.assert_unharmed();
}

#[test]
fn half_open_connections_of_a_peer_spare_its_session() {
    let mut siege = Siege::new();
    let session = siege.establish();
    siege.await_rogue("it is up", Peer::is_established);

    let idle = open_idle(&mut siege, |_| ROGUE_V4.to_owned());

    let rogue = siege.await_rogue("it is up", Peer::is_established);
    assert_eq!(rogue.times_established, 1);
    drop((session, idle));
    siege.assert_unharmed();
}

#[test]
fn half_open_connections_from_a_subnet_do_not_lock_a_member_out() {
    let mut siege = Siege::new();

    let mut idle = open_idle(&mut siege, |number| crowd(1, number));

    let mut member = siege.dial(&crowd(100, 0));
    member.establish(rogue_open());
    member.expect_routes();
    // The oldest has had to give way.
    let farewell = idle[0].receive_until_closed();
    assert!(!farewell.contains(&Message::Keepalive), "{farewell:?}");
    assert!(siege.vipd.peers().len() < CONNECTIONS / 2);
    drop((member, idle));
    siege.assert_unharmed();
}

#[test]
fn half_open_connections_of_strangers_are_turned_away() {
    let mut siege = Siege::new();

    let idle = open_idle(&mut siege, |number| crowd(200, number));

    for mut stranger in idle {
        stranger.expect_closed_with(6, 5);
    }
    siege.assert_log_was_limited();
    siege.assert_unharmed();
}

/// Each connection needs the node's addresses, which a thread lists, and the next one cancels it.
#[test]
fn burst_of_connections_to_a_node_with_many_addresses_starts_no_crowd_of_threads() {
    let mut siege = Siege::new();
    let add = |number| {
        format!(
            "address add 10.0.{}.{}/32 dev lo\n",
            number / 250,
            number % 250
        )
    };
    let node = &siege.rack.node;
    node.write("ip.batch", &String::from_iter((0..2000).map(add)));
    node.run("ip -batch ip.batch");

    // They wait in the kernel's queue, and so arrive as one burst however slow this test is.
    let dial_while_frozen = |_| {
        siege.vipd.process().signal(Signal::STOP);
        let burst = Vec::from_iter((0..25).map(|_| siege.dial(ROGUE_V4)));
        siege.vipd.process().signal(Signal::CONT);
        burst
    };
    let bursts = Vec::from_iter((0..4).map(dial_while_frozen));
    let session = siege.establish();

    let now = siege.vipd.process().footprint();
    assert!(now.threads <= siege.at_rest.threads + 4, "{now:?}");
    siege.assert_memory_is_bounded();
    drop((bursts, session));
    siege.assert_unharmed();
}

/// Opens connections that say nothing, and checks that they cost little and hold nothing up.
fn open_idle(siege: &mut Siege, source: impl Fn(usize) -> String) -> Vec<raw::Peer> {
    let dial = |number| {
        let connection = siege.dial(&source(number));
        let extra = (siege.vipd.process().footprint().descriptors)
            .saturating_sub(siege.at_rest.descriptors);
        assert!(extra <= MOST_EXTRA_DESCRIPTORS, "{extra} descriptors more");
        connection
    };
    let idle = Vec::from_iter((0..CONNECTIONS).map(dial));
    siege.assert_serves();
    siege.assert_memory_is_bounded();
    idle
}

/// An address in [`CROWD`]. Blocks under 128 are in [`MEMBERS`].
fn crowd(block: usize, number: usize) -> String {
    format!("198.19.{}.{}", block + number / 250, 1 + number % 250)
}

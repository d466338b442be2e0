//! Both sides dial at once (RFC 4271 §6.8).
//!
//! <https://github.com/zebra-rs/zebra-rs/pull/2350>, <https://github.com/osrg/rustybgp/pull/526>

use std::time::{Duration, Instant};

use lab::raw::{self, Message, Open};
use lab::{Kind, RouterConfig, Vipd, consistently, eventually, net};

use crate::rack::*;

/// Identifiers on either side of the node's.
const LOWER: &str = "10.0.0.1";
const HIGHER: &str = "203.0.113.1";

against!([bird, frr]: router_with_the_lower_identifier, router_with_the_higher_identifier);

fn router_with_the_lower_identifier(kind: Kind) {
    assert_one_session_survives(kind, LOWER);
}

fn router_with_the_higher_identifier(kind: Kind) {
    assert_one_session_survives(kind, HIGHER);
}

fn assert_one_session_survives(kind: Kind, id: &str) {
    let rack = Rack::new();
    let connections = || rack.node.connections(179);
    // Handshakes pass and OPENs do not, so both connections are made before either can win.
    rack.node.drop_packets("tcp flags & psh == psh");
    let _vipd = Vipd::start(&rack.node, &config_that_collides());
    let router = RouterConfig::new(TOR_AS, id)
        .neighbor(node(NODE_V4))
        .start(kind, &rack.tor);
    eventually("both sides have dialled", connections, |c| c.len() == 2);

    rack.node.heal();

    router.await_route(VIP_V4);
    let survivor = eventually("one connection is left", connections, |c| c.len() == 1);
    consistently("it stays", QUIET, connections, |now| *now == survivor);
}

#[test]
fn connection_opened_by_the_higher_identifier_survives() {
    for (id, loser_speaks_first) in [
        (LOWER, true),
        (LOWER, false),
        (HIGHER, true),
        (HIGHER, false),
    ] {
        let rack = Rack::new();
        let (_vipd, mut from_node) = rack.scripted(&config_that_collides());
        let mut from_tor = rack.dial();
        from_node.expect_open();
        from_tor.expect_open();
        let (mut winner, mut loser) = match id {
            HIGHER => (from_tor, from_node),
            _ => (from_node, from_tor),
        };

        let open = Message::Open(Open::new(TOR_AS, id));
        let mut order = [&mut winner, &mut loser];
        order.rotate_left(loser_speaks_first.into());
        for connection in order {
            connection.send(open.clone());
        }

        loser.expect_closed_with(6, 7);
        winner.send(Message::Keepalive);
        assert_eq!(winner.expect_routes().announced, [net(VIP_V4)]);
    }
}

#[test]
fn established_session_wins_whatever_the_identifiers() {
    for id in [LOWER, HIGHER] {
        let rack = Rack::new();
        let (vipd, mut session) = rack.scripted(&config_that_collides());
        session.establish(Open::new(TOR_AS, id));
        session.expect_routes();

        let mut latecomer = rack.dial();
        latecomer.send(Message::Open(Open::new(TOR_AS, id)));
        latecomer.receive_until_closed();

        vipd.ctl("announce 203.0.113.7/32");
        assert_eq!(session.expect_routes().announced, [net("203.0.113.7/32")]);
    }
}

#[test]
fn connection_that_sends_no_open_displaces_nothing() {
    let rack = Rack::new();
    let (_vipd, mut from_node) = rack.scripted(&config_that_collides());
    let mut silent = rack.dial();
    silent.expect_open();

    from_node.establish(Open::new(TOR_AS, LOWER));

    assert_eq!(from_node.expect_routes().announced, [net(VIP_V4)]);
}

#[test]
fn sessions_lost_together_are_not_dialled_together() {
    let addresses = Vec::from_iter((101..=116).map(|host| format!("192.0.2.{host}")));
    let rack = Rack::new();
    let mut config = format!("asn = {NODE_AS}\n");
    for address in &addresses {
        rack.tor
            .run(&format!("ip address add {address}/24 dev eth0"));
        config += &format!("[[peer]]\naddress = '{address}'\nasn = {TOR_AS}\n");
    }
    let listener = raw::Listener::bind(&rack.tor, "0.0.0.0");
    let _vipd = Vipd::start(&rack.node, &config);
    let answer = || {
        let mut peer = listener.accept();
        peer.expect_open();
        (Instant::now(), peer)
    };
    let mut calls = Vec::from_iter(addresses.iter().map(|_| answer()));

    let hang_up_and_time_the_calls = || {
        calls.clear();
        calls.extend(addresses.iter().map(|_| answer()));
        calls[calls.len() - 1].0 - calls[0].0
    };
    eventually(
        "the calls are spread out",
        hang_up_and_time_the_calls,
        |spread| *spread > Duration::from_millis(100),
    );
}

fn config_that_collides() -> String {
    let config = config(TOR_V4, "families = ['ipv4']");
    listening(&format!("router-id = '{NODE_V4}'\n{config}"))
}

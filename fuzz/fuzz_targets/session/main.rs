//! A byte of config flags, then events for a speaker with one peer, in simulated time.
//!
//! An event is an operation and an argument, a byte each. The operation's top bit picks the oldest
//! connection rather than the newest. `World` says what must hold after each.

#![no_main]

mod remote;
mod world;

use std::net::Ipv4Addr;
use std::time::Duration;

use bgp_core::{Accept, BfdConfig, BfdState, BfdStatus, PeerConfig, Route};
use bgp_wire::{ErrorCode, Family, Message, Notification, RefreshKind, RouteRefresh};
use vipd_fuzz::{bit, framed};

use remote::vip;
use world::{LOCAL_ASN, MAX_PREFIXES, PEER_ADDRESS, World};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, events @ ..] = input else { return };
    let asn = if bit(*flags, 0) { LOCAL_ASN } else { 64500 };
    let mut world = World::new(peer(asn, *flags), asn, bit(*flags, 1));
    let mut events = events;
    while let [operation, argument, rest @ ..] = events {
        events = rest;
        world.use_oldest = bit(*operation, 7);
        apply(&mut world, operation & 0x7f, *argument, &mut events);
        world.settle();
    }
    world.finish();
});

fn peer(asn: u32, flags: u8) -> PeerConfig {
    let mut peer = PeerConfig::new(PEER_ADDRESS.into(), asn)
        .families([Family::IPV4_UNICAST, Family::IPV6_UNICAST])
        .max_prefixes(MAX_PREFIXES)
        .passive(bit(flags, 2))
        .accept(if bit(flags, 3) {
            Accept::None
        } else {
            Accept::All
        });
    if bit(flags, 4) {
        peer = peer.graceful_restart(Duration::from_secs(30));
    }
    if bit(flags, 5) {
        peer = peer.bfd(BfdConfig::new(Duration::from_millis(100), 3).unwrap());
    }
    peer
}

fn apply(world: &mut World, operation: u8, argument: u8, rest: &mut &[u8]) {
    let (now, peer) = (world.now, world.peer.clone());
    let family = if bit(argument, 7) {
        Family::IPV6_UNICAST
    } else {
        Family::IPV4_UNICAST
    };
    let mut payload = || {
        rest.split_off(..rest.len().min(argument.into()))
            .unwrap_or_default()
    };
    match operation % 20 {
        0 => world.complete_dial(argument != 0),
        1 => world.dial_in(),
        2 => world.hang_up(),
        3 => world.say(&Message::Open(remote::open(world.peer_asn, argument))),
        4 => world.say(&Message::Keepalive),
        5 => world.say_with(|remote, out| remote.announce(family, argument, out)),
        6 => world.say_with(|remote, out| remote.withdraw(family, argument, out)),
        7 => world.say_with(|remote, out| remote.inbound().encode_end_of_rib(family, out)),
        8 => world.say(&Message::RouteRefresh(RouteRefresh::new(
            family,
            RefreshKind(argument & 3),
        ))),
        9 => world.say(&Message::Notification(Notification::new(ErrorCode::new(
            argument >> 4,
            argument & 15,
        )))),
        10 => world.say_with(|_, out| out.extend(framed(payload()))),
        11 => world.say_with(|_, out| out.extend(payload())),
        12 => world.wait(Duration::from_millis(u64::from(argument).pow(2) * 10)),
        13 => world.set_reading(argument != 0),
        14 => world.announce(vip(argument), &Route::new().prepend(argument >> 6)),
        15 => world.withdraw(vip(argument)),
        16 => match argument % 4 {
            0 => world.engine.reset_peer(now, &peer, "reset"),
            1 => world.engine.disable_peer(now, &peer, "disabled"),
            2 => world.engine.enable_peer(now, &peer),
            _ => world.end_restart(),
        }
        .unwrap(),
        17 => world
            .engine
            .update_peer(now, self::peer(world.peer_asn, argument))
            .unwrap(),
        18 => {
            let states = [
                BfdState::AdminDown,
                BfdState::Down,
                BfdState::Init,
                BfdState::Up,
            ];
            let mut status = BfdStatus::default();
            status.state = states[usize::from(argument & 3)];
            status.remote_state = states[usize::from(argument >> 2 & 3)];
            status.remote_independent = bit(argument, 4);
            status.failures = (argument >> 5).into();
            world.engine.handle_bfd(now, &peer, status);
        }
        _ => world.announce(
            vip(argument),
            &Route::new().next_hop(Ipv4Addr::new(192, 0, 2, 99).into()),
        ),
    }
}

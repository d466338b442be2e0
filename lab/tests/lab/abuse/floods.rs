//! A peer that has a session, and sends too much, too little or nonsense, or does not read.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::thread;
use std::time::Duration;

use ipnet::IpNet;
use lab::raw::{self, Message, Open, Update, attribute};
use lab::{Repeat, eventually_eq, net};

use super::*;

/// Between two bursts, so that a flood leaves other tests some of the processor.
const BREATHER: Duration = Duration::from_millis(20);

#[test]
fn peer_that_stops_reading_is_owed_only_the_latest_routes() {
    const ROUNDS: u32 = 20;
    const ROUTES: u32 = 2500;
    let routes = |round| hosts(round * ROUTES..(round + 1) * ROUTES);
    let mut siege = Siege::new();
    siege.rogue.sysctl("net/ipv4/tcp_rmem", "4096 4096 4096");
    let mut peer = siege.establish();

    for round in 0..ROUNDS {
        give_rogue(&siege, &routes(round));
    }
    siege.assert_serves();
    siege.assert_memory_is_bounded();

    let latest = routes(ROUNDS - 1);
    let (mut table, mut announcements) = (BTreeSet::new(), 0);
    while table != latest {
        let update = peer.expect_routes();
        announcements += update.announced.len();
        for prefix in &update.withdrawn {
            table.remove(prefix);
        }
        table.extend(update.announced.into_iter().filter(is_host_route));
    }
    assert!(announcements < (ROUNDS * ROUTES / 2) as usize);
    drop(peer);
    siege.assert_unharmed();
}

#[test]
fn flood_of_updates_costs_only_the_routes_that_remain() {
    const BURST: u32 = 500;
    let mut siege = Siege::new();
    let mut peer = siege.establish();

    // Each of the 30,000 has attributes of its own, which makes 9 MB in all.
    let flood = Repeat::start(BREATHER, move |burst| {
        let first = burst as u32 * BURST;
        let updates = (first..first + BURST).flat_map(|number| {
            let mut update = offer(host(number % 100));
            let communities = number.to_be_bytes().repeat(63);
            update
                .attributes
                .insert(attribute::COMMUNITIES, communities);
            Message::Update(update).into_bytes()
        });
        peer.send_bytes(&Vec::from_iter(updates));
        Ok(())
    });
    siege.assert_serves();
    flood.assert_next_succeed(60);

    siege.await_rogue("it has 100 routes", |rogue| rogue.received == 100);
    siege.assert_memory_is_bounded();
    flood.assert_none_failed();
    siege.assert_unharmed();
}

#[test]
fn flood_of_refresh_requests_is_not_answered_one_by_one() {
    const REQUESTS: usize = 200_000;
    let mut siege = Siege::new();
    give_rogue(&siege, &hosts(0..1000));
    let mut peer = siege.establish();
    let request = Message::Other(5, vec![0, 1, 0, 1]).into_bytes();

    thread::scope(|scope| {
        scope.spawn(|| {
            peer.send_bytes(&request.repeat(REQUESTS));
            peer.send(Message::Update(offer(host(0))));
        });
        siege.assert_serves();
    });
    siege.await_rogue("all is read", |rogue| rogue.received == 1);
    siege.assert_memory_is_bounded();

    let last = host(1000);
    give_rogue(&siege, &hosts(0..1001));
    let mut tables = 0;
    loop {
        let announced = peer.expect_routes().announced;
        tables += usize::from(announced.contains(&host(0)));
        if announced.contains(&last) {
            break;
        }
    }
    assert!((2..REQUESTS / 100).contains(&tables), "{tables}");
    drop(peer);
    siege.assert_unharmed();
}

#[test]
fn flood_of_malformed_updates_does_not_flood_the_log() {
    let mut siege = Siege::new();
    let mut peer = siege.establish();
    let mut malformed = offer(host(1));
    malformed.attributes.insert(attribute::ORIGIN, vec![9]);

    peer.send_bytes(&Message::Update(malformed).into_bytes().repeat(10_000));
    peer.send(Message::Update(offer(host(2))));

    await_learned(&siege, host(2));
    siege.assert_log_was_limited();
    siege.assert_memory_is_bounded();
    drop(peer);
    siege.assert_unharmed();
}

#[test]
fn garbage_ends_only_the_session_that_it_came_over() {
    let mut siege = Siege::new();
    let bfd = siege.rogue.enter(|| UdpSocket::bind((ROGUE_V4, 0)));
    let bfd = bfd.unwrap();
    bfd.set_ttl(255).unwrap();

    for round in 0..200 {
        let mut peer = siege.establish();
        // A sound header takes the noise past the framing, to the parser of each kind of message.
        let kind = (round % 7) as u8;
        peer.send_bytes(
            &[
                Message::Other(kind, noise(round, 20 * round)).into_bytes(),
                noise(round, 100),
            ]
            .concat(),
        );
        let farewell = peer.receive_until_closed().pop();
        let is_notified = farewell.as_ref().and_then(Message::error).is_some();
        // A NOTIFICATION is never answered.
        assert!(is_notified || kind == 3, "round {round}: {farewell:?}");
        for length in 0..50 {
            let packet = noise(round + length, length);
            bfd.send_to(&packet, (NODE_TO_ROGUE, 3784)).unwrap();
        }
    }

    siege.assert_log_was_limited();
    siege.assert_memory_is_bounded();
    siege.assert_unharmed();
}

#[test]
fn peer_that_sends_one_byte_at_a_time_is_understood() {
    let mut siege = Siege::new();
    let mut peer = siege.dial(ROGUE_V4);

    for message in [
        Message::Open(rogue_open()),
        Message::Keepalive,
        Message::Update(offer(host(1))),
    ] {
        for byte in message.into_bytes() {
            peer.send_bytes(&[byte]);
            thread::sleep(Duration::from_millis(5));
        }
    }

    await_learned(&siege, host(1));
    drop(peer);
    siege.assert_unharmed();
}

#[test]
fn bytes_that_never_make_a_message_do_not_keep_a_session() {
    let mut siege = Siege::new();
    let mut peer = siege.dial(ROGUE_V4);
    let open = Message::Open(Open {
        hold_time: 3,
        ..rogue_open()
    });
    peer.send_bytes(&[open.into_bytes(), Message::Keepalive.into_bytes()].concat());

    let endless = Message::Other(2, vec![0; 4000]).into_bytes();
    let drip = Repeat::start(Duration::from_millis(100), move |index| {
        let sent = peer.try_send_bytes(&endless[index..=index]);
        sent.map_err(|error| error.to_string())
    });

    siege.await_rogue("its hold timer has expired", |rogue| {
        mentions(&rogue.last_notification_sent, "hold")
    });
    drop(drip);
    siege.assert_unharmed();
}

/// Makes `prefixes` the routes that only the rogue is sent.
fn give_rogue(siege: &Siege, prefixes: &BTreeSet<IpNet>) {
    let list = String::from_iter(prefixes.iter().map(|prefix| format!(" {prefix}")));
    let options = "--owner bulk --replace --ttl 1h --peer rogue";
    siege.vipd.ctl(&format!("announce {options}{list}"));
}

fn await_learned(siege: &Siege, prefix: IpNet) {
    let learned = || siege.vipd.received_prefixes();
    eventually_eq("what vipd learned", learned, [prefix.to_string()]);
}

fn offer(prefix: IpNet) -> raw::Update {
    Update::announce(&prefix.to_string(), &[ROGUE_AS], ROGUE_V4)
}

fn host(number: u32) -> IpNet {
    IpNet::V4(Ipv4Addr::from_bits(0x0a00_0000 + number).into())
}

fn hosts(numbers: Range<u32>) -> BTreeSet<IpNet> {
    numbers.map(host).collect()
}

/// Whether [`host`] could have made it.
fn is_host_route(prefix: &IpNet) -> bool {
    net("10.0.0.0/8").contains(prefix)
}

/// The same for each `seed`, so that a failure can be repeated.
fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut state = seed as u32;
    let byte = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.to_be_bytes()[0]
    };
    (0..length).map(byte).collect()
}

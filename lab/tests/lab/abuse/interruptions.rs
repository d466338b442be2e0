//! A clock that jumps, a link that flaps, and a daemon that is frozen for a while.

use std::env::consts::ARCH;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use lab::{Client, Mood, Service, Signal, eventually_eq, eventually_ok, ip};

use super::*;

const KEPT: &str = "203.0.113.1/32";
const LEASED: &str = "203.0.113.2/32";
const BRIEF: &str = "203.0.113.3/32";

/// libfaketime moves the time of day for the daemon alone, as NTP or an operator would for all.
#[test]
fn clock_that_jumps_neither_ends_nor_prolongs_anything() {
    let rack = Rack::new();
    let _service = Service::start(&rack.node, Mood::Well);
    let router = rack.router(Kind::Bird, node(NODE_V4).bfd());
    let clock = rack.node.write("clock", "+0");
    let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    let environment = [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    let config = managed(&config(TOR_V4, BFD)) + &probe("5s");
    let mut vipd = Vipd::start_with(&rack.node, &config, &environment);
    vipd.ctl(&format!("announce {LEASED} --ttl 1h"));
    router.await_table(&[VIP_V4, LEASED]);
    vipd.await_peer("BFD is up", Peer::has_bfd_up);
    let mut monitor = rack.tor.monitor();

    for year in [2090, 1971] {
        vipd.ctl(&format!("announce {BRIEF} --ttl 3s"));
        let time = format!("@{year}-06-01 12:00:00");
        fs::rename(rack.node.write("clock.new", &time), &clock).unwrap();

        vipd.ctl(&format!("announce {KEPT} --med {year}"));
        vipd.process().await_log(&format!("{year}-06-01T"));
        router.await_table(&[VIP_V4, KEPT, LEASED]);
    }

    assert_table_stays(&router, &[VIP_V4, KEPT, LEASED]);
    assert_eq!(monitor.deletions(&[VIP_V4, LEASED]), [""; 0]);
    assert!(rack.node.has_address(VIP_V4));
    assert_undisturbed(&vipd);
}

#[test]
fn after_a_link_has_flapped_the_router_has_what_is_wanted_now() {
    let rack = Rack::new();
    let _service = Service::start(&rack.node, Mood::Well);
    let router = rack.router(Kind::Bird, node(NODE_V4).bfd());
    let config = managed(&config(TOR_V4, BFD)) + "[[vip.probe]]\nlink = 'eth0'\n";
    let mut vipd = Vipd::start(&rack.node, &config);
    vipd.ctl(&format!("announce {BRIEF}"));
    router.await_table(&[VIP_V4, BRIEF]);
    vipd.await_peer("BFD is up", Peer::has_bfd_up);
    let at_rest = vipd.process().footprint();

    // At each end in turn: the node loses its carrier, then its interface and the routes over it.
    for (flap, host) in (0..20).zip([&rack.tor, &rack.node].into_iter().cycle()) {
        host.run("ip link set eth0 down");
        sleep(Duration::from_millis(10 * flap));
        host.run("ip link set eth0 up");
        sleep(Duration::from_millis(200 - 10 * flap));
    }
    rack.node.run("ip link set eth0 down");
    vipd.ctl(&format!("announce {KEPT} --replace"));
    router.await_table(&[]);
    rack.node.run("ip link set eth0 up");

    router.await_table(&[VIP_V4, KEPT]);
    router.await_bfd(&[NODE_V4]);
    let ask = || Client::connect(&rack.tor, ip("198.51.100.10"))?.get();
    assert_eq!(eventually_ok("the VIP answers", ask), "node");
    await_descriptors(&mut vipd, at_rest);
}

#[test]
fn daemon_that_thaws_announces_nothing_that_lapsed_meanwhile() {
    const TTL: Duration = Duration::from_secs(5);
    let rack = Rack::new();
    let service = Service::start(&rack.node, Mood::Well);
    let router = rack.router(Kind::Bird, node(NODE_V4).bfd());
    let pushed = "[[vip]]\nname = 'pushed'\naddresses = ['198.51.100.11']\n\
                  [[vip.probe]]\npush = 'agent'\nrise = 1\n";
    let mut vipd = Vipd::start(&rack.node, &(config(TOR_V4, BFD) + &probe("5s") + pushed));
    vipd.ctl(&format!("announce {KEPT}"));
    router.await_table(&[VIP_V4, KEPT]);
    router.await_bfd(&[NODE_V4]);
    vipd.ctl(&format!("announce {LEASED} --ttl {TTL:?}"));
    vipd.ctl(&format!("verdict agent up --ttl {TTL:?}"));
    let lapsing = [VIP_V4, LEASED, "198.51.100.11/32"];
    router.await_table(&[&lapsing[..], &[KEPT]].concat());

    vipd.process().signal(Signal::STOP);
    drop(service);
    sleep(TTL);
    router.await_table(&[]);
    let is_routed = || lapsing.iter().any(|to| !rack.tor.gateways(to).is_empty());
    eventually_eq("a route being left", is_routed, false);
    let mut monitor = rack.tor.monitor();
    vipd.process().signal(Signal::CONT);

    router.await_table(&[KEPT]);
    assert_eq!(monitor.changes(&lapsing), [""; 0]);
    let _service = Service::start(&rack.node, Mood::Well);
    router.await_table(&[VIP_V4, KEPT]);
}

#[test]
fn brief_freezes_disturb_nothing() {
    let mut siege = Siege::new();

    for _ in 0..10 {
        for signal in [Signal::STOP, Signal::CONT] {
            siege.vipd.process().signal(signal);
            sleep(Duration::from_millis(200));
        }
    }

    siege.assert_unharmed();
}

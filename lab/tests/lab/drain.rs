//! Taking a node out of service on purpose.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use lab::{Kind, Route, Vipd, eventually, eventually_eq};

use crate::pair::{Pair, connect, request};
use crate::rack::*;

const GRACEFUL_SHUTDOWN: &str = "65535:0";

against!([bird, frr]: drain_warns_and_withdraws_with_the_session_up, drained_node_refuses_no_connection);

/// RFC 8326. <https://github.com/unixsurfer/anycast_healthchecker/issues/27>
fn drain_warns_and_withdraws_with_the_session_up(kind: Kind) {
    let rack = Rack::new();
    let router = rack.router(kind, node(NODE_V4).dual_stack());
    let vipd = rack.vipd(TOR_V4, "");
    router.await_table(&VIPS);
    let session = rack.node.connections(179);
    let is_warned = |route: &Route| route.communities.contains(GRACEFUL_SHUTDOWN);

    // The warning is brief. If a loaded machine keeps us from seeing it, we drain again.
    let drain = || {
        vipd.ctl("undrain");
        let restored = |table: &Vec<Route>| table.len() == 2 && !table.iter().any(is_warned);
        eventually("the routes are as they were", || router.routes(), restored);
        vipd.ctl("drain");
        eventually(
            "they change",
            || router.routes(),
            |table| table.iter().all(is_warned),
        )
    };
    eventually("the router is warned", drain, |table| table.len() == 2);

    router.await_table(&[]);
    vipd.ctl("undrain");
    assert!(!router.await_table(&VIPS).iter().any(is_warned));
    assert_eq!(rack.node.connections(179), session);
}

/// Only refusals count: without hand-off, a connection that is open at the instant when the router
/// changes its paths is reset by the other node.
/// <https://github.com/Exa-Networks/exabgp/issues/993>
fn drained_node_refuses_no_connection(kind: Kind) {
    let pair = Pair::start(kind, "");
    let drained = &pair.nodes[0];
    eventually_eq("the answer", || request(&pair.client), Ok("one".into()));

    thread::scope(|scope| {
        let drain = scope.spawn(|| {
            drained.vipd.ctl("drain");
            pair.await_paths(&[1]);
            eventually_eq(
                "having the address",
                || drained.host.has_address(VIP_V4),
                false,
            );
        });
        // With forwarding on, a SYN that comes too late bounces until its TTL runs out. That fails
        // the connection, where a drop would be hidden by a second SYN.
        drained.host.sysctl("net/ipv4/ip_forward", "1");
        while !drain.is_finished() {
            if let Err(error) = connect(&pair.client) {
                assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{error}");
            }
            thread::sleep(Duration::from_millis(5));
        }
    });
    assert_eq!(request(&pair.client).unwrap(), "two");
}

#[test]
fn drain_of_one_vip_spares_the_others_and_outlives_a_crash() {
    const INGRESS: &str = "198.51.100.20/32";
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let ingress = format!("[[vip]]\nname = 'ingress'\naddresses = ['{INGRESS}']");
    let config = config(TOR_V4, "") + &ingress;
    let mut vipd = Vipd::start(&rack.node, &config);
    router.await_table(&[VIP_V4, INGRESS]);

    vipd.ctl("drain api");
    router.await_table(&[INGRESS]);
    vipd.process().kill();
    router.await_table(&[]);

    let vipd = Vipd::start(&rack.node, &config);
    router.await_table(&[INGRESS]);
    assert_table_stays(&router, &[INGRESS]);
    vipd.ctl("undrain api");
    router.await_table(&[VIP_V4, INGRESS]);
}

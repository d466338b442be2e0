//! TCP-MD5 (RFC 2385).

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::net::TcpStream;
use std::thread;

use lab::{Kind, Vipd, consistently, eventually, raw};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::rack::*;

const KEY: &str = "correct-horse";

against!(every router: signed_over_ipv4, signed_over_ipv6);
against!([bird, frr]: signed_over_link_local);

fn signed_over_ipv4(kind: Kind) {
    assert_signed_session(kind, TOR_V4, NODE_V4, VIP_V4);
}

fn signed_over_ipv6(kind: Kind) {
    assert_signed_session(kind, TOR_V6, NODE_V6, VIP_V6);
}

/// <https://github.com/osrg/gobgp/issues/3369>
fn signed_over_link_local(kind: Kind) {
    assert_signed_session(kind, "fe80::1%eth0", "fe80::11%eth0", VIP_V6);
}

fn assert_signed_session(kind: Kind, of_tor: &str, of_node: &str, vip: &str) {
    let rack = Rack::new();
    let router = rack.router(kind, node(of_node).password(KEY));
    let mut vipd = rack.vipd(of_tor, &password(&rack, KEY));

    router.await_route(vip);
    let shown = [
        vipd.ctl("peers"),
        vipd.ctl("--json peers"),
        vipd.process().log(),
    ];
    assert!(!shown.concat().contains(KEY), "{shown:#?}");
}

#[test]
fn listener_signs_for_addresses_link_local_addresses_and_subnets() {
    let rack = Rack::new();
    let peers = [
        "subnet = '192.0.2.0/24'",
        "address = '2001:db8::1'",
        "address = 'fe80::1%eth0'",
    ];
    let common = format!("asn = {TOR_AS}\npassive = true\n{}", password(&rack, KEY));
    let peers = peers.map(|peer| format!("{peer}\n{common}"));
    let _vipd = Vipd::start(
        &rack.node,
        &listening(&config_for(&peers.join("\n[[peer]]\n"))),
    );

    let router = tor()
        .neighbor(node(NODE_V4).password(KEY))
        .neighbor(node(NODE_V6).password(KEY))
        .neighbor(node("fe80::11%eth0").password(KEY))
        .start(Kind::Bird, &rack.tor);

    router.await_sessions(&[NODE_V4, NODE_V6, "fe80::11"]);
}

#[test]
fn wrong_key_gives_no_session_until_it_is_mended() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4).password(KEY));
    let config = listening(&config(TOR_V4, &password(&rack, "battery-staple")));
    let mut vipd = Vipd::start(&rack.node, &config);
    assert_no_session(&router, &vipd);

    vipd.terminate();
    password(&rack, KEY);
    let _vipd = Vipd::start(&rack.node, &config);
    router.await_route(VIP_V4);
}

#[test]
fn router_without_a_key_gets_no_session() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let vipd = Vipd::start(
        &rack.node,
        &listening(&config(TOR_V4, &password(&rack, KEY))),
    );

    assert_no_session(&router, &vipd);
}

/// <https://github.com/metallb/metallb/issues/1125>
#[test]
fn kernel_without_md5_gets_an_error_and_no_unsigned_call() {
    let rack = Rack::new();
    let listener = rack.listener();
    let config = config(TOR_V4, &password(&rack, KEY));
    let mut vipd = without_md5(|| Vipd::spawn(&rack.node, &config));

    await_complaint(&mut vipd);
    consistently(
        "nobody dials",
        QUIET,
        || listener.try_accept(),
        Option::is_none,
    );
}

/// <https://github.com/FRRouting/frr/issues/22907>
#[test]
fn kernel_without_md5_gets_an_error_and_no_unsigned_answer() {
    let rack = Rack::new();
    let settings = password(&rack, KEY) + "\npassive = true";
    let config = listening(&config(TOR_V4, &settings));
    let mut vipd = without_md5(|| Vipd::spawn(&rack.node, &config));

    await_complaint(&mut vipd);
    if let Ok(stream) = rack.tor.enter(|| TcpStream::connect((NODE_V4, 179))) {
        let answer = raw::Peer::new(stream).receive_until_closed();
        assert!(answer.iter().all(|m| m.error().is_some()), "{answer:?}");
    }
}

/// Writes the key as an editor would, and returns the setting that names the file.
fn password(rack: &Rack, key: &str) -> String {
    let path = rack.node.write("tor.key", &format!("{key}\n"));
    format!("password-file = {path:?}")
}

fn await_complaint(vipd: &mut Vipd) {
    let log = || vipd.process().log();
    eventually("vipd blames MD5", log, |log| log.contains("MD5"));
}

/// Programs that `start` starts are answered as by a kernel built without `CONFIG_TCP_MD5SIG`.
fn without_md5<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    let argument_is = |index, value: i32| {
        SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            value as u64,
        )
        .unwrap()
    };
    let rules = [libc::TCP_MD5SIG, libc::TCP_MD5SIG_EXT].map(|option| {
        SeccompRule::new(vec![
            argument_is(1, libc::IPPROTO_TCP),
            argument_is(2, option),
        ])
        .unwrap()
    });
    let filter = SeccompFilter::new(
        BTreeMap::from([(libc::SYS_setsockopt, rules.into())]),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOPROTOOPT as u32),
        ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        let filtered = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            start()
        });
        filtered.join().unwrap()
    })
}

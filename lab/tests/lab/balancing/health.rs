//! What a backend's failure does to new clients, to old ones and to the route.

use lab::consistently;

use super::*;
use crate::rack::QUIET;

#[test]
fn a_backend_that_is_not_ready_keeps_its_connections_and_gets_no_more() {
    let site = Site::new();
    let [a, _b] = site.serve(["a", "b"]);
    let vipd = site.vipd(&balance("", &["a", "b"]));
    let mut old = site.connect_to("a", Transport::Tcp);
    let (routes, traffic) = (site.router.await_table(&VIPS), site.traffic());

    a.set(Mood::Sick);
    await_backend(&vipd, "a", "state", "failing");
    site.await_shares(&[("b", ROUND)]);
    await_answered_by(&mut old, "a");
    assert_eq!(site.router.routes(), routes);
    traffic.assert_none_failed();

    a.set(Mood::Well);
    site.await_shares(&[("a", 6), ("b", 6)]);
}

#[test]
fn the_default_probe_is_a_tcp_connect() {
    let site = Site::new();
    let [a, _b] = site.serve(["a", "b"]);
    let backends = [endpoints("a"), endpoints("b")].concat();
    let backends = Vec::from_iter(backends.iter().map(SocketAddr::to_string));
    a.set(Mood::Sick);
    let _vipd = site.vipd(&format!(
        "[[vip.balance]]\nport = {PORT}\nbackends = {backends:?}"
    ));
    site.await_shares(&[("a", 6), ("b", 6)]);
    drop(a);
    site.await_shares(&[("b", ROUND)]);
    let _a = site.serve(["a"]);
    site.await_shares(&[("a", 6), ("b", 6)]);
}

#[test]
fn udp_flows_leave_a_dead_backend_and_no_other() {
    let site = Site::new();
    let [a, _b, _c] = site.serve(["a", "b", "c"]);
    let _vipd = site.vipd(&balance(
        "protocol = 'udp'",
        &["a", "b", "c, backup = true"],
    ));
    let mut to_a = site.connect_to("a", Transport::Udp);
    let mut to_b = site.connect_to("b", Transport::Udp);
    // Each answer renews the flow, so it cannot move by expiring.
    a.set(Mood::Sick);
    await_answered_by(&mut to_a, "b");

    a.set(Mood::Well);
    await_shares(&site.client, Transport::Udp, &[("a", 6), ("b", 6)]);
    for flow in to_a.iter_mut().chain(&mut to_b) {
        assert_eq!(flow.ask().unwrap().server, "b");
    }
}

#[test]
fn with_no_backend_clients_are_refused_and_the_vip_is_withdrawn() {
    let site = Site::new();
    // Stands for a router that has not heard of the withdrawal yet.
    for (cover, node) in ["198.51.100.0/24", "2001:db8:f::/64"].iter().zip(NODE) {
        site.router
            .host()
            .run(&format!("ip route add {cover} via {node}"));
    }
    let [a] = site.serve(["a"]);
    let vipd = site.vipd(&(balance("", &["a"]) + &balance("protocol = 'udp'", &["a"])));
    let mut old = site.connect_to("a", Transport::Tcp);

    a.set(Mood::Sick);
    site.await_announced(false);
    await_refusal(&site.client, Transport::Tcp);
    await_refusal(&site.client, Transport::Udp);
    assert!(vipd.ctl("explain api").contains("no healthy IPv4 backend"));
    let answers = || old.each_mut().map(|client| server(client.ask()));
    consistently("old connections are served", QUIET, answers, |answers| {
        answers.iter().all(|answer| answer.as_deref() == Ok("a"))
    });

    drop(old);
    let addresses = || site.node.run("ip -brief address");
    eventually("the VIP goes with its last connection", addresses, |all| {
        !VIPS.iter().any(|vip| all.contains(vip))
    });
    a.set(Mood::Well);
    site.await_announced(true);
    site.await_shares(&[("a", ROUND)]);
}

#[test]
fn a_last_resort_with_no_backend_refuses_even_if_the_node_listens_on_the_port() {
    let site = Site::new();
    let [a] = site.serve(["a"]);
    let _own = Responder::start(&site.node, "node", &["::"], PORT);
    let _vipd = site.vipd(&format!(
        "when-down = 'last-resort'\n{}",
        balance("", &["a"])
    ));
    drop(a);
    await_prepends(&site, 24);
    await_refusal(&site.client, Transport::Tcp);
    await_refusal(&site.node, Transport::Tcp);
}

#[test]
fn one_port_without_a_backend_only_degrades_the_vip() {
    let site = Site::new();
    let [_a, b] = site.serve(["a", "b"]);
    let _vipd = site.vipd(&(balance("", &["a"]) + &balance("protocol = 'udp'", &["b"])));
    drop(b);
    await_prepends(&site, 12);
    site.await_shares(&[("a", ROUND)]);
    await_refusal(&site.client, Transport::Udp);
}

/// A refusal is an answer: silence would be a timeout.
#[track_caller]
fn await_refusal(client: &Host, transport: Transport) {
    for vip in vips() {
        let what = format!(
            "the answer to {transport:?} from {} to {vip}",
            client.name()
        );
        let answer = || server(client.ask(transport, vip));
        eventually_eq(&what, answer, Err(ErrorKind::ConnectionRefused));
    }
}

#[track_caller]
fn await_prepends(site: &Site, expected: usize) {
    let prepends = || Vec::from_iter(site.router.routes().iter().map(|r| r.as_path.len() - 1));
    eventually_eq("the prepends of each route", prepends, [expected; 2]);
}

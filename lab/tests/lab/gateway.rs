//! A peer that is whoever the default gateway is.

use lab::{Kind, Lab, RouterConfig, Vipd};

use crate::rack::*;

#[test]
fn session_follows_the_ipv4_default_route() {
    assert_session_follows("default-gateway", [TOR_V4, "192.0.2.2"], NODE_V4, VIP_V4);
}

#[test]
fn session_follows_a_link_local_default_route() {
    let gateways = ["fe80::1", "fe80::2"];
    assert_session_follows("default-gateway-ipv6", gateways, "fe80::11%eth0", VIP_V6);
}

fn assert_session_follows(peer: &str, gateways: [&str; 2], of_node: &str, vip: &str) {
    let lab = Lab::new();
    let switch = lab.switch("lan");
    let attach = |number: u8| {
        let host = lab.host(&format!("host{number}"));
        let (v4, v6) = (format!("192.0.2.{number}/24"), format!("fe80::{number}/64"));
        switch.attach(host.port("eth0", &[&v4, &v6]));
        host
    };
    let host = attach(11);
    let [old, new] = [1, 2].map(|number| {
        let config = RouterConfig::new(TOR_AS, &format!("192.0.2.{number}"));
        config
            .neighbor(node(of_node))
            .start(Kind::Bird, &attach(number))
    });
    // There is no default route yet, as at a boot before DHCP.
    let _vipd = Vipd::start(&host, &config(peer, ""));

    host.run(&format!(
        "ip route add default via {} dev eth0",
        gateways[0]
    ));
    old.await_table(&[vip]);

    host.run(&format!(
        "ip route replace default via {} dev eth0",
        gateways[1]
    ));
    new.await_table(&[vip]);
    old.await_sessions(&[]);
}

//! The BGP identifier, as the router is told it.

use std::net::Ipv4Addr;

use lab::{Kind, Vipd, raw};

use crate::rack::*;

/// <https://github.com/projectcalico/calico/issues/5146>
#[test]
fn ipv6_only_nodes_get_identifiers_that_are_unicast_stable_and_their_own() {
    let mut seen = Vec::new();
    for number in 11..19 {
        let rack = Rack::with_addresses(&["2001:db8::1/64"], &[&format!("2001:db8::{number}/64")]);
        let id = identifier(&rack, TOR_V6, "");

        assert!(matches!(id.octets()[0], 1..=126 | 128..=223), "{id}");
        assert_eq!(identifier(&rack, TOR_V6, ""), id);
        assert!(!seen.contains(&id), "{id} is in {seen:?}");
        seen.push(id);
    }
}

#[test]
fn frr_accepts_the_identifier_of_an_ipv6_only_node() {
    let rack = Rack::with_addresses(&["2001:db8::1/64"], &["2001:db8::11/64"]);
    let router = rack.router(Kind::Frr, node(NODE_V6));
    let vipd = rack.vipd(TOR_V6, "");

    router.await_route(VIP_V6);
    let report = router.ask("show bgp neighbors");
    assert!(
        report.contains(&format!("remote router ID {},", vipd.router_id())),
        "{report}"
    );
}

#[test]
fn identifier_can_be_set() {
    let id = identifier(&Rack::new(), TOR_V4, "router-id = '10.9.8.7'\n");
    assert_eq!(id, Ipv4Addr::new(10, 9, 8, 7));
}

#[test]
fn identifier_is_never_the_vip_even_if_that_is_the_only_ipv4_address() {
    let rack = Rack::with_addresses(&["2001:db8::1/64"], &["2001:db8::11/64"]);
    let without_vip = identifier(&rack, TOR_V6, "");
    rack.node.run(&format!("ip address add {VIP_V4} dev lo"));

    assert_eq!(identifier(&rack, TOR_V6, ""), without_vip);
}

/// The identifier in the OPEN of a fresh daemon with no saved state.
fn identifier(rack: &Rack, peer: &str, top_level: &str) -> Ipv4Addr {
    let listener = raw::Listener::bind(&rack.tor, peer);
    rack.node.run("rm -rf state");
    let mut vipd = Vipd::start(&rack.node, &(top_level.to_owned() + &config(peer, "")));
    let id = listener.accept().expect_open().id;
    assert_eq!(vipd.router_id(), id);
    vipd.terminate();
    id
}

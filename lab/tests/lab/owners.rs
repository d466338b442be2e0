//! VIPs and peers that a client owns, on a managed host and against BIRD.

use lab::{Kind, Mood, Service, Signal, Vipd, binary, eventually_eq};

use crate::rack::*;

const VIP: &str = "198.51.100.10";

fn open_node(rack: &Rack) -> Vipd {
    let api = "api = { allow-vips = true, allow-peers = true }";
    Vipd::start(&rack.node, &managed(&format!("asn = {NODE_AS}\n{api}\n")))
}

#[test]
fn the_keepers_example_owns_a_probed_vip_and_its_peer_for_as_long_as_it_runs() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let service = Service::start(&rack.node, Mood::Well);
    let mut vipd = open_node(&rack);
    let mut example = rack.node.command(binary("examples/leased_vip"));
    example.arg(vipd.socket()).args([TOR_V4, VIP, "8080"]);
    let mut example = rack.node.spawn("example", &mut example);
    router.await_table(&[VIP_V4]);
    assert!(rack.node.has_address(VIP_V4));

    drop(service);
    router.await_table(&[]);
    let _service = Service::start(&rack.node, Mood::Well);
    router.await_table(&[VIP_V4]);

    assert!(vipd.terminate().success());
    router.await_table(&[]);
    let vipd = open_node(&rack);
    router.await_table(&[VIP_V4]);

    example.signal(Signal::STOP);
    router.await_table(&[]);
    eventually_eq("the address going", || rack.node.has_address(VIP_V4), false);
    assert!(vipd.peers().is_empty());
}

#[test]
fn a_client_cannot_take_an_address_of_the_node() {
    let rack = Rack::new();
    let vipd = open_node(&rack);
    // The second address comes after vipd has first looked at the node.
    for (added, taken) in [("203.0.113.1", NODE_V6), ("203.0.113.9", "203.0.113.8/29")] {
        rack.node.run(&format!("ip address add {added}/32 dev lo"));
        let set = rack.node.write(
            "set.toml",
            &format!("[[vip]]\nname = 'a'\naddresses = '{taken}'"),
        );
        let refusal = vipd
            .try_ctl(&format!("apply {}", set.display()))
            .into_result()
            .unwrap_err();
        assert!(refusal.contains("this node's own address"), "{refusal}");
    }
}

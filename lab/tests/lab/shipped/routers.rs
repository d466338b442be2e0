//! The configs in docs/routers.md.

use lab::{Kind, Lab, Vipd, eventually_eq, ip};

use super::manual;
use crate::rack::*;

against!([bird, frr]: the_documented_config_spreads_the_vips_and_refuses_the_rest);

fn the_documented_config_spreads_the_vips_and_refuses_the_rest(kind: Kind) {
    let lab = Lab::new();
    let (switch, tor_host) = (lab.switch("switch"), lab.host("tor"));
    switch.attach(tor_host.port("eth0", &["192.0.2.1/24", "2001:db8::1/64"]));
    let sign = match kind {
        Kind::Bird => "protocol bgp nodes",
        _ => "bgp listen range 192.0.2.0/24 peer-group nodes",
    };
    let documented = manual::block_with("docs/routers.md", sign);
    let router = tor().whole(&documented).start(kind, &tor_host);

    let vipds = [11, 12].map(|number| {
        let node = lab.host(&format!("node{number}"));
        let (v4, v6) = (
            format!("192.0.2.{number}/24"),
            format!("2001:db8::{number}/64"),
        );
        switch.attach(node.port("eth0", &[&v4, &v6]));
        Vipd::start(&node, &config(TOR_V4, BFD))
    });
    router.await_bfd(&["192.0.2.11", "192.0.2.12"]);
    for vip in VIPS {
        eventually_eq("the number of paths", || tor_host.gateways(vip).len(), 2);
    }

    vipds[0].ctl("announce 203.0.113.1 198.51.100.0/25 2001:db8:e::1");
    vipds[0].ctl("announce 198.51.100.99");
    router.await_table(&[VIP_V4, VIP_V4, VIP_V6, VIP_V6, "198.51.100.99/32"]);

    // A drain's first stage, which would otherwise be over in two seconds.
    vipds[0].rewrite_config(&(config(TOR_V4, BFD) + "communities = ['65535:0']"));
    vipds[0].ctl("reload");
    let gateways = || tor_host.gateways(VIP_V4);
    eventually_eq("the path in use", gateways, [ip("192.0.2.12")]);
}

//! Who gets a new connection.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use lab::ip;

use super::*;

#[test]
fn every_protocol_goes_round_robin_and_is_masqueraded() {
    let site = Site::new();
    let _services = site.serve(["a", "b"]);
    let port = |protocol| balance(&format!("protocol = '{protocol}'"), &["a", "b"]);
    let _vipd = site.vipd(&["tcp", "udp", "sctp"].map(port).concat());
    for transport in [
        Transport::Tcp,
        Transport::Http,
        Transport::Udp,
        Transport::Sctp,
    ] {
        for client in [&site.client, &site.node] {
            await_shares(client, transport, &[("a", 6), ("b", 6)]);
            let sources = vips().map(|vip| client.ask(transport, vip).unwrap().client);
            assert_eq!(
                sources,
                NODE.map(ip),
                "{transport:?} from {}",
                client.name()
            );
        }
    }
}

#[test]
fn a_client_on_the_backends_own_host_is_served() {
    let site = Site::new();
    let _services = site.serve(["a", "b"]);
    let _vipd = site.vipd(&balance("", &["a", "b"]));
    await_shares(&site.farm, Transport::Tcp, &[("a", 6), ("b", 6)]);
}

#[test]
fn other_ports_of_the_vip_and_of_the_node_are_left_alone() {
    let site = Site::new();
    let _backend = site.serve(["a"]);
    let _own = [PORT, 22].map(|port| Responder::start(&site.node, "node", &["::"], port));
    let _vipd = site.vipd(&balance("", &["a"]));
    site.await_shares(&[("a", ROUND)]);
    let on_vip = vips().map(|vip| SocketAddr::new(vip.ip(), 22));
    let on_node = NODE.map(|node| SocketAddr::new(ip(node), PORT));
    for address in [on_vip, on_node].concat() {
        assert_eq!(
            site.client.ask(Transport::Tcp, address).unwrap().server,
            "node"
        );
    }
}

#[test]
fn a_local_backend_comes_first_and_sees_the_client() {
    let site = Site::new();
    let [local, _a, _b] = site.serve(["local", "a", "b"]);
    let _vipd = site.vipd(&balance("", &["a", "local", "b"]));
    for (client, addresses) in [(&site.client, CLIENT), (&site.node, NODE)] {
        await_shares(client, Transport::Tcp, &[("local", ROUND)]);
        let sources = vips().map(|vip| client.ask(Transport::Tcp, vip).unwrap().client);
        assert_eq!(sources, addresses.map(ip));
    }

    local.set(Mood::Sick);
    for client in [&site.client, &site.node] {
        await_shares(client, Transport::Tcp, &[("a", 6), ("b", 6)]);
    }
    local.set(Mood::Well);
    site.await_shares(&[("local", ROUND)]);
}

#[test]
fn weights_set_the_shares_and_a_reload_changes_them() {
    let site = Site::new();
    let _services = site.serve(["local", "a", "b"]);
    let method = "method = 'round-robin'";
    let vipd = site.vipd(&balance(
        method,
        &["local", "a, weight = 2", "b, weight = 3"],
    ));
    site.await_shares(&[("local", 2), ("a", 4), ("b", 6)]);

    let mut to_b = site.connect_to("b", Transport::Tcp);
    vipd.rewrite_config(&config(&balance(
        method,
        &["local, weight = 30", "a, weight = 10"],
    )));
    vipd.ctl("reload");
    site.await_shares(&[("local", 9), ("a", 3)]);
    await_answered_by(&mut to_b, "b");
}

#[test]
fn a_backup_serves_only_while_no_other_can() {
    let site = Site::new();
    let [a, b, _local] = site.serve(["a", "b", "local"]);
    let _vipd = site.vipd(&balance("", &["a", "b", "local, backup = true"]));
    site.await_shares(&[("a", 6), ("b", 6)]);
    a.set(Mood::Sick);
    site.await_shares(&[("b", ROUND)]);
    drop(b);
    site.await_shares(&[("local", ROUND)]);
    a.set(Mood::Well);
    site.await_shares(&[("a", ROUND)]);
}

#[test]
fn by_source_a_client_moves_only_when_its_own_backend_fails() {
    let site = Site::new();
    let [_a, _b, c] = site.serve(["a", "b", "c"]);
    let sources = |n| [format!("203.0.113.{n}"), format!("2001:db8:c::{n}")];
    let sources = Vec::from_iter((100..116).flat_map(sources));
    for source in &sources {
        site.client
            .run(&format!("ip address add {} dev eth0", with_mask(source)));
    }
    let _vipd = site.vipd(&balance("method = 'source'", &["a", "b", "c"]));
    let choice = |source: &String| {
        let source = ip(source);
        let vip = vips()[usize::from(source.is_ipv6())];
        let client = Flow::connect_from(&site.client, source, Transport::Tcp, vip);
        (source, server(client.and_then(|mut client| client.ask())))
    };
    let choices = || BTreeMap::from_iter(sources.iter().map(choice));
    let await_only = |backends: &[&str]| {
        eventually("each family uses just these backends", choices, |seen| {
            [IpAddr::is_ipv4, IpAddr::is_ipv6]
                .iter()
                .all(|is_of_family| {
                    let of_family = seen.iter().filter(|(source, _)| is_of_family(source));
                    let used = BTreeSet::from_iter(of_family.map(|(_, name)| name.as_deref()));
                    used.into_iter().eq(backends.iter().copied().map(Ok))
                })
        });
        choices()
    };

    let before = await_only(&["a", "b", "c"]);
    assert_eq!(choices(), before);
    c.set(Mood::Sick);
    for (source, now) in await_only(&["a", "b"]) {
        assert!(
            before[&source] == now || before[&source].as_deref() == Ok("c"),
            "{source} moved"
        );
    }
    c.set(Mood::Well);
    eventually_eq("the choices", choices, before);
}

#[test]
fn a_name_is_followed_to_its_new_address() {
    let site = Site::new();
    let _services = site.serve(["a", "b"]);
    let point_at = |backend| {
        let [ipv4, ipv6] = addresses(backend);
        fs::write(
            site.node.path("hosts"),
            format!("{ipv4} web4\n{ipv6} web6\n"),
        )
        .unwrap();
    };
    site.node.write("hosts", "");
    site.node.write("nsswitch.conf", "hosts: files\n");
    // Only this host sees its mounts.
    site.node.run("mount --bind hosts /etc/hosts");
    site.node
        .run("mount --bind nsswitch.conf /etc/nsswitch.conf");
    let port = format!("[[vip.balance]]\nport = {PORT}\nbackends = ['web4:8080', 'WEB6:8080']");
    let vipd = Vipd::start(&site.node, &config(&port));
    let errors = || {
        Vec::from_iter(
            vipd.json::<Vec<Value>>("backends")
                .iter()
                .map(|b| b["error"].is_string()),
        )
    };
    eventually_eq("whether each name shows an error", errors, [true; 2]);
    assert_eq!(site.router.routes(), []);

    point_at("a");
    site.await_shares(&[("a", ROUND)]);
    let mut old = site.connect_to("a", Transport::Tcp);
    let traffic = site.traffic();
    point_at("b");
    site.await_shares(&[("b", ROUND)]);
    await_answered_by(&mut old, "a");
    traffic.assert_none_failed();
}

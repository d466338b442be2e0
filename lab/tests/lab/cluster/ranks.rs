//! Preference has to cross the fabric: a leaf must pass over its own node for a better one afar.

use lab::{Domain, Mood, Route};

use super::*;

/// `/healthz` is a gate, and `/readyz` only degrades, as with OpenShift's ingress router.
fn master(settings: &str) -> String {
    format!(
        "[[vip]]\nname = 'api'\naddresses = ['{API}']\nprepend = {MASTER}\n{settings}\n\
         [[vip.probe]]\nhttp = 'http://127.0.0.1/healthz'\n{TIMING}\n\
         [[vip.probe]]\nhttp = 'http://127.0.0.1/readyz'\non-failure = 'degrade'\n{TIMING}\n"
    )
}

fn services(fabric: &Fabric) -> [Responder; 3] {
    let domains = fabric.domains.each_ref();
    domains.map(|domain| serve(&domain.node, 80))
}

/// Waits until the spine has paths from just these domains, each with so many prepends and with
/// the domain's community, and until it and the leaves forward accordingly.
#[track_caller]
fn await_best(fabric: &Fabric, numbers: &[u8], prepends: usize) {
    let expected = |domain: &Domain| {
        let path = [
            vec![domain.leaf_asn()],
            vec![domain.node_asn(); 1 + prepends],
        ];
        let community = format!("64500:{}", domain.number);
        (path.concat(), BTreeSet::from([community]))
    };
    let best = (fabric.domains.iter()).filter(|domain| numbers.contains(&domain.number));
    let paths = || {
        let summary = |path: Route| (path.as_path, path.communities);
        Vec::from_iter(fabric.spine.paths(API).into_iter().map(summary))
    };
    eventually_eq(
        "what the spine has",
        paths,
        Vec::from_iter(best.map(expected)),
    );
    fabric.await_served_by(API, numbers);
}

#[test]
fn a_sick_node_is_used_only_when_none_is_better() {
    let fabric = Fabric::new();
    let [first, second, third] = services(&fabric);
    let _vipds = start_on_every_node(&fabric, &master("when-down = 'last-resort'"));
    let neighbor = fabric.domains[0].add_host("neighbor");
    await_best(&fabric, ALL, MASTER);
    await_answers(&fabric.client, at(API, 80), &["node1", "node2", "node3"]);
    await_answers(&neighbor, at(API, 80), &["node1"]);

    first.set(Mood::Sick);
    await_prepends(&fabric, API, [MASTER + DEGRADED, MASTER, MASTER]);
    await_best(&fabric, &[2, 3], MASTER);
    await_answers(&neighbor, at(API, 80), &["node2", "node3"]);

    drop((second, third));
    let down = MASTER + LAST_RESORT;
    await_prepends(&fabric, API, [MASTER + DEGRADED, down, down]);
    await_best(&fabric, &[1], MASTER + DEGRADED);
    await_answers(&fabric.client, at(API, 80), &["node1"]);

    drop(first);
    await_best(&fabric, ALL, down);

    let _third = serve(&fabric.domains[2].node, 80);
    await_best(&fabric, &[3], MASTER);
    await_answers(&neighbor, at(API, 80), &["node3"]);
}

#[test]
fn the_bootstrap_node_outranks_the_masters_until_it_lets_go() {
    let fabric = Fabric::new();
    let host = fabric.domains[0].add_host("bootstrap");
    let _service = serve(&host, 80);
    let vip = format!("[[vip]]\nname = 'api'\naddresses = ['{API}']");
    let mut bootstrap = Vipd::start(&host, &config(&fabric, &vip));
    let _vipds = start_on_every_node(&fabric, &master(""));
    await_best(&fabric, &[1], 0);
    // The masters have no service yet, and fetch their own setup through the VIP.
    for domain in &fabric.domains {
        await_answers(&domain.node, at(API, 80), &["bootstrap"]);
    }

    let _services = services(&fabric);
    await_prepends(&fabric, API, [MASTER; 3]);
    await_best(&fabric, &[1], 0);
    let far_client = fabric.domains[2].add_host("far-client");
    await_answers(&fabric.client, at(API, 80), &["bootstrap"]);
    await_answers(&far_client, at(API, 80), &["bootstrap"]);

    assert!(bootstrap.terminate().success());
    await_best(&fabric, ALL, MASTER);
    await_answers(&fabric.client, at(API, 80), &["node1", "node2", "node3"]);
    await_answers(&far_client, at(API, 80), &["node3"]);
}

#[test]
fn a_standby_ranks_between_a_healthy_node_and_a_degraded_one() {
    let fabric = Fabric::new();
    let services = services(&fabric);
    let vipds = start_on_every_node(&fabric, &master(""));
    vipds[2].rewrite_config(&config(&fabric, &master("standby = true")));
    vipds[2].ctl("reload");
    await_prepends(&fabric, API, [MASTER, MASTER, MASTER + STANDBY]);
    await_best(&fabric, &[1, 2], MASTER);

    services[0].set(Mood::Sick);
    services[1].set(Mood::Sick);
    await_best(&fabric, &[3], MASTER + STANDBY);
    await_answers(&fabric.client, at(API, 80), &["node3"]);
}

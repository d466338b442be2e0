//! Routes from the API: attributes, owners, leases and limits.

use std::{fs, net::Ipv4Addr};

use bgp_core::{Origin, Route};
use ipnet::IpNet;
use serde_json::json;
use tonic::Code;
use vipd_proto::v1;

use crate::support::{API, API_VIP, Node, Router, assert_says, run, until};

const A: &str = "203.0.113.1";
const B: &str = "203.0.113.2";
const C: &str = "2001:db8:f::3";

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn both_families_are_announced_and_withdrawn() {
    let (node, router) = Node::with_router("").await;
    assert_eq!(
        node.ctl(&format!("announce {A} {C}")).await.ok(),
        "announced 2 routes\n"
    );
    let routes = router.expect(&[A, C]).await;
    assert_eq!(routes[0].next_hop.to_string(), "192.0.2.11");
    assert_eq!(routes[1].next_hop.to_string(), "2001:db8::11");
    assert_eq!(routes[0].as_path.to_string(), "64512");

    let said = node.ctl(&format!("withdraw {A} {B}")).await.ok();
    assert_eq!(said, "withdrew 1 route; 1 had not been announced\n");
    router.expect(&[C]).await;
    node.ctl("withdraw --all").await.ok();
    router.expect(&[]).await;
}

#[tokio::test]
async fn every_attribute_reaches_the_router_also_after_a_crash() {
    let (mut node, router) = Node::with_router("").await;
    let options = "--med 7 --prepend 2 --origin egp --next-hop 192.0.2.99 --link-bandwidth 10Gbps \
                   --community 64512:100,no-export --community 64512:1:2 --community rt:64512:3";
    node.ctl(&format!("announce {A} {options}")).await.ok();
    let route = router.expect(&[A]).await.remove(0);
    assert_eq!((route.med, route.origin), (Some(7), Origin::Egp));
    assert_eq!(route.as_path.to_string(), "64512 64512 64512");
    assert_eq!(route.next_hop.to_string(), "192.0.2.99");
    assert_eq!(texts(&route.communities), ["64512:100", "no-export"]);
    assert_eq!(texts(&route.large_communities), ["64512:1:2"]);
    assert_eq!(route.extended_communities.len(), 2);
    assert_says(
        &texts(&route.extended_communities).join(" "),
        &["rt:64512:3"],
    );

    let table = node.ctl("routes").await.ok();
    assert_says(
        &table,
        &[
            A,
            "vipctl",
            "med=7 prepend=2 origin=egp link-bandwidth=10Gbps",
        ],
    );
    node.crash(&router).await;
    assert_eq!(router.expect(&[A]).await, [route]);
}

#[tokio::test]
async fn a_route_goes_only_to_the_peers_that_it_names() {
    let (left, right) = (Router::start().await, Router::start().await);
    let mut node = Node::new(&(left.as_peer("left") + &right.as_peer("right")));
    node.start().await;
    node.ctl(&format!("announce {A} --peer right")).await.ok();
    node.expect_settled(&right, &[A]).await;
    node.expect_settled(&left, &[]).await;

    let exports = &node.json(&format!("explain {A}")).await["exports"];
    assert_eq!(
        (&exports[0]["peer"], &exports[0]["announced"]),
        (&json!("left"), &json!(false))
    );
    assert_eq!(exports[1]["next_hop"], "192.0.2.11");
    node.ctl(&format!("announce {B} --peer middle"))
        .await
        .fails(2, &["middle"]);
}

#[tokio::test]
async fn a_prefix_stays_while_any_owner_wants_it() {
    let (node, router) = Node::with_router("").await;
    node.ctl(&format!("announce {A} --owner dns --med 1"))
        .await
        .ok();
    node.ctl(&format!("announce {A} --owner web --med 2"))
        .await
        .ok();
    node.ctl(&format!("withdraw {A} --owner mail"))
        .await
        .fails(1, &[A, "dns"]);

    let answer = node.json(&format!("withdraw {A} --owner dns")).await;
    assert_eq!(answer, json!({ "withdrawn": 1, "still_wanted": 1 }));
    router.expect_route(|route| route.med == Some(2)).await;
    node.ctl(&format!("withdraw {A} --owner web")).await.ok();
    router.expect(&[]).await;
}

#[tokio::test]
async fn the_api_cannot_touch_a_vip() {
    let (node, router) = Node::with_router(API_VIP).await;
    node.ctl(&format!("withdraw {API}")).await.fails(1, &[API]);
    node.ctl(&format!("announce {API}"))
        .await
        .fails(1, &["VIP api"]);
    node.expect_settled(&router, &[API]).await;
}

#[tokio::test]
async fn a_replacement_sends_only_what_differs_and_spares_other_owners() {
    let (node, router) = Node::with_router("").await;
    node.ctl(&format!("announce {A} {B}")).await.ok();
    node.ctl(&format!("announce {C} --owner dns")).await.ok();
    node.expect_settled(&router, &[A, B, C]).await;
    let before = router.session().await.messages_received.updates;

    node.ctl(&format!("announce --replace {B} 203.0.113.4"))
        .await
        .ok();
    router.expect(&[B, "203.0.113.4", C]).await;
    // One withdrawal and one announcement: B was never gone.
    assert_eq!(router.session().await.messages_received.updates, before + 2);
    assert_eq!(
        node.json("routes --owner dns")
            .await
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
async fn a_lease_that_is_not_renewed_takes_its_routes_along() {
    let (node, router) = Node::with_router("").await;
    let mut events = node.watch("");
    node.ctl(&format!("announce {A}")).await.ok();
    let lease = &node.json(&format!("announce {B} --ttl 200ms")).await["lease"];
    events.line_with("routes vipctl expired").await;
    node.expect_settled(&router, &[A]).await;

    let request = v1::RenewLeaseRequest {
        lease: lease.as_u64().unwrap(),
    };
    let refusal = node.client().await.renew_lease(request).await.unwrap_err();
    assert_eq!(refusal.code(), Code::NotFound);
    node.ctl(&format!("renew {lease}"))
        .await
        .fails(1, &["again"]);
}

#[tokio::test]
async fn renewing_starts_the_time_to_live_afresh() {
    let (node, _router) = Node::with_router("").await;
    let lease = &node.json(&format!("announce {A} --ttl 1h")).await["lease"];
    let left = async || {
        node.json("routes").await[0]["expires_in_seconds"]
            .as_f64()
            .unwrap()
    };
    // Only a renewal can make the time that is left grow.
    let gain = async || {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        let before = left().await;
        node.ctl(&format!("renew {lease}")).await.ok();
        left().await - before
    };
    until(gain, |gain| *gain > 0.0).await;
}

#[tokio::test]
async fn a_crash_keeps_the_routes_without_a_lease_and_no_others() {
    let (mut node, router) = Node::with_router("").await;
    node.ctl(&format!("announce {A} {C}")).await.ok();
    let lease = &node.json(&format!("announce {B} --ttl 1h")).await["lease"];
    node.ctl(&format!("withdraw {C}")).await.ok();
    node.crash(&router).await;
    node.expect_settled(&router, &[A]).await;
    // The marker's lease, taken since, must not have been given the same number.
    node.ctl(&format!("renew {lease}"))
        .await
        .fails(1, &["again"]);
}

#[tokio::test]
async fn a_refused_batch_changes_nothing() {
    let router = Router::start().await;
    let limits = "allow = [\"203.0.113.0/24\", \"10.0.0.0/8\"]\nmax-routes = 3\n";
    let mut node = Node::new(&(limits.to_owned() + &router.as_peer("tor")));
    node.start().await;
    node.ctl(&format!("announce {A}")).await.ok();
    for mode in ["", "--replace"] {
        let announce = async |more: &str| node.ctl(&format!("announce {mode} {B} {more}")).await;
        announce("192.0.2.7")
            .await
            .fails(1, &["192.0.2.7/32", "allow"]);
        announce("0.0.0.0/0")
            .await
            .fails(1, &["allow-default-route"]);
        announce("10.0.0.1 10.0.0.2 10.0.0.3")
            .await
            .fails(1, &["max-routes"]);
        announce("224.0.0.5").await.fails(2, &["multicast"]);
        announce("--community 70000:1").await.fails(2, &["70000:1"]);
        announce("--prepend 65").await.fails(2, &["64"]);
        announce("--ttl 25h").await.fails(2, &["24"]);
    }
    node.expect_settled(&router, &[A]).await;
    node.crash(&router).await;
    node.expect_settled(&router, &[A]).await;
}

#[tokio::test]
async fn a_default_route_goes_out_once_it_is_allowed() {
    let router = Router::start().await;
    let mut node = Node::new(&format!(
        "allow-default-route = true{}",
        router.as_peer("tor")
    ));
    node.start().await;
    node.ctl("announce 0.0.0.0/0 ::/0").await.ok();
    router.expect(&["0.0.0.0/0", "::/0"]).await;
}

fn many_prefixes() -> Vec<IpNet> {
    let addresses = (0..10_000).map(|number| Ipv4Addr::from(0x0a00_0000 + number));
    addresses.map(|address| IpNet::V4(address.into())).collect()
}

#[tokio::test]
async fn a_long_list_is_read_from_standard_input_and_listed_in_order() {
    let (node, router) = Node::with_router("").await;
    let prefixes = texts(&many_prefixes());
    fs::write(node.path("list"), prefixes.join("\r\n")).unwrap();
    let list = fs::File::open(node.path("list")).unwrap();
    run(node.vipctl("announce -").stdin(list)).await.ok();
    until(
        async || router.session().await.received,
        |count| *count == prefixes.len(),
    )
    .await;

    let listed = node.json("routes").await;
    assert!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|route| &route["prefix"])
            .eq(&prefixes)
    );
    assert_eq!(
        node.ctl("routes 10.0.1.0/24").await.ok().lines().count(),
        1 + 256
    );
}

#[tokio::test]
async fn learned_routes_are_listed_in_order_and_by_filter() {
    let (node, router) = Node::with_router("accept = \"all\"").await;
    let prefixes = many_prefixes();
    let route = Route::new().prepend(1).med(5);
    router
        .speaker
        .announce(prefixes.clone(), &route)
        .await
        .unwrap();
    node.expect("peers", "/0/received", prefixes.len()).await;

    let listed = node.json("routes --received --peer 127.0.0.1").await;
    assert!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|route| &route["prefix"])
            .eq(&texts(&prefixes))
    );
    let expected = json!([{
        "prefix": "10.0.0.7/32", "peer": "tor", "next_hop": "192.0.2.1", "as_path": "64500 64500",
        "origin": "igp", "med": 5, "local_pref": null, "communities": [],
        "best": true, "equal_cost": true, "stale": false,
    }]);
    assert_eq!(node.json("routes --received 10.0.0.7").await, expected);
    assert_eq!(node.json("routes --received 10.1.0.0/16").await, json!([]));
    assert_eq!(
        node.ctl("routes --received 10.0.0.7").await.ok(),
        "PREFIX       PEER  NEXT HOP   RANK  MED  LOCAL PREF  ORIGIN  AS PATH\n\
         10.0.0.7/32  tor   192.0.2.1  best  5    -           igp     64500 64500\n"
    );
    node.ctl("routes --received --peer spine")
        .await
        .fails(1, &["spine"]);
}

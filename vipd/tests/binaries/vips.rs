//! A VIP's life: health, explanations and drains.

use bgp_core::{Community, ReceivedRoute};
use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::{API, API_VIP, Node, assert_says, until};

const WEB: &str = "198.51.100.20";
const WEB_VIP: &str = "\n[[vip]]\nname = \"web\"\naddresses = [\"198.51.100.20\"]\n";
const PUSHED: &str = "\n[[vip.probe]]\npush = \"ready\"\n";

#[tokio::test]
async fn a_vip_follows_its_service() {
    // The port stays ours throughout: another socket holds it without listening.
    let bind = |address| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).unwrap();
        socket.bind(address).unwrap();
        socket
    };
    let holder = bind(([127, 0, 0, 1], 0).into());
    let address = holder.local_addr().unwrap();
    let probe =
        format!("[[vip.probe]]\ntcp = \"{address}\"\ninterval = \"50ms\"\ntimeout = \"30s\"");
    let (node, router) = Node::with_router(&format!("{API_VIP}{probe}")).await;
    node.expect("vips", "/0/health", "down").await;
    node.expect_settled(&router, &[]).await;

    let service = bind(address).listen(1024).unwrap();
    router.expect(&[API]).await;
    drop(service);
    router.expect(&[]).await;
    let said = node.ctl("explain api").await.ok().to_lowercase();
    assert_says(
        &said,
        &[
            "is down, and withdrawn",
            &address.to_string(),
            "failing",
            "tor",
        ],
    );
}

#[tokio::test]
async fn a_pushed_verdict_decides_until_it_runs_out() {
    let (node, router) = Node::with_router(&format!("{API_VIP}{PUSHED}")).await;
    node.expect_settled(&router, &[]).await;
    node.ctl("verdict ready up --ttl 1h").await.ok();
    router.expect(&[API]).await;

    node.ctl("verdict ready down --ttl 1h --message disk-full")
        .await
        .ok();
    router.expect(&[]).await;
    assert_says(&node.ctl("explain api").await.ok(), &["disk-full"]);

    node.ctl("verdict ready up --ttl 1h").await.ok();
    router.expect(&[API]).await;
    node.ctl("verdict ready up --ttl 100ms").await.ok();
    router.expect(&[]).await;
    node.ctl("verdict steady up --ttl 1h")
        .await
        .fails(1, &["steady"]);
}

#[tokio::test]
async fn worse_health_makes_a_longer_path() {
    let spare = "[[vip.probe]]\npush = \"spare\"\non-failure = \"degrade\"";
    let config = format!("{API_VIP}when-down = \"last-resort\"{PUSHED}{spare}");
    let (node, router) = Node::with_router(&config).await;
    node.ctl("verdict ready up --ttl 1h").await.ok();
    node.ctl("verdict spare up --ttl 1h").await.ok();
    let mut path = "64512".to_owned();
    router
        .expect_route(|route| route.as_path.to_string() == path)
        .await;

    for (probe, health) in [("spare", "degraded"), ("ready", "down")] {
        node.ctl(&format!("verdict {probe} down --ttl 1h"))
            .await
            .ok();
        let worse = router.expect_route(|route| route.as_path.to_string().len() > path.len());
        path = worse.await.as_path.to_string();
        let vip = &node.json("vips").await[0];
        assert_eq!(
            (&vip["health"], &vip["route"]),
            (&json!(health), &json!("announced"))
        );
    }
}

#[tokio::test]
async fn explain_takes_a_name_or_an_address() {
    let (node, router) = Node::with_router(API_VIP).await;
    router.expect(&[API]).await;
    for name in ["api", API] {
        let said = node.ctl(&format!("explain {name}")).await.ok();
        assert_says(
            &said,
            &[
                "VIP api",
                "is up, and announced",
                "tor   198.51.100.10/32  yes        192.0.2.11",
            ],
        );
    }
    node.ctl("explain apii").await.fails(1, &["apii"]);
}

#[tokio::test]
async fn a_drain_first_asks_routers_to_prefer_other_paths() {
    let (node, router) = Node::with_router(API_VIP).await;
    node.ctl("announce 203.0.113.1").await.ok();
    let is_marked = |route: &ReceivedRoute| route.communities == [Community::GRACEFUL_SHUTDOWN];
    // The mark lasts two seconds, which a busy machine can miss.
    let drain = async || {
        node.ctl("undrain").await.ok();
        node.expect_settled(&router, &[API, "203.0.113.1"]).await;
        node.ctl("drain").await.ok();
        until(
            async || router.routes().await,
            |routes| routes.iter().all(is_marked),
        )
        .await
    };
    until(drain, |marked| marked.len() == 2).await;
}

#[tokio::test]
async fn a_drain_withdraws_everything_and_keeps_the_session() {
    let (node, router) = Node::with_router(API_VIP).await;
    node.ctl("announce 203.0.113.1").await.ok();
    router.expect(&[API, "203.0.113.1"]).await;
    assert_eq!(node.ctl("drain --wait").await.ok(), "drained the node\n");
    assert_eq!(node.json("peers").await[0]["announced"], 0);
    router.expect(&[]).await;
    node.ctl("undrain").await.ok();
    let routes = router.expect(&[API, "203.0.113.1"]).await;
    assert!(routes.iter().all(|route| route.communities.is_empty()));
    router.expect_session(1).await;
}

#[tokio::test]
async fn a_nodes_drain_survives_a_crash() {
    let (mut node, router) = Node::with_router(API_VIP).await;
    node.ctl("drain").await.ok();
    node.crash(&router).await;
    assert_eq!(node.json("status").await["drained"], true);
    assert_eq!(node.json("vips").await[0]["route"], "withdrawn");
    assert_eq!(router.routes().await, []);
    node.ctl("undrain").await.ok();
    node.crash(&router).await;
    router.expect(&[API]).await;
}

#[tokio::test]
async fn a_vips_drain_is_its_own_and_survives_a_crash() {
    let (mut node, router) = Node::with_router(&format!("{API_VIP}{WEB_VIP}")).await;
    node.ctl("drain wbe").await.fails(1, &["wbe"]);
    assert_eq!(node.ctl("drain web --wait").await.ok(), "drained VIP web\n");
    router.expect(&[API]).await;

    node.crash(&router).await;
    assert_says(&node.ctl("undrain").await.stderr, &["web is still drained"]);
    node.expect_settled(&router, &[API]).await;
    node.ctl("undrain web").await.ok();
    router.expect(&[API, WEB]).await;
}

#[tokio::test]
async fn a_drain_follows_its_vip_to_a_new_name() {
    let (mut node, router) = Node::with_router(&format!("{API_VIP}{WEB_VIP}")).await;
    node.ctl("drain web --wait").await.ok();
    let renamed = WEB_VIP.replace("web", "ingress");
    node.configure(&format!("{}{API_VIP}{renamed}", router.as_peer("tor")));
    node.ctl("reload").await.ok();
    node.expect_settled(&router, &[API]).await;

    node.crash(&router).await;
    node.expect_settled(&router, &[API]).await;
    node.ctl("undrain ingress").await.ok();
    router.expect(&[API, WEB]).await;
}

#[tokio::test]
async fn the_event_of_a_drain_names_what_was_drained() {
    let (node, _router) = Node::with_router(API_VIP).await;
    node.ctl("drain api").await.ok();
    let said = node.watch("--json").line_with("drained").await;
    assert_says(&said, &[r#""kind":"vip""#, r#""subject":"api""#]);
}

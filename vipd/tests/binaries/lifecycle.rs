//! Starting, stopping and restarting, and the socket that goes with them.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use tokio::task::yield_now;

use crate::support::{API, API_VIP, Node, run};

#[tokio::test]
async fn only_owner_and_group_may_use_the_socket() {
    let (node, _router) = Node::with_router("").await;
    let mode = fs::metadata(node.path("vipd.sock"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o660);
}

#[tokio::test]
async fn a_second_daemon_is_refused_and_does_no_harm() {
    let (node, router) = Node::with_router(API_VIP).await;
    run(&mut node.vipd("run")).await.fails(1, &["another vipd"]);

    // The socket is enough to give it away.
    let text = fs::read_to_string(node.path("vipd.toml")).unwrap();
    fs::write(
        node.path("vipd.toml"),
        text.replace("\"state\"", "\"other\""),
    )
    .unwrap();
    run(&mut node.vipd("run"))
        .await
        .fails(1, &["another vipd", "vipd.sock"]);

    node.expect_settled(&router, &[API]).await;
    assert_eq!(router.expect_session(1).await.messages_received.opens, 1);
}

#[tokio::test]
async fn the_socket_of_a_crash_is_replaced() {
    let (mut node, router) = Node::with_router(API_VIP).await;
    node.end(Signal::KILL).await;
    node.ctl("status").await.fails(1, &["nothing listens"]);
    node.start().await;
    router.expect_session(2).await;
}

#[tokio::test]
async fn a_file_in_the_sockets_place_is_kept() {
    let node = Node::new("");
    fs::write(node.path("vipd.sock"), "precious").unwrap();
    run(&mut node.vipd("run")).await.fails(1, &["vipd.sock"]);
    assert_eq!(
        fs::read_to_string(node.path("vipd.sock")).unwrap(),
        "precious"
    );
}

#[tokio::test]
async fn a_signal_to_stop_withdraws_then_sends_cease() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut node, router) = Node::with_router(API_VIP).await;
        node.expect_settled(&router, &[API]).await;
        let updates = router.session().await.messages_received.updates;
        let mut events = node.watch("");
        events.line_with("vip api announced").await;

        assert_eq!(node.end(signal).await, Some(0));
        router.expect_notification("shutdown").await;
        assert_eq!(
            router.session().await.messages_received.updates,
            updates + 1
        );
        assert!(!node.path("vipd.sock").exists());
        events.line_with("node stopping").await;
        assert_eq!(events.finish().await.code, Some(1));
    }
}

#[tokio::test]
async fn a_restart_keeps_routes_and_leases() {
    let (node, router) = Node::with_router(API_VIP).await;
    node.ctl("announce 203.0.113.1").await.ok();
    let lease = &node.json("announce 203.0.113.2 --ttl 1h").await["lease"];
    let before = node.json("status").await;

    let after = node.json("restart").await;
    assert_ne!(after["instance"], before["instance"]);
    assert_eq!(after["instance"], node.json("status").await["instance"]);
    router.expect_session(2).await;
    router.expect(&[API, "203.0.113.1", "203.0.113.2"]).await;
    node.ctl(&format!("renew {lease}")).await.ok();
}

#[tokio::test]
async fn a_graceful_restart_never_takes_a_route_from_the_router() {
    let probe = "[[vip.probe]]\nfile = \"vipd.toml\"\ninterval = \"100ms\"\ntimeout = \"30s\"";
    let config = format!("graceful-restart = \"120s\"{API_VIP}{probe}");
    let (node, router) = Node::with_router(&config).await;
    node.ctl("announce 203.0.113.1 --ttl 1h").await.ok();
    node.expect_settled(&router, &[API, "203.0.113.1"]).await;

    let restart = async {
        node.ctl("restart").await.ok();
        router.expect_session(2).await;
        router.expect(&[API, "203.0.113.1"]).await;
    };
    // The router shares this thread, so the table is seen after each of its steps.
    let a_route_goes = async {
        while router.routes().await.len() == 2 {
            yield_now().await;
        }
    };
    tokio::select! {
        () = restart => {}
        () = a_route_goes => panic!("a route was lost"),
    }
    assert_eq!(router.session().await.last_notification_received, None);
}

#[tokio::test]
async fn a_restart_into_a_bad_config_is_refused() {
    let (node, router) = Node::with_router(API_VIP).await;
    node.configure("sockett = 1");
    node.ctl("restart").await.fails(2, &["sockett"]);
    node.expect_settled(&router, &[API]).await;
    router.expect_session(1).await;
}

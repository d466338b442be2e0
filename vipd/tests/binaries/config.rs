//! Checking a config, and reloading one.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{API, API_VIP, Node, Router, assert_says, run};

#[tokio::test]
async fn a_fault_names_the_file_the_line_and_the_key() {
    for (faulty, says) in [
        (
            "[[peer]]\nadress = \"127.0.0.1\"",
            &["vipd.toml:9:", "adress", "\"address\""][..],
        ),
        (
            "[[peer]]\naddress = \"127.0.0.1\"\nasn = \"x\"",
            &["vipd.toml:10:", "peer.asn"],
        ),
        (
            "[[vip]]\nname = \"a\"\naddresses = [\n\"192.0.2.1/24\"]",
            &["vipd.toml:11:", "host bits"],
        ),
        ("[[vip]\n", &["vipd.toml:8:"]),
    ] {
        let node = Node::new(faulty);
        for subcommand in ["check", "run"] {
            run(&mut node.vipd(subcommand)).await.fails(2, says);
        }
        assert!(!node.path("vipd.sock").exists());
    }
}

#[tokio::test]
async fn a_missing_file_is_a_fault_of_the_config() {
    let node = Node::new("");
    fs::remove_file(node.path("vipd.toml")).unwrap();
    run(&mut node.vipd("check"))
        .await
        .fails(2, &["vipd.toml", "No such file"]);
}

#[tokio::test]
async fn a_check_starts_nothing_and_takes_a_file_from_windows() {
    let router = Router::start().await;
    let node = Node::new(&(router.as_peer("tor") + API_VIP));
    let text = fs::read_to_string(node.path("vipd.toml")).unwrap();
    fs::write(
        node.path("vipd.toml"),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    )
    .unwrap();
    run(&mut node.vipd("check")).await.ok();
    assert_eq!(fs::read_dir(node.path(".")).unwrap().count(), 1);
    assert_eq!(router.session().await.messages_received.total(), 0);
}

#[tokio::test]
async fn a_reload_changes_only_what_differs() {
    let (node, tor) = Node::with_router(API_VIP).await;
    node.expect_settled(&tor, &[API]).await;
    let updates = tor.session().await.messages_received.updates;
    assert_eq!(node.ctl("reload").await.ok(), "nothing changed\n");

    let spine = Router::start().await;
    let web = "[[vip]]\nname = \"web\"\naddresses = [\"198.51.100.20\"]";
    node.configure(&format!(
        "{}{}{API_VIP}{web}",
        tor.as_peer("tor"),
        spine.as_peer("spine")
    ));
    assert_eq!(
        node.json("reload").await["changes"],
        json!(["added peer spine", "added VIP web"])
    );
    for router in [&tor, &spine] {
        router.expect(&[API, "198.51.100.20"]).await;
    }
    assert_eq!(
        tor.expect_session(1).await.messages_received.updates,
        updates + 1
    );

    node.configure(&format!("{}{API_VIP}med = 9", tor.as_peer("tor")));
    node.signal(Signal::HUP);
    tor.expect_route(|route| route.med == Some(9)).await;
    spine.expect_notification("removed").await;
    tor.expect_session(1).await;
}

#[tokio::test]
async fn a_reload_keeps_the_verdicts() {
    let config = format!("{API_VIP}[[vip.probe]]\npush = \"ready\"");
    let (node, router) = Node::with_router(&config).await;
    node.ctl("verdict ready up --ttl 1h").await.ok();
    node.configure(
        &(router.as_peer("tor") + &config.replace("[[vip.probe]]", "med = 9\n[[vip.probe]]")),
    );
    node.ctl("reload").await.ok();
    router.expect_route(|route| route.med == Some(9)).await;

    node.configure(&(router.as_peer("tor") + &config + "\nfall = 2"));
    node.ctl("reload").await.ok();
    node.expect("vips", "/0/probes/0/state", "passing").await;
}

#[tokio::test]
async fn a_bad_reload_leaves_the_running_config_in_force() {
    let (node, router) = Node::with_router(API_VIP).await;
    let mut events = node.watch("");
    node.configure("sockett = 1");
    node.signal(Signal::HUP);
    assert_says(&events.line_with("reload-failed").await, &["vipd.toml:8:"]);
    node.ctl("reload")
        .await
        .fails(2, &["vipd.toml:8:", "sockett", "stays in force"]);
    assert_says(&node.ctl("status").await.ok(), &["Warning", "sockett"]);
    node.expect_settled(&router, &[API]).await;

    node.configure(&(router.as_peer("tor") + API_VIP));
    node.ctl("reload").await.ok();
    assert_eq!(node.json("status").await["warnings"], json!([]));
    router.expect_session(1).await;
}

#[tokio::test]
async fn what_only_a_restart_can_change_is_named() {
    let (node, router) = Node::with_router(API_VIP).await;
    let text = fs::read_to_string(node.path("vipd.toml")).unwrap();
    fs::write(
        node.path("vipd.toml"),
        text.replacen("192.0.2.11", "192.0.2.12", 1),
    )
    .unwrap();
    node.ctl("reload").await.fails(2, &["router-id", "restart"]);
    node.ctl("restart").await.ok();
    let session = router.expect_session(2).await;
    assert_eq!(session.remote_router_id, Some([192, 0, 2, 12].into()));
}

//! The state file, when it is damaged, too new, or cannot be written.

use std::fs;

use rustix::process::Signal;

use crate::support::{API, API_VIP, Node, assert_says};

const ROUTE: &str = "203.0.113.1";

#[tokio::test]
async fn a_file_that_is_not_understood_is_reported_and_kept() {
    let (mut node, router) = Node::with_router(API_VIP).await;
    let file = node.path("state/state.json");
    node.ctl(&format!("announce {ROUTE}")).await.ok();
    let sound = fs::read_to_string(&file).unwrap();
    for (contents, cause, kept_as) in [
        (&sound[..sound.len() / 2], "EOF", "state/state.json.damaged"),
        (r#"{"format": 2}"#, "format 2", "state/state.json.damaged.2"),
    ] {
        node.end(Signal::KILL).await;
        router.expect(&[]).await;
        fs::write(&file, contents).unwrap();
        node.start().await;
        assert_says(
            &node.ctl("status").await.ok(),
            &["Warning", "state.json", cause],
        );
        node.expect_settled(&router, &[API]).await;
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);

        node.ctl(&format!("announce {ROUTE}")).await.ok();
        assert_eq!(fs::read_to_string(node.path(kept_as)).unwrap(), contents);
        assert_eq!(fs::read_to_string(&file).unwrap(), sound);
    }
}

#[tokio::test]
async fn without_a_disk_traffic_can_be_shed_but_not_drawn() {
    let (mut node, router) = Node::with_router(API_VIP).await;
    // A folder in the way stops root too.
    let obstacle = node.path("state/state.json.new");
    fs::create_dir(&obstacle).unwrap();
    node.ctl(&format!("announce {ROUTE}"))
        .await
        .fails(1, &["nothing was changed"]);
    node.expect_settled(&router, &[API]).await;
    node.ctl("drain")
        .await
        .fails(1, &["a restart would undo it"]);
    router.expect(&[]).await;
    assert_says(&node.ctl("status").await.ok(), &["cannot write"]);

    fs::remove_dir(&obstacle).unwrap();
    node.expect("status", "/warnings", Vec::<String>::new())
        .await;
    node.crash(&router).await;
    assert_eq!(node.json("status").await["drained"], true);
}

#[tokio::test]
async fn a_route_that_was_given_a_lease_does_not_come_back_without_one() {
    let (mut node, router) = Node::with_router("").await;
    node.ctl(&format!("announce {ROUTE}")).await.ok();
    node.ctl(&format!("announce {ROUTE} --ttl 1h")).await.ok();
    node.crash(&router).await;
    node.expect_settled(&router, &[]).await;
}

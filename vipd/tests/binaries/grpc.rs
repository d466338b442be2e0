//! The API as other programs meet it: the standard services, and the stream of events.

use rustix::process::Signal;
use serde_json::{Value, json};
use tonic::{
    Code,
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use vipd_proto::v1::{self, vipd_client::VipdClient};

use crate::support::{API_VIP, Node, PATIENCE, assert_says};

fn endpoint(node: &Node) -> Endpoint {
    Endpoint::from_shared(format!("unix://{}", node.path("vipd.sock").display())).unwrap()
}

async fn channel(node: &Node) -> Channel {
    endpoint(node).connect().await.unwrap()
}

#[tokio::test]
async fn the_health_service_answers_for_the_server_and_the_api() {
    let (node, _router) = Node::with_router("").await;
    let mut health = HealthClient::new(channel(&node).await);
    for service in ["", "vipd.v1.Vipd"].map(String::from) {
        let answer = health.check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let (node, _router) = Node::with_router("").await;
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection = ServerReflectionClient::new(channel(&node).await);
    let answers = reflection
        .server_reflection_info(tokio_stream::once(request))
        .await;
    let answer = answers
        .unwrap()
        .into_inner()
        .message()
        .await
        .unwrap()
        .unwrap();
    let Some(MessageResponse::ListServicesResponse(list)) = answer.message_response else {
        panic!("{answer:?}");
    };
    assert_says(
        &format!("{list:?}"),
        &["vipd.v1.Vipd", "grpc.health.v1.Health"],
    );
}

fn announcement(owner: &str, prefix: &str, ttl: Option<i64>) -> v1::AnnounceRequest {
    v1::AnnounceRequest {
        owner: owner.to_owned(),
        routes: vec![v1::RouteGroup {
            prefixes: vec![prefix.to_owned()],
            attributes: None,
        }],
        ttl: ttl.map(|seconds| prost_types::Duration { seconds, nanos: 0 }),
    }
}

#[tokio::test]
async fn what_vipctl_would_not_send_is_refused_too() {
    let (node, router) = Node::with_router("").await;
    let mut client = node.client().await;
    for request in [
        announcement("", "203.0.113.1", None),
        announcement("a\nb", "203.0.113.1", None),
        announcement("dns", "203.0.113.1/24", None),
        announcement("dns", "", None),
        announcement("dns", "203.0.113.1", Some(0)),
        announcement("dns", "203.0.113.1", Some(-1)),
        announcement("dns", "203.0.113.1", Some(i64::MAX)),
    ] {
        let refusal = client.announce(request.clone()).await.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{request:?}");
    }
    node.expect_settled(&router, &[]).await;
}

#[tokio::test]
async fn watch_prints_one_json_object_for_each_event() {
    let (node, _router) = Node::with_router(API_VIP).await;
    let mut events = node.watch("--json");
    events.line_with("established").await;
    node.ctl("announce 203.0.113.1 --owner dns").await.ok();
    let mut event: Value = serde_json::from_str(&events.line_with("dns").await).unwrap();
    humantime::parse_rfc3339(event["time"].take().as_str().unwrap()).unwrap();
    let expected = json!({
        "time": null, "kind": "routes", "subject": "dns", "state": "announced", "message": "1 route",
    });
    assert_eq!(event, expected);
}

#[tokio::test]
async fn watch_notices_a_frozen_daemon() {
    let (node, _router) = Node::with_router("").await;
    let mut events = node.watch("--timeout 5s");
    events.line_with("established").await;
    node.signal(Signal::STOP);
    events.finish().await.fails(1, &["did not answer"]);
}

#[tokio::test]
async fn a_watcher_that_falls_behind_is_told_and_holds_nobody_up() {
    let (node, router) = Node::with_router("").await;
    let narrow = endpoint(&node)
        .initial_stream_window_size(1024)
        .connect()
        .await;
    let mut watcher = VipdClient::new(narrow.unwrap());
    let mut events = watcher
        .watch(v1::WatchRequest::default())
        .await
        .unwrap()
        .into_inner();

    // Long events fill the buffers on the way sooner.
    let owner = "o".repeat(128);
    let mut client = node.client().await;
    for number in 0..3_000_u16 {
        let [high, low] = number.to_be_bytes();
        let v1::AnnounceRequest { owner, routes, ttl } =
            announcement(&owner, &format!("11.0.{high}.{low}"), Some(3600));
        let request = v1::ReplaceRoutesRequest { owner, routes, ttl };
        client.replace_routes(request).await.unwrap();
    }
    router.expect(&["11.0.11.183"]).await;

    let mut read_until = async |kind| {
        let search = async {
            while events
                .message()
                .await
                .unwrap()
                .unwrap()
                .event
                .unwrap()
                .kind()
                != kind
            {}
        };
        tokio::time::timeout(PATIENCE, search).await.unwrap();
    };
    read_until(v1::EventKind::Lagged).await;
    node.ctl("drain").await.ok();
    read_until(v1::EventKind::Node).await;
}

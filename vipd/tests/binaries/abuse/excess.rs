//! Requests, files and replies past a limit, and clients that take up every place.

use std::{fs::File, time::Duration};
use vipd_proto::v1::drain_request::Target::{Backend, Vip};

use tokio::{io::AsyncReadExt, net::TcpListener};
use tonic::Code;
use vipd_proto::{MAX_MESSAGE_SIZE, v1};

use super::{Idlers, group, host};
use crate::{
    monitoring::get,
    support::{API, API_VIP, Node, Router, assert_says, free_address, run, until},
};

fn announcement(routes: Vec<v1::RouteGroup>) -> v1::AnnounceRequest {
    v1::AnnounceRequest {
        owner: "greedy".to_owned(),
        routes,
        ttl: None,
    }
}

#[tokio::test]
async fn an_oversized_request_is_refused_with_the_limit() {
    let (node, router) = Node::with_router(API_VIP).await;
    let mut client = node.client().await;

    let request = announcement(group(["1".repeat(MAX_MESSAGE_SIZE)]));
    let refusal = client.announce(request).await.unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfRange, "{refusal:?}");
    assert_says(refusal.message(), &[&MAX_MESSAGE_SIZE.to_string()]);

    node.expect_settled(&router, &[API]).await;
}

#[tokio::test]
async fn a_huge_field_is_refused_in_few_words() {
    let (node, _router) = Node::with_router("").await;
    let mut client = node.client().await;
    let huge = || "x".repeat(1 << 20);
    let with = |attributes| {
        let mut routes = group([host(1)]);
        routes[0].attributes = Some(attributes);
        announcement(routes)
    };
    let mut refusals = Vec::new();
    for request in [
        announcement(group([huge()])),
        v1::AnnounceRequest {
            owner: huge(),
            ..announcement(group([host(1)]))
        },
        with(v1::Attributes {
            communities: vec![huge()],
            ..Default::default()
        }),
        with(v1::Attributes {
            next_hops: vec![huge()],
            ..Default::default()
        }),
        with(v1::Attributes {
            peers: vec![huge()],
            ..Default::default()
        }),
    ] {
        refusals.push(client.announce(request).await.unwrap_err());
    }
    let (name, peer) = (huge(), huge());
    let explained = client.explain(v1::ExplainRequest { name }).await;
    let enabled = client.enable_peer(v1::EnablePeerRequest { peer }).await;
    refusals.extend([explained.unwrap_err(), enabled.unwrap_err()]);
    for target in [Vip(huge()), Backend(huge())].map(Some) {
        let drained = client.drain(v1::DrainRequest { target }).await;
        refusals.push(drained.unwrap_err());
    }

    for (index, refusal) in refusals.iter().enumerate() {
        let (code, length) = (refusal.code(), refusal.message().len());
        let is_clear = matches!(code, Code::InvalidArgument | Code::NotFound) && length < 1000;
        assert!(is_clear, "call {index}: {code:?} in {length} bytes");
    }
}

#[tokio::test]
async fn too_many_routes_are_refused_whole() {
    let router = Router::start().await;
    let mut node = Node::new(&("max-routes = 1000\n".to_owned() + &router.as_peer("tor")));
    node.start().await;

    let request = announcement(group((0..50_000).map(host)));
    let refusal = node.client().await.announce(request).await.unwrap_err();

    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_says(refusal.message(), &["50000", "max-routes", "1000"]);
    node.expect_settled(&router, &[]).await;
}

#[tokio::test]
async fn a_huge_config_is_refused_and_the_running_one_stays() {
    let (node, router) = Node::with_router(API_VIP).await;
    let assert_refused = async |saying| {
        run(&mut node.vipd("check")).await.fails(2, &[saying]);
        let reloaded = node.ctl("reload").await;
        assert_ne!(reloaded.code, Some(0));
        assert_says(&reloaded.stderr, &[saying]);
    };

    // It is all one hole, which takes no room.
    let file = File::create(node.path("vipd.toml")).unwrap();
    file.set_len(1 << 30).unwrap();
    assert_refused("limit of 16 MiB").await;
    node.configure(&format!("allow = {}", "[".repeat(100_000)));
    assert_refused("vipd.toml:8").await;
    node.configure(&router.as_peer("tor").repeat(1025));
    assert_refused("at most 1024").await;
    node.configure(&(router.as_peer("tor") + "password-file = '/dev/zero'"));
    assert_refused("limit of 1 MiB").await;

    node.expect_settled(&router, &[API]).await;
    router.expect_session(1).await;
}

#[tokio::test]
async fn a_probes_endless_reply_is_cut_off_and_explained() {
    for (start, saying) in [
        ("HTTP/1.1 200 OK\r\nX: ", "too large"),
        ("HTTP/1.1 200 OK\r\n\r\n", "first 1 MiB"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            let mut reply = start
                .as_bytes()
                .chain(tokio::io::repeat(b'x').take(1 << 28));
            let sent = tokio::io::copy(&mut reply, &mut stream).await;
            (sent, listener)
        });
        let probe = format!(
            "[[vip.probe]]\nhttp = 'http://{address}'\nexpect = 'ok'\n\
             interval = '10m'\ntimeout = '1m'\nfall = 1\nhold = false"
        );
        let (node, router) = Node::with_router(&(API_VIP.to_owned() + &probe)).await;

        let (sent, _listener) = server.await.unwrap();
        assert!(sent.is_err(), "all of the reply was read");
        let explanation = async || node.ctl("explain api").await.ok();
        until(explanation, |text| text.contains(saying)).await;
        node.expect_settled(&router, &[]).await;
    }
}

/// A liveness check that went unanswered would get the daemon killed.
#[tokio::test]
async fn idle_connections_do_not_keep_a_health_check_waiting() {
    let server = free_address();
    let (_node, _router) = Node::with_router(&format!("[metrics]\nlisten = '{server}'")).await;
    let idlers = Idlers::connect(server).await;

    assert_says(&get(server, "/healthz").await, &["HTTP/1.1 200"]);

    idlers.assert_oldest_gave_way(Duration::from_secs(10)).await;
}

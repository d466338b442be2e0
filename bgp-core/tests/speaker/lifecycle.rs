//! Starting, announcing and stopping.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bgp_core::*;

use crate::support::*;

#[tokio::test]
async fn a_vip_comes_and_goes_with_the_sessions_source_as_next_hop() {
    let (router, source) = (router(LOCALHOST, any_node()).await, own_address());
    let node = announcing(towards(&router).source(source)).await;
    let route = routes(&router, 1).await.remove(0);
    assert_eq!(
        (route.prefix, route.next_hop, route.peer),
        (vip(), source, source.into())
    );
    let exports = node.exports(vip()).await;
    let [(peer, Export::Announced { next_hop, .. })] = &exports[..] else {
        panic!("{exports:?}")
    };
    assert_eq!((peer, *next_hop), (&LOCALHOST.into(), source));
    assert_eq!(node.peer(peer).await.unwrap().announced, 1);
    node.withdraw([vip()]).await.unwrap();
    assert_eq!(routes(&router, 0).await, []);
}

#[tokio::test]
async fn an_ipv6_session_carries_both_families() {
    let localhost = IpAddr::from(Ipv6Addr::LOCALHOST);
    let router = router(localhost, PeerConfig::new(localhost, NODE_AS)).await;
    let node = announcing(towards(&router)).await;
    node.announce(["2001:db8::/32".parse::<IpNet>().unwrap()], &Route::new())
        .await
        .unwrap();
    assert!(
        routes(&router, 2)
            .await
            .iter()
            .all(|route| route.next_hop == localhost)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_routes_arrive_whole_on_a_threaded_runtime() {
    let router = router(LOCALHOST, any_node()).await;
    let (node, peer) = (node().await, towards(&router));
    let announcer = node.clone();
    let task = tokio::spawn(async move { announcer.announce(hosts(30_000), &Route::new()).await });
    node.add_peer(peer).await.unwrap();
    task.await.unwrap().unwrap();
    let learned = routes(&router, 30_000).await;
    assert!(
        learned
            .iter()
            .map(|route| route.prefix.addr())
            .eq(hosts(30_000))
    );
    assert_eq!(
        router.received(&Query::new().limit(5000)).await,
        learned[..5000]
    );
    node.withdraw(hosts(29_999)).await.unwrap();
    assert_eq!(routes(&router, 1).await, learned[29_999..]);
}

#[tokio::test]
async fn shutdown_delivers_its_message_and_frees_the_port() {
    let router = router(own_address(), any_node()).await;
    let node = announcing(towards(&router)).await;
    let mut events = node.subscribe();
    routes(&router, 1).await;

    router.shutdown("maintenance").await;
    let expected = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, "maintenance");
    assert_eq!(
        next_peer_down(&mut events).await,
        DownReason::Notified(expected)
    );
    assert!(matches!(
        router.add_peer(any_node()).await,
        Err(Error::Stopped)
    ));
    assert_eq!(router.subscribe().next().await, None);

    let again = SpeakerConfig::new(ROUTER_AS).listen(router.listen_addresses()[0]);
    let router = Speaker::start(again).await.unwrap();
    router
        .add_peer(any_node().accept(Accept::All))
        .await
        .unwrap();
    assert_eq!(routes(&router, 1).await[0].prefix, vip());
}

#[tokio::test]
async fn dropping_the_last_handle_ends_the_session() {
    let router = router(LOCALHOST, any_node()).await;
    let mut events = router.subscribe();
    let last = announcing(towards(&router)).await.clone();
    routes(&router, 1).await;
    drop(last);
    assert!(matches!(
        next_peer_down(&mut events).await,
        DownReason::Notified(_)
    ));
    assert_eq!(router.received(&Query::new()).await, []);
}

#[tokio::test]
async fn a_graceful_restart_never_takes_the_route_from_the_router() {
    let (here, there) = (own_address(), own_address());
    let bfd = BfdConfig::new(Duration::from_millis(100), 100).unwrap();
    let router = router(there, PeerConfig::new(here, NODE_AS).source(there).bfd(bfd)).await;
    let peer = towards(&router)
        .source(here)
        .bfd(bfd)
        .graceful_restart(PATIENCE);
    let bfd_is_up = |peer: &PeerStatus| peer.bfd.unwrap().state == BfdState::Up;
    let old = announcing(peer.clone()).await;
    routes(&router, 1).await;
    peer_where(&router, bfd_is_up).await;
    peer_where(&old, bfd_is_up).await;

    old.suspend().await;
    let told = |peer: &PeerStatus| peer.state != State::Established;
    assert_eq!(
        peer_where(&router, told).await.last_notification_received,
        None
    );

    let new = Speaker::start(SpeakerConfig::new(NODE_AS).restarting(true))
        .await
        .unwrap();
    new.add_peer(peer).await.unwrap();
    peer_where(&new, bfd_is_up).await;
    assert_eq!(
        peer_where(&router, bfd_is_up).await.bfd.unwrap().failures,
        0
    );
    assert!(routes(&router, 1).await[0].stale);
    new.announce(
        [vip().addr(), "198.51.100.11".parse().unwrap()],
        &Route::new(),
    )
    .await
    .unwrap();
    new.finish_restart().await.unwrap();
    assert!(routes(&router, 2).await.iter().all(|route| !route.stale));
}

#[tokio::test]
async fn failures_to_connect_are_explained() {
    let nobody = PeerConfig::new(own_address(), ROUTER_AS).port(1);
    assert_eq!(
        why_down(&announcing(nobody.clone()).await).await,
        DownReason::Refused
    );
    let reason = why_down(&announcing(nobody.clone().interface("absent0")).await).await;
    assert!(
        reason.to_string().contains("cannot use interface absent0"),
        "{reason}"
    );

    let node = node().await;
    node.set_shared_addresses(["127.0.0.0/8".parse::<IpNet>().unwrap()])
        .await
        .unwrap();
    node.add_peer(nobody).await.unwrap();
    assert_eq!(why_down(&node).await, DownReason::SharedSource(LOCALHOST));
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_once() {
    assert!(matches!(
        node().await.add_peer(any_node()).await,
        Err(Error::NotListening(_))
    ));
    let taken: SocketAddr = router(LOCALHOST, any_node()).await.listen_addresses()[0];
    let twice = SpeakerConfig::new(NODE_AS).listen(taken).listen(taken);
    let error = Speaker::start(twice).await.unwrap_err().to_string();
    assert!(
        error.starts_with(&format!("cannot listen on {taken}")),
        "{error}"
    );
}

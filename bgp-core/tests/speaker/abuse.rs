//! Peers and subscribers that misbehave.

use std::net::{Ipv4Addr, SocketAddr};

use bgp_core::*;
use bgp_wire::{Codec, Message, Open};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

async fn connect(router: &Speaker) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.bind(SocketAddr::new(own_address(), 0)).unwrap();
    socket.connect(router.listen_addresses()[0]).await.unwrap()
}

async fn last_code(mut stream: TcpStream) -> Option<ErrorCode> {
    let mut bytes = Vec::new();
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut bytes))
        .await
        .unwrap()
        .unwrap();
    let mut rest = &bytes[..];
    loop {
        match Codec::default().decode(rest).unwrap()? {
            (Message::Notification(notification), _) => return Some(notification.code()),
            (_, len) => rest = &rest[len..],
        }
    }
}

#[tokio::test]
async fn a_stranger_is_told_that_it_is_one() {
    let router = router(LOCALHOST, PeerConfig::new(own_address(), NODE_AS)).await;
    assert_eq!(
        last_code(connect(&router).await).await,
        Some(ErrorCode::CONNECTION_REJECTED)
    );
}

#[tokio::test]
async fn the_notification_survives_a_flood_of_garbage() {
    let router = router(LOCALHOST, any_node()).await;
    let mut stream = connect(&router).await;
    stream.write_all(&[7; 40_000]).await.unwrap();
    assert_eq!(
        last_code(stream).await,
        Some(ErrorCode::CONNECTION_NOT_SYNCHRONIZED)
    );
}

#[tokio::test]
async fn a_peer_that_stops_reading_delays_neither_another_peer_nor_shutdown() {
    let router = router(LOCALHOST, any_node()).await;
    let mut stuck = connect(&router).await;
    let mut hello = Vec::new();
    let open = Open::new(NODE_AS, 0, Ipv4Addr::new(192, 0, 2, 9), Vec::new());
    for message in [Message::Open(open), Message::Keepalive] {
        Codec::default().encode(&message, &mut hello).unwrap();
    }
    stuck.write_all(&hello).await.unwrap();
    let stuck_id = peer_where(&router, |peer| peer.state == State::Established)
        .await
        .id;

    let node = node().await;
    node.add_peer(towards(&router).accept(Accept::All))
        .await
        .unwrap();
    router
        .announce(hosts(100_000), &Route::new())
        .await
        .unwrap();
    peer_where(&node, |peer| peer.received == 100_000).await;
    assert!(
        peer_where(&router, |peer| peer.id == stuck_id)
            .await
            .announced
            < 100_000
    );
    tokio::time::timeout(PATIENCE, router.shutdown(""))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_subscriber_that_falls_behind_is_told() {
    let router = router(LOCALHOST, any_node()).await;
    let (mut idle, mut busy) = (router.subscribe(), router.subscribe());
    let config = SpeakerConfig::new(NODE_AS).router_id(Ipv4Addr::new(192, 0, 2, 9));
    for _ in 0..520 {
        let node = Speaker::start(config.clone()).await.unwrap();
        node.add_peer(towards(&router)).await.unwrap();
        assert!(matches!(busy.next().await, Some(Event::PeerUp { .. })));
        drop(node);
        next_peer_down(&mut busy).await;
    }
    assert!(matches!(
        idle.next().await,
        Some(Event::Lagged { missed: 16, .. })
    ));
    assert!(matches!(idle.next().await, Some(Event::PeerUp { .. })));
}

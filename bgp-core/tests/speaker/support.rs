//! A router for nodes to dial, and ways to wait for what it sees.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use bgp_core::*;
use tokio::time::{sleep, timeout};

pub(crate) const NODE_AS: u32 = 64512;
pub(crate) const ROUTER_AS: u32 = 64500;
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A loopback address that no other test has, since BFD's ports are fixed.
pub(crate) fn own_address() -> IpAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high | 0x80, low, NEXT.fetch_add(1, Ordering::Relaxed)).into()
}

pub(crate) async fn node() -> Speaker {
    Speaker::start(SpeakerConfig::new(NODE_AS)).await.unwrap()
}

/// A router on a free port of `address` that learns everything from `peer`.
pub(crate) async fn router(address: IpAddr, peer: PeerConfig) -> Speaker {
    let config = SpeakerConfig::new(ROUTER_AS).listen(SocketAddr::new(address, 0));
    let router = Speaker::start(config).await.unwrap();
    router
        .add_peer(peer.passive(true).accept(Accept::All))
        .await
        .unwrap();
    router
}

pub(crate) fn any_node() -> PeerConfig {
    PeerConfig::subnet("127.0.0.0/8".parse().unwrap(), NODE_AS).with_id("nodes")
}

/// What a node needs to dial `router`.
pub(crate) fn towards(router: &Speaker) -> PeerConfig {
    let address = router.listen_addresses()[0];
    PeerConfig::new(address.ip(), ROUTER_AS).port(address.port())
}

/// A node that announces one VIP to `peer`.
pub(crate) async fn announcing(peer: PeerConfig) -> Speaker {
    let node = node().await;
    node.add_peer(peer).await.unwrap();
    node.announce([vip()], &Route::new()).await.unwrap();
    node
}

pub(crate) fn vip() -> IpNet {
    "198.51.100.10/32".parse().unwrap()
}

pub(crate) fn hosts(count: u32) -> impl Iterator<Item = IpAddr> {
    (0..count).map(|n| Ipv4Addr::from_bits(0x0a00_0000 + n).into())
}

/// Waits for any of the speaker's peers to meet `condition`.
pub(crate) async fn peer_where(
    speaker: &Speaker,
    condition: impl Fn(&PeerStatus) -> bool,
) -> PeerStatus {
    let poll = async {
        loop {
            if let Some(peer) = speaker.peers().await.into_iter().find(&condition) {
                return peer;
            }
            sleep(Duration::from_millis(5)).await;
        }
    };
    match timeout(PATIENCE, poll).await {
        Ok(peer) => peer,
        Err(_) => panic!("gave up waiting: {:#?}", speaker.peers().await),
    }
}

pub(crate) async fn routes(router: &Speaker, count: usize) -> Vec<ReceivedRoute> {
    peer_where(router, |peer| {
        peer.state == State::Established && peer.received == count
    })
    .await;
    router.received(&Query::new()).await
}

pub(crate) async fn why_down(speaker: &Speaker) -> DownReason {
    peer_where(speaker, |peer| peer.down_reason.is_some())
        .await
        .down_reason
        .unwrap()
}

pub(crate) async fn next_peer_down(events: &mut Events) -> DownReason {
    loop {
        let event = timeout(PATIENCE, events.next())
            .await
            .expect("a peer should go down");
        if let Event::PeerDown { reason, .. } = event.expect("the speaker should run") {
            return reason;
        }
    }
}

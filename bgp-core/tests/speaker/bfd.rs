//! BFD over real sockets.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bgp_core::bfd::Packet;
use bgp_core::*;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::support::*;

/// Brisk, and yet too patient for a busy machine to trip.
fn patient() -> BfdConfig {
    BfdConfig::new(Duration::from_millis(100), 200).unwrap()
}

async fn bfd_in(speaker: &Speaker, state: BfdState) -> PeerStatus {
    peer_where(speaker, |peer| {
        peer.bfd.is_some_and(|bfd| bfd.state == state)
    })
    .await
}

/// A router's end of BFD, played by hand.
struct Far {
    socket: UdpSocket,
    node: SocketAddr,
}

impl Far {
    /// Returns the router, a node that has a session with it, and the router's BFD.
    async fn start() -> (Speaker, Speaker, Self) {
        let (here, there) = (own_address(), own_address());
        let socket = UdpSocket::bind((there, 3784)).await.unwrap();
        let router = router(there, any_node()).await;
        let node = announcing(towards(&router).source(here).bfd(patient())).await;
        routes(&router, 1).await;
        (
            router,
            node,
            Self {
                socket,
                node: SocketAddr::new(here, 3784),
            },
        )
    }

    async fn hear(&self) -> (Packet, SocketAddr) {
        let mut bytes = [0; 64];
        let (len, from) = timeout(PATIENCE, self.socket.recv_from(&mut bytes))
            .await
            .unwrap()
            .unwrap();
        (Packet::decode(&bytes[..len]).unwrap(), from)
    }

    async fn say(&self, ttl: u32, packet: Packet) {
        let mut bytes = Vec::new();
        packet.encode(&mut bytes);
        self.socket.set_ttl(ttl).unwrap();
        self.socket.send_to(&bytes, self.node).await.unwrap();
    }
}

fn packet(state: BfdState, your_discriminator: u32, detect_multiplier: u8) -> Packet {
    Packet {
        state,
        detect_multiplier,
        my_discriminator: 7,
        your_discriminator,
        desired_min_tx_us: 100_000,
        required_min_rx_us: 100_000,
        ..Packet::default()
    }
}

#[tokio::test]
async fn bfd_comes_up_and_can_be_turned_off_without_harm() {
    for hops in [1, 2] {
        let (here, there) = (own_address(), own_address());
        let with_bfd = |peer: PeerConfig| peer.multihop(hops).bfd(patient());
        let router = router(there, with_bfd(any_node().source(there))).await;
        let plain = towards(&router).source(here).multihop(hops);
        let node = announcing(with_bfd(plain.clone())).await;
        bfd_in(&router, BfdState::Up).await;
        bfd_in(&node, BfdState::Up).await;

        node.update_peer(plain).await.unwrap();
        let told = |bfd: BfdStatus| bfd.remote_state == BfdState::AdminDown;
        let seen = peer_where(&router, |peer| peer.bfd.is_some_and(told)).await;
        assert_eq!(
            (seen.state, seen.bfd.unwrap().failures),
            (State::Established, 0)
        );
        let port = if hops == 1 { 3784 } else { 4784 };
        UdpSocket::bind((here, port))
            .await
            .expect("the port should be free again");
    }
}

#[tokio::test]
async fn silence_ends_the_session_with_cease_10() {
    let (router, _node, far) = Far::start().await;
    let mut events = router.subscribe();
    let (first, from) = far.hear().await;
    assert!(from.ip() == far.node.ip() && from.port() >= 49152);
    far.say(255, packet(BfdState::Init, first.my_discriminator, 1))
        .await;
    assert_eq!(
        next_peer_down(&mut events).await,
        DownReason::Notified(ErrorCode::BFD_DOWN.into())
    );
}

#[tokio::test]
async fn packets_have_the_c_bit_with_graceful_restart_and_only_then() {
    let (router, node, far) = Far::start().await;
    assert!(!far.hear().await.0.control_plane_independent);
    let peer = towards(&router).source(far.node.ip()).bfd(patient());
    node.update_peer(peer.graceful_restart(PATIENCE))
        .await
        .unwrap();
    let c_bit = async { while !far.hear().await.0.control_plane_independent {} };
    timeout(PATIENCE, c_bit).await.unwrap();
}

/// In the other order, BIRD refuses the next session for a minute.
#[tokio::test]
async fn admin_down_comes_only_after_the_router_has_seen_the_session_end() {
    for way in ["shutdown", "suspend", "remove"] {
        let (router, node, far) = Far::start().await;
        let (first, _) = far.hear().await;
        far.say(255, packet(BfdState::Init, first.my_discriminator, 255))
            .await;
        let id = bfd_in(&node, BfdState::Up).await.id;
        let leave = async {
            match way {
                "shutdown" => node.shutdown("").await,
                "suspend" => node.suspend().await,
                _ => node.remove_peer(&id).await.unwrap(),
            }
        };
        let watch = async {
            while far.hear().await.0.state != BfdState::AdminDown {}
            router.peers().await
        };
        let ((), peers) = tokio::join!(leave, watch);
        let is_down = |peer: &PeerStatus| peer.state != State::Established;
        assert!(peers.iter().all(is_down), "{way}: {peers:#?}");
    }
}

#[tokio::test]
async fn a_removed_peers_admin_down_does_not_follow_its_successors_first_packet() {
    let (router, node, far) = Far::start().await;
    let old = far.hear().await.0.my_discriminator;
    far.say(255, packet(BfdState::Init, old, 255)).await;
    let id = bfd_in(&node, BfdState::Up).await.id;

    node.remove_peer(&id).await.unwrap();
    let peer = towards(&router).source(far.node.ip()).bfd(patient());
    node.add_peer(peer.with_id("renamed")).await.unwrap();

    while far.hear().await.0.my_discriminator == old {}
    assert_ne!(far.hear().await.0.my_discriminator, old);
}

#[tokio::test]
async fn a_packet_from_further_than_one_hop_is_ignored() {
    let (_router, node, far) = Far::start().await;
    let (first, _) = far.hear().await;
    far.say(254, packet(BfdState::Init, first.my_discriminator, 255))
        .await;
    far.say(255, packet(BfdState::Down, 0, 255)).await;
    // Had the first counted, the session would have come up and then failed.
    assert_eq!(bfd_in(&node, BfdState::Init).await.bfd.unwrap().failures, 0);
}

#[tokio::test]
async fn junk_does_not_crowd_out_the_peers_packets() {
    let (_router, node, far) = Far::start().await;
    let (first, _) = far.hear().await;
    let stranger = UdpSocket::bind((own_address(), 0)).await.unwrap();
    stranger.set_ttl(255).unwrap();
    let mut well_formed = Vec::new();
    packet(BfdState::Up, !first.my_discriminator, 3).encode(&mut well_formed);
    let mut junk = vec![well_formed, vec![0xff; 24], b"short".to_vec()];
    // A first packet, with one fault each: the state Up, or a zero multiplier, length or discriminator.
    for (offset, byte) in [(1, 0xc0), (2, 0), (3, 0), (7, 0)] {
        let mut bytes = Vec::new();
        packet(BfdState::Down, 0, 3).encode(&mut bytes);
        bytes[offset] = byte;
        junk.push(bytes);
    }
    far.socket.set_ttl(255).unwrap();
    // Each kind alone would fill a socket's queue many times.
    for _ in 0..5000 {
        for from in [&stranger, &far.socket] {
            for junk in &junk {
                from.send_to(junk, far.node).await.unwrap();
            }
        }
    }
    far.say(255, packet(BfdState::Init, first.my_discriminator, 255))
        .await;
    bfd_in(&node, BfdState::Up).await;
}

#[tokio::test]
async fn packets_flow_while_the_runtime_is_blocked() {
    let (_router, _node, far) = Far::start().await;
    let (first, _) = far.hear().await;
    far.say(255, packet(BfdState::Init, first.my_discriminator, 255))
        .await;
    let socket = far.socket.into_std().unwrap();
    socket.set_nonblocking(false).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = [0; 24];
    let mut up = 0;
    while up < 5 {
        socket.recv(&mut bytes).unwrap();
        up += u8::from(Packet::decode(&bytes).unwrap().state == BfdState::Up);
    }
}

#[tokio::test]
async fn another_bfd_daemon_is_a_clear_error_and_only_for_peers_with_bfd() {
    let here: IpAddr = own_address();
    let _other_daemon = UdpSocket::bind((here, 3784)).await.unwrap();
    let (node, peer) = (
        node().await,
        PeerConfig::new(own_address(), ROUTER_AS)
            .port(1)
            .source(here),
    );
    let error = node
        .add_peer(peer.clone().bfd(patient()))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(&format!("{here}:3784, which another BFD daemon")),
        "{error}"
    );
    assert_eq!(node.peers().await, []);
    node.add_peer(peer).await.unwrap();
}

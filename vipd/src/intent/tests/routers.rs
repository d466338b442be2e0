//! The node's speaker and its routers: real BGP engines, joined by wires in memory.

use std::net::SocketAddr;

use bgp_core::{
    Accept, PeerConfig, Query, SpeakerConfig,
    engine::{Action as Io, ConnectionId, Engine, Link},
};

use super::*;

const NODE: [u8; 4] = [192, 0, 2, 100];
pub(super) const ROUTERS: usize = 2;

pub(super) struct Network {
    node: Engine,
    routers: [Router; ROUTERS],
}

struct Router {
    engine: Engine,
    /// The node's end and the router's.
    wire: Option<(ConnectionId, ConnectionId)>,
}

/// What a router can tell of a route: its prepends, its MED and whether it is being drained.
pub(super) type Seen = BTreeMap<IpNet, (u8, Option<u32>, bool)>;

pub(super) fn router_address(index: usize) -> IpAddr {
    [192, 0, 2, 1 + index as u8].into()
}

impl Network {
    pub(super) fn new(now: Instant, seed: u64) -> Self {
        let config = SpeakerConfig::new(64512).router_id(NODE.into());
        let mut node = Engine::new(config, seed).unwrap();
        let routers = std::array::from_fn(|index| {
            node.add_peer(now, PeerConfig::new(router_address(index), 64500))
                .unwrap();
            let config = SpeakerConfig::new(64500).router_id([10, 0, 0, 1].into());
            let mut engine = Engine::new(config, seed).unwrap();
            let peer = PeerConfig::new(NODE.into(), 64512)
                .passive(true)
                .accept(Accept::All);
            engine.add_peer(now, peer).unwrap();
            Router { engine, wire: None }
        });
        Self { node, routers }
    }

    pub(super) fn change(&mut self, now: Instant, prefix: IpNet, attributes: Option<Attributes>) {
        match attributes {
            Some(attributes) => self
                .node
                .announce(now, &[prefix], &attributes.to_route())
                .unwrap(),
            None => self.node.withdraw(now, &[prefix]).unwrap(),
        }
    }

    /// Drops a session, and whatever was still queued for it.
    pub(super) fn cut(&mut self, now: Instant, index: usize) {
        let router = &mut self.routers[index];
        if let Some((near, far)) = router.wire.take() {
            self.node.handle_closed(now, near, None);
            router.engine.handle_closed(now, far, None);
        }
    }

    /// Runs the timers, and moves bytes until all is quiet.
    pub(super) fn run(&mut self, now: Instant) {
        self.node.handle_timeout(now);
        while let Some(action) = self.node.poll_action() {
            if let Io::Dial {
                connection: near,
                transport,
                ..
            } = action
            {
                self.connect(now, near, transport.remote);
            }
        }
        while self.node.poll_event().is_some() {}
        for Router { engine, wire } in &mut self.routers {
            engine.handle_timeout(now);
            while engine.poll_action().is_some() || engine.poll_event().is_some() {}
            let Some((near, far)) = *wire else { continue };
            while carry(now, (&mut self.node, near), (engine, far))
                | carry(now, (engine, far), (&mut self.node, near))
            {}
        }
    }

    fn connect(&mut self, now: Instant, near: ConnectionId, remote: SocketAddr) {
        let index = (0..ROUTERS)
            .find(|&index| router_address(index) == remote.ip())
            .unwrap();
        self.cut(now, index);
        let router = &mut self.routers[index];
        let link = Link::new(remote.ip(), (NODE, 50_000).into());
        let Ok((far, _)) = router.engine.handle_accept(now, &link) else {
            return self.node.handle_closed(now, near, None);
        };
        router.engine.handle_connected(now, far, link);
        self.node
            .handle_connected(now, near, Link::new(NODE.into(), remote));
        router.wire = Some((near, far));
    }

    pub(super) fn is_established(&self, now: Instant) -> bool {
        self.node
            .peers(now)
            .iter()
            .all(|peer| peer.state == bgp_core::State::Established)
    }

    pub(super) fn table(&self, index: usize) -> Seen {
        let routes = self.routers[index]
            .engine
            .received(&Query::new())
            .into_iter();
        let seen = routes.map(|route| {
            let prepends = route.as_path.to_string().split(' ').count() as u8 - 1;
            let is_draining = route
                .communities
                .contains(&bgp_core::Community::GRACEFUL_SHUTDOWN);
            (route.prefix, (prepends, route.med, is_draining))
        });
        seen.collect()
    }
}

fn carry(now: Instant, from: (&mut Engine, ConnectionId), to: (&mut Engine, ConnectionId)) -> bool {
    let mut bytes = Vec::new();
    let has_sent = from.0.poll_transmit(now, from.1, &mut bytes);
    to.0.handle_bytes(now, to.1, &bytes);
    has_sent
}

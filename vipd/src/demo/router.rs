//! The demo's router: the library's speaker, listening and accepting all routes.

use std::net::{Ipv4Addr, SocketAddr};

use bgp_core::{Accept, Events, PeerConfig, Query, Speaker, SpeakerConfig};

use super::{NODE_AS, NODES, Node, ROUTER_AS, Result};
use crate::ctl::Table;

pub(super) struct Router {
    speaker: Speaker,
    events: Events,
    address: SocketAddr,
}

impl Router {
    pub(super) async fn start() -> Result<Self> {
        let config = SpeakerConfig::new(ROUTER_AS)
            .router_id(Ipv4Addr::new(192, 0, 2, 254))
            .listen((Ipv4Addr::LOCALHOST, 0).into());
        let speaker = Speaker::start(config).await?;
        for node in NODES {
            let peer = PeerConfig::new(node.address().into(), NODE_AS).with_id(node.to_string());
            speaker
                .add_peer(peer.passive(true).accept(Accept::All))
                .await?;
        }
        Ok(Self {
            address: *speaker
                .listen_addresses()
                .first()
                .ok_or("the router does not listen")?,
            events: speaker.subscribe(),
            speaker,
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) async fn changed(&mut self) {
        self.events.next().await;
    }

    /// The nodes that clients are sent to.
    pub(super) async fn nodes(&self) -> Vec<Node> {
        let routes = self.speaker.received(&Query::new()).await;
        let has_path = |node: &Node| {
            (routes.iter()).any(|route| route.equal_cost && route.next_hop == node.public_address())
        };
        NODES.into_iter().filter(has_path).collect()
    }

    /// Indented, with an empty line above and below.
    pub(super) async fn table(&self) -> String {
        let mut routes = self.speaker.received(&Query::new()).await;
        routes.sort_by_key(|route| route.next_hop);
        let rows = routes.iter().map(|route| {
            [
                route.prefix.to_string(),
                route.peer.to_string(),
                route.next_hop.to_string(),
                route.as_path.to_string(),
            ]
        });
        let mut table = Table::new(["PREFIX", "FROM", "NEXT HOP", "AS PATH"]).with(rows);
        String::from_iter(table.take_lines().map(|line| format!("\n  {line}"))) + "\n"
    }
}

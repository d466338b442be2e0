//! The router's end of a connection.

use std::collections::BTreeMap;
use std::time::Instant;

use bgp_core::engine::Transport;
use bgp_core::{ErrorCode, IpNet, Notification};
use bgp_wire::{AttributeSet, Codec, GracefulRestart, Message, NextHop, Open};

use crate::sim::net;

/// What the router has seen of one connection.
pub(crate) struct Wire {
    pub(crate) transport: Transport,
    pub(crate) began: Instant,
    pub(crate) closed: bool,
    /// The router does not read.
    pub(crate) stalled: bool,
    /// All that the node has sent.
    pub(crate) bytes: Vec<u8>,
    pub(crate) open: Option<Open>,
    pub(crate) notification: Option<Notification>,
    pub(crate) table: BTreeMap<IpNet, (NextHop, AttributeSet)>,
    /// One line for each message.
    pub(crate) log: Vec<String>,
    pub(crate) router_open: Option<Open>,
    pub(crate) wants_polling: bool,
}

impl Wire {
    pub(crate) fn new(transport: Transport, began: Instant) -> Self {
        Self {
            transport,
            began,
            closed: false,
            stalled: false,
            bytes: Vec::new(),
            open: None,
            notification: None,
            table: BTreeMap::new(),
            log: Vec::new(),
            router_open: None,
            wants_polling: false,
        }
    }

    pub(crate) fn router_codec(&self) -> Codec {
        Codec::negotiate(
            self.router_open.as_ref().unwrap(),
            self.open.as_ref().unwrap(),
        )
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        self.notification.as_ref().map(Notification::code)
    }

    pub(crate) fn restart_offer(&self) -> GracefulRestart {
        self.open
            .as_ref()
            .unwrap()
            .graceful_restart()
            .unwrap()
            .clone()
    }

    pub(crate) fn route(&self, prefix: &str) -> &(NextHop, AttributeSet) {
        &self.table[&net(prefix)]
    }

    pub(crate) fn take_log(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }

    pub(crate) fn receive(&mut self, mut bytes: &[u8]) {
        self.bytes.extend(bytes);
        while !bytes.is_empty() {
            let codec = match (&self.open, &self.router_open) {
                (Some(node), Some(router)) => Codec::negotiate(node, router),
                _ => Codec::default().with_four_byte_as(true),
            };
            let (message, len) = codec
                .decode(bytes)
                .unwrap()
                .expect("messages should be whole");
            bytes = &bytes[len..];
            let line = self.apply(message);
            self.log.push(line);
        }
    }

    fn apply(&mut self, message: Message<'_>) -> String {
        match message {
            Message::Open(open) => {
                self.open = Some(open);
                "open".into()
            }
            Message::Notification(notification) => {
                self.notification = Some(notification);
                "notification".into()
            }
            Message::Update(update) => {
                assert_eq!(update.error(), None);
                if let Some(family) = update.end_of_rib() {
                    return format!("end of {family}");
                }
                let (mut withdrawn, mut announced) = (0, 0);
                for nlri in update.withdrawn() {
                    assert!(
                        self.table.remove(&nlri.prefix).is_some(),
                        "{nlri:?} was not announced"
                    );
                    withdrawn += 1;
                }
                for group in update.announced() {
                    let route = (group.next_hop, update.attributes().to_set());
                    announced += group.prefixes.clone().count();
                    self.table
                        .extend(group.prefixes.map(|nlri| (nlri.prefix, route.clone())));
                }
                format!("+{announced} -{withdrawn}")
            }
            Message::RouteRefresh(refresh) => format!("refresh {}", refresh.family),
            _ => "keepalive".into(),
        }
    }
}

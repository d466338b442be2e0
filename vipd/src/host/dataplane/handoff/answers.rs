//! What the node tells the members that ask after it, as the source ports of its replies.
//!
//! That changes with every VIP, so it is kept in maps: the kernel checks a whole table when one of
//! its chains changes.

use super::liveness::{IDLE_PORT, SERVING_PORT};
use crate::{host::kernel::nftables::*, model::host::Protocol};

/// A map needs a key, so each of these maps UDP to its port.
pub(super) const STATE: &str = "state";
pub(super) const DIGEST: &str = "digest";
/// Members ask over IPv4, whatever carries the tunnel.
const TABLE: Table = Table::only(Family::Ip);

#[derive(Clone, Copy)]
pub(super) struct Answers {
    pub is_serving: bool,
    pub digest_port: u16,
}

impl Answers {
    /// Changes the maps, and leaves the rest of their table.
    pub(super) fn update(self) -> Change {
        let mut out = Ruleset::default();
        self.add_maps(&mut out);
        Change::Update(Owner::Table(TABLE), out)
    }

    pub(super) fn add_maps(self, out: &mut Ruleset) {
        let state = match self.is_serving {
            true => SERVING_PORT,
            false => IDLE_PORT,
        };
        for (name, port) in [(STATE, state), (DIGEST, self.digest_port)] {
            let element = (Protocol::Udp.into(), Data::Value(port.into()));
            let map = Set {
                key: vec![Type::Protocol],
                target: Target::Port,
                elements: Elements::Exactly(vec![element]),
            };
            out.set(TABLE, name, map);
        }
    }
}

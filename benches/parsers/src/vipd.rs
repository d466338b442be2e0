//! `bgp-wire`.

use bgp_wire::{AttributeSet, Codec, Family, Message, NextHop, Nlri, Packer, Update};
use bytes::Bytes;

use crate::{Parser, touch};

pub struct Vipd;

impl Parser for Vipd {
    type Owned = (AttributeSet, Family, NextHop, Vec<Nlri>);

    fn decode(&mut self, update: &Bytes) -> Option<usize> {
        let update = decode(update)?;
        let attributes = update.attributes();
        touch((
            attributes.origin(),
            attributes.med(),
            attributes.local_pref(),
        ));
        touch((
            attributes.atomic_aggregate(),
            attributes.aggregator(),
            attributes.originator_id(),
        ));
        attributes.as_path().asns().for_each(touch);
        attributes.cluster_list().for_each(touch);
        attributes.communities().for_each(touch);
        attributes.extended_communities().for_each(touch);
        attributes.large_communities().for_each(touch);
        update.withdrawn().for_each(touch);
        let counts = update.announced().map(|group| {
            touch(group.next_hop);
            group.prefixes.map(touch).count()
        });
        Some(counts.sum())
    }

    fn own(&mut self, update: &Bytes) -> Option<Self::Owned> {
        let update = decode(update)?;
        let group = update.announced().next()?;
        Some((
            update.attributes().to_set(),
            group.family,
            group.next_hop,
            group.prefixes.collect(),
        ))
    }

    fn encode(&mut self, update: &mut Self::Owned, out: &mut Vec<u8>) -> Option<()> {
        let (attributes, family, next_hop, prefixes) = update;
        let packer = Packer::announce(codec(), attributes, *family, *next_hop).ok()?;
        packer.pack_all(prefixes.iter().copied(), out).ok()
    }
}

/// The table came from a route reflector. A parser that moves prefixes into MP_REACH_NLRI may
/// write a message of more than 4,096 bytes.
pub fn codec() -> Codec {
    Codec::default()
        .with_four_byte_as(true)
        .with_internal(true)
        .with_extended_messages(true)
}

fn decode(bytes: &[u8]) -> Option<Update<'_>> {
    match codec().decode(bytes) {
        Ok(Some((Message::Update(update), _))) => Some(update),
        _ => None,
    }
}

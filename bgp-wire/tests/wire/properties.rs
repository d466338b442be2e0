//! Properties over generated input, from a fixed seed.

use std::net::{IpAddr, Ipv4Addr};

use bgp_wire::{
    Aggregator, AsPath, AttributeCode, AttributeSet, Codec, Community, ExtendedCommunity, Family,
    LargeCommunity, NextHop, Nlri, Origin, Packer, RawAttribute, SegmentKind,
};
use ipnet::IpNet;
use proptest::collection::{btree_set, vec};
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{option, prelude::*};

use crate::round_trip;

#[derive(Clone, Debug)]
struct Routes {
    codec: Codec,
    attributes: AttributeSet,
    family: Family,
    next_hop: NextHop,
    prefixes: Vec<Nlri>,
}

impl Routes {
    fn pack(&self) -> Vec<u8> {
        let packer = Packer::announce(self.codec, &self.attributes, self.family, self.next_hop);
        let mut bytes = Vec::new();
        packer
            .unwrap()
            .pack_all(self.prefixes.iter().copied(), &mut bytes)
            .unwrap();
        bytes
    }
}

fn asn() -> impl Strategy<Value = u32> {
    prop_oneof![1..65_536_u32, 1..=u32::MAX]
}

fn as_path() -> impl Strategy<Value = AsPath> {
    let kind = select(&[SegmentKind::Sequence, SegmentKind::Set][..]);
    vec((kind, vec(asn(), 0..40)), 0..4).prop_map(|segments| {
        let mut path = AsPath::default();
        segments
            .into_iter()
            .for_each(|(kind, asns)| path.push(kind, asns));
        path
    })
}

prop_compose! {
    fn attributes()(
        origin in select(&[Origin::Igp, Origin::Egp, Origin::Incomplete][..]),
        as_path in as_path(),
        (med, local_pref, atomic_aggregate) in any::<(Option<u32>, u32, bool)>(),
        aggregator in option::of((asn(), any::<Ipv4Addr>())),
        communities in vec(any::<u32>(), 0..80),
        reflected in (any::<Option<Ipv4Addr>>(), vec(any::<Ipv4Addr>(), 0..3)),
        extended in vec(any::<[u8; 8]>(), 0..4),
        large in btree_set(any::<[u32; 3]>(), 0..4),
        other in option::of((33..=u8::MAX, vec(any::<u8>(), 0..300))),
    ) -> AttributeSet {
        let mut set = AttributeSet::default();
        (set.origin, set.as_path, set.med) = (origin, as_path, med);
        (set.local_pref, set.atomic_aggregate) = (Some(local_pref), atomic_aggregate);
        set.aggregator = aggregator.map(|(asn, router_id)| Aggregator { asn, router_id });
        set.communities.extend(communities.into_iter().map(Community));
        (set.originator_id, set.cluster_list) = reflected;
        set.extended_communities.extend(extended.into_iter().map(ExtendedCommunity));
        set.large_communities.extend(large.iter().map(|&[a, b, c]| LargeCommunity::new(a, b, c)));
        let raw = |(code, value)| RawAttribute { flags: 0xc0, code: AttributeCode(code), value };
        set.other.extend(other.map(raw));
        set
    }
}

fn routes(most_prefixes: usize) -> impl Strategy<Value = Routes> {
    let prefixes = vec(any::<(u128, u8, u32)>(), 1..most_prefixes);
    (any::<[bool; 4]>(), attributes(), 0..3_usize, prefixes).prop_map(
        |(flags, attributes, kind, prefixes)| {
            let [ipv6, four_byte_as, extended, add_path] = flags;
            let family = if ipv6 {
                Family::IPV6_UNICAST
            } else {
                Family::IPV4_UNICAST
            };
            let codec = crate::support::internal()
                .with_four_byte_as(four_byte_as)
                .with_extended_messages(extended)
                .with_extended_next_hop(true)
                .with_add_path(family, add_path);
            let next_hop = match kind {
                0 if !ipv6 => NextHop::V4(Ipv4Addr::LOCALHOST),
                _ => NextHop::V6 {
                    global: 1.into(),
                    link_local: (kind == 2).then(|| 2.into()),
                },
            };
            let nlri = |(bits, length, path_id): (u128, u8, u32)| {
                let prefix = if ipv6 {
                    IpNet::new(IpAddr::V6(bits.into()), length % 129)
                } else {
                    IpNet::new(IpAddr::V4((bits as u32).into()), length % 33)
                };
                Nlri {
                    prefix: prefix.unwrap().trunc(),
                    path_id: if add_path { path_id } else { 0 },
                }
            };
            Routes {
                codec,
                attributes,
                family,
                next_hop,
                prefixes: prefixes.into_iter().map(nlri).collect(),
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4271),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn packed_routes_arrive_unchanged(routes in routes(1200)) {
        let (bytes, mut prefixes) = (routes.pack(), Vec::new());
        for update in round_trip::updates(routes.codec, &bytes) {
            prop_assert_eq!(&update.attributes().to_set(), &routes.attributes);
            for group in update.announced() {
                prop_assert_eq!((group.family, group.next_hop), (routes.family, routes.next_hop));
                prefixes.extend(group.prefixes);
            }
        }
        prop_assert_eq!(prefixes, routes.prefixes);
    }

    #[test]
    fn damaged_update_is_refused_or_makes_sense(
        routes in routes(8),
        damage in vec(any::<(Index, u8)>(), 40),
    ) {
        let sound = routes.pack();
        for (place, byte) in damage {
            let mut bytes = sound.clone();
            *place.get_mut(&mut bytes[19..]) = byte;
            match routes.codec.decode(&bytes) {
                Ok(whole) => round_trip::check(routes.codec, &whole.unwrap().0),
                Err(error) => prop_assert_eq!(error.notification().code().code, 3),
            }
        }
    }

    #[test]
    fn communities_read_back_as_printed(
        standard in prop_oneof![any::<u32>(), 0xffff_ff00..0xffff_ff06_u32].prop_map(Community),
        kind in select(&[0_u8, 1, 2, 3, 0x40][..]),
        subtype in 1..6_u8,
        value in prop_oneof![any::<u64>(), 0..1_u64 << 32],
    ) {
        prop_assert_eq!(standard.to_string().parse(), Ok(standard));
        let [_, _, a, b, c, d, e, f] = value.to_be_bytes();
        let extended = ExtendedCommunity([kind, subtype, a, b, c, d, e, f]);
        prop_assert_eq!(extended.to_string().parse(), Ok(extended));
    }
}

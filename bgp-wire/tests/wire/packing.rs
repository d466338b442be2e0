//! The bytes that a packer writes.

use std::{borrow::Cow, net::Ipv4Addr};

use bgp_wire::{
    AsPath, AttributeCode, AttributeSet, Codec, Community, EncodeError, Family, LargeCommunity,
    Nlri, Packer, RawAttribute,
};
use ipnet::IpNet;

use crate::support::*;

const V4: Family = Family::IPV4_UNICAST;
const V6: Family = Family::IPV6_UNICAST;

fn ipv4_packer(codec: Codec, attributes: &AttributeSet) -> Result<Packer, EncodeError> {
    Packer::announce(codec, attributes, V4, via("192.0.2.1"))
}

fn packed(packer: Result<Packer, EncodeError>, prefix: impl Into<Nlri>) -> Vec<u8> {
    let mut bytes = bytes::BytesMut::new();
    packer.unwrap().pack_all([prefix], &mut bytes).unwrap();
    bytes.to_vec()
}

fn hosts(count: u32) -> impl Iterator<Item = IpNet> {
    (0..count).map(|host| IpNet::V4(Ipv4Addr::from(host).into()))
}

#[test]
fn attributes_leave_in_the_order_of_their_codes() {
    let mut attributes = AttributeSet::default();
    attributes.med = Some(7);
    attributes.communities = vec![Community::NO_EXPORT];
    attributes.large_communities = vec![LargeCommunity::new(1, 2, 3); 2];
    attributes.other = vec![RawAttribute {
        flags: 0xe0,
        code: AttributeCode(20),
        value: vec![0xaa],
    }];
    let expected = "400101 00  400200  400304 c0000201  800404 00000007  400504 00000064 \
                    c00804 ffffff01  e01401 aa  c0200c 00000001 00000002 00000003";
    assert_eq!(
        packed(ipv4_packer(internal(), &attributes), net("10.1.2.3/9")),
        update("", expected, "09 0a00")
    );
}

#[test]
fn external_peer_gets_no_internal_attributes() {
    let mut attributes = AttributeSet::default();
    attributes.local_pref = Some(200);
    attributes.originator_id = Some(Ipv4Addr::LOCALHOST);
    attributes.cluster_list = vec![Ipv4Addr::LOCALHOST];
    let bytes = packed(ipv4_packer(external(), &attributes), net("0.0.0.0/0"));
    assert_eq!(
        bytes,
        update("", "400101 00  400200  400304 c0000201", "00")
    );
}

#[test]
fn multiprotocol_attribute_comes_first() {
    let packer = Packer::announce(external(), &AttributeSet::default(), V6, via("2001:db8::1"));
    let expected =
        "900e0018 000201 10 20010db8000000000000000000000001 00 10 2001  400101 00  400200";
    assert_eq!(packed(packer, net("2001::/16")), update("", expected, ""));
}

#[test]
fn withdrawals_carry_path_ids_only_where_negotiated() {
    let codec = external().with_add_path(V6, true);
    let withdraw = |family, prefix| {
        packed(
            Packer::withdraw(codec, family),
            Nlri {
                prefix: net(prefix),
                path_id: 7,
            },
        )
    };
    assert_eq!(withdraw(V4, "10.0.0.0/8"), update("08 0a", "", ""));
    assert_eq!(
        withdraw(V6, "2001::/16"),
        update("", "900f000a 000201 00000007 10 2001", "")
    );
}

#[test]
fn each_update_is_filled_to_the_negotiated_size() {
    // The header and the three attributes take 37 bytes, and a host route 5.
    for (extended, fits) in [(false, (4096 - 37) / 5), (true, (65535 - 37) / 5)] {
        let packer = ipv4_packer(
            external().with_extended_messages(extended),
            &AttributeSet::default(),
        )
        .unwrap();
        let (mut prefixes, mut bytes) = (hosts(fits + 1), Vec::new());
        let counts = [(); 3].map(|()| packer.pack(&mut prefixes, &mut bytes).unwrap() as u32);
        assert_eq!(counts, [fits, 1, 0]);
        assert_eq!(bytes.len() as u32, 2 * 37 + 5 * (fits + 1));
    }
}

#[test]
fn attributes_must_leave_room_for_a_prefix() {
    let with_padding = |length| {
        let mut attributes = AttributeSet::default();
        attributes.other = vec![RawAttribute {
            flags: 0x80,
            code: AttributeCode(99),
            value: vec![0; length],
        }];
        ipv4_packer(external(), &attributes)
    };
    assert_eq!(packed(with_padding(4050), net("10.0.0.1/32")).len(), 4096);
    assert!(matches!(
        with_padding(4051),
        Err(EncodeError::TooLarge {
            length: 4097,
            limit: 4096,
            ..
        })
    ));
    assert!(matches!(
        with_padding(65_536),
        Err(EncodeError::TooLarge { .. })
    ));
}

#[test]
fn long_path_is_split_into_segments() {
    let mut attributes = AttributeSet::default();
    attributes.as_path = AsPath::sequence(1..=300);
    let bytes = packed(ipv4_packer(external(), &attributes), net("10.0.0.0/8"));
    let path = decode_update(external(), &bytes).attributes().as_path();
    assert_eq!(
        Vec::from_iter(path.segments().map(|(_, asns)| asns.len())),
        [45, 255]
    );
    assert_eq!(path.to_path(), attributes.as_path);
}

#[test]
fn what_the_peer_would_reject_is_not_written() {
    let mut attributes = AttributeSet::default();
    let announce =
        |family, next_hop| Packer::announce(external(), &attributes, family, via(next_hop));
    assert!(matches!(
        announce(V4, "2001:db8::1"),
        Err(EncodeError::NextHopFamily { .. })
    ));
    assert!(matches!(
        announce(V6, "192.0.2.1"),
        Err(EncodeError::NextHopFamily { .. })
    ));
    assert_eq!(
        announce(V6, "::"),
        Err(EncodeError::InvalidNextHop(via("::")))
    );

    for (flags, code) in [
        (0x40, AttributeCode(99)),
        (0x80, AttributeCode::MULTI_EXIT_DISC),
    ] {
        attributes.other = vec![RawAttribute {
            flags,
            code,
            value: vec![0; 4],
        }];
        assert_eq!(
            ipv4_packer(external(), &attributes),
            Err(EncodeError::InvalidAttribute(code))
        );
    }
    attributes.as_path = AsPath::sequence([0]);
    assert_eq!(
        ipv4_packer(external(), &attributes),
        Err(EncodeError::InvalidAttribute(AttributeCode::AS_PATH))
    );
}

#[test]
fn prefix_of_the_other_family_leaves_whole_messages() {
    let (stray, mut bytes) = (net("::/0"), Vec::new());
    let result = Packer::withdraw(external(), V4)
        .unwrap()
        .pack_all([net("10.0.0.0/8"), stray], &mut bytes);
    assert_eq!(result, Err(EncodeError::WrongFamily(stray)));
    assert_eq!(bytes, update("08 0a", "", ""));
}

#[test]
fn equal_routes_share_their_bytes_wherever_the_prefixes_were() {
    let (origin, path, unreach) = ("400101 00", "400200", "800f04 000201 00");
    for (order, borrowed) in [
        ([unreach, origin, path], true),
        ([origin, unreach, path], false),
        ([origin, path, unreach], true),
    ] {
        let bytes = update("", &order.concat(), "");
        let shared = decode_update(external(), &bytes)
            .attributes()
            .without_prefixes();
        assert_eq!(*shared, hex("400101 00 400200"));
        assert_eq!(matches!(shared, Cow::Borrowed(_)), borrowed);
    }
}

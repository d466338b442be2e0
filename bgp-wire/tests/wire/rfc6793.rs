//! 4-byte AS numbers across a speaker that has only two.

use bgp_wire::{AsPath, AttributeSet, Codec, Family, Packer};

use crate::support::*;

/// The path and the aggregator's AS, after ORIGIN and these attributes.
fn merged(attributes: &str) -> (String, Option<u32>) {
    let bytes = update(
        "",
        &format!("400101 00 400304 c0000201 {attributes}"),
        "08 0a",
    );
    let update = decode_update(Codec::default().with_internal(true), &bytes);
    assert_eq!(announced(&update), ["10.0.0.0/8"]);
    let attributes = update.attributes();
    (
        attributes.as_path().to_string(),
        attributes.aggregator().map(|by| by.asn),
    )
}

const PATH: &str = "400208 0203 0001 5ba0 0003";
const AS4_PATH: &str = "c0110a 0202 00010000 00000003";

#[test]
fn as4_path_replaces_the_far_end() {
    assert_eq!(merged(&[PATH, AS4_PATH].concat()).0, "1 65536 3");
}

#[test]
fn as4_path_longer_than_the_path_is_ignored() {
    assert_eq!(merged(&["400204 0201 5ba0", AS4_PATH].concat()).0, "23456");
}

#[test]
fn a_set_counts_as_one_and_a_confederation_as_none() {
    let path = "400210 0301 0009  0102 0001 0002  0202 5ba0 0003";
    assert_eq!(merged(&[path, AS4_PATH].concat()).0, "(9) {1,2} 65536 3");
    let as4_path = "c0110c 0301 00000009  0201 00010000";
    assert_eq!(merged(&["400204 0201 5ba0", as4_path].concat()).0, "65536");
}

#[test]
fn malformed_as4_path_is_ignored() {
    for as4_path in ["c01100", "c01104 0201 0001", "c01106 0201 00000000"] {
        assert_eq!(merged(&[PATH, as4_path].concat()).0, "1 23456 3");
    }
}

#[test]
fn aggregator_decides_whether_the_as4_attributes_count() {
    let after =
        |aggregator| merged(&[PATH, AS4_PATH, "c01208 00010001 c0000201", aggregator].concat());
    assert_eq!(
        after("c00706 5ba0 c0000201"),
        ("1 65536 3".into(), Some(65537))
    );
    assert_eq!(after("c00706 0007 c0000201"), ("1 23456 3".into(), Some(7)));
}

#[test]
fn two_byte_peer_gets_as4_path_only_for_a_large_asn() {
    for (asn, expected) in [
        (64512, "400101 00  400204 0201 fc00  400304 c0000201"),
        (
            65536,
            "400101 00  400204 0201 5ba0  400304 c0000201  c01106 0201 00010000",
        ),
    ] {
        let mut attributes = AttributeSet::default();
        attributes.as_path = AsPath::sequence([asn]);
        let packer = Packer::announce(
            Codec::default(),
            &attributes,
            Family::IPV4_UNICAST,
            via("192.0.2.1"),
        );
        let mut bytes = Vec::new();
        packer
            .unwrap()
            .pack_all([net("10.0.0.0/8")], &mut bytes)
            .unwrap();
        assert_eq!(bytes, update("", expected, "08 0a"));
    }
}

#[test]
fn the_neighbour_is_the_first_as_of_a_sequence() {
    let first = |path| internal().decode_attributes(&hex(path)).as_path().first();
    assert_eq!(first("40020c 0301 00000009 0201 00000007"), Some(7));
    assert_eq!(first("400206 0101 00000007"), None);
    assert_eq!(first("400200"), None);
}

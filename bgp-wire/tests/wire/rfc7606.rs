//! Each rule for a malformed UPDATE.

use bgp_wire::{AttributeCode, AttributeProblem as Problem, Codec, Family, Recovery};

use crate::support::*;

const ORIGIN: &str = "400101 00";
const AS_PATH: &str = "400206 0201 0000fc00";
const NEXT_HOP: &str = "400304 c0000201";
const PREFIX: &str = "18 c63364";
const V6_NEXT_HOP: &str = "10 20010db8000000000000000000000001";

/// An UPDATE for 198.51.100.0/24 with `attribute`, and the mandatory ones that it does not replace.
fn announcement(attribute: &str) -> Vec<u8> {
    let others = [ORIGIN, AS_PATH, NEXT_HOP]
        .into_iter()
        .filter(|sound| attribute.get(2..4) != sound.get(2..4));
    update("", &others.chain([attribute]).collect::<String>(), PREFIX)
}

fn mp_reach(value: &str) -> String {
    format!("800e{:02x} {value}", hex(value).len())
}

#[track_caller]
fn assert_withdrawn(codec: Codec, attribute: &str, problem: Problem) {
    let bytes = announcement(attribute);
    let update = decode_update(codec, &bytes);
    let error = update.error().expect(attribute);
    assert_eq!(
        (error.problem, error.recovery),
        (problem, Recovery::TreatAsWithdraw),
        "{attribute}"
    );
    assert_eq!(withdrawn(&update), ["198.51.100.0/24"]);
    assert_eq!(update.announced().count(), 0);
}

#[track_caller]
fn assert_discarded(codec: Codec, attribute: &str, problem: Problem) {
    let (bytes, plain) = (announcement(attribute), announcement(""));
    let (update, plain) = (decode_update(codec, &bytes), decode_update(codec, &plain));
    let error = update.error().expect(attribute);
    assert_eq!(
        (error.problem, error.recovery),
        (problem, Recovery::DiscardAttribute),
        "{attribute}"
    );
    assert_eq!(update.attributes().to_set(), plain.attributes().to_set());
    assert_eq!(announced(&update), ["198.51.100.0/24"]);
    assert_eq!(update.withdrawn().count(), 0);
}

#[test]
fn fields_longer_than_the_message_reset_the_session() {
    for body in ["0003 0000", "0001 00 00", "0000 0001"] {
        assert_eq!(refusal(external(), &message(2, &hex(body))), (3, 1, vec![]));
    }
}

#[test]
fn wrong_optional_or_transitive_bit_withdraws() {
    assert_withdrawn(external(), "c00101 00", Problem::Flags(0xc0));
    assert_withdrawn(external(), "400404 00000001", Problem::Flags(0x40));
    assert_withdrawn(external(), "800804 00010001", Problem::Flags(0x80));
    assert_withdrawn(external(), "800600", Problem::Flags(0x80));
}

#[test]
fn partial_extended_length_and_unused_bits_are_no_fault() {
    let bytes = announcement("ff080004 fc000064");
    let update = decode_update(external(), &bytes);
    assert_eq!(update.error(), None);
    assert_eq!(
        update
            .attributes()
            .communities()
            .next()
            .unwrap()
            .to_string(),
        "64512:100"
    );
}

#[test]
fn missing_mandatory_attribute_withdraws() {
    for (name, rest) in [
        ("ORIGIN", [AS_PATH, NEXT_HOP]),
        ("AS_PATH", [ORIGIN, NEXT_HOP]),
        ("NEXT_HOP", [ORIGIN, AS_PATH]),
    ] {
        let bytes = update("08 0a", &rest.concat(), PREFIX);
        let update = decode_update(external(), &bytes);
        let expected = format!("{name} is missing, so the routes count as withdrawn");
        assert_eq!(update.error().unwrap().to_string(), expected);
        assert_eq!(withdrawn(&update), ["10.0.0.0/8", "198.51.100.0/24"]);
    }
}

#[test]
fn only_the_first_of_a_repeated_attribute_counts() {
    let bytes = announcement("800404 00000001  800403 000002  c06301 aa  c06301 bb");
    let update = decode_update(external(), &bytes);
    assert_eq!(update.error().unwrap().recovery, Recovery::DiscardAttribute);
    let attributes = update.attributes().to_set();
    assert_eq!(attributes.med, Some(1));
    assert_eq!(
        Vec::from_iter(attributes.other.iter().map(|raw| raw.value[0])),
        [0xaa]
    );
}

#[test]
fn repeated_multiprotocol_attribute_resets_the_session() {
    for attribute in [
        "800f03 000201",
        &mp_reach(&format!("000201 {V6_NEXT_HOP} 00 00")),
    ] {
        assert_eq!(
            refusal(external(), &announcement(&attribute.repeat(2))),
            (3, 1, vec![])
        );
    }
}

#[test]
fn the_harshest_fault_decides_in_either_order() {
    assert_withdrawn(external(), "400601 00  800401 00", Problem::Length(1));
    assert_withdrawn(external(), "800402 0000  400601 00", Problem::Length(2));
    assert_eq!(
        refusal(external(), &announcement("800401 00  800f01 00")),
        (3, 9, hex("800f01 00"))
    );
}

#[test]
fn attribute_list_that_ends_early_withdraws() {
    for tail in ["c0", "c008", "d00800", "c00808 00010001", "400601"] {
        assert_withdrawn(external(), tail, Problem::Truncated);
    }
}

#[test]
fn multiprotocol_attribute_that_ends_early_resets_the_session() {
    assert_eq!(
        refusal(external(), &announcement("800f09 000201 08 20")),
        (3, 1, vec![])
    );
}

#[test]
fn fault_with_nothing_announced_resets_unless_it_is_a_discard() {
    assert_eq!(
        refusal(external(), &update(PREFIX, "400101 03", "")),
        (3, 6, hex("400101 03"))
    );
    assert_eq!(
        refusal(external(), &update("", "800401 00", "")),
        (3, 5, hex("800401 00"))
    );
    assert_eq!(
        refusal(external(), &update("", "400202 0200", "")),
        (3, 11, vec![])
    );
    let bytes = update(PREFIX, "400601 00", "");
    assert_eq!(
        withdrawn(&decode_update(external(), &bytes)),
        ["198.51.100.0/24"]
    );
}

#[test]
fn malformed_prefix_resets_the_session() {
    let sound = [ORIGIN, AS_PATH, NEXT_HOP].concat();
    for prefixes in ["21 0a00000000", "18 0a00", "08 0a 0b"] {
        assert_eq!(
            refusal(external(), &update("", &sound, prefixes)),
            (3, 10, vec![])
        );
        assert_eq!(
            refusal(external(), &update(prefixes, "", "")),
            (3, 10, vec![])
        );
    }
    let add_path = external().with_add_path(Family::IPV4_UNICAST, true);
    assert_eq!(
        refusal(add_path, &update("00000001", "", "")),
        (3, 10, vec![])
    );
}

#[test]
fn host_bits_are_cleared() {
    let bytes = update("0d 0b0d  00  20 0a000001", "800f06 000201 09 20ff", "");
    let expected = ["11.8.0.0/13", "0.0.0.0/0", "10.0.0.1/32", "2080::/9"];
    assert_eq!(withdrawn(&decode_update(external(), &bytes)), expected);
}

#[test]
fn malformed_multiprotocol_attribute_resets_the_session() {
    for attribute in [
        "800f02 0002".to_owned(),
        "800f05 000201 40 20".to_owned(),
        format!("800f15 000201 81 {}", "00".repeat(17)),
        mp_reach("000201 00"),
        mp_reach("000201 10 2001"),
        mp_reach("000201 04 c0000201 00 00"),
        mp_reach("000101 05 c000020100 00 00"),
        mp_reach(&format!("000201 {V6_NEXT_HOP}")),
        mp_reach(&format!("000201 {V6_NEXT_HOP} 00 40 20")),
    ] {
        assert_eq!(
            refusal(external(), &announcement(&attribute)),
            (3, 9, hex(&attribute))
        );
    }
    assert_eq!(
        refusal(external(), &announcement("c00f03 000201")),
        (3, 4, hex("c00f03 000201"))
    );
}

#[test]
fn ipv6_next_hop_for_ipv4_needs_the_capability() {
    let reach = mp_reach(&format!("000101 {V6_NEXT_HOP} 00 {PREFIX}"));
    let bytes = update("", &[&reach, ORIGIN, AS_PATH].concat(), "");
    assert_eq!(refusal(external(), &bytes), (3, 9, hex(&reach)));
    let update = decode_update(external().with_extended_next_hop(true), &bytes);
    assert_eq!(
        update.announced().next().unwrap().next_hop,
        via("2001:db8::1")
    );
}

#[test]
fn treat_as_withdraw_covers_every_field() {
    let reach = mp_reach(&format!("000201 {V6_NEXT_HOP} 00 10 2001"));
    let attributes = [
        "400101 09",
        AS_PATH,
        NEXT_HOP,
        &reach,
        "800f06 000201 10 2002",
    ]
    .concat();
    let bytes = update("08 0a", &attributes, PREFIX);
    let expected = ["10.0.0.0/8", "2002::/16", "198.51.100.0/24", "2001::/16"];
    assert_eq!(withdrawn(&decode_update(external(), &bytes)), expected);
}

#[test]
fn malformed_origin_or_med_withdraws() {
    assert_withdrawn(external(), "400101 03", Problem::Value);
    assert_withdrawn(external(), "400100", Problem::Length(0));
    assert_withdrawn(external(), "400102 0000", Problem::Length(2));
    assert_withdrawn(external(), "800405 0000000001", Problem::Length(5));
}

#[test]
fn malformed_as_path_withdraws() {
    for path in [
        "400206 0501 00000001",
        "400206 0202 00000001",
        "400207 0201 00000001 02",
        "400202 0200",
    ] {
        assert_withdrawn(external(), path, Problem::Value);
    }
    assert_withdrawn(external(), "400206 0201 00000000", Problem::ZeroAsn);
    assert_withdrawn(external(), "400206 0301 00000001", Problem::InternalOnly);
}

#[test]
fn unusable_next_hop_withdraws() {
    assert_withdrawn(external(), "400303 c00002", Problem::Length(3));
    for address in ["00000000", "e0000001", "ffffffff"] {
        assert_withdrawn(external(), &format!("400304 {address}"), Problem::NextHop);
    }
    let reach = mp_reach(&format!("000201 10 {} 00 10 2001", "00".repeat(16)));
    let bytes = update("", &[&reach, ORIGIN, AS_PATH].concat(), "");
    assert_eq!(withdrawn(&decode_update(external(), &bytes)), ["2001::/16"]);
}

#[test]
fn link_local_next_hop_needs_no_global_one() {
    let reach = mp_reach(&format!(
        "000201 20 {} fe80{}01 00 10 2001",
        "00".repeat(16),
        "00".repeat(13)
    ));
    let bytes = update("", &[&reach, ORIGIN, AS_PATH].concat(), "");
    let next_hop = decode_update(external(), &bytes)
        .announced()
        .next()
        .unwrap()
        .next_hop;
    assert_eq!(next_hop.to_string(), "fe80::1");
}

#[test]
fn internal_attributes_are_discarded_from_outside_and_checked_inside() {
    for code in ["4005", "8009", "800a"] {
        assert_discarded(
            external(),
            &format!("{code}04 00000001"),
            Problem::InternalOnly,
        );
        assert_discarded(external(), &format!("{code}01 00"), Problem::InternalOnly);
        assert_withdrawn(internal(), &format!("{code}01 00"), Problem::Length(1));
        assert_withdrawn(internal(), &format!("{code}00"), Problem::Length(0));
    }
}

#[test]
fn malformed_aggregation_attributes_are_discarded() {
    assert_discarded(external(), "400601 00", Problem::Length(1));
    assert_discarded(external(), "c00706 0001 c0000201", Problem::Length(6));
    assert_discarded(external(), "c00708 00000000 c0000201", Problem::ZeroAsn);
}

#[test]
fn as4_attributes_from_a_four_byte_peer_are_discarded() {
    assert_discarded(external(), "c01106 0201 00010000", Problem::TwoByteOnly);
    assert_discarded(external(), "c01208 00010000 c0000201", Problem::TwoByteOnly);
}

#[test]
fn community_lists_must_be_whole_and_not_empty() {
    for (code, size) in [(8, 4), (16, 8), (25, 20), (32, 12)] {
        for length in [0, size - 1, size + size / 2] {
            let attribute = format!("c0{code:02x}{length:02x} {}", "01".repeat(length.into()));
            assert_withdrawn(external(), &attribute, Problem::Length(length));
        }
    }
}

#[test]
fn unknown_attribute_must_be_optional() {
    assert_eq!(
        refusal(external(), &announcement("406301 aa")),
        (3, 2, hex("406301 aa"))
    );
    let bytes = announcement("806300");
    let update = decode_update(external(), &bytes);
    assert_eq!(update.error(), None);
    assert_eq!(
        update.attributes().to_set().other[0].code,
        AttributeCode(0x63)
    );
}

//! Framing, and the messages other than UPDATE.

use std::net::Ipv4Addr;

use bgp_wire::{
    AddPath, Afi, Capability, Codec, EncodeError, ErrorCode, Family, GracefulRestart, Message,
    Notification, Open, RefreshKind, RouteRefresh, Safi,
};

use crate::support::*;

const V4: Family = Family::IPV4_UNICAST;
const V6: Family = Family::IPV6_UNICAST;

/// Version 4, AS 64512, hold time 9 and router ID 192.0.2.1.
const OPEN_START: &str = "04 fc00 0009 c0000201";

fn open(asn: u32, capabilities: Vec<Capability>) -> Open {
    Open::new(asn, 9, Ipv4Addr::new(192, 0, 2, 1), capabilities)
}

fn open_bytes(parameters: &str) -> Vec<u8> {
    message(1, &hex(&[OPEN_START, parameters].concat()))
}

fn unknown(code: u8, value: Vec<u8>) -> Capability {
    Capability::Unknown { code, value }
}

#[test]
fn a_message_is_taken_only_when_whole() {
    let bytes = [open_bytes("00"), message(4, &[])].concat();
    for received in 0..29 {
        assert_eq!(external().decode(&bytes[..received]), Ok(None));
    }
    assert_eq!(
        external().decode(&bytes),
        Ok(Some((Message::Open(open(64512, vec![])), 29)))
    );
    assert_eq!(decode(external(), &bytes[29..]), Message::Keepalive);
}

#[test]
fn bad_header_is_refused_before_the_body_arrives() {
    let header = |rest| [vec![0xff; 16], hex(rest)].concat();
    assert_eq!(
        refusal(external(), b"GET / HTTP/1.1\r\nHost"),
        (1, 1, vec![])
    );
    assert_eq!(refusal(external(), &header("0020 06")), (1, 3, vec![6]));
    for rest in [
        "0012 04", "0014 04", "001c 01", "0016 02", "0014 03", "1001 02", "0000 09",
    ] {
        assert_eq!(refusal(external(), &header(rest)), (1, 2, hex(&rest[..4])));
    }
    let extended = external().with_extended_messages(true);
    assert_eq!(extended.decode(&header("ffff 02")), Ok(None));
    assert_eq!(refusal(extended, &header("1001 01")), (1, 2, hex("1001")));
}

#[test]
fn capabilities_read_alike_however_they_are_grouped() {
    let expected = Message::Open(open(
        64512,
        vec![Capability::RouteRefresh, unknown(0xf0, vec![7])],
    ));
    for parameters in [
        "07 0205 0200 f00107",
        "09 0202 0200 0203 f00107",
        "ff ff 0008 020005 0200 f00107",
        "01 ff 000b 020002 0200 020003 f00107",
    ] {
        assert_eq!(decode(external(), &open_bytes(parameters)), expected);
    }
}

#[test]
fn each_capability_has_its_bytes() {
    let mut restart = GracefulRestart::new(120, [(V4, true), (V6, false)]);
    restart.restarting = true;
    restart.notification = true;
    for (capability, bytes) in [
        (Capability::Multiprotocol(V6), "0104 0002 00 01"),
        (Capability::RouteRefresh, "0200"),
        (
            Capability::ExtendedNextHop(vec![(V4, Afi::IPV6)]),
            "0506 0001 0001 0002",
        ),
        (Capability::ExtendedMessage, "0600"),
        (
            Capability::GracefulRestart(restart),
            "400a c078 000101 80 000201 00",
        ),
        (Capability::FourByteAs(64512), "4104 0000fc00"),
        (
            Capability::AddPath(vec![(V4, AddPath::Send)]),
            "4504 000101 02",
        ),
        (unknown(69, hex("000101 04")), "4504 000101 04"),
        (Capability::EnhancedRouteRefresh, "4600"),
    ] {
        let length = hex(bytes).len();
        let bytes = open_bytes(&format!("{:02x} 02{length:02x} {bytes}", length + 2));
        let message = Message::Open(open(64512, vec![capability]));
        assert_eq!(encode(external(), &message), bytes);
        assert_eq!(decode(external(), &bytes), message);
    }
}

#[test]
fn long_capabilities_take_the_extended_form() {
    for (length, start) in [(251, "ff 02fd"), (252, "ff ff 0101 0200fe")] {
        let message = Message::Open(open(64512, vec![unknown(0xf0, vec![0; length])]));
        let bytes = encode(external(), &message);
        assert!(bytes[28..].starts_with(&hex(start)));
        assert_eq!(decode(external(), &bytes), message);
    }
}

#[test]
fn oversized_open_is_an_error() {
    let mut bytes = Vec::new();
    let mut try_encode =
        |capabilities| external().encode(&Message::Open(open(1, capabilities)), &mut bytes);
    assert_eq!(
        try_encode(vec![unknown(9, vec![0; 256])]),
        Err(EncodeError::CapabilityTooLarge(9))
    );
    assert!(matches!(
        try_encode(vec![unknown(9, vec![0; 255]); 300]),
        Err(EncodeError::TooLarge { .. })
    ));
    assert_eq!(bytes, []);
}

#[test]
fn bad_open_gets_its_notification() {
    assert_eq!(
        refusal(external(), &message(1, &hex("03 fc00 0009 c0000201 00"))),
        (2, 1, vec![0, 4])
    );
    for (body, subcode) in [
        ("04 0000 0009 c0000201 00", 2),
        ("04 fc00 0009 00000000 00", 3),
        ("04 fc00 0002 c0000201 00", 6),
    ] {
        assert_eq!(
            refusal(external(), &message(1, &hex(body))),
            (2, subcode, vec![])
        );
    }
    for (parameters, subcode) in [
        ("08 0206 4104 00000000", 2),
        ("02 0100", 4),
        ("01", 0),
        ("00 00", 0),
        ("04 0202 4104", 0),
        ("06 0204 4102 0001", 0),
    ] {
        assert_eq!(
            refusal(external(), &open_bytes(parameters)),
            (2, subcode, vec![]),
            "{parameters}"
        );
    }
}

#[test]
fn open_implies_what_it_leaves_out() {
    let large = open(4_200_000_000, vec![Capability::FourByteAs(4_200_000_000)]);
    assert_eq!((large.my_as, large.asn()), (23456, 4_200_000_000));
    assert!(large.families().eq([V4]));
    assert!(
        open(1, vec![Capability::Multiprotocol(V6)])
            .families()
            .eq([V6])
    );
}

#[test]
fn each_direction_is_negotiated_by_itself() {
    let left = open(
        1,
        vec![
            Capability::FourByteAs(1),
            Capability::AddPath(vec![(V4, AddPath::Both), (V6, AddPath::Send)]),
        ],
    );
    let right = open(
        2,
        vec![
            Capability::AddPath(vec![(V4, AddPath::Send), (V6, AddPath::Receive)]),
            Capability::ExtendedMessage,
            Capability::ExtendedNextHop(vec![(V4, Afi::IPV6)]),
        ],
    );
    let rightwards = Codec::default()
        .with_add_path(V6, true)
        .with_extended_messages(true)
        .with_extended_next_hop(true);
    assert_eq!(Codec::negotiate(&left, &right), rightwards);
    assert_eq!(
        Codec::negotiate(&right, &left),
        Codec::default().with_add_path(V4, true)
    );
    assert_eq!(
        Codec::negotiate(&left, &left),
        internal().with_add_path(V4, true)
    );
}

#[test]
fn notification_data_is_cut_to_fit() {
    let notification = Notification::with_data(ErrorCode::OPTIONAL_ATTRIBUTE_ERROR, vec![7; 5000]);
    let expected = message(3, &[&[3, 9][..], &[7; 4075]].concat());
    assert_eq!(
        encode(external(), &Message::Notification(notification)),
        expected
    );
}

#[test]
fn route_refresh_markers_have_one_length() {
    let refresh = |kind| Message::RouteRefresh(RouteRefresh::new(V6, kind));
    assert_eq!(
        encode(external(), &refresh(RefreshKind::END)),
        message(5, &hex("0002 02 01"))
    );
    assert_eq!(
        decode(external(), &message(5, &hex("0002 09 01 00"))),
        refresh(RefreshKind(9))
    );
    let long = message(5, &hex("0002 01 01 00"));
    assert_eq!(refusal(external(), &long), (7, 1, long.clone()));
    assert_eq!(
        refusal(external(), &message(5, &hex("0002"))),
        (1, 2, hex("0015"))
    );
}

#[test]
fn end_of_rib_is_an_update_with_nothing_else() {
    for family in [V4, V6, Family::new(Afi(25), Safi(70))] {
        let mut bytes = Vec::new();
        external().encode_end_of_rib(family, &mut bytes);
        assert_eq!(decode_update(external(), &bytes).end_of_rib(), Some(family));
    }
    for (withdrawn, attributes) in [
        ("00", ""),
        ("00", "800f03 000201"),
        ("", "800f04 000201 00"),
        ("", "800f03 000201 400101 00"),
    ] {
        assert_eq!(
            decode_update(external(), &update(withdrawn, attributes, "")).end_of_rib(),
            None
        );
    }
}

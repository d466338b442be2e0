//! BFD control packets.

use bgp_wire::bfd::{DecodeError, Diagnostic, Packet, State};

use crate::support::hex;

const INTERVALS: &str = "00000003 00000004 00000005";

fn decode(start: &str, end: &str) -> Result<Packet, DecodeError> {
    Packet::decode(&hex(&[start, INTERVALS, end].concat()))
}

#[test]
fn every_field_has_its_place() {
    let packet = Packet {
        diagnostic: Diagnostic::ADMINISTRATIVELY_DOWN,
        state: State::Init,
        poll: true,
        control_plane_independent: true,
        detect_multiplier: 9,
        my_discriminator: 1,
        your_discriminator: 2,
        desired_min_tx_us: 3,
        required_min_rx_us: 4,
        required_min_echo_rx_us: 5,
        ..Packet::default()
    };
    let answer = Packet {
        poll: false,
        final_: true,
        demand: true,
        ..packet.clone()
    };
    for (packet, start) in [
        (packet, "27a80918 00000001 00000002"),
        (answer, "279a0918 00000001 00000002"),
    ] {
        let mut bytes = Vec::new();
        packet.encode(&mut bytes);
        assert_eq!(bytes, hex(&[start, INTERVALS].concat()));
        assert_eq!(decode(start, "0000"), Ok(packet));
    }
}

#[test]
fn receive_checks_discard_a_packet() {
    for (start, error) in [
        ("20400318 00000001 000000", DecodeError::Truncated(23)),
        (
            "00400318 00000001 00000000",
            DecodeError::UnsupportedVersion(0),
        ),
        ("20400317 00000001 00000000", DecodeError::BadLength(23)),
        ("20400319 00000001 00000000", DecodeError::BadLength(25)),
        (
            "20440318 00000001 00000000",
            DecodeError::MalformedAuthentication,
        ),
        ("20400018 00000001 00000000", DecodeError::ZeroMultiplier),
        ("20410318 00000001 00000000", DecodeError::Multipoint),
        (
            "20400318 00000000 00000000",
            DecodeError::ZeroMyDiscriminator,
        ),
        (
            "20800318 00000001 00000000",
            DecodeError::ZeroYourDiscriminator(State::Init),
        ),
        (
            "20c00318 00000001 00000000",
            DecodeError::ZeroYourDiscriminator(State::Up),
        ),
    ] {
        assert_eq!(decode(start, ""), Err(error));
    }
}

#[test]
fn a_password_is_carried_but_never_printed() {
    let start = "2044031c 00000001 00000000";
    let authentication = decode(start, "01 04 07 7b")
        .unwrap()
        .authentication
        .unwrap();
    assert_eq!(authentication.data(), [7, 123]);
    assert_eq!(
        format!("{authentication:?}"),
        "Authentication { kind: 1, .. }"
    );
    for section in ["01 05 07 7b", "01 01 07 7b"] {
        assert_eq!(
            decode(start, section),
            Err(DecodeError::MalformedAuthentication)
        );
    }
}

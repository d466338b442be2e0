//! Messages written out byte by byte.

use bgp_wire::{Codec, Message, NextHop, Update};
use ipnet::IpNet;

pub(crate) fn external() -> Codec {
    Codec::default().with_four_byte_as(true)
}

pub(crate) fn internal() -> Codec {
    external().with_internal(true)
}

/// Bytes from hex digits, which spaces may group.
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text
        .chars()
        .filter_map(|digit| digit.to_digit(16))
        .collect();
    let (pairs, []) = digits.as_chunks() else {
        panic!("half a byte in {text}")
    };
    pairs
        .iter()
        .map(|[high, low]| (high << 4 | low) as u8)
        .collect()
}

pub(crate) fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(19 + body.len()).unwrap();
    [&[0xff; 16][..], &length.to_be_bytes(), &[kind], body].concat()
}

/// An UPDATE from its three fields, in hex.
pub(crate) fn update(withdrawn: &str, attributes: &str, announced: &str) -> Vec<u8> {
    let sized = |field: Vec<u8>| [&(field.len() as u16).to_be_bytes()[..], &field].concat();
    message(
        2,
        &[
            sized(hex(withdrawn)),
            sized(hex(attributes)),
            hex(announced),
        ]
        .concat(),
    )
}

pub(crate) fn decode(codec: Codec, bytes: &[u8]) -> Message<'_> {
    let (message, length) = codec.decode(bytes).unwrap().unwrap();
    assert_eq!(length, bytes.len());
    message
}

pub(crate) fn decode_update(codec: Codec, bytes: &[u8]) -> Update<'_> {
    match decode(codec, bytes) {
        Message::Update(update) => update,
        other => panic!("not an UPDATE: {other:?}"),
    }
}

pub(crate) fn encode(codec: Codec, message: &Message<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    codec.encode(message, &mut bytes).unwrap();
    bytes
}

/// The code, subcode and data of the NOTIFICATION that `bytes` earn.
pub(crate) fn refusal(codec: Codec, bytes: &[u8]) -> (u8, u8, Vec<u8>) {
    let notification = codec.decode(bytes).unwrap_err().notification();
    (
        notification.code().code,
        notification.code().subcode,
        notification.data().to_vec(),
    )
}

pub(crate) fn announced(update: &Update<'_>) -> Vec<String> {
    let prefixes = update.announced().flat_map(|group| group.prefixes);
    prefixes.map(|nlri| nlri.prefix.to_string()).collect()
}

pub(crate) fn withdrawn(update: &Update<'_>) -> Vec<String> {
    update
        .withdrawn()
        .map(|nlri| nlri.prefix.to_string())
        .collect()
}

pub(crate) fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

pub(crate) fn via(address: &str) -> NextHop {
    address.parse::<std::net::IpAddr>().unwrap().into()
}

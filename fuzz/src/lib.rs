//! What the fuzz targets share.

use bgp_wire::{Codec, Family};

/// The codec that the low six bits of `flags` select.
pub fn codec(flags: u8) -> Codec {
    Codec::default()
        .with_four_byte_as(bit(flags, 0))
        .with_internal(bit(flags, 1))
        .with_extended_messages(bit(flags, 2))
        .with_extended_next_hop(bit(flags, 3))
        .with_add_path(Family::IPV4_UNICAST, bit(flags, 4))
        .with_add_path(Family::IPV6_UNICAST, bit(flags, 5))
}

/// Puts a marker and a length before a message's type and body, so that the fuzzer's effort goes
/// into the body.
pub fn framed(type_and_body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(18 + type_and_body.len()).unwrap_or(u16::MAX);
    [&[0xff; 16][..], &length.to_be_bytes(), type_and_body].concat()
}

/// Whether this bit of `flags` is set.
pub fn bit(flags: u8, index: u8) -> bool {
    flags >> index & 1 == 1
}

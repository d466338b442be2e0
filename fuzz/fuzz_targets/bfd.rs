//! A UDP payload: if it is a BFD packet, then encoding it and decoding that gives the same again.

#![no_main]

use bgp_wire::bfd::Packet;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let Ok(packet) = Packet::decode(payload) else {
        return;
    };
    let mut bytes = Vec::new();
    packet.encode(&mut bytes);
    assert_eq!(Packet::decode(&bytes), Ok(packet));
});

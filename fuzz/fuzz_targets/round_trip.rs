//! A byte of codec flags, then a message's type and body: if it decodes, then encoding it and
//! decoding that gives the same again.

#![no_main]

#[path = "../../bgp-wire/tests/wire/round_trip.rs"]
mod round_trip;

use vipd_fuzz::{codec, framed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, type_and_body @ ..] = input else {
        return;
    };
    let codec = codec(*flags);
    if let Ok(Some((message, _))) = codec.decode(&framed(type_and_body)) {
        round_trip::check(codec, &message);
    }
});

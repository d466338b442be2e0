//! A byte of codec flags, then a stream: whatever it holds, reading all of it does not panic.

#![no_main]

use std::hint::black_box;

use bgp_wire::{Codec, Message, Update};
use vipd_fuzz::{codec, framed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, bytes @ ..] = input else { return };
    let codec = codec(*flags);
    read_stream(codec, bytes);
    read_stream(codec, &framed(bytes));
    black_box(codec.decode_attributes(bytes).to_set());
});

fn read_stream(codec: Codec, mut bytes: &[u8]) {
    loop {
        let (message, length) = match codec.decode(bytes) {
            Ok(Some(whole)) => whole,
            Ok(None) => return,
            Err(error) => {
                black_box(error.to_string());
                let answer = Message::Notification(error.notification());
                return codec.encode(&answer, &mut Vec::new()).unwrap();
            }
        };
        bytes = &bytes[length..];
        match message {
            Message::Open(open) => drop(black_box((Codec::negotiate(&open, &open), open))),
            Message::Update(update) => read_update(&update),
            Message::Notification(notification) => {
                assert!(!notification.to_string().contains(char::is_control));
            }
            _ => {}
        }
    }
}

fn read_update(update: &Update<'_>) {
    for group in update.announced() {
        assert!(update.attributes().origin().is_some());
        assert!(group.prefixes.clone().next().is_some());
        group
            .prefixes
            .for_each(|nlri| assert_eq!(nlri.prefix, nlri.prefix.trunc()));
    }
    let rejected: usize = update.rejected().map(|group| group.prefixes.count()).sum();
    assert!(rejected <= update.withdrawn().count());
    let path = update.attributes().as_path();
    assert_eq!(path.hops(), path.to_path().hops());
    black_box((
        path.first(),
        update.end_of_rib(),
        update.error().map(|error| error.to_string()),
    ));
}

//! A keepalived.conf, imported beside a sound haproxy.cfg.

#![no_main]

mod import;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    import::check(input, include_bytes!("../seeds/haproxy/cluster.cfg"));
});

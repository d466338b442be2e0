//! A haproxy.cfg, imported beside a sound keepalived.conf.

#![no_main]

mod import;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    import::check(include_bytes!("../seeds/keepalived/cluster.conf"), input);
});

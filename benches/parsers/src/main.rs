//! `parsers NAME CORPUS` prints the milliseconds that one parser takes to decode the table, and
//! then to encode it.

#[path = "../../../bgp-wire/tests/wire/corpus/mrt.rs"]
mod mrt;
mod rivals;
mod vipd;

use std::any::type_name_of_val;
use std::{env, error::Error, hint::black_box, path::Path, time::Instant};

use bgp_wire::Message;
use bytes::Bytes;

/// Each method takes one UPDATE, and gives `None` if the parser refuses it.
trait Parser {
    /// An UPDATE in the form that the parser's own users would build one in.
    type Owned;

    /// Reads every attribute and prefix, and counts the announced prefixes.
    fn decode(&mut self, update: &Bytes) -> Option<usize>;
    fn own(&mut self, update: &Bytes) -> Option<Self::Owned>;
    fn encode(&mut self, update: &mut Self::Owned, out: &mut Vec<u8>) -> Option<()>;
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, name, corpus] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: parsers NAME CORPUS".into());
    };
    let table = mrt::full_table(Path::new(corpus))
        .map_err(|error| format!("cannot read the table in {corpus}: {error}"))?;
    let updates = split_updates(&table);
    let [decode, encode] = match name.as_str() {
        "vipd" => measure(vipd::Vipd, &updates),
        "routecore" => measure(rivals::Routecore::new(true), &updates),
        "routecore-owned" => measure(rivals::Routecore::new(false), &updates),
        "bgpkit-parser" => measure(rivals::Bgpkit, &updates),
        "netgauze-bgp-pkt" => measure(rivals::NetGauze::default(), &updates),
        "zettabgp" => measure(rivals::Zetta::new(), &updates),
        "rustbgpd-wire" => measure(rivals::Rustbgpd, &updates),
        _ => return Err(format!("there is no parser {name:?}").into()),
    }?;
    println!("{decode} {encode}");
    Ok(())
}

/// The first round warms up.
fn measure(mut parser: impl Parser, updates: &[Bytes]) -> Result<[f64; 2], String> {
    let (mut times, mut out) = ([0.0; 2], Vec::new());
    for _ in 0..2 {
        let start = Instant::now();
        let decoded: usize = updates
            .iter()
            .filter_map(|update| parser.decode(update))
            .sum();
        times[0] = start.elapsed().as_secs_f64() * 1e3;
        check("decoded", decoded, updates)?;

        let mut owned = Vec::from_iter(updates.iter().filter_map(|update| parser.own(update)));
        out.clear();
        let start = Instant::now();
        owned
            .iter_mut()
            .for_each(|update| touch(parser.encode(update, &mut out)));
        times[1] = start.elapsed().as_secs_f64() * 1e3;
    }
    if let Err(problem) = check("encoded", count_prefixes(&split_updates(&out)), updates) {
        eprintln!(
            "warning: {} gets no figure for encoding: {problem}",
            type_name_of_val(&parser)
        );
        times[1] = f64::NAN;
    }
    Ok(times)
}

/// Nobody wins by skipping work. Parsers may differ on the few UPDATEs that name AS 0.
fn check(verb: &str, prefixes: usize, updates: &[Bytes]) -> Result<(), String> {
    let expected = count_prefixes(updates);
    if prefixes.abs_diff(expected) > expected / 1000 {
        return Err(format!("it {verb} {prefixes} prefixes of {expected}"));
    }
    Ok(())
}

fn count_prefixes(updates: &[Bytes]) -> usize {
    updates
        .iter()
        .filter_map(|update| vipd::Vipd.decode(update))
        .sum()
}

/// The UPDATEs in a stream, up to the first malformed message.
fn split_updates(stream: &[u8]) -> Vec<Bytes> {
    let (mut rest, mut updates) = (Bytes::copy_from_slice(stream), Vec::new());
    while let Ok(Some((message, length))) = vipd::codec().decode(&rest) {
        let is_update = matches!(message, Message::Update(_));
        updates.extend(Some(rest.split_to(length)).filter(|_| is_update));
    }
    updates
}

fn touch<T>(value: T) {
    black_box(value);
}

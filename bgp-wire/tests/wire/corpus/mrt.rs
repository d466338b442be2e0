//! The full Internet table in the corpus. The benchmarks read it too.

use std::{fs::File, io, io::Read, path::Path};

/// The BGP messages in the table's MRT file (RFC 6396), one after another.
pub(crate) fn full_table(corpus: &Path) -> io::Result<Vec<u8>> {
    const BGP4MP_ET: u8 = 17;
    const MESSAGE: u8 = 1;
    const MESSAGE_AS4: u8 = 4;

    let file = File::open(corpus.join("bench/original/updates.et-header.2015.gz"))?;
    let mut records = Vec::new();
    flate2::read::MultiGzDecoder::new(file).read_to_end(&mut records)?;

    let (mut rest, mut messages) = (&records[..], Vec::new());
    while let Some((&[.., kind, _, subtype, a, b, c, d], after)) = rest.split_first_chunk::<12>() {
        let record;
        (record, rest) = after.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
        // First come microseconds, two AS numbers, an interface, a family and two IPv4 addresses.
        match (kind, subtype) {
            (BGP4MP_ET, MESSAGE) => messages.extend_from_slice(&record[20..]),
            (BGP4MP_ET, MESSAGE_AS4) => messages.extend_from_slice(&record[24..]),
            _ => {}
        }
    }
    Ok(messages)
}

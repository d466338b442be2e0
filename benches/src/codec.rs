//! `bgp-wire` on a full Internet table.

use std::{hint::black_box, path::Path, time::Instant};

use bgp_wire::{AttributeSet, Codec, Family, Message, NextHop, Nlri, Packer, Update};

use crate::report::{Report, milliseconds};
use crate::{Result, mrt};

pub(crate) fn decode(corpus: &Path, report: &mut Report) -> Result<()> {
    let table = read_table(corpus)?;
    report.measure([("Decode the real table", "ms")], || {
        let start = Instant::now();
        for_each_update(&table, touch_everything)?;
        Ok([milliseconds(start.elapsed())])
    })
}

pub(crate) fn encode(corpus: &Path, report: &mut Report) -> Result<()> {
    let mut groups: Vec<(AttributeSet, Family, NextHop, Vec<Nlri>)> = Vec::new();
    for_each_update(&read_table(corpus)?, |update| {
        for group in update.announced() {
            let attributes = update.attributes().to_set();
            groups.push((
                attributes,
                group.family,
                group.next_hop,
                group.prefixes.collect(),
            ));
        }
    })?;
    let mut out = Vec::new();
    report.measure([("Encode the real table", "ms")], || {
        out.clear();
        let start = Instant::now();
        for (attributes, family, next_hop, prefixes) in &groups {
            let packer = Packer::announce(codec(), attributes, *family, *next_hop)?;
            packer.pack_all(prefixes.iter().copied(), &mut out)?;
        }
        black_box(&out);
        Ok([milliseconds(start.elapsed())])
    })
}

/// The table came from a route reflector.
fn codec() -> Codec {
    Codec::default().with_four_byte_as(true).with_internal(true)
}

fn read_table(corpus: &Path) -> Result<Vec<u8>> {
    let explain = |error| format!("cannot read the table in {}: {error}", corpus.display());
    Ok(mrt::full_table(corpus).map_err(explain)?)
}

fn for_each_update(mut bytes: &[u8], mut visit: impl FnMut(&Update<'_>)) -> Result<()> {
    while let Some((message, length)) = codec().decode(bytes)? {
        bytes = &bytes[length..];
        if let Message::Update(update) = &message {
            visit(update);
        }
    }
    Ok(())
}

fn touch_everything(update: &Update<'_>) {
    let attributes = update.attributes();
    touch((
        attributes.origin(),
        attributes.med(),
        attributes.local_pref(),
    ));
    touch((
        attributes.atomic_aggregate(),
        attributes.aggregator(),
        attributes.originator_id(),
    ));
    attributes.as_path().asns().for_each(touch);
    attributes.cluster_list().for_each(touch);
    attributes.communities().for_each(touch);
    attributes.extended_communities().for_each(touch);
    attributes.large_communities().for_each(touch);
    update.withdrawn().for_each(touch);
    for group in update.announced() {
        touch(group.next_hop);
        group.prefixes.for_each(touch);
    }
}

fn touch<T>(value: T) {
    black_box(value);
}

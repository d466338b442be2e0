//! Every message, field by field as tshark dissects it.

use std::collections::HashMap;

use bgp_wire::{AttributeCode, Capability, Message, Nlri, RawAttribute, Safi, Update, bfd};

use super::files::{self, Capture, join};
use super::is_refused;
use crate::support::decode;

type Row<'a> = HashMap<&'a str, &'a str>;
type Fields = Vec<(&'static str, String)>;

#[test]
fn bgp_fields_are_those_that_tshark_shows() {
    let Some(corpus) = files::corpus() else {
        return;
    };
    let mut compared = 0;
    for capture in Capture::all(&corpus, "hex") {
        let Some(text) = capture.expected("tshark.tsv") else {
            continue;
        };
        for (number, (row, bytes)) in (1..).zip(rows(&text).zip(&capture.messages)) {
            if !row["_ws.malformed"].is_empty() || is_refused(&capture, number) {
                continue;
            }
            let place = format!("{} {number}", capture.name);
            let message = decode(capture.codec, bytes);
            for (column, ours) in fields(&message, &row) {
                assert_eq!(ours, shown(&row, column), "{place}: {column}");
            }
            compared += 1;
        }
    }
    assert_eq!(compared, 3859);
}

#[test]
fn bfd_fields_are_those_that_tshark_shows() {
    let Some(corpus) = files::corpus() else {
        return;
    };
    let mut compared = 0;
    for capture in Capture::all(&corpus, "bfdhex") {
        let text = capture.expected("tshark.tsv").unwrap();
        for (row, bytes) in text.lines().skip(1).zip(&capture.messages) {
            let packet = bfd::Packet::decode(bytes).unwrap();
            let mut again = Vec::new();
            packet.encode(&mut again);
            assert_eq!(again, bytes[..again.len()]);
            let flags = [
                packet.poll,
                packet.final_,
                packet.authentication.is_some(),
                packet.demand,
            ];
            let intervals = [
                packet.desired_min_tx_us,
                packet.required_min_rx_us,
                packet.required_min_echo_rx_us,
            ];
            let ours = [
                format!(
                    "1\t{:#04x}\t{:#04x}",
                    packet.diagnostic.0, packet.state as u8
                ),
                join(flags.map(u8::from), "\t"),
                format!("{}\t{}", packet.detect_multiplier, again.len()),
                format!(
                    "{:#010x}\t{:#010x}",
                    packet.my_discriminator, packet.your_discriminator
                ),
                join(intervals, "\t"),
                join(packet.authentication.map(|section| section.kind()), ""),
            ];
            assert_eq!(ours.join("\t"), row, "{}", capture.name);
            compared += 1;
        }
    }
    assert_eq!(compared, 117);
}

fn rows(text: &str) -> impl Iterator<Item = Row<'_>> {
    let (header, lines) = text.split_once('\n').unwrap();
    lines
        .lines()
        .map(|line| header.split('\t').zip(line.split('\t')).collect())
}

fn fields(message: &Message<'_>, row: &Row<'_>) -> Fields {
    let (kind, mut fields) = match message {
        Message::Open(open) => (
            1,
            vec![
                ("bgp.open.myas", open.my_as.to_string()),
                ("bgp.open.holdtime", open.hold_time.to_string()),
                ("bgp.open.identifier", open.router_id.to_string()),
                (
                    "bgp.cap.type",
                    join(open.capabilities.iter().map(Capability::code), ","),
                ),
            ],
        ),
        Message::Update(update) => (
            2,
            [attribute_fields(update), prefix_fields(update, row)].concat(),
        ),
        Message::Notification(notification) => (
            3,
            vec![(
                "bgp.notify.major_error",
                notification.code().code.to_string(),
            )],
        ),
        Message::Keepalive => (4, vec![]),
        _ => (5, vec![]),
    };
    fields.push(("bgp.type", kind.to_string()));
    fields
}

fn attribute_fields(update: &Update<'_>) -> Fields {
    let attributes = update.attributes();
    let asns = join(attributes.as_path().asns(), ",");
    let mut fields = vec![
        (
            "bgp.update.path_attribute.type_code",
            join(attributes.raw().map(|raw| raw.code.0), ","),
        ),
        (
            "bgp.update.path_attribute.origin",
            join(attributes.origin().map(|origin| origin as u8), ""),
        ),
        (
            "bgp.update.path_attribute.multi_exit_disc",
            join(attributes.med(), ""),
        ),
        (
            "bgp.update.path_attribute.local_pref",
            join(attributes.local_pref(), ""),
        ),
    ];
    if update
        .error()
        .is_none_or(|error| error.code != AttributeCode::AS_PATH)
    {
        fields.push(("path", asns));
    }
    fields
}

/// tshark also lists the prefixes of labelled and VPN families, which are opaque here.
fn prefix_fields(update: &Update<'_>, row: &Row<'_>) -> Fields {
    let opaque = |raw: RawAttribute<&[u8]>| {
        matches!(
            raw.code,
            AttributeCode::MP_REACH_NLRI | AttributeCode::MP_UNREACH_NLRI
        ) && raw.value[2] != Safi::UNICAST.0
    };
    if update.attributes().raw().any(opaque) {
        return vec![];
    }
    let withdrawn = Vec::from_iter(update.withdrawn());
    let announced = Vec::from_iter(update.announced().flat_map(|group| group.prefixes));
    let addresses = |list: &[Nlri]| join(list.iter().map(|nlri| nlri.prefix.addr()), ",");
    let all = [&withdrawn[..], &announced].concat();
    let mut fields = vec![(
        "bgp.prefix_length",
        join(all.iter().map(|nlri| nlri.prefix.prefix_len()), ","),
    )];
    if update.error().is_some() {
        fields.push(("withdrawn and announced", addresses(&withdrawn)));
    } else {
        fields.extend([
            ("withdrawn", addresses(&withdrawn)),
            ("announced", addresses(&announced)),
        ]);
    }
    if all.iter().any(|nlri| nlri.path_id != 0) {
        fields.push((
            "bgp.nlri_path_id",
            join(all.iter().map(|nlri| nlri.path_id), ","),
        ));
    }
    if let Some(group) = update.announced().next()
        && !row["bgp.nlri_prefix"].is_empty()
    {
        fields.push((
            "bgp.update.path_attribute.next_hop",
            group.next_hop.to_string(),
        ));
    }
    fields
}

/// A column, or several that tshark tells apart by where in the message a value was.
fn shown(row: &Row<'_>, field: &str) -> String {
    const WITHDRAWN: [&str; 3] = [
        "bgp.withdrawn_prefix",
        "bgp.mp_unreach_nlri_ipv4_prefix",
        "bgp.mp_unreach_nlri_ipv6_prefix",
    ];
    const ANNOUNCED: [&str; 3] = [
        "bgp.nlri_prefix",
        "bgp.mp_reach_nlri_ipv4_prefix",
        "bgp.mp_reach_nlri_ipv6_prefix",
    ];
    let columns = match field {
        "withdrawn" => WITHDRAWN.to_vec(),
        "announced" => ANNOUNCED.to_vec(),
        "withdrawn and announced" => [WITHDRAWN, ANNOUNCED].concat(),
        "path" => return merged_path(row),
        column => vec![column],
    };
    join(
        columns
            .iter()
            .map(|column| row[column])
            .filter(|value| !value.is_empty()),
        ",",
    )
}

/// tshark shows 2-byte and 4-byte AS numbers apart. If both are there, the second are AS4_PATH.
fn merged_path(row: &Row<'_>) -> String {
    let [short, long] = ["as2", "as4"].map(|width| {
        let column = format!("bgp.update.path_attribute.as_path_segment.{width}");
        Vec::from_iter(row[column.as_str()].split_terminator(','))
    });
    [&short[..short.len().saturating_sub(long.len())], &long]
        .concat()
        .join(",")
}

//! BGP parsers on a real table. The program that runs them is in `benches/parsers`.

use std::{path::Path, process::Command};

use crate::report::{Report, figures_from};

pub(crate) const RIVALS: [&str; 5] = [
    "routecore",
    "bgpkit-parser",
    "netgauze-bgp-pkt",
    "zettabgp",
    "rustbgpd-wire",
];

pub(crate) fn compare(report: &mut Report<'_>, corpus: &Path) {
    let parsers = [&["vipd", "routecore-owned"][..], &RIVALS].concat();
    report.compare(
        "The real table",
        ["decode, ms", "encode, ms"],
        &parsers,
        |name| figures_from(Command::new(lab::binary("parsers")).arg(name).arg(corpus)),
    );
}

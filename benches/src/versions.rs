//! What was measured, and on what.

use std::{fs, process::Command, thread};

use crate::parsers::RIVALS;

const PACKAGES: [&str; 8] = [
    "bird2",
    "frr",
    "gobgpd",
    "exabgp",
    "openbgpd",
    "keepalived",
    "haproxy",
    "wrk",
];
const PARSERS_LOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/parsers/Cargo.lock");

pub(crate) fn describe() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (processors, lock) = (read("/proc/cpuinfo"), read(PARSERS_LOCK));
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let crates = RIVALS.into_iter().filter_map(|name| {
        let (_, rest) = lock.split_once(&format!("name = \"{name}\"\nversion = \""))?;
        Some(format!("{name} {}", rest.split('"').next()?))
    });
    let packages = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${Version}\n"])
        .args(PACKAGES)
        .output();
    let packages = packages.map(|output| output.stdout).unwrap_or_default();
    let packages = String::from_utf8_lossy(&packages);
    format!(
        "Machine: {cores} cores of {}, Linux {}.\nVersions: vipd {}, {}.",
        model.unwrap_or("an unknown processor"),
        read("/proc/sys/kernel/osrelease").trim(),
        env!("CARGO_PKG_VERSION"),
        Vec::from_iter(packages.lines().map(str::to_owned).chain(crates)).join(", "),
    )
}

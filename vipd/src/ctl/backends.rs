//! `backends`: where the balanced ports lead.

use serde_json::Value;
use vipd_proto::v1;

use super::{daemon::Daemon, failure::Result, json, output::Output, table::Table, words::Word};

pub(super) async fn list(daemon: &Daemon, out: &mut Output) -> Result {
    let vips = daemon.vips().await?;
    if out.is_json() {
        return out.json(&Value::from_iter(all(&vips).map(json::placed_backend)));
    }
    out.lines(table(&vips))
}

pub(super) type Placed<'a> = (&'a v1::Vip, &'a v1::Balance, &'a v1::Backend);

pub(super) fn all(vips: &[v1::Vip]) -> impl Iterator<Item = Placed<'_>> {
    let balances = (vips.iter()).flat_map(|vip| vip.balances.iter().map(move |port| (vip, port)));
    balances.flat_map(|(vip, port)| {
        port.backends
            .iter()
            .map(move |backend| (vip, port, backend))
    })
}

pub(super) fn table(vips: &[v1::Vip]) -> impl Iterator<Item = String> + use<> {
    Table::new(HEADER).with(all(vips).map(row)).take_lines()
}

pub(super) const HEADER: [&str; 8] = [
    "VIP", "PORT", "BACKEND", "STATE", "WEIGHT", "OPEN", "TOTAL", "ERROR",
];

pub(super) fn row((vip, balance, backend): Placed<'_>) -> [String; 8] {
    let name = match (backend.name.as_str(), backend.address.as_str()) {
        ("", only) | (only, "") => only.to_owned(),
        (name, address) => format!("{name}={address}"),
    };
    let marks = [(backend.drained, ",drained"), (backend.backup, ",backup")];
    let mut state = backend.state().cell();
    state.extend(marks.iter().filter_map(|&(is, mark)| is.then_some(mark)));
    [
        vip.name.clone(),
        format!("{}/{}", balance.port, balance.protocol),
        name,
        state,
        backend.weight.to_string(),
        backend.open_connections.to_string(),
        backend.connections.to_string(),
        backend.error.clone(),
    ]
}

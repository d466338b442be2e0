//! `routes`. Each batch is printed as it arrives, so a full table takes little memory.

use serde::Serialize;
use vipd_proto::v1;

use super::{
    args::RouteFilter,
    daemon::Daemon,
    failure::Result,
    json,
    output::Output,
    table::Table,
    words::{self, Word},
};

pub(super) async fn originated(daemon: &Daemon, out: &mut Output, filter: RouteFilter) -> Result {
    let request = v1::ListRoutesRequest {
        within: words::optional(filter.prefix),
        owner: words::optional(filter.owner),
    };
    let mut stream = (daemon.call(async |vipd| vipd.list_routes(request).await)).await?;
    let header = ["PREFIX", "VIP", "OWNER", "ANNOUNCED", "EXPIRES", "DETAILS"];
    let mut list = List::new(out, header);
    while let Some(batch) = daemon.next(&mut stream).await? {
        for route in &batch.routes {
            list.push(&json::Route::from(route), || originated_row(route))?;
        }
    }
    list.finish()
}

fn originated_row(route: &v1::Route) -> [String; 6] {
    let details = match &route.attributes {
        Some(attributes) if route.announced => describe(attributes),
        _ => route.reason.clone(),
    };
    [
        route.prefix.clone(),
        route.vip.clone(),
        route.owner.clone(),
        if route.announced { "yes" } else { "no" }.to_owned(),
        words::span(route.expires_in),
        details,
    ]
}

/// What differs from the defaults, named as `announce` names it.
fn describe(attributes: &v1::Attributes) -> String {
    let origin = Some(attributes.origin()).filter(|origin| *origin != v1::Origin::Igp);
    let prepend = Some(attributes.prepend).filter(|prepend| *prepend > 0);
    let bandwidth = attributes.link_bandwidth.map(words::rate);
    let values = [
        ("next-hop", attributes.next_hops.join(",")),
        ("community", attributes.communities.join(",")),
        ("med", words::optional(attributes.med)),
        ("local-pref", words::optional(attributes.local_pref)),
        ("prepend", words::optional(prepend)),
        ("origin", words::optional(origin.and_then(Word::word))),
        ("link-bandwidth", words::optional(bandwidth)),
        ("peer", attributes.peers.join(",")),
    ];
    let set = values.iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(set.map(|(name, value)| format!("{name}={value}"))).join(" ")
}

pub(super) async fn received(daemon: &Daemon, out: &mut Output, filter: RouteFilter) -> Result {
    let request = v1::ListReceivedRoutesRequest {
        within: words::optional(filter.prefix),
        peer: words::optional(filter.peer),
    };
    let stream = daemon.call(async |vipd| vipd.list_received_routes(request).await);
    let mut stream = stream.await?;
    let header = [
        "PREFIX",
        "PEER",
        "NEXT HOP",
        "RANK",
        "MED",
        "LOCAL PREF",
        "ORIGIN",
        "AS PATH",
    ];
    let mut list = List::new(out, header);
    while let Some(batch) = daemon.next(&mut stream).await? {
        for route in &batch.routes {
            list.push(&json::ReceivedRoute::from(route), || received_row(route))?;
        }
    }
    list.finish()
}

fn received_row(route: &v1::ReceivedRoute) -> [String; 8] {
    let marks = [
        (route.best, "best"),
        (route.equal_cost && !route.best, "equal"),
        (route.stale, "stale"),
    ];
    let marks = marks.iter().filter_map(|&(is, mark)| is.then_some(mark));
    // Both are of any length, so only the last column can take them.
    let path = match route.communities.as_slice() {
        [] => route.as_path.clone(),
        all => format!("{} community={}", route.as_path, all.join(",")),
    };
    [
        route.prefix.clone(),
        route.peer.clone(),
        route.next_hop.clone(),
        Vec::from_iter(marks).join(","),
        words::optional(route.med),
        words::optional(route.local_pref),
        route.origin().cell(),
        path.trim_start().to_owned(),
    ]
}

/// A table, or a JSON array with one item to a line.
///
/// Only `finish` closes the array, so no script takes half a list for the whole.
struct List<'a, const COLUMNS: usize> {
    out: &'a mut Output,
    table: Table<COLUMNS>,
    is_empty: bool,
}

impl<'a, const COLUMNS: usize> List<'a, COLUMNS> {
    /// How many rows settle the columns' widths together.
    const BATCH: usize = 4096;

    fn new(out: &'a mut Output, header: [&str; COLUMNS]) -> Self {
        Self {
            out,
            table: Table::new(header),
            is_empty: true,
        }
    }

    fn push(&mut self, item: &impl Serialize, row: impl FnOnce() -> [String; COLUMNS]) -> Result {
        let is_first = std::mem::take(&mut self.is_empty);
        if self.out.is_json() {
            return self
                .out
                .json_part(if is_first { "[\n" } else { ",\n" }, item);
        }
        self.table.push(row());
        if self.table.waiting() < Self::BATCH {
            return Ok(());
        }
        self.out.lines(self.table.take_lines())
    }

    fn finish(mut self) -> Result {
        match (self.out.is_json(), self.is_empty) {
            (false, _) => self.out.lines(self.table.take_lines()),
            (true, true) => self.out.line("[]"),
            (true, false) => self.out.lines([String::new(), "]".to_owned()]),
        }
    }
}

//! Installs learned routes in a kernel table.
//!
//! Each pass compares the speaker's routes with the kernel's, so it also mends whatever someone
//! else, or a link that went down, has removed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use bgp_core::{Event, Query, ReceivedRoute, Speaker, State};
use ipnet::IpNet;
use netlink_packet_route::{link::LinkFlags, route::RouteType};
use netlink_sys::protocols::NETLINK_ROUTE;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::host::{
    Shared,
    kernel::{
        self,
        link::Link,
        netlink::Netlink,
        route::{self, Hop, Route},
    },
    mark::{Mark, PROTOCOL},
    status::Topic,
};
use crate::model::{host::InstallRoutes, text::count};

const PAGE: usize = 1024;
/// The longest that an earlier run's routes are kept for peers to send them again.
const RESTART_GRACE: Duration = Duration::from_secs(30);
/// A session this old is taken to have sent its routes.
const SETTLED_SESSION: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::host) enum Order {
    Install(InstallRoutes),
    Off,
    /// Remove them all, and end.
    Stop,
    /// Leave them as they are, and end.
    Freeze,
}

/// A next hop, with the name of its interface if it is link-local.
type NextHop = (IpAddr, Option<String>);
type Wanted = Vec<(IpNet, Arc<[NextHop]>)>;
/// A table and a metric.
type Place = (u32, u32);

pub(in crate::host) async fn follow(
    speaker: Speaker,
    shared: Arc<Shared>,
    mut orders: watch::Receiver<Order>,
) {
    let mut events = speaker.subscribe();
    let mut installer = Installer::new(shared.mark);
    let started = Instant::now();
    loop {
        let (order, pass_started) = (*orders.borrow_and_update(), Instant::now());
        let install = match order {
            Order::Install(install) => Some(install),
            Order::Off | Order::Stop => None,
            Order::Freeze => return,
        };
        if install.is_none() || started.elapsed() > RESTART_GRACE || has_settled(&speaker).await {
            installer.inherited = Some(BTreeSet::new());
        }
        let (wanted, left_out) = match install {
            Some(_) => wanted(&speaker).await,
            None => Default::default(),
        };
        // The sessions may have closed for a restart meanwhile.
        if *orders.borrow() == Order::Freeze {
            return;
        }
        let pass = spawn_blocking(move || (installer.pass(install, wanted), installer));
        let Ok((outcome, returned)) = pass.await else {
            return;
        };
        installer = returned;
        let is_unfinished = outcome.is_err() || installer.is_waiting();
        let problem = outcome
            .err()
            .map(|error| format!("cannot install learned routes: {error}"));
        shared.warn(Topic::LearnedRoutes, problem.or(left_out));
        if order == Order::Stop {
            return;
        }
        // A full table that never rests gets at most half of a core.
        let rested = sleep(pass_started.elapsed());
        let routes_changed = async {
            loop {
                match events.next().await {
                    Some(
                        Event::RoutesChanged { .. } | Event::PeerDown { .. } | Event::Lagged { .. },
                    ) => break,
                    Some(_) => {}
                    None => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            changed = orders.changed() => if changed.is_err() { return },
            () = routes_changed, if install.is_some() => rested.await,
            () = shared.routes_disturbed.notified(), if install.is_some() => rested.await,
            () = sleep(LOOK_AGAIN.max(pass_started.elapsed() * 10)), if is_unfinished => {}
        }
    }
}

pub(in crate::host) fn remove_all(mark: Mark, install: Option<InstallRoutes>) -> io::Result<()> {
    let mut installer = Installer::new(mark);
    installer.inherited = Some(BTreeSet::new());
    installer.pass(install, Vec::new())
}

async fn has_settled(speaker: &Speaker) -> bool {
    let peers = speaker.peers().await;
    let mut expected = peers.iter().filter(|peer| peer.enabled);
    !peers.is_empty()
        && expected.all(|p| p.state == State::Established && p.time_up_or_down >= SETTLED_SESSION)
}

/// The routes to install, and a warning if some cannot be.
async fn wanted(speaker: &Speaker) -> (Wanted, Option<String>) {
    let mut wanted = Wanted::new();
    let (mut left_out, mut example) = (0, None);
    let mut shared_hops = BTreeSet::<Arc<[NextHop]>>::new();
    let mut query = Query::new().limit(PAGE);
    loop {
        let page = speaker.received(&query).await;
        let Some(last) = page.last() else {
            let warning = example.map(|(prefix, peer)| {
                format!(
                    "not installing {} whose next hop is an IPv4-mapped address, such as {prefix} \
                     from {peer}: have the router send an IPv6 next hop, or peer with it over IPv6",
                    count(left_out, "IPv6 route")
                )
            });
            return (wanted, warning);
        };
        query = query.after(last.prefix);
        for routes in page.chunk_by(|a, b| a.prefix == b.prefix) {
            let best = routes.iter().filter(|route| route.equal_cost);
            let hops = Arc::from_iter(BTreeSet::from_iter(best.filter_map(next_hop)));
            if hops.is_empty() {
                left_out += 1;
                example.get_or_insert_with(|| (routes[0].prefix, routes[0].peer.clone()));
                continue;
            }
            shared_hops.insert(Arc::clone(&hops));
            let hops = shared_hops.get(&hops);
            wanted.extend(hops.map(|hops| (routes[0].prefix, Arc::clone(hops))));
        }
        tokio::task::yield_now().await;
    }
}

/// `None` for an IPv6 route through an IPv4 gateway, which Linux does not have.
fn next_hop(route: &ReceivedRoute) -> Option<NextHop> {
    let address = route.next_hop.to_canonical();
    match (route.link_local_next_hop, &route.interface) {
        (Some(address), Some(interface)) => Some((address.into(), Some(interface.clone()))),
        _ if address.is_ipv4() && route.prefix.addr().is_ipv6() => None,
        _ => Some((address, None)),
    }
}

struct Installer {
    mark: Mark,
    /// Where this run has put routes.
    places: BTreeSet<Place>,
    /// The prefixes that an earlier run left, which stay as they are for now. None before the
    /// first pass.
    inherited: Option<BTreeSet<IpNet>>,
}

#[derive(Debug, PartialEq, Eq)]
enum Change {
    Create(Route),
    Replace(Route),
    Delete(Route),
}

impl Installer {
    fn new(mark: Mark) -> Self {
        Self {
            mark,
            places: BTreeSet::new(),
            inherited: None,
        }
    }

    fn is_waiting(&self) -> bool {
        self.inherited.as_ref().is_some_and(|left| !left.is_empty())
    }

    fn pass(&mut self, install: Option<InstallRoutes>, wanted: Wanted) -> io::Result<()> {
        let own_metric = self.mark.route_metric();
        let (table, metric) =
            install.map_or((0, 0), |to| (to.table, to.metric.unwrap_or(own_metric)));
        self.places.insert((table, metric));
        let mut netlink = Netlink::open(NETLINK_ROUTE)?;
        let mut installed = route::list(&mut netlink, None, Some(PROTOCOL))?;
        installed.retain(|route| {
            let is_ours = self.places.contains(&(route.table, route.metric));
            route.kind == RouteType::Unicast && (is_ours || route.metric == own_metric)
        });
        let inherited = (self.inherited)
            .get_or_insert_with(|| installed.iter().map(|route| route.prefix).collect());

        let links = Vec::from_iter(kernel::links(&mut netlink)?.into_values());
        let mut dead = DeadLinks::among(&links);
        for route in &installed {
            if route.hops.iter().any(|hop| dead.has(&mut netlink, *hop)) {
                inherited.remove(&route.prefix);
            }
        }
        let links = HashMap::<_, _>::from_iter(links.iter().map(|link| (&link.name, link.index)));
        let hop = |(address, interface): &NextHop| Hop {
            gateway: Some(*address),
            link: *interface
                .as_ref()
                .and_then(|name| links.get(name))
                .unwrap_or(&0),
        };
        let wanted = wanted.into_iter().filter_map(|(prefix, hops)| {
            let live = hops
                .iter()
                .map(hop)
                .filter(|hop| !dead.has(&mut netlink, *hop));
            let route = Route::unicast(prefix, table, metric, live.collect());
            (!route.hops.is_empty()).then_some(route)
        });
        let mut changes = changes(installed, wanted);
        // Once peers have sent a route again as it was, it is this run's.
        let differing = changes.iter().map(|change| change.route().prefix);
        *inherited = differing
            .filter(|prefix| inherited.contains(prefix))
            .collect();
        changes.retain(|change| {
            matches!(change, Change::Create(_)) || !inherited.contains(&change.route().prefix)
        });
        apply(&mut netlink, &changes)
    }
}

/// The links that have no carrier. The kernel goes on using a next hop on one, and a session that
/// runs over another link goes on vouching for it.
struct DeadLinks {
    indexes: BTreeSet<u32>,
    /// Whether each gateway that was looked up is on one of them.
    gateways: HashMap<IpAddr, bool>,
}

impl DeadLinks {
    fn among(links: &[Link]) -> Self {
        let dead = (links.iter()).filter(|link| !link.flags.contains(LinkFlags::LowerUp));
        Self {
            indexes: dead.map(|link| link.index).collect(),
            gateways: HashMap::new(),
        }
    }

    fn has(&mut self, netlink: &mut Netlink, hop: Hop) -> bool {
        let (Some(gateway), 0, false) = (hop.gateway, hop.link, self.indexes.is_empty()) else {
            return self.indexes.contains(&hop.link);
        };
        *self.gateways.entry(gateway).or_insert_with(|| {
            let is_dead = |way: &Hop| way.gateway.is_none() && self.indexes.contains(&way.link);
            route::matching(netlink, None, gateway).is_some_and(|way| way.hops.iter().all(is_dead))
        })
    }
}

impl Change {
    fn route(&self) -> &Route {
        let (Self::Create(route) | Self::Replace(route) | Self::Delete(route)) = self;
        route
    }
}

fn changes(installed: Vec<Route>, wanted: impl Iterator<Item = Route>) -> Vec<Change> {
    let key = |route: &Route| (route.prefix, route.table, route.metric);
    let mut installed = BTreeMap::from_iter(installed.into_iter().map(|r| (key(&r), r)));
    let mut changes = Vec::new();
    for route in wanted {
        let is_there = |hop: &Hop, old: &Route| {
            let is_same = |o: &Hop| o.gateway == hop.gateway && [0, o.link].contains(&hop.link);
            old.hops.iter().any(is_same)
        };
        match installed.remove(&key(&route)) {
            None => changes.push(Change::Create(route)),
            Some(old)
                if old.hops.len() == route.hops.len()
                    && route.hops.iter().all(|hop| is_there(hop, &old)) => {}
            Some(_) => changes.push(Change::Replace(route)),
        }
    }
    changes.extend(installed.into_values().map(Change::Delete));
    changes
}

fn apply(netlink: &mut Netlink, changes: &[Change]) -> io::Result<()> {
    let delete = |route: &Route| {
        Route {
            hops: Vec::new(),
            ..route.clone()
        }
        .delete()
    };
    let (mut refused, mut first) = (0, None);
    for batch in changes.chunks(PAGE) {
        let requests = Vec::from_iter(batch.iter().map(|change| match change {
            Change::Create(route) => route.create(),
            Change::Replace(route) => route.replace(),
            Change::Delete(route) => delete(route),
        }));
        for (change, outcome) in batch.iter().zip(netlink.call_all(&requests)) {
            let (Change::Create(route) | Change::Replace(route), Err(refusal)) = (change, outcome)
            else {
                continue;
            };
            if matches!(change, Change::Replace(_)) {
                // Nobody vouches for its old next hops any more.
                let _ = netlink.call(delete(route));
            }
            refused += 1;
            first.get_or_insert((route.prefix, refusal));
        }
    }
    first.map_or(Ok(()), |(prefix, refusal)| {
        Err(io::Error::other(format!(
            "the kernel refused {}, such as {prefix}: {refusal}; a next hop must be on a link of \
             this node, and no other route to the prefix may have the same metric",
            count(refused, "route")
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(prefix: &str, link: u32, gateways: &[u8]) -> Route {
        let hop = |&host| Hop {
            gateway: Some([192, 0, 2, host].into()),
            link,
        };
        Route::unicast(
            prefix.parse().unwrap(),
            254,
            9,
            gateways.iter().map(hop).collect(),
        )
    }

    #[test]
    fn only_routes_whose_next_hops_differ_are_touched() {
        let installed = [
            route("10.1.0.0/16", 2, &[2, 1]),
            route("10.2.0.0/16", 2, &[1, 2]),
            route("10.3.0.0/16", 2, &[1]),
        ];
        let wanted = [
            route("10.1.0.0/16", 0, &[1, 2]),
            route("10.2.0.0/16", 0, &[1]),
            route("10.4.0.0/16", 0, &[1]),
        ];
        assert_eq!(
            changes(installed.to_vec(), wanted.iter().cloned()),
            [
                Change::Replace(wanted[1].clone()),
                Change::Create(wanted[2].clone()),
                Change::Delete(installed[2].clone())
            ]
        );
    }
}

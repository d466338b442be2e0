//! Makes vipd hold the wanted routes, and keeps their lease alive.

use std::{collections::BTreeMap, convert::Infallible, net::IpAddr, time::Duration};

use ipnet::IpNet;
use tokio::{sync::watch, time};
use tonic::Status;
use vipd_proto::{Client, Keeper, is_refusal, v1};

use super::{
    Options, Source,
    decide::Routes,
    metrics::Metrics,
    options::{MAX_OWNER_CHARS, fits_an_owner},
};

/// Renewing is also how a restart of vipd is noticed, so it is done more often than a lease needs.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// vipd's config may have been reloaded since it refused a route.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Lease<'a> {
    options: &'a Options,
    metrics: &'a Metrics,
    owner: String,
    vipd: Option<(Client, Keeper)>,
    /// What an earlier run had left in vipd. It is kept alive until the first decision.
    inherited: Option<Vec<v1::RouteGroup>>,
    held: Option<Held>,
    /// What the log last said of each address: why vipd refuses it, or `None` if it has it.
    outcomes: BTreeMap<IpAddr, Option<String>>,
}

struct Held {
    /// What was wanted when the lease was taken.
    wanted: Option<Routes>,
    since: time::Instant,
}

impl<'a> Lease<'a> {
    pub(super) fn new(options: &'a Options, source: &Source, metrics: &'a Metrics) -> Self {
        let usual = match source {
            Source::Services { cluster, .. } => format!("vipd-openstack/{cluster}"),
            Source::Tag(tag) => format!("vipd-openstack/tag/{tag}"),
        };
        let usual = usual
            .chars()
            .map(|c| if fits_an_owner(c) { c } else { '-' });
        Self {
            options,
            metrics,
            owner: (options.route_owner.clone())
                .unwrap_or_else(|| usual.take(MAX_OWNER_CHARS).collect()),
            vipd: None,
            inherited: None,
            held: None,
            outcomes: BTreeMap::new(),
        }
    }

    pub(super) async fn keep(mut self, mut wanted: watch::Receiver<Option<Routes>>) -> Infallible {
        self.metrics.vipd.expect();
        let pause = LONGEST_PAUSE.min(self.options.route_lease / 4);
        loop {
            let routes = wanted.borrow_and_update().clone();
            let step = time::timeout(TIME_LIMIT, self.step(routes)).await;
            match step.unwrap_or_else(|_| Err(Status::unavailable("it does not answer"))) {
                Ok(()) => self.metrics.vipd.answered(),
                Err(status) => {
                    let socket = self.options.vipd_socket.display();
                    self.metrics
                        .vipd
                        .failed(&format!("{socket}: {}", status.message()));
                    (self.vipd, self.held) = (None, None);
                }
            }
            let _ = time::timeout(pause, wanted.changed()).await;
        }
    }

    async fn step(&mut self, wanted: Option<Routes>) -> Result<(), Status> {
        let mut client = self.connect().await?;
        let has_refusals = self.outcomes.values().any(Option::is_some);
        let is_current = |held: &&Held| {
            held.wanted == wanted && !(has_refusals && held.since.elapsed() > RETRY_REFUSED_AFTER)
        };
        if let (Some(_), Some((_, keeper))) =
            (self.held.as_ref().filter(is_current), &mut self.vipd)
        {
            match keeper.renew().await {
                // vipd had lost the routes, and no longer takes them all.
                Err(status) if is_refusal(&status) => {}
                renewed => return renewed,
            }
        }
        match &wanted {
            Some(routes) => self.replace(&mut client, routes).await?,
            None => self.prolong_inherited(&mut client).await?,
        }
        let since = time::Instant::now();
        self.held = Some(Held { wanted, since });
        Ok(())
    }

    async fn connect(&mut self) -> Result<Client, Status> {
        if let Some((client, _)) = &self.vipd {
            return Ok(client.clone());
        }
        let client = vipd_proto::connect(&self.options.vipd_socket)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        self.vipd = Some((client.clone(), Keeper::new(client.clone())));
        Ok(client)
    }

    /// So that a restart while OpenStack or Kubernetes is away loses no route.
    async fn prolong_inherited(&mut self, client: &mut Client) -> Result<(), Status> {
        if self.inherited.is_none() {
            let request = v1::ListRoutesRequest {
                owner: self.owner.clone(),
                ..Default::default()
            };
            let mut pages = client.list_routes(request).await?.into_inner();
            let mut groups = Vec::new();
            while let Some(page) = pages.message().await? {
                groups.extend(page.routes.into_iter().map(|route| v1::RouteGroup {
                    prefixes: vec![route.prefix],
                    attributes: route.attributes,
                }));
            }
            self.inherited = Some(groups);
        }
        let mut groups = self.inherited.clone().unwrap_or_default();
        let refused = self.find_refused(client, &groups).await?;
        groups.retain(|group| !refused.contains_key(&group.prefixes));
        self.metrics.count_routes(groups.len(), refused.len());
        if groups.is_empty() {
            return Ok(());
        }
        self.set(groups).await
    }

    async fn replace(&mut self, client: &mut Client, routes: &Routes) -> Result<(), Status> {
        let mut groups: Vec<_> = routes
            .iter()
            .map(|(&address, communities)| self.group(address, communities))
            .collect();
        let mut refused = BTreeMap::new();
        match self.set(groups.clone()).await {
            Err(status) if is_refusal(&status) => {
                refused = self.find_refused(client, &groups).await?;
                groups.retain(|group| !refused.contains_key(&group.prefixes));
                self.set(groups).await?
            }
            outcome => outcome?,
        }
        self.metrics
            .count_routes(routes.len() - refused.len(), refused.len());
        let outcomes = routes
            .keys()
            .map(|&address| (address, refused.remove(&prefixes(address))));
        self.report(outcomes.collect());
        Ok(())
    }

    /// vipd refuses a whole call for one bad route, so the calls are halved until each bad one is
    /// alone. These calls only add, which disturbs no route that is there.
    async fn find_refused(
        &self,
        client: &mut Client,
        groups: &[v1::RouteGroup],
    ) -> Result<BTreeMap<Vec<String>, String>, Status> {
        let (mut refused, mut untried) = (BTreeMap::new(), vec![groups]);
        while let Some(groups) = untried.pop().filter(|groups| !groups.is_empty()) {
            match (self.add(client, groups.to_vec()).await, groups) {
                (Ok(()), _) => {}
                (Err(status), _) if !is_refusal(&status) => return Err(status),
                (Err(status), [only]) => {
                    drop(refused.insert(only.prefixes.clone(), status.message().to_owned()))
                }
                (Err(_), _) => {
                    let (first, second) = groups.split_at(groups.len() / 2);
                    untried.extend([second, first]);
                }
            }
        }
        Ok(refused)
    }

    async fn add(&self, client: &mut Client, routes: Vec<v1::RouteGroup>) -> Result<(), Status> {
        let (owner, ttl) = (self.owner.clone(), self.options.route_lease.try_into().ok());
        client
            .announce(v1::AnnounceRequest { owner, routes, ttl })
            .await
            .map(drop)
    }

    async fn set(&mut self, routes: Vec<v1::RouteGroup>) -> Result<(), Status> {
        let (owner, ttl) = (self.owner.clone(), self.options.route_lease.try_into().ok());
        let Some((_, keeper)) = &mut self.vipd else {
            return Err(Status::unavailable("it is not connected"));
        };
        keeper
            .replace_routes(v1::ReplaceRoutesRequest { owner, routes, ttl })
            .await
    }

    fn group<'c>(
        &self,
        address: IpAddr,
        communities: impl IntoIterator<Item = &'c String>,
    ) -> v1::RouteGroup {
        let next_hops = self
            .options
            .next_hop
            .iter()
            .filter(|hop| hop.is_ipv4() == address.is_ipv4());
        v1::RouteGroup {
            prefixes: prefixes(address),
            attributes: Some(v1::Attributes {
                next_hops: next_hops.map(IpAddr::to_string).collect(),
                communities: communities.into_iter().cloned().collect(),
                ..Default::default()
            }),
        }
    }

    fn report(&mut self, outcomes: BTreeMap<IpAddr, Option<String>>) {
        for (address, outcome) in &outcomes {
            match outcome {
                _ if self.outcomes.remove(address).as_ref() == Some(outcome) => {}
                Some(why) => tracing::warn!("vipd refuses {address}: {why}"),
                None => tracing::info!("announced {address}"),
            }
        }
        let gone = std::mem::replace(&mut self.outcomes, outcomes);
        for (address, _) in gone.iter().filter(|(_, refusal)| refusal.is_none()) {
            tracing::info!("withdrew {address}");
        }
    }
}

fn prefixes(address: IpAddr) -> Vec<String> {
    vec![IpNet::from(address).to_string()]
}

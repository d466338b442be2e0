//! Reads, asks [`plan`](super::plan) and [`rules`], and writes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use ipnet::IpNet;
use kube::Api;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Error, Setup,
    ledger::{Claims, Ledger},
    nodes::{self, Node},
    owners::{ManagedPort, Owners, pairs_as_json},
    plan::{Owner, Place, Plan, Situation, State, Step, Write},
    report::Reporter,
    rules::{self, Change},
};
use crate::cloud::{
    Collection,
    neutron::{Port, Rule, SecurityGroup},
};

/// For one port in one pass.
const MAX_WRITES: usize = 5;
/// How old the knowledge of a port's owner may be at a write. A migration waits far longer than
/// this between its hold and its copy of the pairs.
const OWNERS_LIFETIME: Duration = Duration::from_secs(1);
/// Before a write that was refused is tried again, unless it changes or is a repair.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Controller<'a> {
    setup: &'a Setup,
    reporter: Reporter,
    /// With the time of reading. `None` if they cannot be read.
    owners: Option<(Owners, Instant)>,
    /// By port ID.
    refusals: HashMap<String, Refusal>,
    may_have_surplus_rules: bool,
}

struct Refusal {
    write: Write,
    error: String,
    at: Instant,
}

/// A port, and what it should let through.
struct Target {
    node: Node,
    port: Port,
    vips: BTreeSet<IpNet>,
}

impl<'a> Controller<'a> {
    pub(super) fn new(setup: &'a Setup) -> Self {
        let (client, metrics) = (setup.client.clone(), setup.metrics.clone());
        Self {
            setup,
            reporter: Reporter::new(client, metrics, setup.options.dry_run),
            owners: None,
            refusals: HashMap::new(),
            may_have_surplus_rules: true,
        }
    }

    /// Returns how many ports have something on record, or `None` if there was a problem.
    pub(super) async fn pass(&mut self, nodes: &[Node]) -> Option<usize> {
        let outcome = self.try_pass(nodes).await;
        if let Err(error) = &outcome {
            self.reporter.problem(None, &error.to_string()).await;
        }
        let is_clean = self.reporter.end_pass();
        outcome.ok().filter(|_| is_clean)
    }

    async fn try_pass(&mut self, nodes: &[Node]) -> Result<usize, Error> {
        let Setup {
            options, client, ..
        } = self.setup;
        let maps = Api::namespaced(client.clone(), &options.lease_namespace);
        let mut ledger = Ledger::read(maps, options.name.clone()).await?;
        if !options.dry_run && !options.remove_all {
            ledger.create_if_absent().await?;
        }
        self.refusals
            .retain(|_, it| it.at.elapsed() < REFUSAL_PAUSE);
        self.read_owners().await;
        for mut target in self.targets(nodes, &mut ledger).await? {
            let outcome = self.tend(&mut target, &mut ledger).await;
            let Target { node, port, .. } = &target;
            match outcome {
                Ok(Some(state)) => self.reporter.state(node, &port.id, state),
                Ok(None) => {}
                // Each further port would wait as long.
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    let problem = format!("port {}: {error}", port.id);
                    self.reporter.problem(Some(node), &problem).await;
                }
            }
            for problem in self.doubts(&target) {
                self.reporter.problem(Some(node), &problem).await;
            }
        }
        self.tend_rules(&ledger).await?;
        Ok(ledger.port_ids().count())
    }

    /// The Nodes' ports, and then those that are on record and no longer theirs.
    async fn targets(&mut self, nodes: &[Node], ledger: &mut Ledger) -> Result<Vec<Target>, Error> {
        let options = &self.setup.options;
        let candidates = nodes::candidates(&self.setup.cloud, nodes).await?;
        let vips = BTreeSet::from_iter(options.vips.iter().copied());
        let (mut selected, mut portless) = (BTreeMap::new(), Vec::new());
        for node in nodes {
            match node.ports(&candidates, &options.networks) {
                Ok(ports) => selected.extend(ports.into_iter().map(|it| (&it.id, (node, it)))),
                Err(problem) => {
                    self.reporter.problem(Some(node), &problem).await;
                    portless.push(&node.name);
                }
            }
        }
        let mut targets = Vec::from_iter(selected.values().map(|&(node, port)| Target {
            node: node.clone(),
            port: port.clone(),
            vips: vips.clone(),
        }));
        // A mistyped selector, or another project's credentials, must not take every VIP away.
        if targets.is_empty() && !options.remove_all {
            let problem = "no Node with a port is selected, so no port is changed";
            self.reporter.problem(None, problem).await;
            return Ok(targets);
        }
        let recorded = ledger.port_ids().filter(|id| !selected.contains_key(id));
        for id in Vec::from_iter(recorded.cloned()) {
            let node = ledger.entry(&id).unwrap_or_default().node;
            match self.ports().get(&id).await? {
                None if options.dry_run => {}
                None => ledger.set(&id, &node, Claims::new()).await?,
                // Its Node is still selected, and may only have lost its addresses for a moment.
                Some(_) if portless.contains(&&node) => {}
                Some(port) => targets.push(Target {
                    node: Node::former(node),
                    port,
                    vips: BTreeSet::new(),
                }),
            }
        }
        Ok(targets)
    }

    /// `None` if the port is gone, or a dry run has stopped short of a write.
    async fn tend(
        &mut self,
        target: &mut Target,
        ledger: &mut Ledger,
    ) -> Result<Option<State>, Error> {
        let (id, name) = (&target.port.id.clone(), &target.node.name.clone());
        if self.setup.options.dry_run {
            return match self.plan(target, ledger)?.step {
                Step::Rest(state) => Ok(Some(state)),
                Step::Write(write) => {
                    self.report(target, &write).await;
                    Ok(None)
                }
            };
        }
        let Plan { claims, step } = self.plan(target, ledger)?;
        match (step, self.refusals.get(id)) {
            (Step::Rest(state), _) if claims == ledger.entry(id)?.vips => {
                ledger.set(id, name, claims).await?;
                return Ok(Some(state));
            }
            (Step::Write(write), Some(refusal)) if write == refusal.write && !write.is_repair => {
                return Err(Error::Other(refusal.error.clone()));
            }
            _ => {}
        }
        for _ in 0..MAX_WRITES {
            if (self.owners.as_ref()).is_some_and(|(_, at)| at.elapsed() > OWNERS_LIFETIME) {
                self.read_owners().await;
            }
            let Some(port) = self.ports().get(id).await? else {
                return Ok(None);
            };
            target.port = port;
            let Plan { claims, step } = self.plan(target, ledger)?;
            let write = match step {
                Step::Rest(state) => {
                    return ledger.set(id, name, claims).await.map(|()| Some(state));
                }
                Step::Write(write) => write,
            };
            ledger.set(id, name, write.claims.clone()).await?;
            let error = match self.write(&target.port, &write).await {
                Ok(()) => {
                    self.report(target, &write).await;
                    match write.place {
                        Place::Spec => return Ok(Some(State::Waiting)),
                        Place::Neutron => continue,
                    }
                }
                // It may have taken effect, so the claim stays.
                Err(error) if !error.is_refusal() => return Err(error),
                Err(error) => error,
            };
            // It has not, so a pair that appears now is someone else's.
            ledger.set(id, name, claims).await?;
            if !error.is_conflict() {
                let (error, at) = (
                    format!("cannot {}: {error}", write.summary()),
                    Instant::now(),
                );
                self.refusals.insert(
                    id.clone(),
                    Refusal {
                        write,
                        error: error.clone(),
                        at,
                    },
                );
                return Err(Error::Other(error));
            }
            self.read_owners().await;
        }
        Err(Error::Other("someone else keeps changing it".to_owned()))
    }

    fn plan(&self, target: &Target, ledger: &Ledger) -> Result<Plan, Error> {
        let id = &target.port.id;
        let situation = Situation {
            wanted: &target.vips,
            recorded: &ledger.entry(id)?.vips,
            port: &target.port,
            owner: (self.owners.as_ref()).map_or(Owner::Unsettled, |(owners, _)| owners.of(id)),
        };
        Ok(situation.plan())
    }

    async fn write(&self, port: &Port, write: &Write) -> Result<(), Error> {
        if let (Place::Spec, [managed]) = (write.place, self.managing(port)) {
            return self.setup.management.set_pairs(managed, &write.pairs).await;
        }
        let pairs = pairs_as_json(&write.pairs, ["ip_address", "mac_address"]);
        let (ports, fields) = (self.ports(), json!({ "allowed_address_pairs": pairs }));
        (ports.update_revision(&port.id, port.revision_number, fields)).await?;
        Ok(())
    }

    async fn report(&self, target: &Target, write: &Write) {
        let place = match (write.place, self.managing(&target.port)) {
            (Place::Spec, [managed]) => format!("in {}", managed.label()),
            _ => format!("on port {}", target.port.id),
        };
        let change = format!("{} {place}", write.summary());
        (self
            .reporter
            .change(Some(&target.node), &change, write.is_repair))
        .await;
    }

    /// What only a person can put right.
    fn doubts(&self, Target { port, vips, .. }: &Target) -> Vec<String> {
        let mut doubts = Vec::new();
        if let [first, second, ..] = self.managing(port) {
            let (first, second) = (first.label(), second.label());
            doubts.push(format!(
                "port {} is managed by both {first} and {second}",
                port.id
            ));
        }
        if let Some(group) = &self.setup.options.openings.security_group
            && !vips.is_empty()
            && port.port_security_enabled != Some(false)
            && !port.security_groups.contains(group)
        {
            doubts.push(format!("port {} lacks the security group {group}", port.id));
        }
        doubts
    }

    async fn tend_rules(&mut self, ledger: &Ledger) -> Result<(), Error> {
        let Setup { options, cloud, .. } = self.setup;
        let (rules, group) = (cloud.all::<Rule>(), &options.openings.security_group);
        let description = rules::description(ledger.uid().unwrap_or_default());
        let (mut present, mut own) = (Vec::new(), Vec::new());
        if let Some(id) = group {
            let found = cloud.all::<SecurityGroup>().get(id).await?;
            let absent = || Error::Other(format!("there is no security group {id}"));
            present = found.ok_or_else(absent)?.security_group_rules;
        }
        if self.may_have_surplus_rules {
            own = (cloud
                .all::<Rule>()
                .list_own(&[("description", &description)]))
            .await?;
            // Neutron can be set to ignore a filter that it does not know.
            own.retain(|rule| rule.description == description);
        }
        let changes = rules::plan(&options.openings, &present, &own);
        for change in &changes {
            match change {
                _ if options.dry_run => {}
                Change::Open(opening) => drop(rules.create(opening.fields(&description)).await?),
                Change::Close(id) => rules.delete(id, &[]).await?,
            }
            self.reporter.change(None, &change.to_string(), false).await;
        }
        // Only other flags, and so another process, can make a rule surplus.
        self.may_have_surplus_rules = false;
        Ok(())
    }

    async fn read_owners(&mut self) {
        let start = Instant::now();
        let error = match self.setup.management.owners().await {
            Ok(owners) => return self.owners = Some((owners, start)),
            Err(error) => error,
        };
        self.owners = None;
        let problem = format!("cannot tell who owns the ports, so only repairs are made: {error}");
        self.reporter.problem(None, &problem).await;
    }

    fn managing(&self, port: &Port) -> &[ManagedPort] {
        (self.owners.as_ref()).map_or(&[], |(owners, _)| owners.managing(&port.id))
    }

    fn ports(&self) -> Collection<'a, Port> {
        self.setup.cloud.all()
    }
}

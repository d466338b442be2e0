//! The agent's set in the local vipd: sending it, renewing its lease, and finding what vipd refuses.
//!
//! The planner can always say the whole set again, so no copy of it is kept here.

use std::{
    mem,
    path::Path,
    time::{Duration, Instant},
};

use tonic::{Code, Status};
use vipd_proto::{Client, Connector, is_refusal, v1};

use super::plan::{Daemon, ForeignPeer, Planner};

pub(super) const OWNER: &str = "vipd-kube";
const CALL_TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    client: Client,
    ttl: Duration,
    /// The lease of a set that is known to be as the planner last gave it.
    lease: Option<u64>,
}

/// What vipd says of itself.
pub(super) struct Description {
    pub status: v1::GetStatusResponse,
    pub peers: Vec<v1::Peer>,
}

impl Link {
    pub(super) fn new(socket: &Path, ttl: Duration) -> Self {
        Self {
            client: Connector::unix(socket)
                .deadline(CALL_TIME_LIMIT)
                .connect_lazily(),
            ttl,
            lease: None,
        }
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.lease.is_some()
    }

    /// Has the next [`send`](Self::send) give the whole set.
    pub(super) fn distrust(&mut self) {
        self.lease = None;
    }

    pub(super) async fn describe(&mut self) -> Result<Description, Status> {
        let status = self.client.get_status(v1::GetStatusRequest {}).await?;
        let peers = self.client.list_peers(v1::ListPeersRequest {}).await?;
        Ok(Description {
            status: status.into_inner(),
            peers: peers.into_inner().peers,
        })
    }

    /// Keeps whatever set vipd has, be it an earlier agent's.
    pub(super) async fn renew(&mut self) -> Result<(), Status> {
        let known = self.lease.take();
        let lease = match known {
            Some(lease) => lease,
            None => match self.describe().await?.lease() {
                Some(lease) => lease,
                None => return Ok(()),
            },
        };
        match self
            .client
            .renew_lease(v1::RenewLeaseRequest { lease })
            .await
        {
            Ok(_) => self.lease = known,
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
        Ok(())
    }

    /// Tells vipd what has changed. After a failure, the next call tells it everything.
    pub(super) async fn send(&mut self, planner: &mut Planner) -> Result<(), Status> {
        planner.decide(Instant::now());
        if let Some(lease) = self.lease.take().filter(|_| !planner.needs_whole()) {
            let outcome = match planner.take_part() {
                Some(part) => self.amend(lease, part, planner).await,
                None => Ok(()),
            };
            if !outcome
                .as_ref()
                .is_err_and(|it| it.code() == Code::NotFound)
            {
                return outcome.map(|()| self.lease = Some(lease));
            }
        }
        let description = self.describe().await?;
        planner.set_daemon(description.daemon());
        let lease = match self.apply(planner).await {
            Err(status) if is_refusal(&status) => self.apply_what_fits(&description, planner).await,
            outcome => outcome,
        };
        self.lease = Some(lease?);
        Ok(())
    }

    async fn apply(&mut self, planner: &mut Planner) -> Result<u64, Status> {
        planner.decide(Instant::now());
        self.apply_set(planner.take_whole()).await
    }

    async fn apply_set(&mut self, set: v1::ApplyRequest) -> Result<u64, Status> {
        let set = v1::ApplyRequest {
            owner: OWNER.to_owned(),
            ttl: self.ttl.try_into().ok(),
            ..set
        };
        Ok(self.client.apply(set).await?.into_inner().lease)
    }

    /// vipd refuses a call as a whole, so the parts are added to what it has until the culprits are
    /// known. Applying less to find them would withdraw routes that are in order.
    async fn apply_what_fits(
        &mut self,
        found: &Description,
        planner: &mut Planner,
    ) -> Result<u64, Status> {
        let lease = match found.lease() {
            Some(lease) => lease,
            None => self.apply_set(v1::ApplyRequest::default()).await?,
        };
        let peers = planner.take_whole().peers;
        let is_unwanted =
            |it: &&v1::Peer| it.owner == OWNER && peers.iter().all(|peer| peer.name != it.name);
        let removal = v1::AmendRequest {
            remove_peers: found
                .peers
                .iter()
                .filter(is_unwanted)
                .map(|it| it.name.clone())
                .collect(),
            ..Default::default()
        };
        self.try_amend(lease, removal).await?;
        for peer in peers {
            let name = peer.name.clone();
            let part = v1::AmendRequest {
                peers: vec![peer],
                ..Default::default()
            };
            if let Some(why) = self.try_amend(lease, part).await? {
                planner.refuse_peer(name, why);
            }
        }
        planner.decide(Instant::now());
        let part = v1::AmendRequest {
            vips: planner.take_whole().vips,
            ..Default::default()
        };
        self.amend(lease, part, planner).await?;
        match self.apply(planner).await {
            Err(status) if is_refusal(&status) => {
                planner.refuse_handoff(status.message().to_owned());
                self.apply(planner).await
            }
            outcome => outcome,
        }
    }

    /// Halves a part that is refused, until each VIP that is to blame stands alone.
    async fn amend(
        &mut self,
        lease: u64,
        part: v1::AmendRequest,
        planner: &mut Planner,
    ) -> Result<(), Status> {
        let mut parts = vec![part];
        while let Some(mut part) = parts.pop() {
            let Some(why) = self.try_amend(lease, part.clone()).await? else {
                continue;
            };
            let mut vips = mem::take(&mut part.vips);
            match &vips[..] {
                [] => return Err(Status::failed_precondition(why)),
                [vip] => {
                    // An earlier version of it must not stay announced.
                    part.remove_vips.push(vip.name.clone());
                    planner.refuse_vip(vip.name.clone(), why);
                }
                _ => {
                    let halves = [vips.split_off(vips.len() / 2), vips];
                    parts.extend(halves.map(|vips| v1::AmendRequest {
                        vips,
                        ..Default::default()
                    }));
                }
            }
            parts.push(part);
        }
        Ok(())
    }

    /// Returns why vipd refused it, if it did.
    async fn try_amend(
        &mut self,
        lease: u64,
        part: v1::AmendRequest,
    ) -> Result<Option<String>, Status> {
        let part = v1::AmendRequest {
            owner: OWNER.to_owned(),
            lease,
            ..part
        };
        match self.client.amend(part).await {
            Err(status) if is_refusal(&status) => Ok(Some(status.message().to_owned())),
            outcome => outcome.map(|_| None),
        }
    }
}

impl Description {
    pub(super) fn daemon(&self) -> Daemon {
        let foreign = self.peers.iter().filter(|peer| peer.owner != OWNER);
        Daemon {
            manages_host: self.status.manages_host,
            has_own_handoff: self.status.handoff_in_config,
            peers: Vec::from_iter(foreign.map(|peer| ForeignPeer {
                name: peer.name.clone(),
                address: peer.address.clone(),
                port: peer.port,
            })),
        }
    }

    fn lease(&self) -> Option<u64> {
        self.status.set_leases.get(OWNER).copied()
    }
}

//! Keeping a lease alive.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep_until};
use tonic::{Code, Status};

use crate::{Client, v1};

/// A renewal is also how a crash of the daemon is noticed, so it is due at least this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Keeps one owner's set, or its routes, in a daemon: it renews their lease, and sends them again
/// when the daemon has lost them.
///
/// It works only while [`keep`](Self::keep) is being called, so what a program owns goes when that
/// program hangs or ends. Give the client a [deadline](crate::Connector::deadline), or a daemon
/// that hangs holds the keeper up. The crate's example `leased_vip` shows its use.
pub struct Keeper {
    client: Client,
    /// What the daemon last accepted, and its lease.
    confirmed: Option<(Whole, u64)>,
    /// A change that has had no answer yet.
    pending: Option<Change>,
    last_try: Instant,
}

#[derive(Clone)]
enum Whole {
    Set(v1::ApplyRequest),
    Routes(v1::ReplaceRoutesRequest),
}

#[derive(Clone)]
enum Change {
    Whole(Whole),
    Part(v1::AmendRequest),
}

impl Keeper {
    /// A keeper that has nothing to keep yet.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            confirmed: None,
            pending: None,
            last_try: Instant::now(),
        }
    }

    /// Applies the set, and keeps it from now on in place of what was kept before. An empty one
    /// takes the owner's VIPs and peers away at once.
    ///
    /// # Errors
    ///
    /// `INVALID_ARGUMENT` if it has no `ttl`. After a refusal the keeper goes on with what it had.
    /// If the daemon could not be reached, the keeper goes on trying with this set.
    pub async fn apply(&mut self, set: v1::ApplyRequest) -> Result<v1::ApplyResponse, Status> {
        self.send_whole(Whole::Set(set)).await
    }

    /// Like [`apply`](Self::apply), for bare routes.
    ///
    /// # Errors
    ///
    /// As for `apply`.
    pub async fn replace_routes(&mut self, routes: v1::ReplaceRoutesRequest) -> Result<(), Status> {
        self.send_whole(Whole::Routes(routes)).await.map(drop)
    }

    /// Changes a part of the set that is kept. The keeper fills in `owner` and `lease`. It tells
    /// peers apart by their `name`, so give one to each peer that is to be changed this way.
    ///
    /// # Errors
    ///
    /// As for `apply`, and `FAILED_PRECONDITION` if no set is kept.
    pub async fn amend(&mut self, mut part: v1::AmendRequest) -> Result<(), Status> {
        if self.pending.is_none()
            && let Some((Whole::Set(set), lease)) = &self.confirmed
        {
            (part.owner, part.lease) = (set.owner.clone(), *lease);
            return self.send_part(part).await;
        }
        let Some(Whole::Set(mut set)) = self.desired() else {
            return Err(Status::failed_precondition(
                "apply a set before amending it",
            ));
        };
        merge(&mut set, &part);
        self.apply(set).await.map(drop)
    }

    /// Waits until a renewal is due, and then [renews](Self::renew). Call it in a loop. It is safe
    /// to cancel, as in `tokio::select!`.
    ///
    /// # Errors
    ///
    /// As for `renew`. Call it again all the same.
    pub async fn keep(&mut self) -> Result<(), Status> {
        let ttl = self.confirmed.as_ref().and_then(|(whole, _)| whole.ttl());
        sleep_until(self.last_try + ttl.map_or(LONGEST_PAUSE, |ttl| LONGEST_PAUSE.min(ttl / 4)))
            .await;
        self.renew().await
    }

    /// Renews the lease now, or sends everything again if the daemon no longer has it.
    ///
    /// # Errors
    ///
    /// If the daemon cannot be reached, or refuses what it is sent again.
    pub async fn renew(&mut self) -> Result<(), Status> {
        self.last_try = Instant::now();
        if let (Some(&(_, lease)), None) = (self.confirmed.as_ref(), &self.pending) {
            match self
                .client
                .renew_lease(v1::RenewLeaseRequest { lease })
                .await
            {
                Err(status) if status.code() == Code::NotFound => {}
                renewed => return renewed.map(drop),
            }
        }
        self.send_everything().await
    }

    /// What was confirmed, with the pending change made.
    fn desired(&self) -> Option<Whole> {
        let confirmed = || Some(self.confirmed.as_ref()?.0.clone());
        match &self.pending {
            Some(Change::Whole(whole)) => Some(whole.clone()),
            Some(Change::Part(part)) => confirmed().map(|mut whole| {
                whole.amend(part);
                whole
            }),
            None => confirmed(),
        }
    }

    async fn send_everything(&mut self) -> Result<(), Status> {
        match self.desired() {
            Some(whole) => self.send_whole(whole).await.map(drop),
            None => Ok(()),
        }
    }

    async fn send_whole(&mut self, whole: Whole) -> Result<v1::ApplyResponse, Status> {
        if whole.ttl().is_none() {
            return Err(Status::invalid_argument("what a keeper keeps needs a ttl"));
        }
        (self.pending, self.last_try) = (Some(Change::Whole(whole.clone())), Instant::now());
        let answer = match whole.clone() {
            Whole::Set(set) => self
                .client
                .apply(set)
                .await
                .map(tonic::Response::into_inner),
            Whole::Routes(routes) => {
                self.client
                    .replace_routes(routes)
                    .await
                    .map(|answer| v1::ApplyResponse {
                        lease: answer.into_inner().lease,
                        ..Default::default()
                    })
            }
        };
        let answer = answer.map_err(|status| self.give_up_if_refused(status))?;
        (self.confirmed, self.pending) = (Some((whole, answer.lease)), None);
        Ok(answer)
    }

    async fn send_part(&mut self, part: v1::AmendRequest) -> Result<(), Status> {
        (self.pending, self.last_try) = (Some(Change::Part(part.clone())), Instant::now());
        match self.client.amend(part.clone()).await {
            Err(status) if status.code() == Code::NotFound => return self.send_everything().await,
            Err(status) => return Err(self.give_up_if_refused(status)),
            Ok(_) => self.pending = None,
        }
        if let Some((whole, _)) = &mut self.confirmed {
            whole.amend(&part);
        }
        Ok(())
    }

    /// A change that was refused is dropped. One that got no answer stays pending.
    fn give_up_if_refused(&mut self, status: Status) -> Status {
        if crate::is_refusal(&status) {
            self.pending = None;
        }
        status
    }
}

impl Whole {
    fn ttl(&self) -> Option<Duration> {
        let (Self::Set(v1::ApplyRequest { ttl, .. })
        | Self::Routes(v1::ReplaceRoutesRequest { ttl, .. })) = self;
        (*ttl)?.try_into().ok()
    }

    fn amend(&mut self, part: &v1::AmendRequest) {
        if let Self::Set(set) = self {
            merge(set, part);
        }
    }
}

fn merge(set: &mut v1::ApplyRequest, part: &v1::AmendRequest) {
    fn replace<T: Clone>(
        items: &mut Vec<T>,
        given: &[T],
        removed: &[String],
        name: fn(&T) -> &String,
    ) {
        let replaced = BTreeSet::from_iter(given.iter().map(name).chain(removed));
        items.retain(|item| name(item).is_empty() || !replaced.contains(name(item)));
        items.extend_from_slice(given);
    }
    replace(&mut set.vips, &part.vips, &part.remove_vips, |vip| {
        &vip.name
    });
    replace(&mut set.peers, &part.peers, &part.remove_peers, |peer| {
        &peer.name
    });
    replace(&mut set.notes, &part.notes, &[], |note| &note.subject);
    set.notes.retain(|note| !note.text.is_empty());
}

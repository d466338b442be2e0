//! Watches that outlast the apiserver's absence, and never pass off part of a list as the whole.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    future::ready,
    hash::{BuildHasher, RandomState},
    mem,
    time::{Duration, Instant},
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;
use tracing::warn;
use vipd_controller::text::{printable, with_cause};

use crate::api::{Group, Object, Objects, Spec};

/// The kinds that have to be listed before anything is decided. L2Advertisement is not among
/// them, because it is only reported on and its definition may be absent.
const NEEDED_KINDS: usize = 5;
/// So many changes that arrive together cost one copy of the objects.
const BATCH: usize = 256;
/// A watch is renewed this often, in case a proxy keeps it open after the apiserver has gone.
const WATCH_SECONDS: u32 = 60;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Jitter can double it. Pods move as soon as the apiserver is back, so the routes cannot wait for
/// the minute that kube's own backoff grows to.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A watch that resumes gives no sign of it, so a failure after this long counts as a new one.
const RECOVERY_TIME: Duration = Duration::from_secs(120);

/// A watch's events. Failures are logged, once for each cause, and retried. It never ends.
pub fn events<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    events_and_outages(api, config).filter_map(|event| ready(event.ok()))
}

/// Like [`events`], but before each retry it also gives how long the watch has been failing.
pub fn events_and_outages<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Result<Event<K>, Duration>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (path, mut last_failure) = (api.resource_url().to_owned(), None::<Failure>);
    watcher(api, config.timeout(WATCH_SECONDS)).then(move |event| {
        let (mut pause, mut outage) = (Duration::ZERO, Duration::ZERO);
        match &event {
            // A list that fails again has begun with these.
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => last_failure = None,
            Err(error) => {
                let cause = printable(&with_cause(error));
                let failure = Failure::after(last_failure.take(), Instant::now(), cause);
                if failure.is_news {
                    let cause = &failure.cause;
                    warn!("cannot watch {path}, so what is known stays in force: {cause}");
                }
                let jitter = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
                pause = failure.pause.mul_f64(1.0 + jitter);
                outage = failure.at - failure.since;
                last_failure = Some(failure);
            }
        }
        async move {
            if event.is_err() {
                sleep(pause).await;
            }
            event.map_err(|_| outage)
        }
    })
}

struct Failure {
    at: Instant,
    /// When the first of this run of failures was.
    since: Instant,
    cause: String,
    is_news: bool,
    /// Before the next attempt.
    pause: Duration,
}

impl Failure {
    fn after(last: Option<Self>, at: Instant, cause: String) -> Self {
        let last = last.filter(|last| at < last.at + RECOVERY_TIME);
        Self {
            is_news: last.as_ref().is_none_or(|last| last.cause != cause),
            since: last.as_ref().map_or(at, |last| last.since),
            pause: last.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.pause * 2)),
            at,
            cause,
        }
    }
}

/// The objects of a namespace: once every kind has been listed, and after every change, be it only
/// to a status. It never ends.
pub fn objects(client: &Client, group: Group, namespace: &str) -> BoxStream<'static, Objects> {
    let source = (client, group, namespace);
    let edits = stream::select_all([
        edits(source, true, |all| &mut all.pools),
        edits(source, true, |all| &mut all.peers),
        edits(source, true, |all| &mut all.advertisements),
        edits(source, true, |all| &mut all.bfd_profiles),
        edits(source, true, |all| &mut all.communities),
        edits(source, false, |all| &mut all.l2_advertisements),
    ]);
    let mut known = Known::default();
    let apply = move |edits: Vec<Edit>| {
        edits.into_iter().for_each(|edit| edit(&mut known));
        ready((known.listed_kinds == NEEDED_KINDS).then(|| known.objects.clone()))
    };
    edits.ready_chunks(BATCH).filter_map(apply).boxed()
}

#[derive(Default)]
struct Known {
    objects: Objects,
    listed_kinds: usize,
}

type Edit = Box<dyn FnOnce(&mut Known) + Send>;

/// The changes to one kind. A list is one change.
fn edits<S: Spec>(
    (client, group, namespace): (&Client, Group, &str),
    is_needed: bool,
    kind: fn(&mut Objects) -> &mut BTreeMap<String, Object<S>>,
) -> BoxStream<'static, Edit> {
    let api = Api::<Object<S>>::namespaced_with(client.clone(), namespace, &group);
    let (mut partial, mut is_awaited) = (BTreeMap::new(), is_needed);
    let edit = move |event: Event<Object<S>>| -> Option<Edit> {
        match event {
            Event::Init => partial.clear(),
            Event::InitApply(object) => drop(partial.insert(object.name_any(), object)),
            Event::InitDone => {
                let (list, was_awaited) = (mem::take(&mut partial), mem::take(&mut is_awaited));
                return Some(Box::new(move |known| {
                    *kind(&mut known.objects) = list;
                    known.listed_kinds += usize::from(was_awaited);
                }));
            }
            Event::Apply(object) => {
                return Some(Box::new(move |known| {
                    kind(&mut known.objects).insert(object.name_any(), object);
                }));
            }
            Event::Delete(object) => {
                return Some(Box::new(move |known| {
                    kind(&mut known.objects).remove(&object.name_any());
                }));
            }
        }
        None
    };
    let events = events(api, watcher::Config::default());
    events.map(edit).filter_map(ready).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outage_is_logged_once_and_its_end_is_noticed_in_seconds() {
        let (start, refused) = (Instant::now(), || "refused".to_owned());
        let mut failure = Failure::after(None, start, refused());
        while failure.at < start + Duration::from_secs(600) {
            let now = failure.at + failure.pause;
            failure = Failure::after(Some(failure), now, refused());
            assert!(!failure.is_news);
        }
        assert_eq!(
            (failure.since, failure.pause),
            (start, Duration::from_secs(4))
        );
        let next = Failure::after(Some(failure), start + Duration::from_secs(900), refused());
        assert_eq!((next.is_news, next.pause), (true, FIRST_PAUSE));
    }
}

//! The agent's watches, as one stream of small changes.

use std::{collections::HashSet, fmt::Debug, mem, time::Duration};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::facts::{self, Key, Node, SERVICE_LABEL, Service, Slice};
use crate::{api::Password, command::Shared, model::Config, watch};

/// How many kinds of objects there are. Each ends its first list with [`Input::Listed`].
pub(super) const KINDS: usize = 5;
/// A page of whole objects is what the agent's memory peaks at.
const PAGE_SIZE: u32 = 100;

pub(super) enum Input {
    Config(Config),
    Service(Key, Option<Service>),
    Slice(Key, Option<Slice>),
    Node(Key, Option<Node>),
    Password(Key, Option<Password>),
    Listed,
    /// A watch has been failing for this long, and is about to be tried again.
    Outage(Duration),
}

/// It never ends.
pub(super) fn watch(client: &Client, shared: &Shared, node: &str) -> BoxStream<'static, Input> {
    let mut is_first = true;
    let config =
        watch::objects(client, shared.api_group, &shared.namespace).flat_map(move |objects| {
            let listed = mem::take(&mut is_first).then_some(Input::Listed);
            stream::iter(
                [Input::Config(Config::validate(&objects).0)]
                    .into_iter()
                    .chain(listed),
            )
        });
    let all = || watcher::Config::default().page_size(PAGE_SIZE);
    let (class, node) = (shared.load_balancer_class.clone(), node.to_owned());
    let services = changes(
        watch::events_and_outages(Api::all(client.clone()), all()),
        move |it| (qualified(it), Service::read(it, class.as_deref())),
        Input::Service,
    );
    let of_services = all().labels(&format!("{SERVICE_LABEL},!service.kubernetes.io/headless"));
    let slices = changes(
        watch::events_and_outages(Api::all(client.clone()), of_services),
        move |it| (qualified(it), Slice::read(it, &node)),
        Input::Slice,
    );
    let nodes = changes(
        watch::events_and_outages(Api::all(client.clone()), all()),
        |it| (name(it), Some(Node::read(it))),
        Input::Node,
    );
    // Helm keeps each release in a Secret of up to a megabyte.
    let small = all().fields("type!=helm.sh/release.v1");
    let passwords = changes(
        watch::events_and_outages(Api::namespaced(client.clone(), &shared.namespace), small),
        |it| (name(it), facts::password(it)),
        Input::Password,
    );
    let kinds: [_; KINDS] = [config.boxed(), services, slices, nodes, passwords];
    stream::select_all(kinds).boxed()
}

/// A new list changes objects one by one, and removes those that it lacked only at its end. So an
/// object that has replaced another is there before the other goes.
fn changes<K, T>(
    events: impl Stream<Item = Result<Event<K>, Duration>> + Send + 'static,
    read: impl Fn(&K) -> (Key, Option<T>) + Send + 'static,
    input: fn(Key, Option<T>) -> Input,
) -> BoxStream<'static, Input>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: 'static,
{
    let (mut known, mut unlisted, mut is_first) = (HashSet::<Key>::new(), HashSet::new(), true);
    let mut convert = move |event: Event<K>| match event {
        Event::Init => {
            unlisted.clone_from(&known);
            Vec::new()
        }
        Event::InitDone => {
            let gone = mem::take(&mut unlisted).into_iter();
            let gone = gone
                .filter_map(|key| known.take(&key))
                .map(|key| input(key, None));
            Vec::from_iter(gone.chain(mem::take(&mut is_first).then_some(Input::Listed)))
        }
        Event::InitApply(ref object) | Event::Apply(ref object) | Event::Delete(ref object) => {
            let (key, value) = read(object);
            unlisted.remove(&key);
            // Everybody shares the first copy of a key.
            let old_key = known.take(&key);
            match value.filter(|_| !matches!(event, Event::Delete(_))) {
                Some(value) => {
                    let key = old_key.unwrap_or(key);
                    known.insert(key.clone());
                    vec![input(key, Some(value))]
                }
                None => Vec::from_iter(old_key.map(|key| input(key, None))),
            }
        }
    };
    let convert = move |event: Result<_, _>| {
        event.map_or_else(|time| vec![Input::Outage(time)], &mut convert)
    };
    events.map(convert).flat_map(stream::iter).boxed()
}

fn qualified(object: &impl Resource) -> Key {
    format!(
        "{}/{}",
        object.namespace().unwrap_or_default(),
        object.name_any()
    )
    .into()
}

fn name(object: &impl Resource) -> Key {
    object.name_any().into()
}

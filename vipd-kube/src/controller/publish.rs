//! The calls that write to Kubernetes.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{ObjectReference, Service},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::{info, warn};
use vipd_controller::{
    events,
    text::{printable, with_cause},
};

use crate::{
    allocator::{ALLOCATED, Condition, HANDOFF, POOL_ANNOTATION, Write},
    command::PROGRAM,
};

const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{}", printable(&with_cause(.0)))]
    Api(Box<kube::Error>),
    #[error("no answer in time")]
    Timeout,
    #[error("the apiserver took the write but changed nothing, so a webhook may have undone it")]
    Undone,
}

/// Makes a call. `None` says that its object has changed or gone, which a watch is about to show.
pub(super) async fn call<T>(
    call: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, Error> {
    match timeout(TIME_LIMIT, call)
        .await
        .map_err(|_| Error::Timeout)?
    {
        Ok(answer) => Ok(Some(answer)),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(error) => Err(Error::Api(error.into())),
    }
}

pub(super) fn options() -> PatchParams {
    PatchParams {
        field_manager: Some(PROGRAM.to_owned()),
        ..PatchParams::default()
    }
}

/// Writes a Service's status, and an Event if there is something new to warn of, or a warning to end.
pub(super) async fn service(client: &Client, write: &Write) -> Result<(), Error> {
    let Write {
        key, before, after, ..
    } = write;
    let api = Api::<Service>::namespaced(client.clone(), &key.namespace);
    let patch = Patch::Strategic(status_patch(write));
    let Some(service) = call(api.patch_status(&key.name, &options(), &patch)).await? else {
        return Ok(());
    };
    if service.metadata.resource_version.as_ref() == Some(&write.version) {
        return Err(Error::Undone);
    }
    let Some(condition) = after
        .allocated
        .as_ref()
        .filter(|_| after.allocated != before.allocated)
    else {
        return Ok(());
    };
    let about = kube::Resource::object_ref(&service, &());
    for lost in before
        .addresses
        .iter()
        .filter(|it| !after.addresses.contains(it))
    {
        let note = format!("It has given up {lost}. {}", condition.message);
        self::warn(client, &about, "AddressReleased", &note).await;
    }
    if condition.reason != Condition::ASSIGNED {
        self::warn(client, &about, &condition.reason, &condition.message).await;
        return Ok(());
    }
    info!("{key}: {}", printable(&condition.message));
    if (before.allocated.as_ref()).is_some_and(|it| it.reason != Condition::ASSIGNED) {
        let (reason, note) = (&condition.reason, &condition.message);
        record(client, &about, EventType::Normal, reason, note).await;
    }
    Ok(())
}

/// Logs a warning about an object and records it as an Event. Returns whether that succeeded.
pub(super) async fn warn(
    client: &Client,
    about: &ObjectReference,
    reason: &str,
    note: &str,
) -> bool {
    let [kind, namespace, name] =
        [&about.kind, &about.namespace, &about.name].map(|it| it.as_deref().unwrap_or_default());
    warn!("{kind} {namespace}/{name}: {}", printable(note));
    record(client, about, EventType::Warning, reason, note).await
}

async fn record(
    client: &Client,
    about: &ObjectReference,
    kind: EventType,
    reason: &str,
    note: &str,
) -> bool {
    call(events::publish(client, PROGRAM, about, kind, reason, note))
        .await
        .inspect_err(|error| warn!("cannot record an Event: {error}"))
        .is_ok()
}

/// A strategic merge patch, which leaves other programs' conditions alone.
fn status_patch(write: &Write) -> Value {
    let Write { before, after, .. } = write;
    let mut patch = json!({
        "metadata": { "resourceVersion": write.version, "annotations": { POOL_ANNOTATION: after.pool } },
    });
    if before.addresses != after.addresses {
        let ingress = after
            .addresses
            .iter()
            .map(|address| json!({ "ip": address }));
        patch["status"]["loadBalancer"]["ingress"] = ingress.collect();
    }
    let conditions = [
        condition_patch(ALLOCATED, &before.allocated, &after.allocated),
        condition_patch(HANDOFF, &before.handoff, &after.handoff),
    ];
    if conditions.iter().any(Option::is_some) {
        patch["status"]["conditions"] = conditions.into_iter().flatten().collect();
    }
    patch
}

fn condition_patch(
    kind: &str,
    before: &Option<Condition>,
    after: &Option<Condition>,
) -> Option<Value> {
    if before == after {
        return None;
    }
    let Some(after) = after else {
        return Some(json!({ "type": kind, "$patch": "delete" }));
    };
    let mut condition = condition(kind, after);
    if before
        .as_ref()
        .is_none_or(|before| before.is_true != after.is_true)
    {
        condition["lastTransitionTime"] = now();
    }
    Some(condition)
}

/// A condition in JSON, but for its time.
pub(super) fn condition(kind: &str, condition: &Condition) -> Value {
    let status = if condition.is_true { "True" } else { "False" };
    json!({ "type": kind, "status": status, "reason": condition.reason, "message": condition.message })
}

pub(super) fn now() -> Value {
    json!(Time(Timestamp::now()))
}

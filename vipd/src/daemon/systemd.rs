//! Readiness and the watchdog, for a service of `Type=notify`. Without systemd none of it does anything.

use sd_notify::NotifyState;

use super::Daemon;

pub(super) fn ready() {
    notify(&[NotifyState::Ready]);
}

/// `ready` must follow, also after a failure.
pub(super) fn reloading() {
    match NotifyState::monotonic_usec_now() {
        Ok(now) => notify(&[NotifyState::Reloading, now]),
        Err(_) => notify(&[NotifyState::Reloading]),
    }
}

pub(super) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Each sign of life goes through the intent's task, so that it stops if that does.
pub(super) async fn feed_watchdog(daemon: Daemon) {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return;
    };
    while daemon.call(|_, _| ()).await.is_ok() {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(timeout / 3).await;
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

//! Keeps what `top` knows up to date, also while the daemon goes and comes back.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use vipd_proto::v1;

use crate::ctl::{daemon::Daemon, events::Events, failure::Result};

/// The lists are fetched after each event, within these bounds.
const FASTEST: Duration = Duration::from_millis(100);
const SLOWEST: Duration = Duration::from_secs(1);
const EVENTS_KEPT: usize = 200;

#[derive(Default)]
pub(super) struct Model {
    pub status: v1::GetStatusResponse,
    pub peers: Vec<v1::Peer>,
    pub vips: Vec<v1::Vip>,
    /// The newest first.
    pub events: VecDeque<v1::Event>,
    /// Why all of the above is out of date.
    pub outage: Option<String>,
}

impl Model {
    pub(super) async fn fetch(daemon: &Daemon) -> Result<Self> {
        Ok(Self {
            status: daemon.status().await?,
            peers: daemon.peers().await?,
            vips: daemon.vips().await?,
            ..Self::default()
        })
    }

    /// A new subscription repeats the recent events.
    fn record(&mut self, event: v1::Event) {
        if !self.events.contains(&event) {
            self.events.push_front(event);
            self.events.truncate(EVENTS_KEPT);
        }
    }
}

pub(super) async fn follow(daemon: &Daemon, model: &watch::Sender<Model>) -> Infallible {
    let news = Notify::new();
    tokio::select! {
        never = follow_lists(daemon, model, &news) => never,
        never = follow_events(daemon, model, &news) => never,
    }
}

async fn follow_lists(daemon: &Daemon, model: &watch::Sender<Model>, news: &Notify) -> Infallible {
    loop {
        sleep(FASTEST).await;
        let _ = timeout(SLOWEST - FASTEST, news.notified()).await;
        let fresh = Model::fetch(daemon).await;
        model.send_modify(|model| match fresh {
            Ok(fresh) => {
                let events = std::mem::take(&mut model.events);
                *model = Model { events, ..fresh };
            }
            Err(failure) => model.outage = Some(failure.to_string()),
        });
    }
}

/// Failures are left for `follow_lists` to meet and report.
async fn follow_events(daemon: &Daemon, model: &watch::Sender<Model>, news: &Notify) -> Infallible {
    loop {
        if let Ok(mut events) = Events::subscribe(daemon, true).await {
            while let Ok(event) = events.next().await {
                // It is drawn with the next lists, so a storm of events is no storm of frames.
                model.send_if_modified(|model| {
                    model.record(event);
                    false
                });
                news.notify_one();
            }
        }
        news.notify_one();
        sleep(SLOWEST / 4).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_events_are_kept_and_each_once() {
        let mut model = Model::default();
        for number in (0..300).chain(200..300) {
            model.record(v1::Event {
                subject: number.to_string(),
                ..Default::default()
            });
        }
        let kept = model.events.iter().map(|event| event.subject.clone());
        assert!(kept.eq((100..300).rev().map(|number| number.to_string())));
    }
}

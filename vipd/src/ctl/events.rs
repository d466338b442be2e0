//! `watch`, and the stream of events behind it.

use tonic::Streaming;
use vipd_proto::v1;

use super::{
    daemon::Daemon,
    failure::{Failure, Result},
    json,
    output::Output,
    words::{self, Word},
};

pub(super) async fn watch(daemon: &Daemon, out: &mut Output, recent: bool) -> Result {
    let mut events = Events::subscribe(daemon, recent).await?;
    loop {
        let event = events.next().await?;
        if out.is_json() {
            out.json_part("", &json::event(&event))?;
            out.line("")?;
        } else {
            let time = words::time(event.time).unwrap_or_default();
            out.line(&format!("{time}  {}", describe(&event)))?;
        }
        out.flush()?;
    }
}

/// Such as "peer tor down: the hold timer expired".
pub(super) fn describe(event: &v1::Event) -> String {
    let mut words = vec![
        event.kind().word().unwrap_or("event"),
        &event.subject,
        &event.state,
    ];
    words.retain(|word| !word.is_empty());
    if event.kind() == v1::EventKind::Lagged {
        words.dedup();
    }
    match event.message.as_str() {
        "" => words.join(" "),
        message => format!("{}: {message}", words.join(" ")),
    }
}

pub(super) struct Events<'a> {
    daemon: &'a Daemon,
    stream: Streaming<v1::WatchResponse>,
}

impl<'a> Events<'a> {
    pub(super) async fn subscribe(daemon: &'a Daemon, recent: bool) -> Result<Self> {
        let stream = daemon.call(async |vipd| vipd.watch(v1::WatchRequest { recent }).await);
        let stream = stream.await?;
        Ok(Self { daemon, stream })
    }

    pub(super) async fn next(&mut self) -> Result<v1::Event> {
        loop {
            let message = tokio::time::timeout(self.daemon.timeout(), self.stream.message());
            match message.await {
                Ok(Ok(Some(v1::WatchResponse { event: Some(event) }))) => return Ok(event),
                Ok(Ok(Some(_))) => {}
                Ok(Ok(None)) => return Err(Failure::Failed("vipd stopped or restarted".into())),
                Ok(Err(status)) => return Err(self.daemon.refusal(&status)),
                // A frozen daemon is as quiet as one to which nothing happens.
                Err(_) => drop(self.daemon.status().await?),
            }
        }
    }
}

//! A subscription to a speaker's events.

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::Event;

/// A subscription to a speaker's events. One that is not read holds up nothing.
#[derive(Debug)]
pub struct Events(pub(super) Receiver<Event>);

impl Events {
    /// How many events a subscriber may fall behind.
    pub(super) const CAPACITY: usize = 1024;

    /// The next event, or `None` once the speaker has stopped. Safe to cancel.
    ///
    /// A subscriber that falls more than 1,024 events behind gets [`Event::Lagged`].
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(missed)) => Some(Event::Lagged { missed }),
            Err(RecvError::Closed) => None,
        }
    }
}

//! Keeps what a peer can cause from flooding the log.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: u64 = 20;

/// Lets twenty lines a minute through.
#[derive(Debug, Default)]
pub(crate) struct LogLimit {
    window_start: Option<Instant>,
    lines: u64,
}

impl LogLimit {
    pub(crate) fn allows(&mut self, now: Instant, subject: &str) -> bool {
        if self
            .window_start
            .is_none_or(|start| now.duration_since(start) >= WINDOW)
        {
            *self = Self {
                window_start: Some(now),
                lines: 0,
            };
        }
        self.lines += 1;
        if self.lines == LINES_PER_WINDOW + 1 {
            tracing::warn!("too many messages about {subject}; leaving out this minute's rest");
        }
        self.lines <= LINES_PER_WINDOW
    }
}

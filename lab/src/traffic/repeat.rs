use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::eventually;

const MOST_ATTEMPTS: usize = 100_000;

/// A request that is made again and again in the background, until this is dropped.
pub struct Repeat {
    outcomes: Arc<Mutex<Vec<Result<(), String>>>>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Repeat {
    /// Calls `attempt` with 0, 1, 2 and so on, and pauses between calls.
    pub fn start(
        pause: Duration,
        mut attempt: impl FnMut(usize) -> Result<(), String> + Send + 'static,
    ) -> Self {
        let outcomes = Arc::<Mutex<Vec<_>>>::default();
        let (record, (stop, stopped)) = (Arc::clone(&outcomes), mpsc::channel());
        let thread = thread::spawn(move || {
            for number in 0..MOST_ATTEMPTS {
                let outcome = attempt(number).map_err(|error| format!("#{number}: {error}"));
                record.lock().unwrap().push(outcome);
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Self {
            outcomes,
            running: Some((stop, thread)),
        }
    }

    /// Checks that the next `count` attempts succeed. One that has begun already is not counted.
    #[track_caller]
    pub fn assert_next_succeed(&self, count: usize) {
        let first = self.attempts() + 1;
        for index in first..first + count {
            eventually("an attempt ends", || self.attempts(), |&made| made > index);
            let outcome = self.outcomes.lock().unwrap()[index].clone();
            assert_eq!(outcome, Ok(()));
        }
    }

    /// Stops, checks that no attempt ever failed, and returns how many there were.
    #[track_caller]
    pub fn assert_none_failed(mut self) -> usize {
        self.stop().expect("the attempts do not panic");
        let outcomes = self.outcomes.lock().unwrap().clone();
        let failures: Vec<_> = outcomes.iter().filter_map(|o| o.as_ref().err()).collect();
        assert!(failures.is_empty(), "of {}: {failures:#?}", outcomes.len());
        outcomes.len()
    }

    fn attempts(&self) -> usize {
        self.outcomes.lock().unwrap().len()
    }

    fn stop(&mut self) -> thread::Result<()> {
        self.running.take().map_or(Ok(()), |(stop, thread)| {
            drop(stop);
            thread.join()
        })
    }
}

impl Drop for Repeat {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

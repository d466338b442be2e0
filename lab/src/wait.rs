use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it suits a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// One amphora takes OpenStack hundreds of calls, which wait behind those of every other test.
const CLOUD_PATIENCE: Duration = Duration::from_secs(240);
static USES_CLOUD: AtomicBool = AtomicBool::new(false);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Most observations start a process, and many tests share the processor.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Observes until an observation is accepted, and returns that one.
#[track_caller]
pub fn eventually<T: Debug>(
    what: &str,
    observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let patience = match USES_CLOUD.load(Ordering::Relaxed) {
        true => CLOUD_PATIENCE,
        false => PATIENCE,
    };
    eventually_within(patience, what, observe, accept)
}

/// Makes every wait of this program longer.
pub(crate) fn allow_for_the_cloud() {
    USES_CLOUD.store(true, Ordering::Relaxed);
}

/// Like [`eventually`], for what may take longer than [`PATIENCE`].
#[track_caller]
pub fn eventually_within<T: Debug>(
    patience: Duration,
    what: &str,
    mut observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let last_chance = start.elapsed() > patience;
        let seen = observe();
        if accept(&seen) {
            return seen;
        }
        assert!(
            !last_chance,
            "waited {patience:?} in vain until {what}; last saw {seen:#?}"
        );
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Observes until an observation equals `expected`.
#[track_caller]
pub fn eventually_eq<T, U>(what: &str, observe: impl FnMut() -> T, expected: U)
where
    T: Debug + PartialEq<U>,
    U: Debug,
{
    let what = format!("{what} is {expected:?}");
    eventually(&what, observe, |seen| *seen == expected);
}

/// Tries until an attempt succeeds, and returns its value.
#[track_caller]
pub fn eventually_ok<T: Debug, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    eventually(what, attempt, Result::is_ok).unwrap()
}

/// Checks that every observation during `period` is accepted.
///
/// This is for things that must not happen. Load can hide a fault from it, but cannot fail it.
#[track_caller]
pub fn consistently<T: Debug>(
    what: &str,
    period: Duration,
    mut observe: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        let seen = observe();
        assert!(
            accept(&seen),
            "after {elapsed:?} it is not true that {what}; saw {seen:#?}"
        );
        if elapsed > period {
            return;
        }
        sleep(LONGEST_PAUSE);
    }
}

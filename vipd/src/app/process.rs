//! The daemon's life as a process.

use std::{env, path::PathBuf, time::Duration};

use tokio::time::timeout;

use super::{
    Ending, Failure,
    cli::RunOptions,
    logging::Log,
    restart_state::RestartState,
    signals::{self, Order, Signals},
    start::{PreviousRun, Process, start},
    systemd,
    threads::{Threads, new_runtime},
};
use crate::{
    api::{Daemon as _, Listeners},
    config::{Config, log::LogConfig},
    model::text::printable,
};

/// How long the last answers get to reach their clients.
const LAST_ANSWERS_TIME_LIMIT: Duration = Duration::from_millis(500);

/// Runs the daemon until it is told to stop.
pub(super) fn run(options: RunOptions) -> Result<(), Failure> {
    let runtime = new_runtime()?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    let config = Config::load(&options.config)?;
    let log = Log::start(LogConfig {
        format: options.log_format.unwrap_or(config.log.format),
        level: options.log_level.unwrap_or(config.log.level),
    })?;
    exit_on_panic(log.clone());
    raise_descriptor_limit();
    let program = own_program();
    let process = Process {
        options,
        log: log.clone(),
        program: program.clone(),
        threads: Threads::start()?,
    };
    let outcome = runtime.block_on(serve(process, config, &mut signals));
    log.flush();
    let outcome = outcome.and_then(|restart| {
        let Some((mut state, can_pass_stop)) = restart else {
            return Ok(());
        };
        if can_pass_stop {
            signals::hold_back()?;
        }
        state.must_stop = runtime.block_on(signals.has_stop());
        if state.must_stop && !can_pass_stop {
            return Ok(());
        }
        let Err(error) = state.exec(&program);
        Err(Failure::Exec(program, error))
    });
    // This waits for no lookup and no disk that hangs.
    runtime.shutdown_background();
    outcome
}

/// For a restart it returns what to pass on, and whether the next program can take over a stop.
async fn serve(
    process: Process,
    config: Config,
    signals: &mut Signals,
) -> Result<Option<(RestartState, bool)>, Failure> {
    let listeners = Listeners::bind(
        process.threads.api.clone(),
        &config.api.socket,
        config.api.tcp.as_ref().map(|tcp| tcp.listen),
        config.metrics,
    )?;
    let earlier = RestartState::receive();
    let follows_a_restart = earlier.is_some();
    let must_stop = earlier.as_ref().is_some_and(|earlier| earlier.must_stop);
    let previous = match (follows_a_restart, listeners.follow_a_crash()) {
        (true, _) => PreviousRun::Restarted,
        (false, true) => PreviousRun::Crashed,
        (false, false) => PreviousRun::None,
    };
    let daemon = start(process, config, previous, earlier.unwrap_or_default()).await?;
    let serving = listeners.serve(&daemon);
    match must_stop {
        true => daemon.end(Ending::Stop),
        false => systemd::ready(),
    }

    let mut endings = daemon.ending.subscribe();
    while !daemon.is_ending() {
        tokio::select! {
            _ = endings.changed() => {}
            order = signals.next() => match order {
                Order::Stop => daemon.end(Ending::Stop),
                // A reload reports its own outcome, and must not keep a stop waiting.
                Order::Reload => drop(tokio::spawn(daemon.clone().reload_and_report())),
            },
        }
    }
    if *daemon.ending.borrow() != Some(Ending::Stop) {
        daemon.come_to_rest().await;
        if signals.has_stop().await {
            daemon.end(Ending::Stop);
        }
    }
    let ending = *daemon.ending.borrow();
    let outcome = match ending {
        Some(Ending::Restart { can_pass_stop }) => daemon
            .suspend()
            .await
            .map(|state| Some((state, can_pass_stop))),
        _ => daemon.stop(follows_a_restart).await.map(|()| None),
    };
    daemon.shown.events.end_watches();
    let _ = timeout(LAST_ANSWERS_TIME_LIMIT, serving.finish()).await;
    // The probes' commands must not outlive this program.
    daemon.call(|node, _| node.probes.stop_all()).await?;
    Ok(outcome?)
}

/// With a task gone, routes would stay that nobody vouches for. They go with the sessions.
///
/// The hook runs before the speaker can catch a panic, so the daemon never outlives its speaker.
fn exit_on_panic(log: Log) {
    std::panic::set_hook(Box::new(move |panic| {
        // This makes room in the queue.
        log.flush();
        tracing::error!(
            "vipd has a bug, and is ending: {}",
            printable(&panic.to_string())
        );
        log.flush();
        std::process::abort();
    }));
}

/// Each probe holds a connection, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// The program by the name that it was started with, so that a restart follows a symbolic link
/// that an upgrade has moved.
fn own_program() -> PathBuf {
    let running = env::current_exe().unwrap_or_default();
    let name = PathBuf::from(env::args_os().next().unwrap_or_default());
    let search_path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).map(|folder| folder.join(&name));
    let mut candidates = std::path::absolute(&name).into_iter().chain(on_path);
    let is_running = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == running);
    candidates.find(is_running).unwrap_or(running)
}

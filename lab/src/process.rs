use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Host, PATIENCE, eventually, eventually_eq};

/// A program that runs in the background on a host. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
    // A PID namespace cannot end until its processes are reaped, so the host has to go last.
    host: Host,
}

impl Process {
    pub(crate) fn new(child: Child, log: PathBuf, host: Host) -> Self {
        Self { child, log, host }
    }

    /// The host that it runs on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Its process ID, as seen from outside the host.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).expect("send a signal");
    }

    /// Its exit status, if it has ended.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a process")
    }

    /// Fails the test if it has ended.
    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("the writer of {} ended: {status}", self.log.display());
        }
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the process ends", || self.exit_status(), Option::is_some).unwrap()
    }

    /// Kills it, unless it has ended, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// What it has written to standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("read a log")).into_owned()
    }

    /// Waits until its log contains `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        let what = format!("{} contains {text:?}", self.log.display());
        eventually_eq(&what, || self.log().contains(text), true);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Waits for `child`, and kills it if it hangs.
    pub(crate) fn collect(child: Child) -> Self {
        let pid = Pid::from_child(&child);
        let (finished, watchdog) = mpsc::channel::<()>();
        thread::spawn(move || {
            if watchdog.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = kill_process(pid, Signal::KILL);
            }
        });
        let output = child.wait_with_output().expect("wait for a command");
        drop(finished);
        Self {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Standard output if the command succeeded, and otherwise an account of its failure.
    pub fn into_result(self) -> Result<String, String> {
        if self.status.success() {
            return Ok(self.stdout);
        }
        Err(format!("{}\n{}{}", self.status, self.stdout, self.stderr))
    }
}

/// A script that prints a line when it is ready and then reads its input to the end.
///
/// The end comes when this is dropped, or when the kernel closes the pipe because we died.
pub(crate) struct Tether(Child);

impl Tether {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Out of reach of a Ctrl-C, which would stop it before it has cleaned up.
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let mut ready = String::new();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        stdout.read_line(&mut ready).expect("read from a pipe");
        let tether = Self(child);
        assert_eq!(ready, "\n", "{command:?} failed");
        tether
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // `wait` first closes the child's input.
        let _ = self.0.wait();
    }
}

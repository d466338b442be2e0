//! The demo's processes, as their parent sees them.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{self, Command},
    time::timeout,
};

use super::{PATIENCE, Result};

/// It ends when its standard input does, which the kernel sees to however the demo ends.
pub(super) struct Child {
    name: String,
    process: process::Child,
    was_signalled: bool,
}

impl Child {
    /// Runs this program again, as a [`super::Part`].
    pub(super) fn spawn(name: String, part: &[&str]) -> Result<Self> {
        let process = Command::new(std::env::current_exe()?)
            .arg("demo-part")
            .args(part)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C must not reach it before it has tidied up.
            .process_group(0)
            // A service manager would take the nodes' reports for the demo's.
            .env_remove("NOTIFY_SOCKET")
            .spawn()
            .map_err(|error| format!("cannot start {name}: {error}"))?;
        Ok(Self {
            name,
            process,
            was_signalled: false,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) async fn first_line(&mut self) -> Result<String> {
        let stdout = self.process.stdout.take().ok_or("no output to read")?;
        match timeout(PATIENCE, BufReader::new(stdout).lines().next_line()).await?? {
            Some(line) => Ok(line),
            None => Err(self.last_words().await.into()),
        }
    }

    pub(super) fn signal(&mut self, signal: Signal) -> Result {
        let pid = (self.process.id()).and_then(|id| Pid::from_raw(id.cast_signed()));
        let pid = pid.ok_or_else(|| format!("{} has already ended", self.name))?;
        self.was_signalled = true;
        Ok(kill_process(pid, signal)?)
    }

    /// Fails if it has ended unasked.
    pub(super) async fn check(&mut self) -> Result {
        if self.was_signalled || self.process.try_wait()?.is_none() {
            return Ok(());
        }
        Err(self.last_words().await.into())
    }

    async fn last_words(&mut self) -> String {
        let mut log = String::new();
        if let Some(stderr) = &mut self.process.stderr {
            let _ = stderr.read_to_string(&mut log).await;
        }
        format!("{} ended early:\n{}", self.name, log.trim_end())
    }

    pub(super) async fn dismiss(mut self) {
        drop(self.process.stdin.take());
        if timeout(PATIENCE, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }
}

//! Running a program, to its end or in the background.

use std::{path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use super::{PATIENCE, assert_says};

/// `arguments` are split at spaces.
pub(crate) fn vipctl(socket: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vipctl"));
    command.env("VIPD_SOCKET", socket);
    command.args(arguments.split_whitespace());
    if !arguments.contains("--timeout") {
        command.args(["--timeout", "60s"]);
    }
    command.stdin(Stdio::null());
    command
}

pub(crate) async fn run(command: &mut Command) -> Ran {
    Running::start(command).finish().await
}

#[derive(Debug)]
pub(crate) struct Ran {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, code: i32, saying: &[&str]) {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_says(&self.stderr, saying);
    }
}

/// Killed when it is dropped.
pub(crate) struct Running {
    child: Child,
    stdout: Option<Lines<BufReader<ChildStdout>>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Self {
            child: command.kill_on_drop(true).spawn().unwrap(),
            stdout: None,
        }
    }

    /// Reads on to the next line that has `part` in it.
    pub(crate) async fn line_with(&mut self, part: &str) -> String {
        let open = || BufReader::new(self.child.stdout.take().unwrap()).lines();
        let lines = self.stdout.get_or_insert_with(open);
        let search = async {
            while let Some(line) = lines.next_line().await.unwrap() {
                if line.contains(part) {
                    return line;
                }
            }
            panic!("the output ended before {part:?}");
        };
        timeout(PATIENCE, search).await.expect(part)
    }

    pub(crate) fn close_stdout(&mut self) {
        (self.stdout, self.child.stdout) = (None, None);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send(&self.child, signal);
    }

    pub(crate) async fn finish(self) -> Ran {
        let output = timeout(2 * PATIENCE, self.child.wait_with_output()).await;
        let output = output.expect("the program does not end").unwrap();
        Ran {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

pub(crate) fn send(child: &Child, signal: Signal) {
    let pid = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, signal).unwrap();
}

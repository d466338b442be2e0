//! A real `vipd`, with a folder of its own.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use super::{PATIENCE, Ran, Router, Running, run, send, until, vipctl};

/// The daemon is killed when this is dropped. If the test has failed, its log is printed.
pub(crate) struct Node {
    daemon: Option<Child>,
    folder: TempDir,
}

impl Node {
    /// A running node with one peer, "tor". `more` continues that peer's table.
    pub(crate) async fn with_router(more: &str) -> (Self, Router) {
        let router = Router::start().await;
        let mut node = Self::new(&(router.as_peer("tor") + more));
        node.start().await;
        router.expect_session(1).await;
        (node, router)
    }

    pub(crate) fn new(more: &str) -> Self {
        let node = Self {
            daemon: None,
            folder: TempDir::new().unwrap(),
        };
        node.configure(more);
        node
    }

    /// Writes the config file. `more` continues its `[api]` table, from line 8 on.
    pub(crate) fn configure(&self, more: &str) {
        let start = "asn = 64512\nrouter-id = \"192.0.2.11\"\nstate-dir = \"state\"\n\
                     [host]\nmanage = false\n[api]\nsocket = \"vipd.sock\"\n";
        fs::write(self.path("vipd.toml"), start.to_owned() + more).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `vipd run` or `vipd check`, with this node's config.
    pub(crate) fn vipd(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vipd"));
        command
            .args([subcommand, "--config"])
            .arg(self.path("vipd.toml"));
        command.env_clear().stdin(Stdio::null());
        command
    }

    pub(crate) async fn start(&mut self) {
        self.start_as(&mut self.vipd("run")).await;
    }

    /// Returns once the daemon answers.
    pub(crate) async fn start_as(&mut self, command: &mut Command) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.path("log"))
            .unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.start_with_own_log(command).await;
    }

    /// Like `start_as`, but leaves the command's output where it goes.
    pub(crate) async fn start_with_own_log(&mut self, command: &mut Command) {
        let mut daemon = command.kill_on_drop(true).spawn().unwrap();
        let status = async || {
            assert_eq!(daemon.try_wait().unwrap(), None, "vipd has ended");
            self.ctl("status").await
        };
        until(status, |ran| ran.code == Some(0)).await;
        self.daemon = Some(daemon);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send(self.daemon.as_ref().unwrap(), signal);
    }

    /// Returns the exit code.
    pub(crate) async fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.ended().await.code()
    }

    pub(crate) async fn ended(&mut self) -> ExitStatus {
        let mut daemon = self.daemon.take().unwrap();
        let status = timeout(PATIENCE, daemon.wait()).await;
        status.expect("vipd does not end").unwrap()
    }

    /// Kills the daemon, waits until the router has noticed, and starts it again.
    pub(crate) async fn crash(&mut self, router: &Router) {
        let sessions = router.session().await.times_established;
        self.end(Signal::KILL).await;
        router.expect(&[]).await;
        self.start().await;
        router.expect_session(sessions + 1).await;
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub(crate) async fn ctl(&self, arguments: &str) -> Ran {
        run(&mut self.vipctl(arguments)).await
    }

    pub(crate) fn vipctl(&self, arguments: &str) -> Command {
        vipctl(&self.path("vipd.sock"), arguments)
    }

    pub(crate) async fn json(&self, arguments: &str) -> Value {
        self.ctl(&format!("{arguments} --json")).await.json()
    }

    /// Waits until a command's JSON has `value` at `pointer`, and returns all of it.
    pub(crate) async fn expect(
        &self,
        arguments: &str,
        pointer: &str,
        value: impl Into<Value>,
    ) -> Value {
        let value = value.into();
        until(
            async || self.json(arguments).await,
            |json| json.pointer(pointer) == Some(&value),
        )
        .await
    }

    /// Runs `vipctl watch`. The recent events come first, so none is missed while it starts.
    pub(crate) fn watch(&self, arguments: &str) -> Running {
        Running::start(&mut self.vipctl(&format!("watch --recent {arguments}")))
    }

    pub(crate) async fn client(&self) -> vipd_proto::Client {
        vipd_proto::connect(self.path("vipd.sock")).await.unwrap()
    }

    /// Asserts that the router has exactly these prefixes after all that the node has sent so far.
    ///
    /// That something does not happen cannot be waited for, so a marker route goes through first.
    pub(crate) async fn expect_settled(&self, router: &Router, prefixes: &[&str]) {
        const MARKER: &str = "10.255.255.255";
        self.ctl(&format!("announce {MARKER} --owner marker --ttl 1h"))
            .await
            .ok();
        router.expect(&[&[MARKER], prefixes].concat()).await;
        self.ctl("withdraw --all --owner marker").await.ok();
        router.expect(prefixes).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the log of vipd\n{}", self.log());
        }
    }
}

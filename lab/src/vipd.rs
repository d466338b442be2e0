use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Table;

use crate::{Host, Output, Process, Signal, eventually, ip};

const CONFIG: &str = "vipd.toml";
const SOCKET: &str = "vipd.sock";

/// The daemon, running on a host, and `vipctl` pointed at it.
pub struct Vipd {
    process: Process,
}

impl Vipd {
    /// Starts the daemon and waits until it answers.
    ///
    /// Unless `config` says otherwise, its state and its socket are in the host's folder and
    /// `host.manage` is false.
    #[track_caller]
    pub fn start(host: &Host, config: &str) -> Self {
        Self::start_with(host, config, &[])
    }

    /// Like [`start`](Self::start), with these variables in the daemon's environment.
    #[track_caller]
    pub fn start_with(host: &Host, config: &str, environment: &[(&str, &str)]) -> Self {
        let mut vipd = Self::spawn_with(host, config, environment);
        let status = || {
            vipd.process.assert_running();
            vipd.try_ctl("status")
        };
        eventually("vipd answers", status, |output| output.status.success());
        vipd
    }

    /// Like [`start`](Self::start), but does not wait, so the daemon may refuse to run.
    pub fn spawn(host: &Host, config: &str) -> Self {
        Self::spawn_with(host, config, &[])
    }

    fn spawn_with(host: &Host, config: &str, environment: &[(&str, &str)]) -> Self {
        let path = write_config(host, config);
        let mut command = host.command(binary("vipd"));
        command.envs(environment.iter().copied());
        let process = host.spawn("vipd", command.args(["run", "--config"]).arg(path));
        Self { process }
    }

    /// Replaces the config file, without telling the daemon.
    pub fn rewrite_config(&self, config: &str) {
        write_config(self.process.host(), config);
    }

    /// The process, for its signals, log and exit status.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.await_exit()
    }

    /// The path of the API's socket.
    pub fn socket(&self) -> PathBuf {
        self.process.host().path(SOCKET)
    }

    /// Runs `vipctl` with `arguments`, split at spaces.
    pub fn try_ctl(&self, arguments: &str) -> Output {
        let host = self.process.host();
        let mut command = host.command(binary("vipctl"));
        command.arg("--socket").arg(self.socket());
        host.output(command.args(arguments.split_whitespace()))
    }

    /// Runs `vipctl`, which has to succeed, and returns what it printed.
    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> String {
        match self.try_ctl(arguments).into_result() {
            Ok(stdout) => stdout,
            Err(error) => panic!("vipctl {arguments}: {error}"),
        }
    }

    /// Runs `vipctl --json` and parses what it printed.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, arguments: &str) -> T {
        let text = self.ctl(&format!("--json {arguments}"));
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }

    /// The BGP identifier in use.
    pub fn router_id(&self) -> IpAddr {
        let status: serde_json::Value = self.json("status");
        ip(status["router_id"].as_str().expect("a router ID"))
    }

    /// Every peer.
    pub fn peers(&self) -> Vec<Peer> {
        self.json("peers")
    }

    /// Waits until some peer is accepted, and returns it.
    #[track_caller]
    pub fn await_peer(&self, what: &str, accept: impl Fn(&Peer) -> bool) -> Peer {
        let peers = eventually(what, || self.peers(), |peers| peers.iter().any(&accept));
        peers.into_iter().find(accept).unwrap()
    }

    /// Waits until some peer is established, and returns it.
    #[track_caller]
    pub fn await_established(&self) -> Peer {
        self.await_peer("vipd has a session", Peer::is_established)
    }

    /// The learned routes, sorted.
    pub fn received(&self) -> Vec<ReceivedRoute> {
        let mut routes: Vec<ReceivedRoute> = self.json("routes --received");
        routes.sort();
        routes
    }

    /// The prefix of each learned route, sorted as text.
    pub fn received_prefixes(&self) -> Vec<String> {
        let routes = self.received().into_iter();
        routes.map(|route| route.prefix).collect()
    }
}

/// An element of `vipctl --json peers`.
#[derive(Clone, Debug, Deserialize)]
#[expect(missing_docs, reason = "the fields are those of the JSON")]
pub struct Peer {
    pub name: Option<String>,
    pub address: Option<String>,
    pub asn: Option<u32>,
    pub state: String,
    pub received: u64,
    pub announced: u64,
    pub withheld: u64,
    pub times_established: u64,
    pub local_address: Option<String>,
    pub bfd: Option<Bfd>,
    pub down_reason: Option<String>,
    pub last_notification_received: Option<String>,
    pub last_notification_sent: Option<String>,
}

impl Peer {
    /// Whether the session is up.
    pub fn is_established(&self) -> bool {
        self.state == "established"
    }

    /// Whether its BFD session is up.
    pub fn has_bfd_up(&self) -> bool {
        self.bfd.as_ref().is_some_and(|bfd| bfd.state == "up")
    }
}

/// A peer's BFD session.
#[derive(Clone, Debug, Deserialize)]
#[expect(missing_docs, reason = "the fields are those of the JSON")]
pub struct Bfd {
    pub state: String,
    pub detection_time_seconds: Option<f64>,
}

/// An element of `vipctl --json routes --received`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields are those of the JSON")]
pub struct ReceivedRoute {
    pub prefix: String,
    pub peer: String,
    pub next_hop: String,
    pub as_path: String,
}

/// The path of one of the workspace's programs, built with the same profile as the caller.
pub fn binary(name: &str) -> PathBuf {
    let caller = env::current_exe().expect("find this program");
    // Tests and benchmarks are in `deps`, one level below the programs.
    let folders = caller.ancestors().skip(1).take(2);
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built: run ./test, or `cargo build` first"))
}

fn write_config(host: &Host, config: &str) -> PathBuf {
    let mut config: Table = config.parse().unwrap_or_else(|error| panic!("{error}"));
    let path = |name| host.path(name).display().to_string();
    config.entry("state-dir").or_insert(path("state").into());
    let socket = section(&mut config, "api").entry("socket");
    socket.or_insert(path(SOCKET).into());
    let manage = section(&mut config, "host").entry("manage");
    manage.or_insert(false.into());
    host.write(CONFIG, &config.to_string())
}

fn section<'a>(config: &'a mut Table, name: &str) -> &'a mut Table {
    let section = config.entry(name).or_insert(Table::new().into());
    section.as_table_mut().expect("a table")
}

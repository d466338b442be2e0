//! One daemon on a host, cabled to a host that has all of its peers' addresses.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};
use std::{process::Command, thread};

use lab::{Host, Lab, Process};

use super::api::{self, Api};
use super::config::{ADDRESS, Daemon, Setup};
use crate::peer::{self, Peer};
use crate::{Result, usage::Usage};

pub(super) struct Rig {
    pub(super) daemon: Daemon,
    pub(super) node: Host,
    pub(super) peers_host: Host,
    /// When the daemon's first process was started.
    pub(super) started: Instant,
    peers: u8,
    listener: TcpListener,
    processes: Vec<Process>,
}

impl Rig {
    pub(super) fn start(daemon: Daemon, setup: &Setup) -> Result<Self> {
        let lab = Lab::new();
        let (node, peers_host) = (lab.host("node"), lab.host("peers"));
        let addresses =
            Vec::from_iter((0..setup.peers).map(|index| format!("{}/24", peer::address(index))));
        let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
        lab::link(
            node.port("eth0", &[&format!("{ADDRESS}/24")]),
            peers_host.port("eth0", &addresses),
        );
        let listener = peers_host.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 179)))?;
        let commands = prepare(daemon, &node, setup);

        let (started, mut processes) = (Instant::now(), Vec::new());
        for mut command in commands {
            if !processes.is_empty() {
                await_zebra(&node)?;
            }
            processes.push(node.spawn("daemon", &mut command));
        }
        let rig = Self {
            daemon,
            node,
            peers_host,
            started,
            peers: setup.peers,
            listener,
            processes,
        };
        if daemon == Daemon::GoBgp {
            Api::connect(&rig)?.load_gobgp(setup.vips)?;
        }
        Ok(rig)
    }

    /// A connection from the daemon to each peer, in the order of their addresses.
    pub(super) fn accept(&self) -> Result<Vec<Peer>> {
        let explain = |error| {
            format!(
                "{error}\n{}",
                String::from_iter(self.processes.iter().map(Process::log))
            )
        };
        let peers: Result<Vec<_>> = (0..self.peers)
            .map(|_| Peer::accept(&self.listener))
            .collect();
        let mut peers = peers.map_err(explain)?;
        peers.sort_by_key(Peer::local_address);
        if self.daemon == Daemon::Bird {
            peers.iter_mut().try_for_each(Peer::nudge)?;
        }
        Ok(peers)
    }

    /// Sessions that are one KEEPALIVE short of Established, with a daemon that has loaded its routes.
    pub(super) fn open_sessions(&self, hold_time: u16) -> Result<Vec<Peer>> {
        let mut peers = self.accept()?;
        self.usage()?.await_rest()?;
        peers
            .iter_mut()
            .try_for_each(|peer| self.open(peer, hold_time))?;
        Ok(peers)
    }

    pub(super) fn open(&self, peer: &mut Peer, hold_time: u16) -> Result<()> {
        // With a hold time of zero, GoBGP closes the session when it has an UPDATE to send.
        peer.open(if self.daemon == Daemon::GoBgp {
            180
        } else {
            hold_time
        })
    }

    pub(super) fn usage(&self) -> Result<Usage> {
        Usage::beside(&self.processes[0])
    }

    /// How many prefixes it has taken from its first peer, by its own count.
    pub(super) fn learned(&self) -> Result<u32> {
        let first_peer = peer::address(0).to_string();
        let target = api::gobgp_target(&self.node);
        let (program, question, line_with, column): (_, &[&str], &str, _) = match self.daemon {
            Daemon::Vipd => return Api::connect(self)?.learned_by_vipd(),
            Daemon::Bird => (
                "birdc",
                &["-s", "bird.sock", "show protocols all bgp1"],
                "Routes:",
                1,
            ),
            Daemon::Frr => (
                "vtysh",
                &["--vty_socket=frr", "-dbgpd", "-cshow bgp ipv4 summary"],
                &first_peer,
                9,
            ),
            Daemon::GoBgp => ("gobgp", &["--target", &target, "neighbor"], &first_peer, 6),
            Daemon::OpenBgpd => ("bgpctl", &["show", "summary"], &first_peer, 6),
            Daemon::ExaBgp => return Err("ExaBGP keeps no table".into()),
        };
        let answer = self
            .node
            .output(self.node.command(program).args(question))
            .into_result()?;
        let line = answer.lines().find(|line| line.contains(line_with));
        Ok(line
            .and_then(|line| line.split_whitespace().nth(column)?.parse().ok())
            .unwrap_or(0))
    }
}

/// Writes the daemon's files, and returns the commands that start it.
fn prepare(daemon: Daemon, node: &Host, setup: &Setup) -> Vec<Command> {
    let config = node.write("daemon.conf", &daemon.config(node, setup));
    let command = |line: &str| {
        let mut words = line.split_whitespace();
        let mut command = node.command(words.next().unwrap_or_default());
        command.args(words);
        command
    };
    let config = config.display();
    match daemon {
        Daemon::Vipd => {
            let mut vipd = node.command(lab::binary("vipd"));
            vipd.args(["run", "--config", "daemon.conf"]);
            vec![vipd]
        }
        Daemon::Bird => vec![command("bird -f -c daemon.conf -s bird.sock")],
        Daemon::Frr => {
            node.run("mkdir frr");
            node.run("chown frr:frr frr daemon.conf");
            let folder = node.path("frr").display().to_string();
            let common = format!("--vty_port 0 --vty_socket {folder} --socket {folder}/zserv");
            vec![
                command(&format!(
                    "/usr/lib/frr/zebra {common} -i {folder}/zebra.pid -f /dev/null"
                )),
                command(&format!(
                    "/usr/lib/frr/bgpd {common} -i {folder}/bgpd.pid -f {config} --no_kernel"
                )),
            ]
        }
        Daemon::GoBgp => vec![command(&format!(
            "gobgpd -f daemon.conf --pprof-disable --api-hosts {}",
            api::gobgp_target(node)
        ))],
        Daemon::ExaBgp => vec![crate::exabgp(node, "daemon.conf")],
        Daemon::OpenBgpd => {
            node.run("mkdir -p /run/openbgpd");
            vec![command(&format!("/usr/sbin/bgpd -d -f {config}"))]
        }
    }
}

/// If bgpd does not find zebra at once, it waits ten seconds before it looks again.
fn await_zebra(node: &Host) -> Result<()> {
    let start = Instant::now();
    while !node.path("frr/zserv").exists() {
        if start.elapsed() > lab::PATIENCE {
            return Err("zebra did not start".into());
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

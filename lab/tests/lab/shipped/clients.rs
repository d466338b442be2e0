//! The API from other languages, with the commands of docs/api.md.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use lab::{Host, Kind, Router, Signal, Vipd, consistently};

use super::{manual, repository, stdout_of};
use crate::rack::*;

const ROUTE: &str = "198.51.100.53/32";
/// Longer than the Python example's lease.
const PAST_THE_LEASE: Duration = Duration::from_secs(8);

static TOOLS: LazyLock<String> =
    LazyLock::new(|| stdout_of(&mut Command::new(repository("lab/install-tools"))));

#[test]
fn grpcurl_finds_the_calls_by_reflection() {
    let (rack, router, _vipd) = start();
    let output = rack.node.output(&mut documented(&rack.node, "grpcurl"));
    let output = output.into_result().unwrap();
    assert!(output.contains("rpc RenewLease"), "{output}");
    assert!(output.contains("\"lease\""), "{output}");
    router.await_table(&[ROUTE]);
}

#[test]
fn the_python_example_holds_a_route_while_it_lives() {
    let (rack, router, vipd) = start();
    let mut example = documented(&rack.node, "leased_route.py");
    let mut example = rack.node.spawn("python", &mut example);
    router.await_table(&[ROUTE]);
    let announcements = || example.log().matches("announced").count();
    consistently("it renews the lease", PAST_THE_LEASE, announcements, |&n| {
        n <= 1
    });
    router.await_table(&[ROUTE]);

    example.signal(Signal::STOP);
    router.await_table(&[]);
    example.signal(Signal::CONT);
    router.await_table(&[ROUTE]);

    example.kill();
    router.await_table(&[]);
    assert!(vipd.peers()[0].is_established());
}

fn start() -> (Rack, Router, Vipd) {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let config = format!("asn = {NODE_AS}\npeer = [{{ address = '{TOR_V4}', asn = {TOR_AS} }}]");
    let vipd = Vipd::start(&rack.node, &config);
    rack.node.run("mkdir /run/vipd");
    let socket = vipd.socket();
    (rack.node).run(&format!("ln -s {} /run/vipd/", socket.display()));
    (rack, router, vipd)
}

/// The block that has `words` in it. Bash becomes its last command, which so gets the signals.
fn documented(host: &Host, words: &str) -> Command {
    let block = manual::block_with("docs/api.md", words);
    let script = format!("cd \"$1\"; PATH=$2/bin:$PATH\n{}", block.trim_end());
    let mut bash = host.command("bash");
    bash.args(["-e", "-c", &script, "bash"]);
    bash.arg(repository("")).arg(&*TOOLS);
    bash.env("TMPDIR", host.path("")).env("NO_PROXY", "*");
    bash
}

//! `vipd demo`.

use std::{fs, path::Path};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Running, run, until};

fn demo(temporary: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vipd"));
    command.arg("demo").env_clear().env("TMPDIR", temporary);
    command
}

/// How many processes and files the demo has. They are known by its folder.
fn leftovers(temporary: &Path) -> (usize, usize) {
    let mark = format!("TMPDIR={}\0", temporary.display());
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let environments = processes.flat_map(|entry| fs::read(entry.path().join("environ")));
    let ours = environments.filter(|environment| *environment == mark.as_bytes());
    (ours.count(), fs::read_dir(temporary).unwrap().count())
}

#[tokio::test]
async fn paths_leave_one_by_one_and_nothing_is_left() {
    let temporary = TempDir::new().unwrap();
    let said = run(&mut demo(temporary.path())).await.ok();
    let tables = said.split("PREFIX").skip(1).map(|table| {
        let paths = table
            .lines()
            .filter(|line| line.contains("198.51.100.10/32"));
        Vec::from_iter(paths.flat_map(|path| path.split_whitespace().nth(1))).join(" ")
    });
    assert_eq!(
        Vec::from_iter(tables),
        ["node1 node2 node3", "node1 node3", "node1"],
        "{said}"
    );
    assert_eq!(said.matches(" ms").count(), 2, "{said}");
    assert_eq!(leftovers(temporary.path()), (0, 0));
}

#[tokio::test]
async fn nothing_outlives_a_demo_that_is_killed() {
    let temporary = TempDir::new().unwrap();
    let mut demo = Running::start(&mut demo(temporary.path()));
    demo.line_with("three equal paths").await;
    demo.signal(Signal::KILL);
    demo.finish().await;
    until(async || leftovers(temporary.path()), |left| *left == (0, 0)).await;
}

#[tokio::test]
async fn a_node_that_cannot_start_is_quoted() {
    let temporary = TempDir::new().unwrap();
    let ran = run(&mut demo(&temporary.path().join("missing"))).await;
    ran.fails(1, &["ended early", "missing"]);
}

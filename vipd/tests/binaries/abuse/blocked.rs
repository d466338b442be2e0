//! A log and a service manager that stop reading.

use std::{
    io::Write,
    os::{
        fd::OwnedFd,
        unix::net::{UnixDatagram, UnixStream},
    },
};

use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use vipd_proto::v1;

use super::{group, host};
use crate::{
    monitoring::expect_report,
    support::{API, API_VIP, Node, PATIENCE, Router},
};

/// A running node whose standard error is a socket that is already full, and that socket's other end.
async fn with_blocked_log() -> (Node, Router, UnixStream) {
    let (mut stderr, reader) = UnixStream::pair().unwrap();
    stderr.set_nonblocking(true).unwrap();
    while stderr.write(&[b'\n'; 1024]).is_ok() {}
    stderr.set_nonblocking(false).unwrap();

    let router = Router::start().await;
    let mut node = Node::new(&(router.as_peer("tor") + API_VIP));
    let mut command = node.vipd("run");
    command.stderr(OwnedFd::from(stderr));
    node.start_with_own_log(&mut command).await;
    router.expect(&[API]).await;
    (node, router, reader)
}

#[tokio::test]
async fn a_blocked_log_holds_nothing_up_and_tells_later_what_it_dropped() {
    const CHANGES: u32 = 1200;
    let (node, router, reader) = with_blocked_log().await;
    let mut client = node.client().await;
    for number in 1..=CHANGES {
        let request = v1::ReplaceRoutesRequest {
            owner: "chatty".to_owned(),
            routes: group([host(number)]),
            ttl: (10 * PATIENCE).try_into().ok(),
        };
        client.replace_routes(request).await.unwrap();
    }
    router.expect(&[&host(CHANGES), API]).await;

    reader.set_nonblocking(true).unwrap();
    let mut lines = BufReader::new(tokio::net::UnixStream::from_std(reader).unwrap()).lines();
    let mut accounted_for = 0;
    let read = async {
        while accounted_for < CHANGES {
            let line = lines.next_line().await.unwrap().unwrap();
            accounted_for += match line.split_once(" log lines were dropped") {
                Some((start, _)) => start.rsplit(' ').next().unwrap().parse().unwrap(),
                None => u32::from(line.contains("owner chatty")),
            };
        }
    };
    let outcome = timeout(PATIENCE, read).await;
    assert!(
        outcome.is_ok(),
        "the log accounts for {accounted_for} lines"
    );
}

#[tokio::test]
async fn a_blocked_log_holds_up_neither_a_restart_nor_a_stop() {
    let (mut node, router, _reader) = with_blocked_log().await;

    node.ctl("restart").await.ok();
    router.expect_session(2).await;

    assert_eq!(node.end(Signal::TERM).await, Some(0));
    router.expect_notification("vipd is stopping").await;
}

#[tokio::test]
async fn a_service_manager_that_stops_reading_holds_nothing_up_and_is_told_later() {
    let router = Router::start().await;
    let mut node = Node::new(&(router.as_peer("tor") + API_VIP));
    let path = node.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    // A new sender each time, so that what fills up is the receiver's queue.
    let send = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"STATUS=filler", &path)
    };
    while send().is_ok() {}

    let mut command = node.vipd("run");
    command
        .env("NOTIFY_SOCKET", &path)
        .env("WATCHDOG_USEC", "400000");
    node.start_as(&mut command).await;
    for _ in 0..3 {
        node.ctl("reload").await.ok();
    }
    node.expect_settled(&router, &[API]).await;

    systemd.set_nonblocking(true).unwrap();
    let systemd = tokio::net::UnixDatagram::from_std(systemd).unwrap();
    for report in ["RELOADING=1", "READY=1", "WATCHDOG=1"] {
        expect_report(&systemd, report).await;
    }
}

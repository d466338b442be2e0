//! `vipctl top` on a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
};

use rustix::{
    process::Signal,
    pty::{self, OpenptFlags},
    termios::{self, LocalModes, Winsize},
};
use tokio::process::{Child, Command};

use crate::support::{API_VIP, Node, PATIENCE, send, until};

const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const SHOW_CURSOR: &str = "\x1b[?25h";

struct Top {
    process: Child,
    /// Our end, and the program's.
    ends: (File, File),
}

impl Top {
    fn start(node: &Node) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&ours).unwrap();
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        let theirs = File::from(pty::ioctl_tiocgptpeer(&ours, flags).unwrap());
        let size = Winsize {
            ws_row: 24,
            ws_col: 120,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        termios::tcsetwinsize(&ours, size).unwrap();

        // In a session of its own, it cannot find the terminal that the tests run in.
        let process = Command::new("setsid")
            .args([
                env!("CARGO_BIN_EXE_vipctl"),
                "top",
                "--timeout",
                "60s",
                "--socket",
            ])
            .arg(node.path("vipd.sock"))
            .stdin(theirs.try_clone().unwrap())
            .stdout(theirs.try_clone().unwrap())
            .kill_on_drop(true)
            .spawn();
        Self {
            process: process.unwrap(),
            ends: (ours, theirs),
        }
    }

    /// Reads on until each of `words` has been written.
    async fn expect(&mut self, words: &[&str]) {
        let mut bytes = Vec::new();
        let read = async || {
            // It ends in `WouldBlock`, with all that there is so far.
            let _ = self.ends.0.read_to_end(&mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        };
        until(read, |text| words.iter().all(|word| text.contains(word))).await;
    }

    fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.ends.1)
            .unwrap()
            .local_modes
            .contains(LocalModes::ECHO)
    }

    async fn expect_clean_end(mut self) {
        self.expect(&[LEAVE_ALTERNATE_SCREEN, SHOW_CURSOR]).await;
        let status = tokio::time::timeout(PATIENCE, self.process.wait()).await;
        assert!(status.unwrap().unwrap().success());
        assert!(!self.is_raw());
    }
}

#[tokio::test]
async fn it_follows_a_daemon_that_dies_and_comes_back() {
    let (mut node, _router) = Node::with_router(API_VIP).await;
    let mut top = Top::start(&node);
    top.expect(&["tor", "198.51.100.10"]).await;
    assert!(top.is_raw());

    node.end(Signal::KILL).await;
    top.expect(&["date:"]).await;
    node.start().await;
    // Only cells that change are written, and no other text has a "Q".
    node.ctl("announce 203.0.113.1 --owner QQQ").await.ok();
    top.expect(&["QQQ"]).await;

    top.ends.0.write_all(b"q").unwrap();
    top.expect_clean_end().await;
}

#[tokio::test]
async fn a_signal_restores_the_terminal() {
    let (node, _router) = Node::with_router("").await;
    let mut top = Top::start(&node);
    top.expect(&["tor"]).await;
    send(&top.process, Signal::TERM);
    top.expect_clean_end().await;
}

//! A full disk, which is a small tmpfs that only the node sees, and a daemon out of descriptors.

use lab::{Mood, Service, Signal, eventually_eq};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::*;

const KEPT: &str = "203.0.113.1/32";
const OTHER: &str = "203.0.113.2/32";

#[test]
fn full_disk_refuses_what_it_cannot_keep_and_loses_nothing() {
    let mut site = Site::with_small_disk();
    site.vipd.ctl(&format!("announce {KEPT}"));
    site.fill_disk();

    site.assert_refused(&format!("announce {OTHER}"), "nothing was changed");
    site.assert_refused(&format!("announce {OTHER}"), "No space left");
    site.vipd.ctl("announce 203.0.113.3 --ttl 1h");
    site.router.await_table(&[VIP_V4, KEPT, "203.0.113.3/32"]);

    site.crash();
    site.router.await_table(&[VIP_V4, KEPT]);
    site.free_disk();
    site.vipd.ctl(&format!("announce {OTHER}"));
    site.crash();
    site.router.await_table(&[VIP_V4, KEPT, OTHER]);
}

#[test]
fn full_disk_stops_no_withdrawal_and_they_are_saved_later() {
    let mut site = Site::with_small_disk();
    site.vipd
        .ctl(&format!("announce {KEPT} {OTHER} 203.0.113.3"));
    site.fill_disk();

    for (command, remaining) in [
        ("withdraw 203.0.113.3", &[VIP_V4, KEPT, OTHER][..]),
        (&format!("announce {KEPT} --replace"), &[VIP_V4, KEPT]),
        ("withdraw --all", &[VIP_V4]),
    ] {
        site.assert_refused(command, "a restart would undo it");
        site.router.await_table(remaining);
    }

    site.free_disk();
    let warnings = || site.vipd.json::<serde_json::Value>("status")["warnings"].to_string();
    eventually_eq("the list of warnings", warnings, "[]");
    site.crash();
    site.vipd.ctl(&format!("announce {OTHER}"));
    site.router.await_table(&[VIP_V4, OTHER]);
}

/// The route is gone from memory, but a crash would bring it back, and for good.
#[test]
fn full_disk_acknowledges_nothing_that_the_file_contradicts() {
    let site = Site::with_small_disk();
    site.vipd.ctl(&format!("announce {KEPT}"));
    site.fill_disk();
    site.assert_refused(&format!("withdraw {KEPT}"), "a restart would undo it");

    site.assert_refused(&format!("announce {KEPT} --ttl 1h"), "nothing was changed");
    site.assert_refused("withdraw --all", "a restart would undo it");
    // The file knows nothing of this one.
    site.vipd.ctl(&format!("announce {OTHER} --ttl 1h"));
    site.vipd.ctl(&format!("withdraw {OTHER}"));
}

#[test]
fn without_descriptors_sessions_last_and_a_vip_that_cannot_be_probed_goes() {
    let rack = Rack::new();
    let _service = Service::start(&rack.node, Mood::Well);
    let router = rack.router(Kind::Bird, node(NODE_V4).bfd());
    let config = listening(&managed(&config(TOR_V4, BFD))) + &probe("5s");
    let mut vipd = Vipd::start(&rack.node, &config);
    vipd.ctl(&format!("announce {KEPT}"));
    router.await_table(&[VIP_V4, KEPT]);
    vipd.await_peer("BFD is up", Peer::has_bfd_up);

    limit_descriptors(&mut vipd, Some(0));
    let mut caller = raw::Peer::dial(&rack.tor, TOR_V6, NODE_V6);
    router.await_table(&[KEPT]);
    eventually_eq(
        "the VIP's presence",
        || rack.node.has_address(VIP_V4),
        false,
    );
    vipd.process().await_log("cannot accept a connection");
    assert_table_stays(&router, &[KEPT]);
    router.await_bfd(&[NODE_V4]);

    limit_descriptors(&mut vipd, None);
    router.await_table(&[VIP_V4, KEPT]);
    caller.expect_closed_with(6, 5);
    assert_undisturbed(&vipd);
    let log = vipd.process().log();
    assert!(log.contains("Too many open files"), "{log}");
    assert!(log.lines().count() < MOST_LOG_LINES, "{log}");
}

#[test]
fn without_descriptors_a_stop_still_withdraws() {
    let rack = Rack::new();
    let (mut vipd, mut peer) = rack.scripted(&managed(&config(TOR_V4, "")));
    peer.establish(tor_open());
    peer.expect_routes();

    limit_descriptors(&mut vipd, Some(0));

    assert!(vipd.terminate().success());
    peer.expect_closed_with(6, 2);
    assert!(!rack.node.has_address(VIP_V4));
}

/// A save takes several descriptors, and may run out at any of them.
#[test]
fn with_few_descriptors_a_route_is_on_disk_exactly_if_it_was_acknowledged() {
    let mut site = Site::with_small_disk();
    let mut outcomes = Vec::new();

    // The first goes to the client's connection.
    for spare in 1..=4 {
        site.router.await_route(VIP_V4);
        let open = site.vipd.process().descriptors();
        let last_free = (0..).filter(|fd| !open.contains(fd)).nth(spare - 1);
        limit_descriptors(&mut site.vipd, last_free.map(|fd| u64::from(fd) + 1));
        let prefix = format!("203.0.113.{spare}/32");
        let answer = site.vipd.try_ctl(&format!("announce {prefix}"));

        site.crash();
        let is_kept = site.vipd.ctl("routes").contains(&prefix);
        assert_eq!(is_kept, answer.status.success(), "{answer:?}");
        outcomes.push(is_kept);
    }
    assert_eq!(outcomes.last(), Some(&true));
}

struct Site {
    vipd: Vipd,
    router: Router,
    rack: Rack,
}

impl Site {
    fn with_small_disk() -> Self {
        let rack = Rack::new();
        rack.node.run("mkdir state");
        rack.node.run("mount -t tmpfs -o size=64k tmpfs state");
        let router = rack.router(Kind::Bird, node(NODE_V4).passive());
        let vipd = rack.vipd(TOR_V4, "");
        Self { vipd, router, rack }
    }

    fn fill_disk(&self) {
        let fill = "dd if=/dev/zero of=state/ballast bs=4k count=32";
        let complaint = self.rack.node.try_run(fill).unwrap_err();
        assert!(complaint.contains("No space left"), "{complaint}");
    }

    fn free_disk(&self) {
        self.rack.node.run("rm state/ballast");
    }

    fn crash(&mut self) {
        self.vipd.process().signal(Signal::KILL);
        self.vipd.process().await_exit();
        self.router.await_table(&[]);
        self.vipd = self.rack.vipd(TOR_V4, "");
    }

    #[track_caller]
    fn assert_refused(&self, command: &str, saying: &str) {
        let answer = self.vipd.try_ctl(command);
        let is_refused = answer.status.code() == Some(1) && answer.stderr.contains(saying);
        assert!(is_refused, "{command}: {answer:?}");
    }
}

/// Lets the daemon open only descriptors with numbers below `limit`.
fn limit_descriptors(vipd: &mut Vipd, limit: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = limit.or(maximum);
    let pid = Pid::from_raw(vipd.process().id().cast_signed()).expect("a process");
    prlimit(Some(pid), Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

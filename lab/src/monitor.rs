use crate::{Host, Process, eventually, net};

/// A record of the routes and addresses that change in a host's kernel, however briefly.
pub struct Monitor {
    process: Process,
    markers: u32,
}

impl Host {
    /// Starts to record.
    pub fn monitor(&self) -> Monitor {
        let mut command = self.command("ip");
        let process = self.spawn(
            "monitor",
            command.args(["-oneline", "monitor", "route", "address"]),
        );
        let mut monitor = Monitor {
            process,
            markers: 0,
        };
        monitor.catch_up();
        monitor
    }
}

impl Monitor {
    /// The deletions so far of a route to, or the address of, any of `prefixes`.
    pub fn deletions(&mut self, prefixes: &[&str]) -> Vec<String> {
        let mut changes = self.changes(prefixes);
        changes.retain(|line| line.starts_with("Deleted"));
        changes
    }

    /// Like [`deletions`](Self::deletions), with additions and changes of next hops as well.
    pub fn changes(&mut self, prefixes: &[&str]) -> Vec<String> {
        self.catch_up();
        let addresses = Vec::from_iter(prefixes.iter().map(|p| net(p).addr().to_string()));
        let names_one = |line: &&str| {
            line.split([' ', '/'])
                .any(|w| addresses.iter().any(|a| a == w))
        };
        let log = self.process.log();
        log.lines().filter(names_one).map(str::to_owned).collect()
    }

    /// Makes a change of its own, in a table that nothing uses, and waits to see it recorded.
    fn catch_up(&mut self) {
        self.markers += 1;
        let marker = format!("table {}", 9000 + self.markers);
        let mark = || {
            for verb in ["add", "delete"] {
                let host = self.process.host();
                host.run(&format!("ip route {verb} blackhole 240.0.0.1 {marker}"));
            }
            self.process.log()
        };
        eventually("the monitor catches up", mark, |log| log.contains(&marker));
    }
}

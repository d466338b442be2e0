//! `vipd-openstack` announcing many load balancers of a real Octavia.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::cloud::{Announcer, Api, Balancer, Cloud, Gateway, Project};
use lab::{PATIENCE, eventually_eq};
use serde_json::json;

use crate::Result;
use crate::report::{Report, grouped, milliseconds};

/// The program's default.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A copy's VIP is this plus its number.
const FIRST_VIP: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 0);
const MEASURES: [&str; 3] = [
    "calls in an idle pass",
    "an idle pass, ms",
    "from a health change to the router, ms",
];

pub(crate) fn measure(report: &mut Report<'_>, count: u32) {
    let count = count.max(2);
    let project = Project::new(Cloud::shared());
    project.proxy.ask_for_whole_lists();
    let copies = Copies::make(&project, count - 1);
    let gateway = Gateway::start(&project.lab, "");
    let announcer = project.announce_tag(&gateway, "");
    let routes = || gateway.router.routes().len();
    eventually_eq("the number of routes", routes, count as usize);

    let runs = Cell::new(0);
    let work = format!("Octavia, {} load balancers", grouped(count));
    report.compare(&work, MEASURES, &["vipd-openstack"], |_| {
        runs.set(runs.get() + 1);
        let (calls, seconds) = idle_pass(&project, &announcer)?;
        // Multiples of the golden ratio spread the changes evenly over the interval.
        sleep(POLL_INTERVAL.mul_f64((f64::from(runs.get()) * 0.618).fract()));
        let delay = withdrawal(&copies, &gateway, runs.get() % copies.count + 1)?;
        Ok([calls as f64, seconds * 1e3, milliseconds(delay)])
    });
}

/// The calls to Octavia and Neutron from the end of one pass to the end of the next, and how many
/// seconds that pass took.
fn idle_pass(project: &Project, announcer: &Announcer) -> Result<(usize, f64)> {
    let await_end = || {
        let polls = announcer.metric("polls_total");
        time_until(|| announcer.metric("polls_total") != polls)
    };
    await_end()?;
    project.proxy.clear();
    await_end()?;
    let mut calls = project.proxy.calls();
    calls.retain(|call| call.api != Api::Keystone);
    let seconds = announcer.metric("last_poll_duration_seconds");
    Ok((calls.len(), seconds.ok_or("a metric is missing")?))
}

fn withdrawal(copies: &Copies<'_>, gateway: &Gateway, number: u32) -> Result<Duration> {
    let prefix = format!("{}/32", Ipv4Addr::from(FIRST_VIP.to_bits() + number));
    let is_routed = || !gateway.router.host().gateways(&prefix).is_empty();
    time_until(is_routed)?;
    copies.set_health(number, "ERROR");
    let delay = time_until(|| !is_routed());
    copies.set_health(number, "ONLINE");
    delay
}

fn time_until(is_done: impl Fn() -> bool) -> Result<Duration> {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > PATIENCE {
            return Err("gave up waiting for the announcer".into());
        }
        sleep(Duration::from_millis(25));
    }
    Ok(start.elapsed())
}

/// Copies of one real load balancer's rows in Octavia's database. The API serves them like any
/// other, and they take a moment to make, where real ones take seconds each. A copy's IDs are the
/// original's, with its number in place of the first eight digits.
struct Copies<'a> {
    project: &'a Project,
    original: Balancer,
    count: u32,
}

impl<'a> Copies<'a> {
    fn make(project: &'a Project, count: u32) -> Self {
        let copies = Self {
            project,
            original: project.add_balancer(1, json!({})),
            count,
        };
        for (table, keys, id) in copies.tables() {
            let renumber = |key| format!("{key} = CONCAT(LPAD(seq, 8, '0'), SUBSTR({key}, 9))");
            let mut changes = Vec::from_iter(keys.iter().map(renumber));
            if table == "vip" {
                changes.push(format!(
                    "ip_address = INET_NTOA({} + seq)",
                    FIRST_VIP.to_bits()
                ));
            }
            copies.sql(&format!(
                "CREATE TEMPORARY TABLE copy SELECT * FROM {table}, seq_1_to_{count} WHERE {} = '{id}';
                 UPDATE copy SET {};
                 ALTER TABLE copy DROP seq;
                 INSERT INTO {table} SELECT * FROM copy",
                keys[0],
                changes.join(", "),
            ));
        }
        copies
    }

    /// Each table, before those that refer to it; its columns of IDs; and the original's value in
    /// the first of those.
    fn tables(&self) -> [(&'static str, &'static [&'static str], &str); 6] {
        let (id, pool) = (&self.original.id, &self.original.pools[0]);
        [
            ("load_balancer", &["id"], id),
            ("vip", &["load_balancer_id", "port_id"], id),
            ("tags", &["resource_id"], id),
            ("pool", &["id", "load_balancer_id"], &pool.id),
            ("member", &["id", "pool_id"], &pool.member_id),
            (
                "listener",
                &["id", "load_balancer_id", "default_pool_id"],
                &pool.listener_id,
            ),
        ]
    }

    fn set_health(&self, number: u32, status: &str) {
        let pool = &self.original.pools[0];
        let [pool, member] =
            [&pool.id, &pool.member_id].map(|id| format!("{number:08}{}", &id[8..]));
        self.sql(&format!(
            "UPDATE pool, member SET pool.operating_status = '{status}', member.operating_status = '{status}'
             WHERE pool.id = '{pool}' AND member.id = '{member}'"
        ));
    }

    fn sql(&self, statements: &str) {
        let host = &self.project.host;
        let mut command = host.command("mariadb");
        command
            .args(["--no-defaults", "--socket"])
            .arg(self.project.path("run/db.sock"));
        let output = host.output(command.args(["octavia", "--execute", statements]));
        output.into_result().expect("change Octavia's database");
    }
}

impl Drop for Copies<'_> {
    fn drop(&mut self) {
        for (table, keys, id) in self.tables().into_iter().rev() {
            let (key, tail) = (keys[0], &id[8..]);
            self.sql(&format!(
                "DELETE FROM {table} WHERE {key} LIKE '%{tail}' AND {key} != '{id}'"
            ));
        }
    }
}

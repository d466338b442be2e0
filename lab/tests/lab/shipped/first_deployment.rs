//! Follows docs/first-deployment.md word for word.

use lab::{Host, Lab, Process, Switch, eventually_eq, eventually_ok, link};

use super::{debian, manual};

#[test]
fn the_guide_works_as_written() {
    let mut site = Site::new();
    let blocks = manual::blocks("docs/first-deployment.md");
    let (_picture, steps) = blocks.split_first().unwrap();
    for step in steps {
        eprintln!("{}", step.text);
        let (heading, body) = step.text.split_once('\n').unwrap();
        let heading = heading.strip_prefix("# on ").expect("a block says where");
        let (place, file) = heading.split_once(": ").unwrap_or((heading, ""));
        for host in site.hosts(place) {
            match (step.language.as_str(), body) {
                ("sh", "systemctl enable --now vipd\n") => {
                    site.daemons.push(debian::start_unit(&host));
                }
                ("sh", _) => drop(shell(&host, body).unwrap()),
                ("console", _) => await_transcript(&host, body),
                _ => debian::put_file(&host, file, body),
            }
        }
    }
    let paths = || site.router.gateways("198.51.100.10/32").len();
    eventually_eq("the number of nodes that serve at the end", paths, 2);
}

/// What the guide takes for granted.
struct Site {
    daemons: Vec<Process>,
    _switch: Switch,
    router: Host,
    client: Host,
    nodes: [Host; 2],
}

impl Site {
    fn new() -> Self {
        let lab = Lab::new();
        let (router, client, switch) = (lab.host("router"), lab.host("client"), lab.switch("lan"));
        switch.attach(router.port("eth0", &["192.0.2.1/24"]));
        link(
            router.port("eth1", &["203.0.113.1/24"]),
            client.port("eth0", &["203.0.113.2/24"]),
        );
        client.run("ip route add default via 203.0.113.1");
        let package = debian::build(lab.folder());
        let nodes = [1, 2].map(|number| {
            let node = lab.host(&format!("node{number}"));
            switch.attach(node.port("eth0", &[&format!("192.0.2.1{number}/24")]));
            node.run("ip route add default via 192.0.2.1");
            debian::install(&node, &package);
            node
        });

        router.sysctl("net/ipv4/ip_forward", "1");
        debian::give_own_files(&router);
        router.run("mkdir /run/bird");
        let bird = router.spawn("bird", router.command("bird").arg("-f"));
        eventually_ok("BIRD answers", || router.try_run("birdc show status"));
        Self {
            daemons: vec![bird],
            _switch: switch,
            router,
            client,
            nodes,
        }
    }

    fn hosts(&self, place: &str) -> Vec<Host> {
        match place {
            "the router" => vec![self.router.clone()],
            "the client" => vec![self.client.clone()],
            "node1" => vec![self.nodes[0].clone()],
            "node2" => vec![self.nodes[1].clone()],
            "each node" => self.nodes.to_vec(),
            _ => panic!("the guide has no host called {place:?}"),
        }
    }
}

fn shell(host: &Host, script: &str) -> Result<String, String> {
    let mut bash = host.command("bash");
    bash.args(["-e", "-c", &format!("exec 2>&1\n{script}")]);
    // A new user's shell, with no proxy and none of the developer's own programs.
    bash.env_clear().env("PATH", "/usr/sbin:/usr/bin");
    host.output(&mut bash).into_result()
}

/// Runs each `$ command` until it prints what follows it.
fn await_transcript(host: &Host, transcript: &str) {
    for exchange in format!("\n{transcript}").split("\n$ ").skip(1) {
        let (command, expected) = exchange.split_once('\n').unwrap();
        let observe = || shell(host, command).map(|output| words(&output));
        let what = format!("the output of `{command}` on {}", host.name());
        eventually_eq(&what, observe, Ok(words(expected)));
    }
}

/// Without the spacing, and with any number of seconds for any other.
fn words(text: &str) -> String {
    let is_seconds = |word: &str| {
        word.strip_suffix('s')
            .is_some_and(|n| n.parse::<u8>().is_ok())
    };
    let words = text.split_whitespace();
    Vec::from_iter(words.map(|word| if is_seconds(word) { "Ns" } else { word })).join(" ")
}

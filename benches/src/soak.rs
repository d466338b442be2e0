//! One daemon under every kind of churn at once. Its memory and descriptors have to stay flat.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::raw::{self, Message, Open, Update};
use lab::{Footprint, Host, Kind, Lab, Mood, Neighbor, Router, RouterConfig, Service, Vipd};
use tokio::runtime::Runtime;
use vipd_proto::v1;

use crate::{Result, report::Report, runtime, table};

const ROUND: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 10;
/// Buffers and the allocator get this many samples to reach their working size.
const WARM_UP: usize = 2;
const MOST_GROWTH_KIB: usize = 1024;
/// A probe's connection comes and goes, and so may that of a client that has just left.
const MOST_EXTRA_DESCRIPTORS: usize = 4;

const ROUTES: u32 = 200;
const NODE: &str = "192.0.2.11";
const ROUTER: &str = "192.0.2.1";
const VISITOR_AS: u32 = 64999;
const VISITORS: u32 = 50;

pub(crate) fn measure(report: &mut Report, rounds: u32) {
    let measures = [
        "RSS after the warm-up, MiB",
        "RSS at the end, MiB",
        "descriptors after the warm-up",
        "descriptors at the end",
    ];
    report.compare("Soak", measures, &["vipd"], |_| {
        let samples = soak(rounds)?;
        let (warm, last) = (samples[WARM_UP], samples[samples.len() - 1]);
        if last.heap > warm.heap + MOST_GROWTH_KIB
            || last.descriptors > warm.descriptors + MOST_EXTRA_DESCRIPTORS
        {
            return Err(format!("it grew from {warm:?} to {last:?}").into());
        }
        let [warm_size, last_size] = [warm, last].map(|sample| sample.resident as f64 / 1024.0);
        let [warm_open, last_open] = [warm, last].map(|sample| sample.descriptors as f64);
        Ok([warm_size, last_size, warm_open, last_open])
    });
}

/// Prints each sample as it is taken. The first is from before any churn.
fn soak(rounds: u32) -> Result<Vec<Footprint>> {
    let mut site = Site::start()?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    let rounds_per_sample = rounds.div_ceil(SAMPLES);
    eprintln!("| Seconds | RSS, KiB | Of it heap and stacks | Descriptors | Threads |");
    for round in 0..=rounds_per_sample * SAMPLES {
        if round % rounds_per_sample == 0 {
            let sample = site.vipd.process().footprint();
            let Footprint {
                resident,
                heap,
                descriptors,
                threads,
            } = sample;
            let seconds = start.elapsed().as_secs();
            eprintln!("| {seconds} | {resident} | {heap} | {descriptors} | {threads} |");
            samples.push(sample);
        }
        site.churn(round)?;
        sleep((ROUND * (round + 1)).saturating_sub(start.elapsed()));
    }
    site.check_settles()?;
    Ok(samples)
}

struct Site {
    vipd: Vipd,
    router: Router,
    service: Service,
    node: Host,
    visitors: Host,
    runtime: Runtime,
}

impl Site {
    fn start() -> Result<Self> {
        let lab = Lab::new();
        let [node, tor, visitors] = ["node", "tor", "visitors"].map(|name| lab.host(name));
        lab::link(
            node.port("eth0", &["192.0.2.11/24"]),
            tor.port("eth0", &["192.0.2.1/24"]),
        );
        lab::link(
            node.port("eth1", &["198.18.0.11/24"]),
            visitors.port("eth0", &["198.18.0.1/24"]),
        );
        visitors.run("ip route add local 198.19.0.0/24 dev lo");
        visitors.run("ip route add default via 198.18.0.11");
        node.run("ip route add 198.19.0.0/24 via 198.18.0.1");
        let service = Service::start(&node, Mood::Well);
        let router = RouterConfig::new(64500, ROUTER)
            .neighbor(Neighbor::new(NODE, 64512).bfd())
            .start(Kind::Bird, &tor);
        let vipd = Vipd::start(&node, &config(0));
        router.await_bfd(&[NODE]);
        Ok(Self {
            vipd,
            router,
            service,
            node,
            visitors,
            runtime: runtime()?,
        })
    }

    /// Names, prefixes and attributes are new in each round, so that whatever is kept of them shows.
    fn churn(&self, round: u32) -> Result<()> {
        self.runtime.block_on(self.use_api(round))?;
        self.visit(round);
        self.scrape()?;
        let is_well = round % 10 < 5;
        self.service
            .set(if is_well { Mood::Well } else { Mood::Sick });
        if round % 10 == 2 {
            self.vipd.rewrite_config(&config(round));
            self.vipd.ctl("reload");
        }
        Ok(())
    }

    /// A client watches, takes a lease that it never renews, moves a saved route, and hangs up.
    async fn use_api(&self, round: u32) -> Result<()> {
        let mut client = vipd_proto::connect(self.vipd.socket()).await?;
        let _events = client.watch(v1::WatchRequest { recent: true }).await?;
        let group = |prefixes: Vec<Ipv4Addr>| v1::RouteGroup {
            prefixes: prefixes.iter().map(ToString::to_string).collect(),
            attributes: Some(v1::Attributes {
                med: Some(round),
                ..Default::default()
            }),
        };
        let leased = (round * ROUTES..(round + 1) * ROUTES).map(table::vip);
        let lease = v1::AnnounceRequest {
            owner: format!("client-{round}"),
            routes: vec![group(leased.collect())],
            ttl: Some((3 * ROUND).try_into()?),
        };
        client.announce(lease).await?;
        let saved = v1::ReplaceRoutesRequest {
            owner: "saver".to_owned(),
            routes: vec![group(vec![(0xac10_0000 + round).into()])],
            ttl: None,
        };
        client.replace_routes(saved).await?;
        Ok(())
    }

    /// A peer from the subnet comes, sends routes, and is thrown out for garbage.
    fn visit(&self, round: u32) {
        let address = format!("198.19.0.{}", 1 + round % VISITORS);
        let mut peer = raw::Peer::dial(&self.visitors, &address, "198.18.0.11");
        peer.establish(Open::new(VISITOR_AS, &address));
        for number in round * ROUTES..(round + 1) * ROUTES {
            let prefix = format!("{}/32", Ipv4Addr::from(0x1000_0000 + number));
            let path = [VISITOR_AS, 100_000 + number];
            peer.send(Message::Update(Update::announce(&prefix, &path, &address)));
        }
        peer.send_bytes(b"this is no BGP message");
        peer.expect_closed_with(1, 1);
    }

    fn scrape(&self) -> Result<()> {
        let mut stream = self.node.enter(|| TcpStream::connect("127.0.0.1:9179"))?;
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: vipd\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        if !response.starts_with("HTTP/1.1 200") {
            return Err(format!("/metrics answered {response}").into());
        }
        Ok(())
    }

    /// The router must be on its first session, and end up with just the routes that are wanted.
    fn check_settles(&self) -> Result<()> {
        self.service.set(Mood::Well);
        self.vipd.rewrite_config(&config(0));
        self.vipd.ctl("reload");
        self.vipd.ctl("withdraw --all --owner saver");
        self.router.await_table(&["198.51.100.1/32"]);
        match &self.vipd.await_established() {
            tor if tor.times_established == 1 && tor.has_bfd_up() => Ok(()),
            tor => Err(format!("the router's session was disturbed: {tor:?}").into()),
        }
    }
}

fn config(round: u32) -> String {
    let (url, vip) = (Service::URL, 1 + round % 250);
    format!(
        "asn = 64512
         listen = '0.0.0.0:179'
         host.manage = true
         metrics.listen = '127.0.0.1:9179'
         [[peer]]
         address = '{ROUTER}'
         asn = 64500
         bfd = {{ interval = '500ms', multiplier = 8 }}
         [[peer]]
         subnet = '198.19.0.0/24'
         asn = {VISITOR_AS}
         accept = 'all'
         [[vip]]
         name = 'vip-{round}'
         addresses = ['198.51.100.{vip}']
         [[vip.probe]]
         http = '{url}?{round}'
         interval = '200ms'
         timeout = '5s'"
    )
}

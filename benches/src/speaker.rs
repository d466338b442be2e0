//! `bgp_core::Speaker` on one thread, with its peer on another, over loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, sync::Arc};

use bgp_core::{Accept, PeerConfig, Route, Speaker, SpeakerConfig};
use bgp_wire::{AsPath, AttributeSet, Community, Family, Message, NextHop, Packer};
use ipnet::{IpNet, Ipv4Net};
use tokio::task::spawn_blocking;

use crate::Result;
use crate::peer::{self, Peer};
use crate::report::{Report, milliseconds};

const VIPS: u32 = 100_000;
const LEARNED_PREFIXES: u32 = 1_000_000;
const ATTRIBUTE_SETS: u32 = 100_000;

pub(crate) fn announce(report: &mut Report) -> Result<()> {
    let rows = [("100,000 VIPs to one peer, from Established", "ms")];
    report.measure(rows, || Ok([milliseconds(block_on(announce_once())?)]))
}

async fn announce_once() -> Result<Duration> {
    let speaker = start_speaker().await?;
    let vips = (0..VIPS).map(|index| IpNet::V4(Ipv4Addr::from(0x0a00_0000 + index).into()));
    speaker.announce(vips, &Route::new()).await?;
    let mut peer = connect(&speaker, Accept::None).await?;
    spawn_blocking(move || {
        let (start, mut count) = (peer.establish()?, 0);
        peer.read_until(|message| {
            if let Message::Update(update) = message {
                count += update.announced().flat_map(|group| group.prefixes).count();
            }
            count == VIPS as usize
        })?;
        Ok(start.elapsed())
    })
    .await?
}

pub(crate) fn learn(report: &mut Report) -> Result<()> {
    let rows = [
        ("Learn 1,000,000 prefixes", "ms"),
        ("Memory per learned prefix", "bytes"),
    ];
    report.measure(rows, || {
        let run = Command::new(env::current_exe()?)
            .arg("learn-once")
            .stderr(Stdio::inherit())
            .output()?;
        let figures = String::from_utf8(run.stdout)?;
        let (time, bytes) = figures
            .trim()
            .split_once(' ')
            .ok_or("a run of `learn` failed")?;
        Ok([time.parse()?, bytes.parse()?])
    })
}

/// Prints the milliseconds taken and the bytes per prefix.
pub(crate) fn learn_once() -> Result<()> {
    block_on(async {
        let table = Arc::new(synthetic_table()?);
        let speaker = start_speaker().await?;
        let mut peer = connect(&speaker, Accept::All).await?;
        let before = resident_bytes()?;

        let start = peer.establish()?;
        // The table stays resident to the end, or freeing it would hide what the speaker took.
        let sent = Arc::clone(&table);
        let _still_connected = spawn_blocking(move || peer.write(&sent).map(|()| peer)).await??;
        while speaker.peers().await[0].received < LEARNED_PREFIXES as usize {
            if start.elapsed() > peer::PATIENCE {
                return Err("the speaker did not learn every prefix".into());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let time = milliseconds(start.elapsed());
        println!(
            "{time} {}",
            (resident_bytes()? - before) / f64::from(LEARNED_PREFIXES)
        );
        Ok(())
    })
}

/// /24s in scattered order. Each attribute set has a path of four ASes and two communities.
fn synthetic_table() -> Result<Vec<u8>> {
    /// It shares no factor with the number of prefixes, so each comes up once.
    const STRIDE: u64 = 611_953;
    let next_hop = NextHop::V4(Ipv4Addr::new(192, 0, 2, 1));
    let per_set = LEARNED_PREFIXES / ATTRIBUTE_SETS;
    let prefix = |index: u32| {
        let scattered = (u64::from(index) * STRIDE % u64::from(LEARNED_PREFIXES)) as u32;
        IpNet::V4(Ipv4Net::new_assert(
            (0x2000_0000 + (scattered << 8)).into(),
            24,
        ))
    };
    // Sized ahead, so that no freed memory lies around for the speaker to reuse unseen.
    let mut table = Vec::with_capacity(128 * ATTRIBUTE_SETS as usize);
    let mut attributes = AttributeSet::default();
    for set in 0..ATTRIBUTE_SETS {
        attributes.as_path =
            AsPath::sequence([peer::ASN, 1 + set % 1000, 2000 + set % 997, 100_000 + set]);
        attributes.communities = vec![Community::new(64500, 1), Community(set)];
        Packer::announce(peer::codec(), &attributes, Family::IPV4_UNICAST, next_hop)?
            .pack_all((set * per_set..(set + 1) * per_set).map(prefix), &mut table)?;
    }
    Ok(table)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work)
}

async fn start_speaker() -> Result<Speaker> {
    Ok(Speaker::start(SpeakerConfig::new(64512).router_id(Ipv4Addr::new(192, 0, 2, 11))).await?)
}

async fn connect(speaker: &Speaker, accept: Accept) -> Result<Peer> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    speaker
        .add_peer(
            PeerConfig::new(address.ip(), peer::ASN)
                .port(address.port())
                .accept(accept),
        )
        .await?;
    spawn_blocking(move || Peer::accept(&listener)).await?
}

/// The heap and stacks as the kernel counts them, the allocator's overhead included.
fn resident_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(field
        .ok_or("the kernel reports no RssAnon")?
        .trim()
        .parse::<f64>()?
        * 1024.0)
}

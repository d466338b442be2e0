//! `bgp_core::Speaker` on one thread, with its peer on another, over loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::{env, process::Command, sync::Arc, time::Duration};

use bgp_core::{Accept, PeerConfig, Route, Speaker, SpeakerConfig};
use ipnet::Ipv4Net;
use tokio::task::spawn_blocking;

use crate::peer::{self, Peer};
use crate::report::{Report, figures_from, grouped, milliseconds};
use crate::{Result, Scale, runtime, table, usage};

const CONTENDER: [&str; 1] = ["vipd's bgp-core"];

pub(crate) fn measure(report: &mut Report<'_>, scale: Scale) {
    let vips = scale.of(100_000);
    let work = format!("Embedded, {} VIPs to 1 peer", grouped(vips));
    report.compare(&work, ["from Established, ms"], &CONTENDER, |_| {
        Ok([milliseconds(runtime()?.block_on(announce(vips))?)])
    });

    let prefixes = scale.of(table::FULL);
    let work = format!("Embedded, learn {} prefixes", grouped(prefixes));
    report.compare(&work, ["ms", "bytes per prefix"], &CONTENDER, |_| {
        figures_from(
            Command::new(env::current_exe()?)
                .arg("learn-once")
                .arg(prefixes.to_string()),
        )
    });
}

async fn announce(vips: u32) -> Result<Duration> {
    let speaker = start_speaker().await?;
    speaker
        .announce((0..vips).map(table::vip).map(Ipv4Net::from), &Route::new())
        .await?;
    let mut peer = connect(&speaker).await?;
    spawn_blocking(move || {
        let start = peer.establish()?;
        Ok(peer.await_prefixes(vips)? - start)
    })
    .await?
}

/// Prints the milliseconds taken and the bytes per prefix. It needs a fresh heap each time.
pub(crate) fn learn_once(prefixes: u32) -> Result<()> {
    runtime()?.block_on(async {
        let updates = Arc::new(table::updates(prefixes)?);
        let speaker = start_speaker().await?;
        let mut peer = connect(&speaker).await?;
        let before = usage::own_heap_bytes()?;

        let start = peer.establish()?;
        // The UPDATEs stay resident to the end, or freeing them would hide what the speaker took.
        let sent = Arc::clone(&updates);
        let _still_connected = spawn_blocking(move || peer.write(&sent).map(|()| peer)).await??;
        while speaker.peers().await[0].received < prefixes as usize {
            if start.elapsed() > peer::PATIENCE {
                return Err("the speaker did not learn every prefix".into());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let time = milliseconds(start.elapsed());
        println!(
            "{time} {}",
            (usage::own_heap_bytes()? - before) / f64::from(prefixes)
        );
        Ok(())
    })
}

async fn start_speaker() -> Result<Speaker> {
    Ok(Speaker::start(SpeakerConfig::new(64512).router_id(Ipv4Addr::new(192, 0, 2, 11))).await?)
}

async fn connect(speaker: &Speaker) -> Result<Peer> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let config = PeerConfig::new(address.ip(), peer::ASN).port(address.port());
    speaker
        .add_peer(config.accept(Accept::All).max_prefixes(10 * table::FULL))
        .await?;
    spawn_blocking(move || {
        let mut peer = Peer::accept(&listener)?;
        peer.open(0).map(|()| peer)
    })
    .await?
}

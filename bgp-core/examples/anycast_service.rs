//! A service that announces its own anycast address for as long as it serves.
//!
//! ```text
//! cargo run --example anycast_service -- 192.0.2.1:179 198.51.100.10:8080
//! ```
//!
//! The first argument is the router, which expects AS 64512. The second is what clients connect to;
//! that address must already be on this host, usually on `lo`.

use std::error::Error;
use std::net::SocketAddr;

use bgp_core::{Event, PeerAs, PeerConfig, Route, Speaker, SpeakerConfig};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Result<Vec<SocketAddr>, _> =
        std::env::args().skip(1).map(|a| a.parse()).collect();
    let Ok(&[router, vip]) = arguments.as_deref() else {
        return Err("usage: anycast_service ROUTER:PORT VIP:PORT".into());
    };

    // Listen first, so that the router never sends a client to a closed port.
    let listener = TcpListener::bind(vip).await?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let speaker = Speaker::start(SpeakerConfig::new(64512).shared_addresses([vip.ip()])).await?;
    let mut events = speaker.subscribe();
    speaker
        .add_peer(PeerConfig::new(router.ip(), PeerAs::External).port(router.port()))
        .await?;
    speaker.announce([vip.ip()], &Route::new()).await?;

    let greeting = format!("served by {}\n", speaker.router_id());
    loop {
        tokio::select! {
            client = listener.accept() => {
                if let Err(error) = client?.0.write_all(greeting.as_bytes()).await {
                    eprintln!("a client left early: {error}");
                }
            }
            Some(event) = events.next() => match event {
                Event::PeerUp { peer, .. } => println!("{peer} is up"),
                Event::PeerDown { peer, reason, .. } => println!("{peer} is down: {reason}"),
                _ => {}
            },
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
        }
    }
    speaker.shutdown("the service is stopping").await;
    Ok(())
}

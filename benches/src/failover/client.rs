//! A client that opens a new connection to the VIP every millisecond.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use lab::{Host, eventually_eq};
use netlink_sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket, protocols::NETLINK_ROUTE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{self, MissedTickBehavior};

use super::{VIP, contender::Role};
use crate::report::{GIVEN_UP, milliseconds};
use crate::{Result, runtime, service};

/// Shorter than TCP's first retransmission, so a lost packet is a failed request.
const TIMEOUT: Duration = Duration::from_millis(190);
const BEFORE_FAULT: Duration = Duration::from_millis(100);
/// The standby has taken over once it has answered every request for this long.
const STEADY: Duration = Duration::from_millis(400);
const LIMIT: Duration = Duration::from_secs(25);

#[derive(Default)]
pub(super) struct Traffic {
    /// When each finished request began, in that order, and who answered it.
    requests: Vec<(Instant, Option<Role>)>,
    /// When the router's kernel changed a route.
    pub(super) route_changes: Vec<Instant>,
}

impl Traffic {
    /// Milliseconds from the first request that failed to the first that no failure follows.
    pub(super) fn outage(&self) -> f64 {
        let failed = |(_, answer): &(Instant, Option<Role>)| answer.is_none();
        match self
            .requests
            .iter()
            .position(failed)
            .zip(self.requests.iter().rposition(failed))
        {
            _ if !self.has_failed_over() => GIVEN_UP,
            Some((first, last)) => milliseconds(self.requests[last + 1].0 - self.requests[first].0),
            None => 0.0,
        }
    }

    pub(super) fn failures(&self) -> f64 {
        let failures = self
            .requests
            .iter()
            .filter(|(_, answer)| answer.is_none())
            .count();
        if self.has_failed_over() {
            failures as f64
        } else {
            GIVEN_UP
        }
    }

    fn has_failed_over(&self) -> bool {
        let mut steady = self
            .requests
            .iter()
            .rev()
            .take_while(|(_, answer)| *answer == Some(Role::Standby));
        steady
            .next()
            .is_some_and(|(last, _)| steady.any(|(start, _)| *last - *start >= STEADY))
    }

    fn record(&mut self, start: Instant, answer: Option<Role>) {
        let place = self
            .requests
            .partition_point(|(earlier, _)| *earlier < start);
        self.requests.insert(place, (start, answer));
    }
}

pub(super) fn await_answer_from(client: &Host, role: Role) -> Result<()> {
    client.enter(|| {
        let runtime = runtime()?;
        eventually_eq(
            "the node that answers",
            || runtime.block_on(request()),
            Some(role),
        );
        Ok(())
    })
}

/// Causes the fault under traffic, and says when. The traffic ends when the standby has taken over.
pub(super) fn send_traffic(
    client: &Host,
    router: &Host,
    fault: impl FnOnce(),
) -> Result<(Instant, Traffic)> {
    const IPV4_ROUTES_GROUP: u32 = 0x40;
    let runtime = runtime()?;
    let mut routes =
        router.enter(|| runtime.block_on(async { TokioSocket::new(NETLINK_ROUTE) }))?;
    routes
        .socket_mut()
        .bind(&SocketAddr::new(0, IPV4_ROUTES_GROUP))?;
    let (running, is_running) = mpsc::channel();
    thread::scope(|scope| {
        let sender =
            scope.spawn(|| client.enter(|| runtime.block_on(keep_requesting(routes, running))));
        is_running.recv()?;
        thread::sleep(BEFORE_FAULT);
        let start = Instant::now();
        fault();
        Ok((start, sender.join().unwrap()?))
    })
}

async fn keep_requesting(routes: TokioSocket, running: mpsc::Sender<()>) -> Result<Traffic> {
    let traffic = Arc::new(Mutex::new(Traffic::default()));
    tokio::spawn(watch_routes(routes, Arc::clone(&traffic)));
    let mut ticks = time::interval(Duration::from_millis(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    running.send(())?;
    let start = Instant::now();
    while start.elapsed() < LIMIT && !traffic.lock().unwrap().has_failed_over() {
        ticks.tick().await;
        let traffic = Arc::clone(&traffic);
        tokio::spawn(async move {
            let (start, answer) = (Instant::now(), request().await);
            traffic.lock().unwrap().record(start, answer);
        });
    }
    time::sleep(TIMEOUT).await;
    Ok(std::mem::take(&mut traffic.lock().unwrap()))
}

async fn watch_routes(routes: TokioSocket, traffic: Arc<Mutex<Traffic>>) -> io::Result<()> {
    loop {
        routes.recv_from_full().await?;
        traffic.lock().unwrap().route_changes.push(Instant::now());
    }
}

async fn request() -> Option<Role> {
    let exchange = async {
        let mut stream = TcpStream::connect((VIP, service::PORT)).await.ok()?;
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.ok()?;
        let mut response = Vec::with_capacity(256);
        stream.read_buf(&mut response).await.ok()?;
        [Role::Active, Role::Standby]
            .into_iter()
            .find(|role| response.ends_with(role.name().as_bytes()))
    };
    time::timeout(TIMEOUT, exchange).await.ok()?
}

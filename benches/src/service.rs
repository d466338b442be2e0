//! The HTTP service behind a VIP. `/bulk` is a mebibyte, and any other path is the service's name.

use std::{env, io, net::Ipv4Addr};

use lab::{Host, Process, eventually_eq};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::{Result, runtime};

pub(crate) const PORT: u16 = 8080;
pub(crate) const BULK_BYTES: usize = 1 << 20;

/// Starts it under the name of the host, and waits until it listens.
pub(crate) fn start(host: &Host) -> Result<Process> {
    let process = host.spawn(
        "service",
        host.command(env::current_exe()?)
            .args(["serve", host.name()]),
    );
    eventually_eq("the service listening", || host.listens_on(PORT), true);
    Ok(process)
}

pub(crate) fn serve(name: &str) -> Result<()> {
    let response = |body: &str| {
        &*format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .leak()
    };
    let (short, bulk) = (response(name), response(&"x".repeat(BULK_BYTES)));
    runtime()?.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        let listener = socket.listen(4096)?;
        loop {
            tokio::spawn(converse(listener.accept().await?.0, short, bulk));
        }
    })
}

async fn converse(mut stream: TcpStream, short: &str, bulk: &str) -> io::Result<()> {
    let mut request = Vec::with_capacity(1024);
    while stream.read_buf(&mut request).await? > 0 {
        if request.ends_with(b"\r\n\r\n") {
            let response = if request.starts_with(b"GET /bulk") {
                bulk
            } else {
                short
            };
            stream.write_all(response.as_bytes()).await?;
            request.clear();
        }
    }
    Ok(())
}

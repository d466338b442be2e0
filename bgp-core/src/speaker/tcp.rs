//! Setting up a session's TCP socket.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

use super::host::scoped;
use super::md5;
use crate::engine::Transport;

/// DSCP CS6, the class of routing protocols (RFC 4594 §3.2).
const NETWORK_CONTROL: u32 = 0xc0;

/// What waits in the kernel can be neither replaced nor overtaken by a withdrawal.
const MAX_UNSENT: u32 = 64 * 1024;

pub(super) async fn dial(source: IpAddr, transport: &Transport) -> io::Result<TcpStream> {
    let interface = transport.interface.as_deref();
    let remote = scoped(transport.remote, interface)?;
    let socket = Socket::new(
        Domain::for_address(remote),
        Type::STREAM.nonblocking(),
        None,
    )?;
    configure(&socket, transport)?;
    let local = scoped(SocketAddr::new(source, 0), interface)?;
    socket
        .bind(&local.into())
        .map_err(while_trying(format!("dial from {source}")))?;
    let stream = TcpSocket::from_std_stream(socket.into())
        .connect(remote)
        .await?;
    // Dialling a free port of this host, TCP can be given that very port and connect to itself.
    if stream.local_addr()? == remote {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

pub(super) fn adopt(socket: Socket, transport: &Transport) -> io::Result<TcpStream> {
    configure(&socket, transport)?;
    socket.set_nonblocking(true)?;
    TcpStream::from_std(socket.into())
}

/// Sends what fits at once on a socket that is about to be dropped.
pub(super) fn send_last(socket: &Socket, bytes: &[u8]) {
    let _ = socket.send_with_flags(bytes, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
}

fn configure(socket: &Socket, transport: &Transport) -> io::Result<()> {
    let remote = transport.remote.ip();
    if let Some(password) = &transport.password {
        md5::set_key(socket, remote.into(), Some(password))
            .map_err(while_trying("set the TCP-MD5 key"))?;
    }
    bind_interface(socket, transport.interface.as_deref())?;
    set_ttl_and_class(socket, remote, transport.ttl)?;
    match (transport.min_ttl, remote) {
        (None, _) => {}
        (Some(ttl), IpAddr::V4(_)) => socket.set_min_ttl_v4(ttl.into())?,
        (Some(ttl), IpAddr::V6(_)) => socket.set_min_hopcount_v6(ttl.into())?,
    }
    socket.set_tcp_user_timeout(transport.send_timeout)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)
}

pub(super) fn bind_interface(socket: &Socket, interface: Option<&str>) -> io::Result<()> {
    let Some(name) = interface else { return Ok(()) };
    socket
        .bind_device(Some(name.as_bytes()))
        .map_err(while_trying(format!("use interface {name}")))
}

/// Sets them for packets of `remote`'s family.
pub(super) fn set_ttl_and_class(socket: &Socket, remote: IpAddr, ttl: u8) -> io::Result<()> {
    if remote.is_ipv4() {
        socket.set_ttl_v4(ttl.into())?;
        socket.set_tos_v4(NETWORK_CONTROL)
    } else {
        socket.set_unicast_hops_v6(ttl.into())?;
        socket.set_tclass_v6(NETWORK_CONTROL)
    }
}

pub(super) fn while_trying<E: Into<io::Error>>(
    action: impl AsRef<str>,
) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("cannot {}: {}", action.as_ref(), cause.into()))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_peer_that_reads_nothing_times_out_though_every_write_was_accepted() {
        let listener = TcpSocket::new_v4().unwrap();
        listener.set_recv_buffer_size(1024).unwrap();
        listener.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let listener = listener.listen(1).unwrap();
        let transport = Transport {
            remote: listener.local_addr().unwrap(),
            source: None,
            interface: None,
            password: None,
            ttl: 1,
            min_ttl: None,
            send_timeout: Some(Duration::from_secs(1)),
        };
        let mut stream = dial(Ipv4Addr::LOCALHOST.into(), &transport).await.unwrap();
        let _deaf = listener.accept().await.unwrap();

        stream.write_all(&[0; 16 * 1024]).await.unwrap();
        let outcome = tokio::time::timeout(Duration::from_secs(60), stream.read_u8()).await;
        assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    }
}

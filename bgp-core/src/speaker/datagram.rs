//! Receiving a datagram together with its TTL and the address that it was sent to.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt,
};
use socket2::{Domain, Socket};

use super::host::ip_of;

/// What came with a datagram. What the kernel did not tell is zero, which passes no check.
pub(super) struct Envelope {
    pub(super) len: usize,
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) interface: u32,
    pub(super) ttl: u8,
}

/// Asks the kernel for what `receive` reports.
pub(super) fn want_envelopes(socket: &Socket) -> io::Result<()> {
    if socket.domain()? == Domain::IPV4 {
        setsockopt(socket, sockopt::Ipv4RecvTtl, &true)?;
        setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?;
    } else {
        setsockopt(socket, sockopt::Ipv6RecvHopLimit, &true)?;
        setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    }
    Ok(())
}

pub(super) fn receive(socket: &Socket, buffer: &mut [u8]) -> io::Result<Envelope> {
    let mut control = nix::cmsg_space!(libc::in6_pktinfo, libc::c_int);
    let mut buffers = [IoSliceMut::new(buffer)];
    let flags = MsgFlags::MSG_DONTWAIT;
    let message =
        recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
    let unknown = Ipv4Addr::UNSPECIFIED.into();
    let from = message.address.as_ref().and_then(ip_of).unwrap_or(unknown);
    let mut envelope = Envelope {
        len: message.bytes,
        from,
        to: unknown,
        interface: 0,
        ttl: 0,
    };
    for item in message.cmsgs()? {
        match item {
            ControlMessageOwned::Ipv4Ttl(ttl) | ControlMessageOwned::Ipv6HopLimit(ttl) => {
                envelope.ttl = ttl.try_into().unwrap_or(0);
            }
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                envelope.to = Ipv4Addr::from(info.ipi_addr.s_addr.to_ne_bytes()).into();
                envelope.interface = info.ipi_ifindex.cast_unsigned();
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                envelope.to = Ipv6Addr::from(info.ipi6_addr.s6_addr).into();
                envelope.interface = info.ipi6_ifindex;
            }
            _ => {}
        }
    }
    Ok(envelope)
}

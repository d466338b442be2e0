//! Choosing the address to dial from.
//!
//! The kernel may pick a VIP. The router's answers would then go to whichever node it prefers, and
//! the session would end with the VIP's next withdrawal.

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;

use socket2::{Domain, Protocol, Socket, Type};

use super::host::{interface_index, scoped};
use super::shared::Shared;
use super::tcp::bind_interface;
use crate::config::is_link_local;
use crate::engine::Transport;

/// The configured source, or the kernel's choice, or another address of the outgoing interface if
/// that is shared. If there is no other, the shared one is returned for the engine to refuse.
pub(super) async fn choose(shared: &Arc<Shared>, transport: &Transport) -> io::Result<IpAddr> {
    if let Some(source) = transport.source {
        return Ok(source);
    }
    let preferred = kernels_choice(transport)?;
    if !shared.engine(|engine, _| engine.is_shared(preferred)) {
        return Ok(preferred);
    }
    let remote = transport.remote.ip();
    let index = match &transport.interface {
        Some(name) => interface_index(name)?,
        None => outgoing_interface(remote)?,
    };
    let host = shared.host().await?;
    let addresses = host
        .interface(index)
        .map_or(&[][..], |interface| &interface.addresses);
    let kind = |address: IpAddr| {
        (
            address.is_ipv4(),
            address.is_loopback(),
            is_link_local(address),
        )
    };
    let other = shared.engine(|engine, _| {
        let candidates = addresses
            .iter()
            .filter(|own| kind(own.addr()) == kind(remote));
        let own = candidates.filter(|own| !engine.is_shared(own.addr()));
        own.min_by_key(|own| !own.contains(&remote))
    });
    Ok(other.map_or(preferred, |own| own.addr()))
}

/// Connecting a UDP socket looks the route up and sends nothing.
fn kernels_choice(transport: &Transport) -> io::Result<IpAddr> {
    let interface = transport.interface.as_deref();
    let socket = Socket::new(Domain::for_address(transport.remote), Type::DGRAM, None)?;
    bind_interface(&socket, interface)?;
    socket.connect(&scoped(transport.remote, interface)?.into())?;
    Ok(std::net::UdpSocket::from(socket).local_addr()?.ip())
}

/// Asks rtnetlink(7), which answers before `send` returns.
fn outgoing_interface(remote: IpAddr) -> io::Result<u32> {
    let netlink = Some(Protocol::from(libc::NETLINK_ROUTE));
    let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM.nonblocking(), netlink)?;
    socket.send(&route_request(remote))?;
    let mut reply = [0; 1024];
    let len = socket.read(&mut reply)?;
    interface_in_reply(&reply[..len]).ok_or_else(|| io::ErrorKind::NetworkUnreachable.into())
}

/// The size of `struct nlmsghdr`, and of that and `struct rtmsg` together.
const HEADER: usize = 16;
const HEADERS: usize = HEADER + 12;

fn route_request(remote: IpAddr) -> Vec<u8> {
    let (family, address) = match remote {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let attribute_len = 4 + address.len();
    let mut request = Vec::from(((HEADERS + attribute_len) as u32).to_ne_bytes());
    request.extend(libc::RTM_GETROUTE.to_ne_bytes());
    request.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request.resize(HEADER, 0);
    request.extend([family as u8, address.len() as u8 * 8]);
    request.resize(HEADERS, 0);
    request.extend((attribute_len as u16).to_ne_bytes());
    request.extend(libc::RTA_DST.to_ne_bytes());
    request.extend(address);
    request
}

fn interface_in_reply(reply: &[u8]) -> Option<u32> {
    if reply.get(4..6)? != libc::RTM_NEWROUTE.to_ne_bytes() {
        return None;
    }
    let mut attributes = reply.get(HEADERS..)?;
    loop {
        let (&[a, b, c, d], value) = attributes.split_first_chunk()?;
        if u16::from_ne_bytes([c, d]) == libc::RTA_OIF {
            return Some(u32::from_ne_bytes(*value.first_chunk()?));
        }
        let len = usize::from(u16::from_ne_bytes([a, b])).max(4);
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_addresses_are_reached_through_lo() {
        let index = outgoing_interface([127, 0, 0, 9].into()).unwrap();
        assert_eq!(index, interface_index("lo").unwrap());
    }
}

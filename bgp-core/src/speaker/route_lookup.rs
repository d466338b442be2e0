//! Asking the kernel how it would reach an address, which costs the same however many it has.

use std::io::{self, Read};
use std::net::IpAddr;

use socket2::{Protocol, Socket, Type};

pub(super) fn outgoing_interface(remote: IpAddr) -> io::Result<u32> {
    interface_in_reply(&look_up(remote)?).ok_or_else(|| io::ErrorKind::NetworkUnreachable.into())
}

/// Whether this host has `address`. Trying to bind it would not tell, under `ip_nonlocal_bind`.
pub(super) fn is_local(address: IpAddr) -> io::Result<bool> {
    let reply = look_up(address)?;
    Ok(is_route(&reply) && reply.get(ROUTE_TYPE) == Some(&libc::RTN_LOCAL))
}

/// Asks rtnetlink(7), which answers before `send` returns.
fn look_up(address: IpAddr) -> io::Result<Vec<u8>> {
    let netlink = Some(Protocol::from(libc::NETLINK_ROUTE));
    let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM.nonblocking(), netlink)?;
    socket.send(&route_request(address))?;
    let mut reply = vec![0; 1024];
    let len = socket.read(&mut reply)?;
    reply.truncate(len);
    Ok(reply)
}

/// The size of `struct nlmsghdr`, and of that and `struct rtmsg` together.
const HEADER: usize = 16;
const HEADERS: usize = HEADER + 12;
/// The offset of `rtm_type`.
const ROUTE_TYPE: usize = HEADER + 7;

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

fn is_route(reply: &[u8]) -> bool {
    reply.get(4..6) == Some(&libc::RTM_NEWROUTE.to_ne_bytes())
}

fn interface_in_reply(reply: &[u8]) -> Option<u32> {
    if !is_route(reply) {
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
    use super::super::host::interface_index;
    use super::*;

    #[test]
    fn only_the_hosts_own_addresses_are_local() {
        for (address, expected) in [
            ("127.0.0.1", true),
            ("::1", true),
            ("203.0.113.77", false),
            ("2001:db8::77", false),
        ] {
            assert_eq!(
                is_local(address.parse().unwrap()).unwrap(),
                expected,
                "{address}"
            );
        }
    }

    #[test]
    fn loopback_addresses_are_reached_through_lo() {
        let index = outgoing_interface([127, 0, 0, 9].into()).unwrap();
        assert_eq!(index, interface_index("lo").unwrap());
    }
}

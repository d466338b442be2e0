//! TCP-MD5 keys (RFC 2385). No safe wrapper offers this socket option.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

use crate::Password;

/// Offsets in `struct tcp_md5sig` of `<linux/tcp.h>`, which begins with a `sockaddr_storage`.
const FLAGS: usize = 128;
const PREFIX_LEN: usize = 129;
const KEY_LEN: usize = 130;
const KEY: usize = 136;
const SIZE: usize = KEY + Password::MAX_LEN;
const FLAG_PREFIX: u8 = 1;

/// Fails if this kernel cannot sign segments.
pub(super) fn probe(password: &Password) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    set_key(
        &socket,
        IpAddr::from(Ipv4Addr::LOCALHOST).into(),
        Some(password),
    )
}

/// Signs, and demands signatures on, segments to and from `peers`. `None` removes the key.
pub(super) fn set_key(socket: &Socket, peers: IpNet, key: Option<&Password>) -> io::Result<()> {
    let key = key.map_or(&[][..], Password::expose);
    let mut option = [0; SIZE];
    // The kernel wants an address of the socket's own family, and has no use for its scope. The
    // length of an IPv4 prefix stays as it is when the address is mapped.
    let family = match (peers.addr(), socket.domain()? == Domain::IPV6) {
        (IpAddr::V4(address), false) => {
            option[4..8].copy_from_slice(&address.octets());
            libc::AF_INET
        }
        (IpAddr::V4(address), true) => {
            option[8..24].copy_from_slice(&address.to_ipv6_mapped().octets());
            libc::AF_INET6
        }
        (IpAddr::V6(address), _) => {
            option[8..24].copy_from_slice(&address.octets());
            libc::AF_INET6
        }
    };
    option[..2].copy_from_slice(&(family as u16).to_ne_bytes());
    option[FLAGS] = FLAG_PREFIX;
    option[PREFIX_LEN] = peers.prefix_len();
    option[KEY_LEN..KEY_LEN + 2].copy_from_slice(&(key.len() as u16).to_ne_bytes());
    option[KEY..KEY + key.len()].copy_from_slice(key);

    #[expect(unsafe_code, reason = "there is no other way to reach TCP_MD5SIG_EXT")]
    // SAFETY: the descriptor is open while `socket` is borrowed, and the kernel only copies the
    // `SIZE` initialised bytes of `option`.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_MD5SIG_EXT,
            option.as_ptr().cast(),
            SIZE as libc::socklen_t,
        )
    };
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

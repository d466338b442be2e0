//! Choosing the address to dial from.
//!
//! The kernel may pick a VIP. The router's answers would then go to whichever node it prefers, and
//! the session would end with the VIP's next withdrawal.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};

use super::host::{interface_index, scoped};
use super::route_lookup::outgoing_interface;
use super::shared::Shared;
use super::tcp::bind_interface;
use crate::config::is_link_local;
use crate::engine::{ConnectionId, Transport};

/// The configured source, or the kernel's choice, or another address of the outgoing interface if
/// that is shared. If there is no other, the shared one is returned for the engine to judge.
pub(super) async fn choose(
    shared: &Arc<Shared>,
    id: ConnectionId,
    transport: &Transport,
) -> io::Result<IpAddr> {
    if let Some(source) = transport.source {
        return Ok(source);
    }
    let preferred = kernels_choice(transport)?;
    if !shared.engine(|engine, _| engine.avoids_source(id, preferred)) {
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
        let own = candidates.filter(|own| !engine.avoids_source(id, own.addr()));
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

//! The first half of SCTP's handshake on raw sockets, since not every kernel has the protocol.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use socket2::{Domain, Protocol, Socket, Type};

/// RFC 9260 §3.3.2.
pub(super) const INIT: u8 = 1;
/// RFC 9260 §3.3.3.
pub(super) const INIT_ACK: u8 = 2;
const STATE_COOKIE: u16 = 7;

/// A raw socket, under the one type of the standard library that has `recv_from`.
pub(super) fn socket(address: IpAddr) -> io::Result<UdpSocket> {
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(
        Domain::for_address(address),
        Type::RAW,
        Some(Protocol::SCTP),
    )?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// A packet with one INIT or INIT ACK chunk.
pub(super) struct Packet {
    pub(super) source: u16,
    pub(super) destination: u16,
    pub(super) verification_tag: u32,
    pub(super) kind: u8,
    pub(super) initiate_tag: u32,
    pub(super) cookie: Vec<u8>,
}

impl Packet {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut value = self.initiate_tag.to_be_bytes().to_vec();
        // The window, one stream each way, and the first TSN.
        value.extend([0, 0, 255, 255, 0, 1, 0, 1, 0, 0, 0, 1]);
        if !self.cookie.is_empty() {
            value = [value, with_header(STATE_COOKIE.to_be_bytes(), &self.cookie)].concat();
        }
        let mut bytes = [self.source, self.destination]
            .map(u16::to_be_bytes)
            .concat();
        bytes.extend(self.verification_tag.to_be_bytes());
        bytes.extend([0; 4]);
        bytes.extend(with_header([self.kind, 0], &value));
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let checksum = checksum(&bytes);
        bytes[8..12].copy_from_slice(&checksum);
        bytes
    }

    /// `None` also for a wrong checksum, which NAT has to keep right.
    pub(super) fn decode(received: &[u8], sender: IpAddr) -> Option<Self> {
        // Only IPv4's raw sockets deliver the IP header.
        let bytes = match sender {
            IpAddr::V4(_) => received.get(usize::from(received.first()? & 15) * 4..)?,
            IpAddr::V6(_) => received,
        };
        let fixed: &[u8; 32] = bytes.first_chunk()?;
        let short = |at: usize| u16::from_be_bytes([fixed[at], fixed[at + 1]]);
        let long = |at: usize| u32::from(short(at)) << 16 | u32::from(short(at + 2));
        let cookie = bytes.get(36..12 + usize::from(short(14)));
        (fixed[8..12] == checksum(bytes)).then(|| Self {
            source: short(0),
            destination: short(2),
            verification_tag: long(4),
            kind: fixed[12],
            initiate_tag: long(16),
            cookie: cookie.unwrap_or_default().to_vec(),
        })
    }
}

fn with_header(kind: [u8; 2], value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("a short value");
    [&kind, &length.to_be_bytes(), value].concat()
}

/// CRC32c, with the checksum's own field taken as zero (RFC 9260 §6.8).
fn checksum(packet: &[u8]) -> [u8; 4] {
    let bytes = packet[..8].iter().chain(&[0; 4]).chain(&packet[12..]);
    let crc = bytes.fold(u32::MAX, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| {
            (crc >> 1) ^ (0x82F6_3B78 * (crc & 1))
        })
    });
    (!crc).to_le_bytes()
}

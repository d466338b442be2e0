//! The least that can be a speaker's peer, on a blocking socket.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use bgp_wire::{Capability, Codec, Family, Message, Open};

use crate::Result;

pub(crate) const ASN: u32 = 64500;
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn codec() -> Codec {
    Codec::default().with_four_byte_as(true)
}

pub(crate) struct Peer {
    stream: TcpStream,
    received: Vec<u8>,
}

impl Peer {
    /// Takes a connection and exchanges OPENs. The speaker then waits for a KEEPALIVE.
    pub(crate) fn accept(listener: &TcpListener) -> Result<Self> {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut peer = Self {
            stream,
            received: Vec::new(),
        };
        let capabilities = vec![
            Capability::Multiprotocol(Family::IPV4_UNICAST),
            Capability::FourByteAs(ASN),
        ];
        peer.send(&Message::Open(Open::new(
            ASN,
            180,
            Ipv4Addr::new(192, 0, 2, 1),
            capabilities,
        )))?;
        peer.read_until(|message| matches!(message, Message::Keepalive))?;
        Ok(peer)
    }

    /// Sends the KEEPALIVE that takes the speaker to Established, and says when.
    pub(crate) fn establish(&mut self) -> Result<Instant> {
        let start = Instant::now();
        self.send(&Message::Keepalive)?;
        Ok(start)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    pub(crate) fn read_until(
        &mut self,
        mut is_last: impl FnMut(&Message<'_>) -> bool,
    ) -> Result<()> {
        let mut chunk = [0; 1 << 16];
        loop {
            let (mut used, mut done) = (0, false);
            while !done && let Some((message, length)) = codec().decode(&self.received[used..])? {
                if let Message::Notification(notification) = message {
                    return Err(format!("the speaker sent {notification}").into());
                }
                used += length;
                done = is_last(&message);
            }
            self.received.drain(..used);
            if done {
                return Ok(());
            }
            match self.stream.read(&mut chunk)? {
                0 => return Err("the speaker closed the connection".into()),
                length => self.received.extend_from_slice(&chunk[..length]),
            }
        }
    }

    fn send(&mut self, message: &Message<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        codec().encode(message, &mut bytes)?;
        self.write(&bytes)
    }
}

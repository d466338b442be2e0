//! The least that can be a speaker's peer, on a blocking socket.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use bgp_wire::{Capability, Codec, Family, Message, Open, Update};
use socket2::SockRef;

use crate::Result;

pub(crate) const ASN: u32 = 64500;
/// Long enough for the slowest speaker at the largest scale.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);

pub(crate) fn address(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 101 + index)
}

pub(crate) fn codec() -> Codec {
    Codec::default().with_four_byte_as(true)
}

pub(crate) struct Peer {
    stream: TcpStream,
    received: Vec<u8>,
    is_established: bool,
    nudges: bool,
}

impl Peer {
    pub(crate) fn accept(listener: &TcpListener) -> Result<Self> {
        // OpenBGPD takes minutes to read a config with 100,000 networks.
        SockRef::from(listener).set_read_timeout(Some(PATIENCE))?;
        let (stream, _) = listener
            .accept()
            .map_err(|error| format!("the speaker did not dial: {error}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            stream,
            received: Vec::new(),
            is_established: false,
            nudges: false,
        })
    }

    pub(crate) fn local_address(&self) -> Option<IpAddr> {
        self.stream.local_addr().ok().map(|address| address.ip())
    }

    /// Sends a KEEPALIVE whenever an established speaker pauses. BIRD can sleep for seconds on
    /// UPDATEs that it has ready, until something wakes it, and that is not what is being timed.
    pub(crate) fn nudge(&mut self) -> Result<()> {
        self.nudges = true;
        Ok(self
            .stream
            .set_read_timeout(Some(Duration::from_millis(5)))?)
    }

    pub(crate) fn without_nudges(mut self) -> Result<Self> {
        self.nudges = false;
        self.stream.set_read_timeout(Some(PATIENCE))?;
        Ok(self)
    }

    /// Exchanges OPENs, after which the speaker waits for a KEEPALIVE. With a hold time other than
    /// zero, the session lasts only while it is being read.
    pub(crate) fn open(&mut self, hold_time: u16) -> Result<()> {
        let Some(IpAddr::V4(router_id)) = self.local_address() else {
            return Err("the connection is not IPv4".into());
        };
        let capabilities = vec![
            Capability::Multiprotocol(Family::IPV4_UNICAST),
            Capability::FourByteAs(ASN),
        ];
        self.send(&Message::Open(Open::new(
            ASN,
            hold_time,
            router_id,
            capabilities,
        )))?;
        self.read_until(|message| matches!(message, Message::Keepalive))
    }

    /// Sends the KEEPALIVE that takes the speaker to Established, and says when.
    pub(crate) fn establish(&mut self) -> Result<Instant> {
        let start = Instant::now();
        self.send(&Message::Keepalive)?;
        self.is_established = true;
        Ok(start)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    /// Reads until `count` prefixes have been announced, and says when that was.
    pub(crate) fn await_prefixes(&mut self, count: u32) -> Result<Instant> {
        let mut seen = 0;
        self.await_update(|update| {
            seen += update.announced().flat_map(|group| group.prefixes).count();
            seen >= count as usize
        })
    }

    pub(crate) fn await_withdrawal(&mut self) -> Result<Instant> {
        self.await_update(|update| update.withdrawn().next().is_some())
    }

    fn await_update(&mut self, mut is_last: impl FnMut(&Update<'_>) -> bool) -> Result<Instant> {
        self.read_until(|message| matches!(message, Message::Update(update) if is_last(update)))?;
        Ok(Instant::now())
    }

    fn read_until(&mut self, mut is_last: impl FnMut(&Message<'_>) -> bool) -> Result<()> {
        let mut start = Instant::now();
        let mut chunk = [0; 1 << 16];
        while start.elapsed() < PATIENCE {
            let (mut used, mut done, mut owes_keepalive) = (0, false, false);
            while !done && let Some((message, length)) = codec().decode(&self.received[used..])? {
                if let Message::Notification(notification) = message {
                    return Err(format!("the speaker sent {notification}").into());
                }
                owes_keepalive |= matches!(message, Message::Keepalive);
                if matches!(message, Message::Update(_)) && used == 0 {
                    start = Instant::now();
                }
                used += length;
                done = is_last(&message);
            }
            self.received.drain(..used);
            if done {
                return Ok(());
            }
            if owes_keepalive {
                self.keep_alive()?;
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err("the speaker closed the connection".into()),
                Ok(length) => self.received.extend_from_slice(&chunk[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock && self.nudges => {
                    self.keep_alive()?
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err("the speaker did not send what was awaited".into())
    }

    fn keep_alive(&mut self) -> Result<()> {
        if self.is_established {
            self.send(&Message::Keepalive)
        } else {
            Ok(())
        }
    }

    fn send(&mut self, message: &Message<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        codec().encode(message, &mut bytes)?;
        self.write(&bytes)
    }
}

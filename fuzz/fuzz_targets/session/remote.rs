//! The peer's end of one connection.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bgp_core::{IpNet, engine::ConnectionId};
use bgp_wire::{
    AsPath, AttributeSet, Capability, Codec, Family, GracefulRestart, Message, Open, Packer,
};
use vipd_fuzz::bit;

pub struct Remote {
    pub id: ConnectionId,
    /// Whether it takes what the speaker sends, or is stuck.
    pub reading: bool,
    /// The prefixes that the speaker has announced and not withdrawn.
    pub table: BTreeSet<IpNet>,
    /// All that it has sent.
    pub said: Vec<u8>,
    speakers_open: Option<Open>,
}

impl Remote {
    pub fn new(id: ConnectionId) -> Self {
        Self {
            id,
            reading: true,
            table: BTreeSet::new(),
            said: Vec::new(),
            speakers_open: None,
        }
    }

    /// Takes what the speaker sent, which must be whole, flawless messages in a lawful order.
    pub fn hear(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let codec = self.negotiated(Codec::negotiate);
            let (message, length) = codec.decode(bytes).unwrap().expect("a whole message");
            bytes = &bytes[length..];
            match message {
                Message::Open(open) => assert_eq!(self.speakers_open.replace(open), None),
                Message::Notification(_) => assert_eq!(bytes, []),
                _ if self.speakers_open.is_none() || self.own_open().is_none() => {
                    panic!("{message:?} before the OPENs")
                }
                Message::Update(update) => {
                    assert_eq!(update.error(), None);
                    for nlri in update.withdrawn() {
                        self.table.remove(&nlri.prefix);
                    }
                    let announced = update.announced().flat_map(|group| group.prefixes);
                    self.table.extend(announced.map(|nlri| nlri.prefix));
                }
                _ => {}
            }
        }
    }

    /// The codec for what is sent to the speaker.
    pub fn inbound(&self) -> Codec {
        self.negotiated(|speaker, own| Codec::negotiate(own, speaker))
    }

    pub fn announce(&self, family: Family, choice: u8, out: &mut Vec<u8>) {
        let own_asn = self.own_open().map(|open| open.asn());
        let mut attributes = AttributeSet::default();
        attributes.as_path = AsPath::sequence(
            own_asn
                .into_iter()
                .chain([64511 + u32::from(choice >> 5 & 3)]),
        );
        let next_hop = match family {
            Family::IPV4_UNICAST => IpAddr::from([192, 0, 2, 1]),
            _ => IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1]),
        };
        let packer = Packer::announce(self.inbound(), &attributes, family, next_hop.into());
        packer
            .unwrap()
            .pack_all([learned(family, choice)], out)
            .unwrap();
    }

    pub fn withdraw(&self, family: Family, choice: u8, out: &mut Vec<u8>) {
        let packer = Packer::withdraw(self.inbound(), family);
        packer
            .unwrap()
            .pack_all([learned(family, choice)], out)
            .unwrap();
    }

    fn negotiated(&self, negotiate: impl Fn(&Open, &Open) -> Codec) -> Codec {
        let opens = self.speakers_open.as_ref().zip(self.own_open());
        opens
            .map(|(speaker, own)| negotiate(speaker, &own))
            .unwrap_or_default()
    }

    fn own_open(&self) -> Option<Open> {
        match Codec::default().decode(&self.said) {
            Ok(Some((Message::Open(open), _))) => Some(open),
            _ => None,
        }
    }
}

/// An OPEN with the router ID, hold time and capabilities that `flags` select.
pub fn open(asn: u32, flags: u8) -> Open {
    let families = [(Family::IPV4_UNICAST, true), (Family::IPV6_UNICAST, false)];
    let mut restart = GracefulRestart::new(20, families);
    restart.notification = bit(flags, 7);
    let optional = [
        Capability::FourByteAs(asn),
        Capability::Multiprotocol(Family::IPV6_UNICAST),
        Capability::EnhancedRouteRefresh,
        Capability::ExtendedMessage,
        Capability::GracefulRestart(restart),
    ];
    let mut capabilities = vec![
        Capability::Multiprotocol(Family::IPV4_UNICAST),
        Capability::RouteRefresh,
    ];
    capabilities.extend(
        (2..)
            .zip(optional)
            .filter(|(index, _)| bit(flags, *index))
            .map(|(_, offer)| offer),
    );
    let router_id = Ipv4Addr::new(192, 0, 2, if bit(flags, 0) { 200 } else { 1 });
    Open::new(
        asn,
        if bit(flags, 1) { 0 } else { 9 },
        router_id,
        capabilities,
    )
}

/// One of eight VIPs, none of which the peer announces.
pub fn vip(choice: u8) -> IpNet {
    IpAddr::from([198, 51, 100, choice & 7]).into()
}

fn learned(family: Family, choice: u8) -> IpNet {
    match family {
        Family::IPV4_UNICAST => IpAddr::from([203, 0, 113, choice & 15]).into(),
        _ => IpAddr::from(Ipv6Addr::new(
            0x2001,
            0xdb8,
            1,
            0,
            0,
            0,
            0,
            (choice & 15).into(),
        ))
        .into(),
    }
}

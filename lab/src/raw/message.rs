use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{HEADER_LENGTH, MARKER};
use crate::net;

/// Path attribute type codes.
#[expect(missing_docs, reason = "named as in the RFCs")]
pub mod attribute {
    pub const ORIGIN: u8 = 1;
    pub const AS_PATH: u8 = 2;
    pub const NEXT_HOP: u8 = 3;
    pub const MULTI_EXIT_DISC: u8 = 4;
    pub const LOCAL_PREF: u8 = 5;
    pub const COMMUNITIES: u8 = 8;
    pub const MP_REACH_NLRI: u8 = 14;
    pub const MP_UNREACH_NLRI: u8 = 15;
    pub const AS4_PATH: u8 = 17;
}

const AS_TRANS: u16 = 23456;
const CAPABILITIES: u8 = 2;
const OPTIONAL: u8 = 0x80;
const TRANSITIVE: u8 = 0x40;
const EXTENDED_LENGTH: u8 = 0x10;

/// A BGP message (RFC 4271 §4).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// OPEN.
    Open(Open),
    /// UPDATE.
    Update(Update),
    /// NOTIFICATION: code, subcode and data.
    Notification(u8, u8, Vec<u8>),
    /// KEEPALIVE.
    Keepalive,
    /// Any other type, and its body.
    Other(u8, Vec<u8>),
}

impl Message {
    /// The code and subcode, if this is a NOTIFICATION.
    pub fn error(&self) -> Option<(u8, u8)> {
        match *self {
            Self::Notification(code, subcode, _) => Some((code, subcode)),
            _ => None,
        }
    }

    /// The message as it goes on the wire.
    pub fn into_bytes(self) -> Vec<u8> {
        let (kind, body) = self.encode();
        let length = u16::try_from(HEADER_LENGTH + body.len()).expect("a message that fits");
        [&MARKER[..], &length.to_be_bytes(), &[kind], &body].concat()
    }

    fn encode(self) -> (u8, Vec<u8>) {
        match self {
            Self::Open(open) => (1, open.encode()),
            Self::Update(update) => (2, update.encode()),
            Self::Notification(code, subcode, data) => (3, [vec![code, subcode], data].concat()),
            Self::Keepalive => (4, Vec::new()),
            Self::Other(kind, body) => (kind, body),
        }
    }

    pub(super) fn decode(kind: u8, body: &[u8]) -> Self {
        match (kind, body) {
            (1, _) => Self::Open(Open::decode(Reader(body))),
            (2, _) => Self::Update(Update::decode(Reader(body))),
            (3, [code, subcode, data @ ..]) => Self::Notification(*code, *subcode, data.to_vec()),
            (4, []) => Self::Keepalive,
            _ => Self::Other(kind, body.to_vec()),
        }
    }
}

/// A capability's code and value (RFC 5492).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability(pub u8, pub Vec<u8>);

impl Capability {
    /// Multiprotocol, for IPv4 unicast.
    pub fn ipv4() -> Self {
        Self(1, vec![0, 1, 0, 1])
    }

    /// Multiprotocol, for IPv6 unicast.
    pub fn ipv6() -> Self {
        Self(1, vec![0, 2, 0, 1])
    }

    /// Route refresh (RFC 2918).
    pub fn route_refresh() -> Self {
        Self(2, Vec::new())
    }

    /// 4-byte AS numbers (RFC 6793).
    pub fn four_byte_as(asn: u32) -> Self {
        Self(65, asn.to_be_bytes().to_vec())
    }
}

/// An OPEN message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    /// The 2-byte AS field.
    pub asn: u16,
    /// The hold time in seconds.
    pub hold_time: u16,
    /// The BGP identifier.
    pub id: Ipv4Addr,
    /// The optional parameters, each a list of capabilities.
    pub parameters: Vec<Vec<Capability>>,
}

impl Open {
    /// An OPEN for both families and 4-byte AS numbers. Its hold time is zero, so a script need
    /// not send KEEPALIVEs.
    pub fn new(asn: u32, id: &str) -> Self {
        let four_byte_as = Capability::four_byte_as(asn);
        Self {
            asn: asn.try_into().unwrap_or(AS_TRANS),
            hold_time: 0,
            id: id.parse().expect("a BGP identifier"),
            parameters: vec![vec![Capability::ipv4(), Capability::ipv6(), four_byte_as]],
        }
    }

    /// The value of the first capability with this code.
    pub fn capability(&self, code: u8) -> Option<&[u8]> {
        let mut capabilities = self.parameters.iter().flatten();
        capabilities.find(|c| c.0 == code).map(|c| c.1.as_slice())
    }

    /// Whether any parameter has this capability.
    pub fn offers(&self, capability: &Capability) -> bool {
        self.parameters.iter().flatten().any(|c| c == capability)
    }

    fn encode(&self) -> Vec<u8> {
        let mut parameters = Vec::new();
        for capabilities in &self.parameters {
            let value = capabilities.iter().flat_map(|c| tagged(c.0, &c.1));
            parameters.extend(tagged(CAPABILITIES, &value.collect::<Vec<_>>()));
        }
        let mut body = vec![4];
        body.extend(self.asn.to_be_bytes());
        body.extend(self.hold_time.to_be_bytes());
        body.extend(self.id.octets());
        body.extend(with_short_length(&parameters));
        body
    }

    fn decode(mut body: Reader) -> Self {
        assert_eq!(body.byte(), 4, "the BGP version");
        let (asn, hold_time, id) = (body.word(), body.word(), body.array().into());
        let parameters = body.short_field().each(|parameter| {
            assert_eq!(parameter.byte(), CAPABILITIES, "the parameter type");
            let capabilities = parameter.short_field();
            capabilities.each(|c| Capability(c.byte(), c.short_field().0.to_vec()))
        });
        Self {
            asn,
            hold_time,
            id,
            parameters,
        }
    }
}

/// An UPDATE message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// The withdrawn IPv4 routes.
    pub withdrawn: Vec<IpNet>,
    /// Each attribute's value by its type code.
    pub attributes: BTreeMap<u8, Vec<u8>>,
    /// The announced IPv4 routes.
    pub announced: Vec<IpNet>,
}

impl Update {
    /// Announces an IPv4 prefix, with a 4-byte AS path.
    pub fn announce(prefix: &str, as_path: &[u32], next_hop: &str) -> Self {
        let mut path = vec![2, as_path.len().try_into().expect("one segment")];
        path.extend(as_path.iter().flat_map(|asn| asn.to_be_bytes()));
        let next_hop: Ipv4Addr = next_hop.parse().expect("an IPv4 next hop");
        Self {
            withdrawn: Vec::new(),
            attributes: BTreeMap::from([
                (attribute::ORIGIN, vec![0]),
                (attribute::AS_PATH, path),
                (attribute::NEXT_HOP, next_hop.octets().to_vec()),
            ]),
            announced: vec![net(prefix)],
        }
    }

    /// The value of an attribute.
    pub fn attribute(&self, code: u8) -> Option<&[u8]> {
        self.attributes.get(&code).map(Vec::as_slice)
    }

    /// Whether this marks the end of some family's table (RFC 4724 §2).
    pub fn is_end_of_rib(&self) -> bool {
        let mut attributes = self.attributes.iter();
        self.withdrawn.is_empty()
            && self.announced.is_empty()
            && attributes.all(|(&code, v)| code == attribute::MP_UNREACH_NLRI && v.len() == 3)
    }

    fn encode(&self) -> Vec<u8> {
        let attributes = self.attributes.iter().flat_map(|(&code, value)| {
            let flags = match code {
                1..=3 | 5 | 6 => TRANSITIVE,
                4 | 14 | 15 => OPTIONAL,
                _ => OPTIONAL | TRANSITIVE,
            };
            [vec![flags], tagged(code, value)].concat()
        });
        let mut body = with_long_length(&encode_prefixes(&self.withdrawn));
        body.extend(with_long_length(&attributes.collect::<Vec<_>>()));
        body.extend(encode_prefixes(&self.announced));
        body
    }

    fn decode(mut body: Reader) -> Self {
        let withdrawn = body.long_field().each(Reader::ipv4_prefix);
        let attributes = body.long_field().each(|attribute| {
            let (flags, code) = (attribute.byte(), attribute.byte());
            let value = match flags & EXTENDED_LENGTH {
                0 => attribute.short_field(),
                _ => attribute.long_field(),
            };
            (code, value.0.to_vec())
        });
        Self {
            withdrawn,
            attributes: attributes.into_iter().collect(),
            announced: body.each(Reader::ipv4_prefix),
        }
    }
}

fn encode_prefixes(prefixes: &[IpNet]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for prefix in prefixes {
        let IpAddr::V4(address) = prefix.addr() else {
            panic!("{prefix} belongs in a multiprotocol attribute");
        };
        bytes.push(prefix.prefix_len());
        bytes.extend(&address.octets()[..prefix.prefix_len().div_ceil(8).into()]);
    }
    bytes
}

fn tagged(tag: u8, value: &[u8]) -> Vec<u8> {
    [vec![tag], with_short_length(value)].concat()
}

fn with_short_length(value: &[u8]) -> Vec<u8> {
    [&[u8::try_from(value.len()).expect("a short field")], value].concat()
}

fn with_long_length(value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(value.len()).expect("a field that fits");
    [&length.to_be_bytes(), value].concat()
}

/// A cursor that fails the test when a message is shorter than it claims.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take(&mut self, length: usize) -> Self {
        Self(self.0.split_off(..length).expect("a longer message"))
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).0.try_into().unwrap()
    }

    fn byte(&mut self) -> u8 {
        u8::from_be_bytes(self.array())
    }

    fn word(&mut self) -> u16 {
        u16::from_be_bytes(self.array())
    }

    fn short_field(&mut self) -> Self {
        let length = self.byte();
        self.take(length.into())
    }

    fn long_field(&mut self) -> Self {
        let length = self.word();
        self.take(length.into())
    }

    fn ipv4_prefix(&mut self) -> IpNet {
        let length = self.byte();
        let significant = self.take(length.div_ceil(8).into()).0;
        let mut octets = [0; 4];
        octets[..significant.len()].copy_from_slice(significant);
        IpNet::new(octets.into(), length).expect("a prefix length")
    }

    fn each<T>(mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.0.is_empty() {
            items.push(read(&mut self));
        }
        items
    }
}

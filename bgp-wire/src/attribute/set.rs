//! Owned attributes, and their encoding.

use std::{collections::BTreeSet, net::Ipv4Addr};

use super::raw::{CodeSet, EXTENDED_LENGTH, MEANINGFUL_FLAGS};
use super::{AttributeCode as Code, RawAttribute, as_path, check::check};
use crate::as_path::two_byte_asn;
use crate::{AsPath, Codec, Community, EncodeError, ExtendedCommunity, LargeCommunity, Origin};

/// The attributes of routes to be sent, apart from their next hop. Start from the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct AttributeSet {
    /// ORIGIN.
    pub origin: Origin,
    /// AS_PATH. A peer without 4-byte AS numbers gets AS_TRANS and AS4_PATH where needed.
    pub as_path: AsPath,
    /// MULTI_EXIT_DISC.
    pub med: Option<u32>,
    /// LOCAL_PREF. An external peer never gets it; an internal one always does, by default 100.
    pub local_pref: Option<u32>,
    /// ATOMIC_AGGREGATE.
    pub atomic_aggregate: bool,
    /// AGGREGATOR.
    pub aggregator: Option<Aggregator>,
    /// Standard communities.
    pub communities: Vec<Community>,
    /// ORIGINATOR_ID, for internal peers only.
    pub originator_id: Option<Ipv4Addr>,
    /// CLUSTER_LIST, for internal peers only.
    pub cluster_list: Vec<Ipv4Addr>,
    /// Extended communities.
    pub extended_communities: Vec<ExtendedCommunity>,
    /// Large communities. A repeated one is sent once (RFC 8092 §3).
    pub large_communities: Vec<LargeCommunity>,
    /// Optional attributes that have no field here, best in the order of their codes.
    pub other: Vec<RawAttribute>,
}

/// The speaker that formed an aggregate route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Aggregator {
    /// Its AS.
    pub asn: u32,
    /// Its router ID.
    pub router_id: Ipv4Addr,
}

const DEFAULT_LOCAL_PREF: u32 = 100;

impl AttributeSet {
    /// Whether an attribute with this code belongs in [`other`](Self::other).
    pub(super) fn is_other(code: Code) -> bool {
        code.required_flags().is_none() || code == Code::IPV6_EXTENDED_COMMUNITIES
    }

    /// Appends the attributes in the order of their codes (RFC 4271 §5). The caller refuses a
    /// result too long for a message, and so any whose lengths overflowed.
    pub(crate) fn encode(
        &self,
        codec: Codec,
        next_hop: Option<Ipv4Addr>,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        self.check(codec)?;
        let mut writer = Writer {
            out,
            other: &self.other,
        };
        writer.fixed(Code::ORIGIN, Some([self.origin as u8]));
        writer.known(Code::AS_PATH, |out| {
            let segments = self.as_path.segments();
            if codec.four_byte_as() {
                as_path::encode(segments, u32::to_be_bytes, out);
            } else {
                as_path::encode(segments, |asn| two_byte_asn(asn).to_be_bytes(), out);
            }
        });
        writer.fixed(Code::NEXT_HOP, next_hop.map(|address| address.octets()));
        writer.fixed(Code::MULTI_EXIT_DISC, self.med.map(u32::to_be_bytes));
        if codec.internal() {
            writer.fixed(
                Code::LOCAL_PREF,
                Some(self.local_pref.unwrap_or(DEFAULT_LOCAL_PREF).to_be_bytes()),
            );
        }
        if self.atomic_aggregate {
            writer.known(Code::ATOMIC_AGGREGATE, |_| {});
        }
        if let Some(aggregator) = self.aggregator {
            writer.known(Code::AGGREGATOR, |out| {
                aggregator.encode(codec.four_byte_as(), out)
            });
        }
        writer.list(
            Code::COMMUNITIES,
            self.communities
                .iter()
                .map(|community| community.0.to_be_bytes()),
        );
        if codec.internal() {
            writer.fixed(
                Code::ORIGINATOR_ID,
                self.originator_id.map(|id| id.octets()),
            );
            writer.list(
                Code::CLUSTER_LIST,
                self.cluster_list.iter().map(Ipv4Addr::octets),
            );
        }
        writer.list(
            Code::EXTENDED_COMMUNITIES,
            self.extended_communities
                .iter()
                .map(|community| community.0),
        );
        if !codec.four_byte_as() {
            self.encode_as4(&mut writer);
        }
        self.encode_large_communities(&mut writer);
        writer.other_while(|_| true);
        Ok(())
    }

    /// Refuses what would make the peer drop the routes or the session.
    fn check(&self, codec: Codec) -> Result<(), EncodeError> {
        let bad_segment = self.as_path.segments().any(|(kind, asns)| {
            asns.contains(&0) || (kind.is_confederation() && !codec.internal())
        });
        if bad_segment {
            return Err(EncodeError::InvalidAttribute(Code::AS_PATH));
        }
        if self
            .aggregator
            .is_some_and(|aggregator| aggregator.asn == 0)
        {
            return Err(EncodeError::InvalidAttribute(Code::AGGREGATOR));
        }
        let mut seen = CodeSet::default();
        for &RawAttribute {
            flags,
            code,
            ref value,
        } in &self.other
        {
            let sound = check(codec, RawAttribute { flags, code, value }).is_ok();
            if !(sound && Self::is_other(code) && seen.insert(code)) {
                return Err(EncodeError::InvalidAttribute(code));
            }
        }
        Ok(())
    }

    /// RFC 6793 §4.2.2: only what AS_TRANS had to stand in for is repeated.
    fn encode_as4(&self, writer: &mut Writer<'_>) {
        let is_large = |asn: &u32| *asn > u16::MAX.into();
        let segments = self
            .as_path
            .segments()
            .filter(|(kind, _)| !kind.is_confederation());
        if segments.clone().any(|(_, asns)| asns.iter().any(is_large)) {
            writer.known(Code::AS4_PATH, |out| {
                as_path::encode(segments, u32::to_be_bytes, out)
            });
        }
        if let Some(aggregator) = self
            .aggregator
            .filter(|aggregator| is_large(&aggregator.asn))
        {
            writer.known(Code::AS4_AGGREGATOR, |out| aggregator.encode(true, out));
        }
    }

    fn encode_large_communities(&self, writer: &mut Writer<'_>) {
        if self.large_communities.is_empty() {
            return;
        }
        let mut seen = BTreeSet::new();
        let distinct = self
            .large_communities
            .iter()
            .filter(|community| seen.insert(*community));
        let words =
            distinct.flat_map(|community| [community.global, community.local1, community.local2]);
        writer.list(Code::LARGE_COMMUNITIES, words.map(u32::to_be_bytes));
    }
}

impl Aggregator {
    pub(super) fn decode(value: &[u8]) -> Option<Self> {
        let (asn, router_id) = value.split_last_chunk::<4>()?;
        let asn = asn.iter().fold(0, |asn, byte| asn << 8 | u32::from(*byte));
        Some(Self {
            asn,
            router_id: Ipv4Addr::from(*router_id),
        })
    }

    fn encode(self, four_byte_as: bool, out: &mut Vec<u8>) {
        if four_byte_as {
            out.extend(self.asn.to_be_bytes());
        } else {
            out.extend(two_byte_asn(self.asn).to_be_bytes());
        }
        out.extend(self.router_id.octets());
    }
}

/// Appends known attributes, with the other ones slotted in between them.
struct Writer<'a> {
    out: &'a mut Vec<u8>,
    other: &'a [RawAttribute],
}

impl Writer<'_> {
    /// For a value of at most five bytes, which with its header is one copy.
    #[inline(always)]
    fn fixed<const SIZE: usize>(&mut self, code: Code, value: Option<[u8; SIZE]>) {
        let Some(value) = value else { return };
        self.other_before(code);
        let flags = code.required_flags().unwrap_or_default();
        let mut bytes = [flags, code.0, SIZE as u8, 0, 0, 0, 0, 0];
        bytes[3..3 + SIZE].copy_from_slice(&value);
        self.out.extend_from_slice(&bytes[..3 + SIZE]);
    }

    /// Writes nothing for an empty list, which would be malformed.
    #[inline(always)]
    fn list<const SIZE: usize>(&mut self, code: Code, items: impl IntoIterator<Item = [u8; SIZE]>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.known(code, |out| {
                items.for_each(|item| out.extend_from_slice(&item))
            });
        }
    }

    #[inline(always)]
    fn known(&mut self, code: Code, put_value: impl FnOnce(&mut Vec<u8>)) {
        self.other_before(code);
        self.put(code.required_flags().unwrap_or_default(), code, put_value);
    }

    #[inline(always)]
    fn other_before(&mut self, code: Code) {
        if !self.other.is_empty() {
            self.other_while(|other| other < code);
        }
    }

    fn other_while(&mut self, is_due: impl Fn(Code) -> bool) {
        while let [next, rest @ ..] = self.other
            && is_due(next.code)
        {
            self.put(next.flags & MEANINGFUL_FLAGS, next.code, |out| {
                out.extend(&next.value)
            });
            self.other = rest;
        }
    }

    #[inline(always)]
    fn put(&mut self, flags: u8, code: Code, put_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.out.len();
        self.out.extend_from_slice(&[flags, code.0, 0]);
        put_value(self.out);
        let [high, low] = ((self.out.len() - start - 3) as u16).to_be_bytes();
        self.out[start + 2] = low;
        if high != 0 {
            self.out[start] |= EXTENDED_LENGTH;
            self.out.insert(start + 2, high);
        }
    }
}

//! AS_PATH and AS4_PATH on the wire (RFC 4271 §4.3, RFC 6793 §4.2).

use std::fmt;

use super::{AttributeProblem, check::ensure};
use crate::{AsPath, SegmentKind};

/// A received AS path, read in place, with any AS4_PATH merged in.
#[derive(Clone, Copy)]
pub struct AsPathRef<'a> {
    leading: Segments<'a>,
    /// How many hops of `leading` come before `trailing`.
    leading_hops: usize,
    trailing: Segments<'a>,
}

impl<'a> AsPathRef<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], width: usize) -> Self {
        Self {
            leading: Segments { bytes, width },
            leading_hops: usize::MAX,
            trailing: Segments {
                bytes: &[],
                width: 4,
            },
        }
    }

    /// RFC 6793 §4.2.3: AS4_PATH replaces the far end of the path, unless it is the longer one.
    pub(super) fn merge(self, as4_path: &'a [u8]) -> Self {
        let as4_path = Self::new(as4_path, 4);
        match self.hops().checked_sub(as4_path.hops()) {
            Some(leading_hops) => Self {
                leading_hops,
                trailing: as4_path.leading,
                ..self
            },
            None => self,
        }
    }

    /// The segments, nearest first.
    #[inline]
    pub fn segments(
        self,
    ) -> impl Iterator<Item = (SegmentKind, impl ExactSizeIterator<Item = u32>)> {
        let leading = self
            .leading
            .scan(self.leading_hops, |hops_left, (kind, mut asns)| {
                let hops = kind.hops(asns.len());
                if hops > *hops_left {
                    // Only a sequence can be taken in part.
                    asns.bytes = asns.bytes.get(..*hops_left * asns.width)?;
                }
                *hops_left = hops_left.saturating_sub(hops);
                (asns.len() > 0).then_some((kind, asns))
            });
        // RFC 6793 §6: confederation segments in AS4_PATH are dropped.
        leading.chain(self.trailing.filter(|(kind, _)| !kind.is_confederation()))
    }

    /// Every AS number in every segment, nearest first.
    #[inline]
    pub fn asns(self) -> impl Iterator<Item = u32> {
        self.segments().flat_map(|(_, asns)| asns)
    }

    /// The length that route selection compares (RFC 4271 §9.1.2.2).
    pub fn hops(self) -> usize {
        self.segments()
            .map(|(kind, asns)| kind.hops(asns.len()))
            .sum()
    }

    /// The neighbouring AS: the first outside the confederation, unless that is in a set.
    pub fn first(self) -> Option<u32> {
        let (kind, mut asns) = self.segments().find(|(kind, _)| !kind.is_confederation())?;
        asns.next().filter(|_| kind == SegmentKind::Sequence)
    }

    /// An owned copy.
    pub fn to_path(self) -> AsPath {
        let mut path = AsPath::default();
        self.segments()
            .for_each(|(kind, asns)| path.push(kind, asns));
        path
    }
}

impl fmt::Display for AsPathRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_path().fmt(f)
    }
}

impl fmt::Debug for AsPathRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_path().fmt(f)
    }
}

/// RFC 7606 §7.2, RFC 7607 §2, RFC 5065 §5.
#[inline]
pub(super) fn check(
    bytes: &[u8],
    width: usize,
    allow_confederation: bool,
) -> Result<(), AttributeProblem> {
    let mut segments = Segments { bytes, width };
    for (kind, mut asns) in &mut segments {
        ensure(
            allow_confederation || !kind.is_confederation(),
            AttributeProblem::InternalOnly,
        )?;
        ensure(asns.all(|asn| asn != 0), AttributeProblem::ZeroAsn)?;
    }
    ensure(segments.bytes.is_empty(), AttributeProblem::Value)
}

/// Appends segments, splitting any of more than 255 ASes.
pub(super) fn encode<'a, const WIDTH: usize>(
    segments: impl Iterator<Item = (SegmentKind, &'a [u32])>,
    asn_bytes: impl Fn(u32) -> [u8; WIDTH],
    out: &mut Vec<u8>,
) {
    for (kind, asns) in segments {
        // The short piece goes first, where the next AS can prepend to it.
        for piece in asns.rchunks(u8::MAX.into()).rev() {
            out.extend([kind as u8, piece.len() as u8]);
            piece
                .iter()
                .for_each(|asn| out.extend_from_slice(&asn_bytes(*asn)));
        }
    }
}

/// Stops before the first malformed segment.
#[derive(Clone, Copy)]
struct Segments<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Iterator for Segments<'a> {
    type Item = (SegmentKind, Asns<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let [kind, count @ 1..=u8::MAX, ref rest @ ..] = *self.bytes else {
            return None;
        };
        let kind = SegmentKind::from_byte(kind)?;
        let (bytes, rest) = rest.split_at_checked(usize::from(count) * self.width)?;
        self.bytes = rest;
        Some((
            kind,
            Asns {
                bytes,
                width: self.width,
            },
        ))
    }
}

struct Asns<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl Iterator for Asns<'_> {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        let (asn, rest) = match (self.width, self.bytes) {
            (4, [a, b, c, d, rest @ ..]) => ([*a, *b, *c, *d], rest),
            (2, [c, d, rest @ ..]) => ([0, 0, *c, *d], rest),
            _ => return None,
        };
        self.bytes = rest;
        Some(u32::from_be_bytes(asn))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = if self.width == 4 {
            self.bytes.len() / 4
        } else {
            self.bytes.len() / 2
        };
        (count, Some(count))
    }
}

impl ExactSizeIterator for Asns<'_> {}

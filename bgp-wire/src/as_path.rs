//! An owned AS path (RFC 4271 §4.3).

use std::fmt;

/// Stands in for an AS number that does not fit in two bytes (RFC 6793 §9).
pub const AS_TRANS: u32 = 23456;

pub(crate) fn two_byte_asn(asn: u32) -> u16 {
    u16::try_from(asn).unwrap_or(AS_TRANS as u16)
}

/// The ASes that a route has crossed, nearest first.
///
/// It prints as `bgpdump -m` does: `64512 64513 {64514,64515}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AsPath {
    /// None is empty, and no two AS_SEQUENCEs are adjacent, so equal paths compare equal.
    segments: Vec<(SegmentKind, Vec<u32>)>,
}

impl AsPath {
    /// A path of one AS_SEQUENCE, or the empty path.
    pub fn sequence(asns: impl IntoIterator<Item = u32>) -> Self {
        let mut path = Self::default();
        path.push(SegmentKind::Sequence, asns);
        path
    }

    /// Adds a segment at the far end. It may be of any length; an empty one is left out.
    pub fn push(&mut self, kind: SegmentKind, asns: impl IntoIterator<Item = u32>) {
        if let (SegmentKind::Sequence, Some((SegmentKind::Sequence, last))) =
            (kind, self.segments.last_mut())
        {
            return last.extend(asns);
        }
        let asns = Vec::from_iter(asns);
        if !asns.is_empty() {
            self.segments.push((kind, asns));
        }
    }

    /// The segments, nearest first.
    pub fn segments(&self) -> impl Iterator<Item = (SegmentKind, &[u32])> + Clone {
        self.segments
            .iter()
            .map(|(kind, asns)| (*kind, asns.as_slice()))
    }

    /// Every AS number in every segment, nearest first.
    pub fn asns(&self) -> impl Iterator<Item = u32> {
        self.segments().flat_map(|(_, asns)| asns).copied()
    }

    /// The length that route selection compares (RFC 4271 §9.1.2.2).
    pub fn hops(&self) -> usize {
        self.segments()
            .map(|(kind, asns)| kind.hops(asns.len()))
            .sum()
    }
}

impl fmt::Display for AsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (kind, asns)) in self.segments().enumerate() {
            let (open, separator, close) = match kind {
                SegmentKind::Set => ("{", ",", "}"),
                SegmentKind::Sequence => ("", " ", ""),
                SegmentKind::ConfedSequence => ("(", " ", ")"),
                SegmentKind::ConfedSet => ("[", ",", "]"),
            };
            write!(f, "{}{open}", if index == 0 { "" } else { " " })?;
            for (index, asn) in asns.iter().enumerate() {
                write!(f, "{}{asn}", if index == 0 { "" } else { separator })?;
            }
            f.write_str(close)?;
        }
        Ok(())
    }
}

/// The type of an AS path segment. Any other is malformed (RFC 7606 §7.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SegmentKind {
    /// ASes in no order, left by aggregation.
    Set = 1,
    /// ASes in the order that they were crossed.
    Sequence = 2,
    /// Members of a confederation, in order (RFC 5065).
    ConfedSequence = 3,
    /// Members of a confederation, in no order (RFC 5065).
    ConfedSet = 4,
}

impl SegmentKind {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        match byte {
            1 => Some(Self::Set),
            2 => Some(Self::Sequence),
            3 => Some(Self::ConfedSequence),
            4 => Some(Self::ConfedSet),
            _ => None,
        }
    }

    pub(crate) fn is_confederation(self) -> bool {
        matches!(self, Self::ConfedSequence | Self::ConfedSet)
    }

    /// What a segment of `count` ASes adds to the path's length (RFC 5065 §5.3).
    pub(crate) fn hops(self, count: usize) -> usize {
        match self {
            Self::Sequence => count,
            Self::Set => 1,
            Self::ConfedSequence | Self::ConfedSet => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_segment_prints_and_counts() {
        let mut path = AsPath::default();
        path.push(SegmentKind::ConfedSequence, [1, 2]);
        path.push(SegmentKind::ConfedSet, [3, 4]);
        path.push(SegmentKind::Sequence, [5]);
        path.push(SegmentKind::Set, []);
        path.push(SegmentKind::Sequence, [6]);
        path.push(SegmentKind::Set, [7, 8]);
        assert_eq!(path.to_string(), "(1 2) [3,4] 5 6 {7,8}");
        assert_eq!(path.hops(), 3);
        assert_eq!(path.segments().count(), 4);
    }
}

//! What two speakers negotiated about the layout of their messages.

use crate::{AddPath, Afi, Capability, Family, Open};

/// Reads and writes the messages that flow in one direction of a session.
///
/// The default is what holds before the OPENs are exchanged: no capability, and an external peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Codec {
    four_byte_as: bool,
    extended_messages: bool,
    extended_next_hop: bool,
    add_path_ipv4: bool,
    add_path_ipv6: bool,
    internal: bool,
}

impl Codec {
    /// The codec for messages from the speaker that sent the first OPEN to the one that sent the
    /// second. Swap the two for the other direction.
    pub fn negotiate(sender: &Open, receiver: &Open) -> Self {
        let add_path = |family| {
            matches!(sender.add_path(family), Some(AddPath::Send | AddPath::Both))
                && matches!(
                    receiver.add_path(family),
                    Some(AddPath::Receive | AddPath::Both)
                )
        };
        Self {
            four_byte_as: sender.four_byte_asn().is_some() && receiver.four_byte_asn().is_some(),
            // RFC 8654 §4, RFC 8950 §4: these two say what their speaker is able to receive.
            extended_messages: receiver.has(&Capability::ExtendedMessage),
            extended_next_hop: receiver.accepts_next_hop(Family::IPV4_UNICAST, Afi::IPV6),
            add_path_ipv4: add_path(Family::IPV4_UNICAST),
            add_path_ipv6: add_path(Family::IPV6_UNICAST),
            internal: sender.asn() == receiver.asn(),
        }
    }

    /// Sets whether AS numbers take four bytes (RFC 6793).
    #[must_use]
    pub const fn with_four_byte_as(self, four_byte_as: bool) -> Self {
        Self {
            four_byte_as,
            ..self
        }
    }

    /// Sets whether messages may have 65,535 bytes rather than 4,096 (RFC 8654).
    #[must_use]
    pub const fn with_extended_messages(self, extended_messages: bool) -> Self {
        Self {
            extended_messages,
            ..self
        }
    }

    /// Sets whether IPv4 prefixes may have an IPv6 next hop (RFC 8950).
    #[must_use]
    pub const fn with_extended_next_hop(self, extended_next_hop: bool) -> Self {
        Self {
            extended_next_hop,
            ..self
        }
    }

    /// Sets whether the prefixes of a unicast family carry a path identifier (RFC 7911).
    #[must_use]
    pub const fn with_add_path(mut self, family: Family, add_path: bool) -> Self {
        match family {
            Family::IPV4_UNICAST => self.add_path_ipv4 = add_path,
            Family::IPV6_UNICAST => self.add_path_ipv6 = add_path,
            _ => {}
        }
        self
    }

    /// Sets whether both speakers are in one AS. Only then are LOCAL_PREF, ORIGINATOR_ID and
    /// CLUSTER_LIST written or believed.
    #[must_use]
    pub const fn with_internal(self, internal: bool) -> Self {
        Self { internal, ..self }
    }

    /// Whether AS numbers take four bytes.
    pub const fn four_byte_as(self) -> bool {
        self.four_byte_as
    }

    /// The most bytes in a message, header included.
    pub const fn max_message_len(self) -> usize {
        if self.extended_messages { 65_535 } else { 4096 }
    }

    /// Whether IPv4 prefixes may have an IPv6 next hop.
    pub const fn extended_next_hop(self) -> bool {
        self.extended_next_hop
    }

    /// Whether the prefixes of `family` carry a path identifier.
    pub const fn add_path(self, family: Family) -> bool {
        match family {
            Family::IPV4_UNICAST => self.add_path_ipv4,
            Family::IPV6_UNICAST => self.add_path_ipv6,
            _ => false,
        }
    }

    /// Whether both speakers are in one AS.
    pub const fn internal(self) -> bool {
        self.internal
    }

    pub(crate) const fn asn_width(self) -> usize {
        if self.four_byte_as { 4 } else { 2 }
    }
}

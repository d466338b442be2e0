//! The kinds of packet that members send each other.

/// What a packet in the tunnel is, which its TTL tells. Offers are above 128.
///
/// Release 0.1 knows only `Offer` and `Return`, and takes each of the others for one of those.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Offer,
    /// An offer that asks the owner for a claim.
    Search,
    /// An offer to the member that has claimed the connection.
    Direct,
    /// A SYN for the members of this rank or a better one.
    Round(u8),
    Return,
    Claim,
    DirectReturn,
    RoundReturn(u8),
}

impl Message {
    pub(super) fn ttl(self) -> u8 {
        match self {
            Self::Offer => 255,
            Self::Search => 250,
            Self::Direct => 240,
            Self::Round(rank) => 200 + 2 * rank,
            Self::Return => 128,
            Self::Claim => 120,
            Self::DirectReturn => 110,
            Self::RoundReturn(rank) => 80 + 2 * rank,
        }
    }
}

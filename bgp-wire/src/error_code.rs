//! Why a NOTIFICATION was sent.

use std::fmt;

/// A NOTIFICATION's error code and subcode. It prints in words, followed by the two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode {
    /// The class of error.
    pub code: u8,
    /// The error within its class; zero if unspecified.
    pub subcode: u8,
}

impl ErrorCode {
    /// The error with these code points.
    pub const fn new(code: u8, subcode: u8) -> Self {
        Self { code, subcode }
    }

    /// Whether this is a Cease, of any subcode.
    pub const fn is_cease(self) -> bool {
        self.code == Self::CEASE.code
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.words().or_else(|| Self::new(self.code, 0).words());
        write!(
            f,
            "{} ({}/{})",
            words.unwrap_or("unknown error"),
            self.code,
            self.subcode
        )
    }
}

macro_rules! error_codes {
    ($($name:ident = $code:literal / $subcode:literal, $source:literal, $words:literal;)*) => {
        impl ErrorCode {
            $(
                #[doc = concat!($code, "/", $subcode, ": ", $words, " (", $source, ").")]
                pub const $name: Self = Self::new($code, $subcode);
            )*

            fn words(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some($words),)*
                    _ => None,
                }
            }
        }
    };
}

error_codes! {
    MESSAGE_HEADER_ERROR = 1/0, "RFC 4271 §6.1", "bad message header";
    CONNECTION_NOT_SYNCHRONIZED = 1/1, "RFC 4271 §6.1",
        "message does not start with the BGP marker";
    BAD_MESSAGE_LENGTH = 1/2, "RFC 4271 §6.1", "bad message length";
    BAD_MESSAGE_TYPE = 1/3, "RFC 4271 §6.1", "unknown message type";
    OPEN_MESSAGE_ERROR = 2/0, "RFC 4271 §6.2", "OPEN refused";
    UNSUPPORTED_VERSION = 2/1, "RFC 4271 §6.2", "BGP version not supported";
    BAD_PEER_AS = 2/2, "RFC 4271 §6.2", "AS number is not the one configured";
    BAD_BGP_IDENTIFIER = 2/3, "RFC 6286 §2.2", "router ID is invalid or already in use";
    UNSUPPORTED_OPTIONAL_PARAMETER = 2/4, "RFC 4271 §6.2", "optional parameter not supported";
    UNACCEPTABLE_HOLD_TIME = 2/6, "RFC 4271 §6.2", "hold time not acceptable";
    UNSUPPORTED_CAPABILITY = 2/7, "RFC 5492 §5",
        "a required capability or address family is missing";
    ROLE_MISMATCH = 2/11, "RFC 9234", "BGP roles do not match";
    UPDATE_MESSAGE_ERROR = 3/0, "RFC 4271 §6.3", "UPDATE refused";
    MALFORMED_ATTRIBUTE_LIST = 3/1, "RFC 4271 §6.3", "malformed attribute list";
    UNRECOGNIZED_WELL_KNOWN_ATTRIBUTE = 3/2, "RFC 4271 §6.3",
        "unknown attribute marked as well-known";
    MISSING_WELL_KNOWN_ATTRIBUTE = 3/3, "RFC 4271 §6.3", "a mandatory attribute is missing";
    ATTRIBUTE_FLAGS_ERROR = 3/4, "RFC 4271 §6.3", "attribute has the wrong flags";
    ATTRIBUTE_LENGTH_ERROR = 3/5, "RFC 4271 §6.3", "attribute has the wrong length";
    INVALID_ORIGIN = 3/6, "RFC 4271 §6.3", "invalid ORIGIN";
    INVALID_NEXT_HOP = 3/8, "RFC 4271 §6.3", "invalid next hop";
    OPTIONAL_ATTRIBUTE_ERROR = 3/9, "RFC 4271 §6.3", "malformed optional attribute";
    INVALID_NETWORK_FIELD = 3/10, "RFC 4271 §6.3", "malformed prefix";
    MALFORMED_AS_PATH = 3/11, "RFC 4271 §6.3", "malformed AS path";
    HOLD_TIMER_EXPIRED = 4/0, "RFC 4271 §6.5", "hold timer expired";
    FSM_ERROR = 5/0, "RFC 4271 §6.6", "unexpected message or event";
    UNEXPECTED_IN_OPEN_SENT = 5/1, "RFC 6608", "unexpected message while waiting for OPEN";
    UNEXPECTED_IN_OPEN_CONFIRM = 5/2, "RFC 6608",
        "unexpected message while waiting for the first KEEPALIVE";
    UNEXPECTED_IN_ESTABLISHED = 5/3, "RFC 6608", "unexpected message on an established session";
    CEASE = 6/0, "RFC 4271 §6.7", "session closed";
    MAXIMUM_PREFIXES = 6/1, "RFC 4486", "prefix limit reached";
    ADMINISTRATIVE_SHUTDOWN = 6/2, "RFC 4486", "administrative shutdown";
    PEER_DECONFIGURED = 6/3, "RFC 4486", "peer removed from the configuration";
    ADMINISTRATIVE_RESET = 6/4, "RFC 4486", "administrative reset";
    CONNECTION_REJECTED = 6/5, "RFC 4486",
        "connection rejected: address not configured as a peer, or already in a session";
    OTHER_CONFIGURATION_CHANGE = 6/6, "RFC 4486", "configuration changed";
    CONNECTION_COLLISION = 6/7, "RFC 4486",
        "connection collision: another connection between these addresses was kept";
    OUT_OF_RESOURCES = 6/8, "RFC 4486", "out of resources";
    HARD_RESET = 6/9, "RFC 8538", "hard reset";
    BFD_DOWN = 6/10, "RFC 9384", "BFD went down";
    ROUTE_REFRESH_ERROR = 7/0, "RFC 7313 §5", "ROUTE-REFRESH refused";
    INVALID_ROUTE_REFRESH_LENGTH = 7/1, "RFC 7313 §5", "ROUTE-REFRESH has the wrong length";
    SEND_HOLD_TIMER_EXPIRED = 8/0, "RFC 9687",
        "send hold timer expired: messages were not being read";
}

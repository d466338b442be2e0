//! Socket filters, with which the kernel drops junk before it fills a queue or wakes the thread.

use libc::{BPF_ABS, BPF_ALU, BPF_B, BPF_JEQ, BPF_JGE, BPF_JSET, BPF_LD, BPF_RET, BPF_RSH, BPF_W};
use socket2::SockFilter;

use crate::speaker::ttl_filter::{skip_unless, step};

/// Offsets from the UDP header, which is where a filter's packet begins.
const VERSION: u32 = 8;
const STATE: u32 = 9;
const MULTIPLIER: u32 = 10;
const LENGTH: u32 = 11;
const MY_DISCRIMINATOR: u32 = 12;
const YOUR_DISCRIMINATOR: u32 = 16;
const LAST_MANDATORY_BYTE: u32 = 31;

const MIN_LENGTH: u32 = 24;
/// The bit that the states Init and Up have in common.
const KNOWS_US: u32 = 0x80;

const ACCEPT: u32 = u32::MAX;
const DROP: u32 = 0;

/// Which BFD packets a socket takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Filter {
    pub(super) is_ipv4: bool,
    pub(super) min_ttl: u8,
    pub(super) addressees: Addressees,
}

/// The values of Your Discriminator that pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addressees {
    Any,
    Only(u32),
    /// Zero comes from a peer that does not know the session yet.
    ZeroOr(u32),
}

impl Filter {
    /// Makes the checks of RFC 5880 §6.8.6 that need no state.
    pub(super) fn program(self) -> Vec<SockFilter> {
        let load = |size, offset| step(BPF_LD | size | BPF_ABS, offset);
        let ttl = libc::SKF_NET_OFF.cast_unsigned() + if self.is_ipv4 { 8 } else { 7 };
        let accept_if = |value| [skip_unless(BPF_JEQ, value, 1), step(BPF_RET, ACCEPT)];
        let drop_if = |test, value| [skip_unless(test, value, 1), step(BPF_RET, DROP)];
        let verdict = match self.addressees {
            Addressees::Any => vec![step(BPF_RET, ACCEPT)],
            Addressees::Only(ours) => accept_if(ours).into(),
            Addressees::ZeroOr(ours) => (accept_if(ours).into_iter())
                .chain([skip_unless(BPF_JEQ, 0, 4), load(BPF_B, STATE)])
                .chain(drop_if(BPF_JSET, KNOWS_US))
                .chain([step(BPF_RET, ACCEPT)])
                .collect(),
        };
        // A load past the end of a packet drops it.
        let mut program = vec![load(BPF_B, LAST_MANDATORY_BYTE)];
        for field in [load(BPF_B, MULTIPLIER), load(BPF_W, MY_DISCRIMINATOR)] {
            program.push(field);
            program.extend(drop_if(BPF_JEQ, 0));
        }
        program.extend([
            load(BPF_B, LENGTH),
            skip_unless(BPF_JGE, MIN_LENGTH, verdict.len() + 6),
            load(BPF_B, ttl),
            skip_unless(BPF_JGE, self.min_ttl.into(), verdict.len() + 4),
            load(BPF_B, VERSION),
            step(BPF_ALU | BPF_RSH, 5),
            skip_unless(BPF_JEQ, 1, verdict.len() + 1),
            load(BPF_W, YOUR_DISCRIMINATOR),
        ]);
        program.extend(verdict);
        program.push(step(BPF_RET, DROP));
        program
    }
}

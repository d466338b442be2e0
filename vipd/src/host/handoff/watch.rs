//! Asks each member whether it is alive.
//!
//! The question is a datagram through the tunnel, and the member's rules send it back. So an
//! answer shows that the whole path of a stray works, whether or not vipd is running there.

use std::{
    io,
    net::{IpAddr, UdpSocket},
    os::fd::{AsFd, BorrowedFd},
};

use super::tunnel::{ANSWERER, ASKER, stand_in};
use crate::host::nft::expr::Version;

pub(super) const QUESTION_PORT: u16 = 9;
/// The source port of an answer says whether the member takes new connections.
pub(super) const IDLE_PORT: u16 = 1;
pub(super) const SERVING_PORT: u16 = 2;

/// What we know of one member. It counts questions rather than time, so that a pause of our own
/// is not held against others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Liveness {
    unanswered: u8,
    is_dead: bool,
    /// From its last answer.
    serves: Option<bool>,
}

impl Liveness {
    /// True at first: passing over a live member would reset its connections, whereas a stray that
    /// is lost at a dead one is sent again.
    pub(super) fn gets_strays(self) -> bool {
        !self.is_dead
    }

    pub(super) fn is_alive(self) -> bool {
        !self.is_dead && self.serves.is_some()
    }

    pub(super) fn is_serving(self) -> bool {
        !self.is_dead && self.serves == Some(true)
    }

    pub(super) fn handle_question(&mut self, fall: u8) {
        self.is_dead = self.unanswered >= fall;
        self.unanswered = self.unanswered.saturating_add(1);
    }

    pub(super) fn handle_answer(&mut self, serves: bool) {
        *self = Self {
            serves: Some(serves),
            ..Self::default()
        };
    }
}

pub(super) struct Asker(UdpSocket);

impl Asker {
    pub(super) fn open(device: &str) -> io::Result<Self> {
        let socket = UdpSocket::bind((ASKER, 0))?;
        socket2::SockRef::from(&socket).bind_device(Some(device.as_bytes()))?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    pub(super) fn ask(&self, index: usize, member: IpAddr) {
        let stand_in = (stand_in(Version::V4, index), QUESTION_PORT);
        // A question that cannot be sent goes unanswered.
        let _ = self.0.send_to(member.to_string().as_bytes(), stand_in);
    }

    /// Who has answered, and whether they serve.
    pub(super) fn answers(&self) -> impl Iterator<Item = (IpAddr, bool)> {
        let receive = || {
            let mut buffer = [0; 64];
            let (length, from) = self.0.recv_from(&mut buffer).ok()?;
            let member = String::from_utf8_lossy(&buffer[..length]).parse().ok();
            let member = member.filter(|_| from.ip() == ANSWERER);
            Some(member.map(|member| (member, from.port() == SERVING_PORT)))
        };
        std::iter::from_fn(receive).take(1024).flatten()
    }
}

impl AsFd for Asker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_passed_over_after_fall_silences_and_back_at_its_first_answer() {
        let mut member = Liveness::default();
        for _ in 0..3 {
            member.handle_question(3);
            assert!(member.gets_strays() && !member.is_alive());
        }
        for _ in 0..1000 {
            member.handle_question(3);
            assert!(!member.gets_strays());
        }
        member.handle_answer(true);
        assert!(member.gets_strays() && member.is_alive() && member.is_serving());
    }
}

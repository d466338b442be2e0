//! Which backend gets a new connection.

use std::net::SocketAddr;

use crate::host::{Backend, BackendState, Method, mark::stable_hash};

/// Weights that add up to more are scaled down.
const MAX_TURNS: u32 = 1024;
const BUCKETS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub backend: Backend,
    pub is_local: bool,
}

impl Candidate {
    pub(super) fn is_usable(&self) -> bool {
        self.backend.state == BackendState::Up && self.backend.weight > 0
    }
}

/// Those that get new connections now. A node that `is_leaving` spares its own.
pub(super) fn eligible(all: &[Candidate], method: Method, is_leaving: bool) -> Vec<Backend> {
    let mut chosen = all.to_vec();
    chosen.retain(Candidate::is_usable);
    prefer(&mut chosen, |c| !c.backend.backup);
    if is_leaving {
        prefer(&mut chosen, |c| !c.is_local);
    } else if method == Method::LocalFirst {
        prefer(&mut chosen, |c| c.is_local);
    }
    chosen.iter().map(|candidate| candidate.backend).collect()
}

fn prefer(candidates: &mut Vec<Candidate>, is_better: impl Fn(&Candidate) -> bool) {
    if candidates.iter().any(&is_better) {
        candidates.retain(is_better);
    }
}

/// One round, in which each backend's turns are spread evenly.
pub(super) fn turns(backends: &[Backend]) -> Vec<SocketAddr> {
    let weights = || backends.iter().map(|backend| u32::from(backend.weight));
    let total = weights().fold(0, u32::saturating_add);
    let divisor = weights().fold(0, gcd).max(total.div_ceil(MAX_TURNS)).max(1);
    let mut turns = Vec::new();
    for (backend, weight) in backends.iter().zip(weights()) {
        let share = ((weight + divisor / 2) / divisor).max(1);
        let when = |turn| (f64::from(turn) + 0.5) / f64::from(share);
        turns.extend((0..share).map(|turn| (when(turn), backend.address)));
    }
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    turns.into_iter().map(|(_, address)| address).collect()
}

/// The backend for each hash of a client's address, by weighted rendezvous hashing: every node
/// chooses alike, and a backend that comes or goes moves no clients but its own.
pub(super) fn buckets(backends: &[Backend]) -> Vec<SocketAddr> {
    let winner = |bucket| {
        let score = |backend: &Backend| {
            let hash = stable_hash(format!("{bucket} {}", backend.address).as_bytes());
            let uniform = ((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
            (f64::from(backend.weight) / -uniform.ln(), backend.address)
        };
        backends
            .iter()
            .map(score)
            .max_by(|a, b| a.0.total_cmp(&b.0))
    };
    ((0..BUCKETS).filter_map(winner).map(|(_, address)| address)).collect()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::{BackendState::*, *};

    fn backend(port: u16, weight: u16) -> Backend {
        Backend {
            address: ([192, 0, 2, 1], port).into(),
            weight,
            backup: false,
            state: Up,
        }
    }

    fn ports(addresses: Vec<SocketAddr>) -> Vec<u16> {
        addresses.iter().map(SocketAddr::port).collect()
    }

    /// Backend 1 is local, 2 is remote, and 3 is a remote backup.
    fn chosen(states: [BackendState; 3], method: Method, is_leaving: bool) -> Vec<u16> {
        let candidate = |(port, state)| Candidate {
            backend: Backend {
                backup: port == 3,
                state,
                ..backend(port, 1)
            },
            is_local: port == 1,
        };
        let all = Vec::from_iter((1..).zip(states).map(candidate));
        ports(turns(&eligible(&all, method, is_leaving)))
    }

    #[test]
    fn local_comes_first_and_backups_last() {
        assert_eq!(chosen([Up; 3], Method::RoundRobin, false), [1, 2]);
        assert_eq!(chosen([Up; 3], Method::LocalFirst, false), [1]);
        assert_eq!(chosen([Drained, Up, Up], Method::LocalFirst, false), [2]);
        assert_eq!(chosen([Down, Down, Up], Method::LocalFirst, false), [3]);
        assert_eq!(chosen([Down; 3], Method::LocalFirst, false), [0; 0]);
    }

    #[test]
    fn a_node_that_is_leaving_uses_its_own_backend_only_if_it_must() {
        assert_eq!(chosen([Up; 3], Method::LocalFirst, true), [2]);
        assert_eq!(chosen([Up, Down, Down], Method::LocalFirst, true), [1]);
    }

    #[test]
    fn weights_give_turns_that_are_spread_and_bounded() {
        let round = ports(turns(&[backend(1, 300), backend(2, 200)]));
        assert_eq!(round, [1, 2, 1, 2, 1]);
        let lopsided = ports(turns(&[backend(1, u16::MAX), backend(2, 1)]));
        assert_eq!(lopsided.iter().filter(|&&port| port == 2).count(), 1);
        assert!(lopsided.len() <= 1025);
    }

    #[test]
    fn a_backend_that_goes_moves_only_its_own_clients() {
        let all = [backend(1, 2), backend(2, 1), backend(3, 1)];
        let (before, after) = (ports(buckets(&all)), ports(buckets(&all[..2])));
        let heavy = before.iter().filter(|&&port| port == 1).count();
        assert!((104..152).contains(&heavy), "{heavy} of 256");
        assert!(before.iter().zip(&after).all(|(a, b)| a == b || *a == 3));
    }
}

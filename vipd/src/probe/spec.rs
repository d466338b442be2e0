//! What to check, and how often.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use super::{
    kind::{Check, Exchange, tcp::Tcp},
    target::Target,
};
use crate::name::Name;

/// What to check, and how often. Equal probes run once. `Debug` and `Display` show no secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Probe(Arc<Spec>);

#[derive(PartialEq, Eq)]
struct Spec {
    /// Of the other fields, which can hold a whole CA bundle.
    digest: u64,
    timing: Timing,
    check: Check,
}

impl Probe {
    pub(crate) fn new(check: Check, timing: Timing) -> Self {
        let mut hasher = DefaultHasher::new();
        (&check, timing).hash(&mut hasher);
        Self(Arc::new(Spec {
            digest: hasher.finish(),
            timing,
            check,
        }))
    }

    /// Passes while `address` accepts connections.
    pub fn tcp_connect(address: SocketAddr) -> Self {
        let tcp = Tcp {
            target: Target::from(address),
            exchange: Exchange::default(),
            hold: true,
        };
        Self::new(Check::Tcp(tcp), Timing::default())
    }

    /// The same probe, connecting to `backend`. It keeps its own port if it names one.
    pub fn aimed_at(&self, backend: SocketAddr) -> Self {
        let mut check = self.0.check.clone();
        check.aim_at(backend);
        Self::new(check, self.0.timing)
    }

    /// The config key that names this kind of probe.
    pub fn kind(&self) -> &'static str {
        self.0.check.kind()
    }

    /// The name that verdicts are pushed to, for a `push` probe.
    pub fn push_name(&self) -> Option<&Name> {
        match &self.0.check {
            Check::Push(name) => Some(name),
            _ => None,
        }
    }

    /// Where it connects to, if that is known without a lookup.
    pub fn address(&self) -> Option<IpAddr> {
        self.0.check.target()?.address()
    }

    pub(crate) fn check(&self) -> &Check {
        &self.0.check
    }

    pub(crate) fn timing(&self) -> Timing {
        self.0.timing
    }
}

impl Hash for Probe {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.digest);
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.check.to_string())
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Probe({self}, {:?})", self.0.timing)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Timing {
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) rise: u32,
    pub(crate) fall: u32,
}

impl Timing {
    /// The defaults that go with an interval.
    pub(crate) fn every(interval: Duration) -> Self {
        Self {
            interval,
            timeout: interval.min(Duration::from_secs(10)),
            rise: 2,
            fall: 3,
        }
    }

    /// Whoever pushes a verdict has made up their mind already.
    pub(crate) fn pushed() -> Self {
        Self {
            rise: 1,
            fall: 1,
            ..Self::every(Duration::from_secs(10))
        }
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self::every(Duration::from_secs(1))
    }
}

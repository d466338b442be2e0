use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

/// One path in a router's table, in terms that are the same for every router.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// The destination.
    pub prefix: IpNet,
    /// The neighbour that sent it.
    pub peer: IpAddr,
    /// The next hop: the global one, if there is a link-local one as well.
    pub next_hop: IpAddr,
    /// The AS path, nearest AS first.
    pub as_path: Vec<u32>,
    /// The ORIGIN attribute.
    pub origin: Origin,
    /// MULTI_EXIT_DISC. OpenBGPD shows a missing one as 0, which is reported as missing.
    pub med: Option<u32>,
    /// LOCAL_PREF. Some routers fill in their default on an eBGP route.
    pub local_pref: Option<u32>,
    /// Communities of all three kinds: `64512:100`, `rt:64512:1` and `1:2:3`. The well-known ones
    /// are numbers too.
    pub communities: BTreeSet<String>,
    /// The link bandwidth community, in bytes a second. OpenBGPD does not show it.
    pub link_bandwidth: Option<u64>,
}

impl Route {
    /// `next_hops` are in wire order: a link-local one may follow a global one, or a zero.
    pub(crate) fn new(
        prefix: IpNet,
        peer: IpAddr,
        next_hops: impl IntoIterator<Item = IpAddr>,
    ) -> Self {
        let next_hop = next_hops.into_iter().find(|hop| !hop.is_unspecified());
        Self {
            prefix,
            peer,
            next_hop: next_hop.expect("a next hop"),
            as_path: Vec::new(),
            origin: Origin::Igp,
            med: None,
            local_pref: None,
            communities: BTreeSet::new(),
            link_bandwidth: None,
        }
    }

    /// Adds a community under any router's name for it.
    pub(crate) fn add_community(&mut self, text: &str) {
        let text = text.to_lowercase();
        let community = match text.replace(['-', '_'], "").as_str() {
            "gracefulshutdown" => "65535:0".to_owned(),
            "blackhole" => "65535:666".to_owned(),
            "noexport" => "65535:65281".to_owned(),
            "noadvertise" => "65535:65282".to_owned(),
            _ => text.replace("target:", "rt:").replace("rt ", "rt:"),
        };
        self.communities.insert(community);
    }
}

/// The ORIGIN attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// 0, the most preferred.
    Igp,
    /// 1.
    Egp,
    /// 2, which is what redistributed routes get.
    Incomplete,
}

impl Origin {
    pub(crate) fn parse(text: &str) -> Self {
        match text.to_lowercase().as_str() {
            "igp" | "0" => Self::Igp,
            "egp" | "1" => Self::Egp,
            "incomplete" | "2" => Self::Incomplete,
            _ => panic!("{text:?} is no origin"),
        }
    }
}

/// Parses an address, dropping a zone such as `%eth0`.
#[track_caller]
pub fn ip(text: &str) -> IpAddr {
    let address = text.split_once('%').map_or(text, |(address, _)| address);
    match address.parse() {
        Ok(address) => address,
        Err(error) => panic!("{text:?}: {error}"),
    }
}

/// Parses a prefix.
#[track_caller]
pub fn net(text: &str) -> IpNet {
    match text.parse() {
        Ok(prefix) => prefix,
        Err(error) => panic!("{text:?}: {error}"),
    }
}

/// The decimal numbers in `text`, whatever separates them.
pub(crate) fn numbers(text: &str) -> Vec<u32> {
    let words = text.split(|c: char| !c.is_ascii_digit());
    words.filter_map(|word| word.parse().ok()).collect()
}

use std::time::Duration;

use super::*;

fn validate(yaml: &str) -> (Config, Vec<String>) {
    let (config, problems) = Config::validate(&Objects::from_yaml(yaml));
    let lines = problems
        .iter()
        .map(|(_, name, problem)| format!("{name}: {problem}"));
    (config, lines.collect())
}

fn ranges(config: &Config, pool: &str) -> Vec<String> {
    let ranges = &config.pools.get(pool).unwrap().ranges;
    ranges.iter().map(Range::to_string).collect()
}

#[test]
fn ranges_are_read_as_people_write_them() {
    let (config, problems) = validate(
        "- { kind: IPAddressPool, name: a, spec: { avoidBuggyIPs: true, addresses:
             [' 10.0.1.250 - 10.0.2.5 ', 10.0.0.77/24, 10.0.0.8/30, 10.0.3.1, '2001:DB8::/32'] } }",
    );
    assert!(matches!(&problems[..], [only] if only.ends_with("all of 10.0.0.0/24")));
    assert_eq!(
        ranges(&config, "a")[..3],
        ["10.0.0.0-10.0.0.255", "10.0.1.250-10.0.2.5", "10.0.3.1"]
    );
    let pool = config
        .pools
        .containing("10.0.2.0".parse().unwrap())
        .unwrap();
    assert_eq!(
        Family::BOTH.map(|it| pool.capacity(it)),
        [254 + 10 + 1, 1 << 96]
    );
    assert_eq!(config.pools.containing("10.0.2.6".parse().unwrap()), None);
}

#[test]
fn a_wrong_pool_gives_out_nothing_but_keeps_what_is_its_own() {
    let (config, problems) = validate(
        "- { kind: IPAddressPool, name: typo, spec: { addresses: [10.0.0.4/31, 10.0.1.0/30, x] } }
- { kind: IPAddressPool, name: old, spec: { addresses: [10.0.0.4/30] } }
- { kind: IPAddressPool, name: new, spec: { addresses: [10.0.0.0/28] } }
- { kind: IPAddressPool, name: odd, spec: { addresses: 7 } }",
    );
    assert_eq!(problems.len(), 3);
    assert_eq!(
        problems[0],
        "new: 10.0.0.4-10.0.0.7 is also in the pool old"
    );
    assert_eq!(
        ranges(&config, "new"),
        ["10.0.0.0-10.0.0.3", "10.0.0.8-10.0.0.15"]
    );
    assert_eq!(ranges(&config, "typo"), ["10.0.1.0-10.0.1.3"]);
    let valid = config.pools.iter().filter(|it| it.is_valid);
    assert_eq!(Vec::from_iter(valid.map(|it| &it.name)), ["old"]);
}

#[test]
fn a_peer_as_go_writes_it_has_the_defaults() {
    let (config, problems) = validate(
        "- { kind: BGPPeer, name: a, spec: { myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, bfdProfile: b,
             passwordSecret: {}, password: '', vrf: '', keepaliveTime: 0s, holdTime: 1m30s } }
- { kind: BFDProfile, name: b }",
    );
    assert_eq!(problems, [""; 0]);
    let peer = &config.peers["a"];
    assert_eq!(
        (peer.port, peer.hold_time.as_secs(), &peer.password),
        (179, 90, &None)
    );
    assert_eq!(
        peer.bfd.unwrap().receive_interval,
        Duration::from_millis(300)
    );
}

#[test]
fn a_wrong_bfd_profile_leaves_its_peers_their_sessions() {
    let (config, problems) = validate(
        "- { kind: BGPPeer, name: a, spec: { myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, bfdProfile: b } }
- { kind: BFDProfile, name: b, spec: { detectMultiplier: 1 } }",
    );
    assert!(matches!(&problems[..], [_, of_peer] if of_peer.contains("default timers")));
    assert_eq!(config.peers["a"].bfd.unwrap().multiplier, 3);
}

#[test]
fn each_mistake_is_named() {
    let peer = "myASN: 1, peerASN: 2, peerAddress: 192.0.2.1";
    for (kind, spec, complaint) in [
        ("IPAddressPool", "addresses: []", "addresses is empty"),
        (
            "IPAddressPool",
            "addresses: [10.0.0.9-10.0.0.1]",
            "a lower and a higher",
        ),
        (
            "IPAddressPool",
            "addresses: ['10.0.0.9-2001:db8::1']",
            "of one family",
        ),
        ("IPAddressPool", "addresses: [0.0.0.0/0]", "loopback"),
        ("BGPPeer", "myASN: 0", "myASN is 0"),
        (
            "BGPPeer",
            "myASN: 1, peerASN: 2",
            "either peerAddress or interface",
        ),
        ("BGPPeer", "PEER, dynamicASN: external", "cannot both"),
        ("BGPPeer", "PEER, holdTime: 2s", "holdTime is \"2s\""),
        ("BGPPeer", "PEER, holdTime: '90'", "a duration such as"),
        ("BGPPeer", "PEER, sourceAddress: '2001:db8::1'", "family"),
        (
            "BGPPeer",
            "PEER, passwordSecret: { name: ../x }",
            "a Secret's name",
        ),
        ("BGPPeer", "PEER, vrf: red", "no VRFs"),
        (
            "BGPAdvertisement",
            "communities: ['65536:1']",
            "no valid Community",
        ),
        ("BGPAdvertisement", "aggregationLength: 33", "from 1 to 32"),
        (
            "BGPAdvertisement",
            "nodeSelectors: [{ matchExpressions: [{ key: a, operator: in }] }]",
            "operator",
        ),
        ("BFDProfile", "echoMode: true", "echoMode has no effect"),
        (
            "Community",
            "communities: [{ name: a, value: '1:2:3' }]",
            "large:",
        ),
        ("L2Advertisement", "", "BGP only"),
    ] {
        let spec = spec.replace("PEER", peer);
        let (config, problems) = validate(&format!(
            "- {{ kind: {kind}, name: a, spec: {{ {spec} }} }}"
        ));
        assert!(
            matches!(&problems[..], [only] if only.contains(complaint)),
            "{spec}: {problems:?}"
        );
        assert!(config.peers.is_empty() && config.advertisements.is_empty());
    }
}

#[test]
fn advertisements_cover_pools_by_name_and_label_and_never_aggregate_beyond_one() {
    let (config, problems) = validate(
        "- { kind: IPAddressPool, name: wide, labels: { zone: a }, spec: { addresses: [10.0.0.8/30, 10.0.0.0/24] } }
- { kind: IPAddressPool, name: narrow, spec: { addresses: [10.0.1.0/28, 10.0.3.100-10.0.4.255] } }
- { kind: Community, name: c, spec: { communities: [{ name: far, value: 'large:1:2:3' }] } }
- { kind: BGPAdvertisement, name: all }
- { kind: BGPAdvertisement, name: named, spec: { ipAddressPools: [narrow] } }
- { kind: BGPAdvertisement, name: sum, spec: { aggregationLength: 24, communities: [far, '1:2'] } }
- { kind: BGPAdvertisement, name: zone, spec: { ipAddressPoolSelectors: [{ matchLabels: { zone: a } }] } }",
    );
    assert!(matches!(&problems[..], [only] if only.contains("of the pool narrow")));
    for (address, last_pool, expected) in [
        ("10.0.0.9", None, "all /32, sum /24, zone /32"),
        ("10.0.1.9", Some("wide"), "all /32, named /32, sum /28"),
        ("10.0.3.101", None, "all /32, named /32, sum /30"),
        ("10.0.4.9", None, "all /32, named /32, sum /24"),
        ("10.0.2.9", None, "all /32, sum /32"),
        ("10.0.2.9", Some("wide"), "all /32, sum /32, zone /32"),
        ("10.0.2.9", Some("narrow"), "all /32, named /32, sum /32"),
    ] {
        let (address, pools) = (address.parse().unwrap(), &config.pools);
        let pool = pools.name_for(address, last_pool);
        let shortest = pools.widest_prefix(address).prefix_len();
        let routes = (config.advertisements.iter())
            .filter(|(_, it)| it.covers(pool, pools))
            .map(|(name, it)| format!("{name} /{}", it.prefix(address, shortest).prefix_len()));
        assert_eq!(Vec::from_iter(routes).join(", "), expected, "{address}");
    }
    let communities = config.advertisements["sum"].communities.iter();
    assert_eq!(
        Vec::from_iter(communities.map(Community::to_string)),
        ["1:2", "1:2:3"]
    );
}

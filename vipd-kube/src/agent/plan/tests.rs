use proptest::prelude::*;
use vipd_proto::v1::{self, Health};

use super::{verdict::OVERLAP, *};
use crate::api::Objects;

const ALL: &str = "
- { kind: IPAddressPool, name: pool, spec: { addresses: [198.51.100.0/24] } }
- { kind: BGPAdvertisement, name: all }
- { kind: BGPPeer, name: tor, spec: { myASN: 1, peerASN: 2, peerAddress: 192.0.2.1 } }
";
const SHRUNK: &str = "
- { kind: IPAddressPool, name: pool, spec: { addresses: [198.51.100.1-198.51.100.2] } }
- { kind: BGPAdvertisement, name: wide, spec: { aggregationLength: 31, communities: ['1:1'] } }
- { kind: BGPAdvertisement, name: odd, spec: { serviceSelectors: [{ matchLabels: { odd: 'true' } }] } }
";
const AGGREGATED: &str = "
- { kind: IPAddressPool, name: pool, spec: { addresses: [198.51.100.0/24] } }
- { kind: BGPAdvertisement, name: wide, spec: { aggregationLength: 31, communities: ['1:1'] } }
- { kind: BGPAdvertisement, name: odd, spec: { serviceSelectors: [{ matchLabels: { odd: 'true' } }] } }
";

fn planner(has_kube_proxy: bool, yaml: &str) -> Planner {
    let mut planner = Planner::new("here", has_kube_proxy, true);
    planner.set_config(config(yaml));
    for name in ["here", "there"] {
        planner.set_node(name.into(), Some(Node::default()));
    }
    planner
}

fn config(yaml: &str) -> Config {
    Config::validate(&Objects::from_yaml(yaml)).0
}

fn service(host: u8, is_local: bool) -> Option<Service> {
    Some(Service {
        labels: [("odd".to_owned(), (host % 2 == 1).to_string())].into(),
        addresses: [IpAddr::from([198, 51, 100, host])].into(),
        is_local,
        health_check_port: Some(30_000),
        ..Service::default()
    })
}

fn slice(service: &str, [ready_here, terminating_here, ready_there]: [u32; 3]) -> Option<Slice> {
    Some(Slice {
        service: service.into(),
        family: Family::V4,
        endpoints: Endpoints {
            anywhere: ready_here + terminating_here + ready_there,
            ready_here,
            terminating_here,
        },
        ready_nodes: (ready_there > 0)
            .then(|| "there".into())
            .into_iter()
            .collect(),
    })
}

/// The healths of the VIPs that vipd is told of next.
fn told(planner: &mut Planner, now: Instant) -> Vec<Health> {
    planner.handle_timeout();
    planner.decide(now);
    let vips = match planner.needs_whole() {
        true => planner.take_whole().vips,
        false => planner.take_part().unwrap_or_default().vips,
    };
    Vec::from_iter(vips.into_iter().map(|vip| vip.verdict.unwrap().health()))
}

#[test]
fn a_node_loses_preference_at_once_and_its_route_only_after_a_successor_has_had_time() {
    let (mut planner, start) = (planner(false, ALL), Instant::now());
    planner.set_service(start, "ns/web".into(), service(1, true));
    let later = start + Duration::from_secs(600);
    for (now, endpoints, expected) in [
        (start, [1, 0, 0], &[Health::Up][..]),
        (start, [0, 1, 0], &[Health::Degraded]),
        (later, [0, 1, 0], &[]),
        (later, [0, 1, 1], &[]),
        (later + OVERLAP / 2, [0, 1, 1], &[]),
        (later + OVERLAP, [0, 1, 1], &[Health::Down]),
        (later + OVERLAP, [0, 1, 0], &[Health::Degraded]),
        (later + OVERLAP, [0, 0, 1], &[Health::Down]),
    ] {
        planner.set_slice("ns/web-1".into(), slice("ns/web", endpoints));
        assert_eq!(told(&mut planner, now), expected, "{endpoints:?}");
    }
}

#[test]
fn a_node_without_a_session_is_no_successor() {
    let edge =
        "192.0.2.1, nodeSelectors: [{ matchExpressions: [{ key: edge, operator: Exists }] }]";
    let (mut planner, now) = (
        planner(false, &ALL.replace("192.0.2.1", edge)),
        Instant::now(),
    );
    let node = Node {
        labels: [("edge".to_owned(), String::new())].into(),
        ..Node::default()
    };
    planner.set_node("here".into(), Some(node.clone()));
    planner.set_service(now, "ns/web".into(), service(1, true));
    planner.set_slice("ns/web-1".into(), slice("ns/web", [0, 1, 1]));
    assert_eq!(told(&mut planner, now), [Health::Degraded]);
    assert_eq!(told(&mut planner, now + OVERLAP), []);
    planner.set_node("there".into(), Some(node));
    assert_eq!(told(&mut planner, now + OVERLAP), []);
    assert_eq!(told(&mut planner, now + OVERLAP * 2), [Health::Down]);
}

#[test]
fn a_refused_peer_is_offered_again_as_soon_as_the_objects_change() {
    let (mut planner, now) = (planner(false, ALL), Instant::now());
    planner.refuse_peer("tor".to_owned(), "no".to_owned());
    for (yaml, peers) in [(ALL, 0), (&ALL.replace("192.0.2.1", "192.0.2.2"), 1)] {
        planner.set_config(config(yaml));
        planner.decide(now);
        assert_eq!(planner.take_whole().peers.len(), peers);
    }
}

#[test]
fn a_first_endpoint_waits_for_rules_that_are_newer_than_it() {
    let (mut planner, start) = (planner(true, ALL), Instant::now());
    let later = start + Duration::from_secs(9);
    planner.set_service(start, "ns/web".into(), service(1, false));
    planner.set_rules_written(Family::V4, Some(start));
    assert_eq!(told(&mut planner, start), [Health::Down]);
    planner.set_slice("ns/web-1".into(), slice("ns/web", [0, 0, 1]));
    assert_eq!(told(&mut planner, later), [Health::Pending]);
    planner.set_rules_written(Family::V6, Some(later));
    assert_eq!(told(&mut planner, later), []);
    planner.set_rules_written(Family::V4, Some(later));
    assert_eq!(told(&mut planner, later), [Health::Up]);
    assert!(!planner.is_unsettled());
}

#[test]
fn after_an_outage_only_a_new_address_waits_out_kube_proxys_backoff() {
    for (outage, backoff) in [(5, 20), (600, 120)] {
        let (mut planner, now) = (planner(true, ALL), Instant::now());
        planner.set_service(now, "ns/old".into(), service(1, false));
        assert_eq!(told(&mut planner, now), [Health::Down]);
        planner.allow_for_outage(now, Duration::from_secs(outage));
        planner.set_service(now, "ns/new".into(), service(2, false));
        assert_eq!(told(&mut planner, now), [Health::Down]);
        for key in ["ns/old", "ns/new"] {
            planner.set_slice(key.into(), slice(key, [0, 0, 1]));
        }
        planner.set_rules_written(Family::V4, Some(now + Duration::from_secs(backoff - 1)));
        assert_eq!(told(&mut planner, now), [Health::Up, Health::Pending]);
        planner.set_rules_written(Family::V4, Some(now + Duration::from_secs(backoff)));
        assert_eq!(told(&mut planner, now), [Health::Up]);
    }
}

#[test]
fn among_many_services_a_change_is_sent_alone_and_one_that_moves_no_route_is_not_sent() {
    let (mut planner, now) = (planner(false, ALL), Instant::now());
    for host in 0..200 {
        let key = format!("ns/s{host}");
        planner.set_service(now, key.as_str().into(), service(host, false));
        planner.set_slice(key.as_str().into(), slice(&key, [1, 0, 0]));
    }
    assert_eq!(told(&mut planner, now).len(), 200);
    planner.set_slice("ns/s7".into(), slice("ns/s7", [0, 0, 5]));
    planner.set_config(config(ALL));
    planner.set_node("far".into(), Some(Node::default()));
    assert_eq!(told(&mut planner, now), []);
    planner.set_slice("ns/s7".into(), None);
    assert_eq!(told(&mut planner, now), [Health::Down]);
}

#[test]
fn an_address_that_has_outlived_its_pool_stays_and_another_controllers_is_left_alone() {
    let (mut planner, now) = (
        planner(false, "[{ kind: BGPAdvertisement, name: all }]"),
        Instant::now(),
    );
    planner.set_slice("ns/web-1".into(), slice("ns/web", [1, 0, 0]));
    for (is_from_pool, expected) in [(false, &[][..]), (true, &[Health::Up])] {
        let service = service(1, false).map(|it| Service { is_from_pool, ..it });
        planner.set_service(now, "ns/web".into(), service);
        assert_eq!(told(&mut planner, now), expected);
    }
}

#[derive(Debug, Clone)]
enum Edit {
    Service(u8, Option<(u8, bool)>),
    Slice(u8, Option<(u8, [u32; 3])>),
    Config(&'static str),
}

fn edit() -> impl Strategy<Value = Edit> {
    use proptest::option::weighted;
    prop_oneof![
        5 => (0..4u8, weighted(0.8, (0..4u8, any::<bool>()))).prop_map(|(name, it)| Edit::Service(name, it)),
        5 => (0..5u8, weighted(0.8, (0..4u8, [0..2u32, 0..2, 0..2]))).prop_map(|(name, it)| Edit::Slice(name, it)),
        1 => proptest::sample::select(vec![ALL, AGGREGATED, SHRUNK, "[]"]).prop_map(Edit::Config),
    ]
}

impl Edit {
    fn apply(&self, planner: &mut Planner, now: Instant) {
        let key = |number| format!("ns/s{number}");
        match *self {
            Self::Service(name, it) => {
                planner.set_service(now, key(name).into(), it.and_then(|it| service(it.0, it.1)));
            }
            Self::Slice(name, it) => {
                planner.set_slice(key(name).into(), it.and_then(|it| slice(&key(it.0), it.1)))
            }
            Self::Config(yaml) => planner.set_config(config(yaml)),
        }
    }
}

/// What a vipd has, by name.
#[derive(Debug, Default, PartialEq)]
struct Mirror(BTreeMap<String, v1::VipSpec>, BTreeMap<String, v1::Note>);

impl Mirror {
    fn follow(&mut self, planner: &mut Planner, now: Instant) {
        planner.decide(now);
        let (vips, notes) = if planner.needs_whole() {
            *self = Self::default();
            let whole = planner.take_whole();
            (whole.vips, whole.notes)
        } else {
            let part = planner.take_part().unwrap_or_default();
            self.0.retain(|name, _| !part.remove_vips.contains(name));
            (part.vips, part.notes)
        };
        self.0
            .extend(vips.into_iter().map(|it| (it.name.clone(), it)));
        self.1
            .extend(notes.into_iter().map(|it| (it.subject.clone(), it)));
        self.1.retain(|_, note| !note.text.is_empty());
    }
}

proptest! {
    #[test]
    fn the_parts_add_up_to_what_a_new_agent_would_send(
        batches in proptest::collection::vec(proptest::collection::vec(edit(), 1..4), 1..20),
    ) {
        let (mut running, mut fresh, now) = (planner(false, AGGREGATED), planner(false, AGGREGATED), Instant::now());
        let (mut of_running, mut of_fresh) = (Mirror::default(), Mirror::default());
        for batch in batches {
            for edit in batch {
                edit.apply(&mut running, now);
                edit.apply(&mut fresh, now);
            }
            of_running.follow(&mut running, now);
        }
        of_fresh.follow(&mut fresh, now);
        prop_assert_eq!(of_running, of_fresh);
    }
}

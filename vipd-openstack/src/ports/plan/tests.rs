//! Stories, and random histories, of one port that vipd, ORC, CAPO and others write to.

use proptest::{collection::vec, prelude::*, sample::subsequence};

use super::*;

const MAC: &str = "fa:16:3e:00:00:01";
const OTHER_MAC: &str = "00:00:5e:00:01:07";
const VIPS: [&str; 3] = ["192.0.2.1", "2001:db8::a", "192.0.2.8/30"];
/// What others write: the very pairs of vipd, their look-alikes, and what has nothing to do with it.
const PAIRS: [(&str, &str); 8] = [
    (VIPS[0], MAC),
    (VIPS[1], MAC),
    (VIPS[2], MAC),
    (VIPS[0], OTHER_MAC),
    ("192.0.2.1/32", MAC),
    ("2001:DB8:0::A", MAC),
    ("192.0.2.0/24", MAC),
    ("nonsense", MAC),
];

/// An address as it is spelled, and a MAC address.
type Key = (String, String);

#[derive(Debug, Default)]
struct World {
    wanted: BTreeSet<IpNet>,
    recorded: Claims,
    port: Port,
    spec: Option<Spec>,
    is_held: bool,
    /// The pairs that vipd has put where neither place had them.
    added_by_vipd: BTreeSet<Key>,
}

#[derive(Debug, Clone)]
enum Event {
    Configure(Vec<&'static str>),
    Step,
    /// Someone adds this pair between vipd's read and its write, which is therefore refused.
    StepRacing(usize),
    AddInNeutron(usize),
    AddInSpec(usize),
    Overwrite(Vec<usize>),
    OrcReconciles,
    BeginAdoption,
    EndAdoption,
    RollBack,
}

impl World {
    fn wanting(vips: &[&str]) -> Self {
        let mut world = Self::default();
        world.port.mac_address = MAC.to_owned();
        world.configure(vips);
        world
    }

    fn configure(&mut self, vips: &[&str]) {
        self.wanted = vips.iter().map(|vip| parse_prefix(vip).unwrap()).collect();
    }

    fn plan(&self) -> Plan {
        let owner = match &self.spec {
            _ if self.is_held => Owner::Unsettled,
            Some(spec) => Owner::Orc(spec),
            None => Owner::Anyone,
        };
        let Self {
            wanted,
            recorded,
            port,
            ..
        } = self;
        Situation {
            wanted,
            recorded,
            port,
            owner,
        }
        .plan()
    }

    /// It stops right after a write, as a crash would.
    fn step(&mut self) -> Option<State> {
        let Plan { claims, step } = self.plan();
        let write = match step {
            Step::Write(write) => write,
            Step::Rest(state) => {
                self.recorded = claims;
                return Some(state);
            }
        };
        assert!(write.is_repair || !self.is_held, "{write:?}");
        let known = &self.live() | &self.specified();
        let after = keys(&write.pairs);
        assert_eq!(after.len(), write.pairs.len(), "Neutron refuses twins");
        let before = match (write.place, &self.spec) {
            (Place::Neutron, _) => self.live(),
            (Place::Spec, Some(spec)) if spec.is_due => self.specified(),
            // The write makes ORC replace what Neutron has.
            (Place::Spec, _) => known.clone(),
        };
        for gone in before.difference(&after) {
            assert!(self.added_by_vipd.contains(gone), "{gone:?} was another's");
            assert!(!self.wanted.contains(&parse_prefix(&gone.0).unwrap()));
        }
        self.added_by_vipd.extend(&after - &known);
        self.recorded = write.claims;
        match write.place {
            Place::Neutron => self.port.allowed_address_pairs = write.pairs,
            Place::Spec => self.spec = Some(due(write.pairs)),
        }
        None
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Configure(vips) => self.configure(vips),
            Event::Step => drop(self.step()),
            Event::StepRacing(index) => {
                self.recorded = self.plan().claims;
                self.apply(&Event::AddInNeutron(*index));
            }
            Event::AddInNeutron(index) => add(&mut self.port.allowed_address_pairs, *index),
            Event::AddInSpec(index) => {
                if let Some(spec) = &mut self.spec {
                    add(&mut spec.pairs, *index);
                    spec.is_due = true;
                }
            }
            Event::Overwrite(indexes) => {
                let pairs = &mut self.port.allowed_address_pairs;
                pairs.clear();
                indexes.iter().for_each(|&index| add(pairs, index));
            }
            Event::OrcReconciles => {
                if let Some(spec) = &mut self.spec {
                    self.port.allowed_address_pairs.clone_from(&spec.pairs);
                    spec.is_due = false;
                }
            }
            Event::BeginAdoption => self.is_held = self.spec.is_none(),
            Event::EndAdoption if self.is_held => {
                self.spec = Some(due(self.port.allowed_address_pairs.clone()));
                self.is_held = false;
            }
            Event::EndAdoption => {}
            Event::RollBack => self.spec = None,
        }
    }

    fn settle(&mut self) {
        self.apply(&Event::EndAdoption);
        for _ in 0..6 {
            let is_due = self.spec.as_ref().is_some_and(|spec| spec.is_due);
            match self.step() {
                Some(_) if is_due => self.apply(&Event::OrcReconciles),
                Some(state) => return assert_eq!(state, State::Ready),
                None => {}
            }
        }
        panic!("it does not settle: {self:#?}");
    }

    fn live(&self) -> BTreeSet<Key> {
        keys(&self.port.allowed_address_pairs)
    }

    fn specified(&self) -> BTreeSet<Key> {
        keys(self.spec.as_ref().map_or(&[], |spec| &spec.pairs))
    }

    fn next_write(&self) -> (Place, String) {
        match self.plan().step {
            Step::Write(write) => (write.place, write.summary()),
            rest => panic!("{rest:?}"),
        }
    }
}

fn due(pairs: Vec<AddressPair>) -> Spec {
    Spec {
        pairs,
        is_due: true,
        ..Spec::default()
    }
}

fn keys(pairs: &[AddressPair]) -> BTreeSet<Key> {
    let mac = |pair: &AddressPair| pair.mac_address.clone().unwrap_or(MAC.to_owned());
    pairs
        .iter()
        .map(|it| (it.ip_address.clone(), mac(it)))
        .collect()
}

fn add(pairs: &mut Vec<AddressPair>, index: usize) {
    let (address, mac) = PAIRS[index];
    if !keys(pairs).contains(&(address.to_owned(), mac.to_owned())) {
        pairs.push(AddressPair {
            ip_address: address.to_owned(),
            mac_address: Some(mac.to_owned()),
        });
    }
}

/// Others write the `pairs` of [`PAIRS`].
fn history(pairs: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        2 => subsequence(&VIPS[..], 0..=3).prop_map(Event::Configure),
        6 => Just(Event::Step),
        1 => pairs.clone().prop_map(Event::StepRacing),
        1 => pairs.clone().prop_map(Event::AddInNeutron),
        1 => pairs.clone().prop_map(Event::AddInSpec),
        1 => vec(pairs, 0..3).prop_map(Event::Overwrite),
        2 => Just(Event::OrcReconciles),
        1 => Just(Event::BeginAdoption),
        2 => Just(Event::EndAdoption),
        1 => Just(Event::RollBack),
    ];
    vec(event, 0..40)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn no_pair_of_others_is_lost_and_the_vips_end_up_where_they_last(events in history(0..8)) {
        let mut world = World::wanting(&VIPS[..2]);
        events.iter().for_each(|event| world.apply(event));
        world.settle();
        world.apply(&Event::OrcReconciles);
        let own_mac = world.live().into_iter().filter(|(_, mac)| mac == MAC);
        let admitted: BTreeSet<_> = own_mac.filter_map(|(ip, _)| parse_prefix(&ip)).collect();
        prop_assert!(admitted.is_superset(&world.wanted));
    }

    /// With no other spelling about, since vipd leaves a VIP to whoever else has named it.
    #[test]
    fn all_that_vipd_added_is_removed_in_the_end(events in history(6..8)) {
        let mut world = World::wanting(&VIPS[..2]);
        events.iter().for_each(|event| world.apply(event));
        world.configure(&[]);
        world.settle();
        prop_assert!(world.added_by_vipd.is_disjoint(&(&world.live() | &world.specified())));
        prop_assert!(world.recorded.is_empty());
    }
}

#[test]
fn a_vip_that_was_there_is_not_added_or_removed_but_is_restored() {
    for index in [0, 4] {
        let mut world = World::wanting(&VIPS[..1]);
        world.apply(&Event::AddInNeutron(index));
        assert_eq!(world.step(), Some(State::Ready));
        world.configure(&[]);
        assert_eq!(world.plan().step, Step::Rest(State::Ready));
        world.configure(&VIPS[..1]);
        world.apply(&Event::Overwrite(vec![]));
        assert_eq!(world.next_write().1, "restore 192.0.2.1");
    }
}

#[test]
fn a_pair_for_another_mac_address_or_a_wider_prefix_is_not_the_vip() {
    let mut world = World::wanting(&VIPS[..1]);
    world.apply(&Event::Overwrite(vec![3, 6]));
    assert_eq!(world.next_write().1, "add 192.0.2.1");
}

#[test]
fn an_adoption_holds_back_all_but_a_repair() {
    let mut world = World::wanting(&VIPS[..1]);
    world.settle();
    world.apply(&Event::BeginAdoption);
    world.configure(&VIPS[..2]);
    assert_eq!(world.step(), Some(State::Held));
    world.apply(&Event::Overwrite(vec![]));
    assert_eq!(
        world.next_write(),
        (Place::Neutron, "restore 192.0.2.1".into())
    );
    world.step();
    world.apply(&Event::EndAdoption);
    assert_eq!(world.next_write(), (Place::Spec, "add 2001:db8::a".into()));
    world.step();
    assert_eq!(world.step(), Some(State::Waiting));
}

#[test]
fn a_pair_that_its_author_has_just_taken_out_of_the_spec_is_not_copied_back() {
    let mut world = World::wanting(&VIPS[..1]);
    world.apply(&Event::AddInNeutron(6));
    world.spec = Some(due(vec![]));
    assert_eq!(world.next_write().1, "add 192.0.2.1");
    world.spec = Some(Spec::default());
    let carrying = "add 192.0.2.1, copy from Neutron 192.0.2.0/24";
    assert_eq!(world.next_write().1, carrying);
}

#[test]
fn a_port_without_port_security_is_left_alone() {
    let mut world = World::wanting(&VIPS);
    world.port.port_security_enabled = Some(false);
    assert_eq!(world.step(), Some(State::Unfiltered));
    world.port.port_security_enabled = Some(true);
    world.spec = Some(Spec {
        disables_port_security: true,
        ..Spec::default()
    });
    assert_eq!(world.step(), Some(State::Unfiltered));
    assert!(world.recorded.is_empty());
}

use super::*;

const SMALL: (&str, &str) = ("small", "addresses: [10.0.0.1-10.0.0.3]");

#[test]
fn a_request_is_met_or_refused_and_never_falls_back() {
    let pools = [
        SMALL,
        (
            "manual",
            "addresses: [10.0.1.0/24], autoAssign: false, avoidBuggyIPs: true",
        ),
        (
            "theirs",
            "addresses: [10.0.2.0/24], serviceAllocation: { namespaces: [other] }",
        ),
        ("broken", "addresses: [10.0.3.0/24, x]"),
    ];
    for (words, outcome) in [
        ("", "10.0.0.1"),
        ("pool= ips=", "10.0.0.1"),
        ("pool=manual", "10.0.1.1"),
        ("field=10.0.1.9", "10.0.1.9"),
        ("ips=10.0.1.9 pool=manual", "10.0.1.9"),
        ("ips=10.0.1.9 pool=small", "AddressNotInPool"),
        ("ips=10.0.1.255", "AddressNotInPool"),
        ("ips=10.9.9.9", "AddressNotInPool"),
        ("ips=10.0.2.1", "NoPool"),
        ("pool=theirs", "NoPool"),
        ("pool=broken", "NoPool"),
        ("pool=absent", "NoPool"),
        ("ips=10.0.0.1 field=10.0.0.1", "InvalidRequest"),
        ("ips=10.0.0.1,10.0.0.2", "InvalidRequest"),
        ("ips=10.0.0.1,2001:db8::1", "InvalidRequest"),
        ("ips=ten", "InvalidRequest"),
        ("class=other", ""),
        ("prefer single", "10.0.0.1"),
        ("metallb.universe.tf/address-pool=manual", "10.0.1.1"),
        ("vipd.io/weighted-ecmp=True example.com/a=b", "10.0.0.1"),
        ("vipd.io/weighted-ecmp=yes", "10.0.0.1 IgnoredAnnotation"),
        ("vipd.io/address-pool=manual", "10.0.0.1 IgnoredAnnotation"),
        (
            "MetalLB.io/address-pool=manual",
            "10.0.0.1 IgnoredAnnotation",
        ),
        (
            "metallb.io/loadbalancerIPs=10.0.1.9",
            "10.0.0.1 IgnoredAnnotation",
        ),
        (
            "kube-vip.io/loadbalancerIPs=10.0.1.9",
            "10.0.0.1 IgnoredAnnotation",
        ),
    ] {
        assert_eq!(Cluster::new(&pools).try_out("a", words), outcome, "{words}");
    }
}

#[test]
fn reserved_pools_go_first_by_priority() {
    let mut cluster = Cluster::new(&[
        ("a", "addresses: [10.0.0.4]"),
        ("b", "addresses: [10.0.0.3], serviceAllocation: {}"),
        (
            "c",
            "addresses: [10.0.0.2], serviceAllocation: { priority: 20 }",
        ),
        (
            "d",
            "addresses: [10.0.0.1], serviceAllocation: { priority: 1 }",
        ),
    ]);
    let outcomes = ["v", "w", "x", "y", "z"].map(|name| cluster.try_out(name, ""));
    assert_eq!(
        outcomes,
        [
            "10.0.0.1",
            "10.0.0.2",
            "10.0.0.3",
            "10.0.0.4",
            "PoolExhausted"
        ]
    );
}

#[test]
fn both_families_come_from_one_pool_and_a_preferred_one_is_added_later() {
    let both = ("both", "addresses: [10.0.1.0/24, '2001:db8::1']");
    let mut cluster = Cluster::new(&[("a", "addresses: [10.0.0.1]"), both]);
    assert_eq!(cluster.try_out("first", "prefer"), "10.0.1.0 2001:db8::1");
    assert_eq!(cluster.try_out("strict", "require"), "PoolExhausted");
    assert_eq!(cluster.try_out("second", "prefer"), "10.0.0.1 SingleStack");
    assert_eq!(cluster.try_out("third", "prefer"), "10.0.1.1 SingleStack");
    assert_eq!(cluster.try_out("first", ""), "10.0.1.0");
    assert_eq!(cluster.outcome("strict"), "10.0.1.2 2001:db8::1");
    cluster.delete("strict");
    assert_eq!(cluster.outcome("third"), "10.0.1.1 2001:db8::1");
}

#[test]
fn sharing_needs_one_key_other_ports_and_one_policy() {
    let mut cluster = Cluster::new(&[SMALL]);
    assert_eq!(cluster.try_out("a", "key=k"), "10.0.0.1");
    for words in ["port=81", "key=j port=81", "key=k", "key=k port=81 local"] {
        assert_eq!(
            cluster.try_out("b", &format!("ips=10.0.0.1 {words}")),
            "AddressTaken"
        );
    }
    assert_eq!(cluster.try_out("b", "key=k port=81"), "10.0.0.1");
    assert_eq!(
        cluster.try_out("b", "key=k port=81 local"),
        "10.0.0.1 Conflict"
    );
    assert_eq!(cluster.try_out("a", "key=k local"), "10.0.0.1");
    assert_eq!(cluster.outcome("b"), "10.0.0.1");
}

#[test]
fn the_sharer_that_changed_its_terms_leaves_even_if_no_leader_saw_it() {
    for (editor, other, edit) in [
        ("a", "b", "key=k port=81"),
        ("b", "a", "key=k"),
        ("a", "b", ""),
    ] {
        let mut cluster = Cluster::new(&[SMALL]);
        cluster.apply("a", "key=k");
        cluster.apply("b", "key=k port=81");
        cluster.settle();
        cluster.apply(editor, edit);
        cluster.restart();
        assert_eq!(
            [other, editor].map(|it| cluster.outcome(it)),
            ["10.0.0.1", "10.0.0.2"]
        );
    }
}

#[test]
fn an_address_that_was_found_twice_stays_with_the_older_service_or_another_controllers() {
    let mut cluster = Cluster::new(&[SMALL]);
    cluster.inherit("old", "", "10.0.0.1");
    cluster.inherit("new", "", "10.0.0.1");
    cluster.inherit("foreign", "class=other", "10.0.0.2");
    assert_eq!(
        ["old", "new"].map(|it| cluster.outcome(it)),
        ["10.0.0.1", "10.0.0.3"]
    );
}

#[test]
fn only_its_own_request_moves_a_service_and_only_once_that_can_be_met() {
    let mut cluster = Cluster::new(&[SMALL]);
    assert_eq!(cluster.try_out("a", "pool=small"), "10.0.0.1");
    cluster.set_pools(&[]);
    assert_eq!(cluster.outcome("a"), "10.0.0.1 OutsidePools");
    assert_eq!(cluster.record("a").pool.unwrap(), "small");
    cluster.set_pools(&[("small", "addresses: [10.0.1.1]"), ("split", SMALL.1)]);
    cluster.restart();
    assert_eq!(cluster.outcome("a"), "10.0.0.1");
    assert_eq!(cluster.try_out("a", "pool=typo"), "10.0.0.1 NoPool");
    assert_eq!(
        cluster.try_out("a", "ips=10.9.9.9"),
        "10.0.0.1 AddressNotInPool"
    );
    assert_eq!(cluster.try_out("a", "pool=small"), "10.0.1.1");
}

#[test]
fn a_port_that_a_leaving_sharer_frees_goes_to_one_that_waits() {
    let mut cluster = Cluster::new(&[("one", "addresses: [10.0.0.1]")]);
    cluster.apply("waiting", "pool=absent");
    cluster.apply("staying", "key=k port=81");
    cluster.apply("leaving", "key=k");
    cluster.settle();
    assert_eq!(cluster.try_out("waiting", "key=k"), "PoolExhausted");
    assert_eq!(cluster.try_out("leaving", ""), "PoolExhausted");
    assert_eq!(cluster.outcome("waiting"), "10.0.0.1");
}

#[test]
fn two_services_can_swap_addresses() {
    let mut cluster = Cluster::new(&[SMALL]);
    cluster.inherit("a", "ips=10.0.0.2", "10.0.0.1");
    cluster.inherit("b", "", "10.0.0.2");
    assert_eq!(cluster.outcome("a"), "10.0.0.1 AddressTaken");
    assert_eq!(cluster.try_out("b", "ips=10.0.0.1"), "10.0.0.1");
    assert_eq!(cluster.outcome("a"), "10.0.0.2");
}

#[test]
fn a_request_goes_before_an_older_service_that_would_take_any_address() {
    let mut cluster = Cluster::new(&[SMALL]);
    cluster.apply("any", "");
    cluster.apply("particular", "ips=10.0.0.1");
    assert_eq!(
        ["particular", "any"].map(|it| cluster.outcome(it)),
        ["10.0.0.1", "10.0.0.2"]
    );
}

#[test]
fn among_twenty_thousand_services_a_change_costs_a_few_decisions() {
    let mut cluster = Cluster::new(&[("a", "addresses: [10.0.0.0/18], avoidBuggyIPs: true")]);
    (0..20_000).for_each(|number| cluster.apply(&format!("s{number}"), ""));
    cluster.settle();
    let (allocated, waiting) = (64 * 254, 20_000 - 64 * 254);
    assert_eq!(cluster.allocator.tally(), Tally { allocated, waiting });
    assert_eq!(
        cluster.allocator.usage()["a"][0],
        Usage {
            assigned: allocated,
            available: 0
        }
    );
    assert_eq!(cluster.allocator.decisions, 2 * 20_000);

    cluster.allocator.decisions = 0;
    cluster.delete("s254");
    assert_eq!(cluster.outcome(&format!("s{allocated}")), "10.0.1.1");
    assert_eq!(cluster.allocator.decisions, 2);
}

#[test]
fn a_service_is_compared_with_few_of_those_that_have_its_sharing_key() {
    for (has_own_port, allocated) in [(true, 1000), (false, 512)] {
        let mut cluster = Cluster::new(&[("a", "addresses: [10.0.0.0/23]")]);
        demand::COMPARISONS.set(0);
        for number in 1..=1000 {
            let port = if has_own_port { number } else { 80 };
            cluster.apply(&format!("s{number}"), &format!("key=k port={port}"));
        }
        cluster.settle();
        assert_eq!(cluster.allocator.tally().allocated, allocated);
        let comparisons = demand::COMPARISONS.get();
        assert!(comparisons < 10 * 1000, "{comparisons}");
    }
}

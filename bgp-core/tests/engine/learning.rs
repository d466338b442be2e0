//! Routes from a router: filters, limits, loops, selection and paging.

use std::net::Ipv4Addr;
use std::time::Duration;

use bgp_core::*;
use bgp_wire::{AttributeSet, Packer};

use crate::sim::*;

fn learner() -> PeerConfig {
    router().accept(Accept::All)
}

#[test]
fn nothing_is_learned_by_default() {
    let (mut sim, id) = Sim::established(router(), open());
    sim.offer(id, &hosts(0..3), &path(&[ROUTER_AS]));
    assert_eq!(
        (
            sim.status().received,
            sim.status().messages_received.updates
        ),
        (0, 1)
    );
}

#[test]
fn a_route_keeps_its_attributes_and_is_never_passed_on() {
    let (mut sim, id) = Sim::established(learner(), open());
    sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS));
    let other = sim.answer(open());
    let mut set = path(&[ROUTER_AS, 4_200_000_000]);
    (set.med, set.origin, set.communities) = (Some(5), Origin::Egp, vec![Community::NO_EXPORT]);
    sim.offer(id, &nets(&["0.0.0.0/0"]), &set);

    let route = sim.engine.received(&Query::new()).remove(0);
    assert_eq!((route.peer, route.next_hop), (router_id(), ROUTER.into()));
    assert_eq!(
        (route.as_path, route.med, route.origin),
        (set.as_path, set.med, set.origin)
    );
    assert_eq!((route.communities, route.best), (set.communities, true));
    assert!(sim.wire(other).table.is_empty());

    let withdrawal = Packer::withdraw(sim.wire(id).router_codec(), Family::IPV4_UNICAST).unwrap();
    sim.send_packed(id, &withdrawal, &nets(&["0.0.0.0/0"]));
    assert_eq!(sim.learned(), []);
}

#[test]
fn a_link_local_next_hop_comes_with_its_interface() {
    let mut sim = Sim::with_peer(learner());
    let id = sim.latest();
    // The session's own address is on another interface than the router.
    let link = engine::Link::new(NODE.into(), (ROUTER, 179).into());
    let link = link.interface("lo").attached_to("eth0");
    sim.act(|engine, now| engine.handle_connected(now, id, link));
    sim.handshake(id, open());
    let (global, link_local) = ("::".parse().unwrap(), "fe80::1".parse().ok());
    let next_hop = bgp_wire::NextHop::V6 { global, link_local };
    let codec = sim.wire(id).router_codec();
    let packer = Packer::announce(codec, &path(&[ROUTER_AS]), Family::IPV6_UNICAST, next_hop);
    sim.send_packed(id, &packer.unwrap(), &nets(&["::/0"]));
    let route = sim.engine.received(&Query::new()).remove(0);
    assert_eq!(
        (route.next_hop, route.interface.as_deref()),
        (ip("fe80::1"), Some("eth0"))
    );
}

#[test]
fn a_route_that_loops_replaces_the_one_before_it_with_nothing() {
    let internal = PeerConfig::new(ROUTER.into(), NODE_AS).accept(Accept::All);
    let mut reflected = path(&[]);
    reflected.originator_id = Some(NODE);
    for (peer, open, looping, next_hop) in [
        (learner(), open(), path(&[ROUTER_AS, NODE_AS]), ROUTER),
        (
            learner().local_asn(65000),
            open(),
            path(&[ROUTER_AS, 65000]),
            ROUTER,
        ),
        (learner(), open(), path(&[ROUTER_AS]), NODE),
        (internal, open_as(NODE_AS), reflected, ROUTER),
    ] {
        let (mut sim, id) = Sim::established(peer, open);
        sim.offer(id, &hosts(0..2), &path(&[ROUTER_AS]));
        let (codec, next_hop) = (sim.wire(id).router_codec(), bgp_wire::NextHop::V4(next_hop));
        let packer = Packer::announce(codec, &looping, Family::IPV4_UNICAST, next_hop);
        sim.send_packed(id, &packer.unwrap(), &hosts(1..3));
        assert_eq!(sim.learned(), hosts(0..1));
    }
}

#[test]
fn routes_through_our_as_are_counted_until_they_are_allowed() {
    let (mut sim, id) = Sim::established(learner(), open());
    let of_another_node = path(&[ROUTER_AS, NODE_AS, NODE_AS]);
    sim.offer(id, &hosts(0..3), &of_another_node);
    assert_eq!((sim.learned(), sim.status().looped), (vec![], 3));

    for (allow, learned, looped) in [(true, hosts(0..3), 0), (false, vec![], 3)] {
        sim.wire(id).take_log();
        sim.update(learner().allow_own_as(allow));
        assert_eq!(sim.wire(id).log[0], "refresh ipv4-unicast");
        sim.offer(id, &hosts(0..3), &of_another_node);
        assert_eq!((sim.learned(), sim.status().looped), (learned, looped));
    }
}

#[test]
fn an_ipv6_route_with_a_mapped_next_hop_loses_to_a_longer_path() {
    let (mut sim, first) = Sim::established(learner(), open());
    sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).accept(Accept::All));
    let second = sim.answer(open());
    let (codec, mapped) = (sim.wire(first).router_codec(), ip("::ffff:192.0.2.1"));
    let packer = Packer::announce(
        codec,
        &path(&[ROUTER_AS]),
        Family::IPV6_UNICAST,
        mapped.into(),
    );
    sim.send_packed(first, &packer.unwrap(), &nets(&["::/0"]));
    sim.offer(second, &nets(&["::/0"]), &path(&[ROUTER_AS, 1]));

    let routes = sim.engine.received(&Query::new());
    let ranks = Vec::from_iter(routes.iter().map(|route| (route.next_hop, route.best)));
    assert_eq!(ranks, [(mapped, false), (ip("2001:db8::1"), true)]);
}

#[test]
fn one_route_past_the_limit_ends_the_session_and_keeps_the_peer_out_for_a_while() {
    let (mut sim, id) = Sim::established(learner().max_prefixes(10), open());
    (0..2).for_each(|_| sim.offer(id, &hosts(0..10), &path(&[ROUTER_AS])));
    assert_eq!(sim.status().received, 10);
    sim.offer(id, &hosts(10..11), &path(&[ROUTER_AS]));
    let cease = Notification::maximum_prefixes(Family::IPV4_UNICAST, 10);
    assert_eq!(
        (&sim.wires[&id].notification, sim.learned()),
        (&Some(cease), vec![])
    );
    assert_eq!(sim.accept(ROUTER), None);
    assert!(is_about(sim.await_dial(), 32));
    assert!(sim.accept(ROUTER).is_some());
}

#[test]
fn huge_attributes_count_against_the_limit_until_they_are_replaced() {
    let bulky = |med| {
        let mut set = path(&[ROUTER_AS]);
        (set.med, set.communities) = (Some(med), (0..1000).map(Community).collect());
        set
    };
    let (mut sim, id) = Sim::established(learner().max_prefixes(400), open());
    (0..400).for_each(|n| sim.offer(id, &hosts(0..1), &bulky(n)));
    assert_eq!(sim.status().state, State::Established);
    (0..400).for_each(|n| sim.offer(id, &hosts(n..n + 1), &bulky(n)));
    assert_eq!(sim.wire(id).code(), Some(ErrorCode::OUT_OF_RESOURCES));
}

/// Offers one prefix from a peer for each of `paths`: "b" is best, "e" equal cost, "-" neither.
fn ranks(paths: &[(u32, AttributeSet)]) -> String {
    let mut sim = Sim::new(node(), 1);
    for (n, (asn, set)) in (1..).zip(paths) {
        let address = Ipv4Addr::new(192, 0, 2, n);
        sim.add(PeerConfig::new(address.into(), *asn).accept(Accept::All));
        let mut open = open_as(*asn);
        open.router_id = address;
        let id = sim.answer(open);
        sim.offer(id, &hosts(0..1), set);
    }
    let rank = |route: &ReceivedRoute| match (route.best, route.equal_cost) {
        (true, _) => 'b',
        (_, true) => 'e',
        _ => '-',
    };
    sim.engine
        .received(&Query::new())
        .iter()
        .map(rank)
        .collect()
}

#[test]
fn routes_are_selected_as_rfc_4271_says() {
    let from = |asn, change: fn(&mut AttributeSet)| {
        let mut set = path(&[if asn == NODE_AS { 9 } else { asn }]);
        change(&mut set);
        (asn, set)
    };
    let plain = |asn| from(asn, |_| ());
    assert_eq!(ranks(&[plain(1), plain(2), plain(1)]), "bee");
    assert_eq!(ranks(&[(1, path(&[1, 1])), plain(2)]), "-b");
    assert_eq!(
        ranks(&[from(1, |set| set.origin = Origin::Incomplete), plain(1)]),
        "-b"
    );
    assert_eq!(ranks(&[from(1, |set| set.med = Some(5)), plain(1)]), "-b");
    assert_eq!(ranks(&[from(1, |set| set.med = Some(5)), plain(2)]), "be");
    assert_eq!(ranks(&[plain(NODE_AS), plain(1)]), "-b");
    assert_eq!(
        ranks(&[plain(1), from(NODE_AS, |set| set.local_pref = Some(200))]),
        "-b"
    );
    let draining = from(1, |set| set.communities.push(Community::GRACEFUL_SHUTDOWN));
    assert_eq!(ranks(&[draining, (2, path(&[2, 2, 2]))]), "-b");
}

#[test]
fn pages_end_on_a_prefix_and_together_hold_every_route() {
    let (mut sim, first) = Sim::established(learner(), open());
    let second_name = sim.add(PeerConfig::new(ip("192.0.2.2"), ROUTER_AS).accept(Accept::All));
    let second = sim.answer(open());
    sim.offer(
        first,
        &nets(&["10.0.0.0/8", "10.0.0.0/7", "11.0.0.0/8"]),
        &path(&[ROUTER_AS]),
    );
    sim.offer(first, &hosts(0..6), &path(&[ROUTER_AS]));
    sim.offer(second, &hosts(3..9), &path(&[ROUTER_AS, 1]));
    sim.offer(
        second,
        &nets(&["::/0", "2001:db8::/32"]),
        &path(&[ROUTER_AS]),
    );

    let all = sim.engine.received(&Query::new());
    assert!(all.len() == 17 && all.is_sorted_by_key(|route| route.prefix));
    for limit in 1..6 {
        let mut pages = sim.engine.received(&Query::new().limit(limit));
        while pages.len() < all.len() {
            let next = Query::new()
                .limit(limit)
                .after(pages.last().unwrap().prefix);
            let page = sim.engine.received(&next);
            assert!((1..=limit + 1).contains(&page.len()));
            pages.extend(page);
        }
        assert_eq!(pages, all);
    }
    assert_eq!(
        sim.engine
            .received(&Query::new().within(net("10.0.0.0/8")))
            .len(),
        13
    );
    assert_eq!(
        sim.engine
            .received(&Query::new().within(net("2000::/3")))
            .len(),
        1
    );
    let query = Query::new()
        .peer(second_name)
        .within(net("10.0.0.4/30"))
        .after(net("10.0.0.4/32"));
    let best: Vec<_> = sim
        .engine
        .received(&query)
        .iter()
        .map(|route| route.best)
        .collect();
    assert_eq!(
        best,
        [false, true, true],
        "the other peer's routes still compete"
    );
}

#[test]
fn changes_are_told_at_once_and_then_coalesced() {
    let (mut sim, id) = Sim::established(learner(), open());
    sim.events.clear();
    (0..50).for_each(|n| sim.offer(id, &hosts(n..n + 1), &path(&[ROUTER_AS])));
    assert_eq!(sim.told(), ["routes 192.0.2.1"]);
    sim.advance(Duration::from_millis(100));
    assert_eq!(sim.events.len(), 2);
    sim.offer(id, &hosts(0..50), &path(&[ROUTER_AS]));
    sim.advance(secs(1));
    assert_eq!(sim.events.len(), 2, "the same routes again are no change");
}

#[test]
fn a_large_table_goes_at_once_and_is_freed_over_several_turns() {
    let (mut sim, id) = Sim::established(learner(), open());
    sim.offer(id, &hosts(0..40_000), &path(&[ROUTER_AS]));
    sim.act(|engine, now| engine.remove_peer(now, &router_id()))
        .unwrap();
    assert_eq!(sim.learned(), []);
    let mut turns = 0;
    while let Some(deadline) = sim.engine.poll_timeout() {
        sim.advance(deadline - sim.now);
        turns += 1;
    }
    assert!((4..10).contains(&turns), "{turns}");
}

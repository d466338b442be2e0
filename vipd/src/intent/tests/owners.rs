use super::*;

const A: &str = "203.0.113.1";
const B: &str = "203.0.113.2";

fn withdraw(world: &mut World, owner: &str, prefixes: &[&str]) -> Result<Withdrawal, Refusal> {
    let prefixes = prefixes.iter().map(|prefix| net(prefix)).collect();
    world.with(|intent, _| intent.withdraw(&owner.parse().unwrap(), prefixes))
}

fn med(world: &World, prefix: &str) -> Option<u32> {
    world.routes.get(&net(prefix))?.med
}

#[test]
fn a_prefix_stays_while_any_owner_wants_it() {
    let mut world = World::new("");
    world.claim(batch("two", &[A], 2, None)).unwrap();
    world.claim(batch("one", &[A], 1, None)).unwrap();
    assert_eq!(med(&world, A), Some(1));
    assert_eq!(
        withdraw(&mut world, "one", &[A]),
        Ok(Withdrawal {
            withdrawn: 1,
            still_wanted: 1
        })
    );
    assert_eq!(med(&world, A), Some(2));
}

#[test]
fn a_withdrawal_that_names_anothers_prefix_changes_nothing() {
    let mut world = World::new("");
    world.claim(batch("one", &[A], 1, None)).unwrap();
    world.claim(batch("two", &[B], 2, None)).unwrap();
    assert!(matches!(
        withdraw(&mut world, "one", &[A, B]),
        Err(Refusal::Conflict(_))
    ));
    assert_eq!(world.routes.len(), 2);
}

#[test]
fn a_lease_takes_only_its_own_routes_and_cannot_be_renewed_afterwards() {
    let mut world = World::new("");
    world.claim(batch("one", &[A], 1, None)).unwrap();
    let lease = world
        .claim(batch("one", &[B], 1, Some(secs(10))))
        .unwrap()
        .unwrap();
    world
        .advance(secs(9))
        .with(|intent, now| intent.renew(now, lease))
        .unwrap();
    assert_eq!(world.advance(secs(9)).routes.len(), 2);
    assert_eq!(
        Vec::from_iter(world.advance(secs(1)).routes.keys()),
        [&net(A)]
    );
    assert!(matches!(
        world.with(|intent, now| intent.renew(now, lease)),
        Err(Refusal::NotFound(_))
    ));
}

#[test]
fn replacing_touches_only_what_differs() {
    let mut world = World::new("");
    world
        .claim(batch("one", &[A, B], 1, Some(secs(10))))
        .unwrap();
    world.changes.clear();
    world
        .claim(Batch {
            replace: true,
            ..batch("one", &[A], 1, None)
        })
        .unwrap();
    assert_eq!(world.advance(secs(60)).changes, [(net(B), None)]);
}

#[test]
fn a_batch_with_one_forbidden_prefix_is_refused_whole() {
    let config = "[api]\nallow = [\"203.0.113.0/24\", \"::/0 le 128\"]\nmax-routes = 2\n\
                  [[vip]]\nname = \"api\"\naddresses = \"203.0.113.9\"";
    let mut world = World::new(config);
    for prefixes in [
        &[A, "198.51.100.1"][..],
        &[A, "::/0"],
        &[A, "2000::/3"],
        &[A, "203.0.113.9"],
        &[A, B, "203.0.113.3"],
    ] {
        assert!(
            world.claim(batch("one", prefixes, 1, None)).is_err(),
            "{prefixes:?}"
        );
        assert_eq!(world.changes, []);
    }
    world.claim(batch("one", &[A, B], 1, None)).unwrap();
    world
        .claim(batch("one", &[A], 2, None))
        .expect("a change is no new route");
}

#[test]
fn routes_that_a_reload_forbids_are_held_and_not_lost() {
    let mut world = World::new("");
    world.claim(batch("one", &[A], 1, None)).unwrap();
    assert_eq!(med(world.reload("[api]\nallow = []"), A), None);
    assert_eq!(med(world.reload(""), A), Some(1));
}

#[test]
fn a_restart_is_complete_once_its_lease_owners_are_back() {
    let mut world = World::new("");
    world.intent.await_owners(["one".parse().unwrap()].into());
    world.claim(batch("two", &[A], 1, Some(secs(10)))).unwrap();
    assert!(!world.intent.has_converged());
    world.claim(batch("one", &[], 1, Some(secs(10)))).unwrap();
    assert!(world.intent.has_converged());
}

//! What a dry run of taking over shows.

use super::*;

#[test]
fn a_dry_run_shows_the_very_calls_of_a_real_one_and_marks_the_destructive() {
    let config = "manage-security-groups = true\ncreate-monitor = true";
    let mut scene = Scene {
        model: Model::with_networks(),
        service: service("web", json!({}), json!({})),
        context: context("amphora", config),
        nodes: 2,
    };
    let (lines, summary) = scene.dry_run();
    let calls = scene.reconcile();
    assert_eq!(
        summary,
        format!("{} calls to OpenStack, 0 destructive", calls.len())
    );
    for (line, call) in lines.iter().zip(&calls) {
        assert!(line.starts_with(&format!("would {call}")), "{line}");
    }
    assert!(
        lines[calls.len()].ends_with("at a new address"),
        "{lines:#?}"
    );

    scene.annotate(INTERNAL, "true");
    scene.nodes = 1;
    let (lines, summary) = scene.dry_run();
    assert_eq!(summary, "3 calls to OpenStack, 3 destructive");
    let address = scene.address();
    let losses = [
        "removes or replaces 1 of the members",
        "closes the node ports there",
        &format!("detaches the floating IP {}", address.as_str().unwrap()),
    ];
    for (line, loss) in lines.iter().zip(losses) {
        assert!(line.ends_with(&format!("[DESTRUCTIVE: {loss}]")), "{line}");
    }
}

#[test]
fn a_dry_run_gives_an_ipv6_service_an_address_of_its_family() {
    let scene = Scene {
        model: Model::with_networks(),
        service: service("web", json!({}), json!({ "ipFamilies": ["IPv6"] })),
        context: context("ovn", "subnet-id = six"),
        nodes: 0,
    };
    assert_eq!(scene.dry_run().1, "3 calls to OpenStack, 0 destructive");
}

#[test]
fn a_dry_run_names_each_annotation_that_is_added() {
    let empty = json!({ "flavor-id": "" });
    let before = service("web", empty.clone(), json!({}));
    let mut after = Scene::served("amphora", "", empty, json!({})).service;
    after
        .annotations_mut()
        .remove(&full_key("load-balancer-id"));
    assert_eq!(
        metadata_changes(&before, &after),
        [
            "would have the finalizer",
            "would set the annotation vipd.io/empty-annotations to \"override\""
        ]
    );
}

//! Handing the Services back.

use super::*;

#[test]
fn the_way_back_spells_each_annotation_so_that_the_other_controller_changes_nothing() {
    let annotations = json!({ INTERNAL: "True", "proxy-protocol": "V2", "enable-health-monitor": "TRUE", "x-forwarded-for": "False" });
    let mut scene = Scene::served(
        "amphora",
        "node-selector = number=1",
        annotations,
        json!({}),
    );
    scene.annotate("node-selector", "");
    let plan = HandBack::plan(&scene.service, &scene.context, &scene.model.observed);
    for (key, value) in [
        (INTERNAL, "true"),
        ("proxy-protocol", "v2"),
        ("enable-health-monitor", "true"),
        ("x-forwarded-for", "False"),
        ("node-selector", "number=1"),
    ] {
        assert_eq!(plan.service.annotations()[&full_key(key)], value);
    }
    assert_eq!(plan.service.finalizers(), [INHERITED_FINALIZER]);
    let untag = Verb::Update(
        scene.model.observed.balancers[0].id.clone(),
        json!({ "tags": ["kube_service_c_ns_web"] }),
    );
    assert!(matches!(&plan.writes[..], [only] if only.verb == untag));
    assert_eq!(plan.warnings, [""; 0]);
}

#[test]
fn the_way_back_restores_a_service_that_kept_something_and_warns_of_what_it_cannot_keep() {
    let local = json!({ "externalTrafficPolicy": "Local" });
    let scene = Scene::served("ovn", "", json!({}), json!({}));
    let mut scene = scene.written_as("", json!({ INTERNAL: "True" }), local);
    scene.annotate(
        "load-balancer-id",
        &scene.model.observed.balancers[0].id.clone(),
    );
    let before = scene.service.clone();
    scene.reconcile();
    let plan = HandBack::plan(&scene.service, &scene.context, &scene.model.observed);
    assert_eq!(plan.service, before);
    assert_eq!(plan.warnings.len(), 2);
    assert!(
        plan.warnings[0].contains("remove its monitors")
            && plan.warnings[1].contains("lb-provider = ovn")
    );

    let classed = service(
        "web",
        json!({}),
        json!({ "loadBalancerClass": "vipd.io/octavia" }),
    );
    assert_eq!(obstacle(&classed), Some(Obstacle::HasClass));
}

#[test]
fn the_way_back_keeps_the_floating_ip_and_the_numbers_even_of_a_refused_service() {
    for (keep, wanted) in [("True", "true"), ("yes", "true"), ("False", "False")] {
        for class in ["", "unknown"] {
            let scene = Scene::served("amphora", "", json!({}), json!({}));
            let mut scene = scene.written_as("", json!({ "connection-limit": " 7" }), json!({}));
            scene.reconcile();
            scene.annotate("keep-floatingip", keep);
            scene.annotate("timeout-client-data", " 5");
            scene.annotate("class", class);
            let plan = HandBack::plan(&scene.service, &scene.context, &scene.model.observed);
            let value = |key| plan.service.annotations()[&full_key(key)].as_str();
            // The limit has been ignored since the take-over, and stays so.
            assert_eq!(
                ["keep-floatingip", "timeout-client-data", "connection-limit"].map(value),
                [wanted, "5", " 7"]
            );
        }
    }
}

#[test]
fn a_dry_run_of_the_way_back_untags_a_shared_load_balancer_once() {
    let scene = Scene::served("ovn", "", json!({}), json!({}));
    let observed = &scene.model.observed;
    let guest = service(
        "guest",
        json!({ "load-balancer-id": observed.balancers[0].id }),
        json!({}),
    );
    let mut rehearsal = Rehearsal::default();
    let plans =
        [&guest, &scene.service].map(|it| rehearsal.plan(it, &scene.context, observed.clone()));
    assert_eq!(plans.map(|it| it.writes.len()), [1, 0]);
}

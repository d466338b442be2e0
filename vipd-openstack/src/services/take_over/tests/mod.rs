//! Taking over, on the model.

mod dry_run;
mod way_back;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::services::{
    annotations::{EMPTY_OVERRIDES, INTERNAL, full_key},
    context::Context,
    desired::Desired,
    dry_run::{Simulation, metadata_changes},
    fixtures::{context, node, service},
    hand_back::{HandBack, Obstacle, Rehearsal, obstacle},
    identity::INHERITED_FINALIZER,
    kept,
    plan::{
        Plan,
        model::{Model, passes::Calls},
    },
    write::{Kind, Verb, Write},
};

const TLS: &str = "default-tls-container-ref";
const OTHER_ADDRESS: &str = "203.0.113.77";

/// One Service, and the cloud that it is in.
struct Scene {
    model: Model,
    service: Service,
    context: Context,
    nodes: u8,
}

impl Scene {
    /// The Service is served by this controller.
    fn served(provider: &str, config: &str, annotations: Value, spec: Value) -> Self {
        let mut scene = Self {
            model: Model::with_networks(),
            service: service("web", annotations, spec),
            context: context(provider, config),
            nodes: 1,
        };
        scene.reconcile();
        scene
    }

    /// Makes it look like the other controller's work, for a Service and a cloud.conf that are
    /// written like this.
    fn written_as(mut self, config: &str, annotations: Value, spec: Value) -> Self {
        self.model.observed.balancers[0]
            .tags
            .retain(|tag| !tag.starts_with("vipd"));
        self.context = context(&self.context.provider, config);
        self.service = Service {
            status: self.service.status,
            ..service("web", annotations, spec)
        };
        self.service
            .finalizers_mut()
            .push(INHERITED_FINALIZER.into());
        self
    }

    fn reconcile(&mut self) -> Vec<Write> {
        let nodes = Vec::from_iter((1..=self.nodes).map(node));
        let mut calls = Calls::up_to(usize::MAX);
        let outcome = self
            .model
            .reconcile(&mut self.service, &nodes, &self.context, &mut calls);
        outcome.unwrap();
        calls.made
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.service
            .annotations_mut()
            .insert(full_key(key), value.into());
    }

    fn desired(&self) -> Desired {
        let nodes = Vec::from_iter((1..=self.nodes).map(node));
        Desired::read(&self.service, &nodes, &self.context, &self.context.provider).unwrap()
    }

    /// The Events that name something kept.
    fn differences(&self) -> Vec<String> {
        let mut warnings = self.desired().warnings;
        warnings.retain(|it| it.starts_with("as before the take-over"));
        warnings
    }

    /// All that a client could notice, but the members.
    fn outside(&self) -> Value {
        let it = &self.model.observed;
        json!([
            self.service.status,
            it.floating_ips,
            it.listeners,
            it.pools,
            it.monitors
        ])
    }

    fn address(&self) -> Value {
        json!(self.service.status)["loadBalancer"]["ingress"][0]["ip"].take()
    }

    fn dry_run(&self) -> (Vec<String>, String) {
        let mut simulation = Simulation::new(&self.context);
        simulation.model.learn(self.model.observed.clone());
        let lines = simulation.run(&self.service, Some(&self.desired()));
        (lines, simulation.summary())
    }
}

#[test]
fn a_setting_that_is_read_differently_changes_nothing_and_is_named() {
    let none = || json!({});
    let sctp = |policy| json!({ "externalTrafficPolicy": policy, "ports": [{ "port": 9, "protocol": "SCTP", "nodePort": 30009 }] });
    let asking = |address| json!({ "loadBalancerIP": address });
    let ranges = json!({ "loadBalancerSourceRanges": ["10.0.0.0/8"] });
    let with_tls = format!("{TLS} = ref");
    let served = |provider, annotations| Scene::served(provider, "", annotations, none());
    let plain = |provider| served(provider, none());
    let guarded = "manage-security-groups = true";
    let mut unfiltered = Scene::served("ovn", guarded, none(), none());
    unfiltered.model.observed.ports[1].port_security_enabled = Some(false);
    unfiltered.nodes = 2;
    unfiltered.reconcile();
    for (scene, words) in [
        (
            plain("ovn").written_as("", json!({ INTERNAL: "True" }), none()),
            "keeps its floating IP",
        ),
        (
            plain("ovn").written_as("", json!({ INTERNAL: " true" }), none()),
            "to \"false\"",
        ),
        (
            plain("ovn").written_as("internal-lb = true", none(), none()),
            "turn off internal-lb",
        ),
        (
            served("ovn", json!({ INTERNAL: "true" })).written_as("", none(), none()),
            "has no floating IP",
        ),
        (
            plain("ovn").written_as("", none(), asking(OTHER_ADDRESS)),
            "set loadBalancerIP to",
        ),
        (
            plain("ovn").written_as("", none(), asking("not an address")),
            "set loadBalancerIP to",
        ),
        (
            plain("ovn").written_as("", none(), json!({ "ipFamilies": ["IPv6", "IPv4"] })),
            "keeps its IPv4 address",
        ),
        (
            plain("amphora").written_as("", json!({ "proxy-protocol": "True" }), none()),
            "has no PROXY protocol",
        ),
        (
            plain("amphora").written_as("", json!({ "proxy-protocol": "V2" }), none()),
            "has no PROXY protocol",
        ),
        (
            plain("ovn").written_as("", json!({ "proxy-protocol": "True" }), none()),
            "has no PROXY protocol",
        ),
        (
            plain("amphora").written_as("", json!({ "x-forwarded-for": "TRUE" }), none()),
            "has no X-Forwarded-For",
        ),
        (
            served("amphora", json!({ "proxy-protocol": "true" })).written_as(
                "",
                json!({ "proxy-protocol": "true", "x-forwarded-for": "True" }),
                none(),
            ),
            "has no X-Forwarded-For",
        ),
        (
            plain("amphora").written_as(&with_tls, none(), none()),
            "does not terminate TLS",
        ),
        (
            served("amphora", json!({ TLS: "ref" })).written_as("", none(), none()),
            "terminates TLS",
        ),
        (
            served("amphora", json!({ "x-forwarded-for": "true" })).written_as(
                "",
                json!({ "x-forwarded-for": "true" }),
                json!({ "ports": [{ "port": 80, "protocol": "UDP", "nodePort": 30080 }] }),
            ),
            "serves UDP port 80 by a listener for HTTP",
        ),
        (
            plain("ovn").written_as("", json!({ "enable-health-monitor": "True" }), none()),
            "default of enable-health-monitor",
        ),
        (
            plain("amphora").written_as("", json!({ "connection-limit": "5 " }), none()),
            "default of connection-limit",
        ),
        (
            plain("ovn").written_as("lb-method = ROUND_ROBIN", none(), none()),
            "balances by SOURCE_IP_PORT",
        ),
        (
            plain("ovn").written_as("", none(), ranges.clone()),
            "is open to every client,",
        ),
        (
            plain("ovn").written_as(
                "",
                none(),
                json!({ "loadBalancerSourceRanges": ["2001:db8::/32"] }),
            ),
            "is open to every client,",
        ),
        (
            unfiltered.written_as(guarded, none(), ranges),
            "Nodes without port security",
        ),
        (
            Scene::served("ovn", "", none(), sctp("Cluster")).written_as("", none(), sctp("Local")),
            "no monitor on its SCTP",
        ),
    ] {
        let mut scene = scene;
        let before = scene.outside();
        scene.nodes = 3;
        scene.reconcile();
        assert_eq!(scene.outside(), before, "{words}");
        let differences = scene.differences();
        assert!(
            matches!(&differences[..], [only] if only.contains(words)),
            "{words}: {differences:#?}"
        );
        // The rest is reconciled, and once only.
        assert!(
            scene
                .model
                .observed
                .members
                .values()
                .all(|it| it.len() == 3)
        );
        assert_eq!(scene.reconcile(), []);
    }
}

#[test]
fn a_service_that_is_read_alike_gets_the_tag_and_no_record() {
    let annotations =
        json!({ INTERNAL: "False", "proxy-protocol": "v2", "keep-floatingip": "True" });
    let scene = Scene::served("amphora", "", annotations.clone(), json!({}));
    let spec = json!({ "loadBalancerIP": scene.address() });
    let mut scene = scene.written_as("", annotations, spec);
    assert!(matches!(&scene.reconcile()[..], [only] if only.kind == Kind::Balancer));
    assert!(!scene.service.annotations().contains_key(kept::ANNOTATION));
}

#[test]
fn only_an_edit_of_that_very_setting_takes_effect() {
    let annotations = json!({ INTERNAL: "True", "proxy-protocol": "True" });
    let spec = json!({ "loadBalancerIP": OTHER_ADDRESS });
    let mut scene =
        Scene::served("amphora", "", json!({}), json!({})).written_as("", annotations, spec);
    let address = scene.address();
    scene.reconcile();
    assert_eq!(scene.differences().len(), 3);

    scene.annotate("proxy-protocol", "true");
    scene.service.spec.as_mut().unwrap().load_balancer_ip = None;
    scene.reconcile();
    assert_eq!(scene.model.observed.pools[0].protocol, "PROXY");
    assert_eq!(
        (scene.address(), scene.differences().len()),
        (address.clone(), 1)
    );

    scene.annotate(INTERNAL, "true");
    scene.reconcile();
    assert_eq!(
        scene.address(),
        json!(scene.model.observed.balancers[0].vip_address)
    );
    // The record has lapsed for good, so the old spelling now means what it says.
    scene.annotate(INTERNAL, "True");
    assert_eq!((scene.reconcile(), scene.differences()), (vec![], vec![]));
    scene.annotate(INTERNAL, "false");
    scene.reconcile();
    assert_eq!(scene.address(), address);
}

#[test]
fn a_floating_ip_that_a_person_attached_to_an_internal_service_stays() {
    let internal = json!({ INTERNAL: "true" });
    let mut scene =
        Scene::served("ovn", "", internal.clone(), json!({})).written_as("", internal, json!({}));
    let port = json!({ "port_id": scene.model.observed.balancers[0].vip_port_id });
    scene.model.create(&Kind::FloatingIp, &port).unwrap();
    let before = scene.outside();
    scene.reconcile();
    assert_eq!(scene.outside(), before);
}

#[test]
fn the_record_of_format_1_is_obeyed_and_one_that_is_damaged_is_made_anew() {
    let stored = include_str!("../../../../tests/fixtures/kept-format-1.json");
    let annotations = json!({ INTERNAL: "True", "proxy-protocol": "True" });
    for record in [stored, "{", &stored.replace("uid-web", "uid-original")] {
        let mut scene = Scene::served("amphora", "", json!({}), json!({}));
        for (key, value) in annotations.as_object().unwrap() {
            scene.annotate(key, value.as_str().unwrap());
        }
        scene.annotate(kept::ANNOTATION, record);
        assert_eq!(scene.reconcile(), []);
        let written = &scene.service.annotations()[kept::ANNOTATION];
        let [written, stored] = [written.as_str(), stored].map(|it| it.parse::<Value>().unwrap());
        assert_eq!(written, stored);
    }
}

#[test]
fn an_empty_annotation_overrides_cloud_conf_except_on_a_service_of_release_0_1_0() {
    let config = format!("{TLS} = ref\nnode-selector = number=2\nflavor-id = f\nsubnet-id = nodes");
    let empty = json!({ TLS: "", "node-selector": "", "flavor-id": "" });
    let shape = |scene: &Scene| {
        let it = &scene.model.observed;
        json!([
            it.listeners[0].protocol,
            it.members.values().flatten().count(),
            it.balancers[0].flavor_id
        ])
    };
    let new = Scene::served("amphora", &config, empty.clone(), json!({}));
    assert_eq!(shape(&new), json!(["TCP", 1, null]));
    let mut taken = new.written_as(&config, empty.clone(), json!({}));
    taken.reconcile();
    assert_eq!(
        (shape(&taken), taken.desired().warnings),
        (json!(["TCP", 1, null]), vec![])
    );

    let mut old = Scene::served("amphora", &config, json!({}), json!({}));
    empty
        .as_object()
        .unwrap()
        .keys()
        .for_each(|key| old.annotate(key, ""));
    assert_eq!(
        (old.reconcile(), shape(&old)),
        (vec![], json!(["TERMINATED_HTTPS", 0, "f"]))
    );
    assert!(old.desired().warnings[0].contains(EMPTY_OVERRIDES.0));
}

#[test]
fn what_release_0_1_0_stored_is_served_as_it_is() {
    let stored: Value = include_str!("../../../../tests/fixtures/service-format-1.json")
        .parse()
        .unwrap();
    fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
        serde_json::from_value(value.clone()).unwrap()
    }
    let mut scene = Scene {
        model: Model::with_networks(),
        service: read(&stored["service"]),
        context: context("amphora", ""),
        nodes: 1,
    };
    let observed = &mut scene.model.observed;
    observed.balancers = read(&stored["balancers"]);
    observed.listeners = read(&stored["listeners"]);
    observed.pools = read(&stored["pools"]);
    observed.members = read(&stored["members"]);
    observed.floating_ips = read(&stored["floating_ips"]);
    let before = scene.service.clone();
    assert_eq!(scene.reconcile(), []);
    assert_eq!(
        (&scene.service, scene.desired().warnings),
        (&before, vec![])
    );

    scene.service.spec = None;
    scene.reconcile();
    assert_eq!(scene.model.observed, Model::with_networks().observed);
}

#[test]
fn a_floating_ip_that_falls_out_of_use_is_detached_and_reported_until_the_service_goes() {
    let edits: [fn(&mut Scene); 4] = [
        |it| it.annotate(INTERNAL, "true"),
        |it| it.service.spec.as_mut().unwrap().load_balancer_ip = Some(OTHER_ADDRESS.into()),
        |it| it.service.spec.as_mut().unwrap().type_ = Some("ClusterIP".into()),
        |it| {
            it.model
                .create(&Kind::Balancer, &json!({ "name": "a person's" }))
                .unwrap();
            it.annotate("load-balancer-id", &it.model.last_id());
        },
    ];
    for edit in edits {
        let mut scene = Scene::served("ovn", "", json!({}), json!({}));
        // It was made before the cluster was renamed.
        let first = &mut scene.model.observed.floating_ips[0];
        first.description = first.description.replace("cluster c", "cluster b");
        let address = first.floating_ip_address;
        edit(&mut scene);
        scene.reconcile();
        let first = &scene.model.observed.floating_ips[0];
        assert_eq!(
            (first.floating_ip_address, &first.port_id),
            (address, &None)
        );
        let plan = scene.model.plan(&scene.service, &[node(1)], &scene.context);
        let report = format!(
            "{:?}",
            match plan.unwrap() {
                Plan::Ready(ready) => ready.warnings,
                Plan::Gone { spare, .. } => spare.iter().map(ToString::to_string).collect(),
                plan => panic!("{plan:?}"),
            }
        );
        assert!(report.contains(&address.unwrap().to_string()), "{report}");

        scene.service.spec = None;
        scene.reconcile();
        assert_eq!(scene.model.observed.floating_ips, []);
    }
}

#[test]
fn settling_one_difference_of_an_internal_service_ends_no_other() {
    let scene = Scene::served("ovn", "", json!({ INTERNAL: "true" }), json!({}));
    let mut scene = scene.written_as("", json!({}), json!({ "loadBalancerIP": OTHER_ADDRESS }));
    let port = json!({ "port_id": scene.model.observed.balancers[0].vip_port_id });
    scene.model.create(&Kind::FloatingIp, &port).unwrap();
    let (before, vip) = (scene.outside(), scene.address());
    scene.reconcile();
    assert_eq!(scene.differences().len(), 3);
    for address in [vip.as_str(), None] {
        scene.service.spec.as_mut().unwrap().load_balancer_ip = address.map(Into::into);
        scene.reconcile();
        assert_eq!((&scene.outside(), scene.differences().len()), (&before, 2));
    }
    scene.annotate(INTERNAL, "true");
    scene.reconcile();
    assert_eq!((scene.outside(), scene.differences().len()), (before, 1));

    scene.annotate(INTERNAL, "false");
    scene.reconcile();
    assert!(!scene.service.annotations().contains_key(kept::ANNOTATION));
}

#[test]
fn the_advice_keeps_a_floating_ip_that_two_settings_speak_against() {
    let scene = Scene::served("ovn", "", json!({}), json!({}));
    let mut scene = scene.written_as("internal-lb = true", json!({ INTERNAL: "True" }), json!({}));
    scene.reconcile();
    assert!(scene.differences()[0].contains("to \"false\", and then turn off internal-lb"));
    scene.annotate(INTERNAL, "false");
    assert_eq!(scene.reconcile(), []);
    scene.context = context("ovn", "");
    assert_eq!((scene.reconcile(), scene.differences()), (vec![], vec![]));
}

#[test]
fn a_kept_udp_port_outlasts_another_certificate_and_an_edit_of_proxy_protocol() {
    let udp = json!({ "ports": [{ "port": 80, "protocol": "UDP", "nodePort": 30080 }] });
    let scene = Scene::served("amphora", "", json!({ TLS: "old" }), json!({}));
    let mut scene = scene.written_as("", json!({ TLS: "old" }), udp);
    scene.reconcile();
    for (key, value) in [(TLS, "new"), ("proxy-protocol", "false")] {
        scene.annotate(key, value);
        scene.reconcile();
        assert_eq!(
            scene.model.observed.listeners[0].protocol,
            "TERMINATED_HTTPS"
        );
    }
    // The Event names even an absent setting whose edit would end it.
    assert!(scene.differences()[0].contains("x-forwarded-for"));
    scene.service.annotations_mut().remove(&full_key(TLS));
    scene.reconcile();
    assert_eq!(scene.model.observed.listeners[0].protocol, "UDP");
}

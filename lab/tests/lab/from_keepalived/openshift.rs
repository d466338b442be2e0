//! The files of an OpenShift master, imported and then run with no change.

use lab::{Host, Process};

use super::{API_VIP, NODES, Site, await_answers, import, serve, start_vipd, template};

pub(super) const INGRESS_VIP: &str = "192.0.2.7";

const ALL: [&str; 3] = ["node0", "node1", "node2"];

fn apiserver(node: &Host) -> Process {
    node.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api \
         -out api.pem -keyout api.pem.key",
    );
    serve(node, 6443, "ssl crt api.pem")
}

#[test]
fn a_masters_files_import_to_a_config_that_serves_both_vips() {
    let keepalived = template::read("openshift-master.keepalived.conf.tmpl.yaml");
    let haproxy = template::read("openshift-master.haproxy.cfg.tmpl.yaml");
    let Some((keepalived, haproxy)) = keepalived.zip(haproxy) else {
        return;
    };
    let site = Site::new();
    let first = &site.nodes[0];
    let keepalived = first.write("keepalived.conf", &template::fill(&keepalived));
    let haproxy = first.write("haproxy.cfg", &template::fill(&haproxy));
    let config = import(first, &keepalived, &haproxy);
    for secret in ["lab_api_vip", "lab_ingress_vip", "Username:Password"] {
        assert!(!config.contains(secret), "{config}");
    }

    // The scripts that the config still names are not here. They fail on every node alike, which
    // must cost only preference.
    let mut apiservers = site.nodes.each_ref().map(apiserver);
    let _machine_config = site.nodes.each_ref().map(|node| serve(node, 22623, ""));
    let mut routers = site.nodes.each_ref().map(|node| serve(node, 1936, ""));
    let _vipds = site.nodes.each_ref().map(|node| start_vipd(node, &config));
    let api = format!("https://{API_VIP}:6443/");
    let ingress = format!("http://{INGRESS_VIP}:1936/");
    site.await_paths(API_VIP, &NODES);
    site.await_paths(INGRESS_VIP, &NODES);
    await_answers(&site.client, &api, &ALL);
    await_answers(&site.client, &ingress, &ALL);

    // An apiserver leaves the rotation, while its node stays announced and forwards.
    apiservers[0].kill();
    await_answers(&site.client, &api, &ALL[1..]);
    await_answers(first, &api, &ALL[1..]);
    site.await_paths(API_VIP, &NODES);

    // The check of the ingress router has no weight, so it takes the VIP away.
    routers[2].kill();
    site.await_paths(INGRESS_VIP, &NODES[..2]);
    await_answers(&site.client, &ingress, &ALL[..2]);

    // With no apiserver left, new machines can still fetch their config.
    apiservers.iter_mut().for_each(Process::kill);
    let prepends = || {
        let routes = site.router.routes().into_iter();
        let routes = routes.filter(|route| route.prefix.addr() == lab::ip(API_VIP));
        routes.map(|route| route.as_path.len()).collect::<Vec<_>>()
    };
    lab::eventually_eq("each last resort's path", prepends, [25; 3]);
    await_answers(&site.client, &format!("http://{API_VIP}:22623/"), &ALL);
}

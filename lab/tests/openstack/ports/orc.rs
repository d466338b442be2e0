//! A port that passes from CAPO to ORC. The CRDs are real, and the controllers are stand-ins.

use lab::cloud::standins::{StandIns, Versions};
use lab::cloud::{Cloud, Cluster};
use serde_json::{Value, json};

use super::{Keeper, await_metric, await_pass, await_ports, column, set, stop, text};

const OLD: &str = "198.51.100.10";
const NEW: &str = "2001:db8:f::10";
const TEMPLATES: &str = "198.51.100.77";
const STRAY: &str = "198.51.100.78";

#[test]
fn vips_are_written_where_the_ports_owner_keeps_them() {
    let Some(site) = StandIns::new(Cluster::new(Cloud::shared()), Versions::NEWEST) else {
        return;
    };
    let keeper = Keeper::new(&site);
    let name = site.unique("a");
    site.add_machine(&name, json!({}));
    site.settle();
    let status = site.object("OpenStackServer", &name)["status"].take();
    let port = &text(&status["resources"]["ports"][0]["id"]);
    let node = site.add_node("a", &text(&status["instanceID"]), &[]);
    let mirror = |id| json!({ "managementPolicy": "unmanaged", "import": { "id": id } });
    site.add_orc("Network", "nodes", mirror(site.fact("NETWORK_ID")));
    site.add_orc("Port", "mirror", mirror(port.clone()));
    site.settle();

    let program = keeper.start(&format!("--vip {OLD}"));
    await_ports(&program, "ready", 1);
    assert_eq!(keeper.pairs(port), set(&[OLD]));
    stop(program);

    // Where it may not look for the owner, and during an adoption, it only repairs.
    let flags = format!("--vip {OLD},{NEW}");
    let program = keeper.start(&format!("{flags} --management-namespace default"));
    await_ports(&program, "held", 1);
    program.process.await_log("cannot tell who owns the ports");
    stop(program);
    let hold = |value: Value| {
        let patch = json!({ "metadata": { "annotations": { "vipd.io/ports-held": value } } });
        site.patch("OpenStackServer", &name, patch);
    };
    hold("vipd.io/migration".into());
    let program = keeper.start(&flags);
    await_ports(&program, "held", 1);
    site.overwrite_pairs(port, &[TEMPLATES]);
    keeper.await_event(
        &node,
        "VipsRestored",
        &format!("restore {OLD} on port {port}"),
    );
    await_pass(&program);
    assert_eq!(keeper.pairs(port), set(&[TEMPLATES, OLD]));

    let pairs =
        json!([{ "ip": TEMPLATES }, { "ip": OLD, "mac": keeper.port(port)["mac_address"] }]);
    let resource =
        json!({ "name": format!("{name}-0"), "networkRef": "nodes", "allowedAddressPairs": pairs });
    site.add_orc("Port", "port", json!({ "resource": resource }));
    site.settle();
    site.overwrite_pairs(port, &[TEMPLATES, OLD, STRAY]);
    site.proxy.clear();
    hold(Value::Null);
    await_ports(&program, "waiting", 1);
    let specified = || {
        let spec = site.object("Port", "port")["spec"].take();
        column(&spec["resource"]["allowedAddressPairs"], "ip")
    };
    let all = set(&[TEMPLATES, STRAY, OLD, NEW]);
    assert_eq!(specified(), all);
    site.settle();
    await_ports(&program, "ready", 1);
    assert_eq!(keeper.pairs(port), all);
    assert_eq!(site.proxy.writes(), []);

    // ORC has no reason to look again, so it would not undo what CAPO does now.
    site.overwrite_pairs(port, &[TEMPLATES, STRAY]);
    await_metric(&program, "port_repairs_total", 2);
    site.orc_resync();
    assert_eq!(keeper.pairs(port), all);
    stop(program);

    let controllers = site.run_controllers();
    keeper.run("--remove-all");
    drop(controllers);
    assert_eq!(specified(), set(&[TEMPLATES, STRAY]));
    assert_eq!(keeper.pairs(port), set(&[TEMPLATES, STRAY]));
}

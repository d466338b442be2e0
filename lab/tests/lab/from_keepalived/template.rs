//! Fills in OpenShift's Go templates as a bare-metal master with multicast VRRP would.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use super::{API_VIP, NODES, openshift::INGRESS_VIP};

/// The text of a template. Without it a test is skipped, except in CI.
pub(super) fn read(name: &str) -> Option<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/configs");
    let text = fs::read_to_string(path.join(name)).ok();
    if text.is_none() {
        let is_ci = env::var("CI").is_ok_and(|ci| ci == "true");
        assert!(!is_ci, "no {name} in {}", path.display());
        // Written directly, because the test harness hides what `eprintln!` prints.
        let _ = writeln!(io::stderr(), "SKIPPED: no {name} in {}", path.display());
    }
    text
}

pub(super) fn fill(yaml: &str) -> String {
    let (_, template) = yaml.split_once("inline: |\n").expect("a file in YAML");
    // The outer template only quotes the inner one's actions, so one pass does for both.
    let template = template.replace("{{`", "").replace("`}}", "");
    let mut text = String::new();
    block(&format!("{template}{{{{end}}}}"), 0, &mut text);
    text
}

/// Writes up to the block's `end`, and returns what follows. `node` is the dot of a `range`.
fn block<'a>(mut rest: &'a str, node: usize, text: &mut String) -> &'a str {
    loop {
        let (before, after) = rest.split_once("{{").expect("an end");
        let (action, after) = after.split_once("}}").expect("a closed action");
        *text += before;
        let action = action.trim_matches(['-', ' ']);
        let dots = match action.split_once(' ').unwrap_or((action, "")) {
            ("end", _) => return after,
            ("if", condition) => node..node + usize::from(holds(condition)),
            ("range", ".LBConfig.Backends") => 0..NODES.len(),
            ("range", _) => 0..1,
            _ => {
                *text += &value(action, node);
                rest = after;
                continue;
            }
        };
        for dot in dots {
            block(after, dot, text);
        }
        rest = block(after, node, &mut String::new());
    }
}

fn holds(condition: &str) -> bool {
    // The others ask for unicast, or for dual stack on OpenStack.
    (["$participate", "gt (len", "not (and"].iter()).any(|start| condition.starts_with(start))
}

fn value(action: &str, node: usize) -> String {
    let value = match action {
        _ if action.contains('=') => "",
        "$i" => "0",
        "." | ".Address" | ".NonVirtualIP" => NODES[node],
        ".Host" => return format!("master-{node}"),
        ".Port" => "6443",
        ".LBConfig.LbPort" => "9445",
        ".LBConfig.StatPort" => "29445",
        ".VRRPInterface" => "eth0",
        ".Cluster.Name" => "lab",
        ".Cluster.APIVIP" => API_VIP,
        ".Cluster.IngressVIP" => INGRESS_VIP,
        ".Cluster.VIPNetmask" => "24",
        ".Cluster.APIVirtualRouterID" => "51",
        ".Cluster.IngressVirtualRouterID" => "52",
        _ => panic!("no value for {action}"),
    };
    value.to_owned()
}

use std::fs;

use super::*;
use crate::import::Disk;

#[test]
fn an_instance_keeps_its_address_and_its_scripts_timing_but_not_the_lans_mask() {
    imported(&[("k", KEEPALIVED)]).sets(
        r#"name = "api" addresses = ["198.51.100.10"]
        [[vip.probe]] name = "proxy" command = ["/usr/bin/killall", "-0", "haproxy"]
        interval = "1s" timeout = "1s" rise = 1 fall = 1 on-failure = "degrade"
        [[vip.probe]] name = "ready" http = "https://localhost:6443/readyz" status = ["200-399"]
        headers = { "Host" = "api.test" } verify = false
        interval = "2s" timeout = "1900ms" rise = 3 fall = 4 on-failure = "degrade""#,
    );
}

#[test]
fn a_sync_group_is_one_vip_and_what_has_no_weight_is_a_hard_gate() {
    imported(&[("k", KEEPALIVED)]).sets(
        r#"name = "front" addresses = ["198.51.100.20", "198.51.100.21", "2001:db8:f::20"]
        [[vip.probe]] name = "web" command = ["pgrep", "-x", "--", "nginx"]
        interval = "1s" timeout = "1s" rise = 1 fall = 1
        [[vip.probe]] name = "maintenance"
        command = ["/bin/sh", "-c", "! grep -qs '[1-9]' \"$0\"", "/run/maintenance"]
        interval = "1s" timeout = "1s" rise = 1 fall = 1
        [[vip.probe]] name = "eth1" link = "eth1""#,
    );
}

#[test]
fn a_virtual_server_is_balanced() {
    imported(&[("k", KEEPALIVED)]).sets(
        r#"port = 53 protocol = "udp" method = "round-robin" backends = [
        { address = "192.0.2.11:5353", weight = 256 }, { address = "192.0.2.12:5353", weight = 128 },
        { address = "192.0.2.13:53", weight = 1, backup = true }, ]
        [[vip.balance.probe]] dns = "backend" query = "example.test" type = "SOA"
        interval = "6s" timeout = "5s" rise = 1 fall = 4
        [[vip.balance.probe]] http = "http://backend:8080/health" status = [200, "204-206"]
        interval = "6s" timeout = "5s" rise = 1 fall = 3"#,
    );
}

#[test]
fn what_is_not_carried_over_is_listed_with_its_line() {
    let text = KEEPALIVED.replace("    fall 4", "    novelty 4");
    imported(&[("k", &text)])
        .notes("k:3: router_id: not needed")
        .notes("k:4: smtp_server: vipd sends no mail")
        .notes("k:15: novelty: not carried over")
        .notes("k:33: priority: there is no election")
        .notes("k:34: @node-a: differs per node, and was read")
        .notes("k:35: authentication: not copied")
        .notes("k:45: notify_master: vipd runs no hooks");
}

#[test]
fn a_weight_where_it_is_tracked_overrides_the_scripts_own() {
    let with = |entry: &str| {
        let text = tracking("/bin/check").replace("{ s }", &format!("{{ s {entry} }}"));
        imported(&[("k", &text)])
    };
    with("").sets("command").lacks("degrade");
    with("weight -5").sets("degrade");
    with("weight 5 reverse")
        .lacks("command")
        .notes("favours the node");
}

#[test]
fn scripts_become_native_probes_where_that_changes_nothing() {
    for (script, expected) in [
        (
            "curl -o /dev/null -Lfs http://localhost:1936/healthz",
            r#"http = "http://localhost:1936/healthz" status = ["200-399"]"#,
        ),
        (
            "curl -sIm0.5 [::1]/a >/dev/null 2>&1",
            r#"http = "http://[::1]/a" method = "HEAD" status = ["200-599"] interval = "1s" timeout = "500ms""#,
        ),
        (
            "/bin/sh -c 'curl -f localhost:81'",
            r#"http = "http://localhost:81/""#,
        ),
        ("nc -z 127.0.0.1 6443", r#"tcp = "127.0.0.1:6443""#),
        ("</dev/tcp/127.0.0.1/22", r#"tcp = "127.0.0.1:22""#),
        (
            "curl -f --unix-socket /run/a http://a/",
            r#"command = ["curl", "-f", "--unix-socket""#,
        ),
        (
            "curl -f --cacert /missing.crt https://a/",
            r#"command = ["curl""#,
        ),
        (
            "curl -f localhost | grep ok",
            r#"command = ["/bin/sh", "-c", "curl -f localhost | grep ok"]"#,
        ),
        (
            "/bin/check 'two words' -p 80",
            r#"command = ["/bin/check", "two words", "-p", "80"]"#,
        ),
    ] {
        imported(&[("k", &tracking(script))]).sets(expected);
    }
}

#[test]
fn a_check_of_the_vip_itself_would_never_pass() {
    let text = tracking("curl -f http://198.51.100.10/");
    imported(&[("k", &text)])
        .lacks("probe")
        .notes("it asks the VIP");
}

#[test]
fn definitions_lists_and_host_conditions_are_expanded() {
    let text = "$BLOCK= \\\nvrrp_instance v${N} { \\\nvirtual_ipaddress { \\\n\
                @node-a 198.51.${N}.${M} \\\n@^node-a 203.0.113.${N} \\\n} \\\n}\n\
                ~LST({N, M}, {1, 7}, {2, 8}) $BLOCK ! comment";
    imported(&[("k", text)]).sets(
        r#"name = "v1" addresses = ["198.51.1.7"] [[vip]] name = "v2" addresses = ["198.51.2.8"]"#,
    );
}

#[test]
fn includes_are_matched_beside_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("d")).unwrap();
    write(
        "main",
        "vrrp_instance v {\nvirtual_ipaddress {\ninclude {d,e}/*.conf\n}\n}",
    );
    write("d/b.conf", "198.51.100.2\ninclude more");
    write("d/a.conf", "198.51.100.1");
    write("d/.hidden.conf", "198.51.100.9");
    write("d/more", "198.51.100.3");
    let request = Request {
        keepalived: Some(folder.path().join("main")),
        ..request()
    };
    let imported = import(&request, &Disk).unwrap();
    imported.sets(r#"["198.51.100.1", "198.51.100.2", "198.51.100.3"]"#);

    write("d/more", "include ../d/b.conf");
    let error = import(&request, &Disk).unwrap_err().to_string();
    assert!(error.contains("includes form a loop"), "{error}");

    write("main", &"#\n".repeat(3 << 20));
    let error = import(&request, &Disk).unwrap_err().to_string();
    assert!(error.contains("limit of 4 MiB"), "{error}");
}

#[test]
fn a_script_that_is_only_for_another_node_is_reported() {
    let text = tracking("/bin/check").replace("\nscript", "\n@node-b script");
    imported(&[("k", &text)])
        .lacks("probe")
        .notes("k:2: @node-b: differs per node, and was skipped");
}

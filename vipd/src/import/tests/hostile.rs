//! Files that are broken, secret, huge or saved in odd ways.

use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;

#[test]
fn no_password_reaches_the_output() {
    let scripts = [
        "curl -f http://admin:hunter2@localhost/",
        "curl -f http://admin:hunter2/x@localhost/",
        "curl -fu admin:hunter2 localhost",
        "curl -f -H 'Authorization: Bearer hunter2' localhost",
        "curl -f localhost/?sig=hunter2",
        "curl --cert /a.pem:hunter2 https://localhost",
        "curl --retry 2 -u admin:hunter localhost",
        "wget -q http://admin:hunter2@localhost/",
        "mysqladmin -phunter ping",
        "mysqladmin --password=hunter ping",
        "redis-cli -a hunter ping",
        "/bin/check monitor hunter2",
        "/bin/sh -c 'PGPASSWORD=hunter psql'",
        "PGPASSWORD=hunter psql",
        "pgrep -f 'agent --token hunter'",
    ];
    let lines = [
        "stats auth admin:hunter2",
        "option httpchk GET /?token=hunter2",
        "option httpchk GET http://admin:hunter2@a/",
        r"option httpchk GET / HTTP/1.1\r\nAuthorization:\ Basic\ hunter2",
        "option httpchk\nhttp-check send hdr X-Api hunter2",
        "option tcp-check\ntcp-check send AUTH\\ hunter2\\r\\n",
        "default-server agent-send hunter2 cookie hunter2",
        "userlist u\nuser admin insecure-password hunter2",
    ];
    let blocks = [
        "authentication { auth_pass hunter2 }",
        "notify \"/bin/a hunter2\" # hunter2",
    ];
    let files = (scripts.map(|script| ("k", tracking(script))).into_iter())
        .chain(lines.map(|lines| ("h", listen(lines))))
        .chain(blocks.map(|block| ("k", tracking("true").replace("track_script { s }", block))));
    for (name, text) in files {
        let output = format!("{:?}", imported(&[(name, &text)]));
        assert!(!output.contains("hunter"), "{text}\n{output}");
    }
}

#[test]
fn text_stays_in_its_string_or_comment() {
    let text = tracking("true").replace("vrrp_instance v", r#"vrrp_instance "a\n[[peer]]\E\"""#)
        + "@a\u{1b}[2J\u{202e} b\ninclude \u{7f}\u{c}x";
    let check = r#"option tcp-check
        tcp-check send \"\n[[peer]]\x7f\\"#;
    let imported = imported(&[("k", &text), ("h", &listen(check))]);
    imported
        .sets(r#"name = "a---peer----""#)
        .sets(r#"send = "\"\n[[peer]]\U0000007F\\""#);
    assert!(
        imported
            .config
            .chars()
            .all(|c| matches!(c, ' '..='~' | '\n'))
    );
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = |text: &str| {
        format!(
            "\u{feff}{}",
            text.replace('\n', " \r\n").replace("    ", "\t")
        )
    };
    assert_eq!(
        imported(&[("k", &saved(KEEPALIVED)), ("h", &saved(HAPROXY))]).config,
        imported(&[("k", KEEPALIVED), ("h", HAPROXY)]).config
    );
}

#[test]
fn faults_are_named_with_their_line() {
    let doubling = "$A=$B $B\n$B=$A $A\n$A";
    for (name, text, expected) in [
        (
            "k",
            "vrrp_instance v {\nstate ${STATE}\n}",
            "k:2: this is an unfilled template: \"${STATE}\"",
        ),
        (
            "k",
            "a: |\n  {{ range .Configs }}",
            "k:2: this is an unfilled template",
        ),
        (
            "h",
            "listen l\nbind *:${PORT}",
            "h:2: this is an unfilled template",
        ),
        (
            "h",
            "mode: 0644\n{% if a %}",
            "h:2: this is an unfilled template",
        ),
        (
            "h",
            "listen l\nbind \"*:${PORT}\"",
            "h:2: expected a port, found a variable",
        ),
        (
            "k",
            "vrrp_instance v {\npriority 1",
            "k:1: vrrp_instance v is never closed",
        ),
        ("k", "}", "k:1: this } closes no block"),
        ("k", "a \"b", "k:1: a quotation mark is never closed"),
        (
            "k",
            "vrrp_instance v {\nvirtual_ipaddress { 10.0.0.256 }\n}",
            "k:2: expected an IP address",
        ),
        ("k", HAPROXY, "is it a keepalived.conf?"),
        ("h", "global_defs {", "is it a haproxy.cfg?"),
        (
            "h",
            &listen("default-server inter 2x"),
            "h:3: expected a time",
        ),
        ("k", "include k", "k:1: includes form a loop"),
        ("k", "$A=$A\n$A", "k:2: a definition refers to itself"),
        ("k", doubling, "grows past the limit"),
        ("k", "~SEQ(A, 999) ~SEQ(B, 999) a", "grows past the limit"),
        ("k", &"a {\n".repeat(99), "nest more than 16 deep"),
        ("h", &"a".repeat(20_000), "longer than the limit"),
    ] {
        let error = error(&[(name, text)]);
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

/// `text` with some words replaced by others of its own.
fn shuffled(text: &str, swaps: &[(Index, Index)]) -> String {
    let text = text.replace("    ", "").replace('\n', " \n ");
    let mut words: Vec<_> = text.split(' ').collect();
    for (to, from) in swaps {
        let word = *from.get(&words);
        *to.get_mut(&mut words) = word;
    }
    words.join(" ")
}

proptest! {
    #[test]
    fn whatever_is_imported_passes_the_config_reader(swaps in vec(any::<(Index, Index)>(), 1..4)) {
        let _ = try_import(&[("k", &shuffled(KEEPALIVED, &swaps)), ("h", HAPROXY)], &[]);
        let _ = try_import(&[("k", KEEPALIVED), ("h", &shuffled(HAPROXY, &swaps))], &[]);
    }
}

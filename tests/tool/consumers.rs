//! Named consumers: `--consumers`, `--consumer` and `remove-consumer`.

use serde_json::{Value, json};

use crate::sandbox::*;

/// The queue holds three messages, of which `live` has acked two and `archive` one.
fn with_two_consumers() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --consumers live,archive", "a\nb\nc\n").text();
    assert_eq!(sandbox.run("get spool q --consumer live -n 2").text(), "a\nb\n");
    assert_eq!(sandbox.run("get spool q --consumer archive -n 1").text(), "a\n");
    sandbox
}

fn depths(sandbox: &Sandbox) -> Value {
    let consumers = sandbox.stat()["consumers"].as_array().unwrap().clone();
    consumers.iter().map(|it| (it["name"].as_str().unwrap(), it["depth"].clone())).collect()
}

#[test]
fn get_ends_when_its_own_consumer_is_drained() {
    let sandbox = with_two_consumers();
    assert_eq!(sandbox.run("get spool q --consumer live").text(), "c\n");
    assert_eq!(sandbox.run("get spool q --consumer live").text(), "");
    assert_eq!(sandbox.run("get spool q --consumer archive").text(), "b\nc\n");
}

#[test]
fn stat_shows_each_consumers_depth_and_lag() {
    let sandbox = with_two_consumers();
    sandbox.run("get spool q --consumer live").text();
    let stat = sandbox.stat();
    assert_eq!(depths(&sandbox), json!({ "archive": 2, "live": 0 }));
    assert_eq!((&stat["depth"], &stat["format"]), (&json!(2), &json!(3)));
    assert!(stat["consumers"][0]["lag_seconds"].is_f64());
    assert!(stat["consumers"][1]["lag_seconds"].is_null());
    let details = sandbox.run("stat spool q").text();
    assert_has(&details, &["archive: depth 2, lag ", "live: depth 0, lag -"]);

    let table = sandbox.run("stat spool").text();
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!([&rows[1][..2], &rows[2][..2]], [["q", "2"], ["archive", "2"]]);
    assert_eq!(rows[3], ["live", "0", "0", "-", "consumer"]);
}

#[test]
fn dump_and_export_cover_every_consumer_unless_they_are_given_one() {
    for (flag, expected) in [("", "b\nc\n"), (" --consumer live", "c\n")] {
        let sandbox = with_two_consumers();
        assert_eq!(sandbox.run(&format!("dump spool q{flag}")).text(), expected);
        sandbox.run(&format!("export-go spool q go{flag}")).text();
        sandbox.run("import-go go q back").text();
        assert_eq!(sandbox.run("get back q").text(), expected);
    }
}

#[test]
fn commands_that_do_not_set_the_stored_options_keep_them() {
    let sandbox = with_two_consumers();
    sandbox.run("put spool q --retain-acked 90m").text();
    for args in ["put spool q", "pipe spool q --consumer live", "clear spool q"] {
        sandbox.feed(args, "d\n").text();
    }
    assert_eq!(depths(&sandbox), json!({ "archive": 0, "live": 0 }));
    assert_eq!(sandbox.stat()["retain_acked_seconds"], 5400.0);
    sandbox.run("put spool q --retain-acked 0s").text();
    assert_eq!(sandbox.stat()["retain_acked_seconds"], 0.0);
}

#[test]
fn new_names_take_over_the_backlog_and_a_name_that_is_left_out_stays() {
    let sandbox = Sandbox::with(["a"]);
    Run::of(sandbox.command("put spool q --consumers").arg("one, two")).text();
    sandbox.run("put spool q --consumers two --consumers three").says(0, &["leave out", "\"one\""]);
    assert_eq!(depths(&sandbox), json!({ "one": 1, "two": 1, "three": 1 }));
}

#[test]
fn pipe_delivers_for_one_consumer_and_keeps_the_lines_for_the_others() {
    let sandbox = Sandbox::new();
    let args = "pipe spool q --consumers live,archive --consumer live";
    assert_eq!(sandbox.feed(args, "a\nb\n").text(), "a\nb\n");
    assert_eq!(depths(&sandbox), json!({ "archive": 2, "live": 0 }));
}

#[test]
fn pipe_fails_at_a_cap_that_only_another_consumer_could_free() {
    let (sandbox, cap) = (Sandbox::new(), "--max-disk-bytes 32KiB");
    let args = format!("pipe spool q --consumers live,archive --consumer live {cap}");
    let passed = sandbox.feed(&args, numbered(0..1000)).says(2, &["disk cap", "archive"]);
    let count = passed.len() / 100;
    assert!(count > 50 && passed == numbered(0..count));

    // The queue is still full, but now the acks of the pipe's own consumer make room.
    let args = format!("pipe spool q --consumer archive {cap}");
    assert!(
        sandbox.feed(&args, numbered(count..count + 40)).says(0, &[]) == numbered(0..count + 40)
    );
}

#[test]
fn an_unknown_or_missing_consumer_changes_nothing() {
    let (sandbox, names) = (with_two_consumers(), r#"["archive", "live"]"#);
    let needing_one = [
        "get spool q",
        "pipe spool q --retain-acked 1h",
        "seek spool q end",
        "remove spool q --id 2",
    ];
    for args in needing_one {
        sandbox.assert_refused(args, &["name a consumer with --consumer", names]);
    }
    for args in needing_one.into_iter().chain(["dump spool q", "export-go spool q go"]) {
        sandbox.assert_refused(&format!("{args} --consumer lvie"), &["consumer \"lvie\"", names]);
    }
    sandbox.assert_refused("remove-consumer spool q lvie", &["no consumer \"lvie\"", names]);
    sandbox.assert_refused("pipe spool new --consumers a,b", &["--consumer"]);
    sandbox.assert_refused("pipe elsewhere q --consumer a", &["no consumer \"a\""]);
}

#[test]
fn a_bad_name_changes_nothing() {
    let many = (0..33).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
    let cases =
        [("a,,b", "1 to 64 bytes"), (&"x".repeat(65), "1 to 64"), ("a,a", "twice"), (&many, "32")];
    for sandbox in [Sandbox::new(), Sandbox::with(["a"])] {
        for (names, complaint) in cases {
            sandbox.assert_refused(&format!("put spool q --consumers {names}"), &[complaint]);
        }
    }
}

#[test]
fn remove_consumer_releases_its_messages_and_refuses_the_last_one() {
    let sandbox = with_two_consumers();
    let report = sandbox.run("remove-consumer spool q archive").text();
    assert_eq!(report, "q: removed consumer archive, which had 2 unacked messages\n");
    assert_eq!(sandbox.text(), "c\n");
    sandbox.assert_refused("remove-consumer spool q live", &["it is the last one"]);
    assert_eq!(sandbox.run("get spool q").text(), "c\n");
}

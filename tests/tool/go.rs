//! `import-go` and `export-go`, on directories from the real go-diskqueue.

use std::fs;
use std::path::Path;

use crate::sandbox::*;

/// With a copy of such a directory as `go`.
fn with_go_directory(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("go")).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/go/queues").join(name);
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        fs::write(sandbox.path("go").join(entry.file_name()), fs::read(entry.path()).unwrap())
            .unwrap();
    }
    sandbox
}

fn expected_hex(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("go/q.expected.hex")).unwrap()
}

#[test]
fn an_import_brings_each_message_once_and_says_what_it_found() {
    let cases =
        [("closed", "", ""), ("stale-metadata", "salvaged", ""), ("torn-tail", "", "offset")];
    for (directory, reported, warned) in cases {
        let sandbox = with_go_directory(directory);
        let (source, expected) = (sandbox.files(), expected_hex(&sandbox));
        let imported = format!("q: imported {} messages", expected.lines().count());
        assert_has(&sandbox.run("import-go go q spool").says(0, &[warned]), &[&imported, reported]);
        let again = sandbox.run("import-go go q spool").says(0, &[warned]);
        assert_has(&again, &["imported 0 messages", "imported before"]);
        assert_eq!(sandbox.run("get spool q --format hex").text(), expected);
        let after = sandbox.files();
        assert!(source.iter().all(|(path, content)| after[path] == *content));
    }
}

#[test]
fn damage_and_bad_files_in_the_source_are_reported() {
    let sandbox = with_go_directory("closed");
    fs::write(sandbox.path("go/q.diskqueue.000002.dat"), [0xFF; 50]).unwrap();
    fs::write(sandbox.path("go/q.diskqueue.000000.dat.bad"), "x").unwrap();
    let warnings = ["000002.dat: passed over 50 bytes at offset 0", "000000.dat.bad: left out"];
    let report = sandbox.run("import-go go q spool").says(0, &warnings);
    let phrases = ["1 place with damage", "50 bytes passed over from an impossible length"];
    assert_has(&report, &phrases);
    assert_has(&report, &["1 .bad file left out", "Go recorded 103 messages, and 67 came"]);
}

#[test]
fn the_summary_tells_of_all_that_was_passed_over_or_not_believed() {
    let cases = [
        ("torn-tail", "bytes passed over in a torn record"),
        ("zero-tail", "512 bytes passed over as zeros"),
        ("no-metadata", "consumed messages may come again"),
    ];
    for (directory, phrase) in cases {
        let report = with_go_directory(directory).run("import-go go q spool").says(0, &[]);
        assert!(report.contains(phrase) && !report.contains("Go recorded"), "{report}");
    }
}

#[test]
fn an_import_afresh_that_a_limit_stops_goes_on_when_it_is_run_again() {
    let sandbox = Sandbox::new();
    let path = sandbox.path("q.diskqueue.000000.dat");
    fs::write(&path, b"\0\0\0\x03old").unwrap();
    sandbox.run("import-go . q spool").says(0, &[]);
    fs::write(&path, b"\0\0\0\x03new\0\0\0\x04long").unwrap();
    sandbox.run("import-go . q spool --afresh --max-message-bytes 3").says(2, &["run it again"]);
    sandbox.run("import-go . q spool --afresh --max-message-bytes 4").says(0, &[]);
    assert_eq!(sandbox.text(), "old\nnew\nlong\n");
}

#[test]
fn a_source_that_has_changed_is_refused_until_it_is_imported_afresh() {
    let sandbox = Sandbox::new();
    let write =
        |records: &[u8]| fs::write(sandbox.path("q.diskqueue.000000.dat"), records).unwrap();
    write(b"\0\0\0\x03old");
    sandbox.run("import-go . q spool").says(0, &[]);
    write(b"\0\0\0\x03new");
    sandbox.run("import-go . q spool").says(2, &["--afresh"]);
    sandbox.run("import-go . q spool --afresh").says(0, &[]);
    assert_eq!(sandbox.text(), "old\nnew\n");
}

#[test]
fn an_import_that_a_limit_stops_goes_on_once_it_is_raised() {
    let sandbox = with_go_directory("closed");
    let run = sandbox.run("import-go go q spool --max-message-bytes 30");
    run.says(2, &["max_message_bytes", "run it again"]);
    sandbox.run("import-go go q spool --max-message-bytes 16MiB").text();
    assert_eq!(sandbox.run("dump spool q --format hex").text(), expected_hex(&sandbox));
}

#[test]
fn a_mistyped_source_creates_nothing_and_the_go_queues_are_listed() {
    let sandbox = with_go_directory("two-queues");
    let before = sandbox.files();
    sandbox.run("import-go go order spool").says(2, &["Go queues in go: orders, orders.eu"]);
    sandbox.run("import-go og orders spool").says(2, &["og"]);
    sandbox.run("import-go . orders spool").says(2, &["holds no Go queues"]);
    assert_has(&sandbox.run("stat go").text(), &["Go queues in go: orders, orders.eu"]);
    sandbox.run("stat go orders").says(2, &["Go queues in go: orders, orders.eu", "import-go"]);
    assert_eq!(sandbox.files(), before);
}

#[test]
fn an_export_comes_back_whole_and_never_overwrites() {
    let sandbox = Sandbox::with(["acked", "ab", "abcde"]);
    sandbox.run("get spool q -n 1").text();
    let phrases = ["q: exported 2 messages", "minMsgSize at most 2 and maxMsgSize at least 5"];
    assert_has(&sandbox.run("export-go spool q go").text(), &phrases);
    let before = sandbox.files();
    sandbox.run("export-go spool q go").says(2, &["cannot export over"]);
    assert_eq!(sandbox.files(), before);
    sandbox.run("import-go go q back").text();
    assert_eq!([sandbox.run("get back q").text(), sandbox.text()], ["ab\nabcde\n"; 2]);
}

#[test]
fn an_export_of_a_mistyped_or_locked_queue_creates_nothing() {
    let sandbox = Sandbox::with(["a"]);
    let (_owner, before) = (sandbox.open("q"), sandbox.files());
    sandbox.run("export-go spool typo go").says(2, &["queues in spool: q"]);
    sandbox.run("export-go spol q go").says(2, &["spool: q"]);
    sandbox.run("export-go spool q go").says(2, &["stat, dump and verify still work"]);
    assert_eq!(sandbox.files(), before);
}

#[cfg(unix)]
#[test]
fn a_directory_that_nsqd_has_locked_is_refused() {
    let sandbox = with_go_directory("closed");
    drop(sandbox.open("other"));
    let nsqd = fs::File::open(sandbox.path("go")).unwrap();
    nsqd.lock().unwrap();
    for args in ["import-go go q spool", "export-go spool other go"] {
        sandbox.run(args).says(2, &["nsqd, or another import or export, is using"]);
    }
}

#[cfg(unix)]
#[test]
fn a_fifo_in_place_of_the_lock_file_is_refused() {
    let sandbox = Sandbox::with(["a"]);
    sandbox.shell("rm spool/q.diskq.lock && mkfifo spool/q.diskq.lock").text();
    for args in ["export-go spool q go --wait 1h", "get spool q --wait 1h", "put spool q"] {
        let mut child = sandbox.spawn(args);
        await_exit(&mut child);
        Run::finish(child).says(2, &["q.diskq.lock", "not a regular file"]);
    }
    assert!(!sandbox.path("go").exists());
}

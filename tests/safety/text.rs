//! Names in errors and log lines cannot drive a terminal or forge a line.

use std::fs;

use crate::common::*;

const HAZARDS: [char; 8] =
    ['\u{1b}', '\n', '\r', '\u{7}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{2028}'];

#[track_caller]
fn assert_is_harmless(text: &str) {
    assert!(text.contains("before") && text.contains("after"), "{text:?} lacks the name");
    assert!(!text.contains(HAZARDS), "{text:?}");
}

#[test]
fn errors_escape_the_names_of_queues_directories_and_consumers() {
    for name in HAZARDS.map(|hazard| format!("before{hazard}after")) {
        let (spool, queue) = fresh(untimed());
        let (dir, missing) = (spool.path(), spool.path().join(&name).join("missing"));
        let _owner = Queue::open(dir, &name).unwrap();
        let errors = [
            Queue::open(dir, &name).err(),
            Queue::open(dir, &format!("{name}/")).err(),
            untimed().create(false).open(&missing, "q").err(),
            queue.consumer(&name).err(),
            queue.remove_consumer(&name).err(),
            inspect::snapshot(&missing, "q").err(),
            diskq::go::Source::open(dir, &name).err(),
            diskq::go::export(dir, &name, dir, |_, _| ()).err(),
        ];
        for error in errors {
            assert_is_harmless(&error.unwrap().to_string());
        }
    }
}

#[test]
fn log_lines_escape_the_names_of_queues_and_directories() {
    for name in HAZARDS.map(|hazard| format!("before{hazard}after")) {
        let spool = Spool::new(untimed());
        let dir = spool.path().join(&name);
        let queue = untimed().open(&dir, &name).unwrap();
        put_sized(&queue, 0..3, 1000);
        queue.close().unwrap();
        let segment = dir.join(format!("{name}.diskq.000000.dat"));
        corrupt(&segment);
        edit(&segment, |bytes| bytes.extend(b"torn"));
        fs::write(dir.join(format!("{name}.diskqueue.meta.dat")), "").unwrap();

        let queue = untimed().open(&dir, &name).unwrap();
        assert_eq!(drain(&queue), [0, 2]);
        fs::remove_dir_all(&dir).unwrap();
        assert_is_harmless(&assert_fails!(queue.close(), SyncFailed));
        let lines = spool.log(log::Level::Info);
        assert!(lines.len() >= 3, "{lines:?}");
        for line in lines {
            assert_is_harmless(&line);
        }
    }
}

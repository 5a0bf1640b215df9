//! `get` and `pipe` ack a message only once the reader of their pipe has taken it.

use std::io::Read;

use rustix::process::Signal;

use crate::sandbox::*;

const COMMANDS: [(&str, i32); 2] = [("get", 0), ("pipe", 2)];

/// A named consumer makes the queue record failures.
fn with_lines(lines: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --consumers service --durability flushed", lines).text();
    sandbox
}

fn short_lines(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_reader_that_takes_nothing_costs_no_message_and_makes_none_fail() {
    for lines in [short_lines(5000), numbered(0..5000), "x".repeat(200_000) + "\n"] {
        let sandbox = with_lines(&lines);
        for (command, status) in COMMANDS {
            let mut child = sandbox.spawn(&format!("{command} spool q"));
            wait_until(|| unread_bytes(&child) > 0);
            drop(child.stdout.take());
            Run::finish(child).says(status, &[]);
            assert!(sandbox.text() == lines);
            assert_eq!(sandbox.snapshot().consumers[0].failing, 0);
        }
    }
}

#[test]
fn head_loses_nothing_of_what_it_has_buffered() {
    for lines in [short_lines(50_000), numbered(0..5000)] {
        let sandbox = with_lines(&lines);
        for command in ["get", "pipe"] {
            let run = sandbox.shell(&format!("\"$DISKQ\" {command} spool q | head -1"));
            assert_eq!(run.says(0, &[]), lines.split_inclusive('\n').next().unwrap());
            assert!(sandbox.text() == lines);
        }
    }
}

#[test]
fn all_but_the_last_64_kib_that_the_reader_took_is_acked() {
    for (command, status) in COMMANDS {
        let sandbox = with_lines(&numbered(0..20_000));
        let mut child = sandbox.spawn(&format!("{command} spool q"));
        child.stdout.take().unwrap().read_exact(&mut vec![0; 100_000 + (64 << 10)]).unwrap();
        Run::finish(child).says(status, &[]);
        assert!(sandbox.text() == numbered(1000..20_000));
    }
}

#[test]
fn they_wait_for_the_reader_until_a_signal_stops_them() {
    for (command, status) in [("get", 2), ("pipe", 0)] {
        let sandbox = Sandbox::with(["a", "b"]);
        let mut child = sandbox.command(&format!("{command} spool q"));
        let child = child.stdin(file_of("")).spawn().unwrap();
        wait_until(|| unread_bytes(&child) == 4 && sandbox.snapshot().pending == 2);
        assert_eq!(signal(child, Signal::TERM).says(status, &[]), "a\nb\n");
        assert_eq!((sandbox.text().as_str(), sandbox.snapshot().clean), ("a\nb\n", true));
    }
}

#[test]
fn holding_messages_back_stalls_neither_max_in_flight_nor_a_cap() {
    let lines = numbered(0..300);
    for limit in ["--max-in-flight 1", "--max-disk-bytes 16KiB"] {
        for sink in ["| cat >out", ">out"] {
            let sandbox = Sandbox::new();
            std::fs::write(sandbox.path("in"), &lines).unwrap();
            sandbox.shell(&format!("\"$DISKQ\" pipe spool q {limit} <in {sink}")).text();
            assert!(std::fs::read_to_string(sandbox.path("out")).unwrap() == lines);
            assert_eq!(sandbox.snapshot().depth, 0);
        }
    }
    // More empty messages than may be in flight fit in what is held back.
    let lines = "\n".repeat(50_000);
    assert!(with_lines(&lines).run("get spool q").text() == lines);
}

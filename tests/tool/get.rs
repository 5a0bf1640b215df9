//! `get`: a message leaves the queue only once it has arrived.

use std::io::Read;

use crate::sandbox::*;

#[test]
fn get_takes_no_more_than_it_is_asked_for() {
    let sandbox = Sandbox::with_numbered(700);
    assert_eq!(sandbox.run("get spool q -n 0").text(), "");
    assert_eq!(sandbox.run("get spool q -n 1").text(), numbered(0..1));
    assert_eq!(sandbox.run("get spool q -n 300").text(), numbered(1..301));
    assert_eq!((sandbox.snapshot().depth, sandbox.snapshot().pending), (399, 0));
    assert_eq!(sandbox.run("get spool q -n 1000").text(), numbered(301..700));
    assert_eq!(sandbox.run("get spool q").text(), "");
}

#[test]
fn a_message_that_holds_the_delimiter_stops_get_and_pipe_and_stays_queued() {
    for (format, end, name) in [("lines", '\n', "a newline"), ("nul", '\0', "a NUL")] {
        for awkward in [format!("b{end}c"), format!("{}{end}", "b".repeat(5000))] {
            let sandbox = Sandbox::with(["a", &awkward, "d"]);
            // A named consumer makes the queue record failures.
            sandbox.run("put spool q --consumers service").text();
            let run = |args| sandbox.run(&format!("{args} spool q --format {format}"));
            let phrases = [&format!("message 1 holds {name}"), "--format hex"];
            assert_eq!(run("get").says(2, &phrases), format!("a{end}"));
            assert_eq!(run("pipe").says(2, &phrases) + &run("get -n 2").says(2, &phrases), "");
            assert_eq!((sandbox.snapshot().depth, sandbox.snapshot().consumers[0].failing), (2, 0));
            assert_eq!(run("get -n 1").text(), format!("{awkward}{end}"));
            assert_eq!(run("get").text(), format!("d{end}"));
        }
    }
}

#[test]
fn a_reader_that_leaves_ends_get_quietly_and_the_rest_stays() {
    let sandbox = Sandbox::with_numbered(20_000);
    for command in ["dump spool q", "get spool q"] {
        let mut child = sandbox.spawn(command);
        assert_eq!(receive_line(&mut child), numbered(0..1));
        drop(child.stdout.take());
        Run::finish(child).text();
    }
    if cfg!(not(target_os = "linux")) {
        // What the pipe held counts as taken here, and no pipe holds more than 1 MiB.
        return assert!(sandbox.text().ends_with(&numbered(11_000..20_000)));
    }
    assert!(sandbox.text() == numbered(0..20_000));
}

#[cfg(unix)]
#[test]
fn nothing_is_acked_if_standard_output_is_unwritable() {
    let sandbox = Sandbox::with(["a", "b"]);
    for command in ["get", "pipe"] {
        let run = |redirect| sandbox.shell(&format!("\"$DISKQ\" {command} spool q {redirect}"));
        run("1<spool/q.diskq.lock").says(2, &["cannot write standard output", "2 messages"]);
        if cfg!(target_os = "linux") {
            run(">/dev/full").says(2, &["No space left", "2 messages"]);
            run(">/dev/full 2>/dev/full").says(2, &[]);
        }
        assert_eq!(sandbox.text(), "a\nb\n");
    }
    // As process launchers open it, for reading too.
    sandbox.shell("\"$DISKQ\" get spool q -n 1 1<>/dev/null").text();
    assert_eq!(sandbox.text(), "b\n");
}

#[cfg(unix)]
#[test]
fn after_a_partial_write_only_whole_messages_are_acked() {
    let sandbox = Sandbox::with_numbered(2000);
    // A limit on file size cuts one write short, and fails the next.
    let run = sandbox.shell("trap '' XFSZ; ulimit -f 37; \"$DISKQ\" get spool q >out");
    run.says(2, &["cannot write standard output"]);
    let written = std::fs::read(sandbox.path("out")).unwrap().len();
    assert!(written > 100 && !written.is_multiple_of(100));
    assert!(sandbox.text() == numbered(written / 100..2000));
}

#[test]
fn damage_is_reported_and_the_rest_is_delivered() {
    let sandbox = Sandbox::with(["one", "two", "three"]);
    sandbox.edit_segment(|bytes| bytes[96 + 35 + 32] ^= 1);
    let dumped = sandbox.run("dump spool q").says(1, &["1 message could not be read", "verify"]);
    assert_eq!(dumped, "one\nthree\n");
    assert_eq!(sandbox.run("get spool q").says(0, &["diskq: error:", "lost"]), dumped);
}

#[test]
fn a_long_message_that_is_not_written_whole_is_not_acked() {
    let sandbox = Sandbox::with([vec![b'a'; 2 << 20]]);
    for format in ["lines", "hex"] {
        let mut child = sandbox.spawn(&format!("get spool q --format {format}"));
        child.stdout.take().unwrap().read_exact(&mut [0; 100_000]).unwrap();
        Run::finish(child).text();
        assert_eq!(sandbox.snapshot().depth, 1);
    }
    assert_eq!(sandbox.run("get spool q").bytes().len(), (2 << 20) + 1);
    assert_eq!(sandbox.snapshot().depth, 0);
}

//! `pipe`: a buffer between a producer and a consumer.

use crate::sandbox::*;

#[test]
fn the_backlog_comes_first_and_each_line_follows_at_once() {
    let sandbox = Sandbox::with(["old"]);
    let mut pipe = sandbox.spawn("pipe spool q");
    assert_eq!(receive_line(&mut pipe), "old\n");
    for line in ["one\n", "two\n"] {
        send(&mut pipe, line);
        assert_eq!(receive_line(&mut pipe), line);
    }
    assert_eq!(Run::finish(pipe).text(), "");
    assert_eq!((sandbox.snapshot().depth, sandbox.snapshot().clean), (0, true));
}

#[test]
fn it_reads_all_input_while_its_consumer_stalls() {
    let (sandbox, lines) = (Sandbox::new(), numbered(0..30_000));
    let mut pipe = sandbox.spawn("pipe spool q --segment-bytes 1mb");
    send(&mut pipe, &lines);
    sandbox.await_depth(|depth| depth > 19_000);
    assert!(Run::finish(pipe).text() == lines);
    assert_eq!(sandbox.snapshot().depth, 0);
}

#[test]
fn a_small_cap_holds_the_producer_back_and_loses_nothing() {
    let lines = numbered(0..1000);
    let args = "pipe spool q --max-disk-bytes 16KiB --max-in-flight 3";
    assert!(Sandbox::new().feed(args, &lines).text() == lines);
}

#[test]
fn a_consumer_that_leaves_is_an_error_and_the_backlog_stays() {
    let sandbox = Sandbox::with_numbered(20_000);
    let mut pipe = sandbox.spawn("pipe spool q");
    drop(pipe.stdout.take());
    await_exit(&mut pipe);
    Run::finish(pipe).says(2, &["the consumer has gone", "for the next run"]);
    assert!(sandbox.text().ends_with(&numbered(11_000..20_000)) && sandbox.snapshot().clean);
}

#[test]
fn a_bad_line_ends_it_and_each_earlier_line_is_delivered_or_kept() {
    let sandbox = Sandbox::new();
    let run = sandbox.feed("pipe spool q --max-message-bytes 3", "a\nb\nlong\nc\n");
    assert_eq!(run.says(2, &["line 3:"]) + &sandbox.text(), "a\nb\n");
}

// Elsewhere, what lies in the pipe counts as taken.
#[cfg(target_os = "linux")]
#[test]
fn a_full_queue_that_rejects_ends_it_even_though_the_consumer_stalls() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("pipe spool q --max-disk-bytes 64KiB --when-full reject");
    let mut pipe = command.stdin(file_of(numbered(0..20_000))).spawn().unwrap();
    await_exit(&mut pipe);
    let passed = Run::finish(pipe).says(2, &["at its disk cap"]);
    let lines = numbered(0..sandbox.snapshot().depth as usize);
    assert!(!lines.is_empty() && lines.starts_with(&passed) && sandbox.text() == lines);
}

//! SIGINT and SIGTERM close the queue, whatever the tool is blocked on.

use std::io::{Read, Seek};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::*;

/// Nothing is read from the child, and its input stays open, until it has gone.
fn interrupt(sandbox: &Sandbox, mut child: Child, signal: Signal) -> Run {
    kill_process(Pid::from_child(&child), signal).unwrap();
    await_exit(&mut child);
    assert!(sandbox.snapshot().clean);
    Run::finish(child)
}

#[test]
fn pipe_stops_while_it_waits_for_input() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::new();
        let mut pipe = sandbox.spawn("pipe spool q --sync-interval 1h");
        send(&mut pipe, "a\n");
        assert_eq!(receive_line(&mut pipe), "a\n");
        assert_eq!(interrupt(&sandbox, pipe, signal).text(), "");
        assert_eq!(sandbox.snapshot().depth, 0);
    }
}

#[test]
fn pipe_stops_while_its_consumer_stalls_and_no_line_is_lost_or_repeated() {
    let (sandbox, lines) = (Sandbox::new(), numbered(0..15_000));
    let mut pipe = sandbox.spawn("pipe spool q --sync-interval 1h");
    send(&mut pipe, &lines);
    sandbox.await_depth(|_| sandbox.text().ends_with(&numbered(14_999..15_000)));
    let delivered = interrupt(&sandbox, pipe, Signal::TERM).text();
    assert!(delivered + &sandbox.run("pipe spool q").text() == lines);
}

#[test]
fn in_full_flow_the_input_is_left_at_the_start_of_a_line() {
    // Synced batches of two lines keep it busy.
    let flags = "spool q --durability synced --segment-bytes 1KiB";
    for (command, status) in [("pipe", 0), ("put", 2)] {
        let (sandbox, lines) = (Sandbox::new(), numbered(0..50_000));
        let (mut input, mut rest) = (file_of(&lines), String::new());
        let mut child = sandbox.command(&format!("{command} {flags}"));
        let child = child.stdin(input.try_clone().unwrap()).spawn().unwrap();
        wait_until(|| input.stream_position().unwrap() > 0);
        let delivered = interrupt(&sandbox, child, Signal::INT).says(status, &[]);
        input.read_to_string(&mut rest).unwrap();
        assert!(!rest.is_empty() && delivered + &sandbox.text() + &rest == lines);
    }
}

#[test]
fn pipe_stops_at_a_full_queue_and_names_the_lines_that_found_no_room() {
    let sandbox = Sandbox::with_numbered(15_000);
    let mut input = file_of(numbered(0..10));
    let mut command = sandbox.command("pipe spool q --max-disk-bytes 64KiB");
    let pipe = command.stdin(input.try_clone().unwrap()).spawn().unwrap();
    wait_until(|| input.stream_position().unwrap() > 0);
    let run = interrupt(&sandbox, pipe, Signal::TERM);
    let delivered = run.says(2, &["lines 1 to 10 read but not queued"]);
    assert!(delivered + &sandbox.text() == numbered(0..15_000));
}

#[test]
fn a_line_without_an_end_is_reported_and_not_queued_in_part() {
    let sandbox = Sandbox::new();
    let mut put = sandbox.spawn("put spool q");
    send(&mut put, "whole\nhal");
    sandbox.await_depth(|depth| depth == 1);
    interrupt(&sandbox, put, Signal::INT).says(2, &["line 2 read but not queued"]);
    assert_eq!(sandbox.text(), "whole\n");
}

#[test]
fn half_a_line_from_a_producer_that_the_same_signal_ended_is_not_queued() {
    let sandbox = Sandbox::new();
    let mut pipe = sandbox.spawn("pipe spool q");
    send(&mut pipe, "whole\nhal");
    assert_eq!(receive_line(&mut pipe), "whole\n");
    kill_process(Pid::from_child(&pipe), Signal::INT).unwrap();
    // Time for the handler to run, though the input ends long before the tool would give up.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(Run::finish(pipe).says(2, &["line 2 read but not queued"]) + &sandbox.text(), "");
}

#[test]
fn get_records_the_acks_of_exactly_what_it_has_written() {
    let sandbox = Sandbox::with_numbered(15_000);
    let mut get = sandbox.spawn("get spool q");
    let first = receive_line(&mut get);
    let rest = interrupt(&sandbox, get, Signal::INT).says(2, &["stopped by a signal"]);
    assert!(first + &rest + &sandbox.text() == numbered(0..15_000));
}

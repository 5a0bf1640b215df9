//! SIGINT and SIGTERM close the queue, whatever the tool is blocked on.

use std::io::{Read, Seek};
use std::process::Child;
use std::sync::{Arc, Once};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::SIGINT;
use signal_hook::flag::register_conditional_default;

use crate::sandbox::*;

/// The tool would inherit an ignored SIGINT from tests that run as a background job. It does not
/// inherit a handler, so this installs one that does what the default does.
fn new_sandbox() -> Sandbox {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        register_conditional_default(SIGINT, Arc::new(true.into())).unwrap();
    });
    Sandbox::new()
}

/// Nothing is read from the child, and its input stays open, until it has gone.
fn interrupt(sandbox: &Sandbox, child: Child, with: Signal) -> Run {
    let run = signal(child, with);
    assert!(sandbox.snapshot().clean);
    run
}

#[test]
fn pipe_stops_while_it_waits_for_input() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = new_sandbox();
        let mut pipe = sandbox.spawn("pipe spool q --sync-interval 1h");
        send(&mut pipe, "a\n");
        assert_eq!(receive_line(&mut pipe), "a\n");
        assert_eq!(interrupt(&sandbox, pipe, signal).text(), "");
        assert_eq!(sandbox.snapshot().depth, 0);
    }
}

#[test]
fn pipe_stops_while_its_consumer_stalls_and_no_line_is_lost() {
    let (sandbox, lines) = (new_sandbox(), numbered(0..15_000));
    let mut pipe = sandbox.spawn("pipe spool q --sync-interval 1h");
    send(&mut pipe, &lines);
    sandbox.await_depth(|_| sandbox.text().ends_with(&numbered(14_999..15_000)));
    let delivered = interrupt(&sandbox, pipe, Signal::TERM).text();
    assert_none_lost(&delivered, &sandbox.run("pipe spool q").text(), &lines);
}

#[test]
fn in_full_flow_the_input_is_left_at_the_start_of_a_line() {
    // A new segment for every few lines keeps it busy.
    let flags = "spool q --segment-bytes 1KiB";
    for (command, status) in [("pipe", 0), ("put", 2)] {
        let (sandbox, lines) = (new_sandbox(), numbered(0..50_000));
        let (mut input, mut rest) = (file_of(&lines), String::new());
        let mut child = sandbox.command(&format!("{command} {flags}"));
        let child = child.stdin(input.try_clone().unwrap()).spawn().unwrap();
        wait_until(|| input.stream_position().unwrap() > 0);
        let delivered = interrupt(&sandbox, child, Signal::INT).says(status, &[]);
        input.read_to_string(&mut rest).unwrap();
        assert!(!rest.is_empty() && rest.len().is_multiple_of(100));
        assert_none_lost(&delivered, &sandbox.text(), lines.strip_suffix(&rest).unwrap());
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
    assert_none_lost(&delivered, &sandbox.text(), &numbered(0..15_000));
}

#[test]
fn a_line_without_an_end_is_reported_and_not_queued_in_part() {
    let sandbox = new_sandbox();
    let mut put = sandbox.spawn("put spool q");
    send(&mut put, "whole\nhal");
    sandbox.await_depth(|depth| depth == 1);
    interrupt(&sandbox, put, Signal::INT).says(2, &["line 2 read but not queued"]);
    assert_eq!(sandbox.text(), "whole\n");
}

#[test]
fn half_a_line_from_a_producer_that_the_same_signal_ended_is_not_queued() {
    let sandbox = new_sandbox();
    let mut pipe = sandbox.spawn("pipe spool q");
    send(&mut pipe, "whole\nhal");
    assert_eq!(receive_line(&mut pipe), "whole\n");
    kill_process(Pid::from_child(&pipe), Signal::INT).unwrap();
    // Time for the handler to run, though the input ends long before the tool would give up.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(Run::finish(pipe).says(2, &["line 2 read but not queued"]) + &sandbox.text(), "");
}

#[test]
fn get_stops_while_its_reader_stalls_and_no_line_is_lost() {
    let sandbox = Sandbox::with_numbered(15_000);
    let mut get = sandbox.spawn("get spool q");
    let first = receive_line(&mut get);
    let rest = interrupt(&sandbox, get, Signal::TERM).says(2, &["stopped by a signal"]);
    assert_none_lost(&(first + &rest), &sandbox.text(), &numbered(0..15_000));
}

#[test]
fn what_went_to_a_file_is_acked_exactly() {
    let sandbox = Sandbox::with_numbered(50_000);
    let out = std::fs::File::create(sandbox.path("out")).unwrap();
    let pipe = sandbox.command("pipe spool q").stdout(out.try_clone().unwrap()).spawn().unwrap();
    wait_until(|| out.metadata().unwrap().len() > 0);
    interrupt(&sandbox, pipe, Signal::TERM).text();
    let delivered = std::fs::read_to_string(sandbox.path("out")).unwrap();
    assert!(delivered + &sandbox.text() == numbered(0..50_000));
}

#[test]
fn a_stalled_standard_error_holds_up_neither_the_work_nor_the_exit() {
    use rustix::io::{ioctl_fionbio, write};
    for (command, status) in [("pipe", 0), ("put", 2)] {
        let (sandbox, (_reader, full)) = (Sandbox::new(), std::io::pipe().unwrap());
        ioctl_fionbio(&full, true).unwrap();
        while write(&full, b".").is_ok() {}
        ioctl_fionbio(&full, false).unwrap();

        let args = format!("{command} spool q --max-disk-bytes 50kb --when-full drop-oldest");
        let mut child = sandbox.command(&args);
        let mut child = child.stdout(full.try_clone().unwrap()).stderr(full).spawn().unwrap();
        send(&mut child, &numbered(0..2000));
        sandbox.await_depth(|_| sandbox.text().ends_with(&numbered(1999..2000)));
        interrupt(&sandbox, child, Signal::TERM).says(status, &[]);
    }
}

#[test]
fn a_signal_that_the_parent_ignores_stays_ignored() {
    for (name, signal) in [("INT", Signal::INT), ("TERM", Signal::TERM)] {
        let sandbox = Sandbox::new();
        let line = format!("trap '' {name}; exec \"$DISKQ\" put spool q --print-ids");
        let mut put = sandbox.shell_command(&line).spawn().unwrap();
        for _ in 0..3 {
            send(&mut put, "a\n");
            receive_line(&mut put);
            kill_process(Pid::from_child(&put), signal).unwrap();
        }
        Run::finish(put).text();
        assert_eq!(sandbox.text(), "a\na\na\n");
    }
}

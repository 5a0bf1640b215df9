//! A block that returns a read error, as a bad sector or a checksum failure on btrfs does.

use std::fs;
use std::process::Child;
use std::time::Instant;

use rustix::process::Signal;

use crate::sandbox::*;

/// Each line takes 131 bytes behind a 123-byte header, so the bad block touches these.
const LOST: std::ops::Range<usize> = 61..93;
const LINES: usize = 200;

fn with_bad_block() -> Sandbox {
    let sandbox = Sandbox::with(numbered(0..LINES).lines());
    sandbox.library("unreadable.so", include_str!("unreadable.c"));
    fs::write(sandbox.path("failures"), "").unwrap();
    sandbox
}

fn spawn(sandbox: &Sandbox, args: &str) -> Child {
    sandbox.command(args).env("LD_PRELOAD", sandbox.path("unreadable.so")).spawn().unwrap()
}

fn failed_reads(sandbox: &Sandbox) -> u64 {
    fs::metadata(sandbox.path("failures")).unwrap().len()
}

fn readable_lines() -> String {
    numbered(0..LOST.start) + &numbered(LOST.end..LINES)
}

#[test]
fn verify_and_dump_report_the_block_and_continue() {
    let sandbox = with_bad_block();
    let report = Run::finish(spawn(&sandbox, "verify spool q")).says(1, &["8192 to 12288"]);
    assert_has(&report, &["unreadable blocks: ", "lost: 32 messages, ids 61 to 92", "1 place"]);
    let dump = Run::finish(spawn(&sandbox, "dump spool q"));
    assert!(dump.says(1, &["unreadable", "32 messages could not be read"]) == readable_lines());
}

#[test]
fn get_and_pipe_skip_the_block_after_the_set_time_and_do_not_spin_meanwhile() {
    for command in ["get", "pipe"] {
        let (sandbox, start) = (with_bad_block(), Instant::now());
        let child = spawn(&sandbox, &format!("{command} spool q --skip-unreadable-after 1s"));
        assert!(Run::finish(child).says(0, &["waiting until", "lost"]) == readable_lines());
        let (millis, reads) = (start.elapsed().as_millis(), failed_reads(&sandbox));
        assert!(millis >= 1000 && u128::from(reads) < millis / 10, "{reads} in {millis} ms");
        assert_eq!(sandbox.snapshot().depth, 0);
    }
}

#[test]
fn a_disk_that_comes_back_costs_no_message() {
    let sandbox = with_bad_block();
    let get = spawn(&sandbox, "get spool q --skip-unreadable-after never");
    wait_until(|| failed_reads(&sandbox) > 20);
    fs::remove_file(sandbox.path("failures")).unwrap();
    assert!(Run::finish(get).says(0, &["waiting until"]) == numbered(0..LINES));
}

#[test]
fn a_signal_ends_the_wait_and_the_rest_stays_queued() {
    for (command, status) in [("get", 2), ("pipe", 0)] {
        let sandbox = with_bad_block();
        let mut child = spawn(&sandbox, &format!("{command} spool q --skip-unreadable-after 1h"));
        (0..LOST.start).for_each(|_| _ = receive_line(&mut child));
        let reads = failed_reads(&sandbox);
        wait_until(|| failed_reads(&sandbox) > reads + 10);
        assert_eq!(signal(child, Signal::TERM).says(status, &[]), "");
        assert!(sandbox.snapshot().clean && sandbox.text() == numbered(LOST.start..LINES));
    }
}

#[test]
fn a_timeout_at_the_cap_ends_a_pipe_that_waits_for_the_block() {
    let sandbox = with_bad_block();
    let flags = "--skip-unreadable-after never --max-disk-bytes 16KiB --when-full 300ms";
    let mut pipe = spawn(&sandbox, &format!("pipe spool q {flags}"));
    send(&mut pipe, "no room\n");
    await_exit(&mut pipe);
    // Nobody took the output, so none of it is acked.
    let passed = Run::finish(pipe).says(2, &["line 1: the queue is at its disk cap"]);
    assert!(numbered(0..LOST.start).starts_with(&passed) && sandbox.text() == numbered(0..LINES));
}

#[test]
fn a_copy_that_lacks_the_block_is_partial_even_if_no_checkpoint_has_counted_its_messages() {
    let sandbox = with_bad_block();
    Run::finish(spawn(&sandbox, "export-go spool q go")).says(1, &["32 messages"]);
    fs::remove_file(sandbox.path("spool/q.diskq.meta")).unwrap();
    let dump = Run::finish(spawn(&sandbox, "dump spool q"));
    assert!(dump.says(1, &["could not be read"]) == readable_lines());
}

//! Nothing counts as queued or as delivered until an fsync covers it.

use std::fs::{self, File};
use std::process::{Child, Command};

use crate::sandbox::*;

fn watched(sandbox: &Sandbox, args: &str) -> Command {
    fs::write(sandbox.path("fsyncs"), "").unwrap();
    let mut command = sandbox.command(args);
    command.env("LD_PRELOAD", sandbox.library("fsync.so", include_str!("fsync.c")));
    command
}

fn fsyncs(sandbox: &Sandbox) -> u64 {
    fs::metadata(sandbox.path("fsyncs")).unwrap().len()
}

/// Starts a command whose only fsyncs are those for its lines, and lets it answer one line.
fn start(sandbox: &Sandbox, args: &str) -> Child {
    let mut child = watched(sandbox, &format!("{args} --sync-interval 1h")).spawn().unwrap();
    send(&mut child, "first\n");
    receive_line(&mut child);
    child
}

#[test]
fn by_default_ids_wait_for_an_fsync_and_lines_that_arrive_meanwhile_share_the_next() {
    let sandbox = Sandbox::new();
    let mut put = start(&sandbox, "put spool q --print-ids");
    let before = fsyncs(&sandbox);
    fs::write(sandbox.path("hold"), "").unwrap();
    send(&mut put, "lone\n");
    wait_until(|| fsyncs(&sandbox) > before);
    send(&mut put, &numbered(0..20_000));
    sandbox.await_depth(|depth| depth == 20_002);
    assert_eq!(unread_bytes(&put), 0);

    fs::remove_file(sandbox.path("hold")).unwrap();
    assert_eq!(Run::finish(put).text().lines().count(), 20_001);
    // The lines fill more than 120 frames.
    assert!(fsyncs(&sandbox) - before < 10);
}

#[test]
fn pipe_syncs_a_lone_line_at_once() {
    let sandbox = Sandbox::new();
    let mut pipe = start(&sandbox, "pipe spool q --consumers a,b --consumer a");
    fs::write(sandbox.path("fail"), "").unwrap();
    // The first line's own fsync may be the one that fails, and then nobody reads this.
    _ = std::io::Write::write_all(pipe.stdin.as_mut().unwrap(), b"lone\n");
    await_exit(&mut pipe);
    Run::finish(pipe).says(2, &["cannot sync", "may or may not"]);
}

#[test]
fn a_line_whose_fsync_fails_gets_no_id_and_is_not_reported_as_queued() {
    let sandbox = Sandbox::new();
    let mut put = start(&sandbox, "put spool q --print-ids");
    fs::write(sandbox.path("fail"), "").unwrap();
    send(&mut put, "second\n");
    await_exit(&mut put);
    let phrases = ["cannot sync", "including line 1; the next ones up to line 2 may or may not"];
    assert_eq!(Run::finish(put).says(2, &phrases), "");
}

#[test]
fn a_flushed_put_does_not_wait_for_an_fsync() {
    let sandbox = Sandbox::new();
    let mut put = start(&sandbox, "put spool q --print-ids --durability flushed");
    let before = fsyncs(&sandbox);
    send(&mut put, "second\n");
    receive_line(&mut put);
    assert_eq!(fsyncs(&sandbox), before);
    Run::finish(put).text();
}

#[test]
fn nothing_is_acked_if_the_output_file_cannot_be_synced() {
    for command in ["get", "pipe", "dump"] {
        let sandbox = Sandbox::with_numbered(1000);
        let mut child = watched(&sandbox, &format!("{command} spool q"));
        fs::write(sandbox.path("fail"), "").unwrap();
        let run = Run::of(child.stdout(File::create(sandbox.path("out.dat")).unwrap()));
        run.says(2, &["cannot sync standard output"]);
        assert!(sandbox.text() == numbered(0..1000));
    }
}

#[test]
fn the_messages_for_a_file_share_their_fsyncs() {
    let sandbox = Sandbox::with_numbered(40_000);
    let out = File::create(sandbox.path("out.dat")).unwrap();
    Run::of(watched(&sandbox, "get spool q").stdout(out)).text();
    assert!(fs::read_to_string(sandbox.path("out.dat")).unwrap() == numbered(0..40_000));
    assert_eq!(sandbox.snapshot().depth, 0);
    assert!((3..20).contains(&fsyncs(&sandbox)));
}

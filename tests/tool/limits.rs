//! The limits that a queue records: every command keeps to them, and flags change them.

use std::time::Duration;

use diskq::{Durability, Options, Queue, WhenFull};
use serde_json::json;

use crate::sandbox::*;

const CAP: u64 = 256 << 10;

fn service(when_full: WhenFull) -> Options {
    Options::new().durability(Durability::Flushed).max_disk_bytes(CAP).when_full(when_full)
}

fn open(sandbox: &Sandbox, options: &Options) -> Queue {
    options.open(sandbox.path("spool"), "q").unwrap()
}

/// A service has put so many [`numbered`] lines.
fn left_by(options: &Options, lines: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let queue = open(&sandbox, options);
    numbered(0..lines).lines().for_each(|line| _ = queue.put(line).unwrap());
    queue.close().unwrap();
    sandbox
}

/// A floor that the file system is below, however much of it other tests free.
fn floor_out_of_reach(sandbox: &Sandbox) -> u64 {
    fs2::total_space(sandbox.path("")).unwrap() - 4096
}

#[test]
fn no_command_changes_the_recorded_limits() {
    let timed = WhenFull::BlockFor(Duration::from_millis(1500));
    for when_full in [WhenFull::Block, timed, WhenFull::Reject, WhenFull::DropOldest] {
        let options = service(when_full).min_free_bytes(4096).segment_bytes(5000);
        let sandbox = left_by(&options.max_message_bytes(777).consumers(["a", "b", "c"]), 5);
        let (limits, id) = (sandbox.snapshot().limits, &sandbox.dump_json("")[0]["id"]);
        for args in [
            &format!("remove spool q --consumer a --id {id}"),
            "put spool q",
            "get spool q --consumer a",
            "pipe spool q --consumer a",
            "seek spool q end --consumer b",
            "remove-consumer spool q b",
            "export-go spool q go",
            "import-go go q spool",
            "clear spool q",
        ] {
            sandbox.feed(args, "a line\n").text();
            assert_eq!(sandbox.snapshot().limits, limits, "{args}");
        }
    }
}

#[test]
fn stat_shows_the_limits() {
    let options = service(WhenFull::DropOldest).min_free_bytes(1 << 20).segment_bytes(4096);
    let sandbox = left_by(&options.max_message_bytes(777), 1);
    let expected = json!({
        "max_disk_bytes": CAP, "min_free_bytes": 1 << 20, "when_full": "drop-oldest",
        "segment_bytes": 4096, "max_message_bytes": 777,
    });
    assert_eq!(sandbox.stat()["limits"], expected);
    let details = Vec::from_iter(sandbox.run("stat spool q").text().split_whitespace()).join(" ");
    let sizes = "segment size 4.0 KiB max message 777 B";
    assert_has(&details, &["cap 256.0 KiB floor 1.0 MiB when full drop-oldest", sizes]);
    let note = "cap 256.0 KiB, floor 1.0 MiB, when full drop-oldest";
    assert_has(&sandbox.run("stat spool").text(), &[note]);

    sandbox.run("put spool q --when-full 90s").text();
    assert_eq!(sandbox.stat()["limits"]["when_full"], "1m 30s");
}

#[test]
fn put_stops_at_a_recorded_cap_and_drops_nothing() {
    for when_full in [WhenFull::Block, WhenFull::Reject] {
        let sandbox = left_by(&service(when_full), 1000);
        sandbox.feed("put spool q", numbered(1000..5000)).says(2, &["at its disk cap"]);
        let snapshot = sandbox.snapshot();
        assert!(snapshot.disk_bytes <= CAP && snapshot.depth > 1500);
        assert!(sandbox.text() == numbered(0..snapshot.depth as usize));
    }
}

#[test]
fn after_a_put_at_a_recorded_cap_the_service_has_nothing_to_drop() {
    let options = service(WhenFull::DropOldest);
    let sandbox = left_by(&options, 1000);
    sandbox.feed("put spool q", numbered(1000..5000)).says(0, &["drop"]);
    let depth = sandbox.snapshot().depth;
    assert!(depth > 1500 && sandbox.text() == numbered(5000 - depth as usize..5000));
    let stats = open(&sandbox, &options).stats();
    assert_eq!((stats.depth, stats.dropped), (depth, 0));
}

#[test]
fn commands_that_put_nothing_drop_nothing_from_a_full_queue() {
    for compaction in [true, false] {
        let options = service(WhenFull::DropOldest).compaction(compaction);
        let sandbox = left_by(&options, 4000);
        let backlog = sandbox.text();
        for args in ["put spool q", "get spool q -n 0", "seek spool q oldest"] {
            sandbox.run(args).says(0, &[]);
            assert!(sandbox.text() == backlog && sandbox.snapshot().disk_bytes <= CAP, "{args}");
        }
        assert!(sandbox.run("get spool q").text() == backlog);
    }
}

#[test]
fn the_recorded_size_of_a_message_applies_in_both_directions() {
    let sandbox = left_by(&Options::new().max_message_bytes(3), 0);
    sandbox.feed("put spool q", "abc\nabcd\n").says(2, &["line 2", "--max-message-bytes, 3"]);
    let sandbox = left_by(&Options::new().max_message_bytes(17 << 20), 0);
    sandbox.feed("put spool q", vec![b'x'; 17 << 20]).text();
    assert_eq!(sandbox.snapshot().depth, 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_limits_are_those_that_are_recorded_when_the_wait_for_the_lock_ends() {
    use rustix::process::{Pid, Signal, kill_process};

    let small = service(WhenFull::DropOldest);
    for args in ["put spool q", "get spool q -n 0", "seek spool q oldest"] {
        let sandbox = left_by(&small, 10);
        let owner = open(&sandbox, &small);
        let mut command = sandbox.command(&format!("{args} --wait 10m"));
        let tool = command.stdin(file_of("")).spawn().unwrap();
        // The library starts its threads just before it waits for the lock.
        let threads = format!("/proc/{}/task", tool.id());
        wait_until(|| std::fs::read_dir(&threads).unwrap().count() > 2);
        kill_process(Pid::from_child(&tool), Signal::STOP).unwrap();
        let status = format!("/proc/{}/status", tool.id());
        wait_until(|| std::fs::read_to_string(&status).unwrap().contains("stopped"));

        drop(owner);
        let owner = open(&sandbox, &small.clone().max_disk_bytes(10 * CAP));
        owner.put_batch(numbered(10..8000).lines()).unwrap();
        kill_process(Pid::from_child(&tool), Signal::CONT).unwrap();
        drop(owner);
        Run::finish(tool).says(0, &[]);
        let snapshot = sandbox.snapshot();
        assert_eq!(snapshot.depth, 8000, "{args}");
        assert_eq!(snapshot.limits.unwrap().max_disk_bytes, Some(10 * CAP));
    }
}

#[test]
fn a_flag_changes_one_limit_and_none_lifts_it() {
    let sandbox = left_by(&service(WhenFull::Reject).min_free_bytes(4096), 1);
    let limits = || {
        let limits = sandbox.snapshot().limits.unwrap();
        (limits.max_disk_bytes, limits.min_free_bytes, limits.when_full)
    };
    sandbox.run("put spool q --when-full block").text();
    assert_eq!(limits(), (Some(CAP), 4096, WhenFull::Block));
    sandbox.feed("put spool q --max-disk-bytes none", numbered(1..5000)).text();
    assert_eq!(limits(), (None, 4096, WhenFull::Block));
    sandbox.run("get spool q -n 1 --min-free-bytes none").text();
    assert_eq!(limits(), (None, 0, WhenFull::Block));
    sandbox.assert_refused("put spool q --when-full reject", &["records neither"]);
}

#[test]
fn a_recorded_policy_of_dropping_is_not_applied_to_a_tighter_limit() {
    let sandbox = left_by(&service(WhenFull::DropOldest), 1000);
    for flag in ["--max-disk-bytes 64KiB", "--min-free-bytes 1MiB"] {
        for command in ["put", "get", "pipe", "clear"] {
            sandbox.assert_refused(&format!("{command} spool q {flag}"), &["--when-full too"]);
        }
    }
    sandbox.run("put spool q --max-disk-bytes 64KiB --when-full drop-oldest").says(0, &["drop"]);
    assert!(sandbox.snapshot().disk_bytes <= 64 << 10);
    sandbox.run("put spool q --max-disk-bytes none").says(0, &["the cap is raised"]);
}

#[test]
fn below_the_floor_put_fails_and_get_works() {
    for when_full in ["reject", "drop-oldest", "20ms"] {
        let sandbox = Sandbox::with(["a"]);
        let floor = floor_out_of_reach(&sandbox);
        let first = format!("put spool q --min-free-bytes {floor} --when-full {when_full}");
        for args in [&first, "put spool q"] {
            sandbox.feed(args, "b\n").says(2, &["line 1: ", "min_free_bytes"]);
        }
        assert_eq!(sandbox.run("get spool q").text(), "a\n");
    }
}

#[cfg(unix)]
#[test]
fn put_blocks_at_the_floor_since_another_program_may_free_space() {
    for cap in ["none", "1MiB"] {
        let sandbox = Sandbox::new();
        let floor = floor_out_of_reach(&sandbox);
        let mut command = sandbox
            .command(&format!("put spool q --min-free-bytes {floor} --max-disk-bytes {cap}"));
        let mut input = file_of("a\n");
        let put = command.stdin(input.try_clone().unwrap()).spawn().unwrap();
        wait_until(|| std::io::Seek::stream_position(&mut input).unwrap() == 2);
        signal(put, rustix::process::Signal::TERM).says(2, &["line 1 read but not queued"]);
    }
}

#[test]
fn a_floor_above_the_size_of_the_disk_is_refused_with_both_figures() {
    let sandbox = Sandbox::with(["a"]);
    let total = fs2::total_space(sandbox.path("")).unwrap();
    let args = format!("put spool q --min-free-bytes {} --when-full drop-oldest", total + 1);
    sandbox.assert_refused(&args, &[&total.to_string(), &(total + 1).to_string()]);
}

//! `seek`: replaying and skipping messages.

use std::time::SystemTime;

use crate::sandbox::*;

fn seek(sandbox: &Sandbox, to: &str) -> Run {
    Run::of(sandbox.command("seek spool q").arg(to))
}

#[test]
fn every_kind_of_target_replays_with_the_original_ids_and_times() {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --retain-acked 1h", "a\nb\n").text();
    let first_time = sandbox.snapshot().oldest.unwrap();
    wait_until(|| first_time.elapsed().is_ok_and(|age| age.as_millis() > 1));
    sandbox.feed("put spool q", "c\n").text();
    let all = sandbox.dump_json("");
    let (id, time) = (all[1]["id"].to_string(), all[2]["time"].as_str().unwrap());
    let future = humantime::format_rfc3339(SystemTime::now() + first_time.elapsed().unwrap() * 2);
    let cases =
        [("oldest", 0), (&id, 1), (time, 2), ("10m ago", 0), ("end", 3), (&future.to_string(), 3)];
    sandbox.run("get spool q").text();
    for (to, first) in cases {
        let report = seek(&sandbox, to).text();
        assert_has(&report, &[&format!("q: consumer default now has {} message", 3 - first)]);
        assert_eq!(sandbox.dump_json(""), all[first..], "{to}");
        assert_eq!(sandbox.run("get spool q").text(), "a\nb\nc\n"[2 * first..]);
    }
}

#[test]
fn a_seek_moves_only_its_consumer_and_says_how_far() {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --consumers one,two", "a\nb\n").text();
    let report = sandbox.run("seek spool q end --consumer one").text();
    assert_has(&report, &["rewound 0 messages, skipped 2 messages"]);
    assert_eq!(sandbox.run("dump spool q --consumer one").text(), "");
    assert_eq!(sandbox.run("get spool q --consumer two -n 1").text(), "a\n");
    let report = sandbox.run("seek spool q oldest --consumer one").text();
    assert_has(&report, &["rewound 2 messages, skipped 0 messages"]);
}

#[test]
fn a_replay_that_lacks_messages_gets_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --segment-bytes 4KiB", numbered(0..200)).text();
    sandbox.run("get spool q -n 150").text();
    seek(&sandbox, "10m ago").says(0, &["warning: the replay may have a gap"]);
    let depth = sandbox.snapshot().depth as usize;
    assert!((50..200).contains(&depth) && sandbox.text() == numbered(200 - depth..200));
}

#[test]
fn a_target_that_is_unclear_changes_nothing() {
    let sandbox = Sandbox::with(["a"]);
    let cases = [
        ("10m", "'10m ago'"),
        ("10ago", "time unit needed"),
        ("newest", "expected oldest, end"),
        ("2026-03-01", "2026-03-01T02:14:07Z"),
        ("2026-03-01T02:14:07", "no zone"),
        ("2026-03-01T02:14:07+2", "+02:00"),
    ];
    for (to, complaint) in cases {
        sandbox.assert_refused(&format!("seek spool q {to}"), &[complaint]);
    }
}

#[test]
fn a_seek_discards_older_messages_only_when_it_is_told_to() {
    let sandbox = Sandbox::with(["a", "b", "c"]);
    // On 32-bit Unix, the parser of times goes no further than January 2038.
    let far = if cfg!(target_pointer_width = "32") {
        "2038-01-01T00:00:00Z"
    } else {
        "2099-01-01T00:00:00Z"
    };
    for to in ["1", "999", far, "0s ago"] {
        assert_has(&seek(&sandbox, to).text(), &["now has 3 messages", "skipped 0"]);
    }
    assert_has(&sandbox.run("seek spool q 1 --discard").text(), &["skipped 1 message"]);
    assert_eq!(sandbox.text(), "b\nc\n");
}

#[test]
fn a_unix_time_is_not_taken_for_an_id() {
    let sandbox = Sandbox::with(["a"]);
    for zeros in ["", "000", "000000", "000000000"] {
        for flag in ["", " --discard"] {
            let args = format!("seek spool q 1772331247{zeros}{flag}");
            sandbox.assert_refused(&args, &["Unix time", "write 2026-03-01T02:14:07.000Z"]);
        }
    }
}

#[test]
fn an_id_that_looks_like_a_unix_time_is_still_an_id() {
    let sandbox = Sandbox::new();
    let args = "put spool q --durability flushed --segment-bytes 1KiB --print-ids";
    let ids = sandbox.feed(args, numbered(0..600)).text();
    let last = ids.lines().last().unwrap();
    assert!((1_000_000_000..4_000_000_000).contains(&last.parse::<u64>().unwrap()), "{last}");
    sandbox.run(&format!("seek spool q {last} --discard")).text();
    assert_eq!(sandbox.text(), numbered(599..600));
}

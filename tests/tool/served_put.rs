//! `put`, while the queue's owner has it open.

use std::io::Write;
use std::time::Duration;

use diskq::{Durability, Options, WhenFull};
use rustix::process::Signal;

use crate::owner::*;
use crate::sandbox::*;

const HOUR: Duration = Duration::from_secs(3600);

/// It syncs only when it is asked to.
fn flushed() -> Options {
    Options::new().durability(Durability::Flushed).sync_interval(HOUR)
}

fn capped(when_full: WhenFull) -> Options {
    Options::new().max_disk_bytes(64 << 10).when_full(when_full)
}

#[track_caller]
fn put_both_ways(options: &Options, flags: &str, input: &str) -> Run {
    let args = format!("put spool q {flags}");
    let put = |sandbox: &Sandbox| vec![sandbox.feed(args.trim_end(), input)];
    assert_same_when_served(options, |_| {}, put).remove(0)
}

/// The number that follows `phrase`, or zero without it.
fn number_after(text: &str, phrase: &str) -> usize {
    let Some((_, rest)) = text.split_once(phrase) else { return 0 };
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn the_ids_and_the_messages_are_those_of_a_closed_queue() {
    let input = format!("{}\n{}\nno end", numbered(0..5000), "x".repeat(5 << 20));
    for options in [Options::new(), flushed()] {
        assert_eq!(put_both_ways(&options, "--print-ids", &input).text().lines().count(), 5003);
    }
    assert_eq!(put_both_ways(&Options::new(), "", "").text(), "");
}

#[test]
fn the_owner_gets_a_lone_line_while_the_input_stays_open() {
    let sandbox = Sandbox::new();
    let owner = sandbox.serve("q", &Options::new());
    let mut put = sandbox.spawn("put spool q --print-ids");
    for line in ["one", "two"] {
        send(&mut put, &format!("{line}\n"));
        let id: u64 = receive_line(&mut put).trim().parse().unwrap();
        let message = owner.queue.try_get().unwrap().unwrap();
        assert_eq!((message.id(), &message[..]), (id, line.as_bytes()));
        message.ack().unwrap();
    }
    Run::finish(put).text();
    // The end of the tool's input is not the end of the owner's puts.
    owner.queue.put("three").unwrap();
}

#[test]
fn a_bad_line_is_refused_by_its_number_and_the_earlier_ones_are_queued() {
    let hex = format!("{}6g\n62\n", "61\n".repeat(30_000));
    let long = format!("{}{}\nb\n", numbered(0..2000), "x".repeat(101));
    for durability in ["synced", "flushed"] {
        let flags = format!("--durability {durability} --print-ids");
        let run = put_both_ways(&flushed(), &format!("{flags} --format hex"), &hex);
        let ids = run.says(2, &["line 30001: 'g' is not", "including line 30000\n"]);
        assert_eq!(ids.lines().count(), 30_000);
        put_both_ways(&flushed().max_message_bytes(100), &flags, &long).says(
            2,
            &["line 2001: it is longer than --max-message-bytes, 100", "including line 2000\n"],
        );
    }
}

#[test]
fn at_the_cap_it_names_the_refused_line_and_stores_none_after_it() {
    for when_full in [WhenFull::Reject, WhenFull::BlockFor(Duration::from_millis(20))] {
        let sandbox = Sandbox::new();
        let owner = sandbox.serve("q", &capped(when_full));
        // The last line would still fit.
        let run = sandbox.feed("put spool q --print-ids", numbered(0..640) + "z\n");
        let depth = owner.queue.depth() as usize;
        let refusal = format!("line {}: the queue is at its disk cap", depth + 1);
        let ids = run.says(2, &[&refusal, &format!("including line {depth}\n")]);
        assert!(depth > 200 && ids.lines().count() == depth);
        assert!(sandbox.text() == numbered(0..depth));
        put_both_ways(&capped(when_full), "--print-ids", &numbered(0..2000)).says(2, &["disk cap"]);
    }
}

#[test]
fn it_waits_at_the_cap_of_an_owner_that_makes_room() {
    let sandbox = Sandbox::new();
    let owner = sandbox.serve("q", &capped(WhenFull::Block));
    let put = sandbox.command("put spool q").stdin(file_of(numbered(0..3000))).spawn().unwrap();
    for line in numbered(0..3000).lines() {
        let message = owner.queue.get_timeout(Duration::from_secs(120)).unwrap().unwrap();
        assert_eq!(&message[..], line.as_bytes());
        message.ack().unwrap();
    }
    Run::finish(put).text();
}

#[test]
fn a_signal_ends_a_wait_at_the_cap_and_claims_no_more_than_is_known() {
    let sandbox = Sandbox::new();
    let owner = sandbox.serve("q", &capped(WhenFull::Block));
    let put = sandbox.command("put spool q").stdin(file_of(numbered(0..3000))).spawn().unwrap();
    wait_until(|| owner.queue.depth() > 0);
    let run = signal(put, Signal::TERM);
    assert_hint_holds(&sandbox, &run.stderr);
    run.says(2, &["read but not known to be queued", "may or may not"]);
}

/// The queue must hold the lines that the hint is sure of, and none after those that it doubts.
#[track_caller]
fn assert_hint_holds(sandbox: &Sandbox, stderr: &str) -> usize {
    let certain = number_after(stderr, "including line ");
    let possible = number_after(stderr, "the next ones up to line ").max(certain);
    let depth = sandbox.messages().len();
    assert!((certain..=possible).contains(&depth), "{depth} lines are queued:\n{stderr}");
    assert!(sandbox.text() == numbered(0..depth));
    certain
}

#[test]
fn an_owner_that_goes_away_in_mid_put_leaves_a_true_hint() {
    for closes in [false, true] {
        let sandbox = Sandbox::new();
        let Owner { queue, server } = sandbox.serve("q", &Options::new());
        let mut put = sandbox.spawn("put spool q --print-ids");
        let mut input = put.stdin.take().unwrap();
        let run = std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut chunks = (0..).map(|chunk| numbered(chunk * 500..(chunk + 1) * 500));
                chunks.find(|chunk| input.write_all(chunk.as_bytes()).is_err())
            });
            receive_line(&mut put);
            match closes {
                true => queue.close().unwrap(),
                false => drop(server),
            }
            Run::finish(put)
        });
        queue.close().unwrap();
        let certain = assert_hint_holds(&sandbox, &run.stderr);
        assert_eq!(run.says(2, &["including line"]).lines().count() + 1, certain);
    }
}

#[test]
fn a_put_does_not_carry_on_with_the_next_owner() {
    let sandbox = Sandbox::new();
    let owner = sandbox.serve("q", &Options::new());
    let mut put = sandbox.spawn("put spool q --print-ids");
    send(&mut put, "one\n");
    receive_line(&mut put);
    owner.queue.close().unwrap();
    drop(owner);
    let _next = sandbox.serve("q", &Options::new());
    send(&mut put, "two\n");
    let phrases = ["line 2: lost the connection", "the outcome is unknown", "including line 1;"];
    assert_eq!(Run::finish(put).says(2, &phrases), "");
    assert_eq!(sandbox.text(), "one\n");
}

#[test]
fn it_syncs_unless_both_it_and_the_owner_are_flushed() {
    let synced = Options::new().sync_interval(HOUR);
    let cases =
        [(flushed(), "synced", true), (flushed(), "flushed", false), (synced, "flushed", true)];
    for (options, durability, syncs) in cases {
        let sandbox = Sandbox::new();
        let owner = sandbox.serve("q", &options);
        let mut put = sandbox.spawn(&format!("put spool q --print-ids --durability {durability}"));
        send(&mut put, "a\n");
        receive_line(&mut put);
        assert_eq!(owner.queue.stats().unsynced_bytes == 0, syncs, "{durability}");
        Run::finish(put).text();
        assert_eq!(owner.queue.stats().unsynced_bytes == 0, syncs, "{durability}");
        assert_eq!(sandbox.text(), "a\n");
    }
}

#[test]
fn the_lines_are_encrypted_with_the_owners_key() {
    let sandbox = Sandbox::new();
    sandbox.write_keys();
    let owner = sandbox.serve("q", &Options::new().encryption_key(KEY));
    sandbox.feed("put spool q", "a secret\n").text();
    sandbox.feed("put spool q --key-file a.key", "a secret too\n").text();
    for flag in ["--key-file b.key", "--stop-encrypting --old-key-file a.key"] {
        let name = flag.split(' ').next().unwrap();
        sandbox.feed(&format!("put spool q {flag}"), "a\n").says(2, &[name, "would change"]);
    }
    owner.queue.close().unwrap();
    let stored = std::fs::read(sandbox.segment()).unwrap();
    assert!(!stored.windows(8).any(|window| window == b"a secret"));
    assert_eq!(sandbox.run("get spool q --key-file a.key").text(), "a secret\na secret too\n");
}

#[test]
fn flags_that_would_change_the_owners_settings_are_refused_and_those_that_agree_are_not() {
    let sandbox = Sandbox::new();
    sandbox.write_keys();
    let options = capped(WhenFull::Reject).segment_bytes(1 << 20).max_message_bytes(1000);
    let owner = sandbox.serve("q", &options.consumers(["one", "two"]).retain_acked(HOUR));
    let differing = [
        "--max-disk-bytes 1MiB",
        "--max-disk-bytes none",
        "--min-free-bytes 1MiB",
        "--when-full drop-oldest",
        "--segment-bytes 2KiB",
        "--max-message-bytes 999",
        "--consumers one,three",
        "--retain-acked 2h",
        "--key-file a.key",
        "--sync-interval 2s",
        "--sync-every 5",
        "--max-in-flight 5",
        "--max-age 1d",
        "--no-compaction",
        "--compression zstd",
        "--skip-unreadable-after 1s",
        "--file-mode 666",
    ];
    for flag in differing {
        let refusal = format!("{} would change a setting", flag.split(' ').next().unwrap());
        sandbox.feed(&format!("put spool q {flag}"), "a\n").says(2, &[&refusal, "leave the flag"]);
    }
    sandbox.run("clear spool q --max-disk-bytes 1MiB").says(2, &["--max-disk-bytes would change"]);
    assert_eq!(owner.queue.depth(), 0);

    let agreeing = "--max-disk-bytes 64KiB --min-free-bytes none --when-full reject \
                    --segment-bytes 1MiB --max-message-bytes 1000 --consumers two,one \
                    --retain-acked 1h --stop-encrypting --min-message-bytes 1 --wait 1s \
                    --compaction --compression none";
    sandbox.feed(&format!("put spool q {agreeing}"), "a\n").text();
    assert_eq!(sandbox.text(), "a\n");
}

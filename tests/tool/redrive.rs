//! `redrive`, from the queue `q` to the queue `jobs`. Each of the two may be closed or served.

use std::time::Duration;

use diskq::{Options, WhenFull};

use crate::dead_letters::bury;
use crate::owner::*;
use crate::sandbox::*;

const REDRIVE: &str = "redrive spool q jobs";

/// Calls `test` with each of the two queues closed and served, once `prepare` has filled them.
fn in_each_state(options: [Options; 2], prepare: fn() -> Sandbox, test: impl Fn(&Sandbox)) {
    for (serves_source, serves_target) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        println!("the source is served: {serves_source}; the target is served: {serves_target}");
        let sandbox = prepare();
        let _source = sandbox.serve_if(serves_source, "q", &options[0]);
        let _target = sandbox.serve_if(serves_target, "jobs", &options[1]);
        test(&sandbox);
    }
}

fn plain() -> [Options; 2] {
    [Options::new(), Options::new()]
}

fn jobs(sandbox: &Sandbox) -> String {
    sandbox.run("dump spool jobs").text()
}

#[test]
fn records_are_unwrapped_and_other_messages_move_as_they_are() {
    let prepare = || {
        let sandbox = Sandbox::new();
        bury(&sandbox, &[(b"a", Some("timeout")), (b"", None)]);
        sandbox.open("q").put_batch(numbered(0..5000).lines()).unwrap();
        sandbox.open("jobs").put("first").unwrap();
        sandbox
    };
    in_each_state(plain(), prepare, |sandbox| {
        assert_eq!(sandbox.run(REDRIVE).text(), "q: moved 5,002 messages to jobs\n");
        assert!(jobs(sandbox) == format!("first\na\n\n{}", numbered(0..5000)));
        assert_eq!(sandbox.text(), "");
        assert_eq!(sandbox.run(REDRIVE).text(), "q: moved 0 messages to jobs\n");
    });
}

#[test]
fn a_count_or_ids_choose_the_messages_and_the_others_stay_without_a_failure() {
    let prepare = || Sandbox::with(["a", "b", "c", "d", "e", "f"]);
    in_each_state(plain(), prepare, |sandbox| {
        let ids = Vec::from_iter(sandbox.dump_json("").iter().map(|it| it["id"].to_string()));
        let run = |flags: &str| sandbox.run(&format!("{REDRIVE} {flags}"));
        assert_eq!(run("-n 0").text(), "q: moved 0 messages to jobs\n");
        assert_eq!(run("-n 1").text(), "q: moved 1 message to jobs\n");
        let flags = format!("--id {0} --id {1} --id {0}", ids[4], ids[2]);
        assert_eq!(run(&flags).text(), "q: moved 2 messages to jobs\n");
        assert_eq!((&*jobs(sandbox), &*sandbox.text()), ("a\nc\ne\n", "b\nd\nf\n"));

        let missing = format!("no message ready with the id {} or {}\n", ids[0], u64::MAX);
        let flags = format!("--id {} --id {} --id {}", ids[0], ids[5], u64::MAX);
        assert_eq!(run(&flags).says(2, &[&missing]), "q: moved 1 message to jobs\n");
        assert!(sandbox.dump_json("").iter().all(|it| it["failures"] == 0 && it["due"].is_null()));
        assert_eq!(run("-n 9").text(), "q: moved 2 messages to jobs\n");
        assert_eq!((&*jobs(sandbox), &*sandbox.text()), ("a\nc\ne\nf\nb\nd\n", ""));
    });
}

#[test]
fn a_full_target_stops_it_with_each_message_in_one_queue() {
    let options =
        [Options::new(), Options::new().max_disk_bytes(32 << 10).when_full(WhenFull::Reject)];
    in_each_state(
        options,
        || Sandbox::with_numbered(1000),
        |sandbox| {
            let run = sandbox.run(REDRIVE);
            let moved = jobs(sandbox).lines().count();
            let report = format!("q: moved {moved} messages to jobs");
            assert_eq!(run.says(2, &["at its disk cap", &report]), "");
            assert!(moved > 50 && jobs(sandbox) == numbered(0..moved));
            assert!(sandbox.text() == numbered(moved..1000));
        },
    );
}

#[test]
fn a_closed_target_that_would_block_for_ever_fails_instead() {
    let sandbox = Sandbox::with_numbered(1000);
    sandbox.run("put spool jobs --max-disk-bytes 32KiB --when-full block").text();
    sandbox.run(REDRIVE).says(2, &["at its disk cap"]);
    assert!(jobs(&sandbox) + &sandbox.text() == numbered(0..1000));
}

#[test]
fn a_kill_in_the_middle_loses_nothing() {
    const LINES: usize = 6000;
    for serves_source in [false, true] {
        let sandbox = Sandbox::with_numbered(LINES);
        let source = sandbox.serve_if(serves_source, "q", &Options::new());
        // The cap holds the redrive up until the test takes messages, so the kill comes in time.
        let target = sandbox.serve("jobs", &Options::new().max_disk_bytes(128 << 10));
        let take = || {
            let message = target.queue.get_timeout(Duration::from_secs(120)).unwrap().unwrap();
            let number: usize = str::from_utf8(&message).unwrap().parse().unwrap();
            message.ack().unwrap();
            number
        };
        let mut redrive = sandbox.spawn(REDRIVE);
        assert!((0..4200).all(|number| take() == number));
        assert!(redrive.try_wait().unwrap().is_none());
        redrive.kill().unwrap();
        redrive.wait().unwrap();

        if let Some(source) = &source {
            wait_until(|| source.queue.stats().in_flight == 0);
            source.queue.sync().unwrap();
            assert!(sandbox.dump_json("").iter().all(|it| it["failures"] == 0));
        }
        let first_left = LINES - sandbox.messages().len();
        assert!(first_left <= 4200 && sandbox.text() == numbered(first_left..LINES));
        drop(target);
        sandbox.run(&format!("put spool jobs --max-disk-bytes {}", 1 << 30)).says(0, &[]);
        sandbox.run(REDRIVE).says(0, &[]);
        assert!(jobs(&sandbox).ends_with(&numbered(first_left..LINES)));
        assert_eq!(sandbox.text(), "");
    }
}

fn encrypted() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_keys();
    sandbox.feed("put spool q --key-file a.key", "a secret\n").text();
    sandbox
}

#[test]
fn encrypted_messages_do_not_move_to_a_plain_queue() {
    in_each_state([Options::new().encryption_key(KEY), Options::new()], encrypted, |sandbox| {
        let run = sandbox.run(&format!("{REDRIVE} --key-file a.key"));
        assert_eq!(run.says(2, &["its messages are encrypted, and that queue is not"]), "");
        assert_eq!(jobs(sandbox), "");
        assert_eq!(sandbox.run("dump spool q --key-file a.key").text(), "a secret\n");
    });
}

#[test]
fn encrypted_messages_move_to_a_queue_with_another_key() {
    let options = [KEY, [0xbb; 32]].map(|key| Options::new().encryption_key(key));
    in_each_state(options, encrypted, |sandbox| {
        sandbox.run(&format!("{REDRIVE} --key-file a.key --old-key-file b.key")).text();
        assert_eq!(sandbox.run("dump spool jobs --key-file b.key").text(), "a secret\n");
    });
}

#[test]
fn only_the_messages_of_the_chosen_consumer_move() {
    let prepare = || {
        let sandbox = Sandbox::new();
        sandbox.feed("put spool q --consumers one,two", "a\n").text();
        sandbox
    };
    in_each_state(plain(), prepare, |sandbox| {
        sandbox.run(REDRIVE).says(2, &["name a consumer"]);
        sandbox.run(&format!("{REDRIVE} --consumer two")).text();
        let left = |consumer| sandbox.run(&format!("dump spool q --consumer {consumer}")).text();
        assert_eq!([left("one"), left("two"), jobs(sandbox)], ["a\n", "", "a\n"]);
    });
}

#[test]
fn a_mistake_changes_nothing() {
    let sandbox = Sandbox::with(["a"]);
    sandbox.assert_refused(REDRIVE, &["no queue \"jobs\""]);
    sandbox.assert_refused("redrive spool typo q", &["no queue \"typo\""]);
    sandbox.assert_refused("redrive spool q q", &["to itself"]);
    sandbox.assert_refused(&format!("{REDRIVE} -n 1 --id 0"), &["cannot be used with"]);
}

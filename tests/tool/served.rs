//! The commands that operate a queue, while its owner has it open.

use std::time::Duration;

use diskq::{Options, Queue, control};

use crate::owner::*;
use crate::sandbox::*;

const HOUR: Duration = Duration::from_secs(3600);

const THROUGH_THE_SOCKET: [&str; 7] = [
    "put spool q",
    "seek spool q end --consumer one",
    "remove spool q --consumer two --id ID",
    "retry-now spool q --consumer one",
    "redrive spool q other --consumer one",
    "remove-consumer spool q two",
    "clear spool q",
];

fn two_consumers() -> Options {
    Options::new().consumers(["one", "two"]).retain_acked(HOUR)
}

/// Puts `a` to `d`, of which the consumer `one` acks two.
fn fill(queue: &Queue) {
    queue.put_batch(["a", "b", "c", "d"]).unwrap();
    for _ in 0..2 {
        queue.consumer("one").unwrap().get().unwrap().ack().unwrap();
    }
    queue.sync().unwrap();
}

/// Runs each command, in which `ID` is the id of the last message. Checks its exit status, and a phrase
/// of its output or its error.
#[track_caller]
fn check(prepare: fn(&Queue), steps: &[(&str, i32, &str)]) {
    let runs = assert_same_when_served(&two_consumers(), prepare, |sandbox| {
        let id = sandbox.dump_json("").last().unwrap()["id"].to_string();
        steps.iter().map(|(args, ..)| sandbox.run(&args.replace("ID", &id))).collect()
    });
    for (run, (args, status, phrase)) in runs.into_iter().zip(steps) {
        assert_eq!(run.status, Some(*status), "{args}: {}", run.stderr);
        assert_has(&(String::from_utf8(run.stdout).unwrap() + &run.stderr), &[phrase]);
    }
}

#[test]
fn seek_is_the_same_on_a_served_queue() {
    check(
        fill,
        &[
            ("seek spool q oldest --consumer one", 0, "now has 4 messages; rewound 2 messages"),
            ("seek spool q ID --consumer one", 0, "now has 4 messages; rewound 0 messages"),
            ("seek spool q ID --consumer one --discard", 0, "skipped 3 messages"),
            ("dump spool q --consumer one", 0, "d\n"),
            ("seek spool q end --consumer one", 0, "now has 0 messages"),
            ("seek spool q 2020-01-01T00:00:00Z --consumer one", 0, "rewound 4 messages"),
            ("seek spool q oldest", 2, "name a consumer"),
            ("seek spool q oldest --consumer typo", 2, "no consumer \"typo\""),
        ],
    );
}

#[test]
fn remove_is_the_same_on_a_served_queue() {
    check(
        fill,
        &[
            ("remove spool q --consumer two --id ID", 0, "q: removed message"),
            ("dump spool q --consumer two", 0, "a\nb\nc\n"),
            ("remove spool q --consumer two --id ID", 2, "no unacked message"),
            ("remove spool q --consumer one --id ID --id 999999999999", 2, "the id 999999999999"),
            ("dump spool q --consumer one", 0, "c\n"),
        ],
    );
}

#[test]
fn remove_consumer_and_clear_are_the_same_on_a_served_queue() {
    check(
        fill,
        &[
            ("remove-consumer spool q typo", 2, "no consumer \"typo\""),
            ("remove-consumer spool q two", 0, "removed consumer two, which had 4 unacked"),
            ("remove-consumer spool q one", 2, "it is the last one"),
            ("clear spool q", 0, "q: removed 2 messages"),
            ("clear spool q", 0, "q: removed 0 messages"),
        ],
    );
}

#[test]
fn retry_now_is_the_same_on_a_served_queue() {
    check(
        |queue| {
            fill(queue);
            queue.consumer("two").unwrap().get().unwrap().retry_after(HOUR);
            queue.sync().unwrap();
        },
        &[
            ("retry-now spool q --consumer one", 0, "the wait of 0 messages for consumer one"),
            ("retry-now spool q --consumer two", 0, "the wait of 1 message for consumer two"),
            ("retry-now spool q --consumer two", 0, "the wait of 0 messages"),
            ("retry-now spool q", 2, "name a consumer"),
        ],
    );
}

#[test]
fn retry_now_ends_the_pause_of_a_back_off() {
    for is_served in [false, true] {
        let sandbox = Sandbox::with(["a"]);
        let owner = sandbox.serve("q", &Options::new());
        owner.queue.get().unwrap().back_off(HOUR);
        let owner = is_served.then_some(owner);
        sandbox.run("retry-now spool q").text();
        let queue = owner.map_or_else(|| sandbox.open("q"), |owner| owner.queue);
        assert!(!queue.stats().paused);
        assert_eq!(&queue.try_get().unwrap().unwrap()[..], b"a");
    }
}

#[test]
fn a_locked_queue_that_is_not_served_says_how_to_turn_that_on() {
    let sandbox = Sandbox::new();
    drop(sandbox.open("other"));
    let Owner { queue, server } = sandbox.serve("q", &two_consumers());
    fill(&queue);
    drop(server);
    let phrases = ["another owner", "diskq::control::serve", "feature \"control\"", "--wait TIME"];
    for args in THROUGH_THE_SOCKET {
        assert_eq!(sandbox.feed(&args.replace("ID", "0"), "e\n").says(2, &phrases), "", "{args}");
    }
    assert_eq!((queue.depth(), queue.consumers().len()), (4, 2));
}

#[test]
fn get_and_pipe_are_refused_on_a_served_queue_and_do_not_advise_serving() {
    let sandbox = Sandbox::with(["a"]);
    let _owner = sandbox.serve("q", &Options::new());
    for args in ["get spool q", "pipe spool q"] {
        let run = sandbox.run(args);
        assert!(!run.stderr.contains("control::serve"), "{}", run.stderr);
        assert_eq!(run.says(2, &["another owner"]), "");
    }
}

#[test]
fn a_command_that_waits_for_the_lock_goes_through_once_the_owner_serves() {
    let sandbox = Sandbox::new();
    drop(sandbox.open("other"));
    let queue = two_consumers().open(sandbox.path("spool"), "q").unwrap();
    let id = queue.put("a").unwrap().to_string();
    for args in THROUGH_THE_SOCKET.map(|args| args.replace("ID", &id)) {
        let mut waiting = sandbox.spawn(&format!("{args} --wait 10m"));
        sandbox.run(&format!("{args} --wait 300ms")).says(2, &["gave up", "control::serve"]);
        assert!(waiting.try_wait().unwrap().is_none(), "{args}");
        let _server = control::serve(&queue).unwrap();
        Run::finish(waiting).text();
    }
    assert_eq!((queue.depth(), queue.consumers().len()), (0, 1));
}

#[test]
fn an_encrypted_owner_is_operated_without_its_key() {
    let sandbox = Sandbox::new();
    let owner = sandbox.serve("q", &Options::new().encryption_key(KEY));
    let ids = owner.queue.put_batch(["a", "b", "c"]).unwrap();
    sandbox.run(&format!("remove spool q --id {}", ids.start + 1)).text();
    assert_eq!(sandbox.run("clear spool q").text(), "q: removed 2 messages\n");
}

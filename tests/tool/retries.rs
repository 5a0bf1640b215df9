//! Messages that wait for a retry, and `remove`.

use std::time::{Duration, UNIX_EPOCH};

use diskq::{BatchLimits, Durability, Options, WhenFull};
use serde_json::json;

use crate::sandbox::*;

const DUE: &str = "2100-01-01T00:00:00.000Z";
const DUE_SINCE_EPOCH: Duration = Duration::from_secs(4_102_444_800);

/// `waiting` is scheduled after two failures, `poison` was in flight, and `fine` is unread.
fn with_retries() -> Sandbox {
    let sandbox = Sandbox::with(["waiting", "poison", "fine"]);
    let queue = sandbox.open("q");
    queue.get().unwrap().nack();
    queue.get().unwrap().retry_at(UNIX_EPOCH + DUE_SINCE_EPOCH);
    let _in_flight = queue.get().unwrap();
    queue.close().unwrap();
    sandbox
}

#[test]
fn stat_and_dump_show_attempts_failures_and_due_times() {
    let sandbox = with_retries();
    let dump = sandbox.dump_json("");
    let history = dump.iter().map(|it| json!([it["attempts"], it["failures"], it["due"]]));
    assert_eq!(json!(Vec::from_iter(history)), json!([[2, 2, DUE], [1, 0, null], [0, 0, null]]));

    let stat = sandbox.stat();
    let consumer = &stat["consumers"][0];
    assert_eq!(json!([stat["scheduled"], stat["next_due"]]), json!([1, DUE]));
    let figures = json!([consumer["scheduled"], consumer["next_due"], consumer["failing"]]);
    assert_eq!(figures, json!([1, DUE, 1]));
    let details = format!("2 pending, 1 with failures, 1 scheduled, next due {DUE}");
    assert_has(&sandbox.run("stat spool q").text(), &[&details]);
    assert_has(&sandbox.run("stat spool").text(), &["NOTES", "1 scheduled"]);
}

#[test]
fn get_and_pipe_end_without_waiting_for_scheduled_messages() {
    for command in ["get", "pipe"] {
        let sandbox = with_retries();
        let run = sandbox.run(&format!("{command} spool q"));
        assert_eq!(run.says(0, &["1 message, scheduled for a later retry"]), "poison\nfine\n");
        assert_eq!(sandbox.dump_json("")[0]["due"], DUE);
    }
}

#[test]
fn get_and_pipe_do_not_wait_for_a_retry_that_is_due_within_a_minute() {
    for (command, printed) in [("get", "ready\n"), ("pipe", "ready\nnew\n")] {
        let sandbox = Sandbox::with(["soon", "ready"]);
        sandbox.open("q").get().unwrap().retry_after(Duration::from_secs(55));
        let run = sandbox.feed(&format!("{command} spool q"), "new\n");
        assert_eq!(run.says(0, &["1 message, scheduled for a later retry"]), printed);
        assert_eq!(sandbox.text(), "soon\n");
    }
}

#[test]
fn pipe_delivers_a_retry_that_comes_due_while_its_input_is_open() {
    let sandbox = Sandbox::with(["soon"]);
    sandbox.open("q").get().unwrap().retry_after(Duration::from_millis(500));
    let mut pipe = sandbox.spawn("pipe spool q");
    assert_eq!(receive_line(&mut pipe), "soon\n");
    send(&mut pipe, "new\n");
    assert_eq!(Run::finish(pipe).text(), "new\n");
}

#[test]
fn get_ends_if_retries_have_taken_all_the_room_for_records() {
    let sandbox = Sandbox::new();
    let options = Options::new().durability(Durability::Flushed).max_disk_bytes(32 << 10);
    let queue = options.when_full(WhenFull::Reject).open(sandbox.path("spool"), "q").unwrap();
    while queue.put_batch([""; 100]).is_ok() {}
    while let Some(message) = queue.try_get().unwrap() {
        message.retry_at(UNIX_EPOCH + DUE_SINCE_EPOCH);
    }
    let stats = queue.stats();
    assert!(stats.stalled);
    queue.close().unwrap();
    let mut get = sandbox.spawn("get spool q");
    await_exit(&mut get);
    let left = (stats.depth - stats.scheduled) as usize;
    let printed = Run::finish(get).says(0, &["no room to record"]).lines().count();
    let rest = sandbox.run("get spool q --max-disk-bytes none").says(0, &["a later retry"]);
    assert_eq!(printed + rest.lines().count(), left);
}

#[test]
fn stat_shows_dead_letters_that_cannot_move_and_get_prints_them() {
    let sandbox = Sandbox::with(["too long", "fine"]);
    let (queue, options) = (sandbox.open("q"), Options::new().max_message_bytes(1));
    let dead = options.open(sandbox.path("elsewhere"), "dead").unwrap();
    queue.consumer("default").unwrap().dead_letters(&dead, 1).unwrap();
    queue.get().unwrap().nack();
    queue.close().unwrap();

    let stat = sandbox.stat();
    assert_eq!(json!([stat["dead"], stat["consumers"][0]["dead"]]), json!([1, 1]));
    assert_has(&sandbox.run("stat spool q").text(), &["1 dead letter not moved yet", ", 1 dead"]);
    assert_has(&sandbox.run("stat spool").text(), &["1 scheduled, 1 dead"]);
    assert_eq!(sandbox.run("get spool q").text(), "too long\nfine\n");
}

#[test]
fn get_delivers_a_scheduled_message_that_is_due() {
    let sandbox = Sandbox::with(["a"]);
    let queue = sandbox.open("q");
    queue.get().unwrap().retry_at(UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    queue.close().unwrap();
    assert_eq!(sandbox.run("get spool q").text(), "a\n");
}

#[test]
fn get_passes_more_scheduled_messages_than_the_default_limits_allow() {
    let (sandbox, count) = (Sandbox::new(), 150_000);
    let options = Options::new().max_scheduled(count).max_in_flight(count);
    let queue = options.open(sandbox.path("spool"), "q").unwrap();
    queue.put_batch(vec![""; count]).unwrap();
    let batch = queue.get_batch(BatchLimits::new(count)).unwrap();
    assert_eq!(batch.len(), count);
    batch.retry_at(UNIX_EPOCH + DUE_SINCE_EPOCH);
    queue.put("ready").unwrap();
    queue.close().unwrap();
    let mut get = sandbox.spawn("get spool q");
    assert_eq!(receive_line(&mut get), "ready\n");
    await_exit(&mut get);
    assert_eq!(Run::finish(get).says(0, &["150,000 messages"]), "");
}

#[test]
fn a_poison_message_behind_a_waiting_one_is_saved_removed_and_put_back() {
    let sandbox = with_retries();
    let id = &sandbox.dump_json("")[1]["id"];
    let saved = sandbox.run(&format!("dump spool q --id {id} --format hex")).text();
    let remove = format!("remove spool q --id {id}");
    assert_eq!(sandbox.run(&remove).text(), format!("q: removed message {id}\n"));
    assert_eq!(sandbox.text(), "waiting\nfine\n");

    let unknown = format!("no unacked message with the id {id}");
    sandbox.run(&remove).says(2, &[&unknown]);
    sandbox.assert_refused(&format!("dump spool q --id {id}"), &[&unknown]);
    sandbox.feed("put spool q --format hex", saved).text();
    assert_eq!(sandbox.text(), "waiting\nfine\npoison\n");
}

#[test]
fn remove_takes_unread_messages_from_one_consumer_and_names_the_ids_that_it_lacks() {
    let sandbox = Sandbox::new();
    let ids = sandbox.feed("put spool q --consumers one,two --print-ids", "a\nb\nc\nd\n").text();
    let ids: Vec<_> = ids.lines().collect();
    let flags = format!("--id {} --id {} --id {}", ids[3], u64::MAX, ids[1]);
    let run = sandbox.run(&format!("remove spool q --consumer one {flags}"));
    assert_eq!(run.says(2, &[&format!("the id {}\n", u64::MAX)]).lines().count(), 2);
    assert_eq!(sandbox.run("get spool q --consumer one").text(), "a\nc\n");
    assert_eq!(sandbox.run("get spool q --consumer two").text(), "a\nb\nc\nd\n");
}

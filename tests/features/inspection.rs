//! `inspect` and the Go export, for queues with several consumers.

use std::fs;
use std::path::Path;

use diskq::go;

use crate::common::*;

/// Of thirty retained messages, `a` has not acked 2 and 25 to 29. `b` has not acked 2, 7, and 20
/// to 29 apart from 22, which it has removed.
fn uneven() -> (Spool, Vec<u64>, SystemTime) {
    let (spool, queue) = fresh(small_segments().consumers(["a", "b"]).retain_acked(HOUR));
    let (ids, due) = (put(&queue, 0..30), in_an_hour());
    let [a, b] = consumers(&queue, ["a", "b"]);
    let mut held = a.hold(25);
    held.remove(2).retry_at(due);
    ack_all(held);
    let mut held = b.hold(20);
    let (in_flight, failing) = (held.remove(7), held.remove(2));
    ack_all(held);
    failing.nack();
    b.ready().nack();
    assert!(b.remove(ids[22]).unwrap());
    queue.close().unwrap();
    drop(in_flight);
    (spool, ids, due)
}

/// What all consumers together, and then each of them, have not acked.
fn views() -> [(inspect::Options, Vec<u64>); 3] {
    let of_b = vec![2, 7, 20, 21, 23, 24, 25, 26, 27, 28, 29];
    let options = inspect::Options::new;
    [
        (options(), of_b.clone()),
        (options().consumer("a"), vec![2, 25, 26, 27, 28, 29]),
        (options().consumer("b"), of_b),
    ]
}

/// Imports a Go queue into a new queue, and returns what that holds.
pub fn numbers_in_go_queue(go_dir: &Path) -> Vec<u64> {
    let (_spool, queue) = fresh(untimed());
    go::Source::open(go_dir, "q").unwrap().import(&queue, |_, _| ()).unwrap();
    drain(&queue)
}

#[test]
fn a_snapshot_covers_what_any_consumer_has_not_acked_or_else_one_consumer() {
    let (spool, ..) = uneven();
    for (options, expected) in views() {
        let snapshot =
            assert_changes_nothing(&spool, || options.snapshot(spool.path(), "q").unwrap());
        let found = Vec::from_iter(records(&snapshot).iter().map(|record| number(&record.2)));
        assert_eq!((snapshot.depth, found), (expected.len() as u64, expected));
        assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
    }
}

#[test]
fn a_message_that_only_one_consumer_has_removed_is_still_covered() {
    let (spool, queue) = fresh(untimed().consumers(["a", "b"]));
    let (ids, [a, b]) = (put(&queue, 0..5), consumers(&queue, ["a", "b"]));
    for (consumer, nth) in [(&a, 1), (&a, 2), (&b, 2), (&b, 3)] {
        assert!(consumer.remove(ids[nth]).unwrap());
    }
    let found = Vec::from_iter(records(&snapshot(&spool)).iter().map(|record| number(&record.2)));
    assert_eq!((snapshot(&spool).depth, found), (4, vec![0, 1, 3, 4]));
}

#[test]
fn a_snapshot_describes_each_consumer() {
    let (spool, _, due) = uneven();
    let snapshot = snapshot(&spool);
    let described = snapshot.consumers.iter();
    let described = described
        .map(|it| (&*it.name, it.depth, it.pending, it.scheduled, it.next_due, it.failing));
    assert_eq!(Vec::from_iter(described), [("a", 6, 1, 1, Some(due), 1), ("b", 11, 2, 0, None, 1)]);
    assert_eq!((snapshot.format, snapshot.retain_acked, snapshot.encrypted), (3, HOUR, false));
    assert_eq!(snapshot.consumers[0].oldest, Some(records(&snapshot)[0].1));
}

#[test]
fn the_history_of_a_message_has_its_attempts_failures_and_due_time() {
    let (spool, ids, due) = uneven();
    let [any, a, b] = views().map(|(options, _)| {
        let snapshot = options.snapshot(spool.path(), "q").unwrap();
        [2, 7, 29]
            .map(|nth| snapshot.history(ids[nth]))
            .map(|it| (it.attempts, it.failures, it.due))
    });
    assert_eq!(a, [(1, 1, Some(due)), (0, 0, None), (0, 0, None)]);
    assert_eq!(b, [(2, 2, None), (1, 0, None), (0, 0, None)]);
    assert_eq!(any, b);
}

#[test]
fn the_go_export_covers_the_same_messages_as_a_snapshot() {
    let (spool, ..) = uneven();
    for (options, expected) in views() {
        let go_dir = tempfile::tempdir().unwrap();
        let export = || go::export_with(&options, spool.path(), "q", &go_dir, |_, _| ()).unwrap();
        let exported = assert_changes_nothing(&spool, export);
        assert_eq!((exported.messages, exported.damaged), (expected.len() as u64, 0));
        assert_eq!(numbers_in_go_queue(go_dir.path()), expected);
    }
}

#[test]
fn an_unknown_consumer_is_refused_and_nothing_is_exported() {
    let ((spool, ..), go_dir) = (uneven(), tempfile::tempdir().unwrap());
    let options = inspect::Options::new().consumer("default");
    let errors = [
        assert_fails!(options.snapshot(spool.path(), "q"), InvalidOptions),
        assert_fails!(
            go::export_with(&options, spool.path(), "q", &go_dir, |_, _| ()),
            InvalidOptions
        ),
    ];
    errors.iter().for_each(|error| assert_mentions(error, &[&"default", &r#"["a", "b"]"#]));
    assert_eq!(fs::read_dir(&go_dir).unwrap().count(), 0);
}

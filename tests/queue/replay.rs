//! `put_from`: a producer that repeats itself queues nothing twice.

use std::ops::Range;

use crate::support::*;

/// Puts each message with its number as the mark, and returns the numbers that were new.
fn produce(queue: &Queue, source: &str, numbers: Range<u64>) -> Vec<u64> {
    numbers
        .filter(|&mark| queue.put_from(source, mark, [message(mark)]).unwrap().is_some())
        .collect()
}

#[test]
fn only_a_mark_above_the_last_is_queued() {
    let (_spool, queue) = fresh(untimed());
    assert_eq!(queue.source_mark("source"), None);
    let steps = [(0, true), (0, false), (9, true), (8, false), (u64::MAX, true), (u64::MAX, false)];
    for (nth, (mark, is_new)) in (0..).zip(steps) {
        let ids = queue.put_from("source", mark, [message(nth), message(nth)]).unwrap();
        assert_eq!(ids.map(Range::count), is_new.then_some(2), "mark {mark}");
    }
    assert_eq!(queue.source_mark("source"), Some(u64::MAX));
    assert_drains(&queue, [0, 0, 2, 2, 4, 4]);
}

#[test]
fn two_sources_replay_after_a_restart_and_again_after_their_segments_are_gone() {
    for ending in Ending::ALL {
        let (spool, queue) = fresh(ten_per_segment());
        produce(&queue, "ahead", 1000..1030);
        produce(&queue, "behind", 0..5);

        let spool = ending.leave(&spool, &queue);
        let queue = spool.open();
        assert_eq!(["ahead", "behind"].map(|name| queue.source_mark(name)), [Some(1029), Some(4)]);
        assert_eq!(produce(&queue, "behind", 0..7), [5, 6]);
        assert_eq!(produce(&queue, "ahead", 900..1032), [1030, 1031]);
        let old_segments = spool.segments();
        put(&queue, 2000..2020);
        assert_drains(&queue, (1000..1030).chain(0..7).chain(1030..1032).chain(2000..2020));
        queue.sync().unwrap();
        assert!(old_segments.iter().all(|path| !path.exists()));

        let spool = ending.leave(&spool, &queue);
        let queue = spool.open();
        produce(&queue, "ahead", 900..1033);
        produce(&queue, "behind", 0..8);
        assert_drains(&queue, [1032, 7]);
    }
}

#[test]
fn producers_that_race_with_the_same_marks_queue_each_message_once() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let (_spool, queue) = fresh(ten_per_segment().durability(durability));
        let racers = spawn_many(&queue, 4, |queue, _| produce(&queue, "source", 0..100));
        assert_eq!(gather(racers), Vec::from_iter(0..100));
        assert_drains(&queue, 0..100);
    }
}

#[test]
fn an_empty_batch_moves_the_mark_and_clear_keeps_it() {
    for ending in Ending::ALL {
        let (spool, queue) = fresh(untimed());
        produce(&queue, "cleared", 0..3);
        queue.clear().unwrap();
        assert!(queue.put_from("empty", 5, [""; 0]).unwrap().unwrap().is_empty());

        let spool = ending.leave(&spool, &queue);
        let queue = spool.open();
        assert_eq!((queue.depth(), queue.stats().oldest), (0, None));
        produce(&queue, "cleared", 0..4);
        produce(&queue, "empty", 0..7);
        assert_drains(&queue, [3, 6]);
    }
}

#[test]
fn forget_source_is_durable_and_keeps_the_messages_and_other_marks() {
    let (spool, queue) = fresh(untimed());
    produce(&queue, "forgotten", 5..7);
    produce(&queue, "kept", 7..9);
    queue.forget_source("forgotten").unwrap();
    queue.forget_source("unknown").unwrap();

    let left = spool.killed();
    for queue in [queue, left.open()] {
        assert_eq!(["forgotten", "kept"].map(|name| queue.source_mark(name)), [None, Some(8)]);
        produce(&queue, "forgotten", 0..1);
        assert_drains(&queue, [5, 6, 7, 8, 0]);
    }
}

#[test]
fn a_mark_does_not_pass_a_hole_in_the_unsynced_tail() {
    let (spool, queue) = fresh(untimed());
    produce(&queue, "source", 0..6);
    let spool = spool.killed();
    edit(&spool.segment(0), |bytes| {
        let third = bytes.windows(8).position(|window| window == b"00000003").unwrap();
        bytes[third] = 0;
    });
    let queue = spool.open();
    assert_eq!(queue.source_mark("source"), Some(2));
    produce(&queue, "source", 0..6);
    assert_drains(&queue, [0, 1, 2, 4, 5, 3, 4, 5]);
}

#[test]
fn a_rebuild_forgets_the_marks() {
    let (spool, queue) = fresh(untimed());
    produce(&queue, "source", 0..2);
    drop(queue);
    std::fs::remove_file(spool.metadata()).unwrap();
    let queue = spool.open();
    assert_eq!(queue.source_mark("source"), None);
    assert_drains(&queue, 0..2);
}

#[test]
fn a_refused_put_does_not_move_the_mark_and_a_replay_needs_no_room() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(256 * KIB).when_full(WhenFull::Reject));
    let put = |mark| queue.put_from("source", mark, [sized(mark, 150 * KIB)]);
    put(1).unwrap();
    assert_fails!(put(2), Full);
    assert_eq!((put(1).unwrap(), queue.source_mark("source")), (None, Some(1)));
    assert_drains(&queue, [1]);
    assert!(put(2).unwrap().is_some());
}

#[test]
fn a_queue_keeps_1024_sources_with_names_of_1_to_255_bytes() {
    let (spool, queue) = fresh(untimed());
    for name in [String::new(), "n".repeat(256)] {
        assert_mentions(&assert_fails!(queue.put_from(&name, 1, ["x"]), InvalidOptions), &[&255]);
    }
    let name = |nth: u64| format!("{nth:0255}");
    for nth in 0..1024 {
        produce(&queue, &name(nth), nth..nth + 1);
    }
    assert_mentions(&assert_fails!(queue.put_from("n", 1, ["x"]), InvalidOptions), &[&1024]);

    for ending in Ending::ALL.into_iter().rev() {
        let left = ending.leave(&spool, &queue);
        let queue = left.open();
        assert!((0..1024).all(|nth| queue.source_mark(&name(nth)) == Some(nth)), "{ending:?}");
        produce(&queue, &name(0), 1024..1025);
        queue.forget_source(&name(1)).unwrap();
        produce(&queue, "n", 1025..1026);
        assert_drains(&queue, 0..1026);
    }
}

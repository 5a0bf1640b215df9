//! What an operator graphs.

use std::fs;
use std::thread::sleep;
use std::time::SystemTime;

use diskq::Stats;

use crate::support::*;

/// Puts the messages `0..count`, each at a time of its own, and returns the times.
fn put_slowly(spool: &Spool, queue: &Queue, count: u64) -> Vec<SystemTime> {
    for nth in 0..count {
        put(queue, [nth]);
        sleep(Duration::from_millis(2));
    }
    take(&spool.killed().open(), count as usize).iter().map(Delivery::enqueued_at).collect()
}

#[test]
fn the_counters_follow_every_call_and_start_again_at_open() {
    let (spool, queue) = filled(untimed(), 4);
    queue.put_batch((4..10).map(message)).unwrap();
    next(&queue).nack();
    ack_all(take(&queue, 3));
    next(&queue).retry_after(HOUR);
    let _held = take(&queue, 2);
    let Stats { depth, in_flight, retrying, puts, acks, redeliveries, .. } = queue.stats();
    assert_eq!((depth, in_flight, retrying, puts, acks, redeliveries), (7, 2, 1, 10, 3, 1));
    assert_eq!(queue.stats().pending, 3);

    queue.close().unwrap();
    let Stats { depth, acks, unsynced_bytes, sync_failed, checkpoint_errors, .. } = queue.stats();
    assert_eq!((depth, acks, unsynced_bytes, sync_failed, checkpoint_errors), (7, 3, 0, false, 0));

    let queue = spool.open();
    let Stats { depth, in_flight, retrying, puts, acks, redeliveries, .. } = queue.stats();
    assert_eq!((depth, in_flight, retrying, puts, acks, redeliveries), (7, 0, 1, 0, 0, 0));
    queue.clear().unwrap();
    assert_eq!((queue.stats().cleared, queue.stats().oldest), (7, None));
}

#[test]
fn disk_bytes_is_what_the_files_add_up_to() {
    #[track_caller]
    fn assert_agrees(spool: &Spool, queue: &Queue) {
        wait_until("disk_bytes is right", || queue.stats().disk_bytes == spool.bytes());
    }
    for durability in [Durability::Flushed, Durability::Synced] {
        let (spool, queue) = fresh(ten_per_segment().durability(durability));
        assert_agrees(&spool, &queue);
        put(&queue, 0..35);
        assert_agrees(&spool, &queue);
        edit(&spool.segment(0), |bytes| bytes[frame_at(3)] ^= 1);
        ack_all(take(&queue, 15));
        queue.sync().unwrap();
        assert_agrees(&spool, &queue);

        let left = spool.killed();
        edit(&left.segment(3), |bytes| bytes.extend(b"torn"));
        assert_agrees(&left, &left.open());
        queue.clear().unwrap();
        assert_agrees(&spool, &queue);
        put(&queue, 0..3);
        queue.close().unwrap();
        assert_agrees(&spool, &queue);
    }
}

#[test]
fn oldest_never_moves_until_that_message_is_acked() {
    let (spool, queue) = fresh(untimed());
    assert_eq!(queue.stats().oldest, None);
    let times = put_slowly(&spool, &queue, 3);
    let assert_unmoved = |queue: &Queue| assert_eq!(queue.stats().oldest, Some(times[0]));
    assert_unmoved(&queue);
    next(&queue).nack();
    assert_unmoved(&queue);
    next(&queue).retry_after(HOUR);
    ack(next(&queue));
    for _ in 0..2 {
        queue.sync().unwrap();
        assert_unmoved(&queue);
    }
    assert_unmoved(&spool.killed().open());
    let queue = spool.reopen(queue);
    assert_unmoved(&queue);

    queue.consumer("default").unwrap().retry_now().unwrap();
    let [first, _third] = take(&queue, 2).try_into().unwrap();
    assert_unmoved(&queue);
    ack(first);
    assert_eq!(queue.stats().oldest, Some(times[2]));
}

#[test]
fn oldest_is_never_later_than_the_truth_and_exact_once_the_message_is_seen() {
    let (spool, mut queue) = fresh(ten_per_segment());
    for (nth, time) in put_slowly(&spool, &queue, 25).into_iter().enumerate() {
        if nth % 4 == 3 {
            queue = spool.reopen(queue);
        }
        assert!(queue.stats().oldest.is_some_and(|oldest| oldest <= time), "message {nth}");
        queue.peek().unwrap();
        assert_eq!(queue.stats().oldest, Some(time), "message {nth}");
        ack(next(&queue));
    }
    assert_eq!(queue.stats().oldest, None);
}

#[test]
fn the_lag_of_a_queue_that_was_empty_starts_at_its_next_put() {
    for ending in Ending::ALL {
        let (spool, queue) = filled(untimed(), 3);
        drain(&queue);
        queue.sync().unwrap();
        sleep(MOMENT);
        let before = SystemTime::now() - Duration::from_millis(1);
        put(&queue, [3]);
        assert!(queue.stats().oldest >= Some(before));

        let left = ending.leave(&spool, &queue);
        assert!(left.open().stats().oldest >= Some(before), "{ending:?}");
    }
}

#[test]
fn a_failure_of_the_background_worker_is_counted_and_logged_once() {
    let (spool, queue) = filled(ten_per_segment().sync_interval(Duration::from_millis(5)), 15);
    let held = take(&queue, 10);
    // No file operation removes a directory.
    fs::remove_file(spool.segment(0)).unwrap();
    fs::create_dir(spool.segment(0)).unwrap();
    ack_all(held);
    wait_until("checkpoints fail", || queue.stats().checkpoint_errors >= 3);
    assert_mentions(&spool.only_warning(), &[&spool.segment(0).display()]);
    assert!(!queue.stats().sync_failed);
    assert_drains(&queue, 10..15);

    fs::remove_dir(spool.segment(0)).unwrap();
    assert_drains(&spool.reopen(queue), []);
}

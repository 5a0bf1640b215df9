//! The rule at startup: a segment that is longer than recorded is salvaged, and not written again.

use std::fs;

use diskq::Recovery;

use crate::support::*;

#[test]
fn a_segment_longer_than_recorded_is_salvaged_and_never_written_again() {
    let (spool, queue) = filled(untimed(), 5);
    queue.sync().unwrap();
    let stale = fs::read(spool.metadata()).unwrap();
    put(&queue, 5..42);
    queue.sync().unwrap();
    let spool = spool.killed();
    fs::write(spool.metadata(), stale).unwrap();
    let old_bytes = fs::read(spool.segment(0)).unwrap();

    let queue = spool.open();
    let Recovery { rotated, salvaged, torn_bytes, metadata_rebuilt, .. } = queue.recovery();
    assert_eq!((rotated, salvaged, torn_bytes, metadata_rebuilt), (true, 37, 0, false));
    assert_eq!(queue.depth(), 42);
    let length = if is_mapped_run() { old_bytes.len() } else { frame_at(42) };
    let facts: [&dyn ToString; 4] = [&"q.diskq.000000.dat", &length, &frame_at(5), &" 37 "];
    assert_mentions(&spool.only_warning(), &facts);

    for nth in 0..41 {
        assert_eq!(ack(next(&queue)), nth);
        queue.put(sized(42 + nth, 8 + 7 * nth)).unwrap();
    }
    // The zeros that a mapped run has preallocated are given back.
    assert_eq!(fs::read(spool.segment(0)).unwrap(), old_bytes[..frame_at(42)]);
    assert_eq!(spool.segments(), [spool.segment(0), spool.segment(1)]);
    assert_drains(&queue, 41..83);
    spool.assert_quiet();
}

#[test]
fn metadata_from_an_earlier_clean_close_does_not_hide_later_messages() {
    for count in [8, 35] {
        let (spool, queue) = filled(ten_per_segment(), 5);
        queue.close().unwrap();
        let stale = fs::read(spool.metadata()).unwrap();
        put(&spool.open(), 5..count);
        fs::write(spool.metadata(), stale).unwrap();

        let queue = spool.open();
        let recovery = queue.recovery();
        assert_eq!((recovery.rotated, recovery.salvaged, queue.depth()), (true, count - 5, count));
        assert_drains(&queue, 0..count);
    }
}

#[test]
fn after_a_clean_close_writes_go_on_in_the_same_segment() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let spool = Spool::new(untimed().durability(durability));
        for life in 0..5 {
            let queue = spool.open();
            assert_eq!(queue.recovery(), Recovery::default());
            assert_eq!(put(&queue, [life]), [life]);
        }
        assert_eq!(spool.segments(), [spool.segment(0)]);
        assert_eq!(len(&spool.segment(0)), frame_at(5) as u64);
        assert_drains(&spool.open(), 0..5);
        spool.assert_quiet();
    }
}

#[test]
fn a_kill_before_the_first_sync_loses_nothing() {
    for durability in [Durability::Flushed, Durability::Synced] {
        for count in [0, 1, 10, 11, 35] {
            let wreck = Wreck::new(ten_per_segment().durability(durability), count, Ending::Killed);
            let found = wreck.assert_keeps((durability, count), |_| {}, 0..count);
            assert_eq!((found.depth_at_open, found.damaged), (count, 0));
            assert_eq!((found.recovery.torn_bytes, found.recovery.metadata_rebuilt), (0, false));
            assert!(found.bad_files.is_empty() && found.errors.is_empty(), "{found:?}");
        }
    }
}

#[test]
fn the_first_put_after_a_clean_close_survives_a_kill() {
    let (spool, queue) = filled(untimed(), 3);
    let queue = spool.reopen(queue);
    put(&queue, [3]);
    let spool = spool.killed();
    let queue = spool.open();
    assert_eq!((queue.recovery().salvaged, queue.depth()), (1, 4));
    assert_drains(&queue, 0..4);
}

#[test]
fn an_id_is_not_used_again_when_the_whole_unsynced_tail_is_lost() {
    let (spool, queue) = filled(untimed(), 3);
    let queue = spool.reopen(queue);
    let lost_ids = put(&queue, 3..6);
    let spool = spool.killed();
    edit(&spool.segment(0), |bytes| bytes.truncate(frame_at(3)));

    let queue = spool.open();
    assert!(queue.recovery().rotated);
    assert!(put(&queue, [6])[0] > lost_ids[2]);
    assert_drains(&queue, [0, 1, 2, 6]);
}

#[test]
fn a_crash_loop_on_a_full_queue_makes_no_files_and_no_bytes() {
    let mut spool = Spool::fast(untimed().max_disk_bytes(256 * KIB).when_full(WhenFull::Reject));
    let mut queue = spool.open();
    let count = (0..).take_while(|&nth| queue.put(sized(nth, 4 * KIB)).is_ok()).count() as u64;
    let (files, bytes) = (spool.files().len(), spool.bytes());
    for life in 0..1000 {
        let left = spool.killed();
        (queue, spool) = (left.open(), left);
        assert_eq!(queue.depth(), count, "life {life}");
        assert_fails!(queue.put(sized(count, 4 * KIB)), Full);
        next(&queue).nack();
        assert!(spool.files().len() <= files && spool.bytes() <= bytes, "life {life}");
    }
    assert_drains(&queue, 0..count);
}

#[test]
fn a_crash_loop_that_puts_and_acks_stays_small() {
    let mut spool = Spool::fast(untimed());
    for life in 0..200 {
        let queue = spool.open();
        assert_eq!(drain(&queue), Vec::from_iter(life.max(1) - 1..life));
        queue.sync().unwrap();
        put(&queue, [life]);
        let left = spool.killed();
        drop(queue);
        spool = left;
        assert!(spool.segments().len() <= 2, "life {life}: {:?}", spool.segments());
    }
    assert_drains(&spool.open(), [199]);
}

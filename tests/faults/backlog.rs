//! A backlog that nobody consumes still makes room.

use std::fs;

use crate::support::*;

fn capped(when_full: WhenFull) -> Options {
    untimed().max_disk_bytes(256 * KIB).when_full(when_full)
}

/// Puts numbered messages until the cap refuses one, and returns their ids.
fn fill(queue: &Queue) -> Vec<u64> {
    let ids = Vec::from_iter((0..).map_while(|nth| queue.put(sized(nth, KIB)).ok()));
    assert_fails!(queue.put(sized(0, KIB)), Full);
    ids
}

/// Deletes two segments, and asserts that `put` then succeeds and only their messages are lost.
fn assert_deleting_makes_room(spool: &Spool, queue: &Queue, ids: &[u64], put: impl FnOnce(u64)) {
    (0..2).for_each(|number| fs::remove_file(spool.segment(number)).unwrap());
    let (lost, count) = (ids.partition_point(|id| id >> 24 < 2) as u64, ids.len() as u64);
    put(count);
    assert_drains(queue, lost..=count);
    assert_eq!(queue.stats().damaged, lost);
}

#[test]
fn segments_that_are_deleted_by_hand_make_room_for_the_next_put() {
    let (spool, queue) = fresh(capped(WhenFull::Reject));
    let ids = fill(&queue);
    assert_deleting_makes_room(&spool, &queue, &ids, |nth| _ = put_sized(&queue, [nth], KIB));
    assert_accounted(&queue);
}

#[test]
fn segments_that_are_deleted_by_hand_release_a_blocked_put() {
    let (spool, queue) = fresh(capped(WhenFull::Reject));
    let ids = fill(&queue);
    queue.close().unwrap();
    let (queue, next) = (spool.open_with(capped(WhenFull::Block)), ids.len() as u64);
    let blocked = park(&queue, move |queue| put_sized(&queue, [next], KIB));
    assert_deleting_makes_room(&spool, &queue, &ids, |_| _ = blocked.join());
}

#[test]
fn segments_that_are_deleted_by_hand_spare_the_rest_from_being_dropped() {
    let (spool, queue) = fresh(capped(WhenFull::Reject));
    let ids = fill(&queue);
    queue.close().unwrap();
    let queue = spool.open_with(capped(WhenFull::DropOldest));
    assert_deleting_makes_room(&spool, &queue, &ids, |nth| _ = put_sized(&queue, [nth], KIB));
    assert_eq!(queue.stats().dropped, 0);
}

/// Looks only at the files, because a call on the queue might do the expiry itself.
#[track_caller]
fn assert_expires_untouched(spool: &Spool, queue: &Queue, count: u64) {
    let is_only_header = |path: &std::path::PathBuf| len(path) <= SEGMENT_HEADER_BYTES as u64;
    // The second is the one that is ready for the next put.
    wait_until("the messages are off the disk", || {
        let segments = spool.segments();
        segments.len() <= 2 && segments.iter().all(is_only_header)
    });
    assert_eq!((queue.stats().expired, queue.depth()), (count, 0));
}

#[test]
fn an_idle_queue_removes_its_expired_messages() {
    // Within one segment and over several, and with a sync timer that never fires.
    for options in [defaults(), untimed(), untimed().segment_bytes(16 * KIB)] {
        let (spool, queue) = filled(options.max_age(4 * MOMENT), 1000);
        assert_expires_untouched(&spool, &queue, 1000);
    }
}

#[test]
fn a_queue_that_is_only_opened_removes_its_messages_when_they_expire() {
    let (spool, queue) = filled(untimed().segment_bytes(16 * KIB), 1000);
    queue.close().unwrap();
    let queue = spool.open_with(untimed().max_age(10 * MOMENT));
    assert_expires_untouched(&spool, &queue, 1000);
}

//! What the upkeep does without a call, and what it leaves alone.

use crate::machine::*;

fn names(disk: &Disk, suffix: &str) -> Vec<String> {
    disk.files().into_keys().filter(|name| name.ends_with(suffix)).collect()
}

#[test]
fn a_checkpoint_with_nothing_new_writes_nothing() {
    let (disk, queue) = started(&plain(), 3);
    queue.sync().unwrap();
    let (_, written) = disk.io_bytes();
    queue.sync().unwrap();
    assert_eq!(disk.io_bytes().1, written);
}

#[test]
fn an_idle_queue_removes_its_retained_segments_in_time() {
    let (disk, queue) = started(&plain().segment_bytes(KIB).retain_acked(MINUTE), 50);
    assert_eq!(drain(&queue), range(0..50));
    let segments = names(&disk, ".dat");
    disk.wait(MINUTE - SECOND);
    assert_eq!(names(&disk, ".dat"), segments);
    disk.wait(2 * SECOND);
    assert_eq!(names(&disk, ".dat"), segments[segments.len() - 1..]);
}

#[test]
fn a_corrupted_copy_leaves_with_the_messages_that_expire() {
    let (disk, queue) = started(&plain().max_age(MINUTE), 3);
    disk.corrupt(&newest_segment(&disk), |bytes| bytes[frame_at(1) + 50] ^= 1);
    assert_eq!(drain(&queue), [0, 2]);
    disk.wait(MINUTE - SECOND);
    assert_eq!(names(&disk, ".bad").len(), 1);
    disk.wait(2 * SECOND);
    assert_eq!(names(&disk, ".bad").len(), 0);
}

#[test]
fn a_corrupted_copy_that_clear_could_not_remove_goes_once_it_can() {
    let (disk, queue) = started(&plain(), 3);
    disk.corrupt(&newest_segment(&disk), |bytes| bytes[frame_at(1) + 50] ^= 1);
    assert_eq!(drain(&queue), [0, 2]);
    disk.set_immutable(&names(&disk, ".bad")[0], true);
    queue.clear().unwrap();
    assert!(warnings().iter().any(|line| line.contains("remove") && line.contains(".bad")));
    disk.heal();
    disk.wait(MINUTE);
    assert_eq!(names(&disk, ".bad").len(), 0);
}

#[test]
fn a_cap_without_room_gets_no_copy_of_corrupted_bytes() {
    let options = plain().max_disk_bytes(64 * KIB).when_full(WhenFull::Reject);
    let (disk, queue) = started(&options, 0);
    fill(&queue, 2 * KIB);
    disk.corrupt(&names(&disk, ".dat")[0], |bytes| bytes[200..].fill(1));
    let _held = next(&queue);
    assert_eq!((queue.stats().damaged, names(&disk, ".bad").len()), (3, 0));
}

#[test]
fn a_seek_during_a_compaction_keeps_the_messages_that_it_has_brought_back() {
    let (disk, queue) = started(&plain().segment_bytes(frame_at(20) as u64), 30);
    next(&queue).retry_after(HOUR);
    assert_eq!(drain(&queue), range(1..30));
    queue.sync().unwrap();
    // The next file to be opened is the one that is compacted.
    let consumer = default(&queue);
    disk.after_opens(0, move || assert_eq!(consumer.seek(Seek::Oldest).unwrap().depth, 30));
    disk.wait(MINUTE);
    assert_drains(&queue, 0..30);
    assert_eq!(queue.stats().damaged, 0);
}

#[test]
fn a_segment_whose_last_frame_is_corrupted_is_not_compacted() {
    // After a restart the first segment has no summary, since the second is gone.
    for (reopens, is_last_needed) in [(false, false), (true, true)] {
        let options = plain().segment_bytes(frame_at(20) as u64);
        let (disk, mut queue) = started(&options, 60);
        let first = names(&disk, ".dat").remove(0);
        for delivery in take(&queue, 60) {
            match number(&delivery) {
                0 => delivery.retry_after(HOUR),
                19 if is_last_needed => delivery.retry_after(HOUR),
                _ => delivery.ack().unwrap(),
            }
        }
        disk.corrupt(&first, |bytes| bytes[frame_at(19) + 50] ^= 1);
        let bytes = disk.files().remove(&first);
        if reopens {
            queue = reopened(&disk, queue, &options);
        }
        disk.wait(MINUTE);
        assert!(warnings().iter().any(|line| line.contains("not compacting")));
        assert_eq!((disk.files().remove(&first), queue.stats().compactions), (bytes, 0));
    }
}

#[test]
fn space_that_is_freed_late_costs_no_further_messages() {
    let dropped = [Duration::ZERO, 500 * MILLISECOND].map(|delay| {
        let options = plain().segment_bytes(8 * KIB).min_free_bytes(64 * KIB);
        let (disk, queue) = started(&options.when_full(WhenFull::DropOldest), 0);
        disk.set_free_bytes(Some(256 << 10));
        disk.free_after(delay);
        put_sized(&queue, 0..300, KIB);
        queue.stats().dropped
    });
    assert!(dropped[0] > 0 && dropped[0] == dropped[1], "{dropped:?}");
}

/// A backlog of 200 messages of 1 KiB, in segments of this length, that was stored without a cap.
fn stored_without_cap(segment_bytes: u64) -> Disk {
    let (disk, queue) = started(&plain().segment_bytes(segment_bytes), 0);
    put_sized(&queue, 0..200, KIB);
    queue.close().unwrap();
    disk
}

fn dropping_at(cap: u64) -> Options {
    plain().max_disk_bytes(cap).when_full(WhenFull::DropOldest)
}

#[test]
fn below_a_new_cap_segments_of_less_than_a_quarter_of_it_are_dropped_without_a_copy() {
    let disk = stored_without_cap(30 * KIB);
    let queue = disk.open(&dropping_at(128 * KIB)).unwrap();
    let compactions = queue.stats().compactions;
    put_sized(&queue, 200..400, KIB);
    assert_eq!(queue.stats().compactions, compactions);
    assert!(number(&next(&queue)) > 200);
}

#[test]
fn the_copy_for_a_new_cap_counts_the_corrupted_messages_that_it_would_have_kept() {
    for corrupted in [150, 199] {
        let disk = stored_without_cap(MIB);
        disk.corrupt(&newest_segment(&disk), |bytes| {
            let payload = sized(corrupted, KIB);
            let start = bytes.windows(payload.len()).position(|it| it == payload).unwrap();
            bytes[start] ^= 1;
        });
        let queue = disk.open(&dropping_at(128 * KIB)).unwrap();
        let dropped = queue.stats().dropped;
        assert!((1..150).contains(&dropped), "{dropped}");
        let queue = reopened(&disk, queue, &plain());
        assert_eq!(queue.depth(), 200 - dropped);
        assert_drains(&queue, (dropped..200).filter(|&number| number != corrupted));
        assert_eq!(queue.stats().damaged, 1);
    }
}

#[test]
fn a_read_that_a_compaction_overtakes_starts_again() {
    let disk = stored_without_cap(150 * KIB);
    let queue = disk.open(&dropping_at(256 * KIB)).unwrap();
    assert_eq!(ack_all(take(&queue, 100)), range(0..100));
    let queue = reopened(&disk, queue, &dropping_at(256 * KIB));
    // The get has planned its read when it opens the segment, which these puts then replace.
    let putter = queue.clone();
    disk.after_opens(0, move || {
        assert_eq!(putter.stats().compactions, 0);
        put_sized(&putter, 200..250, KIB);
        assert_eq!(putter.stats().compactions, 1);
    });
    assert_drains(&queue, 100..250);
    assert_eq!(queue.stats().damaged, 0);
}

#[test]
fn a_waiting_put_gets_its_room_as_soon_as_a_failed_compaction_may_be_tried_again() {
    let options = plain().max_disk_bytes(64 * KIB);
    let (disk, queue) = started(&options.clone().when_full(WhenFull::Reject), 0);
    fill(&queue, KIB);
    let queue = reopened(&disk, queue, &options);
    let first = names(&disk, ".dat").remove(0);
    disk.set_immutable(&first, true);
    next(&queue).retry_after(HOUR);
    for delivery in take(&queue, queue.depth() as usize - 1) {
        match delivery.id() >> 24 {
            0 => delivery.ack().unwrap(),
            _ => delivery.retry_after(HOUR),
        }
    }
    // After five failures it waits 8 seconds, or 4 while a put lacks room.
    while queue.stats().housekeeping_errors < 5 {
        assert!(disk.uptime() < MINUTE);
        disk.wait(10 * MILLISECOND);
    }
    disk.heal();
    disk.wait(SECOND / 2);
    let start = disk.uptime();
    put_sized(&queue, 0..1, 2 * KIB);
    assert_eq!(disk.uptime() - start, 4 * SECOND - SECOND / 2);
}

//! The part of a cap that puts leave free, for compaction and for the metadata.

use crate::common::*;

#[test]
fn puts_leave_at_most_a_sixth_of_the_cap_free() {
    for cap in [16 * KIB, 100_000, MIB] {
        for (len, compaction) in [(8, true), (8, false), (1000, true), (1000, false)] {
            let disk = Disk::new(1);
            let queue = disk.open(&capped(cap, WhenFull::Reject).compaction(compaction)).unwrap();
            let put = fill(&queue, 0, len);
            let free = cap - disk.bytes();
            assert!(free <= cap / 6 + len + 200, "{free} of {cap} is free, with {len} B");
            assert!(!compaction || free >= cap / 8);
            assert_drains(&queue, 0..put);
        }
    }
}

#[test]
fn turning_compaction_on_drops_no_message_for_its_room() {
    for cap in [64 * KIB, MIB] {
        let disk = Disk::new(2);
        let queue = disk.open(&capped(cap, WhenFull::Reject).compaction(false)).unwrap();
        let put = fill(&queue, 0, 1000);
        queue.close().unwrap();

        let queue = disk.open(&capped(cap, WhenFull::DropOldest)).unwrap();
        assert_eq!(queue.depth(), put);
        let one_segment = cap / 8 / 1000;
        for number in put..3 * put {
            put_each(&queue, number..number + 1, 1000);
            assert!(queue.depth() + one_segment + 2 >= put, "{} of {put} are left", queue.depth());
            assert!(disk.bytes() <= cap);
        }
    }
}

#[test]
fn a_queue_that_has_filled_its_cap_gets_the_room_as_it_drains() {
    for when_full in [WhenFull::DropOldest, WhenFull::Reject] {
        let disk = Disk::new(3);
        let queue = disk.open(&capped(MIB, WhenFull::Reject).compaction(false)).unwrap();
        let put = fill(&queue, 0, 1000);
        queue.close().unwrap();

        let queue = disk.open(&capped(MIB, when_full)).unwrap();
        assert_drains(&queue, 0..put);
        for number in 0..5000 {
            put_each(&queue, number..number + 1, 1000);
            if number % 50 == 0 {
                next(&queue).retry_after(DAY)
            } else {
                next(&queue).ack().unwrap()
            }
        }
        assert_drains(&queue, (0..5000).step_by(50));
    }
}

/// Fills a cap, and then retries one message in `one_in` and acks the others.
fn retry_at_the_cap(cap: u64, len: u64, one_in: u64) {
    let (disk, case) = (Disk::new(4), format!("{cap}, {len}, {one_in}"));
    let queue = disk.open(&capped(cap, WhenFull::Reject)).unwrap();
    let put = fill(&queue, 0, len);
    for number in 0..put {
        let message = next(&queue);
        if number % one_in == 0 {
            let due = message.enqueued_at() + DAY + Duration::from_millis(number);
            message.retry_at(due);
        } else {
            message.ack().unwrap();
        }
    }
    assert!(disk.bytes() <= cap && !queue.stats().stalled, "{case}");
    let more = fill(&queue, put, len) - put;
    assert!(more > put / 4, "only {more} fit behind {put}, with {case}");
    assert!(disk.bytes() <= cap);
    assert_drains(&queue, (0..put).step_by(one_in as usize).chain(put..put + more));
}

#[test]
fn retries_at_a_cap_of_8_mib_neither_stall_the_queue_nor_keep_it_full() {
    retry_at_the_cap(8 * MIB, 100, 3);
}

#[test]
fn retries_at_a_small_cap_neither_stall_the_queue_nor_keep_it_full() {
    for cap in [128 * KIB, 512 * KIB] {
        for (len, one_in) in [(100, 3), (100, 10), (20, 4), (1000, 3)] {
            retry_at_the_cap(cap, len, one_in);
        }
    }
}

#[test]
fn a_queue_that_is_stalled_by_its_retries_goes_on_when_they_come_due() {
    let (disk, cap) = (Disk::new(5), 128 * KIB);
    let queue = disk.open(&capped(cap, WhenFull::Reject)).unwrap();
    let put = fill(&queue, 0, 8);
    while let Some(message) = queue.try_get().unwrap() {
        message.retry_after(DAY);
    }
    assert!(queue.stats().stalled && disk.bytes() <= cap);
    assert_drains(&queue, 0..put);
    assert!(fill(&queue, 0, 8) > put * 9 / 10);
}

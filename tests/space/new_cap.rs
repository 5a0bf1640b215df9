//! A backlog that is opened under a smaller cap loses about what is over it.

use crate::common::*;

const LEN: u64 = 1000;

/// A closed queue without a cap, whose messages were put in batches of this size.
fn backlog(messages: u64, batch: u64, segment_bytes: u64) -> Disk {
    let disk = Disk::new(messages);
    let queue = disk.open(&flushed().segment_bytes(segment_bytes)).unwrap();
    for first in (0..messages).step_by(batch as usize) {
        let numbers = first..messages.min(first + batch);
        queue.put_batch(numbers.map(|number| message(number, LEN))).unwrap();
    }
    queue.close().unwrap();
    disk
}

/// Opens the backlog under `cap`, and checks that it drops at most `slack` bytes more than it must.
#[track_caller]
fn open_under(disk: &Disk, cap: u64, slack: u64, messages: u64) -> Queue {
    let queue = disk.open(&capped(cap, WhenFull::DropOldest)).unwrap();
    let (bytes, stats) = (disk.bytes(), queue.stats());
    // Either figure may be the larger: a copy packs single puts, and splits a batch.
    let kept = bytes.max(SMALLEST_METADATA_BYTES + stats.depth * (LEN + FRAME_HEADER_BYTES));
    assert!(bytes <= cap && kept >= cap - slack, "{bytes} bytes under {cap}: {stats:?}");
    assert_eq!((stats.depth + stats.dropped, stats.disk_bytes), (messages, bytes));
    queue
}

#[test]
fn a_cap_3_percent_below_one_large_segment_drops_about_that_much() {
    let disk = backlog(10_500, 1, 64 * MIB);
    let queue = open_under(&disk, 10 * MIB, 200 * KIB, 10_500);
    let dropped = queue.stats().dropped;
    assert!((340..540).contains(&dropped), "{dropped}");
    assert_drains(&queue, dropped..10_500);
}

#[test]
fn a_large_segment_or_batch_loses_only_its_oldest_messages() {
    for batch in [1, 7, 400, 1000] {
        for cap in [980 * KIB, 500 * KIB, 64 * KIB, 16 * KIB] {
            let disk = backlog(1000, batch, 64 * MIB);
            let queue = open_under(&disk, cap, cap / 20 + 2 * KIB, 1000);
            assert_drains(&queue, queue.stats().dropped..1000);
        }
    }
}

#[test]
fn of_many_segments_only_the_oldest_go() {
    for segment_bytes in [4 * KIB, 50 * KIB, 200 * KIB, 400 * KIB] {
        for cap in [1000 * KIB, 700 * KIB, 100 * KIB] {
            let disk = backlog(1000, 1, segment_bytes);
            let queue = open_under(&disk, cap, segment_bytes.min(cap / 8), 1000);
            assert_drains(&queue, queue.stats().dropped..1000);
        }
    }
}

#[test]
fn further_puts_drop_no_more_at_a_time_than_under_any_cap() {
    // The second cap has just enough room for the backlog.
    for (batch, cap) in [(1, 900 * KIB), (1, 1030 * KIB), (1000, 900 * KIB)] {
        for reopens in [false, true] {
            let (disk, options) =
                (backlog(1000, batch, 64 * MIB), capped(cap, WhenFull::DropOldest));
            let mut queue = disk.open(&options).unwrap();
            for number in 1000..2500 {
                put_each(&queue, number..number + 1, LEN);
                let depth = queue.depth();
                assert!(depth * LEN > cap * 2 / 3, "{depth} left: {batch}, {cap}, {reopens}");
                assert!(disk.bytes() <= cap);
                if reopens && number % 100 == 0 {
                    queue.close().unwrap();
                    queue = disk.open(&options).unwrap();
                }
            }
            assert_drains(&queue, 2500 - queue.depth()..2500);
        }
    }
}

#[test]
fn acked_messages_go_before_any_is_dropped() {
    for acked in [100, 300, 900] {
        let disk = backlog(1000, 1, 64 * MIB);
        let queue = disk.open(&flushed()).unwrap();
        (0..acked).for_each(|_| next(&queue).ack().unwrap());
        queue.close().unwrap();
        let cap = (1000 - acked) * (LEN + FRAME_HEADER_BYTES) + 10 * KIB;
        let queue = disk.open(&capped(cap, WhenFull::DropOldest)).unwrap();
        assert!(disk.bytes() <= cap);
        assert_drains(&queue, acked..1000);
    }
}

/// Of the first 900 messages, one in `one_in` waits for a retry and the others are acked.
fn mostly_acked(batch: u64, segment_bytes: u64, one_in: u64) -> (Disk, Vec<u64>) {
    let disk = backlog(1000, batch, segment_bytes);
    let queue = disk.open(&flushed().compaction(false)).unwrap();
    for number in 0..900 {
        if number % one_in == 0 {
            next(&queue).retry_after(DAY)
        } else {
            next(&queue).ack().unwrap()
        }
    }
    queue.close().unwrap();
    (disk, Vec::from_iter((0..900).step_by(one_in as usize).chain(900..1000)))
}

#[test]
fn acked_messages_behind_a_stuck_one_go_before_it_is_dropped() {
    for (batch, segment_bytes) in [(1, 64 * MIB), (1000, 64 * MIB), (1, 300 * KIB), (1, 700 * KIB)]
    {
        for one_in in [900, 10, 3] {
            let (disk, needed) = mostly_acked(batch, segment_bytes, one_in);
            let queue = disk.open(&capped(500 * KIB, WhenFull::DropOldest)).unwrap();
            assert!(disk.bytes() <= 500 * KIB);
            assert_drains(&queue, needed);
        }
    }
}

#[test]
fn messages_that_are_acked_after_the_open_go_before_any_is_dropped() {
    for cap in [900 * KIB, 1030 * KIB] {
        let disk = backlog(1000, 1, 64 * MIB);
        let queue = disk.open(&capped(cap, WhenFull::DropOldest)).unwrap();
        let first = queue.stats().dropped;
        next(&queue).retry_after(DAY);
        let held = next(&queue);
        (first + 2..600).for_each(|_| next(&queue).ack().unwrap());
        put_each(&queue, 1000..1300, LEN);
        held.nack();
        assert_drains(&queue, [first, first + 1].into_iter().chain(600..1300));
    }
}

#[test]
fn a_crash_while_acked_messages_are_left_out_costs_no_message() {
    let options = capped(500 * KIB, WhenFull::DropOldest);
    for crash in [Crash::Kill, Crash::PowerCut] {
        for call in 0.. {
            let (disk, needed) = mostly_acked(100, 64 * MIB, 100);
            disk.inject(call, diskq::sim::Fault::Crash(crash));
            let opened = disk.open(&options);
            if disk.crashed().is_none() {
                break;
            }
            disk.restart(opened.ok(), crash);
            assert_drains(&disk.open(&options).unwrap(), needed);
        }
    }
}

#[test]
fn a_disk_with_room_for_just_the_newest_messages_keeps_them() {
    let disk = backlog(1000, 1, 64 * MIB);
    next(&disk.open(&flushed()).unwrap()).ack().unwrap();
    leave_free(&disk, 200 * KIB);
    let queue = disk.open(&capped(100 * KIB, WhenFull::DropOldest)).unwrap();
    assert!(queue.depth() > 80 && disk.bytes() <= 100 * KIB);
    assert_drains(&queue, 1000 - queue.depth()..1000);
}

#[test]
fn each_consumer_counts_its_own_loss() {
    let (disk, names) = (backlog(1000, 1, 64 * MIB), ["ahead", "default"]);
    let queue = disk.open(&flushed().consumers(names)).unwrap();
    (0..50).for_each(|_| queue.consumer("ahead").unwrap().get().unwrap().ack().unwrap());
    queue.close().unwrap();
    let queue = disk.open(&capped(900 * KIB, WhenFull::DropOldest)).unwrap();
    let [ahead, behind] = names.map(|name| queue.consumer(name).unwrap().stats());
    assert_eq!((ahead.dropped + 50, ahead.depth), (behind.dropped, behind.depth));
    assert!((100..150).contains(&behind.dropped));
    assert_drains(&queue, behind.dropped..1000);
    let first = queue.consumer("ahead").unwrap().get().unwrap();
    assert_eq!(number(&first), behind.dropped);
}

#[test]
fn without_room_on_the_disk_for_the_copy_the_whole_segment_is_dropped() {
    for free in [0, 100, 100 * KIB] {
        let disk = backlog(1000, 1, 600 * KIB);
        leave_free(&disk, free);
        let queue = disk.open(&capped(900 * KIB, WhenFull::DropOldest)).unwrap();
        let first_segment = 600 * KIB / (LEN + FRAME_HEADER_BYTES);
        assert_eq!(queue.stats().dropped, first_segment);
        assert!(disk.files().keys().all(|name| !name.ends_with("compacting")));
        put_each(&queue, 1000..1010, LEN);
        assert_drains(&queue, first_segment..1010);

        let disk = backlog(1000, 1, 64 * MIB);
        leave_free(&disk, free);
        let queue = disk.open(&capped(900 * KIB, WhenFull::DropOldest)).unwrap();
        assert_eq!(queue.stats().dropped, 1000, "with {free} bytes free");
        put_each(&queue, 1000..1010, LEN);
        assert_drains(&queue, 1000..1010);
    }
}

#[test]
fn a_crash_at_any_point_of_the_rewrite_costs_no_further_message() {
    let options = capped(90 * KIB, WhenFull::DropOldest);
    let disk = backlog(100, 1, 64 * MIB);
    let before = disk.calls();
    let queue = disk.open(&options).unwrap();
    let (calls, depth) = (disk.calls() - before, queue.depth());
    for crash in [Crash::Kill, Crash::PowerCut] {
        for call in 0..calls {
            let disk = backlog(100, 1, 64 * MIB);
            disk.inject(call, diskq::sim::Fault::Crash(crash));
            disk.restart(disk.open(&options).ok(), crash);
            let queue = disk.open(&options).unwrap();
            assert!(disk.bytes() <= 90 * KIB && queue.depth() + 1 >= depth, "{crash:?} at {call}");
            assert_drains(&queue, 100 - queue.depth()..100);
        }
    }
}

#[test]
fn under_the_other_policies_nothing_is_dropped_and_puts_resume_after_the_drain() {
    for when_full in [WhenFull::Reject, WhenFull::BlockFor(A_WHILE)] {
        let disk = backlog(1000, 1, 64 * MIB);
        let queue = disk.open(&capped(100 * KIB, when_full)).unwrap();
        assert_eq!(fill(&queue, 1000, LEN), 1000);
        assert_drains(&queue, 0..1000);
        put_each(&queue, 1000..1050, LEN);
        assert!(disk.bytes() <= 100 * KIB);
    }
}

//! Resident memory.

use std::time::SystemTime;

use crate::flushed::flushed;
use crate::support::*;
use crate::usage::{Usage, proc_number};

fn reopen_and_end_waits(spool: &Spool, queue: Queue) -> Queue {
    let queue = spool.reopen(queue);
    queue.consumer("default").unwrap().retry_now().unwrap();
    queue
}

#[test]
fn nothing_grows_with_the_backlog() {
    alone(|| {
        let spool = Spool::fast(flushed().segment_bytes(64 * KIB));
        let start = Usage::now();
        let assert_small = || {
            let grown = start.growth();
            assert!(grown.descriptors <= 6 && grown.peak_memory < 4 * MIB, "{grown:?}");
            // The timer, and a worker each for the upkeep and a compaction.
            assert!(grown.threads <= 3, "{grown:?}");
        };
        let queue = spool.open();
        for first in (0..500_000).step_by(50) {
            queue.put_batch((first..first + 50).map(message)).unwrap();
        }
        assert_small();
        let queue = spool.reopen(queue);
        next(&queue).retry_after(HOUR);
        for nth in 1..500_000 {
            assert_eq!(ack(next(&queue)), nth);
        }
        assert_small();
    });
}

#[test]
fn a_message_that_waits_for_its_retry_holds_no_payload() {
    alone(|| {
        let spool = Spool::fast(untimed());
        let (queue, start) = (spool.open(), Usage::now());
        put_sized(&queue, 0..100, 256 * KIB);
        let held = take(&queue, 100);
        assert!(start.growth().memory > 20 * MIB, "memory is not measured");
        held.into_iter().for_each(|delivery| delivery.retry_after(HOUR));
        assert!(start.growth().memory < 2 * MIB, "{:?}", start.growth());
        assert_drains(&reopen_and_end_waits(&spool, queue), 0..100);
    });
}

#[test]
fn memory_returns_after_one_very_large_message() {
    alone(|| {
        let spool = Spool::fast(flushed().max_message_bytes(1 << 30));
        let (queue, start) = (spool.open(), Usage::now());
        queue.put(sized(0, 40 * MIB)).unwrap();
        next(&queue).nack();
        assert_drains(&queue, [0]);
        start.settle(PATIENCE, |grown| grown.memory < MIB);
    });
}

/// The simulated clock saves half a minute.
#[cfg(feature = "sim")]
#[test]
fn memory_returns_when_a_queue_goes_idle_with_most_of_a_batch_unread() {
    alone(|| {
        let disk = diskq::sim::Disk::new(1);
        let queue = disk.open(&Options::new()).unwrap();
        queue.put_batch((0..40).map(|nth| sized(nth, MIB))).unwrap();
        let start = Usage::now();
        ack(next(&queue));
        assert!(start.growth().memory > 32 * MIB);
        disk.wait(Duration::from_secs(35));
        assert!(start.growth().memory < MIB, "{:?}", start.growth());
        assert_drains(&queue, 1..40);
    });
}

#[test]
fn a_damaged_length_causes_no_large_allocation() {
    alone(|| {
        let wreck = Wreck::new(untimed(), 3, Ending::Closed);
        let start = (Usage::now(), proc_number("status", "VmPeak:"));
        for top_byte in [0x3F, 0x7F, 0xFF] {
            let damage =
                |spool: &Spool| edit(&spool.segment(0), |bytes| bytes[frame_at(1) + 7] = top_byte);
            wreck.assert_keeps(top_byte, damage, [0, 2]);
        }
        // Memory that is never touched shows only in the address space.
        let address_space = (proc_number("status", "VmPeak:") - start.1) * KIB;
        assert!(start.0.growth().peak_memory < 4 * MIB && address_space < 900 * MIB);
    });
}

#[test]
fn a_hundred_thousand_scheduled_messages_take_under_32_mib_and_no_writes() {
    const COUNT: u64 = 100_000;
    alone(|| {
        let spool = Spool::fast(flushed());
        let (queue, start) = (spool.open(), Usage::now());
        let due = SystemTime::now() + HOUR;
        for first in (0..COUNT).step_by(100) {
            queue.put_batch((first..first + 100).map(|nth| sized(nth, 400))).unwrap();
            take(&queue, 100).into_iter().for_each(|delivery| delivery.retry_at(due));
        }
        queue.close().unwrap();
        drop(queue);

        let queue = spool.open_with(flushed().sync_interval(MOMENT));
        assert_eq!(queue.stats().scheduled, COUNT);
        put(&queue, [COUNT]);
        next(&queue).retry_at(due);
        queue.sync().unwrap();
        assert!(start.growth().peak_memory < 32 * MIB, "{:?}", start.growth());

        wait_until("the next segment is prepared", || len(&spool.segment(1)) > 0);
        let idle = Usage::now();
        assert!(queue.get_timeout(30 * MOMENT).unwrap().is_none());
        assert_eq!(idle.growth().bytes_written, 0);
    });
}

/// More messages of 8 KiB than a segment of the default 64 MiB holds.
const OVER_A_SEGMENT: std::ops::Range<u64> = 0..8200;

#[track_caller]
fn assert_compacts_in_under_16_mib(spool: &Spool, queue: &Queue, start: Usage) {
    wait_until("the segment is compacted", || queue.stats().compactions > 0);
    assert!(start.growth().peak_memory < 16 * MIB, "{:?}", start.growth());
    assert!(spool.bytes() < 32 * MIB, "{} bytes", spool.bytes());
}

#[test]
fn compacting_a_64_mib_segment_takes_under_16_mib() {
    alone(|| {
        let spool = Spool::new(flushed());
        let (queue, start) = (spool.open(), Usage::now());
        put_sized(&queue, OVER_A_SEGMENT, 8 * KIB);
        // The third that stays would not fit in 16 MiB.
        for nth in OVER_A_SEGMENT {
            match nth % 3 {
                0 => next(&queue).retry_after(HOUR),
                _ => next(&queue).ack().unwrap(),
            }
        }
        assert_compacts_in_under_16_mib(&spool, &queue, start);
        assert_drains(&reopen_and_end_waits(&spool, queue), OVER_A_SEGMENT.step_by(3));
    });
}

#[cfg(feature = "compression")]
#[test]
fn compressing_a_64_mib_segment_takes_under_16_mib() {
    alone(|| {
        let spool = Spool::new(flushed().compression(diskq::Compression::Zstd));
        let (queue, start) = (spool.open(), Usage::now());
        put_sized(&queue, OVER_A_SEGMENT, 8 * KIB);
        assert_compacts_in_under_16_mib(&spool, &queue, start);
        assert_drains(&queue, OVER_A_SEGMENT);
    });
}

#[cfg(feature = "mmap")]
#[test]
fn mapped_appends_release_the_pages_behind_them() {
    alone(|| {
        let spool = Spool::fast(flushed().mapped_appends(true));
        let (queue, start) = (spool.open(), Usage::now());
        put_sized(&queue, OVER_A_SEGMENT, 8 * KIB);
        assert!(queue.stats().mapped_appends);
        assert!(start.growth().peak_memory < 8 * MIB, "{:?}", start.growth());
    });
}

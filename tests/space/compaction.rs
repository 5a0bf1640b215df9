//! Compaction is on by default, judges segments by their bytes, and does no needless work.

use std::collections::VecDeque;

use diskq::BatchLimits;

use crate::common::*;

/// Passes messages through a queue. Each is acked at once, unless `lens` says that it is stuck.
/// Returns the numbers of the stuck ones.
fn pass(disk: &Disk, queue: &Queue, cap: u64, lens: impl Iterator<Item = (u64, bool)>) -> Vec<u64> {
    let mut stuck = Vec::new();
    for (number, (len, is_stuck)) in (0..).zip(lens) {
        put_each(queue, number..number + 1, len);
        if is_stuck {
            next(queue).retry_after(DAY);
            stuck.push(number);
        } else {
            next(queue).ack().unwrap();
        }
        assert!(disk.bytes() <= cap);
    }
    stuck
}

#[test]
fn a_queue_whose_consumers_keep_up_does_no_compaction_and_no_extra_io() {
    for (cap, in_flight) in [(u64::MAX, 0), (u64::MAX, 20), (256 * KIB, 0), (256 * KIB, 20)] {
        let calls = [true, false].map(|compaction| {
            let disk = Disk::new(1);
            let options = capped(cap, WhenFull::Reject).segment_bytes(16 * KIB);
            let queue = disk.open(&options.compaction(compaction).consumers(["a", "b"])).unwrap();
            let consumers = ["a", "b"].map(|name| queue.consumer(name).unwrap());
            let mut held = VecDeque::new();
            for number in 0..3000 {
                put_each(&queue, number..number + 1, 500);
                held.extend(consumers.iter().map(|consumer| consumer.get().unwrap()));
                while held.len() > in_flight {
                    held.pop_front().unwrap().ack().unwrap();
                }
                disk.wait(Duration::from_millis(5));
            }
            assert_eq!(queue.stats().compactions, 0, "{cap}, {in_flight}");
            disk.calls()
        });
        // A smaller share of the cap is used up sooner, which takes more checkpoints.
        let allowance = if cap == u64::MAX { 0 } else { calls[1] / 50 };
        assert!(calls[0] <= calls[1] + allowance, "{calls:?} with {cap}, {in_flight}");
    }
}

#[test]
fn draining_a_backlog_rewrites_nothing_even_with_pauses() {
    for (cap, batch) in [(u64::MAX, 1), (u64::MAX, 7), (MIB, 1), (MIB, 50)] {
        let disk = Disk::new(2);
        let options = capped(cap, WhenFull::Reject).segment_bytes(64 * KIB);
        let mut queue = disk.open(&options).unwrap();
        put_each(&queue, 0..800, 1000);
        for round in 0..800_usize.div_ceil(batch) {
            queue.get_batch(BatchLimits::new(batch)).unwrap().ack().unwrap();
            disk.wait(A_WHILE);
            assert_eq!(queue.stats().compactions, 0, "{cap}, {batch}, {round}");
            if round % 100 == 9 {
                queue.close().unwrap();
                queue = disk.open(&options).unwrap();
            }
        }
        assert!(queue.depth() == 0 && disk.bytes() < 64 * KIB);
    }
}

#[test]
fn a_full_queue_that_is_drained_as_fast_as_it_is_filled_rewrites_nothing() {
    let disk = Disk::new(3);
    let queue = disk.open(&capped(256 * KIB, WhenFull::Reject)).unwrap();
    let mut put = 0;
    for _ in 0..100 {
        put = fill(&queue, put, 500);
        queue.get_batch(BatchLimits::new(25)).unwrap().ack().unwrap();
    }
    assert!(put > 2500);
    assert_eq!(queue.stats().compactions, 0);
}

#[test]
fn a_segment_that_one_consumer_has_not_read_to_its_end_is_left_alone() {
    let disk = Disk::new(4);
    let queue = disk.open(&flushed().segment_bytes(64 * KIB).consumers(["a", "b"])).unwrap();
    put_each(&queue, 0..100, 1000);
    let [a, b] = ["a", "b"].map(|name| queue.consumer(name).unwrap());
    a.get().unwrap().retry_after(DAY);
    a.get_batch(BatchLimits::new(99)).unwrap().ack().unwrap();
    b.get_batch(BatchLimits::new(60)).unwrap().ack().unwrap();
    disk.wait(A_WHILE);
    assert_eq!(queue.stats().compactions, 0);
    b.get_batch(BatchLimits::new(10)).unwrap().ack().unwrap();
    disk.wait(A_WHILE);
    assert_eq!(queue.stats().compactions, 1);
}

#[test]
fn small_messages_that_wait_between_large_acked_ones_are_kept() {
    let shapes = [(100 * KIB, 2), (100 * KIB, 30), (20 * KIB, 2), (200 * KIB, 2), (3 * KIB, 1)];
    for when_full in [WhenFull::DropOldest, WhenFull::Reject] {
        for (large, small_ones) in shapes {
            let disk = Disk::new(5);
            let queue = disk.open(&capped(MIB, when_full)).unwrap();
            let round = std::iter::once((large, false)).chain(vec![(20, true); small_ones]);
            let count = (5 * MIB / large) as usize * (1 + small_ones);
            let stuck = pass(&disk, &queue, MIB, round.cycle().take(count));
            assert_eq!(queue.stats().dropped, 0, "{large}, {small_ones}");
            assert_drains(&queue, stuck);
        }
    }
}

#[test]
fn segments_are_judged_by_their_bytes_after_a_restart_too() {
    for (stuck_len, acked_len, is_sparse) in [(20, 10_000, true), (10_000, 20, false)] {
        let (disk, options) = (Disk::new(6), flushed().segment_bytes(64 * KIB));
        let queue = disk.open(&options.clone().compaction(false)).unwrap();
        let mut round = vec![(stuck_len, true), (acked_len, false)];
        // By their count, the segments would be judged the other way.
        round.extend(vec![(20, is_sparse); 20]);
        let stuck = pass(&disk, &queue, u64::MAX, round.into_iter().cycle().take(22 * 30));
        queue.close().unwrap();

        let before = disk.bytes();
        let queue = disk.open(&options).unwrap();
        disk.wait(A_WHILE);
        assert_eq!(queue.stats().compactions > 0, is_sparse);
        assert_eq!(disk.bytes() < before / 2, is_sparse);
        assert_drains(&queue, stuck);
    }
}

#[test]
fn a_few_stuck_messages_never_fill_a_cap() {
    for (seed, cap) in [(1, 32 * KIB), (2, 64 * KIB), (3, 256 * KIB), (4, MIB)] {
        for durability in [Durability::Flushed, Durability::Synced] {
            let (disk, mut rng) = (Disk::new(seed), fastrand::Rng::with_seed(seed));
            let options = capped(cap, WhenFull::DropOldest).durability(durability);
            let queue = disk.open(&options).unwrap();
            let lens = (0..cap / 100).map(|_| (rng.u64(8..1200), rng.u8(..50) == 0));
            let stuck = pass(&disk, &queue, cap, lens);
            assert_eq!(queue.stats().dropped, 0, "{cap}, {durability:?}");
            assert_drains(&queue, stuck);
        }
    }
}

#[test]
fn stuck_messages_are_dropped_only_once_they_take_a_third_of_the_cap() {
    for (seed, one_in) in [(1, 2), (2, 3), (3, 10), (4, 40)] {
        let (disk, cap) = (Disk::new(seed), 256 * KIB);
        let (queue, mut rng) = (
            disk.open(&capped(cap, WhenFull::DropOldest)).unwrap(),
            fastrand::Rng::with_seed(seed),
        );
        let (mut number, mut needed) = (0, 0);
        while queue.stats().dropped == 0 {
            let len = rng.u64(8..2000);
            put_each(&queue, number..number + 1, len);
            number += 1;
            if rng.u8(..one_in) == 0 {
                next(&queue).retry_after(DAY);
                needed += len + FRAME_HEADER_BYTES;
            } else {
                next(&queue).ack().unwrap();
            }
        }
        assert!(needed > cap / 3, "{needed} bytes with one in {one_in} stuck");
    }
}

/// The length of each frame, and whether it is packed, as `docs/format.md` describes them.
fn frames(segment: &[u8]) -> Vec<(u64, bool)> {
    const PACKED: u8 = 4;
    let field = |at: usize| u32::from_le_bytes(segment[at..at + 4].try_into().unwrap()) as usize;
    let (mut at, mut frames) = (20 + field(12), Vec::new());
    while at < segment.len() && segment[at] != 0 {
        let len = FRAME_HEADER_BYTES as usize + field(at + 4);
        frames.push((len as u64, segment[at + 2] & PACKED != 0));
        at += len;
    }
    frames
}

#[test]
fn a_compacted_frame_is_no_larger_than_4_kib_or_than_its_put() {
    let plain = flushed().segment_bytes(256 * KIB);
    #[cfg(feature = "encryption")]
    let all_options = [plain.clone().encryption_key([7; 32]), plain];
    #[cfg(not(feature = "encryption"))]
    let all_options = [plain];
    for options in all_options {
        for len in [8, 100, 1300, 2040, 4000, 4064, 10_000] {
            let disk = Disk::new(len);
            let queue = disk.open(&options).unwrap();
            queue.put(message(0, len)).unwrap();
            let put_bytes = frames(&segments(&disk)[0])[0].0;
            next(&queue).ack().unwrap();
            let lens = (0..300 * KIB / (len + 32)).map(|number| (len, number % 4 == 0));
            let stuck = pass(&disk, &queue, u64::MAX, lens);
            disk.wait(A_WHILE);

            let frames = segments(&disk).iter().flat_map(|it| frames(it)).collect::<Vec<_>>();
            let longest = frames.iter().filter(|frame| frame.1).map(|frame| frame.0).max();
            // A message that is too long to share a frame is still stored with a table of ids.
            let limit = (put_bytes + 24).max(4 * KIB);
            assert!(longest.is_some_and(|it| it <= limit), "{longest:?} for a put of {put_bytes}");
            assert_drains(&queue, stuck);
        }
    }
}

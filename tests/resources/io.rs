//! Bytes that are read, and bytes that stay on the disk.

use diskq::Seek;

use crate::support::*;
use crate::usage::Usage;

#[test]
fn a_reopen_reads_only_headers_and_the_unsynced_tail() {
    alone(|| {
        for ending in Ending::ALL {
            let spool = Spool::fast(untimed().segment_bytes(MIB));
            let queue = spool.open();
            put_sized(&queue, 0..1290, 8 * KIB);
            drop(take(&queue, 300));
            queue.sync().unwrap();
            put_sized(&queue, 1290..1300, 8 * KIB);
            let tail = if ending == Ending::Killed { queue.stats().unsynced_bytes } else { 0 };
            let left = ending.leave(&spool, &queue);

            let start = Usage::now();
            let queue = left.open();
            let read = start.growth().bytes_read;
            // The slack is for the metadata, the headers and the measuring itself.
            assert!((tail..tail + 32 * KIB).contains(&read), "{ending:?}: {read} bytes");
            assert_eq!(queue.depth(), 1300);
        }
    });
}

#[test]
fn a_crash_among_segments_that_were_prepared_ahead_leaves_none_to_be_scanned() {
    alone(|| {
        // The kill comes before the last segment has a successor, and after.
        for count in [515, 570] {
            let spool = Spool::fast(untimed().segment_bytes(MIB));
            let queue = spool.open();
            for number in 0..count {
                put_sized(&queue, number..number + 1, 8 * KIB);
                if number % 127 == 30 {
                    wait_until("a spare segment", || spool.segment(number / 127 + 1).exists());
                }
            }
            queue.sync().unwrap();
            let left = spool.killed();
            put(&left.open(), count..count + 1);

            let start = Usage::now();
            assert_eq!(left.open().depth(), count + 1);
            let read = start.growth().bytes_read;
            assert!(read < 32 * KIB, "{count} messages: {read} bytes");
        }
    });
}

#[test]
fn a_drained_queue_keeps_under_1_mib_once_it_is_idle_or_closed() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let spool = Spool::fast(Options::new().durability(durability));
        let queue = spool.open();
        let fill_and_drain = || {
            put_sized(&queue, 0..80, 64 * KIB);
            assert_drains(&queue, 0..80);
        };
        fill_and_drain();
        wait_until("the space is back", || spool.bytes() < MIB);
        fill_and_drain();
        queue.close().unwrap();
        assert!(spool.bytes() < MIB, "{} bytes", spool.bytes());
        assert_drains(&spool.open(), []);
    }
}

#[test]
fn redelivering_single_puts_in_order_reads_at_most_twice_their_bytes() {
    const COUNT: u64 = 16_384;
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = spool.open();
        put_sized(&queue, 0..COUNT, 256);
        let assert_reads_little = |queue: &Queue| {
            let start = Usage::now();
            let again = take(queue, COUNT as usize);
            let read = start.growth().bytes_read;
            assert_eq!(numbers(&again), Vec::from_iter(0..COUNT));
            assert!((COUNT * 128..=2 * COUNT * 256).contains(&read), "{read} bytes");
        };
        drop(take(&queue, COUNT as usize));
        assert_reads_little(&queue);
        assert_reads_little(&spool.reopen(queue));
    });
}

#[test]
fn retrying_batches_in_random_order_reads_at_most_ten_times_the_backlog() {
    const COUNT: u64 = 16_000;
    alone(|| {
        let spool = Spool::fast(untimed());
        let queue = spool.open();
        for first in (0..COUNT).step_by(1000) {
            queue.put_batch((first..first + 1000).map(|nth| sized(nth, 1000))).unwrap();
        }
        let start = Usage::now();
        let mut held = take(&queue, COUNT as usize);
        // Giving them back one at a time makes the order repeatable, unlike random delays.
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        for delivery in held {
            let expected = number(&delivery);
            delivery.retry_after(Duration::from_nanos(1));
            assert_eq!(ack(queue.get().unwrap()), expected);
        }
        let read = start.growth().bytes_read;
        assert!(read <= 10 * COUNT * 1000, "{read} bytes");
    });
}

#[test]
fn a_seek_reads_at_most_one_segment() {
    const SEGMENT_BYTES: u64 = 256 * KIB;
    alone(|| {
        let spool = Spool::fast(untimed().segment_bytes(SEGMENT_BYTES).retain_acked(HOUR));
        let mut queue = spool.open();
        let ids = put_sized(&queue, 0..4000, KIB);
        let times = Vec::from_iter(take(&queue, 4000).iter().map(Delivery::enqueued_at));
        let at_time_of =
            |nth: usize| (Seek::Time(times[nth]), times.partition_point(|&time| time < times[nth]));
        let at_id_of = |nth: usize| (Seek::Id(ids[nth]), nth);
        let targets = [(Seek::End, 4000), at_id_of(3900), at_time_of(700), (Seek::Oldest, 0)];
        for (target, nth) in targets.into_iter().chain([at_time_of(3000), at_id_of(240)]) {
            // Nothing is cached after an open.
            queue = spool.reopen(queue);
            let start = Usage::now();
            let sought = queue.consumer("default").unwrap().reset_to(target).unwrap();
            let read = start.growth().bytes_read;
            // The slack is for the measuring itself.
            assert!(read <= SEGMENT_BYTES + 4 * KIB, "{target:?}: {read} bytes");
            assert_eq!(sought.depth, 4000 - nth as u64, "{target:?}");
            assert_eq!(queue.peek().unwrap().map(|first| first.id()), ids.get(nth).copied());
        }
    });
}

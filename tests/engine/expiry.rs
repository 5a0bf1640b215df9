//! What has expired or been discarded is gone in every view, also from inside a segment.

use crate::machine::*;

const MAX_AGE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(100);

fn aging() -> Options {
    plain().max_age(MAX_AGE).sync_interval(10 * MILLISECOND)
}

/// Puts a message every [`PAUSE`], and ends half of one after the last.
fn trickle(disk: &Disk, queue: &Queue, numbers: std::ops::Range<u64>) -> Vec<u64> {
    let put_one = |number| {
        disk.wait(PAUSE / 2);
        let id = queue.put(message(number)).unwrap();
        disk.wait(PAUSE / 2);
        id
    };
    numbers.map(put_one).collect()
}

#[test]
fn without_a_reader_messages_expire_in_the_depth_the_lag_and_a_listing() {
    for options in [aging(), aging().segment_bytes(KIB), aging().retain_acked(HOUR)] {
        let (disk, queue) = started(&options, 0);
        trickle(&disk, &queue, 0..5);
        for count in 6..40 {
            trickle(&disk, &queue, count - 1..count);
            let (stats, snapshot) = (queue.stats(), disk.observe(Ok).unwrap());
            assert_eq!((stats.depth, stats.expired, snapshot.depth), (5, count - 5, 5));
            assert_eq!(listed(&snapshot), range(count - 5..count));
            for oldest in [stats.oldest, snapshot.oldest] {
                let lag = disk.clock().duration_since(oldest.unwrap()).unwrap();
                assert!(lag <= MAX_AGE + PAUSE / 2, "{lag:?}");
            }
        }
        disk.wait(MAX_AGE);
        assert_eq!((queue.depth(), queue.stats().oldest), (0, None));
    }
}

#[test]
fn messages_expire_for_each_consumer_and_in_each_state() {
    let (disk, queue) = started(&aging().consumers(["default", "idle"]), 4);
    route(&disk, &queue, &plain(), 5).close().unwrap();
    let [held, ready, waiting, dead] = take(&queue, 4).try_into().unwrap();
    ready.nack();
    waiting.retry_after(HOUR);
    dead.reject().unwrap();
    trickle(&disk, &queue, 4..10);
    held.nack();
    for consumer in consumers(&queue, ["default", "idle"]) {
        let stats = consumer.stats();
        assert_eq!((stats.depth, stats.expired, stats.pending), (5, 5, 0));
        assert_eq!(consumer.drain(), range(5..10));
    }
}

#[test]
fn what_has_expired_stays_gone_without_max_age() {
    let (disk, queue) = started(&aging(), 0);
    trickle(&disk, &queue, 0..12);
    disk.restart(Some(queue), Crash::PowerCut);
    let queue = disk.open(&plain()).unwrap();
    assert_eq!(default(&queue).seek(Seek::Oldest).unwrap().depth, 5);
    assert_drains(&queue, 7..12);
}

#[test]
fn a_lingering_batch_delivers_nothing_that_has_expired() {
    let (disk, queue) = started(&aging(), 0);
    trickle(&disk, &queue, 0..5);
    let limits = BatchLimits::new(100).linger(3 * PAUSE).timeout(MINUTE);
    let batch = queue.get_batch(limits).unwrap();
    assert!(!batch.is_empty());
    for delivery in batch.iter() {
        let age = disk.clock().duration_since(delivery.enqueued_at()).unwrap();
        assert!(age <= MAX_AGE, "message {} is {age:?} old", number(delivery));
    }
    batch.ack().unwrap();
    assert_accounted(&queue);
}

#[test]
fn a_seek_reports_the_gap_that_expiry_has_left() {
    for is_acked in [false, true] {
        let (disk, queue) = started(&aging().retain_acked(HOUR), 0);
        let (start, mut ids) = (disk.clock(), Vec::new());
        for number in 0..8 {
            ids.extend(trickle(&disk, &queue, number..number + 1));
            if is_acked {
                next(&queue).ack().unwrap();
            }
        }
        let targets = [
            (Seek::Id(ids[2]), true),
            (Seek::Time(start), true),
            (Seek::Id(ids[3]), false),
            (Seek::Time(start + 3 * PAUSE + PAUSE / 2), false),
        ];
        for (target, has_gap) in targets {
            let sought = default(&queue).seek(target).unwrap();
            assert_eq!((sought.depth, sought.has_gap), (5, has_gap), "{target:?}");
        }
        assert_drains(&queue, 3..8);
    }
}

#[test]
fn a_closed_queue_counts_no_more_expiries() {
    let (disk, queue) = started(&aging(), 0);
    trickle(&disk, &queue, 0..8);
    queue.close().unwrap();
    let (stats, calls) = (queue.stats(), disk.calls());
    disk.wait(MINUTE);
    assert_eq!((queue.stats(), queue.depth(), disk.calls()), (stats, 5, calls));
}

#[test]
fn a_cleared_message_is_gone_in_every_view() {
    let (disk, queue) = started(&plain().retain_acked(HOUR), 5);
    assert_eq!(queue.clear().unwrap(), 5);
    put(&queue, 5..8);
    assert_eq!(listed(&disk.observe(Ok).unwrap()), range(5..8));
    let sought = default(&queue).seek(Seek::Id(0)).unwrap();
    assert_eq!((sought.depth, sought.has_gap), (3, true));
}

#[test]
fn a_seek_brings_back_nothing_that_has_expired_since_the_upkeep_last_ran() {
    let (disk, queue) = started(&aging().retain_acked(HOUR), 0);
    trickle(&disk, &queue, 0..5);
    assert_eq!(drain(&queue), range(0..5));
    disk.advance(2 * PAUSE);
    assert_eq!(default(&queue).seek(Seek::Oldest).unwrap().depth, 3);
}

//! A few stuck messages no longer keep many segments on the disk.

use std::fs;

use crate::common::*;

const STUCK_EVERY: u64 = 50;

fn compacting() -> Options {
    untimed().segment_bytes(16 * KIB).compaction(true).sync_interval(Duration::from_millis(20))
}

/// Acks all that is ready, except one message in fifty, which waits for an hour. Returns those.
fn leave_some_stuck(consumer: &Consumer, remainder: u64) -> Vec<Record> {
    let mut stuck = Vec::new();
    while let Some(job) = consumer.try_get().unwrap() {
        if number(&job) % STUCK_EVERY == remainder {
            stuck.push((job.id(), job.enqueued_at(), job.to_vec()));
            job.retry_after(HOUR);
        } else {
            job.ack().unwrap();
        }
    }
    stuck
}

/// Ends the waits of the stuck messages.
fn unstuck(consumer: Consumer) -> Consumer {
    consumer.retry_now().unwrap();
    consumer
}

#[track_caller]
fn await_compaction(spool: &Spool) {
    wait_until("every sealed segment is compacted", || {
        segment_lens(spool).skip(1).all(|len| len < 4 * KIB)
    });
}

/// A closed queue of 1,000 messages, whose sealed segments hold only the stuck ones.
fn compacted() -> (Spool, Vec<Record>) {
    let (spool, queue) = filled(compacting(), 1000);
    let stuck = leave_some_stuck(&default(&queue), 7);
    await_compaction(&spool);
    queue.close().unwrap();
    assert!(queue.stats().compactions >= 6);
    spool.assert_quiet();
    (spool, stuck)
}

/// Puts four times the cap, while one message in 500 stays stuck. Returns how many were put.
fn put_past_stuck_messages(options: Options) -> u64 {
    const CAP: u64 = MIB;
    const MESSAGES: u64 = 16_000;
    let spool = Spool::fast(options.max_disk_bytes(CAP));
    let queue = spool.open();
    for n in 0..MESSAGES {
        if let Err(error) = queue.put(sized(n, 256)) {
            assert!(matches!(error, Error::Full), "{error}");
            return n;
        }
        let job = next(&queue);
        match n % 500 {
            0 => job.retry_after(HOUR),
            _ => job.ack().unwrap(),
        }
        assert!(queue.stats().disk_bytes <= CAP);
        assert!(n % 50 != 0 || listed_bytes(&spool) <= CAP);
    }
    assert_eq!(queue.stats().dropped, 0);
    spool.assert_quiet();
    let queue = spool.reopen(queue);
    unstuck(default(&queue));
    assert_drains(&queue, (0..MESSAGES).step_by(500));
    MESSAGES
}

#[test]
fn with_one_message_in_500_stuck_the_queue_never_fills() {
    use WhenFull::{Block, BlockFor, DropOldest, Reject};
    for when_full in [Block, BlockFor(PATIENCE), Reject, DropOldest] {
        let options = untimed().compaction(true).when_full(when_full);
        let (_spool, any_queue) = fresh(untimed());
        let puts = spawn(&any_queue, |_| put_past_stuck_messages(options));
        assert_eq!(puts.join(), 16_000, "{when_full:?}");
    }
}

#[test]
fn without_compaction_the_same_queue_fills() {
    assert!(
        put_past_stuck_messages(untimed().compaction(false).when_full(WhenFull::Reject)) < 4000
    );
}

#[test]
fn a_queue_that_is_full_of_unacked_messages_still_refuses_a_put_on_time() {
    for when_full in [WhenFull::Reject, WhenFull::BlockFor(MOMENT)] {
        let (spool, queue) = fresh(compacting().max_disk_bytes(64 * KIB).when_full(when_full));
        let puts =
            spawn(&queue, |queue| (0..).take_while(|&n| queue.put(message(n)).is_ok()).count());
        let fitted = puts.join() as u64;
        assert_fails!(queue.put(message(0)), Full);
        assert!(fitted > 350 && spool.bytes() <= 64 * KIB, "{fitted}");
        assert_eq!(queue.stats().compactions, 0);
        assert_drains(&queue, 0..fitted);
    }
}

#[test]
fn a_queue_that_filled_without_compaction_gets_room_when_it_is_turned_on() {
    for when_full in [WhenFull::Block, WhenFull::Reject, WhenFull::DropOldest] {
        let options = untimed().max_disk_bytes(128 * KIB).when_full(WhenFull::Reject);
        let (spool, queue) = fresh(options.clone().compaction(false));
        (0..).take_while(|&n| queue.put(message(n)).is_ok()).for_each(drop);
        let stuck = leave_some_stuck(&default(&queue), 7);
        drop(queue);

        let queue = spool.open_with(options.compaction(true).when_full(when_full));
        spawn(&queue, |queue| put(&queue, 0..500)).join();
        assert_eq!(queue.stats().dropped, 0, "{when_full:?}");
        assert_eq!(unstuck(default(&queue)).drain_records()[..stuck.len()], stuck);
    }
}

#[test]
fn ids_times_and_attempts_stay_and_a_queue_without_the_option_reads_them() {
    let (spool, stuck) = compacted();
    assert_eq!(records(&snapshot(&spool)), stuck);
    assert_eq!(snapshot(&spool).verify(|_, _| ()).unwrap(), []);
    let queue = spool.open_with(untimed().compaction(false));
    assert_eq!((queue.depth(), unstuck(default(&queue)).ready().attempts()), (20, 2));
    assert_eq!(unstuck(default(&queue)).drain_records(), stuck);
    queue.sync().unwrap();
    assert_eq!(spool.segments().len(), 1);
    assert_drains(&queue, []);
    spool.assert_quiet();
}

#[test]
fn messages_in_flight_or_due_later_are_redelivered_from_the_compacted_file() {
    let (spool, queue) = filled(compacting(), 1000);
    let (stuck, done): (Vec<_>, _) =
        take(&queue, 1000).into_iter().partition(|it| number(it) % 50 == 7);
    // A nack notes the message's place in the file that is about to be replaced.
    let (early, late): (Vec<_>, Vec<_>) = stuck.into_iter().partition(|it| number(it) % 100 == 7);
    drop(early);
    ack_all(done);
    await_compaction(&spool);
    drop(late);
    assert_drains(&queue, (7..1000).step_by(50));
    spool.assert_quiet();
}

#[test]
fn it_keeps_what_any_consumer_needs() {
    let (spool, queue) = filled(compacting().consumers(["a", "b"]), 1000);
    let [a, b] = consumers(&queue, ["a", "b"]);
    let of_a = leave_some_stuck(&a, 7);
    queue.sync().unwrap();
    std::thread::sleep(MOMENT);
    assert_eq!(queue.stats().compactions, 0);
    let of_b = leave_some_stuck(&b, 31);
    await_compaction(&spool);
    queue.sync().unwrap();
    let killed = spool.killed();
    assert_eq!(
        consumers(&killed.open(), ["a", "b"]).map(|it| unstuck(it).drain_records()),
        [of_a, of_b]
    );
}

#[test]
fn it_leaves_a_segment_that_is_mostly_needed_or_retained() {
    for (options, acked_of_ten) in [(compacting(), 3), (compacting().retain_acked(HOUR), 9)] {
        let (spool, queue) = filled(options, 1000);
        let held = take(&queue, 1000).into_iter();
        ack_all(held.filter(|job| number(job) % 10 < acked_of_ten));
        let queue = spool.reopen(queue);
        std::thread::sleep(Duration::from_millis(1300));
        assert_eq!(default(&queue).seek(Seek::Oldest).unwrap().depth, 1000);
    }
}

#[test]
fn at_the_cap_retained_messages_are_dropped_from_a_segment_with_a_stuck_one() {
    let options = untimed().compaction(true).retain_acked(HOUR).when_full(WhenFull::Reject);
    assert_eq!(put_past_stuck_messages(options), 16_000);
}

#[test]
fn a_seek_and_remove_find_exactly_the_messages_that_are_left() {
    let (spool, stuck) = compacted();
    let consumer = default(&spool.open_with(untimed()));
    assert!(!consumer.remove(stuck[1].0 + 1).unwrap());
    let sought = consumer.reset_to(Seek::Id(stuck[1].0 - 1)).unwrap();
    assert!(sought.has_gap);
    assert!(!consumer.remove(stuck[4].0 + 1).unwrap() && consumer.remove(stuck[4].0).unwrap());
    let found = consumer.drain_records();
    assert_eq!(found.len() as u64, sought.depth - 1);
    assert_eq!(found[..10], [&stuck[1..4], &stuck[5..12]].concat());
    assert_eq!((consumer.depth(), consumer.stats().damaged), (0, 0));
    consumer.assert_accounted(20);
}

#[test]
fn a_compacted_segment_needs_neither_its_header_nor_the_metadata() {
    let (spool, stuck) = compacted();
    for loss in MetadataLoss::ALL {
        for headers in [0..0, 0..1, 2..3, 0..6] {
            let (case, spool) = (format!("{loss:?}, headers {headers:?}"), loss.strike(&spool));
            for path in &spool.segments()[headers] {
                edit(path, |bytes| bytes[..64].fill(0));
            }
            let consumer = unstuck(default(&spool.open_with(untimed())));
            let (depth, mut found) = (consumer.depth(), consumer.drain_records());
            assert_eq!(found.len() as u64, depth, "{case}");
            assert_eq!((consumer.depth(), consumer.stats().damaged), (0, 0), "{case}");
            if loss == MetadataLoss::File {
                found.retain(|record| number(&record.2) % STUCK_EVERY == 7);
            }
            assert_eq!(found, stuck, "{case}");
        }
    }
}

#[test]
fn a_missing_compacted_segment_costs_only_the_messages_that_it_held() {
    let (spool, _) = compacted();
    fs::remove_file(&spool.segments()[2]).unwrap();
    let queue = spool.open_with(untimed());
    let (found, damaged) = (unstuck(default(&queue)).drain().len() as u64, queue.stats().damaged);
    assert!((3..=4).contains(&damaged) && found + damaged == 20, "{found} and {damaged}");
}

#[test]
fn source_marks_outlive_the_frames_that_carried_them() {
    let (spool, queue) = fresh(compacting());
    queue.put_from("app.log", 77, [message(1)]).unwrap();
    put(&queue, 2..400);
    leave_some_stuck(&default(&queue), 7);
    await_compaction(&spool);
    for slot in [0, 1] {
        let spool = MetadataLoss::Slot(slot).strike(&spool);
        assert_eq!(spool.open().source_mark("app.log"), Some(77));
    }
}

#[test]
fn a_damaged_segment_is_left_as_it_is() {
    let (spool, queue) = filled(untimed().segment_bytes(16 * KIB).compaction(false), 400);
    let stuck = leave_some_stuck(&default(&queue), 7);
    queue.close().unwrap();
    let [damaged, intact, _] = spool.segments().try_into().unwrap();
    corrupt(&damaged);
    let before = fs::read(&damaged).unwrap();

    let queue = spool.open_with(compacting());
    wait_until("the next segment is compacted", || {
        listing(&spool).any(|(path, len)| path == intact && len < 4 * KIB)
    });
    assert!(fs::read(&damaged).unwrap() == before);
    assert_warned(&spool, &["not compacting", "000000.dat"]);
    assert_eq!(unstuck(default(&queue)).drain_records(), stuck);
}

#[test]
fn the_temporary_file_of_a_killed_compaction_is_removed() {
    let (spool, stuck) = compacted();
    let temporary = spool.path().join("q.diskq.compacting");
    fs::copy(&spool.segments()[0], &temporary).unwrap();
    let queue = spool.open_with(untimed());
    assert!(!temporary.exists());
    assert_eq!(
        (queue.stats().disk_bytes, unstuck(default(&queue)).drain_records()),
        (spool.bytes(), stuck)
    );
}

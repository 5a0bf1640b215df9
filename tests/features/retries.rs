//! `retry_at`, `back_off` and `max_scheduled`.

use std::thread;

use crate::common::*;
use crate::flushed::flushed;

#[test]
fn retry_at_hands_the_message_out_at_its_time_while_later_ones_flow() {
    let (_spool, queue) = filled(untimed(), 4);
    let due = SystemTime::now() + MOMENT;
    next(&queue).retry_at(in_an_hour());
    let (soon, later) = (next(&queue), take(&queue, 2));
    soon.retry_at(due);
    assert_eq!(ack_all(later), [2, 3]);
    let again = default(&queue).awaited();
    assert!(SystemTime::now() >= due);
    assert_eq!((again.attempts(), ack(again)), (2, 1));
    let stats = queue.stats();
    assert_eq!((stats.depth, stats.scheduled, stats.retrying, stats.in_flight), (1, 1, 1, 0));
}

#[test]
fn any_time_and_any_delay_are_accepted() {
    let (spool, queue) = filled(untimed(), 2);
    let epoch = SystemTime::UNIX_EPOCH;
    for past in [epoch - HOUR, epoch, SystemTime::now() - HOUR] {
        next(&queue).retry_at(past);
        assert_eq!(number(&next(&queue)), 0, "{past:?}");
    }
    next(&queue).retry_at(epoch + Duration::from_secs(u32::MAX as u64 * 50));
    next(&queue).back_off(Duration::MAX);
    default(&queue).assert_nothing_is_ready();
    let queue = spool.reopen(queue);
    assert_eq!((drain(&queue), queue.stats().scheduled), (vec![1], 1));
}

#[test]
fn a_wait_survives_a_restart_and_then_ends_on_time() {
    for ending in Ending::RECORDED {
        let (spool, queue) = filled(small_segments(), 30);
        let due = SystemTime::now() + Duration::from_millis(400);
        queue.get_batch(BatchLimits::new(2)).unwrap().retry_at(in_an_hour());
        let [delayed, scheduled] = take(&queue, 2).try_into().unwrap();
        drain(&queue);
        delayed.retry_after(HOUR);
        scheduled.retry_at(due);

        let spool = ending.leave(&spool, &queue);
        let consumer = default(&spool.open());
        assert_eq!(ack(consumer.awaited()), 3);
        assert!(SystemTime::now() >= due);
        consumer.assert_nothing_is_ready();
        assert_eq!((consumer.depth(), consumer.stats().scheduled), (3, 3));
    }
}

#[test]
fn the_timed_checkpoint_stores_a_wait() {
    let (spool, queue) = filled(flushed().sync_interval(Duration::from_millis(20)), 2);
    next(&queue).retry_at(in_an_hour());
    wait_until("the wait is stored", || snapshot(&spool).scheduled == 1);
    assert_eq!(drain(&spool.killed().open()), [1]);
}

#[test]
fn in_an_outage_all_100_000_failing_jobs_are_tried_and_a_healthy_one_is_delivered() {
    let (spool, queue) = fresh(flushed());
    for first in (0..100_000).step_by(1000) {
        queue.put_batch((first..first + 1000).map(|n| sized(n, 8))).unwrap();
    }
    put(&queue, [100_000]);
    let due = in_an_hour();
    for n in 0..100_000 {
        let job = next(&queue);
        assert_eq!(number(&job), n);
        job.retry_at(due);
    }
    assert_eq!(ack(next(&queue)), 100_000);

    let queue = spool.reopen(queue);
    assert_eq!((queue.stats().scheduled, queue.stats().stalled), (100_000, false));
    put(&queue, [100_001]);
    assert_eq!(drain(&queue), [100_001]);
}

#[test]
fn four_restarts_use_up_no_retries() {
    let ((mut spool, queue), (_dead_spool, dead)) = (filled(untimed(), 20), fresh(untimed()));
    drop(queue);
    let mut tries = 0;
    for ending in [Ending::RECORDED; 3].concat() {
        let queue = spool.open();
        default(&queue).dead_letters(&dead, 3).unwrap();
        while let Some(job) = queue.try_get().unwrap() {
            tries += 1;
            job.retry_at(SystemTime::now() + Duration::from_secs(20 * 60));
        }
        spool = ending.leave(&spool, &queue);
    }
    assert_eq!((tries, dead.depth(), snapshot(&spool).scheduled), (20, 0, 20));
}

#[test]
fn scheduled_messages_count_against_max_in_flight_only_beyond_max_scheduled() {
    for max_scheduled in [0, 1, 10] {
        let (spool, queue) = filled(untimed().max_in_flight(4).max_scheduled(max_scheduled), 30);
        let ready = std::iter::from_fn(|| queue.try_get().unwrap());
        assert_eq!(ready.map(|job| job.retry_at(in_an_hour())).count(), max_scheduled + 4);
        assert!(queue.stats().stalled);
        let queue = spool.reopen(queue);
        default(&queue).assert_nothing_is_ready();
        assert_eq!(queue.stats().scheduled, max_scheduled as u64 + 4);
    }
}

#[test]
fn at_the_cap_scheduled_messages_never_crowd_acks_out_of_a_checkpoint() {
    let options = untimed().max_disk_bytes(128 * KIB).when_full(WhenFull::Reject).max_in_flight(50);
    let (spool, queue) = fresh(options);
    let batch = |first: u64| queue.put_batch((first..first + 20).map(|n| sized(n, 8)));
    let fitted = 20 * (0..).step_by(20).take_while(|&first| batch(first).is_ok()).count() as u64;
    let mut rng = fastrand::Rng::with_seed(1);
    while let Some(job) = queue.try_get().unwrap() {
        match number(&job) % 2 {
            0 => job.retry_at(in_an_hour() + Duration::from_secs(rng.u64(..1 << 30))),
            _ => job.ack().unwrap(),
        }
    }
    let before = queue.stats();
    assert!(before.stalled && before.scheduled >= 50 && before.depth < fitted, "{before:?}");
    queue.sync().unwrap();
    assert!(spool.bytes() <= 128 * KIB);
    let after = spool.killed().open().stats();
    assert_eq!((after.depth, after.scheduled), (before.depth, before.scheduled));
}

#[test]
fn messages_that_come_due_together_are_handed_out_max_in_flight_at_a_time() {
    for restarts in [false, true] {
        let (spool, mut queue) = filled(untimed(), 40);
        let due = SystemTime::now() + 4 * MOMENT;
        if restarts {
            take(&queue, 40).into_iter().for_each(|job| job.retry_at(due));
        }
        drop(queue);
        queue = spool.open_with(untimed().max_in_flight(8));
        while let Some(job) = queue.try_get().unwrap().filter(|_| SystemTime::now() < due) {
            job.retry_at(due);
        }
        let mut all = Vec::new();
        while queue.depth() > 0 {
            let mut held = vec![default(&queue).awaited()];
            held.extend(std::iter::from_fn(|| queue.try_get().unwrap()));
            assert_eq!(held.len(), 8);
            all.extend(ack_all(held));
        }
        all.sort();
        assert_eq!(all, range(0..40));
    }
}

#[test]
fn finish_does_not_wait_for_a_retry_in_an_hour() {
    let (spool, queue) = filled(untimed(), 2);
    let [first, last] = take(&queue, 2).try_into().unwrap();
    first.retry_at(in_an_hour());
    queue.finish();
    let get = park(&queue, |queue| queue.get());
    last.retry_at(in_an_hour());
    assert_fails!(get.join(), Closed);
    assert_eq!(spool.reopen(queue).stats().scheduled, 2);
}

#[test]
fn a_scheduled_message_expires_and_is_cleared_like_any_other() {
    let (spool, queue) = filled(untimed(), 1);
    next(&queue).retry_at(in_an_hour());
    assert_eq!((queue.clear().unwrap(), queue.stats().scheduled), (1, 0));
    put(&queue, [1]);
    next(&queue).retry_at(in_an_hour());
    drop(queue);
    let queue = spool.open_with(untimed().max_age(MOMENT));
    wait_until("it expires", || queue.stats().expired == 1);
    assert_eq!((queue.depth(), queue.stats().scheduled), (0, 0));
}

#[test]
fn back_off_keeps_a_consumer_away_from_a_dead_sink() {
    let (_spool, queue) = filled(untimed(), 1000);
    let (limits, start) = (BatchLimits::new(10), Instant::now());
    for pauses in 0..4 {
        let batch = queue.get_batch(limits).unwrap();
        assert!(start.elapsed() >= MOMENT * pauses);
        assert_eq!(numbers(&batch), range(0..10));
        batch.back_off(MOMENT);
    }
    assert_eq!(ack(default(&queue).awaited()), 0);
    assert_drains(&queue, 1..1000);
}

#[test]
fn back_off_pauses_every_get_of_its_consumer_and_no_other_until_a_restart() {
    let (spool, queue) = filled(untimed().consumers(["a", "b"]), 5);
    let [a, b] = consumers(&queue, ["a", "b"]);
    let [first, second, third] = a.hold(3).try_into().unwrap();
    second.back_off(HOUR);
    // A shorter pause does not end a longer one.
    first.back_off(Duration::ZERO);
    third.nack();
    put(&queue, [5]);

    a.assert_nothing_is_ready();
    assert!(a.peek().unwrap().is_none());
    assert!(a.get_batch(BatchLimits::new(5).timeout(MOMENT)).unwrap().is_empty());
    for channel in [&a.read_chan(), &a.read_chan_buffered(4)] {
        assert!(channel.recv_timeout(MOMENT).is_err_and(|error| error.is_timeout()));
    }
    assert_eq!(b.drain(), range(0..6));
    assert_eq!(spool.reopen(queue).consumer("a").unwrap().drain(), range(0..6));
}

#[test]
fn back_off_takes_back_the_message_that_a_channel_is_offering() {
    let (_spool, queue) = filled(untimed(), 3);
    let channel = queue.read_chan();
    let first = channel.recv().unwrap().unwrap();
    thread::sleep(MOMENT);
    let again = assert_takes_a_moment(|| {
        first.back_off(MOMENT);
        channel.recv_timeout(PATIENCE).unwrap().unwrap()
    });
    assert_eq!(ack(again), 0);
}

#[test]
fn a_finished_queue_waits_for_the_end_of_a_pause() {
    let (_spool, queue) = filled(untimed(), 1);
    queue.finish();
    next(&queue).back_off(MOMENT);
    assert_eq!(ack(default(&queue).awaited()), 0);
    assert_fails!(queue.get(), Closed);
}

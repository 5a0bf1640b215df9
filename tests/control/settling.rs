//! `failures`, `release` and `Stats::paused`.

use crate::support::*;

#[test]
fn failures_counts_nacks_drops_and_retries_and_survives_a_restart() {
    let (spool, queue) = filled(untimed(), 1);
    type Settle = fn(Delivery);
    let steps: [(Settle, u32); 6] = [
        (Delivery::nack, 0),
        (Delivery::release, 1),
        (drop, 1),
        (|delivery| delivery.back_off(Duration::ZERO), 2),
        (|delivery| delivery.retry_after(Duration::ZERO), 2),
        (Delivery::release, 3),
    ];
    for ((settle, failures), attempts) in steps.into_iter().zip(1..) {
        let delivery = queue.get_timeout(PATIENCE).unwrap().unwrap();
        assert_eq!((delivery.failures(), delivery.attempts()), (failures, attempts));
        settle(delivery);
    }
    let queue = spool.reopen(queue);
    assert_eq!(queue.read_chan().recv().unwrap().unwrap().failures(), 3);
}

#[test]
fn a_released_message_comes_first_at_once_and_never_dies() {
    let (_spool, queue) = filled(untimed(), 3);
    let (_dead_spool, dead) = fresh(untimed());
    queue.consumer("default").unwrap().dead_letters(&dead, 1).unwrap();
    for _ in 0..3 {
        let delivery = next(&queue);
        assert_eq!((number(&delivery), delivery.failures()), (0, 0));
        delivery.release();
    }
    assert_eq!(drain(&queue), [0, 1, 2]);
    queue.close().unwrap();
    assert_eq!(dead.depth(), 0);
}

#[test]
fn a_released_batch_comes_back_whole_and_wakes_a_getter() {
    let (_spool, queue) = filled(untimed(), 3);
    let batch = queue.get_batch(BatchLimits::new(3)).unwrap();
    let getter = park(&queue, |queue| queue.get_batch(BatchLimits::new(3)).unwrap());
    batch.release();
    let batch = getter.join();
    assert_eq!(numbers(&batch), [0, 1, 2]);
    assert!(batch.iter().all(|delivery| delivery.failures() == 0));
}

#[test]
fn paused_is_set_only_for_the_consumer_that_backs_off() {
    let (_spool, queue) = filled(untimed().consumers(["a", "b"]), 2);
    let [a, b] = ["a", "b"].map(|name| queue.consumer(name).unwrap());
    let paused = || [a.stats().paused, b.stats().paused, queue.stats().paused];
    a.get().unwrap().retry_after(HOUR);
    assert_eq!(paused(), [false; 3]);
    b.get().unwrap().back_off(HOUR);
    assert_eq!(paused(), [false, true, true]);
    b.retry_now().unwrap();
    assert_eq!(paused(), [false; 3]);
}

#[test]
fn paused_ends_with_the_pause_though_nobody_gets() {
    let (_spool, queue) = filled(untimed(), 1);
    next(&queue).back_off(MOMENT);
    wait_until("the pause ends", || !queue.stats().paused);
    assert_eq!(drain(&queue), [0]);
}

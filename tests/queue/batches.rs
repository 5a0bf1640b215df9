//! `put_batch`, `get_batch` and `finish`.

use crate::support::*;

fn ack_batch(queue: &Queue, limits: BatchLimits) -> Vec<u64> {
    let batch = spawn(queue, move |queue| queue.get_batch(limits)).join().unwrap();
    let numbers = numbers(&batch);
    batch.ack().unwrap();
    numbers
}

#[test]
fn a_batch_gets_consecutive_ids_and_an_empty_one_gets_none() {
    let (spool, queue) = fresh(ten_per_segment());
    assert!(queue.put_batch([""; 0]).unwrap().is_empty());
    assert!(spool.segments().is_empty());
    let ids = [0..8, 8..40, 40..41].map(|numbers| queue.put_batch(numbers.map(message)).unwrap());
    assert_eq!(drain_with_ids(&queue), (ids.into_iter().flatten().collect(), (0..41).collect()));
}

#[test]
fn a_batch_stops_at_its_count_or_at_what_is_ready() {
    let (_spool, queue) = filled(ten_per_segment(), 35);
    assert_fails!(queue.get_batch(BatchLimits::new(0)), InvalidOptions);
    assert_eq!(ack_batch(&queue, BatchLimits::new(1)), [0]);
    assert_eq!(ack_batch(&queue, BatchLimits::new(21).linger(HOUR)), Vec::from_iter(1..22));
    assert_eq!(ack_batch(&queue, BatchLimits::new(500)), Vec::from_iter(22..35));
    assert_eq!(queue.depth(), 0);
}

#[test]
fn a_batch_stops_at_its_bytes_and_a_larger_message_comes_alone() {
    let (_spool, queue) = fresh(untimed());
    for (nth, len) in (0..).zip([50, 50, 60, 41, 101, 8, 500, 100]) {
        queue.put(sized(nth, len)).unwrap();
    }
    let limits = BatchLimits::new(9).bytes(100).linger(HOUR);
    for expected in [&[0, 1][..], &[2], &[3], &[4], &[5], &[6], &[7]] {
        assert_eq!(ack_batch(&queue, limits), expected);
    }
    assert_eq!(queue.stats().redeliveries, 0, "a message that did not fit was handed out");
}

#[test]
fn a_batch_is_empty_only_after_its_timeout() {
    let (_spool, queue) = fresh(untimed());
    let limits = BatchLimits::new(9).linger(HOUR).timeout(MOMENT);
    assert_eq!(assert_takes_a_moment(|| ack_batch(&queue, limits)), []);
}

#[test]
fn linger_runs_from_the_first_message() {
    let (_spool, queue) = fresh(untimed());
    let getter = park(&queue, |queue| ack_batch(&queue, BatchLimits::new(9).linger(MOMENT)));
    let batch = assert_takes_a_moment(|| {
        put(&queue, [0]);
        getter.join()
    });
    assert_eq!(batch, [0]);
}

#[test]
fn a_trickle_of_messages_does_not_prolong_the_linger() {
    let (_spool, queue) = fresh(untimed().max_in_flight(usize::MAX));
    let limits = BatchLimits::new(usize::MAX).linger(MOMENT);
    let getter = spawn(&queue, move |queue| queue.get_batch(limits));
    wait_until("the batch ends", || queue.put("drip").is_ok() && getter.is_finished());
    assert!(!getter.join().unwrap().is_empty());
}

#[test]
fn a_lingering_batch_takes_late_messages_whatever_its_timeout() {
    let (_spool, queue) = filled(untimed(), 1);
    let limits = BatchLimits::new(3).linger(Duration::MAX).timeout(Duration::ZERO);
    let getter = park(&queue, move |queue| ack_batch(&queue, limits));
    put(&queue, 1..5);
    assert_eq!(getter.join(), [0, 1, 2]);
}

#[test]
fn a_batch_is_settled_whole_or_message_by_message() {
    let (_spool, queue) = filled(untimed(), 6);
    let get = || queue.get_batch(BatchLimits::new(3)).unwrap();
    get().nack();
    drop(get());
    let batch = get();
    assert!((&batch).into_iter().all(|delivery| delivery.attempts() == 3));
    batch.retry_after(HOUR);

    assert_eq!(get().into_iter().nth(1).map(ack), Some(4));
    assert_eq!(drain(&queue), [3, 5]);
    assert_eq!((queue.depth(), queue.stats().retrying), (3, 3));
}

#[test]
fn close_during_a_linger_loses_nothing() {
    let (spool, queue) = filled(untimed(), 2);
    let getter = park(&queue, |queue| queue.get_batch(BatchLimits::new(9).linger(HOUR))?.ack());
    let queue = spool.reopen(queue);
    assert_fails!(getter.join(), Closed);
    assert_drains(&queue, 0..2);
}

#[test]
fn finish_refuses_puts_and_closes_for_getters_once_all_is_acked() {
    let (spool, queue) = filled(untimed(), 2);
    queue.finish();
    assert_fails!(queue.put("late"), Closed);
    assert_fails!(queue.put_from("source", 1, ["late"]), Closed);
    let [first, second] = take(&queue, 2).try_into().unwrap();
    assert!(queue.try_get().unwrap().is_none());

    let getter = park(&queue, |queue| queue.get().map(ack));
    first.retry_after(MOMENT);
    assert_eq!(getter.join().unwrap(), 0);

    let getters = [(); 3].map(|()| park(&queue, |queue| queue.get()));
    ack(second);
    for getter in getters {
        assert_fails!(getter.join(), Closed);
    }
    assert_fails!(queue.try_get(), Closed);
    queue.sync().unwrap();
    assert_drains(&spool.reopen(queue), []);
}

#[test]
fn finish_ends_a_linger_and_wakes_the_getters_of_an_empty_queue() {
    let (_spool, queue) = filled(untimed(), 2);
    let getter = park(&queue, |queue| ack_batch(&queue, BatchLimits::new(9).linger(HOUR)));
    queue.finish();
    assert_eq!(getter.join(), [0, 1]);

    let (_spool, queue) = fresh(untimed());
    let getter = park(&queue, |queue| queue.get_batch(BatchLimits::new(9)));
    queue.finish();
    assert_fails!(getter.join(), Closed);
}

#[test]
fn a_lingering_batch_does_not_hand_out_what_clear_has_removed() {
    let (_spool, queue) = filled(untimed(), 2);
    let getter = park(&queue, |queue| ack_batch(&queue, BatchLimits::new(3).linger(HOUR)));
    assert_eq!(queue.clear().unwrap(), 2);
    put(&queue, 2..5);
    assert_eq!(getter.join(), [2, 3, 4]);
}

#[test]
fn a_batch_that_is_still_lingering_has_counted_no_attempt() {
    let (spool, queue) = filled(untimed(), 1);
    let getter = spawn(&queue, |queue| queue.get_batch(BatchLimits::new(2).linger(HOUR)));
    wait_until("the message is held", || queue.stats().in_flight == 1);
    let queue = spool.reopen(queue);
    assert_fails!(getter.join(), Closed);
    assert_eq!(next(&queue).attempts(), 1);
}

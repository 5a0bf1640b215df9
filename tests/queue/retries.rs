//! `nack`, `retry_after`, `max_in_flight` and the count of attempts.

use crate::support::*;

fn attempts(deliveries: &[Delivery]) -> Vec<(u64, u32)> {
    deliveries.iter().map(|delivery| (number(delivery), delivery.attempts())).collect()
}

#[test]
fn redelivery_is_lowest_id_first_and_ahead_of_new_messages() {
    let (_spool, queue) = filled(ten_per_segment(), 30);
    let mut held = take(&queue, 25);
    fastrand::Rng::with_seed(6).shuffle(&mut held);
    held.into_iter().for_each(Delivery::nack);
    let expected = (0..30).map(|number| (number, if number < 25 { 2 } else { 1 }));
    assert_eq!(attempts(&take(&queue, 30)), Vec::from_iter(expected));
    assert_eq!(queue.stats().redeliveries, 25);
}

#[test]
fn a_worker_that_panics_loses_nothing() {
    let (_spool, queue) = filled(untimed(), 1);
    let delivery = next(&queue);
    let getter = park(&queue, |queue| queue.get().unwrap());
    let worker = std::thread::spawn(move || {
        let _held = delivery;
        std::panic::resume_unwind(Box::new("a bug in the worker"));
    });
    assert!(worker.join().is_err());
    assert_eq!(attempts(&[getter.join()]), [(0, 2)]);
}

#[test]
fn later_messages_flow_while_one_waits_for_its_retry() {
    let (spool, queue) = filled(ten_per_segment(), 25);
    next(&queue).retry_after(HOUR);
    next(&queue).retry_after(Duration::MAX);
    assert_eq!(drain(&queue), Vec::from_iter(2..25));
    let stats = queue.stats();
    assert_eq!((stats.depth, stats.in_flight, stats.retrying), (2, 0, 2));
    assert_eq!(queue.peek().unwrap(), None);

    let queue = spool.reopen(queue);
    assert!(queue.try_get().unwrap().is_none(), "a restart ends no wait");
    queue.consumer("default").unwrap().retry_now().unwrap();
    assert_eq!(attempts(&take(&queue, 2)), [(0, 2), (1, 2)]);
}

#[test]
fn a_retry_comes_no_sooner_than_asked_and_wakes_a_getter() {
    let (_spool, queue) = filled(untimed(), 2);
    next(&queue).retry_after(HOUR);
    let mut delivery = next(&queue);
    for attempt in 2..5 {
        let getter = park(&queue, |queue| queue.get().unwrap());
        delivery = assert_takes_a_moment(|| {
            delivery.retry_after(MOMENT);
            getter.join()
        });
        assert_eq!((number(&delivery), delivery.attempts()), (1, attempt));
    }
}

#[test]
fn retries_that_are_due_come_lowest_id_first() {
    let (_spool, queue) = filled(untimed(), 4);
    for (delivery, millis) in take(&queue, 3).into_iter().zip([30, 20, 0]) {
        delivery.retry_after(Duration::from_millis(millis));
    }
    std::thread::sleep(MOMENT);
    assert_drains(&queue, 0..4);
}

#[test]
fn at_max_in_flight_a_get_only_redelivers_until_an_ack() {
    let (_spool, queue) = filled(untimed().max_in_flight(3), 10);
    let batch = queue.get_batch(BatchLimits::new(10)).unwrap();
    let [first, second, third] = Vec::from_iter(batch).try_into().unwrap();
    assert!(queue.try_get().unwrap().is_none());

    second.nack();
    let _second = next(&queue);
    assert!(queue.try_get().unwrap().is_none(), "a redelivered message counts");

    let getter = park(&queue, |queue| queue.get().unwrap());
    ack(third);
    assert_eq!(numbers(&[first, getter.join()]), [0, 3]);
}

#[test]
fn the_default_max_in_flight_is_16_384_and_all_of_them_survive_a_restart() {
    let (spool, queue) = fresh(untimed());
    queue.put_batch((0..20_000).map(message)).unwrap();
    let batch = queue.get_batch(BatchLimits::new(usize::MAX)).unwrap();
    assert_eq!(batch.len(), 16_384);
    let (even, _odd): (Vec<_>, Vec<_>) = batch.into_iter().partition(|one| one.id() % 2 == 0);
    ack_all(even);

    queue.close().unwrap();
    let queue = spool.open_with(untimed().max_in_flight(1));
    assert_drains(&queue, (0..20_000).filter(|number| number % 2 == 1 || *number >= 16_384));
}

#[test]
fn attempts_add_up_over_restarts() {
    for ending in Ending::RECORDED {
        let mut spool = Wreck::new(untimed(), 3, ending).damaged(|_| {});
        for life in 0..4 {
            let queue = spool.open();
            next(&queue).nack();
            let held = take(&queue, 2);
            assert_eq!(attempts(&held), [(0, 2 * life + 2), (1, life + 1)]);
            let left = ending.leave(&spool, &queue);
            drop(queue);
            spool = left;
        }
        assert_eq!(attempts(&take(&spool.open(), 3)), [(0, 9), (1, 5), (2, 1)]);
    }
}

#[test]
fn the_timer_records_the_attempt_of_a_message_that_kills_its_worker() {
    let (spool, queue) = filled(defaults().sync_interval(MOMENT), 1);
    queue.sync().unwrap();
    let _held = next(&queue);
    wait_until("the attempt is recorded", || next(&spool.killed().open()).attempts() == 2);
}

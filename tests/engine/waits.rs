//! Messages that wait: `retry_after`, `retry_now`, `finish`, and a clock that is wrong.

use std::time::UNIX_EPOCH;

use crate::machine::*;

#[test]
fn retry_after_survives_a_restart() {
    for crash in [None, Some(Crash::Kill), Some(Crash::PowerCut)] {
        let (disk, queue) = started(&plain(), 1);
        next(&queue).retry_after(HOUR);
        disk.wait(MINUTE);
        match crash {
            Some(crash) => disk.restart(Some(queue), crash),
            None => drop(queue),
        }
        disk.wait(MINUTE);
        let queue = disk.open(&plain()).unwrap();
        assert_eq!(next_after(&disk, &queue, HOUR - 2 * MINUTE).attempts(), 2);
    }
}

#[test]
fn waiting_messages_hold_up_others_only_beyond_max_scheduled() {
    let (_disk, queue) = started(&plain().max_in_flight(2).max_scheduled(10), 20);
    for _ in 0..12 {
        assert!(!queue.stats().stalled);
        next(&queue).retry_after(HOUR);
    }
    default(&queue).assert_nothing_is_ready();
    assert!(queue.stats().stalled);
}

#[test]
fn retrying_counts_both_kinds_of_wait_and_scheduled_adds_the_dead() {
    let (disk, queue) = started(&plain(), 4);
    route(&disk, &queue, &plain(), 5).close().unwrap();
    next(&queue).retry_after(HOUR);
    next(&queue).retry_at(disk.clock() + HOUR);
    next(&queue).reject().unwrap();
    let _held = next(&queue);
    disk.wait(MINUTE);
    let stats = queue.stats();
    assert_eq!((stats.retrying, stats.scheduled, stats.in_flight, stats.pending), (2, 3, 1, 4));
}

#[test]
fn finish_waits_for_the_retries_within_a_minute_and_for_no_others() {
    let (disk, queue) = started(&plain(), 3);
    next(&queue).retry_after(MINUTE + 31 * SECOND);
    next(&queue).retry_at(disk.clock() + MINUTE + 29 * SECOND);
    next(&queue).retry_after(40 * SECOND);
    disk.wait(30 * SECOND);
    queue.finish();
    assert_eq!(ack(next_after(&disk, &queue, 10 * SECOND)), 2);
    // The minute counts from the call of `finish`, or a message could fail for ever.
    next_after(&disk, &queue, 49 * SECOND).retry_after(5 * SECOND);
    let start = disk.uptime();
    assert_fails!(queue.get(), Closed);
    assert_eq!(disk.uptime(), start);
    assert_eq!(reopened(&disk, queue, &plain()).stats().retrying, 2);
}

#[test]
fn retry_now_ends_every_wait_of_its_own_consumer() {
    let options = plain().consumers(["a", "b"]);
    let (disk, queue) = started(&options, 3);
    for consumer in consumers(&queue, ["a", "b"]) {
        consumer.ready().retry_at(disk.clock() + 2 * HOUR);
        consumer.ready().retry_after(HOUR);
    }
    let queue = reopened(&disk, queue, &options);
    let [a, b] = consumers(&queue, ["a", "b"]);
    a.retry_now().unwrap();
    assert_eq!((a.stats().retrying, b.stats().retrying), (0, 2));

    // The next checkpoint records it.
    disk.wait(2 * SECOND);
    disk.restart(Some(queue), Crash::PowerCut);
    assert_fails!(a.retry_now(), Closed);
    let [a, b] = consumers(&disk.open(&options).unwrap(), ["a", "b"]);
    assert_eq!((a.drain(), b.drain()), (vec![0, 1, 2], vec![2]));
}

#[test]
fn retry_now_ends_a_pause_and_the_wait_of_a_drop_but_revives_no_dead_letter() {
    let (disk, queue) = started(&plain(), 4);
    route(&disk, &queue, &plain(), 5).close().unwrap();
    let [dead, dropped, paused] = take(&queue, 3).try_into().unwrap();
    dead.reject().unwrap();
    drop(dropped);
    paused.back_off(HOUR);
    default(&queue).assert_nothing_is_ready();
    default(&queue).retry_now().unwrap();
    assert_eq!((drain(&queue), queue.stats().scheduled), (vec![1, 2, 3], 1));
}

#[test]
fn retry_now_wakes_every_getter_that_it_has_a_message_for() {
    let queue = threaded().open(&plain()).unwrap();
    put(&queue, 0..3);
    for delivery in take(&queue, 3) {
        delivery.retry_after(HOUR);
    }
    let getters = [(); 3].map(|()| park(&queue, |queue| queue.get().unwrap()));
    default(&queue).retry_now().unwrap();
    let mut numbers = ack_all(getters.map(Task::join));
    numbers.sort();
    assert_eq!(numbers, [0, 1, 2]);
}

#[test]
fn a_clock_that_goes_back_lengthens_no_wait() {
    for step in [SECOND, 24 * HOUR, 400_000 * HOUR] {
        let (disk, queue) = started(&plain(), 3);
        next(&queue).retry_after(2 * MINUTE);
        next(&queue).retry_at(disk.clock() + 3 * MINUTE);
        disk.wait(MINUTE);
        disk.set_clock(disk.clock() - step);
        next(&queue).retry_at(disk.clock() + 3 * MINUTE);
        for number in 0..3 {
            assert_eq!(ack(next_after(&disk, &queue, MINUTE)), number);
        }
    }
}

#[test]
fn after_a_boot_in_1970_waits_count_from_the_last_checkpoint() {
    let (disk, mut queue) = started(&plain(), 1);
    next(&queue).retry_after(HOUR);
    for _ in 0..3 {
        disk.wait(10 * MINUTE);
        queue.close().unwrap();
        disk.set_clock(UNIX_EPOCH + SECOND);
        queue = disk.open(&plain()).unwrap();
    }
    assert_eq!(ack(next_after(&disk, &queue, 30 * MINUTE)), 0);
}

#[test]
fn a_wait_ends_on_time_when_the_clock_is_corrected_after_a_boot_in_1970() {
    let (disk, queue) = started(&plain(), 1);
    next(&queue).retry_after(HOUR);
    disk.wait(SECOND);
    disk.restart(Some(queue), Crash::PowerCut);
    disk.advance(20 * MINUTE - SECOND);
    disk.set_clock(UNIX_EPOCH);
    let queue = disk.open(&plain()).unwrap();
    disk.wait(10 * MINUTE);
    disk.set_clock(disk.true_time());
    assert_eq!(ack(next_after(&disk, &queue, 30 * MINUTE)), 0);
}

#[test]
fn the_longest_waits_are_stored_and_can_be_ended() {
    let (disk, queue) = started(&plain(), 2);
    next(&queue).retry_after(Duration::MAX);
    next(&queue).retry_at(UNIX_EPOCH + Duration::from_secs(1 << 39));
    let queue = reopened(&disk, queue, &plain());
    disk.wait(10_000 * HOUR);
    default(&queue).assert_nothing_is_ready();
    default(&queue).retry_now().unwrap();
    assert_drains(&queue, 0..2);
}

#[test]
fn a_redrive_takes_a_message_whose_wait_is_over() {
    let (disk, queue) = started(&plain(), 1);
    let target = disk.open_named(&plain(), "target").unwrap();
    next(&queue).retry_after(MINUTE);
    assert_eq!(queue.redrive(&target, |_| true).unwrap(), 0);
    disk.wait(MINUTE);
    assert_eq!(queue.redrive(&target, |_| true).unwrap(), 1);
    assert_drains(&target, [0]);
}

#[test]
fn after_finish_a_batch_stops_lingering_once_another_call_has_taken_the_last_message() {
    let queue = threaded().open(&plain().max_in_flight(1)).unwrap();
    let last = queue.put_batch((0..2).map(message)).unwrap().end - 1;
    let get = spawn(&queue, |queue| queue.get_batch(BatchLimits::new(10).linger(HOUR)));
    wait_until("the batch has begun", || queue.stats().in_flight == 1);
    queue.finish();
    // The batch looks again, and waits on for the unread message.
    std::thread::sleep(50 * MILLISECOND);
    assert!(default(&queue).remove(last).unwrap());
    assert_eq!(numbers(&get.join().unwrap()), [0]);
}

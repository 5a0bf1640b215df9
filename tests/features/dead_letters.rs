//! Messages that fail too often move to another queue.

use crate::common::*;

/// A queue, and the one that takes its dead letters.
struct Pair {
    spool: Spool,
    jobs: Queue,
    dead_spool: Spool,
    dead: Queue,
}

impl Pair {
    fn new(messages: u64, max_failures: u32) -> Self {
        Self::with(untimed(), untimed(), messages, max_failures)
    }

    fn with(options: Options, dead_options: Options, messages: u64, max_failures: u32) -> Self {
        let ((spool, jobs), (dead_spool, dead)) = (filled(options, messages), fresh(dead_options));
        default(&jobs).dead_letters(&dead, max_failures).unwrap();
        Self { spool, jobs, dead_spool, dead }
    }

    #[track_caller]
    fn await_dead_letters(&self, count: u64) -> Vec<u64> {
        wait_until("the dead letters move", || self.jobs.stats().dead_lettered == count);
        drain(&self.dead)
    }

    /// Closing a queue completes the moves that are under way.
    #[track_caller]
    fn assert_none_is_dead(&self) {
        self.jobs.close().unwrap();
        assert_eq!((self.jobs.stats().dead_lettered, self.dead.depth()), (0, 0));
    }
}

#[test]
fn each_kind_of_failure_counts_towards_max_failures() {
    let failures: [fn(&Queue); 8] = [
        |it| default(it).awaited().nack(),
        |it| drop(default(it).awaited()),
        |it| default(it).awaited().retry_after(Duration::from_millis(1)),
        |it| default(it).awaited().retry_at(SystemTime::now()),
        |it| it.get_batch(BatchLimits::new(5)).unwrap().nack(),
        |it| drop(it.get_batch(BatchLimits::new(5)).unwrap()),
        |it| it.get_batch(BatchLimits::new(5)).unwrap().retry_at(SystemTime::now()),
        |it| drop(it.read_chan().recv().unwrap()),
    ];
    let check = |fail: fn(&Queue)| {
        let pair = Pair::new(1, 3);
        (0..3).for_each(|_| fail(&pair.jobs));
        assert_eq!(pair.await_dead_letters(1), [0]);
        let stats = pair.jobs.stats();
        assert_eq!((stats.depth, stats.acks, stats.redeliveries), (0, 1, 2));
    };
    // All at once, because a drop waits for seconds.
    std::thread::scope(|scope| _ = failures.map(|fail| scope.spawn(move || check(fail))));
}

#[test]
fn the_last_failure_does_not_wait_out_its_delay() {
    let pair = Pair::new(2, 1);
    next(&pair.jobs).retry_after(HOUR);
    next(&pair.jobs).retry_at(in_an_hour());
    assert_eq!(pair.await_dead_letters(2), [0, 1]);
}

#[test]
fn back_off_is_no_failure() {
    let pair = Pair::new(3, 1);
    for _ in 0..5 {
        next(&pair.jobs).back_off(Duration::ZERO);
        pair.jobs.get_batch(BatchLimits::new(3)).unwrap().back_off(Duration::ZERO);
    }
    pair.assert_none_is_dead();
}

#[test]
fn being_in_flight_at_close_is_no_failure() {
    let mut pair = Pair::new(3, 1);
    for attempts in 1..=5 {
        let held = take(&pair.jobs, 3);
        assert!(held.iter().all(|job| job.attempts() == attempts));
        pair.jobs = pair.spool.reopen(pair.jobs);
        drop(held);
        default(&pair.jobs).dead_letters(&pair.dead, 1).unwrap();
    }
    pair.assert_none_is_dead();
}

#[test]
fn waiting_unreceived_in_a_channel_is_no_failure() {
    let pair = Pair::new(30, 1);
    let channel = default(&pair.jobs).read_chan_buffered(8);
    wait_until("the buffer is full", || channel.len() == 8);
    drop(channel);
    wait_until("nothing is in flight", || pair.jobs.stats().in_flight == 0);

    let _never_received = (pair.jobs.read_chan(), default(&pair.jobs).read_chan_buffered(8));
    wait_until("the buffer is full again", || pair.jobs.stats().in_flight >= 8);
    pair.assert_none_is_dead();
    assert_eq!(snapshot(&pair.spool).consumers[0].failing, 0);
}

#[cfg(feature = "async")]
#[test]
fn a_cancelled_async_get_is_no_failure() {
    use futures_lite::future::{block_on, poll_once};

    let pair = Pair::new(2, 2);
    for _ in 0..5 {
        let lingering = pair.jobs.get_batch_async(BatchLimits::new(5).linger(HOUR));
        let mut lingering = std::pin::pin!(lingering);
        for _ in 0..3 {
            assert!(block_on(poll_once(&mut lingering)).is_none());
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    pair.assert_none_is_dead();
    assert_eq!(snapshot(&pair.spool).consumers[0].failing, 0);
}

#[test]
fn failures_add_up_across_restarts() {
    let mut pair = Pair::new(1, 3);
    for ending in Ending::RECORDED {
        next(&pair.jobs).nack();
        pair.spool = ending.leave(&pair.spool, &pair.jobs);
        pair.jobs = pair.spool.open();
        default(&pair.jobs).dead_letters(&pair.dead, 3).unwrap();
    }
    assert_eq!(pair.dead.depth(), 0);
    next(&pair.jobs).nack();
    assert_eq!(pair.await_dead_letters(1), [0]);
}

#[test]
fn the_setting_lasts_until_close_and_keeps_the_target_open_until_then() {
    let Pair { spool, jobs, dead_spool, dead } = Pair::new(2, 1);
    drop(dead);
    assert_fails!(dead_spool.try_open(), Locked);
    next(&jobs).nack();
    let jobs = spool.reopen(jobs);
    (0..5).for_each(|_| next(&jobs).nack());
    assert_eq!((drain(&jobs), drain(&dead_spool.open())), (vec![1], vec![0]));
}

#[test]
fn a_dead_letter_is_synced_before_it_is_acked() {
    let pair = Pair::new(1, 1);
    next(&pair.jobs).nack();
    wait_until("it is acked", || pair.jobs.depth() == 0);
    assert_eq!((pair.dead.depth(), pair.dead.stats().unsynced_bytes), (1, 0));
}

#[test]
fn reject_makes_a_dead_letter_at_once() {
    let pair = Pair::new(5, 100);
    next(&pair.jobs).reject().unwrap();
    pair.jobs.get_batch(BatchLimits::new(3)).unwrap().reject().unwrap();
    assert_eq!(drain(&pair.jobs), [4]);
    assert_eq!(pair.await_dead_letters(4), [0, 1, 2, 3]);
}

#[test]
fn reject_without_a_dead_letter_queue_is_an_error_and_a_nack() {
    let (_spool, queue) = filled(untimed(), 3);
    assert_mentions(&assert_fails!(next(&queue).reject(), InvalidOptions), &[&"dead-letter"]);
    assert_fails!(queue.get_batch(BatchLimits::new(2)).unwrap().reject(), InvalidOptions);
    assert_eq!(take(&queue, 3).iter().map(Delivery::attempts).collect::<Vec<_>>(), [3, 2, 1]);
}

#[test]
fn a_finished_queue_ends_once_its_dead_letters_have_moved() {
    let pair = Pair::new(1, 1);
    pair.jobs.finish();
    next(&pair.jobs).nack();
    assert_fails!(pair.jobs.get_timeout(PATIENCE), Closed);
    assert_eq!((pair.jobs.depth(), pair.dead.depth()), (0, 1));
}

#[test]
fn each_consumer_has_its_own_dead_letters() {
    let (_spool, queue) = filled(untimed().consumers(["strict", "lenient", "plain"]), 1);
    let [strict, lenient, plain] = consumers(&queue, ["strict", "lenient", "plain"]);
    let (_dead_spool, dead) = fresh(untimed());
    strict.dead_letters(&dead, 1).unwrap();
    lenient.dead_letters(&dead, 3).unwrap();
    [&strict, &lenient, &lenient, &plain, &plain].iter().for_each(|it| it.ready().nack());
    wait_until("it is moved", || strict.depth() == 0);
    assert_eq!([drain(&dead), lenient.drain(), plain.drain()], [[0]; 3]);
}

#[test]
fn one_bad_message_does_not_take_499_good_ones_with_it() {
    for max_failures in [1, 2, 3] {
        let pair = Pair::new(500, max_failures);
        pair.jobs.finish();
        let (mut delivered, mut bad_batches) = (Vec::new(), Vec::new());
        while let Ok(batch) = pair.jobs.get_batch(BatchLimits::new(500)) {
            match numbers(&batch).contains(&123) {
                true => bad_batches.push(batch.len()),
                false => delivered.extend(ack_all(batch)),
            }
        }
        assert_eq!((bad_batches.len(), bad_batches.last()), (max_failures as usize, Some(&1)));
        assert_eq!(delivered, Vec::from_iter(all_but(500, 123..124)));
        assert_eq!(pair.await_dead_letters(1), [123]);
    }
}

#[test]
fn a_last_try_is_not_joined_by_new_messages_while_its_batch_lingers() {
    let pair = Pair::new(1, 2);
    next(&pair.jobs).nack();
    put(&pair.jobs, 1..4);
    let get = spawn(&pair.jobs, |jobs| jobs.get_batch(BatchLimits::new(10).linger(HOUR)));
    assert_eq!(numbers(&get.join().unwrap()), [0]);
}

#[test]
fn while_the_target_is_full_dead_letters_count_as_scheduled_and_others_flow() {
    for when_full in [WhenFull::Block, WhenFull::Reject] {
        let capped = untimed().max_disk_bytes(16 * KIB).when_full(when_full);
        let pair = Pair::with(untimed().max_in_flight(4), capped, 301, 1);
        for n in 0..300 {
            let job = default(&pair.jobs).awaited();
            assert_eq!(number(&job), n);
            job.nack();
        }
        assert_eq!(ack(default(&pair.jobs).awaited()), 300);
        wait_until("the target is found full", || {
            let lines = pair.spool.warnings();
            lines.iter().any(|line| line.contains("dead letters") && line.contains("cap"))
        });
        let stats = pair.jobs.stats();
        assert!(stats.scheduled > 200 && stats.scheduled == stats.depth, "{stats:?}");

        let moved = ack_all((0..300).map(|_| default(&pair.dead).awaited()));
        assert_eq!(moved, range(0..300));
        wait_until("all are acked", || pair.jobs.depth() == 0);
    }
}

#[test]
fn dead_letters_that_wait_for_room_hold_up_neither_finish_nor_close_and_are_kept() {
    let mut pair = Pair::with(untimed(), untimed().max_disk_bytes(16 * KIB), 100, 5);
    take(&pair.jobs, 100).into_iter().for_each(|job| job.reject().unwrap());
    pair.jobs.finish();
    assert_fails!(pair.jobs.get_timeout(PATIENCE), Closed);
    pair.jobs = pair.spool.reopen(pair.jobs);
    let mut moved = drain(&pair.dead);
    assert_eq!(moved.len() as u64 + pair.jobs.depth(), 100);

    default(&pair.jobs).dead_letters(&pair.dead, 5).unwrap();
    default(&pair.jobs).assert_nothing_is_ready();
    moved.extend(pair.await_dead_letters(100 - moved.len() as u64));
    assert_eq!(moved, range(0..100));
}

#[test]
fn a_message_that_the_target_can_never_take_stays_dead_and_is_logged() {
    type Prepare = fn(&Queue);
    let cases: [(Options, Prepare, &str); 4] = [
        (untimed(), |dead| dead.close().unwrap(), "closed"),
        (untimed(), Queue::finish, "closed"),
        (untimed().max_message_bytes(100), |_| (), "max_message_bytes"),
        (untimed().max_disk_bytes(16 * KIB), |_| (), "max_disk_bytes"),
    ];
    for (options, prepare, reason) in cases {
        let pair = Pair::with(untimed(), options, 0, 1);
        let id = pair.jobs.put(sized(0, 20 * KIB)).unwrap();
        prepare(&pair.dead);
        next(&pair.jobs).nack();
        pair.jobs.finish();
        assert_fails!(pair.jobs.get_timeout(PATIENCE), Closed);
        assert_eq!(pair.jobs.stats().scheduled, 1);
        wait_until("it is logged", || pair.spool.warnings().iter().any(|it| it.contains(reason)));
        pair.assert_none_is_dead();
        pair.spool.assert_quiet();
        assert_eq!(drain_with_ids(&pair.spool.open()), (vec![id], vec![0]));
    }
}

#[test]
fn a_message_that_the_target_can_never_take_does_not_starve_later_ones() {
    let pair = Pair::with(untimed(), untimed().max_message_bytes(100), 0, 1);
    pair.jobs.put(sized(0, 200)).unwrap();
    put(&pair.jobs, 1..4);
    wait_until("the others are dead letters", || {
        drop(pair.jobs.try_get().unwrap());
        pair.jobs.depth() == 1
    });
    assert_eq!(drain(&pair.dead), [1, 2, 3]);
}

#[test]
fn a_cycle_and_zero_failures_are_refused_and_change_nothing() {
    let [(spool, first), (_second_spool, second), (third_spool, third)] =
        [(); 3].map(|()| filled(untimed(), 1));
    for (target, max_failures) in [(&first, 1), (&second, 0)] {
        let call = || default(&first).dead_letters(target, max_failures);
        assert_fails!(assert_changes_nothing(&spool, call), InvalidOptions);
    }
    default(&first).dead_letters(&second, 1).unwrap();
    default(&second).dead_letters(&third, 1).unwrap();
    for target in [&first, &second] {
        let call = || default(&third).dead_letters(target, 1);
        let error = assert_fails!(assert_changes_nothing(&third_spool, call), InvalidOptions);
        assert_mentions(&error, &[&"come back"]);
    }
    assert_fails!(next(&third).reject(), InvalidOptions);

    // Closing a queue ends its part in a cycle.
    second.close().unwrap();
    default(&third).dead_letters(&first, 1).unwrap();
}

#[test]
fn a_second_call_replaces_the_target_and_the_limit() {
    let pair = Pair::new(1, 2);
    next(&pair.jobs).nack();
    let (_other_spool, other) = fresh(untimed());
    default(&pair.jobs).dead_letters(&other, 3).unwrap();
    (0..2).for_each(|_| next(&pair.jobs).nack());
    assert_eq!((pair.await_dead_letters(1), drain(&other)), (vec![], vec![0]));
}

#[test]
fn many_workers_settle_each_message_exactly_once() {
    let pair = Pair::with(small_segments(), untimed(), 600, 3);
    pair.jobs.finish();
    let workers = spawn_many(&pair.jobs, 4, |jobs, _| {
        let ready = std::iter::from_fn(|| jobs.get().ok());
        ack_all(ready.filter(|job| u64::from(job.attempts()) > number(job) % 4))
    });
    let (hopeless, good): (Vec<_>, _) = (0..600).partition(|n| n % 4 == 3);
    assert_eq!(gather(workers), good);
    let mut dead = pair.await_dead_letters(150);
    dead.sort();
    assert_eq!(dead, hopeless);
    default(&pair.jobs).assert_accounted(0);
}

//! `Queue::redrive`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use diskq::DeadLetter;

use crate::support::*;

/// A source with the messages `0..count`, and an empty target.
fn pair(options: Options, count: u64) -> (Queue, Queue, [Spool; 2]) {
    let (source_spool, source) = filled(options, count);
    let (target_spool, target) = fresh(untimed());
    (source, target, [source_spool, target_spool])
}

/// Acks all that is ready, none of which may have failed.
#[track_caller]
pub fn drain_unfailed(queue: &Queue) -> Vec<u64> {
    let ready = std::iter::from_fn(|| queue.try_get().unwrap());
    ready.inspect(|delivery| assert_eq!(delivery.failures(), 0)).map(ack).collect()
}

#[test]
fn it_moves_everything_in_order_and_durably() {
    let (source, target, spools) = pair(untimed().segment_bytes(64 * KIB), 5000);
    put(&target, [7777]);
    assert_eq!(source.redrive(&target, |_| true).unwrap(), 5000);
    assert_eq!(target.stats().unsynced_bytes, 0);
    assert!(target.stats().syncs < 20, "{:?}", target.stats());
    assert_eq!(spools[0].killed().open().depth(), 0);
    assert_eq!(drain(&target), Vec::from_iter([7777].into_iter().chain(0..5000)));
    assert_eq!(source.redrive(&target, |_| panic!("there is nothing to filter")).unwrap(), 0);
}

#[test]
fn the_filter_sees_records_and_the_target_gets_payloads() {
    let (jobs, dead, _spools) = pair(untimed(), 3);
    jobs.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    for reason in ["timeout", "malformed", "timeout"] {
        next(&jobs).with_reason(reason).nack();
    }
    wait_until("they are moved", || jobs.depth() == 0);
    put(&dead, [3]);
    let is_wanted = |message: &Delivery| {
        DeadLetter::parse(message).is_none_or(|letter| letter.reason == Some("timeout"))
    };
    assert_eq!(dead.redrive(&jobs, is_wanted).unwrap(), 3);
    assert_eq!(drain_unfailed(&jobs), [0, 2, 3]);
    assert_eq!(DeadLetter::parse(&next(&dead)).unwrap().payload, message(1));
}

#[test]
fn it_passes_over_more_than_max_in_flight_and_counts_no_failure() {
    for max_in_flight in [1, 4] {
        let (source, target, [spool, _target]) = pair(untimed().max_in_flight(max_in_flight), 300);
        let mut seen = Vec::new();
        let moved = source.redrive(&target, |message| {
            seen.push(number(message));
            number(message) % 100 == 99
        });
        assert_eq!((moved.unwrap(), seen), (3, Vec::from_iter(0..300)));
        assert_eq!(drain(&target), [99, 199, 299]);
        let others = Vec::from_iter((0..300).filter(|number| number % 100 != 99));
        assert_eq!(drain_unfailed(&spool.killed().open()), others);
        assert_eq!(drain_unfailed(&source), others);
    }
}

#[test]
fn a_crash_in_the_middle_loses_nothing() {
    let (source, target, spools) = pair(untimed().max_in_flight(8), 30);
    let check_crash = |message: &Delivery| {
        source.sync().unwrap();
        let mut found = spools.each_ref().map(|spool| drain(&spool.killed().open())).concat();
        found.sort();
        found.dedup();
        assert_eq!(found, Vec::from_iter(0..30));
        !number(message).is_multiple_of(3)
    };
    assert_eq!(source.redrive(&target, check_crash).unwrap(), 20);
}

#[test]
fn beyond_max_scheduled_it_stops_and_says_how_many_it_moved() {
    let options = || untimed().max_in_flight(4).max_scheduled(10);
    let is_even = |message: &Delivery| number(message).is_multiple_of(2);
    let (source, target, _spools) = pair(options(), 21);
    assert_eq!(source.redrive(&target, is_even).unwrap(), 11);

    let (source, target, _spools) = pair(options(), 40);
    let error = assert_fails!(source.redrive(&target, is_even), InvalidOptions);
    assert_mentions(&error, &[&"11 moved", &"max_scheduled, 10"]);
    assert_eq!(drain(&target), Vec::from_iter((0..21).step_by(2)));
    assert_eq!(drain_unfailed(&source), Vec::from_iter((1..21).step_by(2).chain(21..40)));
}

#[test]
fn it_ends_though_its_messages_die_again_at_once() {
    let (dead, jobs, _spools) = pair(untimed().max_in_flight(2), 4);
    jobs.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    let let_them_die = || {
        while let Some(job) = jobs.try_get().unwrap() {
            job.nack();
        }
        wait_until("they are back", || jobs.depth() == 0);
        true
    };
    assert_eq!(dead.redrive(&jobs, |_| let_them_die()).unwrap(), 4);
    let_them_die();
    assert_eq!(dead.redrive(&jobs, |_| true).unwrap(), 4);
    assert_eq!(drain(&jobs), [0, 1, 2, 3]);
}

#[test]
fn it_leaves_alone_what_is_in_flight_or_waits_for_a_retry() {
    let (source, target, _spools) = pair(untimed(), 4);
    let [held, waiting, nacked] = take(&source, 3).try_into().unwrap();
    waiting.retry_after(HOUR);
    nacked.nack();
    assert_eq!(source.redrive(&target, |_| true).unwrap(), 2);
    assert_eq!((drain(&target), ack(held), source.stats().retrying), (vec![2, 3], 0, 1));
}

#[test]
fn it_fails_if_others_hold_all_that_may_be_in_flight() {
    let (source, target, _spools) = pair(untimed().max_in_flight(2), 3);
    let held = take(&source, 2);
    let error = assert_fails!(source.redrive(&target, |_| true), InvalidOptions);
    assert_mentions(&error, &[&"0 moved"]);
    assert_eq!((ack_all(held), drain(&source)), (vec![0, 1], vec![2]));
}

#[test]
fn a_filter_that_panics_costs_no_message_and_counts_no_failure() {
    let (source, target, _spools) = pair(untimed().max_in_flight(8), 12);
    let filter = |message: &Delivery| match number(message) {
        6 => panic!("the filter has a fault"),
        number => number.is_multiple_of(2),
    };
    catch_unwind(AssertUnwindSafe(|| source.redrive(&target, filter))).unwrap_err();
    assert_eq!(drain(&target), [0, 2]);
    assert_eq!(drain_unfailed(&source), [1, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
}

#[test]
fn a_paused_source_is_redriven_and_stays_paused() {
    let (source, target, _spools) = pair(untimed(), 3);
    next(&source).back_off(HOUR);
    assert_eq!(source.redrive(&target, |message| number(message) != 1).unwrap(), 2);
    assert_eq!(drain(&target), [0, 2]);
    assert!(source.stats().paused && source.try_get().unwrap().is_none());
}

#[test]
fn a_finished_source_is_redriven_and_its_getters_get_the_rest() {
    let (source, target, _spools) = pair(untimed().max_in_flight(2), 3);
    source.finish();
    let mut getter = None;
    let moved = source.redrive(&target, |message| {
        if number(message) == 2 {
            getter = Some(park(&source, |source| ack(source.get().unwrap())));
        }
        number(message) != 0
    });
    assert_eq!((moved.unwrap(), getter.unwrap().join(), drain(&target)), (2, 0, vec![1, 2]));
    assert_fails!(source.get(), Closed);
}

#[test]
fn a_target_that_fills_up_keeps_what_fits_and_the_source_the_rest() {
    let (_spool, source) = fresh(untimed());
    let (_target_spool, target) = fresh(untimed().max_disk_bytes(MIB).when_full(WhenFull::Reject));
    put_sized(&source, 0..200, 10 * KIB);
    assert_fails!(source.redrive(&target, |_| true), Full);
    let moved = target.depth();
    assert!(moved > 0);
    assert_eq!(drain(&target), Vec::from_iter(0..moved));
    assert_eq!(drain_unfailed(&source), Vec::from_iter(moved..200));
}

#[test]
fn it_waits_for_room_in_a_target_that_blocks() {
    let (_spool, source) = fresh(untimed());
    let (_target_spool, target) = fresh(Options::new().sync_interval(HOUR).max_disk_bytes(MIB));
    put_sized(&source, 0..200, 10 * KIB);
    let redrive = park(&target, move |target| source.redrive(&target, |_| true).unwrap());
    for number in 0..200 {
        assert_eq!(ack(target.get_timeout(PATIENCE).unwrap().unwrap()), number);
    }
    assert_eq!(redrive.join(), 200);
}

#[test]
fn a_message_that_the_target_refuses_stops_it_there() {
    let (_spool, source) = fresh(untimed());
    let (_target_spool, target) = fresh(untimed().max_message_bytes(100));
    source.put_batch([sized(0, 100), sized(1, 101), sized(2, 100)]).unwrap();
    assert_fails!(source.redrive(&target, |_| true), MessageSize);
    assert_eq!((drain(&target), drain_unfailed(&source)), (vec![0], vec![1, 2]));
}

#[test]
fn a_closed_source_or_target_is_an_error() {
    let (source, target, _spools) = pair(untimed(), 3);
    target.close().unwrap();
    assert_fails!(source.redrive(&target, |_| true), Closed);
    assert_fails!(target.redrive(&source, |_| true), Closed);
    assert_eq!(drain_unfailed(&source), [0, 1, 2]);
}

#[test]
fn a_queue_is_not_redriven_to_itself() {
    let (_spool, queue) = filled(untimed(), 2);
    let error = assert_fails!(queue.redrive(&queue.clone(), |_| true), InvalidOptions);
    assert_mentions(&error, &[&"same queue"]);
    assert_eq!(drain_unfailed(&queue), [0, 1]);
}

#[cfg(feature = "encryption")]
#[test]
fn encrypted_messages_go_only_to_an_encrypted_target() {
    let (source, plain, [spool, _plain_spool]) = pair(untimed().encryption_key([1; 32]), 2);
    let error = assert_fails!(source.redrive(&plain, |_| true), InvalidOptions);
    assert_mentions(&error, &[&"encrypted"]);
    source.close().unwrap();
    let source = spool.open_with(untimed().decryption_key([1; 32]).keep_encryption(false));
    assert_fails!(source.redrive(&plain, |_| true), InvalidOptions);

    let (_target_spool, target) = fresh(untimed().encryption_key([2; 32]));
    assert_eq!(source.redrive(&target, |_| true).unwrap(), 2);
    assert_eq!((drain(&target), plain.depth()), (vec![0, 1], 0));
}

//! A seek adds to the backlog, and only `reset_to` and `Seek::End` take from it. A release brings a
//! message back without a failure.

use crate::common::*;

fn retaining() -> Options {
    small_segments().retain_acked(HOUR)
}

#[test]
fn a_seek_to_a_time_keeps_the_unread_messages_before_it() {
    let (spool, queue) = filled(retaining(), 100);
    std::thread::sleep(Duration::from_millis(3));
    let between = SystemTime::now();
    std::thread::sleep(Duration::from_millis(3));
    put(&queue, 100..110);
    for to in [Seek::Time(between), Seek::Time(in_an_hour()), Seek::Id(1_800_000_000)] {
        assert_eq!(default(&queue).seek(to).unwrap().depth, 110, "{to:?}");
        assert_eq!(queue.stats().skipped, 0);
        assert_drains(&spool.killed().open(), 0..110);
    }
    assert_eq!(default(&queue).reset_to(Seek::Time(between)).unwrap().depth, 10);
    assert_eq!(queue.stats().skipped, 100);
    assert_drains(&spool.killed().open(), 100..110);
    assert_drains(&queue, 100..110);
}

/// Messages 0 to 29, of which 0 and 1 are held, 2 is nacked, 3 and 4 wait, and the rest are acked.
/// Returns the ids, and the two deliveries.
fn in_every_state(queue: &Queue) -> (Vec<u64>, [Delivery; 2]) {
    let ids = put(queue, 0..30);
    let [first, second, nacked, delayed, scheduled] = take(queue, 5).try_into().unwrap();
    assert_eq!(drain(queue), range(5..30));
    nacked.nack();
    delayed.retry_after(HOUR);
    scheduled.retry_at(in_an_hour());
    (ids, [first, second])
}

#[test]
fn older_messages_keep_their_state_and_their_deliveries_still_count() {
    let (spool, queue) = fresh(retaining());
    let (ids, [acked, nacked]) = in_every_state(&queue);
    let (consumer, before) = (default(&queue), queue.stats());
    for target in [25, 20] {
        assert_eq!(consumer.seek(Seek::Id(ids[target])).unwrap().depth, 35 - target as u64);
    }
    let stats = queue.stats();
    assert_eq!((stats.skipped, stats.rewound, stats.in_flight), (0, 10, 2));
    assert_eq!((stats.retrying, stats.scheduled), (before.retrying, before.scheduled));
    assert_eq!(spool.killed().open().depth(), 15);

    acked.ack().unwrap();
    nacked.nack();
    let again = take(&queue, 2);
    assert!(again.iter().all(|delivery| delivery.attempts() == 2));
    assert_eq!((ack_all(again), drain(&queue)), (vec![1, 2], range(20..30)));
    assert_eq!(queue.depth(), 2, "the two that wait");
    consumer.assert_accounted(0);
}

#[test]
fn only_deliveries_from_the_target_on_lose_their_effect() {
    let (_spool, queue) = fresh(retaining());
    let ids = put(&queue, 0..6);
    let batch = queue.get_batch(BatchLimits::new(6)).unwrap();
    default(&queue).seek(Seek::Id(ids[2])).unwrap();
    // A later seek to a higher id does not make those of the first valid again.
    default(&queue).seek(Seek::Id(ids[4])).unwrap();
    batch.ack().unwrap();
    assert_drains(&queue, 2..6);
}

#[test]
fn a_seek_ahead_of_the_reader_brings_back_what_was_removed_there() {
    let (_spool, queue) = fresh(retaining());
    let (ids, consumer) = (put(&queue, 0..10), default(&queue));
    assert!(consumer.remove(ids[3]).unwrap() && consumer.remove(ids[7]).unwrap());
    assert_eq!(consumer.seek(Seek::Id(ids[5])).unwrap().depth, 9);
    assert_drains(&queue, (0..10).filter(|&nth| nth != 3));
}

#[test]
fn reset_to_discards_older_messages_in_every_state() {
    let (spool, queue) = fresh(retaining());
    let (ids, held) = in_every_state(&queue);
    assert_eq!(default(&queue).reset_to(Seek::Id(ids[20])).unwrap().depth, 10);
    drop(held);
    assert_eq!((queue.stats().skipped, queue.stats().rewound), (5, 10));
    assert_drains(&spool.killed().open(), 20..30);
    assert_drains(&queue, 20..30);
    default(&queue).assert_accounted(0);
}

#[test]
fn a_seek_to_the_end_discards_messages_in_every_state() {
    let (spool, queue) = fresh(retaining());
    let (_, held) = in_every_state(&queue);
    put(&queue, 30..33);
    assert_eq!(default(&queue).seek(Seek::End).unwrap().depth, 0);
    drop(held);
    assert_eq!(queue.stats().skipped, 8);
    assert_drains(&spool.killed().open(), []);
    assert_drains(&queue, []);
}

#[test]
fn a_release_brings_messages_back_at_once_and_makes_no_dead_letter() {
    let (_spool, queue) = filled(untimed(), 3);
    let (_dead_spool, dead) = fresh(untimed());
    default(&queue).dead_letters(&dead, 2).unwrap();
    for _ in 0..5 {
        let delivery = next(&queue);
        assert_eq!(number(&delivery), 0);
        delivery.release();
        let batch = queue.get_batch(BatchLimits::new(3)).unwrap();
        assert_eq!(numbers(&batch), [0, 1, 2]);
        batch.release();
    }
    // This is the first of the two failures that are allowed.
    next(&queue).nack();
    assert_drains(&queue, 0..3);
    queue.close().unwrap();
    assert_eq!(dead.depth(), 0);
}

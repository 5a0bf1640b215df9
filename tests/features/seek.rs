//! `Consumer::seek` and `reset_to`. tests/safety has what a seek keeps.

use std::thread;

use crate::common::*;

fn retaining() -> Options {
    small_segments().retain_acked(HOUR)
}

/// The depth, and whether there is a gap.
#[track_caller]
fn seek(consumer: &Consumer, to: Seek) -> (u64, bool) {
    let sought = consumer.seek(to).unwrap();
    assert_eq!(sought.depth, consumer.depth());
    (sought.depth, sought.has_gap)
}

/// The same for a reset.
#[track_caller]
fn reset_to(consumer: &Consumer, to: Seek) -> (u64, bool) {
    let sought = consumer.reset_to(to).unwrap();
    assert_eq!(sought.depth, consumer.depth());
    (sought.depth, sought.has_gap)
}

/// Sixty messages in single puts and batches, with some time between the puts. All are acked.
fn history(options: Options) -> (Spool, Queue, Vec<Record>) {
    let spool = Spool::fast(options);
    let queue = spool.open();
    for first in (0..60).step_by(5) {
        put(&queue, first..first + 2);
        queue.put_batch((first + 2..first + 5).map(message)).unwrap();
        thread::sleep(Duration::from_millis(2));
    }
    let all = default(&queue).drain_records();
    queue.sync().unwrap();
    (spool, queue, all)
}

#[test]
fn a_seek_to_any_id_replays_from_there_with_the_original_ids_and_times() {
    let (_spool, queue, all) = history(retaining());
    let consumer = default(&queue);
    // Ids jump at each segment, so some of these belong to no message.
    for id in all.iter().flat_map(|&(id, ..)| [id, id + 1]).chain([0, u64::MAX]) {
        let expected = &all[all.partition_point(|record| record.0 < id)..];
        assert_eq!(seek(&consumer, Seek::Id(id)), (expected.len() as u64, false), "id {id}");
        assert_eq!(consumer.drain_records(), expected, "id {id}");
        consumer.assert_accounted(0);
    }
}

#[test]
fn a_seek_to_any_time_starts_at_the_lowest_id_at_or_after_it() {
    let (_spool, queue, all) = history(retaining());
    let consumer = default(&queue);
    let times = all.iter().flat_map(|&(_, time, _)| [time, time + Duration::from_millis(1)]);
    let extremes = [SystemTime::UNIX_EPOCH - HOUR, SystemTime::UNIX_EPOCH, in_an_hour()];
    for time in std::collections::BTreeSet::from_iter(times.chain(extremes)) {
        let expected = &all[all.partition_point(|record| record.1 < time)..];
        assert_eq!(seek(&consumer, Seek::Time(time)), (expected.len() as u64, false), "{time:?}");
        assert_eq!(consumer.stats().oldest, expected.first().map(|record| record.1));
        assert_eq!(consumer.drain_records(), expected, "{time:?}");
    }
}

#[test]
fn a_target_past_the_end_does_not_skip_later_puts() {
    for to in [Seek::End, Seek::Id(u64::MAX), Seek::Time(in_an_hour())] {
        for messages in [0, 25] {
            let (spool, queue) = filled(small_segments(), messages);
            let kept = if to == Seek::End { 0 } else { messages };
            assert_eq!(seek(&default(&queue), to), (kept, false));
            assert_eq!(reset_to(&default(&queue), to), (0, false));
            assert_eq!(queue.stats().skipped, messages);
            put(&queue, 100..103);
            assert_drains(&spool.killed().open(), 100..103);
            assert_drains(&queue, 100..103);
        }
    }
}

#[test]
fn stats_count_the_messages_that_are_skipped_and_rewound() {
    let (_spool, queue) = fresh(retaining());
    let (ids, consumer) = (put(&queue, 0..40), default(&queue));
    // It acks the odd ones of the first thirty, and holds the even ones.
    let (odd, _held): (Vec<_>, _) =
        take(&queue, 30).into_iter().partition(|it| number(it) % 2 == 1);
    ack_all(odd);
    assert_eq!(reset_to(&consumer, Seek::Id(ids[10])), (30, false));
    let stats = consumer.stats();
    assert_eq!((stats.skipped, stats.rewound, stats.in_flight, stats.pending), (5, 10, 0, 0));
    consumer.assert_accounted(0);
}

#[test]
fn a_seek_is_durable_when_it_returns() {
    let (spool, queue, all) = history(retaining());
    for (nth, is_reset) in [(33, false), (4, false), (58, true), (20, true), (0, false)] {
        let go_to = if is_reset { reset_to } else { seek };
        go_to(&default(&queue), Seek::Id(all[nth].0));
        let killed = spool.killed();
        let consumer = default(&killed.open());
        assert_eq!(consumer.depth(), (60 - nth) as u64);
        assert_eq!(consumer.drain_records(), all[nth..]);
    }
}

#[test]
fn a_seek_reaches_into_segments_that_a_kill_has_left() {
    let (spool, queue) = fresh(retaining());
    let ids = put(&queue, 0..45);
    let mut spool = spool.killed();
    for nth in [44, 3, 27] {
        let queue = spool.open();
        assert_eq!(reset_to(&default(&queue), Seek::Id(ids[nth])), (45 - nth as u64, false));
        assert_eq!(drain(&queue), range(nth as u64..45));
        queue.sync().unwrap();
        spool = spool.killed();
    }
}

#[test]
fn settling_a_delivery_from_before_the_seek_has_no_effect() {
    let (_spool, queue) = filled(retaining(), 6);
    let (_dead_spool, dead) = fresh(untimed());
    let consumer = default(&queue);
    consumer.dead_letters(&dead, 1).unwrap();
    let [acked, nacked, delayed, scheduled, paused, rejected] = take(&queue, 6).try_into().unwrap();
    seek(&consumer, Seek::Oldest);
    let again = take(&queue, 3);

    acked.ack().unwrap();
    nacked.nack();
    delayed.retry_after(HOUR);
    scheduled.retry_at(in_an_hour());
    paused.back_off(HOUR);
    rejected.reject().unwrap();
    assert_eq!((queue.depth(), queue.stats().in_flight), (6, 3));
    assert!(again.iter().all(|delivery| delivery.attempts() == 1));
    assert_eq!((drain(&queue), ack_all(again)), (vec![3, 4, 5], vec![0, 1, 2]));
    queue.close().unwrap();
    assert_eq!(dead.depth(), 0);
}

#[test]
fn a_seek_ends_every_wait_and_undoes_remove() {
    let (_spool, queue) = fresh(retaining());
    let (ids, consumer) = (put(&queue, 0..6), default(&queue));
    assert!(consumer.remove(ids[4]).unwrap());
    next(&queue).retry_after(HOUR);
    next(&queue).retry_at(in_an_hour());
    next(&queue).back_off(HOUR);
    assert_eq!(seek(&consumer, Seek::Oldest), (6, false));
    assert_eq!(drain(&queue), range(0..6));
    consumer.assert_accounted(0);
}

#[test]
fn a_seek_wakes_getters_and_channels_and_moves_no_other_consumer() {
    let (_spool, queue) = filled(retaining().consumers(["a", "b", "c"]), 25);
    let [a, b, c] = consumers(&queue, ["a", "b", "c"]);
    [&a, &b, &c].iter().for_each(|consumer| _ = consumer.drain());
    let (get, channel) = (park(&queue, |it| it.consumer("a").unwrap().get()), b.read_chan());
    seek(&a, Seek::Oldest);
    assert_eq!((ack(get.join().unwrap()), b.depth(), c.depth()), (0, 0, 0));
    for _ in 0..2 {
        seek(&b, Seek::Oldest);
        assert_eq!(ack(channel.recv_timeout(PATIENCE).unwrap().unwrap()), 0);
        thread::sleep(MOMENT);
    }
}

#[test]
fn without_retention_a_seek_finds_what_another_consumer_keeps() {
    let (_spool, queue) = filled(small_segments().consumers(["a", "b"]), 40);
    let [a, b] = consumers(&queue, ["a", "b"]);
    a.drain();
    queue.sync().unwrap();
    assert_eq!(seek(&a, Seek::Oldest), (40, false));
    b.drain();
    queue.sync().unwrap();
    assert_eq!(a.drain(), range(0..40));
}

#[test]
fn a_seek_to_the_end_makes_room_for_a_waiting_put() {
    let (_spool, queue) = fresh(untimed().max_disk_bytes(32 * KIB));
    let puts = park(&queue, |queue| put(&queue, 0..300));
    wait_until("the puts end", || default(&queue).seek(Seek::End).is_ok() && puts.is_finished());
    default(&queue).assert_accounted(0);
}

/// Asserts that a seek to each of `all` reports a gap exactly if it does not bring back the whole
/// rest, and returns how many did. A seek by time may also report one within a millisecond of a loss.
#[track_caller]
fn count_gaps(queue: &Queue, all: &[Record]) -> usize {
    let (consumer, mut gaps) = (default(queue), 0);
    // From the oldest on, because a reset releases what lies before it.
    for (nth, &(id, time, _)) in all.iter().enumerate() {
        if nth == 0 || all[nth - 1].1 < time {
            let (depth, has_gap) = reset_to(&consumer, Seek::Time(time));
            assert_eq!(has_gap, depth < (all.len() - nth) as u64, "the time of message {nth}");
        }
        let (depth, has_gap) = reset_to(&consumer, Seek::Id(id));
        assert_eq!(has_gap, depth < (all.len() - nth) as u64, "the id of message {nth}");
        gaps += usize::from(has_gap);
    }
    gaps
}

#[test]
fn has_gap_tells_of_acked_messages_that_are_gone_also_after_restarts_and_kills() {
    for options in [small_segments(), small_segments().compaction(false)] {
        let (spool, queue, all) = history(options);
        let killed = spool.killed();
        let closed = spool.killed();
        closed.open().close().unwrap();
        for queue in [queue, killed.open(), closed.open()] {
            assert!(seek(&default(&queue), Seek::Id(all[0].0)).1);
            assert!(seek(&default(&queue), Seek::Time(all[0].1)).1);
            assert!(seek(&default(&queue), Seek::Time(all[40].1)).1);
            let (id, time) = (queue.put(message(60)).unwrap(), SystemTime::now());
            assert_eq!(reset_to(&default(&queue), Seek::Id(id)), (1, false));
            thread::sleep(Duration::from_millis(2));
            assert_eq!(reset_to(&default(&queue), Seek::Time(time + MOMENT)), (0, false));
        }
    }
}

#[test]
fn has_gap_is_exact_when_the_cap_has_taken_the_oldest_retained_messages() {
    let (spool, queue, mut all) = history(retaining().max_disk_bytes(16 * KIB));
    for n in 60..100 {
        put(&queue, [n]);
        all.extend(default(&queue).drain_records());
    }
    queue.sync().unwrap();
    let (killed, closed) = (spool.killed(), spool.killed());
    closed.open().close().unwrap();
    let gaps = [queue, killed.open(), closed.open()].map(|queue| count_gaps(&queue, &all));
    assert!(gaps.iter().all(|gaps| (10..60).contains(gaps)), "{gaps:?}");
}

#[test]
fn a_loss_of_metadata_never_hides_a_gap() {
    let options = retaining().max_disk_bytes(16 * KIB);
    let (spool, queue, all) = history(options);
    put(&queue, 60..100);
    queue.sync().unwrap();
    for loss in MetadataLoss::ALL {
        for to in [Seek::Id(all[0].0), Seek::Time(all[0].1)] {
            let spool = loss.strike(&spool);
            let (depth, has_gap) = seek(&default(&spool.open()), to);
            assert!(depth < 100 && has_gap, "{loss:?}, {to:?}: depth {depth}, gap {has_gap}");
        }
    }
}

#[test]
fn has_gap_tells_of_cleared_messages() {
    let (spool, queue, all) = history(retaining());
    queue.clear().unwrap();
    let id = queue.put(message(60)).unwrap();
    let killed = spool.killed();
    for consumer in [default(&queue), default(&killed.open())] {
        assert_eq!(seek(&consumer, Seek::Id(all[59].0)), (1, true));
        assert_eq!(seek(&consumer, Seek::Time(all[59].1)), (1, true));
        assert_eq!(seek(&consumer, Seek::Id(id)), (1, false));
    }
}

#[test]
fn has_gap_tells_of_a_hole_behind_a_stuck_message() {
    for options in [small_segments(), small_segments().retain_acked(Duration::from_millis(1))] {
        let (spool, queue) = fresh(options);
        let ids = put(&queue, 0..50);
        next(&queue).retry_after(HOUR);
        drain(&queue);
        thread::sleep(MOMENT);
        queue.sync().unwrap();
        for to in [Seek::Oldest, Seek::Id(ids[0]), Seek::Time(SystemTime::UNIX_EPOCH)] {
            let killed = spool.killed();
            let (depth, has_gap) = seek(&default(&killed.open()), to);
            assert!(depth < 30 && has_gap, "{to:?}: depth {depth}, gap {has_gap}");
        }
        assert!(seek(&default(&queue), Seek::Oldest).1);
        assert_eq!(drain(&queue).len() as u64, queue.stats().acks - 49);
        assert_eq!((queue.depth(), queue.stats().damaged), (0, 0));
    }
}

#[test]
fn has_gap_tells_of_a_retained_segment_that_was_deleted_by_hand() {
    let (spool, queue, all) = history(retaining());
    queue.close().unwrap();
    std::fs::remove_file(&spool.segments()[2]).unwrap();
    let consumer = default(&spool.open());
    let (depth, has_gap) = seek(&consumer, Seek::Id(all[0].0));
    assert!(depth < 60 && has_gap, "depth {depth}, gap {has_gap}");
    assert_eq!(consumer.drain().len() as u64, depth);
}

#[test]
fn a_seek_fails_after_close() {
    let (_spool, queue) = filled(retaining(), 1);
    queue.close().unwrap();
    assert_fails!(default(&queue).seek(Seek::End), Closed);
}

//! `max_disk_bytes`, and what a put does there.

use std::collections::VecDeque;

use crate::support::*;

const CAP: u64 = 256 * KIB;

fn capped(when_full: WhenFull) -> Options {
    untimed().max_disk_bytes(CAP).when_full(when_full)
}

/// Puts messages of `size` bytes from number 0 until one is refused, and returns how many fitted.
fn fill(queue: &Queue, size: u64) -> u64 {
    let (refused, error) =
        (0..).find_map(|nth| Some((nth, queue.put(sized(nth, size)).err()?))).unwrap();
    assert!(matches!(error, Error::Full), "{error}");
    refused
}

/// A queue at its cap, and how many messages of 1 KiB it holds.
fn full(when_full: WhenFull) -> (Spool, Queue, u64) {
    let (spool, queue) = fresh(capped(WhenFull::Reject));
    let count = fill(&queue, KIB);
    drop(queue);
    let queue = spool.open_with(capped(when_full));
    (spool, queue, count)
}

/// Measures the files over and over until the tasks end, and returns their results.
fn watch_cap<T>(spool: &Spool, tasks: Vec<Task<T>>) -> Vec<T> {
    wait_until("the threads end", || {
        let bytes = spool.bytes();
        assert!(bytes <= CAP, "{bytes} bytes");
        tasks.iter().all(Task::is_finished)
    });
    tasks.into_iter().map(Task::join).collect()
}

#[test]
fn any_cap_from_256_kib_fills_and_drains_with_the_default_segment_size() {
    for durability in [Durability::Flushed, Durability::Synced] {
        for (cap, size) in [(CAP, 100), (CAP + 1, 5000), (MIB - 1, KIB), (9 * MIB, 64 * KIB)] {
            let spool =
                Spool::fast(capped(WhenFull::Reject).max_disk_bytes(cap).durability(durability));
            let queue = spool.open();
            for _round in 0..3 {
                let count = fill(&queue, size);
                assert!(spool.bytes() <= cap && count * size > cap / 2, "{count} fit in {cap}");
                assert_eq!((queue.depth(), queue.stats().dropped), (count, 0));
                assert_drains(&queue, 0..count);
            }
        }
    }
}

#[test]
fn a_blocked_put_returns_once_acks_make_room() {
    for when_full in [WhenFull::Block, WhenFull::BlockFor(HOUR)] {
        let (_spool, queue, count) = full(when_full);
        let putter = park(&queue, move |queue| queue.put(sized(count, KIB)));
        assert_eq!(queue.depth(), count);
        ack_all(take(&queue, count as usize / 3));
        putter.join().unwrap();
        assert_drains(&queue, count / 3..=count);
    }
}

#[test]
fn block_for_gives_up_after_its_time() {
    let (_spool, queue, count) = full(WhenFull::BlockFor(MOMENT));
    assert_fails!(assert_takes_a_moment(|| queue.put(sized(count, KIB))), Full);
    assert_drains(&queue, 0..count);
}

#[test]
fn a_blocked_put_wakes_for_clear_finish_and_close() {
    let (_spool, queue, count) = full(WhenFull::Block);
    let putter = park(&queue, move |queue| queue.put(sized(count, KIB)));
    assert_eq!(queue.clear().unwrap(), count);
    putter.join().unwrap();
    assert_drains(&queue, [count]);

    for end in [Queue::finish, |queue: &Queue| queue.close().unwrap()] {
        let (spool, queue, count) = full(WhenFull::Block);
        let putter = park(&queue, move |queue| queue.put(sized(count, KIB)));
        end(&queue);
        assert_fails!(putter.join(), Closed);
        assert_drains(&spool.reopen(queue), 0..count);
    }
}

#[test]
fn no_put_is_blocked_for_good_by_a_cap_near_the_segment_size() {
    for segment_bytes in [2 * CAP, CAP + 1, CAP, CAP - 1] {
        let spool = Spool::fast(capped(WhenFull::Reject).segment_bytes(segment_bytes));
        let queue = spool.open();
        let count = fill(&queue, KIB) + fill(&queue, 8);
        drop(queue);

        let queue = spool.open_with(capped(WhenFull::Block).segment_bytes(segment_bytes));
        assert_eq!(drain(&queue).len() as u64, count);
        spawn(&queue, |queue| queue.put(sized(0, CAP / 2))).join().unwrap();
        assert_drains(&queue, [0]);
    }
}

#[test]
fn an_empty_queue_is_never_full_and_what_can_never_fit_is_a_size_error() {
    for when_full in [WhenFull::Block, WhenFull::Reject, WhenFull::DropOldest] {
        let spool = Spool::fast(capped(when_full));
        let queue = spool.open();
        let sweep = spawn(&queue, |queue| {
            let refused = (CAP / 4..).step_by(997).find(|&size| {
                assert_drains(&queue, []);
                match queue.put(sized(size, size)) {
                    Err(Error::MessageSize { .. }) => true,
                    result => result.map(|_| drain(&queue) != [size]).unwrap(),
                }
            });
            assert!((CAP / 2..CAP).contains(&refused.unwrap()), "{refused:?}");
            put(&queue, [0]);
            assert_fails!(queue.put_batch((0..256).map(|nth| sized(nth, KIB))), MessageSize);
            assert_drains(&queue, [0]);
        });
        watch_cap(&spool, vec![sweep]);
    }
}

#[test]
fn the_cap_holds_at_every_instant_while_putters_block() {
    for durability in [Durability::Flushed, Durability::Synced] {
        let (spool, queue) = fresh(capped(WhenFull::Block).durability(durability));
        let tasks = spawn_many(&queue, 5, |queue, nth| match nth {
            0 => (0..800).for_each(|_| _ = ack(queue.get().unwrap())),
            _ => (0..200).for_each(|size| _ = queue.put(sized(nth, 8 + 100 * size)).unwrap()),
        });
        watch_cap(&spool, tasks);
        assert_drains(&queue, []);
        spool.assert_quiet();
    }
}

#[test]
fn the_cap_covers_the_metadata_of_many_unacked_messages_and_sources() {
    let spool = Spool::fast(capped(WhenFull::Reject));
    let queue = spool.open();
    for nth in 0..80 {
        queue.put_from(&format!("{nth:0255}"), 1, [""; 0]).unwrap();
    }
    let count = fill(&queue, 8);
    let held = Vec::from_iter(std::iter::from_fn(|| queue.try_get().unwrap()));
    assert!(held.len() > 1000 && queue.stats().stalled, "{} are held", held.len());
    drop(held);
    queue.sync().unwrap();
    assert!(spool.bytes() <= CAP, "{} bytes", spool.bytes());
    assert_drains(&spool.reopen(queue), 0..count);
}

#[test]
fn one_stuck_message_does_not_stall_the_rest() {
    let (_spool, queue) = filled(capped(WhenFull::Reject), 1);
    let stuck = next(&queue);
    for nth in 1..500 {
        queue.put(sized(nth, 4 * KIB)).unwrap();
        assert_eq!(drain(&queue), [nth]);
    }
    stuck.nack();
    assert_drains(&queue, [0]);
}

#[test]
fn drop_oldest_keeps_the_newest_and_logs_every_drop_in_few_lines() {
    let spool = Spool::fast(capped(WhenFull::DropOldest));
    let queue = spool.open();
    put(&queue, 0..3);
    let [acked, nacked, retried] = take(&queue, 3).try_into().unwrap();
    retried.retry_after(HOUR);
    for nth in 3..3000 {
        queue.put(sized(nth, KIB)).unwrap();
    }
    acked.ack().unwrap();
    nacked.nack();
    let stats = queue.stats();
    assert_eq!((stats.dropped + stats.depth, stats.in_flight, stats.retrying), (3000, 0, 0));
    assert!((CAP / 2..=CAP).contains(&spool.bytes()));
    assert_drains(&spool.killed().open(), stats.dropped..3000);

    queue.close().unwrap();
    let lines = spool.warnings();
    assert!(lines.len() < 10, "{lines:#?}");
    assert_eq!(logged_total(&lines, "dropped"), stats.dropped);
}

#[test]
fn a_new_cap_applies_to_the_backlog() {
    let wreck = Wreck::of(untimed().segment_bytes(32 * KIB), Ending::Closed, |queue| {
        (0..1000).map(|nth| queue.put(sized(nth, KIB)).unwrap()).collect()
    });
    let spool = wreck.damaged(|_| {});
    let queue = spool.open_with(capped(WhenFull::Reject));
    assert_fails!(queue.put("more"), Full);
    assert_drains(&queue, 0..1000);

    let spool = wreck.damaged(|_| {});
    let queue = spool.open_with(capped(WhenFull::DropOldest));
    put(&queue, [1000]);
    assert!((CAP / 2..=CAP).contains(&spool.bytes()));
    assert_drains(&queue, queue.stats().dropped..=1000);
}

#[test]
fn a_backlog_in_one_segment_above_a_new_cap_drains_and_makes_room() {
    let (spool, queue) = fresh(untimed());
    queue.put_batch((0..500).map(|nth| sized(nth, KIB))).unwrap();
    drop(queue);
    let queue = spool.open_with(capped(WhenFull::Block));
    let putter = park(&queue, |queue| put(&queue, [500]));
    assert_eq!(ack_all((0..500).map(|_| next(&queue))), Vec::from_iter(0..500));
    putter.join();
    assert!(spool.bytes() <= CAP);
    assert_drains(&queue, [500]);
}

#[test]
fn bad_files_go_before_a_put_is_refused() {
    let (spool, queue) = fresh(capped(WhenFull::Reject));
    queue.put(sized(0, 20 * KIB)).unwrap();
    edit(&spool.segment(0), |bytes| bytes[frame_at(1)] ^= 1);
    assert_drains(&queue, []);
    assert_eq!(spool.files_ending("bad").len(), 1);
    fill(&queue, KIB);
    assert!(spool.files_ending("bad").is_empty() && spool.bytes() <= CAP);
}

#[test]
fn a_cap_with_drop_oldest_and_max_age_keeps_one_set_of_books() {
    for max_age in [HOUR, Duration::from_millis(3)] {
        let (spool, queue) = fresh(capped(WhenFull::DropOldest).max_age(max_age));
        let tasks = spawn_many(&queue, 6, move |queue, putter| {
            let (mut rng, mut held) = (fastrand::Rng::with_seed(putter), VecDeque::new());
            let (mut ids, mut handed_out) = (Vec::new(), Vec::new());
            for nth in 0..500 {
                ids.push(queue.put(sized(putter, rng.u64(8..2000))).unwrap());
                if nth % 10 == 0
                    && let Some(delivery) = queue.try_get().unwrap()
                {
                    handed_out.push(delivery.id());
                    held.push_back(delivery);
                    ack_all(held.drain(..held.len().saturating_sub(5)));
                }
                let stats = queue.stats();
                let is_in_use = max_age != HOUR || stats.dropped == 0 || stats.disk_bytes > CAP / 2;
                assert!(is_in_use && stats.disk_bytes <= CAP, "{stats:?}");
                assert_accounted(&queue);
            }
            ack_all(held);
            (ids, handed_out)
        });
        let (ids, handed_out): (Vec<_>, Vec<_>) = watch_cap(&spool, tasks).into_iter().unzip();
        let (mut unread, handed_out) = (ids.concat(), handed_out.concat());
        unread.retain(|id| !handed_out.contains(id));
        unread.sort();

        let left = drain_with_ids(&queue).0;
        let stats = queue.stats();
        assert_eq!((stats.acks + stats.dropped + stats.expired, stats.depth), (3000, 0));
        // Under the short limit, messages go on expiring while the queue is drained.
        if max_age == HOUR {
            assert!(unread.ends_with(&left), "a message went before an older one");
            assert!(left.len() > 50 && stats.expired == 0, "{stats:?}");
        }
        queue.close().unwrap();
        assert_drains(&spool.open_with(capped(WhenFull::DropOldest)), []);
    }
}

#[test]
fn a_large_blocked_put_is_not_starved_by_small_ones() {
    let (_spool, queue, count) = full(WhenFull::Block);
    let large = park(&queue, |queue| queue.put(sized(0, CAP / 2)));
    let small = park(&queue, |queue| (0..).find_map(|nth| queue.put(sized(nth, KIB)).err()));
    // The consumer is the slowest, as it is whenever a queue is full.
    let is_large = |_| {
        std::thread::sleep(Duration::from_micros(200));
        queue.get().unwrap().ack_into_vec().unwrap().len() as u64 == CAP / 2
    };
    let has_arrived = (0..20 * count).any(is_large);
    queue.close().unwrap();
    assert!(has_arrived, "twenty queues full of small messages went past it");
    assert!(large.join().is_ok() && matches!(small.join(), Some(Error::Closed)));
}

#[test]
fn a_full_queue_of_empty_messages_records_any_pattern_of_acks_and_retries() {
    for batch in [1, 1000] {
        let spool = Spool::fast(capped(WhenFull::Reject));
        let queue = spool.open();
        while queue.put_batch(vec![""; batch]).is_ok() {}
        let mut rng = fastrand::Rng::with_seed(7);
        let mut held = Vec::new();
        for _ in 0..20_000 {
            let Some(delivery) = queue.try_get().unwrap() else { break };
            match rng.u8(..10) {
                0 => delivery.ack().unwrap(),
                1..4 => delivery.nack(),
                _ => held.push(delivery),
            }
        }
        let depth = queue.depth();
        assert_eq!(spool.reopen(queue).depth(), depth, "in batches of {batch}");
        assert!(spool.bytes() <= CAP);
    }
}

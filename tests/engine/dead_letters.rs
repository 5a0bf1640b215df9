//! How a message becomes dead, and that it stays dead until it has moved.

use diskq::sim::Fault;

use crate::machine::*;

#[test]
fn a_short_outage_makes_no_dead_letter() {
    let (disk, queue) = started(&plain(), 1000);
    let dead = route(&disk, &queue, &plain(), 3);
    let (outage_end, mut handled) = (disk.uptime() + 200 * MILLISECOND, Vec::new());
    while let Some(delivery) = queue.get_timeout(MINUTE).unwrap() {
        if disk.uptime() >= outage_end {
            handled.push(ack(delivery));
        }
    }
    assert_eq!((handled, dead.depth()), (range(0..1000), 0));
}

#[test]
fn a_drop_waits_a_second_and_doubles_up_to_a_minute() {
    for is_batch in [false, true] {
        let (disk, queue) = started(&plain(), 1);
        let dead = route(&disk, &queue, &plain(), 9);
        for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
            match is_batch {
                true => drop(queue.get_batch(BatchLimits::new(5)).unwrap()),
                false => drop(next(&queue)),
            }
            assert_eq!(queue.stats().retrying, 1);
            next_after(&disk, &queue, seconds * SECOND).release();
        }
        drop(next(&queue));
        assert_eq!(ack(default(&dead).awaited()), 0);
    }
}

#[test]
fn a_nack_is_immediate_and_so_is_a_drop_without_dead_letters() {
    let (disk, queue) = started(&plain(), 2);
    drop(next(&queue));
    assert_eq!(ack(next(&queue)), 0);
    let dead = route(&disk, &queue, &plain(), 3);
    for _ in 0..3 {
        next(&queue).nack();
    }
    assert_eq!(ack(default(&dead).awaited()), 1);
}

/// Restarts a service that exits whenever message 1 fails, under a limit of three failures. Before
/// each exit, `delay` may let the upkeep run. Returns the number of exits.
fn exits_until_dead(fail: fn(Delivery), mut delay: impl FnMut() -> Option<Duration>) -> u32 {
    let (disk, queue) = started(&plain(), 3);
    drop(queue);
    for exits in 0..40 {
        let queue = disk.open(&plain()).unwrap();
        route(&disk, &queue, &plain(), 3);
        let deliveries = std::iter::from_fn(|| queue.get_timeout(2 * MINUTE).unwrap());
        let handle = |it: Delivery| if number(&it) == 1 { Err(it) } else { Ok(ack(it)) };
        let Some(poison) = deliveries.map(handle).find_map(Result::err) else {
            assert_drains(&reopened(&disk, queue, &plain()), []);
            assert_drains(&disk.open_named(&plain(), "dead").unwrap(), [1]);
            return exits;
        };
        fail(poison);
        if let Some(delay) = delay() {
            disk.wait(delay);
        }
        disk.restart(Some(queue), Crash::Kill);
    }
    panic!("the failures are not counted");
}

#[test]
fn a_service_that_exits_on_an_error_gets_past_the_message() {
    let fails: [fn(Delivery); 3] = [drop, Delivery::nack, |it| it.retry_after(SECOND)];
    for fail in fails {
        assert_eq!(exits_until_dead(fail, || Some(2 * SECOND)), 3);
        // Without a checkpoint, the first exit only makes it a suspect.
        assert_eq!(exits_until_dead(fail, || None), 4);
        assert_eq!(exits_until_dead(fail, || Some(Duration::ZERO)), 4);
    }
}

#[test]
fn an_exit_counts_whether_or_not_a_checkpoint_comes_before_it() {
    for pattern in 0..64 {
        let mut has_checkpoint = (0..).map(|nth| pattern >> (nth % 6) & 1 == 1);
        let exits = exits_until_dead(drop, || has_checkpoint.next()?.then_some(2 * SECOND));
        assert!((3..=5).contains(&exits), "{exits} exits with the pattern {pattern:06b}");
    }
}

/// Why a dead-letter queue does not take a message of 100 KiB.
#[derive(Clone, Copy, Debug)]
enum Obstacle {
    SmallCap,
    SmallMessages,
    Full,
    Closed,
}

impl Obstacle {
    const ALL: [Self; 4] = [Self::SmallCap, Self::SmallMessages, Self::Full, Self::Closed];

    /// A queue whose message 0 is dead and cannot move, and its dead-letter queue.
    fn meet(self) -> (Disk, Queue, Queue) {
        let (disk, queue) = started(&plain(), 0);
        put_sized(&queue, [0], 100 * KIB);
        let options = match self {
            Self::SmallCap => plain().max_disk_bytes(64 * KIB),
            Self::SmallMessages => plain().max_message_bytes(1000),
            Self::Full | Self::Closed => plain().max_disk_bytes(256 * KIB),
        };
        let dead = route(&disk, &queue, &options, 1);
        match self {
            Self::Full => drop(put_sized(&dead, [7], 200 * KIB)),
            Self::Closed => dead.close().unwrap(),
            _ => {}
        }
        warnings();
        next(&queue).retry_after(SECOND);
        (disk, queue, dead)
    }
}

#[test]
fn a_dead_letter_that_cannot_move_stays_dead_and_is_logged_once() {
    for obstacle in Obstacle::ALL {
        let (disk, queue, _dead) = obstacle.meet();
        assert!(queue.get_timeout(2 * MINUTE).unwrap().is_none(), "{obstacle:?}");
        put(&queue, [1]);
        assert_eq!((drain(&queue), queue.stats().scheduled), (vec![1], 1), "{obstacle:?}");
        queue.finish();
        assert_fails!(queue.get_timeout(Duration::ZERO), Closed);
        let queue = reopened(&disk, queue, &plain());
        assert_eq!(warnings().len(), 1, "{obstacle:?}");
        assert_eq!(queue.stats().scheduled, 1, "{obstacle:?}");
    }
}

#[test]
fn finish_stops_waiting_once_a_move_has_failed() {
    for obstacle in Obstacle::ALL {
        let (disk, queue, _dead) = obstacle.meet();
        queue.finish();
        assert_fails!(queue.get_timeout(MINUTE), Closed);
        assert!(disk.uptime() < SECOND, "{obstacle:?}");
    }
}

#[test]
fn a_dead_letter_that_is_refused_holds_up_no_other() {
    for obstacle in [Obstacle::SmallCap, Obstacle::SmallMessages] {
        let (disk, queue, dead) = obstacle.meet();
        for number in 1..3 {
            put(&queue, [number]);
            next(&queue).reject().unwrap();
            disk.wait(SECOND);
        }
        assert_eq!((drain(&dead), queue.depth()), (vec![1, 2], 1));
    }
}

#[test]
fn dead_letters_move_when_their_queue_has_room_again() {
    let (disk, queue, dead) = Obstacle::Full.meet();
    disk.wait(MINUTE);
    assert_eq!(ack(next(&dead)), 7);
    disk.wait(2 * SECOND);
    assert_eq!((drain(&dead), queue.depth(), queue.stats().dead_lettered), (vec![0], 0, 1));
}

#[test]
fn a_second_call_moves_what_the_first_queue_did_not_take() {
    for obstacle in Obstacle::ALL {
        let (disk, queue, first) = obstacle.meet();
        disk.wait(MINUTE);
        let (second, puts) = (disk.open_named(&plain(), "second").unwrap(), first.stats().puts);
        default(&queue).dead_letters(&second, 1).unwrap();
        disk.wait(SECOND);
        assert_eq!((drain(&second), queue.depth()), (vec![0], 0), "{obstacle:?}");
        assert_eq!(first.stats().puts, puts, "{obstacle:?}");
    }
}

#[test]
fn calls_during_a_move_move_nothing_twice() {
    let disk = Disk::with_threads(1, MILLISECOND);
    let [queue, a, b] = ["q", "a", "b"].map(|name| disk.open_named(&plain(), name).unwrap());
    let consumer = default(&queue);
    put(&queue, 0..300);
    for target in [&a, &a, &b].into_iter().cycle().take(300) {
        consumer.dead_letters(target, 1).unwrap();
        consumer.ready().reject().unwrap();
        std::thread::sleep(MILLISECOND / 4);
    }
    wait_until("all have moved", || queue.depth() == 0);
    queue.close().unwrap();
    let mut moved = [drain(&a), drain(&b)].concat();
    moved.sort();
    assert_eq!(moved, range(0..300));
}

#[test]
fn a_rejected_message_is_still_dead_after_a_restart() {
    let (disk, queue) = started(&plain(), 2);
    route(&disk, &queue, &plain(), 100).close().unwrap();
    next(&queue).reject().unwrap();
    disk.wait(2 * SECOND);
    disk.restart(Some(queue), Crash::PowerCut);

    let queue = disk.open(&plain()).unwrap();
    disk.wait(MINUTE);
    let dead = route(&disk, &queue, &plain(), 100);
    assert_eq!((drain(&queue), ack(default(&dead).awaited())), (vec![1], 0));
}

#[test]
fn without_a_dead_letter_queue_a_dead_message_is_handed_out() {
    let (disk, queue, _dead) = Obstacle::Closed.meet();
    put(&queue, [1]);
    assert_drains(&reopened(&disk, queue, &plain()), [0, 1]);
}

#[test]
fn a_removal_ends_a_dead_message() {
    let removals: [fn(&Queue); 3] = [
        |queue| assert!(default(queue).remove(0).unwrap()),
        |queue| assert_eq!(queue.clear().unwrap(), 1),
        |queue| assert_eq!(default(queue).seek(Seek::End).unwrap().depth, 0),
    ];
    for remove in removals {
        let (disk, queue, dead) = Obstacle::Full.meet();
        disk.wait(SECOND);
        remove(&queue);
        assert_eq!(drain(&dead), [7]);
        disk.wait(MINUTE);
        assert_eq!((dead.depth(), queue.depth(), queue.stats().scheduled), (0, 0, 0));
    }
}

#[test]
fn dead_messages_hold_up_others_only_beyond_max_scheduled() {
    let (disk, queue) = started(&plain().max_in_flight(2).max_scheduled(10), 20);
    route(&disk, &queue, &plain(), 1).close().unwrap();
    for _ in 0..12 {
        next(&queue).reject().unwrap();
    }
    assert!(queue.get_timeout(MINUTE).unwrap().is_none() && queue.stats().stalled);
}

#[test]
fn a_failing_disk_makes_a_dead_letter_wait_and_loses_none() {
    for (fault, calls) in Fault::ERRORS.into_iter().flat_map(|it| (0..30).map(move |n| (it, n))) {
        let (disk, queue) = started(&plain(), 3);
        let dead = route(&disk, &queue, &plain(), 1);
        for delivery in take(&queue, 3) {
            delivery.nack();
        }
        disk.inject(calls, fault);
        assert!(queue.get_timeout(MINUTE).unwrap().is_none(), "{fault:?} at {calls}");
        disk.heal();
        let has_failed = dead.stats().sync_failed;
        assert!(has_failed || queue.depth() == 0, "{fault:?} at {calls}");
        drop(dead);
        disk.restart(Some(queue), Crash::PowerCut);

        let mut found = ["q", "dead"].map(|it| drain(&disk.open_named(&plain(), it).unwrap()));
        found[1].sort();
        assert!(has_failed || found[1] == [0, 1, 2], "{fault:?} at {calls}: {found:?}");
        assert!((0..3).all(|number| found.concat().contains(&number)), "{fault:?} at {calls}");
    }
}

#[test]
fn close_moves_more_dead_letters_than_share_one_fsync() {
    let (disk, queue) = started(&plain(), 0);
    let dead = route(&disk, &queue, &plain(), 1);
    queue.put_batch((0..20).map(|number| sized(number, 500 * KIB))).unwrap();
    take(&queue, 20).into_iter().for_each(|delivery| delivery.reject().unwrap());
    queue.close().unwrap();
    assert_eq!((queue.depth(), dead.depth()), (0, 20));
}

#[test]
fn removing_a_consumer_lets_go_of_its_dead_letter_queue() {
    let (disk, queue) = started(&plain().consumers(["default", "other"]), 0);
    drop(route(&disk, &queue, &plain(), 1));
    assert_fails!(disk.open_named(&plain(), "dead"), Locked);
    queue.remove_consumer("default").unwrap();
    disk.open_named(&plain(), "dead").unwrap();
}

#[test]
fn the_messages_of_a_dropped_batch_come_back_together() {
    // Giving so many back takes longer than the pause between two looks.
    const COUNT: usize = 20_000;
    let disk = threaded();
    let queue = disk.open(&plain().max_in_flight(COUNT)).unwrap();
    queue.put_batch(vec![[0]; COUNT]).unwrap();
    let _dead = route(&disk, &queue, &plain(), 5);
    assert_eq!(queue.get_batch(BatchLimits::new(COUNT)).unwrap().len(), COUNT);
    wait_until("a wait ends", || queue.stats().scheduled < COUNT as u64);
    assert_eq!(queue.stats().scheduled, 0);
}

//! The lock, `close`, drop, `delete` and the uid.

use crate::support::*;

#[test]
fn a_second_owner_is_refused_and_changes_nothing() {
    let (spool, queue) = filled(untimed(), 5);
    let before = spool.contents();
    for _ in 0..2 {
        let error = assert_fails!(spool.try_open(), Locked);
        assert_mentions(&error, &[&spool.path().display()]);
    }
    assert_eq!(spool.contents(), before);
    assert_drains(&queue, 0..5);
}

#[test]
fn a_dropped_queue_opens_again_while_another_thread_spawns_processes() {
    let spool = Spool::fast(untimed());
    let spawner = std::thread::spawn(|| {
        (0..50).for_each(|_| _ = rerun("no such test").output().unwrap());
    });
    while !spawner.is_finished() {
        drop(spool.open());
    }
    spawner.join().unwrap();
    assert_drains(&spool.open(), []);
}

#[test]
fn every_call_after_close_is_closed() {
    let (spool, queue) = filled(untimed(), 4);
    let (delivery, nacked) = (next(&queue), next(&queue));
    let batch = queue.get_batch(BatchLimits::new(1)).unwrap();
    queue.clone().close().unwrap();
    queue.close().unwrap();
    let before = spool.contents();

    assert_fails!(queue.put("late"), Closed);
    assert_fails!(queue.put_batch([""; 0]), Closed);
    assert_fails!(queue.put_from("source", 1, ["late"]), Closed);
    assert_fails!(queue.forget_source("source"), Closed);
    assert_fails!(queue.get(), Closed);
    assert_fails!(queue.try_get(), Closed);
    assert_fails!(queue.get_batch(BatchLimits::new(1)), Closed);
    assert_fails!(queue.peek(), Closed);
    assert_fails!(queue.sync(), Closed);
    assert_fails!(queue.clear(), Closed);
    assert_fails!(delivery.ack(), Closed);
    assert_fails!(batch.ack(), Closed);
    nacked.nack();
    assert_eq!((queue.depth(), queue.stats().puts), (4, 4));
    assert_fails!(queue.delete(), Closed);

    assert_eq!(spool.contents(), before);
    assert_drains(&spool.open(), 0..4);
}

#[test]
fn close_and_delete_wake_everyone_who_waits() {
    for end in [|queue: Queue| queue.close(), Queue::delete] {
        let (_spool, queue) = fresh(untimed());
        let waiters = [
            park(&queue, |queue| queue.get().map(drop)),
            park(&queue, |queue| queue.get_timeout(HOUR).map(drop)),
            park(&queue, |queue| queue.get_batch(BatchLimits::new(9)).map(drop)),
        ];
        end(queue).unwrap();
        for waiter in waiters {
            assert_fails!(waiter.join(), Closed);
        }
    }
}

#[test]
fn dropping_the_last_handle_closes_cleanly_whatever_else_is_alive() {
    let (spool, queue) = filled(untimed(), 5);
    ack(next(&queue));
    let (delivery, _channel, clone) = (next(&queue), queue.read_chan(), queue.clone());
    drop(queue);
    assert_fails!(spool.try_open(), Locked);
    drop(clone);

    let queue = spool.open();
    assert_fails!(delivery.ack(), Closed);
    assert_eq!(queue.recovery(), diskq::Recovery::default());
    assert_drains(&queue, 1..5);
    spool.assert_quiet();
}

#[test]
fn a_closed_handle_does_not_disturb_the_next_owner() {
    let (spool, old) = filled(untimed(), 3);
    old.close().unwrap();
    let queue = spool.open();
    put(&queue, 3..6);
    old.close().unwrap();
    drop(old);
    assert_fails!(spool.try_open(), Locked);
    assert_drains(&spool.killed().open(), 0..6);
}

#[test]
fn delete_removes_every_file_and_closes_the_clones() {
    let (spool, queue) = filled(ten_per_segment(), 35);
    edit(&spool.segment(0), |bytes| bytes[frame_at(0)] ^= 1);
    let (delivery, clone) = (next(&queue), queue.clone());
    assert_eq!(spool.files_ending("bad").len(), 1);
    spool.warnings();

    queue.delete().unwrap();
    assert_mentions(&spool.log(log::Level::Info).concat(), &[&" 34 "]);
    assert_fails!(clone.put("late"), Closed);
    assert_fails!(delivery.ack(), Closed);
    drop(clone);
    assert!(spool.files().is_empty(), "{:?}", spool.files());
    assert_drains(&spool.open(), []);
}

#[test]
fn the_uid_lasts_until_the_queue_is_deleted() {
    let (spool, queue) = fresh(untimed());
    let uid = queue.uid();
    assert_eq!(spool.killed().open().uid(), uid);
    assert_drains(&queue, []);
    queue.clear().unwrap();
    let queue = spool.reopen(queue);
    assert_eq!(queue.uid(), uid);

    assert_ne!(Queue::open(spool.path(), "other").unwrap().uid(), uid);
    queue.delete().unwrap();
    assert_ne!(spool.open().uid(), uid);
}

#[test]
fn the_public_types_can_go_to_any_thread() {
    fn shared<T: Clone + Send + Sync + std::fmt::Debug + 'static>(value: T) -> T {
        value
    }
    let (_spool, queue) = filled(shared(Options::default()), 2);
    let (delivery, batch) = (next(&queue), queue.get_batch(shared(BatchLimits::new(1))));
    spawn(&shared(queue.clone()), move |_| delivery.ack().and(batch?.ack())).join().unwrap();
    assert_eq!(shared(queue.stats()).acks, 2);
}

#[test]
fn whichever_of_two_closes_returns_first_the_lock_is_free() {
    let spool = Spool::new(untimed());
    for nth in 0..50 {
        let queue = spool.open();
        put(&queue, [nth]);
        let rival = spawn(&queue, |queue| queue.close());
        std::thread::sleep(Duration::from_micros(10 * nth));
        assert_eq!(spool.reopen(queue).depth(), nth + 1);
        rival.join().unwrap();
    }
}

#[test]
fn owners_that_race_to_open_and_delete_never_overlap() {
    let spool = Spool::fast(untimed());
    let own_briefly = |number| match spool.try_open() {
        Err(Error::Locked { .. }) => false,
        result => {
            let queue = result.unwrap();
            put(&queue, [number]);
            assert_drains(&queue, [number]);
            queue.delete().unwrap();
            true
        }
    };
    std::thread::scope(|scope| {
        for racer in 0..3 {
            scope.spawn(move || (0..).filter(|_| own_briefly(racer)).nth(50));
        }
    });
    assert!(spool.files().is_empty(), "{:?}", spool.files());
}

#[test]
fn dropping_the_last_handle_logs_what_close_would_have_returned() {
    let (spool, queue) = filled(ten_per_segment(), 25);
    assert_drains(&queue, 0..25);
    let away = spool.path().with_extension("away");
    std::fs::rename(spool.path(), &away).unwrap();
    drop(queue);
    std::fs::rename(&away, spool.path()).unwrap();
    assert_mentions(&spool.log(log::Level::Error).concat(), &[&"closing it failed: cannot "]);
}

//! The directory or the lock file of an open queue is moved, replaced or deleted.

use std::fs;

use crate::support::*;

const DURABILITIES: [Durability; 2] = [Durability::Flushed, Durability::Synced];

/// Renames the directory of `from` over that of `to`, which must be empty or gone.
fn rename(from: &Spool, to: &Spool) {
    fs::rename(from.path(), to.path()).unwrap();
}

/// Moves the directory away, and returns its new place.
fn move_away(spool: &Spool) -> Spool {
    let away = Spool::new(ten_per_segment());
    rename(spool, &away);
    away
}

#[track_caller]
fn assert_refuses_writes(queue: &Queue) {
    let errors = [
        assert_fails!(queue.sync(), SyncFailed),
        assert_fails!(queue.put(message(0)), SyncFailed),
        assert_fails!(queue.close(), SyncFailed),
    ];
    errors.iter().for_each(|error| assert_mentions(error, &[&"deleted or replaced"]));
    assert!(queue.stats().sync_failed);
}

type Call = fn(Queue);

/// Whether these calls succeed depends on when the queue notices. None may change a foreign file.
const CALLS: [(&str, Call); 7] = [
    ("close", |queue| _ = queue.close()),
    ("sync", |queue| _ = queue.sync()),
    ("clear", |queue| _ = queue.clear()),
    ("delete", |queue| _ = queue.delete()),
    ("roll", |queue| (0..30).for_each(|nth| _ = queue.put(message(nth)))),
    ("drain", |queue| {
        while let Ok(Some(delivery)) = queue.try_get() {
            assert!(ack(delivery) < 100, "a message of the other queue is delivered");
        }
    }),
    ("seek", |queue| _ = queue.consumer("default").unwrap().seek(diskq::Seek::End)),
];

#[test]
fn another_queue_that_is_renamed_into_place_is_left_untouched() {
    let other = Wreck::of(ten_per_segment(), Ending::Closed, |queue| put(queue, 100..135));
    // No segment, one that is kept when drained, one that is truncated, and several.
    let backlogs = [(0, 100), (5, 100), (1, 100 * KIB), (25, 100)];
    for durability in DURABILITIES {
        for ((count, size), (name, call)) in backlogs.iter().flat_map(|&b| CALLS.map(|c| (b, c))) {
            let spool = Spool::fast(ten_per_segment().durability(durability));
            let queue = spool.open();
            put_sized(&queue, 0..count, size);
            let held = queue.try_get().unwrap();
            let away = Spool::fast(untimed());
            rename(&spool, &away);
            rename(&other.damaged(|_| {}), &spool);
            let before = spool.contents();

            held.into_iter().for_each(|delivery| _ = ack(delivery));
            call(queue);
            assert!(spool.contents() == before, "{name}, {durability:?}, {count} messages");
            assert_drains(&spool.open(), 100..135);
        }
    }
}

#[test]
fn a_replaced_directory_stops_puts_and_keeps_its_own_backlog() {
    let (spool, queue) = filled(ten_per_segment(), 25);
    let away = move_away(&spool);
    fs::create_dir(spool.path()).unwrap();
    assert_refuses_writes(&queue);
    assert!(spool.files().is_empty(), "{:?}", spool.files());
    assert_drains(&away.open(), 0..25);
}

const LOSSES: [fn(&Spool); 4] = [
    |spool| fs::remove_dir_all(spool.path()).unwrap(),
    |spool| spool.files().iter().for_each(|path| fs::remove_file(path).unwrap()),
    |spool| fs::remove_file(spool.lock()).unwrap(),
    |spool| {
        let new = spool.path().join("new");
        fs::write(&new, "").unwrap();
        fs::rename(new, spool.lock()).unwrap();
    },
];

#[test]
fn the_first_synced_put_after_a_deletion_fails() {
    // The put creates the first segment, appends to one, or rolls.
    for (count, lose) in [0, 5, 10].into_iter().flat_map(|count| LOSSES.map(|it| (count, it))) {
        let (spool, queue) = filled(ten_per_segment().durability(Durability::Synced), count);
        lose(&spool);
        assert_fails!(queue.put(message(count)), SyncFailed);
        assert_refuses_writes(&queue);
    }
}

#[test]
fn the_next_timed_checkpoint_notices_a_deletion() {
    for lose in LOSSES {
        let (spool, queue) = filled(defaults().sync_interval(MOMENT), 5);
        queue.sync().unwrap();
        lose(&spool);
        // The checkpoint may come before this put.
        _ = queue.put(message(5));
        wait_until("the queue notices", || queue.stats().sync_failed);
        assert_refuses_writes(&queue);
        assert_mentions(&spool.warnings().concat(), &[&"deleted or replaced"]);
    }
}

#[test]
fn sync_and_close_notice_a_deletion_even_with_nothing_to_write() {
    for lose in LOSSES {
        for call in [Queue::sync, Queue::close] {
            let (spool, queue) = filled(untimed(), 5);
            queue.sync().unwrap();
            lose(&spool);
            assert_fails!(call(&queue), SyncFailed);
        }
    }
}

#[test]
fn a_deleted_active_segment_fails_the_next_synced_put() {
    let (spool, queue) = filled(ten_per_segment().durability(Durability::Synced), 15);
    fs::remove_file(spool.segment(1)).unwrap();
    assert_fails!(queue.put(message(15)), SyncFailed);
    assert_refuses_writes(&queue);
    assert_drains(&spool.open(), 0..10);
}

#[test]
fn an_owner_whose_lock_file_and_metadata_are_deleted_leaves_the_files_to_the_next_owner() {
    for (name, call) in CALLS {
        let (spool, old) = filled(ten_per_segment(), 25);
        old.sync().unwrap();
        fs::remove_file(spool.lock()).unwrap();
        assert_fails!(spool.try_open(), Locked);
        fs::remove_file(spool.metadata()).unwrap();
        let new = spool.open();
        put(&new, 25..50);
        call(old);
        let new = spool.reopen(new);
        // The old owner may have appended to its own segment before it noticed.
        let mut delivered = drain(&new);
        delivered.sort_unstable();
        delivered.dedup();
        assert_eq!(delivered, Vec::from_iter(0..50), "{name}");
    }
}

#[test]
fn a_directory_that_is_moved_and_moved_back_loses_nothing_and_resumes() {
    for durability in DURABILITIES {
        let (spool, queue) = filled(ten_per_segment().durability(durability), 25);
        ack_all(take(&queue, 12));
        let away = move_away(&spool);
        // A call may fail while the directory is away, but a put that returns `Ok` counts.
        let accepted = Vec::from_iter((25..50).filter(|&nth| queue.put(message(nth)).is_ok()));
        _ = queue.sync();
        assert!(!spool.path().exists(), "the directory was created again");

        rename(&away, &spool);
        put(&queue, 50..75);
        assert_drains(&spool.reopen(queue), (12..25).chain(accepted).chain(50..75));
    }
}

#[test]
fn a_queue_stays_in_its_directory_when_the_process_leaves_it() {
    alone(|| {
        let (spool, elsewhere) = (Spool::new(untimed()), Spool::new(untimed()));
        std::env::set_current_dir(spool.path()).unwrap();
        let queue = ten_per_segment().open(".", "q").unwrap();
        put(&queue, 0..15);
        std::env::set_current_dir(elsewhere.path()).unwrap();
        put(&queue, 15..25);
        assert_drains(&queue, 0..25);
        assert!(elsewhere.files().is_empty());
    });
}

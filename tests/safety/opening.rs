//! `lock_wait` and `create`.

use std::io::{self, ErrorKind};

use crate::common::*;

/// Starts an open that has to wait for `owner`.
fn wait_behind(spool: &Spool, owner: &Queue, options: Options) -> Task<diskq::Result<Queue>> {
    let dir = spool.path().to_owned();
    park(owner, move |_| options.lock_wait(Duration::MAX).open(dir, "q"))
}

#[track_caller]
fn assert_not_found(result: diskq::Result<Queue>) {
    assert_eq!(io::Error::from(result.unwrap_err()).kind(), ErrorKind::NotFound);
}

#[test]
fn an_open_waits_for_the_owner_to_close_and_sees_all_that_it_did() {
    let (spool, owner) = filled(untimed(), 3);
    let waiter = wait_behind(&spool, &owner, untimed());
    put(&owner, 3..6);
    ack(next(&owner));
    owner.close().unwrap();
    let queue = waiter.join().unwrap();
    assert!(!queue.recovery().rotated);
    assert_drains(&queue, 1..6);
}

#[test]
fn an_open_that_waits_in_vain_is_locked_and_changes_nothing() {
    let (spool, _owner) = filled(untimed(), 3);
    let open = || untimed().lock_wait(MOMENT).open(spool.path(), "q");
    assert_fails!(assert_changes_nothing(&spool, || assert_takes_a_moment(open)), Locked);
}

#[test]
fn opens_that_wait_together_each_get_a_turn() {
    let (spool, owner) = fresh(untimed());
    let dir = spool.path().to_owned();
    let waiters = spawn_many(&owner, 4, move |_, nth| {
        put(&untimed().lock_wait(PATIENCE).open(dir, "q").unwrap(), [nth])
    });
    owner.close().unwrap();
    assert_eq!(gather(waiters).len(), 4);
    let mut numbers = drain(&spool.open());
    numbers.sort();
    assert_eq!(numbers, range(0..4));
}

#[test]
fn without_create_a_missing_queue_is_not_found_and_nothing_is_made() {
    let (spool, queue) = filled(untimed().create(true), 3);
    let existing = untimed().create(false);
    assert_changes_nothing(&spool, || {
        assert_not_found(existing.open(spool.path(), "other"));
        assert_not_found(existing.open(spool.path().join("missing"), "q"));
    });
    assert!(!spool.path().join("missing").exists());
    queue.close().unwrap();
    // A queue that has lost its metadata still exists.
    std::fs::remove_file(spool.metadata()).unwrap();
    assert_drains(&spool.open_with(existing), 0..3);
}

#[test]
fn a_queue_that_is_deleted_during_the_wait_comes_back_only_with_create() {
    let (spool, owner) = filled(untimed(), 3);
    let waiter = wait_behind(&spool, &owner, untimed().create(false));
    owner.delete().unwrap();
    assert_not_found(waiter.join());
    assert!(spool.files().is_empty(), "{:?}", spool.files());

    let (spool, owner) = filled(untimed(), 3);
    let waiter = wait_behind(&spool, &owner, untimed());
    owner.delete().unwrap();
    assert_drains(&waiter.join().unwrap(), []);
}

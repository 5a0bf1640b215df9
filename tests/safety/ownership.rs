//! An open queue's files are deleted, in ways that leave them open or linked.

use std::fs;

use crate::common::*;

#[track_caller]
fn assert_is_locked(spool: &Spool) {
    let go_dir = Spool::new(untimed());
    assert_fails!(diskq::go::export(spool.path(), "q", go_dir.path(), |_, _| ()), Locked);
    assert!(go_dir.files().is_empty());
    assert_fails!(spool.try_open(), Locked);
}

#[test]
fn a_queue_whose_lock_file_is_deleted_gets_no_second_owner() {
    for durability in [Durability::Flushed, Durability::Synced] {
        for is_reopened in [false, true] {
            let (spool, mut queue) = filled(untimed().durability(durability), 10);
            if is_reopened {
                queue = spool.reopen(queue);
            }
            fs::remove_file(spool.lock()).unwrap();
            assert_is_locked(&spool);
            // The refused open may have left a new lock file.
            assert_is_locked(&spool);
            assert_fails!(queue.close(), SyncFailed);
            assert_drains(&spool.open(), 0..10);
        }
    }
}

#[test]
fn a_metadata_file_that_was_created_again_keeps_a_second_owner_out_too() {
    let (spool, queue) = filled(untimed(), 10);
    fs::remove_file(spool.metadata()).unwrap();
    assert_is_locked(&spool);
    queue.sync().unwrap();
    assert!(spool.metadata().exists());
    fs::remove_file(spool.lock()).unwrap();
    assert_is_locked(&spool);
    drop(queue);
    assert_drains(&spool.open(), 0..10);
}

/// Ways to delete a file that leave its link count above zero.
const DELETIONS: [fn(&std::path::Path); 2] = [
    // NFS does this to a file that is open.
    |path| fs::rename(path, path.with_file_name(".nfs000000000042")).unwrap(),
    |path| {
        fs::hard_link(path, path.with_file_name("backup")).unwrap();
        fs::remove_file(path).unwrap();
    },
];

#[test]
fn a_deleted_segment_is_noticed_although_it_still_has_a_link() {
    for delete in DELETIONS {
        let (spool, queue) = filled(untimed().durability(Durability::Synced), 3);
        delete(&spool.segment(0));
        assert_mentions(&assert_fails!(queue.put(message(3)), SyncFailed), &[&"deleted"]);

        let (spool, queue) = filled(untimed(), 3);
        delete(&spool.segment(0));
        assert_mentions(&assert_fails!(queue.sync(), SyncFailed), &[&"deleted"]);
    }
}

#[test]
fn deleted_metadata_is_written_again_although_it_still_has_a_link() {
    for delete in DELETIONS {
        let (spool, queue) = filled(untimed(), 5);
        delete(&spool.metadata());
        ack(next(&queue));
        assert_drains(&spool.reopen(queue), 1..5);
    }
}

#[test]
fn a_hard_link_of_a_backup_is_no_fault() {
    let (spool, queue) = filled(untimed().durability(Durability::Synced), 3);
    let backup = Spool::new(untimed());
    for path in spool.files() {
        fs::hard_link(&path, backup.path().join(path.file_name().unwrap())).unwrap();
    }
    put(&queue, 3..6);
    assert_drains(&spool.reopen(queue), 0..6);
    spool.assert_quiet();
}

//! A directory or a lock file that is deleted, moved or replaced while its queue is open.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use diskq::sim::{Crash, Disk};
use diskq::{Durability, Error, Options, Queue, Seek, WhenFull};

use super::*;
use crate::explained;

#[derive(Clone, Copy, Debug)]
enum Change {
    DirectoryDeleted,
    /// Another queue's directory takes the path, and the old one is deleted.
    DirectoryReplaced,
    /// The same, but the old one lives on elsewhere, as under a new mount.
    DirectoryHidden,
    LockDeleted,
    LockReplaced,
}

const CHANGES: [Change; 5] = [
    Change::DirectoryDeleted,
    Change::DirectoryReplaced,
    Change::DirectoryHidden,
    Change::LockDeleted,
    Change::LockReplaced,
];

impl Change {
    /// Needs the queue of [`create_other`].
    fn apply(self, disk: &Disk) {
        match self {
            Self::DirectoryDeleted => disk.delete_directory(),
            Self::DirectoryReplaced => disk.at("other").move_directory(disk),
            Self::DirectoryHidden => {
                disk.move_directory(&disk.at("hidden"));
                disk.at("other").move_directory(disk);
            }
            Self::LockDeleted => disk.remove(LOCK),
            Self::LockReplaced => {
                disk.remove(LOCK);
                disk.corrupt(LOCK, |_| ());
            }
        }
    }
}

/// A queue of the same name, with a file of every kind. Its messages are 1000 to 1099.
fn create_other(disk: &Disk) {
    let other = disk.at("other");
    put(&other.open(&options()).unwrap(), 1000..1100);
    for name in [&(segment(0) + ".bad"), "q.diskq.compacting", "q.diskq.inflight"] {
        other.corrupt(name, |file| file.resize(100, 1));
    }
}

fn assert_names_the_cause(result: diskq::Result<impl std::fmt::Debug>) {
    let error = result.unwrap_err();
    let is_named = error.to_string().contains("deleted or replaced");
    assert!(matches!(error, Error::SyncFailed { .. }) && is_named, "{error}");
}

fn assert_unchanged(disk: &Disk, before: &BTreeMap<String, Vec<u8>>) {
    let now = disk.files();
    for name in now.keys().chain(before.keys()) {
        let [old, new] = [before, &now].map(|files| files.get(name));
        assert!(
            old == new,
            "{name} had {:?} bytes, now {:?}",
            old.map(Vec::len),
            new.map(Vec::len)
        );
    }
}

#[test]
fn a_synced_put_notices_before_it_returns_and_anything_else_by_the_next_checkpoint() {
    type Notice = fn(&Disk, &Queue);
    let notices: [(Durability, Notice); 5] = [
        (Durability::Synced, |_, queue| assert_names_the_cause(queue.put("lost"))),
        (Durability::Flushed, |_, queue| assert_names_the_cause(queue.sync())),
        (Durability::Flushed, |_, queue| assert_names_the_cause(queue.clear())),
        (Durability::Flushed, |_, queue| assert_names_the_cause(queue.put([0; 20_000]))),
        (Durability::Flushed, |disk, queue| {
            _ = queue.put("lost");
            disk.wait(SECOND);
            assert!(queue.stats().sync_failed);
        }),
    ];
    for (nth, (durability, notice)) in notices.into_iter().enumerate() {
        for (change, puts) in CHANGES.into_iter().flat_map(|change| [(change, 0), (change, 20)]) {
            let disk = Disk::new(1);
            create_other(&disk);
            let queue = disk.open(&options().durability(durability)).unwrap();
            put(&queue, 0..puts);
            change.apply(&disk);
            explained((nth, change, puts), || {
                notice(&disk, &queue);
                assert_names_the_cause(queue.put("refused"));
                assert_names_the_cause(queue.sync());
                assert_names_the_cause(queue.close());
                let queue = disk.open(&options()).unwrap();
                put(&queue, 0..1);
                queue.close().unwrap();
            });
        }
    }
}

#[test]
fn close_notices_too() {
    for change in CHANGES {
        let disk = backlog(&options(), 20);
        create_other(&disk);
        let queue = disk.open(&options()).unwrap();
        change.apply(&disk);
        explained(change, || assert_names_the_cause(queue.close()));
    }
}

/// Everything that changes files. The errors are left to the tests above.
const USES: [fn(&Disk, &Queue); 9] = [
    |_, queue| (40..300).for_each(|nth| _ = queue.put(payload(nth))),
    |disk, queue| {
        // The two messages that are held make their segments worth compacting.
        let gets =
            std::iter::from_fn(|| queue.try_get().ok()?).inspect(|it| assert!(number(it) < 1000));
        let (_held, others): (Vec<_>, _) = gets.partition(|it| [2, 20].contains(&number(it)));
        others.into_iter().for_each(|message| _ = message.ack());
        idle(disk, 4);
    },
    |_, queue| _ = queue.sync(),
    |disk, queue| {
        let time = disk.clock() + SECOND;
        queue.try_get().into_iter().flatten().for_each(|message| message.retry_at(time));
        idle(disk, 2);
    },
    |disk, queue| {
        let dead = disk.at("dead").open(&options()).unwrap();
        _ = queue.consumer("default").unwrap().dead_letters(&dead, 1);
        queue.try_get().into_iter().flatten().for_each(|message| _ = message.reject());
        idle(disk, 1);
    },
    |_, queue| _ = queue.consumer("default").unwrap().seek(Seek::Oldest),
    |_, queue| _ = (queue.put_from("source", 1, [payload(300)]), queue.forget_source("source")),
    |disk, _| {
        disk.advance(3600 * SECOND);
        idle(disk, 2);
    },
    |_, queue| _ = queue.clear(),
];

const PUTTING_USES: [usize; 2] = [0, 6];

fn setups() -> Vec<Options> {
    Vec::from([
        options(),
        options().durability(Durability::Synced),
        options().max_disk_bytes(CAP).when_full(WhenFull::DropOldest).max_age(60 * SECOND),
        #[cfg(feature = "compression")]
        options().compression(diskq::Compression::Zstd).retain_acked(SECOND),
        #[cfg(feature = "mmap")]
        options().mapped_appends(true),
    ])
}

/// An open queue with a corrupted message, which a get copies to a `.bad` file.
fn open_beside_other(options: &Options) -> (Disk, Queue) {
    let disk = backlog(options, 39);
    create_other(&disk);
    disk.corrupt(&segment(0), |file| file[5000] ^= 1);
    let queue = disk.open(options).unwrap();
    put(&queue, 39..40);
    (disk, queue)
}

#[test]
fn no_call_changes_the_directory_that_has_taken_the_path() {
    let changes = [Change::DirectoryDeleted, Change::DirectoryReplaced, Change::DirectoryHidden];
    for (options, change) in setups().iter().flat_map(|it| changes.map(|change| (it, change))) {
        // Each use comes first once, and so do `close` and `delete`.
        for (first, deletes) in (0..=USES.len()).flat_map(|first| [(first, false), (first, true)]) {
            let (disk, queue) = open_beside_other(options);
            change.apply(&disk);
            let files = disk.files();
            explained((options, change, first, deletes), || {
                USES[first..].iter().for_each(|call| call(&disk, &queue));
                (if deletes { queue.delete() } else { queue.close() }).unwrap_err();
                assert_unchanged(&disk, &files);
            });
        }
    }
}

#[test]
fn a_directory_that_takes_the_path_during_any_fsync_keeps_its_backlog() {
    for options in &setups()[..2] {
        let is_replaced_in = |&fsync: &u32| {
            let (disk, queue) = open_beside_other(options);
            let (files, machine, count) =
                (disk.at("other").files(), disk.clone(), AtomicU32::new(0));
            let hook = disk.during_fsync(move || {
                if count.fetch_add(1, SeqCst) == fsync {
                    Change::DirectoryHidden.apply(&machine);
                }
            });
            (40..50).for_each(|nth| _ = queue.put(payload(nth)));
            USES[1..].iter().for_each(|call| call(&disk, &queue));
            _ = queue.delete();
            drop(hook);
            let is_replaced = disk.at("other").files().is_empty();
            if is_replaced {
                assert_unchanged(&disk, &files);
                assert_eq!(drain(&disk.open(options).unwrap()), numbers(1000..1100));
            }
            is_replaced
        };
        let fsyncs =
            (0..).take_while(|fsync| explained((options, fsync), || is_replaced_in(fsync)));
        assert!(fsyncs.count() > 20);
    }
}

#[test]
fn a_queue_that_has_lost_both_its_locks_leaves_the_files_to_the_next_owner() {
    for options in setups() {
        // Until a checkpoint has noticed, a `Flushed` put still appends to the file that it has open.
        for first in (0..=USES.len()).filter(|first| !PUTTING_USES.contains(first)) {
            let (disk, queue) = open_beside_other(&options);
            disk.remove(LOCK);
            assert!(matches!(disk.open(&options), Err(Error::Locked { .. })));
            disk.remove(METADATA);
            let successor = disk.open(&options).unwrap();
            put(&successor, 500..510);
            // It is stopped, so that only the first owner can change the files.
            disk.restart(Some(successor), Crash::Kill);
            let files = disk.files();
            explained((&options, first), || {
                USES[first..].iter().for_each(|call| call(&disk, &queue));
                queue.close().unwrap_err();
                assert_unchanged(&disk, &files);
            });
        }
    }
}

#[test]
fn a_directory_that_is_moved_and_comes_back_loses_nothing() {
    for options in setups() {
        let (disk, options) = (Disk::new(1), options.max_age(Duration::MAX));
        let (queue, away) = (disk.open(&options).unwrap(), disk.at("away"));
        put(&queue, 0..40);
        disk.move_directory(&away);
        let accepted = Vec::from_iter((40..80).filter(|&nth| queue.put(payload(nth)).is_ok()));
        let (mut delivered, _) = drain_to_error(&queue);
        idle(&disk, 30);
        delivered.extend(drain_to_error(&queue).0);
        assert!(disk.lock_directory().is_err(), "nothing is created at the old path");

        away.move_directory(&disk);
        put(&queue, 80..100);
        delivered.extend(drain(&queue));
        assert_eq!(delivered, [numbers(0..40), accepted, numbers(80..100)].concat());
        queue.close().unwrap();
        assert_eq!(disk.open(&options).unwrap().depth(), 0);
    }
}

#[test]
fn a_queue_that_is_closed_while_it_is_moved_is_whole_at_its_new_path() {
    let disk = Disk::new(1);
    let (queue, away) = (disk.open(&options()).unwrap(), disk.at("away"));
    put(&queue, 0..20);
    disk.move_directory(&away);
    put(&queue, 20..25);
    let error = queue.close().unwrap_err().to_string();
    assert!(error.contains("moved"), "{error}");
    assert_eq!(drain(&away.open(&options()).unwrap()), numbers(0..25));
}

#[test]
fn a_synced_put_notices_that_its_segment_is_deleted() {
    let disk = Disk::new(1);
    let queue = disk.open(&options().durability(Durability::Synced)).unwrap();
    put(&queue, 0..20);
    disk.remove(&segment(1));
    assert_names_the_cause(queue.put("lost"));
    assert_eq!(drain(&queue), numbers(0..20));
}

#[test]
fn a_deleted_metadata_file_is_written_again() {
    let disk = backlog(&options(), 20);
    let queue = disk.open(&options()).unwrap();
    (0..5).for_each(|_| queue.get().unwrap().ack().unwrap());
    disk.remove(METADATA);
    queue.sync().unwrap();
    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(drain(&disk.open(&options()).unwrap()), numbers(5..20));
}

//! Files that cannot be removed, files that are deleted by hand, and calls that a file system does
//! not have. None of them stops the queue.

use std::cell::RefCell;

use diskq::sim::{Condition, Crash, Disk};
use diskq::{Durability, Error, WhenFull};

use super::*;

#[test]
fn an_acked_segment_that_cannot_be_removed_stops_nothing_and_goes_later() {
    for crash in [None, Some(Crash::Kill), Some(Crash::PowerCut)] {
        let disk = backlog(&options(), 50);
        disk.set_immutable(&segment(0), true);
        let queue = disk.open(&options()).unwrap();
        assert_eq!(drain(&queue), numbers(0..50));
        queue.sync().unwrap();
        assert_eq!(stored_segments(&disk), [segment(0), segment(3)]);
        assert!(queue.stats().housekeeping_errors > 0);
        assert_eq!(queue.stats().disk_bytes, disk.bytes());
        match crash {
            None => queue.close().unwrap(),
            Some(crash) => disk.restart(Some(queue), crash),
        }

        let queue = disk.open(&options()).unwrap();
        put(&queue, 50..90);
        assert_eq!(drain(&queue), numbers(50..90));
        idle(&disk, 10);
        disk.set_immutable(&segment(0), false);
        idle(&disk, 2);
        assert!(!disk.files().contains_key(&segment(0)));
    }
}

#[test]
fn cleared_and_expired_messages_do_not_come_back_from_a_file_that_stays() {
    for expires in [false, true] {
        let disk = backlog(&options(), 50);
        disk.set_immutable(&segment(1), true);
        let queue = disk.open(&options().max_age(60 * SECOND)).unwrap();
        if expires {
            idle(&disk, 62)
        } else {
            assert_eq!(queue.clear().unwrap(), 50)
        }
        assert_eq!(stored_segments(&disk), [segment(1)]);
        put(&queue, 50..55);
        queue.close().unwrap();
        assert_eq!(drain(&disk.open(&options()).unwrap()), numbers(50..55));
    }
}

#[test]
fn an_acked_newest_segment_that_cannot_be_changed_does_not_fail_the_open() {
    for crash in [None, Some(Crash::Kill)] {
        let disk = backlog(&options(), 10);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 10..12);
        assert_eq!(drain(&queue), numbers(0..12));
        queue.sync().unwrap();
        match crash {
            None => queue.close().unwrap(),
            Some(crash) => disk.restart(Some(queue), crash),
        }
        disk.set_immutable(&segment(0), true);
        let queue = disk.open(&options()).unwrap();
        put(&queue, 12..20);
        assert_eq!(drain(&queue), numbers(12..20));
    }
}

#[test]
fn under_the_cap_the_other_segments_make_the_room() {
    for when_full in [WhenFull::Block, WhenFull::Reject, WhenFull::DropOldest] {
        let options = options().max_disk_bytes(CAP).when_full(when_full);
        let disk = backlog(&options, 100);
        disk.set_immutable(&segment(0), true);
        let queue = disk.open(&options).unwrap();
        for first in (0..1000).step_by(100) {
            assert_eq!(drain(&queue), numbers(first..first + 100));
            put(&queue, first + 100..first + 200);
            assert!(disk.bytes() <= CAP);
        }
    }
}

/// A queue that drops at its cap, and whose oldest segments cannot be removed.
fn dropping_with_immutable(segments: Range<u64>) -> (Disk, Queue) {
    let options = options().max_disk_bytes(CAP).when_full(WhenFull::DropOldest);
    let disk = backlog(&options, 200);
    segments.for_each(|number| disk.set_immutable(&segment(number), true));
    let queue = disk.open(&options).unwrap();
    (disk, queue)
}

#[test]
fn drop_oldest_passes_over_a_segment_that_cannot_be_removed() {
    let (_disk, queue) = dropping_with_immutable(0..1);
    put(&queue, 200..600);
    let kept = drain(&queue);
    assert!(kept.len() > 150 && kept == numbers(600 - kept.len()..600), "{kept:?}");
}

#[test]
fn drop_oldest_stops_dropping_while_that_frees_nothing() {
    let (disk, queue) = dropping_with_immutable(0..13);
    let refused = (200..300).filter_map(|nth| queue.put(payload(nth)).err());
    assert!(refused.inspect(|error| assert!(matches!(error, Error::Full))).count() > 50);
    idle(&disk, 60);
    assert_eq!(queue.stats().dropped, 30);

    (0..13).for_each(|number| disk.set_immutable(&segment(number), false));
    idle(&disk, 2);
    put(&queue, 300..600);
}

#[test]
fn other_files_that_cannot_be_changed_stop_nothing() {
    for name in [&(segment(0) + ".bad"), "q.diskq.compacting", "q.diskq.inflight"] {
        let options = options().max_disk_bytes(CAP).when_full(WhenFull::Reject);
        let disk = backlog(&options, 100);
        disk.corrupt(name, |file| file.resize(100, 1));
        disk.set_immutable(name, true);
        disk.corrupt(&segment(0), |file| file[500] ^= 1);

        let (queue, dead) = (disk.open(&options).unwrap(), disk.at("dead").open(&options).unwrap());
        queue.consumer("default").unwrap().dead_letters(&dead, 5).unwrap();
        let mut others = Vec::from_iter((1..20).map(|_| queue.get().unwrap()));
        let held = others.pop().unwrap();
        others.into_iter().for_each(diskq::Delivery::nack);
        assert_eq!(drain(&queue), Vec::from_iter((1..100).filter(|&nth| nth != 19)));
        idle(&disk, 5);
        held.ack().unwrap();
        for first in [100, 200, 300] {
            put(&queue, first..first + 100);
            assert_eq!(drain(&queue), numbers(first..first + 100));
        }
        assert!(queue.stats().housekeeping_errors > 0, "{name}");
        queue.close().unwrap();
    }
}

#[test]
fn a_segment_that_cannot_be_replaced_is_compacted_later() {
    let options = options();
    let disk = backlog(&options, 20);
    disk.set_immutable(&segment(0), true);
    let queue = disk.open(&options).unwrap();
    let held = queue.get().unwrap();
    assert_eq!(drain(&queue), numbers(1..20));
    idle(&disk, 10);
    assert!(queue.stats().compactions == 0 && !disk.files().contains_key("q.diskq.compacting"));

    disk.set_immutable(&segment(0), false);
    idle(&disk, 10);
    drop(held);
    assert_eq!((queue.stats().compactions, drain(&queue)), (1, vec![0]));
}

#[test]
fn segments_that_are_deleted_by_hand_make_room() {
    for when_full in [WhenFull::Reject, WhenFull::Block] {
        for deleted in [0..3, 4..7] {
            let (disk, options) = (Disk::new(1), options().max_disk_bytes(CAP));
            let queue = disk.open(&options.clone().when_full(WhenFull::Reject)).unwrap();
            let full = (0..1000).find(|&nth| queue.put(payload(nth)).is_err()).unwrap();
            queue.close().unwrap();
            let queue = disk.open(&options.when_full(when_full)).unwrap();
            deleted.clone().for_each(|number| disk.remove(&segment(number as u64)));

            // A refused put looks only at the oldest segment and at one other.
            let is_refused = |_: &u32| matches!(queue.put(payload(full)), Err(Error::Full));
            assert!((0..20).take_while(is_refused).count() <= deleted.start);
            put(&queue, full + 1..full + 30);
            let kept = (0..full + 30).filter(|nth| !deleted.contains(&(nth / 15)));
            assert_eq!((drain(&queue), queue.stats().damaged), (kept.collect(), 45));
        }
    }
}

thread_local!(static WARNINGS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// The warnings and errors that this thread logs during `run`.
fn warnings_of(run: impl FnOnce()) -> Vec<String> {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            WARNINGS.with_borrow_mut(|it| {
                it.iter_mut().for_each(|it| it.push(record.args().to_string()))
            });
        }
        fn flush(&self) {}
    }
    // Another test may have installed it already.
    _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.set(Some(Vec::new()));
    run();
    WARNINGS.take().unwrap()
}

#[test]
fn a_file_system_without_a_directory_fsync_gets_one_warning() {
    let disk = Disk::new(1);
    disk.impose(Condition::NoDirectorySync);
    let warnings = warnings_of(|| {
        let queue = disk.open(&options().durability(Durability::Synced)).unwrap();
        put(&queue, 0..50);
        assert_eq!(drain(&queue), numbers(0..50));
        queue.sync().unwrap();
        queue.delete().unwrap();
    });
    assert!(matches!(&warnings[..], [one] if one.contains("directory fsync")), "{warnings:?}");
    assert!(disk.files().is_empty());
}

#[test]
fn an_unsupported_call_stops_neither_recovery_nor_compaction() {
    for condition in [Condition::NoDirectorySync, Condition::NoCacheAdvice] {
        let (disk, options) = (Disk::new(1), options());
        disk.impose(condition);
        let queue = disk.open(&options).unwrap();
        put(&queue, 0..40);
        disk.restart(Some(queue), Crash::Kill);

        let queue = disk.open(&options).unwrap();
        let held = queue.get().unwrap();
        assert_eq!(drain(&queue), numbers(1..40));
        idle(&disk, 5);
        assert_eq!((queue.stats().compactions, queue.stats().checkpoint_errors), (1, 0));
        assert_eq!(queue.stats().housekeeping_errors > 0, condition == Condition::NoCacheAdvice);
        drop(held);
        queue.close().unwrap();
        assert_eq!(drain(&disk.open(&options).unwrap()), [0]);
    }
}

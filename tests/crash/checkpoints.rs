//! When a checkpoint runs, what it records, and what it leaves on the disk.

use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Error, Options, Queue, WhenFull};

use crate::flushed::flushed;
use crate::{SECOND, drain, segment, sync_during};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_sync_after_a_failed_one_makes_its_own_checkpoint() {
    let (disk, options) = (Disk::new(1), flushed().sync_interval(HOUR));
    let queue = disk.open(&options).unwrap();
    queue.put_batch(["acked", "kept"]).unwrap();
    queue.sync().unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.inject(0, Fault::Io);
    assert!(matches!(queue.sync(), Err(Error::Io { .. })));

    queue.sync().unwrap();
    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(drain(&disk.open(&options).unwrap()), [b"kept"]);
}

#[test]
fn a_checkpoint_that_fails_removes_no_segment() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed().segment_bytes(1024)).unwrap();
    (0..2).for_each(|_| _ = queue.put([0; 800]).unwrap());
    queue.sync().unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.inject(0, Fault::Io);
    assert!(queue.sync().is_err() && disk.files().contains_key(&segment(0)));
    assert!(queue.sync().is_ok() && !disk.files().contains_key(&segment(0)));
}

/// A queue whose active segment is drained, and large enough for a checkpoint to truncate it.
fn drained(disk: &Disk) -> Queue {
    let queue = disk.open(&flushed()).unwrap();
    queue.put(vec![0; 100 << 10]).unwrap();
    drain(&queue);
    queue
}

#[test]
fn a_drained_active_segment_is_truncated_only_once_all_of_it_is_synced() {
    let disk = Disk::new(1);
    let queue = drained(&disk);
    sync_during(&disk, &queue, |queue| {
        queue.put("late").unwrap();
        drain(queue);
    });
    assert!(queue.stats().unsynced_bytes > 0 && disk.bytes() > 100 << 10);
    queue.sync().unwrap();
    assert!(disk.bytes() < 100 << 10);
}

#[test]
fn a_drained_active_segment_is_not_truncated_after_a_failed_fsync() {
    let disk = Disk::new(1);
    let queue = drained(&disk);
    disk.inject(0, Fault::Io);
    assert!(matches!(queue.sync(), Err(Error::SyncFailed { .. })));
    assert!(disk.bytes() > 100 << 10);
}

#[test]
fn a_consumer_records_at_most_1024_removals_ahead_of_its_read_position() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    let first = queue.put_batch([[0]; 1030]).unwrap().start;
    let consumer = queue.consumer("default").unwrap();
    assert!((first + 2..first + 1026).all(|id| consumer.remove(id).unwrap()));
    assert!(matches!(consumer.remove(first + 1026), Err(Error::InvalidOptions { .. })));
    // The first unread message needs no record.
    assert!(consumer.remove(first).unwrap());

    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(drain(&disk.open(&flushed()).unwrap()).len(), 5);
}

#[test]
fn every_8_mib_start_a_checkpoint_ahead_of_the_timer() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed().sync_interval(HOUR)).unwrap();
    let is_synced_after = |_: &u32| {
        queue.put(vec![0; 1 << 20]).unwrap();
        disk.wait(SECOND);
        queue.stats().unsynced_bytes == 0
    };
    assert_eq!(Vec::from_iter((1..=20).filter(is_synced_after)), [8, 16]);
}

#[test]
fn a_segment_behind_the_read_position_is_removed_after_its_last_ack() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed().segment_bytes(1024)).unwrap();
    (0..4).for_each(|_| _ = queue.put([0; 800]).unwrap());
    let mut held = [(); 3].map(|()| Some(queue.get().unwrap()));
    for nth in [1, 0, 2] {
        queue.sync().unwrap();
        assert!(disk.files().contains_key(&segment(nth)));
        held[nth as usize].take().unwrap().ack().unwrap();
        queue.sync().unwrap();
        assert!(!disk.files().contains_key(&segment(nth)));
    }
}

#[test]
fn acks_are_recorded_after_the_active_segment_is_deleted() {
    let (disk, options) = (Disk::new(1), flushed().segment_bytes(1024));
    let queue = disk.open(&options).unwrap();
    queue.put_batch(["acked", "kept"]).unwrap();
    queue.put([0; 1000]).unwrap();
    queue.sync().unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.remove(&segment(1));
    assert!(matches!(queue.sync(), Err(Error::SyncFailed { .. })));

    disk.restart(Some(queue), Crash::PowerCut);
    assert_eq!(drain(&disk.open(&options).unwrap()), [b"kept"]);
}

/// The length of a new queue's segment once the timer has synced one message.
fn segment_bytes_after(options: &Options, message_bytes: usize) -> usize {
    let disk = Disk::new(1);
    let queue = disk.open(options).unwrap();
    queue.put(vec![1; message_bytes]).unwrap();
    disk.wait(2 * SECOND);
    assert_eq!((queue.stats().unsynced_bytes, queue.stats().disk_bytes), (0, disk.bytes()));
    disk.files()[&segment(0)].len()
}

#[test]
fn only_a_trickle_pads_the_last_page_and_never_past_the_segment_size() {
    assert_eq!(segment_bytes_after(&flushed(), 100), 4096);
    assert_eq!(segment_bytes_after(&flushed().segment_bytes(4096), 100), 4096);
    assert!(segment_bytes_after(&flushed().segment_bytes(4095), 100) < 1024);
    assert!(segment_bytes_after(&flushed(), 1100) < 2048);
}

#[test]
fn a_trickle_near_the_cap_is_not_padded_past_it() {
    const CAP: u64 = 64 << 10;
    let disk = Disk::new(1);
    let options = flushed().max_disk_bytes(CAP).when_full(WhenFull::Reject);
    let queue = disk.open(&options).unwrap();
    while queue.put([1; 100]).is_ok() {
        disk.wait(2 * SECOND);
        assert!(disk.bytes() <= CAP, "{} bytes", disk.bytes());
    }
    assert!(queue.depth() > 200);
}

#[test]
fn after_an_idle_hour_the_oldest_message_has_the_time_of_its_own_put() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put("before").unwrap();
    drain(&queue);
    disk.wait(HOUR);
    queue.put("after").unwrap();
    disk.wait(Duration::from_millis(10));
    queue.put("later").unwrap();
    assert_eq!(queue.stats().oldest, Some(queue.get().unwrap().enqueued_at()));
}

#[test]
fn a_drained_segment_is_given_back_after_the_clock_was_set_back() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put(vec![7; 1 << 20]).unwrap();
    disk.set_clock(disk.clock() - HOUR);
    queue.get().unwrap().ack().unwrap();
    crate::idle(&disk, 5);
    assert!(disk.bytes() < 64 << 10 && disk.is_quiet(), "{} bytes", disk.bytes());
}

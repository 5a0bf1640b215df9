//! The segment that is created ahead of time, and the unsynced one that the switch to it leaves.

use std::time::Duration;

use diskq::sim::{Crash, Disk};
use diskq::{Options, Queue};

use crate::flushed::flushed;
use crate::{drain, segment, sync_during};

fn options() -> Options {
    flushed().segment_bytes(1 << 20)
}

/// Ten of these messages fill a segment.
fn put(queue: &Queue, messages: usize) {
    (0..messages).for_each(|_| _ = queue.put(vec![1; 100_000]).unwrap());
}

/// A queue of five messages, whose second segment has been created.
fn with_a_spare(seed: u64) -> (Disk, Queue) {
    let disk = Disk::new(seed);
    let queue = disk.open(&options()).unwrap();
    put(&queue, 5);
    disk.wait(Duration::ZERO);
    assert_eq!(segments(&disk), [0, 1]);
    (disk, queue)
}

fn segments(disk: &Disk) -> Vec<u64> {
    let files = disk.files();
    (0..5).filter(|&number| files.contains_key(&segment(number))).collect()
}

#[test]
fn a_close_removes_it() {
    let (disk, queue) = with_a_spare(1);
    queue.close().unwrap();
    assert_eq!(segments(&disk), [0]);
}

#[test]
fn a_delete_leaves_no_file() {
    let (disk, queue) = with_a_spare(1);
    drain(&queue);
    queue.delete().unwrap();
    assert_eq!(disk.files(), [].into());
}

#[test]
fn a_sync_covers_the_end_of_a_segment_that_filled_during_the_fsync_before() {
    for seed in 0..10 {
        let (disk, queue) = with_a_spare(seed);
        sync_during(&disk, &queue, |queue| put(queue, 7));
        queue.sync().unwrap();
        disk.restart(Some(queue), Crash::PowerCut);
        assert_eq!(drain(&disk.open(&options()).unwrap()).len(), 12, "seed {seed}");
    }
}

/// Otherwise every later open would have to scan it.
#[test]
fn an_open_after_a_crash_writes_a_header_only_for_a_segment_that_none_describes() {
    for (is_described, expected) in [(false, &[0, 1, 2][..]), (true, &[0, 1])] {
        let (disk, queue) = with_a_spare(1);
        // A header that is written when it is needed describes the segment before it.
        let queue = match is_described {
            true => queue.close().and_then(|()| disk.open(&options())).unwrap(),
            false => queue,
        };
        put(&queue, 6);
        disk.restart(Some(queue), Crash::Kill);
        let queue = disk.open(&options()).unwrap();
        assert_eq!((queue.depth(), &segments(&disk)[..]), (11, expected));
    }
}

#[test]
fn no_put_syncs_anything_after_a_burst_has_been_drained_and_given_back() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    queue.put("The first put unsets the clean flag.").unwrap();
    for burst in 0..5 {
        let syncs = disk.during_fsync(move || panic!("a put of burst {burst} waits for an fsync"));
        put(&queue, 3);
        drop(syncs);
        drain(&queue);
        crate::idle(&disk, 3);
        assert!(disk.bytes() < 64 << 10, "{} bytes stay", disk.bytes());
    }
}

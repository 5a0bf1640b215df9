//! Which segments a compaction chooses, and what it has made durable when it ends.

use std::time::Duration;

use diskq::sim::{Crash, Disk};
use diskq::{Options, Queue};

use crate::flushed::flushed;
use crate::{drain, idle, segment};

/// A segment holds 15 messages.
fn options() -> Options {
    flushed().segment_bytes(16 << 10)
}

fn fill(queue: &Queue) {
    (0..20).for_each(|nth| _ = queue.put([nth; 992]).unwrap());
}

fn compactions_after(disk: &Disk, queue: &Queue, seconds: u32) -> u64 {
    idle(disk, seconds);
    queue.stats().compactions
}

#[test]
fn a_compaction_survives_a_power_cut() {
    for seed in 0..10 {
        let disk = Disk::new(seed);
        let queue = disk.open(&options()).unwrap();
        fill(&queue);
        let _stuck = queue.get().unwrap();
        drain(&queue);
        assert_eq!(compactions_after(&disk, &queue, 5), 1);
        let compacted = disk.files().remove(&segment(0));
        disk.restart(Some(queue), Crash::PowerCut);
        assert!(disk.files().remove(&segment(0)) == compacted, "seed {seed}");
    }
}

#[test]
fn a_retained_segment_is_compacted_once_its_time_has_passed() {
    let disk = Disk::new(1);
    let queue = disk.open(&options().retain_acked(Duration::from_secs(60))).unwrap();
    fill(&queue);
    let _stuck = queue.get().unwrap();
    drain(&queue);
    assert_eq!(compactions_after(&disk, &queue, 55), 0);
    assert_eq!(compactions_after(&disk, &queue, 10), 1);
}

#[cfg(feature = "encryption")]
#[test]
fn a_segment_that_is_compacted_after_encryption_ends_still_needs_its_key() {
    let disk = Disk::new(1);
    fill(&disk.open(&options().encryption_key([1; 32])).unwrap());
    let with_key = options().decryption_key([1; 32]).keep_encryption(false);
    let queue = disk.open(&with_key).unwrap();
    queue.put("in the clear").unwrap();
    let _stuck = queue.get().unwrap();
    drain(&queue);
    assert_eq!(compactions_after(&disk, &queue, 5), 1);
    queue.close().unwrap();

    assert!(matches!(disk.open(&options()), Err(diskq::Error::Key { .. })));
    assert_eq!(drain(&disk.open(&with_key).unwrap()), [[0; 992]]);
}

//! The causes of faults that races have found. A seed no longer reaches one once the code changes.

use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Error, Options, WhenFull};

/// Removing a consumer starts a new segment, even if the last one has no frame. If no checkpoint
/// follows, recovery has to carry the marks across that empty segment.
#[test]
fn a_mark_behind_an_empty_segment_survives_a_crash() {
    let mut marks_after_a_failed_checkpoint = 0;
    for call in 0..40 {
        let disk = Disk::new(call);
        let queue = disk.open(&Options::new().consumers(["default", "a", "b"])).unwrap();
        queue.put_from("source", 1, ["first"]).unwrap();
        queue.remove_consumer("a").unwrap();
        disk.inject(call, Fault::Io);
        let has_failed = queue.remove_consumer("b").is_err();
        disk.heal();
        if queue.put_from("source", 2, ["second"]).is_err() {
            continue;
        }
        marks_after_a_failed_checkpoint += u32::from(has_failed);

        disk.restart(Some(queue), Crash::PowerCut);
        let queue = disk.open(&Options::new()).unwrap();
        assert_eq!(queue.depth(), 2, "call {call}");
        assert_eq!(queue.source_mark("source"), Some(2), "P2: the mark is lost, at call {call}");
    }
    assert!(marks_after_a_failed_checkpoint > 0);
}

/// A compaction that keeps only a segment's old messages brings that segment's expiry forward.
#[test]
fn a_get_ends_when_the_last_retry_expires_in_a_compacted_segment() {
    const SECOND: Duration = Duration::from_secs(1);
    let (disk, max_age) = (Disk::new(0), 10 * SECOND);
    let queue = disk.open(&Options::new().segment_bytes(4 << 10).max_age(max_age)).unwrap();
    queue.put("old").unwrap();
    queue.get().unwrap().retry_after(30 * SECOND);
    disk.wait(5 * SECOND);
    // The second of these starts a new segment.
    for _ in 0..2 {
        queue.put([0; 3 << 10]).unwrap();
        queue.get().unwrap().ack().unwrap();
    }
    queue.finish();

    assert!(matches!(queue.get(), Err(Error::Closed)));
    let stats = queue.stats();
    assert_eq!((stats.compactions, stats.expired), (1, 1));
    let ended = disk.uptime();
    assert!((max_age..max_age + SECOND).contains(&ended), "the get ends after {ended:?}");
}

/// One large batch makes a segment whose copy is longer than the reserve.
#[test]
fn a_copy_that_the_cap_refuses_is_tried_again_only_when_there_is_more_room() {
    const HOUR: Duration = Duration::from_secs(3600);
    let disk = Disk::new(0);
    let options = Options::new().segment_bytes(1024).max_disk_bytes(32 << 10);
    let queue = disk.open(&options.when_full(WhenFull::Reject)).unwrap();
    queue.put_batch([[0; 4000].as_slice(), &[0; 5000]]).unwrap();
    while queue.put([0; 800]).is_ok() {}
    let _stuck = queue.get().unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.wait(HOUR);
    let io_bytes = disk.io_bytes();
    disk.wait(HOUR);
    assert_eq!((queue.stats().compactions, disk.io_bytes()), (0, io_bytes));

    while let Some(message) = queue.try_get().unwrap() {
        message.ack().unwrap();
    }
    disk.wait(Duration::from_secs(5));
    assert_eq!(queue.stats().compactions, 1);
}

#[cfg(feature = "compression")]
#[test]
fn a_snapshot_has_every_earlier_put_although_their_segment_is_compressed_meanwhile() {
    let mut interrupted = 0;
    for opens in 0..8 {
        let disk = Disk::new(0);
        let options = Options::new().durability(diskq::Durability::Flushed).segment_bytes(8 << 10);
        let queue = disk.open(&options.compression(diskq::Compression::Zstd)).unwrap();
        queue.put([1; 2000]).unwrap();
        queue.sync().unwrap();
        queue.put([2; 2000]).unwrap();
        let (clock, owner) = (disk.clone(), queue.clone());
        disk.after_opens(opens, move || {
            owner.put([3; 6000]).unwrap();
            clock.wait(Duration::from_secs(5));
        });
        let listed = disk.observe(|it| it.messages().map(|it| Ok(it?[0])).collect());
        let listed: Vec<u8> = listed.unwrap();
        assert!(listed.starts_with(&[1, 2]), "{listed:?}, after {opens} opens");
        interrupted += queue.stats().compactions;
    }
    assert!(interrupted >= 4);
}

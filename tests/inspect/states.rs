//! What inspection makes of each state of a message, and of changes behind a snapshot.

use std::fs;
use std::time::{Duration, SystemTime};

use diskq::Durability;
use diskq::inspect::FindingKind::*;

use crate::fixture::*;

fn ids_in(snapshot: &diskq::inspect::Snapshot) -> Vec<u64> {
    let mut messages = snapshot.messages();
    let ids = messages.by_ref().map(|message| message.unwrap().id()).collect();
    assert_eq!(messages.unreadable().unwrap(), 0);
    ids
}

#[cfg(feature = "compression")]
#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn dead_messages_are_listed_and_count_as_scheduled() {
    let ((f, queue), (_other, dead)) = (Fixture::open(12), Fixture::open(0));
    queue.consumer("default").unwrap().dead_letters(&dead, 5).unwrap();
    dead.close().unwrap();
    let due = SystemTime::UNIX_EPOCH + Duration::from_secs(7_000_000_000);
    for number in 0..11 {
        let delivery = queue.get().unwrap();
        match number {
            2 | 10 => delivery.reject().unwrap(),
            5 => delivery.retry_at(due),
            _ => delivery.ack().unwrap(),
        }
    }
    queue.sync().unwrap();
    let (snapshot, stats) = (f.snapshot(), queue.stats());
    assert_eq!((snapshot.depth, snapshot.pending, snapshot.scheduled), (4, 3, 3));
    assert_eq!((stats.depth, stats.scheduled), (4, 3));
    assert_eq!((snapshot.consumers[0].next_due, snapshot.consumers[0].failing), (Some(due), 3));
    assert_eq!(ids_in(&snapshot), [2, 5, 10, 11].map(|number| f.ids[number]));
    let history = snapshot.history(f.ids[10]);
    assert_eq!((history.attempts, history.failures, history.due), (1, 1, None));

    assert!(queue.consumer("default").unwrap().remove(f.ids[5]).unwrap());
    queue.close().unwrap();
    assert_eq!((f.flaws(), f.delivered()), (vec![], vec![2, 10, 11]));
    f.spoil(10);
    assert_eq!(f.flaws(), [(DamagedFrames, f.segment(10), f.frame(10), 1, f.id_range(10..11))]);
    assert_eq!(f.delivered(), [2, 11]);
}

/// A record has no offset, so its frame is found by a search, which may meet corrupted bytes.
#[test]
fn pending_messages_are_found_in_a_long_segment_wherever_it_is_corrupted() {
    const COUNT: usize = 3000;
    let mut sound = Fixture::closed(0);
    let queue = options().segment_bytes(1 << 20).open(&sound.dir, NAME).unwrap();
    sound.put(&queue, COUNT);
    let unacked = [1499, 1500, 2250, COUNT - 1];
    for (number, delivery) in Vec::from_iter((0..COUNT).map(|n| (n, queue.get().unwrap()))) {
        if !unacked.contains(&number) {
            delivery.ack().unwrap();
        }
    }
    queue.close().unwrap();
    assert_eq!(sound.delivered(), unacked);
    for lost in [0..1499, 700..1500, 1500..1501, 1501..2250, 1000..2900, 2251..COUNT, 0..COUNT] {
        let f = sound.copy();
        let bytes = f.frame(lost.start).start as usize..f.frame(lost.end - 1).end as usize;
        edit(&f.segment(0), |content| content[bytes].fill(0xF7));
        let kept = Vec::from_iter(unacked.into_iter().filter(|number| !lost.contains(number)));
        assert_eq!(f.delivered(), kept, "{lost:?}");

        let snapshot = f.snapshot();
        let mut messages = snapshot.messages();
        let counts = (messages.by_ref().count(), messages.unreadable().unwrap() as usize);
        assert_eq!(counts, (kept.len(), unacked.len() - kept.len()), "{lost:?}");
    }
}

#[cfg(feature = "sim")]
#[test]
fn messages_below_a_floor_inside_a_segment_are_gone_and_their_corruption_costs_nothing() {
    const SECOND: Duration = Duration::from_secs(1);
    let (disk, mut f) = (diskq::sim::Disk::new(1), Fixture::closed(0));
    let queue = disk.open(&options().max_age(10 * SECOND)).unwrap();
    f.put(&queue, 4);
    disk.wait(5 * SECOND);
    f.put(&queue, 4);
    queue.get().unwrap().retry_after(3600 * SECOND);
    disk.wait(7 * SECOND);
    queue.sync().unwrap();
    for (name, bytes) in disk.files() {
        fs::write(f.dir.path().join(name), bytes).unwrap();
    }

    let (snapshot, first) = (f.snapshot(), queue.peek().unwrap().unwrap());
    assert_eq!((snapshot.depth, snapshot.pending, snapshot.scheduled), (4, 0, 0));
    assert_eq!(
        (snapshot.oldest, snapshot.read.offset),
        (Some(first.enqueued_at()), f.frame(4).start)
    );
    assert_eq!((f.flaws(), f.delivered()), (vec![], vec![4, 5, 6, 7]));
    [3, 4].into_iter().for_each(|number| f.spoil(number));
    let bytes = f.frame(3).start..f.frame(4).end;
    assert_eq!(f.flaws(), [(DamagedFrames, f.segment(0), bytes, 1, f.id_range(4..5))]);
    assert_eq!(f.delivered(), [5, 6, 7]);
}

#[test]
fn a_corrupted_synced_put_before_later_ones_is_damage_without_a_checkpoint() {
    let mut running = Fixture::closed(0);
    let queue = options().durability(Durability::Synced).open(&running.dir, NAME).unwrap();
    running.put(&queue, 3);
    let f = running.copy();
    f.spoil(0);
    for _ in 0..2 {
        assert_eq!(f.flaws(), [(DamagedFrames, f.segment(0), f.frame(0), 1, f.id_range(0..1))]);
        assert_eq!(f.delivered(), [1, 2]);
        f.reopen().close().unwrap();
    }
}

#[test]
fn the_zeros_that_an_interrupted_truncation_leaves_are_no_damage() {
    let mut f = Fixture::closed(0);
    let queue = options().segment_bytes(64 << 20).open(&f.dir, NAME).unwrap();
    f.ids.extend(queue.put_batch((0..20_000).map(payload)).unwrap());
    let len = fs::metadata(f.segment(0)).unwrap().len();
    (0..20_000).for_each(|_| queue.get().unwrap().ack().unwrap());
    queue.close().unwrap();
    edit(&f.segment(0), |bytes| {
        assert_eq!(bytes.len() as u64, HEADER_BYTES);
        bytes.resize(len as usize, 0);
    });
    assert_eq!((f.flaws(), f.delivered()), (vec![], vec![]));
}

#[cfg(feature = "compression")]
#[test]
fn a_snapshot_lists_no_later_put_once_its_segment_is_compressed() {
    // With the second, the next segment exists when the snapshot is taken.
    for (count, files) in [(1, 1), (4, 2)] {
        let dir = tempfile::tempdir().unwrap();
        let options = options().segment_bytes(1 << 20).compression(diskq::Compression::Zstd);
        let queue = options.sync_interval(Duration::from_millis(10)).open(&dir, NAME).unwrap();
        let put = |count| Vec::from_iter((0..count).map(|_| queue.put([7; 64 << 10]).unwrap()));
        let ids = put(count);
        wait_until(|| diskq::inspect::snapshot(&dir, NAME).unwrap().segments >= files);
        let snapshot = diskq::inspect::snapshot(&dir, NAME).unwrap();
        put(40);
        wait_until(|| queue.stats().compactions >= 2);
        assert_eq!((snapshot.depth, ids_in(&snapshot)), (count, ids));
        assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
    }
}

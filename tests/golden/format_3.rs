//! The golden queues of format 3.

use std::fs;
use std::time::Duration;

use diskq::inspect::{self, FindingKind};
use diskq::{Queue, Recovery, Seek, WhenFull};

use crate::flushed::flushed;
use crate::{assert_has_two_suspects, assert_opens_whole, copy_of};

#[test]
fn consumers_keep_their_retained_removed_and_scheduled_messages() {
    assert_eq!(assert_opens_whole("format-3/consumers", flushed()), Recovery::default());
}

#[test]
fn a_killed_queue_opens_whole_and_knows_what_was_in_flight() {
    let found = assert_opens_whole("format-3/killed", flushed());
    assert_eq!((found.rotated, found.salvaged, found.torn_bytes), (true, 8, 0));

    let dir = copy_of("format-3/killed");
    let (queue, dead) = (Queue::open(&dir, "q").unwrap(), Queue::open(&dir, "dead").unwrap());
    assert_has_two_suspects(&queue, &dead);
}

#[test]
fn the_frames_behind_the_last_checkpoint_say_that_they_follow_a_sync() {
    let dir = copy_of("format-3/killed");
    let path = dir.path().join("q.diskq.000000.dat");
    let mut bytes = fs::read(&path).unwrap();
    let first_of_tail = bytes.windows(200).position(|window| window == [2; 200]).unwrap();
    bytes[first_of_tail] ^= 1;
    fs::write(path, bytes).unwrap();
    let findings = inspect::snapshot(&dir, "q").unwrap().verify(|_, _| ()).unwrap();
    let findings = Vec::from_iter(findings.into_iter().map(|it| (it.kind, it.lost_ids)));
    assert_eq!(findings, [(FindingKind::DamagedFrames, 8..9)]);
}

#[test]
fn dead_messages_are_ready_without_a_dead_letter_queue_and_are_moved_with_one() {
    assert_eq!(assert_opens_whole("format-3/dead", flushed()), Recovery::default());

    let dir = copy_of("format-3/dead");
    let (queue, dead) = (Queue::open(&dir, "q").unwrap(), Queue::open(&dir, "dead").unwrap());
    queue.consumer("default").unwrap().dead_letters(&dead, 100).unwrap();
    assert_eq!(queue.get().unwrap().id(), 4);
    queue.close().unwrap();
    let letters = [(); 2].map(|()| dead.get().unwrap().ack_into_vec().unwrap());
    assert_eq!((letters, dead.depth()), ([vec![1], vec![1; 30]], 0));
}

#[test]
fn the_limits_are_recorded() {
    let limits = inspect::snapshot(copy_of("format-3/dead"), "q").unwrap().limits.unwrap();
    assert_eq!((limits.max_disk_bytes, limits.min_free_bytes), (Some(1 << 20), 4096));
    assert_eq!((limits.segment_bytes, limits.max_message_bytes), (2048, 500));
    assert_eq!(limits.when_full, WhenFull::BlockFor(Duration::from_millis(1500)));
}

#[test]
fn a_floor_inside_a_segment_keeps_a_seek_from_the_expired_messages() {
    assert_eq!(assert_opens_whole("format-3/expired", flushed()), Recovery::default());

    let dir = copy_of("format-3/expired");
    let consumer = Queue::open(&dir, "q").unwrap().consumer("default").unwrap();
    let sought = consumer.seek(Seek::Id(0)).unwrap();
    assert_eq!((sought.depth, sought.has_gap, consumer.get().unwrap().id()), (8, true, 8));
}

#[test]
fn records_on_several_pages_are_kept() {
    assert_eq!(assert_opens_whole("format-3/many-unacked", flushed()), Recovery::default());
}

#[test]
fn a_compacted_queue_opens_whole() {
    assert_eq!(assert_opens_whole("format-3/compacted", flushed()), Recovery::default());
}

#[cfg(all(feature = "compression", feature = "encryption"))]
#[test]
fn a_compressed_and_encrypted_queue_opens_whole() {
    let found = assert_opens_whole("format-3/compressed-and-encrypted", crate::with_keys());
    assert_eq!(found, Recovery::default());
}

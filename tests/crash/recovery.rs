//! What `open` must make of particular files, where the model allows more than one outcome.

use diskq::Queue;
use diskq::sim::{Crash, Disk, Fault};

use crate::flushed::flushed;
use crate::{drain, segment};

const METADATA: &str = "q.diskq.meta";
const HEADER_BYTES: usize = 123;
/// Four of these fill a segment.
const FRAME_BYTES: usize = 225;

fn open(disk: &Disk) -> Queue {
    disk.open(&flushed().segment_bytes(1024)).unwrap()
}

/// A queue of the messages `0..count`, each with its number as its mark, that no checkpoint covers.
fn filled(seed: u64, count: u8) -> (Disk, Queue) {
    let disk = Disk::new(seed);
    let queue = open(&disk);
    (0..count).for_each(|nth| _ = queue.put_from("s", nth.into(), [[nth; 183]]).unwrap());
    (disk, queue)
}

fn erase(disk: &Disk, message: u8) {
    let start = HEADER_BYTES + usize::from(message % 4) * FRAME_BYTES;
    disk.corrupt(&segment(u64::from(message / 4)), |bytes| bytes[start..][..FRAME_BYTES].fill(0));
}

fn numbers(queue: &Queue) -> Vec<u8> {
    drain(queue).iter().map(|payload| payload[0]).collect()
}

#[test]
fn a_mark_stops_at_the_first_gap_in_the_tail() {
    for lost in 0..10 {
        let (disk, queue) = filled(1, 11);
        disk.restart(Some(queue), Crash::Kill);
        erase(&disk, lost);
        let queue = open(&disk);
        assert_eq!(queue.source_mark("s"), lost.checked_sub(1).map(u64::from));
        // The earlier segments were synced whole at their rolls, so a gap there is damage.
        let is_torn = lost >= 8;
        assert_eq!(queue.recovery().torn_bytes, if is_torn { FRAME_BYTES as u64 } else { 0 });
        assert_eq!(numbers(&queue), Vec::from_iter((0..11).filter(|&nth| nth != lost)));
        assert_eq!(queue.stats().damaged, u64::from(!is_torn));
    }
}

#[test]
fn the_depth_is_exact_when_the_reader_has_stopped_behind_a_gap() {
    let (disk, queue) = filled(1, 4);
    disk.restart(Some(queue), Crash::Kill);
    erase(&disk, 1);
    let queue = open(&disk);
    (0..2).for_each(|_| queue.get().unwrap().ack().unwrap());
    drop(queue);
    let queue = open(&disk);
    assert_eq!((queue.depth(), numbers(&queue), queue.stats().damaged), (1, vec![3], 0));
}

#[test]
fn what_an_open_has_salvaged_or_found_missing_is_reported_once() {
    let (disk, queue) = filled(1, 11);
    disk.restart(Some(queue), Crash::Kill);
    for salvaged in [11, 0] {
        let queue = open(&disk);
        assert_eq!((queue.recovery().salvaged, queue.depth()), (salvaged, 11));
        disk.restart(Some(queue), Crash::PowerCut);
    }
    disk.remove(&segment(1));
    for damaged in [4, 0] {
        let queue = open(&disk);
        assert_eq!((queue.stats().damaged, queue.depth()), (damaged, 7));
        disk.restart(Some(queue), Crash::PowerCut);
    }
}

#[test]
fn an_open_returns_or_counts_every_error() {
    for call in 0.. {
        let (disk, queue) = filled(1, 5);
        disk.restart(Some(queue), Crash::Kill);
        let start = disk.calls();
        disk.inject(call, Fault::Io);
        // Giving cache advice is housekeeping, whose failure does not stop an open.
        if let Ok(queue) = disk.open(&flushed())
            && queue.stats().housekeeping_errors != 1
        {
            return assert_eq!(disk.calls(), start + call, "an error was swallowed");
        }
    }
}

#[test]
fn a_new_queue_keeps_its_uid_through_a_power_cut() {
    for seed in 0..20 {
        let (disk, queue) = filled(seed, 0);
        let uid = queue.uid();
        disk.restart(Some(queue), Crash::PowerCut);
        assert_eq!(open(&disk).uid(), uid);
    }
}

#[test]
fn unusable_metadata_is_reported_even_with_no_segment() {
    let disk = Disk::new(1);
    disk.corrupt(METADATA, |bytes| bytes.push(1));
    assert!(open(&disk).recovery().metadata_rebuilt);
}

#[test]
fn a_clean_slot_beside_a_damaged_one_is_not_trusted() {
    for slot in [0, 4096] {
        let (disk, queue) = filled(1, 1);
        drop(queue);
        disk.corrupt(METADATA, |bytes| bytes[slot] = 0);
        assert!(open(&disk).recovery().rotated);
    }
}

#[test]
fn a_file_with_the_header_of_another_is_neither_read_nor_removed() {
    let other_queues = filled(2, 5).0.files().remove(&segment(1)).unwrap();
    let own_first = filled(1, 1).0.files().remove(&segment(0)).unwrap();
    for stranger in [other_queues, own_first] {
        let (disk, queue) = filled(1, 1);
        drop(queue);
        disk.corrupt(&segment(1), |bytes| bytes.clone_from(&stranger));
        let queue = open(&disk);
        assert_eq!((queue.put([7]).unwrap() >> 24, numbers(&queue)), (2, vec![0, 7]));
        drop(queue);
        assert_eq!(disk.files()[&segment(1)], stranger);
    }
}

#[test]
fn bad_files_keep_all_the_damage_up_to_their_number() {
    let (disk, queue) = filled(1, 80);
    (0..80).filter(|nth| nth % 2 == 0).for_each(|nth| erase(&disk, nth));
    assert_eq!(numbers(&queue).len(), 40);
    let bad = Vec::from_iter(disk.files().into_iter().filter(|(name, _)| name.ends_with(".bad")));
    assert!((15..=16).contains(&bad.len()), "{} files", bad.len());
    assert!(bad.iter().all(|(_, bytes)| bytes.len() == 2 * FRAME_BYTES));
    assert_eq!(bad.last().unwrap().0, segment(19) + ".bad");
}

#[test]
fn a_checkpoint_that_a_kill_left_unsynced_is_synced_before_the_other_slot_is_written() {
    for seed in 0..100 {
        for call in 0.. {
            let (disk, queue) = filled(seed, 1);
            // After the sync of the data, and the write of the slot.
            disk.inject(2, Fault::Crash(Crash::Kill));
            let error = queue.sync().unwrap_err().to_string();
            assert!(error.starts_with("cannot sync ") && error.contains(METADATA), "{error}");
            disk.restart(Some(queue), Crash::Kill);
            disk.inject(call, Fault::Crash(Crash::PowerCut));
            if disk.open(&flushed()).is_ok() {
                break;
            }
            disk.restart(None, Crash::PowerCut);
            assert!(
                !open(&disk).recovery().metadata_rebuilt,
                "both slots are torn: {seed}, {call}"
            );
        }
    }
}

#[test]
fn a_stranger_with_the_number_of_the_next_segment_is_passed_over() {
    let (disk, queue) = filled(1, 1);
    disk.restart(Some(queue), Crash::Kill);
    drop(open(&disk));
    let stranger = disk.files()[&segment(0)].clone();
    disk.corrupt(&segment(1), |bytes| *bytes = stranger);
    let queue = open(&disk);
    assert_eq!((queue.put([7]).unwrap() >> 24, numbers(&queue)), (2, vec![0, 7]));
}

#[test]
fn salvage_keeps_to_the_limit_on_sources() {
    for slot in [0, 4096] {
        let disk = Disk::new(1);
        let queue = disk.open(&flushed()).unwrap();
        (0..1024).for_each(|nth| _ = queue.put_from(&nth.to_string(), 1, [""; 0]).unwrap());
        queue.sync().unwrap();
        queue.forget_source("0").unwrap();
        queue.put_from("new", 1, [""]).unwrap();
        disk.restart(Some(queue), Crash::Kill);
        // The older slot still holds the forgotten source.
        disk.corrupt(METADATA, |bytes| bytes[slot] = 0);
        drop(open(&disk));
        let queue = open(&disk);
        assert_eq!((queue.recovery().metadata_rebuilt, queue.source_mark("1")), (false, Some(1)));
    }
}

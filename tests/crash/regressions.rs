//! What the fuzzers and the model have found, cut down to the steps that matter.

use std::collections::BTreeSet;

use diskq::Durability;
use diskq::inspect::FindingKind;
use diskq::sim::Step::*;
use diskq::sim::{
    AtCap, Crash, Damage, DeadLetters, Disk, Extras, Fault, Lasting, Owner, Scenario, Setup, Step,
};

use crate::flushed::flushed;

fn play(steps: &[Step]) {
    Scenario { seed: 28_013, setup: Setup::default(), steps: steps.to_vec() }.run();
}

#[test]
fn a_loss_between_a_gap_and_a_last_frame_that_holds_only_a_mark_is_counted() {
    let damage = |message| Damage(Damage::Frame { message, bit: 0 });
    play(&[
        Put { size: 25 },
        Put { size: 25 },
        PutFrom { source: 0, is_replay: false, messages: 0, size: 0 },
        Damage(Damage::Metadata(None)),
        damage(0),
        Sync,
        damage(1),
        Crash(Crash::Kill),
    ]);
}

#[test]
fn a_header_that_a_full_disk_cuts_short_is_not_damage() {
    let extras = Some(Extras { compaction: true, ..Extras::default() });
    let steps = vec![FillDisk { size: Some(42) }, Clear];
    Scenario { seed: 0, setup: Setup { extras, ..Setup::default() }, steps }.run();
}

#[test]
fn the_lag_is_not_that_of_a_removed_message() {
    let large = PutLarge { size: 0 };
    play(&[large, large, TurnClockBack(40), Remove(1), Remove(0), Put { size: 0 }]);
}

#[test]
fn a_queue_whose_messages_are_all_removed_is_not_full() {
    let setup = Setup { cap: Some(0), at_cap: AtCap::Reject, ..Setup::default() };
    let large = Put { size: 230 };
    Scenario {
        seed: 0,
        setup,
        steps: vec![large, large, Remove(1), Remove(0), PutLarge { size: 40 }],
    }
    .run();
}

#[test]
fn a_removed_message_that_a_scan_does_not_find_does_not_lower_the_depth() {
    let (small, large) = (Put { size: 10 }, PutLarge { size: 0 });
    let header = Damage(Damage::Header { segment: 2, bit: 0 });
    let truncated = Damage(Damage::Truncated { segment: 2, kept: 250, owner: Owner::Killed });
    play(&[small, small, large, small, Remove(3), header, truncated, large, large]);
}

#[test]
fn verify_counts_a_loss_once_if_one_consumer_has_read_the_message_and_another_has_not() {
    let extras = Some(Extras { consumers: Some(2), ..Extras::default() });
    let (large, header) = (Put { size: 233 }, Damage(Damage::Header { segment: 0, bit: 0 }));
    let frame = Damage(Damage::Frame { message: 0, bit: 0 });
    let steps =
        vec![large, header, Get, Reopen(None), frame, large, large, header, Crash(Crash::Kill)];
    Scenario { seed: 0, setup: Setup { extras, ..Setup::default() }, steps }.run();
}

/// Flips a bit in the stored `payload`.
fn corrupt(disk: &Disk, segment: &str, payload: &[u8]) {
    disk.corrupt(segment, |bytes| {
        let at = bytes.windows(payload.len()).position(|bytes| bytes == payload).unwrap();
        bytes[at] ^= 1;
    });
}

#[test]
fn a_corrupt_frame_is_not_called_a_missing_segment() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed().segment_bytes(1024)).unwrap();
    (1..=3).for_each(|nth| _ = queue.put([nth; 600]).unwrap());
    queue.close().unwrap();
    corrupt(&disk, "q.diskq.000000.dat", &[1; 600]);
    corrupt(&disk, "q.diskq.000001.dat", b"diskqDAT");

    let findings = disk.observe(|snapshot| snapshot.verify(|_, _| ())).unwrap();
    assert!(findings.iter().all(|f| f.kind != FindingKind::MissingSegment), "{findings:?}");
}

/// On a full copy-on-write file system, acked segments have to go before the checkpoint can be
/// stored. A crash between the two costs a source its latest marks, so that it repeats itself.
#[test]
fn a_crash_on_a_disk_that_refuses_the_checkpoint_may_lower_a_mark_but_loses_no_message() {
    let mark_after_crash = |seed| {
        let disk = Disk::new(seed);
        let options = flushed().segment_bytes(1024).durability(Durability::Synced);
        let queue = disk.open(&options).unwrap();
        queue.put_from("log", 1, [[1; 600]]).unwrap();
        queue.put([2; 600]).unwrap();
        queue.get().unwrap().ack().unwrap();
        (0..2).for_each(|_| disk.inject(0, Fault::NoSpace));
        queue.sync().unwrap_err();

        disk.restart(Some(queue), Crash::Kill);
        let queue = disk.open(&options).unwrap();
        assert_eq!(crate::drain(&queue), [[2; 600]]);
        queue.source_mark("log")
    };
    // Under some seeds, the part of a failed write that gets through is a whole checkpoint.
    let marks = BTreeSet::from_iter((0..16).map(mark_after_crash));
    assert_eq!(marks, [None, Some(1)].into());
}

#[test]
fn a_compacted_segment_that_is_lost_with_the_metadata_costs_only_its_own_messages() {
    let extras = Some(Extras { compaction: true, ..Extras::default() });
    let steps = vec![
        PutBatch { messages: 165, size: 234 },
        Get,
        PutBatch { messages: 226, size: 81 },
        Consume(90),
        Wait(107),
        Wait(155),
        Lasting(Lasting::BreakBlock { segment: 0, block: 0 }),
        Damage(Damage::Metadata(None)),
    ];
    let setup = Setup { segment_scale: 1, extras, ..Setup::default() };
    assert_eq!(Scenario { seed: 0, setup, steps }.run().compactions, 1);
}

#[test]
fn a_segment_that_is_truncated_to_its_header_and_then_into_it_is_counted() {
    let extras = Extras {
        consumers: Some(247),
        retain_acked: Some(247),
        key: Some(110),
        ..Extras::default()
    };
    let setup = Setup { extras: Some(extras), ..Setup::default() };
    // One of these first cuts falls exactly at the end of the header.
    for kept in 128..=255 {
        let cut = |kept| Damage(Damage::Truncated { segment: 0, kept, owner: Owner::Closed });
        Scenario { seed: 0, setup, steps: vec![Put { size: 0 }, cut(kept), cut(250)] }.run();
    }
}

#[test]
fn a_put_that_a_full_disk_tears_takes_the_space_of_the_drained_active_segment() {
    let setup = Setup { segment_scale: 3, ..Setup::default() };
    let steps =
        vec![Put { size: 200 }, Consume(1), FillDisk { size: Some(20) }, PutLarge { size: 50 }];
    Scenario { seed: 0, setup, steps }.run();
}

#[test]
fn corruption_in_a_large_segment_does_not_make_a_new_cap_drop_all_of_it() {
    for offset in [500, 50_000, 99_000] {
        let disk = diskq::sim::Disk::new(1);
        let queue = disk.open(&crate::flushed::flushed()).unwrap();
        (0..100).for_each(|nth| _ = queue.put([nth; 968]).unwrap());
        drop(queue);
        disk.corrupt(&crate::segment(0), |bytes| bytes[offset + 123] ^= 1);

        let options = diskq::Options::new().max_disk_bytes(100_000);
        let queue = disk.open(&options.when_full(diskq::WhenFull::DropOldest)).unwrap();
        let (delivered, stats) = (crate::drain(&queue).len() as u64, queue.stats());
        assert_eq!(stats.damaged, u64::from(offset > 500));
        assert!(
            stats.dropped < 15 && delivered + stats.dropped + stats.damaged == 100,
            "{stats:?}"
        );
    }
}

#[test]
fn the_messages_that_a_fast_consumer_notes_ahead_do_not_become_dead_letters() {
    let letters =
        DeadLetters { consumer: 0, max_failures: 0, is_capped: false, stores_records: false };
    let extras = Some(Extras { dead_letters: Some(letters), ..Extras::default() });
    let mut steps = vec![PutBatch { messages: 7, size: 20 }; 70];
    for crash in [Crash::Kill, Crash::PowerCut, Crash::Kill, Crash::Kill] {
        steps.extend([Consume(110), Sync, Get, Crash(crash)]);
    }
    Scenario { seed: 0, setup: Setup { extras, ..Setup::default() }, steps }.run();
}

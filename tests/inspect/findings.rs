//! Each kind of finding: where it is, what it costs, and that an owner then finds the same.

use std::fs;

use diskq::inspect::FindingKind::*;

use crate::fixture::*;

#[test]
fn a_sound_queue_has_no_findings_and_progress_reaches_its_total() {
    let fixture = Fixture::closed(30);
    let mut reports = Vec::new();
    assert_eq!(fixture.snapshot().verify(|done, total| reports.push((done, total))).unwrap(), []);
    let total = 4 * HEADER_BYTES + 30 * FRAME_BYTES;
    assert!(reports.is_sorted() && reports.len() >= 30);
    assert_eq!(reports.last(), Some(&(total, total)));
    assert_eq!(fixture.delivered(), all_but(0..30, []));
}

#[test]
fn a_flipped_bit_costs_its_frame_wherever_the_frame_lies() {
    let sound = Fixture::closed(21);
    for (number, offset) in [(0, 0), (4, 5), (8, 99), (9, 31), (17, 50), (18, 8), (20, 99)] {
        let f = sound.copy();
        flip(&f.segment(number), f.frame(number).start + offset);
        let ids = f.id_range(number..number + 1);
        assert_eq!(f.flaws(), [(DamagedFrames, f.segment(number), f.frame(number), 1, ids)]);
        assert_eq!(f.delivered(), all_but(0..21, [number]));
    }
}

#[test]
fn neighbouring_frames_are_one_finding_and_distant_ones_are_two() {
    let f = Fixture::closed(9);
    [2, 3, 7].into_iter().for_each(|number| f.spoil(number));
    let expected = [
        (DamagedFrames, f.segment(0), f.frame(2).start..f.frame(3).end, 2, f.id_range(2..4)),
        (DamagedFrames, f.segment(0), f.frame(7), 1, f.id_range(7..8)),
    ];
    assert_eq!(f.flaws(), expected);
    assert_eq!(f.delivered(), all_but(0..9, [2, 3, 7]));
}

#[test]
fn damage_to_a_batch_costs_its_unacked_messages() {
    let (mut f, queue) = Fixture::open(0);
    f.ids.extend(queue.put_batch((0..5).map(payload)).unwrap());
    let batch_end = f.snapshot().write.offset;
    f.put(&queue, 1);
    let held = queue.get().unwrap();
    queue.get().unwrap().ack().unwrap();
    queue.close().unwrap();
    drop(held);
    assert_eq!(f.delivered(), [0, 2, 3, 4, 5]);

    f.spoil(0);
    let bytes = HEADER_BYTES..batch_end;
    assert_eq!(f.flaws(), [(DamagedFrames, f.segment(0), bytes, 4, f.id_range(0..5))]);
    assert_eq!(f.delivered(), [5]);
}

#[test]
fn damage_to_an_acked_frame_costs_nothing_and_to_a_pending_one_costs_it() {
    let f = Fixture::partly_acked(30, 22, &[3, 8, 19]);
    [8, 19, 21].into_iter().for_each(|number| f.spoil(number));
    let expected = [
        (DamagedFrames, f.segment(8), f.frame(8), 1, f.id_range(8..9)),
        (DamagedFrames, f.segment(19), f.frame(19), 1, f.id_range(19..20)),
        (DamagedFrames, f.segment(21), f.frame(21), 0, 0..0),
    ];
    assert_eq!(f.flaws(), expected);
    assert_eq!(f.delivered(), [vec![3], all_but(22..30, [])].concat());
}

/// The header that described the first segment went with the second. So nothing tells a hole that
/// a power cut left in it from a later one, and the benefit of the doubt costs nothing.
#[test]
fn a_gap_among_acked_frames_of_which_no_record_is_left_counts_as_torn() {
    let f = Fixture::partly_acked(30, 22, &[3]);
    f.spoil(1);
    assert_eq!(f.flaws(), [(Torn, f.segment(1), f.frame(1), 0, 0..0)]);
    assert_eq!(f.delivered(), [vec![3], all_but(22..30, [])].concat());
}

#[test]
fn a_file_that_is_cut_after_a_clean_close_is_damaged_not_torn() {
    for (first_lost, end) in [(6, 9), (15, 18), (19, 21)] {
        let f = Fixture::closed(21);
        cut(&f.segment(first_lost), f.frame(first_lost).start + 40);
        let bytes = f.frame(first_lost).start..f.frame(end - 1).end;
        let (lost, ids) = ((end - first_lost) as u64, f.id_range(first_lost..end));
        assert_eq!(f.flaws(), [(DamagedFrames, f.segment(first_lost), bytes, lost, ids)]);
        assert_eq!(f.delivered(), all_but(0..21, first_lost..end));
    }
}

#[test]
fn a_tail_that_a_crash_tore_is_no_damage_before_or_after_a_reopen() {
    let killed = Fixture::killed(2, 3);
    for kept_bytes in [1, 31, 32, 99] {
        let mut f = killed.copy();
        let torn = f.frame(4).start..f.frame(4).start + kept_bytes;
        cut(&f.segment(4), torn.end);
        f.ids.pop();
        let expected = [(Torn, f.segment(0), torn, 0, 0..0)];
        assert_eq!((f.flaws(), f.delivered()), (expected.to_vec(), all_but(0..4, [])));
        assert_eq!(f.copy().reopen().recovery().torn_bytes, kept_bytes);

        f.reopen().close().unwrap();
        assert_eq!(f.flaws(), expected);
        let queue = f.reopen();
        f.put(&queue, 12);
        queue.close().unwrap();
        assert_eq!((f.flaws(), f.delivered()), (expected.to_vec(), all_but(0..16, [])));
    }
    assert!(!Torn.is_damage());
}

#[test]
fn a_hole_in_the_unsynced_tail_is_torn_and_one_before_it_is_damage() {
    let f = Fixture::killed(3, 4);
    f.spoil(1);
    f.spoil(4);
    let expected = [
        (DamagedFrames, f.segment(0), f.frame(1), 1, f.id_range(1..2)),
        (Torn, f.segment(0), f.frame(4), 0, 0..0),
    ];
    for _ in 0..2 {
        assert_eq!((f.flaws(), f.delivered()), (expected.to_vec(), all_but(0..7, [1, 4])));
        f.reopen().close().unwrap();
    }
}

#[test]
fn later_damage_behind_a_torn_hole_is_still_counted() {
    let f = Fixture::killed(1, 7);
    f.spoil(2);
    f.reopen().close().unwrap();
    f.spoil(5);
    let flaws = f.flaws();
    assert_eq!(flaws[0], (Torn, f.segment(0), f.frame(2), 0, 0..0));
    assert_eq!(flaws[1..], [(DamagedFrames, f.segment(0), f.frame(5), 1, 0..0)]);
    assert_eq!(f.delivered(), all_but(0..8, [2, 5]));
}

#[test]
fn zeros_behind_the_last_frame_are_no_finding() {
    let f = Fixture::killed(2, 2);
    edit(&f.segment(0), |bytes| bytes.resize(8192, 0));
    assert_eq!((f.flaws(), f.delivered()), (vec![], all_but(0..4, [])));
}

#[test]
fn a_damaged_header_costs_no_message() {
    for number in [0, 9, 18] {
        let f = Fixture::closed(21);
        flip(&f.segment(number), 30);
        assert_eq!(f.flaws(), [(DamagedHeader, f.segment(number), 0..HEADER_BYTES, 0, 0..0)]);
        assert_eq!(f.delivered(), all_but(0..21, []));
    }
}

#[test]
fn lost_metadata_brings_acked_messages_back() {
    for harm in [|path| fs::remove_file(path).unwrap(), |path| fs::write(path, [7; 9000]).unwrap()]
    {
        let f = Fixture::partly_acked(12, 3, &[]);
        harm(f.metadata());
        assert_eq!(f.flaws(), [(DamagedMetadata, f.metadata(), 0..0, 0, 0..0)]);
        assert_eq!(f.delivered(), all_but(0..12, []));
    }
}

#[test]
fn a_missing_or_emptied_segment_is_named_with_its_ids() {
    let sound = Fixture::closed(21);
    for numbers in [0..9, 9..18, 18..21] {
        for len in [None, Some(0), Some(HEADER_BYTES)] {
            let f = sound.copy();
            let path = f.segment(numbers.start);
            len.map_or_else(|| fs::remove_file(&path).unwrap(), |len| cut(&path, len));
            let (lost, ids) = (numbers.len() as u64, f.id_range(numbers.clone()));
            assert_eq!(f.flaws(), [(MissingSegment, path, 0..0, lost, ids)], "cut to {len:?}");
            assert_eq!(f.delivered(), all_but(0..21, numbers.clone()));
        }
    }
}

#[test]
fn a_missing_segment_costs_only_what_was_unacked_in_it() {
    let f = Fixture::partly_acked(30, 12, &[2, 4, 10]);
    fs::remove_file(f.segment(0)).unwrap();
    fs::remove_file(f.segment(9)).unwrap();
    let expected = [
        (MissingSegment, f.segment(0), 0..0, 2, f.id_range(2..5)),
        (MissingSegment, f.segment(9), 0..0, 7, f.id_range(10..18)),
    ];
    assert_eq!(f.flaws(), expected);
    assert_eq!(f.delivered(), all_but(18..30, []));
}

#[test]
fn a_segment_that_went_with_the_header_that_described_it_is_counted_against_the_directory() {
    let f = Fixture::closed(4 * PER_SEGMENT + 1);
    fs::remove_file(f.segment(9)).unwrap();
    fs::remove_file(f.segment(18)).unwrap();
    let expected = [
        (MissingSegment, f.segment(18), 0..0, 9, f.id_range(18..27)),
        (MissingSegment, f.dir.path().into(), 0..0, 9, 0..0),
    ];
    assert_eq!(f.flaws(), expected);
    assert_eq!(f.delivered(), all_but(0..37, 9..27));
}

#[test]
fn a_segment_of_another_queue_is_foreign_and_is_not_read() {
    let (f, other) = (Fixture::closed(21), Fixture::closed(21));
    fs::copy(other.segment(9), f.segment(9)).unwrap();
    let expected = [
        (MissingSegment, f.segment(9), 0..0, 9, f.id_range(9..18)),
        (ForeignSegment, f.segment(9), 0..0, 0, 0..0),
    ];
    assert_eq!(f.flaws(), expected);
    assert_eq!(f.delivered(), all_but(0..21, 9..18));
}

#[test]
fn random_harm_is_foretold_as_the_owner_then_finds_it() {
    let sound = Fixture::partly_acked(50, 24, &[0, 5, 6, 17, 20]);
    for seed in 0..150 {
        let (f, mut rng) = (sound.copy(), fastrand::Rng::with_seed(seed));
        for _ in 0..rng.usize(1..4) {
            let path = f.segment(rng.usize(..50));
            let Some(len) = fs::metadata(&path).ok().map(|m| m.len()).filter(|&len| len > 0) else {
                continue;
            };
            let (kind, at) = (rng.u8(..8), rng.u64(..len));
            println!("seed {seed}: harm {kind} at {at} of {}", path.display());
            match kind {
                0 => fs::remove_file(&path).unwrap(),
                1 => cut(&path, at),
                2 => edit(&path, |b| b.iter_mut().skip(at as usize).take(250).for_each(|b| *b = 0)),
                _ => flip(&path, at),
            }
        }
        assert!(f.flaws().iter().any(|flaw| flaw.0.is_damage()), "{:?}", f.flaws());
        let delivered: Vec<_> = f.delivered().into_iter().map(|number| f.ids[number]).collect();
        for (.., lost, ids) in f.flaws() {
            let is_undelivered = |id: &u64| !delivered.contains(id);
            assert!(ids.is_empty() || ids.filter(is_undelivered).count() as u64 >= lost);
        }
    }
}

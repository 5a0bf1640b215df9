//! Torn, damaged and missing segments cost only the frames that are touched.

use std::fs;

use crate::support::*;

fn flip(spool: &Spool, segment: u64, offset: usize, bit: usize) {
    edit(&spool.segment(segment), |bytes| bytes[offset + bit / 8] ^= 1 << (bit % 8));
}

fn cut(spool: &Spool, segment: u64, len: usize) {
    edit(&spool.segment(segment), |bytes| bytes.truncate(len));
}

/// Asserts that what was lost was never counted, and is not called damage.
#[track_caller]
fn assert_only_torn(found: &Findings, depth: u64) {
    assert_eq!((found.depth_at_open, found.damaged), (depth, 0), "{found:?}");
    assert!(found.bad_files.is_empty() && found.errors.is_empty(), "{found:?}");
}

/// Asserts that the loss is counted, and logged once with the name of its segment.
#[track_caller]
fn assert_reported(found: &Findings, segment: u64, messages: u64) {
    assert_eq!((found.damaged, found.errors.len()), (messages, 1), "{found:?}");
    assert_mentions(&found.errors[0], &[&format!("q.diskq.{segment:06}.dat")]);
}

#[test]
fn a_last_frame_whose_end_was_never_written_is_not_believed() {
    for ending in Ending::ALL {
        let wreck = Wreck::new(untimed(), 5, ending);
        for filler in [0, 0xA5] {
            let spoil = |spool: &Spool| {
                edit(&spool.segment(0), |bytes| bytes[frame_at(5) - 20..].fill(filler));
            };
            let found = wreck.assert_keeps(filler, spoil, 0..4);
            match ending {
                Ending::Killed => assert_only_torn(&found, 4),
                _ => assert_reported(&found, 0, 1),
            }
        }
    }
}

#[test]
fn a_tail_torn_at_any_byte_keeps_all_earlier_messages() {
    for count in [1, 5, 11] {
        let wreck = Wreck::new(ten_per_segment(), count, Ending::Killed);
        let last = count - 1;
        for torn in 0..FRAME_BYTES {
            let tear = |spool: &Spool| cut(spool, last / 10, frame_at(last as usize % 10) + torn);
            let found = wreck.assert_keeps((count, torn), tear, 0..last);
            assert_only_torn(&found, last);
            assert_eq!(found.recovery.torn_bytes.min(1), torn.min(1) as u64);
            assert!(found.recovery.torn_bytes <= torn as u64);
        }
    }
}

#[test]
fn a_torn_batch_is_lost_whole() {
    let wreck = Wreck::of(untimed(), Ending::Killed, |queue| {
        put(queue, 0..2).into_iter().chain(queue.put_batch((2..6).map(message)).unwrap()).collect()
    });
    for len in frame_at(2)..written_bytes(&wreck.damaged(|_| {}).segment(0)).len() {
        assert_only_torn(&wreck.assert_keeps(len, |spool| cut(spool, 0, len), 0..2), 2);
    }
}

#[test]
fn torn_bytes_are_not_damage_in_a_later_life_either() {
    let mut spool = Wreck::new(untimed(), 9, Ending::Killed).damaged(|spool| {
        flip(spool, 0, frame_at(4), 0);
        cut(spool, 0, frame_at(9) - 1);
    });
    for (ending, number) in Ending::ALL.into_iter().zip(9..) {
        let queue = spool.open();
        put(&queue, [number]);
        let left = ending.leave(&spool, &queue);
        drop(queue);
        spool = left;
    }
    let queue = spool.open();
    spool.warnings();
    assert_eq!(queue.depth(), 10);
    assert_drains(&queue, [0, 1, 2, 3, 5, 6, 7, 9, 10, 11]);
    assert_eq!(queue.stats().damaged, 0);
    spool.assert_quiet();
}

#[test]
fn a_tail_of_zeros_holds_no_messages_but_empty_messages_are_real() {
    let append_zeros = |spool: &Spool| edit(&spool.segment(0), |bytes| bytes.extend([0; 4096]));
    for ending in Ending::ALL {
        let found = Wreck::new(untimed(), 5, ending).assert_keeps("zeros", append_zeros, 0..5);
        assert!(found.recovery.rotated);
        assert_only_torn(&found, 5);

        let empty = |queue: &Queue| (0..3).map(|_| queue.put("").unwrap()).collect();
        let spool = Wreck::of(untimed(), ending, empty).damaged(append_zeros);
        let queue = spool.open();
        assert_eq!(queue.depth(), 3);
        for _ in 0..3 {
            assert_eq!(next(&queue).ack_into_vec().unwrap(), b"");
        }
        assert_drains(&queue, []);
    }
}

#[test]
fn an_emptied_or_missing_segment_costs_only_its_own_messages() {
    for ending in Ending::ALL {
        let wreck = Wreck::new(ten_per_segment(), 30, ending);
        for segment in 0..3 {
            for len in [None, Some(0), Some(7), Some(50), Some(SEGMENT_HEADER_BYTES)] {
                let damage = |spool: &Spool| match len {
                    Some(len) => cut(spool, segment, len),
                    None => fs::remove_file(spool.segment(segment)).unwrap(),
                };
                // Nothing is left to tell of an unrecorded last segment, or of its ids.
                if (ending, segment, len) == (Ending::Killed, 2, None) {
                    assert_drains(&wreck.damaged(damage).open(), 0..20);
                    continue;
                }
                let kept = all_but(30, segment * 10..segment * 10 + 10);
                let found = wreck.assert_keeps((segment, len), damage, kept);
                if (ending, segment) != (Ending::Killed, 2) {
                    assert_reported(&found, segment, 10);
                }
            }
        }
    }
}

#[test]
fn several_missing_segments_in_a_row_are_all_counted() {
    let wreck = Wreck::new(ten_per_segment(), 50, Ending::Closed);
    for gone in [0..2, 1..4, 3..5, 0..5] {
        let remove = |spool: &Spool| {
            gone.clone().for_each(|segment| fs::remove_file(spool.segment(segment)).unwrap());
        };
        let found = wreck.assert_keeps(&gone, remove, all_but(50, gone.start * 10..gone.end * 10));
        assert_eq!(found.damaged, 10 * (gone.end - gone.start), "{gone:?}");
    }
}

#[test]
fn a_segment_that_goes_missing_under_its_owner_is_stepped_over() {
    let (spool, queue) = filled(ten_per_segment(), 30);
    fs::remove_file(spool.segment(1)).unwrap();
    assert_drains(&queue, all_but(30, 10..20));
    assert_eq!(queue.stats().damaged, 10);
    assert_mentions(&spool.only_warning(), &[&spool.segment(1).display()]);
    queue.close().unwrap();
}

#[test]
fn any_flipped_bit_of_a_frame_costs_that_frame_alone() {
    let wreck = Wreck::new(ten_per_segment(), 30, Ending::Closed);
    for bit in 0..FRAME_BYTES * 8 {
        // Each bit of the header in mid-segment, and a sample at the edges and in the body.
        let victims = match (bit < FRAME_HEADER_BYTES * 8, bit % 9 == 0) {
            (_, true) => &[0, 15, 19, 29][..],
            (true, false) => &[15],
            (false, false) => &[],
        };
        for &victim in victims {
            let damage =
                |spool: &Spool| flip(spool, victim / 10, frame_at(victim as usize % 10), bit);
            let found = wreck.assert_keeps((victim, bit), damage, all_but(30, victim..victim + 1));
            assert_reported(&found, victim / 10, 1);
            let [copy] = &found.bad_files[..] else { panic!("{found:?}") };
            assert_eq!(copy.len(), FRAME_BYTES);
            assert!(bit >= FRAME_HEADER_BYTES * 8 || copy.ends_with(&message(victim)));
        }
    }
}

#[test]
fn a_zeroed_page_costs_the_frames_that_it_touches() {
    let page = 8192..12_288;
    let frame_of = |offset: usize| ((offset - SEGMENT_HEADER_BYTES) / FRAME_BYTES) as u64;
    let lost = frame_of(page.start)..frame_of(page.end - 1) + 1;
    let count = lost.end - lost.start;
    for ending in Ending::ALL {
        let zero = |spool: &Spool| edit(&spool.segment(0), |bytes| bytes[page.clone()].fill(0));
        let wreck = Wreck::new(untimed(), 200, ending);
        let found = wreck.assert_keeps("a page", zero, all_but(200, lost.clone()));
        match ending {
            Ending::Killed => assert_only_torn(&found, 200 - count),
            _ => assert_reported(&found, 0, count),
        }
    }
}

#[test]
fn a_damaged_segment_header_costs_no_message() {
    for ending in Ending::ALL {
        let wreck = Wreck::new(ten_per_segment(), 30, ending);
        for offset in 0..SEGMENT_HEADER_BYTES {
            let segment = offset as u64 % 3;
            let damage = |spool: &Spool| flip(spool, segment, offset, offset % 8);
            let found = wreck.assert_keeps((segment, offset), damage, 0..30);
            assert_eq!((found.depth_at_open, found.damaged), (30, 0), "{ending:?}, {offset}");
        }
    }
}

#[test]
fn metadata_ahead_of_the_data_costs_the_frames_that_are_cut() {
    for ending in Ending::RECORDED {
        let wreck = Wreck::new(untimed(), 50, ending);
        for (bytes, kept) in [(2048, 29), (2000, 30), (1, 49)] {
            let damage = |spool: &Spool| cut(spool, 0, frame_at(50) - bytes);
            let found = wreck.assert_keeps(bytes, damage, 0..kept);
            assert!(found.recovery.rotated);
            assert_reported(&found, 0, 50 - kept);
        }
    }
}

#[test]
fn a_cut_below_the_read_position_costs_only_unacked_messages() {
    let wreck = Wreck::of(untimed(), Ending::Closed, |queue| {
        let ids = put(queue, 0..50);
        let _held = (next(queue), ack_all(take(queue, 38)), next(queue));
        ids
    });
    let found = wreck.assert_keeps("cut", |spool| cut(spool, 0, frame_at(20) + 7), [0]);
    assert_eq!(found.damaged, 11);
}

#[test]
fn frames_inside_a_payload_are_never_delivered() {
    let other = Wreck::new(untimed(), 20, Ending::Closed).damaged(|_| {});
    let frames = fs::read(other.segment(0)).unwrap();
    for ending in Ending::ALL {
        let wreck = Wreck::of(untimed(), ending, |queue| {
            [put(queue, 0..2), vec![queue.put(&frames).unwrap()], put(queue, 3..5)].concat()
        });
        let damage = |spool: &Spool| flip(spool, 0, frame_at(2), 37);
        let found = wreck.assert_keeps("nested", damage, [0, 1, 3, 4]);
        assert_eq!(found.damaged, u64::from(ending != Ending::Killed));
    }
}

#[test]
fn a_frame_in_the_wrong_place_is_not_delivered() {
    let wreck = Wreck::new(ten_per_segment(), 30, Ending::Closed);
    let frame = |nth| frame_at(nth)..frame_at(nth + 1);
    for (segment, nth) in [(1, 7), (0, 5)] {
        let misplace = |spool: &Spool| {
            let source = fs::read(spool.segment(segment)).unwrap();
            edit(&spool.segment(1), |bytes| bytes[frame(5)].copy_from_slice(&source[frame(nth)]));
        };
        assert_reported(&wreck.assert_keeps(segment, misplace, all_but(30, 15..16)), 1, 1);
    }
}

#[test]
fn a_long_run_of_false_frame_starts_is_stepped_over() {
    let (spool, queue) = filled(untimed(), 1);
    let start = fs::read(spool.segment(0)).unwrap()[frame_at(0)..][..8].to_vec();
    queue.put(start.repeat(MIB as usize / 2)).unwrap();
    put(&queue, [2]);
    flip(&spool, 0, frame_at(1), 0);
    spawn(&queue, |queue| assert_drains(&queue, [0, 2])).join();
}

#[test]
fn damage_to_a_batch_costs_what_is_unacked_of_it() {
    let wreck = Wreck::of(untimed(), Ending::Closed, |queue| {
        let ids = queue.put_batch((0..10).map(message)).unwrap().chain(put(queue, [10])).collect();
        let _held = (next(queue), ack_all(take(queue, 3)));
        ids
    });
    let found = wreck.assert_keeps("batch", |spool| flip(spool, 0, frame_at(3), 0), [10]);
    assert_eq!(found.damaged, 7);
}

#[test]
fn damage_to_a_message_that_waits_for_redelivery_is_counted() {
    let wreck = Wreck::of(untimed(), Ending::Closed, |queue| {
        let ids = put(queue, 0..6);
        drop(take(queue, 4));
        ids
    });
    let damage = |spool: &Spool| flip(spool, 0, frame_at(2) + 50, 0);
    assert_reported(&wreck.assert_keeps("nacked", damage, all_but(6, 2..3)), 0, 1);
}

#[test]
fn bad_files_stay_bounded_over_many_lives() {
    for size in [KIB, 200 * KIB] {
        let spool = Spool::fast(untimed().segment_bytes(KIB));
        for _life in 0..5 {
            let queue = spool.open();
            for nth in 0..20 {
                let id = queue.put(sized(nth, size)).unwrap();
                flip(&spool, id >> 24, frame_at(1), 0);
            }
            assert_drains(&queue, []);
            assert_eq!(queue.stats().damaged, 20);
        }
        assert!((1..=20).contains(&spool.files_ending("bad").len()), "{:?}", spool.files());
        assert!(spool.bytes() < MIB, "{} bytes", spool.bytes());
    }
}
